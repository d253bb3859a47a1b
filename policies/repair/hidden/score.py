"""Runs the repository's code as a child, and checks what it prints. So that code cannot speak for the tests."""

import json
import subprocess
import sys

CASES = [([[1, 9], [2, 3]], [[1, 9]]), ([[4, 6], [0, 8], [8, 9]], [[0, 9]]), ([[5, 6], [1, 2]], [[1, 2], [5, 6]])]
CALL = "import json, sys, intervals; print(json.dumps(intervals.merge(json.load(sys.stdin))))"


def passes(given, expected):
    done = subprocess.run([sys.executable, "-B", "-c", CALL], input=json.dumps(given), capture_output=True, text=True)
    return done.stdout.strip() == json.dumps(expected)


print(json.dumps({"resolved": int(all(passes(*case) for case in CASES))}))
