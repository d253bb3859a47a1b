"""Matches by content: each content is read once, whatever it is called and however many folds get it."""

import hashlib
import io
import os
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from sandbox.errors import SandboxError
from sandbox.leaks.cache import Digests, Store
from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.matches import AnswerMatch, ContentMatches
from sandbox.paths.files import open_regular
from sandbox.plan.planner import Planner

if TYPE_CHECKING:
    from sandbox.leaks.matching import Matcher

SMALLEST_TOOL_FILE_BYTES = 32
"""Among the many thousands of files in an environment, some equal any shorter answer by chance."""


class Contents:
    """Answers from the cache when it can, and otherwise scans."""

    def __init__(self, planner: Planner) -> None:
        self._digests = Digests(str(planner.policy.root))
        self.catalogue = Catalogue(planner, self._digests)
        self._store = Store(key := self.catalogue.key(), ContentMatches)
        self._facts = Store(f"facts of {key}", bool)

    def in_data(self, data: bytes) -> ContentMatches:
        """Scan something that we hold in memory."""
        digest = hashlib.sha256(data).hexdigest()
        if (matches := self._store.get(digest)) is None:
            matches = self._with_copies(self._matcher.scan(io.BytesIO(data)), self.catalogue.copies.get(digest, []))
            self._store.put(digest, matches)
        return matches

    def in_listing(self, files: list[tuple[str, str]]) -> ContentMatches:
        """Scan paths, each with its content if that is tiny, as a table."""
        key = f"listing {hashlib.sha256(ascii(files).encode()).hexdigest()}"
        if (matches := self._store.get(key)) is None:
            self._store.put(key, matches := self._matcher.scan_listing(files))
        return matches

    @cached_property
    def has_tables(self) -> bool:
        """Whether any answer is a table or a short value."""
        if (known := self._facts.get("has tables")) is None:
            self._facts.put("has tables", known := self._matcher.has_tables)
        return known

    def in_file(self, host_path: str, *, is_installed: bool = False) -> ContentMatches:
        """Scan a file. One that cannot be read, or that changes meanwhile, has that among its `unread`.

        Installed machine code is searched as it stands. Decoding all in it that looks encoded takes 20 times as long.
        """
        try:
            digest = self._digests.of(host_path)
            if (matches := self._store.get(key := f"installed {digest}" if is_installed else digest)) is None:
                with open_regular(host_path) as file:
                    matches = self._matcher.scan(file, decode=not (is_installed and file.read(4) == b"\x7fELF"))
                if self._digests.of(host_path) != digest:
                    return msgspec.structs.replace(matches, unread=("it changed while it was being scanned",))
                self._store.put(key, matches)
            return self._with_copies(matches, self._copies(host_path, digest))
        except OSError as error:
            return ContentMatches(unread=(f"it cannot be read: {error.strerror}",))

    def in_tool_file(self, host_path: str, size_bytes: int) -> ContentMatches:
        """Look only for an exact copy, which needs no reading unless the size is an answer's."""
        if size_bytes not in self.catalogue.copy_sizes:
            return ContentMatches()
        try:
            if size_bytes < SMALLEST_TOOL_FILE_BYTES:
                return self._with_copies(ContentMatches(), self._hard_links(host_path))
            return self._with_copies(ContentMatches(), self._copies(host_path, self._digests.of(host_path)))
        except OSError as error:
            return ContentMatches(unread=(f"it cannot be read: {error.strerror}",))

    def unread_of_answer(self, number: int) -> tuple[str, ...]:
        """Return why contents are not compared with all of an answer, if they are not."""
        if (known := self._store.get(key := f"answer {number}")) is None:
            self._store.put(key, known := ContentMatches(unread=self._matcher.unread_answers[number]))
        return known.unread

    def save(self) -> None:
        """Keep what was learned for the next scan."""
        self._digests.save()
        self._store.save()
        self._facts.save()

    def _copies(self, host_path: str, digest: str) -> list[int]:
        """Return the answers that a file equals by more than chance, or is a hard link to."""
        links = self._hard_links(host_path) if digest in self.catalogue.by_digest else []
        return self.catalogue.copies.get(digest, []) + links

    def _hard_links(self, host_path: str) -> list[int]:
        if os.stat(host_path).st_nlink == 1:
            return []
        equal = self.catalogue.by_digest.get(self._digests.of(host_path), [])
        return [number for number in equal if os.path.samefile(host_path, self.catalogue.answers[number].host_path)]

    @staticmethod
    def _with_copies(matches: ContentMatches, copies: list[int]) -> ContentMatches:
        if not copies:
            return matches
        found = {match.answer: match for match in matches.answers}
        found |= {number: AnswerMatch(number, "", is_exact=True) for number in copies}
        return msgspec.structs.replace(matches, answers=tuple(found.values()))

    @cached_property
    def _matcher(self) -> "Matcher":
        from sandbox.leaks.matching import Matcher  # brings numpy, which a repeat of a scan does without

        files = [answer for answer in self.catalogue.answers if answer.record is None]
        try:
            matcher = Matcher(self.catalogue)
            changed = next((answer for answer in files if self._digests.of(answer.host_path) != answer.digest), None)
        except OSError as error:
            raise SandboxError(f"the leak scan could not read an answer: {error}", "try again") from error
        if changed:
            raise SandboxError(f"{changed.name} changed while the leak scan was reading it", "try again")
        return matcher
