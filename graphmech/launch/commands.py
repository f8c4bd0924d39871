"""The public functions behind the shorter commands: training, `sample`, `resume`, `report` and `demo`.

Imports that load torch or matplotlib are inside the functions, after the checks of their arguments.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import graphmech
from graphmech.config.targets import users_errors
from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import Split
from graphmech.launch import job
from graphmech.launch.composing import Request, compose
from graphmech.launch.data_files import with_data_files
from graphmech.launch.extending import extend_sweep
from graphmech.launch.inheriting import inherit
from graphmech.launch.sweep import resume_sweep
from graphmech.store import RunFolder, SweepFolder, write_atomically
from graphmech.store.comparing import comparison_table
from graphmech.tasks import Example, Task
from graphmech.tasks.audit import Audit, audit
from graphmech.tasks.source import MAX_DRAWN
from graphmech.words import listed

_PACKAGE = Path(__file__).resolve().parents[1]
DEMOS = {
    "default": _PACKAGE / "demo_run",
    "looped": _PACKAGE / "demo_looped",
    "latent": _PACKAGE / "demo_latent",
}
"""The folders of the trained runs that ship in the package."""


def run_job(*overrides: str, config_dir: str | Path | None = None) -> "graphmech.Run":
    """Trains and measures a model, with overrides as on the command line, and returns the run."""
    path = job.start(Request(overrides, config_dir=config_dir))
    return graphmech.load_run(path)


class Sample(NamedTuple):
    """Examples of a task, and the audit of how well simple shortcuts would solve it."""

    examples: list[dict[str, Any]]
    """Each has `prompt` and `answer` as text, and `edges` as pairs of node names."""
    audit: Audit


@users_errors()
def sample(
    *overrides: str, n: int = 200, split: Split = "test", config_dir: str | Path | None = None
) -> Sample:
    """Returns `n` examples of the job that the overrides describe, with their audit. Nothing is trained."""
    if not 1 <= n <= MAX_DRAWN:
        raise GraphmechError(f"n={n} is out of range; use 1 to {MAX_DRAWN:,}")
    config = inherit(compose(overrides, config_dir))
    setup = job.checked_setup(with_data_files(config))
    records = [_as_record(example, setup.task) for example in setup.source.examples(split, n)]
    return Sample(records, audit(setup.source, split))


def _as_record(example: Example, task: Task) -> dict[str, Any]:
    return {
        "prompt": task.vocab.decode(example.prompt),
        "answer": task.vocab.decode(example.answer),
        "edges": [[task.node_text(node) for node in edge] for edge in example.graph.edges],
    }


def resume(
    path: str | Path,
    device: str | None = None,
    more: Sequence[str] = (),
    config_dir: str | Path | None = None,
) -> None:
    """Finishes an interrupted run, or every unfinished job of a sweep. `device` overrules its config.

    `more` gives a sweep's keys further values, as in `["seed=0,1,2,3"]`.
    """
    if isinstance(more, str):
        more = [more]
    sweep = SweepFolder(Path(path).expanduser())
    if sweep.exists():
        if more:
            extend_sweep(sweep, more, config_dir)
        resume_sweep(sweep, device)
    elif more:
        raise GraphmechError(f"{path} is no sweep, so {more[0]} cannot add jobs to it; drop that")
    else:
        job.resume(RunFolder.open(path), device=device)


def compare(
    *paths: str | Path | Sequence[str | Path], out: str | Path, format: str | None = None
) -> Path:
    """Writes one table and report over several runs and sweeps, and returns the report's path.

    If there are exactly two jobs and both are done, each one's program is also tested on the other's
    model. `format` is as in `write_report`.
    """
    compared_paths: list[Any] = []
    for path_or_paths in paths:
        if isinstance(path_or_paths, list | tuple):
            compared_paths.extend(path_or_paths)
        else:
            compared_paths.append(path_or_paths)
    if not compared_paths:
        raise GraphmechError("there is nothing to compare; give the folders of runs or sweeps")
    folder = RunFolder(Path(out).expanduser())
    table = comparison_table(compared_paths)
    folder.refuse_if_used("report")
    _check_vector_format(format)

    from graphmech.api.crossing import cross_check_programs
    from graphmech.report.sweep_report import write_sweep_report

    cross_checks = []
    states = [row["state"] for row in table.results()]
    if len(states) == 2 and all(state == "done" for state in states):
        path_of_job = {compared.name: compared.folder.path for compared in table.jobs}
        cross_checks = list(cross_check_programs(path_of_job))
    with folder.claimed("report"):
        return write_sweep_report(table, folder.path, format, cross_checks)


def write_report(path: str | Path, device: str | None = None, format: str | None = None) -> Path:
    """Rebuilds the report of a run, a sweep or a timeline, and returns its path.

    With `format`, "pdf" or "svg", every figure is also written as vectors, and every table as LaTeX.
    """
    directory = Path(path).expanduser()
    _check_vector_format(format)

    sweep = SweepFolder(directory)
    if sweep.exists():
        from graphmech.report.sweep_report import write_sweep_report

        return write_sweep_report(sweep.jobs(), directory, format)

    if (directory / "timeline.json").exists():
        from graphmech.report.timeline import write_timeline

        RunFolder(directory).refuse_if_unfinished()
        write_timeline(directory, None, format)
        return directory / "report.html"

    folder = RunFolder.open(path)
    from graphmech.explorer.examples import write_report_with_examples
    from graphmech.report.pages import PictureOptions

    with folder.locked():
        write_report_with_examples(graphmech.load_run(path, device), PictureOptions(printed=format))
    return folder.report_file


def _check_vector_format(format: str | None) -> None:
    if format not in (None, "pdf", "svg"):
        raise GraphmechError(f"there is no format {format!r}; use 'pdf' or 'svg'")


def load_demo(name: str = "default", loops: int | None = None) -> "graphmech.Run":
    """Returns a trained run that ships in the package: "default", "looped" or "latent"."""
    if name not in DEMOS:
        raise GraphmechError(f"there is no demo {name!r}; use {listed(DEMOS, 'or')}")
    return graphmech.load_run(DEMOS[name], loops=loops)


def write_demo(out: str | Path, name: str = "default") -> "graphmech.Run":
    """Copies a shipped run to `out`, writes its report and explorers there, and returns the copy."""
    folder = RunFolder(Path(out).expanduser())
    demo_path = load_demo(name).path
    folder.refuse_if_used("demo")

    from graphmech.explorer.examples import write_report_with_examples
    from graphmech.report.pages import PictureOptions

    # These two make a folder count as a finished run, so a copy that is cut short must lack them.
    copied_last = ("config.yaml", "status.json")
    with folder.claimed("demo"):
        for file in sorted(demo_path.rglob("*.*"), key=lambda file: file.name in copied_last):
            write_atomically(folder.path / file.relative_to(demo_path), file.read_bytes())
        run = graphmech.load_run(folder.path)
        write_report_with_examples(run, PictureOptions(redraw=False))
    return run
