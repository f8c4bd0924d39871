"""Training the GPT."""

import torch
from jaxtyping import Float
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from graphmech.models.gpt import GPT, Hooks
from graphmech.settings import TrainSettings
from graphmech.tasks.vocab import END
from graphmech.training.optimizer import MuonAdamW, stepwise, trapezoid
from graphmech.training.packing import Batch


def batch_loss(model: GPT, batch: Batch) -> Float[Tensor, ""]:
    """Weighted cross-entropy. Only places that have a target are unembedded."""
    hidden = model.hidden(batch.tokens, batch.positions, Hooks(batch.mask()))
    logs = model.unembed(hidden.flatten(0, 1).index_select(0, batch.scored)).float().log_softmax(-1)
    # index_select, because the gradient of plain indexing sums in an order that threads decide.
    picked = logs.flatten().index_select(0, batch.target_rows * logs.shape[1] + batch.target_tokens)
    return -(picked * batch.target_weights).sum()


class BackboneModule(LightningModule):
    tokens_seen: Tensor

    def __init__(self, model: GPT, settings: TrainSettings) -> None:
        super().__init__()
        self.model, self.settings = model, settings
        self.register_buffer("tokens_seen", torch.zeros((), dtype=torch.long))
        self._loss = torch.compile(batch_loss, dynamic=True) if settings.compile else batch_loss

    def training_step(self, batch: Batch) -> dict[str, Tensor]:
        self.tokens_seen += (batch.tokens != END).sum()
        return {"loss": self._loss(self.model, batch), "tokens": self.tokens_seen}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if clip := self.settings.optimizer.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters(), clip, foreach=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings.optimizer
        optimizer = MuonAdamW(self.model, settings)
        return stepwise(
            trapezoid(optimizer, self.settings.steps, settings.warmup_steps, settings.decay_share)
        )
