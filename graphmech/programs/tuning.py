"""Tunes all of a program's weights together, against the model's probabilities and its swaps.

The loss is the squared Hellinger distance from the model's probabilities, plus the error in the
effects of swaps. Unlike the KL, that distance spends no weights on the model's rare oddities. The
loss also holds each condition near the weight that its head's real attention gave it.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.programs.interpreter import Machine
from graphmech.programs.language import Code
from graphmech.programs.observing import LEAST_GAP, Observed

_PAIR_DISTANCE, _SWAP_ERROR = 0.1, 0.25
"""Their weights in the loss, where the distance on whole answers has 1."""
_CONDITION_PULL, _TERM_PULL = 6e-5, 3e-5
_SETTLED = 0.005

Curvature = Float[Tensor, "weight weight"]


def swap_effects(
    logits: Float[Tensor, "run case vocab"], predicted: Int[Tensor, "2 case"]
) -> Float[Tensor, "swap case"]:
    """0 where a swap changed nothing, and 1 where it gave the second prompt's margin."""
    cases = torch.arange(logits.shape[1])
    margins = logits[:, cases, predicted[0]] - logits[:, cases, predicted[1]]
    return (margins[0] - margins[2:]) / (margins[0] - margins[1]).clamp(min=LEAST_GAP)


class _Target:
    """The model's side of one batch. `share` is what each of its steps counts for."""

    def __init__(self, seen: Observed, share: float) -> None:
        self.seen, self.batch, self.is_paired = seen, seen.batch, seen.batch.runs > 1
        self.logs = seen.logits.log_softmax(-1)
        self.distance_share = share * (_PAIR_DISTANCE / self.batch.runs if self.is_paired else 1)
        self.swap_share = share * _SWAP_ERROR / max(1, self.batch.runs - 2)

    @cached_property
    def _predicted(self) -> Int[Tensor, "2 case"]:
        return self.seen.logits[:2].argmax(-1)

    def _errors(self, logits: Tensor) -> Float[Tensor, "swap case"]:
        if not self.is_paired:
            return torch.zeros(0)
        real = swap_effects(self.seen.logits, self._predicted)
        return swap_effects(logits, self._predicted) - real

    def loss(self, logits: Float[Tensor, "run step vocab"]) -> Tensor:
        # The floor spares exp its slow path, and with the 4 the curvature is that of the KL.
        shared = ((self.logs + logits.log_softmax(-1)).clamp(min=-60) / 2).exp().sum(-1)
        distance = 4 * (1 - shared).sum()
        # Cauchy's loss, since a small gap now and then makes an effect of any size.
        swaps = self._errors(logits).square().log1p().sum()
        return self.distance_share * distance + self.swap_share * swaps

    def probe(self, logits: Float[Tensor, "run step vocab"], rng: torch.Generator) -> Tensor:
        """A sum with random signs, whose gradient's outer product estimates the loss's curvature."""
        errors = self._errors(logits)

        def signed_sum(values: Tensor, steepness: Tensor) -> Tensor:
            signs = torch.randn(values.shape, generator=rng).sign()
            return (values * steepness.detach().sqrt() * signs).sum()

        of_distance = signed_sum(logits.log_softmax(-1), self.distance_share * logits.softmax(-1))
        return of_distance + signed_sum(errors, 2 * self.swap_share / (1 + errors.square()))


class Tuned(NamedTuple):
    code: Code
    curvature: Curvature
    pulls: Float[Tensor, " weight"]
    """The part of the curvature that goes with a weight when it is dropped."""


def _conditions(code: Code) -> Iterator[tuple[Hashable, float]]:
    for line in code.lines:
        for condition in line.conditions:
            yield (line.heads[0], line.role, replace(condition, weight=0)), condition.weight


class Objective:
    def __init__(self, observed: Sequence[Observed], draft: Code) -> None:
        def steps_like(seen: Observed) -> int:
            return sum(one.logits.shape[1] for one in observed if one.batch.runs == seen.batch.runs)

        self.targets = [_Target(seen, 1 / steps_like(seen)) for seen in observed]
        self._drafted = dict(_conditions(draft))

    def _pulls(self, code: Code) -> tuple[float, Float[Tensor, " weight"], Curvature]:
        """The part of the loss that needs no data, with its slope and its curvature."""
        homes = [self._drafted.get(key, weight) for key, weight in _conditions(code)]
        weights = torch.tensor(code.weights)
        offsets, terms = weights[: len(homes)] - torch.tensor(homes), weights[len(homes) :]
        # Terms pay for their size and not its square, or two that say the same would be cheaper than one.
        sizes = (1 + terms.square()).sqrt()
        loss = float(_CONDITION_PULL * offsets.square().sum() / 2 + _TERM_PULL * sizes.sum())
        slopes = _CONDITION_PULL * offsets, _TERM_PULL * terms / sizes
        bends = _CONDITION_PULL * torch.ones_like(offsets), _TERM_PULL / sizes.square()
        return loss, torch.cat(slopes), torch.cat(bends).diag()

    def losses(self, code: Code) -> Iterator[float]:
        """The parts of the loss, batch by batch, so that a caller can stop at a bad start."""
        yield self._pulls(code)[0]
        for target in self.targets:
            yield float(target.loss(Machine(target.batch).run(code)))

    @torch.enable_grad()
    def _derivatives(self, code: Code) -> tuple[float, Float[Tensor, " weight"], Curvature]:
        (total, slope, curvature), rng = self._pulls(code), torch.Generator().manual_seed(0)
        for target in self.targets:
            by_case = torch.tensor(code.weights)[:, None].repeat(1, len(target.batch))
            logits = Machine(target.batch).run(code, by_case.requires_grad_())
            loss = target.loss(logits)
            total += float(loss.detach())
            if loss.requires_grad:
                slope += torch.autograd.grad(loss, by_case, retain_graph=True)[0].sum(1)
                [probed] = torch.autograd.grad(target.probe(logits, rng), by_case)
                curvature += probed @ probed.T
        return total, slope.double(), curvature.double()

    def tuned(self, code: Code, steps: int) -> Tuned:
        """By Levenberg and Marquardt's method."""
        damping = 2e-5
        for _ in range(steps):
            before, slope, curvature = self._derivatives(code)
            pulls = self._pulls(code)[2].diagonal()
            weights, loss = torch.tensor(code.weights), before
            for _ in range(4):
                step = torch.linalg.solve(curvature + damping * torch.eye(len(slope)), slope)
                # No weight is left at exactly 0, which would take it out.
                moved = code.with_weights(weight or 1e-6 for weight in (weights - step).tolist())
                if (found := math.fsum(self.losses(moved))) < before:
                    code, loss, damping = moved, found, damping / 3
                    break
                damping *= 8
            if before - loss < _SETTLED * loss:
                break
        return Tuned(code, curvature, pulls)
