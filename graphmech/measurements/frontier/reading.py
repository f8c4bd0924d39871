"""Reads the nodes that each round holds, with one linear probe for all the rounds.

The true frontier of round k is the nodes that lie k edges before the goal. A looped model may spend
its first loops on reading the prompt, so the probe also finds by how many rounds the search lags.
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

FITTED_ON = 600
"""Validation examples."""
MAX_LABELS = 200
_MOST_LAG = 3
_RIDGE = 1.0
Scores = Float[Tensor, "*prompt round label"]


def why_unreadable(task: Task) -> str | None:
    """Returns why a task has no frontier that can be read, if it has none."""
    is_path = isinstance(task.plain, PathTask) and not task.writes_backward
    if not (is_path and task.layout.lists_edges) or task.scratchpad_end:
        return "a frontier is read only where the answer is a path along listed edges"
    if len(task.layout.parts) > 1 or task.graphs.size > MAX_LABELS:
        return f"a frontier is read only for up to {MAX_LABELS} nodes, each of one token"
    return None


def searched_frontiers(example: Example) -> list[list[int]]:
    """Returns the frontiers that lie between the goal and the start, the nearest to the goal first."""
    start, goal = example.query.nodes
    return frontiers(example.graph, goal)[1 : example.graph.distances_to(goal).get(start)]


class Probe(NamedTuple):
    """Gives each label a score, which is near 1 for a node of the frontier and near 0 for any other."""

    weights: Float[Tensor, "d_model_and_bias label"]
    lag: int
    """The round that holds the nodes one edge before the goal, counted from 0."""

    @classmethod
    def fitted(cls, rounds: Rounds, setup: Setup) -> "Probe | None":
        """Fits it by ridge regression on validation prompts. It is None if none of those needs a search."""
        task = rounds.task
        examples = setup.source.examples("val", FITTED_ON, "frontier")
        prompts = [before_the_first_step(task, example)[0] for example in examples]
        states = _as_inputs(rounds.states(prompts))
        by_error = []
        for lag in range(min(_MOST_LAG + 1, rounds.count)):
            inputs, targets = [], []
            for prompt, of_prompt in zip(prompts, states, strict=True):
                for state, nodes in zip(of_prompt[lag:], searched_frontiers(prompt), strict=False):
                    inputs.append(state)
                    targets.append(F.one_hot(torch.tensor(nodes), task.graphs.size).sum(0))
            if inputs:
                weights, error = _ridge(torch.stack(inputs), torch.stack(targets).double())
                by_error.append((error, cls(weights, lag)))
        return min(by_error, key=lambda fit: fit[0])[1] if by_error else None

    def scores(self, states: States) -> Scores:
        return (_as_inputs(states) @ self.weights).float()


def _as_inputs(states: States) -> Tensor:
    """A looped model's stream grows from loop to loop, so each state is scaled to one size."""
    return F.pad(F.layer_norm(states.double(), states.shape[-1:]), (0, 1), value=1.0)


def _ridge(inputs: Tensor, targets: Tensor) -> tuple[Tensor, float]:
    """Returns the weights, and the share of the targets' sum of squares that they leave."""
    penalty = _RIDGE * torch.eye(inputs.shape[1], dtype=inputs.dtype)
    weights = torch.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ targets)
    return weights, float((inputs @ weights - targets).square().sum() / targets.square().sum())


def is_read_exactly(scores: Float[Tensor, " label"], nodes: Sequence[int]) -> bool:
    """Tells whether these nodes have the highest scores of all."""
    return set(scores.topk(len(nodes)).indices.tolist()) == set(nodes)
