"""The functions behind the commands. Heavy libraries load only when one is called."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from graphmech import jobs, sweeps
from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import SPLITS, Split
from graphmech.hydra_app import compose
from graphmech.runs.folder import RunFolder
from graphmech.runs.setup import Setup, inherit
from graphmech.runs.sweep import SweepFolder
from graphmech.tasks.audit import Audit, audit

if TYPE_CHECKING:
    from graphmech.runs.run import Run

MAX_SAMPLES = 1_000_000


class Sample(NamedTuple):
    examples: list[dict[str, Any]]
    """Each has `prompt` and `answer` as text, and `edges` as pairs of node names."""
    audit: Audit


def run_job(*overrides: str, config_dir: str | Path | None = None) -> "Run":
    """The main job, with overrides as on the command line."""
    config, path = compose(overrides, config_dir)
    jobs.start(path, config, overrides)
    from graphmech.runs.run import load_run

    return load_run(path)


def sample(
    *overrides: str, n: int = 200, split: Split = "test", config_dir: str | Path | None = None
) -> Sample:
    """A setting's examples and their audit, with no training."""
    if split not in SPLITS:
        raise GraphmechError(f"there is no split {split!r}; use train, val or test")
    if not 1 <= n <= MAX_SAMPLES:
        raise GraphmechError(f"n={n} is out of range; use 1 to {MAX_SAMPLES:,}")
    setup = Setup.create(inherit(compose(overrides, config_dir)[0], overrides))
    task, examples = setup.task, setup.source.examples(split, n)
    records = [
        {
            "prompt": task.vocab.decode(example.prompt),
            "answer": task.vocab.decode(example.answer),
            "edges": [list(map(task.node_text, edge)) for edge in example.graph.edges],
        }
        for example in examples
    ]
    return Sample(records, audit(task, examples))


def resume(path: str | Path) -> None:
    """Finish an interrupted run, or every unfinished job of a sweep."""
    sweep = SweepFolder(Path(path).expanduser())
    if sweep.exists():
        sweeps.resume_sweep(sweep)
    else:
        jobs.carry_on(RunFolder.open(path))


def write_report(path: str | Path) -> Path:
    """Rebuild the report of a run or of a sweep, and return its path."""
    sweep = SweepFolder(Path(path).expanduser())
    if sweep.exists():
        from graphmech.report.sweep_report import write_sweep_report

        return write_sweep_report(sweep)
    folder = RunFolder.open(path)
    from graphmech.report.run_report import write_run_report
    from graphmech.runs.run import load_run

    with folder.locked():
        write_run_report(load_run(path))
    return folder.report_file
