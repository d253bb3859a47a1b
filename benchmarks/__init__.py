"""Speed and memory, each beside a real peer in the same run. `make bench` prints the table."""
