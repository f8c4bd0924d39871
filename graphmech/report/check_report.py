"""The report of `graphmech check`: several theories side by side, and then each with its evidence."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from graphmech.measurements.blocks import Block, Grid, Listing
from graphmech.measurements.findings import Findings, Tone
from graphmech.measurements.program.tables import evidence, tables_of
from graphmech.report.pages import Drawing, Section, write_page
from graphmech.report.verdicts import Question
from graphmech.rules.printing import Entry
from graphmech.store import write_json, write_table
from graphmech.theories import sentences
from graphmech.theories.results import CheckResult, Test

_TONES: dict[str, Tone] = {"confirmed": "good", "partly confirmed": "mixed", "refuted": "bad"}
_OF_A_LOOK = ("attention", "steered", "unmoved")
_MARKS = (
    "Brackets give a 95% interval, and ✗ marks a test that is not passed. The last three columns show "
    "each theory's weakest look, and are marked if any look does not pass."
)
_MORE_BELOW = "Its own section has every look, with controls and numbers of steps."
_TERMS = (
    "A `look` claims that some attention heads look at some of the listed edges, and head 3.2 is the "
    "second head of layer 3. Said is how often the theory allows the model's token. Alone is the share of "
    "its accuracy that the model keeps when all heads but the named ones attend evenly. Attention is the "
    "share of a look's attention on edges that falls on those it keeps. Steered is how often the model "
    "gives the theory's new answer when a look's heads are pointed at another edge, and unmoved how often "
    "it stays where the theory does."
)


class Crossing(NamedTuple):
    """One run's program, tested on another run's model."""

    owner: str
    host: str
    result: CheckResult | str
    """Or why it could not be tested."""


def crossing_blocks(crossings: Sequence[Crossing]) -> Iterator[Block]:
    results = []
    for owner, host, result in crossings:
        name = f"The program of {owner} on the model of {host}"
        if isinstance(result, str):
            yield f"{name} was not tested, since {result}."
        else:
            yield f"{name}. {sentences.summary_of(result)}"
            results.append(replace(result, name=name))
    if results:
        yield _table_of_tests(results)
        yield _MARKS


def write_check_report(
    out: Path, results: Sequence[CheckResult], sources: Sequence[str], about: Sequence[Block]
) -> None:
    """Writes report.html, figures.json and the tables. `sources` holds each theory's text."""
    tables = [tables_of(result) for result in results]
    for name in tables[0]:
        both = zip(results, tables, strict=True)
        if rows := [{"name": result.name} | row for result, own in both for row in own[name]]:
            write_table(out / "tables" / f"{name}.csv", rows)
    write_json(out / "figures.json", {result.name: _figures(result) for result in results})
    sections = [
        Section(
            "side-by-side",
            "Side by side",
            [_table_of_tests(results), f"{_MARKS} {_MORE_BELOW}"],
            True,
        )
    ]
    verdicts = []
    for number, (result, source) in enumerate(zip(results, sources, strict=True), start=1):
        anchor = f"theory-{number}"
        listing = Listing([Entry("", source, "")], source)
        blocks = [listing, *evidence(Findings({}, tables[number - 1]), f"{number}_")]
        sections.append(Section(anchor, result.name, blocks, len(results) == 1))
        verdicts.append(_verdict(result, anchor))
    heading = "Does this theory hold?" if len(results) == 1 else "Which of these theories hold?"
    page = {"name": out.resolve().name, "heading": heading, "about": about, "terms": _TERMS}
    write_page(out, sections, Drawing(), questions=verdicts, **page)


def _figures(result: CheckResult) -> Mapping[str, float | None]:
    verdicts = {
        "confirmed": int(result.confirmed),
        "partly_confirmed": int(result.partly_confirmed),
    }
    return verdicts | result.figures


def _verdict(result: CheckResult, anchor: str) -> Question:
    answers = [(anchor, sentences.summary_of(result))]
    answers += [("", str(fault)) for fault in sentences.faults_of(result)]
    if result.shapes and result.partly_confirmed:
        answers.append(("", sentences.scope_of(result.shapes)))
    return Question(result.name, _TONES.get(sentences.verdict_of(result), "plain"), answers)


def _table_of_tests(results: Sequence[CheckResult]) -> Grid:
    rows = []
    for result in results:
        cells = [_cell(test, [test]) for test in result.tests.values()]
        for name in _OF_A_LOOK:
            cells.append(_cell(result.weakest(name), [look.tests[name] for look in result.looks]))
        rows.append([result.name, sentences.verdict_of(result), *cells])
    return Grid(
        "theories", ["Theory", "Verdict", "Said", "Alone", *map(str.capitalize, _OF_A_LOOK)], rows
    )


def _cell(shown: Test | None, tests: Sequence[Test]) -> str:
    figure = sentences.with_interval(shown)
    return figure if all(test.status == "passed" for test in tests) else f"{figure} ✗".strip()
