"""The functions behind the commands. Heavy libraries load only when one is called."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import SPLITS, Split
from graphmech.launch import job
from graphmech.launch.composing import Request, compose
from graphmech.launch.data_files import with_named_nodes
from graphmech.launch.inheriting import inherit
from graphmech.launch.sweep import resume_sweep
from graphmech.store.comparing import jobs_of
from graphmech.store.files import write_atomically
from graphmech.store.folder import RunFolder
from graphmech.store.sweep import SweepFolder
from graphmech.tasks.audit import Audit, audit

if TYPE_CHECKING:
    from graphmech.api.run import Run

MAX_SAMPLES = 1_000_000
DEMO = Path(__file__).resolve().parents[1] / "demo_run"


class Sample(NamedTuple):
    examples: list[dict[str, Any]]
    """Each has `prompt` and `answer` as text, and `edges` as pairs of node names."""
    audit: Audit


def run_job(*overrides: str, config_dir: str | Path | None = None) -> "Run":
    """The main job, with overrides as on the command line."""
    path = job.start(Request(overrides, config_dir=config_dir))
    from graphmech.api.run import load_run

    return load_run(path)


def sample(
    *overrides: str, n: int = 200, split: Split = "test", config_dir: str | Path | None = None
) -> Sample:
    """A setting's examples and their audit, with no training."""
    if split not in SPLITS:
        raise GraphmechError(f"there is no split {split!r}; use train, val or test")
    if not 1 <= n <= MAX_SAMPLES:
        raise GraphmechError(f"n={n} is out of range; use 1 to {MAX_SAMPLES:,}")
    setup = job.checked_setup(with_named_nodes(inherit(compose(overrides, config_dir))))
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


def resume(path: str | Path, device: str | None = None) -> None:
    """Finish an interrupted run, or every unfinished job of a sweep. `device` overrules its config."""
    sweep = SweepFolder(Path(path).expanduser())
    if sweep.exists():
        resume_sweep(sweep, device)
    else:
        job.carry_on(RunFolder.open(path), device=device)


def compare(*paths: str | Path, out: str | Path) -> Path:
    """One table and report over several runs and sweeps. Returns the report's path."""
    folder, jobs = RunFolder(Path(out).expanduser()), jobs_of(paths)
    folder.refuse_if_used()
    from graphmech.report.sweep_report import write_sweep_report

    return write_sweep_report(jobs, folder.path)


def write_report(path: str | Path, device: str | None = None) -> Path:
    """Rebuild the report of a run or of a sweep, and return its path."""
    sweep = SweepFolder(Path(path).expanduser())
    if sweep.exists():
        from graphmech.report.sweep_report import write_sweep_report

        return write_sweep_report(sweep.jobs(), sweep.path)
    folder = RunFolder.open(path)
    from graphmech.api.run import load_run
    from graphmech.explorer.examples import report_with_examples

    with folder.locked():
        report_with_examples(load_run(path, device))
    return folder.report_file


def load_demo() -> "Run":
    """The trained default run that ships in the package."""
    from graphmech.api.run import load_run

    return load_run(DEMO)


def write_demo(out: str | Path) -> "Run":
    """A copy of that run, with its report and explorers."""
    folder = RunFolder(Path(out).expanduser())
    folder.refuse_if_used()
    from graphmech.api.run import load_run
    from graphmech.explorer.examples import report_with_examples

    with folder.locked():
        # pip compiles the run's program.py, as it does all Python files.
        for file in (one for one in DEMO.rglob("*.*") if one.suffix != ".pyc"):
            write_atomically(folder.path / file.relative_to(DEMO), file.read_bytes())
        report_with_examples(run := load_run(folder.path), redraw=False)
    return run
