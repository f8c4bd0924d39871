from bisect import bisect
from collections.abc import Iterator
from itertools import accumulate

from graphmech.measurements import Measurement, Result, Scalars, Subject
from graphmech.measurements.accuracy import look_ahead
from graphmech.measurements.blocks import Block, Link, Listing, Panel, Picture, Series
from graphmech.measurements.findings import SIGNED_SHARE, Findings, Metric, Verdict
from graphmech.measurements.program.overlap import agreement, is_confirmed
from graphmech.measurements.program.swaps import pairs_to_swap, swap_tests
from graphmech.measurements.program.verdict import program_verdict
from graphmech.patching.pairs import followed
from graphmech.programs.fitting import beyond_limits, fit_program
from graphmech.programs.listing import entries, listing
from graphmech.programs.meaning import Meanings
from graphmech.programs.record import PROGRAM_FILE, SCRIPT_FILE, Record
from graphmech.programs.script import script

_MOST_PROBABILITIES = 15_000_000
"""Over all the steps judged. Only a vocabulary of thousands comes near it."""


def _overlap(name: str, label: str, steps: str, cases: str, unit: str = "step") -> Metric:
    name, meaning = f"program/{name}", f"the probability that program and model share, on {steps}"
    solvers = {"a perfect solver": f"{name}/solver", "a short solver": f"{name}/short_solver"}
    return Metric(
        name, label, meaning, (f"program/{cases}", unit), solvers, compared=cases == "steps"
    )


class Program(Measurement):
    """Which short program does it run?"""

    title = "Tests of the program"
    comes_first = True
    figures = tuple(
        f"program/{name}"
        for name in ("confirmed", "lines", "weights", "forward_steps", "backward_steps")
    )
    metrics = (
        _overlap("overlap", "Program's overlap", "steps that can go wrong", "steps"),
        _overlap("hard_overlap", "Overlap, hard steps", "those beyond its reach", "hard_steps"),
        _overlap("token_overlap", "Overlap, all tokens", "every token", "tokens", "token"),
        Metric(
            "program/error_auroc",
            "Error AUROC",
            "the chance that the program doubts a hard step that the model gets wrong more than "
            "one that it gets right",
            ("program/errors", "error"),
            {"a short solver": "program/error_auroc/short_solver"},
            compared=False,
        ),
        Metric(
            "program/swap_correlation",
            "Swap correlation",
            "how alike the effects are of taking a line's output from a second prompt, in the "
            "program and in the model",
            ("program/pairs", "pair"),
            {"the wrong heads": "program/swap_correlation/shuffled"},
            SIGNED_SHARE,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        model, task, settings = subject.model, subject.task, subject.settings.analysis
        prompts = subject.setup.source.examples("val", settings.program_examples, "program")
        if reason := beyond_limits(task, [*prompts, *subject.examples]):
            return Result({}, reason=reason)
        code = fit_program(subject, subject.with_answers(prompts), settings.program_lines)
        ends = list(accumulate(len(example.answer) for example in subject.examples))
        count = max(1, bisect(ends, _MOST_PROBABILITIES // len(task.vocab)))
        references, steps = subject.examples[:count], slice(ends[count - 1])
        says = model.unembed(subject.step_states[steps]).softmax(-1).float().cpu()
        reach = look_ahead.of_subject(subject).get("look_ahead/reach")
        figures: Scalars = {"program/lines": len(code.lines), "program/weights": len(code.weights)}
        figures |= agreement(code, task, references, subject.choices[steps], says, reach)
        pairs = followed(subject, pairs_to_swap(task, subject.examples, settings.pairs))
        swapped, swaps = swap_tests(code, subject, pairs)
        figures |= swapped
        confirmed = is_confirmed(figures)
        search = Meanings(code, task).search()
        figures |= {
            "program/confirmed": int(confirmed),
            "program/forward_steps": search.forward if confirmed else None,
            "program/backward_steps": search.backward if confirmed else None,
            "program/joins": search.joins if confirmed else None,
        }
        files = {PROGRAM_FILE: Record(confirmed=confirmed, code=code).model_dump(mode="json")}
        written = {SCRIPT_FILE: script(code, task)} if confirmed else {}
        return Result(figures, {"program_swaps": swaps}, files=files | written)

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        if "program/confirmed" in found:
            yield program_verdict(found)

    def listing(self, found: Findings) -> Listing | None:
        return _stored(found) if found.get("program/confirmed") else None

    def describe(self, found: Findings) -> Iterator[Block]:
        yield "The short solver is perfect but for hard steps, where it takes any listed edge."
        if found["program/confirmed"]:
            yield Link(SCRIPT_FILE, "The same program as Python, which runs with numpy alone")
        else:
            yield "This is the best that was found. It is no account of the model."
            yield _stored(found)
        if len(swaps := found.table("program_swaps")):
            lines = swaps.groupby("line")
            series = [Series(f"Line {n}", rows.program, rows.model, "points") for n, rows in lines]
            axes = "Effect in the program", "Effect in the model"
            title = f"Swapping one line ({swaps.pair.nunique()} pairs)"
            panel = Panel(title, series, *axes, None, True)
            yield Picture("program", "The effects of swaps in the program and the model.", [panel])


def _stored(found: Findings) -> Listing:
    code = found.record(PROGRAM_FILE, Record).code
    return Listing(entries(code), listing(code))
