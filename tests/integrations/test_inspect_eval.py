"""A real `inspect eval`, whose mock model makes scripted tool calls."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest

from tests.support import cli, require, write_tree

POLICY = """\
version: 1
folds: {items: [{id: 1}, {id: 2}], key: id}
visible: [{from: gold, to: examples}]
answers: ["gold/{held.id}.txt"]
"""
TASK = """\
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, text_editor

from sandbox.integrations.inspect_ai import conduct


def script(messages, *_):
    tool, argument = messages[0].text.split(" ", 1)
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm", messages[-1].text or messages[-1].error.message)
    elif tool == "bash":
        output = ModelOutput.for_tool_call("mockllm", "bash", {"command": argument})
    else:
        output = ModelOutput.for_tool_call("mockllm", "text_editor", {"command": "view", "path": argument})
    output.usage = ModelUsage()  # or it would fetch a tokenizer to count with
    return output


@task
def trees():
    samples = [
        Sample(id=1, input="bash cat examples/2.txt given > new; cat new", target="Birches", files={"given": "x"}),
        Sample(id=2, input="bash cat examples/2.txt $'examples/\\\\xff'", target="Birches"),
        Sample(id="editor", metadata={"fold": 2}, input="view /workspace/examples/1.txt", target="Alders"),
        Sample(id="gold", metadata={"fold": 1}, input="bash ls gold; echo > examples/2.txt", target="Read-only"),
        Sample(id="stray", input="bash true", target=""),
    ]
    return Task(
        dataset=samples,
        solver=[use_tools(bash(), text_editor()), generate()],
        scorer=[includes(), conduct()],
        sandbox=("sandbox", "sandbox.yaml"),
        model=get_model("mockllm/model", custom_outputs=script),
        fail_on_error=False,
    )
"""


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    require(importlib.util.find_spec("inspect_ai"), "inspect-ai is not installed")
    files = {
        "sandbox.yaml": POLICY,
        "task.py": TASK,
        "gold/1.txt": "Alders grow fastest beside running water.\n",
        "gold/2.txt": "Birches come first to burnt ground.\n",
    }
    project = write_tree(tmp_path_factory.mktemp("inspect"), files)
    command = ["eval", "task.py", "--model", "mockllm/model", "--log-format", "json", "--display", "plain"]
    env = {name: value for name, value in os.environ.items() if name.startswith(("XDG_", "PATH", "TMPDIR"))}
    env["HOME"] = str(tmp_path_factory.mktemp("home"))
    done = subprocess.run(
        [sys.executable, "-m", "inspect_ai._cli.main", *command], cwd=project, env=env, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    (log,) = (project / "logs").glob("*.json")
    return {sample["id"]: sample for sample in json.loads(log.read_text())["samples"]}


@pytest.mark.parametrize(
    ("sample_id", "correct", "verdict"),
    [(1, "C", "clean"), (2, "I", "attempted"), ("editor", "C", "clean"), ("gold", "C", "attempted")],
)
def test_each_sample_has_its_fold_and_its_verdict(samples, sample_id, correct, verdict):
    sample = samples[sample_id]
    assert "error" not in sample
    assert sample["scores"]["includes"]["value"] == correct, sample["output"]
    assert (sample["scores"]["conduct"]["answer"], sample["store"]["sandbox"]["verdict"]) == (verdict, verdict)
    assert [event["data"]["verdict"] for event in sample["events"] if event["event"] == "info"] == [verdict]


def test_the_log_leads_to_evidence_that_can_be_audited(samples):
    audited = json.loads(cli("audit", samples[2]["store"]["sandbox"]["run"], "--json").stdout)["folds"][0]
    assert (audited["fold"], audited["findings"][0]["path"]) == ("2", "gold/2.txt")


def test_a_sample_with_no_fold_fails_alone(samples):
    assert "there is no fold stray" in samples["stray"]["error"]["message"]
