"""The attribution graph: a table of nodes, the weighted edges between them, and each node's influence.

A node is a token's embedding, an active transcoder feature, an MLP's error (what the features miss), or a
logit. An edge's weight is its source's direct contribution to its target's pre-activation.

To see which nodes matter, give each edge its *share* of its target's input: its absolute weight, over
the sum of those of all edges into that target. Now start with each logit's probability, and let every
node hand what it has down to its sources, by those shares. What reaches a node is its *influence*. If a
logit of probability 1 has the edges +3 from a feature and -1 from an error, their influence is 0.75 and
0.25, and the feature hands its 0.75 on to its own sources.

Edges only run from lower layers to higher ones. So we store one matrix of `LayerEdges` for each layer, and a
single sweep from the top down sums over all paths.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models.precision import full_float32

EMBEDDING_LAYER = -1
ERROR_FEATURE = -1


class Kind(IntEnum):
    EMBEDDING = 0
    FEATURE = 1
    ERROR = 2
    LOGIT = 3


class Node(NamedTuple):
    """One row of `Nodes`, which describes the fields."""

    kind: Kind
    layer: int
    position: int
    feature: int
    activation: float


@dataclass(frozen=True)
class Nodes:
    """The node table. It is sorted by layer and then position, so a source comes before its targets."""

    kind: Int[Tensor, " node"]
    layer: Int[Tensor, " node"]
    """The layer, from 0. An embedding has -1, and a logit has the number of layers."""
    position: Int[Tensor, " node"]
    feature: Int[Tensor, " node"]
    """A feature's index, the token id of an embedding or a logit, and -1 for an error."""
    activation: Float[Tensor, " node"]
    """A feature's activation, a logit's probability, and 1 for the others."""

    @classmethod
    def concatenate(cls, tables: Sequence["Nodes"]) -> "Nodes":
        return cls(
            kind=torch.cat([table.kind for table in tables]),
            layer=torch.cat([table.layer for table in tables]),
            position=torch.cat([table.position for table in tables]),
            feature=torch.cat([table.feature for table in tables]),
            activation=torch.cat([table.activation for table in tables]),
        )

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, node: int) -> Node:
        return Node(
            kind=Kind(int(self.kind[node])),
            layer=int(self.layer[node]),
            position=int(self.position[node]),
            feature=int(self.feature[node]),
            activation=self.activation[node].item(),
        )

    def select(self, rows: Int[Tensor, " n"]) -> "Nodes":
        """Returns the table of just these rows."""
        return Nodes(
            kind=self.kind[rows],
            layer=self.layer[rows],
            position=self.position[rows],
            feature=self.feature[rows],
            activation=self.activation[rows],
        )

    def of_kind(self, kind: Kind) -> Bool[Tensor, " node"]:
        """Returns a mask of the nodes of this kind."""
        return self.kind == kind

    def where(self, kind: Kind) -> Int[Tensor, " n"]:
        """Returns the rows of the nodes of this kind."""
        return self.of_kind(kind).nonzero()[:, 0]


@dataclass(frozen=True)
class LayerEdges:
    """The edges into some nodes of one layer, from all the nodes of the layers below."""

    targets: Int[Tensor, " target"]
    """The targets' rows in the node table."""
    weights: Float[Tensor, "source target"]
    """The signed weights. The sources are the first rows of the node table, in the same order."""
    through_heads: Float[Tensor, "layer pos head target"] | None = None
    """What each head, at each position, passes on to each target. It is recorded only on request."""

    @property
    def source_count(self) -> int:
        return len(self.weights)

    @cached_property
    def total_weights(self) -> Float[Tensor, " target"]:
        """The sum of the absolute weights into each target. It is kept above 0, to be divided by."""
        return self.weights.abs().sum(0).clamp(min=1e-10)

    @cached_property
    def shares(self) -> Float[Tensor, "source target"]:
        """The absolute weights, scaled so that those into each target sum to 1."""
        total_weights = self.total_weights
        return self.weights.abs().div_(total_weights)  # in place, since the matrix can be huge

    @full_float32()
    def propagate(self, influence: Float[Tensor, "node k"]) -> None:
        """Adds each target's influence to that of its sources, by their shares. It works in place."""
        influence[: self.source_count].addmm_(self.shares, influence[self.targets])


@dataclass(frozen=True)
class AttributionGraph:
    """The nodes and edges of one trace, on the CPU.

    A feature that `attribute` did not expand has no incoming edges.
    """

    nodes: Nodes
    inputs: list[LayerEdges]
    """The edges into each layer, from the lowest up to the logits."""

    def subgraph(self, keep: Int[Tensor, " n"]) -> "AttributionGraph":
        """Returns the subgraph of the nodes in `keep`, which must ascend. Node `keep[i]` becomes node i.

        It holds only the weights, without `through_heads`, and a layer may be left with no targets.
        """
        new_rows = torch.full((len(self.nodes),), -1)
        new_rows[keep] = torch.arange(len(keep))
        inputs = []
        for edges in self.inputs:
            kept_sources = keep[keep < edges.source_count]
            kept_columns = (new_rows[edges.targets] >= 0).nonzero()[:, 0]
            weights = edges.weights.index_select(0, kept_sources)
            weights = weights.gather(1, kept_columns.expand(len(weights), -1))
            inputs.append(LayerEdges(new_rows[edges.targets[kept_columns]], weights))
        return AttributionGraph(self.nodes.select(keep), inputs)

    def adjacency(self) -> Float[Tensor, "target source"]:
        """Returns all the signed weights as one dense matrix."""
        matrix = self._zeros(len(self.nodes), len(self.nodes))
        for edges in self.inputs:
            matrix[edges.targets, : edges.source_count] = edges.weights.T
        return matrix

    def incoming(self, target: int) -> Float[Tensor, " node"]:
        """Returns the weight of the edge from each node into `target`."""
        weights = self._zeros(len(self.nodes))
        for edges in self.inputs:
            is_target = edges.targets == target
            if is_target.any():
                column = int(is_target.nonzero()[0])
                weights[: edges.source_count] = edges.weights[:, column]
        return weights

    @property
    def logit_weights(self) -> Float[Tensor, " node"]:
        """Each logit node's probability, and 0 for the other nodes."""
        return self.nodes.activation * self.nodes.of_kind(Kind.LOGIT)

    @cached_property
    def influence(self) -> Float[Tensor, " node"]:
        """Each node's influence on the logits, which count by their probabilities."""
        return self.influence_on(self.logit_weights[:, None])[:, 0]

    def influence_on(self, weights: Float[Tensor, "node k"]) -> Float[Tensor, "node k"]:
        """Returns each node's influence on k weighted sets of nodes, which are the columns of `weights`.

        For a column w, and the matrix A of all shares, that is w(A + A^2 + ...).
        """
        totals = weights.clone()
        for edges in reversed(self.inputs):
            edges.propagate(totals)
        return totals - weights

    @full_float32()
    def site_influence(self, logit: int) -> Float[Tensor, "layer unit pos"]:
        """Returns the influence of each head and each MLP, at each position, on one logit node.

        A layer's units are its heads and then its MLP, as in `patching`, so that the two can be compared.
        An MLP has the influence of its features and its error. A head is no node, so it gets the
        influence that flows through it on the way from one node to another.
        """
        nodes = self.nodes
        one_hot = torch.zeros(len(nodes), 1)
        one_hot[logit] = 1
        influence = (self.influence_on(one_hot) + one_hot)[:, 0]  # the logit itself has 1

        # What a head passes to a target is treated like an edge's weight, and earns a share in the same way.
        by_target_layer = []
        for edges in self.inputs:
            assert edges.through_heads is not None, "the graph needs attribute(..., by_head=True)"
            influence_per_weight = influence[edges.targets] / edges.total_weights
            by_target_layer.append(edges.through_heads.abs() @ influence_per_weight)
        of_heads = sum(by_target_layer[1:], start=by_target_layer[0])  # [layer, pos, head]

        is_in_mlp = nodes.of_kind(Kind.FEATURE) | nodes.of_kind(Kind.ERROR)
        layers_and_positions = (nodes.layer[is_in_mlp], nodes.position[is_in_mlp])
        of_mlps = torch.zeros(of_heads.shape[:2])
        of_mlps.index_put_(layers_and_positions, influence[is_in_mlp], accumulate=True)
        return torch.cat([of_heads, of_mlps[..., None]], 2).mT

    @full_float32()
    def token_sources(self) -> Float[Tensor, "node pos"]:
        """Returns how much of each node's input goes back to each token's embedding, along all paths.

        Each row is scaled to sum to 1, so what goes back to errors is left out.
        """
        embeddings = self.nodes.where(Kind.EMBEDDING)
        from_tokens = self._zeros(len(self.nodes), len(embeddings))
        from_tokens[embeddings, self.nodes.position[embeddings]] = 1
        for edges in self.inputs:
            from_tokens[edges.targets] = edges.shares.T @ from_tokens[: edges.source_count]
        return from_tokens / from_tokens.sum(1, keepdim=True).clamp(min=1e-30)

    def _zeros(self, *shape: int) -> Tensor:
        """Returns zeros with the dtype of the weights."""
        return self.inputs[-1].weights.new_zeros(shape)
