"""Fits a program to the model on validation prompts, and tests its printed text on test prompts."""

import math
from collections.abc import Iterator

from graphmech.measurements import Measurement, Result, Scalars, Subject, under
from graphmech.measurements.blocks import Block, Grid, Link, Listing
from graphmech.measurements.findings import Findings, Metric, Verdict
from graphmech.measurements.program.tables import evidence, tables_of
from graphmech.measurements.program.verdict import by_earlier_tests, program_verdict, stands
from graphmech.rules.fitting import beyond_limits, fit_rules
from graphmech.rules.judging import steps_of_search, theory_of, with_verdicts
from graphmech.rules.language import Rules
from graphmech.rules.printing import Printer
from graphmech.rules.record import PROGRAM_FILE, SCRIPT_FILE, Record
from graphmech.rules.script import script, standing_of
from graphmech.theories.checking import EXAMPLES, check_theory
from graphmech.theories.results import CONTROLS
from graphmech.theories.sentences import CONTROL_LABELS

_COUNTS = ("confirmed", "partly_confirmed", "rules", "forward_steps", "backward_steps")


def _test(name: str, meaning: str, most: float = 1, compared: bool = False) -> Metric:
    control = {CONTROL_LABELS[name]: f"program/{name}/{CONTROLS[name]}"}
    cases = f"program/{name}_steps", "step"
    return Metric(
        f"program/{name}", name.capitalize(), meaning, cases, control, (0, most), compared
    )


class Program(Measurement):
    """Which short program does it run?"""

    title = "Tests of the program"
    comes_first = True
    figures = tuple(f"program/{name}" for name in _COUNTS)
    metrics = (
        _test(
            "said", "how often the model's token is among the program's, where there is a choice"
        ),
        Metric(
            "program/said_size",
            "Tokens said",
            "how many tokens the program says there, for each right one",
            ("program/said_steps", "step"),
            {"any listed edge": "program/said_size/offered"},
            None,
            compared=False,
        ),
        _test(
            "alone",
            "the share of its accuracy that the model keeps when all heads but the program's attend evenly",
            math.inf,
            compared=True,
        ),
        _test(
            "attention",
            "the share of a look's attention on edges that falls on those it keeps, for the weakest look",
        ),
        _test(
            "steered",
            "how often the model gives the program's new answer when a look's heads are pointed at "
            "another edge, for the weakest look",
            compared=True,
        ),
        _test(
            "unmoved",
            "how often the model keeps its answer where the program says that the other edge changes "
            "nothing, for the weakest look",
        ),
        Metric(
            "program/transplant",
            "Transplant",
            "the share of its accuracy that the model keeps when the rules set its attention, which "
            "can also repair a model and so decides nothing",
            ("program/transplant_steps", "step"),
            {"even attention": "program/transplant/blind"},
            (0, math.inf),
            compared=False,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        task, stored = subject.task, subject.stored_program
        count = subject.settings.analysis.program_examples
        prompts = subject.setup.source.examples("val", count, "program")
        reason = beyond_limits(task, [*prompts, *subject.examples])
        if stored and not reason:
            reason = _misfit(stored, subject)
        if reason:
            return Result({}, reason=reason)
        program = stored.rules if stored and stored.rules else fit_rules(subject, prompts)
        return _tested(program, subject)

    def holds(self, found: Findings) -> bool:
        return stands(found)

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        if "program/confirmed" in found:
            yield program_verdict(found)

    def listing(self, found: Findings) -> Listing | None:
        return stored_listing(found) if stands(found) else None

    def describe(self, found: Findings) -> Iterator[Block]:
        if stands(found) and (found.get("program/rules") or not by_earlier_tests(found)):
            yield Link(SCRIPT_FILE, "The same program as a Python file, to run, edit and check")
        elif listing := stored_listing(found):
            yield "This is the best that was found. It is no account of the model."
            yield listing
        yield from _earlier_figures(found) if by_earlier_tests(found) else evidence(found)


def _misfit(record: Record, subject: Subject) -> str | None:
    """Returns why a stored program cannot run on this data, if it cannot."""
    try:
        record.checked(subject.task, subject.model.settings)
    except ValueError as error:
        return f"the stored program does not suit this data ({error}); set analysis.refit=true"
    return None


def _tested(program: Rules, subject: Subject) -> Result:
    task = subject.task
    theory = theory_of(program, task, subject.model.settings)
    result = check_theory(subject, theory, subject.examples[:EXAMPLES], subject.setup.source)
    record = with_verdicts(program, result)
    assert record.rules is not None
    figures: Scalars = result.figures | {
        "confirmed": int(record.confirmed),
        "partly_confirmed": int(record.partly_confirmed),
        "rules": len(program.rules),
        "not_understood": sum(not rule.confirmed for rule in record.rules.rules),
        "stored": int(subject.stored_program is not None),
    }
    files: dict[str, object] = {PROGRAM_FILE: record.stored()}
    if record.partly_confirmed:
        figures["forward_steps"], figures["backward_steps"] = steps_of_search(program, task, result)
        files[SCRIPT_FILE] = script(record, task)
    named = {f"program/{name}": value for name, value in figures.items()}
    return Result(named, tables_of(result), files=files)


def stored_listing(
    found: Findings, file: str = PROGRAM_FILE, prefix: str = "program/"
) -> Listing | None:
    """Returns a stored program, confirmed or not. Its figures are those whose names have the prefix."""

    def read(**stored: object) -> Record:
        return Record.read(**stored).beside(under(prefix, found))

    record = found.record(file, read)
    if record.rules is None:
        return None
    printer = Printer(record.rules)
    return Listing(printer.entries(), printer.text(), printer.words.notes(), [standing_of(record)])


def _earlier_figures(found: Findings) -> Iterator[Block]:
    """An older run keeps every figure and table of the tests that it was given."""
    yield "These figures are from the earlier tests, some of them of weighted formulas."
    yield Grid("earlier-figures", ["Figure", "Value"], list(under("program/", found).items()))
    if len(rules := found.table("rules")):
        yield Grid("rules", list(rules.columns), rules.to_numpy().tolist())
    if len(found.table("program_swaps")):
        yield Link(
            "tables/program_swaps.csv", "The effects of swaps in the formulas and in the model"
        )
