"""What a model's own notes do: which way they follow the edges, and whether they find the start.

The notes are the nodes that the model writes on its scratchpad before its path. A search from the goal
would step backward along the edges, until it *arrives* at a successor of the start.
"""

from collections.abc import Sequence
from itertools import pairwise

from graphmech.graphs.graph import Graph
from graphmech.measurements.tally import Scalars, mean_of, ratio
from graphmech.tasks import Example, Task
from graphmech.tasks.scratchpad import Scratchpad


def measure(task: Task, answered: Sequence[Example]) -> Scalars:
    """Returns the share of steps in the notes that go backward, and how often the notes arrive.

    A step leads from one note to the next. Steps after the arrival do not count, since a search has
    no more to find there. A task with no scratchpad gets no metrics.
    """
    if not isinstance(task, Scratchpad):
        return {}
    steps = 0
    backward_steps = 0
    backward_by_chance = 0.0
    has_arrived = []
    for example in answered:
        graph = example.graph
        notes, _ = task.split_at_then(example)
        if notes is None:  # the scratchpad holds other things than nodes
            notes = []
        start = example.query.nodes[0]
        successors_of_start = set(graph.successors.get(start, ()))
        for note, next_note in pairwise(notes):
            if note in successors_of_start:
                break
            steps += 1
            if (next_note, note) in graph.index:
                backward_steps += 1
            backward_by_chance += _chance_of_going_backward(graph, note)
        has_arrived.append(any(note in successors_of_start for note in notes))
    return {
        "notes/backward": ratio(backward_steps, steps),
        "notes/backward/chance": ratio(backward_by_chance, steps),
        "notes/steps": steps,
        "notes/arrive": mean_of(has_arrived),
    }


def _chance_of_going_backward(graph: Graph, node: int) -> float:
    """Returns how often a step to a random neighbour goes backward along an edge.

    That is 0.5 in the middle of a chain, and 1 at its end. An undirected edge leads both ways, so every
    step along one counts as backward, and no notes can beat chance.
    """
    predecessors = len(graph.predecessors.get(node, ()))
    if not graph.directed:
        return 1.0 if predecessors else 0.0
    successors = len(graph.successors.get(node, ()))
    return predecessors / max(1, predecessors + successors)
