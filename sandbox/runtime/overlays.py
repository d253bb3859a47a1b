"""Overlays in place of copies: for large writable entries, and for large folders that lose a few names.

The original is the lowest layer, and its place in the skeleton is the top one. Each name that the plan leaves out has
a whiteout. Without privilege an overlay cannot rename the original's folders (EXDEV), and it shows what is added to the
original later. So it is used only where a copy would be slow.
"""

import os
import stat
from collections.abc import Iterable, Sequence
from itertools import chain

from sandbox.errors import UnavailableError
from sandbox.launcher import is_root
from sandbox.paths.files import walk
from sandbox.paths.names import is_within, nearest, rebase
from sandbox.plan.disk import lstat
from sandbox.plan.large_folders import LargeFolder, Remainder, in_short
from sandbox.plan.model import HOME, Entry, Node, Plan
from sandbox.runtime.layers import overlay_options
from sandbox.runtime.mountinfo import host_mounts

MIN_OVERLAID_BYTES = 256 << 20
_BYTES_PER_NAME = 16 << 10  # copying a file costs about this much more than its size
_ONE_SPELLING = ("ext4", "xfs", "btrfs", "tmpfs", "overlay")
"""File systems on which an overlay finds a file by one name only. On others, `A.TXT` may pass the whiteout `a.txt`."""


class OverlayRefusedError(UnavailableError):
    """The kernel or the file system will not have the overlay, so the entry must be copied."""


def overlaid_entries(plan: Plan) -> list[Entry]:
    """Return the writable entries that are worth an overlay, and can have one."""
    if is_root():  # the agent is then another user, who could not write the original's files
        return []
    return [
        entry for entry in plan.entries if entry.writable and _stands_alone(entry, plan) and _is_large(entry.host_path)
    ]


def _stands_alone(entry: Entry, plan: Plan) -> bool:
    others = [other for other in plan.entries if other is not entry]
    return not (
        entry.guest_path == HOME
        or any(is_within(other.guest_path, entry.guest_path) for other in others)
        or any(other.writable and is_within(entry.guest_path, other.guest_path) for other in others)
        # The lower layer is live, so a cached form of an answer could appear in it later.
        or any(is_within(answer.host_path, entry.host_path) for answer in plan.answers)
        or set(entry.host_path) & set(",:\\")  # these have meanings in mount options
    )


def _is_large(host_path: str) -> bool:
    """Tell whether a folder is large and, as far as we looked, the user's own."""
    if not os.path.isdir(host_path):
        return False
    found = (entry for _, entry in walk(host_path, on_error=lambda _: None))
    listable = (entry.path for entry in found if not entry.is_dir() or os.access(entry, os.R_OK))
    total = 0
    for about in map(os.lstat, chain([host_path], listable)):
        total += about.st_size + _BYTES_PER_NAME
        if about.st_uid != os.getuid():
            return False
        if total >= MIN_OVERLAID_BYTES:
            return True
    return False


def prepare_overlay(entry: Entry, skeleton: str, rebuilt_folders: Iterable[str], shown: set[str]) -> str:
    """White out what the rebuilt folders do not show of the original, and return the mount's options."""
    for folder in rebuilt_folders:
        original = rebase(folder, entry.guest_path, entry.host_path)
        if is_within(folder, entry.guest_path) and os.path.isdir(original):
            for guest_path in (f"{folder}/{name}" for name in os.listdir(original)):
                if guest_path not in shown and not os.path.lexists(skeleton + guest_path):
                    _white_out(skeleton + guest_path)
    work = f"{skeleton}-work/{os.urandom(4).hex()}"
    os.makedirs(work)
    if set(skeleton + entry.guest_path) & set(",:\\"):
        raise OverlayRefusedError(f"{entry.guest_path} cannot be named in mount options")
    return f"lowerdir={entry.host_path},upperdir={skeleton}{entry.guest_path},workdir={work},userxattr"


def overlaid_remainders(plan: Plan) -> tuple[Sequence[Node], Sequence[Remainder]]:
    """Return the nodes to build, and the remainders that overlays show in place of the rest."""
    own, remainders = in_short(plan.nodes)
    # A scorer of the final state adds to the skeleton later, which an overlay's layers do not allow.
    is_plain = plan.scored_in == "fresh" and not (plan.has_own_users or plan.layers.lower)
    if is_plain and all(_shows_as_planned(remainder.folder) for remainder in remainders):
        return own, remainders
    return plan.nodes, ()


def _shows_as_planned(folder: LargeFolder) -> bool:
    """Tell whether an overlay on a folder would show what the plan saw in it. It shows no mount below the folder."""
    kinds = {mount.point: mount.filesystem for mount in host_mounts()}
    return (
        lstat(folder.host_path) == folder.status
        and kinds.get(nearest(folder.host_path, kinds) or "") in _ONE_SPELLING
        and not any(is_within(point, folder.host_path) for point in kinds.keys() - {folder.host_path})
    )


def prepare_remainder(remainder: Remainder, skeleton: str) -> str:
    """White out the names that a remainder lacks, and return the mount's options.

    The whiteouts have a layer to themselves, so that a folder in the skeleton does not merge with the original's.
    """
    os.makedirs(whiteouts := f"{skeleton}-without/{os.urandom(4).hex()}")
    for name in remainder.without:
        _white_out(f"{whiteouts}/{name}")
    return overlay_options([remainder.folder.host_path, whiteouts, skeleton + remainder.folder.guest_path])


def _white_out(path: str) -> None:
    try:
        os.mknod(path, stat.S_IFCHR, 0)
    except OSError as error:
        raise OverlayRefusedError(f"cannot make a whiteout: {error.strerror}") from error
