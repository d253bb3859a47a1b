"""The quick ways of hashing words must agree with the plain ones, or an answer and its copy would differ."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sandbox.leaks.words import split_words

TEXTS = st.text("aB7 ,\n\r", max_size=300).map(str.encode)


def total(hashes):
    return sum(hashes.tolist()) % 2**64


@given(TEXTS, st.integers(1, 6))
def test_a_run_has_one_hash_however_many_are_asked_for(text, length):
    words = split_words(text + b" word" * 120, any_script=False)
    places = np.arange(len(words) - length + 1)
    expected = [total(words.hashes[place : place + length]) for place in places]
    assert words.unordered_runs(places, length).tolist() == expected
    assert words.unordered_runs(places[:1], length).tolist() == expected[:1]


@given(TEXTS)
def test_each_line_with_words_is_hashed_as_it_would_be_alone(text):
    alone = [split_words(line, any_script=False) for line in text.splitlines()]
    hashes = split_words(text, any_script=False).unordered_lines()[2]
    assert hashes.tolist() == [total(words.hashes) for words in alone if len(words)]


@given(st.lists(st.integers(1, 300), min_size=4, max_size=4), TEXTS, TEXTS)
def test_a_shape_does_not_depend_on_the_words_around_it(lengths, before, after):
    phrase = b" ".join(b"x" * length for length in lengths)
    shapes = split_words(b" ".join([before, phrase, after]), any_script=False).shapes
    assert shapes[len(split_words(before, any_script=False))] == split_words(phrase, any_script=False).shapes[0]
