"""Reads the tables that are neither edge lists nor matrices: edge indexes, adjacency lists, SIF, DIMACS."""

from collections.abc import Sequence

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile
from graphmech.graphs.reading.rows import (
    Row,
    read_table,
    respell_whole_numbers,
    whole_number_spellings,
)


def read_edge_index(file: UserFile) -> Contents:
    """Reads PyTorch Geometric's form: a line of sources above a line of targets."""
    lines = [row.filled_fields for row in read_table(file).rows]
    if len(lines) != 2 or len(lines[0]) != len(lines[1]):
        raise GraphmechError(
            f"{file.name} is no edge index, which has two lines of one length; "
            "set graph.skip_lines, or another graph.format"
        )
    sources, targets = lines
    edges = list(zip(sources, targets, strict=True))
    return Contents(directed_edges=respell_whole_numbers(edges))


def read_adjacency_list(file: UserFile) -> Contents:
    """Reads lines of a source and its targets, such as `a b c` or `a: b c`.

    networkx's reader would cut labels at a `#`, and split quoted ones.
    """
    contents = _read_successor_rows(file, read_table(file).rows, first_target_column=1)
    # pandas writes `2.0` in every column that a short row leaves empty, and `2` in the others.
    sources = {str(node) for node in contents.nodes}
    targets = {target for _, target in contents.directed_edges}
    spelling = whole_number_spellings(sources, targets)
    return Contents(
        directed_edges=[(spelling[u], spelling[v]) for u, v in contents.directed_edges],
        nodes={spelling[source]: {} for source in sources},
    )


def read_sif(file: UserFile) -> Contents:
    """Reads Cytoscape's Simple Interaction Format: a source, a relation and its targets on each line."""
    # The format's own rule is that a file with any tab is split at tabs alone.
    delimiter = "\t" if "\t" in file.text else " "
    rows = read_table(file, default_delimiter=delimiter).rows
    contents = _read_successor_rows(file, rows, first_target_column=2)
    contents.dropped.append("the relations' names")
    return contents


def _read_successor_rows(file: UserFile, rows: Sequence[Row], first_target_column: int) -> Contents:
    """Returns an edge from each row's first field to each of its targets. A source may stand alone."""
    if file.settings.header:
        rows = rows[1:]
    contents = Contents()
    for row in rows:
        fields = row.filled_fields
        source = fields[0].removesuffix(":")
        targets = fields[first_target_column:]
        has_relation_without_target = len(fields) > 1 and not targets
        has_edge_data = any(field.startswith("{") for field in fields)  # as networkx's edge lists
        if has_relation_without_target or has_edge_data:
            raise GraphmechError(
                f"{file.name} {row} is not a node and its successors; mend it, or set graph.format"
            )
        contents.nodes[source] = {}
        for target in targets:
            contents.add_edge(source, target, directed=True)
    return contents


def read_dimacs(file: UserFile) -> Contents:
    """Reads DIMACS, in which a line's first letter says what it holds.

    `p` counts the nodes and edges, `a` is a directed edge and `e` an undirected one. Comments (`c`) and
    the data of nodes (`n`) are passed over.
    """
    contents = Contents()
    stated_count = None
    for line_number, line in enumerate(file.lines, start=1):
        match line.split():
            case [] | ["c" | "n", *_]:
                pass
            case ["p", _, nodes, edges] if nodes.isdecimal() and edges.isdecimal():
                stated_count = int(edges)
                file.check_size(int(nodes), stated_count)
                contents.nodes = {str(node): {} for node in range(1, int(nodes) + 1)}
            case ["a" | "e" as letter, source, target, *weights]:
                contents.add_edge(source, target, directed=letter == "a")
                if weights:
                    contents.dropped = ["the weights"]
            case _:
                raise GraphmechError(
                    f"{file.name} line {line_number} is no DIMACS arc or edge; "
                    "mend it, or set graph.format"
                )
    edge_count = len(contents.all_edges)
    # Some files count an undirected edge twice.
    if stated_count is not None and stated_count not in (edge_count, 2 * edge_count):
        raise GraphmechError(
            f"{file.name} announces {stated_count:,} edges and holds {edge_count:,}; mend it"
        )
    return contents
