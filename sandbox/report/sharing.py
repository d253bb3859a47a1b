"""What a report may tell: everything, or only what is safe to pass on.

Answer text has no shape to search for, so a shared report drops whatever could quote it: logs,
prompts, arguments, evidence for rules and the names of the agent's own files. What remains is
searched for leak tokens, host paths and keys.
"""

import functools
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace

from sandbox.batch.scorers import OTHER_SCORER
from sandbox.errors import UsageError
from sandbox.evidence.results import Finding, FoldResult, RuleResult
from sandbox.plan.model import HOME, OUTPUT, WORKSPACE, Plan
from sandbox.report.accesses import SYSTEM_PATHS, Access, stored_plan, within
from sandbox.report.summary import metrics
from sandbox.report.wording import MEANINGS
from sandbox.store.rulings import Ruling
from sandbox.store.runs import INPUTS, Run

LEFT_OUT = "[left out]"

_KEY = re.compile(
    r"""
      \b(?:sk|pk|rk|gh[pousr]|github_pat|glpat|hf|npm|pypi|xox[a-z])[-_][\w-]{8,}    # by its issuer's prefix
    | \b(?:AKIA|ASIA|AIza|eyJ|ya29\.)[\w.-]{12,}
    | (?i:(?<![a-z])(?:api.?key|key|token|secret|password|passwd)["']?\ ?=\ ?|\bbearer\ )\S{4,}    # by its label
    | (?<=://)[^\s/@]+(?=@)                                                           # in a URL
    | (?<![A-Za-z0-9])(?=[A-Za-z]*[0-9])(?=[0-9]*[A-Za-z])[A-Za-z0-9]{20,}            # by being long and random
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b
    """,
    re.VERBOSE,
)
_ABSOLUTE_PATH = re.compile(r"""(?<![\w.\]/*~])/(?!/)[^\s'"`,;)]*[^\s'"`,;):.]""")
_OWN_FOLDERS = rf"{OUTPUT}|{HOME}|/dev/shm|(?<![\w/])output"
_LONG_CHARS = 8
"""A token this long is left out of a longer word too."""
_is_guest_path = within((WORKSPACE, HOME, *SYSTEM_PATHS))


class Disclosure:
    """Tells everything."""

    shared = False

    def text(self, text: str) -> str:
        """Return one of our own messages."""
        return text

    def path(self, path: str) -> str:
        """Return a path or a host."""
        return path

    def command(self, command: str) -> str:
        """Return a command line."""
        return command

    def result(self, result: FoldResult, plan: Plan) -> FoldResult:
        """Return a fold's result."""
        return result

    def access(self, access: Access) -> Access:
        """Return an access."""
        return access

    def ruling(self, ruling: Ruling) -> Ruling:
        """Return a person's ruling."""
        return ruling


class Shared(Disclosure):
    """Leaves out answer text, leak tokens, host paths and what looks like a key."""

    shared = True

    def __init__(self, run: Run) -> None:
        # Every fold's, even in a report on a few: one fold's exemplar is another's answer.
        inputs = run.inputs()
        self._tokens = {token.lower() for launched in inputs.values() for token in launched.tokens if token}
        self._places = {str(run.dir): "[run]"}
        self._outputs: set[str] = set()
        projects, writable = {run.info.project}, set[str]()
        for record in run.folds():
            if run.info.kind == "launch" and record.key.first not in inputs and record.started():
                message = f"{INPUTS} does not list the leak tokens of fold {record.fold}, so they cannot be left out"
                raise UsageError(message, "restore that file, or write the report without --share")
            plan = stored_plan(record)
            projects.add(plan.project)
            self._outputs.update(f"{folder}/{output.path}" for output in plan.outputs for folder in (OUTPUT, "output"))
            self._places.update(_places(plan))
            writable.update(entry.guest_path for entry in plan.entries if entry.writable)
        self._places.update(dict.fromkeys(projects, "[project]"))
        self._own_folder = re.compile("({})/".format("|".join([_OWN_FOLDERS, *map(re.escape, sorted(writable))])))
        self._own_file = re.compile(self._own_folder.pattern + r"""[^\s'"`]*[^\s'"`,;):.]""")
        self._scrub = functools.lru_cache(1 << 16)(self._scrub_afresh)
        self._folds = {
            fold: fold if self.text(fold) == fold else f"[fold {position}]"
            for position, fold in enumerate(run.info.folds, 1)
        }
        self._conditions: dict[str | None, str] = {
            one.name: one.name if self.text(one.name) == one.name else f"[condition {position}]"
            for position, one in enumerate(run.info.conditions, 1)
        }

    def text(self, text: str) -> str:
        """Return the text with a marker for each thing that is left out."""
        return self._scrub(text)

    def path(self, path: str) -> str:
        """Do as `text` does, knowing that a space does not end the path."""
        named = self._name_places(path)
        if named.startswith("/") and not _is_guest_path(named):
            return "[path]"
        own = self._own_folder.match(named)
        return f"{own[0]}[name]" if own and named not in self._outputs else self.text(path)

    def _name_places(self, text: str) -> str:
        for place in _longest_first(place for place in self._places if place in text):
            if place not in ("", "/", WORKSPACE):
                text = re.sub(rf"(?<![\w\]]){re.escape(place)}(?![\w-])", self._places[place], text)
        return text

    def _scrub_afresh(self, text: str) -> str:
        text = self._name_places(text)
        lowered = text.lower()
        for token in _longest_first(token for token in self._tokens if token in lowered):
            pattern = re.escape(token) if len(token) >= _LONG_CHARS else rf"(?<![^\W_]){re.escape(token)}(?![^\W_])"
            text = re.sub(pattern, "[token]", text, flags=re.IGNORECASE)
        text = _ABSOLUTE_PATH.sub(lambda path: path[0] if _is_guest_path(path[0]) else "[path]", text)
        text = self._own_file.sub(lambda path: path[0] if path[0] in self._outputs else f"{path[1]}/[name]", text)
        return _KEY.sub("[key]", text)

    def command(self, command: str) -> str:
        """Return only the name of the program, or of the tool that was called."""
        program, *arguments = command.split(maxsplit=1) or [""]
        name = posixpath.basename(self.text(program.strip("'\"")))
        return name + (" …" if arguments else "")

    def result(self, result: FoldResult, plan: Plan) -> FoldResult:
        """Return the result with its numbers, and without what the agent or the scorer wrote."""
        names = {rule.name for rules in (plan.rules, *(turn.rules for turn in plan.turns)) for rule in rules}
        return replace(
            result,
            fold=self._folds[result.fold],
            condition=self._conditions.get(result.condition),
            models=tuple(map(self.text, result.models)),
            dir="",
            error=result.error and self.text(result.error),
            findings=tuple(map(self._finding, result.findings)),
            gaps=tuple(map(self.text, result.gaps)),
            rules=tuple(self._rule(rule, position, names) for position, rule in enumerate(result.rules, 1)),
            score=result.score and {self.text(name): result.score[name] for name in metrics(result)},
            score_error=result.score_error if result.score_error in (None, OTHER_SCORER) else "the scorer failed",
            warnings=tuple(map(self.text, result.warnings)),
        )

    def ruling(self, ruling: Ruling) -> Ruling:
        """Return the ruling without its reason, which may quote the answer."""
        return replace(ruling, reason=LEFT_OUT, metrics={self.text(name): v for name, v in ruling.metrics.items()})

    def _finding(self, finding: Finding) -> Finding:
        return replace(
            finding,
            path=self.path(finding.path),
            # These two kinds quote what was said or found.
            message=MEANINGS[finding.kind]
            if finding.kind in ("violated", "contaminated")
            else self.text(finding.message),
            asked="",
            commands=tuple(map(self.command, finding.commands)),
            note=finding.note and self.text(finding.note),
            tool_call=finding.tool_call and self.command(finding.tool_call),
        )

    def _rule(self, rule: RuleResult, position: int, names: set[str | None]) -> RuleResult:
        # A rule with no name is known by its pattern, which is often the expected answer.
        return replace(rule, rule=self.text(rule.rule) if rule.rule in names else f"rule {position}", evidence=LEFT_OUT)

    def access(self, access: Access) -> Access:
        """Return the access without a program's arguments or a link's text."""
        if access.event == "run":
            detail = self.command(access.detail)
        else:
            detail = LEFT_OUT if access.event == "symlink" else self.path(access.detail)
        path = self.path(access.path)
        if access.result == "EROFS":  # it would have been a file of the agent's own
            path, detail = posixpath.join(posixpath.dirname(path), "[name]"), ""
        return replace(
            access,
            fold=self._folds[access.fold],
            condition=self._conditions.get(access.condition),
            path=path,
            asked="",
            detail=detail,
        )


def _places(plan: Plan) -> Iterable[tuple[str, str]]:
    """Name the host's folders outside the project, which may be anywhere, /usr included."""
    in_project = within([plan.project])
    for entry in plan.entries:
        if entry.kind != "system" and not in_project(entry.host_path) and entry.host_path.count("/") > 1:
            is_system_program = entry.kind == "tool" and _is_guest_path(entry.host_path)
            if not is_system_program:
                yield entry.host_path, "[tool]" if entry.kind == "tool" else "[source]"
    yield from ((answer.host_path, "[answer]") for answer in plan.answers if not in_project(answer.host_path))


def _longest_first(texts: Iterable[str]) -> list[str]:
    return sorted(texts, key=lambda text: (-len(text), text))
