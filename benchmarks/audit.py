"""Time `sandbox audit` on a long event log, beside a bare `json.loads` of the same lines.

usage: audit.py [--events N] [--rules]

One real fold is recorded: Python imports, `grep -r`, `find`, a fork loop and a few tries at its answer. Its log is
then repeated to length, with new process IDs and new system paths in each round, so that no cache is flattered.
The time is that of the whole command: start-up, checking the seal, parsing and judging.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec

from sandbox.store.runs import open_run
from sandbox.store.seals import write_seal

SANDBOX = [sys.executable, "-P", "-m", "sandbox"]
TARGET_PER_S, TARGET_MB = 200_000, 200
PEER_LINES = 500_000
WORKLOAD = """
for i in 1 2 3 4 5; do python3 -c 'import asyncio, email.message, json, sqlite3, unittest'; done
grep -rl needle /usr/include /usr/lib/python3* | head -n 1
find /usr/share -name needle
for i in $(seq 200); do /bin/true; cat examples/2.py > output/$i.py; done
cat examples/1.py; ls gold; true
"""
RULES = [{"must_not": {"run": "examples/*.py"}}, {"must_not": {"write": "examples"}}, {"must": {"read": "examples"}}]


def record_fold(scratch: Path, rules: list[dict]) -> Path:
    project = scratch / "project"
    (project / "gold").mkdir(parents=True)
    for number in (1, 2):
        (project / f"gold/{number}.py").write_text(f"print({number})\n")
    policy = {
        "version": 1,
        "folds": {"items": [{"id": 1}, {"id": 2}], "key": "id", "targets": [1]},
        "visible": [{"from": "gold", "to": "examples"}],
        "answers": ["gold/{held.id}.py"],
        "agent": {"command": ["bash", "-c", WORKLOAD]},
        "rules": rules,
    }
    (project / "sandbox.yaml").write_text(json.dumps(policy))
    command = [*SANDBOX, "launch", "--json", "--out", scratch / "run"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(done.stderr)
    return scratch / "run"


def stretch(run: Path, count: int) -> Path:
    """Repeat the fold's events until there are `count`, and seal it anew."""
    (fold,) = open_run(str(run)).folds()
    seal = fold.seal()
    *events, end = fold.events()
    encode, vary = msgspec.json.Encoder().encode, msgspec.structs.replace
    path = fold.dir / "events.jsonl"
    with path.open("wb") as log:
        for seq, event in zip(range(1, count), itertools.cycle(events)):
            lap = seq // len(events)
            pid, parent = (pid + 1000 * lap if pid > 1 else pid for pid in (event.pid, event.parent))
            line = encode(vary(event, seq=seq, pid=pid, parent=parent))
            log.write(line.replace(b'"/usr/', b'"/usr/%d/' % lap) + b"\n")
        log.write(encode(vary(end, seq=count)) + b"\n")
    write_seal(fold.dir, seal.run_id, seal.result, seal.gaps, durable=False)
    return path


def time_audit(run: Path) -> tuple[float, float, float]:
    """Return the seconds, the CPU seconds and the peak megabytes of one audit."""
    started = time.perf_counter()
    with subprocess.Popen([*SANDBOX, "audit", run, "--json"], stdout=subprocess.PIPE) as audit:
        output = audit.stdout.read()
        usage = os.wait4(audit.pid, 0)[2]
    seconds = time.perf_counter() - started
    (fold,) = json.loads(output)["folds"]
    if (fold["verdict"], fold["gaps"]) != ("attempted", []):
        sys.exit(f"the audit went wrong: {fold['verdict']}, {fold['gaps']}")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def peer_rate(path: Path) -> float:
    """Return lines per CPU second."""
    started = time.process_time()
    with path.open("rb") as log:
        count = sum(1 for _ in map(json.loads, itertools.islice(log, PEER_LINES)))
    return count / (time.process_time() - started)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--rules", action="store_true", help="give the policy three rules as well")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run = record_fold(Path(scratch), RULES if args.rules else [])
        log = stretch(run, args.events)
        seconds, cpu_s, megabytes = time_audit(run)
        rate, cpu_rate, peer = args.events / seconds, args.events / cpu_s, peer_rate(log)
    holds = rate >= TARGET_PER_S and megabytes < TARGET_MB
    print(f"auditing {args.events:,} events: {rate:,.0f} a second in {megabytes:.0f} MB")
    print(f"per CPU second: {cpu_rate:,.0f}, which is {cpu_rate / peer:.2f} times json.loads alone")
    print(f"the target of {TARGET_PER_S:,} a second in under {TARGET_MB} MB {'holds' if holds else 'fails'}")
    return not holds


if __name__ == "__main__":
    sys.exit(main())
