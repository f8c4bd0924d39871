"""Tables that are not one edge to a line: matrices, adjacency lists, edge indexes, SIF and DIMACS."""

from collections.abc import Sequence
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile
from graphmech.graphs.reading.rows import NUMBER, Row, as_number, read_table, whole_numbers

_TRUTHS = {"": "0", "false": "0", "true": "1"}
_MAX_TITLE_LINES = 3


class Matrix(NamedTuple):
    sources: list[str] | None
    targets: list[str] | None
    cells: list[list[float]]

    def contents(self) -> Contents:
        """Without labels, nodes count from 0."""
        sources = self.sources or self.targets or list(map(str, range(len(self.cells))))
        pairs = [
            (source, target)
            for source, row in zip(sources, self.cells, strict=True)
            for target, cell in zip(self.targets or sources, row, strict=True)
            if cell
        ]
        weighted = any(cell not in (0, 1) for row in self.cells for cell in row)
        return Contents(pairs, [], {node: {} for node in sources}, ["the weights"] * weighted)


def as_matrix(rows: Sequence[Row]) -> Matrix | None:
    """The square table of numbers that the rows hold, with labels on two sides, on one or on none."""
    if len(rows) > len(rows[-1].fields) + 1 + _MAX_TITLE_LINES:
        return None
    width = 1 + max(row.filled[-1] for row in rows)
    fields = [row.fields[:width] for row in rows]
    while len(fields) > 1 and sum(map(bool, fields[0])) == 1 and not NUMBER.match(fields[0][0]):
        del fields[0]  # a title
    header, *body = fields
    names = [row[0] for row in body]
    options = [
        (None, None, fields),
        (None, header, body),
        ([row[0] for row in fields], None, [row[1:] for row in fields]),
    ]
    if body and sorted(header[-len(body) :]) == sorted(names) and len(set(names)) == len(names):
        options.insert(0, (names, header[-len(body) :], [row[1:] for row in body]))
    for sources, targets, cells in options:
        square = len(cells) > 2 and all(len(row) == len(cells) for row in cells)
        distinct = {cell for row in cells for cell in row} if square else ()
        if square and all(NUMBER.fullmatch(cell) or cell.lower() in _TRUTHS for cell in distinct):
            values = [[as_number(_TRUTHS.get(c.lower(), c)) for c in row] for row in cells]
            return Matrix(sources, targets, values)
    return None


def read_matrix(file: UserFile) -> Contents:
    if (matrix := as_matrix(read_table(file).rows)) is None:
        raise GraphmechError(
            f"{file.name} is no square table of numbers with the same labels on its rows and "
            "columns; mend it, or set graph.skip_lines or graph.delimiter"
        )
    return matrix.contents()


def read_edge_index(file: UserFile) -> Contents:
    """PyTorch Geometric's layout: a line of sources, and a line of targets."""
    lines = [[field for field in row.fields if field] for row in read_table(file).rows]
    if len(lines) != 2 or len(lines[0]) != len(lines[1]):
        raise GraphmechError(
            f"{file.name} is no edge index, which has two lines of one length; "
            "set graph.skip_lines, or another graph.format"
        )
    whole = whole_numbers({*lines[0], *lines[1]})
    return Contents([(whole.get(u, u), whole.get(v, v)) for u, v in zip(*lines, strict=True)])


def _lists(file: UserFile, rows: Sequence[Row], first_target: int) -> Contents:
    contents = Contents()
    for row in rows[bool(file.settings.header) :]:
        fields = [field for field in row.fields if field]
        if 1 < len(fields) <= first_target or any(field.startswith("{") for field in fields):
            raise GraphmechError(
                f"{file.name} {row} is not a node and its successors; mend it, or set graph.format"
            )
        contents.nodes[source := fields[0].removesuffix(":")] = {}
        contents.one_way += [(source, target) for target in fields[first_target:]]
    return contents


def read_adjacency_list(file: UserFile) -> Contents:
    """networkx's reader would cut labels at a `#`, and split quoted ones."""
    return _lists(file, read_table(file).rows, first_target=1)


def read_sif(file: UserFile) -> Contents:
    """Cytoscape's: a source, a relation, and any number of targets."""
    rows = read_table(file, "\t" if "\t" in file.text else " ").rows
    contents = _lists(file, rows, first_target=2)
    contents.dropped.append("the relations' names")
    return contents


def read_dimacs(file: UserFile) -> Contents:
    contents, stated = Contents(), None
    for number, line in enumerate(file.lines, start=1):
        match line.split():
            case [] | ["c" | "n", *_]:
                pass
            case ["p", _, nodes, edges] if nodes.isdecimal() and edges.isdecimal():
                file.check_size(int(nodes), stated := int(edges))
                contents.nodes = {str(node + 1): {} for node in range(int(nodes))}
            case ["a" | "e" as kind, source, target, *weights]:
                contents.edges(kind == "a").append((source, target))
                contents.dropped = ["the weights"] if weights else contents.dropped
            case _:
                raise GraphmechError(
                    f"{file.name} line {number} is no DIMACS arc or edge; mend it, or set graph.format"
                )
    found = len(contents.one_way) + len(contents.both_ways)
    if stated not in (None, found, 2 * found):  # some count an undirected edge twice
        raise GraphmechError(f"{file.name} announces {stated:,} edges and holds {found:,}; mend it")
    return contents
