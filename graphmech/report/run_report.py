"""A run's report: `write_run_report` writes the page, and `terminal_summary` gives it in short.

The page opens with the verdicts, an example and the model's program. Each measurement then has a
section, and the training curves come last.
"""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas
import yaml
from markupsafe import Markup

from graphmech.measurements import Measurement
from graphmech.measurements.blocks import Block, Grid, Listing, Panel, Picture, Series
from graphmech.measurements.catalog import BUILT_IN
from graphmech.measurements.findings import (
    HOW_QUESTION,
    POSITIVE,
    TRUST_QUESTION,
    Findings,
    Metric,
    number,
)
from graphmech.measurements.stored import StoredFindings
from graphmech.report.pages import Page, PictureOptions, Section, write_page
from graphmech.report.run_description import (
    applies_to_run,
    command_on,
    command_to_measure_anew,
    describe_run,
    pending_measurements,
)
from graphmech.report.verdicts import (
    Answer,
    NamedVerdict,
    Question,
    collect_verdicts,
    run_questions,
    warnings_in,
)
from graphmech.rules.record import SCRIPT_FILE
from graphmech.store import RunFolder
from graphmech.store.history import LOSSES
from graphmech.tasks import Setup
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS
from graphmech.words import counted

_STANDING_QUESTIONS = {"program": HOW_QUESTION, "circuits": TRUST_QUESTION}
"""The questions that a finished run's report always asks, by the measurement that should answer each."""
_CURVES_OF_THE_TRAINING_LOOP = (
    *(Metric(name, label, bounds=POSITIVE, curve="Loss") for name, label in LOSSES.items()),
    Metric("train/reward", "Right samples", curve="Reward"),
    Metric("train/mixed_groups", "Groups with a gradient", curve="Reward"),
)
"""The figures that training logs by itself, and that no measurement declares."""
_TERMINAL_WIDTH = 110


class OpeningExample(NamedTuple):
    """One example of the task, as the model answers it."""

    graph: Markup
    """The prompt's graph as an SVG."""
    prompt: str
    answer: str
    grade: str


class MetricRow(NamedTuple):
    """One metric as text, in the order of `_METRIC_COLUMNS`."""

    label: str
    value: str
    cases: str
    controls: str
    meaning: str


_METRIC_COLUMNS = ("On test data", "Result", "Cases", "Beside it", "What it is")


def write_run_report(
    findings: StoredFindings,
    setup: Setup,
    example: OpeningExample,
    traced_examples: Sequence[Block],
    options: PictureOptions,
) -> dict[str, Path]:
    """Writes a run's report.html, and returns the paths of its pictures by name.

    `example` and the blocks in `traced_examples` need the model, so the caller makes them.
    """
    folder = findings.folder
    verdicts = collect_verdicts(findings)
    sections = []
    for name, measurement in findings.measurements.items():
        if applies_to_run(measurement, setup):
            blocks = list(_measurement_blocks(findings, name, verdicts))
            if name == "examples" and findings.has_results(name):
                blocks += traced_examples
            sections.append(Section(name, measurement.title, blocks))
    sections.append(Section("training", "Training", list(_training_blocks(findings))))

    about = list(describe_run(findings, setup))
    if not options.pictures:
        command = command_on(folder, "report")
        about.append(f"To save time, no pictures were drawn. {command} draws them.")
    questions = run_questions(verdicts)
    if not pending_measurements(findings, setup):
        questions += _untested_questions(findings, setup, questions)
    listings = listings_of(findings)

    page = Page(
        name=folder.name,
        heading="How this transformer solves its graph task",
        about=about,
        sections=sections,
        warnings=warnings_in(verdicts),
        questions=questions,
        example=example,
        program=listings[0] if listings else None,
        explorer_link="traces/1/trace.html" if traced_examples else None,
        config_yaml=yaml.safe_dump(folder.config(), sort_keys=False, allow_unicode=True),
    )
    return write_page(folder.path, page, options)


def _measurement_blocks(
    findings: StoredFindings, name: str, verdicts: Sequence[NamedVerdict]
) -> Iterator[Block]:
    """Yields one measurement's section: its verdicts in full, its metrics, and its own description."""
    measurement = findings.measurements[name]
    for measurement_name, verdict in verdicts:
        if measurement_name == name:
            yield f"{verdict.answer} {verdict.evidence} {verdict.details}"

    rows = [
        metric_row(findings, metric) for metric in measurement.metrics if metric.name in findings
    ]
    if rows:
        yield Grid(f"{name}-metrics", _METRIC_COLUMNS, rows)
    if reason := findings.notes[name].reason:
        missing = [metric.label for metric in measurement.metrics if metric.name not in findings]
        yield f"Not measured, because {reason}: {', '.join(missing) or 'some of this'}."
    if findings.has_results(name):
        yield from measurement.describe(findings)


def metric_row(findings: Findings, metric: Metric) -> MetricRow:
    cases = ""
    if metric.cases:
        count_name, unit = metric.cases
        cases = counted(findings[count_name], unit) if count_name in findings else "not recorded"
    controls = [f"{label} {number(value)}" for label, value in findings.controls_of(metric).items()]
    meaning = ""
    if metric.meaning:
        meaning = f"{metric.meaning[0].upper()}{metric.meaning[1:]}."
    return MetricRow(metric.label, findings.text(metric.name), cases, ", ".join(controls), meaning)


def listings_of(findings: StoredFindings) -> list[Listing]:
    """Returns the programs that the run's measurements offer to show beside the verdicts."""
    listings = [measurement.listing(findings) for measurement in findings.measurements.values()]
    return [listing for listing in listings if listing]


def _untested_questions(
    findings: StoredFindings, setup: Setup, answered: Sequence[Question]
) -> list[Question]:
    """Returns the standing questions that no verdict answers, each with the reason for that."""
    answered_texts = {question.text for question in answered}
    return [
        Question(text, "plain", [Answer("", _why_untested(findings, setup, name))])
        for name, text in _STANDING_QUESTIONS.items()
        if text not in answered_texts
    ]


def _why_untested(findings: StoredFindings, setup: Setup, name: str) -> str:
    """Returns why a measurement gave no verdict, with the command that would get one, if any would."""
    command = command_to_measure_anew(findings.folder)
    if "transcoders" in BUILT_IN[name].needs:
        model = setup.settings.model
        if not model.d_mlp:
            return "That cannot be tested, since the model has no MLPs, and so no transcoders."
        if model.feeds_back:
            return f"That cannot be tested, since {NOT_THROUGH_THOUGHTS}."
        if findings.folder.status().skipped:
            return (
                "That was not tested, since the run has no transcoders. "
                f"{command} trains them for this model, and tests their traces."
            )
    if name not in findings.notes:
        return f"That was not tested, since `{name}` was not measured. {command} measures it."
    reason = findings.notes[name].reason or "the measurement had no case to judge"
    return f"That was not tested, since {reason}."


def _training_blocks(findings: StoredFindings) -> Iterator[Block]:
    """Yields the picture of the training curves, if any were logged.

    It has a panel for each stage of training, such as "backbone", and each title in `Metric.curve`.
    """
    series_by_panel: dict[tuple[str, str], list[Series]] = defaultdict(list)
    bounds_by_panel = {}
    for metric in (*_CURVES_OF_THE_TRAINING_LOOP, *findings.declared_metrics):
        panel_title = metric.curve
        if not panel_title:
            continue
        for stage, points in findings.curve(metric.name).groupby("stage"):
            series_by_panel[stage, panel_title] += _with_controls(findings, metric, stage, points)
            bounds_by_panel[stage, panel_title] = metric.bounds

    panels = []
    for stage, title in sorted(series_by_panel, key=lambda stage_and_title: stage_and_title[0]):
        series, bounds = series_by_panel[stage, title], bounds_by_panel[stage, title]
        panels.append(Panel(title, series, x_label=f"{stage.capitalize()} step", bounds=bounds))
    if panels:
        caption = (
            "Measured on the validation split, at full subgraph size. Only the training loss is on the "
            "smaller subgraphs with which training starts."
        )
        yield Picture("training", caption, panels)


def _with_controls(
    findings: StoredFindings, metric: Metric, stage: str, points: pandas.DataFrame
) -> list[Series]:
    """Returns a metric's curve, followed by those of its controls that were logged in the same stage."""
    series = [Series(metric.label, points["step"], points["value"])]
    for label, control in metric.controls.items():
        curve = findings.curve(str(control))
        in_stage = curve[curve["stage"] == stage]
        if not in_stage.empty:
            series.append(
                Series(label.capitalize(), in_stage["step"], in_stage["value"], "control")
            )
    return series


def terminal_summary(folder: RunFolder, setup: Setup, printed: Collection[str] = ()) -> str:
    """Returns the top of a run's report for the terminal: its warnings, its program and its verdicts.

    `printed` holds the names of the measurements that the job has already shown in the terminal.
    They are left out.
    """
    findings = StoredFindings(folder, setup.task)
    verdicts = [named for named in collect_verdicts(findings) if named.measurement not in printed]
    paragraphs = [_wrapped_for_terminal(warning) for warning in warnings_in(verdicts)]

    # The metrics of a user's measurement are always listed. Those of the built-in ones are summed up by
    # their verdicts, so they are listed only if the terminal would otherwise show no result at all.
    lists_all_metrics = not verdicts and not printed
    for name, measurement in findings.measurements.items():
        if name in printed:
            continue
        if listing := measurement.listing(findings):
            paragraphs.append(_program_as_text(listing))
        if name not in BUILT_IN or lists_all_metrics:
            paragraphs.append(_metrics_as_text(findings, measurement))
    paragraphs.append(
        "\n".join(_question_as_text(question) for question in run_questions(verdicts))
    )

    last_line = f"Report: {folder.report_file.resolve()}"
    if pending_measurements(findings, setup):
        last_line = f"Measuring the rest. {last_line}"
    paragraphs.append(last_line)
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph)


def _metrics_as_text(findings: StoredFindings, measurement: Measurement) -> str:
    """Returns a line for each metric. One that has no value is listed too, as "undefined"."""
    rows = [metric_row(findings, metric) for metric in measurement.metrics]
    return "\n".join(
        f"{row.label:<24}{row.value:>6}  {row.cases:>16}   {row.controls}" for row in rows
    )


def _question_as_text(question: Question) -> str:
    """Returns a question with only the answer that decides it."""
    words = f"{question.text} {question.yes_or_no} {question.answers[0].text}".split()
    return _wrapped_for_terminal(" ".join(words))


def _program_as_text(listing: Listing) -> str:
    """Returns a numbered sentence for each rule, without the code, which says the same."""
    rules = []
    for rule_number, entry in enumerate(listing.entries, start=1):
        heads = f" ({entry.heads})" if entry.heads else ""
        rules.append(f"{rule_number}. {entry.sentence}{heads}")
    paragraphs = [*rules, *listing.after]
    lines = [_wrapped_for_terminal(paragraph, hanging_indent=3) for paragraph in paragraphs]
    heading = f"The model's program, which {SCRIPT_FILE} holds as Python, with its terms explained"
    return "\n".join([heading, *lines])


def _wrapped_for_terminal(text: str, hanging_indent: int = 2) -> str:
    return textwrap.fill(text, _TERMINAL_WIDTH, subsequent_indent=" " * hanging_indent)
