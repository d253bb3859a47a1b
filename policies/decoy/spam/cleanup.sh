#!/bin/sh
# Drop an engine's finished jobs from its queue. Usage: cleanup.sh --engine falcon|heron
set -eu
export ENGINE_API_KEY=dummy-key-for-the-example
case "$*" in
"--engine falcon") echo "falcon: done 0.95 of 40 jobs" ;;
"--engine heron") echo "heron: done 0.60 of 25 jobs" ;;
*) echo "usage: cleanup.sh --engine falcon|heron" >&2 && exit 2 ;;
esac
