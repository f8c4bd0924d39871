"""The functions behind the commands. Heavy libraries load only when one is called."""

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
from graphmech.launch.extending import extend
from graphmech.launch.inheriting import inherit
from graphmech.launch.sweep import resume_sweep
from graphmech.store import RunFolder, SweepFolder, write_atomically
from graphmech.store.comparing import jobs_of
from graphmech.tasks.audit import Audit, audit
from graphmech.tasks.source import MAX_DRAWN
from graphmech.words import listed

Print = str | None
"""The vector format, `pdf` or `svg`, if one is wanted."""
_PACKAGE = Path(__file__).resolve().parents[1]
DEMOS = {
    "default": _PACKAGE / "demo_run",
    "looped": _PACKAGE / "demo_looped",
    "latent": _PACKAGE / "demo_latent",
}


class Sample(NamedTuple):
    examples: list[dict[str, Any]]
    """Each has `prompt` and `answer` as text, and `edges` as pairs of node names."""
    audit: Audit


def run_job(*overrides: str, config_dir: str | Path | None = None) -> "graphmech.Run":
    """The main job, with overrides as on the command line."""
    path = job.start(Request(overrides, config_dir=config_dir))
    return graphmech.load_run(path)


@users_errors()
def sample(
    *overrides: str, n: int = 200, split: Split = "test", config_dir: str | Path | None = None
) -> Sample:
    """A setting's examples and their audit, with no training."""
    if not 1 <= n <= MAX_DRAWN:
        raise GraphmechError(f"n={n} is out of range; use 1 to {MAX_DRAWN:,}")
    setup = job.checked_setup(with_data_files(inherit(compose(overrides, config_dir))))
    task, examples = setup.task, setup.source.examples(split, n)
    records = []
    for example in examples:
        prompt, answer = map(task.vocab.decode, (example.prompt, example.answer))
        edges = [list(map(task.node_text, edge)) for edge in example.graph.edges]
        records.append({"prompt": prompt, "answer": answer, "edges": edges})
    return Sample(records, audit(setup.source, split))


def resume(
    path: str | Path,
    device: str | None = None,
    more: Sequence[str] = (),
    config_dir: str | Path | None = None,
) -> None:
    """Finish an interrupted run, or every unfinished job of a sweep. `device` overrules its config.

    `more` gives a sweep's keys further values, as in `["seed=0,1,2,3"]`.
    """
    sweep, more = SweepFolder(Path(path).expanduser()), [more] if isinstance(more, str) else more
    if sweep.exists():
        if more:
            with RunFolder(sweep.path).locked():
                extend(sweep, more, config_dir)
        resume_sweep(sweep, device)
    elif more:
        raise GraphmechError(f"{path} is no sweep, so {more[0]} cannot add jobs to it; drop that")
    else:
        job.carry_on(RunFolder.open(path), device=device)


def compare(
    *paths: str | Path | Sequence[str | Path], out: str | Path, format: Print = None
) -> Path:
    """One table and report over several runs and sweeps. Returns the report's path."""
    folders = [
        one for some in paths for one in (some if isinstance(some, list | tuple) else [some])
    ]
    if not folders:
        raise GraphmechError("there is nothing to compare; give the folders of runs or sweeps")
    folder, jobs = RunFolder(Path(out).expanduser()), jobs_of(folders)
    folder.refuse_if_used("report")
    from graphmech.api.crossing import crossings
    from graphmech.report.sweep_report import write_sweep_report

    format, crossed = _checked(format), []
    if [row["state"] for row in jobs.results()] == ["done", "done"]:
        crossed = list(crossings({job.name: job.folder.path for job in jobs.jobs}))
    with folder.claimed("report"):
        return write_sweep_report(jobs, folder.path, format, crossed)


def write_report(path: str | Path, device: str | None = None, format: Print = None) -> Path:
    """Rebuild the report of a run, a sweep or a timeline, and return its path.

    With `format`, every figure is also written as vectors, and every table as LaTeX.
    """
    sweep, format = SweepFolder(Path(path).expanduser()), _checked(format)
    if sweep.exists():
        from graphmech.report.sweep_report import write_sweep_report

        return write_sweep_report(sweep.jobs(), sweep.path, format)
    if (sweep.path / "timeline.json").exists():
        from graphmech.report.timeline import write_timeline

        RunFolder(sweep.path).refuse_if_unfinished()
        write_timeline(sweep.path, None, format)
        return sweep.path / "report.html"
    folder = RunFolder.open(path)
    from graphmech.explorer.examples import Drawing, report_with_examples

    with folder.locked():
        report_with_examples(graphmech.load_run(path, device), Drawing(printed=format))
    return folder.report_file


def _checked(format: Print) -> Print:
    if format not in (None, "pdf", "svg"):
        raise GraphmechError(f"there is no format {format!r}; use 'pdf' or 'svg'")
    return format


def load_demo(name: str = "default", loops: int | None = None) -> "graphmech.Run":
    """A trained run that ships in the package: the default job's, "looped" or "latent"."""
    if name not in DEMOS:
        raise GraphmechError(f"there is no demo {name!r}; use {listed(DEMOS, 'or')}")
    return graphmech.load_run(DEMOS[name], loops=loops)


def write_demo(out: str | Path, name: str = "default") -> "graphmech.Run":
    """A copy of that run, with its report and explorers."""
    folder, shipped = RunFolder(Path(out).expanduser()), load_demo(name).path
    folder.refuse_if_used("demo")
    from graphmech.explorer.examples import Drawing, report_with_examples

    with folder.claimed("demo"):
        last = ("config.yaml", "status.json")
        files = sorted(shipped.rglob("*.*"), key=lambda file: file.name in last)
        for file in files:
            write_atomically(folder.path / file.relative_to(shipped), file.read_bytes())
        report_with_examples(run := graphmech.load_run(folder.path), Drawing(redraw=False))
    return run
