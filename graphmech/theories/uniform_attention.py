"""Runs the model with uniform attention in all heads but chosen ones. The reports call that "even".

This ablation takes away only a head's choice among like tokens. The head keeps how much it attends to
each role, and spreads that uniformly over the role's tokens. So it can still copy the goal, which has a
role to itself, but it cannot choose among the edges. Each latent thought is a role of its own too, so it
can still read the thought that it wants. It also keeps its real attention on the few tokens just before
its own, the *nearby* ones, since that is how a model merges an edge's two ends into one token.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.models import GPT, Heads, Hooks, pad
from graphmech.models.gpt import attention_scores, causal_pattern
from graphmech.tasks import Role
from graphmech.theories.heads import Head
from graphmech.theories.steering import Steer, pointed
from graphmech.theories.steps import Passage

_Pattern = Float[Tensor, "variant head query key"]


class Variant(NamedTuple):
    """The exceptions to uniform attention in one run of the model. `Variant()` makes none."""

    free: Collection[Head] = ()
    """The heads that keep their real attention."""
    steers: Sequence[Steer] = ()
    """The heads that are pointed at edges, after their attention has been made uniform."""


def top_tokens_under_uniform_attention(
    model: GPT, passage: Passage, variants: Sequence[Variant]
) -> list[list[int]]:
    """Returns, for each variant of uniform attention, the model's top token at each step of a passage."""
    tokens = pad([passage.example.tokens] * len(variants), model.device)
    hidden = model.hidden(tokens, hooks=_UniformAttention(model, passage, variants))
    logits = model.unembed(hidden[:, passage.steps[0].position :])
    return logits.argmax(2).tolist()


class _UniformAttention(Hooks):
    """Replaces the model's attention, in a batch that has one row for each variant."""

    def __init__(self, model: GPT, passage: Passage, variants: Sequence[Variant]) -> None:
        super().__init__()
        settings = model.settings
        is_free = torch.zeros(settings.depth, len(variants), settings.heads, 1, 1).bool()
        self.steers_by_layer = defaultdict[int, list[tuple[int, int, Steer]]](list)
        """For each layer, its steered heads as (row, head, steer)."""
        for row, variant in enumerate(variants):
            for layer, head in variant.free:
                is_free[layer, row, head] = True
            for steer in variant.steers:
                for layer, head in steer.heads:
                    self.steers_by_layer[layer].append((row, head, steer))
        self.is_free: Bool[Tensor, "layer variant head 1 1"] = is_free.to(model.device)

        self.roles = _one_hot_roles(passage).to(model.device)
        self.is_nearby = _nearby_mask(passage).to(model.device)
        is_visible = torch.ones_like(self.is_nearby).tril()
        self.distant_mask: Float[Tensor, "query key"] = (is_visible & ~self.is_nearby).float()
        """A 1 for each key over which attention is spread: those that are visible and not nearby."""
        self.keys_per_role: Float[Tensor, "query role"] = (self.distant_mask @ self.roles).clamp(
            min=1
        )
        """How many of those keys each role has."""

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        # A pass that works out a thought has queries for the last positions only.
        first_query = key.shape[2] - query.shape[2]
        real = causal_pattern(attention_scores(query, key))
        pattern = torch.where(self.is_free[layer], real, self._made_uniform(real, first_query))
        for row, head, steer in self.steers_by_layer[layer]:
            if steer.position >= first_query:
                kinds = steer.edge_tokens.kinds.to(pattern)
                targets = steer.targets.to(pattern.device)
                index = (row, head, steer.position - first_query)
                pattern[index] = pointed(pattern[index], kinds, targets)
        return pattern @ value

    def _made_uniform(self, real: _Pattern, first_query: int) -> _Pattern:
        """Returns the pattern in which each distant key gets the mean attention of those of its role."""
        distant_mask = self.distant_mask[first_query:]
        total_by_role = (real * distant_mask) @ self.roles
        mean_by_role = total_by_role / self.keys_per_role[first_query:]
        spread = (mean_by_role @ self.roles.T) * distant_mask
        return torch.where(self.is_nearby[first_query:], real, spread)


def _one_hot_roles(passage: Passage) -> Float[Tensor, "key role"]:
    number_of_role: dict[Role, int] = {}
    for token in passage.tokens:
        number_of_role.setdefault(token.role, len(number_of_role))
    numbers = [number_of_role[token.role] for token in passage.tokens]
    return F.one_hot(torch.tensor(numbers)).float()


def _nearby_mask(passage: Passage) -> Bool[Tensor, "query key"]:
    """Returns, for each token, a mask of the tokens on which it keeps its real attention.

    Within the edge list, these reach back to the start of the previous edge. Elsewhere they reach back
    by as many tokens as the answer takes to write one hop of a path, and never into the list.
    """
    layout = passage.task.layout
    is_in_list = torch.tensor([token.edge is not None for token in passage.tokens])
    key_is_in_list = is_in_list[None, :]
    # The keyword after the list may merge the last edge, as a separator would, unless it ends the prompt.
    follows_list_token = is_in_list.roll(1)
    may_merge_an_edge = is_in_list | follows_list_token
    may_merge_an_edge[len(passage.example.prompt) - 1 :] = False
    query_may_merge_an_edge = may_merge_an_edge[:, None]

    # In `1 2 | 3 4`, the 4 reaches back over two edges and a separator, less its own token, to the 1.
    reach_in_list = 2 * len(layout.edge) + len(layout.between_edges) - 1
    tokens_per_hop = len(layout.step + layout.between_steps)

    positions = torch.arange(len(passage.tokens))
    distance_back = positions[:, None] - positions  # [query, key]
    nearby_in_list = distance_back <= reach_in_list
    nearby_elsewhere = (distance_back <= tokens_per_hop) & ~key_is_in_list
    is_nearby = torch.where(query_may_merge_an_edge, nearby_in_list, nearby_elsewhere)
    return is_nearby & (distance_back >= 0)
