"""A table as people and spreadsheets write it, split into rows of fields."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from graphmech.config.graph import GraphFile
from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import UserFile
from graphmech.graphs.reading.text import tidy_label

NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d{1,3})?")
KONECT = re.compile(r"% *(a?sym|bip) +(\w+)\s+(?:% *(\d+)\s)?")
_DELIMITERS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}
_SPACED_FIELD = re.compile(r'"((?:[^"]|"")*)"(?=\s|$)|(\S+)')
_SNIFFED_LINES = 200
Lines = list[tuple[int, str]]


class Row(NamedTuple):
    line: int
    fields: list[str]

    @property
    def filled(self) -> list[int]:
        return [column for column, field in enumerate(self.fields) if field]

    def __str__(self) -> str:
        return f"line {self.line} ({' '.join(self.fields)[:60]!r})"


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    comments: Lines
    delimiter: str


def read_table(file: UserFile, usual_delimiter: str | None = None) -> Table:
    lines = list(enumerate(file.lines, start=1))[file.settings.skip_lines or 0 :]
    lines = [(number, line) for number, line in lines if line.strip()]
    delimiter = _stated_delimiter(lines, file.settings) or usual_delimiter
    marks = () if file.settings.comments is False else ("#", "%")
    delimiter = delimiter or (" " if KONECT.match(file.text) else None)  # it mixes spaces and tabs
    uncommented = (line for _, line in lines if not line.lstrip().startswith(marks))
    delimiter = delimiter or _sniff(list(uncommented))
    rows, comments, rest = [], [], iter(lines)
    for number, line in rest:
        if line.lstrip().startswith(marks):
            comments.append((number, line.strip()))
            continue
        try:
            fields = _spaced(line) if delimiter == " " else _delimited(line, rest, delimiter)
        except (csv.Error, ValueError) as error:
            raise GraphmechError(f"{file.name} line {number} has {error}; mend that line") from None
        row = Row(number, [tidy_label(field) for field in fields])
        if any(row.fields):
            rows.append(row)
    if not rows:
        raise GraphmechError(f"{file.name} holds no edges; write one on each line, such as 'a,b'")
    return Table(rows, comments, delimiter)


def _stated_delimiter(lines: Lines, settings: GraphFile) -> str | None:
    stated = settings.delimiter
    if lines and re.fullmatch(r'"?sep=."?', lines[0][1].strip("\r\n "), re.I):  # Excel's hint
        hint = lines.pop(0)[1].strip('" ')[-1]
        stated = stated or hint
    if stated is not None and stated not in _DELIMITERS and len(stated) != 1:
        raise GraphmechError(
            f"graph.delimiter={stated} is unknown; use one character or one of {list(_DELIMITERS)}"
        )
    return stated and _DELIMITERS.get(stated, stated)


def _sniff(lines: Sequence[str]) -> str:
    """The first delimiter that most lines have outside quotes."""
    unquoted = re.sub(r'(?<![^\s,;|])"(?:[^"]|"")*"', "x", "\n".join(lines))
    bare = [line.strip(" ") for line in unquoted.split("\n")[-_SNIFFED_LINES:]]
    for delimiter in "\t;,|":
        having = [line for line in bare if delimiter in line.rstrip("\t")]
        if 2 * len(having) > len(bare):
            # In `a b 0,5` or `a b {'x': 1, 'y': 2}` the comma is inside the third column.
            if delimiter == "," and all(
                re.match(r"\S+ +\S+ +(\{|-?\d+,\d+$)", one) and "," not in one.split()[0]
                for one in having
            ):
                continue
            return delimiter
    return " "


def _spaced(line: str) -> list[str]:
    if '"' not in line and "#" not in line and "%" not in line:
        return line.split()
    found = _SPACED_FIELD.findall(re.sub(r'\s+[#%]\s[^"]*$', "", line))
    if any(bare.startswith('"') for _, bare in found):
        raise ValueError("an unclosed quote")
    return [bare or quoted.replace('""', '"') for quoted, bare in found]


def _delimited(line: str, rest: Iterator[tuple[int, str]], delimiter: str) -> list[str]:
    """A quoted field may run on into the lines that follow."""

    def following() -> Iterator[str]:
        for _, later in rest:
            yield f"\n{later}"
        raise ValueError("an unclosed quote")

    if '"' not in line:
        return line.split(delimiter)
    return next(csv.reader(chain([line], following()), delimiter=delimiter, skipinitialspace=True))


def as_number(field: str) -> float:
    return float(field.replace(",", "."))


def whole_numbers(labels: set[str]) -> dict[str, str]:
    """New labels where numpy or pandas wrote whole numbers as 2.0 or 2.0e+00, and all are such."""
    if not all(NUMBER.fullmatch(label) and as_number(label).is_integer() for label in labels):
        return {}
    respelled = (label for label in labels if not label.lstrip("+-").isdecimal())
    return {label: str(int(as_number(label))) for label in respelled}
