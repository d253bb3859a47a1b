# Prints one JSON object of metrics. The agent's files are in output/, read-only.
if [ "$(cat output/total.txt)" = "$(cat expected.txt)" ]; then
    echo '{"correct": 1}'
else
    echo '{"correct": 0}'
fi
