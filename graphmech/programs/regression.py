"""Explain a softmax by a few features, chosen one at a time. Each fit is convex."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

_RIDGE = 2e-5
"""Keeps a weight finite where its feature is never wrong."""
_TRIED = 3
_NEWTON_STEPS = 12

Features = Float[Tensor, "feature row option"]
ByFeature = Float[Tensor, " feature"]
Rows = Float[Tensor, "row option"]


class _Fit(NamedTuple):
    loss: float
    chosen: list[int]
    weights: Float[Tensor, " chosen"]
    probabilities: Rows


def sparse_fit(
    features: Features, target: Rows, offset: Rows, plainness: ByFeature, price: float, most: int
) -> dict[int, float]:
    """The weights of at most `most` features, each of which lowers the mean KL by `price`.

    A feature's gain is multiplied by its `plainness`, so that the simpler of two spellings wins.
    """

    def refit(chosen: list[int], start: Tensor) -> _Fit:
        return _newton(features[chosen], target, offset, chosen, start)

    best, squares = refit([], torch.zeros(0)), features.square().flatten(1)
    while len(best.chosen) < min(most, len(features)):
        gains = plainness * _likely_gains(features, squares, target, best)
        start = torch.cat([best.weights, torch.zeros(1)])
        tried = gains.topk(min(_TRIED, len(gains) - len(best.chosen))).indices.tolist()
        grown = [refit([*best.chosen, new], start) for new in tried]
        gained = plainness[tried] * torch.tensor([best.loss - one.loss for one in grown])
        if gained.max() < price:
            break
        best = grown[int(gained.argmax())]
    return dict(zip(best.chosen, best.weights.tolist(), strict=True))


def _likely_gains(
    features: Features, squares: Float[Tensor, "feature cell"], target: Rows, fit: _Fit
) -> ByFeature:
    """Rao's score test: what each feature would add to those chosen, to second order."""
    probabilities, flat = fit.probabilities, features.flatten(1)
    slopes = flat @ (target - probabilities).flatten()
    means = (features.transpose(0, 1) @ probabilities[..., None])[..., 0].T
    own = squares @ probabilities.flatten() - means.square().sum(1)
    shared = flat @ (flat[fit.chosen] * probabilities.flatten()).T - means @ means[fit.chosen].T
    inner = shared[fit.chosen] + _RIDGE * len(target) * torch.eye(len(fit.chosen))
    left = own - (shared * torch.linalg.solve(inner, shared.T).T).sum(1)
    # The slope damps it, or any feature of options that are now unlikely would look boundless.
    gains = slopes.square() / (left.clamp(min=0) + slopes.abs() / 2 + 1e-3)
    gains[fit.chosen] = -1
    return gains


def _newton(
    features: Features, target: Rows, offset: Rows, chosen: list[int], weights: Tensor
) -> _Fit:
    flat, rows = features.flatten(1), len(target)

    def at(weights: Tensor) -> _Fit:
        scores = offset + (weights @ flat).view_as(offset)
        loss = -(target * scores.log_softmax(1)).sum() / rows + _RIDGE * weights.square().sum() / 2
        return _Fit(float(loss), chosen, weights, scores.softmax(1))

    fit = at(weights)
    for _ in range(_NEWTON_STEPS if chosen else 0):
        weighted = features * fit.probabilities
        means = weighted.sum(2)
        slope = (means.sum(1) - flat @ target.flatten()) / rows + _RIDGE * fit.weights
        curvature = (weighted.flatten(1) @ flat.T - means @ means.T) / rows
        step = torch.linalg.solve(curvature + _RIDGE * torch.eye(len(chosen)), slope)
        if slope @ step < 1e-4:
            break
        step *= min(1, 6 / float(step.abs().max()))
        tries = (at(fit.weights - step / 3**shrunk) for shrunk in range(4))
        fit = next((one for one in tries if one.loss < fit.loss), fit)
    return fit
