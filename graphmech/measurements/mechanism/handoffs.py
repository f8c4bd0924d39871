"""What hand-off maps say over many pairs: where edges are merged, and in which order they are read."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean, median_low
from typing import Any

import pandas
import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.measurements.significance import Uncertain
from graphmech.measurements.tally import Scalars, Table, defined, mean_of
from graphmech.patching.handoff import GROUPS, OTHER_EDGES, QUERY, REST_OF_EDGE, pair_effects
from graphmech.patching.pairs import Pair
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import removed
from graphmech.tasks import Task

HELD = 0.5
"""Positions hold the edit once patching them has this effect."""
MIN_PAIRS_PER_FIGURE = 10


def first_holding(effects: Float[Tensor, " depth"]) -> int | None:
    """The first layer, counted from 1, after which the effect reaches `HELD`."""
    layers = (effects[1:] >= HELD).nonzero()
    return 1 + int(layers[0]) if len(layers) else None


def rise_depth(effects: Float[Tensor, " depth"]) -> float:
    """The mean layer, weighted by how much the effect rises in each."""
    rises = effects.diff().clamp(min=0)
    return float((rises * torch.arange(1, len(effects))).sum() / rises.sum())


@dataclass(frozen=True)
class Handoff:
    """One followed pair."""

    pair: Pair
    by_group: Float[Tensor, "depth group"]
    by_token: Float[Tensor, "depth token"]
    """The edited edge's own tokens, and then its separator."""
    merge_layer: int | None
    merge_heads: Float[Tensor, " head"] | None
    """The effect of patching each head of the merge layer, on the rest of the edge."""

    @classmethod
    def of(cls, task: Task, pair: Pair, contrast: Contrast) -> "Handoff":
        groups, effects = pair_effects(task, pair, contrast)
        layer = None if pair.edit.end else first_holding(effects[:, REST_OF_EDGE])
        by_head = None
        if layer is not None:
            layers, heads, length, _ = contrast.first.mixed.shape
            sets = torch.zeros(heads, layers, heads + 1, length, dtype=torch.bool)
            sets[range(heads), layer - 1, range(heads)] = groups[REST_OF_EDGE]
            by_head = removed(contrast, sets)
        return cls(pair, effects[:, : len(GROUPS)], effects[:, len(GROUPS) :], layer, by_head)

    @property
    def merge_depth(self) -> float | None:
        return self.merge_layer and rise_depth(self.by_group[:, REST_OF_EDGE])

    @property
    def read_layer(self) -> int:
        layer = first_holding(self.by_group[:, QUERY])
        assert layer is not None  # after the last layer the query holds everything
        return layer


def usual_size(pairs: Iterable[Pair]) -> int | None:
    """The commonest size of the evidence above one, counting each step once."""
    steps = {id(pair.first): len(pair.evidence.edges) for pair in pairs}
    sizes = Counter(size for size in steps.values() if size > 1)
    return min(sizes, key=lambda size: (-sizes[size], size), default=None)


def _enough(values: Sequence[Any]) -> bool:
    return len(values) >= MIN_PAIRS_PER_FIGURE


def merge_figures(handoffs: Sequence[Handoff]) -> Scalars:
    edited = [handoff for handoff in handoffs if not handoff.pair.edit.end]
    merged = [one for one in edited if one.merge_layer]
    names = "merged merged/other_edges merge_layer merge_depth merge_agreement merge_onto_target"
    figures: Scalars = dict.fromkeys([*names.split(), "merge_head", "merge_head_effect"])
    figures["merge_pairs"] = len(edited)
    if _enough(edited):
        figures["merged"] = len(merged) / len(edited)
        elsewhere = (first_holding(handoff.by_group[:, OTHER_EDGES]) for handoff in edited)
        figures["merged/other_edges"] = mean_of(layer is not None for layer in elsewhere)
    if _enough(merged):
        layer = median_low(handoff.merge_layer or 0 for handoff in merged)
        there = [handoff for handoff in merged if handoff.merge_layer == layer]
        by_head = torch.stack([one.merge_heads for one in there if one.merge_heads is not None])
        width = merged[0].by_token.shape[1] // 2
        figures |= {
            "merge_layer": layer,
            "merge_depth": mean_of(handoff.merge_depth for handoff in merged),
            "merge_agreement": len(there) / len(merged),
            "merge_onto_target": mean_of(
                bool(one.by_token[layer, width:-1].max() > one.by_token[layer, -1]) for one in there
            ),
            "merge_head": 1 + int(by_head.mean(0).argmax()),
            "merge_head_effect": float(by_head.mean(0).max()),
        }
    return figures


def read_figures(task: Task, handoffs: Sequence[Handoff], size: int | None) -> Scalars:
    """Over steps with `size` evidence edges. A direction needs them to make a walk to the goal."""
    figures: Scalars = {"evidence_size": size}
    figures |= dict.fromkeys(("forward", "backward", "lead", "lead/low", "lead/high"))
    usual = [handoff for handoff in handoffs if len(handoff.pair.evidence.edges) == size]
    of_place = [[one for one in usual if one.pair.edit.place == n] for n in range(size or 0)]
    by_place = [[handoff.read_layer for handoff in some] for some in of_place]
    for place, layers in enumerate(by_place, start=1):
        layer = median_low(layers) if _enough(layers) else None
        figures[f"read_layer/{place}"] = layer
        figures[f"read_agreement/{place}"] = layer and layers.count(layer) / len(layers)
        figures[f"read_pairs/{place}"] = len(layers)
    has_both_ends = usual and _enough(by_place[0]) and _enough(by_place[-1])
    if has_both_ends and all(_is_walk(task, handoff.pair) for handoff in usual):
        orders = list(product(by_place[0], by_place[-1]))
        figures["forward"] = mean_of(first < last for first, last in orders)
        figures["backward"] = mean_of(first > last for first, last in orders)
        figures |= _lead(of_place[0], of_place[-1])
    return figures


def _lead(first_edge: Sequence[Handoff], last_edge: Sequence[Handoff]) -> Scalars:
    """How many layers sooner the query holds the first edge than the last, with a 95% interval.

    It sums the difference in effect over all layers but the last, after which both are 1.
    """

    def by_prompt(handoffs: Sequence[Handoff]) -> Uncertain:
        held = defaultdict(list)  # pairs made from one prompt are not independent
        for one in handoffs:
            held[one.pair.first.example.prompt].append(float(one.by_group[1:-1, QUERY].sum()))
        return Uncertain.of(pandas.Series(map(fmean, held.values())))

    lead = by_prompt(first_edge).less(by_prompt(last_edge))
    low, high = map(defined, lead.interval())
    return {"lead": lead.mean, "lead/low": low, "lead/high": high} if lead.seeds > 1 else {}


def _is_walk(task: Task, pair: Pair) -> bool:
    """Whether the evidence, in order, leads from the answer's last node to the query's."""
    example = pair.first.example
    here = task.layout.current_node(example.answer)
    for place in pair.evidence.edges:
        u, v = example.graph.edges[place]
        if here != u and (example.graph.directed or here != v):
            return False
        here = v if here == u else u
    return example.query.nodes[-1:] == (here,)


def describe(task: Task, pair: Pair) -> dict[str, Any]:
    """The columns that say which edge a pair edits."""
    query, place = pair.first.example.query, pair.edit.place
    names, size = task.evidence_names(query), len(pair.evidence.edges)
    name = f"{query.form} {names[place]}" if len(names) == size else f"edge {place + 1} of {size}"
    return {"evidence_size": size, "place": place + 1, "edge": name}


def handoff_table(handoffs: Sequence[Handoff]) -> Table:
    """The mean map of each kind of pair."""
    maps = defaultdict(list)
    for one in handoffs:
        edit = one.pair.edit
        maps[len(one.pair.evidence.edges), edit.place + 1, edit.end + 1].append(one.by_group)
    return [
        {"evidence_size": size, "place": place, "edited_node": end, "pairs": len(found)}
        | {"group": group, "layer": layer, "effect": effect}
        for (size, place, end), found in sorted(maps.items())
        for group, column in zip(GROUPS, torch.stack(found).mean(0).T.tolist(), strict=True)
        for layer, effect in enumerate(column)
    ]


def layer_table(task: Task, handoffs: Sequence[Handoff]) -> Table:
    """Histograms of the merge and read layers. An edge that is not merged has no layer."""
    counts = Counter(
        (*describe(task, handoff.pair).values(), event, layer or 0)
        for handoff in handoffs
        for event, layer in (("merge", handoff.merge_layer), ("read", handoff.read_layer))
        if event == "read" or not handoff.pair.edit.end
    )
    return [
        {"evidence_size": size, "place": place, "edge": edge}
        | {"event": event, "layer": layer or None, "pairs": pairs}
        for (size, place, edge, event, layer), pairs in sorted(counts.items())
    ]


def parts_table(task: Task, handoffs: Sequence[Handoff]) -> Table:
    """The paper's Start, End and Edge rows, for nodes of several tokens.

    For each token of the edge, take the share of its edits that one position holds. A row's value
    is the least such share among its tokens, at the position where that is highest.
    """
    if not (task.layout.parts[1:] and handoffs):
        return []
    tokens = list(product((0, 1), range(len(task.layout.parts))))
    held: dict[tuple[int, int], list[Tensor]] = {token: [] for token in tokens}
    for one in handoffs:
        held[one.pair.edit.end, one.pair.edit.part].append(one.by_token >= HELD)
    rows: Table = []
    for name, ends in (("start", (0,)), ("end", (1,)), ("edge", (0, 1))):
        groups = [held[token] for token in tokens if token[0] in ends]
        shares: Sequence[float | None] = [None] * len(handoffs[0].by_token)
        if all(map(_enough, groups)):
            by_token = torch.stack([torch.stack(group).double().mean(0) for group in groups])
            shares = by_token.amin(0).amax(1).tolist()
        rows += [
            {"row": name, "layer": layer, "share": share, "pairs": min(map(len, groups))}
            for layer, share in enumerate(shares)
        ]
    return rows
