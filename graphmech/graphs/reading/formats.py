"""Which format a file is in, and its reader."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from graphmech.config.graph import FileFormat
from graphmech.errors import GraphmechError, first_line
from graphmech.graphs.reading import ambiguities, layouts, libraries, markup
from graphmech.graphs.reading.contents import Contents, UserFile
from graphmech.graphs.reading.edge_lists import read_edge_list
from graphmech.graphs.reading.rows import read_table


class Format(NamedTuple):
    name: str
    read: Callable[[UserFile], Contents]
    suffixes: str = ""
    opening: str | None = None
    """What only files of this format have near their start."""


FORMATS: dict[FileFormat, Format] = {
    "graphml": Format("GraphML", markup.read_graphml, ".graphml", r"\A\W*<.*<?graphml\b"),
    "gexf": Format("GEXF", markup.read_gexf, ".gexf", r"\A\W*<.*<?gexf\b"),
    "gml": Format("GML", libraries.read_gml, ".gml", r"^\s*graph\s*\["),
    "dot": Format(
        "DOT", libraries.read_dot, ".dot .gv", r"^\s*(strict\s+)?(di)?graph\b[^\n,;]*\s*\{\s*[^'}]"
    ),
    "node_link": Format("node-link JSON", libraries.read_node_link, ".json", r'\A\W*\{\s*"'),
    "pajek": Format("Pajek", libraries.read_pajek, ".paj", r"^\s*\*vertices\s+\d"),
    "mtx": Format("Matrix Market", libraries.read_matrix_market, ".mtx", r"\A\W*%%MatrixMarket"),
    "dimacs": Format("DIMACS", layouts.read_dimacs, "", r"^p\s+[a-z]+\s+\d+\s+\d+\s*^[acen]\s"),
    "sif": Format("SIF", layouts.read_sif, ".sif"),
    "adjlist": Format("an adjacency list", layouts.read_adjacency_list, ".adjlist .adj"),
    "matrix": Format("an adjacency matrix", layouts.read_matrix),
    "edge_index": Format("an edge index", layouts.read_edge_index),
    "edge_list": Format("an edge list", read_edge_list),
}
_UNREAD = {
    "a spreadsheet": ".xlsx .xls .ods .numbers",
    "an archive": ".zip .tar .bz2 .xz .7z",
    "a file of arrays or objects": ".npy .npz .pt .pkl .pickle .gpickle .mat .parquet .rds",
    "Trivial Graph Format": ".tgf",
    "in a format of another program": ".dl .gdf .metis .g6 .s6 .lgl .gw .lgr .nt .ttl .rdf .owl .xml .xgmml",
}
_OPENING_BYTES = 4096


def read_contents(file: UserFile) -> tuple[str, Contents]:
    """With the name of the format."""
    known = FORMATS[file.settings.format] if file.settings.format else _recognize(file)
    if known is None:
        table = read_table(file)
        matrix = None if file.settings.columns else layouts.as_matrix(table.rows)
        if matrix and matrix.sources and matrix.targets:
            return FORMATS["matrix"].name, matrix.contents()
        if not file.settings.columns:
            ambiguities.check_layout(file, table.rows, matrix)
        return FORMATS["edge_list"].name, read_edge_list(file, table)
    try:
        return known.name, known.read(file).tidied()
    except GraphmechError:
        raise
    except Exception as error:  # the libraries' parsers raise many kinds
        raise GraphmechError(
            f"{file.name} is not valid {known.name} ({first_line(error)[:120]}); "
            "export it again, or set graph.format"
        ) from None


def _recognize(file: UserFile) -> Format | None:
    """By how it opens, or else by its name. None is a table."""
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    opening = file.data[:_OPENING_BYTES].decode("ascii", "ignore").replace("\0", "")
    opening, flags = opening.replace("\r", "\n"), re.I | re.M | re.S
    kinds = FORMATS.values()
    found = [kind for kind in kinds if kind.opening and re.search(kind.opening, opening, flags)]
    if found := found + [kind for kind in kinds if suffix in kind.suffixes.split()]:
        return found[0]
    for name, suffixes in _UNREAD.items():
        if suffix in suffixes.split():
            raise GraphmechError(
                f"{file.name} is {name}, which graphmech does not read; open it in the program that "
                "made it, or in Gephi or networkx, and save it as a CSV edge list or as GraphML"
            )
    return None
