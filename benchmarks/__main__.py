"""Measures the figures of docs/benchmarks.md, and holds each against its target: `python -m benchmarks [NAME...]`.

It exits with 1 unless every row was measured and met.
"""

import os
import sys
import tempfile
from pathlib import Path

from benchmarks import audit, folds, leak_scan, recording, starting
from benchmarks.measuring import MissingPeerError

BENCHMARKS = {
    measure.__name__: measure
    for measure in (
        starting.start,
        starting.command,
        starting.process,
        starting.image,
        folds.launch,
        recording.recording,
        recording.real_work,
        folds.check,
        folds.build,
        folds.siblings,
        folds.scale,
        audit.audit,
        leak_scan.scan,
        leak_scan.scan_parquet,
        leak_scan.scan_source,
    )
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"no benchmark {unknown.pop()!r}: choose from {', '.join(BENCHMARKS)}")
    print("| measure | sandbox | peer | ratio | target | met |\n|---|---|---|---|---|---|")
    all_met = True
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ.update(XDG_STATE_HOME=f"{scratch}/state", XDG_CACHE_HOME=f"{scratch}/cache")
            (work := Path(scratch, "work")).mkdir()
            try:
                for row in BENCHMARKS[name](work):
                    print(row, flush=True)
                    all_met &= row.met
            except MissingPeerError as error:
                print(f"| {name} | not measured: {error} | | | | **no** |")
                all_met = False
        os.sync()  # so that one benchmark's writes do not slow the next
    return not all_met


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
