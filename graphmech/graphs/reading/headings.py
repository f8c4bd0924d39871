"""Finds where an edge list's edges begin, and which columns hold their nodes.

Above the edges may stand a heading: first titles, which are free text, and then a header, which names
the columns. The main clue is that a node's label tends to recur further down, and a heading's words do not.

    Flights in 2020         a title
    From,To,Miles           the header
    Oslo,Rome,1250          the body
    Rome,Cairo,1330
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import UserFile
from graphmech.graphs.reading.rows import MAX_TITLE_LINES, MISSING_NUMBERS, Columns, Row, is_number

_SOURCE_WORDS = {"source", "src", "from", "start", "origin", "head", "parent", "sender", "subject"}
_TARGET_WORDS = {
    *("target", "tgt", "dst", "dest", "destination", "to", "end"),
    *("tail", "child", "receiver", "recipient", "object"),
}
_COLUMN_NAME_ENDING = re.compile(r"_?(node)?_?(id|name|label)?$")
"""Matches what follows the telling word in a name such as `source_id` or `FromNodeId`."""
_NUMBERED_COLUMN_NAME = re.compile(r"(node|vertex|id|col|column)_?[12ab]")
_R_DEFAULT_COLUMN_NAMES = ["V1", "V2"]
_NAMES_OF_AN_INDEX_COLUMN = ("", "Unnamed: 0")
"""pandas gives the second name to an index that it has saved, and read back as a column."""


class Body(NamedTuple):
    """The rows that hold edges, and the columns of their sources and targets."""

    rows: list[Row]
    columns: Columns
    header_names_columns: bool = False


class _Shape(NamedTuple):
    """What the rows of edges look like, judged from the table as a whole."""

    usual_width: int
    """The most common number of filled fields in a row."""
    used_columns: list[int]
    """The columns that are filled anywhere in the lower half, which is clear of any heading."""

    @property
    def default_columns(self) -> Columns:
        """Returns the columns that hold the nodes unless a header says otherwise."""
        if len(self.used_columns) < 2:
            return 0, 1
        return self.used_columns[0], self.used_columns[1]


def find_body(file: UserFile, rows: list[Row]) -> Body:
    """Returns the table without its heading. Raises if it is unclear where the edges begin."""
    body = _body_with_index_column(file, rows)
    if body is None:
        body = _body_below_heading(file, rows)
    if not body.rows:
        raise GraphmechError(f"{file.name} holds no edges below its header")
    if file.settings.columns:
        source_column, target_column = file.settings.columns
        return body._replace(columns=(source_column - 1, target_column - 1))
    return body


def _body_with_index_column(file: UserFile, rows: list[Row]) -> Body | None:
    """Returns the body if its first column numbers the rows, as pandas and R write it, or else None.

    pandas leaves that column's name empty, and R leaves it out:

        ,u,v            "V1" "V2"
        0,a,b           "1" "a" "b"
    """
    header_index = _first_row_with_two_fields(rows)
    if header_index is None or file.settings.header is False:
        return None
    header, *body_rows = rows[header_index:]
    if not body_rows or len(body_rows[0].filled_columns) < 3:
        return None
    row_numbers = [row.fields[0] for row in body_rows]
    if not all(map(str.isdecimal, row_numbers)) or len(set(row_numbers)) < len(row_numbers):
        return None

    is_one_field_short = len(header.fields) == len(body_rows[0].fields) - 1
    has_r_names = header.fields[:2] == _R_DEFAULT_COLUMN_NAMES
    if is_one_field_short and (has_r_names or _columns_named_by(header)):
        header = Row(header.line_number, ["", *header.fields])
    if header.fields[0] not in _NAMES_OF_AN_INDEX_COLUMN:
        return None

    if columns := _columns_named_by(header):
        return Body(body_rows, columns, header_names_columns=True)
    return Body(body_rows, (1, 2))


def _first_row_with_two_fields(rows: Sequence[Row]) -> int | None:
    for index, row in enumerate(rows[: MAX_TITLE_LINES + 1]):
        if len(row.filled_columns) > 1:
            return index
    return None


def _columns_named_by(row: Row) -> Columns | None:
    """Returns the source and target columns if the row names them in words that we know, or None.

    `id,Target,Source` gives `(2, 1)`, and `node1,node2` gives `(0, 1)`.
    """
    names = [re.sub(r"[\s-]+", "_", field.lower()) for field in row.fields]
    words = [_COLUMN_NAME_ENDING.sub("", name) for name in names]
    sources = [column for column, word in enumerate(words) if word in _SOURCE_WORDS]
    targets = [column for column, word in enumerate(words) if word in _TARGET_WORDS]
    if sources and targets:
        return sources[0], targets[0]
    numbered = [
        column for column, name in enumerate(names) if _NUMBERED_COLUMN_NAME.fullmatch(name)
    ]
    if len(numbered) == 2:
        return numbered[0], numbered[1]
    return None


def _body_below_heading(file: UserFile, rows: list[Row]) -> Body:
    """Goes down the first rows, past any titles, until it meets a header or the first edge.

    Each row is tried in turn as a header in known words, a title, the header that `graph.header`
    promises, the first edge, and a header in other words. Raises for a row that is clearly none of them.
    """
    shape = _measure_shape(file, rows)
    first_rows = rows[: MAX_TITLE_LINES + 1]
    for index, row in enumerate(first_rows):
        rows_below = rows[index + 1 :]
        body = _body_below_known_header(file, row, rows_below, shape)
        if body is not None:
            return body

        labels_recur = _which_labels_recur(row, rows_below, shape.default_columns)
        if _is_title(row, labels_recur, shape):
            continue

        # The row is either an edge or a header in words that we do not know.
        if file.settings.header:
            return Body(rows_below, shape.default_columns)
        looks_like_edge = any(labels_recur) or all(map(is_number, row.filled_fields[:2]))
        if looks_like_edge or file.settings.header is False:
            return Body(rows[index:], shape.default_columns)
        if _must_be_part_of_heading(row, rows_below):
            continue
        raise GraphmechError(
            f"{file.name} {row} could be a header or an edge; "
            "set graph.header=true or graph.header=false"
        )
    raise GraphmechError(
        f"{file.name} has no edge up to line {first_rows[-1].line_number}; "
        "set graph.skip_lines to pass over the preamble"
    )


def _measure_shape(file: UserFile, rows: Sequence[Row]) -> _Shape:
    widths = Counter(len(row.filled_columns) for row in rows)
    usual_width, _ = widths.most_common(1)[0]
    if usual_width < 2:
        raise GraphmechError(
            f"{file.name} line {rows[-1].line_number} has one column, and an edge needs two; "
            "set graph.delimiter if the file uses an unusual one"
        )
    lower_half = rows[len(rows) // 2 :]
    used_columns = {column for row in lower_half for column in row.filled_columns}
    return _Shape(usual_width, sorted(used_columns))


def _body_below_known_header(
    file: UserFile, row: Row, rows_below: Sequence[Row], shape: _Shape
) -> Body | None:
    """Returns the body if `row` is a header in words that we know, such as `from,to`, or else None."""
    columns = _columns_named_by(row)
    if columns is None or file.settings.header is False:
        return None
    # A much longer row is a sentence that happens to hold the words, such as "from" and "to".
    max_header_width = max(shape.usual_width, len(shape.used_columns)) + 1
    if len(row.filled_columns) > max_header_width:
        return None
    _check_head_and_tail(file, row, columns)

    # Files that were joined repeat their header.
    body_rows = [below for below in rows_below if below.fields != row.fields]
    # A graph may have nodes called `start` and `end`, and then those words recur.
    column_names = {row.fields[column] for column in columns}
    names_recur = any(not column_names.isdisjoint(below.fields) for below in body_rows)
    if names_recur and not file.settings.header:
        return None
    return Body(body_rows, columns, header_names_columns=True)


def _check_head_and_tail(file: UserFile, header: Row, columns: Columns) -> None:
    """Raises for the header `tail,head`, which does not say which way the edges run.

    An edge leaves its head in knowledge graphs, and its tail in graph theory. Both fields write the
    source first, so `head,tail` is a knowledge graph's header, and `columns` takes the head as the source.
    With `tail,head`, that reading and the order of the columns disagree.
    """
    head_column, tail_column = columns
    tail_is_first = tail_column < head_column and "tail" in header.fields[tail_column].lower()
    if tail_is_first and not file.settings.columns:
        tail, head = tail_column + 1, head_column + 1
        raise GraphmechError(
            f"in {file.name}, edges could run from the tail or, as in knowledge graphs, from the head; "
            f"set graph.columns=[{tail},{head}] or graph.columns=[{head},{tail}]"
        )


def _which_labels_recur(row: Row, rows_below: Sequence[Row], columns: Columns) -> list[bool]:
    """Returns, for each label that the row has in `columns`, whether it occurs again further down."""
    fields_below = {field for below in rows_below for field in below.fields}
    labels = [row.field_at(column) for column in columns]
    return [label in fields_below for label in labels if label]


def _is_title(row: Row, labels_recur: Sequence[bool], shape: _Shape) -> bool:
    """Returns whether the row is free text above the table."""
    width = len(row.filled_columns)
    if width < 2:
        # A lone field is a title, unless it is a node's label.
        return not any(labels_recur)
    # A row that is wider than the table is a title, unless it has nodes at both ends of an edge.
    is_too_wide = width > len(shape.used_columns)
    return is_too_wide and not all(labels_recur)


def _must_be_part_of_heading(row: Row, rows_below: Sequence[Row]) -> bool:
    """Returns whether the row stands right above a header, or has text above a column of numbers."""
    if rows_below and _columns_named_by(rows_below[0]):
        return True
    return any(_is_text_above_numbers(row, column, rows_below) for column in row.filled_columns)


def _is_text_above_numbers(row: Row, column: int, rows_below: Sequence[Row]) -> bool:
    field = row.fields[column]
    if is_number(field) or field.lower() in MISSING_NUMBERS:
        return False
    fields_below = [below.fields[column] for below in rows_below if column < len(below.fields)]
    # The first of them does not count, since the row may be a title with the header still to come.
    values = [value for value in fields_below[1:] if value]
    return bool(values) and all(map(is_number, values))
