"""Writes tables and programs as LaTeX, for a paper. The tables need `\\usepackage{booktabs}`.

All text is escaped, so that a name which a user chose can never act as a command.
"""

import re
from collections.abc import Sequence

import pandas

from graphmech.measurements.blocks import Listing
from graphmech.rules.printing import Entry

_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "ρ": r"$\rho$",
    "→": r"$\rightarrow$",
    "–": "--",
    "…": r"\ldots{}",
    "\n": " ",
    "\N{NO-BREAK SPACE}": "~",
}
_NUMBER = re.compile(r"[-\d.,]*")

_MAX_UNWRAPPED_CHARACTERS = 28
"""A column with a longer cell is wrapped."""
# The shares of the line's width that one wrapped column may take, and all of them together.
_MAX_WRAPPED_WIDTH = 0.4
_TOTAL_WRAPPED_WIDTH = 0.62


def _escaped(text: str) -> str:
    """Returns text as LaTeX, in which whatever stood between backticks is set as code."""
    pieces = text.translate(str.maketrans(_ESCAPES)).split("`")
    for index in range(1, len(pieces), 2):
        pieces[index] = _command("texttt", pieces[index])
    return "".join(pieces)


def _command(name: str, argument: str) -> str:
    return "\\" + name + "{" + argument + "}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns a booktabs table."""
    cells = pandas.DataFrame(rows, columns=[_escaped(title) for title in header]).map(_escaped)
    return cells.to_latex(index=False, column_format=_column_format(header, rows))


def _column_format(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns a format such as "lrr": long texts are wrapped, short ones go left, and numbers right."""
    columns = list(zip(header, *rows, strict=True))
    are_wrapped = [max(map(len, column)) > _MAX_UNWRAPPED_CHARACTERS for column in columns]
    wrapped_count = max(1, sum(are_wrapped))
    wrapped_width = min(_MAX_WRAPPED_WIDTH, _TOTAL_WRAPPED_WIDTH / wrapped_count)
    formats = []
    for (_title, *cells), is_wrapped in zip(columns, are_wrapped, strict=True):
        if is_wrapped:
            formats.append("p{" + f"{wrapped_width:.2f}" + r"\linewidth}")
        elif all(_NUMBER.fullmatch(cell) for cell in cells):
            formats.append("r")
        else:
            formats.append("l")
    return "".join(formats)


def program(listing: Listing) -> str:
    """Returns a program as a numbered list, between its remarks."""
    lines = [
        *(_escaped(remark) for remark in listing.before),
        r"\begin{enumerate}\raggedright",
        *(_item(entry) for entry in listing.entries),
        r"\end{enumerate}",
        *(_escaped(remark) for remark in listing.after),
    ]
    return "\n".join(lines) + "\n"


def _item(entry: Entry) -> str:
    """Returns one rule as an item of the list: its sentence and its heads, and then its code."""
    lines = []
    if entry.sentence:
        heads = f" ({entry.heads})" if entry.heads else ""
        lines.append(_escaped(entry.sentence + heads))
    lines += [_code_line(line) for line in entry.code.splitlines()]
    line_break = r"\\" + "\n  "
    return r"\item " + line_break.join(lines)


def _code_line(line: str) -> str:
    """Returns a line of code in a small typewriter font, with half an em for each space of indent."""
    code = r"{\small" + _escaped(f"`{line.strip()}`") + "}"
    indent = len(line) - len(line.lstrip())
    if indent:
        return _command("hspace*", f"{indent / 2}em") + code
    return code
