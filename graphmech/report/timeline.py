"""A run's snapshots side by side: timeline.csv, timeline.png and report.html."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas

from graphmech.measurements import counted
from graphmech.measurements.blocks import Block, Grid, Heading, Link, Panel, Picture, Series
from graphmech.measurements.stored import StoredFindings
from graphmech.report.pages import Drawing, Section, write_page
from graphmech.report.run_report import listings_of
from graphmech.report.sweep_pictures import pooled_curves
from graphmech.report.verdicts import judge, questions
from graphmech.store import RunFolder, read_json, write_atomically, write_table
from graphmech.tasks import Task


def write_timeline(out: Path, task: Task | None, printed: str | None = None) -> pandas.DataFrame:
    """From the results that `steps/` holds for each snapshot."""
    asked = read_json(out / "timeline.json")
    steps = {n: StoredFindings(RunFolder(out / "steps" / str(n)), task) for n in asked["steps"]}
    rows = [{"step": step} | found.folder.metrics() for step, found in steps.items()]
    write_table(out / "timeline.csv", rows)
    sections = [Section("by-step", "Each figure by step", list(_curves(steps)), True)]
    for step, found in steps.items():
        blocks: list[Block] = []
        for question in questions(judge(found)):
            blocks += [Heading(question.text), *(text for _, text in question.answers)]
        sections.append(Section(f"step-{step}", f"Step {step:,}", [*blocks, *listings_of(found)]))
    shifted = f", with `{' '.join(asked['overrides'])}`" * bool(asked["overrides"])
    about = [
        f"{counted(len(steps), 'snapshot')} of `{asked['run']}`, on the same test data{shifted}.",
        Link("timeline.csv", "Every figure, with its control and its number of cases"),
    ]
    heading = "How the model changed as it trained"
    name, how = out.resolve().name, Drawing(printed=printed)
    drawn = write_page(out, sections, how, name=name, heading=heading, about=about)
    if "timeline" in drawn:
        write_atomically(out / "timeline.png", drawn["timeline"].read_bytes())
    return pandas.DataFrame(rows).apply(pandas.to_numeric)


def _curves(steps: Mapping[int, StoredFindings]) -> Iterator[Block]:
    models, last = list(steps.values()), steps[max(steps)]
    answers = [" ".join(verdict.answer for _, verdict in judge(found)) for found in models]
    yield Grid("verdicts", ["Step", "Verdicts"], list(zip(steps, answers, strict=True)))
    panels, meanings = [], []
    for metric in last.declared:
        if metric.compared and any(metric.name in found for found in models):
            series = [Series("", steps, [found.get(metric.name) for found in models])]
            label = next(iter(last.controls_of(metric)), "")
            if label:
                rival = [found.controls_of(metric).get(label) for found in models]
                series.append(Series("", steps, rival, "control"))
            panels.append(Panel(metric.label, series, "Training step", bounds=metric.bounds))
            meanings.append([metric.label, metric.meaning, label])
    if panels:
        caption = "Each figure by training step. A line has a gap where its figure is undefined."
        yield Picture("timeline", caption, panels)
        yield Grid("terms", ["Figure", "Is", "Dashed line"], meanings)
    named = {f"{step:,}": found for step, found in steps.items()}
    table = pandas.DataFrame({"job": list(named), "step": list(named)})
    for name in last.measurements:
        curves = {step: found.pooled_curve(name) for step, found in named.items()}
        yield from filter(None, [pooled_curves(table, ["step"], curves)])
