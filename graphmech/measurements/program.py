from bisect import bisect
from itertools import accumulate

from graphmech.measurements.measurement import Measurement, Result, Subject
from graphmech.metrics.accuracy import answer
from graphmech.metrics.program_overlap import agreement, is_confirmed
from graphmech.metrics.program_swaps import followed_pairs, swap_tests
from graphmech.metrics.tally import Scalars
from graphmech.programs.fitting import SHORT, fit_program
from graphmech.programs.meaning import Meanings
from graphmech.programs.record import PROGRAM_FILE, SCRIPT_FILE, Record
from graphmech.programs.script import script

MAX_VOCABULARY, MAX_TOKENS = 5_000, 512
_MOST_PROBABILITIES = 15_000_000
"""Over all the steps judged. Only a vocabulary of thousands comes near it."""


class Program(Measurement):
    """Which short program does it run? The program is fitted on validation prompts."""

    figures = tuple(
        f"program/{name}"
        for name in (
            "confirmed",
            "lines",
            "weights",
            "overlap",
            "hard_overlap",
            "error_auroc",
            "swap_correlation",
            "forward_steps",
            "backward_steps",
        )
    )

    def measure(self, subject: Subject) -> Result:
        model, task, settings = subject.model, subject.task, subject.settings.analysis
        prompts = subject.setup.source.examples("val", settings.program_examples, "program")
        longest = max(len(one.tokens) for one in (*prompts, *subject.examples))
        if len(task.vocab) > MAX_VOCABULARY or longest > MAX_TOKENS:
            return Result(
                {},
                reason=f"programs are fitted for up to {MAX_VOCABULARY:,} distinct tokens and "
                f"examples of up to {MAX_TOKENS}, and this task has {len(task.vocab):,} and {longest:,}",
            )
        # Where answers are no paths, each place in them has a role, and so lines, of its own.
        usual = SHORT * task.node_width * (1 if task.answers_are_paths else 2)
        most_lines = settings.program_lines or usual
        code = fit_program(model, task, answer(model, task, prompts), most_lines)

        ends = list(accumulate(len(one.answer) for one in subject.examples))
        count = max(1, bisect(ends, _MOST_PROBABILITIES // len(task.vocab)))
        references, steps = subject.examples[:count], slice(ends[count - 1])
        says = model.unembed(subject.step_states[steps]).softmax(-1).float().cpu()
        reach = subject.look_ahead.get("look_ahead/reach")
        figures: Scalars = {"program/lines": len(code.lines), "program/weights": len(code.weights)}
        figures |= agreement(code, task, references, subject.choices[steps], says, reach)
        pairs = followed_pairs(model, task, subject.examples, settings.pairs)
        swapped, swaps = swap_tests(code, model, task, pairs)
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
        return Result(
            figures,
            {"program_swaps": swaps},
            files=files | {SCRIPT_FILE: script(code, task)} if confirmed else files,
        )
