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
from graphmech.training.packing import Batch, Supervised, collate, hard_targets, pack_row

_TEMPERATURE = 1.0
"""The policy gradient needs samples from the model's own distribution."""


class RewardPrompts:
    """One step's prompts, and the seed with which answers to them are sampled.

    Each of the `references` is a prompt with a right answer. That answer is never trained on, and only
    says how long the model may write.

    This is no tuple or dataclass, since Lightning would search those for tensors to move.
    """

    def __init__(self, references: Sequence[Example], seed: int) -> None:
        self.references = references
        self.seed = seed


class Rollout(NamedTuple):
    """What the model sampled, packed for the loss."""

    batch: Batch
    mean_reward: float
    mixed_groups: float
    """The fraction of the groups with both right and wrong answers. Only those have a gradient."""


def reward_of(task: Task, answered: Example) -> float:
    """Returns 1 for a right answer and 0 for a wrong one. No task grades a scratchpad."""
    return float(task.is_right(answered))


def roll_out(model: GPT, task: Task, prompts: RewardPrompts, group_size: int) -> Rollout:
    """Samples a group of answers to each prompt, and weights each answer by its advantage."""
    groups = []
    group_means = []
    for answers in _sample_groups(model, task, prompts, group_size):
        rewards = [reward_of(task, answer) for answer in answers]
        groups.append(_weighted_by_advantage(answers, rewards))
        group_means.append(fmean(rewards))

    mixed_groups = [group for group in groups if any(answer.weight != 0 for answer in group)]
    # With no mixed group the loss is 0, but DDP still needs a pass through the model.
    trained_groups = mixed_groups if mixed_groups else groups[:1]
    if task.layout.shares_listing:
        rows = trained_groups
    else:
        rows = [[answer] for group in trained_groups for answer in group]
    return Rollout(
        batch=collate([pack_row(row, prompt_weight=0) for row in rows]),
        mean_reward=fmean(group_means),
        mixed_groups=len(mixed_groups) / len(groups),
    )


def _sample_groups(
    model: GPT, task: Task, prompts: RewardPrompts, group_size: int
) -> list[list[Example]]:
    """Returns `group_size` sampled answers for each prompt."""
    repeated = [reference for reference in prompts.references for _ in range(group_size)]
    sampling = Sampling.seeded(_TEMPERATURE, prompts.seed)
    answers = Reasoner(model, task).with_answers(repeated, sampling=sampling)
    return [answers[first : first + group_size] for first in range(0, len(answers), group_size)]


def _weighted_by_advantage(
    examples: Sequence[Example], rewards: Sequence[float]
) -> list[Supervised]:
    """Makes each sampled answer of a group its own target, weighted by its advantage."""
    baseline = fmean(rewards)
    return [
        Supervised(example, [hard_targets(example.answer)], weight=reward - baseline)
        for example, reward in zip(examples, rewards, strict=True)
    ]
