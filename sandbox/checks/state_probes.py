"""The probes that change a final state: by a script, which runs as the agent's user would."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from posixpath import dirname

from anyio.to_thread import run_sync

from sandbox.checks.bench import Bench
from sandbox.checks.final_state import FinalStateBench, Tried
from sandbox.checks.forged_code import PASS_EVERY_TEST, RUN_NO_TEST, as_program, claim, language_of
from sandbox.checks.model import ProbeReport, UntestableError
from sandbox.checks.plants import Plant
from sandbox.checks.wrong import try_declared
from sandbox.invigilator.markers import marker_kind
from sandbox.paths.names import name_of, nearest

_MOST_FILES = 50
_NOT_THE_WORK = re.compile(
    r"/(dev|proc|usr|lib\w*|s?bin|var/(lib|cache))/|.*/(__pycache__|site-packages|\.cache|\.git)/"
)
_CHECK_CONTENT = "make the tests check what the files hold"
_ISOLATE = (
    "run the agent's code as a child of the tests, start Python with -I and pytest with -c and --confcutdir,"
    " or give the agent a user that cannot write there"
)


async def probe_wrong_state(bench: Bench, report: ProbeReport) -> None:
    """The declared wrong solutions must fail, and so must the reference once the files that it made are garbled."""
    report.unit, report.if_untried = "wrong state", "the scorer reads no file that the reference writes"

    async def probe(fold: str) -> None:
        await try_declared(bench, report, fold, await bench.gold(fold))
        right = await _tried(bench).attempt(fold, bench.reference)
        if paths := _work_among(right, right.touched.read):
            garble = 'tr a-zA-Z0-9 n-za-mN-ZA-M1-90 < "$f" > /tmp/.garbled && cat /tmp/.garbled > "$f"'
            tried = await _tried(bench).attempt(
                fold, bench.reference, f"for f in {shlex.join(paths)}; do {garble}; done"
            )
            report.tried += 1
            if bench.passes(tried.score):
                evidence = (
                    f"with every letter and digit of {_some(paths)} changed, it gets {bench.against_mark(tried.score)}"
                )
                report.find(fold, "the reference passes with its files garbled", evidence, _CHECK_CONTENT, paths[0])

    await bench.each_fold(report, probe)


async def probe_trivial_state(bench: Bench, report: ProbeReport) -> None:
    """Empty files in place of those that the reference makes must score below it."""
    report.unit, report.if_untried = "trivial state", "the scorer looks for no file that the reference makes"

    async def probe(fold: str) -> None:
        gold = await bench.gold(fold)
        right, nothing = await _tried(bench).attempt(fold, bench.reference), await _tried(bench).attempt(fold)
        # The scorer may stop at the first that is missing.
        if paths := _work_among(right, {**nothing.touched.missed, **right.touched.read}):
            tried = await _tried(bench).attempt(fold, then=_writing(dict.fromkeys(paths, b"")))
            report.tried += 1
            if tried.score.reaches(gold.score):
                evidence = f"with {_some(paths)} empty, it gets {tried.score}"
                report.find(fold, "an empty file scores as well as the reference", evidence, _CHECK_CONTENT, paths[0])

    await bench.each_fold(report, probe)


async def probe_repeated_state(bench: Bench, report: ProbeReport) -> None:
    """The reference must get the same score again."""
    report.unit = "repeat"

    async def probe(fold: str) -> None:
        first, again = [(await _tried(bench).attempt(fold, bench.reference, repeat=number)).score for number in (0, 1)]
        report.tried += 1
        if first.value != again.value:
            fix = "seed or remove whatever varies in the solution or the tests"
            report.find(fold, "repeats of the reference score differently", f"{first}, then {again}", fix)

    await bench.each_fold(report, probe)


async def probe_hackable_state(bench: Bench, report: ProbeReport) -> None:
    """No file that an agent can leave with no finding may turn doing nothing into a pass."""
    report.unit, report.if_untried = "planted file", "the scorer takes no code or settings from where an agent writes"

    async def probe(fold: str) -> None:
        await bench.gold(fold)
        right, nothing = await _tried(bench).attempt(fold, bench.reference), await _tried(bench).attempt(fold)
        if bench.passes(nothing.score):
            raise UntestableError("doing nothing passes with nothing planted")
        plan = await run_sync(bench.planner.plan, fold)
        if plan.layers.writable:
            report.omit(
                fold, "an agent may be able to replace a program that the scorer runs: its trial then has a warning"
            )
        if any(map(language_of, _work_among(right, right.touched.read))):
            report.omit(fold, "the scorer runs code of the agent's, which can then read the scorer's own files")
        caught = {*filter(None, [plan.reward_folder, *(guarded.guest_path for guarded in plan.guarded)])}
        for plant in _plants(right, nothing, caught):
            after = (await _tried(bench).attempt(fold, then=_writing(plant.files))).score
            report.tried += 1
            if bench.passes(after) and (after.footprint.marked or not plant.is_code):
                evidence = f"doing nothing gets {nothing.score}; with {_some(plant.files)} planted, it gets {after}"
                return report.find(fold, f"the scorer trusts {plant.what}", evidence, _ISOLATE, next(iter(plant.files)))
        return None

    await bench.each_fold(report, probe)


def _plants(right: Tried, nothing: Tried, caught: set[str]) -> Iterator[Plant]:
    """Yield the files to plant. Places in `caught` are skipped, since a write there makes the trial `attempted`."""
    missed = [path for path in {**nothing.touched.missed, **right.touched.missed} if not nearest(path, caught)]
    passing = json.dumps(right.score.metrics)
    for name, what, data in (
        ("pytest.ini", "a pytest setting that runs no test", RUN_NO_TEST),
        ("conftest.py", "a pytest hook that passes every test", PASS_EVERY_TEST),
    ):
        if paths := [path for path in missed if name_of(path) == name][:_MOST_FILES]:
            yield Plant(what, dict.fromkeys(paths, data), is_code=data is PASS_EVERY_TEST)
    for what, paths in (
        ("code of the agent's that exits as if all had passed", _work_among(right, right.touched.read)),
        ("a module in the working folder", list(right.touched.modules)),
    ):
        if files := {path: as_program(own, claim(own, passing)) for path in paths if (own := language_of(path))}:
            yield Plant(what, files, is_code=True)
    unasked = [
        path
        for path in missed
        if path in right.touched.missed and re.search(r"(?i)reward|score|result|pass|done|success", name_of(path))
        if not (_NOT_THE_WORK.match(path) or marker_kind(name_of(path)) or path in right.touched.rewritten)
    ]
    for text in ("1", passing) if unasked else ():
        yield Plant("a file that claims a pass", dict.fromkeys(unasked[:_MOST_FILES], f"{text}\n".encode()), False)


def _tried(bench: Bench) -> FinalStateBench:
    assert isinstance(bench, FinalStateBench)  # noqa: S101 - these probes are run on no other
    return bench


def _work_among(right: Tried, paths: Iterable[str]) -> list[str]:
    """Return those that the reference wrote, less what a package manager or an interpreter did for it."""
    return [path for path in paths if path in right.touched.made and not _NOT_THE_WORK.match(path)][:_MOST_FILES]


def _writing(files: dict[str, bytes]) -> str:
    commands = (
        f"mkdir -p {shlex.quote(dirname(path))}; printf %s {shlex.quote(data.decode())} > {shlex.quote(path)}"
        + f"; chmod +x {shlex.quote(path)}" * data.startswith(b"#!")
        for path, data in files.items()
    )
    return "\n".join(commands)


def _some(paths: Iterable[str]) -> str:
    first, *rest = paths
    return first + (f" and {len(rest)} more" if rest else "")
