"""Programs and their figures, as Markdown."""

import pandas

from experiments.catalog import RESULTS, program_name
from experiments.presenting import program_direction
from graphmech.measurements.findings import number
from graphmech.theories.results import CONTROLS


def tests_of(sweep: str, run: pandas.Series) -> dict[str, str]:
    """Returns a job's verdict with a link to its program, and each test's figure with its control."""
    verdict = "Partly" if run["program/partly_confirmed"] else "None"
    if run["program/confirmed"]:
        verdict = "Confirmed"
    name = program_name(int(run["seed"]), run.get("way"))
    row = {
        "Accuracy": f"{run['accuracy/task']:.3f}",
        "Program": f"[{verdict}](results/{sweep}/{name}.txt)",
        "Search": (program_direction(run.dropna()) or "").capitalize(),
    }
    for test, control in CONTROLS.items():
        value, beside = (run.get(f"program/{figure}") for figure in (test, f"{test}/{control}"))
        cell = f"{number(value, 2)} ({number(beside, 2)}), {run[f'program/{test}_steps']:,.0f}"
        row[test.capitalize()] = "" if pandas.isna(value) else cell
    return row


def listing(sweep: str, seed: int) -> str:
    return f"```text\n{(RESULTS / sweep / f'{seed}.txt').read_text('utf-8')}```"
