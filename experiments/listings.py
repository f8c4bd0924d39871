"""Programs and their figures, as Markdown."""

import pandas

from graphmech.measurements.findings import counted, number


def kind_of_search(run: pandas.Series) -> str:
    if not run["program/confirmed"]:
        return "No program"
    steps = [
        f"{counted(count, 'step', in_words=True)} {way}"
        for way in ("forward", "backward")
        if (count := run[f"program/{way}_steps"])
    ]
    steps += ["joins edges"] * bool(run["program/joins"])
    return ", ".join(steps).capitalize() or "No chained search"


def tests_of(run: pandas.Series) -> dict[str, str]:
    """Each figure with its stronger control."""

    def beside(name: str, count: str) -> str:
        if pandas.isna(value := run.get(f"program/{name}")):
            return ""
        control = run.filter(regex=f"^program/{name}/(solver|short_solver|shuffled)$").max()
        return f"{number(value, 2)} ({number(control, 2)}), of {run[f'program/{count}']:,.0f}"

    return {
        "Search": kind_of_search(run),
        "Overlap": beside("overlap", "steps"),
        "Hard overlap": beside("hard_overlap", "hard_steps"),
        "Error AUROC": beside("error_auroc", "errors"),
        "Swap correlation": beside("swap_correlation", "pairs"),
    }


def folded(title: str, listings: dict[str, str]) -> str:
    """Closed until the reader opens it. A listing's key is its heading, or empty."""
    blocks = [f"{heading}\n\n```text\n{text}\n```".strip() for heading, text in listings.items()]
    return "\n\n".join([f"<details><summary>{title}</summary>", *blocks, "</details>"])
