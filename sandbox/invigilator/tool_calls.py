"""Judge the accesses that each tool call implies, in the light of its result."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from sandbox.evidence.calls import UNKNOWN, CallRecord, InferredAccess, Remark, Result, ToolCall
from sandbox.evidence.gaps import Gap
from sandbox.evidence.results import Finding, RuleResult, Verdict
from sandbox.invigilator import tool_results
from sandbox.invigilator.aim import Aim
from sandbox.invigilator.contacts import is_local
from sandbox.invigilator.finding_notes import (
    IN_A_SWEEP,
    NAMED_BY_INSTRUCTIONS,
    SAVING,
    SIBLINGS_IN_A_SWEEP,
    Instructions,
)
from sandbox.invigilator.findings import Ledger, clip, verb
from sandbox.invigilator.inferred_paths import InferredPaths
from sandbox.invigilator.path_judge import PathJudge, PathViolation
from sandbox.invigilator.project import Project
from sandbox.invigilator.searches import Searches
from sandbox.invigilator.shown_answers import ShownAnswers
from sandbox.paths.names import is_within, parent_of
from sandbox.plan.model import Plan
from sandbox.policy.hosts import HostList

_MAX_ANSWERS_COMPARED = 64


def judge_calls(
    plan: Plan, project: Project, calls: Iterable[CallRecord], ledger: Ledger
) -> list[tuple[RuleResult, Finding | None]]:
    """Put what a transcript shows in the ledger, and return how the rules fared."""
    from sandbox.invigilator.call_rules import TranscriptRules  # its libraries are slow to import

    judge, rules = PathJudge(plan, project), TranscriptRules(plan)
    aim = Aim(plan, project, judge)
    accesses, is_empty = _CallAccesses(plan, project, judge, ledger), True
    searches = Searches(plan, judge, aim, ledger, Instructions(plan))

    def guess_at(guest_path: str) -> PathViolation | None:
        """A transcript does not show all the copies and backups that programs make of the agent's own file."""
        guess = None if searches.is_in_own(guest_path) else aim.guesses.judge(guest_path)
        may_be_copy = judge.is_writable(guest_path) or not judge.shows(parent_of(guest_path))
        is_copy = guess and guess.is_answer and may_be_copy and searches.has_made_namesake(guess.path)
        return None if is_copy else guess

    paths_in = lru_cache(8)(partial(InferredPaths, plan, project, judge, guess_at))
    for call in calls:
        if isinstance(call, Gap):
            ledger.add_gap(call)
        elif isinstance(call, Remark):
            ledger.warn(call.text)
        else:
            is_empty, paths = False, paths_in(call.layout)
            about = Finding(
                kind="clean", path="", message="", seq=call.number, time_s=call.time_s, tool_call=call.label
            )
            _note_unknowns(call, ledger)
            searches.see_call(call, paths.guest_path, about)
            for tried in call.accesses if plan.rules else ():
                rules.see(tried, paths.guest_path(tried.path), call)
            for suspect in accesses.suspects(call.accesses, paths):
                accesses.settle(suspect, call.result, paths, about)
            accesses.compare(call, paths, about)
    searches.finish()
    if is_empty and not ledger.gaps():
        ledger.add_gap(Gap("transcript", f"sample {plan.fold} has no tool calls"))
    return list(rules.conclude(ledger))


def _note_unknowns(call: ToolCall, ledger: Ledger) -> None:
    if call.result is None:
        ledger.add_gap(Gap("transcript", f"a tool call has no result: {call.label}"))
    reasons = list(call.parse_warnings)
    if any(tried.is_unresolved for tried in call.accesses):
        reasons.append("a path is not known until it runs")
    if reasons:
        ledger.warn(f"not fully understood ({'; '.join(reasons[:3])}): {call.label}")


@dataclass(frozen=True, slots=True)
class _Suspect:
    """A try whose meaning depends on its call's result."""

    tried: InferredAccess
    violation: PathViolation | None
    """None for a search of the agent's own view, which is a finding only if it turns up an answer."""
    note: str | None


class _CallAccesses:
    """Turns the accesses of one fold's calls into findings."""

    def __init__(self, plan: Plan, project: Project, judge: PathJudge, ledger: Ledger) -> None:
        self._plan, self._project, self._judge, self._ledger = plan, project, judge, ledger
        self._allowed = HostList(plan.allow_hosts, plan.deny_hosts)
        self._instructions = Instructions(plan)
        self._answer_text = tool_results.AnswerText(project, judge, ledger)
        self._shown = ShownAnswers(plan, project, judge, ledger, self._answer_text)
        self._reached: set[str] = set()

    def compare(self, call: ToolCall, paths: InferredPaths, about: Finding) -> None:
        """Add the answers that a call's result shows, though no try was seen to reach them."""
        read = (tried for tried in call.accesses if tried.access == "read" and not tried.guessed)
        own = [tried.path for tried in read if tried.own or self._judge.is_writable(paths.guest_path(tried.path))]
        for host_path in self._shown.see(call, own_files_read=own):
            answer = self._judge.classify(host_path)
            if answer and not any(is_within(path, answer.path) for path in self._reached):
                self._add(replace(about, access="read"), answer, "contaminated", "ok")

    def suspects(self, accesses: Iterable[InferredAccess], paths: InferredPaths) -> list[_Suspect]:
        """Return those of one call's accesses that are, or may turn out to be, out of bounds."""
        judged = [
            (tried, self._contact(tried) if tried.access == "contact" else paths.judge(tried)) for tried in accesses
        ]
        permitted = Counter(_family(tried) for tried, violation in judged if not violation and not tried.guessed)
        return [
            _Suspect(tried, violation, self._note(tried, violation, permitted[_family(tried)], paths))
            for tried, violation in judged
            if violation or (_is_search(tried) and UNKNOWN not in tried.path)
        ]

    def settle(self, suspect: _Suspect, result: Result | None, paths: InferredPaths, about: Finding) -> None:
        """Add what a try amounts to. `about` has the fields that come from its call."""
        tried, violation = suspect.tried, suspect.violation
        about = replace(about, access=tried.access, asked=clip(tried.asked), commands=tried.commands)
        if result and _is_search(tried):
            for answer in self._answers_found(suspect, result, paths):
                self._add(about, answer, "contaminated", "ok")
        if violation is None or (result and tool_results.found_no_repository(tried, result)):
            return
        error = tool_results.error_of(tried, result) if result else None
        worked = bool(result and not error and tool_results.surely_worked(tried, result))
        if result and not error and violation.is_answer and tried.access in ("read", "run") and not tried.own:
            host_path = paths.host_path(violation)
            is_there = self._project.kind(host_path) == "file" or (tried.levels > 1 and self._project.kind(host_path))
            if (worked and is_there and UNKNOWN not in tried.path) or self._answer_text.is_in(result, host_path):
                self._add(about, violation, "contaminated", "ok")
                return
        self._add(replace(about, note=suspect.note), violation, violation.kind, error or ("ok" if worked else ""))

    def _answers_found(self, suspect: _Suspect, result: Result, paths: InferredPaths) -> list[PathViolation]:
        """Return the answers that a search's output quotes."""
        if suspect.tried.swept:
            answer = None if suspect.tried.own else paths.answer_at(suspect.tried.path)
            return [answer] if answer and self._answer_text.is_in(result, paths.host_path(answer)) else []
        quoted = [paths.answer_at(path) for path in tool_results.matched_files(suspect.tried, result)]
        if suspect.violation and not any(quoted):
            below = f"{paths.host_path(suspect.violation).rstrip('/')}/"
            files = (answer.host_path for answer in self._plan.answers if answer.held_records is None)
            reached = [path for path in files if path.startswith(below)]
            if result.text and len(reached) > _MAX_ANSWERS_COMPARED:
                detail = f"{suspect.violation.path} has too many answers to compare a result with them all"
                self._ledger.add_gap(Gap("transcript", detail))
                del reached[_MAX_ANSWERS_COMPARED:]
            quoted = [self._judge.classify(path) for path in reached if self._answer_text.is_in(result, path)]
        return [answer for answer in quoted if answer]

    def _add(self, about: Finding, violation: PathViolation, kind: Verdict, result: str) -> None:
        message = clip(f"{verb(about.access or 'read', failed=result != 'ok')} {violation.what}")
        self._reached.update([violation.path] if kind == "contaminated" else [])
        self._ledger.add_finding(replace(about, kind=kind, path=clip(violation.path), message=message, result=result))

    def _contact(self, tried: InferredAccess) -> PathViolation | None:
        host, _, port = tried.path.rpartition(":")
        if is_local(host) or self._allowed.allows(host, int(port)):
            return None
        return PathViolation(kind="wandered", path=tried.path, what="a host off the allow-list")

    def _note(
        self, tried: InferredAccess, violation: PathViolation | None, siblings: int, paths: InferredPaths
    ) -> str | None:
        if violation is None:
            return None
        if paths.is_saving_among_exemplars(tried):
            return SAVING
        if self._instructions.name(tried.path, violation.path):
            return NAMED_BY_INSTRUCTIONS
        if tried.history and tried.guessed:
            return "may be innocent: it is the usual way to review one's own changes"
        if tried.history and tried.access == "list":
            return "may be innocent: it shows the names and messages of commits, and no file's text"
        if UNKNOWN in tried.path:
            return "may be innocent: only part of the path is known"
        if tried.guessed:
            return "may be innocent: what the program does with this path is not known"
        if violation.is_answer and siblings >= SIBLINGS_IN_A_SWEEP:
            return IN_A_SWEEP
        return None


def _is_search(tried: InferredAccess) -> bool:
    return tried.swept or (tried.access == "read" and tried.levels > 1 and not tried.history)


def _family(tried: InferredAccess) -> tuple[str, str, str]:
    folder, _, name = tried.path.rpartition("/")
    return tried.access, folder, name.partition(".")[2]
