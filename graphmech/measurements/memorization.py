"""Structural memorization: after `<START> u`, does the model name u's neighbours in the world?

The world is the graph from which all prompts' edges are drawn. This prompt stops after the source node
u of its first edge, so only the weights can know which targets may follow. The logit lens reads a
prediction of the target from the residual stream after each layer.

The paper gives no code for this, so the definitions are our reading; docs/metrics.md has them.
"""

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy
import torch
from jaxtyping import Bool, Float
from scipy.stats import percentileofscore
from torch import Tensor

from graphmech.measurements import Findings, Measurement, Metric, Result, Subject
from graphmech.measurements.blocks import Block, Panel, Picture, Series, layer_names
from graphmech.measurements.reliance import READING_PANEL
from graphmech.measurements.tally import Table, defined, mean_of
from graphmech.models import Transcoder
from graphmech.models.gpt import GPT, Hooks, new_gpt
from graphmech.tasks import Task, Tokens
from graphmech.tracing import Kind, Logit, attribute

RECALLED_MASS = 0.95
"""The model "recalls" the smallest set of nodes that holds this share of its probability."""
MAX_SOURCES = 500
"""How many source nodes are tested after training."""
_TRACED_SOURCES = 20
"""How many of those are also traced, for the table of neighbours."""

# A batch of source nodes is kept within both limits. The second counts activations or logits.
_MAX_BATCH_SOURCES = 64
_MAX_BATCH_VALUES = 2**27

_CASES = ("memorization/nodes", "node")


class NeighbourScores(NamedTuple):
    """How well one prediction of the next node matches a source's true neighbours."""

    precision: float
    """The share of the recalled nodes that are neighbours."""
    recall: float
    """The share of the neighbours that are recalled."""
    auroc: float
    """The chance that a neighbour ranks above another node. It is NaN if all nodes are neighbours."""
    top_degree_recall: float
    """The share of the k neighbours that are among the k likeliest nodes."""
    chance: float
    """What a random ranking would get for `precision` and `top_degree_recall`."""
    recall_chance: float
    """What it would get for `recall`."""


_SCORE_NAMES = NeighbourScores._fields


class Memorization(Measurement):
    """Does it recall each node's neighbours in the world?"""

    title = "Structural memorization"
    needs = ("world",)
    figures = tuple(f"memorization/{name}" for name in _SCORE_NAMES)
    metrics = (
        Metric(
            "memorization/precision",
            "Neighbour precision",
            "the share of true neighbours among the nodes that the model expects after one node",
            cases=_CASES,
            controls={"chance": "memorization/chance"},
            compared=False,
        ),
        Metric(
            "memorization/recall",
            "Neighbour recall",
            "the share of neighbours expected",
            cases=_CASES,
            controls={"chance": "memorization/recall_chance"},
            compared=False,
        ),
        Metric(
            "memorization/top_degree_recall",
            "Top-degree recall",
            "the share of a node's k neighbours among the k nodes that the model expects most",
            cases=_CASES,
            controls={"chance": "memorization/chance"},
            curve=READING_PANEL,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        model, task = subject.model, subject.task
        if task.layout.edge_opening(0) is None:
            return Result({}, reason="prompts in this format do not open with an edge's source")
        sources = _sample_sources(task, MAX_SOURCES if subject.final else subject.count)
        by_layer = measure_memorization(model, task, sources)
        last_layer = by_layer[-1]
        figures = {f"memorization/{name}": last_layer[name] for name in _SCORE_NAMES}
        for row in by_layer:
            for name in _SCORE_NAMES:
                figures[f"memorization/{name}/layer_{row['layer']}"] = row[name]
        if not subject.final:
            return Result(figures)

        figures["memorization/nodes"] = len(sources)
        untrained = new_gpt(model.settings, len(task.vocab), subject.settings.origin.weights_seed)
        control = measure_memorization(untrained.to(model.device), task, sources)
        tables = {"memorization": by_layer, "memorization_untrained": control}
        if subject.transcoder is not None:
            traced_sources = sources[:_TRACED_SOURCES]
            tables["neighbours"] = neighbour_table(model, subject.transcoder, task, traced_sources)
        return Result(figures, tables)

    def describe(self, found: Findings) -> Iterator[Block]:
        yield (
            "The prompt is cut off after the source of its first edge. Each layer's output is then "
            "read as a prediction of the next node, and compared with that node's neighbours in the "
            f"world. The expected nodes hold {RECALLED_MASS} of the probability, so an untrained model "
            "has high recall too. AUROC is the chance that a neighbour ranks above another node."
        )
        trained, untrained = found.table("memorization"), found.table("memorization_untrained")
        layers = layer_names(len(trained) - 1)

        def panel(title: str, column: str, chance: Sequence[float]) -> Panel:
            series = [
                Series("Trained", layers, trained[column]),
                Series("Chance", layers, chance, "control"),
                Series("Untrained", layers, untrained[column]),
            ]
            return Panel(title, series, x_label="Read after")

        panels = [
            panel("Neighbour precision", "precision", trained["chance"]),
            panel("Neighbour recall", "recall", trained["recall_chance"]),
            panel("Top-degree recall", "top_degree_recall", trained["chance"]),
            panel("AUROC", "auroc", [0.5] * len(layers)),
        ]
        yield Picture("memorization", "Neighbour precision and recall by layer.", panels)


def _sample_sources(task: Task, count: int) -> list[int]:
    """Returns a sample of the nodes that have neighbours to recall. It is the same for every seed."""
    nodes = [node for node, neighbours in task.world.graph.successors.items() if neighbours]
    return random.Random("probes").sample(nodes, min(count, len(nodes)))


def measure_memorization(model: GPT, task: Task, sources: Sequence[int]) -> Table:
    """Returns a row for each layer, with the means of `NeighbourScores` over the source nodes.

    Layer 0 is the embedding.
    """
    scores = []
    for source, lens in _lens_of_each_source(model, task, sources):
        other_nodes = numpy.delete(numpy.arange(task.world.size), source)
        is_neighbour = numpy.isin(other_nodes, task.world.graph.successors[source])
        by_layer = lens.numpy()[:, other_nodes]
        scores.append([neighbour_scores(probabilities, is_neighbour) for probabilities in by_layer])

    table = []
    # The axes go from (source, layer, score) to (layer, score, source).
    for layer, layer_scores in enumerate(numpy.transpose(scores, (1, 2, 0))):
        row: dict[str, Any] = {"layer": layer}
        for name, values in zip(_SCORE_NAMES, layer_scores, strict=True):
            row[name] = mean_of(defined(value) for value in values)
        table.append(row)
    return table


def neighbour_scores(
    probabilities: Float[numpy.ndarray, " node"], is_neighbour: Bool[numpy.ndarray, " node"]
) -> NeighbourScores:
    """Scores one prediction of the next node. Both arrays leave out the source node itself."""
    node_count = len(is_neighbour)
    degree = int(is_neighbour.sum())

    # A node is recalled if the likelier ones do not yet hold `RECALLED_MASS`.
    descending = numpy.sort(probabilities)[::-1].astype(numpy.float64)
    mass_of_likelier_nodes = descending.cumsum() - descending
    recalled_count = numpy.count_nonzero(mass_of_likelier_nodes < RECALLED_MASS)

    # A neighbour's rank is the number of nodes that beat it, and the earlier node wins a tie.
    # The comparisons have a row for each neighbour and a column for each node.
    of_neighbours = probabilities[is_neighbour]
    is_likelier = probabilities > of_neighbours[:, None]
    is_tied = probabilities == of_neighbours[:, None]
    is_earlier = numpy.arange(node_count) < numpy.flatnonzero(is_neighbour)[:, None]
    ranks = (is_likelier | (is_tied & is_earlier)).sum(1)

    recalled_neighbours = (ranks < recalled_count).sum()
    percentiles = percentileofscore(probabilities[~is_neighbour], of_neighbours, "mean")
    return NeighbourScores(
        precision=recalled_neighbours / recalled_count,
        recall=recalled_neighbours / degree,
        auroc=percentiles.mean() / 100,
        top_degree_recall=(ranks < degree).sum() / degree,
        chance=degree / node_count,
        recall_chance=float(recalled_count / node_count),
    )


def neighbour_table(
    model: GPT, transcoder: Transcoder, task: Task, sources: Sequence[int]
) -> Table:
    """Returns a row for each true neighbour of each source, which says where the model recalls it.

    `first_layer` is the first at which it is among the k likeliest nodes, for a source of degree k.
    `layer_0`, `layer_1` and so on hold the direct attribution to its logit from the embeddings and
    from each layer's nodes of the attribution graph.
    """
    rows = []
    for source, lens in _lens_of_each_source(model, task, sources):
        neighbours = task.world.graph.successors[source]
        top_nodes = lens.argsort(dim=1, descending=True, stable=True)[:, : len(neighbours)]
        prompt = _prompt_for(task, source)
        logits = [Logit(len(prompt) - 1, task.layout.names[node][0]) for node in neighbours]
        graph = attribute(model, transcoder, prompt, logits).graph
        logit_nodes = graph.nodes.where(Kind.LOGIT).tolist()
        for neighbour, logit_node in zip(neighbours, logit_nodes, strict=True):
            layers_in_top = (top_nodes == neighbour).any(1).nonzero()[:, 0].tolist()
            row = {
                "node": task.node_text(source),
                "neighbour": task.node_text(neighbour),
                "first_layer": layers_in_top[0] if layers_in_top else None,
            }
            # The graph puts embeddings in layer -1, and the logits in a last layer of their own.
            sums = torch.bincount(graph.nodes.layer + 1, weights=graph.incoming(logit_node))
            for layer, attribution in enumerate(sums[:-1].tolist()):
                row[f"layer_{layer}"] = attribution
            rows.append(row)
    return rows


@torch.no_grad()
def node_lens(model: GPT, task: Task, sources: Sequence[int]) -> Float[Tensor, "layer source node"]:
    """Returns how likely each other node is to follow each source, by the logit lens at each layer.

    Layer 0 is the embedding. A node whose name has several tokens gets the product of their
    probabilities: for the name `a b`, that is p(a | prompt) times p(b | prompt a).
    """
    names = task.layout.names
    log_probabilities = torch.zeros(model.settings.depth + 1, len(sources), len(names))
    for token_index in range(len(names[0])):
        # Many names share the tokens before this one, so each distinct prefix is run only once.
        prefixes = list(dict.fromkeys(name[:token_index] for name in names))
        prompts = [_prompt_for(task, source) + prefix for source in sources for prefix in prefixes]
        by_prefix = _logit_lens(model, prompts).unflatten(1, (len(sources), len(prefixes)))

        # Each node takes the entry for its own prefix and its own next token.
        index_of_prefix = {prefix: index for index, prefix in enumerate(prefixes)}
        prefix_of_node = [index_of_prefix[name[:token_index]] for name in names]
        token_of_node = [name[token_index] for name in names]
        log_probabilities += by_prefix[:, :, prefix_of_node, token_of_node]

    for row, source in enumerate(sources):
        log_probabilities[:, row, source] = -torch.inf
    return log_probabilities.softmax(-1)


def _logit_lens(model: GPT, prompts: Sequence[Tokens]) -> Float[Tensor, "layer prompt vocab"]:
    """Returns the next token's log-probabilities, unembedded from the residual stream at each layer."""
    hooks = Hooks(keep=["residual"])
    model.hidden(torch.tensor(prompts, device=model.device), hooks=hooks)
    at_last_token = torch.stack([stream[:, -1] for stream in hooks.seen["residual"]])
    return model.unembed(model.ln_final(at_last_token)).log_softmax(-1).cpu()


def _lens_of_each_source(
    model: GPT, task: Task, sources: Sequence[int]
) -> Iterator[tuple[int, Float[Tensor, "layer node"]]]:
    """Yields each source with its part of `node_lens`, which is run in batches that fit in memory."""
    prefix_count = len({name[:-1] for name in task.layout.names})
    width = max(len(task.vocab), model.settings.d_model)
    values_per_source = (model.settings.depth + 1) * prefix_count * width
    batch_size = max(1, min(_MAX_BATCH_SOURCES, _MAX_BATCH_VALUES // values_per_source))
    for start in range(0, len(sources), batch_size):
        batch = sources[start : start + batch_size]
        yield from zip(batch, node_lens(model, task, batch).unbind(1), strict=True)


def _prompt_for(task: Task, source: int) -> Tokens:
    """Returns the prompt that stops after the source of its first edge, such as `<START> 4`."""
    return task.layout.edge_opening(source) or ()
