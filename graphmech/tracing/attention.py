"""What an attribution graph hides about attention: why a head looked where it did, and what it carried.

The graph takes the attention patterns as given, though in a search they do much of the work. But a
query is a sum of one part for each node below it, plus a bias, and so is a key. Their dot product
therefore splits exactly into one term for each pair of nodes:

    score = (q_1 + q_2 + ... + q_bias) · (k_1 + k_2 + ... + k_bias) = the sum of all q_i · k_j

A large term says that the head looked from here to there because this node was here and that node was
there. This is known as QK attribution, and `AttentionExplainer` does it.

An edge of the graph also sums over every route through the heads. `head_splits` takes that sum apart.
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
from graphmech.tracing.frozen import FrozenModel
from graphmech.tracing.graph import Kind, Nodes
from graphmech.tracing.sources import Writes

_MAX_CACHED_VECTORS = 256
_ROUNDING_TOLERANCE = 1e-4


class Term(NamedTuple):
    """One term of an attention score. A node is a row of the node table, and None stands for the bias."""

    query_node: int | None
    key_node: int | None
    value: float


@dataclass(frozen=True)
class AttentionTerms:
    """One head's attention score from one position to another, with its query and key split by node."""

    score: float
    """The model's own score, before the softmax."""
    weight: float
    """The attention weight, after the softmax."""
    query_parts: Float[Tensor, "node_and_bias d_head"]
    """Each node's part of the query. The last row is the bias."""
    key_parts: Float[Tensor, "node_and_bias d_head"]
    """Each node's part of the key. The last row is the bias."""

    @full_float32()
    def matrix(self) -> Float[Tensor, "query_node key_node"]:
        """Returns all the terms, which sum to `score`."""
        return self.query_parts @ self.key_parts.T

    def strongest(self, count: int = 10) -> list[Term]:
        """Returns up to `count` terms of largest magnitude. It is exact, yet forms little of the matrix."""
        if count < 1:
            raise GraphmechError(f"cannot list {count} terms; use 1 or more")
        query_norms = self.query_parts.norm(dim=1)
        key_norms = self.key_parts.norm(dim=1)

        # The longest parts give a first guess, and the true top terms are no smaller than its least.
        longest_queries = query_norms.topk(min(len(query_norms), count)).indices
        longest_keys = key_norms.topk(min(len(key_norms), count)).indices
        guess = self._strongest_among(longest_queries, longest_keys, count)
        threshold = min(abs(term.value) for term in guess) * (1 - _ROUNDING_TOLERANCE)

        # A term is at most the product of its parts' norms, so most parts cannot reach that threshold.
        query_may_reach = (query_norms * key_norms.max() >= threshold) & (query_norms > 0)
        key_may_reach = (key_norms * query_norms.max() >= threshold) & (key_norms > 0)
        query_rows = query_may_reach.nonzero()[:, 0]
        key_rows = key_may_reach.nonzero()[:, 0]
        return self._strongest_among(query_rows, key_rows, count)

    @full_float32()
    def _strongest_among(
        self, query_rows: Int[Tensor, " q"], key_rows: Int[Tensor, " k"], count: int
    ) -> list[Term]:
        values = (self.query_parts[query_rows] @ self.key_parts[key_rows].T).flatten()
        terms = []
        for index in values.abs().topk(min(count, len(values))).indices.tolist():
            query_index, key_index = divmod(index, len(key_rows))
            query_node = self._node_of(int(query_rows[query_index]))
            key_node = self._node_of(int(key_rows[key_index]))
            terms.append(Term(query_node, key_node, float(values[index])))
        return terms

    def _node_of(self, row: int) -> int | None:
        is_bias = row == len(self.query_parts) - 1
        return None if is_bias else row


class AttentionExplainer:
    """Splits the attention scores of one traced prompt into terms."""

    def __init__(self, attribution: Attribution) -> None:
        self.frozen = attribution.frozen
        self.sources = attribution.sources
        # Many scores share a query or a key.
        self._cached_split_by_node = lru_cache(_MAX_CACHED_VECTORS)(self._split_by_node)

    def terms(self, layer: int, head: int, query: int, key: int) -> AttentionTerms:
        """Returns the head's score from position `query` to position `key`, with its terms."""
        frozen = self.frozen
        heads = frozen.model.settings.heads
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
            score=float(frozen.scores[layer][head, query, key]),
            weight=float(frozen.patterns[layer][head, query, key]),
            query_parts=self._cached_split_by_node(layer, head, query, is_query=True),
            key_parts=self._cached_split_by_node(layer, head, key, is_query=False),
        )

    @torch.no_grad()
    @full_float32()
    def _split_by_node(
        self, layer: int, head: int, position: int, is_query: bool
    ) -> Float[Tensor, "node_and_bias d_head"]:
        """Splits a head's query or key at one position into a part for each node below, and the bias."""
        model = self.frozen.model
        block = model.block(layer)
        projection = block.query if is_query else block.key
        head_dimensions = slice(head * model.d_head, (head + 1) * model.d_head)

        # Each dimension of the vector reads the residual stream along one direction, as a feature does.
        positions = torch.full((model.d_head,), position, device=model.device)
        weights = projection.weight[head_dimensions]
        directions = self.frozen.back_through_norm(block.ln1, weights, positions)
        node_parts = self.sources.contributions(
            directions, positions, mlps_below=layer, attentions_below=layer
        )
        # What no node supplies is found by a run of the frozen model on its biases alone.
        normed_bias = self.sources.bias_pass.normed[block.ln1][0, position]
        bias_part = projection(normed_bias)[head_dimensions]
        parts = torch.cat([node_parts, bias_part[None]])

        # Rotary position embedding is linear, so each part can be rotated alone.
        rotations = model.rotations(positions[None, :1])  # [batch=1, pos=1, head, d_head / 2]
        rotation = rotations[0, 0, head]  # every head has a copy of the same
        # A score is divided by sqrt(d_head). The query and the key each take the root of that.
        return rotate(parts, rotation).cpu() / model.d_head**0.25


@dataclass(frozen=True)
class HeadSplit:
    """An edge's weight, split by the last head that each of its paths went through."""

    direct: float
    """The part that went along the residual stream, through no head."""
    by_key: Float[Tensor, "layer head key"]
    """The part of each head, split by the position that the head attended to."""

    @property
    def by_head(self) -> Float[Tensor, "layer head"]:
        """The part of each head. With `direct`, these sum to the edge's weight."""
        return self.by_key.sum(-1)


@torch.no_grad()
@full_float32()
def head_splits(attribution: Attribution, source: int, targets: list[int]) -> list[HeadSplit]:
    """Splits the edge from one source node to each of several target nodes by head."""
    frozen, nodes = attribution.frozen, attribution.graph.nodes
    for target in targets:
        _check_edge(nodes, source, target)
    source_position = int(nodes.position[source])
    writes = attribution.sources.writes_of(source)
    top_layer = min(frozen.layers - 1, int(nodes.layer[targets].max()))
    ov_outputs = _ov_outputs_of_source(frozen, writes, source_position, top_layer)

    splits = []
    for target in targets:
        node = nodes[target]
        direction = attribution.read_direction(target)
        by_key = direction.new_zeros(frozen.layers, frozen.model.settings.heads, frozen.length)
        for layer, outputs in ov_outputs.items():
            if layer <= node.layer:
                attention_weights = frozen.attention[layer].pattern[:, node.position]
                by_key[layer] = attention_weights * (outputs @ direction)
        direct = 0.0
        if node.position == source_position:
            writes_below = [vector for layer, vector in writes.items() if layer < node.layer]
            direct = sum(float(vector @ direction) for vector in writes_below)
        splits.append(HeadSplit(direct, by_key.cpu()))
    return splits


def _check_edge(nodes: Nodes, source: int, target: int) -> None:
    if not (0 <= source < len(nodes) and 0 <= target < len(nodes)):
        raise GraphmechError(f"no such node; rows of the node table end at {len(nodes) - 1}")
    if nodes.layer[source] >= nodes.layer[target] or nodes[target].kind == Kind.ERROR:
        raise GraphmechError(
            f"no edge can run from node {source} to node {target}; "
            "the target must be a feature or a logit in a higher layer"
        )


def _ov_outputs_of_source(
    frozen: FrozenModel, writes: Writes, position: int, top_layer: int
) -> dict[int, Float[Tensor, "head key d_model"]]:
    """Runs one source's writes alone up through frozen attention, in an otherwise empty stream.

    Returns, for each layer on the way, what each head would output if it attended to each position.
    """
    stream = torch.zeros_like(frozen.embeddings)
    ov_outputs = {}
    source_layer = min(writes)
    for layer in range(source_layer + 1, top_layer + 1):
        if layer - 1 in writes:
            stream[position] += writes[layer - 1]
        attention = frozen.attention[layer]
        ov_outputs[layer] = attention.ov_outputs(stream)
        stream = stream + (attention.pattern @ ov_outputs[layer]).sum(0)
    return ov_outputs
