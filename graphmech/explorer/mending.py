"""Finds the look that mends a wrong step, by intervening in the real model.

A look is *steered right* when its heads are pointed at the edges that its rule keeps, as in
`theories/steering.py`, while the rest of the model runs free. It *mends* the step if the model's top token
is then a right one. The control spreads the same heads over all edges, which disturbs them as much and
tells them nothing.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from graphmech.api.prediction import Prediction
from graphmech.api.program import Program
from graphmech.models import Heads, Hooks, pad
from graphmech.models.gpt import attention_scores, causal_pattern
from graphmech.rules.judging import calls_of
from graphmech.theories.look_tests import tokens_read_by
from graphmech.theories.steering import Steer, pointed
from graphmech.theories.steps import last_step
from graphmech.theories.theory import Call


class Said(NamedTuple):
    """What the model says in one forward pass."""

    token: str
    """Its top token."""
    is_right: bool
    right_probability: float
    """The probability of all the right tokens together."""


class Attempt(NamedTuple):
    """One intervention, and its control."""

    rule: int | None
    """The index of the rule whose calls are steered, or None if those of all rules are."""
    calls: tuple[Call, ...]
    steered: Said
    spread: Said


class Mending(NamedTuple):
    unsteered: Said
    attempts: list[Attempt]
    """The rules come in the program's order. A rule with several calls is steered in each alone,
    and then in all at once. The last attempt steers all rules at once, if there are several."""

    @property
    def best(self) -> Attempt | None:
        """Returns the attempt that best locates the fault, or None if none mends the step.

        That is the earliest that wins back half of the probability that the right tokens lack. A later
        look can often do so too, but only by overriding what an earlier one got wrong. An attempt that
        wins less may only have tipped a near tie, so among such the strongest is taken.
        """
        mends = [attempt for attempt in self.attempts if attempt.steered.is_right]
        # All rules at once say least about where the fault is.
        mends = [attempt for attempt in mends if attempt.rule is not None] or mends
        halfway = (self.unsteered.right_probability + 1) / 2
        for attempt in mends:
            if attempt.steered.right_probability >= halfway:
                return attempt
        return max(mends, key=lambda attempt: attempt.steered.right_probability, default=None)


def try_to_mend(step: Prediction, program: Program) -> Mending:
    """Steers each of the program's looks right at this step, and returns what the model then says.

    A call is one run of a rule, at one position. Each call is steered alone, then all those of one
    rule, and then all those of all rules.
    """
    # `program.language` has the rules as data, and `program.theory` has them as code that runs. That
    # code takes the step in a form of its own, with the world's memorized edges if it `recalls` any.
    theory = program.theory
    theory_step = last_step(step.task, step.example, theory.recalls)
    outcome = theory.try_run(theory_step)
    # This tells which positions hold which of the prompt's edges.
    edge_locations = program.edge_locator.in_passage(theory_step.passage)

    def attempt(rule: int | None, calls: Sequence[Call]) -> Attempt:
        at_kept_edges = []
        at_all_edges = []
        for call in calls:
            # Heads can also find an edge at a token of the scratchpad.
            locations = tokens_read_by(
                call, outcome.calls, theory_step, edge_locations, theory.model
            )
            holds_a_kept_edge = locations.holding(call.kept)  # a mask of positions
            holds_any_edge = locations.holds.any(1)
            at_kept_edges.append(Steer(call.heads, call.position, locations, holds_a_kept_edge))
            at_all_edges.append(Steer(call.heads, call.position, locations, holds_any_edge))
        return Attempt(rule, tuple(calls), _said(step, at_kept_edges), _said(step, at_all_edges))

    calls_by_rule = {}
    for index, rule in enumerate(program.language.rules):
        # A call that keeps nothing makes no claim on where its heads attend.
        if calls := [call for call in calls_of(rule, theory_step, outcome) if call.kept]:
            calls_by_rule[index] = sorted(calls, key=_when_it_runs)

    attempts = []
    for index, calls in calls_by_rule.items():
        attempts += [attempt(index, [call]) for call in calls]
        if len(calls) > 1:
            attempts.append(attempt(index, calls))
    if len(calls_by_rule) > 1:
        attempts.append(attempt(None, [call for calls in calls_by_rule.values() for call in calls]))
    return Mending(_said(step, steers=[]), attempts)


def _when_it_runs(call: Call) -> tuple[int, int]:
    return call.position, call.heads[-1].layer


@torch.no_grad()
def _said(step: Prediction, steers: Sequence[Steer]) -> Said:
    model = step.reasoner.model
    hidden = model.hidden(pad([step.example.tokens], model.device), hooks=_AllSteers(steers))
    probabilities = model.unembed(hidden[0, -1]).float().softmax(0)
    top = int(probabilities.argmax())
    right_probability = float(probabilities[sorted(step.right_tokens)].sum())
    return Said(step.task.vocab.words[top], top in step.right_tokens, right_probability)


class _AllSteers(Hooks):
    """Applies several steers in one forward pass, where `Recording.steered` gives each a pass of its own."""

    needs_every_position = True

    def __init__(self, steers: Sequence[Steer]) -> None:
        super().__init__()
        self.steers = steers

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        pattern = causal_pattern(attention_scores(query, key))
        for steer in self.steers:
            visible = slice(steer.position + 1)
            for head in steer.heads:
                if head.layer == layer:
                    # Each kind of token, such as an edge's source, keeps its total attention.
                    # `kinds` is one-hot, as [key, kind].
                    kinds = steer.edge_tokens.kinds[visible].to(pattern)
                    targets = steer.targets[visible].to(pattern.device)
                    row = pattern[0, head.head, steer.position, visible]
                    row.copy_(pointed(row, kinds, targets))
        return pattern @ value
