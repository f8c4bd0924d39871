"""Training the transcoders of all layers at once, on a frozen GPT."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from lightning.pytorch.utilities import move_data_to_device
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from graphmech.config.settings import TranscoderSettings
from graphmech.models import GPT, Hooks
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import MLP_POINTS, Transcoder, mlp_activations
from graphmech.training.datamodule import Draw, GraphDataModule
from graphmech.training.losses import Losses, paper_losses, revival_loss, scaled_losses
from graphmech.training.optimizer import stepwise, trapezoid
from graphmech.training.packing import Batch
from graphmech.training.stage import StageModule

Activations = Float[Tensor, "2 layer token d_model"]
"""Inputs, then outputs."""


def empty_buffer(model: GPT, tokens: int) -> Activations:
    shape = (2, model.settings.depth, tokens, model.settings.d_model)
    return torch.empty(shape, device=model.device)


@torch.no_grad()
def fill(buffer: Activations, model: GPT, batches: Iterable[Batch]) -> Activations:
    """Leaves out padding and position 0."""
    filled, size = 0, buffer.shape[2]
    for batch in batches:
        on_device = move_data_to_device(batch, model.device)
        hooks = Hooks(on_device.mask(), keep=MLP_POINTS)
        with full_float32():
            model.hidden(on_device.tokens, on_device.positions, hooks)
        sides = mlp_activations(hooks, on_device.positions > 0)
        for side, found in zip(buffer, sides, strict=True):
            side[:, filled : filled + found.shape[1]] = found[:, : size - filled]
        filled += found.shape[1]
        if filled >= size:
            break
    return buffer


_SCALING_TOKENS = 8192


@dataclass
class _Supply:
    """Kept out of the module tree, so that checkpoints and DDP leave the GPT alone."""

    model: GPT
    buffer: Activations | None = None
    refill: int | None = None


class TranscoderModule(StageModule):
    """Learns on centred inputs and centred, scaled targets; `transcoder` undoes that."""

    stage = "transcoder"
    rate_keys = "transcoder.lr"
    means: Tensor
    scales: Tensor
    silent_for: Tensor

    def __init__(
        self, model: GPT, data: GraphDataModule, settings: TranscoderSettings, seed: int
    ) -> None:
        super().__init__()
        self.settings, self.data, self._supply = settings, data, _Supply(model)
        self.scaled = Transcoder.from_settings(settings, model.settings)
        self._initialize(torch.Generator().manual_seed(seed))
        sample = empty_buffer(model, min(_SCALING_TOKENS, settings.buffer_tokens))
        sample = fill(sample, model, data.activation_batches(settings.queries, "scaling")).cpu()
        # MLP outputs differ tenfold between layers, which one L1 weight could not serve.
        scales = sample[1].var(1).mean(1).sqrt().clamp(min=1e-8)
        self.register_buffer("means", sample.mean(2))
        kept = scales if settings.objective == "scaled" else torch.ones_like(scales)
        self.register_buffer("scales", kept)
        self.register_buffer("silent_for", torch.zeros_like(self.scaled.b_enc, dtype=torch.long))

    @property
    def model(self) -> GPT:  # type: ignore[override]
        return self._supply.model

    @torch.no_grad()
    def _initialize(self, generator: torch.Generator) -> None:
        scaled = self.scaled
        scaled.W_enc.normal_(std=scaled.d_model**-0.5, generator=generator)
        for layer in range(scaled.layers):
            spread = 0.1 * scaled.d_model**-0.5
            scaled.decoder(layer, layer).normal_(std=spread, generator=generator)
        self._constrain()

    @torch.no_grad()
    def _constrain(self) -> None:
        if self.settings.objective == "paper":
            norms = self.scaled.decoder_norms()
            by_writer = norms[None] if self.scaled.cross_layer else norms[:, None]
            self.scaled.W_dec.div_(by_writer[..., None])

    @torch.no_grad()
    def transcoder(self) -> Transcoder:
        """The transcoder that reads and writes the model's own activations."""
        folded = copy.deepcopy(self.scaled).requires_grad_(False)
        folded.b_enc.sub_((folded.W_enc @ self.means[0, :, :, None])[..., 0])
        folded.W_dec.mul_(self.scales[:, None, None, None])
        folded.b_dec.mul_(self.scales[:, None]).add_(self.means[1])
        return folded

    def on_fit_start(self) -> None:
        self.model.to(self.device)

    def on_fit_end(self) -> None:
        self._supply = _Supply(self.model)

    def _buffer(self, refill: int) -> Activations:
        supply = self._supply
        if supply.buffer is None:
            supply.buffer = empty_buffer(self.model, self.settings.buffer_tokens)
        if supply.refill != refill:
            batches = self.data.activation_batches(self.settings.queries, refill, self.global_rank)
            self._fill(supply.buffer, batches)
            supply.refill = refill
        return supply.buffer

    def _fill(self, buffer: Activations, batches: Iterable[Batch]) -> Activations:
        fill(buffer, self.model, batches).sub_(self.means[:, :, None])
        buffer[1] /= self.scales[:, None, None]
        return buffer

    def _losses(self, activations: Tensor, predicted: Tensor, target: Tensor) -> Losses:
        if self.settings.objective == "paper":
            return paper_losses(activations, predicted, target)
        return scaled_losses(self.scaled, activations, predicted, target)

    def training_step(self, draw: Draw) -> Tensor:
        settings, scaled = self.settings, self.scaled
        inputs, target = self._buffer(draw.refill).index_select(2, draw.picks)
        pre = scaled.pre_activations(inputs)
        activations = scaled.activate(pre)
        predicted = scaled.decode(activations)
        error, sparsity = self._losses(activations, predicted, target)
        ramp = min(1.0, (self.global_step + 1) / max(1.0, settings.l1_ramp_share * settings.steps))
        loss = error + settings.l1 * ramp * sparsity
        if settings.dead_after:
            fired = (activations.detach().amax(1) > 0).long()
            self.silent_for.add_(1).mul_(self.trainer.strategy.reduce(fired, reduce_op="sum") == 0)
            dead = self.silent_for >= settings.dead_after
            loss = loss + revival_loss(scaled, pre, dead, target - predicted, error)
        self.log_step(loss=loss, error=error, sparsity=sparsity)
        return loss

    def validation_step(self, batch: Batch) -> None:
        buffer = empty_buffer(self.model, int((batch.positions > 0).sum()))
        inputs, target = self._fill(buffer, [batch])
        activations = self.scaled.encode(inputs)
        error, sparsity = self._losses(activations, self.scaled.decode(activations), target)
        self.log("val/loss", error + self.settings.l1 * sparsity, batch_size=1)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self._constrain()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings
        # In mixed precision, Lightning refuses to clip for a fused optimizer.
        fused = not self.trainer.gradient_clip_val or self.trainer.precision == "32-true"
        optimizer = torch.optim.Adam(self.parameters(), settings.lr, (0.9, 0.99), fused=fused)
        shape = settings.steps, settings.warmup_steps, settings.decay_share
        return stepwise(optimizer, lambda step: trapezoid(step, *shape))
