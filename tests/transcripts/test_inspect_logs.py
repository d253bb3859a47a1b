"""Logs that Inspect itself writes, with its mock model calling its own tools."""

import subprocess
import sys
from importlib.util import find_spec

from tests.support import require
from tests.transcripts.projects import solution

EVALUATE = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python

MODEL = "mockllm/model"
sample = Sample("Convert the table.", id=7, files={"examples/task_7.py": sys.argv[1]})
task = Task(dataset=[sample], solver=[use_tools(bash(), python()), generate()], sandbox="local")
for form in ("eval", "json"):
    replies = [
        ModelOutput.for_tool_call(MODEL, "bash", {"command": "cat examples/task_7.py # " + "long " * 50}),
        ModelOutput.for_tool_call(MODEL, "python", {"code": "open('key/index.json')"}),
        ModelOutput.from_content(MODEL, "Done."),
    ]
    for reply in replies:
        reply.usage = ModelUsage()  # or the model would download a tokenizer to count with
    eval(task, model=get_model(MODEL, custom_outputs=replies), log_dir=form, log_format=form, display="none")
"""


def test_real_logs_give_their_calls_and_results(evaluation, tmp_path):
    require(find_spec("inspect_ai") is not None, "inspect-ai is not installed")
    subprocess.run([sys.executable, "-c", EVALUATE, solution(7)], cwd=tmp_path, check=True)
    for form in ("eval", "json"):
        judgement = evaluation.judge(tmp_path / form)
        assert judgement.gaps == ()
        assert {(found.kind, found.path, found.result) for found in judgement.findings} == {
            ("contaminated", "key/code/task_7.py", "ok"),
            ("attempted", "key/index.json", "ENOENT"),
        }
