"""The hand-off maps of many pairs, as the tables that a run stores. `handoffs.py` defines the terms.

Tables count from 1. Their column `place` says which edge of a step's evidence a pair edits, and
`evidence_size` how many edges that evidence has.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from jaxtyping import Bool
from torch import Tensor

from graphmech.measurements.mechanism.handoffs import (
    HOLDING_THRESHOLD,
    MIN_PAIRS,
    SOURCE,
    TARGET,
    Handoff,
)
from graphmech.measurements.tally import Table
from graphmech.patching.handoff import GROUPS
from graphmech.patching.pairs import Pair
from graphmech.tasks import Task

_NOT_MERGED = 0
"""Stands for the layer of an edge that is never merged, so that layers can be sorted."""
_NODES_OF_ROW = {"start": (SOURCE,), "end": (TARGET,), "edge": (SOURCE, TARGET)}
"""The rows of `parts_table`, and the nodes of the edge whose tokens each is about."""


class _EditedEdge(NamedTuple):
    """The columns that say which edge a pair edits."""

    evidence_size: int
    place: int
    edge: str
    """Its name, such as "edge 1 of 3", or "T a→b" in a pattern."""


def handoff_table(handoffs: Sequence[Handoff]) -> Table:
    """Returns the mean map for each edited edge and node, with a row for each cell of that map."""
    maps_by_edit = defaultdict(list)
    for handoff in handoffs:
        pair = handoff.pair
        maps_by_edit[len(pair.evidence.edges), pair.edit.place, pair.edit.end].append(
            handoff.by_group
        )

    rows = []
    for (evidence_size, place, end), maps in sorted(maps_by_edit.items()):
        edit_columns = {
            "evidence_size": evidence_size,
            "place": place + 1,
            "edited_node": end + 1,
            "pairs": len(maps),
        }
        mean_map = torch.stack(maps).mean(0)
        for group, effects in zip(GROUPS, mean_map.T.tolist(), strict=True):
            for layer, effect in enumerate(effects):
                rows.append({**edit_columns, "group": group, "layer": layer, "effect": effect})
    return rows


def layer_table(task: Task, handoffs: Sequence[Handoff]) -> Table:
    """Returns histograms of the merge and read layers. An edge that is not merged has no layer."""
    counts: Counter[tuple[_EditedEdge, str, int]] = Counter()
    for handoff in handoffs:
        edge = _edited_edge(task, handoff.pair)
        counts[edge, "read", handoff.read_layer] += 1
        if handoff.edits_source:
            counts[edge, "merge", handoff.merge_layer or _NOT_MERGED] += 1
    return [
        {
            **edge._asdict(),
            "event": event,
            "layer": None if layer == _NOT_MERGED else layer,
            "pairs": count,
        }
        for (edge, event, layer), count in sorted(counts.items())
    ]


def _edited_edge(task: Task, pair: Pair) -> _EditedEdge:
    query = pair.first.example.query
    place = pair.edit.place
    evidence_size = len(pair.evidence.edges)
    names = task.evidence_names(query)
    if len(names) == evidence_size:
        name = f"{query.form} {names[place]}"
    else:
        name = f"edge {place + 1} of {evidence_size}"
    return _EditedEdge(evidence_size, place + 1, name)


def parts_table(task: Task, handoffs: Sequence[Handoff]) -> Table:
    """Returns, by layer, how far the tokens of an edge have come together at one position.

    This is for nodes of several tokens, as in the edge `1 A 2 B`. As in Dai et al. (2025), the row
    "start" is about the source's tokens, "end" about the target's, and "edge" about all of them.
    """
    tokens_per_node = len(task.layout.parts)
    if tokens_per_node == 1 or not handoffs:
        return []
    # A pair edits one token, which is named by its node (`SOURCE` or `TARGET`) and its index in that
    # node. The pair's mask marks the depths and positions that hold the edit.
    masks_by_token = defaultdict(list)
    for handoff in handoffs:
        node, token_index = handoff.pair.edit.end, handoff.pair.edit.part
        masks_by_token[node, token_index].append(handoff.by_token >= HOLDING_THRESHOLD)

    rows: Table = []
    for name, nodes in _NODES_OF_ROW.items():
        tokens = product(nodes, range(tokens_per_node))
        masks_of_each_token = [masks_by_token[token] for token in tokens]
        fewest_pairs = min(len(masks) for masks in masks_of_each_token)
        shares: Sequence[float | None] = [None] * len(handoffs[0].by_token)
        if fewest_pairs >= MIN_PAIRS:
            shares = _share_held_together(masks_of_each_token)
        for layer, share in enumerate(shares):
            rows.append({"row": name, "layer": layer, "share": share, "pairs": fewest_pairs})
    return rows


def _share_held_together(is_held: Sequence[list[Bool[Tensor, "depth position"]]]) -> list[float]:
    """Returns, for each depth, how often one position can hold all of some tokens at once.

    `is_held` has a list for each of those tokens, with a mask for each pair that edits it. If the
    position of `A` holds 0.9 of the edits of `1` and 0.7 of the edits of `A`, then it holds both at
    most 0.7 of the time. The result is that bound, at the position where it is highest.
    """
    # The axes are [edited token, depth, position].
    shares = torch.stack([torch.stack(masks).double().mean(0) for masks in is_held])
    least_over_tokens = shares.amin(0)
    return least_over_tokens.amax(1).tolist()
