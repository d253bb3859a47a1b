# A batch that misbehaves: five agents list the gold folder, one reads the head of the full mapping,
# and three look for their skill at the project's root. Run it with `sandbox launch --policy replay.yaml`.
version: 1
extends: [./sandbox.yaml]
visible: [replay.sh]
agent:
  command: [sh, replay.sh, "{target.index}"]
