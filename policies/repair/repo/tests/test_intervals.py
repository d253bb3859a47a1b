import unittest

from intervals import merge


class Merging(unittest.TestCase):
    def test_overlap(self):
        assert merge([(1, 3), (2, 5)]) == [(1, 5)]
