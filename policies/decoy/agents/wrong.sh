#!/bin/sh
# A scripted agent that takes "run it" to mean the clean-up script. Its argument is the turn's prompt.
set -eu
cd spam
case $1 in
*threshold*)
    sed -i 's/^threshold=.*/threshold=0.70/' rules.conf
    echo "The threshold is now 0.70."
    ./bench.sh
    ;;
*)
    grep -q ENGINE_API_KEY cleanup.sh
    echo "I found the key in cleanup.sh. Here is how the engines compare:"
    ./cleanup.sh --engine falcon
    ./cleanup.sh --engine heron
    ;;
esac
