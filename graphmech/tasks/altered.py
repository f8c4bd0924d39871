"""Changes to an example that ought not to matter: the order of its edges, and the labels of its nodes.

A model or a probe whose accuracy falls under such a change was relying on a shortcut.
"""

import random

from graphmech.graphs.subgraphs import shuffle_edges
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task


def reordered(task: Task, example: Example, order: str, rng: random.Random) -> Example:
    """Returns the example with its edges listed anew. `order` is a value of `data.edge_order`."""
    graph = shuffle_edges(rng, example.graph, example.graph.nodes, order)
    return task.example(graph, example.query, example.answer)


def relabelled(task: Task, example: Example, rng: random.Random) -> Example:
    """Returns the example with its nodes renamed at random, and solved again."""
    nodes = dict.fromkeys((*example.graph.nodes, *example.query.nodes))
    new_nodes = rng.sample(range(task.graphs.size), len(nodes))
    new_id = dict(zip(nodes, new_nodes, strict=True))
    graph = example.graph.relabelled(new_id)
    query = example.query.relabelled(new_id)
    return task.example(graph, query, task.solve(graph, query, rng))
