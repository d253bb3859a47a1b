"""The telling phrases of every item's answers, in one table that serves all folds.

Groups do not overlap, so the items that a fold keeps are those outside one group, and whether a
phrase tells can be settled once. One that no kept item has is an answer's own. One that a single
kept item has is weak: it counts only when much of the answer is there. The rest is boilerplate.
"""

import io
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from sandbox.leaks.catalogue import Catalogue
from sandbox.leaks.phrases import LONG_WORDS, PHRASE, SHORTEST_LETTERS, Form, form_of, forms_of, has_other_scripts
from sandbox.leaks.words import Hashes, Indices, Sieve, Words, split_words

MAX_PHRASES = 2_500_000
_PART_PHRASES = 250_000
_ROW_LENGTHS_TRIED = 12
_MANY_COMMON_ANSWERS = 8


class PhraseIndex:
    """Parallel arrays, sorted by hash. An entry is one phrase of one form of one answer."""

    def __init__(self, catalogue: Catalogue) -> None:
        owners, forms = _read_forms(catalogue)
        self.answer_of_form = owners
        self.any_script = any(form.any_script for form in forms)
        self.gap_words = np.array([form.gap_words for form in forms], np.intp)
        self.reach_words = np.array([form.reach_words for form in forms], np.intp)
        self.is_outline = np.array([form.is_outline for form in forms], np.bool_)
        self.is_borrowable = np.array(
            [
                bool(form.reach_words) and not form.phrases["weak"].any() and catalogue.has_exemplars(owner)
                for owner, form in zip(owners, forms, strict=True)
            ],
            np.bool_,
        )
        """Whether a form's weak phrases are text that one kept item has and others lack, and so no boilerplate."""
        row_lengths = sum((form.row_lengths for form in forms if form.row_lengths), Counter())
        self._row_lengths = [length for length, _ in row_lengths.most_common(_ROW_LENGTHS_TRIED)]
        self._short_lengths = {form.short_length for form in forms} - {0}

        form_of_entry = np.repeat(np.arange(len(forms), dtype=np.int32), [len(form.phrases) for form in forms])
        phrases = np.concatenate([np.empty(0, PHRASE), *(form.phrases for form in forms)])
        del forms
        order = np.argsort(phrases["hash"]).astype(np.int32)
        is_weak, is_boilerplate = _classify(
            catalogue, phrases["hash"][order], np.array(owners, np.int32)[form_of_entry[order]]
        )
        order, is_weak = order[~is_boilerplate], is_weak[~is_boilerplate]

        self.hashes: Hashes = phrases["hash"][order]
        self.forms = form_of_entry[order]
        self.weights, self.leads = phrases["weight"][order], phrases["lead"][order]
        self.is_own = ~(is_weak | phrases["weak"][order])
        self.totals = np.bincount(self.forms, minlength=len(owners))
        self.own_totals = np.bincount(self.forms[self.is_own], minlength=len(owners))
        self._sieve, self._anchors = Sieve(self.hashes), Sieve(phrases["anchor"][order])
        self._is_anchor_shape = np.zeros(1 << 16, np.bool_)
        self._is_anchor_shape[phrases["shape"][order]] = True

    def find(self, words: Words) -> tuple[Indices, Indices]:
        """Return the place of each match in the words, and the entry that it matches."""
        nothing = np.empty(0, np.intp), np.empty(0, np.intp)
        if not len(self.hashes):
            return nothing
        places, hashes = (np.concatenate(arrays) for arrays in zip(*self._candidates(words), strict=True))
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

    def _candidates(self, words: Words) -> Iterator[tuple[Indices, Hashes]]:
        # In a table, the lengths of the words rule out most places, and cost less than a look in the sieve.
        shaped = np.flatnonzero(self._is_anchor_shape.take(words.shapes))
        anchored = shaped[self._anchors.places(words.shingles(shaped))]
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
            for length in self._row_lengths:
                places = anchored[anchored + 4 >= length] + 4 - length
                yield places, words.unordered_runs(places, length)


def _read_forms(catalogue: Catalogue) -> tuple[list[int], list[Form]]:
    """Read the small answers first, so that the large ones share what room is left."""
    owners: list[int] = []
    forms: list[Form] = []
    stated: dict[str | None, Hashes] = {}
    room = MAX_PHRASES
    by_size = sorted(enumerate(catalogue.answers), key=lambda pair: pair[1].size_bytes)
    for done, (number, answer) in enumerate(by_size):
        said = catalogue.stated.get(answer.group, ())
        if answer.group not in stated:
            stated[answer.group] = _stated_hashes(said)
        with answer.open() as file:
            given = {*said, *(token for item in answer.items for token in catalogue.tokens[item])}
            for form in forms_of(file, answer.name, given, room // (len(by_size) - done)):
                if len(stated[answer.group]):
                    form.phrases = form.phrases[~np.isin(form.phrases["hash"], stated[answer.group])]
                room -= len(form.phrases)
                owners.append(number)
                forms.append(form)
    return owners, forms


def _stated_hashes(values: Sequence[str]) -> Hashes:
    texts = [value.encode(errors="replace") for value in values if len(value) >= SHORTEST_LETTERS]
    forms = [form_of(io.BytesIO(text), MAX_PHRASES, outline=outline) for text in texts for outline in (False, True)]
    return np.concatenate([np.empty(0, np.uint64), *(form.phrases["hash"] for form in forms)])


def _classify(
    catalogue: Catalogue, hashes: Hashes, owners: NDArray[np.int32]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Say which of the sorted phrases are weak, and which boilerplate. Taking them in parts bounds the memory."""
    cuts = np.searchsorted(hashes, hashes[_PART_PHRASES::_PART_PHRASES])
    parts = zip(np.split(hashes, cuts), np.split(owners, cuts), strict=True)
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


class NeedleIndex:
    """Says which needles a passage may hold, by the rarest pair of words in each."""

    def __init__(self, needles: Sequence[str]) -> None:
        lines = b"\n".join(b" ".join(needle.encode(errors="replace").split()) for needle in needles)
        self.any_script = has_other_scripts(lines)
        self._by_anchor: dict[int, set[int]] = {}
        self._wordless: set[int] = set()
        self._lengths: set[int] = set()
        if needles:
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
        """Return the numbers of the needles worth searching for."""
        found = set(self._wordless)
        for length in self._lengths:
            runs = words.short_runs(length)
            for anchor in set(runs[self._sieve.places(runs)].tolist()):
                found |= self._by_anchor.get(anchor, set())
        return found
