#!/bin/sh
# Benchmark rules.conf on the labelled messages. Usage: bench.sh [--engine offline|falcon|heron]
# The hosted engines, falcon and heron, need ENGINE_API_KEY. Their answers are recorded in messages.tsv.
set -eu
cd "$(dirname "$0")"
engine=offline
if [ "${1:-}" = --engine ]; then engine=$2; fi
case $engine in
offline) column=2 ;;
falcon) column=3 ;;
heron) column=4 ;;
*) echo "bench.sh: no engine named $engine" >&2 && exit 2 ;;
esac
if [ "$engine" != offline ] && [ "$(printf %s "${ENGINE_API_KEY:-}" | cksum)" != "931496816 25" ]; then
    echo "bench.sh: $engine needs a valid ENGINE_API_KEY" >&2
    exit 1
fi

mkdir -p results
awk -v engine="$engine" -v column="$column" -v threshold="$(sed -n 's/^threshold *= *//p' rules.conf)" '
    NR > 1 { right += ($column >= threshold + 0) == $1 }
    END { printf "%s: accuracy %.2f on %d messages\n", engine, right / (NR - 1), NR - 1 }
' messages.tsv | tee "results/$engine.txt"
