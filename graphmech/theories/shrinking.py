"""Shrinks a counterexample, be it to a theory or to the model, by dropping the edges that it can spare."""

from collections.abc import Callable

from graphmech.tasks import Example, Task
from graphmech.theories.shapes import start_is_unambiguous


def shrink(task: Task, example: Example, still_fails: Callable[[Example], bool]) -> Example:
    """Drops one edge after another, until no single edge can go. The example keeps its answer.

    `still_fails` is asked only about examples that still list edges on all of their query's nodes.
    """
    has_shrunk = True
    while has_shrunk:
        has_shrunk = False
        # Going backward, a dropped edge does not shift those that are still to be tried.
        for index in reversed(range(len(example.graph.edges))):
            smaller = task.example(example.graph.without(index), example.query, example.answer)
            if _poses_its_question(task, smaller) and still_fails(smaller):
                example = smaller
                has_shrunk = True
    return example


def _poses_its_question(task: Task, example: Example) -> bool:
    graph = example.graph
    if not graph.edges or not set(example.query.nodes) <= set(graph.nodes):
        return False
    return start_is_unambiguous(task, graph, example.query)
