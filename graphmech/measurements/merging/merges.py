"""Finds the edges that the features of an attribution graph merge, and counts them over many traces.

`trace_merging` traces each answer, `find_merges` works out what each feature merges, and a
`MergingTally` counts that. The package's docstring defines the terms. The paper gives no code for
this measure, so those definitions are our reading of it, and docs/metrics.md has them in full.

Two graphs meet here. `trace` is always the attribution graph, and `example.graph` is the one that the
prompt lists. A feature *draws on* some tokens if it gets `MIN_ATTRIBUTION` from their embeddings.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.measurements.tally import Scalars, Table, Tally, ratio
from graphmech.models import Reasoner, Transcoder
from graphmech.tasks import Task
from graphmech.tasks.example import STEP_KINDS, Evidence, Example
from graphmech.tracing import AttributionGraph, Kind, Logit, attribute
from graphmech.tracing.pruning import cutoffs

RATIOS = [tenth / 10 for tenth in range(1, 10)]
"""The selection ratios ρ at which edges are counted."""
HEADLINE_RATIO = 0.8
MIN_ATTRIBUTION = 0.1
"""As a share of all that a feature gets from the embeddings."""

_PARTS = ("endpoints", "start", "end", "edge")
"""The parts of its edge that a feature can merge, in the order of a tensor's `part` axis.

S_E counts "endpoints", for which the feature draws on the source and on the target. The others are for
nodes of several tokens: it draws on each token of the source, of the target, or of the whole edge.
"""
_ENDPOINTS = _PARTS.index("endpoints")
_NO_EDGE = -1
_NO_NODE = -1


@dataclass(frozen=True)
class Merges:
    """What each feature of a trace draws on. It does not depend on which logit is traced."""

    features: Int[Tensor, " feature"]
    """Each feature's index among the nodes of the trace."""
    layers: Int[Tensor, " feature"]
    edges: Int[Tensor, " feature"]
    """The listed edge on whose tokens the feature sits. If there is none, it is 0 and merges nothing."""
    merges_part: Bool[Tensor, "part feature"]
    draws_on_node: Bool[Tensor, "feature example_node"]
    """The columns are in the order of `example.graph.nodes`."""


def find_merges(task: Task, example: Example, trace: AttributionGraph) -> Merges:
    """Returns which parts of its own edge each feature merges, and which nodes it draws on."""
    features = trace.nodes.where(Kind.FEATURE)
    feature_positions = trace.nodes.position[features]
    attribution = trace.token_sources()[features]  # [feature, pos], and each row sums to 1

    edge_at, endpoint_positions_at = _edge_at_each_position(task, example, attribution.shape[1])
    edges = edge_at[feature_positions]
    from_endpoints = attribution.gather(1, endpoint_positions_at[feature_positions])
    merges_part = _merged_parts(from_endpoints.view(-1, 2, len(task.layout.parts)))
    return Merges(
        features=features,
        layers=trace.nodes.layer[features],
        edges=edges.clamp(min=0),
        merges_part=merges_part & (edges != _NO_EDGE),
        draws_on_node=_attribution_by_node(task, example, attribution) >= MIN_ATTRIBUTION,
    )


def _edge_at_each_position(
    task: Task, example: Example, length: int
) -> tuple[Int[Tensor, " pos"], Int[Tensor, "pos endpoint_token"]]:
    """Returns the listed edge that each position belongs to, and the positions of that edge's nodes.

    In `<START> 4 5 | 5 7 S`, the positions 4 to 6 belong to edge 1, whose nodes are at `[4, 5]`.
    """
    edge_at = torch.full((length,), _NO_EDGE)
    endpoint_positions_at = torch.zeros(length, 2 * len(task.layout.parts), dtype=torch.long)
    for edge, span in enumerate(task.layout.spans(example)):
        edge_at[span.whole] = edge
        endpoint_positions_at[span.whole] = torch.tensor(span.source + span.target)
    return edge_at, endpoint_positions_at


def _merged_parts(
    attribution: Float[Tensor, "feature endpoint token"],
) -> Bool[Tensor, "part feature"]:
    """Returns which `_PARTS` each feature merges, from what it gets from the tokens of its own edge."""
    draws_on_endpoint = attribution.sum(2) >= MIN_ATTRIBUTION
    draws_on_each_token = (attribution >= MIN_ATTRIBUTION).all(2)
    whole_source, whole_target = draws_on_each_token.unbind(1)
    whole_edge = whole_source & whole_target
    return torch.stack([draws_on_endpoint.all(1), whole_source, whole_target, whole_edge])


def _attribution_by_node(
    task: Task, example: Example, attribution: Float[Tensor, "feature pos"]
) -> Float[Tensor, "feature example_node"]:
    """Returns what each feature gets from each of the example's nodes, summed over all its mentions."""
    tokens = task.layout.tokens(example)[: attribution.shape[1]]
    node_at = torch.tensor([_NO_NODE if token.node is None else token.node for token in tokens])
    is_mention = node_at[:, None] == torch.tensor(example.graph.nodes)  # [pos, example_node]
    return attribution @ is_mention.to(attribution)


class MergingTally(Tally):
    """Counts merged and selected edges over many traced steps. `kind` is the kind of step."""

    traces: Float[Tensor, " kind"]
    evidence_edges: Float[Tensor, " kind"]
    listed_edges: Float[Tensor, " kind"]
    selected_evidence: Float[Tensor, "kind ratio"]
    selected_listed: Float[Tensor, "kind ratio"]

    evidence_by_part: Float[Tensor, "ratio part layer"]
    """The evidence edges of which a selected feature of this layer merges this part."""
    evidence_by_lowest_layer: Float[Tensor, "ratio layer"]
    """The evidence edges that are selected in this layer, and in no lower one."""
    nodes_included: Float[Tensor, "ratio layer"]
    """The example's nodes that some selected feature draws on."""
    traces_with_all_nodes: Float[Tensor, "ratio layer"]
    """The traces in which one selected feature draws on every node of the evidence."""

    unpruned_evidence: Float[Tensor, " layer"]
    """The evidence edges that any feature merges, whether or not it is selected."""
    unpruned_others: Float[Tensor, " layer"]
    """The same for the other listed edges."""

    def __init__(self, layers: int) -> None:
        kinds, ratios = len(STEP_KINDS), len(RATIOS)
        super().__init__(
            traces=(kinds,),
            evidence_edges=(kinds,),
            listed_edges=(kinds,),
            selected_evidence=(kinds, ratios),
            selected_listed=(kinds, ratios),
            evidence_by_part=(ratios, len(_PARTS), layers),
            evidence_by_lowest_layer=(ratios, layers),
            nodes_included=(ratios, layers),
            traces_with_all_nodes=(ratios, layers),
            unpruned_evidence=(layers,),
            unpruned_others=(layers,),
        )
        self.layers = layers

    def update(
        self,
        example: Example,
        merges: Merges,
        influence: Float[Tensor, " trace_node"],
        evidence: Evidence,
    ) -> None:
        """Counts one step, given the influence of each node of the trace on that step's logit."""
        is_selected = influence[merges.features] >= cutoffs(influence, RATIOS)[:, None]
        self._count_edges(example, merges, is_selected, evidence)
        self._count_nodes(example, merges, is_selected, evidence)

    def _count_edges(
        self,
        example: Example,
        merges: Merges,
        is_selected: Bool[Tensor, "ratio feature"],
        evidence: Evidence,
    ) -> None:
        edge_count = len(example.graph.edges)
        is_evidence = torch.zeros(edge_count, dtype=torch.bool)
        is_evidence[list(evidence.edges)] = True

        # The axes are [ratio, part, layer, edge], and then the same without `part` and `layer`.
        by_part = self._edges_of(is_selected[:, None] & merges.merges_part, merges, edge_count)
        in_layer = by_part[:, _ENDPOINTS]
        in_any_layer = in_layer.any(1)
        in_lowest_layer = in_layer & (in_layer.cumsum(1) == 1)

        kind = STEP_KINDS.index(evidence.kind)
        self.traces[kind] += 1
        self.evidence_edges[kind] += len(evidence.edges)
        self.listed_edges[kind] += edge_count
        self.selected_evidence[kind] += in_any_layer[:, is_evidence].sum(-1)
        self.selected_listed[kind] += in_any_layer.sum(-1)
        self.evidence_by_part += by_part[..., is_evidence].sum(-1)
        self.evidence_by_lowest_layer += in_lowest_layer[..., is_evidence].sum(-1)

        unpruned = self._edges_of(merges.merges_part[_ENDPOINTS], merges, edge_count)
        self.unpruned_evidence += unpruned[:, is_evidence].sum(-1)
        self.unpruned_others += unpruned[:, ~is_evidence].sum(-1)

    def _edges_of(
        self, is_marked: Bool[Tensor, "... feature"], merges: Merges, edge_count: int
    ) -> Bool[Tensor, "... layer edge"]:
        """Returns, for each layer and listed edge, whether some marked feature sits there."""
        # `index_add_` scatters along one axis, so layers and edges share that axis until the end.
        cell_of_feature = merges.layers * edge_count + merges.edges
        counts = torch.zeros(*is_marked.shape[:-1], self.layers * edge_count)
        counts.index_add_(-1, cell_of_feature, is_marked.float())
        return counts.unflatten(-1, (self.layers, edge_count)) > 0

    def _count_nodes(
        self,
        example: Example,
        merges: Merges,
        is_selected: Bool[Tensor, "ratio feature"],
        evidence: Evidence,
    ) -> None:
        graph = example.graph
        evidence_nodes = {node for edge in evidence.edges for node in graph.edges[edge]}
        evidence_columns = [graph.nodes.index(node) for node in evidence_nodes]
        draws_on_all = merges.draws_on_node[:, evidence_columns].all(1)

        # A product with this [ratio, layer, feature] mask counts each layer's selected features.
        is_in_layer = merges.layers == torch.arange(self.layers)[:, None]
        selected = (is_selected[:, None] & is_in_layer).float()
        is_node_included = selected @ merges.draws_on_node.float() > 0
        self.nodes_included += is_node_included.sum(-1)
        self.traces_with_all_nodes += selected @ draws_on_all.float() > 0

    def curve(self) -> Table:
        """Returns S_E, precision and chance at each ratio, for all steps and for each kind of step."""
        kinds_by_name = {"all": list(range(len(STEP_KINDS)))}
        for index, kind in enumerate(STEP_KINDS):
            kinds_by_name[kind] = [index]

        rows = []
        for name, kinds in kinds_by_name.items():
            for ratio_index, rho in enumerate(RATIOS):
                selected_evidence = self.selected_evidence[kinds, ratio_index].sum()
                selected_listed = self.selected_listed[kinds, ratio_index].sum()
                rows.append(
                    {
                        "steps": name,
                        "rho": rho,
                        "se": ratio(selected_evidence, self.evidence_edges[kinds].sum()),
                        "precision": ratio(selected_evidence, selected_listed),
                        "chance": ratio(selected_listed, self.listed_edges[kinds].sum()),
                        "traces": int(self.traces[kinds].sum()),
                    }
                )
        return rows

    def layer_table(self) -> Table:
        """Returns, by ratio and layer, the share of evidence that is merged and the nodes drawn on."""
        traces = self.traces.sum()
        evidence = self.evidence_edges.sum()
        rows = []
        for ratio_index, rho in enumerate(RATIOS):
            for layer in range(self.layers):
                endpoints, start, end, edge = self.evidence_by_part[ratio_index, :, layer]
                cell = (ratio_index, layer)
                rows.append(
                    {
                        "rho": rho,
                        "layer": layer + 1,
                        "share": ratio(endpoints, evidence),
                        "start": ratio(start, evidence),
                        "end": ratio(end, evidence),
                        "edge": ratio(edge, evidence),
                        "first_share": ratio(self.evidence_by_lowest_layer[cell], evidence),
                        "nodes_included": ratio(self.nodes_included[cell], traces),
                        "all_nodes": ratio(self.traces_with_all_nodes[cell], traces),
                    }
                )
        return rows

    def unpruned_table(self) -> Table:
        """Returns each layer's merge rates with no selection at all. It needs fully expanded traces."""
        evidence = self.evidence_edges.sum()
        others = self.listed_edges.sum() - evidence
        return [
            {
                "layer": layer + 1,
                "evidence": ratio(self.unpruned_evidence[layer], evidence),
                "other": ratio(self.unpruned_others[layer], others),
            }
            for layer in range(self.layers)
        ]

    def compute(self) -> Scalars:
        """Returns the `merging/*` metrics, which are those at `HEADLINE_RATIO`."""
        metrics: Scalars = {}
        for row in self.curve():
            if row["rho"] == HEADLINE_RATIO:
                suffix = "" if row["steps"] == "all" else f"/{row['steps']}"
                for name in ("se", "precision", "chance", "traces"):
                    metrics[f"merging/{name}{suffix}"] = row[name]
        edges_by_layer = self.evidence_by_lowest_layer[RATIOS.index(HEADLINE_RATIO)]
        metrics["merging/merge_layer"] = _median_layer(edges_by_layer)
        return metrics


def _median_layer(counts: Float[Tensor, " layer"]) -> int | None:
    """Returns the lower median of a histogram over layers, counted from 1, or None if it is empty."""
    if not counts.any():
        return None
    is_below_median = counts.cumsum(0) < counts.sum() / 2
    return 1 + int(is_below_median.sum())


def trace_merging(
    reasoner: Reasoner,
    transcoder: Transcoder,
    answered: Iterable[Example],
    traces: int | None = None,
    expand: float = 1.0,
    max_features: int | None = None,
) -> MergingTally:
    """Traces each token of these right answers that rests on evidence, and returns the counts.

    It stops after the answer that brings the number of traced tokens to `traces`.
    """
    task = reasoner.task
    tally = MergingTally(transcoder.layers)
    for example in answered:
        if traces is not None and tally.traces.sum() >= traces:
            break
        logits, evidence_by_step = _steps_with_evidence(task, example)
        if not logits:
            continue
        # Attention is causal, so one trace with a logit for each step serves a whole answer.
        tokens = example.tokens[: logits[-1].position + 1]
        trace = attribute(reasoner.model, transcoder, tokens, logits, max_features, expand).graph
        merges = find_merges(task, example, trace)
        influences = _influence_on_each_logit(trace)
        for influence, evidence in zip(influences, evidence_by_step, strict=True):
            tally.update(example, merges, influence, evidence)
    return tally


def _steps_with_evidence(task: Task, example: Example) -> tuple[list[Logit], list[Evidence]]:
    """Returns the logit of each answer token that rests on evidence, and the evidence of each."""
    logits = []
    evidence_by_step = []
    for index, evidence in enumerate(task.evidence(example)):
        if evidence:
            position = len(example.prompt) + index - 1  # a token is predicted one position earlier
            logits.append(Logit(position, example.answer[index]))
            evidence_by_step.append(evidence)
    return logits, evidence_by_step


def _influence_on_each_logit(trace: AttributionGraph) -> Float[Tensor, "logit trace_node"]:
    logit_nodes = trace.nodes.where(Kind.LOGIT)
    one_hot = torch.zeros(len(trace.nodes), len(logit_nodes))
    one_hot[logit_nodes, range(len(logit_nodes))] = 1
    return trace.influence_on(one_hot).T
