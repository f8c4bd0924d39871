"""Tables and programs for a paper. Tables need `\\usepackage{booktabs}`, and users' text stays text."""

import re
from collections.abc import Sequence

import pandas

from graphmech.measurements.blocks import Listing

_ESCAPES = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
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
_WIDE_FROM = 28
"""Characters. A column with more is wrapped."""


def escaped(text: str) -> str:
    """What stands between backticks is set as code."""
    pieces = text.translate(str.maketrans(_ESCAPES)).split("`")
    return "".join(f"\\texttt{{{piece}}}" if n % 2 else piece for n, piece in enumerate(pieces))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    columns = list(zip(header, *rows, strict=True))
    is_wide = [max(map(len, column)) > _WIDE_FROM for column in columns]
    wrapped = f"p{{{min(0.4, 0.62 / max(1, sum(is_wide))):.2f}\\linewidth}}"
    sides = ["lr"[all(re.fullmatch(r"[-\d.,]*", cell) for cell in c[1:])] for c in columns]
    kinds = (wrapped if wide else side for wide, side in zip(is_wide, sides, strict=True))
    cells = pandas.DataFrame(rows, columns=list(map(escaped, header))).map(escaped)
    return cells.to_latex(index=False, column_format="".join(kinds))


def program(listing: Listing) -> str:
    def set_as_code(row: str) -> str:
        indent = len(row) - len(row.lstrip())
        return (
            f"\\hspace*{{{indent / 2}em}}" * bool(indent)
            + f"{{\\small{escaped(f'`{row.strip()}`')}}}"
        )

    items = []
    for sentence, code, heads in listing.entries:
        said = [escaped(sentence + f" ({heads})" * bool(heads))] * bool(sentence)
        items.append("\\item " + "\\\\\n  ".join([*said, *map(set_as_code, code.splitlines())]))
    before, after = (map(escaped, notes) for notes in (listing.before, listing.after))
    return "\n".join(
        [*before, r"\begin{enumerate}\raggedright", *items, r"\end{enumerate}", *after, ""]
    )
