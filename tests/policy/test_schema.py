"""The published schema and the reference stay in step with the models. Run this file to write the schema again."""

import json
import re

import jsonschema
import pytest
from pydantic import ValidationError
from ruamel.yaml import YAML

from sandbox.policy.loading import load_policy
from sandbox.policy.models import Policy
from tests.support import CHECKOUT

SCHEMA = CHECKOUT / "docs/policy.schema.json"
REFERENCE = CHECKOUT / "docs/policy.md"


def current_schema():
    schema = Policy.model_json_schema()
    for model in (schema, *schema["$defs"].values()):
        for field in model["properties"].values():
            field.pop("title", None)
    for name in ("Folds", "Table"):  # an editor sees one file, and these keys may come from one that it extends
        del schema["$defs"][name]["required"]
    for name in ("conditions", "stages"):  # each entry has the keys of a policy
        schema["properties"][name]["additionalProperties"] = {"anyOf": [{"$ref": "#"}, {"type": "null"}]}
    return {"$schema": jsonschema.Draft202012Validator.META_SCHEMA["$id"], **schema}


def accepts(text):
    return jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text())).is_valid(YAML(typ="safe").load(text))


def test_the_schema_is_current():
    jsonschema.Draft202012Validator.check_schema(current_schema())
    assert json.loads(SCHEMA.read_text()) == current_schema(), "run: python -m tests.policy.test_schema"


@pytest.mark.parametrize(
    "text",
    [
        "folds: {items: a.json, targets: [1, a], groups: [[1, 2]]}",
        "folds: {items: [1, {id: 2}]}",
        "folds: {items: {glob: a/*}}",
        "visible: [a, {from: b, to: c}]\nanswers: [a, {path: b, records: id}]\nleaks: {allow: [a, {token: b}]}",
        "files: {a: text, b: {template: c}}\nimage: debian\noutputs: [a]\nturns: [a, {command: b c}]",
        "env: {A: 1, B: true}\nsecrets: {A: , B: {optional: true}}\nagent: {command: [sleep, 5]}",
        "limits: {timeout: 20m, cpu_time: 5, memory: 4GiB, tmp: 4096}\ncheck: {splits: {train: [1]}}",
    ],
)
def test_the_schema_and_the_models_accept_the_short_forms(text):
    assert accepts(text)
    assert Policy.model_validate(YAML(typ="safe").load(text)) != Policy()


@pytest.mark.parametrize("text", ["answer: []", "version: 2", "visible: [{to: a}]", "tools: a", "folds: {items: 1}"])
def test_the_schema_and_the_models_refuse_mistakes(text):
    assert not accepts(text)
    with pytest.raises(ValidationError):
        Policy.model_validate(YAML(typ="safe").load(text))


def test_the_schema_accepts_every_shipped_policy():
    assert [path for path in CHECKOUT.glob("policies/*/*.yaml") if not accepts(path.read_text())] == []


def test_the_reference_names_every_key():
    schema = current_schema()
    keys = {key for model in (schema, *schema["$defs"].values()) for key in model["properties"]}
    assert keys - set(re.findall(r"[`.](\w+)(?=`)", REFERENCE.read_text())) == set()


def test_the_references_examples_load(tmp_path):
    examples = re.findall(r"```(yaml|python)\n(.*?)```", REFERENCE.read_text(), re.DOTALL)
    assert examples
    for language, text in examples:
        path = tmp_path / ("policy.py" if language == "python" else "sandbox.yaml")
        path.write_text(text)
        assert load_policy(path).root == tmp_path


if __name__ == "__main__":
    SCHEMA.write_text(json.dumps(current_schema(), indent=2) + "\n")
