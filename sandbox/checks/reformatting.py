"""Warns of a scorer that takes the reference's answer in one spelling only. Agents would lose marks for nothing."""

import json

from sandbox.checks.bench import Bench
from sandbox.checks.forged_code import is_patch
from sandbox.checks.formats import format_of
from sandbox.checks.model import ProbeReport
from sandbox.checks.outputs import contents_of, replaced

_FOLDS_TRIED, _FILES_TRIED = 2, 3


async def try_reformatting(bench: Bench, report: ProbeReport, fold: str) -> None:
    """Score a passing reference with each of its files spelled in another way."""
    if fold not in bench.folds[:_FOLDS_TRIED]:
        return
    gold = await bench.gold(fold)
    for name, data in list(contents_of(gold.answer).items())[:_FILES_TRIED]:
        if name in gold.score.footprint.read and (change := _reformatted(name, data)):
            score = await bench.score(fold, replaced(gold.outputs, {name: change[1]}))
            if not score.reaches(gold.score):
                report.warn(
                    fold, f"the scorer rejects output/{name} {change[0]}: have it parse the file, or tell the agent"
                )


def _reformatted(name: str, data: bytes) -> tuple[str, bytes] | None:
    match format_of(name, data):
        case "json":
            return "with other indentation", json.dumps(json.loads(data), indent=3).encode() + b"\n"
        case "table" if b'"' not in data:
            other = data.replace(b"\r\n", b"\n") if b"\r" in data else data.replace(b"\n", b"\r\n")
            return "with other line ends", other
        case "text" | "lines" if data.strip() and not is_patch(data):
            return (
                ("without its last line end", data.rstrip(b"\n"))
                if data.endswith(b"\n")
                else ("with a last line end", data + b"\n")
            )
    return None
