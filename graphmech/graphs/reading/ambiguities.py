"""Refuses tables that would read as an edge list, but may well mean another graph.

Each `check_` function looks for one such doubt, and raises an error that names the config key which
settles it. Rows and tables are those of `rows.py`. Columns count from 0 here, and from 1 in messages.
"""

from collections.abc import Sequence
from itertools import combinations

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import NodePair, UserFile
from graphmech.graphs.reading.matrices import Matrix
from graphmech.graphs.reading.rows import NUMBER, Columns, Row, Table, is_number

_MAX_EDGE_LIST_COLUMNS = 4
"""An edge list seldom has more than a source, a target, a weight and a time."""
_MIN_RATIO_OF_TARGETS_TO_ROWS = 0.75
"""An adjacency list has a row for each node, and nearly as many distinct targets as it has rows."""
_MAX_COUNT_DIGITS = 9
"""A longer number is an id or a time, and no count of nodes or edges."""
_CONVINCING_OVERLAP = 0.75
"""Two columns that share this much of their values are taken to hold the nodes."""
_OVERLAP_MARGIN = 0.2
"""Another pair of columns must overlap by this much more to raise a doubt."""


def _two_formats_error(file: UserFile, description: str, format_key: str) -> GraphmechError:
    return GraphmechError(
        f"{file.name} could be {description} or an edge list; "
        f"set graph.format={format_key} or graph.format=edge_list"
    )


def check_square_is_edge_list(file: UserFile, matrix: Matrix) -> None:
    """Raises if a square of numbers is too large, or has too many zeros, to be taken for an edge list."""
    size = len(matrix.cells)
    zeros = sum(row.count(0) for row in matrix.cells)
    # Three weighted edges make a square too, but seldom one that is full of zeros.
    if size > _MAX_EDGE_LIST_COLUMNS or zeros >= size:
        raise _two_formats_error(file, "an adjacency matrix", "matrix")


def check_not_bipartite_matrix(file: UserFile, rows: Sequence[Row]) -> None:
    """Raises if the table has an empty corner, labels along its top and side, and numbers inside."""
    header, *body = rows
    has_column_labels = not header.fields[0] and len(header.filled_columns) > 2
    if has_column_labels and all(_is_label_then_numbers(row) for row in body):
        raise GraphmechError(
            f"{file.name} looks like a matrix whose rows and columns have different labels; "
            "save it as an edge list, or set graph.columns if it is one"
        )


def _is_label_then_numbers(row: Row) -> bool:
    label = row.fields[0]
    return bool(label) and not is_number(label) and all(map(is_number, row.filled_fields[1:]))


def check_not_edge_index(file: UserFile, rows: Sequence[Row]) -> None:
    """Raises if the table is two long rows of one length."""
    widths = [len(row.filled_columns) for row in rows[:2]]
    if len(rows) == 2 and widths[0] == widths[1] and widths[0] > 2:
        raise _two_formats_error(file, "a line of sources above a line of targets", "edge_index")


def check_not_adjacency_list(file: UserFile, rows: Sequence[Row]) -> None:
    """Raises if each row has a different source, and the fields after the second look like nodes."""
    extra_fields = [field for row in rows for field in row.fields[2:] if field]
    sources_repeat = len({row.fields[0] for row in rows}) < len(rows)
    if not extra_fields or sources_repeat:
        return

    # An adjacency list may write its sources as in `a: b c`.
    nodes = {field.removesuffix(":") for row in rows for field in row.fields[:2]}
    extra_values = set(extra_fields)

    # Rows of unequal length are a strong sign, so the extra fields need only be possible nodes.
    widths_differ = len({len(row.filled_columns) for row in rows}) > 1
    could_be_nodes = not extra_values.isdisjoint(nodes) or all(map(str.isdecimal, extra_values))

    # In rows of equal length, the extra fields may be small weights that happen to equal labels. So
    # there they must all be nodes, and vary as much as nodes do.
    are_all_nodes = extra_values <= nodes
    targets = {field for row in rows for field in row.fields[1:]}
    has_many_targets = len(targets) >= _MIN_RATIO_OF_TARGETS_TO_ROWS * len(rows)
    are_varied = len(extra_values) > 2 and has_many_targets

    if (widths_differ and could_be_nodes) or (are_all_nodes and are_varied):
        raise _two_formats_error(file, "a list of each node's successors", "adjlist")


def check_first_row_is_not_counts(file: UserFile, rows: Sequence[Row]) -> None:
    """Raises if the first row could count the nodes and edges, as `4 5` does above five edges."""
    first_row, *edge_rows = rows
    fields = first_row.filled_fields
    are_counts = all(field.isdecimal() and len(field) <= _MAX_COUNT_DIGITS for field in fields)
    if len(fields) not in (2, 3) or not are_counts:
        return
    numbers = [int(field) for field in fields]
    if len(edge_rows) not in numbers:
        return

    # One number counts the edges. Another may exceed the nodes seen, since some can lack an edge.
    numbers.remove(len(edge_rows))
    nodes = {field for row in edge_rows for field in row.fields[:2]}
    if max(numbers) >= len(nodes):
        raise GraphmechError(
            f"{file.name} {first_row} could count the nodes and edges, or be an edge; "
            "set graph.header=true to pass over it, or graph.header=false"
        )


def check_node_columns(file: UserFile, rows: Sequence[Row], columns: Columns) -> None:
    """Raises if another pair of columns looks more like the sources and targets than `columns`."""
    likelier = _likelier_node_columns(rows, columns)
    if likelier is not None:
        raise GraphmechError(
            f"{file.name} could have its nodes in other columns than the first two, as in {rows[0]}; "
            f"set graph.columns=[{likelier[0] + 1},{likelier[1] + 1}] "
            f"or graph.columns=[{columns[0] + 1},{columns[1] + 1}]"
        )


def _likelier_node_columns(rows: Sequence[Row], columns: Columns) -> Columns | None:
    """Returns a pair of columns that is more likely to hold the nodes, or None if there is none.

    Sources and targets share many values. Relations and row numbers share few with either.
    """
    source_column, target_column = columns
    values = {
        column: _values_in_column(rows, column)
        for column in range(source_column, source_column + _MAX_EDGE_LIST_COLUMNS)
    }

    def overlap(pair: Columns) -> float:
        """Returns the Jaccard similarity of two columns' values."""
        first = values.get(pair[0], set())
        second = values.get(pair[1], set())
        return len(first & second) / max(1, len(first | second))

    if overlap(columns) >= _CONVINCING_OVERLAP:
        return None

    varied_columns = [column for column in values if len(values[column]) > 2]
    best_pair = max(combinations(varied_columns, 2), key=overlap, default=columns)
    if overlap(best_pair) > overlap(columns) + _OVERLAP_MARGIN:
        return best_pair

    # In triples such as `Ann likes tea`, no columns may overlap. But relations are fewer than objects.
    relations = values.get(target_column, set())
    objects = values.get(target_column + 1, set())
    could_be_triples = overlap(columns) == 0 and len(relations) < len(objects)
    if could_be_triples and not any(map(_is_edge_data, objects)):
        return source_column, target_column + 1
    return None


def _values_in_column(rows: Sequence[Row], column: int) -> set[str]:
    return {row.field_at(column) for row in rows} - {""}


def _is_edge_data(field: str) -> bool:
    """Returns whether a field starts like a weight, a date, or networkx's `{'weight': 1}`."""
    return bool(NUMBER.match(field)) or field.startswith("{")


def check_equal_word_counts(file: UserFile, rows: Sequence[Row]) -> None:
    """Raises if the rows of a table that is split at spaces differ in their number of words.

    Otherwise `New York Boston` would become the edge from New to York. And a last line that is no
    edge, such as the `start goal` below a puzzle's weighted edges, would become one.
    """
    row_by_count = {_count_extra_words(row): row for row in rows}
    if len(row_by_count) > 1:
        longest = row_by_count[max(row_by_count)]
        shortest = row_by_count[min(row_by_count)]
        raise GraphmechError(
            f"{file.name} {longest} has more words than {shortest}; remove lines "
            "that are no edges, quote labels that hold spaces, set graph.format=adjlist if a line lists "
            "a node's successors, or set graph.columns=[1,2] to ignore the rest"
        )


def _count_extra_words(row: Row) -> int:
    """Returns the number of words after the two nodes, up to a comment or networkx's `{...}`."""
    count = 0
    for word in row.fields[2:]:
        if word.startswith(("{", "#")):
            break
        count += 1
    return count


def check_comments_are_not_edges(file: UserFile, table: Table, edges: Sequence[NodePair]) -> None:
    """Raises if a line that was skipped as a comment could be an edge from a node such as `#oak`."""
    if file.settings.comments is not None:
        return
    labels = {label for edge in edges for label in edge}
    separator = None if table.delimiter == " " else table.delimiter  # None splits at any whitespace
    for comment in table.comments:
        fields = [field.strip() for field in comment.text.split(separator)]
        source = fields[0]
        # A label goes on straight after its `#`, and prose such as `# of edges` does not.
        could_be_label = len(source) > 1 and not source[1].isspace()
        names_a_node = any(field in labels for field in fields[:2])
        if could_be_label and names_a_node:
            raise GraphmechError(
                f"{file.name} line {comment.number} could be a comment or an edge from {source!r}; "
                "set graph.comments=false if it is an edge, or graph.comments=true"
            )
