"""Training the GPT."""

from typing import Any

import torch
from jaxtyping import Float
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from graphmech.config.settings import TrainSettings
from graphmech.models.gpt import GPT, Hooks
from graphmech.training.optimizer import MuonAdamW, stepwise, trapezoid
from graphmech.training.packing import Batch
from graphmech.training.sharing import SharedGradient
from graphmech.training.stage import StageModule
from graphmech.training.unpadded import scored_hidden


def batch_loss(model: GPT, batch: Batch) -> Float[Tensor, ""]:
    """Weighted cross-entropy. Only places that have a target are unembedded."""
    if batch.tokens.is_cpu and not torch.compiler.is_compiling():
        hidden = scored_hidden(model, batch)
    else:
        hidden = model.hidden(batch.tokens, batch.positions, Hooks(batch.mask()))
        hidden = hidden.flatten(0, 1).index_select(0, batch.scored)
    logs = model.unembed(hidden).float().log_softmax(-1)
    # index_select, because the gradient of plain indexing sums in an order that threads decide.
    picked = logs.flatten().index_select(0, batch.target_rows * logs.shape[1] + batch.target_tokens)
    return -(picked * batch.target_weights).sum()


class BackboneModule(StageModule):
    stage = "backbone"
    rate_keys = "train.optimizer.lr and train.optimizer.muon_lr"
    tokens_seen: Tensor

    def __init__(self, model: GPT, settings: TrainSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.register_buffer("tokens_seen", torch.zeros((), dtype=torch.long))
        self._loss = torch.compile(batch_loss, dynamic=True) if settings.compile else batch_loss
        self._shared: SharedGradient | None = None

    def on_train_start(self) -> None:
        def loss(batch: Batch) -> Tensor:
            with self.trainer.precision_plugin.train_step_context():  # each thread has its own
                return batch_loss(self.model, batch)

        is_plain = self.device.type == "cpu" and self.trainer.world_size == 1
        if (
            is_plain
            and not self.settings.compile
            and SharedGradient.pays(self.model.settings.d_model)
        ):
            self._shared = SharedGradient(loss, list(self.parameters()))

    def on_train_end(self) -> None:
        if self._shared:
            self._shared.pool.shutdown()

    def training_step(self, batch: Batch) -> Tensor:
        # Over all ranks, since DDP hands rank 0's buffers to the others, and saves only those.
        self.tokens_seen += self.trainer.strategy.reduce(batch.is_real.sum(), reduce_op="sum")
        loss = self._shared.forward(batch) if self._shared else self._loss(self.model, batch)
        self.log_step(loss=loss, tokens=self.tokens_seen)
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self._shared:
            self._shared.backward(1 / self.trainer.accumulate_grad_batches)
        else:
            super().backward(loss, *args, **kwargs)

    def validation_step(self, batch: Batch) -> None:
        self.log("val/loss", batch_loss(self.model, batch), batch_size=1)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if clip := self.settings.optimizer.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters(), clip, foreach=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings.optimizer
        in_bfloat16 = self.trainer.precision == "bf16-mixed"
        optimizer = MuonAdamW(self.model, settings, torch.bfloat16 if in_bfloat16 else None)
        return stepwise(
            trapezoid(optimizer, self.settings.steps, settings.warmup_steps, settings.decay_share)
        )
