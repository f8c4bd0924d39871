"""A run's report.html, and the same in short for the terminal."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml
from markupsafe import Markup

from graphmech.config.graph import NamedNodes
from graphmech.measurements import Measurement
from graphmech.measurements.blocks import Block, Grid, Link, Listing, Panel, Picture, Series
from graphmech.measurements.catalog import BUILT_IN, OF_A_JOB
from graphmech.measurements.findings import HOW, POSITIVE, TRUST, Findings, Metric, counted, number
from graphmech.measurements.stored import StoredFindings
from graphmech.report.pages import Drawing, Section, write_page
from graphmech.report.verdicts import Question, judge, questions, warnings_in
from graphmech.rules.record import SCRIPT_FILE
from graphmech.store import RunFolder
from graphmech.store.history import LOSSES
from graphmech.tasks import Setup
from graphmech.tasks.pools import remarks_on


class Sample(NamedTuple):
    """One example of the task, as the model answers it."""

    graph: Markup
    prompt: str
    answer: str
    grade: str


def write_run_report(
    found: StoredFindings, setup: Setup, example: Sample, steps: Sequence[Block], how: Drawing
) -> dict[str, Path]:
    """`example` and the traced `steps` had to be made from the model. Returns the pictures."""
    folder, judged, sections = found.folder, judge(found), []
    for name, measurement in found.measurements.items():
        if not _applies(measurement, setup):
            continue
        blocks: list[Block] = [
            f"{one.answer} {one.evidence} {one.details}" for of, one in judged if of == name
        ]
        reason = found.notes[name].reason
        missing = [metric for metric in measurement.metrics if metric.name not in found]
        defined = [metric for metric in measurement.metrics if metric.name in found]
        if rows := [metric_row(found, metric) for metric in defined]:
            blocks.append(Grid(f"{name}-metrics", _COLUMNS, rows))
        if reason:
            labels = ", ".join(one.label for one in missing) or "some of this"
            blocks.append(f"Not measured, because {reason}: {labels}.")
        if found.has_results(name):
            blocks += [*measurement.describe(found), *(steps if name == "examples" else ())]
        sections.append(Section(name, measurement.title, blocks))
    sections.append(Section("training", "Training", list(_training(found))))
    about = list(_about(folder, setup, found))
    if not how.pictures:
        command = f"graphmech report {folder.path}"
        about.append(f"To save time, no pictures were drawn. `{command}` draws them.")
    asked = questions(judged)
    if not _still_to_come(found, setup):
        asked += _unanswered(found, [question.text for question in asked])
    return write_page(
        folder.path,
        sections,
        how,
        name=folder.name,
        heading="How this transformer solves its graph task",
        about=about,
        warnings=warnings_in(judged),
        questions=asked,
        example=example,
        explorer="traces/1/trace.html" if steps else None,
        listings=listings_of(found)[:1],
        config=yaml.safe_dump(folder.config(), sort_keys=False, allow_unicode=True),
    )


def _applies(measurement: Measurement, setup: Setup) -> bool:
    """A report does not speak of loops, thoughts or a reward where the run has none."""
    settings = setup.settings
    if "reward" in measurement.needs:
        return settings.train.reward.steps > 0 and settings.origin.trains
    return "rounds" not in measurement.needs or settings.model.has_rounds


_REWARDS = {"train/reward": "Right samples", "train/mixed_groups": "Groups with a gradient"}
_WIDTH = 110
_COLUMNS = ("On test data", "Result", "Cases", "Beside it", "What it is")


def metric_row(found: Findings, metric: Metric) -> tuple[str, str, str, str, str]:
    cases, meaning = "", metric.meaning and f"{metric.meaning[0].upper()}{metric.meaning[1:]}."
    if metric.cases:
        count, unit = metric.cases
        cases = counted(found[count], unit) if count in found else "not recorded"
    beside = ", ".join(f"{label} {number(one)}" for label, one in found.controls_of(metric).items())
    return metric.label, found.text(metric.name), cases, beside, meaning


def listings_of(found: StoredFindings) -> list[Listing]:
    listings = (measurement.listing(found) for measurement in found.measurements.values())
    return list(filter(None, listings))


def _unanswered(found: StoredFindings, asked: Collection[str]) -> Iterator[Question]:
    for name, question in (("program", HOW), ("circuits", TRUST)):
        if question not in asked:
            reason = found.notes[name].reason if name in found.notes else None
            why = reason or f"`{name}` was not measured; `from_run=` measures this model anew"
            yield Question(question, "plain", [("", f"That was not tested, since {why}.")])


def _training(found: StoredFindings) -> Iterator[Block]:
    curves = defaultdict[tuple[str, str], list[tuple[Metric, list[Series]]]](list)
    losses = [Metric(name, label, bounds=POSITIVE, curve="Loss") for name, label in LOSSES.items()]
    rewards = [Metric(name, label, curve="Reward") for name, label in _REWARDS.items()]
    for metric in (*losses, *rewards, *found.declared):
        for stage, points in found.curve(metric.name).groupby("stage") if metric.curve else ():
            series = [Series(metric.label, points.step, points.value)]
            for label, control in metric.controls.items():
                if len(rival := found.curve(str(control)).query(f"stage == {stage!r}")):
                    series.append(Series(label.capitalize(), rival.step, rival.value, "control"))
            curves[stage, metric.curve].append((metric, series))
    panels = []
    for (stage, title), lines in sorted(curves.items(), key=lambda item: item[0][0]):
        drawn = [line for _, of_metric in lines for line in of_metric]
        panels.append(Panel(title, drawn, f"{stage.capitalize()} step", "", lines[-1][0].bounds))
    caption = (
        "Measured on the validation split, at full subgraph size. Only the training loss is on the "
        "smaller subgraphs with which training starts."
    )
    if panels:
        yield Picture("training", caption, panels)


def _about(folder: RunFolder, setup: Setup, found: StoredFindings) -> Iterator[Block]:
    settings, task = setup.settings, setup.task
    origin, asked, model, data = settings.origin, settings.evaluates, settings.model, settings.data
    graphs = f"a fresh graph for each example, with labels from a pool of {task.graphs.size}"
    if task.has_world:
        world, kind = task.world, str(getattr(settings.graph, "kind", "")).replace("_", " ")
        edges = counted(len(world.graph.edges), f"{'' if world.directed else 'un'}directed edge")
        called = world.file_name or f"a {kind} world"
        graphs = f"{called} of {counted(world.size, 'node')} and {edges}"
    name = vars(type(task.plain)).get("title") or type(task.plain).__name__
    said = [f"{name}, on {graphs}."]
    if isinstance(settings.graph, NamedNodes) or "test_file" in setup.files:
        said = [f"{name}, on the examples of data files, with {counted(task.graphs.size, 'node')}."]
        said += remarks_on(setup.files, setup.seen)
    elif not settings.format.lists_edges:
        said.append("Prompts list no edges, so answers are graded against the world.")
    elif not (asked and asked.prompts):
        share = data.edge_drop
        dropped = f", with a share of {share} of their edges dropped" if share else ""
        said.append(f"Each prompt lists up to {data.max_nodes} nodes{dropped}.")
    kind = settings.transcoder.kind.replace("_", "-")
    through = "their own neurons" if kind == "neurons" else f"{kind} transcoders"
    traced = "" if folder.status().skipped else f", traced through {through}"
    said.append(f"{counted(model.layers, 'layer')} of width {model.d_model}{traced}.")
    other = f" made the model's first weights, and seed {settings.seed} this run's examples"
    seeds = f"{origin.weights_seed}{other * (settings.seed != origin.weights_seed)}"
    said.append(f"Seed {settings.seed if origin.checkpoint else seeds}.")
    if model.loops > 1:
        said.append(f"The layers after the first run {model.loops} times.")
    if model.thoughts:
        kind = "pause token" if model.pause else "latent thought"
        said.append(f"It has {counted(model.thoughts, kind)} between the prompt and the answer.")
    if any(run.train.id_curriculum.until for run in setup.trainings if run):
        said.append("Trained with the id curriculum, which changes what is memorized.")
    yield " ".join(said)
    step = "" if origin.step is None else f" at step {origin.step:,}"
    source = f"the model of `{origin.run}`{step}"
    if asked:
        source += f", on the prompts of `{asked.prompts}`" * bool(asked.prompts)
        source += f", with `{' '.join(asked.overrides)}`" * bool(asked.overrides)
        yield f"This measures {source}. The training curves are the original run's."
    elif origin.kind == "continued":
        yield f"Its training started from {source}."
    elif origin.run:
        yield f"This reuses {source}, whose training curves are the original run's."
    if origin.checkpoint:
        yield f"The model was imported from `{origin.checkpoint}`."
    possible = [name for name, measurement in OF_A_JOB.items() if _applies(measurement, setup)]
    if coming := _still_to_come(found, setup):
        yield coming
    elif absent := [f"`{name}`" for name in possible if name not in found.measurements]:
        yield f"Not measured here: {', '.join(absent)}. `from_run=` measures the same model anew."
    if folder.sweep_path:
        yield Link("../report.html", "The report of this job's sweep")


def _still_to_come(found: StoredFindings, setup: Setup) -> str:
    chosen = setup.settings.chosen_measurements
    expected = [name for name in chosen if name not in BUILT_IN or _applies(BUILT_IN[name], setup)]
    left = [f"`{name}`" for name in expected if name not in found.notes]
    if not left or found.folder.status().state == "done":
        return ""
    return (
        f"These are the first results. Still to come: {', '.join(left)}. If the job has stopped, "
        f"`graphmech resume {found.folder.path}` finishes it."
    )


def as_text(folder: RunFolder, setup: Setup, printed: Collection[str] = ()) -> str:
    """The first screen, without the measurements that were `printed` before."""
    found = StoredFindings(folder, setup.task)
    judged = [(name, one) for name, one in judge(found) if name not in printed]
    parts = [_filled(warning) for warning in warnings_in(judged)]
    for name in (name for name in found.measurements if name not in printed):
        if listing := found.measurements[name].listing(found):
            parts.append(_program_as_text(listing))
        if name not in BUILT_IN or not (judged or printed):  # no verdict speaks for them
            rows = (metric_row(found, one) for one in found.measurements[name].metrics)
            parts += ["\n".join("{:<24}{:>6}  {:>16}   {}".format(*row) for row in rows)]
    said = (f"{one.text} {one.brief} {one.answers[0][1]}" for one in questions(judged))
    parts.append("\n".join(_filled(" ".join(text.split())) for text in said))
    waiting = "Measuring the rest. " * bool(_still_to_come(found, setup))
    return "\n\n".join([*filter(None, parts), f"{waiting}Report: {folder.report_file.resolve()}"])


def _filled(text: str, indent: str = "  ") -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent=indent)


def _program_as_text(listing: Listing) -> str:
    """A sentence for each rule, since its code says the same."""
    rows = [
        f"{number}. {sentence}{f' ({heads})' * bool(heads)}"
        for number, (sentence, _, heads) in enumerate(listing.entries, start=1)
    ]
    rows = [_filled(row, " " * 3) for row in (*listing.before, *rows, *listing.after)]
    return "\n".join([f"The model's program, which {SCRIPT_FILE} holds as Python", *rows])
