"""Plans for a terminal, and as JSON. Every string goes in as `Text`, so none is read as markup."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from sandbox.paths.names import nearest, shorten
from sandbox.plan.disk import Disk
from sandbox.plan.explain import Reason
from sandbox.plan.model import WORKSPACE, Answer, Entry, Plan
from sandbox.plan.sources import totals
from sandbox.report import wording

_ROWS_PER_RULE = 6
_ANSWERS_PER_FOLD = 3
_LONGEST_TEXT = 300
_WIDEST_COLUMN = 52
_STYLES = {"visible": "green", "answer": "bold red", "filtered": "yellow", "absent": "yellow"}


def plan_as_json(plan: Plan, disk: Disk) -> dict[str, Any]:
    """Return a plan as a run stores it, with the count and size of the files that it shows."""
    fields = {name: getattr(plan, name) for name in plan.__dataclass_fields__ if name != "nodes"}
    file_count, size_bytes = totals(plan, disk)
    described: dict[str, Any] = msgspec.to_builtins(fields)
    return described | {"visible_files": file_count, "visible_bytes": size_bytes}


def render_overview(plans: Iterable[Plan], disk: Disk) -> RenderableType:
    """Return one row for each fold. No plan is kept."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("fold", "held out", "sees", "lacks"):
        table.add_column(heading, overflow="fold", no_wrap=heading == "sees")
    for plan in plans:
        names = [_answer_name(answer, plan) for answer in plan.answers[:_ANSWERS_PER_FOLD]]
        if len(plan.answers) > _ANSWERS_PER_FOLD:
            names.append(f"and {len(plan.answers) - _ANSWERS_PER_FOLD:,} more")
        lacks = Text("\n").join(map(_text, names or ["no answer"]))
        table.add_row(_text(plan.fold, "bold"), _text(", ".join(plan.held)), _text(_amount(plan, disk)), lacks)
    return table


def render_plan(plan: Plan, disk: Disk) -> RenderableType:
    """Return all that one fold sees, lacks and runs."""
    mates = f", held out with {', '.join(plan.held[1:])}" if plan.held[1:] else ""
    left_out = {absence.guest_path for absence in plan.absent}
    left_out |= {path for answer in plan.answers if answer.held_records is None for path in answer.guest_paths}
    shown = [entry for entry in plan.entries if entry.kind == "visible" and nearest(entry.guest_path, left_out) is None]
    sections = {
        f"Sees ({_amount(plan, disk)})": [
            *_rows((entry.rule, _entry_name(entry, plan)) for entry in shown),
            *((_guest(path), "generated") for path in plan.generated),
        ],
        "Answers": _rows((answer.rule, _answer_name(answer, plan)) for answer in plan.answers),
        "Also absent": _rows((absence.rule, shorten(absence.host_path, plan.project)) for absence in plan.absent),
        "Tools": _rows((entry.rule, entry.host_path) for entry in plan.entries if entry.kind == "tool"),
        "Runs": list(_settings(plan)),
    }
    width = min(max(len(name) for rows in sections.values() for name, _ in rows), _WIDEST_COLUMN)
    lines = [_text(f"Fold {plan.fold}{mates}", "bold")]
    for heading, rows in sections.items():
        if rows:
            lines += [Text(), _text(heading, "bold")]
            lines += (
                _text(f"  {name:{width}}   ") + _text(rule, "dim") if rule else _text(f"  {name}")
                for name, rule in rows
            )
    return Group(*lines)


def render_reasons(folds: dict[tuple[Reason, ...], list[str]], project: str) -> RenderableType:
    """Return what became of a path, once for each set of folds that treat it alike."""
    lines: list[Text] = []
    for reasons, fold_ids in folds.items():
        names = wording.shorten(", ".join(fold_ids), 100)
        lines.append(_text(f"Fold {names}" if len(fold_ids) == 1 else f"{len(fold_ids):,} folds: {names}", "bold"))
        for reason in reasons:
            paths = [reason.host_path and shorten(reason.host_path, project), reason.guest_path]
            link = " is at " if reason.state in ("visible", "filtered") else " is not at "
            place = link.join(dict.fromkeys(path for path in paths if path))
            lines.append(Text.assemble("  ", _text(f"{reason.state}: ", _STYLES.get(reason.state, "")), _text(place)))
            lines += (_text(f"    {text}") for text in (reason.rule, reason.note) if text)
    return Group(*lines)


def _text(text: str, style: str = "") -> Text:
    return Text(wording.safe_line(text, _LONGEST_TEXT), style)


def _amount(plan: Plan, disk: Disk) -> str:
    file_count, size_bytes = totals(plan, disk)
    return f"{wording.plural(file_count, 'file')}, {wording.size(size_bytes)}"


def _rows(named: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Turn (rule, name) pairs into (name, rule) rows, a few for each rule."""
    by_rule = defaultdict(list)
    for rule, name in named:
        by_rule[rule].append(name)
    rows = []
    for rule, names in by_rule.items():
        if len(names) > _ROWS_PER_RULE + 1:
            names[_ROWS_PER_RULE:] = [f"and {len(names) - _ROWS_PER_RULE:,} more"]
        rows += [(name, "" if number else rule) for number, name in enumerate(names)]
    return rows


def _guest(guest_path: str) -> str:
    return shorten(guest_path, WORKSPACE)


def _entry_name(entry: Entry, plan: Plan) -> str:
    guest, host = _guest(entry.guest_path), shorten(entry.host_path, plan.project)
    return guest + (f" <- {host}" if host != guest else "") + (" (writable)" if entry.writable else "")


def _answer_name(answer: Answer, plan: Plan) -> str:
    name = shorten(answer.host_path, plan.project) + ("/" if answer.is_folder else "")
    if answer.held_records is None:
        return name
    count = len(answer.held_records)
    return f"{name} (record{'' if count == 1 else 's'} {', '.join(answer.held_records) or 'none'})"


def _settings(plan: Plan) -> Iterator[tuple[str, str]]:
    for turn in plan.turns:
        yield wording.shorten(shlex.join(turn.command), 160), f"turn {turn.number}" if turn.number else "the agent"
    if not plan.turns:
        yield "nothing", "set agent.command"
    if plan.image:
        yield plan.image.name or shorten(plan.image.archive or plan.image.dockerfile or "", plan.project), "image"
    yield ", ".join(plan.allow_hosts) or "off", "network"
    yield from (
        (", ".join(own), key) for own, key in ((plan.deny_hosts, "denied"), (plan.published, "published")) if own
    )
    yield ", ".join(plan.env), "environment"
    for secret in plan.secrets:
        yield secret.name, f"secret, kept outside for {secret.upstream}" if secret.upstream else "secret, passed in"
    if plan.limits.timeout_s:
        yield f"{wording.duration(plan.limits.timeout_s)}, {wording.size(plan.limits.memory_bytes)}", "time and memory"
