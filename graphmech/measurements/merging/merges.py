"""Token merging: does a trace gather the edges that the answer rests on?

The paper gives no code for this, so the definitions are our reading; docs/metrics.md has them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.measurements.tally import Scalars, Table, Tally, ratio
from graphmech.models import Reasoner, Transcoder
from graphmech.tasks import Task
from graphmech.tasks.example import STEP_KINDS, Evidence, Example
from graphmech.tracing import AttributionGraph, Kind, Logit, attribute
from graphmech.tracing.pruning import cutoffs

ByNode = Float[Tensor, " node"]
RATIOS = [tenth / 10 for tenth in range(1, 10)]
HEADLINE_RATIO = 0.8
MIN_DRAW = 0.1
PARTS = ("endpoints", "start", "end", "edge")
"""What can be merged: the two endpoints; each endpoint's own tokens; all the edge's tokens."""


@dataclass(frozen=True)
class Merges:
    """What each feature of a graph draws on. It does not depend on which logit is traced."""

    features: Int[Tensor, " feature"]
    layers: Int[Tensor, " feature"]
    edges: Int[Tensor, " feature"]
    """The listed edge on which the feature sits, or 0 with all of `parts` false."""
    parts: Bool[Tensor, "part feature"]
    graph_nodes: Bool[Tensor, "feature graph_node"]
    """By the order of `example.graph.nodes`."""


def find_merges(task: Task, example: Example, graph: AttributionGraph) -> Merges:
    features = graph.nodes.where(Kind.FEATURE)
    sources = graph.token_sources()[features]
    length, width = sources.shape[1], len(task.layout.parts)
    edge_at = torch.full((length,), -1)
    own = torch.zeros(length, 2 * width, dtype=torch.long)
    for edge, span in enumerate(task.layout.spans(example)):
        edge_at[span.whole], own[span.whole] = edge, torch.tensor(span.source + span.target)
    positions = graph.nodes.position[features]
    drawn = sources.gather(1, own[positions]).view(-1, 2, width)
    whole = (drawn >= MIN_DRAW).all(2)
    parts = torch.stack([(drawn.sum(2) >= MIN_DRAW).all(1), whole[:, 0], whole[:, 1], whole.all(1)])

    named = [token.node for token in task.layout.tokens(example)[:length]]
    written = torch.tensor([-1 if node is None else node for node in named])
    mentions = (written[:, None] == torch.tensor(example.graph.nodes)).to(sources)
    layers, edges = graph.nodes.layer[features], edge_at[positions]
    drawn_on = sources @ mentions >= MIN_DRAW
    return Merges(features, layers, edges.clamp(min=0), parts & (edges >= 0), drawn_on)


class MergingTally(Tally):
    """Pools edges over traced steps. Each state's first axis is the kind of step."""

    totals: Tensor
    selected: Tensor
    by_layer: Tensor
    unpruned: Tensor

    def __init__(self, layers: int) -> None:
        kinds, ratios = len(STEP_KINDS), len(RATIOS)
        super().__init__(
            totals=(kinds, 3),  # traces, evidence edges, listed edges
            selected=(kinds, ratios, 2),  # evidence edges, all edges
            by_layer=(kinds, ratios, layers, len(PARTS) + 3),
            unpruned=(layers, 2),  # evidence edges, other edges
        )
        self.layers = layers

    def update(
        self, example: Example, merges: Merges, influence: ByNode, evidence: Evidence
    ) -> None:
        listed, kind = len(example.graph.edges), STEP_KINDS.index(evidence.kind)
        is_evidence = torch.zeros(listed, dtype=torch.bool)
        is_evidence[list(evidence.edges)] = True
        chosen = influence[merges.features] >= cutoffs(influence, RATIOS)[:, None]
        in_layer = merges.layers == torch.arange(self.layers)[:, None]

        def found(among: Bool[Tensor, "... feature"]) -> Bool[Tensor, "... layer edge"]:
            cells = torch.zeros(*among.shape[:-1], self.layers * listed)
            cells.index_add_(-1, merges.layers * listed + merges.edges, among.float())
            return cells.unflatten(-1, (self.layers, listed)) > 0

        parts = found(chosen[:, None] & merges.parts)  # [ratio, part, layer, edge]
        anywhere = parts[:, 0].any(1)
        lowest = parts[:, 0] & (parts[:, 0].cumsum(1) == 1)
        picked = (chosen[:, None] & in_layer).float()  # [ratio, layer, feature]
        involved = {node for edge in evidence.edges for node in example.graph.edges[edge]}
        columns = [example.graph.nodes.index(node) for node in involved]
        by_layer = [
            *parts[..., is_evidence].sum(-1).unbind(1),
            lowest[..., is_evidence].sum(-1),
            (picked @ merges.graph_nodes.float() > 0).sum(-1),
            picked @ merges.graph_nodes[:, columns].all(1).float() > 0,
        ]
        before = found(merges.parts[0])
        self.totals[kind] += torch.tensor([1, len(evidence.edges), listed])
        self.selected[kind] += torch.stack([anywhere[:, is_evidence].sum(1), anywhere.sum(1)], 1)
        self.by_layer[kind] += torch.stack(by_layer, -1)
        counts = [before[:, is_evidence].sum(1), before[:, ~is_evidence].sum(1)]
        self.unpruned += torch.stack(counts, 1)

    def _groups(self) -> dict[str, slice]:
        return {"all": slice(None)} | {kind: slice(n, n + 1) for n, kind in enumerate(STEP_KINDS)}

    def curve(self) -> Table:
        """S_E, precision and chance for each kind of step and each ratio."""
        rows = []
        for (steps, group), (place, rho) in product(self._groups().items(), enumerate(RATIOS)):
            traces, evidence, listed = self.totals[group].sum(0)
            hits, selected = self.selected[group, place].sum(0)
            row = {"steps": steps, "rho": rho, "se": ratio(hits, evidence)}
            row |= {"precision": ratio(hits, selected), "chance": ratio(selected, listed)}
            rows.append(row | {"traces": int(traces)})
        return rows

    def layer_table(self) -> Table:
        """Shares of the evidence edges by layer, and what else the selected features draw on."""
        traces, evidence, _ = self.totals.sum(0)
        rows = []
        for (place, rho), layer in product(enumerate(RATIOS), range(self.layers)):
            *shares, included, whole = self.by_layer[:, place, layer].sum(0)
            names = ("share", *PARTS[1:], "first_share")
            rows.append(
                {"rho": rho, "layer": layer + 1}
                | {name: ratio(share, evidence) for name, share in zip(names, shares, strict=True)}
                | {"nodes_included": ratio(included, traces), "all_nodes": ratio(whole, traces)}
            )
        return rows

    def unpruned_table(self) -> Table:
        """Merge rates with no selection at all. Needs fully expanded graphs."""
        _, evidence, listed = self.totals.sum(0)
        return [
            {"layer": n, "evidence": ratio(hits, evidence), "other": ratio(rest, listed - evidence)}
            for n, (hits, rest) in enumerate(self.unpruned, start=1)
        ]

    def compute(self) -> Scalars:
        figures: Scalars = {}
        for row in self.curve():
            if row["rho"] == HEADLINE_RATIO:
                suffix = "" if row["steps"] == "all" else f"/{row['steps']}"
                names = ("se", "precision", "chance", "traces")
                figures |= {f"merging/{name}{suffix}": row[name] for name in names}
        lowest = self.by_layer[:, RATIOS.index(HEADLINE_RATIO), :, len(PARTS)].sum(0)
        median = 1 + int((lowest.cumsum(0) < lowest.sum() / 2).sum())
        return figures | {"merging/merge_layer": median if lowest.any() else None}


def trace_merging(
    reasoner: Reasoner,
    transcoder: Transcoder,
    answered: Iterable[Example],
    traces: int | None = None,
    expand: float = 1.0,
    max_features: int | None = None,
) -> MergingTally:
    """Trace each token of right answers that rests on evidence, until `traces` are reached.

    Attention is causal, so one graph with a logit for each step serves a whole answer.
    """
    model, task, tally = reasoner.model, reasoner.task, MergingTally(transcoder.layers)
    for example in answered:
        if traces is not None and tally.totals[:, 0].sum() >= traces:
            break
        last_of_prompt = len(example.prompt) - 1
        logit_at = [Logit(last_of_prompt + n, token) for n, token in enumerate(example.answer)]
        steps = [(logit_at[n], step) for n, step in enumerate(task.evidence(example)) if step]
        if not steps:
            continue
        logits = [logit for logit, _ in steps]
        tokens = example.tokens[: logits[-1].position + 1]
        graph = attribute(model, transcoder, tokens, logits, max_features, expand).graph
        weights = torch.zeros(len(graph.nodes), len(steps))
        weights[graph.nodes.where(Kind.LOGIT), range(len(steps))] = 1
        merges = find_merges(task, example, graph)
        for influence, (_, evidence) in zip(graph.influence_on(weights).T, steps, strict=True):
            tally.update(example, merges, influence, evidence)
    return tally
