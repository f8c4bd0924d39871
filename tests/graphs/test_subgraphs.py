import hashlib
import random
from collections import Counter
from itertools import groupby

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphmech.config.settings import DataSettings
from graphmech.graphs.graph import Graph
from graphmech.graphs.patterns import Pattern
from graphmech.graphs.subgraphs import SubgraphSampler, fingerprint, split_of
from tests.support import to_networkx, world_of

seeds = st.integers(0, 10_000)


def random_world(seed, directed=True, nodes=30, edges=90):
    return world_of(
        sorted(nx.gnm_random_graph(nodes, edges, seed, directed).edges), nodes, directed
    )


@given(seeds, st.integers(2, 12), st.booleans())
def test_a_subgraph_is_connected_and_induced(seed, size, directed):
    world = random_world(seed, directed)
    sampler = SubgraphSampler(world, DataSettings(max_nodes=size, edge_drop=0))
    drawn = to_networkx(sampler.sample(random.Random(seed), size))
    assert len(drawn) <= size
    assert nx.is_connected(drawn.to_undirected())
    assert nx.utils.graphs_equal(drawn, to_networkx(world.graph).subgraph(drawn))


def test_edge_drop_and_grouping_by_source():
    world = random_world(0, nodes=10, edges=70)
    settings = DataSettings(max_nodes=10, edge_drop=0.6, edge_order="by_source")
    edges = SubgraphSampler(world, settings).sample(random.Random(0), 10).edges
    assert len(set(edges)) == 28
    sources = [source for source, _ in groupby(u for u, _ in edges)]
    assert len(sources) == len(set(sources))


def test_the_hash_ignores_order_and_never_changes():
    expected = int.from_bytes(hashlib.blake2b(b"1>2,3>1", digest_size=8).digest())
    assert fingerprint(Graph(((3, 1), (1, 2)))) == expected
    assert fingerprint(Graph(((1, 3), (1, 2)))) != expected
    assert fingerprint(Graph(((3, 1), (1, 2)), False)) == fingerprint(
        Graph(((2, 1), (1, 3)), False)
    )


def test_splits_take_eight_one_and_one_tenths():
    counts = Counter(split_of(fingerprint(Graph(((0, n),)))) for n in range(5000))
    shares = {split: count / 5000 for split, count in counts.items()}
    assert shares == pytest.approx({"train": 0.8, "val": 0.1, "test": 0.1}, abs=0.02)


@given(seeds, st.booleans())
def test_distances_agree_with_networkx(seed, directed):
    graph = random_world(seed, directed, edges=45).graph
    goal = graph.nodes[0]
    assert graph.distances_to(goal) == dict(
        nx.shortest_path_length(to_networkx(graph), target=goal)
    )


@given(
    seeds,
    st.booleans(),
    st.sampled_from(
        [
            ((0, 1), (0, 2), (1, 2)),
            ((0, 1), (1, 2), (2, 0)),
            ((0, 1), (1, 2), (2, 3), (3, 0)),
            ((0, 1), (0, 2), (1, 3), (2, 3)),
        ]
    ),
)
def test_matches_agree_with_networkx(seed, directed, edges):
    graph = random_world(seed, directed, nodes=7, edges=14).graph
    matcher = nx.isomorphism.DiGraphMatcher if directed else nx.isomorphism.GraphMatcher
    found = matcher(to_networkx(graph), to_networkx(Graph(edges, directed)))
    expected = [tuple(sorted(one, key=one.get)) for one in found.subgraph_monomorphisms_iter()]
    assert sorted(Pattern(edges).matches(graph)) == sorted(expected)
