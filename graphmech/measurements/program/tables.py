"""What the tests of a theory found, as tables, and those tables as the blocks of a report."""

from collections.abc import Iterator
from typing import Any

from graphmech.measurements.blocks import Block, Grid, Heading, Panel, Picture, Series
from graphmech.measurements.findings import Findings
from graphmech.measurements.tally import Table
from graphmech.theories import sentences
from graphmech.theories.heads import heads_of
from graphmech.theories.results import CheckResult, Test

_AXES = {
    "frontier": "Nodes in the frontier",
    "branches": "Ways out of the start",
    "way": "Edges to the goal",
    "cycles": "Cycles through the goal",
    "routes": "Extra edges on a second route",
    "edges": "More edges, in percent",
}


def tables_of(result: CheckResult) -> dict[str, Table]:
    """Looks count from 1, in the order of the theory's lines."""
    tests = [_row(None, "", name, test) for name, test in result.tests.items()]
    for number, look in enumerate(result.looks, start=1):
        tests += [_row(number, heads_of(look.heads), *named) for named in look.tests.items()]
    counterexamples = [
        {
            "prompt": example.prompt,
            "model": example.model,
            "theory": " ".join(sorted(example.theory)),
            "sentence": sentences.counterexample_in_words(example),
        }
        for example in result.counterexamples
    ]
    return {
        "theory_tests": tests,
        "theory_faults": [
            fault._asdict() | {"text": str(fault)} for fault in sentences.faults_of(result)
        ],
        "theory_links": [{"sentence": sentence} for sentence in sentences.links_of(result)],
        "shapes": [shape._asdict() | {"holds": int(shape.holds)} for shape in result.shapes],
        "counterexamples": counterexamples,
    }


def _row(look: int | None, heads: str, name: str, test: Test) -> dict[str, Any]:
    low, high = test.interval or (None, None)
    figures = {"value": test.value, "low": low, "high": high, "control": test.control}
    return {
        "look": look,
        "heads": heads,
        "test": name,
        **figures,
        "steps": test.cases,
        "status": test.status,
    }


def evidence(found: Findings, prefix: str = "") -> Iterator[Block]:
    """Shows the tables of `tables_of`. The `prefix` keeps several theories on one page apart."""
    yield _tests(found, prefix)
    for table, column in (("theory_faults", "text"), ("theory_links", "sentence")):
        yield from found.table(table).get(column, ())
    if len(found.table("shapes")):
        yield Heading("Where it holds")
        yield _shapes(found, prefix)
    yield Heading("Counterexamples")
    if len(counterexamples := found.table("counterexamples")):
        yield "From each of these prompts, edges were dropped for as long as the two still parted."
        yield from counterexamples.sentence
    else:
        yield "The model never left the theory on the prompts that were tried."


def _tests(found: Findings, prefix: str) -> Grid:
    rows = []
    for row in found.table("theory_tests").itertuples():
        subject = f"Look {row.look:.0f} ({row.heads})" if row.look > 0 else "The whole theory"
        figure = f"{row.value:.2f} [{row.low:.2f}, {row.high:.2f}]" if row.low >= 0 else ""
        control = (
            f"{row.control:.2f} with {sentences.CONTROL_LABELS.get(row.test)}"
            if row.control >= 0
            else ""
        )
        rows.append([subject, row.test, figure, int(row.steps), control, row.status])
    header = ["Of", "Test", "Result [95% interval]", "Steps", "Beside it", "Verdict"]
    return Grid(f"{prefix}theory-tests", header, rows)


def _shapes(found: Findings, prefix: str) -> Picture:
    shapes, panels = found.table("shapes"), []
    for name, rows in shapes.groupby("shape", sort=False):
        sizes = list(map(str, rows["size"]))
        series = [
            Series("They agree", sizes, rows.agree, "bars"),
            Series("The model is right", sizes, rows.model_right, "bars"),
            Series("The theory is right", sizes, rows.theory_right, "bars"),
        ]
        panels.append(Panel("", series, _AXES[name], "Share of answers"))
    caption = (
        f"Whole answers on graphs of other shapes, with at least {shapes.graphs.min()} graphs for each "
        "size. Right means that only best tokens are said, such as those of a shortest path. A theory "
        "holds where the two agree on 0.9 of the answers, and it lets in at most half of the wrong choices."
    )
    return Picture(f"{prefix}shapes", caption, panels)
