"""Verdicts from an agent's own transcript: readers for its format, and analysers for the code in it."""
