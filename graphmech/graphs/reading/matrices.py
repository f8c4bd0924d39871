"""Reads adjacency matrices. A cell that is neither zero nor missing is an edge from its row to its column."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import Contents, UserFile
from graphmech.graphs.reading.rows import (
    MAX_TITLE_LINES,
    MISSING_NUMBERS,
    NUMBER,
    Row,
    as_number,
    is_number,
    read_table,
)

_NUMBER_FOR_WORD = {"": "0", "false": "0", "true": "1"} | dict.fromkeys(MISSING_NUMBERS, "0")
_MIN_SIZE = 3
"""Any two edges between numbered nodes make a square of size 2."""


class Matrix(NamedTuple):
    row_labels: list[str] | None
    column_labels: list[str] | None
    cells: list[list[float]]

    def contents(self) -> Contents:
        """Returns the edges. Labels on one side serve for both, and without any, nodes count from 0."""
        numbers = [str(node) for node in range(len(self.cells))]
        sources = self.row_labels or self.column_labels or numbers
        targets = self.column_labels or sources
        contents = Contents(nodes={node: {} for node in sources})
        for source, row in zip(sources, self.cells, strict=True):
            for target, cell in zip(targets, row, strict=True):
                if cell != 0:
                    contents.add_edge(source, target, directed=True)
        if any(cell not in (0, 1) for row in self.cells for cell in row):
            contents.dropped.append("the weights")
        return contents


class _Candidate(NamedTuple):
    """One way to divide a table into labels and cells, which are still text."""

    row_labels: list[str] | None
    column_labels: list[str] | None
    cells: list[list[str]]


def read_matrix(file: UserFile) -> Contents:
    matrix = as_matrix(read_table(file).rows)
    if matrix is None:
        raise GraphmechError(
            f"{file.name} is no square table of numbers with the same labels on its rows and "
            "columns; mend it, or set graph.skip_lines or graph.delimiter"
        )
    return matrix.contents()


def as_matrix(rows: Sequence[Row]) -> Matrix | None:
    """Returns the square of numbers that the rows hold, with any labels, or None if they hold none."""
    # This spares a long edge list the work below: a square has a row for each column, and a heading.
    max_rows = len(rows[-1].fields) + 1 + MAX_TITLE_LINES
    if len(rows) > max_rows:
        return None
    for candidate in _ways_to_find_labels(_without_titles_and_padding(rows)):
        if _is_square_of_numbers(candidate.cells):
            cells = [[_cell_value(cell) for cell in row] for row in candidate.cells]
            return Matrix(candidate.row_labels, candidate.column_labels, cells)
    return None


def _without_titles_and_padding(rows: Sequence[Row]) -> list[list[str]]:
    """Returns the rows' fields, without the titles above them and the empty columns on their right."""
    width = 1 + max(row.filled_columns[-1] for row in rows)
    while len(rows) > 1 and _is_title(rows[0]):
        rows = rows[1:]
    return [row.fields[:width] for row in rows]


def _is_title(row: Row) -> bool:
    return len(row.filled_columns) == 1 and not NUMBER.match(row.fields[0])


def _ways_to_find_labels(table: list[list[str]]) -> Iterator[_Candidate]:
    """Yields the table read with labels on both sides, on neither, on top only, and on the left only."""
    top_row, *lower_rows = table
    if lower_rows:
        row_labels = [row[0] for row in lower_rows]
        # They are counted from the right, since the corner may be filled, empty or left out.
        column_labels = top_row[-len(row_labels) :]
        are_unique = len(set(row_labels)) == len(row_labels)
        if are_unique and sorted(row_labels) == sorted(column_labels):
            yield _Candidate(row_labels, column_labels, [row[1:] for row in lower_rows])
    yield _Candidate(None, None, table)
    yield _Candidate(None, top_row, lower_rows)
    yield _Candidate([row[0] for row in table], None, [row[1:] for row in table])


def _is_square_of_numbers(cells: list[list[str]]) -> bool:
    size = len(cells)
    if size < _MIN_SIZE or any(len(row) != size for row in cells):
        return False
    distinct_cells = {cell for row in cells for cell in row}
    return all(is_number(cell) or cell.lower() in _NUMBER_FOR_WORD for cell in distinct_cells)


def _cell_value(cell: str) -> float:
    return as_number(_NUMBER_FOR_WORD.get(cell.lower(), cell))
