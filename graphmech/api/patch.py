"""Activation patching of chosen activations, over many pairs of prompts.

The model runs on each pair's first prompt, with those activations taken from its second. The metric is
the logit difference between the two prompts' predictions, scaled so that the first prompt gives 0 and
the second gives 1. `measure_patch` does the work of `run.patch`, and `Patch` is its result.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from jaxtyping import Float
from torch import Tensor

from graphmech.api.estimate import Estimate
from graphmech.api.pairs import PromptPair
from graphmech.api.selection import (
    At,
    Names,
    Selection,
    controls_for,
    describe_selection,
    parse_names,
    parse_positions,
    without_head_numbers,
)
from graphmech.errors import GraphmechError
from graphmech.models import GPT, Intervention, Reasoner
from graphmech.models.intervention import Point
from graphmech.patching.activations import ActivationName, next_logits


@dataclass(frozen=True, repr=False)
class Patch(Estimate):
    """The effect of patching some activations over many pairs, as `run.patch` returns it.

    An effect of 0 changes nothing. An effect of 1 moves the difference between the two predictions'
    logits all the way to the second prompt's.

    Attributes:
        effects: The effect on each pair. `mean` and `interval` sum them up.
        pairs: The pairs that were patched, in the order of `effects`.
    """

    pairs: Sequence[PromptPair]
    _measure_controls: Callable[[], list[Estimate]]

    @cached_property
    def control(self) -> Estimate:
        """Returns the largest effect, of either sign, of patching something comparable instead.

        That is as many other heads of the same layers or, where there are none, the same activations
        at other positions. It takes more forward passes, so it is computed when it is first used.
        """
        return max(self._measure_controls(), key=lambda estimate: abs(estimate.mean))

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nControl, {self.control!r}"


def measure_patch(
    reasoner: Reasoner, pairs: Sequence[PromptPair], activations: Names, at: At
) -> Patch:
    """Returns the effect of taking those activations, at those tokens, from each pair's second prompt.

    `measure_patch(run, pairs, "head_out.2.1", "target")` patches one head at every edge's target.
    """
    model = reasoner.model
    names = parse_names(model, activations)
    first_examples = [pair.first.example for pair in pairs]
    selection = Selection(names, parse_positions(reasoner.task, at, first_examples))
    patcher = _Patcher(model, pairs, names)

    def measure_controls() -> list[Estimate]:
        return [
            Estimate(control.label, patcher.effects(control.selection))
            for control in controls_for(model, selection, first_examples)
        ]

    label = f"Patching {describe_selection(names, at)}"
    return Patch(label, patcher.effects(selection), pairs, measure_controls)


class _Patcher:
    """Runs both prompts of every pair once, and then patches any part of the activations it cached."""

    def __init__(
        self, model: GPT, pairs: Sequence[PromptPair], names: Sequence[ActivationName]
    ) -> None:
        self._model = model
        self._first_examples = [pair.first.example for pair in pairs]
        self._first_prompts = [example.tokens for example in self._first_examples]
        second_prompts = [pair.second.example.tokens for pair in pairs]

        # All heads are cached, since the controls patch other heads of the same layers.
        self._cached_names = without_head_numbers(names)
        self._second_cache: dict[tuple[Point, int, int], Tensor] = {}
        first_logits = next_logits(model, self._first_prompts)
        second_logits = next_logits(model, second_prompts, self._caching_hooks)

        self._first_predictions = first_logits.argmax(1, keepdim=True)
        self._second_predictions = second_logits.argmax(1, keepdim=True)
        # Equal predictions have no logit difference to scale by. Pairs from another run may have them.
        if (self._first_predictions == self._second_predictions).any():
            raise GraphmechError(
                "this model does not follow all these pairs; use its own run.pairs"
            )
        self._first_logit_diff = self._logit_diff(first_logits)
        self._second_logit_diff = self._logit_diff(second_logits)

    def effects(self, selection: Selection) -> Float[Tensor, " pair"]:
        """Returns the scaled change in each pair's logit difference when the selection is patched."""
        hooks_for_batch = partial(self._patching_hooks, selection)
        patched_logits = next_logits(self._model, self._first_prompts, hooks_for_batch)
        change = self._logit_diff(patched_logits) - self._first_logit_diff
        return change / (self._second_logit_diff - self._first_logit_diff)

    def _logit_diff(self, logits: Float[Tensor, "pair vocab"]) -> Float[Tensor, " pair"]:
        """Returns the logit of the second prompt's prediction, less that of the first prompt's."""
        second = logits.gather(1, self._second_predictions)
        first = logits.gather(1, self._first_predictions)
        return (second - first)[:, 0]

    def _caching_hooks(self, rows: list[int]) -> list[Intervention]:
        """Returns hooks that cache the activations of one batch of second prompts."""

        def store(name: ActivationName, activation: Tensor) -> None:
            self._second_cache[_cache_key(name, rows)] = activation

        return [name.read_with(partial(store, name)) for name in self._cached_names]

    def _patching_hooks(self, selection: Selection, rows: list[int]) -> list[Intervention]:
        """Returns hooks that put the cached activations into one batch of first prompts."""
        mask = selection.mask([self._first_examples[row] for row in rows])
        return [
            name.overwrite_with(self._model, mask, self._second_cache[_cache_key(name, rows)])
            for name in selection.names
        ]


def _cache_key(name: ActivationName, rows: list[int]) -> tuple[Point, int, int]:
    """Returns the key of one activation of one batch, where `rows` are the batch's indices in the pairs.

    `next_logits` batches prompts by length, and a pair's prompts are equally long. So the first and the
    second prompts fall into the same batches, and a batch is known by its first row.
    """
    return name.point, name.layer, rows[0]
