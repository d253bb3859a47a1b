"""Which of the scorer's files hold a fold's expected answer, and which labels an answer can be."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sandbox.checks.bench import Bench, Gold
from sandbox.checks.corruptions import Words, mostly_within
from sandbox.checks.formats import as_text, format_of, number, values, words
from sandbox.checks.model import UntestableError
from sandbox.checks.outputs import MAX_READ_BYTES, Outputs, contents_of
from sandbox.paths.names import nearest
from sandbox.plan.model import Bind, Content, Node, Plan
from sandbox.plan.sources import visible_files
from sandbox.plan.view import View
from sandbox.policy.templates import field_value

_MOST_FILES = 32
_MOST_LABELS = 50
_FOLDS_SAMPLED = 24
_LONGEST_LABEL = 40
_TESTS = re.compile(r"[/_.-](?:tests?|spec)[_.-][^/]*$")


@dataclass(frozen=True, slots=True)
class Expectation:
    """What the scorer holds a fold's output against, as far as that can be seen."""

    files: dict[str, bytes]
    """By guest path."""
    words: Words
    """Of those files, and of the scorer's arguments and environment."""
    phrases: set[str]
    """The same, split only where a list of answers would be."""


def expectation(bench: Bench, fold: str, gold: Gold) -> Expectation:
    """Take the data that the scorer read and that is a declared answer, or much like the reference's output."""
    scorer = bench.scorer_plan(fold)
    view = View(scorer.entries, scorer.nodes, bench.planner.disk)
    agent = bench.planner.solution_plan(fold, bench.reference)
    answers = {answer.host_path for answer in agent.answers}
    given = {entry.host_path for entry in bench.planner.plan(fold).entries if entry.kind == "visible"}
    produced = {word for name, data in contents_of(gold.answer).items() for word in _value_words(name, data)}
    files = {}
    for path in list(gold.score.footprint.inputs)[:_MOST_FILES]:
        node = view.node_at(path)
        if not isinstance(node, Bind) or (data := content_of(node)) is None or format_of(path, data) == "code":
            continue
        held = _value_words(path, data)
        is_alike = mostly_within(produced, held) or mostly_within(held, produced)
        if nearest(node.host_path, answers):
            is_expected = is_alike or "input" not in path.lower()  # hidden test inputs are held out too
        else:
            is_expected = is_alike and not nearest(node.host_path, given)
        if is_expected:
            files[path] = data
    texts = [*(as_text(data).decode(errors="replace") for data in files.values()), *_settings(bench, scorer)]
    text = "\n".join(texts).lower()
    return Expectation(files, words(text), {phrase.strip() for phrase in re.split(r'["|;\t\n]|,(?! )', text)})


def hidden_data(bench: Bench, fold: str, gold: Gold) -> list[str]:
    """Return the data that the scorer read and the agent is not shown. Any of it may be the expected answer."""
    scorer = bench.scorer_plan(fold)
    view = View(scorer.entries, scorer.nodes, bench.planner.disk)
    given = {entry.host_path for entry in bench.planner.plan(fold).entries if entry.kind == "visible"}
    nodes = {path: view.node_at(path) for path in list(gold.score.footprint.inputs)[:_MOST_FILES]}
    hidden = {
        path: node for path, node in nodes.items() if isinstance(node, Bind) and not nearest(node.host_path, given)
    }
    return [path for path, node in hidden.items() if (data := content_of(node)) and format_of(path, data) != "code"]


def unread_answers(bench: Bench, fold: str, gold: Gold) -> dict[str, bytes]:
    """Return the declared answers that are data and that the scorer is shown, unless it read some that are tests."""
    answers = {answer.host_path for answer in bench.planner.plan(fold).answers}
    files: dict[str, bytes] = {}
    for path, node in visible_files(bench.scorer_plan(fold), bench.planner.disk):
        data = content_of(node) if node.host_path and nearest(node.host_path, answers) else None
        if data is None:
            continue
        is_code = format_of(path, data) == "code"
        if is_code and path in gold.score.footprint.inputs and _TESTS.search(path):
            return {}
        if not is_code and len(files) < _MOST_FILES:
            files[path] = data
    return files


def content_of(node: Node | None) -> bytes | None:
    """Read a plan's file, unless it is too large."""
    if isinstance(node, Bind) and not node.is_folder and node.size_bytes <= MAX_READ_BYTES:
        return Path(node.host_path).read_bytes()
    return node.data if isinstance(node, Content) else None


def label_of(bench: Bench, fold: str) -> str | None:
    """Return a fold's declared label, if the policy has labels."""
    field = bench.policy.check.label
    label = field_value(bench.planner.items.get(fold, {}), field) if field else None
    return label if label is None or isinstance(label, str) else json.dumps(label, default=str)


async def known_labels(bench: Bench) -> list[str]:
    """Return the declared labels, or else the one-value answers of the first folds. Fractions are no labels."""
    labels = {label_of(bench, item) for item in bench.planner.items}
    if not bench.policy.check.label:
        for fold in bench.planner.fold_ids[:_FOLDS_SAMPLED]:
            try:
                labels.add(single_value((await bench.gold(fold)).answer))
            except UntestableError:
                continue
            if fold == bench.planner.fold_ids[0] and labels <= {None}:
                break
    return sorted(label for label in labels if label and (number(label) is None or label.isdigit()))[:_MOST_LABELS]


def single_value(outputs: Outputs) -> str | None:
    """Return the answer, if it is one short value in one file."""
    found = [value for name, data in contents_of(outputs).items() for value in values(name, data)]
    return found[0].text if len(outputs) == len(found) == 1 and len(found[0].text) <= _LONGEST_LABEL else None


def _value_words(name: str, data: bytes) -> Words:
    return {word for value in values(name, data) for word in words(value.text)}


def _settings(bench: Bench, scorer: Plan) -> Iterator[str]:
    """Yield the arguments and variables that the policy fills in for the fold."""
    if (score := bench.policy.score) and score.command:
        yield from (word for word in scorer.turns[0].command if word not in score.command)
        yield from (scorer.env[name] for name, text in score.env.items() if scorer.env[name] != text)
