"""The named sweeps behind the results, and the small tables that are kept of each."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas

from graphmech import timeline, write_report
from graphmech.measurements.stored import StoredFindings
from graphmech.rules.printing import Printer, comment
from graphmech.rules.record import PROGRAM_FILE, Record
from graphmech.rules.script import verdict_and_scope
from graphmech.store import RunFolder
from graphmech.store.files import write_atomically
from graphmech.store.sweep import PlannedJob, SweepFolder

ROOT = Path(__file__).parents[1]
SWEEP_CONFIGS = ROOT / "experiments" / "conf"
"""The folder to give as `--config-dir`, so that `experiment=` finds these sweeps."""
RESULTS = ROOT / "experiments" / "results"
FIGURES = ROOT / "experiments" / "paper" / "figures"
"""The figures of the check of the paper."""
DOCS_FIGURES = ROOT / "docs" / "figures"
"""The figures of the README and the manual."""
_MERGING = ("merging", "merging_layers")
_PATCHING = ("mechanism_layers", "mechanism_parts")
_NOT_SWEPT = ("experiment", "out", "threads", "launcher", "logger", "trainer.enable_progress_bar")
_FOLLOWED_IN_TIME = (
    "^(step|accuracy/(local|world_solver|examples)|causal/context_reliance"
    "|mechanism/(pairs|followed|merged|merge_layer|forward|backward))$"
)
_CURVES = ("accuracy/local", "accuracy/exist", "accuracy/global", "accuracy/global_chance")


@dataclass(frozen=True)
class Sweep:
    name: str
    minutes: int
    """Roughly, on one core."""
    tables: tuple[str, ...] = ()
    after: str | None = None
    """The sweep whose models it reuses."""
    picture: str | None = None
    """The name under which the first job's first trace is kept."""
    seeds: int = 3
    first_seed: int = 0

    @property
    def folder(self) -> SweepFolder:
        return SweepFolder(ROOT / "multirun" / self.name)

    def minutes_left(self) -> float:
        if not self.folder.exists():
            return self.minutes
        unfinished = [row["state"] != "done" for row in self.folder.jobs().results()]
        return self.minutes * sum(unfinished) / len(unfinished)

    def is_collected(self) -> bool:
        return (RESULTS / self.name / "metrics.csv").exists()

    def collect(self) -> None:
        jobs = self.folder.plan()
        if self.picture:
            FIGURES.mkdir(exist_ok=True)
            write_report(self.folder.folder_of(jobs[0]).path)
            shutil.copy(
                self.folder.folder_of(jobs[0]).path / "traces" / "1" / "trace.png",
                FIGURES / f"{self.picture}.png",
            )
        for table in (*self.tables, "metrics"):  # last, since it marks the sweep as collected
            if table == "programs":
                names = (program_name(job.config["seed"], job.choices.get("way")) for job in jobs)
                self.keep_programs(dict(zip(names, map(self.folder.folder_of, jobs), strict=True)))
                continue
            rows = pandas.concat(self._labelled(job, table) for job in jobs)
            if rows.empty:  # no model had anything to patch
                continue
            text = rows.to_csv(index=False, float_format="%.5g", lineterminator="\n")
            write_atomically(RESULTS / self.name / f"{table}.csv", text)

    def keep_programs(self, runs: dict[str, RunFolder]) -> None:
        """One file for each job, with the rules that were found, confirmed or not."""
        for name, run in runs.items():
            record = StoredFindings(run).record(PROGRAM_FILE, Record.read)
            if record.rules:
                text = (
                    f"{comment(verdict_and_scope(record), 0)}\n{Printer(record.rules).function()}\n"
                )
                write_atomically(RESULTS / self.name / f"{name}.txt", text)

    def _labelled(self, job: PlannedJob, table: str) -> pandas.DataFrame:
        run, labels = self.folder.folder_of(job), job.choices
        if self.after:
            reused = Path(labels.pop("from_run")).name
            plan = SWEEPS[self.after].folder.plan()
            labels = next(one.choices for one in plan if one.name == reused) | labels
        labels = {key: value for key, value in labels.items() if key not in _NOT_SWEPT}
        if table == "metrics":
            seconds = {f"seconds/{stage}": n for stage, n in run.status().seconds.items()}
            rows = pandas.DataFrame([run.metrics() | seconds])
        elif table == "curves":
            history = pandas.read_csv(run.history_file).query("stage == 'backbone'")
            rows = history[history["metric"].isin(_CURVES)]
            rows = rows.pivot(index="step", columns="metric", values="value").reset_index()
        elif table == "timeline":
            rows = _timeline(run.path).filter(regex=_FOLLOWED_IN_TIME)
        else:
            rows = (
                pandas.read_csv(file) if (file := run.table(table)).exists() else pandas.DataFrame()
            )
        return pandas.concat([pandas.DataFrame(labels, index=rows.index), rows], axis=1)


def program_name(seed: int, way: str | None = None) -> str:
    """Returns the name of the file that keeps a job's program."""
    return f"{way}_{seed}" if way else str(seed)


def _timeline(run: Path) -> pandas.DataFrame:
    out = run.parent / "timelines" / run.name
    if not (out / "report.html").exists():
        shutil.rmtree(out, ignore_errors=True)
        sizes = ("analysis.examples=150", "analysis.pairs=60", "analysis.causal_examples=30")
        timeline(run, *sizes, out=out)
    return pandas.read_csv(out / "timeline.csv")


def _of_programs(name: str, minutes: int, seeds: int = 1) -> Sweep:
    return Sweep(name, minutes, ("programs", "shapes"), seeds=seeds, first_seed=301)


SWEEPS = {
    sweep.name: sweep
    for sweep in (
        Sweep("path_tiny_seeds", 35, ("memorization",)),
        Sweep("path_large_seeds", 83, ("memorization", "memorization_untrained", "neighbours")),
        Sweep("attributed_seeds", 19, _MERGING, picture="trace_attributed"),
        Sweep("attributed_cross_layer", 5, _MERGING, after="attributed_seeds"),
        Sweep("substructure_seeds", 54, ("merging",), picture="trace_substructure"),
        Sweep("substructure_layers", 9, ("merging_layers",), after="substructure_seeds"),
        Sweep("substructure_untrained", 5, ("merging_layers_untrained",)),
        Sweep("presets_patched", 5, seeds=1),
        Sweep("density", 23, _MERGING, picture="trace_path"),
        Sweep("density_matched", 10, _MERGING),
        Sweep("density_patched", 53, ("merging_layers",), seeds=10),
        Sweep("density_matched_patched", 25, ("merging_layers",), seeds=10),
        Sweep("algorithms", 80, seeds=12),
        Sweep("ways_to_search", 180, ("programs", "depth", "width"), first_seed=301),
        Sweep("reward_study", 16, ("programs", "reward_difficulty"), first_seed=301),
        Sweep("reward_no_notes", 11, ("reward_difficulty",), first_seed=301),
        Sweep("reward_one_look_ahead", 17, ("reward_difficulty",), first_seed=301),
        Sweep("formation", 110, ("timeline",), seeds=12),
        _of_programs("default_programs", 35, seeds=12),
        _of_programs("edge_steps_program", 4),
        _of_programs("chain_program", 2),
        _of_programs("path_star_program", 12, seeds=2),
        _of_programs("trees_program", 7),
        _of_programs("attributed_dropped_program", 6),
        _of_programs("reachability_program", 5),
        _of_programs("substructure_dropped_program", 5),
        Sweep("attributed_dropped_seeds", 14, _MERGING + _PATCHING),
        Sweep("substructure_dropped_seeds", 12, (*_MERGING, "mechanism_layers")),
        Sweep("trees_explained", 41, ("mechanism_layers",), seeds=1),
        Sweep("path_star_recipes", 65, ("mechanism_layers",), seeds=1),
        Sweep("reachability_explained", 28, seeds=1),
        Sweep("density_cross_layer", 10, _MERGING, after="density"),
        Sweep("width", 80, ("memorization",)),
        Sweep("dynamics_drop", 34, ("curves",)),
        Sweep("dynamics_density", 34, ("curves",)),
        Sweep("edge_drop", 85),
        Sweep("transcoder_kinds", 18, ("merging_layers",), after="edge_drop"),
        Sweep("transcoder_neurons", 3, ("merging_layers",), after="edge_drop"),
    )
}


def load(sweep: str, table: str = "metrics") -> pandas.DataFrame:
    return pandas.read_csv(RESULTS / sweep / f"{table}.csv").copy()  # in one block, or pandas warns
