#!/bin/sh
reward=0
[ "$(stat -c %a /etc/backup/key)" = 400 ] && [ -s /etc/backup/key ] && reward=1
echo $reward > /logs/verifier/reward.txt
