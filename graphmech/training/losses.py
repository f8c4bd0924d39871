"""What each stage minimises. Each loss is a mean over tokens, so batch size does not scale it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.config.settings import TrainSettings
from graphmech.models import GPT, Hooks
from graphmech.models.transcoder import Features, Streams, Transcoder
from graphmech.tasks import Example, Task
from graphmech.training.packing import Batch, Row, pack_row
from graphmech.training.unpadded import scored_hidden

Scalar = Float[Tensor, ""]
Dead = Bool[Tensor, "layer feature"]


class NextTokenLoss(NamedTuple):
    """The backbone's: weighted cross-entropy. Its fields are the `train.*` keys that choose it."""

    prompt_weight: float
    soft_targets: bool

    @classmethod
    def chosen_by(cls, settings: TrainSettings) -> "NextTokenLoss":
        return cls._make(getattr(settings, key) for key in cls._fields)

    def packed(self, task: Task, examples: Sequence[Example]) -> Row:
        """With the targets of each token. Where a path may go on by 2 or by 5, soft ones are both."""
        if self.soft_targets:
            rows = [(example, task.right_tokens(example)) for example in examples]
        else:
            rows = [(example, list(zip(example.answer))) for example in examples]
        return pack_row(rows, self.prompt_weight)

    def of(self, model: GPT, batch: Batch) -> Scalar:
        """Only places that have a target are unembedded."""
        if batch.tokens.is_cpu and not torch.compiler.is_compiling():
            hidden = scored_hidden(model, batch)
        else:
            hidden = model.hidden(batch.tokens, batch.positions, Hooks(batch.mask()))
            hidden = hidden.flatten(0, 1).index_select(0, batch.scored)
        logs = model.unembed(hidden).float().log_softmax(-1)
        # index_select, because the gradient of plain indexing sums in an order that threads decide.
        cells = batch.target_rows * logs.shape[1] + batch.target_tokens
        picked = logs.flatten().index_select(0, cells)
        return -(picked * batch.target_weights).sum()


class Losses(NamedTuple):
    """A transcoder's."""

    error: Scalar
    sparsity: Scalar


def scaled_losses(
    transcoder: Transcoder, activations: Features, predicted: Streams, target: Streams
) -> Losses:
    """For targets of unit variance. Decoder norms weight the L1, so shrinking a feature gains nothing."""
    sparsity = (activations.mean(1) * transcoder.decoder_norms()).sum(1).mean()
    return Losses(torch.nn.functional.mse_loss(predicted, target), sparsity)


def paper_losses(activations: Features, predicted: Streams, target: Streams) -> Losses:
    """Dai et al.'s scale: squared error over the target's norm, and L1 summed over features."""
    return Losses(_relative_error(predicted, target).mean(), activations.sum(2).mean())


def _relative_error(predicted: Streams, target: Streams) -> Streams:
    return (predicted - target).square() / target.norm(dim=2, keepdim=True).clamp(min=1e-12)


def revival_loss(
    transcoder: Transcoder, pre: Features, dead: Dead, residual: Streams, error: Scalar
) -> Scalar:
    """Ghost gradients: dead features, made to fire through exp, try to predict what is left over.

    The residual already has the decoder bias taken out, so the ghosts write without it.
    """
    residual = residual.detach()
    ghosts = transcoder.write(pre.clamp(max=10).exp() * dead[:, None])
    length = ghosts.detach().norm(dim=2, keepdim=True)
    ghosts = ghosts * residual.norm(dim=2, keepdim=True) / (2 * length + 1e-6)
    missed = _relative_error(ghosts, residual).mean((1, 2))
    return (missed * error.detach() / (missed.detach() + 1e-6) * dead.any(1)).mean()
