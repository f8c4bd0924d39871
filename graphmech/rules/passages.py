"""Prepares the passages on which rules are fitted. A passage is one prompt with its answer."""

from collections.abc import Sequence

import torch

from graphmech.graphs.graph import Graph
from graphmech.models import Reasoner
from graphmech.tasks import Example, Task
from graphmech.theories.steps import Passage, passages_of

_SHARE_WITH_A_CYCLE = 0.2
"""The share of the examples that is shown once more, with the goal on a cycle."""
_RELABELLED_EXAMPLES = 50
_MIN_RELABELLED_LIKELIHOOD = 0.8
"""A model that only reads the prompt keeps this share of its answers' likelihood under relabelling."""


def passages_to_fit(reasoner: Reasoner, references: Sequence[Example]) -> list[Passage]:
    """Returns a passage for each right answer, and then some that show why the model stops."""
    task = reasoner.task
    if task.notes_are_free:
        # No scratchpad is the right one, so the model is studied on those that it writes itself.
        references = reasoner.with_own_scratchpad(references) or references
    recalls = _relies_on_memory(reasoner, references)
    passages = passages_of(task, references, recalls)
    return passages + _last_steps_on_a_cycle(task, references, recalls)


def _last_steps_on_a_cycle(
    task: Task, references: Sequence[Example], recalls: bool
) -> list[Passage]:
    """Returns passages with only their last step, in graphs where an edge leads on from the goal.

    In many graphs no edge leaves the goal. Only here does it show whether the model stops because it
    is at the goal, or because there is no way on.
    """
    has_end_keyword = bool(task.layout.end)
    has_scratchpad = task.layout.scratchpad_end is not None
    if has_scratchpad or not has_end_keyword:
        return []
    passages = []
    for example in references[: round(_SHARE_WITH_A_CYCLE * len(references))]:
        graph = _with_edge_back_to_start(task, example)
        if graph is None:
            continue
        answer_before_end = example.answer[: -len(task.layout.end)]
        passage = Passage(task, task.example(graph, example.query, answer_before_end), recalls)
        del passage.steps[:-1]
        passages.append(passage)
    return passages


def _with_edge_back_to_start(task: Task, example: Example) -> Graph | None:
    """Returns the example's graph, with an edge from the goal to the start in place of an unused edge.

    Returns None if the graph is undirected, has that edge already, or has no edge to spare.
    """
    graph = example.graph
    path_edges = task.walked(example)
    if not path_edges or not graph.directed:
        return None
    start, goal = example.query.nodes[0], example.query.nodes[-1]
    unused_edges = [edge for edge in graph.edges if edge not in path_edges]
    if not unused_edges or (goal, start) in graph.index:
        return None
    return Graph(tuple((goal, start) if edge == unused_edges[0] else edge for edge in graph.edges))


def _relies_on_memory(reasoner: Reasoner, references: Sequence[Example]) -> bool:
    """Tells whether the model uses edges that it has memorised. Only then may rules recall them.

    The sign of that is that relabelling the nodes makes the right answers much less likely.
    """
    task = reasoner.task
    if not task.has_world:
        return False
    if not task.layout.lists_edges:
        return True
    examples = references[:_RELABELLED_EXAMPLES]
    relabelled = [_relabel(task, example) for example in examples]
    threshold = _MIN_RELABELLED_LIKELIHOOD * _mean_likelihood(reasoner, examples)
    return _mean_likelihood(reasoner, relabelled) < threshold


def _mean_likelihood(reasoner: Reasoner, examples: Sequence[Example]) -> float:
    """Returns the mean probability that the model gives to a token of these answers."""
    return float(torch.cat(list(reasoner.likelihoods(examples))).mean())


def _relabel(task: Task, example: Example) -> Example:
    """Returns the same example, with each node under the label of the next."""
    layout = task.layout
    nodes = example.graph.nodes
    new_nodes = dict(zip(nodes, nodes[1:] + nodes[:1], strict=True))
    new_names = {layout.names[old]: layout.names[new] for old, new in new_nodes.items()}
    answer: list[int] = []
    for name in layout.split(example.answer):
        answer += new_names.get(name, name)
    graph = example.graph.relabelled(new_nodes)
    query = example.query.relabelled(new_nodes)
    return task.example(graph, query, tuple(answer))
