# The programs that a shell-using agent expects, and no more. Build it as `sandbox-base`.
ARG BASE=debian:bookworm-slim
FROM ${BASE}
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates curl git jq procps python3 ripgrep tzdata \
 && rm -rf /var/lib/apt/lists/*
