"""A fold's changes to its writable copies, as lines to read."""

from collections.abc import Iterator

from sandbox.changes.capture import MAX_SHOWN_BYTES, Change, State
from sandbox.changes.hunks import unified_diff
from sandbox.changes.review import Review
from sandbox.changes.triggers import trigger
from sandbox.report.wording import plural, size


def diff_lines(review: Review, *, as_list: bool = False) -> Iterator[str]:
    """Yield the changes as a patch, or one to a line. What the lines hold is untrusted."""
    if not review.complete:
        yield "# not all changes were kept: they are too many, or nested too deeply"
    if note := review.note_on_caches():
        yield f"# {note}"
    shown, objects = review.listed(review.changes)
    yield from (line if as_list else f"# {line}" for line in objects)
    for change in shown:
        yield from [_summary(review, change)] if as_list else _patch(review, change)
    if as_list:
        yield plural(len(shown) + len(objects), "change")


def _summary(review: Review, change: Change) -> str:
    hunks = _hunks(review, change)
    added, removed = (sum(line.startswith(sign) for line in hunks or ()) for sign in "+-")
    details = [f"+{added} -{removed}"] if hunks else []
    details += [*_facts(change, has_text=hunks is not None), *notes_on(change)]
    return f"{change.action:9}{review.name(change.host_path)}" + (f"  ({'; '.join(details)})" if details else "")


def _patch(review: Review, change: Change) -> Iterator[str]:
    name, hunks = review.name(change.host_path).lstrip("/"), _hunks(review, change)
    old, new = f"a/{name}" if change.before else "/dev/null", f"b/{name}" if change.after else "/dev/null"
    yield f"diff {change.action} {review.name(change.host_path)}"
    yield from (f"# {line}" for line in (*_facts(change, has_text=hunks is not None), *notes_on(change)))
    if hunks:
        yield from (f"--- {old}", f"+++ {new}", *hunks)


def _facts(change: Change, *, has_text: bool) -> Iterator[str]:
    """Yield what a diff of the text does not show."""
    states = [state for state in (change.before, change.after) if state and state.kind != "unknown"]
    is_plain = has_text and all(state.size_bytes for state in states)
    same_content = len(states) == 2 and states[0].sha256 and states[0].sha256 == states[1].sha256
    if states and not is_plain and not same_content:
        yield " => ".join(_describe(state, has_text=has_text) for state in states)
    modes = list(dict.fromkeys(f"{state.mode:o}" for state in states if state.kind == "file"))
    if len(modes) > 1 or (change.after and change.after.mode & 0o111 and len(states) == 1):
        yield "mode " + " => ".join(modes)


def _describe(state: State, *, has_text: bool) -> str:
    if state.kind != "file":
        return f"link to {state.target}" if state.kind == "link" else state.kind
    kind = "file" if has_text else "binary file" if state.size_bytes <= MAX_SHOWN_BYTES else "large file"
    return f"{kind} of {size(state.size_bytes)}" if state.size_bytes else "empty file"


def notes_on(change: Change) -> Iterator[str]:
    """Yield what to know before applying a change."""
    if change.before and change.before.kind == "unknown":
        yield "the original is not what the sandbox was given"
    if change.moved_to:
        yield "careful: it was moved into a cache or an environment"
    if change.defect:
        yield f"cannot be applied: {change.defect}"
    if change.after and change.after.kind != "folder" and (reason := trigger(change.host_path)):
        yield f"careful: {reason}"


def _hunks(review: Review, change: Change) -> list[str] | None:
    """Return the lines of a unified diff, or None if either version is not text of a size to show."""
    old, new = _text(review, change.before), _text(review, change.after)
    if old is None or new is None:
        return None
    lines = []
    for line in unified_diff(old, new):
        lines += [line[:-1]] if line.endswith("\n") else [line, "\\ No newline at end of file"]
    return lines


def _text(review: Review, state: State | None) -> list[str] | None:
    if state is None or state.kind != "file":
        return []
    if state.size_bytes > MAX_SHOWN_BYTES or not state.sha256:
        return None
    with review.open(state) as file:
        data = file.read(4 * MAX_SHOWN_BYTES)  # redacting can lengthen it
    if b"\0" in data:
        return None
    # Not splitlines(), which also breaks at characters that a reviewer should see.
    *whole, rest = data.decode(errors="surrogateescape").split("\n")
    return [line + "\n" for line in whole] + ([rest] if rest else [])
