"""The results.csv and report.html of a sweep, or of several runs and sweeps that are compared.

`_Sweep` loads the jobs and compares their metrics. Each function after it makes one part of the page,
in the order in which the page shows them.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas

from graphmech.measurements import Measurement, Metric
from graphmech.measurements.blocks import Block, Grid, Heading, Link, Listing, Picture, SideBySide
from graphmech.measurements.findings import HOW_QUESTION
from graphmech.measurements.program import stored_listing
from graphmech.measurements.stored import StoredFindings
from graphmech.report.changes import Change
from graphmech.report.check_report import Crossing, crossing_blocks
from graphmech.report.comparisons import Comparison, changes_on_a_page, setting_keys
from graphmech.report.pages import Page, PictureOptions, Section, write_page
from graphmech.report.run_report import listings_of
from graphmech.report.sweep_findings import Effect, findings_box
from graphmech.report.sweep_pictures import metric_picture, pooled_curves, short_labels
from graphmech.report.verdicts import (
    Answer,
    Question,
    collect_verdicts,
    has_not_learned,
    settings_in_words,
    sweep_questions,
    warnings_in,
)
from graphmech.store import write_table
from graphmech.store.sweep import JobTable, SweepFolder
from graphmech.words import counted

_MAX_JOBS_IN_A_WARNING = 8
_MAX_PROGRAMS_SHOWN = 6
_HOW_TO_READ = (
    "Each dot is one seed, and the line joins their means. An upright line is the mean's 95% "
    "t-interval, cut to the values that are possible; few seeds make it wide."
)


def write_sweep_report(
    table: JobTable, out: Path, printed: str | None = None, crossings: Sequence[Crossing] = ()
) -> Path:
    """Writes results.csv and report.html, and returns the path of the page.

    For `-m seed=0,1 model.heads=2,4`, the table has a row for each of the four jobs, and the page draws
    each metric against the number of heads. `printed` is "pdf" or "svg", to add the files for a paper.
    """
    sweep = _Sweep(table)
    write_table(out / "results.csv", sweep.all_rows)

    if table.is_sweep:  # and not separate runs, which are compared in the same way
        heading = f"Sweep over {', '.join(sweep.keys) or 'one setting'}"
    else:
        heading = f"Comparison of {counted(len(sweep.all_rows), 'run')}"
    about = list(_about(sweep))
    if best_job_sentence := SweepFolder(out).describe_best_job():
        about.append(best_job_sentence)
    crossed = list(crossing_blocks(crossings))
    sections = [
        Section("abreast", "Side by side", list(_side_by_side_blocks(sweep)), is_open=True),
        Section("crossed", "Each program on the other model", crossed, is_open=True),
        Section("jobs", "Jobs", list(_job_state_blocks(sweep, out)), is_open=True),
    ]
    for name, measurement in sweep.measurements.items():
        sections.append(Section(name, measurement.title, list(_measurement_blocks(sweep, name))))

    page = Page(
        name=out.resolve().name,
        heading=heading,
        about=about,
        sections=sections,
        warnings=list(_warnings(sweep)),
        questions=_questions(sweep),
    )
    write_page(out, page, PictureOptions(printed=printed))
    return out / "report.html"


class _ComparedMetric(NamedTuple):
    """One metric over the jobs, and what each key does to it."""

    comparison: Comparison
    changes: Sequence[Change]

    @property
    def text(self) -> str:
        return " ".join([self.comparison.summary(), *(str(change) for change in self.changes)])


class _Sweep:
    """The jobs of a sweep, and what was found in the finished ones. A `job` is a job's name."""

    def __init__(self, table: JobTable) -> None:
        self.keys = table.keys
        self.is_one_sweep = table.is_sweep  # False where separate runs or sweeps are compared

        # These cover all jobs, whatever their state. `all_rows` is the content of results.csv.
        self.all_rows = table.results()
        self.first_job_with_same_model = table.models()
        self.titles = {row["job"]: self._title_of(row) for row in self.all_rows}

        # The rest cover only the finished jobs.
        folders = {job.name: job.folder for job in table.jobs}
        finished_rows = {row["job"]: dict(row) for row in self.all_rows if row["state"] == "done"}
        self.findings = {job: StoredFindings(folders[job]) for job in finished_rows}
        self.verdicts = {job: collect_verdicts(findings) for job, findings in self.findings.items()}
        self.programs: dict[str, Listing] = {}
        self.measurements: dict[str, Measurement] = {}
        for job, findings in self.findings.items():
            if listings := listings_of(findings):
                self.programs[job] = listings[0]
            self.measurements |= findings.measurements

        # This must follow the verdicts, which need all figures.
        self._discard_invalid_figures(finished_rows)
        self.jobs = self._as_data_frame(list(finished_rows.values()))
        self.compared_metrics = self._compare_metrics()

    def _discard_invalid_figures(self, rows_by_job: Mapping[str, dict[str, Any]]) -> None:
        """Discards the figures that do not describe a job's model, such as an unconfirmed program's.

        They go both from `findings`, which fill the page's tables, and from the rows, which are compared.
        """
        for job, findings in self.findings.items():
            for name in _invalid_figures(findings):
                findings.pop(name, None)
                rows_by_job[job][name] = None

    def _title_of(self, row: Mapping[str, Any]) -> str:
        """Returns a job's name with its settings, as in "3 (seed=1, model.heads=4)"."""
        if not self.keys:
            return row["job"]
        return f"{row['job']} ({_settings_text(row, self.keys)})"

    def _as_data_frame(self, rows: Sequence[Mapping[str, Any]]) -> pandas.DataFrame:
        """Returns the jobs as `Comparison.of` takes them, with the keys' values as short labels."""
        jobs = pandas.DataFrame(rows) if rows else pandas.DataFrame([], columns=["job", *self.keys])
        labels = {key: short_labels(jobs[key]) for key in self.keys}
        return jobs.assign(model_of=jobs["job"].map(self.first_job_with_same_model), **labels)

    def _compare_metrics(self) -> dict[str, list[_ComparedMetric]]:
        """Returns the comparisons by measurement. Their tests are corrected for each other."""
        names, comparisons = [], []
        for name, measurement in self.measurements.items():
            uses_transcoders = "transcoders" in measurement.needs
            for metric in self.measured_metrics(name):
                if metric.compared:
                    names.append(name)
                    comparisons.append(
                        Comparison.of(self.jobs, self.keys, metric, uses_transcoders)
                    )

        by_measurement: dict[str, list[_ComparedMetric]] = {name: [] for name in self.measurements}
        all_changes = changes_on_a_page(comparisons)
        for name, comparison, changes in zip(names, comparisons, all_changes, strict=True):
            by_measurement[name].append(_ComparedMetric(comparison, changes))
        return by_measurement

    def measured_metrics(self, name: str) -> list[Metric]:
        """Returns those of a measurement's metrics for which some job has a value."""
        return [
            metric
            for metric in self.measurements[name].metrics
            if any(metric.name in findings for findings in self.findings.values())
        ]

    def curves_picture(self, name: str) -> Picture | None:
        """Returns one picture of every job's curve for that measurement, if it has curves."""
        pictures = {job: findings.pooled_curve(name) for job, findings in self.findings.items()}
        return pooled_curves(self.jobs, self.keys, pictures)

    def setting_by_title(self) -> dict[str, str]:
        """Returns each finished job's setting, such as "model.heads=4", or nothing if only seeds differ."""
        keys = setting_keys(self.keys)
        if not keys:
            return {}
        rows = self.jobs.to_dict("records")
        return {self.titles[row["job"]]: _settings_text(row, keys) for row in rows}

    def has_not_learned(self, job: str) -> bool:
        """Returns whether the job is finished, and its verdicts warn that its model is a weak one."""
        return job in self.verdicts and has_not_learned(self.verdicts[job])


def _invalid_figures(findings: StoredFindings) -> list[str]:
    """Returns the names of the metrics and controls that do not describe the model.

    They are those of a measurement that failed its own tests, such as an unconfirmed program.
    """
    names = []
    for measurement in findings.measurements.values():
        if not measurement.holds(findings):
            for metric in measurement.metrics:
                names += [metric.name, *(str(control) for control in metric.controls.values())]
    return names


def _settings_text(row: Mapping[str, Any], keys: Sequence[str]) -> str:
    return ", ".join(f"{key}={row[key]}" for key in keys)


def _about(sweep: _Sweep) -> Iterator[str]:
    """Yields the paragraphs below the heading, on what limits the comparison."""
    finished_count = len(sweep.findings)
    verb = "is" if finished_count == 1 else "are"
    yield f"{finished_count} of {counted(len(sweep.all_rows), 'job')} {verb} done."
    if sweep.keys and not sweep.is_one_sweep:
        yield f"They differ in {', '.join(sweep.keys)}."

    worlds = [findings.folder.world() for findings in sweep.findings.values()]
    world_count = len({frozenset(world.graph.edges) for world in worlds if world})
    if world_count > 1:
        yield f"They hold {world_count} different worlds. `graph.seed` keeps one world across seeds."

    compared = [metric for metrics in sweep.compared_metrics.values() for metric in metrics]
    changes = [change for metric in compared for change in metric.changes]
    all_rest_on_one_seed = bool(changes) and all(change.seeds < 2 for change in changes)
    if finished_count == 2 or all_rest_on_one_seed:
        yield "With one seed on each side, a difference cannot be told from chance."

    model_count = sweep.jobs["model_of"].nunique()
    if model_count < finished_count:
        models = "only one model" if model_count == 1 else f"{model_count} distinct models"
        yield (
            f"The finished jobs hold {models}, as the table of jobs shows. Where a figure depends on "
            "the model alone, jobs that share their weights and their settings count once."
        )


def _warnings(sweep: _Sweep) -> Iterator[str]:
    """Yields a warning for each unfinished job, one for the models that have not learned, and users' own."""
    for row in sweep.all_rows:
        if row["state"] != "done":
            error = f": {row['error']}" if row["error"] else ""
            yield f"Job {sweep.titles[row['job']]}: {row['state']}{error}"

    weak_jobs = [job for job in sweep.findings if sweep.has_not_learned(job)]
    if weak_jobs:
        verb = "has" if len(weak_jobs) == 1 else "have"
        yield (
            f"What follows includes {counted(len(weak_jobs), 'model')} that {verb} not learned the "
            f"task: {_jobs_in_words(sweep, weak_jobs)}."
        )

    jobs_by_warning = defaultdict(list)
    for job, verdicts in sweep.verdicts.items():
        for warning in warnings_in(named for named in verdicts if named.measurement != "accuracy"):
            jobs_by_warning[warning].append(job)
    for warning, jobs in jobs_by_warning.items():
        yield f"For {_jobs_in_words(sweep, jobs)}: {warning}"


def _jobs_in_words(sweep: _Sweep, jobs: Sequence[str]) -> str:
    """Returns the shortest way to name some of the finished jobs."""
    if len(jobs) == len(sweep.findings):
        return "every finished job"
    titles = [sweep.titles[job] for job in jobs]
    if settings := settings_in_words(titles, sweep.setting_by_title()):
        return f"every job with {settings}"
    names = ", ".join(titles[:_MAX_JOBS_IN_A_WARNING])
    if len(titles) > _MAX_JOBS_IN_A_WARNING:
        names += f", and {len(titles) - _MAX_JOBS_IN_A_WARNING} more"
    return f"job {names}"


def _questions(sweep: _Sweep) -> list[Question]:
    """Returns what the keys change, and then the questions with the number of jobs that give each answer.

    Under each measurement's main question, it adds the range of its first metric over the jobs.
    """
    verdicts_by_title = {sweep.titles[job]: verdicts for job, verdicts in sweep.verdicts.items()}
    questions = sweep_questions(verdicts_by_title, sweep.setting_by_title())
    for question in questions:
        for name, compared in sweep.compared_metrics.items():
            if compared and _main_question(sweep, name) == question.text:
                question.answers.append(Answer(name, compared[0].comparison.summary()))

    effects = []
    for name, compared in sweep.compared_metrics.items():
        for comparison, changes in compared:
            effects += [Effect(name, comparison.metric, change) for change in changes]
    opening_box = findings_box(effects)
    return [opening_box, *questions] if opening_box else questions


def _main_question(sweep: _Sweep, name: str) -> str | None:
    """Returns the first question that a measurement answers, or None unless all jobs have the same.

    `frontier` asks about thoughts in one job and about loops in another, for example. A range over both
    jobs would then belong under neither question.
    """
    first_questions = set()
    for verdicts in sweep.verdicts.values():
        questions = [named.verdict.question for named in verdicts if named.measurement == name]
        if questions:
            first_questions.add(questions[0])
    return first_questions.pop() if len(first_questions) == 1 else None


def _side_by_side_blocks(sweep: _Sweep) -> Iterator[Block]:
    """Yields every setting's accuracy curve, the jobs that found each kind of program, and some programs."""
    if picture := sweep.curves_picture("accuracy"):
        yield picture

    # A program's kind is the sentence in which its verdict describes it.
    kind_of_program = {}
    for job in sweep.programs:
        for name, verdict in sweep.verdicts[job]:
            if name == "program" and verdict.question == HOW_QUESTION:
                kind_of_program[job] = verdict.answer
    jobs = sweep.jobs.assign(kind=sweep.jobs["job"].map(kind_of_program)).dropna(subset="kind")
    for kind, jobs_of_kind in jobs.groupby("kind", sort=False):
        titles = [sweep.titles[job] for job in jobs_of_kind["job"]]
        yield f"{kind} ({counted(len(titles), 'job')}: {', '.join(titles)})"

    finished_count = len(sweep.findings)
    program_count = len(jobs)
    if finished_count == 2:
        # Two runs are compared in full, so even a program that failed its tests is shown.
        programs = _all_stored_programs(sweep)
    else:
        if program_count > 2:
            # Of the seeds that share a setting and a kind of program, only the first is shown.
            jobs = jobs.drop_duplicates(["kind", *setting_keys(sweep.keys)])
        programs = {job: sweep.programs[job] for job in jobs["job"].head(_MAX_PROGRAMS_SHOWN)}
    if programs:
        yield SideBySide(
            {f"The program of {sweep.titles[job]}": listing for job, listing in programs.items()}
        )


def _all_stored_programs(sweep: _Sweep) -> dict[str, Listing]:
    """Returns the programs by job, even the unconfirmed ones that `sweep.programs` leaves out.

    A comparison of just two runs shows these. Each listing says whether it is confirmed.
    """
    programs = {}
    for job, findings in sweep.findings.items():
        listing = stored_listing(findings) if "program/rules" in findings else None
        if listing:
            programs[job] = listing
    return programs


def _job_state_blocks(sweep: _Sweep, out: Path) -> Iterator[Block]:
    """Yields a table of all jobs, with their settings, their states and links to their own reports."""
    table_rows = []
    for row in sweep.all_rows:
        job = row["job"]
        name_or_link = job
        if job in sweep.findings:
            path = os.path.relpath(sweep.findings[job].folder.report_file, out)
            name_or_link = Link(Path(path).as_posix(), job)
        remarks = [row["state"]]
        if sweep.has_not_learned(job):
            remarks.append("not learned")
        if sweep.first_job_with_same_model[job] != job:
            remarks.append(f"the model of {sweep.first_job_with_same_model[job]}")
        table_rows.append([name_or_link, *(row.get(key) for key in sweep.keys), ", ".join(remarks)])
    yield Grid("job-states", ["Job", *sweep.keys, "State"], table_rows)
    yield Link("results.csv", "Every figure of every job")


def _measurement_blocks(sweep: _Sweep, name: str) -> Iterator[Block]:
    """Yields one measurement's section: its metrics by job, the comparison of each, and its curves."""
    if metrics := sweep.measured_metrics(name):
        rows = []
        for label, findings in zip(_job_labels(sweep), sweep.findings.values(), strict=True):
            rows.append([label, *(findings.get(metric.name) for metric in metrics)])
        yield Grid(f"{name}-metrics", ["Job", *(metric.label for metric in metrics)], rows)
    if sweep.compared_metrics[name]:
        yield _HOW_TO_READ
    for compared in sweep.compared_metrics[name]:
        yield from _comparison_blocks(compared)
    if name == "accuracy":  # its curves stand at the top of the page, with the programs
        return
    if picture := sweep.curves_picture(name):
        yield picture


def _job_labels(sweep: _Sweep) -> list[str]:
    """Returns a label for each finished job: its settings in a sweep, and otherwise its folder."""
    if sweep.is_one_sweep and sweep.keys:
        return [_settings_text(row, sweep.keys) for _, row in sweep.jobs.iterrows()]
    return list(short_labels(sweep.jobs["job"]))


def _comparison_blocks(compared: _ComparedMetric) -> Iterator[Block]:
    """Yields what the keys do to one metric, in words, as a picture and as a table."""
    comparison = compared.comparison
    metric, control = comparison.metric, comparison.control
    yield Heading(metric.label)
    yield f"This is {metric.meaning or 'your own figure'}. {compared.text}"
    picture = metric_picture(comparison)
    yield picture
    if rows := list(comparison.rows_by_value()):
        control_title = control.label.capitalize() if control else ""
        yield Grid(picture.name, ["Setting", "Jobs", metric.label, control_title], rows)
