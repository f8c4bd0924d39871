"""Tables that would read as an edge list, but may well mean another graph. Each is asked about."""

from collections.abc import Sequence
from itertools import combinations, takewhile

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Pair, UserFile
from graphmech.graphs.reading.layouts import Matrix
from graphmech.graphs.reading.rows import NUMBER, Row, Table

_COLUMNS_COMPARED = 4
_MOST = 0.75
_CLEARLY_MORE_OVERLAP = 0.2


def _could_be(file: UserFile, layout: str, format_name: str) -> GraphmechError:
    return GraphmechError(
        f"{file.name} could be {layout} or an edge list; "
        f"set graph.format={format_name} or graph.format=edge_list"
    )


def check_layout(file: UserFile, rows: Sequence[Row], matrix: Matrix | None) -> None:
    if matrix is not None:
        cells = matrix.cells
        # Three weighted edges make a square too, but seldom one that is full of zeros.
        if len(cells) > 4 or sum(row.count(0) for row in cells) >= len(cells):
            raise _could_be(file, "an adjacency matrix", "matrix")
    header, *body = rows
    if not header.fields[0] and len(header.filled) > 2 and _are_named_numbers(body):
        raise GraphmechError(
            f"{file.name} looks like a matrix whose rows and columns have different labels; "
            "save it as an edge list, or set graph.columns if it is one"
        )
    if len(rows) == 2 and len(rows[0].filled) == len(rows[1].filled) > 2:
        raise _could_be(file, "a line of sources above a line of targets", "edge_index")


def _are_named_numbers(rows: Sequence[Row]) -> bool:
    are_named = all(row.fields[0] and not NUMBER.fullmatch(row.fields[0]) for row in rows)
    cells = (row.fields[column] for row in rows for column in row.filled[1:])
    return are_named and all(map(NUMBER.fullmatch, cells))


def check_further_nodes(file: UserFile, rows: Sequence[Row]) -> None:
    """In an adjacency list, each line has a source of its own, and further columns name nodes."""
    further = [field for row in rows for field in row.fields[2:] if field]
    if not further or len({row.fields[0] for row in rows}) < len(rows):
        return
    named = {field.removesuffix(":") for row in rows for field in row.fields[:2]}
    known = sum(field in named for field in further) / len(further)
    ragged = len({len(row.filled) for row in rows}) > 1
    targets = {field for row in rows for field in row.fields[1:]}
    regular = known == 1 and len(set(further)) > 2 and len(targets) >= _MOST * len(rows)
    if regular or (ragged and (known > 0 or all(map(str.isdecimal, further)))):
        raise _could_be(file, "a list of each node's successors", "adjlist")


def check_counts(file: UserFile, rows: Sequence[Row]) -> None:
    first = [rows[0].fields[column] for column in rows[0].filled]
    if not (2 <= len(first) <= 3 and all(one.isdecimal() and len(one) < 10 for one in first)):
        return
    counts = list(map(int, first))
    if len(rows) - 1 in counts:
        counts.remove(len(rows) - 1)
        if max(counts) >= len({field for row in rows[1:] for field in row.fields[:2]}):
            raise GraphmechError(
                f"{file.name} {rows[0]} could count the nodes and edges, or be an edge; "
                "set graph.header=true to pass over it, or graph.header=false"
            )


def check_columns(file: UserFile, rows: Sequence[Row], columns: tuple[int, int]) -> None:
    """Sources and targets share labels. Relations and row numbers share few with either."""
    values = {
        column: {row.fields[column] for row in rows if column < len(row.fields)} - {""}
        for column in range(columns[0], columns[0] + _COLUMNS_COMPARED)
    }

    def overlap(pair: tuple[int, int]) -> float:
        one, other = (values.get(column, set()) for column in pair)
        return len(one & other) / max(1, len(one | other))

    varied = [column for column, labels in values.items() if len(labels) > 2]
    best = max(combinations(varied, 2), key=overlap, default=columns)
    third = values.get(columns[1] + 1, set())
    if overlap(columns) >= _MOST:
        return
    if overlap(best) <= overlap(columns) + _CLEARLY_MORE_OVERLAP:
        is_relation = not overlap(columns) and len(third) > len(values.get(columns[1], ()))
        if not is_relation or any(NUMBER.match(one) or one[0] == "{" for one in third):
            return
        best = columns[0], columns[1] + 1
    raise GraphmechError(
        f"{file.name} could have its nodes in other columns than the first two, as in {rows[0]}; set "
        f"graph.columns=[{best[0] + 1},{best[1] + 1}] or graph.columns=[{columns[0] + 1},{columns[1] + 1}]"
    )


def check_widths(file: UserFile, rows: Sequence[Row]) -> None:
    """`New York Boston` would silently become the edge New, York, and a closing query an edge too."""
    plain = (takewhile(lambda field: field[:1] not in ("{", "#"), row.fields[2:]) for row in rows)
    widths = {len(list(fields)): row for fields, row in zip(plain, rows, strict=True)}
    if len(widths) > 1:
        raise GraphmechError(
            f"{file.name} {widths[max(widths)]} has more words than {widths[min(widths)]}; remove lines "
            "that are no edges, quote labels that hold spaces, set graph.format=adjlist if a line lists "
            "a node's successors, or set graph.columns=[1,2] to ignore the rest"
        )


def check_comments(file: UserFile, table: Table, pairs: Sequence[Pair]) -> None:
    """A line that starts with a label such as `#oak` would silently be lost as a comment."""
    labels = {label for pair in pairs for label in pair}
    for number, line in table.comments if file.settings.comments is None else ():
        first, *others = (one.strip() for one in line.split(table.delimiter.strip(" ") or None))
        if first[1:2].strip() and (first in labels or labels.intersection(others[:1])):
            raise GraphmechError(
                f"{file.name} line {number} could be a comment or an edge from {first!r}; "
                "set graph.comments=false if it is an edge, or graph.comments=true"
            )
