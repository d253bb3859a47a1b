# The scripted agent that sandbox.yaml uses.
version: 1
visible: [agents/right.sh]
agent:
  command: [sh, agents/right.sh, "{prompt}"]
