import pytest

from sandbox.errors import PolicyError, UsageError
from sandbox.evidence.codec import from_json, to_json
from sandbox.plan.model import Limits, Output, Plan, Rule
from tests.plan.roots import FOLDS, held_out, node_at, planner, shown

AGENT = {
    "command": ["agent", "{model_args}", "{prompt}"],
    "continue_command": ["agent", "--continue", "{prompt}"],
    "model_args": ["--model", "{model}"],
}


def test_selecting_folds(root):
    plans = planner(root, folds={"items": [1, 2, 3, 4], "targets": [3, 1, 2]})
    assert plans.select() == ["3", "1", "2"]
    assert plans.select(skip=["3"], first=1) == ["1"]
    assert plans.select(["02", "2"]) == ["2"]
    mistakes = [
        ({"fold_ids": ["9"]}, "folds are 3, 1, 2"),
        ({"skip": ["4"]}, "not a target"),
        ({"first": 0}, "first 0"),
    ]
    for arguments, message in [*mistakes, ({"skip": "123"}, "no folds left")]:
        with pytest.raises(UsageError, match=message):
            plans.select(**arguments)
    assert planner(root).select() == ["1"]


def test_a_prompt_is_filled_in_once(root):
    folds = {"items": [{"id": 1, "task": "{model} {target.id}"}]}
    (turn,) = planner(root, folds=folds, agent=AGENT | {"prompt": "Do {target.task}", "model": "m"}).plan("1").turns
    assert (turn.number, turn.command) == (0, ("agent", "--model", "m", "Do {model} {target.id}"))


def test_the_first_prompt_starts_the_agent_and_later_ones_continue(root):
    turns = planner(root, agent=AGENT, turns=[{"command": ["make"]}, "one", "two"]).plan("1").turns
    assert [(turn.number, *turn.command) for turn in turns] == [
        (1, "make"),
        (2, "agent", "one"),
        (3, "agent", "--continue", "two"),
    ]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"agent": AGENT}, "set agent.prompt"),
        ({"turns": ["hello"]}, "no agent"),
        ({"agent": {"command": ["a", "{target.big}"]}}, "more than Linux passes"),
        ({"env": {"A": "{target.nul}"}}, "NUL"),
        ({"files": {"a": {"template": "missing.md"}}}, "missing.md cannot be read"),
        ({"image": {"dockerfile": "Dockerfile"}}, "does not exist"),
    ],
)
def test_what_could_not_run_is_refused(root, policy, message):
    items = {"items.json": [{"id": 1, "big": "x" * (4 << 20), "nul": "a\0b"}]}
    with pytest.raises(PolicyError, match=message):
        planner(root, items, folds={"items": "items.json"}, **policy).plan("1")


def test_settings_are_filled_in_and_survive_storage(root):
    plan = held_out(
        root,
        {"task.md": "Item {target.id} {other}"},
        folds={"items": [{"id": 1, "name": "a.b*"}]},
        visible=[],
        files={"TASK.md": {"template": "task.md"}, "~/run": {"text": "", "executable": True}},
        env={"ITEM": "{target.id}"},
        outputs=["{target.name}.csv"],
        rules=[{"must": {"file": "~/{target.id}", "matches": "^{target.name}{2}"}}, {"must_not": {"reply": "sorry"}}],
        limits={"memory": "1GiB", "processes": 9},
    ).plan("1")
    assert shown(plan) == {"TASK.md": "Item 1 {other}"}
    assert node_at(plan, "/home/agent/run").executable
    assert plan.env["ITEM"] == "1"
    assert plan.outputs == (Output(path="a.b\\*.csv"),)
    assert plan.rules == (
        Rule(must=True, action="file", subject="/home/agent/1", pattern=r"^a\.b\*{2}"),
        Rule(must=False, action="reply", pattern="sorry"),
    )
    assert plan.limits == Limits(memory_bytes=1 << 30, processes=9)
    assert from_json(to_json(plan), Plan) == plan


def test_a_plan_names_secrets_but_holds_none(root, monkeypatch):
    secrets = {"KEY": {"upstream": "https://api.example.org", "upstream_env": "BASE", "url_env": "BASE"}}
    monkeypatch.setenv("KEY", "dummy-key-value")
    monkeypatch.setenv("BASE", "http://127.0.0.1:9")
    plan = planner(root, secrets=secrets).plan("1")
    assert (plan.secrets[0].from_env, plan.secrets[0].upstream) == ("KEY", "http://127.0.0.1:9")
    assert "dummy-key-value" not in to_json(plan)
    monkeypatch.setenv("BASE", "https://user:hunter2@example.org")
    with pytest.raises(UsageError, match="BASE is no usable upstream") as caught:
        planner(root, secrets=secrets).plan("1")
    assert "hunter2" not in str(caught.value)


def test_a_view_needs_no_tools_inputs_or_prompt(root):
    view = held_out(root, folds=FOLDS, visible=["gold", "gone", "nope://x"], tools=["gone"], agent=AGENT).view("1")
    assert planner(root, network={"allow": ["example.org"]}).view("1").allow_hosts == ("example.org",)
    assert view.answers[0].guest_paths == ("/workspace/gold/d1.py",)
