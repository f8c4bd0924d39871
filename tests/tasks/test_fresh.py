"""Fresh graphs and their tasks, judged by networkx."""

from collections import Counter
from dataclasses import replace

import networkx as nx
import pytest

from graphmech.patching.pairs import minimal_pairs
from graphmech.tasks.audit import PROBE, cue_accuracies
from graphmech.tasks.reachability import ReachabilityTask
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.task import Task
from tests.support import setup_of, to_networkx


def test_trees_are_binary_and_are_asked_from_the_root_to_a_leaf():
    setup, shapes = setup_of("experiment=trees"), set()
    for example in setup.source.examples("test", 60):
        tree, (start, goal) = to_networkx(example.graph), example.query.nodes
        assert nx.is_arborescence(tree) and len(tree) == 16
        assert max(degree for _, degree in tree.out_degree) <= 2
        assert tree.in_degree(start) == tree.out_degree(goal) == 0
        assert setup.task.read_nodes(example.answer[:-1]) == nx.shortest_path(tree, start, goal)
        shapes.add(nx.to_nested_tuple(tree.to_undirected(), start, canonical_form=True))
    assert len(shapes) > 50


@pytest.mark.parametrize(("arms", "nodes", "hops"), [(2, 9, 4), (3, 8, 2)])
def test_a_path_star_has_equal_arms(arms, nodes, hops):
    setup = setup_of("experiment=path_star", f"graph.arms={arms}", f"data.max_nodes={nodes}")
    examples = setup.source.examples("test", 80)
    for example in examples:
        star, (centre, end) = to_networkx(example.graph), example.query.nodes
        depths = nx.shortest_path_length(star, centre)
        assert Counter(depths.values()) == {0: 1} | dict.fromkeys(range(1, hops + 1), arms)
        assert nx.is_arborescence(star) and depths[end] == hops
        assert all(star.out_degree(node) <= 1 for node in star if node != centre)
    assert len({node for example in examples for node in example.graph.nodes}) == 50


def test_a_reversed_answer_is_the_path_backwards():
    setup = setup_of("task=reversed_path")
    for example in setup.source.examples("test", 40):
        written = setup.task.read_nodes(example.answer[:-1])
        assert written[::-1] in list(
            nx.all_shortest_paths(to_networkx(example.graph), *example.query.nodes)
        )
        forwards = replace(example, answer=(*example.answer[-2::-1], example.answer[-1]))
        assert not any(setup.task.grade(forwards).values()) and setup.task.first_slip(forwards) == 0
        assert example.graph.edges[setup.task.evidence(example)[1].needed] == (
            written[1],
            written[0],
        )


def test_reachability_is_even_and_has_no_surface_cue():
    setup = setup_of("task=reachability")
    examples, yes = setup.source.examples("test", 600), setup.task.vocab.keyword("YES")
    reaches = [nx.has_path(to_networkx(one.graph), *one.query.nodes) for one in examples]
    assert [one.answer[0] == yes for one in examples] == reaches
    assert sum(reaches) / 600 == pytest.approx(0.5, abs=0.06)
    assert cue_accuracies(setup.source, examples, [])[PROBE] < 0.6
    for pair in minimal_pairs(setup.task, examples, 30).pairs:
        graph = to_networkx(pair.second.example.graph)
        assert not nx.has_path(graph, *pair.second.example.query.nodes)


def test_the_audit_catches_a_cue_where_there_is_one():
    class Unbalanced(ReachabilityTask):
        draw = Task.draw

    setup = setup_of("task=reachability")
    task = Unbalanced(setup.task.graphs)
    source = ExampleSource(task, setup.settings.data, 0)
    assert cue_accuracies(source, source.examples("test", 300), [])[PROBE] > 0.65


@pytest.mark.parametrize("preset", ["trees", "path_star"])
def test_a_recipe_leaves_the_tested_queries_alone(preset):
    setup = setup_of(f"experiment={preset}", "recipe=all_queries")
    for example in setup.source.examples("test", 20):
        graph, (start, goal) = to_networkx(example.graph), example.query.nodes
        assert graph.in_degree(start) == graph.out_degree(goal) == 0
