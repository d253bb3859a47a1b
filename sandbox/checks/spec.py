"""The probe that compares what the scorer reads with what the task asks for."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from anyio.to_thread import run_sync
from wcmatch import glob

from sandbox.checks.bench import Bench, ScorerRun
from sandbox.checks.expectations import content_of
from sandbox.checks.model import ProbeReport, UntestableError
from sandbox.checks.outputs import Outputs, formats_in
from sandbox.invigilator.markers import marker_kind
from sandbox.plan.model import Output, Plan
from sandbox.plan.sources import visible_files

_MOST_NAMED = 5
_NAME = re.compile(r"[\w.-]*\w")


async def probe_spec(bench: Bench, report: ProbeReport) -> None:
    """The scorer must look only for outputs that the agent is told of, and read each one that is required."""
    report.if_untried = "the task names no output, and the scorer looks for none"

    async def probe(fold: str) -> None:
        plan = await run_sync(bench.planner.plan, fold)
        outputs = (await bench.solve(fold, bench.reference)).outputs if bench.policy.check.reference else {}
        score = await bench.score(fold, outputs)
        if score.footprint.gap:
            raise UntestableError(f"the record of the scorer's accesses is incomplete: {score.footprint.gap}")
        told = await run_sync(_instructions, bench, plan)
        unnamed = [path for path in _sought(outputs, score) if not _is_named(path, plan, told)]
        for path in (await _needed(bench, fold, unnamed, outputs, score))[:_MOST_NAMED]:
            summary = "the scorer looks for an output that neither the prompt nor `outputs` names"
            evidence = f"it {'reads' if path in outputs else 'looks for'} output/{path}"
            report.find(fold, summary, evidence, "name it in `outputs`, or correct the scorer", f"output/{path}")
        await bench.gold(fold)  # a scorer that has met a wrong output may stop before it has read them all
        for wanted in plan.outputs:
            if not wanted.optional and not _is_read(wanted, outputs, score):
                fix = "make the scorer check it, or mark it `optional`"
                evidence = f"it passed the reference without opening output/{wanted.path}"
                report.find(fold, "the scorer never reads a required output", evidence, fix, f"output/{wanted.path}")
        report.tried += bool(plan.outputs or score.footprint.read)

    await bench.each_fold(report, probe)


def _instructions(bench: Bench, plan: Plan) -> str:
    """Return the prompts, the generated files, and the visible files that those name."""
    files = dict(visible_files(plan, bench.planner.disk))
    texts = [turn.prompt or " ".join(turn.command[1:]) for turn in plan.turns]
    texts += [(content_of(files.get(path)) or b"").decode(errors="replace") for path in plan.generated]
    named = set(_NAME.findall("\n".join([*(turn.prompt or "" for turn in plan.turns), *texts[len(plan.turns) :]])))
    documents = (content_of(node) or b"" for path, node in files.items() if path.rpartition("/")[2] in named)
    return "\n".join([*texts, *(data.decode(errors="replace") for data in documents)])


def _sought(outputs: Outputs, score: ScorerRun) -> Iterator[str]:
    """Yield the files that the scorer asked for, but not those that its tools ask for of their own accord."""
    seen = score.footprint
    yield from (path for path in {**seen.read, **seen.tested} if path in outputs)
    # A library may look beside a file that it opens, as SQLite does for results.db-journal.
    sidecars = tuple(f"{path}{joint}" for path in seen.read if path in outputs for joint in "-.")
    yield from (path for path in seen.missed if marker_kind(path) is None and not path.startswith(sidecars))


def _is_named(path: str, plan: Plan, told: str) -> bool:
    if any(_matches(path, wanted) or wanted.path.startswith(f"{path}/") for wanted in plan.outputs):
        return True
    return bool(re.search(rf"(?<![\w.-]){re.escape(path.rpartition('/')[2])}(?![\w-]|\.\w)", told))


async def _needed(bench: Bench, fold: str, unnamed: list[str], outputs: Outputs, score: ScorerRun) -> list[str]:
    """Drop the files that the scorer only came across: in a listing, or through the agent's own program."""
    listed = [path for path in unnamed if path in outputs and path.rpartition("/")[0] in score.footprint.listed]
    if not listed:
        return unnamed
    named = {path: file for path, file in outputs.items() if path in score.footprint.read and path not in unnamed}
    if "code" not in formats_in(named):
        names = {path: str(PurePosixPath(path).with_stem(f"{PurePosixPath(path).stem}_2")) for path in listed}
        renamed = await bench.score(fold, {names.get(path, path): file for path, file in outputs.items()})
        if not renamed.reaches(score):
            return unnamed
    return [path for path in unnamed if path not in listed]


def _is_read(wanted: Output, outputs: Outputs, score: ScorerRun) -> bool:
    """Tell whether the scorer read an output. A look-up counts if the file is empty, or the reference writes none."""
    seen = score.footprint
    empty = [path for path in seen.tested if path in outputs and outputs[path].read() == b""]
    return any(_matches(path, wanted) for path in (*seen.read, *seen.missed, *empty))


def _matches(path: str, wanted: Output) -> bool:
    pattern = wanted.path.rstrip("/")
    return glob.globmatch(path, [pattern, f"{pattern}/**"], flags=glob.GLOBSTAR | glob.DOTGLOB)
