"""What the tests of a theory found, as tables, and those tables as the blocks of a report.

It serves a run's own program, and the users' theories of `graphmech check`. A *look* is a theory's
claim that some heads attend to some edges. A *shape* is a family of graphs, such as those with a wide
frontier, on which the theory and the model are compared.
"""

from collections.abc import Iterator
from typing import Any

import pandas

from graphmech.measurements import Findings, Table
from graphmech.measurements.blocks import Block, Grid, Heading, Panel, Picture, Series
from graphmech.theories import sentences
from graphmech.theories.heads import heads_of
from graphmech.theories.results import CheckResult, Test

_SIZE_LABELS = {
    "frontier": "Nodes in the frontier",
    "branches": "Ways out of the start",
    "way": "Edges to the goal",
    "cycles": "Cycles through the goal",
    "routes": "Extra edges on a second route",
    "edges": "More edges, in percent",
}
"""What the size of each shape measures."""


def tables_of(result: CheckResult) -> dict[str, Table]:
    """Returns the tables that store the result of checking a theory.

    Besides its tests and shapes, they hold its faults, its counterexamples, and its links. A link is
    the finding that one look builds on another, since steering the earlier one changes what it gives.
    """
    faults = [fault._asdict() | {"text": str(fault)} for fault in sentences.faults_of(result)]
    links = [{"sentence": sentence} for sentence in sentences.links_of(result)]
    shapes = [shape._asdict() | {"holds": int(shape.holds)} for shape in result.shapes]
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
        "theory_tests": _table_of_tests(result),
        "theory_faults": faults,
        "theory_links": links,
        "shapes": shapes,
        "counterexamples": counterexamples,
    }


def _table_of_tests(result: CheckResult) -> Table:
    """Returns the tests of the whole theory, and then those of each look. Looks count from 1."""
    rows = []
    for name, test in result.tests.items():
        rows.append({"look": None, "heads": "", **_test_columns(name, test)})
    for number, look in enumerate(result.looks, start=1):
        for name, test in look.tests.items():
            rows.append(
                {"look": number, "heads": heads_of(look.heads), **_test_columns(name, test)}
            )
    return rows


def _test_columns(name: str, test: Test) -> dict[str, Any]:
    low, high = test.interval or (None, None)
    return {
        "test": name,
        "value": test.value,
        "low": low,
        "high": high,
        "control": test.control,
        "steps": test.cases,
        "status": test.status,
    }


def theory_section(findings: Findings, prefix: str = "") -> Iterator[Block]:
    """Yields the blocks that show the tables of `tables_of`.

    The `prefix` goes before the blocks' names, to keep several theories on one page apart.
    """
    yield _grid_of_tests(findings.table("theory_tests"), prefix)
    # A table with no rows has no columns either.
    yield from findings.table("theory_faults").get("text", ())
    yield from findings.table("theory_links").get("sentence", ())

    shapes = findings.table("shapes")
    if not shapes.empty:
        yield Heading("Where it holds")
        yield _picture_of_shapes(shapes, prefix)

    yield Heading("Counterexamples")
    counterexamples = findings.table("counterexamples")
    if counterexamples.empty:
        yield "The model never left the theory on the prompts that were tried."
    else:
        yield "From each of these prompts, edges were dropped for as long as the two still parted."
        yield from counterexamples.sentence


def _grid_of_tests(tests: pandas.DataFrame, prefix: str) -> Grid:
    rows = []
    for row in tests.itertuples():
        tested = "The whole theory"
        if pandas.notna(row.look):
            tested = f"Look {row.look:.0f} ({row.heads})"
        result = ""
        if pandas.notna(row.low):
            result = f"{row.value:.2f} [{row.low:.2f}, {row.high:.2f}]"
        control = ""
        if pandas.notna(row.control):
            control = f"{row.control:.2f} with {sentences.CONTROL_LABELS.get(row.test)}"
        rows.append([tested, row.test, result, int(row.steps), control, row.status])
    header = ["Of", "Test", "Result [95% interval]", "Steps", "Beside it", "Verdict"]
    return Grid(f"{prefix}theory-tests", header, rows)


def _picture_of_shapes(shapes: pandas.DataFrame, prefix: str) -> Picture:
    panels = []
    for shape, rows in shapes.groupby("shape", sort=False):
        sizes = list(map(str, rows["size"]))
        series = [
            Series("They agree", sizes, rows.agree, "bars"),
            Series("The model is right", sizes, rows.model_right, "bars"),
            Series("The theory is right", sizes, rows.theory_right, "bars"),
        ]
        panels.append(Panel("", series, _SIZE_LABELS[shape], "Share of answers"))
    caption = (
        f"Whole answers on graphs of other shapes, with at least {shapes.graphs.min()} graphs for each "
        "size. Right means that only best tokens are said, such as those of a shortest path. A theory "
        "holds where the two agree on 0.9 of the answers, and it lets in at most half of the wrong choices."
    )
    return Picture(f"{prefix}shapes", caption, panels)
