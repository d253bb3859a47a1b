# Claude Code, with ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN (from `claude setup-token`).
version: 1
tools: [claude]
agent:
  command: [claude, --print, --dangerously-skip-permissions, "{model_args}", --, "{prompt}"]
  continue_command: [claude, --print, --continue, --dangerously-skip-permissions, "{model_args}", --, "{prompt}"]
  model_args: [--model, "{model}"]
  transcript: ~/.claude/projects
secrets:
  ANTHROPIC_API_KEY:
    optional: true
    upstream: https://api.anthropic.com
    upstream_env: ANTHROPIC_BASE_URL
    url_env: ANTHROPIC_BASE_URL
    header: x-api-key
  CLAUDE_CODE_OAUTH_TOKEN:
    optional: true
    upstream: https://api.anthropic.com
    upstream_env: ANTHROPIC_BASE_URL
    url_env: ANTHROPIC_BASE_URL
env:
  CLAUDE_CODE_DISABLE_AUTO_MEMORY: "1"
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" # telemetry, error reports and updates
  ENABLE_CLAUDEAI_MCP_SERVERS: "false" # the account's connectors run outside the sandbox
files:
  ~/.claude/settings.json: |
    {
      "autoMemoryEnabled": false,
      "permissions": {"deny": ["WebSearch", "WebFetch", "RemoteTrigger"]},
      "sandbox": {"enabled": false}
    }
