"""Lay sources over one another, subtract the exclusions, and give the fewest nodes that show the rest.

A subtree that nothing touches is one Bind. A folder that loses, changes or gains an entry is
rebuilt from its listing. A source replaces what an outer source has at its guest path, and
folders with the same guest path merge, the later one winning where their names clash.
"""

import dataclasses
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from sandbox.errors import PolicyError
from sandbox.launcher import agent_ids
from sandbox.paths.links import follow
from sandbox.paths.names import add_parents, join, name_of, nearest, parent_of, rebase, relative
from sandbox.plan.derived_files import CACHE_FOLDERS
from sandbox.plan.destinations import RESERVED, check_destination
from sandbox.plan.disk import ABSENT_NAMES, Disk, Kind
from sandbox.plan.exclusions import Exclusion, Exclusions
from sandbox.plan.large_folders import Remainder, SharedNodes, remainder_of
from sandbox.plan.model import PRIVATE_PATHS, Absence, Bind, Content, Entry, Folder, Link, Node


class Source(NamedTuple):
    """An entry to show. If its host path is a link, the link is what is shown."""

    entry: Entry
    named: str
    """The real host path that the rule spelled out: the entry's own, or the folder before a wildcard."""
    exclusions: Exclusions


class Made(NamedTuple):
    """A node that has no source on the host."""

    node: Content | Link
    rule: str


class _Layer(NamedTuple):
    source: Source
    host_path: str
    kind: Kind


class _Place(NamedTuple):
    guest_path: str
    layers: list[_Layer]


def named_source(entry: Entry, spelled: str, exclusions: Exclusions) -> Source:
    """Return the source for a rule that spelled its path with links. A link that is absent leads nowhere."""
    links, real = follow(spelled)
    for link in links:
        if exclusions.removing(link, named=link):
            return Source(dataclasses.replace(entry, host_path=link), link, exclusions)
    return Source(entry, real, exclusions)


def compose(
    sources: Sequence[Source], made: Iterable[Made], disk: Disk, *, will_run: bool
) -> tuple[tuple[Node, ...], list[Absence]]:
    """Return the nodes of a root, parents first, and what was left out of it other than answers."""
    composer = _Composer(disk, will_run)
    rivals = Counter(guest for guest, _ in {(source.entry.guest_path, source.entry.host_path) for source in sources})
    for source in sorted(sources, key=lambda source: source.entry.guest_path.count("/")):
        composer.add_source(source, is_alone=rivals[source.entry.guest_path] == 1)
    for item in made:
        composer.add_made(item)
    return composer.build()


class _Composer:
    def __init__(self, disk: Disk, will_run: bool) -> None:
        self._disk = disk
        self._will_run = will_run
        self._layers: dict[str, list[_Layer]] = {}
        self._made: dict[str, Made] = {}
        self._rules: dict[str, str] = {}
        """For each guest path that something is placed at or below, the first such rule."""
        self._placed: dict[str, set[str]] = {}
        """For each guest folder, the names in it that something is placed at or below."""
        self._open = set(PRIVATE_PATHS)
        """The guest folders that the runtime adds to, which therefore cannot be one Bind."""
        for path in PRIVATE_PATHS:
            add_parents(path, self._open)
        self._remainders: list[Remainder] = []
        self._absent: list[Absence] = []

    def add_source(self, source: Source, *, is_alone: bool) -> None:
        """Place a source, which may or may not be alone at its guest path. Outer ones must come first."""
        entry = source.entry
        check_destination(entry.guest_path, entry.rule)
        kind = self._disk.kind(entry.host_path)
        layer = _Layer(source, entry.host_path, kind or "file")
        if exclusion := self._exclusion_on_the_way(layer):
            self._leave_out(layer, entry.guest_path, exclusion)
        elif kind is None:
            self._leave_out(layer, entry.guest_path, Exclusion(f"{entry.rule} (a link that leads nowhere)"))
        elif not (is_alone and self._is_shown_already(layer)):
            layers = self._layers.setdefault(entry.guest_path, [])
            layers[:] = [other for other in layers if other.host_path != layer.host_path]
            _check_clash(layers, layer)
            layers.append(layer)
            self._place(entry.guest_path, entry.rule)

    def add_made(self, made: Made) -> None:
        """Place a generated node, over whatever a source has there."""
        check_destination(made.node.guest_path, made.rule)
        self._made[made.node.guest_path] = made
        self._place(made.node.guest_path, made.rule)

    def _place(self, guest_path: str, rule: str) -> None:
        while guest_path != "/" and guest_path not in self._rules:
            self._rules[guest_path] = rule
            guest_path, name = os.path.split(guest_path)
            self._placed.setdefault(guest_path, set()).add(name)

    def _exclusion_on_the_way(self, layer: _Layer) -> Exclusion | None:
        """Return what removes a path, or any folder between it and the one that its rule named."""
        source, host_path, _ = layer
        if exclusion := source.exclusions.removing(host_path, source.named, is_tool=source.entry.kind == "tool"):
            return exclusion
        for name in relative(host_path, source.named).split("/"):
            if name in ABSENT_NAMES:
                return Exclusion(ABSENT_NAMES[name])
        return self._exclusion_by_kind(layer)

    def _exclusion_by_kind(self, layer: _Layer) -> Exclusion | None:
        if layer.kind == "special":
            return Exclusion("sockets, FIFOs and devices are never shown")
        exclusions = layer.source.exclusions
        if layer.kind == "link" and (answer := nearest(self._disk.real(layer.host_path), exclusions.answers)):
            # It would dangle, but it would name the answer, and make a suspect of whoever opened it.
            return Exclusion(f"{exclusions.at[answer].rule} (a link to the answer)")
        return None

    def _is_shown_already(self, layer: _Layer) -> bool:
        """Tell whether an outer source shows just the same, so that its folders need no rebuilding."""
        entry = layer.source.entry
        above = nearest(entry.guest_path, self._layers)
        if above is None or len(self._layers[above]) > 1:
            return False
        outer = self._layers[above][0].source
        return (
            rebase(entry.guest_path, above, outer.entry.host_path) == entry.host_path
            and (
                entry.kind != "visible"
                or (outer.entry.kind == "visible" and outer.exclusions is layer.source.exclusions)
            )
            and (outer.entry.writable or not entry.writable)
            and (above == entry.guest_path or entry.writable == outer.entry.writable)
            and self._exclusion_on_the_way(layer._replace(source=outer)) is None
        )

    def _leave_out(self, layer: _Layer, guest_path: str, exclusion: Exclusion) -> None:
        if exclusion.kind != "answer":
            self._absent.append(Absence(host_path=layer.host_path, guest_path=guest_path, rule=exclusion.rule))

    def build(self) -> tuple[tuple[Node, ...], list[Absence]]:
        """Walk the guest's tree from the top."""
        nodes: list[Node] = []
        own: list[Node] = []
        pending: list[_Place | tuple[Bind, ...]] = [_Place("/", [])]
        while pending:
            if not isinstance(place := pending.pop(), _Place):
                nodes += place
                continue
            guest_path, layers = place.guest_path, self._layers.get(place.guest_path, place.layers)
            if (node := self._whole(guest_path, layers)) is None:
                pending += reversed(self._inside(guest_path, layers))
            if node or layers:
                own.append(node or Folder(guest_path))
                nodes.append(own[-1])
        taken = self._layers.keys() | self._made.keys()  # by an entry that names `.git`, say
        absent = [absence for absence in self._absent if absence.guest_path not in taken]
        return SharedNodes.of(nodes, own, self._remainders) if self._remainders else tuple(nodes), absent

    def _whole(self, guest_path: str, layers: list[_Layer]) -> Node | None:
        """Return the one node that shows a path and all below it, if one can."""
        if guest_path in self._made:
            self._require_leaf(guest_path, self._made[guest_path].rule)
            return self._made[guest_path].node
        if layers and layers[-1].kind != "folder":
            self._require_leaf(guest_path, layers[-1].source.entry.rule)
            return self._leaf(guest_path, layers[-1])
        if len(layers) == 1 and self._is_untouched(guest_path, layers[0]):
            self._require_readable(layers[0])
            return Bind(guest_path, layers[0].host_path, is_folder=True)
        return None

    def _inside(self, guest_folder: str, layers: list[_Layer]) -> list[_Place | tuple[Bind, ...]]:
        """Return a folder's entries in order: those still to decide, and the runs of shared nodes between them."""
        if (remainder := self._remainder(guest_folder, layers)) is None:
            return [_Place(*child) for child in sorted(self._children(guest_folder, layers).items())]
        self._remainders.append(remainder)
        names = sorted(remainder.without)
        children, runs = self._children(guest_folder, layers, names), remainder.folder.runs_between(names)
        inside: list[_Place | tuple[Bind, ...]] = [next(runs)]
        for path, run in zip((join(guest_folder, name) for name in names), runs, strict=True):
            inside += [_Place(path, children[path]), run] if path in children else [run]
        return inside

    def _remainder(self, guest_folder: str, layers: list[_Layer]) -> Remainder | None:
        if len(layers) != 1 or guest_folder in self._open:
            return None
        source, host_folder, _ = layers[0]
        if source.entry.kind != "visible" or source.entry.writable:
            return None
        excluded = (*source.exclusions.at, *source.exclusions.parents)
        touched = [name_of(path) for path in excluded if parent_of(path) == host_folder and path != "/"]
        touched += [*self._placed.get(guest_folder, ()), *CACHE_FOLDERS]  # an answer's cached form may yet be made
        return remainder_of(guest_folder, host_folder, touched, self._disk)

    def _require_leaf(self, guest_path: str, rule: str) -> None:
        if guest_path in self._open:
            raise PolicyError(f"{rule}: {guest_path} must stay a folder", "add the file's name to the destination")
        if guest_path in self._placed:
            inner = join(guest_path, min(self._placed[guest_path]))
            raise PolicyError(
                f"{self._rules[inner]}: {inner} cannot go below {guest_path}, which is a file or a link ({rule})",
                "give one of them another destination",
            )

    def _leaf(self, guest_path: str, layer: _Layer) -> Node:
        exclusion = layer.source.exclusions.at.get(layer.host_path)
        if exclusion and exclusion.data is not None:
            return Content(guest_path, exclusion.data, host_path=layer.host_path)
        if layer.kind == "link":
            return Link(guest_path, os.readlink(layer.host_path))
        status = self._disk.stat(layer.host_path)
        if status is None:
            rule = layer.source.entry.rule
            raise PolicyError(f"{rule}: {layer.host_path} went away while it was being read", "try again")
        self._require_readable(layer)
        return Bind(guest_path, layer.host_path, is_folder=False, size_bytes=status.size_bytes)

    def _is_untouched(self, guest_path: str, layer: _Layer) -> bool:
        source, host_path, _ = layer
        if guest_path in self._open or guest_path in self._placed or host_path in source.exclusions.parents:
            return False
        if source.entry.kind == "system":
            return True  # /usr is far too large to walk at every start
        if host_path == source.named and not self._agent_can_read(host_path):
            return False  # a private folder that was named outright, such as one from mkdtemp
        survey = self._disk.survey(host_path)
        return survey.is_plain and survey.link_targets.isdisjoint(source.exclusions.answers)

    def _children(self, guest_folder: str, layers: list[_Layer], only: Collection[str] = ()) -> dict[str, list[_Layer]]:
        prefix = guest_folder.rstrip("/") + "/"
        children: dict[str, list[_Layer]] = {prefix + name: [] for name in self._placed.get(guest_folder, ())}
        for source, host_folder, _ in layers:
            host_prefix = host_folder.rstrip("/") + "/"
            listing = self._disk.require_listing(host_folder, source.entry.rule)
            for name in only or listing:
                guest_path = prefix + name
                if (kind := listing.get(name)) is None or guest_path in RESERVED:
                    continue
                layer = _Layer(source, host_prefix + name, kind)
                if exclusion := self._exclusion_here(name, layer):
                    self._leave_out(layer, guest_path, exclusion)
                elif kind == "folder" and (under := children.get(guest_path)) and under[-1].kind == "folder":
                    under.append(layer)
                else:
                    children[guest_path] = [layer]
        return children

    def _exclusion_here(self, name: str, layer: _Layer) -> Exclusion | None:
        exclusion = layer.source.exclusions.at.get(layer.host_path)
        if exclusion and exclusion.data is None:
            return exclusion
        return Exclusion(ABSENT_NAMES[name]) if name in ABSENT_NAMES else self._exclusion_by_kind(layer)

    def _agent_can_read(self, host_path: str) -> bool:
        status = self._disk.stat(host_path)
        return status is not None and self._disk.agent_can_read(host_path, status)

    def _require_readable(self, layer: _Layer) -> None:
        source, host_path, kind = layer
        if source.entry.kind != "visible" or not self._will_run:
            return
        unreadable = host_path if not self._agent_can_read(host_path) else None
        if unreadable is None and kind == "folder":
            unreadable = self._disk.first_unreadable(host_path)
        if unreadable:
            raise unreadable_error(unreadable, source.entry.rule)


def unreadable_error(host_path: str, rule: str) -> PolicyError:
    """Return the error for a file that would be shown to an agent that cannot read it."""
    return PolicyError(
        f"{rule}: the agent (uid {agent_ids()[0]}) could not read {host_path}",
        f"run `chmod -R a+rX {host_path}`, or hide it",
    )


def _check_clash(layers: list[_Layer], layer: _Layer) -> None:
    entry = layer.source.entry
    if layers and layers[-1].source.entry.kind != entry.kind:
        layers.clear()
    if not layers:
        return
    other = layers[-1].source.entry
    if not layer.kind == layers[-1].kind == "folder" or entry.writable != other.writable:
        raise PolicyError(
            f"{entry.rule}: {entry.host_path} and {other.host_path} ({other.rule}) both go to {entry.guest_path}",
            "give each its own destination; files may share one that ends with /",
        )
