"""Which host paths the `answers` rules give for a fold, and where each would have appeared."""

import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from sandbox.errors import PolicyError
from sandbox.paths.names import is_within, nearest, shorten
from sandbox.plan import hints, settings, system
from sandbox.plan.disk import Disk
from sandbox.plan.globs import expand
from sandbox.plan.image import ImageFiles
from sandbox.plan.model import Answer, Bind, Content, Entry, Node
from sandbox.plan.root import places
from sandbox.plan.view import View
from sandbox.policy.ids import readings, record_id
from sandbox.policy.models import Policy
from sandbox.policy.records import RecordFile
from sandbox.policy.templates import Item, expand_globs, field_value, scopes


class Held(NamedTuple):
    """One real host path that a rule holds out."""

    host_path: str
    rule: str
    records: RecordFile | None = None
    """Set if only some records of the file are held out."""
    stub: bool = False
    fields: tuple[str, ...] = ()


class _Found(NamedTuple):
    patterns: list[str]
    held: list[Held]
    exists: bool


class AnswerRules:
    """A policy's answer rules. Each glob is matched, and each record file parsed, once for all folds."""

    def __init__(
        self,
        policy: Policy,
        items: Mapping[str, Item],
        targets: Iterable[str],
        disk: Disk,
        image_of: Callable[[Item], ImageFiles | None],
    ) -> None:
        self._image_of = image_of
        self._policy = policy
        self._project = str(policy.root)
        self._items = items
        self._targets = set(targets)
        self._disk = disk
        self._rules = [policy.where("answers", index) for index in range(len(policy.answers))]
        self._scopes = [scopes(answer.path) for answer in policy.answers]
        self._matches: dict[tuple[int, str], tuple[list[Held], bool]] = {}
        self._record_files: dict[str, tuple[str, RecordFile]] = {}
        self._fields: dict[str, tuple[str, ...]] = {}
        self._lock = threading.Lock()

    def common(self) -> list[Held]:
        """Return the answers that are the same, and wholly absent, in every fold."""
        indices = [index for index in range(len(self._rules)) if self._is_common(index)]
        return [held for index in indices for held in self._require(index, None, None)]

    def of_fold(self, held_ids: Sequence[str]) -> list[Held]:
        """Return a fold's other answers, or raise PolicyError for a rule that holds out nothing."""
        found = []
        target_id = held_ids[0] if held_ids else None
        for index, answer in enumerate(self._policy.answers):
            if self._is_common(index):
                continue
            members: Sequence[str | None] = held_ids if held_ids and "held" in self._scopes[index] else [target_id]
            of_rule = [held for member in members for held in self._require(index, target_id, member)]
            if answer.records:
                self._refuse_other_key(index, answer.records, of_rule, held_ids)
            if answer.records and not answer.optional:
                self._require_records(index, of_rule, held_ids)
            found += of_rule
        return found

    def of_item(self, item_id: str) -> list[Held]:
        """Return what the rules hold out for one item alone, whether or not it exists."""
        indices = [index for index in range(len(self._rules)) if not self._is_common(index)]
        return [held for index in indices for held in self._find(index, item_id, item_id).held]

    def _is_common(self, index: int) -> bool:
        answer = self._policy.answers[index]
        in_own_image = answer.path.startswith("/") and settings.image_varies(self._policy)
        return not (self._scopes[index] or answer.records or in_own_image)

    def _require(self, index: int, target_id: str | None, member: str | None) -> list[Held]:
        found = self._find(index, target_id, member)
        answer = self._policy.answers[index]
        if found.exists or answer.optional:
            return found.held
        target, item = self._items.get(target_id or "", {}), self._items.get(member or "", {})
        respelled = hints.respelling(answer.path, target, item, self._project, self._disk)
        # A group-mate that is no target may have no answer, but not one that the rule just misses.
        if member != target_id and member not in self._targets and not respelled:
            return found.held
        in_fold = f" in fold {target_id}" if target_id else ""
        for_mate = f", for its group-mate {member}" if member != target_id else ""
        raise PolicyError(
            f"{self._rules[index]} matches nothing{in_fold}{for_mate}: {(found.patterns or [answer.path])[0]}",
            respelled or hints.no_match(found.patterns, self._project, self._disk),
        )

    def _require_records(self, index: int, found: list[Held], held_ids: Sequence[str]) -> None:
        rule, answer = self._rules[index], self._policy.answers[index]
        if not held_ids:
            raise PolicyError(f"{rule} has `records`, but no fold holds any out", "add `folds`, or drop `records`")
        # A file that is chosen by {target.*} is the target's own, and need not have its group.
        members = held_ids[:1] if "target" in self._scopes[index] else held_ids
        for member in members:
            if member in self._targets and not any(held.records and member in held.records for held in found):
                raise PolicyError(
                    f"{rule} matches nothing in fold {held_ids[0]}: "
                    f"no record of {answer.path} has {answer.records} {member}",
                    "`records` names the field that holds a fold's ID; add `optional: true` if some have no record",
                )

    def _refuse_other_key(self, index: int, key: str, found: list[Held], held_ids: Sequence[str]) -> None:
        """Refuse a `records` field whose values differ from the folds' IDs.

        Records are held out by the fold's ID, so an item with another value in that field would keep its own
        records.
        """
        held_out = {spelling for member in held_ids for spelling in readings(member)}
        for member in held_ids:
            value = record_id(field_value(self._items[member], key))
            if held_out.isdisjoint(readings(value)) and any(held.records and value in held.records for held in found):
                raise PolicyError(
                    f"{self._rules[index]} would keep the record with {key} {value}, which is item {member}'s {key}",
                    "`records` must name the field that holds the IDs of the folds: change it, or folds.key",
                )

    def _find(self, index: int, target_id: str | None, member: str | None) -> _Found:
        target, item = self._items.get(target_id or "", {}), self._items.get(member or "", {})
        patterns = expand_globs(self._policy.answers[index].path, target, [item], where=self._rules[index])
        with self._lock:
            for pattern in patterns:
                if (index, pattern) not in self._matches:
                    self._matches[index, pattern] = self._match(index, pattern)
        matches = [self._matches[index, pattern] for pattern in patterns]
        matches += (self._match_in_image(index, pattern, target) for pattern in patterns if pattern.startswith("/"))
        return _Found(patterns, [held for found, _ in matches for held in found], any(exists for _, exists in matches))

    def _match(self, index: int, pattern: str) -> tuple[list[Held], bool]:
        rule, answer = self._rules[index], self._policy.answers[index]
        fields = answer.fields
        matches = expand(pattern, self._project, self._disk, through_links=True)
        spelled = [matches.base] if matches.is_literal else matches.paths
        paths = list(dict.fromkeys(path for match in spelled for path in places(match, self._disk)))
        if whole := next((path for path in paths if is_within(self._project, path)), None):
            raise PolicyError(f"{rule} holds out the whole project: {whole}", "name the files or folders inside it")
        if answer.records and matches.paths:
            files = {path: self._record_file(path, answer.records, rule) for path in paths}
            for path, records in files.items():
                records.require_fields(fields, rule)
                if self._fields.setdefault(path, fields) != fields:
                    name = shorten(path, self._project)
                    raise PolicyError(f"{rule} and another rule name different `fields` of {name}", "list them in one")
            held = [Held(path, rule, records, answer.stub, fields) for path, records in files.items()]
        else:
            held = [Held(path, rule, fields=fields) for path in (*paths, *self._linked_files(paths))]
        return held, bool(matches.paths)

    def _match_in_image(self, index: int, pattern: str, target: Item) -> tuple[list[Held], bool]:
        if (files := self._image_of(target)) is None:
            return [], False
        rule, paths = self._rules[index], files.matches(pattern, self._disk)
        if paths and self._policy.answers[index].records:
            hint = "keep the file in the project, show it with `visible`, and `hide` the image's copy"
            raise PolicyError(f"{rule} has `records`, but a file in an image cannot be filtered", hint)
        return [Held(path, rule) for path in paths], bool(paths) or files.root is None

    def _linked_files(self, paths: list[str]) -> list[str]:
        """Return the files elsewhere that links inside answer folders lead to, as git-annex and DVC lay them out."""
        folders = [path for path in paths if self._disk.kind(path) == "folder"]
        targets = sorted({target for folder in folders for target in self._disk.survey(folder).link_targets})
        inside = set(paths)
        return [
            target
            for target in targets
            if self._disk.kind(target) == "file"
            and nearest(target, inside) is None
            and (is_within(target, self._project) or not system.contains(target))
        ]

    def _record_file(self, host_path: str, key: str, rule: str) -> RecordFile:
        real = self._disk.real(host_path)
        if real not in self._record_files:
            try:
                # The name as spelled tells the format, where a link leads into a store of hashes.
                self._record_files[real] = key, RecordFile.load(host_path, key)
            except PolicyError as error:
                raise PolicyError(f"{rule}: {error.message}", error.hint) from None
        known_key, records = self._record_files[real]
        if known_key != key:
            name = shorten(host_path, self._project)
            raise PolicyError(f"{rule} filters {name} by {key}, and another rule by {known_key}", "keep one of them")
        return records


def locate(
    found: Iterable[Held], held_ids: Sequence[str], entries: Iterable[Entry], view: View, disk: Disk
) -> list[Answer]:
    """Describe each answer with the guest paths where it is missing, or, for a record file, shown filtered."""
    unique: dict[str, Held] = {}
    for held in found:
        if held.host_path not in unique or (unique[held.host_path].records and not held.records):
            unique[held.host_path] = held
    parts: dict[str, list[str]] = {}
    for entry in entries:
        if answer_path := nearest(os.path.dirname(entry.host_path), unique):
            parts.setdefault(answer_path, []).append(entry.guest_path)

    answers = []
    for host_path, rule, records, *_ in unique.values():
        candidates = dict.fromkeys((*view.places(host_path), *parts.get(host_path, ())))
        if records:
            shown = [path for path in candidates if _is_filtered(view.node_at(path), host_path)]
        else:
            shown = [path for path in candidates if not _is_taken(view.node_at(path), host_path)]
        answers.append(
            Answer(
                host_path=host_path,
                guest_paths=tuple(shown),
                rule=rule,
                is_folder=disk.kind(disk.real(host_path)) == "folder",
                held_records=tuple(member for member in held_ids if member in records) if records else None,
            )
        )
    return answers


def _is_taken(node: Node | None, host_path: str) -> bool:
    """Tell whether something else, such as a generated stub, stands in an answer's place.

    Were the answer itself there, the path would stay listed, and the runtime's own check would refuse to start.
    """
    return node is not None and not (isinstance(node, Bind) and is_within(node.host_path, host_path))


def _is_filtered(node: Node | None, host_path: str) -> bool:
    return isinstance(node, Content) and node.host_path == host_path
