# Claude Code, with ANTHROPIC_AUTH_TOKEN, ANTHROPIC_API_KEY or CLAUDE_CODE_OAUTH_TOKEN (from `claude setup-token`).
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
    endpoints: &endpoints [v1/messages, v1/messages/count_tokens, v1/models, v1/models/*]
    header: x-api-key
  ANTHROPIC_AUTH_TOKEN: &bearer
    optional: true
    upstream: https://api.anthropic.com
    upstream_env: ANTHROPIC_BASE_URL
    url_env: ANTHROPIC_BASE_URL
    endpoints: *endpoints
  CLAUDE_CODE_OAUTH_TOKEN:
    <<: *bearer
    unless: [ANTHROPIC_AUTH_TOKEN, ANTHROPIC_API_KEY] # as the program itself chooses
env:
  CLAUDE_CODE_DISABLE_AUTO_MEMORY: "1"
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" # telemetry, error reports and updates
  CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
  ENABLE_CLAUDEAI_MCP_SERVERS: "false" # the account's connectors run outside the sandbox
files:
  # Without these answers, an interactive session begins by calling home, and exits when it cannot.
  ~/.claude.json: |
    {
      "hasCompletedOnboarding": true,
      "customApiKeyResponses": {"approved": ["_API_KEY-placeholder"]},
      "projects": {"/workspace": {"hasTrustDialogAccepted": true}}
    }
  ~/.claude/settings.json: |
    {
      "autoMemoryEnabled": false,
      "permissions": {"deny": ["WebSearch", "WebFetch", "RemoteTrigger"]},
      "sandbox": {"enabled": false}
    }
