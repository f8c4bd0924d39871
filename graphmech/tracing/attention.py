"""Why a head looked where it did, and which heads carried an edge.

Frozen patterns hide the search itself. But a query and a key are each a sum over the nodes below
them, plus a bias, and their product is bilinear: so a score splits exactly into pairs of nodes.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models.gpt import rotate
from graphmech.models.precision import full_float32
from graphmech.tracing.attribution import Attribution
from graphmech.tracing.graph import Kind


class Term(NamedTuple):
    """Nodes are rows of the node table; None is the bias."""

    query_node: int | None
    key_node: int | None
    value: float


@dataclass(frozen=True)
class AttentionTerms:
    """One head's score for a pair of positions. In each side, the last row is the bias."""

    score: float
    """The model's own, before the softmax."""
    weight: float
    """And after it."""
    query_parts: Float[Tensor, "node_and_bias d_head"]
    key_parts: Float[Tensor, "node_and_bias d_head"]

    @full_float32()
    def matrix(self) -> Float[Tensor, "query_node key_node"]:
        """Every term. They sum to `score`."""
        return self.query_parts @ self.key_parts.T

    def strongest(self, count: int = 10) -> list[Term]:
        """Exactly the largest terms by magnitude, found without forming them all."""
        query_norms, key_norms = self.query_parts.norm(dim=1), self.key_parts.norm(dim=1)
        longest = [norms.topk(min(len(norms), count)).indices for norms in (query_norms, key_norms)]
        # A first look gives a floor, and a term is at most the product of its two lengths.
        floor = min(abs(term.value) for term in self._best(count, *longest)) * (1 - 1e-4)
        queries = (query_norms * key_norms.max() >= floor) & (query_norms > 0)
        keys = (key_norms * query_norms.max() >= floor) & (key_norms > 0)
        return self._best(count, queries.nonzero()[:, 0], keys.nonzero()[:, 0])

    @full_float32()
    def _best(self, count: int, queries: Int[Tensor, " q"], keys: Int[Tensor, " k"]) -> list[Term]:
        terms = (self.query_parts[queries] @ self.key_parts[keys].T).flatten()
        bias = len(self.query_parts) - 1
        found = []
        for flat in terms.abs().topk(min(count, len(terms))).indices.tolist():
            pair = int(queries[flat // len(keys)]), int(keys[flat % len(keys)])
            query, key = (None if node == bias else node for node in pair)
            found.append(Term(query, key, float(terms[flat])))
        return found


class AttentionExplainer:
    """Keeps the sides that it has worked out, since many scores share a query or a key."""

    def __init__(self, attribution: Attribution) -> None:
        self.frozen, self.sources = attribution.frozen, attribution.sources
        self._side = lru_cache(maxsize=256)(self._split_vector)

    def terms(self, layer: int, head: int, query: int, key: int) -> AttentionTerms:
        frozen, heads = self.frozen, self.frozen.model.settings.heads
        if not (0 <= layer < frozen.layers and 0 <= head < heads):
            raise GraphmechError(
                f"there is no head {head} in layer {layer}; layers run from 0 to "
                f"{frozen.layers - 1} and heads from 0 to {heads - 1}"
            )
        if not 0 <= key <= query < frozen.length:
            raise GraphmechError(
                f"position {query} cannot look at position {key}; "
                f"use 0 <= key <= query <= {frozen.length - 1}"
            )
        return AttentionTerms(
            float(frozen.scores[layer][head, query, key]),
            float(frozen.patterns[layer][head, query, key]),
            self._side(layer, head, query, is_query=True),
            self._side(layer, head, key, is_query=False),
        )

    @torch.no_grad()
    @full_float32()
    def _split_vector(
        self, layer: int, head: int, position: int, is_query: bool
    ) -> Float[Tensor, "node_and_bias d_head"]:
        model = self.frozen.model
        block, rows = model.block(layer), slice(head * model.d_head, (head + 1) * model.d_head)
        linear = block.query if is_query else block.key
        positions = torch.full((model.d_head,), position, device=model.device)
        directions = self.frozen.through_norm(block.ln1, linear.weight[rows], positions)
        parts = self.sources.read(directions, positions, mlps=layer, attentions=layer)
        bias = linear(self.sources.biases.normed[block.ln1][0, position])[rows]
        rotation = model.rotations(positions[None, :1])[0, 0, head]
        return rotate(torch.cat([parts, bias[None]]), rotation).cpu() / model.d_head**0.25


@dataclass(frozen=True)
class HeadSplit:
    """An edge's weight, by the last head that each of its paths went through."""

    direct: float
    """Along the residual stream, through no head."""
    by_key: Float[Tensor, "layer head key"]
    """Also by the position from which that head read."""

    @property
    def by_head(self) -> Float[Tensor, "layer head"]:
        return self.by_key.sum(-1)


@torch.no_grad()
@full_float32()
def head_splits(attribution: Attribution, source: int, targets: list[int]) -> list[HeadSplit]:
    """The edges from one source to several targets: the source is carried up once for all."""
    frozen, nodes = attribution.frozen, attribution.graph.nodes
    for target in targets:
        if not (0 <= source < len(nodes) and 0 <= target < len(nodes)):
            raise GraphmechError(f"no such node; rows of the node table end at {len(nodes) - 1}")
        if nodes.layer[source] >= nodes.layer[target] or nodes[target].kind == Kind.ERROR:
            raise GraphmechError(
                f"no edge can run from node {source} to node {target}; "
                "the target must be a feature or a logit in a higher layer"
            )
    heads, start = frozen.model.settings.heads, int(nodes.position[source])
    writes = attribution.sources.vector(source)
    top = min(frozen.layers - 1, int(nodes.layer[targets].max()))
    stream = torch.zeros_like(frozen.embeddings)
    by_head = {}
    for layer in range(min(writes) + 1, top + 1):
        stream[start] += writes.get(layer - 1, 0)
        attention = frozen.attention[layer]
        by_head[layer] = attention.head_writes(stream)
        stream = stream + (attention.pattern @ by_head[layer]).sum(0)

    splits = []
    for target in targets:
        node = nodes[target]
        direction = attribution.directions(torch.tensor([target]))[0]
        by_key = direction.new_zeros(frozen.layers, heads, frozen.length)
        for layer in (layer for layer in by_head if layer <= node.layer):
            looked_at = frozen.attention[layer].pattern[:, node.position]
            by_key[layer] = looked_at * (by_head[layer] @ direction)
        below = [vector for layer, vector in writes.items() if layer < node.layer]
        direct = sum(float(vector @ direction) for vector in below) if node.position == start else 0
        splits.append(HeadSplit(float(direct), by_key.cpu()))
    return splits
