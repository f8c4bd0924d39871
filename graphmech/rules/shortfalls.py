"""Estimates, on the fit's own prompts, how a candidate program would do in the tests of a theory.

A shortfall is how far a figure lies on the wrong side of its test's threshold. A negative one is
room to spare. docs/programs.md describes the tests, which are:

    said        The model's token is among those that the program predicts.
    let in      The program predicts few of the wrong tokens on offer (false positives).
    attention   A rule's heads attend to the edges that it keeps.
    steered     Where steering a rule's heads changes the program's answer, the model follows.
    unmoved     Where steering leaves the program's answer as it was, the model's stays too.
    alone       The model keeps its accuracy when all heads but the program's attend uniformly.

`AloneTest` estimates the last, which needs forward passes. `RecordedTests` estimates the others from
what stages 1 and 3 have recorded.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy
from jaxtyping import Bool

from graphmech.rules.attention_fit import EPSILON, AttentionFit
from graphmech.rules.evidence import RoleEvidence
from graphmech.rules.language import Guard, Rule, Rules
from graphmech.rules.step_arrays import NodeSets, RowMask, set_sizes
from graphmech.rules.watching import Observations
from graphmech.tasks import Role
from graphmech.theories import results
from graphmech.theories.heads import Head
from graphmech.theories.steps import Passage
from graphmech.theories.uniform_attention import Variant, top_tokens_under_uniform_attention

_MIN_STEPS_TO_ESTIMATE = 15
_PASSAGES_FOR_ALONE = 100
_TrialMask = Bool[numpy.ndarray, "step trial"]


class _KeptWithoutSteering(NamedTuple):
    """What a rule would have kept in each of its trials, if it had not been steered."""

    any_edge: _TrialMask
    the_steered_edge: _TrialMask


class RecordedTests:
    """Estimates every test but `alone`, for the answer after one role."""

    def __init__(self, evidence: RoleEvidence, attention_fit: AttentionFit) -> None:
        self._evidence = evidence
        self._observations = attention_fit.observations
        self._attention_sums = lru_cache(maxsize=256)(attention_fit.sums_by_step)
        self._kept_without_steering = lru_cache(maxsize=64)(self._compute_kept_without_steering)

    def shortfalls(self, program: Rules) -> list[float]:
        """Returns the shortfalls in `said` and `let in`, and then in the three tests of each rule."""
        [answer] = program.answers
        evidence = self._evidence
        has_choice = evidence.has_choice
        if not has_choice.any():
            return []
        predicted = evidence.runner.predict(program.rules, answer)
        unsteered = predicted[evidence.unsteered_rows]
        agrees = (unsteered & evidence.model_says[evidence.unsteered_rows]) != 0
        false_positives = set_sizes(unsteered & ~evidence.right_answers)[has_choice].sum()
        shortfalls = [
            results.MIN_SAID - agrees[has_choice].mean(),
            false_positives / evidence.wrong_tokens_on_offer - results.MAX_LET_IN,
        ]

        # A rule is tested only at the steps at which no guard has returned before it.
        is_reached = numpy.ones(len(unsteered), bool)
        for statement in program.execution_order(answer):
            if isinstance(statement, Guard):
                fires = evidence.runner.guard_fires(program.rules, statement)
                is_reached = is_reached & ~fires[evidence.unsteered_rows]
                continue
            rule = statement
            if rule.head_group not in evidence.trial_rows:
                continue
            # The attention of a fetch was recorded only at the steps of its own role.
            is_fetch_of_another_role = rule.fetches and rule.role != evidence.role
            if not is_fetch_of_another_role:
                shortfalls.append(self._attention_shortfall(program.rules, rule, is_reached))
            shortfalls += self._steering_shortfalls(
                program.rules, rule, predicted, is_tested=is_reached & agrees
            )
        return shortfalls

    def _attention_shortfall(
        self, rules: tuple[Rule, ...], rule: Rule, is_tested: RowMask
    ) -> float:
        """Returns the share of the heads' attention on edges that the kept edges lack for a pass."""
        recorded_steps = self._observations.attention[rule.role].rows
        tested_steps = self._evidence.step_indices[is_tested]
        is_counted = numpy.isin(recorded_steps, tested_steps, kind="table")
        on_kept, on_kept_if_uniform, on_edges = self._attention_sums(rules, rule) @ is_counted
        required = max(
            results.MIN_ATTENTION * on_edges, results.MIN_ATTENTION_LIFT * on_kept_if_uniform
        )
        return (required - on_kept) / max(on_edges, EPSILON)

    def _steering_shortfalls(
        self, rules: tuple[Rule, ...], rule: Rule, predicted: NodeSets, is_tested: RowMask
    ) -> tuple[float, float]:
        """Returns a rule's shortfalls in `steered` and in `unmoved`.

        Both ask how often the steered model says what the steered program does. They differ in
        which trials they count.
        """
        rows = self._evidence.trial_rows[rule.head_group]
        program_after = predicted[rows.steered]
        program_before = predicted[rows.unsteered, None]
        model_after = self._evidence.model_says[rows.steered]
        model_before = self._evidence.model_says[rows.unsteered, None]
        model_follows = (program_after & model_after) != 0

        kept = self._kept_without_steering(rules, rule)
        is_counted = kept.any_edge & is_tested[rows.unsteered, None]
        should_change = (program_after != 0) & ((program_after & model_before) == 0)
        should_stay = (program_after == program_before) & ~kept.the_steered_edge

        has_choice = self._evidence.has_choice[rows.unsteered]
        steered = _success_rate(model_follows, is_counted & should_change, has_choice)
        unmoved = _success_rate(model_follows, is_counted & should_stay, has_choice)
        # A rule that hardly ever changes the answer has not been shown to matter.
        if steered is None:
            steered = 0
        # A rule that nearly always changes it has done nothing wrong.
        if unmoved is None:
            unmoved = 1
        return results.MIN_STEERED - steered, results.MIN_UNMOVED - unmoved

    def _compute_kept_without_steering(
        self, rules: tuple[Rule, ...], rule: Rule
    ) -> _KeptWithoutSteering:
        """Compares each trial's edges with those that the rule keeps unsteered, at that step and loop."""
        evidence = self._evidence
        rows = evidence.trial_rows[rule.head_group]
        shape = rows.steered.shape
        if rule.fetches:  # every trial of a fetch counts, as one that steers it to a new edge
            return _KeptWithoutSteering(numpy.ones(shape, bool), numpy.zeros(shape, bool))

        kept_by_loop = evidence.runner.kept_edges(rules, rule)
        unsteered = numpy.stack(
            [kept[rows.unsteered] for kept in kept_by_loop]
        )  # [loop, step, edge]

        # The trials are stored in one flat list, step after step.
        trials = evidence.arrays.steered[rule.head_group]
        step_count, trials_per_step = shape
        step_of_trial = numpy.arange(step_count).repeat(trials_per_step)
        # Drafts share their trials, so these may be of a rule with more loops than this one has.
        loop_of_trial = trials.loops.clip(max=len(unsteered) - 1)
        kept = unsteered[loop_of_trial, step_of_trial]  # [trial, edge]
        return _KeptWithoutSteering(
            any_edge=kept.any(1).reshape(shape),
            the_steered_edge=(kept & trials.edges).any(1).reshape(shape),
        )


def _success_rate(
    is_success: _TrialMask, is_counted: _TrialMask, has_choice: Bool[numpy.ndarray, " step"]
) -> float | None:
    """Returns the share of successes among the counted trials, or None if too few steps have any.

    As in the real tests, each step weighs the same, and the steps without a choice are used only if
    the others are too few.
    """
    trial_counts = is_counted.sum(1)
    success_counts = (is_success & is_counted).sum(1)
    has_trials = trial_counts > 0
    for steps in (has_trials & has_choice, has_trials):
        if steps.sum() >= _MIN_STEPS_TO_ESTIMATE:
            return float((success_counts[steps] / trial_counts[steps]).mean())
    return None


class AloneTest:
    """Measures whether some heads suffice, by ablating all the others to uniform attention.

    Each set of heads takes a forward pass over many prompts, so the results are cached.
    """

    def __init__(self, observations: Observations) -> None:
        self._model = observations.model
        passages = [passage for passage in observations.passages if _has_any_choice(passage)]
        self._passages = passages[:_PASSAGES_FOR_ALONE]
        token_at = dict(zip(observations.steps, observations.model_tokens, strict=True))
        self._right_when_intact = self._count_right(
            lambda passage: [token_at[step] for step in passage.steps]
        )
        self._right_when_ablated = cache(self._compute_right_when_ablated)

    def retained_accuracy(self, heads: frozenset[Head], role: Role | None = None) -> float:
        """Returns the share of its accuracy that the model keeps with these heads alone.

        That is measured on the steps with a choice after one role or, by default, after all roles.
        """
        ablated = self._right_when_ablated(heads)
        intact = self._right_when_intact
        if role is None:
            return ablated.total() / intact.total() if intact.total() else 1
        return ablated[role] / intact[role] if intact[role] else 1

    def _compute_right_when_ablated(self, free_heads: frozenset[Head]) -> Counter[Role]:
        def ablated_tokens(passage: Passage) -> list[int]:
            [tokens] = top_tokens_under_uniform_attention(
                self._model, passage, [Variant(free=free_heads)]
            )
            return tokens

        return self._count_right(ablated_tokens)

    def _count_right(self, tokens_in: Callable[[Passage], list[int]]) -> Counter[Role]:
        """Counts, for each role, the steps with a choice at which the predicted token is right."""
        counts = Counter[Role]()
        for passage in self._passages:
            for step, token in zip(passage.steps, tokens_in(passage), strict=True):
                if step.has_choice and token in step.right:
                    counts[step.role] += 1
        return counts


def _has_any_choice(passage: Passage) -> bool:
    return any(step.has_choice for step in passage.steps)
