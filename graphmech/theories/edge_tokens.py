"""Which tokens hold which edges, so that attention on tokens can be read as attention on edges.

In `1 2 | 3 4`, most models merge the first edge into the 2. Some merge it into the `|`, and some into
the 3 or the 4. A head that attends to that 3 then reads the edge from 1 to 2.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.graphs.graph import Graph
from graphmech.models import Hooks, Reasoner, pad
from graphmech.tasks import Example, Role, Task
from graphmech.tasks.roles import SCRATCHPAD
from graphmech.theories.steps import Passage

EXAMPLES_EDITED = 12
_LEAST_CARRIED = 0.25
"""How much an edit must change another token, as a share of how much it changes its own."""


class EdgeTokens(NamedTuple):
    """The tokens of one passage that hold edges."""

    holds: Bool[Tensor, "key edge"]
    kinds: Float[Tensor, "key kind"]
    """A 1 for the place that each such token has in its edge. The last kind is a scratchpad's nodes."""

    @property
    def is_note(self) -> Bool[Tensor, " key"]:
        return self.kinds[:, -1] > 0

    def holding(self, edges: Collection[int]) -> Bool[Tensor, " key"]:
        return self.holds[:, list(edges)].any(1)

    def with_notes(self, fetched: Mapping[int, Collection[int]]) -> "EdgeTokens":
        """Adds the tokens of a scratchpad, each of which holds the edges that were fetched into it."""
        if not fetched:
            return self
        holds, kinds = self.holds.clone(), self.kinds.clone()
        for position, edges in fetched.items():
            holds[position, list(edges)] = True
            kinds[position, -1] = bool(edges)
        return EdgeTokens(holds, kinds)


class Merging:
    """Finds out where one model keeps each edge, by editing an edge and seeing which tokens change."""

    def __init__(self, reasoner: Reasoner, examples: Sequence[Example]) -> None:
        layout = reasoner.task.layout
        self.slots: list[Role] = [slot.role for slot in layout.edge + layout.between_edges]
        long_enough = [example for example in examples if len(example.graph.edges) > 2]
        carried = [_carried(reasoner, example) for example in long_enough[:EXAMPLES_EDITED]]
        self.holds_previous = [False] * len(self.slots)
        """For each token of an edge, whether it holds the edge that is listed before its own."""
        if carried:
            # A token holds an edge as far as it carries both of its ends.
            own, previous = torch.stack(carried).mean(0).amin(1)
            is_carried = previous.amax(0) > _LEAST_CARRIED
            self.holds_previous = (is_carried & (previous.sum(0) > own.sum(0))).tolist()

    def in_passage(self, passage: Passage) -> EdgeTokens:
        count, period = len(passage.edges), len(self.slots)
        holds = torch.zeros(len(passage.tokens), count, dtype=torch.bool)
        kinds = torch.zeros(len(passage.tokens), period + 1)
        if not count:
            return EdgeTokens(holds, kinds)
        listed = [at for at, token in enumerate(passage.tokens) if token.edge is not None]
        # The keyword after the list stands where the last edge's separator would.
        closes = len(listed) % period and listed[-1] + 2 < len(passage.example.prompt)
        offsets = torch.arange(len(listed) + bool(closes))
        slots = offsets % period
        edges = offsets // period - torch.tensor(self.holds_previous).long()[slots]
        has_edge = edges >= 0
        positions = (listed[0] + offsets)[has_edge]
        holds[positions, edges[has_edge]] = True
        kinds[positions, slots[has_edge]] = 1
        return EdgeTokens(holds, kinds)


@torch.no_grad()
def _carried(reasoner: Reasoner, example: Example) -> Float[Tensor, "2 end layer slot"]:
    """Returns how much the tokens of the second listed edge change when one node is edited.

    That node is the source or the target, first of the same edge and then of the one before it.
    """
    task = reasoner.task
    edited = [_with_other_node(task, example, edge, end) for edge in (1, 0) for end in (0, 1)]
    positions = task.layout.spans(example)[1].whole
    rows = [version.prompt[: positions[-1] + 1] for version in (example, *edited)]
    hooks = Hooks(keep=["residual"])
    reasoner.model.hidden(pad(rows, reasoner.model.device), hooks=hooks)
    # No head reads what the last layer writes into the list.
    streams = torch.stack(hooks.seen["residual"][:-1], 1).float().cpu()
    changes: Float[Tensor, "edit layer pos"] = (streams[1:] - streams[0]).norm(dim=-1)
    # The embeddings differ at the edited token alone, which tells where that stands.
    at_the_edit = changes.take_along_dim(changes[:, :1].argmax(2, keepdim=True), 2)
    return (changes[..., positions] / at_the_edit.clamp(min=1e-9)).unflatten(0, (2, 2))


def _with_other_node(task: Task, example: Example, edge: int, end: int) -> Example:
    edges = [list(pair) for pair in example.graph.edges]
    others = (node for node in example.graph.nodes if node not in edges[edge])
    edges[edge][end] = next(others, edges[edge][1 - end])
    graph = Graph(tuple((u, v) for u, v in edges), example.graph.directed)
    return task.example(graph, example.query)


def is_note(passage: Passage, position: int) -> bool:
    return passage.tokens[position].role == SCRATCHPAD
