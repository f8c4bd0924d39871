"""A curriculum that waits for the model: the examples grow once it gets the present ones right."""

from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from graphmech.models import GPT, Hooks, length_batches, pad
from graphmech.store import write_json
from graphmech.training.batches import BatchMaker, Level
from graphmech.training.stage import is_logged

_EVERY, _GRAPHS = 25, 96
"""Steps between tests, and the graphs that are drawn for one."""
_PATIENCE = 3
"""The higher, the longer the small sizes may take."""


class Mastery(Callback):
    """Its state is in the checkpoint. At the end it is written to `record`."""

    def __init__(self, batches: BatchMaker, accuracy: float, record: Path) -> None:
        self.batches, self.accuracy, self.record = batches, accuracy, record

    def state_dict(self) -> dict[str, Any]:
        return {"mastered": list(self.batches.mastered)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches.mastered[:] = state["mastered"]

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        mastered, levels, done = self.batches.mastered, self.batches.levels, batch_idx + 1
        while (
            done % (_EVERY * trainer.accumulate_grad_batches) == 0 and levels[len(mastered) + 1 :]
        ):
            if len(mastered) >= self._least_level(trainer.global_step):
                share = self._share_right(module.model, levels[len(mastered)], done)
                if trainer.strategy.broadcast(share) < self.accuracy:
                    break
            mastered.append(done)
        if is_logged(trainer, trainer.global_step):
            module.log("train/nodes", float(levels[len(mastered)].nodes))

    def _least_level(self, step: int) -> int:
        """A model that is stuck still meets every size and label by `train.curriculum.until`."""
        train = self.batches.train
        passed = step / max(1, train.curriculum.until * train.steps)
        return int((len(self.batches.levels) - 1) * passed**_PATIENCE)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            write_json(self.record, self.batches.mastered)

    @torch.no_grad()
    def _share_right(self, model: GPT, level: Level, done: int) -> float:
        """Of whole answers to the harder half of some training graphs' hardest queries."""
        task, rng, drawn = self.batches.source.task, self.batches.source.rng("mastery", done), []
        for graph, queries in (self.batches.draw(rng, level) for _ in range(_GRAPHS)):
            asked = (task.solved(task.example(graph, query), rng) for query in queries)
            drawn.append(max(asked, key=task.difficulty))
        examples, right = sorted(drawn, key=task.difficulty)[_GRAPHS // 2 :], 0
        hooks = Hooks()
        hooks.depth = 1 + (model.settings.layers - 1) * self.batches.loops_at(level)
        for rows in length_batches([example.tokens for example in examples]):
            tokens = pad([examples[row].tokens for row in rows], model.device)
            for row, said in zip(rows, model(tokens, hooks=hooks).argmax(-1).tolist(), strict=True):
                steps = said[len(examples[row].prompt) - 1 :]
                right += all(map(tuple.__contains__, task.right_tokens(examples[row]), steps))
        return right / len(examples)
