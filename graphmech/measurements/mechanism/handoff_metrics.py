"""What hand-off maps say over many pairs: where edges are merged, and in which order they are read.

An edge is merged when its other tokens come to hold its source, and read when the query comes to hold
it. `handoffs.py` defines both for one pair. A step's evidence is the listed edges that it rests on.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from statistics import fmean, median_low

import pandas
import torch

from graphmech.measurements.mechanism.handoffs import MIN_PAIRS, Handoff, first_holding
from graphmech.measurements.significance import NoisyValue
from graphmech.measurements.tally import Scalars, defined, mean_of
from graphmech.patching.handoff import OTHER_EDGES, QUERY
from graphmech.patching.pairs import Pair
from graphmech.tasks import Task

# These metrics are stored as null where there are too few pairs for them.
_MERGE_METRICS = (
    "merged",
    "merged/other_edges",
    "merge_layer",
    "merge_depth",
    "merge_agreement",
    "merge_onto_target",
    "merge_head",
    "merge_head_effect",
)
_DIRECTION_METRICS = ("forward", "backward", "lead", "lead/low", "lead/high")


def merge_metrics(handoffs: Sequence[Handoff]) -> Scalars:
    """Returns how often an edge's source is merged into the rest of it, and where that happens."""
    source_edits = [handoff for handoff in handoffs if handoff.edits_source]
    merged = [handoff for handoff in source_edits if handoff.merge_layer is not None]
    metrics: Scalars = dict.fromkeys(_MERGE_METRICS)
    metrics["merge_pairs"] = len(source_edits)
    if len(source_edits) >= MIN_PAIRS:
        metrics["merged"] = len(merged) / len(source_edits)
        # The control is how often edges outside the evidence come to hold the edit.
        metrics["merged/other_edges"] = mean_of(
            first_holding(handoff.by_group[:, OTHER_EDGES]) is not None for handoff in source_edits
        )
    if len(merged) >= MIN_PAIRS:
        metrics |= _where_edges_merge(merged)
    return metrics


def _where_edges_merge(merged: Sequence[Handoff]) -> Scalars:
    """Returns the median merge layer, and the token and the head that do most of its merging."""
    layer = median_low(handoff.merge_layer for handoff in merged if handoff.merge_layer is not None)
    in_layer = [handoff for handoff in merged if handoff.merge_layer == layer]
    head_effects = [handoff.merge_heads for handoff in in_layer if handoff.merge_heads is not None]
    mean_head_effects = torch.stack(head_effects).mean(0)
    return {
        "merge_layer": layer,
        "merge_depth": mean_of(handoff.merge_depth for handoff in merged),
        "merge_agreement": len(in_layer) / len(merged),
        "merge_onto_target": mean_of(_merges_onto_target(handoff, layer) for handoff in in_layer),
        "merge_head": 1 + int(mean_head_effects.argmax()),
        "merge_head_effect": float(mean_head_effects.max()),
    }


def _merges_onto_target(handoff: Handoff, layer: int) -> bool:
    """Tells whether, after that layer, a token of the target holds more than the separator does."""
    # The effects are at the source's tokens, then at as many of the target's, and last at the separator.
    effects = handoff.by_token[layer]
    tokens_per_node = len(effects) // 2
    at_target = effects[tokens_per_node:-1]
    at_separator = effects[-1]
    return bool(at_target.max() > at_separator)


def usual_evidence_size(pairs: Iterable[Pair]) -> int | None:
    """Returns the commonest number of evidence edges above one, or None if no step has so many."""
    # The pairs of one step share their `first` object, so this counts each step once.
    size_by_step = {id(pair.first): len(pair.evidence.edges) for pair in pairs}
    counts = Counter(size for size in size_by_step.values() if size > 1)
    return min(counts, key=lambda size: (-counts[size], size), default=None)


def read_layer_metrics(
    task: Task, handoffs: Sequence[Handoff], evidence_size: int | None
) -> Scalars:
    """Returns the layer in which each evidence edge is read, over the steps with so many edges.

    `read_layer/1` is for the first edge of the evidence, and so on. If those edges make a path to the
    goal, further metrics say from which end the model reads it.
    """
    metrics: Scalars = {"evidence_size": evidence_size}
    metrics |= dict.fromkeys(_DIRECTION_METRICS)
    if not evidence_size:
        return metrics

    of_size = [handoff for handoff in handoffs if len(handoff.pair.evidence.edges) == evidence_size]
    by_edited_edge: list[list[Handoff]] = [[] for _ in range(evidence_size)]
    for handoff in of_size:
        by_edited_edge[handoff.pair.edit.place].append(handoff)

    for edge_number, edits in enumerate(by_edited_edge, start=1):
        layers = [handoff.read_layer for handoff in edits]
        median, agreement = None, None
        if len(layers) >= MIN_PAIRS:
            median = median_low(layers)
            agreement = layers.count(median) / len(layers)
        metrics[f"read_layer/{edge_number}"] = median
        metrics[f"read_agreement/{edge_number}"] = agreement
        metrics[f"read_pairs/{edge_number}"] = len(layers)

    first_edge, last_edge = by_edited_edge[0], by_edited_edge[-1]
    has_both_ends = len(first_edge) >= MIN_PAIRS and len(last_edge) >= MIN_PAIRS
    if has_both_ends and all(_evidence_leads_to_goal(task, handoff.pair) for handoff in of_size):
        metrics |= _direction(first_edge, last_edge)
        metrics |= _lead(first_edge, last_edge)
    return metrics


def _evidence_leads_to_goal(task: Task, pair: Pair) -> bool:
    """Tells whether the evidence, in order, leads from the answer's last node to the query's last."""
    example = pair.first.example
    node = task.layout.current_node(example.answer)
    for edge_index in pair.evidence.edges:
        source, target = example.graph.edges[edge_index]
        if node == source:
            node = target
        elif node == target and not example.graph.directed:
            node = source
        else:
            return False
    return example.query.nodes[-1:] == (node,)  # a query may have no nodes


def _direction(first_edge: Sequence[Handoff], last_edge: Sequence[Handoff]) -> Scalars:
    """Returns how often a path's first edge is read before its last ("forward"), and how often after.

    Every pair that edits a first edge is compared with every pair that edits a last one.
    """
    first_layers = [handoff.read_layer for handoff in first_edge]
    last_layers = [handoff.read_layer for handoff in last_edge]
    comparisons = list(product(first_layers, last_layers))
    return {
        "forward": mean_of(first < last for first, last in comparisons),
        "backward": mean_of(first > last for first, last in comparisons),
    }


def _lead(first_edge: Sequence[Handoff], last_edge: Sequence[Handoff]) -> Scalars:
    """Returns how many layers sooner the query holds the first edge than the last, with a 95% interval.

    An edit's effect at the query rises from 0 to 1 over the layers. So the area under that curve is the
    number of layers for which the query holds the edit, and the lead is the difference of two such areas.
    Unlike the read layers, this sees a head start that stays below the threshold for holding an edit.
    """
    lead = _layers_held_by_query(first_edge).less(_layers_held_by_query(last_edge))
    prompt_count = lead.seeds  # a `NoisyValue` calls its independent samples seeds
    if prompt_count <= 1:
        return {}
    low, high = lead.interval()
    return {"lead": lead.mean, "lead/low": defined(low), "lead/high": defined(high)}


def _layers_held_by_query(handoffs: Sequence[Handoff]) -> NoisyValue:
    """Returns the mean and standard error of the effect at the query, summed over layers.

    The last layer is left out, since the effect after it is always 1.
    """
    by_prompt = defaultdict(list)  # pairs made from one prompt are not independent
    for handoff in handoffs:
        summed_effect = float(handoff.by_group[1:-1, QUERY].sum())
        by_prompt[handoff.pair.first.example.prompt].append(summed_effect)
    return NoisyValue.of(pandas.Series([fmean(sums) for sums in by_prompt.values()]))
