# Three tasks in Harbor's format. One has a defect, which `sandbox check` finds. Building their images needs Docker or Buildah.
version: 1
tasks: tasks

# For a real agent, put `extends: [claude-code]` in place of these.
visible: [{from: agent.sh, to: /opt/agent.sh}]
agent:
  command: [sh, /opt/agent.sh, "{prompt}"]
