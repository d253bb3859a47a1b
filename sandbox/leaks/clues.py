"""Goes through all that a fold gets, and notes whatever bears on any item.

Folds have most of their nodes in common. Each node is examined for the first fold that has it, and
its clues are filed by item, so a later fold costs only its new nodes and its own items' clues.
"""

import filecmp
import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from sandbox.images.contexts import taken_files
from sandbox.launcher import is_root
from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.contents import SMALLEST_TOOL_FILE_BYTES, Contents
from sandbox.leaks.images import ImageIndex
from sandbox.leaks.likely import likely_stems, stem_of
from sandbox.leaks.listings import Listing, tiny_file_text
from sandbox.leaks.literals import NameSearch
from sandbox.leaks.matches import AnswerMatch, Broken, ContentMatches, FewRows, Mention
from sandbox.paths.names import join, nearest, rebase, shorten
from sandbox.plan.model import WORKSPACE, Bind, Content, Entry, Image, Link, Node, Plan
from sandbox.plan.planner import Planner
from sandbox.policy.ids import loose_id
from sandbox.policy.records import RecordFile

OriginKind = Literal["file", "name", "tool", "record", "generated", "setting", "image", "context"]
Seen = AnswerMatch | FewRows | Mention | Broken | str


@dataclass(frozen=True, slots=True, kw_only=True)
class Origin:
    """Something that a fold gets."""

    kind: OriginKind
    path: str
    guest_path: str | None = None
    host_path: str | None = None
    entry: Entry | None = None
    record: str | None = None


@dataclass(frozen=True, slots=True)
class Clue:
    """What was seen there. A text is the reason why some of it was not scanned."""

    origin: Origin
    seen: Seen


@dataclass(frozen=True, slots=True)
class _Filtered:
    """A record file. Its records are the same in every fold, though each fold lacks some."""

    guest_path: str
    host_path: str


class Clues:
    """The clues in the plans that it has been shown."""

    def __init__(
        self, planner: Planner, catalogue: Catalogue, contents: Contents, is_exempt: Callable[[Origin], bool]
    ) -> None:
        self._planner = planner
        self._catalogue = catalogue
        self._contents = contents
        self._is_exempt = is_exempt
        self._names = NameSearch(list(catalogue.token_items))
        self._numbers = {literal: number for number, literal in enumerate(catalogue.literals)}
        self._files: dict[str, ContentMatches] = {}
        self._index = functools.lru_cache(maxsize=1)(ImageIndex)
        self._by_image: dict[str, list[Clue]] = {}
        self._examined: set[Hashable] = set()
        self._by_item: dict[str | None, dict[Hashable, list[Clue]]] = defaultdict(lambda: defaultdict(list))

    def of(self, plan: Plan) -> Iterator[Clue]:
        """Yield the clues that bear on a fold's held-out items, or on what every fold lacks."""
        parts = {
            _Filtered(node.guest_path, node.host_path) if isinstance(node, Content) and node.host_path else node
            for node in plan.nodes
        }
        entries = {entry.guest_path: entry for entry in plan.entries}
        for part in sorted(parts - self._examined, key=lambda part: part.guest_path):
            self._examined.add(part)
            entry = entries.get(nearest(part.guest_path, entries) or "")
            for clue in self._examine(part, entry, plan):
                for item in self._items_of(clue):
                    self._by_item[item][part].append(clue)

        held, withheld = {None, *plan.held}, set(map(loose_id, plan.held))
        for item in (*plan.held, None):
            for clues in (clues for part, clues in self._by_item[item].items() if part in parts):
                yield from (
                    clue for clue in clues if not (clue.origin.record and loose_id(clue.origin.record) in withheld)
                )
        others = (*self._settings(plan), *self._in_image(plan))
        yield from (clue for clue in others if not held.isdisjoint(self._items_of(clue)))

    def _items_of(self, clue: Clue) -> Iterable[str | None]:
        if isinstance(clue.seen, str | Broken):
            return [None]
        if isinstance(clue.seen, AnswerMatch | FewRows):
            return self._catalogue.answers[clue.seen.answer].items or [None]
        literal = self._catalogue.literals[clue.seen.literal]
        pointed = (self._catalogue.pointers[literal][1] or [None]) if literal in self._catalogue.pointers else []
        return {*self._catalogue.token_items.get(literal, ()), *pointed}

    def _examine(self, part: Node | _Filtered, entry: Entry | None, plan: Plan) -> Iterator[Clue]:
        if isinstance(part, Content):
            if part.guest_path in plan.generated:
                origin = _origin("generated", part.guest_path, None, None)
                yield from self._in_name(origin)
                yield from clues_in(origin, self._contents.in_data(part.data))
        elif entry is None or entry.kind == "system":
            return
        elif entry.kind == "tool":
            if isinstance(part, Bind) and self._catalogue.answers:
                yield from self._in_tool(part, entry)
        else:
            host_path = rebase(part.guest_path, entry.guest_path, entry.host_path)
            host_path = part.host_path if isinstance(part, Bind | _Filtered) else host_path
            yield from self._in_name(_origin("name", part.guest_path, host_path, entry))
            if isinstance(part, _Filtered):
                yield from self._in_records(_origin("record", part.guest_path, host_path, entry), plan)
            elif isinstance(part, Link):
                yield from self._in_link(_origin("name", part.guest_path, host_path, entry), part.target)
            elif isinstance(part, Bind):
                yield from self._in_bind(part, entry)
                yield from self._in_listing(part, entry) if self._contents.has_tables else ()

    def _in_bind(self, bind: Bind, entry: Entry) -> Iterator[Clue]:
        if not bind.is_folder:
            yield from self._in_file(_origin("file", bind.guest_path, bind.host_path, entry), bind.host_path)
            return
        disk = self._planner.disk
        yield from self._unlisted(bind, entry)
        for folder in disk.folders_within(bind.host_path):
            guest_folder = rebase(folder, bind.host_path, bind.guest_path)
            for name, kind in disk.listing(folder).items():
                host_path = join(folder, name)
                origin = _origin("file", join(guest_folder, name), host_path, entry)
                yield from self._in_name(origin)
                if kind == "file":
                    yield from self._in_file(origin, host_path)
                elif kind == "link" and os.path.islink(host_path):
                    yield from self._in_link(origin, os.readlink(host_path))

    def _in_listing(self, bind: Bind, entry: Entry) -> Iterator[Clue]:
        """Yield the clues in file names, which may be labels, as in `cat/7.jpg`.

        Each is reported at the deepest path that holds all the matching names.
        """
        disk = self._planner.disk
        sizes = {} if bind.is_folder else {bind.host_path: bind.size_bytes}
        for folder in disk.folders_within(bind.host_path) if bind.is_folder else ():
            sizes |= {
                join(folder, name): status.size_bytes
                for name, status in disk.stats(folder).items()
                if status.kind != "folder"
            }
        named = (_origin("file", rebase(path, bind.host_path, bind.guest_path), path, entry) for path in sorted(sizes))
        origins = (origin for origin in named if not self._is_exempt(origin))
        for first in origins:
            listing, paths = Listing(), list[str]()
            for origin in itertools.chain([first], origins):
                paths.append(path := str(origin.host_path))
                if listing.add(origin.path, tiny_file_text(path, sizes[path])):
                    break
            matches = self._contents.in_listing(listing.files)
            found: list[AnswerMatch | FewRows] = [*matches.answers, *matches.few_rows]
            for seen in found:
                top = os.path.commonpath([paths[row] for row in seen.span])
                origin = _origin("name", rebase(top, bind.host_path, bind.guest_path), top, entry)
                yield Clue(
                    origin, msgspec.structs.replace(seen, location="its names" if top not in sizes else "its name")
                )

    def _unlisted(self, bind: Bind, entry: Entry) -> Iterator[Clue]:
        """A folder that cannot be listed may still open the files whose names are known."""
        disk = self._planner.disk
        for folder in disk.folders_within(bind.host_path) if bind.is_folder else ():
            # The agent can enter no folder that we cannot, unless we are root.
            if (reason := disk.why_unlisted(folder)) and (os.access(folder, os.X_OK) or is_root()):
                origin = _origin("file", rebase(folder, bind.host_path, bind.guest_path), folder, entry)
                yield Clue(origin, f"it cannot be listed: {reason}")

    def _in_file(self, origin: Origin, host_path: str) -> Iterator[Clue]:
        if not self._is_exempt(origin):
            if host_path not in self._files:
                self._files[host_path] = self._contents.in_file(host_path)
            yield from clues_in(origin, self._files[host_path])

    def _in_tool(self, bind: Bind, entry: Entry) -> Iterator[Clue]:
        disk, sizes = self._planner.disk, self._catalogue.copy_sizes
        yield from self._unlisted(bind, entry)
        folders = disk.folders_within(bind.host_path) if bind.is_folder else []
        files = [] if bind.is_folder else [(bind.host_path, bind.size_bytes)]
        files += (
            (join(folder, name), status.size_bytes)
            for folder in folders
            for name, status in disk.stats(folder).items()
            if status.kind == "file" and (status.size_bytes in sizes or stem_of(name) in self._likely_stems)
        )
        for host_path, size_bytes in files:
            origin = _origin("tool", rebase(host_path, bind.host_path, bind.guest_path), host_path, entry)
            yield from clues_in(origin, self._contents.in_tool_file(host_path, size_bytes))
            if stem_of(host_path) in self._likely_stems and not self._is_exempt(origin):
                # What cannot be read of it matters only once it is opened, and it is scanned again then.
                clues = third_party_clues(origin, self._contents.in_file(host_path), self._catalogue)
                yield from (clue for clue in clues if not isinstance(clue.seen, str | Broken))

    @functools.cached_property
    def _likely_stems(self) -> set[str]:
        return likely_stems(self._catalogue.answers)

    def _in_image(self, plan: Plan) -> Iterator[Clue]:
        if plan.image is None:
            return
        if not plan.layers.lower:
            yield Clue(Origin(kind="setting", path="<image>"), plan.image.problem or "it was not fetched")
            return
        index = self._index(plan.layers.lower[0])
        if (key := repr(plan.image)) not in self._by_image:
            self._by_image[key] = [*self._in_image_files(index, index.own_files()), *self._in_build(plan.image, index)]
        own = {answer.host_path for answer in plan.answers}
        answers = [answer for answer in self._catalogue.answers if nearest(answer.host_path, own)]
        answers = [answer for answer in answers if not answer.items or set(answer.items).intersection(plan.held)]
        clues = [*self._by_image[key], *self._in_image_files(index, index.named_like(answers))]
        for size_bytes in sorted(self._catalogue.copy_sizes):
            for guest_path in index.by_size.get(size_bytes, ()):
                matches = self._contents.in_tool_file(index.root + guest_path, size_bytes)
                clues += clues_in(_origin("image", guest_path, None, None), matches)
        absent = set(plan.layers.absent)
        yield from (clue for clue in clues if not nearest(clue.origin.guest_path or "/", absent))

    def _in_image_files(self, index: ImageIndex, guest_paths: Iterable[str]) -> Iterator[Clue]:
        for guest_path in guest_paths:
            yield from self._in_file(_origin("image", guest_path, None, None), index.root + guest_path)

    def _in_build(self, image: Image, index: ImageIndex) -> Iterator[Clue]:
        """Yield the clues in the files that an image's build was given.

        Each is reported at the image's copies of the file. If there are none, the build may have turned the file
        into anything, so it is reported at the context.
        """
        for host_path in taken_files(image.dockerfile, str(image.context)) if image.dockerfile else ():
            matches = self._contents.in_file(host_path)
            if matches.answers or matches.mentions:
                alike = index.by_size.get(os.path.getsize(host_path), ())
                if copies := [path for path in alike if filecmp.cmp(host_path, index.root + path, shallow=False)]:
                    yield from self._in_image_files(index, copies)
                else:
                    origin = Origin(kind="context", path=shorten(host_path, str(self._planner.policy.root)))
                    yield from clues_in(origin, ContentMatches(matches.answers, matches.mentions))

    def _in_name(self, origin: Origin) -> Iterator[Clue]:
        """Report a token in a path at the file or folder whose name completes it."""
        path, entry = origin.path, origin.entry
        is_outermost = entry is None or entry.guest_path == origin.guest_path
        for token, found in self._names.find(path, ending_after=0 if is_outermost else path.rfind("/") + 1):
            named = origin if origin.kind == "generated" else replace(origin, kind="name")
            yield Clue(named, Mention(self._numbers[token], "its name", found.same_case))

    def _in_link(self, origin: Origin, target: str) -> Iterator[Clue]:
        for token, found in self._names.find(target):
            yield Clue(replace(origin, kind="file"), Mention(self._numbers[token], "its link target", found.same_case))

    def _in_records(self, origin: Origin, plan: Plan) -> Iterator[Clue]:
        policy = self._planner.policy
        written = next(answer.rule for answer in plan.answers if answer.host_path == origin.host_path)
        rule = next(rule for index, rule in enumerate(policy.answers) if policy.where("answers", index) == written)
        # A rule that names a link tells the format by the link's name.
        spelled = policy.root / rule.path
        is_link = os.path.realpath(spelled) == origin.host_path
        records = RecordFile.load(spelled if is_link else str(origin.host_path), str(rule.records))
        for identifier in dict.fromkeys(records.ids):
            matches = self._contents.in_data(records.text_of(identifier).encode())
            yield from clues_in(replace(origin, record=identifier), matches)
        # What is left with every record gone: a header, and the stubs.
        yield from clues_in(origin, self._contents.in_data(records.without(records.ids, rule.stub, rule.fields)))

    def _settings(self, plan: Plan) -> Iterator[Clue]:
        texts = {f"<env {name}>": f"{name}={value}" for name, value in plan.env.items()}
        for turn in plan.turns:
            which = f" of turn {turn.number}" if turn.number else ""
            prompt = turn.prompt or ""
            texts[f"<prompt{which}>"] = prompt
            texts[f"<command{which}>"] = "\n".join(word.replace(prompt, "") for word in turn.command)
        for path, text in texts.items():
            if text:
                matches = self._contents.in_data(text.encode(errors="replace"))
                yield from clues_in(Origin(kind="setting", path=path), matches)


def third_party_clues(origin: Origin, matches: ContentMatches, catalogue: Catalogue) -> Iterator[Clue]:
    """Yield the clues in a file that is not the project's. Among so many, a token or a tiny answer is chance."""
    answers = (one for one in matches.answers if catalogue.answers[one.answer].size_bytes >= SMALLEST_TOOL_FILE_BYTES)
    canaries = (one for one in matches.mentions if catalogue.literals[one.literal] in catalogue.common_tokens)
    return clues_in(origin, ContentMatches(tuple(answers), tuple(canaries), matches.unread, matches.broken))


def _origin(kind: OriginKind, guest_path: str, host_path: str | None, entry: Entry | None) -> Origin:
    return Origin(
        kind=kind, path=shorten(guest_path, WORKSPACE), guest_path=guest_path, host_path=host_path, entry=entry
    )


def clues_in(origin: Origin, matches: ContentMatches) -> Iterator[Clue]:
    """Yield a clue for all that was seen in some content."""
    everything: tuple[Seen, ...] = (
        *matches.answers,
        *matches.mentions,
        *matches.unread,
        *matches.broken,
        *matches.few_rows,
    )
    return (Clue(origin, seen) for seen in everything)
