"""The report of `graphmech timeline`, which sets a run's snapshots side by side.

Each snapshot has been measured into a run folder of its own, `steps/<training step>`. From those, this
writes timeline.csv, timeline.png and report.html.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas

from graphmech.measurements.blocks import Block, Grid, Heading, Link, Panel, Picture, Series
from graphmech.measurements.stored import StoredFindings
from graphmech.report.pages import Page, PictureOptions, Section, write_page
from graphmech.report.run_report import listings_of
from graphmech.report.sweep_pictures import pooled_curves
from graphmech.report.verdicts import collect_verdicts, run_questions
from graphmech.store import RunFolder, read_json, write_atomically, write_table
from graphmech.tasks import Task
from graphmech.words import counted

Snapshots = Mapping[int, StoredFindings]
"""The findings of each snapshot, by training step."""


def write_timeline(out: Path, task: Task | None, printed: str | None = None) -> pandas.DataFrame:
    """Writes the timeline's files, and returns its figures with a row for each snapshot.

    `printed` is "pdf" or "svg", to add the files for a paper.
    """
    request = read_json(out / "timeline.json")  # the run, steps and overrides that were asked for
    snapshots = {
        step: StoredFindings(RunFolder(out / "steps" / str(step)), task)
        for step in request["steps"]
    }
    rows = [{"step": step} | findings.folder.metrics() for step, findings in snapshots.items()]
    write_table(out / "timeline.csv", rows)

    overview = [_verdicts_table(snapshots), *_metric_blocks(snapshots), *_curve_pictures(snapshots)]
    sections = [Section("by-step", "Each figure by step", overview, is_open=True)]
    for step, findings in snapshots.items():
        sections.append(Section(f"step-{step}", f"Step {step:,}", list(_snapshot_blocks(findings))))

    summary = f"{counted(len(snapshots), 'snapshot')} of `{request['run']}`, on the same test data"
    if request["overrides"]:
        summary += f", with `{' '.join(request['overrides'])}`"
    link = Link("timeline.csv", "Every figure, with its control and its number of cases")
    page = Page(
        name=out.resolve().name,
        heading="How the model changed as it trained",
        about=[f"{summary}.", link],
        sections=sections,
    )
    picture_paths = write_page(out, page, PictureOptions(printed=printed))
    if "timeline" in picture_paths:
        write_atomically(out / "timeline.png", picture_paths["timeline"].read_bytes())
    return pandas.DataFrame(rows).apply(pandas.to_numeric)


def _verdicts_table(snapshots: Snapshots) -> Grid:
    rows = []
    for step, findings in snapshots.items():
        answers = [verdict.answer for _, verdict in collect_verdicts(findings)]
        rows.append((step, " ".join(answers)))
    return Grid("verdicts", ["Step", "Verdicts"], rows)


def _metric_blocks(snapshots: Snapshots) -> Iterator[Block]:
    """Yields a picture with a panel for each metric by training step, and a table that explains them."""
    steps = list(snapshots)
    last_snapshot = snapshots[max(steps)]
    panels, explanations = [], []
    for metric in last_snapshot.declared_metrics:
        values = [findings.get(metric.name) for findings in snapshots.values()]
        if not metric.compared or all(value is None for value in values):
            continue
        series = [Series("", steps, values)]
        # Only the first control that was measured is drawn, which is the strongest.
        control_label = next(iter(last_snapshot.controls_of(metric)), "")
        if control_label:
            control_values = [
                findings.controls_of(metric).get(control_label) for findings in snapshots.values()
            ]
            series.append(Series("", steps, control_values, "control"))
        panels.append(Panel(metric.label, series, x_label="Training step", bounds=metric.bounds))
        explanations.append([metric.label, metric.meaning, control_label])
    if panels:
        caption = "Each figure by training step. A line has a gap where its figure is undefined."
        yield Picture("timeline", caption, panels)
        yield Grid("terms", ["Figure", "Is", "Dashed line"], explanations)


def _curve_pictures(snapshots: Snapshots) -> Iterator[Picture]:
    """Yields each measurement's curve with a line for each snapshot, as if `step` had been swept."""
    findings_by_label = {f"{step:,}": findings for step, findings in snapshots.items()}
    labels = list(findings_by_label)
    jobs = pandas.DataFrame({"job": labels, "step": labels})
    for name in snapshots[max(snapshots)].measurements:
        pictures = {label: findings_by_label[label].pooled_curve(name) for label in labels}
        if picture := pooled_curves(jobs, ["step"], pictures):
            yield picture


def _snapshot_blocks(findings: StoredFindings) -> Iterator[Block]:
    """Yields one snapshot's section: each question with its answers, and then its program."""
    for question in run_questions(collect_verdicts(findings)):
        yield Heading(question.text)
        for answer in question.answers:
            yield answer.text
    yield from listings_of(findings)
