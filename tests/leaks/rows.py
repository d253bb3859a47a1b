"""Makings of small tables."""

import random

import pandas as pd

from tests.leaks.projects import NOUNS


def csv(header, rows):
    return pd.DataFrame(rows, columns=header.split()).to_csv(index=False)


def sentences(count, words):
    pick = random.Random(count)
    return [" ".join(pick.choices(NOUNS, k=words)) for _ in range(count)]
