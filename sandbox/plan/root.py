"""Put a whole root together: the system, the tools, the visible entries and the generated files."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from sandbox.errors import PolicyError
from sandbox.paths.names import add_parents, is_within, join, rebase
from sandbox.plan import system
from sandbox.plan.disk import Disk
from sandbox.plan.exclusions import Exclusion, Exclusions
from sandbox.plan.globs import expand
from sandbox.plan.model import AGENT, HOME, WORKSPACE, Absence, Entry, Identity, Image, Node
from sandbox.plan.packages import path_file_lines
from sandbox.plan.tools import EDITABLE, Toolset
from sandbox.plan.tree import Made, Source, compose


class RootParts(NamedTuple):
    """The parts of a plan that describe its files."""

    entries: tuple[Entry, ...]
    nodes: tuple[Node, ...]
    absent: tuple[Absence, ...]


def compose_root(
    *,
    project: str,
    visible: Sequence[Source],
    files: Sequence[Made] = (),
    tools: Toolset,
    exclusions: Exclusions,
    identity: Identity,
    has_image: bool,
    disk: Disk,
    will_run: bool = True,
) -> RootParts:
    """Compose a root. `exclusions` are subtracted from the system and the tools; each visible source has its own."""
    exclusions = exclusions.copy()
    entries = []
    if not has_image:
        host = system.host_system()
        entries += [Entry(host_path=path, guest_path=path, kind="system", rule=system.RULE) for path in host.paths]
        for path in host.private_keys:
            exclusions.add(path, Exclusion("private keys are never shown"))
    for path, rule in tools.paths.items():
        if rule.endswith(EDITABLE) and exclusions.removing(path, named=path):
            continue
        if exclusion := exclusions.removing(path, named=path, is_tool=True):
            raise PolicyError(
                f"{rule} needs {path}, which is absent ({exclusion.rule})", "move the tool, or narrow that rule"
            )
        entries.append(Entry(host_path=path, guest_path=path, kind="tool", rule=rule))
    for path, reason in tools.left_out.items():
        exclusions.add(path, Exclusion(reason, "default"))
    for path in tools.path_files:
        exclusions.add(
            disk.real(path), Exclusion("an editable install", "default", _redirected(path, project, visible))
        )

    sources = [*(Source(entry, entry.host_path, exclusions) for entry in entries), *visible]
    # What the policy places wins: its own /etc/hosts, say, or anything in /var/tmp, which is otherwise a link.
    taken = {*tools.paths, *(source.entry.guest_path for source in visible), *(file.node.guest_path for file in files)}
    above: set[str] = set()
    for path in taken:
        add_parents(path, above)
    taken |= above
    generated = [node for node in system.generated_nodes(identity, has_image=has_image) if node.guest_path not in taken]
    nodes, absent = compose(
        sources, [*(Made(node, system.RULE) for node in generated), *files], disk, will_run=will_run
    )
    return RootParts(tuple(source.entry for source in sources), nodes, tuple(absent))


def _redirected(path_file: str, project: str, visible: Sequence[Source]) -> bytes:
    """Point a `.pth` file at the workspace's view of the project, and drop the lines that have none.

    Left alone, such a line would make every start of Python a try at a path outside the view.
    """
    lines = []
    for line, target in path_file_lines(path_file):
        if target is None or not is_within(real := os.path.realpath(target), project):
            lines.append(line)
        elif guest_path := _place_in_view(real, project, [source.entry for source in visible]):
            lines.append(guest_path)
    return os.fsencode("".join(f"{line}\n" for line in lines))


def _place_in_view(host_folder: str, project: str, entries: list[Entry]) -> str | None:
    for entry in entries:
        if is_within(host_folder, entry.host_path):
            return rebase(host_folder, entry.host_path, entry.guest_path)
    in_workspace = rebase(host_folder, project, WORKSPACE)
    return in_workspace if any(is_within(entry.guest_path, in_workspace) for entry in entries) else None


def base_environment(tools: Toolset, identity: Identity, image: Image | None = None) -> dict[str, str]:
    """Return the variables that every sandbox has. Nothing comes from the launcher's."""
    own = image.env if image else {}
    folders = (*tools.search_path, *own.get("PATH", "").split(":"), *system.PATH)
    return {
        **own,
        "PATH": ":".join(dict.fromkeys(filter(None, folders)) if own else filter(None, folders)),
        # Another user's home is found in the sandbox. Claude Code runs as root only when told that it is in one.
        **({"HOME": HOME, "USER": AGENT} if identity.user == AGENT else {"IS_SANDBOX": "1"}),
        "LANG": own.get("LANG", "C.UTF-8"),
    }


def places(path: str, disk: Disk) -> list[str]:
    """Return the real host paths that a spelled path stands for: itself and, for a link, where it leads."""
    folder, name = os.path.split(path)
    return list(dict.fromkeys((join(disk.real(folder), name), disk.real(path))))


def hidden_paths(pattern: str, project: str, disk: Disk) -> list[str]:
    """Return the real host paths that a `hide` glob removes."""
    matches = expand(pattern, project, disk, through_links=True)
    if matches.is_literal:
        return places(matches.base, disk) if matches.paths else []
    # What a matched link leads to was not asked for: `.venv/bin/*` must not take the system's Python.
    return [places(path, disk)[0] for path in matches.paths]
