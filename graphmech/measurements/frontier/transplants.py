"""Does one state hold several nodes at once? It is planted in one prompt for each of those nodes.

In the donor prompt, the nodes x and y both lie two edges before the goal G:

    S → a → x → . → G        y → . → G

Its state for that distance is planted in two other prompts. In each, another arm passes through
one of the two nodes, and the goal's arm through neither:

    S → a → . → . → G        S → b → x → . → .        (and the same with y)

If the model turns to b in both, that single state held both nodes. The control is the state of a
donor that has x alone, which is all that a model could do if it held one node at a time.
"""

import random
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch

from graphmech.graphs.graph import Edge, Graph
from graphmech.measurements.frontier.rounds import Rounds
from graphmech.tasks import Example, Query
from graphmech.tasks.first_step import before_the_first_step
from graphmech.tasks.source import ExampleSource

WIDTHS = (2, 3, 4)
DISTANCE = 2
"""How many edges before the goal the planted frontier lies."""
_ARMS = 3
_CASES = 60
"""For each width."""
_TRIES = 100


class Transplant(NamedTuple):
    """What the model did with one donor's state, in each of its hosts."""

    width: int
    turned: list[bool]
    turned_by_one_node: list[bool]
    """The same for the control's state."""


def widths_that_fit(labels: int) -> list[int]:
    """A case names the start, the goal, the arms' first nodes and the frontier, and needs fillers too."""
    fillers = 3 * _ARMS - 2
    return [width for width in WIDTHS if 2 + _ARMS + 2 * width - 1 + fillers <= labels]


def transplants(rounds: Rounds, round: int, source: ExampleSource) -> list[Transplant]:
    """`round` is the one whose state holds the nodes `DISTANCE` edges before the goal."""
    rng = source.rng("transplants")
    widths = [width for width in widths_that_fit(rounds.task.graphs.size) for _ in range(_CASES)]
    cases = [_Case(source, width, rng) for width in widths]
    hosts = [host for case in cases for host in case.hosts]
    turns = [turn for case in cases for turn in case.turns]

    def turned_by(donors: Sequence[Example]) -> list[list[bool]]:
        states = rounds.states(donors)[:, round].repeat_interleave(torch.tensor(widths), 0)
        tops = rounds.tops_given(hosts, round, states)
        turned = torch.tensor([top == turn for top, turn in zip(tops, turns, strict=True)])
        return [of_case.tolist() for of_case in turned.split(widths)]

    if not cases:
        return []
    by_all = turned_by([case.donor for case in cases])
    by_one = turned_by([case.donor_of_one_node for case in cases])
    return [Transplant(*fields) for fields in zip(widths, by_all, by_one, strict=True)]


class _Case:
    """A donor, its control and its hosts. They share their start, their goal and the arms' first nodes."""

    def __init__(self, source: ExampleSource, width: int, rng: random.Random) -> None:
        self.source, self.rng = source, rng
        labels = rng.sample(range(source.task.graphs.size), source.task.graphs.size)
        self.start, self.goal = labels.pop(), labels.pop()
        self.firsts = [labels.pop() for _ in range(_ARMS)]
        frontier = [labels.pop() for _ in range(width)]
        self.fillers = labels
        self.donor = self._donor(frontier)
        self.donor_of_one_node = self._donor(frontier[:1])
        arms = [rng.randrange(1, _ARMS) for _ in frontier]
        self.hosts = [self._host(node, arm) for node, arm in zip(frontier, arms, strict=True)]
        self.turns = [source.task.write_nodes([self.firsts[arm]])[0] for arm in arms]
        """For each host, the token of the arm that passes through its node."""

    def _donor(self, frontier: Sequence[int]) -> Example:
        def edges(fillers: list[int]) -> list[Edge]:
            chains = [pairwise([node, fillers.pop(), self.goal]) for node in frontier[1:]]
            return self._arms({0: frontier[0]}, fillers) + [edge for c in chains for edge in c]

        return self._prompt(edges)

    def _host(self, node: int, arm: int) -> Example:
        return self._prompt(lambda fillers: self._arms({arm: node}, fillers))

    def _arms(self, second_nodes: dict[int, int], fillers: list[int]) -> list[Edge]:
        """Returns arms of four edges, of which the first ends at the goal."""
        edges: list[Edge] = []
        for arm, first in enumerate(self.firsts):
            second = second_nodes[arm] if arm in second_nodes else fillers.pop()
            last = fillers.pop() if arm else self.goal
            edges += pairwise([self.start, first, second, fillers.pop(), last])
        return edges

    def _prompt(self, edges_with: Callable[[list[int]], list[Edge]]) -> Example:
        """The fillers are dealt anew until the graph is one that training never draws."""
        task = self.source.task
        for _ in range(_TRIES):
            edges = edges_with(self.rng.sample(self.fillers, len(self.fillers)))
            graph = Graph(tuple(self.rng.sample(edges, len(edges))), task.graphs.directed)
            if not self.source.may_be_trained_on(graph):
                break
        asked = task.example(graph, Query(task.query_forms[0], (self.start, self.goal)))
        return before_the_first_step(task, task.solved(asked, self.rng))[0]
