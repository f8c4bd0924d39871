"""Reads GML, node-link JSON and Matrix Market, which networkx and scipy parse almost as they are."""

import io
import json
import re

import networkx as nx

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile


def read_gml(file: UserFile) -> Contents:
    # Gephi writes its Creator line without quotes, which networkx cannot parse.
    text = re.sub(r'^\s*Creator [^"\n]*$', "", file.text, flags=re.MULTILINE)
    # networkx refuses a repeated edge, unless the graph is declared a multigraph. Twice does no harm.
    text = re.sub(r"^(\s*graph\s*\[)", r"\1 multigraph 1 ", text, count=1, flags=re.MULTILINE)
    return Contents.from_networkx(nx.parse_gml(text, label=None))


def read_node_link(file: UserFile) -> Contents:
    """Reads the JSON of networkx and D3, which has a list of nodes and a list of links or edges."""
    record = json.loads(file.text)
    if not isinstance(record, dict) or record.keys().isdisjoint({"links", "edges"}):
        raise GraphmechError(
            f'{file.name} is JSON with no "links" or "edges"; write it with '
            "networkx.node_link_data, or as an edge list"
        )
    record.setdefault("directed", True)
    record.setdefault("nodes", [])
    record["multigraph"] = True  # keeps repeated edges, so that the user is told of them
    graph = nx.node_link_graph(record, edges="links" if "links" in record else "edges")

    # networkx adds any node that an edge names, as when edges use positions in place of ids.
    listed_count = len(record["nodes"])
    if listed_count and listed_count != len(graph):
        raise GraphmechError(
            f"{file.name} lists {listed_count:,} nodes, but with those that its edges name "
            f'there are {len(graph):,}; give each node its own "id", and use those in the edges'
        )
    return Contents.from_networkx(graph)


def read_matrix_market(file: UserFile) -> Contents:
    """Reads a Matrix Market file as an adjacency matrix. Nodes count from 1, as they do in the file."""
    import scipy.io
    import scipy.sparse

    lines = [line.strip() for line in file.lines if line.strip()]
    data = ("\n".join(lines) + "\n").encode()
    rows, columns, entries, _, value_type, symmetry = scipy.io.mminfo(io.BytesIO(data))
    if rows != columns:
        raise GraphmechError(
            f"{file.name} is a matrix of {rows:,} by {columns:,}; an adjacency matrix is square"
        )
    file.check_size(rows, entries)

    matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(data)))
    directed = symmetry == "general"
    if not directed:
        matrix = scipy.sparse.tril(matrix)  # scipy mirrors each entry of a symmetric matrix
    sources, targets = matrix.nonzero()

    contents = Contents(nodes={node: {} for node in range(1, rows + 1)})
    for source, target in zip(sources.tolist(), targets.tolist(), strict=True):
        contents.add_edge(source + 1, target + 1, directed)
    if value_type != "pattern":  # a pattern has positions, and no values
        contents.dropped.append("the weights")
    return contents
