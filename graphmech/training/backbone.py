"""Training the GPT: first on demonstrations, and then, if that is asked for, from a reward."""

from copy import deepcopy

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from graphmech.config.settings import TrainSettings
from graphmech.models import GPT
from graphmech.training.compiled import compile_block
from graphmech.training.losses import NextTokenLoss
from graphmech.training.optimizer import MuonAdamW, stepwise, trapezoid
from graphmech.training.packing import Batch
from graphmech.training.reward import RewardPrompts, roll_out
from graphmech.training.stage import StageModule


class BackboneModule(StageModule):
    stage = "backbone"
    rate_keys = "train.optimizer.lr and train.optimizer.muon_lr"
    tokens_seen: Tensor

    def __init__(self, model: GPT, settings: TrainSettings, loss: NextTokenLoss) -> None:
        super().__init__()
        self.model, self.settings, self.loss = model, settings, loss
        self.later_heads = nn.ModuleList(deepcopy(model.unembed) for _ in range(loss.future_tokens))
        """They are in the checkpoint, and not among the weights that the run keeps."""
        self.later_heads.requires_grad_()  # even if they are copies of fixed embeddings
        self.register_buffer("tokens_seen", torch.zeros((), dtype=torch.long))
        self._compiled = compile_block() if settings.compile else None

    def training_step(self, batch: Batch | RewardPrompts) -> Tensor:
        if isinstance(batch, RewardPrompts):
            return self._reward_step(batch)
        loss = self.loss.of(self.model, batch, self.later_heads, self._compiled)
        self._log_loss(loss, batch)
        return loss

    def _log_loss(self, loss: Tensor, batch: Batch) -> None:
        """Both kinds of step log these, since Lightning repeats a figure that is no longer logged."""
        # Over all ranks, since DDP hands rank 0's buffers to the others, and saves only those.
        self.tokens_seen += self.trainer.strategy.reduce(batch.is_real.sum(), reduce_op="sum")
        self.log_step(loss=loss, tokens=self.tokens_seen)

    def _reward_step(self, prompts: RewardPrompts) -> Tensor:
        task = self.trainer.datamodule.job.task  # type: ignore[attr-defined]
        batch, reward, mixed = roll_out(self.model, task, prompts, self.settings.reward.group)
        batch = self.transfer_batch_to_device(batch, self.device, 0)
        loss = self.loss._replace(hints=False).of(self.model, batch, self.later_heads)
        self._log_loss(loss, batch)
        self.log_step(reward=loss.new_tensor(reward), mixed_groups=loss.new_tensor(mixed))
        return loss

    def validation_step(self, batch: Batch) -> None:
        self.log("val/loss", self.loss.of(self.model, batch, self.later_heads), batch_size=1)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if clip := self.settings.optimizer.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters(), clip, foreach=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.settings.optimizer
        in_bfloat16 = self.trainer.precision == "bf16-mixed"
        optimizer = MuonAdamW(self, settings, torch.bfloat16 if in_bfloat16 else None)
        return stepwise(optimizer, self._share_of_the_rates)

    def _share_of_the_rates(self, step: int) -> float:
        """The reward has a schedule of its own, of the same shape but lower."""
        train, optimizer = self.settings, self.settings.optimizer
        shape = optimizer.warmup_steps, optimizer.decay_share
        if step < train.steps:
            return trapezoid(step, train.steps, *shape)
        return train.reward.lr_share * trapezoid(step - train.steps, train.reward.steps, *shape)
