"""Splits a table, as people and spreadsheets write it, into rows of fields, and reads numbers in them."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import NodePair, UserFile
from graphmech.graphs.reading.text import tidy_label

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d{1,3})?")
"""Matches `2`, `-0.5`, `.5` and `1e+03`, and `0,5` with its decimal comma."""
MISSING_NUMBERS = ("na", "n/a", "nan", "inf")
"""What R, pandas and numpy write, in lower case, where there is no weight or no finite distance."""
MAX_TITLE_LINES = 5
"""The most lines of free text that are passed over above a table."""
KONECT_OPENING = re.compile(r"% *(?:a?sym|bip) +(?P<weights>\w+)\s+(?:% *(?P<edge_count>\d+)\s)?")
"""Matches the start of a KONECT file: a line such as `% sym unweighted`, and perhaps one of counts."""

_DELIMITER_BY_NAME = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=."?', re.IGNORECASE)
_LINES_TO_GUESS_FROM = 200
_MAX_QUOTED_ROW_LENGTH = 60

_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]000")
_QUOTED_FIELD = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*"')
"""Matches a text in quotes that starts a field, whatever the delimiter is."""
_TWO_WORDS_THEN_DATA = re.compile(r"\S+ +\S+ +(\{|-?\d+,\d+$)")
"""Matches `a b 0,5` and `a b {'x': 1, 'y': 2}`."""
_QUOTED_OR_BARE_WORD = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)|(\S+)')
"""Matches `"New York"` in its first group, or `Boston` in its second."""
_TRAILING_COMMENT = re.compile(r'\s+[#%]\s[^"]*$')
"""Matches the end of `a b # a remark`, but not that of `a #b`."""

Columns = tuple[int, int]
"""The columns of the sources and of the targets, counted from 0."""


class Line(NamedTuple):
    number: int
    text: str


class Row(NamedTuple):
    line_number: int
    fields: list[str]

    @property
    def filled_columns(self) -> list[int]:
        """Returns the indices of the fields that are not empty."""
        return [column for column, field in enumerate(self.fields) if field]

    @property
    def filled_fields(self) -> list[str]:
        return [field for field in self.fields if field]

    def field_at(self, column: int) -> str:
        """Returns the field in a column, which is empty if the row is too short to have one."""
        return self.fields[column] if column < len(self.fields) else ""

    def __str__(self) -> str:
        """Returns the row as messages quote it, such as `line 1 ('from to')`."""
        excerpt = " ".join(self.fields)[:_MAX_QUOTED_ROW_LENGTH]
        return f"line {self.line_number} ({excerpt!r})"


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    """There is at least one, and each has a field that is not empty."""
    comments: list[Line]
    delimiter: str
    """One character. A space stands for any run of whitespace."""


def read_table(file: UserFile, default_delimiter: str | None = None) -> Table:
    """Returns the file's rows and comments.

    The delimiter is `graph.delimiter`, else the one that a first line such as Excel's `sep=;` states,
    else `default_delimiter`, else a guess.
    """
    lines = [Line(number, text) for number, text in enumerate(file.lines, start=1)]
    lines = [line for line in lines[file.settings.skip_lines or 0 :] if line.text.strip()]

    stated_delimiter = file.settings.delimiter
    if lines and _EXCEL_DELIMITER_LINE.fullmatch(lines[0].text.strip(" ")):
        excel_delimiter = lines[0].text.strip('" ')[-1]
        stated_delimiter = stated_delimiter or excel_delimiter
        lines = lines[1:]
    if stated_delimiter is not None:
        delimiter = _delimiter_character(stated_delimiter)
    else:
        delimiter = default_delimiter or _guess_delimiter(file, lines)

    table = _split_lines(file, lines, delimiter)
    if not table.rows:
        raise GraphmechError(f"{file.name} holds no edges; write one on each line, such as 'a,b'")
    return table


def _delimiter_character(name_or_character: str) -> str:
    if name_or_character in _DELIMITER_BY_NAME:
        return _DELIMITER_BY_NAME[name_or_character]
    if len(name_or_character) != 1:
        raise GraphmechError(
            f"graph.delimiter={name_or_character} is unknown; "
            f"use one character or one of {list(_DELIMITER_BY_NAME)}"
        )
    return name_or_character


def _is_comment(file: UserFile, line: Line) -> bool:
    return file.settings.comments is not False and line.text.lstrip().startswith(("#", "%"))


def _guess_delimiter(file: UserFile, lines: Sequence[Line]) -> str:
    """Returns the first of tab, semicolon, comma and pipe that most lines have, or else a space."""
    if KONECT_OPENING.match(file.text):
        return " "  # these files mix spaces and tabs
    text = "\n".join(line.text for line in lines if not _is_comment(file, line))
    text = _QUOTED_FIELD.sub("x", text)  # a delimiter inside quotes does not count
    # The last lines are clear of any heading.
    sample = [line.strip(" ") for line in text.split("\n")[-_LINES_TO_GUESS_FROM:]]
    for delimiter in "\t;,|":
        lines_with_it = [line for line in sample if delimiter in line.rstrip("\t")]
        if len(lines_with_it) <= len(sample) / 2:
            continue
        if delimiter == "," and all(map(_has_comma_in_edge_data, lines_with_it)):
            continue
        return delimiter
    return " "


def _has_comma_in_edge_data(line: str) -> bool:
    """Returns whether spaces divide the line, and its comma is in a third column, as in `a b 0,5`."""
    return bool(_TWO_WORDS_THEN_DATA.match(line)) and "," not in line.split()[0]


def _split_lines(file: UserFile, lines: Sequence[Line], delimiter: str) -> Table:
    rows = []
    comments = []
    remaining_lines = iter(lines)
    for line in remaining_lines:
        if _is_comment(file, line):
            comments.append(Line(line.number, line.text.strip()))
            continue
        try:
            if delimiter == " ":
                fields = _split_at_whitespace(line.text)
            else:
                fields = _split_as_csv(line.text, remaining_lines, delimiter)
        except (csv.Error, ValueError) as error:
            raise GraphmechError(
                f"{file.name} line {line.number} has {error}; mend that line"
            ) from None
        fields = [tidy_label(field) for field in fields]
        if any(fields):
            rows.append(Row(line.number, fields))
    return Table(rows, comments, delimiter)


def _split_at_whitespace(text: str) -> list[str]:
    """Returns a line's words: `"New York" Boston # by train` gives `["New York", "Boston"]`."""
    if '"' not in text and "#" not in text and "%" not in text:
        return text.split()  # the common case, which is much faster
    fields = []
    for quoted, bare in _QUOTED_OR_BARE_WORD.findall(_TRAILING_COMMENT.sub("", text)):
        if bare.startswith('"'):
            raise ValueError("an unclosed quote")
        fields.append(bare or quoted.replace('""', '"'))
    return fields


def _split_as_csv(text: str, remaining_lines: Iterator[Line], delimiter: str) -> list[str]:
    """Returns a line's fields. A quoted field that runs on uses up some of `remaining_lines`."""
    if '"' not in text:
        return text.split(delimiter)

    def continuation_lines() -> Iterator[str]:
        for line in remaining_lines:
            yield f"\n{line.text}"
        raise ValueError("an unclosed quote")

    lines = chain([text], continuation_lines())
    return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))


def is_number(field: str) -> bool:
    return NUMBER.fullmatch(field) is not None


def as_number(field: str) -> float:
    return float(field.replace(",", "."))


def respell_whole_numbers(edges: list[NodePair]) -> list[NodePair]:
    """Returns the edges with labels such as `2.0` and `2e+00`, which numpy and pandas write, as `2`."""
    sources = {source for source, _ in edges}
    targets = {target for _, target in edges}
    spelling = whole_number_spellings(sources, targets)
    return [(spelling[source], spelling[target]) for source, target in edges]


def whole_number_spellings(sources: set[str], targets: set[str]) -> dict[str, str]:
    """Returns how to spell each label: `2.0` as `2`, if all the labels are whole numbers.

    If any is not, or if `1.000` may mean a thousand, every label keeps its spelling. The sources and the
    targets come apart because each column may have a number format of its own.
    """
    labels = sources | targets
    are_whole = all(is_number(label) and as_number(label).is_integer() for label in labels)
    if not are_whole or _has_thousands_separator(sources) or _has_thousands_separator(targets):
        return {label: label for label in labels}
    return {label: _as_integer_text(label) for label in labels}


def _has_thousands_separator(column: set[str]) -> bool:
    """Returns whether a column has a label such as `1,000` or `1.000` that means a thousand, and not 1.

    A column's numbers share one format. If `1.000` were 1 to three decimal places, then 7 would be
    `7.000`. So beside a bare `7`, it is a thousand.
    """
    has_label_like_thousands = any(map(_COULD_BE_THOUSANDS.fullmatch, column))
    has_bare_integer = any(map(str.isdecimal, column))
    return has_label_like_thousands and has_bare_integer


def _as_integer_text(label: str) -> str:
    if label.lstrip("+-").isdecimal():
        return label  # so `01` and `1` stay two nodes
    return str(int(as_number(label)))
