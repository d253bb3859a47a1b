"""Lists that are cut to the room that a page has, and say what is missing."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Some(Generic[T]):
    """Part of a list, and how much of it is not shown."""

    shown: list[T]
    more: int

    def __bool__(self) -> bool:
        return bool(self.shown)


@dataclass(frozen=True, slots=True)
class Line:
    """A path or a title, with a remark or a text."""

    name: str
    remark: str = ""


def some(things: Iterable[T], room: int, matters: Callable[[T], object] = lambda _: False) -> Some[T]:
    """Keep the first `room` things, and up to as many later ones that matter. Count the rest."""
    shown, more = list[T](), 0
    for thing in things:
        if len(shown) < room or (len(shown) < 2 * room and matters(thing)):
            shown.append(thing)
        else:
            more += 1
    return Some(shown, more)
