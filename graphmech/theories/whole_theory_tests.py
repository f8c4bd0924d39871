"""The two tests of a whole theory, as opposed to those of each look.

*Said* asks whether the theory allows the token that the model says. A theory that allows everything
would pass that, so it must also have few false positives. *Alone* asks whether the heads that the theory
names are sufficient: the model must stay accurate when all its other heads attend uniformly.

One more figure is only reported. In the *transplant*, the theory takes the place of the model's attention:
all heads attend uniformly, but those of each look are pointed at the edges that it keeps.
"""

from collections.abc import Collection, Mapping, Sequence

from graphmech.models import GPT
from graphmech.theories import results
from graphmech.theories.counting import Ratio, ShortestWitness, judge
from graphmech.theories.edge_tokens import EdgeTokens
from graphmech.theories.heads import Head
from graphmech.theories.look_tests import tokens_read_by
from graphmech.theories.results import MIN_CASES, Test
from graphmech.theories.sentences import alternatives_in_words
from graphmech.theories.steering import Recording, Steer
from graphmech.theories.steps import Passage, Step
from graphmech.theories.theory import Outcome, Theory
from graphmech.theories.uniform_attention import Variant, top_tokens_under_uniform_attention


class WholeTheoryTests:
    """Counts the cases of `said` and `alone` at steps with a choice, and then judges them."""

    def __init__(self, model: GPT, theory: Theory, outcomes: Mapping[Step, Outcome]) -> None:
        self.model = model
        self.names = theory.names
        self.outcomes = outcomes
        calls = [call for outcome in outcomes.values() for call in outcome.calls]
        self.named_heads = {head for call in calls for head in call.heads}

        self.agreement = Ratio()
        """How often the theory allows the model's token."""
        self.false_positives = Ratio()
        """The wrong tokens that the theory allows, over the wrong tokens on offer."""
        self.said_per_right_token = Ratio()
        self.offered_per_right_token = Ratio()
        self.disagreement_witness = ShortestWitness()
        self.false_positive_witness = ShortestWitness()

        self.accuracy = Ratio()
        self.accuracy_alone = Ratio()
        self.accuracy_all_uniform = Ratio()
        self.accuracy_transplanted = Ratio()
        self.alone_witness = ShortestWitness()

    def test_said(self, step: Step, recording: Recording) -> None:
        """Compares the theory's tokens at one step with the model's, and with the right ones."""
        said = self.outcomes[step].said
        said_wrongly = said - step.right
        model_token = recording.top(step.position)
        self.agreement.add(model_token in said)
        self.accuracy.add(model_token in step.right)
        self.false_positives.add(len(said_wrongly), out_of=len(step.wrong_on_offer))
        self.said_per_right_token.add(len(said), out_of=len(step.right))
        offered = step.right | step.wrong_on_offer
        self.offered_per_right_token.add(len(offered), out_of=len(step.right))
        if model_token not in said:
            self.disagreement_witness.offer(
                step,
                f"The theory says {self._in_words(said)} and the model {self._in_words({model_token})}.",
            )
        if said_wrongly:
            self.false_positive_witness.offer(
                step,
                f"The theory says {self._in_words(said)}, where {self._in_words(step.right)} is right.",
            )

    def test_alone(
        self, steps: Sequence[Step], recording: Recording, list_tokens: EdgeTokens
    ) -> None:
        """Counts the right tokens at some steps of the recorded passage, under three ablations."""
        passage = recording.passage
        variants = [
            Variant(free=self.named_heads),
            Variant(),
            Variant(steers=self._transplant_steers(passage, list_tokens)),
        ]
        alone, all_uniform, transplanted = top_tokens_under_uniform_attention(
            self.model, passage, variants
        )
        for step in steps:
            index = passage.steps.index(step)
            self.accuracy_alone.add(alone[index] in step.right)
            self.accuracy_all_uniform.add(all_uniform[index] in step.right)
            self.accuracy_transplanted.add(transplanted[index] in step.right)
            model_token = recording.top(step.position)
            if model_token in step.right and alone[index] not in step.right:
                self.alone_witness.offer(
                    step,
                    f"The model says {self._in_words({model_token})}, but {self._in_words({alone[index]})} "
                    "once the heads that the theory leaves out attend evenly.",
                )

    def _transplant_steers(self, passage: Passage, list_tokens: EdgeTokens) -> list[Steer]:
        """Returns steers that point the heads of every call in a passage at the edges that it keeps.

        Where several calls have the same heads look from the same token, the first one counts.
        """
        steers: dict[tuple[tuple[Head, ...], int], Steer] = {}
        for step in passage.steps:
            if step not in self.outcomes:
                continue
            calls = self.outcomes[step].calls
            for call in calls:
                if not call.kept or (call.heads, call.position) in steers:
                    continue
                edge_tokens = tokens_read_by(call, calls, step, list_tokens, self.model.settings)
                targets = edge_tokens.holding(call.kept)
                steer = Steer(call.heads, call.position, edge_tokens, targets)
                steers[call.heads, call.position] = steer
        return list(steers.values())

    def results(self) -> dict[str, Test]:
        return {"said": self._judge_said(), "alone": self._judge_alone()}

    def _judge_said(self) -> Test:
        agrees_enough = self.agreement.reaches(results.MIN_SAID)
        has_few_false_positives = (self.false_positives.value or 0) <= results.MAX_LET_IN
        shortest = self.false_positive_witness if agrees_enough else self.disagreement_witness
        return judge(
            self.agreement,
            # A perfect solver, taken as a theory, agrees with the model wherever the model is right.
            control=self.accuracy.value,
            passes=agrees_enough and has_few_false_positives,
            witness=shortest.witness,
        )

    def _judge_alone(self) -> Test:
        retained = self._retained(self.accuracy_alone)
        retained_by_uniform = self._retained(self.accuracy_all_uniform)
        test = Test(
            value=retained,
            control=retained_by_uniform,
            cases=self.accuracy_alone.cases,
            interval=self._retained_interval(self.accuracy_alone),
            status="not tested",
        )
        # A model that hardly needs its attention cannot show which of its heads it needs.
        steps_that_need_attention = self.accuracy.numerator - self.accuracy_all_uniform.numerator
        if retained is None or retained_by_uniform is None or steps_that_need_attention < MIN_CASES:
            return test
        recovered_enough = retained_by_uniform + results.MIN_RECOVERY * (1 - retained_by_uniform)
        threshold = max(results.MIN_ALONE, recovered_enough)
        return test.decided(retained >= threshold, self.alone_witness.witness)

    def _retained(self, ablated_accuracy: Ratio) -> float | None:
        """Returns an accuracy as a share of the intact model's. It is above 1 if the ablation helps."""
        if not self.accuracy.numerator:
            return None
        return ablated_accuracy.numerator / self.accuracy.numerator

    def _retained_interval(self, ablated_accuracy: Ratio) -> tuple[float, float] | None:
        """Returns the interval of `_retained`, with the intact model's accuracy taken as exact."""
        interval = ablated_accuracy.interval
        intact_accuracy = self.accuracy.value
        if interval is None or not intact_accuracy:
            return interval
        low, high = interval
        return low / intact_accuracy, high / intact_accuracy

    def extra_metrics(self) -> dict[str, float | None]:
        """Returns the metrics that stand beside the two tests. A name with a slash is a control."""
        return {
            "said_size": self.said_per_right_token.value,
            "said_size/offered": self.offered_per_right_token.value,
            "let_in": self.false_positives.value,
            "transplant": self._retained(self.accuracy_transplanted),
            "transplant/blind": self._retained(self.accuracy_all_uniform),
            "transplant_steps": self.accuracy_transplanted.cases,
        }

    def _in_words(self, tokens: Collection[int]) -> str:
        return alternatives_in_words(self.names.words_of(tokens))
