"""A plan's image: fetching it, and what it then changes in the plan."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from sandbox.errors import SandboxError
from sandbox.paths.links import MAX_LINKS, follow, host_link, real_path_in
from sandbox.paths.names import is_within, join, name_of, nearest, parent_of, rebase
from sandbox.plan.disk import Disk
from sandbox.plan.exclusions import Exclusions
from sandbox.plan.globs import expand_inside
from sandbox.plan.model import WORKSPACE, Absence, Image, Plan

if TYPE_CHECKING:
    from sandbox.images.fetching import Fetched

Progress = Callable[[str], object]
_AT_ONCE = 4


class ImageFiles(NamedTuple):
    """An image, and the host folder that holds its files. One that was not fetched has none."""

    image: Image
    root: str | None = None

    def matches(self, pattern: str, disk: Disk) -> list[str]:
        """Return the host paths of what an absolute glob names in the image."""
        return expand_inside(self.root, pattern, disk) if self.root and pattern.startswith("/") else []

    def guest_path(self, host_path: str) -> str | None:
        """Return where the image has a host path, if that is one of its own."""
        return rebase(host_path, self.root, "/") if self.root and is_within(host_path, self.root) else None

    def lay_under(self, plan: Plan, exclusions: Exclusions) -> Plan:
        """Return a plan with the image as its lowest layer, less its answers and all else that is excluded."""
        if self.root is None:
            return replace(plan, image=self.image)
        own = {path: guest_path for path in exclusions.at if (guest_path := self.guest_path(path))}
        hidden = [
            Absence(host_path=path, guest_path=guest_path, rule=exclusions.at[path].rule)
            for path, guest_path in own.items()
            if path not in exclusions.answers
        ]
        answers = [
            replace(answer, guest_paths=(own[answer.host_path],)) if answer.host_path in own else answer
            for answer in plan.answers
        ]
        places = [path for answer in answers for path in answer.guest_paths]
        places += (answer.host_path for answer in answers if not is_within(answer.host_path, WORKSPACE))
        found = {path for place in places if (path := _place_in(self.root, place))}
        return replace(
            plan,
            image=self.image,
            layers=replace(plan.layers, lower=(self.root,), absent=tuple(sorted({*found, *own.values()}))),
            answers=tuple(answers),
            absent=(*plan.absent, *hidden),
        )


def _place_in(root: str, guest_path: str) -> str | None:
    """Return where an image has a name, such as /usr/bin/x for /bin/x, if it does."""
    try:
        place = join(real_path_in(root, parent_of(guest_path)), name_of(guest_path))
    except OSError:
        return None
    return place if os.path.lexists(root + place) else None


def fetch(image: Image, progress: Progress | None = None, *, refresh: bool = False) -> ImageFiles:
    """Bring an image into the cache if it is not there, and describe it. This blocks, and raises SandboxError."""
    unpacked, pinned_name = _from_source(image, progress or (lambda _: None), refresh)
    described = replace(
        image,
        digest=unpacked.digest,
        pinned_name=pinned_name,
        env=unpacked.env,
        user=unpacked.user or None,
        workdir=unpacked.workdir or None,
        entrypoint=unpacked.entrypoint,
    )
    return ImageFiles(described, unpacked.root)


def _from_source(image: Image, progress: Progress, refresh: bool) -> "Fetched":
    from sandbox.images import fetching  # most plans have no image

    if image.problem:
        raise SandboxError(image.problem)
    if image.archive:
        return fetching.from_archive(image.archive, image.name, progress)
    if image.dockerfile:
        context = image.context or os.path.dirname(image.dockerfile)
        return fetching.from_dockerfile(image.dockerfile, context, image.args, progress)
    return fetching.from_name(str(image.name), progress, refresh=refresh)


class Images:
    """Fetches each image once, so that all of a planner's folds get the same even if a tag moves."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._known: dict[str, ImageFiles] = {}
        self._errors: dict[str, SandboxError] = {}

    def get(self, image: Image, progress: Progress | None = None) -> ImageFiles:
        """Return an image, or if it cannot be had, one with its `problem`: that is to fail only its own folds."""
        with self._locks.setdefault(key := repr(image), threading.Lock()):
            if key not in self._known:
                try:
                    self._known[key] = fetch(image, progress)
                except SandboxError as error:
                    self._errors[key] = error
                    self._known[key] = ImageFiles(replace(image, problem=str(error)))
            return self._known[key]

    def known(self, image: Image) -> ImageFiles:
        """Return an image as far as it is known, and fetch nothing."""
        return self._known.get(repr(image), ImageFiles(image))

    def fetch_all(self, images: Iterable[Image], progress: Progress | None) -> None:
        """Fetch some images, a few at once. Raises SandboxError if not one of them can be had."""
        if not (distinct := {repr(image): image for image in images}):
            return
        from multiprocessing.pool import ThreadPool  # unlike an executor's, its threads do not hold up Ctrl-C

        with ThreadPool(_AT_ONCE) as pool:
            pool.map(lambda image: self.get(image, progress), distinct.values(), chunksize=1)
        if distinct.keys() <= self._errors.keys():
            raise self._errors[next(iter(distinct))]


def host_path_in_image(plan: Plan, guest_path: str) -> str | None:
    """Return the host path of what the image has at a guest path, with the image's links followed.

    None if it has nothing there, or the plan removes it. Whether a node or a write covers it is not asked.
    """
    if plan.image is None or not plan.layers.lower:
        return None
    root = plan.layers.lower[0]
    links, real = follow(guest_path, lambda place: host_link(root + place))
    is_removed = any(nearest(path, plan.layers.absent) for path in (*links, real))
    return None if is_removed or len(links) > MAX_LINKS or not os.path.lexists(root + real) else root + real
