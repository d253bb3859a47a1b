#!/bin/sh
# An agent with no model, which edits the repository in place and runs its tests.
sed -i 's/\[0\], end)/[0], max(end, merged[-1][1]))/' intervals.py
python3 -B -m unittest discover --start-directory tests
