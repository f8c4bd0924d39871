"""Reads the nodes that each round holds, with one linear probe for all the rounds.

A round is a latent thought or a loop. The true frontier of round k is the nodes that lie k edges
before the goal. A looped model may spend its first loops on reading the prompt, so the probe also
finds the *lag*, which is the number of rounds that pass before the search starts.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from graphmech.graphs.search import frontiers
from graphmech.measurements.frontier.rounds import Rounds, States
from graphmech.tasks import Example, Setup, Task
from graphmech.tasks.first_step import before_the_first_step
from graphmech.tasks.path import PathTask

FITTING_EXAMPLES = 600
"""How many validation examples the probe is fitted on."""
MAX_LABELS = 200
"""The probe has one output for each node label, and needs examples of them all."""
_MAX_LAG = 3
_RIDGE_PENALTY = 1.0

Scores = Float[Tensor, "*prompt round label"]


def why_unreadable(task: Task) -> str | None:
    """Returns why a task has no frontier that can be read, or None if it has one."""
    is_forward_path = isinstance(task.plain, PathTask) and not task.writes_backward
    if not is_forward_path or not task.layout.lists_edges or task.scratchpad_end:
        return "a frontier is read only where the answer is a path along listed edges"
    if len(task.layout.parts) > 1 or task.graphs.size > MAX_LABELS:
        return f"a frontier is read only for up to {MAX_LABELS} nodes, each of one token"
    return None


def searched_frontiers(example: Example) -> list[list[int]]:
    """Returns the frontiers that lie between the goal and the start, the nearest to the goal first.

    For `1 2 | 2 3 | 3 4 | 5 4 S 1 E 4`, that is `[[3, 5], [2]]`.
    """
    start, goal = example.query.nodes
    distance_of_start = example.graph.distances_to(goal).get(start)
    return frontiers(example.graph, goal)[1:distance_of_start]


class Probe(NamedTuple):
    """Gives each label a score, which is near 1 for a node of the frontier and near 0 for any other."""

    weights: Float[Tensor, "d_model_and_bias label"]
    lag: int
    """The round that holds the nodes one edge before the goal, counted from 0."""

    @classmethod
    def fitted(cls, rounds: Rounds, setup: Setup) -> "Probe | None":
        """Returns a probe fitted on validation prompts, or None if none of those needs a search.

        One probe is fitted for each lag, and the one with the least relative error is kept. That
        choice sees no test prompt, so it cannot flatter the accuracy that is reported.
        """
        task = rounds.task
        examples = setup.source.examples("val", FITTING_EXAMPLES, "frontier")
        prompts = [before_the_first_step(task, example)[0] for example in examples]
        inputs = _probe_inputs(rounds.states(prompts))
        probes = []
        errors = []
        for lag in range(min(_MAX_LAG + 1, rounds.count)):
            states, targets = _training_set(prompts, inputs[:, lag:], task.graphs.size)
            if states:
                weights, error = _ridge_regression(
                    torch.stack(states), torch.stack(targets).double()
                )
                probes.append(cls(weights, lag))
                errors.append(error)
        if not probes:
            return None
        return probes[errors.index(min(errors))]

    def scores(self, states: States) -> Scores:
        return (_probe_inputs(states) @ self.weights).float()

    def round_holding(self, distance: int) -> int:
        """Returns the round, counted from 0, that holds the nodes so many edges before the goal."""
        return self.lag + distance - 1


def _probe_inputs(states: States) -> Float[Tensor, "prompt round d_model_and_bias"]:
    """Returns the states normalized, with a 1 appended for the bias.

    A looped model's residual stream grows from loop to loop, and one probe must serve all loops.
    """
    normalized = F.layer_norm(states.double(), states.shape[-1:])
    return F.pad(normalized, (0, 1), value=1.0)


def _training_set(
    prompts: Sequence[Example], inputs: Float[Tensor, "prompt round d_model_and_bias"], labels: int
) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the input of each round that has a frontier, and that frontier as a multi-hot vector."""
    states = []
    targets = []
    for prompt, by_round in zip(prompts, inputs, strict=True):
        for state, frontier in zip(by_round, searched_frontiers(prompt), strict=False):
            states.append(state)
            targets.append(F.one_hot(torch.tensor(frontier), labels).sum(0))
    return states, targets


def _ridge_regression(
    inputs: Float[Tensor, "case input"], targets: Float[Tensor, "case label"]
) -> tuple[Float[Tensor, "input label"], float]:
    """Returns the weights, and the share of the targets' sum of squares that they leave unexplained."""
    penalty = _RIDGE_PENALTY * torch.eye(inputs.shape[1], dtype=inputs.dtype)
    weights = torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ targets)
    squared_error = (inputs @ weights - targets).square().sum()
    return weights, float(squared_error / targets.square().sum())


def is_read_exactly(scores: Float[Tensor, " label"], frontier: Sequence[int]) -> bool:
    """Tells whether the frontier's nodes have the highest scores of all."""
    return set(scores.topk(len(frontier)).indices.tolist()) == set(frontier)
