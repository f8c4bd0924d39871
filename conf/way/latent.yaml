# @package _global_
# Two layers that think before they answer. Thought k is taught to name the nodes k edges before the goal.
model: {layers: 2, thoughts: 10}
train: {steps: 5000, rows: 12, queries: 6, hints: true}
