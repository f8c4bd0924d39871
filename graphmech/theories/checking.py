"""Puts a theory to its tests, on the steps of right answers.

`said` asks whether the theory allows what the model says, and `alone` whether the heads that it names
are enough. `look_tests.py` tests each look. A wrong theory often says all the right answers, so each
test is there to catch one that the others let through.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch

from graphmech.config.settings import ModelSettings
from graphmech.console import if_slow
from graphmech.models import GPT, Reasoner
from graphmech.models.precision import full_float32
from graphmech.tasks import Example
from graphmech.tasks.source import ExampleSource
from graphmech.theories import results
from graphmech.theories.edge_tokens import EdgeTokens, Merging
from graphmech.theories.evening import Variant, tops_when_even
from graphmech.theories.look_tests import LookTests, Witnesses, tokens_read_by
from graphmech.theories.results import MIN_CASES, CheckResult, Share, Test, judged
from graphmech.theories.scope import find_scope
from graphmech.theories.steering import Recording, Steer
from graphmech.theories.steps import Passage, Step, passages_of
from graphmech.theories.theory import Outcome, Theory
from graphmech.words import listed

EXAMPLES = 300
"""The most examples that a theory is tested on, unless a user asks for more."""
_EXAMPLES_WITHOUT_CHOICE = 100
Outcomes = dict[Step, Outcome]


@torch.no_grad()
@full_float32()
def check_theory(
    reasoner: Reasoner, theory: Theory, references: Sequence[Example], source: ExampleSource | None
) -> CheckResult:
    """Tests a theory on examples that hold their right answers, and looks for counterexamples.

    With a `source`, it is also tried on graphs of other shapes.
    """
    if reasoner.task.notes_are_free:
        references = reasoner.with_own_notes(references) or references
    result = run_tests(reasoner, theory, references)
    result.shapes, result.counterexamples = find_scope(reasoner, theory, references, source)
    return result


def run_tests(reasoner: Reasoner, theory: Theory, references: Sequence[Example]) -> CheckResult:
    passages = passages_of(reasoner.task, references, theory.recalls)
    # The theory runs first, so that a mistake in it is reported at once.
    outcomes = [
        {step: theory.run(step) for step in passage.steps if theory.is_asked(step)}
        for passage in passages
    ]
    merging, looks = Merging(reasoner, references), LookTests(theory)
    answers = _AnswerTests(reasoner.model, theory, outcomes)
    both = list(zip(passages, outcomes, strict=True))
    for passage, of_passage in if_slow(both, "testing the theory"):
        for step, outcome in of_passage.items():
            looks.note(step, outcome)
        choices = {step: outcome for step, outcome in of_passage.items() if step.has_choice}
        if not choices:
            continue
        recording, listing = Recording(reasoner.model, passage), merging.in_passage(passage)
        for step, outcome in choices.items():
            answers.test_said(step, outcome, recording.top(step.position))
            looks.test(step, outcome, recording, listing)
        answers.test_alone(passage, of_passage, recording, listing)
    # A look may run only where there is no choice, or have no effect where there is one.
    if looks.keep_only_what_lacks_cases():
        for passage, of_passage in both[:_EXAMPLES_WITHOUT_CHOICE]:
            recording, listing = Recording(reasoner.model, passage), merging.in_passage(passage)
            for step, outcome in of_passage.items():
                if not step.has_choice and recording.top(step.position) in outcome.said:
                    looks.test(step, outcome, recording, listing)
    tests = {"said": answers.said(), "alone": answers.alone()}
    return CheckResult(theory.name, tests, looks.results(), answers.further())


class _AnswerTests:
    """Gathers the evidence for the two tests of the whole theory."""

    def __init__(self, model: GPT, theory: Theory, outcomes: Sequence[Outcomes]) -> None:
        self.model, self.names = model, theory.names
        self.named_heads = {
            head
            for of_passage in outcomes
            for outcome in of_passage.values()
            for call in outcome.calls
            for head in call.heads
        }
        self.shares = defaultdict[str, Share](Share)
        self.witnesses = defaultdict[str, Witnesses](Witnesses)

    def test_said(self, step: Step, outcome: Outcome, top: int) -> None:
        said, shares = outcome.said, self.shares
        shares["said"].add(top in said)
        shares["right"].add(top in step.right)
        shares["size"].add(len(said), len(step.right))
        shares["offered"].add(len(step.right | step.wrong_on_offer), len(step.right))
        shares["let in"].add(len(said - step.right), len(step.wrong_on_offer))
        if top not in said:
            parting = f"The theory says {self._words(said)} and the model {self._words({top})}."
            self.witnesses["said"].offer(step, parting)
        if said - step.right:
            too_much = (
                f"The theory says {self._words(said)}, where {self._words(step.right)} is right."
            )
            self.witnesses["let in"].offer(step, too_much)

    def test_alone(
        self, passage: Passage, outcomes: Outcomes, recording: Recording, listing: EdgeTokens
    ) -> None:
        variants = {
            "alone": Variant(free=self.named_heads),
            "even": Variant(),
            "transplant": Variant(
                steers=_pointed_at_kept_edges(outcomes, listing, self.model.settings)
            ),
        }
        by_variant = tops_when_even(self.model, passage, list(variants.values()))
        for step, *tops in zip(passage.steps, *by_variant, strict=True):
            if not (step.has_choice and step in outcomes):
                continue
            top_of = dict(zip(variants, tops, strict=True))
            for name, top in top_of.items():
                self.shares[name].add(top in step.right)
            own_top = recording.top(step.position)
            if own_top in step.right and top_of["alone"] not in step.right:
                self.witnesses["alone"].offer(
                    step,
                    f"The model says {self._words({own_top})}, but {self._words({top_of['alone']})} "
                    "once the heads that the theory leaves out attend evenly.",
                )

    def said(self) -> Test:
        said = self.shares["said"]
        says_enough = (said.value or 0) >= results.LEAST_SAID
        says_little_else = (self.shares["let in"].value or 0) <= results.MOST_LET_IN
        witness = self.witnesses["let in" if says_enough else "said"].shortest
        return judged(said, self.shares["right"].value, says_enough and says_little_else, witness)

    def alone(self) -> Test:
        kept, kept_when_even = self._kept("alone"), self._kept("even")
        cases, own_accuracy = self.shares["alone"].cases, self.shares["right"].value
        interval = self.shares["alone"].interval
        if interval and own_accuracy:
            interval = interval[0] / own_accuracy, interval[1] / own_accuracy
        # A model that hardly needs its attention cannot show which of its heads it needs.
        if kept is None or kept_when_even is None or self._steps_that_need_attention() < MIN_CASES:
            return Test(kept, kept_when_even, cases, interval, "not tested")
        half_way_up = kept_when_even + results.LEAST_WAY_UP * (1 - kept_when_even)
        if kept >= max(results.LEAST_ALONE, half_way_up):
            return Test(kept, kept_when_even, cases, interval, "passed")
        witness = self.witnesses["alone"].shortest
        return Test(kept, kept_when_even, cases, interval, "failed", witness)

    def _steps_that_need_attention(self) -> float:
        """Returns how many fewer steps the model gets right when all its heads attend evenly."""
        return self.shares["right"].part - self.shares["even"].part

    def _kept(self, variant: str) -> float | None:
        """Returns the share of its own accuracy that the model keeps in a variant."""
        own = self.shares["right"].part
        return self.shares[variant].part / own if own else None

    def further(self) -> dict[str, float | None]:
        return {
            "said_size": self.shares["size"].value,
            "said_size/offered": self.shares["offered"].value,
            "let_in": self.shares["let in"].value,
            "transplant": self._kept("transplant"),
            "transplant/blind": self._kept("even"),
            "transplant_steps": self.shares["transplant"].cases,
        }

    def _words(self, tokens: frozenset[int] | set[int]) -> str:
        words = [f"`{word}`" for word in sorted(self.names.words_of(tokens))]
        return listed(words or ["nothing"], "or")


def _pointed_at_kept_edges(
    outcomes: Outcomes, listing: EdgeTokens, model: ModelSettings
) -> list[Steer]:
    """Returns the steers that put a theory in place of the model's attention."""
    steers = {}
    for step, outcome in outcomes.items():
        for call in outcome.calls:
            if call.kept and (call.heads, call.position) not in steers:
                tokens = tokens_read_by(call, outcome.calls, step, listing, model)
                steer = Steer(call.heads, call.position, tokens, tokens.holding(call.kept))
                steers[call.heads, call.position] = steer
    return list(steers.values())
