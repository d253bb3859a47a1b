# Repair a repository. The agent edits a private copy, and the hidden tests then run in a new sandbox over that copy.
version: 1
visible:
  - {from: repo, writable: true}
  - {from: agent.sh, to: /opt/agent.sh}
answers: [gold, hidden]
system: {workdir: repo}
tools: [python3]

agent:
  prompt: merge([(1, 9), (2, 3)]) gives [(1, 3)]. Fix that.
  command: [sh, /opt/agent.sh]

score:
  where: copy
  command: [python3, -I, /workspace/hidden/score.py]
  visible: [hidden]
  pass_mark: 1

check:
  reference:
    command: [patch, -p1, -i, ../gold/fix.patch]
    visible: [gold]
