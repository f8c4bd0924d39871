"""Programs and their figures, as Markdown."""

import pandas

from experiments.catalog import RESULTS
from graphmech.measurements.findings import number


def kind_of_search(run: pandas.Series) -> str:
    if not run["program/confirmed"]:
        return "Not confirmed"
    ways = [way for way in ("forward", "backward") if run[f"program/{way}_steps"]]
    ways += ["joins"] * bool(run["program/joins"])
    return ", ".join(ways).capitalize() or "Neither"


def tests_of(sweep: str, run: pandas.Series) -> dict[str, str]:
    """Each figure with its control, and a link to the rules."""

    def beside(name: str, control: str, count: str) -> str:
        if pandas.isna(value := run.get(f"program/{name}")):
            return ""
        rival = number(run[f"program/{name}/{control}"], 2)
        return f"{number(value, 2)} ({rival}), {run[f'program/{count}']:,.0f}"

    rules, unknown = run["program/rules"], run["program/not_understood"]
    return {
        "Accuracy": f"{run['accuracy/task']:.3f}",
        "Search": kind_of_search(run),
        "Rules understood": f"[{rules - unknown:.0f} of {rules:.0f}]"
        f"(../experiments/results/{sweep}/{run['seed']:.0f}.txt)",
        "Transplant": beside("transplant", "blind", "transplant_steps"),
        "Foreseen": beside("foreseen", "opposite", "changes"),
        "Said": beside("said", "solver", "said_steps"),
    }


def listing(sweep: str, seed: int) -> str:
    return f"```text\n{(RESULTS / sweep / f'{seed}.txt').read_text('utf-8')}```"
