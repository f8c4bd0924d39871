"""The graphs of other shapes are what they are called, and the scope says what they showed."""

from collections import Counter

import networkx as nx
import pytest

from graphmech.theories.results import ShapeResult
from graphmech.theories.sentences import scope_of
from graphmech.theories.shapes import other_shapes
from tests.support import setup_of, to_networkx


def shapes_of(*overrides):
    source = setup_of(*overrides).source
    return source, list(other_shapes(source, source.examples("test", 20)))


def test_each_shape_has_the_size_that_it_claims():
    source, shapes = shapes_of("experiment=search")
    assert {name for name, _, _ in shapes} == {
        "frontier",
        "branches",
        "cycles",
        "routes",
        "way",
        "edges",
    }
    for name, size, examples in shapes:
        assert len(examples) == 20
        for example in examples:
            graph, (start, goal) = to_networkx(example.graph), example.query.nodes
            assert not source.may_be_trained_on(example.graph) and source.task.is_right(example)
            if name == "edges":
                continue
            distances = nx.shortest_path_length(graph, target=goal)
            lengths = sorted(map(len, nx.all_simple_paths(graph, start, goal)))
            measured = {
                "frontier": max(Counter(distances.values()).values()),
                "branches": graph.out_degree(start),
                "cycles": sum(goal in cycle for cycle in nx.simple_cycles(graph)),
                "routes": lengths[-1] - lengths[0],
                "way": distances[start],
            }
            assert measured[name] == size


def test_shapes_keep_to_a_models_world_and_labels():
    source, shapes = shapes_of("graph.density=0.6")
    world = source.task.world.graph.index
    assert max(size for name, size, _ in shapes if name == "way") == 4  # two arms on ten labels
    edges = [edge for _, _, examples in shapes for one in examples for edge in one.graph.edges]
    assert len(edges) > 1000 and all(edge in world for edge in edges)


def test_half_of_the_questions_whether_a_path_exists_get_a_no():
    source, shapes = shapes_of("task=reachability")
    answers = [one.answer[:1] for name, _, some in shapes if name == "way" for one in some]
    assert 0.3 < answers.count((source.task.vocab.keyword("NO"),)) / len(answers) < 0.7


@pytest.mark.parametrize(
    ("agreements", "let_in", "said"),
    [
        ([1, 0.9, 0.89, 1], 0, "It holds while the frontier has at most two nodes."),
        ([0.5, 1], 0, "It does not hold with a frontier of one node."),
        ([1, 1], 0.6, "It does not hold with a frontier of one node."),
        ([1, 1], 0, "It holds as far as was tried, which is a frontier of two nodes."),
        ([], 0, "No other shape of graph could be tried."),
    ],
)
def test_the_scope_ends_before_the_first_size_that_fails(agreements, let_in, said):
    sized = enumerate(agreements, start=1)
    assert (
        scope_of([ShapeResult("frontier", n, 100, 1, 1, agree, let_in) for n, agree in sized])
        == said
    )
