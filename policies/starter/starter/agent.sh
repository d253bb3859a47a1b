# Stands in for your agent. It starts in /workspace, and what it writes to output/ is kept.
total=0
while read -r number; do
    total=$((total + number))
done < task.txt
echo "$total" > output/total.txt
