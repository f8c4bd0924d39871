"""What a model's own notes do: which way they follow the edges, and whether they find the start."""

from collections.abc import Sequence
from itertools import pairwise

from graphmech.measurements.tally import Scalars, mean_of, ratio
from graphmech.tasks import Example, Task
from graphmech.tasks.scratchpad import Scratchpad


def figures(task: Task, answered: Sequence[Example]) -> Scalars:
    """Steps count until the notes hold a successor of the start, after which no search has more to find."""
    if not isinstance(task, Scratchpad):
        return {}
    steps = backward_steps = 0
    arrivals = []
    backward_by_chance = 0.0
    for example in answered:
        graph, notes = example.graph, task.parted(example)[0] or []
        next_to_the_start = set(graph.successors.get(example.query.nodes[0], ()))
        for note, following in pairwise(notes):
            if note in next_to_the_start:
                break
            steps += 1
            backward_steps += (following, note) in graph.index
            # Half of a wanderer's steps in the middle of an arm are backward, and all at its end.
            before, after = graph.predecessors.get(note, ()), graph.successors.get(note, ())
            backward_by_chance += len(before) / max(1, len(before) + len(after))
        arrivals.append(not next_to_the_start.isdisjoint(notes))
    return {
        "notes/backward": ratio(backward_steps, steps),
        "notes/backward/chance": ratio(backward_by_chance, steps),
        "notes/steps": steps,
        "notes/arrive": mean_of(arrivals),
    }
