"""Training the transcoders of all layers at once, on a frozen GPT."""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from graphmech.models.gpt import GPT
from graphmech.models.transcoder import Transcoder
from graphmech.settings import TranscoderSettings
from graphmech.training.activations import Activations, empty_buffer, fill
from graphmech.training.datamodule import Draw, GraphDataModule
from graphmech.training.objectives import paper_losses, revival_loss, scaled_losses
from graphmech.training.optimizer import stepwise, trapezoid

_SCALING_TOKENS = 8192


@dataclass
class _Supply:
    """Kept out of the module tree, so that checkpoints and DDP leave the GPT alone."""

    model: GPT
    buffer: Activations | None = None
    filling: int | None = None


class TranscoderModule(LightningModule):
    """Learns on centred inputs and centred, scaled targets; `folded` undoes that."""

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
        sample = fill(sample, model, data.activation_batches("scaling")).cpu()
        # MLP outputs differ tenfold between layers, which one L1 weight could not serve.
        scales = sample[1].var(1).mean(1).sqrt().clamp(min=1e-8)
        self.register_buffer("means", sample.mean(2))
        self.register_buffer("scales", scales if settings.objective == "scaled" else scales**0)
        self.register_buffer("silent_for", torch.zeros_like(self.scaled.b_enc, dtype=torch.long))

    @property
    def model(self) -> GPT:
        return self._supply.model

    @torch.no_grad()
    def _initialize(self, generator: torch.Generator) -> None:
        scaled = self.scaled
        scaled.W_enc.normal_(std=scaled.d_model**-0.5, generator=generator)
        for layer in range(scaled.layers):
            scaled.decoder(layer, layer).normal_(
                std=0.1 * scaled.d_model**-0.5, generator=generator
            )
        self._constrain()

    @torch.no_grad()
    def _constrain(self) -> None:
        if self.settings.objective == "paper":
            norms = self.scaled.decoder_norms()
            by_writer = norms[None] if self.scaled.cross_layer else norms[:, None]
            self.scaled.W_dec.div_(by_writer[..., None])

    @torch.no_grad()
    def folded(self) -> Transcoder:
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

    def _buffer(self, filling: int) -> Activations:
        supply = self._supply
        if supply.buffer is None:
            supply.buffer = empty_buffer(self.model, self.settings.buffer_tokens)
        if supply.filling != filling:
            fill(supply.buffer, self.model, self.data.activation_batches(filling, self.global_rank))
            supply.buffer -= self.means[:, :, None]
            supply.buffer[1] /= self.scales[:, None, None]
            supply.filling = filling
        return supply.buffer

    def training_step(self, draw: Draw) -> dict[str, Tensor]:
        settings, scaled = self.settings, self.scaled
        inputs, target = self._buffer(draw.filling).index_select(2, draw.picks)
        pre = scaled.pre_activations(inputs)
        activations = scaled.activate(pre)
        predicted = scaled.decode(activations)
        if settings.objective == "paper":
            error, sparsity = paper_losses(activations, predicted, target)
        else:
            error, sparsity = scaled_losses(scaled, activations, predicted, target)
        ramp = min(1.0, (self.global_step + 1) / max(1.0, settings.l1_ramp_share * settings.steps))
        loss = error + settings.l1 * ramp * sparsity
        if settings.dead_after:
            self.silent_for.add_(1).mul_(activations.detach().amax(1) <= 0)
            dead = self.silent_for >= settings.dead_after
            loss = loss + revival_loss(scaled, pre, dead, target - predicted, error)
        return {"loss": loss, "error": error.detach(), "sparsity": sparsity.detach()}

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self._constrain()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings
        optimizer = torch.optim.Adam(self.parameters(), settings.lr, (0.9, 0.99), fused=True)
        return stepwise(
            trapezoid(optimizer, settings.steps, settings.warmup_steps, settings.decay_share)
        )
