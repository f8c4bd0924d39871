"""The LightningModule that trains the transcoders of all layers at once, on a frozen GPT.

A transcoder learns to predict an MLP's output from its input, through sparse features. The GPT does
not run at every step. It fills a buffer with its MLPs' inputs and outputs, each step trains on random
tokens from that, and the buffer is refilled once they have been used often enough.
"""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from graphmech.config.settings import TranscoderSettings
from graphmech.models import GPT, Hooks
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import MLP_POINTS, Features, Streams, Transcoder, mlp_activations
from graphmech.training.datamodule import BufferSample, GraphDataModule
from graphmech.training.optimizer import warmup_stable_decay, with_lr_schedule
from graphmech.training.packing import Batch
from graphmech.training.stage import StageModule
from graphmech.training.transcoder_losses import (
    Losses,
    ghost_gradient_loss,
    paper_losses,
    scaled_losses,
)

Buffer = Float[Tensor, "2 layer token d_model"]
"""The MLPs' inputs, and then their outputs."""
_INPUTS = 0
_OUTPUTS = 1

_TOKENS_FOR_STATISTICS = 8192
"""The activations' means and scales are estimated from so many tokens."""
_MIN_SCALE = 1e-8
_DECODER_INIT_SCALE = 0.1
_ADAM_BETAS = (0.9, 0.99)


def empty_buffer(model: GPT, tokens: int) -> Buffer:
    shape = (2, model.settings.depth, tokens, model.settings.d_model)
    return torch.empty(shape, device=model.device)


@torch.no_grad()
def fill_buffer(buffer: Buffer, model: GPT, batches: Iterable[Batch]) -> Buffer:
    """Runs the model on batches until the buffer is full, and returns it. They must be enough for that.

    Padding is left out, and so is each example's first token, which no transcoder replaces.
    """
    capacity = buffer.shape[2]
    filled = 0
    for batch in batches:
        batch = move_data_to_device(batch, model.device)
        hooks = Hooks(batch.mask(), keep=MLP_POINTS)
        with full_float32():
            model.hidden(batch.tokens, batch.positions, hooks)
        inputs, outputs = mlp_activations(hooks, batch.positions > 0)

        count = min(inputs.shape[1], capacity - filled)
        buffer[_INPUTS, :, filled : filled + count] = inputs[:, :count]
        buffer[_OUTPUTS, :, filled : filled + count] = outputs[:, :count]
        filled += count
        if filled == capacity:
            break
    return buffer


@dataclass
class _ActivationStore:
    """The GPT and its buffer. It is no torch module, so that checkpoints and DDP leave the GPT alone."""

    model: GPT
    buffer: Buffer | None = None
    refill: int | None = None
    """The number of the filling that the buffer holds."""


class TranscoderModule(StageModule):
    """Trains on normalized activations: the inputs are centred, and the outputs centred and scaled.

    `transcoder()` folds that normalization into the weights.
    """

    stage = "transcoder"
    learning_rate_keys = "transcoder.lr"

    scaled: Transcoder
    """The transcoder that is trained, which reads and writes normalized activations."""
    means: Float[Tensor, "2 layer d_model"]
    """What is subtracted from the MLPs' inputs and from their outputs."""
    scales: Float[Tensor, " layer"]
    """What the centred outputs are divided by."""
    silent_for: Int[Tensor, "layer feature"]
    """The number of steps since each feature last fired."""

    def __init__(
        self, model: GPT, data: GraphDataModule, settings: TranscoderSettings, seed: int
    ) -> None:
        super().__init__()
        self.settings = settings
        self.data = data
        self._store = _ActivationStore(model)
        self.scaled = Transcoder.from_settings(settings, model.settings)
        self._initialize_weights(torch.Generator().manual_seed(seed))

        means, scales = self._estimate_means_and_scales()
        self.register_buffer("means", means)
        self.register_buffer("scales", scales)
        self.register_buffer("silent_for", torch.zeros_like(self.scaled.b_enc, dtype=torch.long))

    @property
    def model(self) -> GPT:  # type: ignore[override]
        return self._store.model

    @torch.no_grad()
    def _initialize_weights(self, generator: torch.Generator) -> None:
        """Draws the encoders, and each feature's decoder to its own layer. All else stays at zero."""
        encoder_std = self.scaled.d_model**-0.5
        decoder_std = _DECODER_INIT_SCALE * encoder_std
        self.scaled.W_enc.normal_(std=encoder_std, generator=generator)
        for layer in range(self.scaled.layers):
            self.scaled.decoder(layer, layer).normal_(std=decoder_std, generator=generator)
        if self.settings.objective == "paper":
            self._normalize_decoders()

    def _estimate_means_and_scales(self) -> tuple[Tensor, Tensor]:
        buffer = empty_buffer(self.model, min(_TOKENS_FOR_STATISTICS, self.settings.buffer_tokens))
        batches = self.data.activation_batches(self.settings.queries, "scaling")
        activations = fill_buffer(buffer, self.model, batches).cpu()
        means = activations.mean(dim=2)
        # MLP outputs differ tenfold between layers, which one L1 weight could not serve.
        variance_per_layer = activations[_OUTPUTS].var(dim=1).mean(dim=1)
        scales = variance_per_layer.sqrt().clamp(min=_MIN_SCALE)
        if self.settings.objective == "paper":  # which trains on outputs of their own size
            scales = torch.ones_like(scales)
        return means, scales

    @torch.no_grad()
    def transcoder(self) -> Transcoder:
        """Returns a copy of the transcoder that reads and writes the model's own activations."""
        folded = copy.deepcopy(self.scaled).requires_grad_(False)
        encoded_means = (folded.W_enc @ self.means[_INPUTS, :, :, None])[..., 0]
        folded.b_enc.sub_(encoded_means)
        folded.W_dec.mul_(self.scales[:, None, None, None])
        folded.b_dec.mul_(self.scales[:, None]).add_(self.means[_OUTPUTS])
        return folded

    # The activation buffer

    def on_fit_start(self) -> None:
        self.model.to(self.device)

    def on_fit_end(self) -> None:
        self._store = _ActivationStore(self.model)  # which frees the buffer

    def _buffer_at(self, refill: int) -> Buffer:
        """Returns the buffer with this filling, and first makes that if the buffer holds another."""
        store = self._store
        if store.buffer is None:
            store.buffer = empty_buffer(self.model, self.settings.buffer_tokens)
        if store.refill != refill:
            batches = self.data.activation_batches(self.settings.queries, refill, self.global_rank)
            self._fill_normalized(store.buffer, batches)
            store.refill = refill
        return store.buffer

    def _fill_normalized(self, buffer: Buffer, batches: Iterable[Batch]) -> None:
        fill_buffer(buffer, self.model, batches)
        buffer -= self.means[:, :, None]
        buffer[_OUTPUTS] /= self.scales[:, None, None]

    # The steps

    def training_step(self, sample: BufferSample) -> Tensor:
        inputs, target = self._buffer_at(sample.refill).index_select(2, sample.token_indices)
        pre_activations = self.scaled.pre_activations(inputs)
        activations = self.scaled.activate(pre_activations)
        predicted = self.scaled.decode(activations)
        reconstruction, sparsity = self._losses(activations, predicted, target)
        loss = reconstruction + self._l1_weight() * sparsity
        if dead_after := self.settings.dead_after:
            self._count_silent_steps(activations)
            is_dead = self.silent_for >= dead_after
            loss = loss + ghost_gradient_loss(
                self.scaled, pre_activations, is_dead, target - predicted, reconstruction
            )
        self.log_step(loss=loss, error=reconstruction, sparsity=sparsity)
        return loss

    def _losses(self, activations: Features, predicted: Streams, target: Streams) -> Losses:
        if self.settings.objective == "paper":
            return paper_losses(activations, predicted, target)
        return scaled_losses(self.scaled, activations, predicted, target)

    def _l1_weight(self) -> float:
        """Returns the weight of the sparsity loss, which rises linearly over the first steps."""
        ramp_steps = max(1.0, self.settings.l1_ramp_share * self.settings.steps)
        return self.settings.l1 * min(1.0, (self.global_step + 1) / ramp_steps)

    def _count_silent_steps(self, activations: Features) -> None:
        """Adds a step to `silent_for`, and resets it for each feature that fired on any rank."""
        fired_here: Bool[Tensor, "layer feature"] = activations.detach().amax(dim=1) > 0
        ranks_that_fired = self.trainer.strategy.reduce(fired_here.long(), reduce_op="sum")
        self.silent_for.add_(1)
        self.silent_for.masked_fill_(ranks_that_fired > 0, 0)

    def validation_step(self, batch: Batch) -> None:
        token_count = int((batch.positions > 0).sum())
        buffer = empty_buffer(self.model, token_count)
        self._fill_normalized(buffer, [batch])
        inputs, target = buffer
        activations = self.scaled.encode(inputs)
        predicted = self.scaled.decode(activations)
        reconstruction, sparsity = self._losses(activations, predicted, target)
        self.log("val/loss", reconstruction + self.settings.l1 * sparsity, batch_size=1)

    # The optimizer

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings
        # In mixed precision, Lightning refuses to clip gradients for a fused optimizer.
        can_fuse = not self.trainer.gradient_clip_val or self.trainer.precision == "32-true"
        optimizer = torch.optim.Adam(self.parameters(), settings.lr, _ADAM_BETAS, fused=can_fuse)

        def lr_multiplier(step: int) -> float:
            return warmup_stable_decay(
                step, settings.steps, settings.warmup_steps, settings.decay_share
            )

        return with_lr_schedule(optimizer, lr_multiplier)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self.settings.objective == "paper":
            self._normalize_decoders()

    @torch.no_grad()
    def _normalize_decoders(self) -> None:
        """Gives each feature's decoder a norm of 1, or the paper's L1 could be cheated by rescaling."""
        norms = self.scaled.decoder_norms()  # [the feature's layer, feature]
        if self.scaled.cross_layer:
            # W_dec is [the layer written to, the feature's layer, feature, d_model].
            self.scaled.W_dec.div_(norms[None, :, :, None])
        else:
            # W_dec is [the feature's layer, 1, feature, d_model].
            self.scaled.W_dec.div_(norms[:, None, :, None])
