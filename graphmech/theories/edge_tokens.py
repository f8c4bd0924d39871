"""Which tokens hold which edges, so that attention on tokens can be read as attention on edges.

A model *merges* an edge when it copies both its ends into the residual stream of one token. In
`1 2 | 3 4`, most models merge the first edge into the 2. Some merge it into the `|`, and some into the 3
or the 4. A head that attends to that 3 then reads the edge from 1 to 2.

`EdgeLocator` probes a model for this once, and then gives the `EdgeTokens` of any passage. A *slot* is one
token's place in the pattern that the list repeats: here the source, the target and the separator.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.graphs.graph import Graph
from graphmech.models import Hooks, Reasoner, pad
from graphmech.models.precision import full_float32
from graphmech.tasks import Example, Task
from graphmech.theories.steps import Passage

PROBE_EXAMPLES = 12
"""On so many examples a model is probed."""
_MIN_CHANGE = 0.25
"""A token carries an edited node if it changes by this share of what the node's own token does."""
_PROBED_EDGE = 1
"""The index of the edge whose tokens are watched. It is the first that has another before it."""


class EdgeTokens(NamedTuple):
    """The tokens of one passage that hold edges. Edges are given by their index in the list."""

    holds: Bool[Tensor, "key edge"]
    kinds: Float[Tensor, "key kind"]
    """The kind of each token that holds an edge, one-hot. The rows of the other tokens are 0.

    There is one kind for each slot, and a last one for the nodes of a scratchpad.
    """

    def holding(self, edges: Collection[int]) -> Bool[Tensor, " key"]:
        """Returns a mask of the tokens that hold any of these edges."""
        return self.holds[:, list(edges)].any(1)

    def with_notes(self, fetched: Mapping[int, Collection[int]]) -> "EdgeTokens":
        """Returns these tokens together with some notes, which are nodes of the scratchpad.

        `fetched` gives, for a note's position, the edges that a head has copied into it.
        """
        if not fetched:
            return self
        holds = self.holds.clone()
        kinds = self.kinds.clone()
        for position, edges in fetched.items():
            holds[position, list(edges)] = True
            kinds[position, -1] = 1 if edges else 0
        return EdgeTokens(holds, kinds)


class EdgeLocator:
    """Probes where one model stores each edge, by editing an edge and seeing which tokens change."""

    def __init__(self, reasoner: Reasoner, examples: Sequence[Example]) -> None:
        layout = reasoner.task.layout
        self.slot_count = len(layout.edge + layout.between_edges)
        self.holds_previous_edge = torch.zeros(self.slot_count, dtype=torch.bool)
        """For each slot, whether its token holds the edge that is listed before its own."""
        # The probed edge needs another after it, so that it ends in a separator.
        long_enough = [
            example for example in examples if len(example.graph.edges) > _PROBED_EDGE + 1
        ]
        if long_enough:
            self.holds_previous_edge = _probe_slots(reasoner, long_enough[:PROBE_EXAMPLES])

    def in_passage(self, passage: Passage) -> EdgeTokens:
        """Returns which token of the passage's edge list holds which edge."""
        holds = torch.zeros(len(passage.tokens), len(passage.edges), dtype=torch.bool)
        kinds = torch.zeros(len(passage.tokens), self.slot_count + 1)
        if not passage.edges:
            return EdgeTokens(holds, kinds)
        list_start, list_length = self._extent_of_list(passage)
        offsets = torch.arange(list_length)
        slots = offsets % self.slot_count
        written_edges = offsets // self.slot_count
        stored_edges = written_edges - self.holds_previous_edge.long()[slots]
        # The first edge has none before it, so some of its tokens may hold nothing.
        has_edge = stored_edges >= 0
        positions = (list_start + offsets)[has_edge]
        holds[positions, stored_edges[has_edge]] = True
        kinds[positions, slots[has_edge]] = 1
        return EdgeTokens(holds, kinds)

    def _extent_of_list(self, passage: Passage) -> tuple[int, int]:
        """Returns the position at which the edge list starts, and its number of tokens.

        In `1 2 | 3 4 S`, the keyword `S` stands where the last edge's separator would, and so counts as
        that. It does not if it is the prompt's last token, from which the answer is predicted.
        """
        positions = [index for index, token in enumerate(passage.tokens) if token.edge is not None]
        lacks_last_separator = len(positions) % self.slot_count != 0
        after_list = positions[-1] + 1
        last_of_prompt = len(passage.example.prompt) - 1
        if lacks_last_separator and after_list < last_of_prompt:
            return positions[0], len(positions) + 1
        return positions[0], len(positions)


@full_float32()
def _probe_slots(reasoner: Reasoner, examples: Sequence[Example]) -> Bool[Tensor, " slot"]:
    """Returns, for each slot, whether its token carries the previous edge clearly and more than its own."""
    by_example = torch.stack([_changes_from_edits(reasoner, example) for example in examples])
    by_end: Float[Tensor, "edited_edge end layer slot"] = by_example.mean(0)
    # A token carries an edge only as far as it carries both of its ends.
    by_edge: Float[Tensor, "edited_edge layer slot"] = by_end.amin(1)
    own_edge, previous_edge = by_edge
    is_clear_in_some_layer = previous_edge.amax(0) > _MIN_CHANGE
    is_larger_over_all_layers = previous_edge.sum(0) > own_edge.sum(0)
    return is_clear_in_some_layer & is_larger_over_all_layers


@torch.no_grad()
def _changes_from_edits(
    reasoner: Reasoner, example: Example
) -> Float[Tensor, "edited_edge end layer slot"]:
    """Returns how much the residual stream changes at the probed edge's tokens when a node is replaced.

    The edited edge is the probed one itself and then the one before it. The replaced end is its source
    and then its target. Each change is relative to that at the replaced token, in the same layer.
    """
    task = reasoner.task
    edited_edges = (_PROBED_EDGE, _PROBED_EDGE - 1)
    ends = (0, 1)
    edited_examples = [
        _with_end_replaced(task, example, edge, end) for edge in edited_edges for end in ends
    ]
    probed_positions = task.layout.spans(example)[_PROBED_EDGE].whole
    length = probed_positions[-1] + 1
    prompts = [version.prompt[:length] for version in (example, *edited_examples)]
    hooks = Hooks(keep=["residual"])
    reasoner.model.hidden(pad(prompts, reasoner.model.device), hooks=hooks)
    # No head reads what the last layer writes into the list.
    readable = hooks.seen["residual"][:-1]
    streams: Float[Tensor, "prompt layer pos width"] = torch.stack(readable, 1).float().cpu()
    changes: Float[Tensor, "edit layer pos"] = (streams[1:] - streams[0]).norm(dim=-1)

    relative_changes = []
    for change in changes:  # [layer, pos]
        # The first stream is the embeddings. They differ at the replaced token alone, which locates it.
        replaced_position = int(change[0].argmax())
        at_replaced_token: Float[Tensor, "layer 1"] = change[:, replaced_position, None]
        relative_changes.append(change[:, probed_positions] / at_replaced_token.clamp(min=1e-9))
    return torch.stack(relative_changes).unflatten(0, (len(edited_edges), len(ends)))


def _with_end_replaced(task: Task, example: Example, edge: int, end: int) -> Example:
    """Returns the example with another node as one edge's source (`end` 0) or target (`end` 1)."""
    edges = [list(pair) for pair in example.graph.edges]
    other_nodes = [node for node in example.graph.nodes if node not in edges[edge]]
    opposite_end = edges[edge][1 - end]
    edges[edge][end] = other_nodes[0] if other_nodes else opposite_end
    graph = Graph(tuple((u, v) for u, v in edges), example.graph.directed)
    return task.example(graph, example.query)
