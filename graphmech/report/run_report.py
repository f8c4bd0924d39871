"""A run's report.html, with its figures and explorers."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas
import yaml

from graphmech.api.run import Run
from graphmech.api.trace import Trace
from graphmech.errors import GraphmechError
from graphmech.measurements.examples import PROMPTS_FILE
from graphmech.programs.listing import entries
from graphmech.report.curves import draw_training
from graphmech.report.headlines import counted_metrics, headlines
from graphmech.report.mechanisms import (
    draw_causal,
    draw_included_nodes,
    draw_memorization,
    draw_merging,
)
from graphmech.report.patching_figures import draw_circuit_tests, draw_handoffs, draw_layers
from graphmech.report.program_figures import draw_program_tests, shown_distances
from graphmech.report.steps import answer_tokens
from graphmech.report.style import render
from graphmech.report.trace_files import write_trace_files
from graphmech.report.verdicts import has_not_learned, verdicts
from graphmech.store.files import read_json, reading, write_atomically
from graphmech.store.folder import RunFolder
from graphmech.tasks.parsing import parse_prompt


def write_run_report(
    run: Run, keep_figures: bool = False, with_pictures: bool = True
) -> dict[str, Path]:
    """Draws everything anew from the run's stored results. Returns the pictures, by name.

    `keep_figures` leaves those in `figures/` as they are.
    """
    folder, metrics, notes = run.folder, counted_metrics(run), run.folder.notes()
    if not folder.metrics_file.exists():
        raise GraphmechError(
            f"{run.path} has no results yet; finish it with `graphmech resume {run.path}`"
        )
    tables, own = _read_tables(folder), folder.own_notes()
    pictures: dict[str, Path] = {}

    def draw(name: str, is_measured: bool, drawing: Callable[..., None], *data: object) -> None:
        if is_measured:
            pictures[name] = run.path / "figures" / f"{name}.png"
            if with_pictures and not (keep_figures and pictures[name].exists()):
                drawing(*data, pictures[name])

    draw("training", True, draw_training, run.history, own)
    draw("merging", "merging" in tables, draw_merging, tables)
    draw("included_nodes", "merging" in tables, draw_included_nodes, tables)
    draw("memorization", "memorization" in tables, draw_memorization, tables)
    draw("causal", "causal/predictions" in metrics, draw_causal, metrics, tables)
    has_tests = "program_swaps" in tables or bool(shown_distances(metrics))
    draw("program", has_tests, draw_program_tests, metrics, tables)
    size, layers = metrics.get("mechanism/evidence_size"), run.settings.model.layers
    draw("handoffs", "mechanism_handoff" in tables, draw_handoffs, tables, size)
    draw("layers", "mechanism_handoff" in tables, draw_layers, tables, size, layers)
    draw("circuit_tests", "mechanism_handoff" in tables, draw_circuit_tests, tables)

    examples = []
    shows_examples = not notes or ("examples" in notes and not notes["examples"].reason)
    prompts = read_json(run.path / PROMPTS_FILE) if shows_examples else []
    for place, prompt in enumerate(prompts, start=1):
        trace = _at_first_slip(run, prompt)
        out = run.path / "traces" / str(place)
        write_trace_files(trace, out, "../../report.html", with_pictures)
        pictures[f"trace_{place}"] = out / "trace.png"
        if not isinstance(trace.explanation, str):
            pictures[f"circuit_{place}"] = out / "circuit.png"
        examples.append((trace, answer_tokens(trace)))
    page = render(
        "report.html",
        run=run,
        metrics=metrics,
        notes=notes,
        own=own,
        tables=tables,
        unlearned=has_not_learned(metrics),
        verdicts=verdicts(metrics, run.task),
        program=(record := folder.program()) and entries(record.code),
        headlines=headlines(metrics),
        pictures=pictures,
        with_pictures=with_pictures,
        examples=examples,
        config=yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True),
    )
    write_atomically(folder.report_file, page)
    return pictures if with_pictures else {}


def _at_first_slip(run: Run, prompt: str) -> Trace:
    """For a wrong answer, format 1 stored the step at which it left the shortest ones."""
    answered = parse_prompt(run.task, prompt)
    answered = replace(answered, answer=run.task.vocab.encode(run.answer(prompt).text))
    if (slip := run.task.first_slip(answered)) is not None:
        prompt = run.task.vocab.decode(answered.prompt + answered.answer[:slip])
    return run.trace(prompt)


def _read_tables(folder: RunFolder) -> dict[str, pandas.DataFrame]:
    names = [name for note in folder.notes().values() for name in note.tables]
    tables = {}
    for name in names or [file.stem for file in folder.path.glob("tables/*.csv")]:
        with reading(folder.table(name)) as path:
            tables[name] = pandas.read_csv(path)
    return tables
