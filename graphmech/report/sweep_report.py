"""The results.csv and report.html of a sweep, or of several runs and sweeps."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas

from graphmech.measurements import Metric, counted
from graphmech.measurements.blocks import Abreast, Block, Grid, Heading, Link
from graphmech.measurements.findings import HOW
from graphmech.measurements.program import stored_listing
from graphmech.measurements.stored import StoredFindings
from graphmech.report.check_report import Crossing, crossing_blocks
from graphmech.report.comparisons import Comparison, changes_on_a_page
from graphmech.report.pages import Drawing, Section, write_page
from graphmech.report.run_report import listings_of
from graphmech.report.sweep_pictures import by_key, pooled_curves, short_labels
from graphmech.report.verdicts import Question, counted_questions, judge, warnings_in
from graphmech.store import write_table
from graphmech.store.comparing import SEED_KEYS
from graphmech.store.sweep import JobTable, SweepFolder

Compared = defaultdict[str, list[tuple[Comparison, str]]]
"""By measurement: each metric over the jobs, and that in words."""
_NAMED_IN_A_WARNING, _PROGRAMS_SHOWN = 8, 6
_HOW_TO_READ = (
    "Each dot is one seed, and the line joins their means. An upright line is the mean's 95% "
    "t-interval, cut to the values that are possible; few seeds make it wide."
)


def write_sweep_report(
    table: JobTable, out: Path, printed: str | None = None, crossings: Sequence[Crossing] = ()
) -> Path:
    """For `-m seed=0,1 model.heads=2,4`, a row for each of the four jobs, and each metric by heads."""
    sweep = _Sweep(table)
    write_table(out / "results.csv", sweep.rows)
    heading = f"Sweep over {', '.join(sweep.keys) or 'one setting'}"
    sections = [Section("abreast", "Side by side", list(sweep.abreast()), True)]
    sections.append(
        Section(
            "crossed", "Each program on the other model", list(crossing_blocks(crossings)), True
        )
    )
    sections += [Section("jobs", "Jobs", list(sweep.states(out)), True), *sweep.sections()]
    write_page(
        out,
        sections,
        Drawing(printed=printed),
        name=out.resolve().name,
        heading=heading if table.is_sweep else f"Comparison of {counted(len(sweep.rows), 'run')}",
        about=[*sweep.about(), *filter(None, [SweepFolder(out).best_settings()])],
        warnings=list(sweep.warnings()),
        questions=sweep.questions(),
    )
    return out / "report.html"


class _Sweep:
    """All the jobs are in `rows`. The others hold those that are done, by name."""

    def __init__(self, table: JobTable) -> None:
        self.rows, self.keys, self.models = table.results(), table.keys, table.models()
        self.is_sweep, folders = table.is_sweep, {job.name: job.folder for job in table.jobs}
        done = [row for row in self.rows if row["state"] == "done"]
        self.found = {row["job"]: StoredFindings(folders[row["job"]]) for row in done}
        self.judged = {job: judge(found) for job, found in self.found.items()}
        self.named = {row["job"]: _named(row, self.keys) for row in self.rows}
        self.programs = {job: one for job, of in self.found.items() for one in listings_of(of)[:1]}
        self.measurements = {k: m for of in self.found.values() for k, m in of.measurements.items()}
        done = [row | dict.fromkeys(_voided(self.found[row["job"]])) for row in done]
        jobs = pandas.DataFrame(done, columns=None if done else ["job", *self.keys])
        labels = {key: short_labels(jobs[key]) for key in self.keys}
        self.jobs = jobs.assign(model_of=jobs.job.map(self.models), **labels)
        self.compared = self._compared()

    def about(self) -> Iterator[str]:
        yield f"{len(self.found)} of {counted(len(self.rows), 'job')} are done."
        if self.keys and not self.is_sweep:
            yield f"They differ in {', '.join(self.keys)}."
        worlds = (found.folder.world() for found in self.found.values())
        if (count := len({frozenset(one.graph.edges) for one in worlds if one})) > 1:
            yield f"They hold {count} different worlds. `graph.seed` keeps one world across seeds."
        changes = (c for some in self.compared.values() for one, _ in some for c in one.changes())
        if len(self.found) == 2 or max((change.seeds for change in changes), default=2) < 2:
            yield "With one seed on each side, a difference cannot be told from chance."
        if (distinct := self.jobs.model_of.nunique()) < len(self.found):
            held = "only one model" if distinct == 1 else f"{distinct} distinct models"
            yield (
                f"The finished jobs hold {held}, as the table of jobs shows. Where a figure depends on "
                "the model alone, jobs that share their weights and their settings count once."
            )

    def warnings(self) -> Iterator[str]:
        for row in (row for row in self.rows if row["state"] != "done"):
            cause = ": ".join(filter(None, [row["state"], row["error"]]))
            yield f"Job {self.named[row['job']]}: {cause}"
        if flagged := [self.named[job] for job in self.found if warnings_in(self.judged[job])]:
            more = ", and more that the table marks" * (len(flagged) > _NAMED_IN_A_WARNING)
            yield (
                f"What follows includes {counted(len(flagged), 'model')} that "
                f"{'has' if len(flagged) == 1 else 'have'} not learned the task: job "
                f"{', '.join(flagged[:_NAMED_IN_A_WARNING])}{more}."
            )

    def questions(self) -> list[Question]:
        """Each measurement's first comparison goes under the first question that it answers."""
        verdicts = [pair for judged in self.judged.values() for pair in judged]
        first = {name: verdict.question for name, verdict in reversed(verdicts)}
        questions = counted_questions({self.named[job]: one for job, one in self.judged.items()})
        for question in questions:
            for name in (name for name in self.measurements if first.get(name) == question.text):
                question.answers.extend((name, said) for _, said in self.compared[name][:1])
        return questions

    def _curves(self, name: str) -> list[Block]:
        curves = {job: found.pooled_curve(name) for job, found in self.found.items()}
        return list(filter(None, [pooled_curves(self.jobs, self.keys, curves)]))

    def abreast(self) -> Iterator[Block]:
        """The accuracy of every setting, and for each kind of program the first seed that has it."""
        yield from self._curves("accuracy")
        kinds = {
            job: verdict.answer
            for job in self.programs
            for name, verdict in self.judged[job]
            if name == "program" and verdict.question == HOW
        }
        jobs = self.jobs.assign(kind=self.jobs.job.map(kinds)).dropna(subset="kind")
        for kind, alike in jobs.groupby("kind", sort=False):
            yield f"{kind} ({counted(len(alike), 'job')}: {', '.join(alike.job.map(self.named))})"
        if len(self.found) == 2:
            yield from self._both_programs()
            return
        if len(jobs) > 2:
            jobs = jobs.drop_duplicates(["kind", *(k for k in self.keys if k not in SEED_KEYS)])
        if shown := list(jobs.job[:_PROGRAMS_SHOWN]):
            yield Abreast({f"The program of {self.named[j]}": self.programs[j] for j in shown})

    def _both_programs(self) -> Iterator[Block]:
        """Two runs show their programs whether or not those are confirmed. Each says which it is."""
        listings = {}
        for job, found in self.found.items():
            if "program/rules" in found and (listing := stored_listing(found)):
                listings[f"The program of {self.named[job]}"] = listing
        if listings:
            yield Abreast(listings)

    def states(self, out: Path) -> Iterator[Block]:
        cells = []
        for row in self.rows:
            link = job = row["job"]
            state = [row["state"], *["not learned"] * bool(warnings_in(self.judged.get(job, [])))]
            state += [f"the model of {self.models[job]}"] * (self.models[job] != job)
            if job in self.found:
                path = os.path.relpath(self.found[job].folder.report_file, out)
                link = Link(Path(path).as_posix(), job)
            cells.append([link, *map(row.get, self.keys), ", ".join(state)])
        yield Grid("job-states", ["Job", *self.keys, "State"], cells)
        yield Link("results.csv", "Every figure of every job")

    def _defined(self, name: str) -> list[Metric]:
        metrics, models = self.measurements[name].metrics, self.found.values()
        return [metric for metric in metrics if any(metric.name in found for found in models)]

    def _compared(self) -> Compared:
        comparisons = [
            (name, Comparison.of(self.jobs, self.keys, metric, "transcoders" in measurement.needs))
            for name, measurement in self.measurements.items()
            for metric in self._defined(name)
            if metric.compared
        ]
        compared = Compared(list)
        page = changes_on_a_page([comparison for _, comparison in comparisons])
        for (name, comparison), changes in zip(comparisons, page, strict=True):
            sentences = [comparison.summary(), *map(str, changes)]
            compared[name].append((comparison, " ".join(sentences)))
        return compared

    def sections(self) -> Iterator[Section]:
        jobs, keys, labels = self.jobs, self.keys, short_labels(self.jobs.job)
        if self.is_sweep and keys:
            labels = [", ".join(f"{key}={job[key]}" for key in keys) for _, job in jobs.iterrows()]
        for name, measurement in self.measurements.items():
            blocks: list[Block] = []
            if shown := self._defined(name):
                models = zip(labels, self.found.values(), strict=True)
                rows = [[label, *(found.get(m.name) for m in shown)] for label, found in models]
                header = ["Job", *(metric.label for metric in shown)]
                blocks += [Grid(f"{name}-metrics", header, rows), _HOW_TO_READ]
            for comparison, said in self.compared[name]:
                picture, metric, control = by_key(comparison), comparison.metric, comparison.control
                meaning = metric.meaning or "your own figure"
                blocks += [Heading(metric.label), f"This is {meaning}. {said}", picture]
                rival = control[0].capitalize() if control else ""
                if rows := list(comparison.by_value()):
                    blocks.append(
                        Grid(picture.name, ["Setting", "Jobs", metric.label, rival], rows)
                    )
            if name != "accuracy":  # whose curves stand beside the programs
                blocks += self._curves(name)
            yield Section(name, measurement.title, blocks)


def _voided(found: StoredFindings) -> list[str]:
    """Takes out the figures of what failed its tests, such as an unconfirmed program, and names them."""
    failed = (one for one in found.measurements.values() if not one.holds(found))
    metrics = [metric for one in failed for metric in one.metrics]
    names = [str(name) for one in metrics for name in (one.name, *one.controls.values())]
    for name in names:
        found.pop(name, None)
    return names


def _named(row: Mapping[str, Any], keys: Sequence[str]) -> str:
    return row["job"] + f" ({', '.join(f'{key}={row[key]}' for key in keys)})" * bool(keys)
