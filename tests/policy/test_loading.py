import contextlib
import json
import os
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.errors import PolicyError
from sandbox.policy.loading import load_policy, resolve
from sandbox.policy.models import Agent, Answer, Policy, Visible
from tests.support import CHECKOUT, write_tree

PLAIN = """\
version: 1
visible:
  - skills
  - {from: gold, to: examples}
answers:
  - "gold/{held.id}.py"
agent:
  prompt: |
    Two
    lines
limits: {timeout: 20m, memory: 4GiB}
"""
ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40))


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text, others=None, name="sandbox.yaml"):
        write_tree(tmp_path, {name: text, **(others or {})})
        return load_policy(name)

    return load


def refusal(load, *args, **kwargs):
    with pytest.raises(PolicyError) as caught:
        load(*args, **kwargs)
    return str(caught.value)


def test_short_forms_become_long_ones_that_know_their_lines(load, tmp_path):
    policy = load(PLAIN)
    assert policy.visible == (Visible(from_="skills"), Visible(from_="gold", to="examples"))
    assert (policy.limits.timeout, policy.limits.memory) == (1200, 4 << 30)
    assert (policy.root, policy.sources) == (tmp_path, (tmp_path / "sandbox.yaml",))
    assert policy.where("answers", 0, "path") == "sandbox.yaml:6: answers[0].path"
    assert pickle.loads(pickle.dumps(policy)) == resolve(policy) == policy


@pytest.mark.parametrize(
    "saved", ["\ufeff" + PLAIN, PLAIN.replace("\n", "\r\n"), f"---\n{PLAIN}...\n", PLAIN.replace(": 1", ': "1"')]
)
def test_a_policy_reads_the_same_however_it_was_saved(load, saved):
    assert load(saved).model_dump() == load(PLAIN).model_dump()


def test_words_keep_their_spelling(load):
    policy = load("agent: {command: [true, True, no, 07, 1.10, 1e3, 0x1F, 2024-01-01, 5]}\nenv: {A: 010, B: 1.5}")
    assert policy.agent.command == ("true", "True", "no", "07", "1.10", "1e3", "0x1F", "2024-01-01", "5")
    assert policy.env == {"A": "010", "B": "1.5"}


def test_json_is_a_policy_too(load):
    assert load(json.dumps({"agent": {"prompt": "go \U0001f331"}})).agent.prompt == "go \U0001f331"


def test_anchors_and_merge_keys(load):
    policy = load("visible: [&a {from: a, optional: true}, {<<: *a, from: b}]")
    assert policy.visible[1] == Visible(from_="b", optional=True)


def test_a_command_may_be_one_text(load):
    assert load("agent: {command: \"python3 'my agent.py'\"}").agent.command == ("python3", "my agent.py")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 1\nanswer: [a]", "sandbox.yaml:2: answer is an unknown key\nhint: did you mean answers?"),
        ("answrs:", "did you mean answers?"),
        ("visible:\n- a\n- {form: b}", "sandbox.yaml:3: visible[1].form is an unknown key\nhint: did you mean from?"),
        ("files: {a: {txt: b}}", "files.a.txt is an unknown key\nhint: did you mean text?"),
        ("folds: {items: {globs: a}}", "folds.items.globs is an unknown key\nhint: did you mean glob?"),
        ("timeout: 5m", "timeout belongs under score or under limits"),
        ("limits: {timeout:5m}", "put a space after the colon"),
        ("folds: {key: a}", "sandbox.yaml:1: folds lacks the key items"),
        ("tools: node", "tools must be a list, not 'node'\nhint: write it in brackets: [node]"),
        ("network: [a.org]", "network must be a mapping, not a list\nhint: its keys are allow"),
        ("network: {allow: ['https://a.org']}", "network.allow[0]: 'https://a.org' is not a host"),
        ("visible: [{from: a, writable: ture}]", "must be true or false, not 'ture'"),
        ("rules: [{must_not: {contact: 'http://a.org/x'}}]", "rules[0].must_not: has a `contact` that is no host"),
        ("visible: ['']", "visible[0].from is empty"),
        ("limits:\n  memory: 4 gigs", "sandbox.yaml:2: limits.memory: '4 gigs' is not a size"),
        ("limits: {cpus: 0}", "must be at least 0.01"),
        ("version: 2", "sandbox.yaml:1: version must be 1"),
        ("root: nowhere", "sandbox.yaml:1: root is not a folder"),
        ("agent: {command: []}", "agent.command is empty"),
        ("agent: {command: a | b}", "not run by a shell"),
        ("agent: {command: [run, {target.id}]}", "put quotes round"),
        ("answers:\n- {held.id}", "put quotes round"),
        ("answers:\n- {held.id}.py", "put quotes round"),
        ("answers:\n- *.py", "put quotes round"),
        ("answers: [{path: a, stub: true}]", "`stub` but no `records`"),
        ("env: {A=B: c}", "is not a variable's name"),
        ('env: {A: "\\0"}', "NUL"),
        ("outputs: [../a]", "stay inside it"),
        ("secrets: {A: {upstream: 'https://a.org'}}", "no `url_env`"),
        ("rules: [{must: {read: a, run: b}}]", "but has read and run"),
        ("rules: [{must_not: {reply: '('}}]", "not a regular expression"),
        ("check: {splits: {train: 1}}", "check.splits: must be an item's field, or"),
        ("hide: [a]\n\nhide: [b]", "sandbox.yaml:3: duplicate key hide, first given on line 1"),
        ("agent:\n\tprompt: a", "sandbox.yaml:2: YAML does not allow a tab here"),
        ("agent:\n  model: a\n  prompt:\u00a0b\nhide: []", "no-break space"),
        ("hide: [a\ntools: []", "not valid YAML"),
        ("hide: []\n# \x07", "sandbox.yaml:2: YAML forbids the character U+0007"),
        ("hide: !!python/name:os.getcwd", "is not supported"),
        ("hide: &a [*a]", "alias for no anchor"),
        ("hide: []\n---\ntools: []", "sandbox.yaml:3: a policy is one YAML document"),
        ("- a", "a policy is a mapping"),
        ("# nothing", "the policy is empty"),
        ("extends: [claude-cod]", "sandbox.yaml:1: extends[0] names no preset: claude-cod\nhint: did you mean claude-"),
        ("extends: [base.yaml]", "names no file: base.yaml"),
        ("extends: codex", "must be a list"),
        pytest.param(ALIAS_BOMB, "aliases expand past the limit", id="alias bomb"),
        pytest.param("hide: " + "[" * 100_000, "nested deeper than the limit of 64", id="deep"),
        pytest.param("#" * (2 << 20), "larger than the limit of 1 MiB", id="large"),
        pytest.param(PLAIN.encode("utf-16"), "not as UTF-16", id="UTF-16"),
        pytest.param(PLAIN.encode("utf-16-le"), "not as UTF-16", id="UTF-16 with no mark"),
        pytest.param("\n# é".encode("cp1252"), "sandbox.yaml:2: the encoding is not UTF-8", id="Windows-1252"),
    ],
)
def test_an_error_gives_the_file_and_one_cause(load, text, message):
    said = refusal(load, text)
    assert said.startswith("sandbox.yaml")
    assert message in said
    assert said.count("\nsandbox.yaml") == 0


def test_several_errors_are_given_at_once(load):
    said = refusal(load, "tool: [a]\nlimits: {timeout: soon}")
    assert "sandbox.yaml:1: tool" in said
    assert "sandbox.yaml:2: limits.timeout" in said


def test_a_missing_policy_and_a_pipe_are_refused(tmp_path):
    assert "sandbox init" in refusal(load_policy, tmp_path / "sandbox.yaml")
    os.mkfifo(tmp_path / "sandbox.yaml")
    assert "not a regular file" in refusal(load_policy, tmp_path / "sandbox.yaml")


KEYS = st.sampled_from([*Policy.model_fields, "items", "from", "command", "must", "read", "glob", "splits", "allow"])
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
)


@given(st.dictionaries(KEYS, DATA, max_size=3).map(json.dumps) | st.text("ab:-[]{}&*!|>'\"\\%#?,< \t\n"))
def test_any_text_is_a_policy_or_a_policy_error(load, text):
    with contextlib.suppress(PolicyError):
        assert load(text).version == 1


def test_extends_merges_mappings_adds_lists_and_replaces_commands(load):
    base = """\
folds: {items: [a, b], targets: [a, b]}
answers: [gold]
agent: {command: [old, x], model: m}
turns: [one]
files: {f: {text: t}}
env: {A: a, B: b}
"""
    child = """\
extends: [base.yaml]
folds: {targets: [b]}
answers: [gold, more]
agent: {command: [new]}
turns: [two]
files: {f: {template: t}}
env: {B: c}
"""
    policy = load(child, {"base.yaml": base})
    assert (policy.folds.items, policy.folds.targets) == (("a", "b"), ("b",))
    assert policy.answers == (Answer(path="gold"), Answer(path="more"))
    assert policy.agent == Agent(command=["new"], model="m")
    assert [turn.prompt for turn in policy.turns] == ["two"]
    assert (policy.files["f"].text, policy.env) == (None, {"A": "a", "B": "c"})
    assert policy.where("answers", 0) == "base.yaml:2: answers[0]"
    assert policy.where("answers", 1) == "sandbox.yaml:3: answers[1]"
    assert policy.where("agent", "model") == "base.yaml:3: agent.model"


@pytest.mark.parametrize("blank", ["answers:", "answers: []"])
def test_inherited_answers_cannot_be_wiped_out(load, blank):
    assert load(f"extends: [base.yaml]\n{blank}", {"base.yaml": "answers: [gold]"}).answers == (Answer(path="gold"),)


def test_naming_a_presets_secret_again_keeps_its_gateway(load):
    policy = load("extends: [claude-code]\nsecrets:\n  ANTHROPIC_API_KEY:\n  OTHER:")
    assert policy.secrets["ANTHROPIC_API_KEY"].upstream
    assert policy.secrets["OTHER"].upstream is None


@pytest.mark.parametrize(
    ("child", "base", "root"),
    [
        ("extends: [a/b/base.yaml]", "version: 1", "."),
        ("extends: [a/b/base.yaml]", "root: ..", "a"),
        ("extends: [a/b/base.yaml]\nroot: .", "root: ..", "."),
        ("extends: [codex]", "", "."),
        ("extends: [codex, a/b/base.yaml]", "extends: [codex]\nroot: .", "a/b"),
    ],
)
def test_the_root_is_inherited_only_where_it_is_set(load, tmp_path, child, base, root):
    assert load(child, {"a/b/base.yaml": base}).root == tmp_path / root


def test_a_file_reached_twice_does_not_undo_an_override(load):
    files = {"a.yaml": "extends: [c.yaml]\nenv: {X: a}", "b.yaml": "extends: [c.yaml]", "c.yaml": "env: {X: c}"}
    policy = load("extends: [a.yaml, b.yaml]", files)
    assert policy.env == {"X": "a"}
    assert [source.name for source in policy.sources] == ["sandbox.yaml", "a.yaml", "c.yaml", "b.yaml"]


def test_a_cycle_is_spelled_out(load):
    said = refusal(load, "extends: [a.yaml]", {"a.yaml": "extends: [./sandbox.yaml]"})
    assert said.startswith("a.yaml:1: extends[0] makes a cycle: sandbox.yaml -> a.yaml -> sandbox.yaml")


def test_an_error_in_an_extended_file_names_that_file(load):
    said = refusal(load, "extends: [a.yaml]\nvisible: [x]", {"a.yaml": "\nvisible: [{to: b}]"})
    assert said.startswith("a.yaml:2: visible[0] lacks the key from")


def test_a_python_policy_extends_yaml_and_writes_nothing(load, tmp_path, capsys):
    source = """\
from pathlib import Path
from sandbox.policy.models import Agent, Folds, Policy, Visible
print("chatter")
policy = Policy(
    extends=["base.yaml"],
    folds=Folds(items=range(3), targets=range(2)),
    visible=[Path("data"), Visible(from_="a", to="b")],
    agent=Agent(model="m"),
)
"""
    policy = load(source, {"base.yaml": PLAIN}, name="policy.py")
    assert [entry.from_ for entry in policy.visible] == ["skills", "gold", "data", "a"]
    assert (policy.agent.prompt, policy.agent.model, policy.folds.targets) == ("Two\nlines\n", "m", ("0", "1"))
    assert policy.where("visible", 3) == "policy.py: visible[1]"
    assert sorted(os.listdir(tmp_path)) == ["base.yaml", "policy.py"]
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("policy = Policy(answer=[])", "policy.py:2: answer is an unknown key\nhint: did you mean answers?"),
        ("Answer(path='a', record='b')", "policy.py:2: Answer.record is an unknown key\nhint: did you mean records?"),
        ("policy = (", "policy.py:2: not valid Python"),
        ("1 / 0", "policy.py:2: ZeroDivisionError"),
        ("raise SystemExit(0)", "policy.py:2: SystemExit"),
        ("other = Policy()", "policy.py does not define `policy`"),
    ],
)
def test_errors_in_a_python_policy(load, line, message):
    assert refusal(load, f"from sandbox.policy.models import *\n{line}", name="policy.py").startswith(message)


def test_resolve_anchors_a_policy_made_in_python(load, tmp_path):
    policy = resolve(Policy(extends=["codex"], answers=["gold"]))
    assert (policy.root, policy.extends, policy.where("answers", 0)) == (tmp_path, (), "answers[0]")
    assert policy.agent.command
    assert resolve(policy) == policy


def test_resolve_validates_a_changed_copy_and_remembers_its_files(load):
    loaded = load(PLAIN)
    changed = resolve(loaded.model_copy(update={"visible": ["other"]}))
    assert (changed.visible, changed.sources) == ((Visible(from_="other"),), loaded.sources)


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("policies/*/*.yaml")), ids=lambda path: path.stem)
def test_every_shipped_policy_loads(path):
    assert Policy.load(path).sources[0] == path.resolve()
