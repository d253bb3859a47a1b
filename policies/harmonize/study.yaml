# What are an expert's help and the exemplars worth? Launch it with `--policy study.yaml`, then run `sandbox compare`.
version: 1
extends: [./sandbox.yaml]

stages:
  curate:
    agent: {command: [python3, agent.py, curate]}
    outputs: [mapping.json]
  harmonize:
    agent: {command: [python3, agent.py, harmonize]}
    skip: {output: mapping.json, matches: '"decision": "exclude"'}

conditions:
  end-to-end: {}
  oracle:
    files: {oracle.json: "{target.columns}"}
    leaks:
      allow:
        - {path: oracle.json, reason: it gives away what the columns mean on purpose}
  no-exemplars:
    folds: {pool: []}
