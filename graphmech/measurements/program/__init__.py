"""Fits a program to the model on validation prompts, and tests its printed text on test prompts.

A *theory* is a Python function that says what the model does next, and which heads do it. Each of its
*looks* claims that some heads attend to some edges. The model's *program* is the theory that
`graphmech.rules` fits, with a *rule* for each look. `graphmech.theories` runs the tests, which
`Program.metrics` lists. A program is *confirmed* if it passes them all, and *partly confirmed* if it
passes "said" and "alone", which are the tests of the whole. docs/programs.md has the method.

- This file runs the fit and the tests, and loads a stored program for the report.
- `tables.py` stores the tests' results as tables, and shows those tables.
- `verdict.py` puts the metrics into words.
"""

import math
from collections.abc import Iterator

from graphmech.measurements import (
    Findings,
    Measurement,
    Metric,
    Result,
    Scalars,
    Subject,
    Verdict,
    under,
)
from graphmech.measurements.blocks import Block, Grid, Link, Listing
from graphmech.measurements.program.tables import tables_of, theory_section
from graphmech.measurements.program.verdict import (
    is_at_least_partly_confirmed,
    predates_steering,
    program_verdict,
)
from graphmech.rules.fitting import fit_rules, why_too_large
from graphmech.rules.judging import confirmed_search_depths, theory_of, with_verdicts
from graphmech.rules.language import Rules
from graphmech.rules.printing import Printer
from graphmech.rules.record import PROGRAM_FILE, SCRIPT_FILE, Record
from graphmech.rules.script import script, verdict_and_scope
from graphmech.theories.checking import MAX_TEST_EXAMPLES, check_theory
from graphmech.theories.results import CONTROLS
from graphmech.theories.sentences import CONTROL_LABELS

SUMMARY_METRICS = (
    "program/confirmed",
    "program/partly_confirmed",
    "program/rules",
    "program/forward_steps",
    "program/backward_steps",
)
"""They say whether a program holds, how long it is, and how far it searches from each end."""


def _metric_of_test(test: str, meaning: str, maximum: float = 1, compared: bool = False) -> Metric:
    return Metric(
        f"program/{test}",
        test.capitalize(),
        meaning,
        cases=(f"program/{test}_steps", "step"),
        controls={CONTROL_LABELS[test]: f"program/{test}/{CONTROLS[test]}"},
        bounds=(0, maximum),
        compared=compared,
    )


class Program(Measurement):
    """Which short program does it run?"""

    title = "Tests of the program"
    comes_first = True
    figures = SUMMARY_METRICS
    metrics = (
        _metric_of_test(
            "said", "how often the model's token is among the program's, where there is a choice"
        ),
        Metric(
            "program/said_size",
            "Tokens said",
            "how many tokens the program says there, for each right one",
            cases=("program/said_steps", "step"),
            controls={"any listed edge": "program/said_size/offered"},
            bounds=None,
            compared=False,
        ),
        _metric_of_test(
            "alone",
            "the share of its accuracy that the model keeps when all heads but the program's attend evenly",
            maximum=math.inf,
            compared=True,
        ),
        _metric_of_test(
            "attention",
            "the share of a look's attention on edges that falls on those it keeps, for the weakest look",
        ),
        _metric_of_test(
            "steered",
            "how often the model gives the program's new answer when a look's heads are pointed at "
            "another edge, for the weakest look",
            compared=True,
        ),
        _metric_of_test(
            "unmoved",
            "how often the model keeps its answer where the program says that the other edge changes "
            "nothing, for the weakest look",
        ),
        Metric(
            "program/transplant",
            "Transplant",
            "the share of its accuracy that the model keeps when the rules set its attention, which "
            "can also repair a model and so decides nothing",
            cases=("program/transplant_steps", "step"),
            controls={"even attention": "program/transplant/blind"},
            bounds=(0, math.inf),
            compared=False,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        count = subject.settings.analysis.program_examples
        fitting_examples = subject.setup.source.examples("val", count, "program")
        if reason := why_too_large(subject.task, [*fitting_examples, *subject.examples]):
            return Result({}, reason=reason)
        stored = subject.stored_program
        if stored and (reason := _why_unsuited(stored, subject)):
            return Result({}, reason=reason)
        program = stored.rules if stored and stored.rules else fit_rules(subject, fitting_examples)
        return _test_program(program, subject)

    def holds(self, findings: Findings) -> bool:
        return is_at_least_partly_confirmed(findings)

    def verdicts(self, findings: Findings) -> Iterator[Verdict]:
        if "program/confirmed" in findings:
            yield program_verdict(findings)

    def listing(self, findings: Findings) -> Listing | None:
        return stored_listing(findings) if is_at_least_partly_confirmed(findings) else None

    def describe(self, findings: Findings) -> Iterator[Block]:
        # A program that holds is already shown beside the verdicts, so a link is enough here.
        if _has_script(findings):
            yield Link(SCRIPT_FILE, "The same program as a Python file, to run, edit and check")
        elif listing := stored_listing(findings):
            yield "This is the best that was found. It is no account of the model."
            yield listing

        if predates_steering(findings):
            yield from _results_of_earlier_tests(findings)
        else:
            yield from theory_section(findings)


def _why_unsuited(record: Record, subject: Subject) -> str | None:
    """Returns why a stored program cannot run on this data, or None if it can."""
    try:
        record.checked_against_task(subject.task, subject.model.settings)
    except ValueError as error:
        return f"the stored program does not suit this data ({error}); set analysis.refit=true"
    return None


def _test_program(program: Rules, subject: Subject) -> Result:
    """Tests a program against the model, and returns its metrics, its tables and its files."""
    task = subject.task
    theory = theory_of(program, task, subject.model.settings)
    result = check_theory(
        subject, theory, subject.examples[:MAX_TEST_EXAMPLES], subject.setup.source
    )
    record = with_verdicts(program, result)
    assert record.rules is not None
    metrics: Scalars = result.figures | {
        "confirmed": int(record.confirmed),
        "partly_confirmed": int(record.partly_confirmed),
        "rules": len(program.rules),
        "not_understood": sum(not rule.confirmed for rule in record.rules.rules),
        "stored": int(subject.stored_program is not None),
    }
    files: dict[str, object] = {PROGRAM_FILE: record.stored()}
    if record.partly_confirmed:
        metrics["forward_steps"], metrics["backward_steps"] = confirmed_search_depths(
            program, task, result
        )
        files[SCRIPT_FILE] = script(record, task)
    prefixed = {f"program/{name}": value for name, value in metrics.items()}
    return Result(prefixed, tables_of(result), files=files)


def stored_listing(
    findings: Findings, file: str = PROGRAM_FILE, prefix: str = "program/"
) -> Listing | None:
    """Returns a stored program as it is printed, confirmed or not, or None if it has no rules.

    The program's metrics are those whose names have the prefix.
    """

    def read_and_verify(**fields: object) -> Record:
        # This raises if the file does not match the metrics, as when it was edited after its tests.
        return Record.read(**fields).checked_against_metrics(under(prefix, findings))

    record = findings.record(file, read_and_verify)
    if record.rules is None:
        return None
    printer = Printer(record.rules)
    return Listing(
        printer.entries(), printer.text(), printer.words.notes(), [verdict_and_scope(record)]
    )


def _has_script(findings: Findings) -> bool:
    """Tells whether the run holds its program as a Python file."""
    if not is_at_least_partly_confirmed(findings):
        return False
    if predates_steering(findings):  # such a run may have had weighted formulas, and no rules
        return bool(findings.get("program/rules"))
    return True


def _results_of_earlier_tests(findings: Findings) -> Iterator[Block]:
    """Yields the metrics and tables of a run from an earlier release, just as they were stored."""
    yield "These figures are from the earlier tests, some of them of weighted formulas."
    yield Grid("earlier-figures", ["Figure", "Value"], list(under("program/", findings).items()))
    rules = findings.table("rules")
    if not rules.empty:
        yield Grid("rules", list(rules.columns), rules.to_numpy().tolist())
    if not findings.table("program_swaps").empty:
        yield Link(
            "tables/program_swaps.csv", "The effects of swaps in the formulas and in the model"
        )
