"""The audit's probe: a small MLP that tries to answer from surface features, and cannot search.

At each step of an answer it scores every candidate token, and picks the best. Its features are labels,
degrees and places in the edge list. It never gets two features by whose equality it could follow an edge,
such as a candidate's label and those of the goal's parents. So if it beats chance, the data has a shortcut.

`_make_dataset` builds the features, and `_forward` and `_loss_and_gradient` are the network. It is
written in numpy, since this package does not load torch.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Float, Int
from numpy import ndarray
from scipy.optimize import minimize

from graphmech.tasks.example import Choice, Example
from graphmech.tasks.task import Task

_HIDDEN_WIDTH = 16
_INITIAL_WEIGHT_STD = 0.1
_WEIGHT_DECAY = 3e-3
_MAX_ITERATIONS = 60
_MAX_LOGIT = 30
"""Logits are clipped to this, so that their exponentials do not overflow."""
_MAX_TRAINING_ROWS = 20_000
"""This bounds the time of a fit."""

_MAX_KEYWORDS = 4
"""How many keywords, such as `<END>` and `YES`, are candidates with a feature of their own."""
_MAX_ANSWER_POSITION = 4
"""Later positions in an answer look like this one."""
_DEGREE_SCALE = 6
"""A high degree, by which degrees are divided."""


class _NodeFeatures(NamedTuple):
    """The features of one node, each from about 0 to 1."""

    basic: list[float]
    """Its label, its degrees, and the first and last place in the list of the edges that enter it."""
    outgoing: list[float]
    """The first and last place in the list of the edges that leave it."""
    parents: list[float]
    """The lowest and the highest label of its parents."""


_NO_NODE = _NodeFeatures(basic=[0] * 7, outgoing=[0, 0], parents=[0, 0])


class _Dataset(NamedTuple):
    """One row for each candidate token, at each step that has a choice."""

    features: Float[ndarray, "row feature"]
    is_right: Bool[ndarray, " row"]
    step_of_row: Int[ndarray, " row"]
    example_of_step: Int[ndarray, " step"]


def probe_accuracy(
    task: Task, train_examples: Sequence[Example], test_examples: Sequence[Example]
) -> float:
    """Fits the probe, and returns the share of test examples in which it picks a best token every time.

    Where the right arm of a two-armed star is always listed first that is 1, and otherwise 0.5.
    """
    train = _make_dataset(task, train_examples, _MAX_TRAINING_ROWS)
    test = _make_dataset(task, test_examples)
    if len(test.step_of_row) == 0:
        return 1.0
    weights = _fit(train, feature_count=test.features.shape[1])
    logits, _ = _forward(weights, test.features)

    # With the rows sorted by step and then by falling logit, each step's pick is its first row.
    sorted_rows = numpy.lexsort((-logits, test.step_of_row))
    step_starts = numpy.searchsorted(test.step_of_row, range(len(test.example_of_step)))
    picked_rows = sorted_rows[step_starts]
    failed_examples = set(test.example_of_step[~test.is_right[picked_rows]])
    return 1 - len(failed_examples) / len(test_examples)


# The network. Its weights are one flat vector: the output layer's, and then the input layer's.


def _fit(train: _Dataset, feature_count: int) -> Float[ndarray, " weight"]:
    weight_count = _HIDDEN_WIDTH * (1 + feature_count)
    weights = numpy.random.default_rng(0).normal(0, _INITIAL_WEIGHT_STD, weight_count)
    if len(train.step_of_row) == 0:
        return weights
    result = minimize(
        _loss_and_gradient,
        weights,
        args=(train,),
        method="L-BFGS-B",
        jac=True,
        options={"maxiter": _MAX_ITERATIONS},
    )
    return result.x


def _forward(
    weights: Float[ndarray, " weight"], features: Float[ndarray, "row feature"]
) -> tuple[Float[ndarray, " row"], Float[ndarray, "row hidden"]]:
    """Returns each row's logit, and the ReLU activations behind it."""
    output_weights = weights[:_HIDDEN_WIDTH].astype(numpy.float32)
    input_weights = weights[_HIDDEN_WIDTH:].reshape(-1, _HIDDEN_WIDTH).astype(numpy.float32)
    hidden = (features @ input_weights).clip(0)
    return hidden @ output_weights, hidden


def _loss_and_gradient(
    weights: Float[ndarray, " weight"], data: _Dataset
) -> tuple[float, Float[ndarray, " weight"]]:
    """Returns the cross-entropy of picking any right candidate, plus weight decay, and its gradient."""
    logits, hidden = _forward(weights, data.features)
    steps = data.step_of_row

    # A softmax over each step's candidates gives the right ones the probability right_sums / sums.
    exp_logits = numpy.exp(logits.clip(-_MAX_LOGIT, _MAX_LOGIT))
    sums = numpy.bincount(steps, exp_logits)
    right_sums = numpy.bincount(steps, exp_logits * data.is_right)
    loss = numpy.log(sums / right_sums).mean() + _WEIGHT_DECAY * weights @ weights / 2

    logit_gradient = exp_logits * (1 / sums[steps] - data.is_right / right_sums[steps]) / len(sums)
    logit_gradient = logit_gradient.astype(numpy.float32)
    output_gradient = logit_gradient @ hidden
    through_relu = logit_gradient[:, None] * (hidden > 0)
    input_gradient = data.features.T @ through_relu * weights[:_HIDDEN_WIDTH]
    return loss, numpy.append(output_gradient, input_gradient) + _WEIGHT_DECAY * weights


# The features.


def _make_dataset(task: Task, examples: Sequence[Example], max_rows: int | None = None) -> _Dataset:
    """Returns the rows of the examples, and stops after the example that passes `max_rows`."""
    rows: list[list[float]] = []
    is_right: list[bool] = []
    step_of_row: list[int] = []
    example_of_step: list[int] = []
    for number, example in enumerate(examples):
        if max_rows and len(rows) > max_rows:
            break
        features = _ExampleFeatures(task, example)
        for position, choice in _real_choices(task, example):
            step = len(example_of_step)
            example_of_step.append(number)
            for token, row in features.of_candidates(position, choice).items():
                rows.append(row)
                is_right.append(token in choice.right)
                step_of_row.append(step)

    # Most features lie between 0 and 0.5, so this spreads them from about -1 to 1.
    scaled = 4 * numpy.array(rows, numpy.float32) - 1
    return _Dataset(
        scaled, numpy.array(is_right), numpy.array(step_of_row), numpy.array(example_of_step)
    )


def _real_choices(task: Task, example: Example) -> Iterator[tuple[int, Choice]]:
    """Yields the positions in the answer at which the probe must choose, each with its choice.

    On a path, those are the steps at which some listed edge is wrong. In other answers, all are.
    """
    choices = task.choices(example)
    walks_edges = any(choice.offered for choice in choices)
    for position, choice in enumerate(choices):
        if choice.can_go_wrong or not walks_edges:
            yield position, choice


class _ExampleFeatures:
    """Builds the rows of features for the steps of one example."""

    def __init__(self, task: Task, example: Example) -> None:
        self.layout = task.layout
        self.example = example
        symbols = [task.vocab.keyword(symbol) for symbol in task.symbols]
        self.keywords = [*task.layout.end[:1], *symbols][:_MAX_KEYWORDS]

        nodes = (*example.graph.nodes, *example.query.nodes)
        self.of_node = {node: _node_features(task, example, node) for node in nodes}
        # Where names have several tokens, one that nodes share stands for the last of those nodes.
        self.node_of_token = {
            token: node for node in self.of_node for token in task.layout.names[node]
        }

        # These are the query's first two nodes, if it has so many.
        query_features = [self.of_node[node] for node in example.query.nodes]
        self.start, self.goal = [*query_features, _NO_NODE, _NO_NODE][:2]

    def of_candidates(self, position: int, choice: Choice) -> dict[int, list[float]]:
        """Returns a row for each token that the probe may pick at this position in the answer."""
        current_node = self.layout.current_node(self.example.answer[:position])
        candidates = choice.offered or {*self.node_of_token, *self.keywords, *choice.right}
        return {token: self._row(token, position, current_node) for token in sorted(candidates)}

    def _row(self, token: int, position: int, current_node: int | None) -> list[float]:
        graph = self.example.graph
        node = self.node_of_token.get(token)
        # A row never holds both a candidate's label and the labels of the goal's parents, since to
        # compare them is to follow an edge. So a node sees only its own parents. A keyword, such as
        # YES, has no label, and sees the parents of the start and the goal in the same columns.
        if node is None:
            candidate = _NO_NODE
            parent_labels = self.start.parents + self.goal.parents
        else:
            candidate = self.of_node[node]
            parent_labels = candidate.parents + _NO_NODE.parents  # padded to the same width

        # The place in the list of the edge that the token would walk, or 0 if it would walk none.
        edge_index = 0
        if current_node is not None and node is not None:
            edge_index = graph.index.get((current_node, node), 0)

        return [
            *self.start.basic,
            *self.start.outgoing,
            *self.goal.basic,
            *self.goal.outgoing,
            *candidate.basic,
            *parent_labels,
            edge_index / max(len(graph.edges), 1),
            min(position, _MAX_ANSWER_POSITION) / _MAX_ANSWER_POSITION,
            1,  # the bias
            *[token == keyword for keyword in self.keywords],
        ]


def _node_features(task: Task, example: Example, node: int) -> _NodeFeatures:
    graph = example.graph
    label_count = task.graphs.size
    parents = graph.predecessors.get(node, [])
    children = graph.successors.get(node, [])
    incoming_edges = [graph.index[parent, node] for parent in parents]
    outgoing_edges = [graph.index[node, child] for child in children]
    return _NodeFeatures(
        basic=[
            node / label_count,
            bool(parents),
            bool(children),
            len(parents) / _DEGREE_SCALE,
            len(children) / _DEGREE_SCALE,
            *_scaled_min_and_max(incoming_edges, len(graph.edges)),
        ],
        outgoing=_scaled_min_and_max(outgoing_edges, len(graph.edges)),
        parents=_scaled_min_and_max(parents, label_count),
    )


def _scaled_min_and_max(values: Sequence[int], scale: int) -> list[float]:
    return [min(values) / scale, max(values) / scale] if values else [0, 0]
