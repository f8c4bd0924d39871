"""Reads tables with one edge on each row, as people, spreadsheets and graph collections write them.

`headings.py` finds the body: the rows that hold edges, and the columns that hold their nodes.
`ambiguities.py` then refuses a body that could mean something else.
"""

import re
from collections.abc import Sequence

from graphmech.errors import GraphmechError
from graphmech.graphs.reading import ambiguities
from graphmech.graphs.reading.contents import Contents, NodePair, UserFile
from graphmech.graphs.reading.headings import Body, find_body
from graphmech.graphs.reading.rows import (
    KONECT_OPENING,
    Columns,
    Row,
    Table,
    read_table,
    respell_whole_numbers,
)

_IS_DIRECTED_BY_TYPE = {"directed": True, "undirected": False, "mutual": False}
"""The values of the `Type` column that Gephi writes."""
_SAYS_UNDIRECTED = re.compile(r"%\s*(sym|bip)\b|[#%]\s*undirected\b", re.IGNORECASE)
"""Matches KONECT's `% sym` and `% bip`, and SNAP's `# Undirected graph`."""
_SAYS_BIPARTITE = re.compile(r"%\s*bip\b")
_MAX_REPORTED_HEADING_ROWS = 9


def read_edge_list(file: UserFile) -> Contents:
    return edge_list_from_table(file, read_table(file))


def edge_list_from_table(file: UserFile, table: Table) -> Contents:
    """Returns the edges of a file that has already been split into rows."""
    body = find_body(file, table.rows)
    _check_unambiguous(file, table, body)
    _check_konect_opening(file, edge_count=len(body.rows))

    edges = [_edge_in_row(file, row, body.columns) for row in body.rows]
    ambiguities.check_comments_are_not_edges(file, table, edges)
    edges = respell_whole_numbers(edges)

    first_line = body.rows[0].line_number
    opening_comments = [comment.text for comment in table.comments if comment.number < first_line]
    if any(map(_SAYS_BIPARTITE.match, opening_comments)):
        # KONECT numbers each side from 1, so the same number names two different nodes.
        edges = [(f"L{source}", f"R{target}") for source, target in edges]
    file_is_directed = not any(map(_SAYS_UNDIRECTED.match, opening_comments))

    type_column = _find_type_column(body)
    contents = Contents(dropped=_describe_dropped(table, body, type_column))
    for row, (source, target) in zip(body.rows, edges, strict=True):
        if type_column is None:
            directed = file_is_directed
        else:
            directed = _IS_DIRECTED_BY_TYPE[row.fields[type_column].lower()]
        contents.add_edge(source, target, directed)
    return contents


def _check_unambiguous(file: UserFile, table: Table, body: Body) -> None:
    """Raises on any doubt about the table that neither its header nor the user's settings settle."""
    settings = file.settings
    has_heading = body.rows[0].line_number > table.rows[0].line_number
    user_described_heading = settings.header is not None or settings.skip_lines
    if not (has_heading or user_described_heading or KONECT_OPENING.match(file.text)):
        ambiguities.check_first_row_is_not_counts(file, body.rows)

    if settings.columns:
        return
    if table.delimiter == " ":
        ambiguities.check_equal_word_counts(file, body.rows)

    if body.header_names_columns:
        return
    if settings.format is None and body.columns == (0, 1):
        ambiguities.check_not_adjacency_list(file, body.rows)
    ambiguities.check_node_columns(file, body.rows, body.columns)


def _check_konect_opening(file: UserFile, edge_count: int) -> None:
    """Raises if this is a KONECT file whose opening lines show that its rows are not just its edges."""
    opening = KONECT_OPENING.match(file.text)
    if opening is None:
        return
    advice = "save just the edges, without the % lines"
    if opening["weights"] == "dynamic":
        raise GraphmechError(f"{file.name} also removes edges; {advice}")
    stated_count = opening["edge_count"]
    if stated_count is not None and int(stated_count) != edge_count:
        raise GraphmechError(
            f"{file.name} announces {stated_count} edges and holds {edge_count}; {advice}"
        )


def _edge_in_row(file: UserFile, row: Row, columns: Columns) -> NodePair:
    source = row.field_at(columns[0])
    target = row.field_at(columns[1])
    if not source or not target:
        raise GraphmechError(
            f"{file.name} {row} lacks a node in column {columns[0] + 1} or {columns[1] + 1}; "
            "mend it, start it with #, or set graph.columns or graph.delimiter"
        )
    if "\n" in source or "\n" in target:
        raise GraphmechError(f"{file.name} line {row.line_number} has an unclosed quote; close it")
    return source, target


def _find_type_column(body: Body) -> int | None:
    """Returns the column that says on every row whether its edge is directed, if there is one."""
    for column in range(len(body.rows[0].fields)):
        if column not in body.columns and _states_directions(body.rows, column):
            return column
    return None


def _states_directions(rows: Sequence[Row], column: int) -> bool:
    return all(row.field_at(column).lower() in _IS_DIRECTED_BY_TYPE for row in rows)


def _describe_dropped(table: Table, body: Body, type_column: int | None) -> list[str]:
    """Returns a phrase for each part of the table that went unread."""
    body_lines = {row.line_number for row in body.rows}
    heading_rows = [row for row in table.rows if row.line_number not in body_lines]
    dropped = [f"the heading on {row}" for row in heading_rows[:_MAX_REPORTED_HEADING_ROWS]]
    if table.comments:
        dropped.append(f"comment lines ({len(table.comments):,})")
    columns_read = 2 if type_column is None else 3
    if any(len(row.filled_columns) > columns_read for row in body.rows):
        dropped.append(f"all but columns {body.columns[0] + 1} and {body.columns[1] + 1}")
    return dropped
