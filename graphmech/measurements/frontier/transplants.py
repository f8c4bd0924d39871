"""Does one state hold several nodes at once? It is patched into one prompt for each of those nodes.

A state is what a latent thought or a loop hands to the next. It is taken from a *donor* prompt, in
which the nodes x and y both lie two edges before the goal G. The dots are *fillers*, which are nodes
that play no other part:

    S → a → x → . → G        y → . → G

The donor's state for that distance is patched into two *host* prompts. Each has several *arms*, which
are paths out of the start S. One wrong arm passes through x or y, and the goal's arm through neither:

    S → a → . → . → G        S → b → x → . → .        (and the same with y)

If the model turns to b in both hosts, that single state held both nodes. The control is the state of
a donor that has x alone, which is all that a model could do if it held one node at a time.
"""

import random
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import torch

from graphmech.graphs.graph import Edge, Graph
from graphmech.measurements.frontier.rounds import Rounds
from graphmech.tasks import Example, Query
from graphmech.tasks.first_step import before_the_first_step
from graphmech.tasks.source import ExampleSource

DISTANCE = 2
"""How many edges before the goal the transplanted frontier lies."""
_WIDTHS = (2, 3, 4)
"""How many nodes that frontier may have."""
_CASES_PER_WIDTH = 60
"""How many donors are made for each width."""
_ARMS = 3
_GOAL_ARM = 0
_MAX_TRIES = 100


class Transplant(NamedTuple):
    """What the model did with one donor's state, and with that of its control."""

    width: int
    turns_every_host: bool
    control_turns_every_host: bool


def run_transplants(rounds: Rounds, round_index: int, source: ExampleSource) -> list[Transplant]:
    """Returns the outcome of each case. The round must be the one that holds the frontier at `DISTANCE`."""
    rng = source.rng("transplants")
    cases = []
    for width in _WIDTHS:
        if _labels_needed(width) <= rounds.task.graphs.size:
            cases += [_Case(source, width, rng) for _ in range(_CASES_PER_WIDTH)]
    if not cases:
        return []

    # All hosts run together. A case has one host for each node of its frontier.
    widths = [len(case.hosts) for case in cases]
    hosts = [host for case in cases for host in case.hosts]
    turning_tokens = torch.tensor([token for case in cases for token in case.turning_tokens])

    def turns_every_host(donors: Sequence[Example]) -> list[bool]:
        """Returns, for each case, whether the state of its donor turns the model in all its hosts."""
        donor_states = rounds.states(donors)[:, round_index]
        state_for_each_host = donor_states.repeat_interleave(torch.tensor(widths), 0)
        top_tokens = rounds.patched_top_tokens(hosts, round_index, state_for_each_host)
        has_turned = torch.tensor(top_tokens) == turning_tokens
        return [bool(in_case.all()) for in_case in has_turned.split(widths)]

    by_donor = turns_every_host([case.donor for case in cases])
    by_control = turns_every_host([case.control_donor for case in cases])
    return [Transplant(*fields) for fields in zip(widths, by_donor, by_control, strict=True)]


def _labels_needed(width: int) -> int:
    """Returns the number of nodes in a donor's graph, which is the largest of a case."""
    start = 1
    on_arms = 4 * _ARMS  # these include the goal, and one node of the frontier
    off_arms = 2 * (width - 1)  # each other node of the frontier, and its filler
    return start + on_arms + off_arms


class _Case:
    """A donor, its control and its hosts. They share their start, their goal and the arms' first nodes."""

    def __init__(self, source: ExampleSource, width: int, rng: random.Random) -> None:
        self.source = source
        self.rng = rng
        task = source.task

        labels = rng.sample(range(task.graphs.size), task.graphs.size)
        self.start = labels.pop()
        self.goal = labels.pop()
        self.first_nodes = [labels.pop() for _ in range(_ARMS)]
        frontier = [labels.pop() for _ in range(width)]
        self.fillers = labels

        self.donor = self._unseen_prompt(partial(self._donor_edges, frontier))
        self.control_donor = self._unseen_prompt(partial(self._donor_edges, frontier[:1]))

        wrong_arms = [rng.randrange(_GOAL_ARM + 1, _ARMS) for _ in frontier]
        self.hosts = [
            self._unseen_prompt(partial(self._arm_edges, node, arm))
            for node, arm in zip(frontier, wrong_arms, strict=True)
        ]
        self.turning_tokens = [task.write_nodes([self.first_nodes[arm]])[0] for arm in wrong_arms]
        """For each host, the token that sets out along the arm through its node of the frontier."""

    def _donor_edges(self, frontier: Sequence[int], fillers: list[int]) -> list[Edge]:
        """Returns edges that put the frontier two edges before the goal, with one node on its arm."""
        off_arms: list[Edge] = []
        for node in frontier[1:]:
            off_arms += pairwise([node, fillers.pop(), self.goal])
        return self._arm_edges(frontier[0], _GOAL_ARM, fillers) + off_arms

    def _arm_edges(self, node: int, arm_of_node: int, fillers: list[int]) -> list[Edge]:
        """Returns the arms, each of four edges. One of them has `node` as its second node."""
        edges: list[Edge] = []
        for arm, first in enumerate(self.first_nodes):
            second = node if arm == arm_of_node else fillers.pop()
            last = self.goal if arm == _GOAL_ARM else fillers.pop()
            third = fillers.pop()
            edges += pairwise([self.start, first, second, third, last])
        return edges

    def _unseen_prompt(self, edges_from_fillers: Callable[[list[int]], list[Edge]]) -> Example:
        """Returns a prompt up to its first step. Fillers are redrawn until training never has its graph."""
        task = self.source.task
        for _ in range(_MAX_TRIES):
            shuffled_fillers = self.rng.sample(self.fillers, len(self.fillers))
            edges = edges_from_fillers(shuffled_fillers)
            shuffled_edges = self.rng.sample(edges, len(edges))
            graph = Graph(tuple(shuffled_edges), task.graphs.directed)
            if not self.source.may_be_trained_on(graph):
                break
        example = task.example(graph, Query(task.query_forms[0], (self.start, self.goal)))
        prompt, _ = before_the_first_step(task, task.solved(example, self.rng))
        return prompt
