"""A curriculum that waits for the model: the graphs grow once it gets the present ones right.

Every few steps, the `Mastery` callback tests the model at its current level (see `curriculum.py`).
It moves on if the accuracy reaches `train.curriculum.mastery`. Two rules deal with a stuck model:

- A deadline pushes it on anyway, so that it meets the last level by `train.curriculum.until`.
- If it is still on the first level after `train.curriculum.patience` steps, training stops.
"""

import logging
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer

from graphmech.measurements.accuracy import STALLED
from graphmech.models import GPT, Hooks, length_batches, pad
from graphmech.store import write_json
from graphmech.tasks import Example, Task
from graphmech.training.batches import BatchMaker
from graphmech.training.curriculum import Level
from graphmech.training.forward import depth_with_loops
from graphmech.training.stage import StageModule, is_logging_step

logger = logging.getLogger(__name__)

_STEPS_BETWEEN_TESTS = 25
_GRAPHS_PER_TEST = 96
_DEADLINE_POWER = 3
"""The higher, the longer the small sizes may take."""


class Mastery(Callback):
    """Moves training to the next level, or stops it if it stalls on the first.

    Its state is the list `batches.mastered`, from which the `BatchMaker` reads the level. That is
    saved in the checkpoint, and at the end in `curriculum_file`, so the batches can be drawn again.
    """

    def __init__(self, batches: BatchMaker, curriculum_file: Path) -> None:
        self.batches = batches
        self.curriculum_file = curriculum_file
        self.curriculum = batches.train.curriculum

    @property
    def _level_index(self) -> int:
        """The current level's index in `batches.levels`, which is the number of levels passed."""
        return len(self.batches.mastered)

    def state_dict(self) -> dict[str, Any]:
        return {"mastered": list(self.batches.mastered)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches.mastered[:] = state["mastered"]

    def on_train_batch_end(
        self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        batches_done = batch_idx + 1
        batches_between_tests = _STEPS_BETWEEN_TESTS * trainer.accumulate_grad_batches
        is_supervised_step = trainer.global_step <= self.batches.train.steps
        if is_supervised_step and batches_done % batches_between_tests == 0:
            self._advance(trainer, module, batches_done)

        if is_logging_step(trainer, trainer.global_step):
            levels = self.batches.levels
            # Reward steps always have graphs of full size.
            level = levels[self._level_index] if is_supervised_step else levels[-1]
            module.log("train/nodes", float(level.nodes))

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.is_global_zero:
            write_json(self.curriculum_file, self.batches.mastered)

    def _advance(self, trainer: Trainer, module: StageModule, batches_done: int) -> None:
        """Passes one level after another, for as long as each is mastered or overdue."""
        last_index = len(self.batches.levels) - 1
        while self._level_index < last_index:
            is_overdue = self._level_index < self._min_level_index(trainer.global_step)
            if not is_overdue and not self._test_level(trainer, module, batches_done):
                return
            self.batches.mastered.append(batches_done)

    def _min_level_index(self, step: int) -> int:
        """Returns the level that the deadline requires by this step, whatever the accuracy.

        The deadline does not apply on the first level if `patience` is set to a step before it. A model
        that is stuck there is then left for `_stop_if_stalled`, which ends its training.
        """
        deadline = max(1, self.curriculum.until * self.batches.train.steps)
        patience = self.curriculum.patience
        patience_ends_first = patience is not None and patience <= deadline
        if self._level_index == 0 and patience_ends_first:
            return 0
        last_index = len(self.batches.levels) - 1
        return int(last_index * (step / deadline) ** _DEADLINE_POWER)

    def _test_level(self, trainer: Trainer, module: StageModule, batches_done: int) -> bool:
        """Returns whether the model has mastered its level. Stops training if it has stalled."""
        level = self.batches.levels[self._level_index]
        accuracy = self._accuracy(module.model, level, batches_done)
        accuracy = trainer.strategy.broadcast(accuracy)  # so that all ranks decide alike
        if accuracy >= (self.curriculum.mastery or 0):
            return True
        self._stop_if_stalled(trainer, module, accuracy)
        return False

    def _stop_if_stalled(self, trainer: Trainer, module: StageModule, accuracy: float) -> None:
        """Stops training if the model is still on its first level when its patience runs out.

        A model that cannot read the smallest graphs learns nothing from larger ones.
        """
        patience = self.curriculum.patience
        if self._level_index > 0 or patience is None or trainer.global_step < patience:
            return
        trainer.should_stop = True
        module.log(STALLED, 1.0)
        if trainer.is_global_zero:
            logger.warning(
                "Training stops, since it has stalled: after %s steps the model gets %.2f of the harder "
                "answers on its smallest graphs right, and needs %s. Try another seed or a wider "
                "model, or set train.curriculum.patience=null to train on.",
                trainer.global_step,
                accuracy,
                self.curriculum.mastery,
            )

    @torch.no_grad()
    def _accuracy(self, model: GPT, level: Level, batches_done: int) -> float:
        """Returns the fraction of a level's hard examples in which every answer token is right.

        The model is given the right tokens so far (teacher forcing), so one pass is enough.
        """
        task = self.batches.source.task
        examples = self._draw_hard_examples(level, batches_done)
        hooks = Hooks()
        hooks.depth = depth_with_loops(model, self.batches.loops_at(level))

        right_count = 0
        for indices in length_batches([example.tokens for example in examples]):
            batch_examples = [examples[index] for index in indices]
            tokens = pad([example.tokens for example in batch_examples], model.device)
            predictions = model(tokens, hooks=hooks).argmax(-1).tolist()
            for example, next_tokens in zip(batch_examples, predictions, strict=True):
                if _is_answered_right(task, example, next_tokens):
                    right_count += 1
        return right_count / len(examples)

    def _draw_hard_examples(self, level: Level, batches_done: int) -> list[Example]:
        """Draws training graphs, takes the hardest query of each, and returns the harder half."""
        task = self.batches.source.task
        rng = self.batches.source.rng("mastery", batches_done)
        thoughts = self.batches.thoughts_at(level)
        examples = []
        for _ in range(_GRAPHS_PER_TEST):
            graph, queries = self.batches.draw_graph(rng, level)
            candidates = [task.solved(task.example(graph, query), rng) for query in queries]
            hardest = max(candidates, key=task.difficulty)
            examples.append(task.layout.with_thoughts(hardest, thoughts))
        examples.sort(key=task.difficulty)
        return examples[_GRAPHS_PER_TEST // 2 :]


def _is_answered_right(task: Task, example: Example, next_tokens: list[int]) -> bool:
    """Returns whether the tokens predicted at each position are right all along the answer."""
    predicted_answer = next_tokens[len(example.prompt) - 1 :]
    return all(
        predicted in right_tokens
        for predicted, right_tokens in zip(
            predicted_answer, task.right_tokens(example), strict=False
        )
    )
