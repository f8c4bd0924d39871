import math
from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate

import torch

from graphmech.measurements import Measurement, Result, Scalars, Subject
from graphmech.measurements.accuracy import look_ahead
from graphmech.measurements.blocks import Block, Grid, Link, Listing, Panel, Picture, Series
from graphmech.measurements.findings import SIGNED_SHARE, Findings, Metric, Verdict
from graphmech.measurements.program.overlap import agreement, has_choice
from graphmech.measurements.program.rule_tests import Steps, tested_rules
from graphmech.measurements.program.swaps import pairs_to_swap, swap_tests
from graphmech.measurements.program.verdict import (
    DIRECTION,
    errors_verdict,
    failed_tests,
    program_verdict,
)
from graphmech.measurements.tally import Table
from graphmech.patching.pairs import followed
from graphmech.programs.fitting import beyond_limits, fit_program
from graphmech.programs.listing import formulas, listing
from graphmech.programs.record import PROGRAM_FILE, SCRIPT_FILE, Record
from graphmech.programs.rules.wording import Entry, Wording
from graphmech.programs.script import script

_MOST_PROBABILITIES = 15_000_000
"""Over all the steps judged. Only a vocabulary of thousands comes near it."""
_RULE_COLUMNS = {
    "rule": "Rule",
    "heads": "Heads",
    "attention": "Attention",
    "even": "If even",
    "tokens": "Tokens",
    "changes": "Changes",
    "foreseen": "Foreseen",
    "opposite": "By the opposite direction",
}


def _overlap(name: str, label: str, steps: str, cases: str, unit: str = "step") -> Metric:
    name, meaning = f"program/{name}", f"the probability that formulas and model share, on {steps}"
    solvers = {"a perfect solver": f"{name}/solver", "a short solver": f"{name}/short_solver"}
    return Metric(
        name, label, meaning, (f"program/{cases}", unit), solvers, compared=cases == "steps"
    )


class Program(Measurement):
    """Which short program does it run?"""

    title = "Tests of the program"
    comes_first = True
    holds_if = "program/confirmed"
    figures = tuple(
        f"program/{name}"
        for name in ("confirmed", "rules", "lines", "weights", "forward_steps", "backward_steps")
    )
    metrics = (
        Metric(
            "program/transplant",
            "Transplant",
            "the model's accuracy on steps with a choice when the rules set its attention, as a "
            "share of its own",
            ("program/transplant_steps", "step"),
            {"even attention": "program/transplant/blind"},
            (0, math.inf),
        ),
        Metric(
            "program/foreseen",
            "Changes foreseen",
            "the share of the answers that a swap of one rule's heads changes, for which the rules, "
            "swapped alike, give the new one",
            ("program/changes", "change"),
            {"the opposite direction": "program/foreseen/opposite"},
        ),
        Metric(
            "program/said",
            "Said by the rules",
            "how often the model's token is among those that the rules say, within its reach",
            ("program/said_steps", "step"),
            {"a perfect solver": "program/said/solver"},
            compared=False,
        ),
        Metric(
            "program/said_size",
            "Tokens said",
            "how many tokens the rules say there, for each right one",
            ("program/said_steps", "step"),
            {"any listed edge": "program/said_size/offered"},
            None,
            compared=False,
        ),
        _overlap("overlap", "Formulas' overlap", "steps that can go wrong", "steps"),
        _overlap("hard_overlap", "Overlap, hard steps", "those beyond its reach", "hard_steps"),
        _overlap("token_overlap", "Overlap, all tokens", "every token", "tokens", "token"),
        Metric(
            "program/error_auroc",
            "Error AUROC",
            "the chance that the formulas doubt a hard step that the model gets wrong more than "
            "one that it gets right",
            ("program/errors", "error"),
            {"a short solver": "program/error_auroc/short_solver"},
            compared=False,
        ),
        Metric(
            "program/swap_correlation",
            "Swap correlation",
            "how alike the effects are of taking a line's output from a second prompt, in the "
            "formulas and in the model",
            ("program/pairs", "pair"),
            {"the wrong heads": "program/swap_correlation/shuffled"},
            SIGNED_SHARE,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        task, settings, record = subject.task, subject.settings.analysis, subject.stored_program
        prompts = subject.setup.source.examples("val", settings.program_examples, "program")
        misfit = _misfit(record, subject) if record else None
        if reason := beyond_limits(task, [*prompts, *subject.examples]) or misfit:
            return Result({}, reason=reason)
        record = record or fit_program(
            subject, subject.with_answers(prompts), settings.program_lines
        )
        record, figures, tables = _tested(record, subject)
        figures["program/stored"] = int(subject.stored_program is not None)
        files = {PROGRAM_FILE: record.model_dump(mode="json")}
        written = {SCRIPT_FILE: script(record.code, record.rules, task)} if record.confirmed else {}
        return Result(figures, tables, files=files | written)

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        if "program/confirmed" in found:
            yield from filter(None, [program_verdict(found), errors_verdict(found)])

    def listing(self, found: Findings) -> Listing | None:
        return _listings(found)[0] if found.get("program/confirmed") else None

    def describe(self, found: Findings) -> Iterator[Block]:
        yield "The short solver is perfect but for hard steps, where it takes any listed edge."
        first, *below = _listings(found)
        if found["program/confirmed"]:
            yield Link(SCRIPT_FILE, "The same program as Python, which runs with numpy alone")
        else:
            yield "This is the best that was found. It is no account of the model."
            yield first
        if len(rules := found.table("rules")):
            yield (
                "Attention is the share of a rule's heads' attention on edges that falls on those it "
                "keeps. Changes are the answers that a swap of those heads changes."
            )
            yield Grid(
                "rules", list(_RULE_COLUMNS.values()), rules[[*_RULE_COLUMNS]].to_numpy().tolist()
            )
        for one in below:
            yield "These weighted formulas also describe the model's guesses beyond its reach."
            yield one
        if len(swaps := found.table("program_swaps")):
            lines = swaps.groupby("line")
            series = [Series(f"Line {n}", rows.program, rows.model, "points") for n, rows in lines]
            axes = "Effect in the formulas", "Effect in the model"
            title = f"Swapping one line ({swaps.pair.nunique()} pairs)"
            panel = Panel(title, series, *axes, None, True)
            yield Picture("program", "The effects of swaps in the formulas and the model.", [panel])


def _misfit(record: Record, subject: Subject) -> str | None:
    """Why a stored program cannot run on this data, if it cannot."""
    task, model = subject.task, subject.model.settings
    try:
        record.checked(task.layout.all_roles, model.depth, model.heads)
        if any(record.code.recalls) and not task.has_world:
            raise ValueError("it recalls a world, and there is none")
    except ValueError as error:
        return f"the stored program does not suit this data ({error}); set analysis.refit=true"
    return None


def _tested(record: Record, subject: Subject) -> tuple[Record, Scalars, dict[str, Table]]:
    task, code, rules = subject.task, record.code, record.rules
    ends = list(accumulate(len(example.answer) for example in subject.examples))
    count = max(1, bisect(ends, _MOST_PROBABILITIES // len(task.vocab)))
    references, choices = subject.examples[:count], subject.choices[: ends[count - 1]]
    says = subject.model.unembed(subject.step_states[: len(choices)]).softmax(-1).float().cpu()
    reach = look_ahead.of_subject(subject).get("look_ahead/reach")
    chosen, edges_left = has_choice(task, references, choices), [one.edges_left for one in choices]
    hard = chosen & (torch.tensor(edges_left) > (math.inf if reach is None else reach))
    figures: Scalars = {"program/lines": len(code.lines), "program/weights": len(code.weights)}
    figures |= agreement(code, task, references, choices, says, chosen, hard)
    pairs = followed(
        subject, pairs_to_swap(task, subject.examples, subject.settings.analysis.pairs)
    )
    swapped, swaps = swap_tests(code, subject, pairs)
    figures, tables = figures | swapped, {"program_swaps": swaps}
    if rules and record.rival:
        steps = Steps(references, choices, says.argmax(1).tolist(), chosen.numpy(), hard.numpy())
        both = [(pair.first.example, pair.second.example) for pair in pairs]
        rules, ruled, tables["rules"] = tested_rules(rules, record.rival, subject, steps, both)
        figures |= ruled
    confirmed = not failed_tests(figures)
    figures["program/confirmed"] = int(confirmed)
    figures |= {} if confirmed and rules else dict.fromkeys(DIRECTION)
    return record.model_copy(update={"confirmed": confirmed, "rules": rules}), figures, tables


def _listings(found: Findings) -> list[Listing]:
    """The rules, unless the run is from before them, and the formulas."""
    record = found.record(PROGRAM_FILE, Record)
    weighted = Listing([Entry("", one, "") for one in formulas(record.code)], listing(record.code))
    if record.rules is None:
        return [weighted]
    words = Wording(record.rules)
    return [Listing(words.entries(), words.text(), *words.notes()), weighted]
