"""How far surface facts alone give the answer away, found by a small network that cannot search.

At each step it scores the tokens on offer. It is told labels, degrees and places in the list, but never
two facts by whose equality it could follow an edge, such as a node's label and those of the goal's parents.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.optimize import minimize

from graphmech.tasks.example import Example
from graphmech.tasks.task import Task

_WIDTH, _STEPS, _DECAY = 16, 60, 3e-3
_QUERY_NODES, _MOST_KEYWORDS = 2, 4
_MOST_OFFERS = 20_000


class _Facts(NamedTuple):
    """Of one node, each from about 0 to 1."""

    own: list[float]
    """Its label, its degrees, and the first and last place of the edges that enter it."""
    leaving: list[float]
    """The first and last place of those that leave it."""
    parents: list[float]
    """Their lowest and highest label."""


_NOBODY = _Facts([0] * 7, [0, 0], [0, 0])


class _Steps(NamedTuple):
    """One row for each token on offer, at each step that has a choice."""

    facts: Float[ndarray, "offer fact"]
    is_right: Bool[ndarray, " offer"]
    step: Int[ndarray, " offer"]
    example: Int[ndarray, " step"]

    def scores(self, weights: Float[ndarray, " weight"]) -> tuple[ndarray, ndarray]:
        """Of the offers, and the hidden layer behind them."""
        inward = weights[_WIDTH:].reshape(-1, _WIDTH).astype(numpy.float32)
        hidden = (self.facts @ inward).clip(0)
        return hidden @ weights[:_WIDTH].astype(numpy.float32), hidden

    def loss(self, weights: Float[ndarray, " weight"]) -> tuple[float, Float[ndarray, " weight"]]:
        """The cross-entropy of picking a right offer, and its gradient."""
        scores, hidden = self.scores(weights)
        odds = numpy.exp(scores.clip(-30, 30))
        of_all, of_right = (numpy.bincount(self.step, x) for x in (odds, odds * self.is_right))
        slopes = odds * (1 / of_all[self.step] - self.is_right / of_right[self.step]) / len(of_all)
        slopes = slopes.astype(numpy.float32)
        inward = self.facts.T @ (slopes[:, None] * (hidden > 0)) * weights[:_WIDTH]
        loss = numpy.log(of_all / of_right).mean() + _DECAY * weights @ weights / 2
        return loss, numpy.append(slopes @ hidden, inward) + _DECAY * weights


def surface_accuracy(task: Task, fitted: Sequence[Example], judged: Sequence[Example]) -> float:
    """The share of the `judged` examples at whose every choice it picks a best token.

    Where the right arm of a two-armed star is always listed first that is 1, and otherwise 0.5.
    """
    training, test = _steps(task, fitted, _MOST_OFFERS), _steps(task, judged)
    if not len(test.step):
        return 1.0
    weights = numpy.random.default_rng(0).normal(0, 0.1, _WIDTH * (1 + test.facts.shape[1]))
    if len(training.step):
        options = {"maxiter": _STEPS}
        weights = minimize(training.loss, weights, method="L-BFGS-B", jac=True, options=options).x
    by_step_then_score = numpy.lexsort((-test.scores(weights)[0], test.step))
    picked = by_step_then_score[numpy.searchsorted(test.step, range(len(test.example)))]
    return 1 - len(set(test.example[~test.is_right[picked]])) / len(judged)


def _steps(task: Task, examples: Sequence[Example], most_offers: int | None = None) -> _Steps:
    keywords = [*task.layout.end[:1], *map(task.vocab.keyword, task.symbols)][:_MOST_KEYWORDS]
    facts, is_right, step, owners = list[list[float]](), list[bool](), list[int](), list[int]()
    for number, example in enumerate(examples):
        if most_offers and len(facts) > most_offers:
            break
        graph, of_node = example.graph, _facts_of_nodes(task, example)
        asked = [*map(of_node.__getitem__, example.query.nodes), _NOBODY, _NOBODY][:_QUERY_NODES]
        named = {token: node for node in of_node for token in task.layout.names[node]}
        choices = task.choices(example)
        for place, choice in enumerate(choices):
            if not choice.can_go_wrong and any(other.offered for other in choices):
                continue
            here = task.layout.current_node(example.answer[:place])
            shared = [fact for node in asked for fact in (*node.own, *node.leaving)]
            for token in sorted(choice.offered or {*named, *keywords, *choice.right}):
                node = named.get(token, -1)
                offer = of_node.get(node, _NOBODY)
                parents = [offer, _NOBODY] if token in named else asked
                walked = graph.index.get((-1 if here is None else here, node), 0)
                row = [*shared, *offer.own, *parents[0].parents, *parents[1].parents]
                row += [walked / (len(graph.edges) or 1), min(place, 4) / 4, 1]
                facts.append(row + [token == word for word in keywords])
                is_right.append(token in choice.right)
                step.append(len(owners))
            owners.append(number)
    centred = 4 * numpy.array(facts, numpy.float32) - 1
    return _Steps(centred, *map(numpy.array, (is_right, step, owners)))


def _facts_of_nodes(task: Task, example: Example) -> dict[int, _Facts]:
    graph, labels, edges = example.graph, task.graphs.size, len(example.graph.edges)

    def extremes(values: Sequence[int], most: int) -> list[float]:
        return [min(values) / most, max(values) / most] if values else [0, 0]

    found = {}
    for node in (*graph.nodes, *example.query.nodes):
        parents, children = graph.predecessors.get(node, []), graph.successors.get(node, [])
        own = [node / labels, bool(parents), bool(children), len(parents) / 6, len(children) / 6]
        found[node] = _Facts(
            own + extremes([graph.index[parent, node] for parent in parents], edges),
            extremes([graph.index[node, child] for child in children], edges),
            extremes(parents, labels),
        )
    return found
