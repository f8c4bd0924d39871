"""Works out which format a file is in, and calls that format's reader."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from graphmech.config.graph import FileFormat
from graphmech.errors import GraphmechError, first_line
from graphmech.graphs.reading import ambiguities
from graphmech.graphs.reading.contents import Contents, UserFile
from graphmech.graphs.reading.dot import read_dot
from graphmech.graphs.reading.edge_lists import edge_list_from_table, read_edge_list
from graphmech.graphs.reading.libraries import read_gml, read_matrix_market, read_node_link
from graphmech.graphs.reading.matrices import as_matrix, read_matrix
from graphmech.graphs.reading.other_tables import (
    read_adjacency_list,
    read_dimacs,
    read_edge_index,
    read_sif,
)
from graphmech.graphs.reading.pajek import read_pajek
from graphmech.graphs.reading.rows import read_table
from graphmech.graphs.reading.xml_formats import read_gexf, read_graphml


class Format(NamedTuple):
    name: str
    """What messages call the format."""
    read: Callable[[UserFile], Contents]
    """It raises a `GraphmechError` where it has advice of its own. Any other error means "not valid"."""
    suffixes: tuple[str, ...] = ()
    signature: str | None = None
    """A regular expression for what only files of this format have near their start."""


FORMATS: dict[FileFormat, Format] = {
    "graphml": Format("GraphML", read_graphml, (".graphml",), r"\A\W*<.*<?graphml\b"),
    "gexf": Format("GEXF", read_gexf, (".gexf",), r"\A\W*<.*<?gexf\b"),
    # DOT has lines such as `graph [rankdir=LR]` too, but GML has no `=` after a key.
    "gml": Format("GML", read_gml, (".gml",), r'^\s*graph\s*\[(?!\s*"?\w+"?\s*=)'),
    "dot": Format(
        "DOT", read_dot, (".dot", ".gv"), r"^\s*(strict\s+)?(di)?graph\b[^\n,;]*\s*\{\s*[^'}]"
    ),
    "node_link": Format("node-link JSON", read_node_link, (".json",), r'\A\W*\{\s*"'),
    "pajek": Format("Pajek", read_pajek, (".paj",), r"^\s*\*vertices\s+\d"),
    "mtx": Format("Matrix Market", read_matrix_market, (".mtx",), r"\A\W*%%MatrixMarket"),
    "dimacs": Format("DIMACS", read_dimacs, (), r"^p\s+[a-z]+\s+\d+\s+\d+\s*^[acen]\s"),
    "sif": Format("SIF", read_sif, (".sif",)),
    "adjlist": Format("an adjacency list", read_adjacency_list, (".adjlist", ".adj")),
    "matrix": Format("an adjacency matrix", read_matrix),
    "edge_index": Format("an edge index", read_edge_index),
    "edge_list": Format("an edge list", read_edge_list),
}
_UNSUPPORTED_SUFFIXES = {
    "a spreadsheet": ".xlsx .xls .ods .numbers",
    "an archive": ".zip .tar .bz2 .xz .7z",
    "a file of arrays or objects": ".npy .npz .pt .pkl .pickle .gpickle .mat .parquet .rds",
    "Trivial Graph Format": ".tgf",
    "in a format of another program": ".dl .gdf .metis .g6 .s6 .lgl .gw .lgr .nt .ttl .rdf .owl .xml .xgmml",
}
_SIGNATURE_BYTES = 4096
_SIGNATURE_FLAGS = re.IGNORECASE | re.MULTILINE | re.DOTALL
_MAX_QUOTED_ERROR_LENGTH = 120


def read_contents(file: UserFile) -> tuple[str, Contents]:
    """Returns the name of the file's format, and the graph that the file holds."""
    file_format = FORMATS[file.settings.format] if file.settings.format else _recognize(file)
    if file_format is None:
        return _read_unmarked_table(file)
    try:
        return file_format.name, file_format.read(file).with_tidy_ids()
    except GraphmechError:
        raise
    except Exception as error:  # the libraries' parsers raise many kinds
        reason = first_line(error)[:_MAX_QUOTED_ERROR_LENGTH]
        raise GraphmechError(
            f"{file.name} is not valid {file_format.name} ({reason}); "
            "export it again, or set graph.format"
        ) from None


def _recognize(file: UserFile) -> Format | None:
    """Returns the format that the file's first bytes show, or else its suffix, or None if neither does."""
    # The encoding is not yet known. Without its zero bytes, UTF-16 reads as ASCII too.
    opening = file.data[:_SIGNATURE_BYTES].decode("ascii", "ignore").replace("\0", "")
    opening = opening.replace("\r", "\n")
    for file_format in FORMATS.values():
        if file_format.signature and re.search(file_format.signature, opening, _SIGNATURE_FLAGS):
            return file_format

    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    for file_format in FORMATS.values():
        if suffix in file_format.suffixes:
            return file_format
    for description, suffixes in _UNSUPPORTED_SUFFIXES.items():
        if suffix in suffixes.split():
            raise GraphmechError(
                f"{file.name} is {description}, which graphmech does not read; open it in the program "
                "that made it, or in Gephi or networkx, and save it as a CSV edge list or as GraphML"
            )
    return None


def _read_unmarked_table(file: UserFile) -> tuple[str, Contents]:
    """Reads a table that nothing marks as one format: as a matrix if it clearly is one, else as edges.

    Unlike `read_contents`, it need not catch a library's errors or tidy ids, as `read_table` reads it.
    """
    table = read_table(file)
    if not file.settings.columns:  # only an edge list has columns to choose
        if matrix := as_matrix(table.rows):
            if matrix.row_labels and matrix.column_labels:
                return FORMATS["matrix"].name, matrix.contents()
            # Without labels, a square of numbers may just be a few weighted edges.
            ambiguities.check_square_is_edge_list(file, matrix)
        ambiguities.check_not_bipartite_matrix(file, table.rows)
        ambiguities.check_not_edge_index(file, table.rows)
    return FORMATS["edge_list"].name, edge_list_from_table(file, table)
