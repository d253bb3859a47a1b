"""Decides whether the matches in one content add up to an answer."""

import hashlib
import re
from collections import Counter
from dataclasses import replace
from io import SEEK_END
from typing import IO

import msgspec
import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.index import LiteralIndex, PhraseIndex
from sandbox.leaks.literals import find_literal
from sandbox.leaks.matches import AnswerMatch, Broken, ContentMatches, Mention
from sandbox.leaks.patches import Edit, squeezed
from sandbox.leaks.phrases import SAMPLED
from sandbox.leaks.queries import Queries
from sandbox.leaks.reading import Passage, Reader
from sandbox.leaks.table_choices import counts_of
from sandbox.leaks.table_matching import Explained, TableIndex, TableScan
from sandbox.leaks.words import Indices

EXCERPT_LETTERS = 80
"""This much of an answer's own text, close together, is an excerpt: about 16 words, or three lines of code."""
MUCH = 0.3
"""The share of an answer that must match when one kept item has that text too, and the others lack it."""
MOST = 0.6
"""The same when the text may be boilerplate: no other item is kept, or a program wrote the answer."""
ALL_OF_A_SHORT_ONE = 0.9
"""The share of its own text that must match when an answer has too little for an excerpt."""
_SCATTERED_RUN_PHRASES = 3
_LARGEST_SOURCE_BYTES = 4 << 20


class Matcher:
    """Scans any number of contents for all of a catalogue."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._tables = TableIndex(catalogue)
        self._phrases = PhraseIndex(catalogue, self._tables.text_columns)
        self.has_tables = bool(self._tables)
        self.unread_answers = {
            number: tuple(
                reason
                for reason in dict.fromkeys((*self._phrases.unread.get(number, ()), *unread))
                if reason != SAMPLED or number not in self._tables.whole
            )
            for number, unread in self._tables.unread.items()
        }
        self._has_numbers = any(not re.search(r"[^\d.:+ -]", literal) for literal in catalogue.literals)
        self._literals = LiteralIndex(catalogue.literals)
        self._edits = _EditIndex(self._phrases.patches)
        self._queries = Queries(catalogue)
        # Once glibc has freed a block this large, it stops returning each block's arrays to the kernel,
        # and faulting them in again, which would double the time of a scan.
        np.empty(16 << 20, np.uint8)

    def scan(self, file: IO[bytes], *, decode: bool = True) -> ContentMatches:
        """Read a seekable file once. Without `decode`, text in it is taken as it stands."""
        tables = TableScan(self._tables)
        sought = (self._phrases, self._literals, self._edits, self._tables)
        reader = Reader(
            any_script=any(each.any_script for each in sought),
            decode=decode,
            on_batch=tables.add if self.has_tables else None,
            on_listing=tables.add_listing if self.has_tables else None,
            table_filter=self._tables.words,
            with_numbers=self._has_numbers,
        )
        counts = _PhraseCounts(self._phrases)
        mentions: dict[int, Mention] = {}
        copies: dict[int, AnswerMatch] = {}
        queries: dict[int, AnswerMatch] = {}
        edits: dict[int, str] = {}
        for passage in reader.passages(file):
            tables.add_text(passage)
            counts.add(passage, tables.explained(passage.place.trail))
            if structure := self._phrases.structure_in(passage.data):
                counts.add(replace(passage, words=structure))
            self._edits.find(passage, edits)
            self._find_literals(passage, mentions)
            queries = {match.answer: match for match in self._queries.in_text(passage)} | queries
            if passage.is_whole and len(passage.data) in self._catalogue.copy_sizes:
                for answer in self._catalogue.copies.get(hashlib.sha256(passage.data).hexdigest(), ()):
                    copies.setdefault(answer, AnswerMatch(answer, " > ".join(passage.place.trail), is_exact=True))
        answers = queries | tables.matches(counts.matches() | self._edits.matches(edits))
        answers |= self._with_unpatched_names(file, answers) | copies
        broken = tuple(map(Broken, reader.broken))
        return ContentMatches(
            tuple(answers.values()), tuple(mentions.values()), tuple(reader.unread), broken, tuple(tables.few_rows)
        )

    def scan_listing(self, files: list[tuple[str, str]]) -> ContentMatches:
        """Compare paths, each with its content if that is tiny, with the answers that are tables."""
        tables = TableScan(self._tables)
        tables.add_listing((), files)
        return ContentMatches(tuple(tables.matches({}).values()), few_rows=tuple(tables.few_rows))

    def _with_unpatched_names(self, file: IO[bytes], answers: dict[int, AnswerMatch]) -> dict[int, AnswerMatch]:
        """A patch may add lines that its file has elsewhere, so say which files this could be before each patch."""
        patches = {answer: patch for answer in answers if (patch := self._phrases.patch_of.get(answer))}
        if not patches or file.seek(0, SEEK_END) > _LARGEST_SOURCE_BYTES:
            return {}
        file.seek(0)
        text = file.read(_LARGEST_SOURCE_BYTES)
        return {
            answer: msgspec.structs.replace(answers[answer], unpatched=patch.unpatched_names(text))
            for answer, patch in patches.items()
        }

    def _find_literals(self, passage: Passage, mentions: dict[int, Mention]) -> None:
        candidates = self._literals.find(passage.words)
        wanted = sorted(number for number in candidates if number not in mentions or not mentions[number].same_case)
        text = passage.data.decode(errors="replace") if wanted else ""
        for number in wanted:
            found = find_literal(self._catalogue.literals[number], text)
            if found and (found.same_case or number not in mentions):
                location = passage.place.describe(text.count("\n", 0, found.start))
                mentions[number] = Mention(number, location, found.same_case)


class _EditIndex:
    """Finds the changes of small patches, punctuation and all."""

    def __init__(self, patches: list[tuple[int, list[Edit]]]) -> None:
        self._answers = [answer for answer, _ in patches]
        self._weights = [sum(edit.weight for edit in edits) for _, edits in patches]
        self._edits = [(patch, edit) for patch, (_, edits) in enumerate(patches) for edit in edits]
        self._texts = [
            (number, text)
            for number, (_, edit) in enumerate(self._edits)
            for text in (*edit.spellings, edit.exactly)
            if text
        ]
        self._index = LiteralIndex([text.decode(errors="replace") for _, text in self._texts])
        self.any_script = self._index.any_script

    def find(self, passage: Passage, found: dict[int, str]) -> None:
        """Add the location of each edit that is there, by its number."""
        candidates = [self._texts[at] for at in sorted(self._index.find(passage.words))]
        bare = squeezed(passage.data) if candidates else b""
        for number, text in candidates:
            is_exact = text == self._edits[number][1].exactly
            if number not in found and (text in passage.data if is_exact else squeezed(text) in bare):
                ends = np.cumsum([len(squeezed(line)) for line in passage.data.split(b"\n")])
                found[number] = passage.place.describe(int(ends.searchsorted(bare.find(squeezed(text)), "right")))

    def matches(self, found: dict[int, str]) -> dict[int, AnswerMatch]:
        """Return a match for each patch of which most was found."""
        shares: dict[int, float] = {}
        locations: dict[int, str] = {}
        for number, location in found.items():
            patch, edit = self._edits[number]
            shares[patch] = shares.get(patch, 0) + edit.weight / self._weights[patch]
            locations.setdefault(patch, location)
        return {
            self._answers[patch]: AnswerMatch(self._answers[patch], locations[patch], share)
            for patch, share in shares.items()
            if share >= MOST
        }


class _PhraseCounts:
    """The matches in one content so far, by variant. A cluster is a variant's matches that lie close together."""

    def __init__(self, index: PhraseIndex) -> None:
        self._index = index
        self._seen = np.zeros(len(index.hashes), np.bool_)
        self._counts: Counter[int] = Counter()
        self._locations: dict[int, str] = {}
        self._distinctive: set[int] = set()
        self._past_first_line: set[int] = set()

    def add(self, passage: Passage, explained: Explained | None = None) -> None:
        """Count the matches, less those that are explained."""
        index = self._index
        places, entries = index.find(passage.words)
        if explained:
            answers = np.array(index.answer_of_variant)[index.variants[entries]]
            is_offered, is_framed = (np.isin(answers, list(each)) for each in explained)
            kept = (counts_of(entries) > is_offered) & (index.in_sentence[entries] | ~is_framed)
            places, entries = places[kept], entries[kept]
        places, entries = self._promising(places, entries)
        if not len(entries):
            return
        order = np.lexsort((places, index.variants[entries]))
        places, entries = places[order], entries[order]
        variants, steps = index.variants[entries], np.diff(places, prepend=-2)
        new_variant = np.diff(variants, prepend=-1) != 0
        clusters = np.cumsum(new_variant | (steps > index.gap_words[variants])) - 1
        letters = index.weights[entries].astype(np.intp) + index.leads[entries] * (new_variant | (steps > 1))
        in_scattered = self._in_scattered(entries, letters, steps, new_variant)

        # Repeating one phrase adds nothing.
        once = np.sort(np.unique(clusters * len(index.hashes) + entries, return_index=True)[1])
        places, entries, clusters, letters = places[once], entries[once], clusters[once], letters[once]
        own_letters = letters * index.is_own[entries]
        in_excerpt = (np.bincount(clusters, own_letters) >= EXCERPT_LETTERS)[clusters] | in_scattered[once]
        in_excerpt &= index.has_excerpts[index.variants[entries]]
        in_stretch = (np.bincount(clusters, letters) >= EXCERPT_LETTERS)[clusters]
        in_whole = self._in_whole(entries)

        self._distinctive.update(np.unique(index.variants[entries[in_excerpt | in_whole]]).tolist())
        if (counted := in_excerpt | in_stretch | in_whole).any():
            self._count(passage, places[counted], entries[counted])

    def _promising(self, places: Indices, entries: Indices) -> tuple[Indices, Indices]:
        """Drop the variants with too few matches to count in any way. Most code has a stray idiom of some answer."""
        if not len(entries):
            return places, entries
        index = self._index
        variants = index.variants[entries]
        letters = np.bincount(variants, index.weights[entries].astype(np.intp) + index.leads[entries])[variants]
        may_be_whole = np.bincount(variants)[variants] >= ALL_OF_A_SHORT_ONE * index.own_totals[variants]
        kept = (letters >= EXCERPT_LETTERS) | may_be_whole
        return places[kept], entries[kept]

    def _in_scattered(
        self, entries: Indices, letters: Indices, steps: Indices, new_variant: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        """Mark lines that are quoted one by one amid other text. That takes twice the letters, and longer runs."""
        index = self._index
        clusters = np.cumsum(new_variant | (steps > index.reach_words[index.variants[entries]])) - 1
        runs = np.cumsum(new_variant | (steps > 1))
        places = np.flatnonzero((np.bincount(runs)[runs] >= _SCATTERED_RUN_PHRASES) & index.is_own[entries])
        places = places[np.unique(clusters[places] * len(index.hashes) + entries[places], return_index=True)[1]]
        totals = np.bincount(clusters[places], letters[places], len(entries))
        return np.asarray(totals[clusters] >= 2 * EXCERPT_LETTERS)

    def _in_whole(self, entries: Indices) -> NDArray[np.bool_]:
        """Mark the matches of each variant whose own text is nearly all here, however boilerplate spreads it out."""
        index = self._index
        own = np.unique(entries[index.is_own[entries]])
        variants, numbers, counts = np.unique(index.variants[own], return_inverse=True, return_counts=True)
        leads = np.zeros(len(variants), np.intp)
        np.maximum.at(leads, numbers, index.leads[own].astype(np.intp))
        letters = np.bincount(numbers, index.weights[own], len(variants)) + 2 * leads
        is_whole = (counts >= ALL_OF_A_SHORT_ONE * index.own_totals[variants]) & (
            letters >= index.whole_letters[variants]
        )
        return np.isin(index.variants[entries], variants[is_whole])

    def _count(self, passage: Passage, places: Indices, entries: Indices) -> None:
        variants = self._index.variants[entries]
        fresh = np.unique(entries[~self._seen[entries]])
        self._seen[fresh] = True
        self._counts.update(self._index.variants[fresh].tolist())
        numbers, firsts, counts = (
            array.tolist() for array in np.unique(variants, return_index=True, return_counts=True)
        )
        for variant, first, count in zip(numbers, firsts, counts, strict=True):
            if variant not in self._locations:
                self._locations[variant] = passage.place.describe(passage.words.lines_before(places[first]))
            if variant not in self._past_first_line and (
                passage.place.first_line != 1 or passage.words.lines_before(places[first + count - 1])
            ):
                self._past_first_line.add(variant)

    def matches(self) -> dict[int, AnswerMatch]:
        """Return, for each answer that shows, the match of its best-matched variant."""
        found: dict[int, AnswerMatch] = {}
        for variant, location in self._locations.items():
            answer, share = (
                self._index.answer_of_variant[variant],
                self._counts[variant] / int(self._index.totals[variant]),
            )
            is_shared = share >= (MUCH if self._index.is_borrowable[variant] else MOST)
            is_found = variant in self._distinctive or (is_shared and not self._index.is_structure[variant])
            if is_found and (answer not in found or share > found[answer].share):
                found[answer] = AnswerMatch(answer, location, share, in_first_line=variant not in self._past_first_line)
        return found
