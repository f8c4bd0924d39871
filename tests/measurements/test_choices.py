"""Which steps have a choice, and how far ahead a model looks."""

import networkx as nx
import pytest

from graphmech.measurements.accuracy.look_ahead import metrics_by_edges_left
from graphmech.patching.pairs import query_pairs
from graphmech.tasks.example import Choice
from tests.support import setup_of, to_networkx


@pytest.mark.parametrize("name", ["path", "reversed_path"])
def test_choices_are_those_of_networkx(name):
    setup = setup_of(f"task={name}")
    task = setup.task
    for example in setup.source.examples("test", 30):
        graph, path = to_networkx(example.graph), task.read_nodes(example.answer[:-1])
        graph = graph.reverse() if name == "reversed_path" else graph
        first, *steps, last = task.choices(example)
        assert not first.can_go_wrong and not last.can_go_wrong
        for here, step in zip(path, steps, strict=False):
            best = {one[1] for one in nx.all_shortest_paths(graph, here, path[-1])}
            assert step.right == set(task.write_nodes(best))
            assert step.offered == set(task.write_nodes(graph.succ[here]))
            assert step.edges_left == nx.shortest_path_length(graph, here, path[-1])


def test_look_ahead_by_hand():
    def steps(left, offered, right, wrong):
        choice = Choice(frozenset({0}), frozenset(range(offered)), left)
        return [(choice, 0)] * right + [(choice, 9)] * wrong

    found = steps(1, 2, 49, 1) + steps(2, 1, 0, 5) + steps(3, 4, 6, 2) + steps(4, 2, 2, 0)
    figures = metrics_by_edges_left(*zip(*found, strict=True))
    assert {name.removeprefix("look_ahead/"): value for name, value in figures.items()} == {
        "reach": 1,
        "1": 0.98, "1/chance": 0.5, "1/steps": 50,
        "3": 0.75, "3/chance": 0.25, "3/steps": 8,
        "4": 1, "4/chance": 0.5, "4/steps": 2,
        "beyond": 0.8, "beyond/chance": 0.3, "beyond/steps": 10,
    }  # fmt: skip


def test_query_pairs_differ_in_one_node_of_the_query_and_in_the_right_token():
    setup = setup_of()
    pairs = [
        pair for one in setup.source.examples("test", 10) for pair in query_pairs(setup.task, one)
    ]
    edited = set()
    for first, second in ((pair.first, pair.second) for pair in pairs):
        ours, theirs = first.example, second.example
        assert (ours.listing, ours.answer) == (theirs.listing, theirs.answer)
        [place] = [n for n in (0, 1) if ours.query.nodes[n] != theirs.query.nodes[n]]
        assert second.right and not first.right & second.right
        edited.add(place)
    assert edited == {0, 1}
