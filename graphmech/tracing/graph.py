"""The attribution graph: a table of nodes and the weights between them."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models.precision import full_float32


class Kind(IntEnum):
    EMBEDDING = 0
    FEATURE = 1
    ERROR = 2
    LOGIT = 3


class Node(NamedTuple):
    kind: Kind
    layer: int
    position: int
    feature: int
    activation: float


@dataclass(frozen=True)
class Nodes:
    """One row for each node, sorted by layer and then position, so edges only run down the table."""

    kind: Int[Tensor, " node"]
    layer: Int[Tensor, " node"]
    """From 0. An embedding has -1, and a logit the number of layers."""
    position: Int[Tensor, " node"]
    feature: Int[Tensor, " node"]
    """A feature's index, the token id of an embedding or a logit, and -1 for an error."""
    activation: Float[Tensor, " node"]
    """A feature's activation or a logit's probability; 1 for the others."""

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, node: int) -> Node:
        kind, *others = (column[node].item() for column in vars(self).values())
        return Node(Kind(kind), *others)

    def of_kind(self, kind: Kind) -> Bool[Tensor, " node"]:
        return self.kind == kind

    def where(self, kind: Kind) -> Int[Tensor, " n"]:
        return self.of_kind(kind).nonzero()[:, 0]


@dataclass(frozen=True)
class Inputs:
    """The edges into some nodes of one layer, from the nodes that head the table."""

    targets: Int[Tensor, " target"]
    weights: Float[Tensor, "source target"]
    through_heads: Float[Tensor, "layer pos head target"] | None = None
    """What each head, at each position, passes on to each target. Kept only on request."""

    @cached_property
    def shares(self) -> Float[Tensor, "source target"]:
        """Absolute weights, scaled so that each target's sum to 1."""
        magnitudes = self.weights.abs()
        return magnitudes.div_(magnitudes.sum(0).clamp(min=1e-10))

    @full_float32()
    def spread(self, totals: Float[Tensor, "node k"]) -> None:
        """Hand each target's total down to its sources, in place."""
        totals[: len(self.weights)].addmm_(self.shares, totals[self.targets])


@dataclass(frozen=True)
class AttributionGraph:
    """Held on the CPU. A feature that was not expanded has no incoming edges."""

    nodes: Nodes
    inputs: list[Inputs]
    """From the lowest layer up to the logits."""

    def among(self, keep: Int[Tensor, " n"]) -> "AttributionGraph":
        """The graph of the nodes in `keep`, which is ascending, and the edges between them."""
        nodes = Nodes(*(column[keep] for column in vars(self.nodes).values()))
        place = torch.full((len(self.nodes),), -1)
        place[keep] = torch.arange(len(keep))
        inputs = []
        for block in self.inputs:
            targets = place[block.targets]
            columns = (targets >= 0).nonzero()[:, 0]
            rows = block.weights.index_select(0, keep[keep < len(block.weights)])
            inputs.append(Inputs(targets[columns], rows.gather(1, columns.expand(len(rows), -1))))
        return AttributionGraph(nodes, inputs)

    def adjacency(self) -> Float[Tensor, "target source"]:
        """All the signed weights as one dense matrix."""
        dense = self.inputs[-1].weights.new_zeros(len(self.nodes), len(self.nodes))
        for block in self.inputs:
            dense[block.targets, : len(block.weights)] = block.weights.T
        return dense

    def incoming(self, target: int) -> Float[Tensor, " node"]:
        """The weight of the edge from each node into `target`."""
        weights = self.inputs[-1].weights.new_zeros(len(self.nodes))
        for block in self.inputs:
            for column in (block.targets == target).nonzero()[:, 0]:
                weights[: len(block.weights)] = block.weights[:, column]
        return weights

    @property
    def logit_weights(self) -> Float[Tensor, " node"]:
        return self.nodes.activation * self.nodes.of_kind(Kind.LOGIT)

    def influence_on(self, weights: Float[Tensor, "node k"]) -> Float[Tensor, "node k"]:
        """w(A + A^2 + ...) for each column w. The graph is layered, so one sweep sums the series."""
        totals = weights.clone()
        for block in reversed(self.inputs):
            block.spread(totals)
        return totals - weights

    @cached_property
    def influence(self) -> Float[Tensor, " node"]:
        """On the logits, weighted by their probabilities."""
        return self.influence_on(self.logit_weights[:, None])[:, 0]

    @full_float32()
    def site_influence(self, logit: int) -> Float[Tensor, "layer unit pos"]:
        """The influence on one logit of each head, and then of the MLP, at each position.

        An MLP has that of its features and its error. A head is no node, so it gets the influence
        that flows through it on the way from one node to another.
        """
        nodes = self.nodes
        weights = torch.zeros(len(nodes), 1).index_fill(0, torch.tensor(logit), 1)
        flow = (self.influence_on(weights) + weights)[:, 0]
        heads = torch.zeros(())
        for block in self.inputs:
            assert block.through_heads is not None
            per_weight = flow[block.targets] / block.weights.abs().sum(0).clamp(min=1e-10)
            heads = heads + block.through_heads.abs() @ per_weight
        in_mlp = nodes.of_kind(Kind.FEATURE) | nodes.of_kind(Kind.ERROR)
        cells = nodes.layer[in_mlp], nodes.position[in_mlp]
        mlps = torch.zeros(heads.shape[:2]).index_put_(cells, flow[in_mlp], accumulate=True)
        return torch.cat([heads, mlps[..., None]], 2).mT

    @full_float32()
    def token_sources(self) -> Float[Tensor, "node pos"]:
        """Each node's embedding attribution by position, along all paths, scaled to sum to 1."""
        embeddings = self.nodes.where(Kind.EMBEDDING)
        sources = self.inputs[-1].weights.new_zeros(len(self.nodes), len(embeddings))
        sources[embeddings, self.nodes.position[embeddings]] = 1
        for block in self.inputs:
            sources[block.targets] = block.shares.T @ sources[: len(block.weights)]
        return sources / sources.sum(1, keepdim=True).clamp(min=1e-30)
