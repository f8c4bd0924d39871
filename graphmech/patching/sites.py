"""Sites: the output of one head or one MLP at one position. Gradients rank them, and patches test them.

A prompt can have thousands of sites, and to patch each alone takes as many forward passes. Attribution
patching estimates all those patches at once, as

    score = (the site's output on the first prompt - on the second) · (the margin's gradient there)

The margin is the logit difference that `passes.py` defines. A gradient at the first prompt alone can be
nearly 0 where a softmax is saturated, even though the patch would flip the answer. So we average it over
inputs that lie between the two prompts' embeddings. These are integrated gradients, as in Hanna, Pezzelle
and Belinkov 2024 (arXiv 2403.17806).

`Gradients` gives the scores, and `top_sets` turns them into sets of sites. `removed` and `kept_alone` then
test a set by real patches. Neither is an ablation: a patched site takes its value on the second prompt.

A tensor over sites is [layer, unit, pos], where a layer's units are its heads and then its MLP.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.console import with_progress_if_slow
from graphmech.models import Stream
from graphmech.models.intervention import Intervention, Point
from graphmech.models.precision import full_float32
from graphmech.patching.passes import HEAD_UNITS, MLP_UNIT, Contrast, Pass, Rerun, rows_per_rerun

INTEGRATION_STEPS = 8
"""The number of interpolated inputs over which the gradients are averaged."""

_RECORDED: tuple[Point, ...] = ("residual", "query", "key", "value", "mixed", "middle", "mlp_out")

SiteScores = Float[Tensor, "layer unit pos"]
SiteSets = Bool[Tensor, "row layer unit pos"]
"""Each row marks one set of sites."""


class Site(NamedTuple):
    """One head or MLP at one position. Layers, heads and positions count from 0."""

    layer: int
    position: int
    head: int | None
    """None stands for the MLP."""
    score: float
    """An estimate of how much of the gap between the prompts it carries, in logits."""


@dataclass(frozen=True)
class Gradients:
    """The margin's gradient at each site, for each interpolated input (the axis `alpha`).

    The tensors hold only the prompt's last positions (the axis `live`): those from the first
    difference on, and in the last layer often just the last. So index them from the end.
    """

    contrast: Contrast
    activations: dict[Point, list[Tensor]]
    """The activations at which the gradients were taken, by hook point and layer."""
    head_gradients: Sequence[Float[Tensor, "alpha head live d_head"]]
    """The gradient at the heads' outputs, for each layer."""
    mlp_gradients: Sequence[Float[Tensor, "alpha live d_model"]]
    """The gradient at the MLP's output, for each layer."""
    output_gradient: Float[Tensor, "alpha live d_model"]
    """The gradient at the residual stream after the last layer."""

    @classmethod
    @full_float32()
    def of(cls, contrast: Contrast, keep_graph: bool = False) -> "Gradients":
        """Runs the interpolated inputs as one batch, and backpropagates the margin.

        `keep_graph` keeps autograd's graph, so that a caller can backpropagate from `activations`.
        """
        model = contrast.model
        live = contrast.live_from(contrast.start)
        rerun = Rerun(model, contrast.first, live, keep=_RECORDED)
        if model.settings.feeds_back:
            rerun.last_only_layer = None  # the last layer feeds a thought at other positions too
        with torch.no_grad():
            inputs = rerun.with_thoughts(_interpolated_embeddings(contrast))
        with torch.enable_grad():
            hidden = model.hidden_from(0, inputs.requires_grad_(), live[None], rerun)
            margin = contrast.margin(model.unembed(hidden[:, -1])).sum()
            if model.settings.feeds_back:
                margin = _with_gradients_through_thoughts(contrast, margin, inputs, hidden, live)
            activations = rerun.seen
            outputs = [*activations["mixed"], *activations["mlp_out"], activations["residual"][-1]]
            gradients = torch.autograd.grad(margin, outputs, retain_graph=keep_graph)
        layers = model.settings.depth
        return cls(
            contrast,
            activations,
            head_gradients=gradients[:layers],
            mlp_gradients=gradients[layers:-1],
            output_gradient=gradients[-1],
        )

    def covers(self, site: Site) -> bool:
        """Returns whether the tensors hold the site. If not, patching it would have no effect."""
        live_count = self.mlp_gradients[site.layer].shape[1]
        return site.position >= self.contrast.length - live_count

    def index_of(self, site: Site) -> int:
        """Returns the site's index on the axis `live`. It is negative, since it counts from the end."""
        return site.position - self.contrast.length

    @cached_property
    def scores(self) -> SiteScores:
        """Each site's change in output between the prompts, dotted with its mean gradient."""
        first, second = self.contrast.first, self.contrast.second
        layers, heads, length, _ = first.mixed.shape
        scores = first.mixed.new_zeros(layers, heads + 1, length)
        for layer in range(layers):
            head_gradients, mlp_gradients = self.head_gradients[layer], self.mlp_gradients[layer]
            live = slice(-mlp_gradients.shape[1], None)
            head_changes = first.mixed[layer, :, live] - second.mixed[layer, :, live]
            scores[layer, HEAD_UNITS, live] = (head_changes * head_gradients.mean(0)).sum(-1)
            mlp_changes = first.mlp_outputs[layer, live] - second.mlp_outputs[layer, live]
            scores[layer, MLP_UNIT, live] = (mlp_changes * mlp_gradients.mean(0)).sum(-1)
        return scores.cpu()


def _interpolated_embeddings(contrast: Contrast) -> Float[Tensor, "alpha live d_model"]:
    """Returns the midpoints of `INTEGRATION_STEPS` equal stretches, from the second prompt to the first."""
    first = contrast.first.residuals[0, contrast.start :]
    second = contrast.second.residuals[0, contrast.start :]
    alphas = (torch.arange(INTEGRATION_STEPS).to(first) + 0.5) / INTEGRATION_STEPS
    return torch.lerp(second, first, alphas[:, None, None])


def _with_gradients_through_thoughts(
    contrast: Contrast, margin: Tensor, inputs: Stream, hidden: Stream, live: Int[Tensor, " live"]
) -> Tensor:
    """Returns a surrogate for the margin, whose gradients include the routes through later thoughts.

    The pass was given its thoughts ready-made, so autograd does not know that a state becomes the next
    input. By the chain rule, the missing routes are those of the term

        (the gradient at a thought's input, held constant) · (that input, computed from the state before)

    So we add this term for each thought. The gradient in it must itself include the routes through later
    thoughts. It is right at once for the last thought, and each round makes it right for one more.
    """
    is_thought = contrast.first.is_thought[live[1:], None]
    thought_inputs = contrast.model.thought_input(hidden[:, :-1], live[None, 1:]) * is_thought
    thought_count = int(is_thought.sum())
    surrogate = margin
    for _ in range(thought_count):
        [input_gradients] = torch.autograd.grad(surrogate, inputs, retain_graph=True)
        # The new term replaces that of the round before.
        surrogate = margin + (input_gradients[:, 1:] * thought_inputs).sum()
    return surrogate


def strongest_first(scores: SiteScores) -> Int[Tensor, " site"]:
    """Returns the sites' indices in the flattened scores, from the largest absolute score down."""
    return scores.abs().flatten().argsort(descending=True, stable=True)


def ranks_of(scores: SiteScores) -> Int[Tensor, "layer unit pos"]:
    """Returns each site's rank, which is 0 for the site of largest absolute score."""
    return strongest_first(scores).argsort().view_as(scores)


def top_sets(scores: SiteScores, sizes: Sequence[int]) -> SiteSets:
    """Returns, for each size, the set of that many sites of largest absolute score."""
    return ranks_of(scores) < torch.tensor(sizes)[:, None, None, None]


def unit_sets(like: SiteScores) -> SiteSets:
    """Returns a set for each head and each MLP, layer by layer, that holds it at all positions."""
    layers, units, length = like.shape
    one_hot = torch.eye(layers * units, dtype=torch.bool)
    return one_hot.view(-1, layers, units, 1).expand(-1, -1, -1, length)


def can_affect_logits(contrast: Contrast) -> Bool[Tensor, "layer unit pos"]:
    """Marks the sites whose patch may have an effect.

    The others are the same on both prompts, or lie in the last layer where nothing reads them.
    """
    settings = contrast.model.settings
    mask = torch.zeros(settings.depth, settings.heads + 1, contrast.length, dtype=torch.bool)
    mask[:, :, contrast.start :] = True
    mask[-1] &= contrast.is_read_after_last_layer
    return mask


@torch.no_grad()
@full_float32()
def removed(contrast: Contrast, sets: SiteSets) -> Float[Tensor, " row"]:
    """Returns the effect of patching each set of sites from the second prompt.

    This tests whether a set is necessary. Near 1, the first prompt's answer is lost without it.
    """
    sets = sets & can_affect_logits(contrast)
    effects = torch.zeros(len(sets), dtype=contrast.first.logits.dtype)
    rows = sets.flatten(1).any(1).nonzero()[:, 0]  # an empty set keeps its effect of 0
    if not len(rows):
        return effects

    # Each row joins the rerun at its lowest patched layer, and a rerun takes its rows in that order.
    patches_layer = sets.flatten(2).any(2)  # [row, layer]
    lowest_layers = patches_layer.int().argmax(1)
    rows = rows[lowest_layers[rows].argsort(stable=True)]
    batches = rows.split(rows_per_rerun(contrast.length - contrast.start))
    for batch in with_progress_if_slow(batches, "patching sites"):
        start = int(_positions_in(sets[batch]).nonzero()[0])
        rerun = _rerun_with_patches(
            contrast, contrast.first, contrast.live_from(start), sets[batch]
        )
        logits = rerun.logits(contrast.first.starting_streams(lowest_layers[batch], start))
        effects[batch] = contrast.effect(logits)
    return effects


@torch.no_grad()
@full_float32()
def kept_alone(contrast: Contrast, sets: SiteSets) -> Float[Tensor, " row"]:
    """Returns, for each set, 1 less the effect of patching every site outside it.

    This tests whether a set is sufficient, and is often called faithfulness. Near 1, the set gives the
    first prompt's answer by itself.
    """
    # The patched run has the first prompt's embeddings, and nearly all its sites from the second prompt.
    # So at most positions its stream is exactly the second pass's, which therefore serves as the base.
    # Only these positions are computed anew:
    is_live = _positions_in(sets & can_affect_logits(contrast))  # where a site is not patched
    is_live |= contrast.differs  # where the embedding is not the second prompt's
    is_live |= contrast.is_thought  # where the input is computed from an earlier state
    is_live |= contrast.is_read_after_last_layer  # where the logits or a thought are read off
    live = is_live.nonzero()[:, 0].to(contrast.model.device)
    embeddings = contrast.first.residuals[0, live]
    logits = []
    for kept in sets.split(rows_per_rerun(len(live))):
        rerun = _rerun_with_patches(contrast, contrast.second, live, patched=~kept)
        logits.append(rerun.logits({0: embeddings.expand(len(kept), -1, -1)}))
    return 1 - contrast.effect(torch.cat(logits))


def _positions_in(sets: SiteSets) -> Bool[Tensor, " pos"]:
    """Marks the positions at which any of the sets has a site."""
    return sets.flatten(0, 2).any(0)


def _rerun_with_patches(
    contrast: Contrast, base: Pass, live: Int[Tensor, " live"], patched: SiteSets
) -> Rerun:
    """Returns a rerun in which each row's `patched` sites take their values from the second prompt."""
    patched = patched.to(live.device)[..., live]
    head_outputs = contrast.second.mixed[:, :, live]
    mlp_outputs = contrast.second.mlp_outputs[:, live]
    patches = []
    for layer in range(contrast.model.settings.depth):
        patches += [
            Intervention("mixed", layer, patched[:, layer, HEAD_UNITS], head_outputs[layer]),
            Intervention("mlp_out", layer, patched[:, layer, MLP_UNIT], mlp_outputs[layer]),
        ]
    return Rerun(contrast.model, base, live, interventions=patches)
