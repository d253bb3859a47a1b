"""The plan for one command with no policy. Start-up matters here, so nothing imports pydantic."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from sandbox.errors import UsageError
from sandbox.paths.host import HostFiles
from sandbox.paths.names import absolute, is_within, join, nearest, normalise, rebase
from sandbox.plan import system
from sandbox.plan.destinations import destination
from sandbox.plan.disk import Disk
from sandbox.plan.exclusions import Exclusion, Exclusions, own_exclusions
from sandbox.plan.image import Progress, fetch
from sandbox.plan.model import WORKSPACE, Entry, Identity, Image, Layers, Limits, Plan
from sandbox.plan.root import base_environment, compose_root, hidden_paths
from sandbox.plan.tools import find_tools
from sandbox.plan.tree import Source, named_source

StrPath = str | os.PathLike[str]

_DEFAULT_LIMITS, _AGENT = Limits(), Identity()
_SYSTEM_PROPER = frozenset(
    join(prefix, name)
    for prefix in ("/", "/usr", "/usr/local")
    for name in ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share", "etc")
)


def plan_command(
    *,
    cwd: StrPath,
    read: Iterable[StrPath] = (),
    write: Iterable[StrPath] = (),
    hide: Iterable[str] = (),
    tools: Iterable[StrPath] = (),
    allow_hosts: Iterable[str] = (),
    env: Mapping[str, str] | None = None,
    limits: Limits = _DEFAULT_LIMITS,
    image: Image | None = None,
    exclude: Iterable[StrPath] = (),
    progress: Progress | None = None,
    identity: Identity = _AGENT,
    writable_system: bool = False,
) -> Plan:
    """Plan a sandbox that shows the system, the tools, and the paths to `read` and `write`.

    A path inside `cwd` appears at the same relative path under the workspace, and any other at its
    own absolute path. `SRC:DEST` names the destination. `hide` holds globs, anchored at `cwd`.
    An image is fetched, which is told to `progress`.
    """
    project, disk = os.path.realpath(cwd), Disk()
    exclusions = own_exclusions(project, exclude)
    files = fetch(image, progress) if image else None
    for pattern in hide:
        for path in (*hidden_paths(pattern, project, disk), *(files.matches(pattern, disk) if files else ())):
            exclusions.add(path, Exclusion(f"--hide {pattern}", "hide"))
    visible = [
        _source(os.fspath(path), os.path.abspath(cwd), exclusions, writable=writable, has_image=image is not None)
        for paths, writable in ((read, False), (write, True))
        for path in paths
    ]
    visible += [
        part
        for source in visible
        for part in (*_repository_of(source, exclusions), *_submodules_of(source.entry, exclusions))
        if part.entry.guest_path not in {other.entry.guest_path for other in visible}
    ]
    system_exclusions = exclusions.copy()
    # Someone who merely stands in /usr/lib still needs it.
    if project != "/usr/local" and nearest(project, _SYSTEM_PROPER) is None:
        system_exclusions.add(project, Exclusion("the working folder is shown only by --read and --write", "default"))
    named_tools = [(os.fspath(tool), f"--tool {os.fspath(tool)}") for tool in tools]
    toolset = find_tools(named_tools, project, has_image=image is not None)
    root = compose_root(
        project=project,
        visible=visible,
        tools=toolset,
        identity=identity,
        exclusions=system_exclusions,
        has_image=image is not None,
        disk=disk,
    )
    plan = Plan(
        fold="1",
        project=project,
        entries=root.entries,
        absent=root.absent,
        nodes=root.nodes,
        layers=Layers(writable=writable_system),
        identity=identity,
        env={**base_environment(toolset, identity, files.image if files else None), **(env or {})},
        allow_hosts=tuple(allow_hosts),
        limits=limits,
    )
    return files.lay_under(plan, exclusions) if files else plan


def _source(text: str, cwd: str, exclusions: Exclusions, *, writable: bool, has_image: bool) -> Source:
    rule = f"{'--write' if writable else '--read'} {text}"
    name, to = text, ""
    if ":" in text and not os.path.lexists(_spelled(text, cwd)):
        name, _, to = text.rpartition(":")
    spelled = _spelled(name, cwd)
    if not name or not os.path.lexists(spelled):
        raise UsageError(f"{rule}: {spelled} does not exist", "name a file or a folder, as PATH or as SRC:DEST")
    real = os.path.realpath(spelled)
    target = destination(to, spelled, rule) if to else _default_destination(spelled, cwd)
    target = target if has_image else system.through_top_links(target)
    entry = Entry(host_path=real, guest_path=target, kind="visible", rule=rule, writable=writable)
    return named_source(entry, spelled, exclusions)


def _submodules_of(entry: Entry, exclusions: Exclusions) -> Iterator[Source]:
    """Add the `.git` of each submodule to that of its project. Without it, git takes the submodule for a folder."""
    tree, guest_tree = os.path.dirname(entry.host_path), os.path.dirname(entry.guest_path)
    listing = HostFiles().read(f"{tree}/.gitmodules", 1 << 20) if entry.host_path.endswith("/.git") else None
    for name in re.findall(r'^\s*path\s*=\s*"?(.+?)"?\s*$', os.fsdecode(listing or b""), re.MULTILINE):
        own = f"{tree}/{name}/.git"  # a path with a link or `..` could lead to another repository
        if os.path.exists(own) and os.path.realpath(own) == own:
            inner = replace(entry, host_path=own, guest_path=f"{guest_tree}/{name}/.git")
            yield named_source(inner, own, exclusions)
            yield from _submodules_of(inner, exclusions)


def _repository_of(source: Source, exclusions: Exclusions) -> Iterator[Source]:
    """Add the repository behind a linked worktree's `.git`, which is only a pointer to it."""
    entry, files = source.entry, HostFiles()
    text = files.read(entry.host_path, 4096) if entry.host_path.endswith("/.git") else None
    if not text or not text.startswith(b"gitdir: "):
        return
    own = os.fsdecode(text.removeprefix(b"gitdir: ").strip())
    on_host, in_guest = (absolute(own, os.path.dirname(path)) for path in (entry.host_path, entry.guest_path))
    common = os.fsdecode(files.read(f"{on_host}/commondir", 4096) or b".").strip()
    on_host, in_guest = os.path.realpath(absolute(common, on_host)), absolute(common, in_guest)
    # A `.git` file may have come from someone else, so what it names must be a repository.
    if os.path.isfile(f"{on_host}/HEAD") and os.path.isdir(f"{on_host}/objects"):
        yield named_source(replace(entry, host_path=on_host, guest_path=in_guest), on_host, exclusions)


def _spelled(name: str, cwd: str) -> str:
    return os.path.join(cwd, os.path.expanduser(name))


def _default_destination(spelled: str, cwd: str) -> str:
    path = normalise(spelled)
    for folder in (cwd, os.path.realpath(cwd)):
        if is_within(path, folder):
            return rebase(path, folder, WORKSPACE)
    return path
