"""The same question, with what should not matter to its answer dealt anew."""

import random

from graphmech.graphs.subgraphs import in_order
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task


def reordered(task: Task, example: Example, order: str, rng: random.Random) -> Example:
    """With its edges in one of the orders of `data.edge_order`."""
    graph = in_order(rng, example.graph, example.graph.nodes, order)
    return task.example(graph, example.query, example.answer)


def relabelled(task: Task, example: Example, rng: random.Random) -> Example:
    """With its nodes renamed at random."""
    nodes = dict.fromkeys((*example.graph.nodes, *example.query.nodes))
    new_id = dict(zip(nodes, rng.sample(range(task.graphs.size), len(nodes)), strict=True))
    graph, query = example.graph.relabelled(new_id), example.query.relabelled(new_id)
    return task.example(graph, query, task.solve(graph, query, rng))
