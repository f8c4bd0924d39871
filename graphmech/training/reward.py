"""Reinforcement learning from the task's own grade, by a policy gradient.

The model samples a group of answers to each prompt. An answer's reward is 1 if the task grades it
right, and its advantage is that reward less the group's mean. The loss is the usual one on the sampled
tokens, with each answer weighted by its advantage, so the better answers of a group become likelier.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from graphmech.models import GPT, Reasoner
from graphmech.models.decoding import Sampling
from graphmech.tasks import Example, Task
from graphmech.training.packing import Batch, Supervised, collate, pack_row


class RewardPrompts:
    """One step's prompts, each with a right answer that only says how long the model may write.

    It is no tuple or dataclass, so that Lightning hands it on as it is.
    """

    def __init__(self, references: Sequence[Example], seed: int) -> None:
        self.references, self.seed = references, seed


class Rollout(NamedTuple):
    """What the model sampled, packed for the loss."""

    batch: Batch
    mean_reward: float
    mixed_groups: float
    """The share of the groups with both right and wrong answers. Only those have a gradient."""


def reward_of(task: Task, answered: Example) -> float:
    """Returns 1 for a right answer and 0 for a wrong one. No task grades a scratchpad."""
    return float(task.is_right(answered))


def roll_out(model: GPT, task: Task, prompts: RewardPrompts, group: int) -> Rollout:
    """Samples a group of answers to each prompt, and weights each by its advantage."""
    repeated = [reference for reference in prompts.references for _ in range(group)]
    sampling = Sampling.seeded(1.0, prompts.seed)
    answers = Reasoner(model, task).with_answers(repeated, sampling=sampling)
    groups = [answers[first : first + group] for first in range(0, len(answers), group)]
    rewards = [[reward_of(task, answer) for answer in of_group] for of_group in groups]
    weighted = list(map(_weighted, groups, rewards))
    mixed = [of_group for of_group in weighted if any(answer.weight for answer in of_group)]
    # With no mixed group the loss is 0, but DDP still needs a pass through the model.
    rows = mixed or weighted[:1]
    if not task.layout.shares_listing:
        rows = [[answer] for row in rows for answer in row]
    batch = collate([pack_row(row, prompt_weight=0) for row in rows])
    return Rollout(batch, fmean(map(fmean, rewards)), len(mixed) / len(groups))


def _weighted(answers: Sequence[Example], rewards: Sequence[float]) -> list[Supervised]:
    """Makes each answer its own target, weighted by its advantage."""
    baseline = fmean(rewards)
    return [
        Supervised(answer, [[(token,) for token in answer.answer]], weight=reward - baseline)
        for answer, reward in zip(answers, rewards, strict=True)
    ]
