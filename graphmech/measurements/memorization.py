"""Structural memorization: after `<START> u`, does the model name u's neighbours in the world?

The paper gives no code for this, so the definitions are our reading; docs/metrics.md has them.
"""

import random
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from scipy.stats import percentileofscore
from torch import Tensor

from graphmech.measurements import Findings, Measurement, Metric, Result, Subject
from graphmech.measurements.blocks import Block, Panel, Picture, Series, layer_names
from graphmech.measurements.reliance import READING
from graphmech.measurements.tally import Table, defined, mean_of
from graphmech.models import Transcoder
from graphmech.models.gpt import GPT, Hooks, new_gpt
from graphmech.tasks import Task, Tokens
from graphmech.tracing import Kind, Logit, attribute

RECALLED_MASS = 0.95
PROBES, _NEIGHBOUR_PROBES = 500, 20
COLUMNS = ("precision", "recall", "auroc", "top_degree_recall", "chance", "recall_chance")
_MAX_LENS_VALUES = 2**27


def _metric(name: str, label: str, meaning: str, chance: str, curve: str = "") -> Metric:
    cases, controls = ("memorization/nodes", "node"), {"chance": f"memorization/{chance}"}
    name = f"memorization/{name}"
    return Metric(name, label, meaning, cases, controls, compared=bool(curve), curve=curve)


class Memorization(Measurement):
    """Does it recall each node's neighbours in the world?"""

    title = "Structural memorization"
    needs = ("world",)
    figures = tuple(f"memorization/{name}" for name in COLUMNS)
    metrics = (
        _metric(
            "precision",
            "Neighbour precision",
            "the share of true neighbours among the nodes that the model expects after one node",
            "chance",
        ),
        _metric("recall", "Neighbour recall", "the share of neighbours expected", "recall_chance"),
        _metric(
            "top_degree_recall",
            "Top-degree recall",
            "the share of a node's k neighbours among the k nodes that the model expects most",
            "chance",
            READING,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        model, task = subject.model, subject.task
        if task.layout.edge_opening(0) is None:
            return Result({}, reason="prompts in this format do not open with an edge's source")
        probes = probe_nodes(task, subject.if_final(PROBES) or subject.count)
        table = measure_memorization(model, task, probes)
        figures = {f"memorization/{name}": table[-1][name] for name in COLUMNS}
        for row in table:
            figures |= {f"memorization/{name}/layer_{row['layer']}": row[name] for name in COLUMNS}
        if not subject.final:
            return Result(figures)
        untrained = new_gpt(model.settings, len(task.vocab), subject.settings.origin.weights_seed)
        control = measure_memorization(untrained.to(model.device), task, probes)
        tables = {"memorization": table, "memorization_untrained": control}
        if subject.transcoder is not None:
            few = probes[:_NEIGHBOUR_PROBES]
            tables["neighbours"] = neighbour_table(model, subject.features, task, few)
        return Result(figures | {"memorization/nodes": len(probes)}, tables)

    def describe(self, found: Findings) -> Iterator[Block]:
        yield (
            "The prompt is cut off after the source of its first edge. Each layer's output is then "
            "read as a prediction of the next node, and compared with that node's neighbours in the "
            f"world. The expected nodes hold {RECALLED_MASS} of the probability, so an untrained model "
            "has high recall too. AUROC is the chance that a neighbour ranks above another node."
        )
        trained, untrained = found.table("memorization"), found.table("memorization_untrained")
        layers, panels = layer_names(len(trained) - 1), []
        for column, title, chance in (
            ("precision", "Neighbour precision", trained.chance),
            ("recall", "Neighbour recall", trained.recall_chance),
            ("top_degree_recall", "Top-degree recall", trained.chance),
            ("auroc", "AUROC", [0.5] * len(trained)),
        ):
            series = [
                Series("Trained", layers, trained[column]),
                Series("Chance", layers, chance, "control"),
                Series("Untrained", layers, untrained[column]),
            ]
            panels.append(Panel(title, series, "Read after"))
        yield Picture("memorization", "Neighbour precision and recall by layer.", panels)


def _opening(task: Task, probe: int) -> Tokens:
    return task.layout.edge_opening(probe) or ()


@torch.no_grad()
def node_lens(model: GPT, task: Task, probes: Sequence[int]) -> Float[Tensor, "depth probe node"]:
    """At the embedding and after each layer, how likely each other node is to follow each probe.

    A node of several tokens gets the product of their probabilities.
    """
    names = task.layout.names
    scores = torch.zeros(model.settings.depth + 1, len(probes), len(names))
    for part in range(len(names[0])):
        stems: dict[Tokens, int] = {}
        stem_of = [stems.setdefault(name[:part], len(stems)) for name in names]
        prompts = [_opening(task, probe) + stem for probe in probes for stem in stems]
        hooks = Hooks(keep=["residual"])
        model.hidden(torch.tensor(prompts, device=model.device), hooks=hooks)
        last = torch.stack([stream[:, -1] for stream in hooks.seen["residual"]])
        logits = model.unembed(model.ln_final(last))
        logs = logits.log_softmax(-1).unflatten(1, (len(probes), -1)).cpu()
        scores += logs[:, :, stem_of, [name[part] for name in names]]
    scores[:, range(len(probes)), list(probes)] = -torch.inf
    return scores.softmax(-1)


def neighbour_scores(
    probabilities: Float[np.ndarray, " node"], neighbours: Bool[np.ndarray, " node"]
) -> list[float]:
    """`COLUMNS` for one probe, over the nodes other than itself. The node that comes first wins a tie."""
    others, degree = len(neighbours), int(neighbours.sum())
    falling = np.sort(probabilities)[::-1].astype(np.float64)
    recalled = np.count_nonzero(falling.cumsum() - falling < RECALLED_MASS)
    own = probabilities[neighbours, None]
    is_earlier = np.arange(others) < neighbours.nonzero()[0][:, None]
    ranks = ((probabilities > own) | ((probabilities == own) & is_earlier)).sum(1)
    found, top = (ranks < recalled).sum(), (ranks < degree).sum()
    auroc = percentileofscore(probabilities[~neighbours], own[:, 0], "mean").mean() / 100
    chances = [degree / others, recalled / others]
    return [found / recalled, found / degree, auroc, top / degree, *chances]


def probe_nodes(task: Task, count: int) -> list[int]:
    """A fixed sample of the nodes that have neighbours to recall."""
    nodes = [node for node, after in task.world.graph.successors.items() if after]
    return random.Random("probes").sample(nodes, min(count, len(nodes)))


def _lenses(model: GPT, task: Task, probes: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    stems = len({name[:-1] for name in task.layout.names})
    per_probe = (model.settings.depth + 1) * stems * max(len(task.vocab), model.settings.d_model)
    size = max(1, min(64, _MAX_LENS_VALUES // per_probe))
    for first in range(0, len(probes), size):
        batch = probes[first : first + size]
        yield from zip(batch, node_lens(model, task, batch).unbind(1), strict=True)


def measure_memorization(model: GPT, task: Task, probes: Sequence[int]) -> Table:
    """Means over probes, by layer, where 0 is the embedding. A probe that all nodes follow has no AUROC."""
    scores = []
    for probe, lens in _lenses(model, task, probes):
        others = np.delete(np.arange(task.world.size), probe)
        neighbours = np.isin(others, task.world.graph.successors[probe])
        by_depth = lens.numpy()[:, others]
        scores.append([neighbour_scores(at_depth, neighbours) for at_depth in by_depth])
    return [
        {"layer": layer}
        | {name: mean_of(map(defined, row)) for name, row in zip(COLUMNS, rows, strict=True)}
        for layer, rows in enumerate(np.transpose(scores, (1, 2, 0)))
    ]


def neighbour_table(model: GPT, transcoder: Transcoder, task: Task, probes: Sequence[int]) -> Table:
    """For each true neighbour: the first layer that ranks it, and each layer's edges to its logit."""
    rows = []
    for probe, lens in _lenses(model, task, probes):
        neighbours = task.world.graph.successors[probe]
        likeliest = lens.argsort(dim=1, descending=True, stable=True)[:, : len(neighbours)]
        tokens = _opening(task, probe)
        logits = [Logit(len(tokens) - 1, task.layout.names[node][0]) for node in neighbours]
        graph = attribute(model, transcoder, tokens, logits).graph
        for node, logit in zip(neighbours, graph.nodes.where(Kind.LOGIT).tolist(), strict=True):
            ranked_at = (likeliest == node).any(1).nonzero()[:, 0].tolist()
            by_layer = torch.bincount(graph.nodes.layer + 1, graph.incoming(logit))[:-1]
            row = {"node": task.node_text(probe), "neighbour": task.node_text(node)}
            edges = {f"layer_{layer}": value for layer, value in enumerate(by_layer.tolist())}
            rows.append({**row, "first_layer": ranked_at[0] if ranked_at else None, **edges})
    return rows
