"""The report of `graphmech check`: several theories side by side, and then each with its evidence.

A theory is a Python function that claims to do what the model does. Each call of `look` in it claims
that some attention heads attend to some edges. `theories/` tests those claims, and `_GLOSSARY` below
says what each test is. A comparison of two runs uses the same table, for each run's program on the
other's model.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from graphmech.measurements.blocks import Block, Grid, Listing
from graphmech.measurements.findings import Findings, Tone
from graphmech.measurements.program.tables import tables_of, theory_section
from graphmech.measurements.tally import Scalars, Table
from graphmech.report.pages import Page, PictureOptions, Section, write_page
from graphmech.report.verdicts import Answer, Question
from graphmech.rules.printing import Entry
from graphmech.store import write_json, write_table
from graphmech.theories import sentences
from graphmech.theories.results import CheckResult, Status, Test

_TONES: dict[str, Tone] = {"confirmed": "good", "partly confirmed": "mixed", "refuted": "bad"}
_TESTS_OF_A_LOOK = ("attention", "steered", "unmoved")
_TABLE_LEGEND = (
    "Brackets give a 95% interval, and ✗ marks a test that failed. One with too few cases is not tested, "
    "which is no pass either. The last three columns show each theory's weakest look, and are marked if "
    "any look failed or was not tested."
)
_MORE_BELOW = "Its own section has every look, with controls and numbers of steps."
_GLOSSARY = (
    "A `look` claims that some attention heads look at some of the listed edges, and head 3.2 is the "
    "second head of layer 3. Said is how often the theory allows the model's token. Alone is the share of "
    "its accuracy that the model keeps when all heads but the named ones attend evenly. Attention is the "
    "share of a look's attention on edges that falls on those it keeps. Steered is how often the model "
    "gives the theory's new answer when a look's heads are pointed at another edge, and unmoved how often "
    "it stays where the theory does."
)


def write_check_report(
    out: Path, results: Sequence[CheckResult], sources: Sequence[str], about: Sequence[Block]
) -> None:
    """Writes report.html, figures.json and the tables. `sources` holds each theory's source code."""
    tables_by_theory = [tables_of(result) for result in results]
    _write_merged_tables(out, results, tables_by_theory)
    write_json(out / "figures.json", {result.name: _figures_of(result) for result in results})

    is_only_theory = len(results) == 1
    overview: list[Block] = [_table_of_tests(results), f"{_TABLE_LEGEND} {_MORE_BELOW}"]
    sections = [Section("side-by-side", "Side by side", overview, is_open=True)]
    summaries = []
    theories = zip(results, sources, tables_by_theory, strict=True)
    for number, (result, source, tables) in enumerate(theories, start=1):
        section_name = f"theory-{number}"
        listing = Listing([Entry(sentence="", code=source, heads="")], source)
        blocks = [listing, *theory_section(Findings({}, tables), f"{number}_")]
        sections.append(Section(section_name, result.name, blocks, is_open=is_only_theory))
        summaries.append(_summary_box(result, section_name))

    page = Page(
        name=out.resolve().name,
        heading="Does this theory hold?" if is_only_theory else "Which of these theories hold?",
        about=about,
        sections=sections,
        questions=summaries,
        glossary=_GLOSSARY,
    )
    write_page(out, page, PictureOptions())


def _write_merged_tables(
    out: Path, results: Sequence[CheckResult], tables_by_theory: Sequence[Mapping[str, Table]]
) -> None:
    """Writes one CSV file for each kind of table, with the rows of all theories, each under its name."""
    for table_name in tables_by_theory[0]:
        rows = []
        for result, tables in zip(results, tables_by_theory, strict=True):
            rows += [{"name": result.name} | row for row in tables[table_name]]
        if rows:
            write_table(out / "tables" / f"{table_name}.csv", rows)


def _figures_of(result: CheckResult) -> Scalars:
    """Returns a theory's scores by name, with its verdict as two numbers that are 0 or 1."""
    return {
        "confirmed": int(result.confirmed),
        "partly_confirmed": int(result.partly_confirmed),
        **result.figures,
    }


def _summary_box(result: CheckResult, section_name: str) -> Question:
    """Returns a theory's box at the top of the page, which has its name in the place of a question."""
    answers = [Answer(section_name, sentences.summary_of(result))]
    answers += [Answer("", str(fault)) for fault in sentences.faults_of(result)]
    if result.shapes and result.partly_confirmed:
        # Shapes are families of graphs, such as ever longer paths. This says how far it holds on each.
        answers.append(Answer("", sentences.scope_of(result.shapes)))
    tone = _TONES.get(sentences.verdict_of(result), "plain")
    return Question(result.name, tone, answers)


def _table_of_tests(results: Sequence[CheckResult]) -> Grid:
    """Returns a table with a row for each theory and a column for each test."""
    rows = []
    for result in results:
        row = [result.name, sentences.verdict_of(result)]
        for test in result.tests.values():
            row.append(_score_text(test, [test.status]))
        for name in _TESTS_OF_A_LOOK:
            statuses = [look.tests[name].status for look in result.looks]
            row.append(_score_text(result.weakest(name), statuses))
        rows.append(row)
    look_columns = [name.capitalize() for name in _TESTS_OF_A_LOOK]
    return Grid("theories", ["Theory", "Verdict", "Said", "Alone", *look_columns], rows)


def _score_text(test: Test | None, statuses: Sequence[Status]) -> str:
    """Returns a test's score with its interval, marked by the worst of the statuses that it stands for."""
    score = sentences.with_interval(test)
    if "failed" in statuses:
        return f"{score} ✗"
    if "not tested" in statuses:
        return f"{score} (not tested)" if score else "not tested"
    return score


class Crossing(NamedTuple):
    """One run's program, tested on another run's model."""

    owner: str
    """The name of the run whose program it is."""
    host: str
    """The name of the run whose model it is tested on."""
    result: CheckResult | str
    """The result, or a text that says why it could not be tested."""


def crossing_blocks(crossings: Sequence[Crossing]) -> Iterator[Block]:
    """Yields a sentence on each crossing, and then a table of those that could be tested."""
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
        yield _TABLE_LEGEND
