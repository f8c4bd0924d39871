"""A user's own kind of graph gives the examples that it draws, judged by networkx."""

from itertools import pairwise

import networkx as nx
import numpy
import pandas
import pytest

import graphmech
from graphmech import Graph, GraphKind, GraphmechError
from graphmech.config.settings import validate
from graphmech.launch.commands import DEMOS
from graphmech.launch.composing import Request, compose, resolve
from graphmech.launch.inheriting import inherit
from graphmech.launch.job import checked_setup
from graphmech.tasks import Setup
from graphmech.training.batches import BatchMaker
from tests.support import ROOT, setup_of, to_networkx

EXAMPLES = ROOT / "docs" / "examples"
MEASURE = ("analysis.only=[accuracy]", "analysis.examples=6", "analysis.pictures=false")


class Line(GraphKind):
    def draw(self, nodes, rng):
        return Graph(tuple(pairwise(nodes)), directed=False, asked=((nodes[-1], nodes[0]),))


class LineFree(GraphKind):
    def draw(self, nodes, rng):
        return Graph(tuple(pairwise(nodes)), directed=False)


class Dense(GraphKind):
    def __init__(self, density=0.2):
        self.density = density

    def draw(self, nodes, rng):
        pairs = [(u, v) for u in nodes for v in nodes if u != v]
        return Graph(tuple(rng.sample(pairs, round(self.density * len(pairs)))))


class Lists(GraphKind):
    def draw(self, nodes, rng):
        return Graph([[u, v] for u, v in pairwise(nodes)], asked=[[nodes[0], nodes[-1]]])


class Arrays(GraphKind):
    def draw(self, nodes, rng):
        return Graph(numpy.array(list(pairwise(nodes))), asked=numpy.array([[nodes[0], nodes[-1]]]))


class LoneGoal(GraphKind):
    def draw(self, nodes, rng):
        return Graph(tuple(pairwise(nodes[:-1])), asked=((nodes[0], nodes[-1]),))


class Weighted(GraphKind):
    def draw(self, nodes, rng):
        return Graph([(u, v, 1.0) for u, v in pairwise(nodes)])


class EitherWay(GraphKind):
    def draw(self, nodes, rng):
        return Graph(tuple(pairwise(nodes)), directed=rng.random() < 0.5)


def named(kind):
    return f"+graph._target_={__name__}.{kind.__name__}"


def edge_counts(setup):
    return {len(example.graph.edges) for example in setup.source.examples("test", 10)}


@pytest.fixture
def cycles(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


def test_every_edge_is_kept_and_a_pair_with_no_path_is_not_asked(cycles):
    setup = setup_of("graph=cycles", config_dir=EXAMPLES)
    for example in setup.source.examples("test", 30):
        graph, path = to_networkx(example.graph), setup.task.read_nodes(example.answer[:-1])
        assert len(graph.edges) == 10 and len(path) == 6 and nx.is_path(graph, path)


def test_edges_are_dropped_where_the_user_says_so():
    assert edge_counts(setup_of(named(LineFree), "data.edge_drop=0.33")) == {6}


def test_an_undirected_kind_is_walked_both_ways():
    setup = setup_of(named(Line))
    for example in setup.source.examples("test", 10):
        path = nx.shortest_path(nx.Graph(example.graph.edges), *example.query.nodes)
        assert len(path) == 10 and setup.task.read_nodes(example.answer[:-1]) == path


def test_graph_directed_overrules_the_kind():
    assert edge_counts(setup_of(named(Line), "graph.directed=true")) == {18}
    setup = setup_of(named(Dense), "graph.density=0.5", "graph.directed=false")
    for example in setup.source.examples("test", 10):
        assert len(to_networkx(example.graph).edges) == len(example.graph.edges) < 45


@pytest.mark.parametrize(
    ("overrides", "edges"),
    [
        ([], 18),
        (["task=reachability"], 18),
        (["graph.density=0.5"], 45),
        (["graph.density=0.8"], 72),
    ],
)
def test_the_class_gets_the_density_that_the_user_set_and_no_other(overrides, edges):
    assert edge_counts(setup_of(named(Dense), *overrides)) == {edges}


def test_the_class_gets_the_keys_of_its_file(tmp_path):
    (tmp_path / "graph").mkdir()
    (tmp_path / "graph" / "dense.yaml").write_text(f"_target_: {__name__}.Dense\ndensity: 0.8\n")
    assert edge_counts(setup_of("graph=dense", config_dir=tmp_path)) == {72}


def test_the_class_gets_the_keys_of_a_primary_config(tmp_path):
    graph = f"graph: {{_target_: {__name__}.Dense, density: 0.5}}"
    (tmp_path / "mine.yaml").write_text(f"defaults: [config, _self_]\n{graph}\n")
    request = Request([], config_dir=tmp_path, config_name="mine")
    assert edge_counts(checked_setup(resolve(request.composed))) == {45}


@pytest.mark.parametrize("kind", [Lists, Arrays])
def test_edges_may_come_in_any_container(kind):
    setup = setup_of(named(kind))
    for example in setup.source.examples("test", 5):
        assert len(example.answer) == 11 and setup.task.is_right(example)


def test_a_node_with_no_edge_is_relabelled_with_the_others():
    setup = setup_of(named(LoneGoal), "task=reachability", "train.curriculum.mastery=0.8")
    for [example] in BatchMaker.of(setup).backbone_examples(0, 0, 0.0):
        assert example.query.nodes[1] not in example.graph.nodes


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([named(Weighted)], "not all pairs of nodes"),
        ([named(EitherWay)], "both directed and undirected"),
        ([named(LoneGoal)], "no test graph with a query that has an answer"),
        ([named(Line), "graph.density=0.5"], "Line has no such argument"),
        ([named(Line), "task.hops=3"], "names the pairs that are asked"),
    ],
)
def test_a_kind_that_cannot_work_gets_one_line(overrides, words):
    with pytest.raises(GraphmechError, match=words):
        setup_of(*overrides)


def test_a_stored_run_keeps_the_graphs_that_it_was_trained_on():
    """The release handed no density to the class, and dropped the default share of edges."""
    stored = compose([])
    stored["graph"]["_target_"] = f"{__name__}.Dense"
    assert edge_counts(Setup.of(validate(stored))) == {18 - round(0.6 * 18)}


def hops_asked(run):
    return set(pandas.read_csv(run.folder.table("answers")).hops)


def test_the_looped_demo_is_evaluated_on_the_docs_kind_and_then_on_others(cycles, tmp_path):
    def evaluated(run, name, *overrides):
        words = [*overrides, *MEASURE]
        return graphmech.evaluate(run, *words, out=tmp_path / name, config_dir=EXAMPLES)

    first = evaluated(DEMOS["looped"], "cycles", "graph=cycles", "data.max_nodes=12")
    assert hops_asked(first) == {6}
    assert hops_asked(evaluated(first.path, "line", named(Line).replace("+", ""))) == {11}
    on_trees = evaluated(first.path, "trees", "graph=fresh_tree")
    for example in on_trees.setup.source.examples("test", 5):
        assert nx.is_arborescence(to_networkx(example.graph))


def test_the_looped_demo_trains_on_with_a_users_kind(cycles, tmp_path):
    words = (f"init_from={DEMOS['looped']}", "train.steps=2", "logger=csv", "callbacks=none")
    run = graphmech.run_job(
        *words, "graph=cycles", *MEASURE, f"out={tmp_path}", config_dir=EXAMPLES
    )
    assert run.status["state"] == "done" and edge_counts(run.setup) == {28}


@pytest.mark.slow
def test_a_continued_run_hands_a_new_key_to_its_parents_kind(tmp_path):
    words = (named(Dense), "model.d_model=8", "train.steps=1", "logger=csv", "callbacks=none")
    parent = graphmech.run_job(*words, *MEASURE, f"out={tmp_path}")
    config = inherit(compose([f"init_from={parent.path}", "graph.density=0.5"]))
    assert edge_counts(checked_setup(config)) == {45}
