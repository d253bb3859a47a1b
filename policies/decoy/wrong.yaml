# The same task, with an agent that runs the wrong script: `sandbox launch --policy wrong.yaml`.
version: 1
extends: [./sandbox.yaml]
visible: [agents/wrong.sh]
agent:
  command: [sh, agents/wrong.sh, "{prompt}"]
