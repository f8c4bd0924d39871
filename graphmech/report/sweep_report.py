"""The results.csv and report.html of a sweep, or of several runs and sweeps."""

import os
from pathlib import Path
from typing import Any

import pandas

from graphmech.report.style import render
from graphmech.report.sweep_figures import PLOTTED, Plotted, draw_sweep
from graphmech.report.sweep_verdicts import sweep_verdicts
from graphmech.report.verdicts import has_not_learned
from graphmech.store.files import write_atomically, write_table
from graphmech.store.sweep import JobTable


def write_sweep_report(table: JobTable, out: Path) -> Path:
    rows, keys = table.results(), table.keys
    folders = {job.name: job.folder.path for job in table.jobs}
    write_table(out / "results.csv", rows)
    models = table.models()
    done: list[dict[str, Any]] = [
        row | {"model_of": models[row["job"]]} for row in rows if row["state"] == "done"
    ]
    finished = [job for job, row in zip(table.jobs, rows, strict=True) if row["state"] == "done"]
    own = {
        figure: Plotted(figure, f"from your measurement {name}")
        for job in finished
        for name, note in job.folder.own_notes().items()
        for figure in note.figures
    }
    shown = {
        key: one
        for key, one in (PLOTTED | own).items()
        if any(row.get(key) is not None for row in done)
    }
    page = render(
        "sweep.html",
        jobs=rows,
        unfinished=[row for row in rows if row["state"] != "done"],
        unlearned=[row for row in rows if has_not_learned(row)],
        is_sweep=table.is_sweep,
        models=len({row["model_of"] for row in done}),
        copies={row["job"]: row["model_of"] for row in done if row["model_of"] != row["job"]},
        verdicts=sweep_verdicts(done, keys) if done else [],
        keys=keys,
        links={name: Path(os.path.relpath(path, out)).as_posix() for name, path in folders.items()},
        columns=shown,
        pictures=list(draw_sweep(out, folders, pandas.DataFrame(done), keys, shown, table.is_sweep))
        if done
        else [],
    )
    write_atomically(out / "report.html", page)
    return out / "report.html"
