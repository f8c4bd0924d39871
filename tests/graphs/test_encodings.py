"""A file's bytes give the names that were typed, whatever saved them."""

import json
import unicodedata

import networkx as nx
import pytest

import graphmech
from graphmech import GraphmechError
from graphmech.graphs.reading.text import as_text

# The UTF-8 bytes of most of these are valid Windows-1252 too.
NAMES = ["NFκB", "TNF-α", "β2", "Zoë", "Åsa", "São Paulo", "Köln", "µ", "€5", "l’eau", "Łódź"]
NAMES += ["Москва", "東京", "서울", "שלום", "Hà Nội", "İzmir", "x²", "a→b", "🌳", "ñ"]
WESTERN = ["Zoë", "Åsa", "São Paulo", "Köln", "µ", "€5", "l’eau", "x²", "ñ", "Œuvre"]
SAVED = [(name, "utf-8") for name in NAMES] + [(name, "cp1252") for name in WESTERN]
SAVED += [(name, kind) for name in ("NFκB", "東京") for kind in ("utf-8-sig", "utf-16", "utf-32")]


@pytest.mark.parametrize(("name", "encoding"), SAVED)
def test_a_name_is_read_as_it_was_typed(name, encoding, tmp_path):
    text = f"source,target\n{name},TNF\nTNF,IL6\nIL6,{name}\n"
    (tmp_path / "edges.csv").write_bytes(text.encode(encoding))
    edges = set(graphmech.read_graph(tmp_path / "edges.csv").edges)
    assert edges == {(name, "TNF"), ("TNF", "IL6"), ("IL6", name)}


@pytest.mark.parametrize(
    "data",
    [
        "a,b\n".encode("utf-16-le"),
        "a,b\n".encode("utf-16")[:-1],
        "é,b\n".encode("utf-8-sig") + "é,c\n".encode("cp1252"),
        "日本、東京　大阪\n".encode("shift_jis"),
        bytes(range(256)),
    ],
)
def test_an_encoding_that_could_only_be_guessed_is_refused(data, caplog):
    with pytest.raises(GraphmechError, match="save it as UTF-8"):
        as_text("edges.csv", data)
    assert not caplog.records


@pytest.mark.parametrize("data", [b"", b"\xef\xbb\xbf"])
def test_an_empty_file_is_empty_text(data, caplog):
    assert as_text("edges.csv", data) == ""
    assert not caplog.records


@pytest.mark.parametrize("twin", [" Zoë ", unicodedata.normalize("NFD", "Zoë")])
@pytest.mark.parametrize("suffix", ["json", "graphml", "dot"])
def test_names_that_look_alike_are_one_node_in_every_format(twin, suffix, tmp_path):
    edges = [("a", "Zoë"), (twin, "b")]
    texts = {
        "json": json.dumps({"links": [{"source": u, "target": v} for u, v in edges]}),
        "graphml": "\n".join(nx.generate_graphml(nx.DiGraph(edges))),
        "dot": f'digraph {{ a -> "Zoë"; "{twin}" -> b }}',
    }
    (tmp_path / f"graph.{suffix}").write_text(texts[suffix], "utf-8")
    read = graphmech.read_graph(tmp_path / f"graph.{suffix}")
    assert set(read.edges) == {("a", "Zoë"), ("Zoë", "b")}
