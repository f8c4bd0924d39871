import gzip

import networkx as nx
import pytest

import graphmech
from graphmech import GraphmechError
from graphmech.config.graph import GraphFile
from graphmech.graphs.reading import files
from graphmech.graphs.reading.text import read_bytes

EDGES = {("São Paulo", "S"), ("S", "C#"), ("C#", "São Paulo"), ("S", "T")}
CLEAN = "São Paulo,S\nS,C#\nC#,São Paulo\nS,T\n"
SPACED = '"São Paulo" S\nS   C#\nC# "São Paulo"\nS T\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="graph.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        settings = GraphFile(file=str(path), **options)
        return files.read_world(settings)

    return read


def named_edges(world):
    return {(world.labels[u], world.labels[v]) for u, v in world.graph.edges}


FORMS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big-endian": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "latin-1": CLEAN.encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "padded": CLEAN.replace(",", " , "),
    "spaces": SPACED,
    "header": "SOURCE,Target\n" + CLEAN,
    "numbered header": "node1,node2\n" + CLEAN,
    "title": "Flights\n" + CLEAN,
    "title and header": "Flights, all of them, 2020\n\nFrom,To\n" + CLEAN,
    "spaced title": "All the flights of 2020\n" + SPACED,
    "two-word title and header": "My flights\nsource target\n" + SPACED,
    "comments": "# one, two\n% three\n" + CLEAN + "\n\n#end\n",
    "weights": CLEAN.replace("\n", ",0.5\n"),
    "spaced weights": SPACED.replace("\n", " 0,5\n"),
    "networkx data": SPACED.replace("\n", " {'a': 1, 'b': 2}\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()) + ",,,,\n",
    "columns by name": "id,target,source\n"
    + "".join(f"{n},{v},{u}\n" for n, (u, v) in enumerate(EDGES)),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "another order": "".join(reversed(CLEAN.splitlines(keepends=True))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_graph(read, form):
    clean = read(CLEAN)
    assert named_edges(clean) == EDGES
    assert read(FORMS[form]) == clean


def test_labels_stay_text(read):
    assert read("01,1\n1,1.0\n1.0,NA\n10,2\n").labels == ("1", "2", "01", "10", "1.0", "NA")


def test_nodes_named_like_a_header_stay_nodes(read):
    assert ("start", "end") in named_edges(read("start,end\nstart,a\na,end\n"))


def test_a_job_says_what_it_read_and_what_it_dropped(read, monkeypatch):
    said = []
    monkeypatch.setattr(
        files.logger, "log", lambda _, line, *values, **__: said.append(line % values)
    )
    assert (
        len(read("from,to\na,b,1\nb,a,1\na,a,1\na,b,1\nb,c,1\n", directed=False).graph.edges) == 2
    )
    assert said == [
        "Read graph.csv as an edge list: 3 nodes and 2 undirected edges. Dropped: 1 self-loop; "
        "2 repeated edges; the heading on line 1 ('from to'); all but columns 1 and 2."
    ]


def test_an_unknown_first_line_is_asked_about_and_the_key_settles_it(read):
    text = "boss,worker\n" + CLEAN
    with pytest.raises(GraphmechError, match=r"line 1 .* graph\.header=true"):
        read(text)
    assert named_edges(read(text, header=True)) == EDGES
    assert named_edges(read(text, header=False)) == EDGES | {("boss", "worker")}


@pytest.mark.parametrize(
    ("content", "name", "words"),
    [
        (None, "absent.csv", "cannot read"),
        ("", "g.csv", "no edges"),
        ("a\nb\nc\n", "g.csv", "graph.delimiter"),
        ("a,b\nb,c\nc\nc,d\n", "g.csv", "line 3"),
        ('a,b\nb,c\n"c,d\n', "g.csv", "line 3 has an unclosed quote"),
        ("a b\nb c\nNew York c\n", "g.txt", "line 3 .* has more words"),
        ("a,b\nb,#1\n#1,a\n", "g.csv", "line 3 could be a comment"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:20], "g.csv.gz", "cannot read"),
        (b"PK\x03\x04" + bytes(range(256)), "g.xlsx", "is a spreadsheet.* save it as a CSV"),
        (b"PK\x03\x04" + bytes(range(256)), "g.csv", "not a text file"),
        ("<graphml><graph", "g.graphml", "not valid GraphML"),
        ("graph [ node [", "g.gml", "not valid GML"),
    ],
)
def test_bad_files_get_one_line(read, content, name, words):
    with pytest.raises(GraphmechError, match=words) as caught:
        read(content, name)
    assert "\n" not in str(caught.value)


def test_the_size_limit_counts_unzipped_bytes(tmp_path):
    (path := tmp_path / "graph.csv.gz").write_bytes(gzip.compress(CLEAN.encode() * 100))
    assert path.stat().st_size < 1000
    with pytest.raises(GraphmechError, match="more than"):
        read_bytes(path, 1000)


@pytest.mark.parametrize(
    ("name", "write"), [("k.graphml", nx.generate_graphml), ("k.gml", nx.generate_gml)]
)
def test_markup_files_keep_direction_and_attributes(read, name, write):
    karate = nx.karate_club_graph()
    text = "\n".join(write(karate))
    world = read(text, name)
    assert not world.graph.directed
    assert set(world.graph.edges) == set(karate.edges)
    assert list(world.attributes) == [club for _, club in karate.nodes(data="club")]
    assert len(read(text, name, directed=True).graph.edges) == 2 * 78
    with pytest.raises(GraphmechError, match=r"graph\.attribute to one of .*club"):
        read(text, name, attribute="age")


@pytest.mark.parametrize("text", ["é,ü\nü,ñ\nñ,é\n", "Zoë,Åsa\nÅsa,Ève\n", "ä b\nb c\nc ä\n"])
def test_a_short_windows_file_is_not_taken_for_utf_16(text, tmp_path):
    (tmp_path / "edges.csv").write_bytes(text.encode("cp1252"))
    expected = {tuple(line.replace(",", " ").split()) for line in text.splitlines()}
    assert set(graphmech.read_graph(tmp_path / "edges.csv").edges) == expected


@pytest.mark.parametrize("thousand", ["1,000", "1.000"])
def test_a_thousand_with_a_separator_is_not_the_node_one(read, thousand):
    world = read(f"1;2\n2;999\n999;{thousand}\n")
    assert named_edges(world) == {("1", "2"), ("2", "999"), ("999", thousand)}


def test_a_column_with_three_decimals_still_names_whole_numbers(read):
    assert read("1;2.000\n2;3.000\n3;1.000\n").labels == ("1", "2", "3")


def test_an_adjacency_list_that_pandas_padded_keeps_its_nodes(read):
    world = read("0,1,2.0\n1,2,\n2,0,1.0\n3,,\n", "graph.adjlist")
    assert world.labels == ("0", "1", "2", "3")
    assert world.graph.edges == ((0, 1), (0, 2), (1, 2), (2, 0), (2, 1))


MATRICES = {
    "no leading zero": "0 .5 0\n0 0 .2\n.5 0 0\n",
    "missing weights": "0 1 NA\n0 0 1\n1 nan 0\n",
    "distances": "0 3 inf\ninf 0 3\n3 inf 0\n",
    "five titles": "A\nB\nC\nD\nE\n0 1 0\n0 0 1\n1 0 0\n",
}


@pytest.mark.parametrize("form", MATRICES)
def test_a_matrix_is_not_taken_for_an_edge_list(read, form):
    with pytest.raises(GraphmechError, match=r"graph\.format=matrix"):
        read(MATRICES[form])
    assert read(MATRICES[form], format="matrix").graph.edges == ((0, 1), (1, 2), (2, 0))


def test_a_first_edge_with_a_missing_weight_is_not_dropped_as_a_header(read):
    text = "a,b,NA\nc,d,1\nd,e,2\ne,c,2\n"
    with pytest.raises(GraphmechError, match="could be a header or an edge"):
        read(text)
    assert ("a", "b") in named_edges(read(text, header=False))


@pytest.mark.parametrize("line", ['label "a multigraph"', "multigraph 0", "multigraph 1"])
def test_gml_may_repeat_an_edge(read, line):
    nodes = "node [ id 0 ] node [ id 1 ] node [ id 2 ]"
    edges = "edge [ source 0 target 1 ] edge [ source 0 target 1 ] edge [ source 1 target 2 ]"
    assert read(f"graph [ {line} {nodes} {edges} ]", "g.gml").graph.edges == ((0, 1), (1, 2))
