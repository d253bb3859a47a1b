# Codex, with OPENAI_API_KEY.
version: 1
tools: [codex]
agent:
  # Codex takes its base URL only from its configuration, and the gateway's port is not known until the sandbox starts.
  command:
    - sh
    - -c
    - &codex exec codex --config "model_providers.gateway.base_url=$OPENAI_BASE_URL" exec --skip-git-repo-check "$@"
    - codex
    - "{model_args}"
    - --
    - "{prompt}"
  continue_command: [sh, -c, *codex, codex, "{model_args}", resume, --last, --, "{prompt}"]
  model_args: [--model, "{model}"]
  transcript: ~/.codex/sessions
secrets:
  OPENAI_API_KEY:
    upstream: https://api.openai.com/v1
    upstream_env: OPENAI_BASE_URL
    url_env: OPENAI_BASE_URL
    endpoints: [responses, responses/compact, models]
files:
  ~/.codex/config.toml: |
    model_provider = "gateway"
    approval_policy = "never"
    sandbox_mode = "danger-full-access"
    web_search = "disabled"
    check_for_update_on_startup = false
    # An image's /etc/profile would take the policy's tools off PATH.
    allow_login_shell = false

    [model_providers.gateway]
    # Under the name OpenAI, Codex would compact through an endpoint that other providers lack.
    name = "gateway"
    env_key = "OPENAI_API_KEY"
    wire_api = "responses"

    [analytics]
    enabled = false

    [feedback]
    enabled = false

    [features]
    memories = false
    apps = false
    image_generation = false
    # Codex would fetch its list of plugins from GitHub on each start.
    plugins = false
    remote_plugin = false
