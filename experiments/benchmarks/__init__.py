"""Speed and memory. Each writes a table to experiments/results/."""
