"""The results.csv and report.html of a sweep, or of several runs and sweeps."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas

from graphmech.measurements.blocks import Block, Grid, Heading, Link
from graphmech.measurements.findings import Metric, counted
from graphmech.measurements.stored import StoredFindings
from graphmech.report.comparisons import Comparison
from graphmech.report.pages import Section, write_page
from graphmech.report.run_report import listings_of
from graphmech.report.sweep_pictures import by_key, pooled_curves, short_labels
from graphmech.report.verdicts import Judged, counted_questions, judge, warnings_in
from graphmech.store.files import write_table
from graphmech.store.sweep import JobTable, SweepFolder

Compared = defaultdict[str, list[tuple[Comparison, str]]]
"""By measurement: each metric over the jobs, and that in words."""
_NAMED_IN_A_WARNING = 8
_HOW_TO_READ = (
    "Each dot is one seed, and the line joins their means. An upright line is the mean's 95% "
    "t-interval, cut to the values that are possible; few seeds make it wide."
)


def write_sweep_report(table: JobTable, out: Path, printed: str | None = None) -> Path:
    rows, keys, models = table.results(), table.keys, table.models()
    write_table(out / "results.csv", rows)
    done = [row | {"model_of": models[row["job"]]} for row in rows if row["state"] == "done"]
    folders = {job.name: job.folder for job in table.jobs}
    found = {row["job"]: StoredFindings(folders[row["job"]]) for row in done}
    judged = {job: judge(one) for job, one in found.items()}
    named = {row["job"]: _named(row, keys) for row in rows}
    about: list[Block] = [f"{len(done)} of {counted(len(rows), 'job')} are done."]
    about += [f"They differ in {', '.join(keys)}."] * bool(keys and not table.is_sweep)
    if (distinct := len({row["model_of"] for row in done})) < len(done):
        about.append(
            f"The finished jobs hold {'only one model' if distinct == 1 else f'{distinct} distinct models'}, "
            "as the table of jobs shows. Where a figure depends on the model alone, jobs that share "
            "their weights and their settings count once."
        )
    warnings = [
        f"Job {named[row['job']]}: {': '.join(filter(None, [row['state'], row['error']]))}"
        for row in rows
        if row["state"] != "done"
    ]
    if flagged := [named[job] for job, one in judged.items() if warnings_in(one)]:
        more = ", and more that the table marks" * (len(flagged) > _NAMED_IN_A_WARNING)
        warnings.append(
            f"What follows includes {counted(len(flagged), 'model')} that "
            f"{'has' if len(flagged) == 1 else 'have'} not learned the task: job "
            f"{', '.join(flagged[:_NAMED_IN_A_WARNING])}{more}."
        )
    programs = {job: listings[0] for job, one in found.items() if (listings := listings_of(one))}
    kinds: list[Block] = []
    for kind, members in _by_kind_of_program(found, judged).items():
        kinds.append(Heading(f"{kind} ({counted(len(members), 'job')})"))
        kinds.append(", ".join(named[job] for job in members))
        kinds += [f"This is the program of job {named[members[0]]}.", programs[members[0]]]
    jobs = pandas.DataFrame(done, columns=None if done else ["job", *keys])
    jobs = jobs.assign(**{key: short_labels(jobs[key]) for key in keys})
    compared = _compared(jobs, keys, found)
    questions = counted_questions(list(judged.values()))
    for question in questions:
        for name in dict.fromkeys(name for name, _ in question.answers):
            if question.text == _question_of(judged, name):
                question.answers.extend((name, said) for _, said in compared[name][:1])
    about += filter(None, [SweepFolder(out).best_settings()])
    links = {job: Path(os.path.relpath(folders[job].report_file, out)).as_posix() for job in found}
    heading = f"Sweep over {', '.join(keys) or 'one setting'}"
    write_page(
        out,
        [
            Section("jobs", "Jobs", list(_jobs(rows, keys, models, links, judged)), True),
            Section("kinds", "Kinds of program", kinds),
            *(_sections(jobs, keys, found, compared, table.is_sweep) if done else ()),
        ],
        name=out.resolve().name,
        heading=heading if table.is_sweep else f"Comparison of {counted(len(rows), 'run')}",
        about=about,
        warnings=warnings,
        questions=questions,
        printed=printed,
        listings={f"The program of {job}": one for job, one in programs.items() if len(rows) == 2},
    )
    return out / "report.html"


def _question_of(judged: Mapping[str, Judged], name: str) -> str:
    return next(one.question for job in judged.values() for of, one in job if of == name)


def _compared(
    jobs: pandas.DataFrame, keys: Sequence[str], found: Mapping[str, StoredFindings]
) -> Compared:
    measurements = {name: m for one in found.values() for name, m in one.measurements.items()}
    comparisons = [
        (name, Comparison.of(jobs, keys, metric, "transcoders" in measurement.needs))
        for name, measurement in measurements.items()
        for metric in measurement.metrics
        if metric.compared and any(metric.name in one for one in found.values())
    ]
    changes, compared = [one.changes() for _, one in comparisons], Compared(list)
    family = sum(one.seeds > 1 for some in changes for one in some)
    for (name, one), some in zip(comparisons, changes, strict=True):
        said = (str(change._replace(family=max(1, family))) for change in some)
        compared[name].append((one, " ".join([one.summary(), *said])))
    return compared


def _named(row: Mapping[str, Any], keys: Sequence[str]) -> str:
    return row["job"] + f" ({', '.join(f'{key}={row[key]}' for key in keys)})" * bool(keys)


def _by_kind_of_program(
    found: Mapping[str, StoredFindings], judged: Mapping[str, Judged]
) -> dict[str, list[str]]:
    kinds = defaultdict(list)
    for job, one in found.items():
        for name, verdict in judged[job]:
            if one.measurements[name].listing(one):
                kinds[verdict.answer].append(job)
    return kinds


def _jobs(
    rows: Sequence[Mapping[str, Any]],
    keys: Sequence[str],
    models: Mapping[str, str],
    links: Mapping[str, str],
    judged: Mapping[str, Judged],
) -> Iterator[Block]:
    cells = []
    for row in rows:
        job, state = row["job"], [row["state"]]
        state += ["not learned"] * bool(warnings_in(judged.get(job, [])))
        state += [f"the model of {models[job]}"] * (models[job] != job)
        link = Link(links[job], job) if job in links else job
        cells.append([link, *map(row.get, keys), ", ".join(state)])
    yield Grid("job-states", ["Job", *keys, "State"], cells)
    yield Link("results.csv", "Every figure of every job")


def _sections(
    jobs: pandas.DataFrame,
    keys: Sequence[str],
    found: Mapping[str, StoredFindings],
    compared: Compared,
    is_sweep: bool,
) -> Iterator[Section]:
    labels = short_labels(jobs.job)
    if is_sweep and keys:
        labels = jobs.apply(lambda job: ", ".join(f"{key}={job[key]}" for key in keys), axis=1)
    by_label = dict(zip(labels, found.values(), strict=True))
    measurements = {name: m for one in found.values() for name, m in one.measurements.items()}
    for name, measurement in measurements.items():
        shown = [m for m in measurement.metrics if any(m.name in one for one in found.values())]
        blocks: list[Block] = [_by_job(name, shown, by_label), _HOW_TO_READ] if shown else []
        for one, said in compared[name]:
            picture, metric = by_key(one), one.metric
            meaning = metric.meaning or "your own figure"
            blocks += [Heading(metric.label), f"This is {meaning}. {said}", picture]
            if rows := list(one.by_value()):
                control = one.control[0].capitalize() if one.control else ""
                blocks.append(Grid(picture.name, ["Setting", "Jobs", metric.label, control], rows))
        curves = {job: findings.pooled_curve(name) for job, findings in found.items()}
        blocks += filter(None, [pooled_curves(jobs, keys, curves)])
        yield Section(name, measurement.title, blocks)


def _by_job(name: str, metrics: Sequence[Metric], models: Mapping[str, StoredFindings]) -> Grid:
    rows = [[label, *(one.get(m.name) for m in metrics)] for label, one in models.items()]
    return Grid(f"{name}-metrics", ["Job", *(metric.label for metric in metrics)], rows)
