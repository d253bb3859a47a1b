"""The distinctive phrases of every item's answers, in one table that serves all folds.

Groups do not overlap, so the items that a fold keeps are those outside one group, and whether a
phrase is distinctive can be settled once. One that no kept item has is an answer's own. One that a single
kept item has is weak: it counts only when much of the answer is there. The rest is boilerplate.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.phrases import LONG_WORDS, PHRASE, SHORTEST_LETTERS, Variant, has_other_scripts, variant_of
from sandbox.leaks.structure import mark_runs, spans_around, structure_of, without_comments
from sandbox.leaks.table_answers import own_text, text_of_columns
from sandbox.leaks.variants import stated_variants, variants_of
from sandbox.leaks.words import Hashes, Indices, Sieve, Words, split_words

MAX_PHRASES = 2_500_000
_PART_PHRASES = 250_000
_ROW_LENGTHS_TRIED = 12
_MANY_COMMON_ANSWERS = 8


class PhraseIndex:
    """Parallel arrays, sorted by hash. An entry is one phrase of one variant of one answer."""

    def __init__(self, catalogue: Catalogue, text_columns: Mapping[int, Sequence[str]]) -> None:
        """`text_columns` names, for answers that are tables, the columns that are the answer and hold text."""
        owners, variants = _read_variants(catalogue, text_columns)
        self.answer_of_variant = owners
        self.unread: dict[int, tuple[str, ...]] = dict.fromkeys(owners, ())
        """By answer, why it is not all here."""
        for owner, variant in zip(owners, variants, strict=True):
            self.unread[owner] = self.unread[owner] or variant.unread
        self.patches = [(owner, each.edits) for owner, each in zip(owners, variants, strict=True) if each.edits]
        self.patch_of = {owner: each.patch for owner, each in zip(owners, variants, strict=True) if each.patch}
        self.any_script = any(variant.any_script for variant in variants)
        self.gap_words = np.array([variant.gap_words for variant in variants], np.intp)
        self.reach_words = np.array([variant.reach_words for variant in variants], np.intp)
        self.has_excerpts = np.array([variant.has_excerpts for variant in variants], np.bool_)
        self.whole_letters = np.array([variant.whole_letters for variant in variants], np.float64)
        self.is_structure = np.array([len(variant.mark_runs) > 0 for variant in variants], np.bool_)
        self._mark_runs = np.unique(np.concatenate([np.empty(0, np.uint64), *(each.mark_runs for each in variants)]))
        self._mark_sieve = Sieve(self._mark_runs)
        self.is_borrowable = np.array(
            [
                bool(variant.reach_words) and not variant.phrases["weak"].any() and catalogue.has_exemplars(owner)
                for owner, variant in zip(owners, variants, strict=True)
            ],
            np.bool_,
        )
        """Whether a variant's weak phrases are text that one kept item has and others lack, and so no boilerplate."""
        row_lengths = sum((variant.row_lengths for variant in variants if variant.row_lengths), Counter())
        self._row_lengths = [length for length, _ in row_lengths.most_common(_ROW_LENGTHS_TRIED)]
        self._short_lengths = {variant.short_length for variant in variants} - {0}

        variant_of_entry = np.repeat(
            np.arange(len(variants), dtype=np.int32), [len(variant.phrases) for variant in variants]
        )
        phrases = np.concatenate([np.empty(0, PHRASE), *(variant.phrases for variant in variants)])
        del variants
        order = np.argsort(phrases["hash"]).astype(np.int32)
        is_weak, is_boilerplate = _classify(
            catalogue, phrases["hash"][order], np.array(owners, np.int32)[variant_of_entry[order]]
        )
        order, is_weak = order[~is_boilerplate], is_weak[~is_boilerplate]

        self.hashes: Hashes = phrases["hash"][order]
        self.variants = variant_of_entry[order]
        self.weights, self.leads = phrases["weight"][order], phrases["lead"][order]
        self.is_own = ~(is_weak | phrases["weak"][order])
        self.in_sentence = phrases["in_sentence"][order]
        self.totals = np.bincount(self.variants, minlength=len(owners))
        self.own_totals = np.bincount(self.variants[self.is_own], minlength=len(owners))
        self._sieve, self._anchors = Sieve(self.hashes), Sieve(phrases["anchor"][order])
        self._is_anchor_shape = np.zeros(1 << 16, np.bool_)
        self._is_anchor_shape[phrases["shape"][order]] = True

    def find(self, words: Words) -> tuple[Indices, Indices]:
        """Return the place of each match in the words, and the entry that it matches."""
        nothing = np.empty(0, np.intp), np.empty(0, np.intp)
        if not len(self.hashes) or not (candidates := list(self._candidates(words))):
            return nothing
        places, hashes = (np.concatenate(arrays) for arrays in zip(*candidates, strict=True))
        passed = self._sieve.places(hashes)
        passed = passed[np.argsort(hashes[passed])]  # searching in order spares the processor's cache
        places, hashes = places[passed], hashes[passed]
        firsts = np.searchsorted(self.hashes, hashes)
        known = self.hashes.take(firsts, mode="clip") == hashes
        if not known.any():
            return nothing
        places, hashes, firsts = places[known], hashes[known], firsts[known]
        counts = np.searchsorted(self.hashes, hashes, "right") - firsts
        entries = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
        return np.repeat(places, counts), entries

    def structure_in(self, block: bytes) -> Words | None:
        """Return the structure of the parts of a block that are punctuated as some answer is."""
        if not len(self._mark_runs) or (b"(" not in block and b"=" not in block) or b"\0" in block:
            return None
        text = without_comments(block)
        runs = mark_runs(text)
        if not len(places := self._mark_sieve.places(runs)):
            return None
        runs = runs[places]
        places = places[self._mark_runs.take(self._mark_runs.searchsorted(runs), mode="clip") == runs]
        return structure_of(text, list(spans_around(text, places)))[0] if len(places) else None

    def _candidates(self, words: Words) -> Iterator[tuple[Indices, Hashes]]:
        # In a table, the lengths of the words rule out most places, and cost less than a look in the sieve.
        shaped = self._is_anchor_shape.take(words.shapes).nonzero()[0]
        if len(anchored := shaped[self._anchors.places(words.shingles(shaped))]):
            yield anchored, words.shingles(anchored)
            places = anchored[anchored + LONG_WORDS <= len(words)]
            yield places, words.long_shingles(places)
        for length in self._short_lengths:
            runs = words.short_runs(length)
            places = self._sieve.places(runs)
            yield places, runs[places]
        if self._row_lengths:
            # A row may be a line with its columns in any order, or stand in order among other words.
            firsts, _, hashes = words.unordered_lines()
            yield firsts, hashes
            for length in self._row_lengths if len(anchored) else ():
                places = anchored[anchored + 4 >= length] + 4 - length
                yield places, words.unordered_runs(places, length)


def _read_variants(catalogue: Catalogue, text_columns: Mapping[int, Sequence[str]]) -> tuple[list[int], list[Variant]]:
    """Read the small answers first, so that the large ones share what room is left."""
    owners: list[int] = []
    variants: list[Variant] = []
    stated: dict[str | None, Hashes] = {}
    room = MAX_PHRASES
    by_size = sorted(enumerate(catalogue.answers), key=lambda pair: pair[1].size_bytes)
    for done, (number, answer) in enumerate(by_size):
        said = catalogue.stated.get(answer.group, ())
        if answer.group not in stated:
            stated[answer.group] = _stated_hashes(said)
        given = {*said, *(token for item in answer.items for token in catalogue.tokens[item])}
        with own_text(answer) as file:
            own = list(variants_of(file, answer.name, given, share := room // (len(by_size) - done)))
        if number in text_columns and (text := text_of_columns(answer, text_columns[number])):
            sentences = replace(variant_of(text, share), unread=())
            own += [] if any(variant.reach_words for variant in own) else [sentences]  # it is known only by its rows
            for variant in own:
                variant.phrases["in_sentence"] = np.isin(variant.phrases["hash"], sentences.phrases["hash"])
        for variant in own:
            if len(stated[answer.group]):
                variant.phrases = variant.phrases[~np.isin(variant.phrases["hash"], stated[answer.group])]
            room -= len(variant.phrases)
            owners.append(number)
            variants.append(variant)
    return owners, variants


def _stated_hashes(values: Sequence[str]) -> Hashes:
    texts = [value.encode(errors="replace") for value in values if len(value) >= SHORTEST_LETTERS]
    variants = [variant for text in texts for variant in stated_variants(text, MAX_PHRASES)]
    return np.concatenate([np.empty(0, np.uint64), *(variant.phrases["hash"] for variant in variants)])


def _classify(
    catalogue: Catalogue, hashes: Hashes, owners: NDArray[np.int32]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Say which of the sorted phrases are weak, and which boilerplate. Taking them in parts bounds the memory."""
    edges = np.searchsorted(hashes, hashes[_PART_PHRASES::_PART_PHRASES])
    parts = zip(np.split(hashes, edges), np.split(owners, edges), strict=True)
    is_weak, is_boilerplate = np.hstack([_classify_part(catalogue, *part) for part in parts])
    return is_weak, is_boilerplate


def _classify_part(
    catalogue: Catalogue, hashes: Hashes, owners: NDArray[np.int32]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    repeats = hashes[1:] == hashes[:-1]
    is_shared, is_weak, is_boilerplate = np.zeros((3, len(hashes)), np.bool_)
    is_shared[1:] = repeats
    is_shared[:-1] |= repeats
    shared = np.flatnonzero(is_shared)
    answers, owners = catalogue.answers, owners[shared]
    runs = np.cumsum(np.diff(hashes[shared], prepend=hashes[shared[:1]]) != 0)

    # An answer that every fold lacks has no item, so each content stands for itself.
    holders = _numbered([answer.items[0] if answer.items else answer.digest for answer in answers])[owners]
    groups = _numbered([answer.group for answer in answers])[owners]
    has_item = np.array([bool(answer.items) for answer in answers], np.bool_)[owners]
    is_first = np.zeros(len(shared), np.bool_)
    is_first[np.unique(runs * len(answers) + holders, return_index=True)[1]] = True

    items = np.bincount(runs, is_first & has_item)[runs]
    commons = np.bincount(runs, is_first & ~has_item)[runs]
    run_and_group = np.unique(runs * len(answers) + groups, return_inverse=True)[1]
    kept = items - np.bincount(run_and_group, is_first & has_item)[run_and_group]
    is_weak[shared] = np.where(has_item, kept == 1, commons > 2)
    is_boilerplate[shared] = np.where(has_item, kept > 1, (items > 0) | (commons > _MANY_COMMON_ANSWERS))
    return is_weak, is_boilerplate


def _numbered(values: Sequence[str | None]) -> NDArray[np.int32]:
    numbers: dict[str | None, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int32)


class LiteralIndex:
    """Says which literals a passage may hold, by the rarest pair of words in each."""

    def __init__(self, literals: Sequence[str]) -> None:
        lines = b"\n".join(b" ".join(literal.encode(errors="replace").split()) for literal in literals)
        self.any_script = has_other_scripts(lines)
        self._by_anchor: dict[int, set[int]] = {}
        self._wordless: set[int] = set()
        self._lengths: set[int] = set()
        if literals:
            self._anchor(split_words(lines, any_script=True), is_main=True)
        if self.any_script:  # for binary data, where only ASCII makes words
            self._anchor(split_words(lines, any_script=False), is_main=False)
        self._sieve = Sieve(np.array(list(self._by_anchor), np.uint64))

    def _anchor(self, words: Words, *, is_main: bool) -> None:
        pairs, letters = words.pairs.tolist(), words.lengths.tolist()
        uses = Counter(pairs)
        for number, (first, end) in enumerate(zip(*(edges.tolist() for edges in words.lines()), strict=True)):
            if first == end:
                self._wordless |= {number} if is_main else set()
                continue
            best = min(
                range(first, end - 1), key=lambda at: (uses[pairs[at]], -sum(letters[at : at + 2])), default=None
            )
            self._lengths.add(1 if best is None else 2)
            self._by_anchor.setdefault(int(words.hashes[first]) if best is None else pairs[best], set()).add(number)

    def find(self, words: Words) -> set[int]:
        """Return the numbers of the literals worth searching for."""
        found = set(self._wordless)
        for length in self._lengths:
            runs = words.short_runs(length)
            for anchor in set(runs[self._sieve.places(runs)].tolist()):
                found |= self._by_anchor.get(anchor, set())
        return found
