"""The LightningModule that trains the backbone, which is the GPT.

The first `train.steps` steps are supervised, and each gets a `Batch` of examples. They may be
followed by `train.reward.steps` steps of reinforcement learning, and each of those gets
`RewardPrompts` to sample answers to. Both kinds use the loss in `losses.py`.
"""

from copy import deepcopy

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn

from graphmech.config.settings import TrainSettings
from graphmech.models import GPT
from graphmech.training.compiled import compile_block
from graphmech.training.datamodule import setup_of
from graphmech.training.losses import NextTokenLoss
from graphmech.training.optimizer import MuonAdamW, warmup_stable_decay, with_lr_schedule
from graphmech.training.packing import Batch
from graphmech.training.reward import RewardPrompts, roll_out
from graphmech.training.stage import StageModule


class BackboneModule(StageModule):
    stage = "backbone"
    learning_rate_keys = "train.optimizer.lr and train.optimizer.muon_lr"
    tokens_seen: Tensor

    def __init__(self, model: GPT, settings: TrainSettings, loss: NextTokenLoss) -> None:
        super().__init__()
        self.model = model
        self.settings = settings
        self.loss = loss
        # Multi-token prediction: one more unembedding for each of `train.future_tokens`. They are
        # in the checkpoint, but not among the weights that the finished run keeps.
        self.later_heads = nn.ModuleList(deepcopy(model.unembed) for _ in range(loss.future_tokens))
        self.later_heads.requires_grad_()  # even if they are copies of fixed embeddings
        self.register_buffer("tokens_seen", torch.zeros((), dtype=torch.long))
        self._compiled_block = compile_block() if settings.compile else None

    def training_step(self, batch: Batch | RewardPrompts) -> Tensor:
        if isinstance(batch, RewardPrompts):
            return self._reward_step(batch)
        loss = self.loss.of(self.model, batch, self.later_heads, self._compiled_block)
        self._log_loss_and_tokens(loss, batch)
        return loss

    def _reward_step(self, prompts: RewardPrompts) -> Tensor:
        """Samples answers and returns the policy gradient loss. It runs all loops, and is not compiled."""
        task = setup_of(self.trainer).task
        rollout = roll_out(self.model, task, prompts, self.settings.reward.group)
        batch = self.transfer_batch_to_device(rollout.batch, self.device, dataloader_idx=0)
        loss_without_hints = self.loss._replace(loop_hints=False, thought_hints=False)
        loss = loss_without_hints.of(self.model, batch, self.later_heads)
        self._log_loss_and_tokens(loss, batch)
        self.log_step(
            reward=loss.new_tensor(rollout.mean_reward),
            mixed_groups=loss.new_tensor(rollout.mixed_groups),
        )
        return loss

    def _log_loss_and_tokens(self, loss: Tensor, batch: Batch) -> None:
        """Logs the loss and the number of tokens so far.

        Reward steps log these too, since Lightning repeats the last value of a metric that stops.
        """
        # Summed over all ranks, since DDP hands rank 0's buffers to the others, and saves only those.
        self.tokens_seen += self.trainer.strategy.reduce(batch.is_real.sum(), reduce_op="sum")
        self.log_step(loss=loss, tokens=self.tokens_seen)

    def validation_step(self, batch: Batch) -> None:
        loss = self.loss.of(self.model, batch, self.later_heads)
        self.log("val/loss", loss, batch_size=1)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if max_norm := self.settings.optimizer.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters(), max_norm, foreach=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        muon_dtype = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else None
        optimizer = MuonAdamW(self, self.settings.optimizer, muon_dtype)
        return with_lr_schedule(optimizer, self._lr_multiplier)

    def _lr_multiplier(self, step: int) -> float:
        """Returns what the learning rates are multiplied by at a step.

        The reward steps start a schedule of their own, which has the same shape but is lower.
        """
        train = self.settings
        warmup_steps = train.optimizer.warmup_steps
        decay_share = train.optimizer.decay_share
        if step < train.steps:
            return warmup_stable_decay(step, train.steps, warmup_steps, decay_share)
        reward_step = step - train.steps
        multiplier = warmup_stable_decay(reward_step, train.reward.steps, warmup_steps, decay_share)
        return train.reward.lr_share * multiplier
