"""Edge lists as people and spreadsheets write them. What is ambiguous is asked, never guessed."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.reading import ambiguities
from graphmech.graphs.reading.contents import Contents, Pair, UserFile
from graphmech.graphs.reading.rows import KONECT, NUMBER, Row, Table, read_table, whole_numbers

_SOURCE_NAMES = {"source", "src", "from", "start", "origin", "head", "parent", "sender", "subject"}
_TARGET_NAMES = {"target", "tgt", "dst", "dest", "destination", "to", "end", "tail", "child"}
_TARGET_NAMES |= {"receiver", "recipient", "object"}
_NUMBERED_NAME = re.compile(r"(node|vertex|id|col|column)_?[12ab]")
_MAX_TITLE_LINES = 5
_DIRECTIONS = {"directed": True, "undirected": False, "mutual": False}
_SAYS_UNDIRECTED = re.compile(r"%\s*(sym|bip)\b|[#%]\s*undirected\b", re.I)  # KONECT and SNAP


class _Body(NamedTuple):
    rows: list[Row]
    columns: tuple[int, int]
    named: bool = False
    """Whether a header says which columns hold the nodes."""


def read_edge_list(file: UserFile, table: Table | None = None) -> Contents:
    table, settings = table or read_table(file), file.settings
    rows, columns, named = _without_row_names(file, table.rows) or _strip_heading(file, table.rows)
    if not rows:
        raise GraphmechError(f"{file.name} holds no edges below its header")
    konect = KONECT.match(file.text)
    if settings.header is None and not (settings.skip_lines or konect) and rows[0] is table.rows[0]:
        ambiguities.check_counts(file, rows)
    if settings.columns:
        columns = (settings.columns[0] - 1, settings.columns[1] - 1)
    elif table.delimiter == " ":
        ambiguities.check_widths(file, rows)
    if not (named or settings.columns):
        if settings.format is None and columns == (0, 1):
            ambiguities.check_further_nodes(file, rows)
        ambiguities.check_columns(file, rows, columns)
    if konect and (konect[2] == "dynamic" or int(konect[3] or len(rows)) != len(rows)):
        fault = f"announces {konect[3]} edges and holds {len(rows)}"
        fault = "also removes edges" if konect[2] == "dynamic" else fault
        raise GraphmechError(f"{file.name} {fault}; save just the edges, without the % lines")
    pairs = [_pair(file, row, columns) for row in rows]
    ambiguities.check_comments(file, table, pairs)
    if whole := whole_numbers({label for pair in pairs for label in pair}):
        pairs = [(whole.get(u, u), whole.get(v, v)) for u, v in pairs]
    preamble = [line for number, line in table.comments if number < rows[0].line]
    if any(re.match(r"%\s*bip\b", line) for line in preamble):  # each side counts from 1
        pairs = [(f"L{u}", f"R{v}") for u, v in pairs]
    directed = not any(map(_SAYS_UNDIRECTED.match, preamble))
    contents, kind = Contents(), _direction_column(rows, columns)
    for row, pair in zip(rows, pairs, strict=True):
        one_way = directed if kind is None else _DIRECTIONS[row.fields[kind].lower()]
        contents.edges(one_way).append(pair)
    read = {row.line for row in rows}
    contents.dropped += [f"the heading on {row}" for row in table.rows if row.line not in read][:9]
    contents.dropped += [f"comment lines ({len(table.comments):,})"] * bool(table.comments)
    if any(len(row.filled) > 2 + (kind is not None) for row in rows):
        contents.dropped.append(f"all but columns {columns[0] + 1} and {columns[1] + 1}")
    return contents


def _direction_column(rows: Sequence[Row], nodes: tuple[int, int]) -> int | None:
    """Gephi's Type."""
    for column in set(range(min(len(row.fields) for row in rows))) - set(nodes):
        if all(row.fields[column].lower() in _DIRECTIONS for row in rows):
            return column
    return None


def _without_row_names(file: UserFile, rows: list[Row]) -> _Body | None:
    """pandas and R put each row's name first, under a heading that is empty or left out."""
    for place, header in enumerate(rows[: _MAX_TITLE_LINES + 1]):
        body = rows[place + 1 :]
        if len(header.filled) > 1:
            break
    else:
        return None
    if file.settings.header is False or not body or len(body[0].filled) < 3:
        return None
    names = [row.fields[0] for row in body]
    if not all(map(str.isdecimal, names)) or len(set(names)) < len(names):
        return None
    is_header = _named_columns(header) or header.fields[:2] == ["V1", "V2"]
    if len(header.fields) == len(body[0].fields) - 1 and (is_header):
        header = Row(header.line, ["", *header.fields])
    if header.fields[0] not in ("", "Unnamed: 0"):
        return None
    return _Body(body, _named_columns(header) or (1, 2), _named_columns(header) is not None)


def _named_columns(row: Row) -> tuple[int, int] | None:
    """The source and target columns, if the row is a header in words that we know."""
    words = [re.sub(r"[\s-]+", "_", field.lower()) for field in row.fields]
    stems = [re.sub(r"_?(node)?_?(id|name|label)?$", "", word) for word in words]
    sources = [column for column, stem in enumerate(stems) if stem in _SOURCE_NAMES]
    targets = [column for column, stem in enumerate(stems) if stem in _TARGET_NAMES]
    if sources and targets:
        return sources[0], targets[0]
    numbered = [column for column, word in enumerate(words) if _NUMBERED_NAME.fullmatch(word)]
    return (numbered[0], numbered[1]) if len(numbered) == 2 else None


def _strip_heading(file: UserFile, rows: list[Row]) -> _Body:
    """Drop titles and the header."""
    name, settings = file.name, file.settings
    usual = Counter(len(row.filled) for row in rows).most_common(1)[0][0]
    used = sorted({column for row in rows[len(rows) // 2 :] for column in row.filled})
    if usual < 2:
        raise GraphmechError(
            f"{name} line {rows[-1].line} has one column, and an edge needs two; "
            "set graph.delimiter if the file uses an unusual one"
        )
    plain = (used[0], used[1]) if len(used) > 1 else (0, 1)
    for place, row in enumerate(rows[: _MAX_TITLE_LINES + 1]):
        later = {field for after in rows[place + 1 :] for field in after.fields}
        known = [row.fields[c] in later for c in plain if c < len(row.fields) and row.fields[c]]
        named = _named_columns(row)
        if named and settings.header is not False and len(row.filled) <= max(usual, len(used)) + 1:
            body = [after for after in rows[place + 1 :] if after.fields != row.fields]
            from_tail = named[0] > named[1] and "tail" in row.fields[named[1]].lower()
            if from_tail and not settings.columns:
                first, second = named[1] + 1, named[0] + 1
                raise GraphmechError(
                    f"in {name}, edges could run from the tail or, as in knowledge graphs, from the head; "
                    f"set graph.columns=[{first},{second}] or graph.columns=[{second},{first}]"
                )
            names = {row.fields[column] for column in named}
            if settings.header or all(names.isdisjoint(one.fields) for one in body):
                return _Body(body, named, True)
        is_title = len(row.filled) < 2 or (len(row.filled) > len(used) and not all(known))
        if is_title and not (len(row.filled) < 2 and any(known)):
            continue
        if settings.header is not None:
            return _Body(rows[place + settings.header :], plain)
        if any(known) or all(NUMBER.fullmatch(row.fields[c]) for c in row.filled[:2]):
            return _Body(rows[place:], plain)
        following = rows[place + 1 : place + 2]
        if following and _named_columns(following[0]):
            continue
        if any(_is_heading_of_numbers(row, column, rows[place + 1 :]) for column in row.filled):
            continue
        raise GraphmechError(
            f"{name} {row} could be a header or an edge; set graph.header=true or graph.header=false"
        )
    raise GraphmechError(
        f"{name} has no edge up to line {row.line}; set graph.skip_lines to pass over the preamble"
    )


def _is_heading_of_numbers(row: Row, column: int, body: Sequence[Row]) -> bool:
    below = [after.fields[column] for after in body if column < len(after.fields)]
    numeric = [bool(NUMBER.fullmatch(field)) for field in below[1:] if field]
    return bool(numeric) and all(numeric) and not NUMBER.fullmatch(row.fields[column])


def _pair(file: UserFile, row: Row, columns: tuple[int, int]) -> Pair:
    pair = [row.fields[column] for column in columns if column < len(row.fields)]
    if len(pair) < 2 or not all(pair):
        raise GraphmechError(
            f"{file.name} {row} lacks a node in column {columns[0] + 1} or {columns[1] + 1}; "
            "mend it, start it with #, or set graph.columns or graph.delimiter"
        )
    if "\n" in pair[0] or "\n" in pair[1]:
        raise GraphmechError(f"{file.name} line {row.line} has an unclosed quote; close it")
    return pair[0], pair[1]
