# Claude Code and Codex, on top of images/base or images/science. Build it as `sandbox-agents`.
ARG BASE=sandbox-base
FROM ${BASE}
ARG CLAUDE_CODE=2.1.358
ARG CODEX=0.177.3
RUN apt-get update \
 && apt-get install --yes --no-install-recommends nodejs npm \
 && rm -rf /var/lib/apt/lists/* \
 && npm install --global "@anthropic-ai/claude-code@${CLAUDE_CODE}" "@openai/codex@${CODEX}" \
 && rm -rf "$(npm config get cache)"
