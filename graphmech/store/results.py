"""What the measurements found, as files."""

import inspect
from collections.abc import Mapping

from graphmech.errors import GraphmechError
from graphmech.measurements.measurement import Measurement, Result
from graphmech.metrics.tally import Scalars
from graphmech.store.files import write_atomically, write_json, write_table
from graphmech.store.folder import Note, RunFolder


def write_results(
    folder: RunFolder, measurements: Mapping[str, Measurement], results: Mapping[str, Result]
) -> Scalars:
    figures: Scalars = {}
    notes: dict[str, Note] = {}
    for name, result in results.items():
        tables = {table: rows for table, rows in result.tables.items() if rows}
        for other, note in notes.items():
            for shared in {*note.figures} & {*result.figures} | {*note.tables} & {*tables}:
                raise GraphmechError(
                    f"the measurements {other} and {name} both give {shared}; rename it in one"
                )
        about = inspect.cleandoc(type(measurements[name]).__doc__ or "").partition("\n")[0]
        notes[name] = Note(
            about=about, figures=(*result.figures,), tables=(*tables,), reason=result.reason
        )
        figures |= result.figures
        for table, rows in tables.items():
            write_table(folder.table(table), rows)
        for path, record in result.files.items():
            if isinstance(record, str):
                write_atomically(folder.path / path, record)
            else:
                write_json(folder.path / path, record, indent=None)
    write_json(folder.notes_file, {name: note.model_dump() for name, note in notes.items()})
    write_json(folder.metrics_file, figures)
    return figures
