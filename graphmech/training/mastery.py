"""A curriculum that waits for the model: the examples grow once it gets the present ones right."""

import logging
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from graphmech.measurements.accuracy import STALLED
from graphmech.models import GPT, Hooks, length_batches, pad
from graphmech.store import write_json
from graphmech.training.batches import BatchMaker, Level
from graphmech.training.stage import is_logged

logger = logging.getLogger(__name__)

_EVERY, _GRAPHS = 25, 96
"""Steps between tests, and the graphs that are drawn for one."""
_DEADLINE_POWER = 3
"""The higher, the longer the small sizes may take."""


class Mastery(Callback):
    """Moves training to the next level, or stops it if it stalls on the first.

    Its state is in the checkpoint. At the end it is written to `record`.
    """

    def __init__(self, batches: BatchMaker, record: Path) -> None:
        self.batches, self.record = batches, record
        self.curriculum = batches.train.curriculum

    def state_dict(self) -> dict[str, Any]:
        return {"mastered": list(self.batches.mastered)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches.mastered[:] = state["mastered"]

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        mastered, levels = self.batches.mastered, self.batches.levels
        batches_done = batch_idx + 1
        is_due = batches_done % (_EVERY * trainer.accumulate_grad_batches) == 0
        is_due &= trainer.global_step <= self.batches.train.steps
        while is_due and len(mastered) + 1 < len(levels):
            if len(mastered) >= self._least_level(trainer.global_step):
                share = self._share_right(module.model, levels[len(mastered)], batches_done)
                share = trainer.strategy.broadcast(share)
                if share < (self.curriculum.mastery or 0):
                    self._stop_if_stalled(trainer, module, share)
                    break
            mastered.append(batches_done)
        if is_logged(trainer, trainer.global_step):
            is_rewarded = trainer.global_step > self.batches.train.steps
            level = levels[-1] if is_rewarded else levels[len(mastered)]
            module.log("train/nodes", float(level.nodes))

    def _stop_if_stalled(self, trainer: Trainer, module: Any, share: float) -> None:
        """A model that cannot read the smallest graphs learns nothing from larger ones."""
        patience = self.curriculum.patience
        if self.batches.mastered or patience is None or trainer.global_step < patience:
            return
        trainer.should_stop = True
        module.log(STALLED, 1.0)
        if trainer.is_global_zero:
            logger.warning(
                "Training stops, since it has stalled: after %s steps the model gets %.2f of the harder "
                "answers on its smallest graphs right, and needs %s. Try another seed or a wider "
                "model, or set train.curriculum.patience=null to train on.",
                trainer.global_step,
                share,
                self.curriculum.mastery,
            )

    def _least_level(self, step: int) -> int:
        """A model that is stuck still meets every size and label by `train.curriculum.until`.

        It is not pushed off its first level, though, if its patience runs out before that deadline.
        """
        deadline = max(1, self.curriculum.until * self.batches.train.steps)
        patience = self.curriculum.patience
        if not self.batches.mastered and patience is not None and patience <= deadline:
            return 0
        passed = step / deadline
        return int((len(self.batches.levels) - 1) * passed**_DEADLINE_POWER)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            write_json(self.record, self.batches.mastered)

    @torch.no_grad()
    def _share_right(self, model: GPT, level: Level, done: int) -> float:
        """Of whole answers to the harder half of some training graphs' hardest queries."""
        task, rng, drawn = self.batches.source.task, self.batches.source.rng("mastery", done), []
        for graph, queries in (self.batches.draw(rng, level) for _ in range(_GRAPHS)):
            asked = (task.solved(task.example(graph, query), rng) for query in queries)
            hardest = max(asked, key=task.difficulty)
            drawn.append(task.layout.with_thoughts(hardest, self.batches.thoughts_at(level)))
        examples, right = sorted(drawn, key=task.difficulty)[_GRAPHS // 2 :], 0
        hooks = Hooks()
        hooks.depth = 1 + (model.settings.layers - 1) * self.batches.loops_at(level)
        for rows in length_batches([example.tokens for example in examples]):
            tokens = pad([examples[row].tokens for row in rows], model.device)
            for row, said in zip(rows, model(tokens, hooks=hooks).argmax(-1).tolist(), strict=True):
                steps = said[len(examples[row].prompt) - 1 :]
                right += all(map(tuple.__contains__, task.right_tokens(examples[row]), steps))
        return right / len(examples)
