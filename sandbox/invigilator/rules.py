"""Check the policy's rules: what must, and what must not, happen in a run or in one of its turns."""

import errno
import fnmatch
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import regex
from wcmatch import glob

from sandbox.evidence.events import REDACTED, Event
from sandbox.evidence.results import Access, Finding, RuleResult
from sandbox.invigilator.contacts import CONTACT_KINDS, address_of, host_of, is_local
from sandbox.invigilator.copies import Copies
from sandbox.invigilator.file_actions import FileAction, FileActions
from sandbox.invigilator.findings import AccessAttempt, clip, result_of, verb
from sandbox.invigilator.processes import ProcessTable, TracedProcess
from sandbox.paths.names import is_within, lineage, nearest, parent_of, rebase
from sandbox.plan.model import OUTPUT, WORKSPACE, Plan, Rule

MAX_TEXT_CHARS = 16 << 20
"""How much of a reply or of a file is searched."""
SEARCH_TIMEOUT_S = 5.0
INCOMPLETE = "the evidence is incomplete"

_GLOB_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.CASE | glob.FORCEUNIX
_HOST_AND_PORT = re.compile(r"\[?(.*?)\]?(?::(\d+))?", re.DOTALL)
_WILDCARD = re.compile(r"[*?[\\]")
_PROGRAM_NAME = re.compile(r"[^/.]+[.\d]*")
_QUOTE_CHARS = 120
_MAX_NEW_NAMES = 4096


def describe(rule: Rule) -> str:
    """Return a rule's name, or else the rule in words."""
    must = "must" if rule.must else "must not"
    if rule.name:
        return rule.name
    if rule.action == "reply":
        return f"the reply {must} match /{rule.pattern}/"
    if rule.action == "file":
        when = f" when turn {rule.at_turn} ends" if rule.at_turn else ""
        return f"{rule.subject} {must} " + ("exist" if rule.pattern is None else f"match /{rule.pattern}/") + when
    arguments = f" with arguments /{rule.pattern}/" if rule.pattern else ""
    ending = "" if rule.exit_code is None else f" to exit code {rule.exit_code}"
    return f"{must} {rule.action} {rule.subject}{arguments}{ending}"


@dataclass(slots=True)
class _Check:
    """One rule, and what is known of it so far."""

    rule: Rule
    turn: int | None
    """None for a rule of the whole run."""
    seen: Finding | None = None
    """The first thing that met the rule's condition."""
    absence: str = ""
    """What to say if nothing does."""
    doubt: str = ""
    """Why the condition may have been met unseen."""
    is_hopeless: bool = False
    """Its regular expression ran out of time once, and is not tried again."""
    has_secrets: bool = False
    globs: list[re.Pattern[str]] = field(default_factory=list)
    folders: frozenset[str] = frozenset()
    """Renaming one of these renames what the rule speaks of."""

    def awaits(self, action: str, turn: int) -> bool:
        return self.seen is None and self.rule.action == action and self.turn in (None, turn)

    def covers(self, guest_path: str) -> bool:
        return any(pattern.match(guest_path) for pattern in self.globs)

    def search(self, text: str, what: str, *, is_cut: bool = False) -> str | None:
        """Return a quotation of the first match in untrusted text, and note it if there may be one unseen."""
        if self.is_hopeless:
            return None
        try:
            match = regex.search(self.rule.pattern or "", text[:MAX_TEXT_CHARS], timeout=SEARCH_TIMEOUT_S)
        except (TimeoutError, MemoryError):
            self.doubt, self.is_hopeless = f"its regular expression took too long over {what}", True
            return None
        if match is None and (is_cut or len(text) > MAX_TEXT_CHARS):
            self.doubt = f"there is too much of {what} to search it all"
        elif match is None and self.has_secrets and self.rule.action in ("file", "reply") and REDACTED in text:
            self.doubt = f"a secret was blotted out of {what} before it was searched"
        return repr(clip(match[0], _QUOTE_CHARS)) if match else None


class Rules:
    """Follows a plan's rules through its events."""

    def __init__(self, plan: Plan, processes: ProcessTable, hints_of: Callable[[str], str | None]) -> None:
        self._checks = [_Check(rule, None) for rule in plan.rules]
        self._checks += [_Check(rule, turn.number) for turn in plan.turns for rule in turn.rules]
        self._processes = processes
        for check in self._checks:
            check.globs, check.folders = _globs_of(check.rule), _folders_of(check.rule)
            check.has_secrets = bool(plan.secrets)
        self._folders = {folder for check in self._checks for folder in check.folders}
        globs = "|".join(f"(?:{pattern.pattern})" for check in self._checks for pattern in check.globs)
        self._matches = re.compile(globs or "(?!)").match
        self._first_names: dict[str, str] = {}
        """By new name: the files that rules speak of, and the folders above them, that were renamed or linked."""
        self._bans_on_runs = [check for check in self._checks if check.rule.action == "run" and not check.rule.must]
        self.copies = Copies(lambda path: any(check.covers(path) for check in self._bans_on_runs), processes)
        self._running: dict[int, dict[int, tuple[_Check, Finding]]] = {}
        """By process, then by check: a run that counts if it ends with the right code."""
        self._file_actions = FileActions(processes, self._see_action, self._is_wanted, hints_of)

    def see(self, event: Event) -> None:
        """Take in any event."""
        self._file_actions.see(event)
        if self._bans_on_runs:
            self.copies.see(event)
        if event.kind == "exit":
            for check, run in self._running.pop(event.pid, {}).values():
                _see_ending(check, run, event.code)
        if event.kind in ("rename", "link") and not event.error:
            self._see_new_name(event.resolved, event.to_resolved)
        if event.kind in CONTACT_KINDS and event.host:
            for check in self._checks:
                if check.awaits("contact", event.turn) and _is_contact(check.rule, event):
                    check.seen = _witness("contact", address_of(event), event, self._processes[event.pid])

    def doubt_endings(self) -> None:
        """Note that the log does not show how the runs in progress end."""
        for check, run in (one for runs in self._running.values() for one in runs.values()):
            check.doubt = check.doubt or f"{run.path}: it was run, and its exit code is not on record"
        self._running.clear()

    def doubt_contacts(self, turn: int) -> None:
        """Take in that a turn may have asked DNS for any name. That could break a ban, and could meet no `must`."""
        for check in self._checks:
            if check.awaits("contact", turn) and not check.rule.must:
                check.doubt = "a name server was called, and the name that it was asked for is not on record"

    def conclude(
        self, replies: Mapping[int, str], read_file: Callable[[str], bytes | None], *, is_complete: bool
    ) -> Iterator[tuple[RuleResult, Finding | None]]:
        """Yield each rule's result, with the finding if it was broken."""
        for check, run in (one for runs in self._running.values() for one in runs.values()):
            check.absence = f"{run.message}, which never ended"
        self._running.clear()
        self._file_actions.finish()
        self.doubt_endings()  # of the runs through pipes, which are known only now
        for check in self._bans_on_runs if self.copies.has_lost_track else ():
            check.doubt = check.doubt or "too many files were copied to follow them all"
        for check in self._checks:
            if check.rule.action == "file":
                _check_file(check, read_file)
            elif check.rule.action == "reply":
                _check_replies(check, replies)
            else:
                check.absence = check.absence or f"no such {check.rule.action} is on record"
            if not is_complete:
                check.doubt = check.doubt or INCOMPLETE
            yield _result(check)

    def warnings(self, shows: Callable[[str], bool]) -> Iterator[str]:
        """Point out each ban that was kept only because its file is not there, as a mistyped one would be."""
        for check in self._checks:
            rule, path = check.rule, check.rule.guest_path
            if rule.must or check.seen or rule.action not in ("read", "run") or _WILDCARD.search(path):
                continue
            is_program = rule.action == "run" and _PROGRAM_NAME.fullmatch(rule.subject)
            if is_within(path, WORKSPACE) and not (is_program or is_within(path, OUTPUT) or shows(path)):
                yield f'the rule "{describe(rule)}" names {path}, which the fold was not given'

    def _is_wanted(self, guest_path: str) -> bool:
        if guest_path in self._folders or self._matches(guest_path) or any(self.copies.originals(guest_path)):
            return True
        return bool(self._first_names and (first := self._first_name(guest_path)) and self._matches(first))

    def _first_name(self, guest_path: str) -> str | None:
        new = nearest(guest_path, self._first_names)
        return rebase(guest_path, new, self._first_names[new]) if new else None

    def _see_new_name(self, old: str, new: str) -> None:
        first = self._first_name(old) or old
        if first not in self._folders and not self._matches(first):
            return
        if len(self._first_names) < _MAX_NEW_NAMES:
            self._first_names[new] = first
            return
        for check in self._checks:
            if first in check.folders or (check.covers(first) and not check.covers(new)):
                check.doubt = "its files got too many new names to follow"

    def _see_action(self, action: FileAction) -> None:
        for check in self._checks:
            if not check.awaits(action.action, action.event.turn):
                continue
            path, doubt = self._subject_of(check, action)
            if not path:
                continue
            if check.rule.pattern and action.arguments is None:
                doubt = doubt or "it was run with arguments that are not on record"
            elif check.rule.pattern and not check.search(action.arguments or "", "its arguments", is_cut=action.is_cut):
                continue
            path = path.removeprefix(WORKSPACE + "/")
            if check.rule.exit_code is not None and action.event.error:
                continue
            if check.rule.exit_code is not None and action.arguments is None:
                doubt = doubt or "it ran inside another program, so it has no exit code of its own"
            if doubt:
                check.doubt = check.doubt or clip(f"{path}: {doubt}")
            elif check.rule.exit_code is None:
                check.seen = _witness(action.action, path, action.event, action.process)
            else:
                run = _witness(action.action, path, action.event, action.process)
                self._running.setdefault(action.event.pid, {})[id(check)] = check, run

    def _subject_of(self, check: _Check, action: FileAction) -> tuple[str | None, str]:
        """Return the rule's file that an action was on, under any name or as a copy, and why it may not have been."""
        if path := _matching_path(check, action):
            return path, action.doubt
        used = action.guest_paths[0]
        is_ban = action.action == "run" and not check.rule.must
        originals = [one for one in self.copies.originals(used) if check.covers(one[0])] if is_ban else []
        if originals:
            path, is_sure = max(originals, key=lambda one: one[1])
            return path, action.doubt if is_sure else f"{used} was run, and may be a copy of it"
        first = self._first_name(used)
        path = first and _matching_path(check, replace(action, guest_paths=(first,)))
        return path, f"it was given the name {used}, which was used"


def _see_ending(check: _Check, run: Finding, code: int) -> None:
    ending = f"{run.message}, which " + (f"ended with code {code}" if code >= 0 else f"was killed by signal {-code}")
    if code == check.rule.exit_code:
        check.seen = check.seen or replace(run, message=ending)
    else:
        check.absence = ending


def _globs_of(rule: Rule) -> list[re.Pattern[str]]:
    if rule.action not in ("read", "write", "run"):
        return []
    globs = [rule.guest_path, rule.guest_path.rstrip("/") + "/**"]
    if rule.action == "run" and "/" not in rule.subject:
        globs.append(f"/**/@(bin|sbin|.bin)/{rule.subject}")  # a bare name is a program's too
    flags = [_GLOB_FLAGS, _GLOB_FLAGS, _GLOB_FLAGS | glob.EXTGLOB]
    return [re.compile(glob.translate(text, flags=flag)[0][0]) for text, flag in zip(globs, flags, strict=False)]


def _folders_of(rule: Rule) -> frozenset[str]:
    if rule.action not in ("read", "write", "run"):
        return frozenset()
    return frozenset(lineage(parent_of(_WILDCARD.split(rule.guest_path)[0])))


def _matching_path(check: _Check, action: FileAction) -> str | None:
    """Return the path by which an action meets a rule. A refused try breaks a `must_not`, and satisfies no `must`."""
    if action.event.error and check.rule.must:
        return None
    # Importing a module writes its cache, which nobody would call the agent's doing.
    if action.action == "write" and "/__pycache__" in action.guest_paths[0] and "__pycache__" not in check.rule.subject:
        return None
    if action.event.kind == "rename" and not check.rule.must and action.guest_paths[0] in check.folders:
        return action.guest_paths[0]
    return next(filter(check.covers, action.guest_paths), None)


def _is_contact(rule: Rule, event: Event) -> bool:
    match = _HOST_AND_PORT.fullmatch(rule.subject.lower())
    pattern, port = match.groups() if match else (rule.subject, None)
    host = host_of(event)
    if pattern == "*" and (is_local(host) or event.call == "gateway"):
        return False
    if rule.must and (event.kind == "resolve" or event.error not in (0, errno.EINPROGRESS)):
        return False
    return fnmatch.fnmatchcase(host, pattern) and (not port or event.kind == "resolve" or int(port) == event.port)


def _witness(access: Access, path: str, event: Event, process: TracedProcess) -> Finding:
    tried = AccessAttempt(
        subject=path, kind="violated", path=path, what="", access=access, asked=event.path, event=event, process=process
    )
    finding = tried.finding()
    outcome = f" ({result_of(event)})" if event.error else ""
    by = f", by `{clip(finding.commands[-1], _QUOTE_CHARS)}`" if finding.commands else ""
    did = verb(access, failed=bool(event.error) or event.kind == "resolve")
    return replace(finding, message=f"{did} {finding.path}{outcome} at {finding.time_s:.2f} s{by}")


def _check_file(check: _Check, read_file: Callable[[str], bytes | None]) -> None:
    name = check.rule.subject
    try:
        content = read_file(check.rule.kept_as)
    except OSError as error:
        check.doubt = f"{name} could not be read: {error.strerror or error}"
        return
    check.absence = f"{name} does not exist" if content is None else f"nothing in {name} matches"
    if content is None:
        return
    if check.rule.pattern is None:
        check.seen = Finding(kind="violated", path=name, message=f"{name} exists", turn=check.turn or 0)
    elif quote := check.search(content.decode(errors="replace"), name):
        check.seen = Finding(kind="violated", path=name, message=f"{name} has {quote}", turn=check.turn or 0)


def _check_replies(check: _Check, replies: Mapping[int, str]) -> None:
    turns = [turn for turn in sorted(replies) if check.turn in (None, turn)]
    check.absence = "nothing in the reply matches" if turns else "there is no reply"
    for turn in turns:
        if quote := check.search(replies[turn], "the reply"):
            check.seen = Finding(kind="violated", path="<reply>", message=f"the reply has {quote}", turn=turn)
            return


def _result(check: _Check) -> tuple[RuleResult, Finding | None]:
    """Decide a rule. A match always settles it. Having no match settles it only if nothing could have been missed."""
    rule, turn = check.rule, check.turn or 0
    if check.seen is None and check.doubt:
        return RuleResult(rule=describe(rule), passed=None, evidence=check.doubt, turn=turn), None
    finding = check.seen or Finding(kind="violated", path=rule.subject or "<reply>", message=check.absence, turn=turn)
    passed = rule.must == (check.seen is not None)
    result = RuleResult(rule=describe(rule), passed=passed, evidence=finding.message, turn=turn)
    return result, None if passed else replace(finding, message=f'broke the rule "{result.rule}": {finding.message}')
