"""Graphs as common tools save them give that graph, or an error whose advice does."""

import io
import json
import logging
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import yaml

from graphmech import GraphmechError, read_graph
from tests.support import ROOT

SAMPLES = ROOT / "tests" / "data" / "graph_files"
EXPECTED = json.loads((SAMPLES / "expected.json").read_text())


def following_advice(path):
    """The graph, and whether it took the first key that an error names."""
    try:
        return read_graph(path), False
    except GraphmechError as error:
        key, value = re.search(r"set graph\.(\w+)=(\S+)", str(error)).groups()
        return read_graph(path, **{key: yaml.safe_load(value)}), True


def edges_of(graph):
    ends = tuple if graph.is_directed() else frozenset
    return {ends(map(str, edge)) for edge in graph.edges()}


REFUSED = {
    "back.dot": "dir=back",
    "counts_and_query.txt": r"more words than line 5 .*remove lines that are no edges",
    "out.removals": "also removes edges",
    "relations.net": "where a vertex's number belongs",
}


@pytest.mark.parametrize(("name", "words"), REFUSED.items())
def test_what_no_key_can_settle_is_refused_with_its_cause(name, words):
    with pytest.raises(GraphmechError, match=words):
        read_graph(SAMPLES / name)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("g.net", '*Vertices 2\n1 "a"\n2 "b"\n*Arcs\n1 2\n2 3\n', "'3' where a vertex"),
        ("g.dot", "digraph {\n edge [dir=none];\n a -> b; b -> c }", r"edge \[dir"),
        ("out.g", "% asym unweighted\n% 4 3 3\n1 2\n2 3\n", "announces 4 edges and holds 2"),
    ],
)
def test_so_are_their_kin(name, text, words, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(GraphmechError, match=words):
        read_graph(tmp_path / name)


def test_konect_may_mix_spaces_and_tabs_and_comments_are_counted(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("graphmech"), "propagate", True)
    (tmp_path / "out.g").write_text("% asym positive\n1 2\t5\n2 3\t7\n3\t4 9\n")
    with caplog.at_level("INFO", "graphmech"):
        assert edges_of(read_graph(tmp_path / "out.g")) == {("1", "2"), ("2", "3"), ("3", "4")}
    assert "comment lines (1)" in caplog.text


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - REFUSED.keys()))
def test_samples(name):
    expected, (graph, was_asked) = EXPECTED[name], following_advice(SAMPLES / name)
    truth = (nx.DiGraph if expected["directed"] else nx.Graph)(expected["edges"])
    assert (graph.is_directed(), set(graph)) == (truth.is_directed(), set(truth))
    assert edges_of(graph) == edges_of(truth)
    assert expected["ambiguous"] or not was_asked
    assert nx.get_node_attributes(graph, "attribute") == expected.get("attribute", {})


def lines(rows, joint=" "):
    return "".join(joint.join(map(str, row)) + "\n" for row in rows)


def saved(save, *values, **options):
    stream = io.BytesIO()
    save(stream, *values, **options)
    return stream.getvalue().decode()


def frame(graph, names):
    return pd.DataFrame(list(graph.edges), columns=names)


WITH_NUMBERS = {
    "matrix.txt": lambda g: saved(np.savetxt, nx.to_numpy_array(g)),
    "weighted_matrix.csv": lambda g: saved(np.savetxt, 2.5 * nx.to_numpy_array(g), delimiter=","),
    "savetxt.csv": lambda g: saved(np.savetxt, list(g.edges), delimiter=","),
    "index.txt": lambda g: saved(np.savetxt, np.array(g.edges).T),
    "counts.txt": lambda g: lines([(len(g), g.size()), *g.edges]),
    "counts_and_weights.txt": lambda g: lines([(len(g), g.size()), *((*e, 0.5) for e in g.edges)]),
    "floats.csv": lambda g: frame(g, ["from", "to"]).astype(float).to_csv(index=False),
    "shuffled.csv": lambda g: frame(g, ["a", "b"]).sample(frac=1, random_state=0).to_csv(),
}
WITH_ANY_LABELS = {
    "pandas_matrix.csv": lambda g: nx.to_pandas_adjacency(g).to_csv(),
    "sorted_columns.tsv": lambda g: nx.to_pandas_adjacency(g).iloc[:, ::-1].to_csv(sep="\t"),
    "no_row_names.csv": lambda g: nx.to_pandas_adjacency(g).to_csv(index=False),
    "pandas.csv": lambda g: frame(g, ["u", "v"]).to_csv(),
    "r_table.txt": lambda g: frame(g, ["V1", "V2"]).to_csv(sep=" ", quoting=1, index_label=False),
    "row_numbers.csv": lambda g: frame(g, ["u", "v"]).to_csv(header=False),
    "triples.tsv": lambda g: lines(((u, f"r{n % 4}", v) for n, (u, v) in enumerate(g.edges)), "\t"),
    "notes.csv": lambda g: frame(g, ["source", "target"]).assign(n='a\n\n# b\n"c"\nd').to_csv(),
    "successors.csv": lambda g: lines(([u, *g[u]] for u in g), ","),
    "g.adjlist": lambda g: lines(([u, *g[u]] for u in g), "\t"),
    "g.sif": lambda g: lines(([u, "pp", *g[u]] for u in g), "\t"),
    "g.json": lambda g: json.dumps(nx.node_link_data(g, edges="edges"), indent=1),
    "g.gexf": lambda g: "\n".join(nx.generate_gexf(g)),
    "g.xml": lambda g: "\n".join(nx.generate_graphml(g)),
    "g.net": lambda g: "\r\n".join(nx.generate_pajek(g)),
    "g.gv": lambda g: nx.nx_pydot.to_pydot(g).to_string(),
}


@pytest.mark.parametrize("name", [*WITH_NUMBERS, *WITH_ANY_LABELS])
@pytest.mark.parametrize(("nodes", "seed"), [(6, 0), (11, 1), (40, 2)])
def test_other_graphs_as_libraries_write_them(tmp_path, name, nodes, seed):
    graph = nx.gnm_random_graph(nodes, 2 * nodes, seed, directed=True)
    nx.add_cycle(graph, range(nodes))
    named = nx.relabel_nodes(graph, lambda node: f"São {node}")
    for truth in [graph] if name in WITH_NUMBERS else [graph, named]:
        (tmp_path / name).write_text((WITH_NUMBERS | WITH_ANY_LABELS)[name](truth), "utf-8")
        assert edges_of(following_advice(tmp_path / name)[0]) == edges_of(truth)


@pytest.mark.parametrize("directed", [True, False])
def test_matrix_market_counts_from_one(tmp_path, directed):
    truth = nx.gnm_random_graph(12, 30, 0, directed)
    scipy.io.mmwrite(tmp_path / "g.mtx", 0.5 * nx.to_scipy_sparse_array(truth))
    assert edges_of(read_graph(tmp_path / "g.mtx")) == edges_of(
        nx.relabel_nodes(truth, lambda n: n + 1)
    )


MIXED = {
    "g.graphml": '<graphml><graph edgedefault="directed"><edge source="1" target="2"/>'
    '<edge source="2" target="3" directed="false"/></graph></graphml>',
    "g.gexf": '<gexf xmlns="http://gexf.net/1.3" version="1.3"><graph><edges>'
    '<edge source="1" target="2" type="directed"/><edge source="2" target="3"/></edges></graph></gexf>',
    "g.net": "*Vertices 3\n*Arcs\n1 2\n*Edges\n2 3\n",
    "lists.net": "% a comment\n*Network n\n*Vertices 3\n*Edgeslist\n3 2\n*Arcslist\n1 2\n",
    "g.csv": "Source,Target,Type\n1,2,Directed\n2,3,Undirected\n",
    "g.dot": 'digraph { node [shape=box]; subgraph cluster_a { 1:s -> "2":n } 2 -> {3} -> 2 }',
}


@pytest.mark.parametrize("name", MIXED)
def test_an_undirected_edge_among_directed_ones_runs_both_ways(tmp_path, name):
    (tmp_path / name).write_text(MIXED[name])
    assert edges_of(read_graph(tmp_path / name)) == {("1", "2"), ("2", "3"), ("3", "2")}


def test_graphml_is_read_in_its_declared_encoding(tmp_path):
    truth = nx.path_graph(["Москва", "Тверь", "Псков"])
    nx.write_graphml(truth, tmp_path / "g.graphml", encoding="koi8-r")
    assert edges_of(read_graph(tmp_path / "g.graphml")) == edges_of(truth)


def test_the_sides_of_a_bipartite_konect_file_stay_apart(tmp_path):
    (tmp_path / "out.b").write_text("% bip unweighted\n1 1\n1 2\n2 1\n")
    assert sorted(read_graph(tmp_path / "out.b")) == ["L1", "L2", "R1", "R2"]


@pytest.mark.parametrize("weights", [[1] * 7, [3, 1, 2, 5, 4, 1, 2], [0.5, 10, 7, 0, 1, 0, 2]])
def test_weights_that_look_like_nodes_raise_no_doubt(tmp_path, weights):
    edges = EXPECTED["savetxt.txt"]["edges"]
    (tmp_path / "g.txt").write_text(lines((*e, w) for e, w in zip(edges, weights, strict=True)))
    assert edges_of(read_graph(tmp_path / "g.txt")) == set(map(tuple, edges))


@pytest.mark.parametrize(
    ("name", "content", "keys", "words"),
    [
        ("g.tgf", "1 a\n2 b\n3 c\n#\n1 2\n2 3\n", {}, "Trivial Graph Format.* save it as"),
        ("g.csv", ",a,b,c\nx,0,1,1\ny,1,0,1\nz,1,1,0\nw,0,1,0\n", {}, "graph."),
        (
            "g.json",
            '{"nodes":[{"id":"a"},{"id":"b"}],"links":[{"source":0,"target":1}]}',
            {},
            "lists 2",
        ),
        ("g.json", '{"a": ["b"]}', {}, "node_link_data"),
        ("g.mtx", "%%MatrixMarket matrix coordinate pattern general\n2 3 1\n1 2\n", {}, "square"),
        ("g.mtx", "%%MatrixMarket matrix array real general\n999999 999999\n", {}, "limits"),
        ("g.gr", "p sp 3 3\na 1 2 1\na 2 3 1\n", {}, "announces 3 edges and holds 2"),
        ("g.dot", "digraph { a -> b; b -> ", {}, "not valid DOT"),
        ("g.graphml", "<graphml><graph/><graph/></graphml>", {}, "2 graphs"),
        ("g.csv", "a,b\nb,c\n", {"fromat": "matrix"}, "unknown config key graph.fromat"),
        ("g.csv", "a,b\nb,c\n", {"format": "excel"}, "graph.format=excel is not allowed"),
        ("g.csv", "a,b\nb,c\n", {"format": "matrix"}, "no square table"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, keys, words):
    (tmp_path / name).write_text(content)
    with pytest.raises(GraphmechError, match=words):
        read_graph(tmp_path / name, **keys)


def test_dot_with_graph_attributes_is_not_taken_for_gml(tmp_path):
    path = tmp_path / "styled.dot"
    path.write_text("digraph {\n  graph [rankdir=LR];\n  a -> b;\n  b -> c;\n}\n")
    assert edges_of(read_graph(path)) == {("a", "b"), ("b", "c")}
