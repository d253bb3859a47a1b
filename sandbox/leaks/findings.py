"""Clues to one fold's findings and warnings, each with the smallest fix."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from sandbox.evidence.scans import FoldLeaks, Kind, Leak, NotScanned
from sandbox.leaks.aliases import Aliases
from sandbox.leaks.allowing import Allowances
from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.clues import Clue, Origin, Seen
from sandbox.leaks.literals import find_literal
from sandbox.leaks.matches import AnswerMatch, Broken, FewRows, Mention
from sandbox.leaks.table_evidence import pooled
from sandbox.leaks.task_inputs import is_given_by_task
from sandbox.paths.host import HostFiles
from sandbox.paths.names import join, name_of, nearest, shorten
from sandbox.plan.model import WORKSPACE, Plan
from sandbox.plan.planner import Planner
from sandbox.policy.templates import escape_glob, expand, scopes

_WARNINGS = ("token_case", "token_common", "answer_path", "damaged", "shared_values", "task_input")
_NEAR_COPY_SHARE = 0.8
_MEMBER = re.compile(r"(?:^| > )(?:(?:zip|tar) member |git \w+ [0-9a-f]{12}|git delta )")
_TABLE = re.compile(r"\.(?:[ct]sv|jsonl|parquet|arrow)(?:\.\w+)?$", re.IGNORECASE)
_FIRST_VOLUME = re.compile(r"(?:aa|0[01]|part[-_.]?[01])$")


class FoldJudge:
    """Judges the clues of one fold."""

    def __init__(
        self, planner: Planner, catalogue: Catalogue, plan: Plan, unread_answers: list[tuple[str, str]]
    ) -> None:
        """`unread_answers` has a host path and a reason for what could not be taken in of any fold's answers."""
        policy = planner.policy
        self._catalogue = catalogue
        self._items = planner.items
        self._plan, self._disk, self._unread_answers = plan, planner.disk, unread_answers
        self._stated = planner.stated(plan.fold)
        held = [planner.items[item] for item in plan.held]
        self._allowances = Allowances(policy, held)
        # A rule that says {target.*} holds out nothing of a group-mate's, though the catalogue has that too.
        self._answer_paths = {answer.host_path for answer in plan.answers}
        self._tokens = {
            token.strip()
            for index, text in enumerate(policy.leaks.tokens)
            for token in expand(text, held[0] if held else {}, held, where=policy.where("leaks", "tokens", index))
        }
        self._input_rules = {
            policy.where("visible", index) for index, visible in enumerate(policy.visible) if scopes(visible.from_)
        }

    def judge(self, clues: Iterable[Clue]) -> FoldLeaks:
        """Return the fold's result, in order of path."""
        leaks: dict[object, Leak] = {}
        unread = list(self._answer_gaps())
        for origin, seen in _with_rows_pooled(self._under_every_name(clues)):
            if isinstance(seen, str):
                unread.append(NotScanned(path=origin.path, reason=seen, is_handed=origin.kind == "setting"))
            elif isinstance(seen, Broken) and _FIRST_VOLUME.search(origin.path):
                unread.append(NotScanned(path=origin.path, reason="it seems to be the first part of a split archive"))
            elif isinstance(seen, Broken):
                matched = f"not scanned past the damage ({seen.reason})"
                leaks.setdefault((origin.path, Broken), self._leak("damaged", origin, "", matched, None, None))
            elif leak := self._answer(origin, seen) if isinstance(seen, AnswerMatch) else self._mention(origin, seen):
                leaks.setdefault((leak.path, origin.record, leak.matched), leak)
        ordered = sorted(leaks.values(), key=lambda leak: leak.path)
        return FoldLeaks(
            fold=self._plan.fold,
            findings=tuple(leak for leak in ordered if leak.kind not in _WARNINGS),
            warnings=tuple(leak for leak in ordered if leak.kind in _WARNINGS),
            not_scanned=tuple(dict.fromkeys(unread)),
        )

    def _answer_gaps(self) -> Iterator[NotScanned]:
        missing = (path for path in sorted(self._answer_paths) if self._disk.kind(path) is None)
        locked = [(path, "it cannot be looked up") for path in missing if HostFiles().look(path) == "unreadable"]
        for host_path, reason in (*self._unread_answers, *locked):
            name = shorten(host_path, self._plan.project)
            # As a setting it is allowed only by its own name, and not along with a folder of inputs around it.
            if nearest(host_path, self._answer_paths) and not self._allowances.cover(Origin(kind="setting", path=name)):
                yield NotScanned(
                    path=name, reason=f"this answer could not be wholly taken in ({reason})", is_answer=True
                )

    def _under_every_name(self, clues: Iterable[Clue]) -> Iterator[tuple[Origin, Seen]]:
        """Yield each clue that is not allowed, at every guest path where its file can be opened."""
        aliases = Aliases(self._plan, self._disk)
        for clue in clues:
            if not self._allowances.cover(origin := clue.origin):
                yield origin, clue.seen
                for path in aliases.of(origin.host_path) if origin.kind == "file" and origin.host_path else ():
                    alias = replace(origin, path=shorten(path, WORKSPACE), guest_path=path, host_path=path)
                    if not self._allowances.cover(alias):
                        yield alias, clue.seen

    def _answer(self, origin: Origin, match: AnswerMatch) -> Leak | None:
        answer = self._catalogue.answers[match.answer]
        if nearest(answer.host_path, self._answer_paths) is None:
            return None
        is_whole = match.is_exact or match.share >= _NEAR_COPY_SHARE
        if not is_whole and match.in_first_line and re.search(r"\.[ct]sv(\.\w+)?$", origin.path, re.IGNORECASE):
            return None  # code that reads a table has to spell out its header
        item = next((item for item in answer.items if item in self._plan.held), None)
        if is_given_by_task(self._plan, answer.host_path, origin.path):
            matched = f"text of {answer.name}, but the task itself gives this"
            return self._leak("task_input", origin, match.location, matched, item, None)
        if not is_whole and name_of(origin.path) in match.unpatched:
            matched = f"some lines like those that {answer.name} adds, but this is the file that it is to change"
            return self._leak("task_input", origin, match.location, matched, item, None)
        if match.detail:
            return self._values(origin, match, item)
        if match.is_exact:
            matched = f"an exact copy of {answer.name}"
        else:
            amount = f"{match.share:.0%}" if match.share >= 0.01 else "under 1%"
            matched = f"{amount} of the distinctive text of {answer.name}"
        leak = self._leak("copy" if is_whole else "excerpt", origin, match.location, matched, item, None)
        return leak if match.is_exact or answer.fields or not _TABLE.search(answer.name) else _with_fields_hint(leak)

    def _values(self, origin: Origin, match: AnswerMatch, item: str | None) -> Leak:
        """Return the leak for values that match an answer's.

        An answer is often made from its own input. So a match in the input only warns, unless `fields` says which
        columns are the answer.
        """
        answer = self._catalogue.answers[match.answer]
        is_input = origin.entry is not None and origin.entry.rule in self._input_rules
        kind: Kind = "copy" if match.share >= _NEAR_COPY_SHARE else "excerpt"
        is_harmless = match.is_feature or (is_input and not answer.fields)
        if match.only_class is not None:
            from sandbox.leaks.class_names import names_class  # brings Arrow, which a repeat of a scan does without

            is_harmless = is_harmless or not names_class(origin.path, match.only_class)
        kind = "shared_values" if is_harmless else kind
        leak = self._leak(kind, origin, match.location, answer.name.join(match.detail.split("{}", 1)), item, None)
        if answer.fields or (kind != "shared_values" and not match.detail.startswith("columns")):
            return leak
        return _with_fields_hint(leak)

    def _mention(self, origin: Origin, mention: Mention) -> Leak | None:
        literal = self._catalogue.literals[mention.literal]
        if literal not in self._tokens:
            return self._pointer(origin, literal, mention) if literal in self._catalogue.pointers else None
        item = next((item for item in self._catalogue.token_items[literal] if item in self._plan.held), None)
        if self._allowances.cover(origin, literal) or (_is_written_by_policy(origin) and self._is_stated(literal)):
            return None
        kept = len(self._catalogue.token_items_in_any_case[literal.casefold()].difference(self._plan.held))
        kind: Kind = "token_common" if kept >= 2 else "token" if mention.same_case else "token_case"
        remark = {"token_common": f", which {kept} kept items have too", "token_case": ", in another case"}.get(
            kind, ""
        )
        return self._leak(kind, origin, mention.location, f"the token {literal}{remark}", item, literal)

    def _is_stated(self, token: str) -> bool:
        return any(find_literal(token, value) for value in self._stated)

    def _pointer(self, origin: Origin, literal: str, mention: Mention) -> Leak | None:
        host_path, items = self._catalogue.pointers[literal]
        shown = (answer for answer in self._plan.answers if answer.held_records is not None)
        if not mention.same_case or nearest(host_path, self._answer_paths) is None:
            return None
        if any(join(WORKSPACE, literal) in answer.guest_paths for answer in shown):
            return None  # that is where the fold has the filtered file
        item = next((item for item in items if item in self._plan.held), None)
        matched = f"the path of {shorten(host_path, self._plan.project)}"
        return self._leak("answer_path", origin, mention.location, matched, item, None)

    def _leak(
        self, kind: Kind, origin: Origin, location: str, matched: str, item: str | None, token: str | None
    ) -> Leak:
        return Leak(
            kind=kind,
            path=origin.path,
            guest_path=origin.guest_path,
            location=_record_location(origin.record) if origin.kind == "record" else location,
            matched=matched,
            fix=self._fix(kind, origin, token),
            item=item,
            token=token,
            route="container" if origin.guest_path and _MEMBER.search(location) else "file",
        )

    def _fix(self, kind: Kind, origin: Origin, token: str | None) -> str:
        path = escape_glob(origin.path)
        what = f"path: {_yaml(path)}" + (f", token: {_yaml(token)}" if token else "")
        allow = f"add {{{what}, reason: ...}} to leaks.allow"
        if kind == "answer_path":
            return f"reword it, since an agent that follows it is judged to have tried an answer; or {allow}"
        if kind in _WARNINGS:
            return f"if it gives nothing away, {allow}"
        if origin.kind == "context":
            return f"the image is built from it: add it to the build's .dockerignore, or {allow}"
        if origin.kind == "image":
            return f"take it out of the image, or add {_yaml(escape_glob(str(origin.guest_path)))} to hide, or {allow}"
        if origin.kind in ("generated", "setting") or origin.host_path is None:
            return f"take it out of the policy's text, or {allow}"
        owners = [origin.record] if origin.record else self._catalogue.items_by_path.get(origin.host_path, ())
        if (owner := next(iter(owners), None)) in self._items and self._plan.held:
            members = ", ".join(map(_yaml, (self._plan.fold, str(owner))))
            return f"hold the two out together: add [{members}] to folds.groups"
        if origin.kind == "record":
            return f"take it out of the file, or {allow}"
        if origin.entry and origin.entry.rule in self._input_rules:
            return f"this is the fold's own input: if the task needs it, {allow}; or else hide it"
        hidden = escape_glob(shorten(origin.host_path, self._plan.project))
        return f"add {_yaml(hidden)} to hide, or {allow}"


def _with_rows_pooled(
    clues: Iterable[tuple[Origin, Seen]],
) -> Iterator[tuple[Origin, AnswerMatch | Mention | Broken | str]]:
    """Judge a column's scattered rows together: those of all files, and those of each folder's."""
    pools: dict[object, list[tuple[Origin, FewRows]]] = defaultdict(list)
    found = set()
    for origin, seen in clues:
        if isinstance(seen, FewRows):
            for scope in (None, os.path.dirname(origin.path), origin.path):
                pools[seen.answer, seen.column, seen.seen_column, scope].append((origin, seen))
        else:
            found.add((origin.path, seen.answer) if isinstance(seen, AnswerMatch) and not seen.is_feature else None)
            yield origin, seen
    for pool in pools.values():
        if match := pooled(part for _, part in pool):
            for origin, part in pool:
                if any(row.agrees for row in part.rows) and (origin.path, part.answer) not in found:
                    found.add((origin.path, part.answer))
                    yield origin, msgspec.structs.replace(match, location=part.location)


def _with_fields_hint(leak: Leak) -> Leak:
    return replace(leak, fix=f"{leak.fix}. If only some columns are the answer, name them in its `fields`")


def _record_location(record: str | None) -> str:
    return f"record {record}" if record else "a stub or the header"


def _is_written_by_policy(origin: Origin) -> bool:
    is_destination = origin.kind == "name" and origin.entry is not None and origin.entry.guest_path == origin.guest_path
    return is_destination or origin.kind in ("generated", "setting")


def _yaml(text: str) -> str:
    is_plain = re.fullmatch(r"[1-9]\d*|[\w/.][\w/.-]*[/._][\w/.-]*[a-zA-Z]|[a-zA-Z][\w/.-]{5,}", text, re.ASCII)
    return text if is_plain else json.dumps(text)
