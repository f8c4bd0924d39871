"""The real model with its attention made even, but for the heads that a theory names.

An even head keeps how much it looks at each role, and spreads that evenly over the role's tokens. So
it can still copy the goal, which has a role to itself, but it cannot choose among the edges. It also
keeps its attention on the few tokens just before its own, which is how an edge's ends are merged.
Each latent thought is a role of its own, so an even head can still read the thought that it wants.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool
from torch import Tensor

from graphmech.models import GPT, Heads, Hooks, pad
from graphmech.models.gpt import attention_scores, causal_pattern
from graphmech.tasks import Role
from graphmech.theories.heads import Head
from graphmech.theories.steering import Steer, pointed
from graphmech.theories.steps import Passage


class Variant(NamedTuple):
    """One way to run the model with even attention. With neither field, all heads are even."""

    free: Collection[Head] = ()
    """These heads attend as they like."""
    steers: Sequence[Steer] = ()
    """These are pointed at edges."""


class _Evening(Hooks):
    def __init__(self, model: GPT, passage: Passage, variants: Sequence[Variant]) -> None:
        super().__init__()
        settings = model.settings
        self.steers_in = defaultdict[int, list[tuple[int, int, Steer]]](list)
        """For each layer, the variant and the head of each steer."""
        is_free = torch.zeros(settings.depth, len(variants), settings.heads, 1, 1).bool()
        for row, variant in enumerate(variants):
            for layer, head in variant.free:
                is_free[layer, row, head] = True
            for steer in variant.steers:
                for layer, head in steer.heads:
                    self.steers_in[layer].append((row, head, steer))
        self.is_free = is_free.to(model.device)
        numbers: dict[Role, int] = {}
        roles = [numbers.setdefault(token.role, len(numbers)) for token in passage.tokens]
        self.roles = F.one_hot(torch.tensor(roles)).float().to(model.device)
        self.is_near = _near_tokens(passage).to(model.device)
        self.is_spread = (torch.ones_like(self.is_near).tril() & ~self.is_near).float()
        self.spread_over = (self.is_spread @ self.roles).clamp(min=1)
        """For each token and role, over how many tokens the attention is spread."""

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        # A pass that works out a thought holds only the last positions.
        first = key.shape[2] - query.shape[2]
        is_spread, is_near = self.is_spread[first:], self.is_near[first:]
        real = causal_pattern(attention_scores(query, key))
        for_each_token = ((real * is_spread) @ self.roles) / self.spread_over[first:]
        even = torch.where(is_near, real, (for_each_token @ self.roles.T) * is_spread)
        pattern = torch.where(self.is_free[layer], real, even)
        for row, head, steer in self.steers_in[layer]:
            if steer.position >= first:
                kinds, targets = (
                    steer.edge_tokens.kinds.to(pattern),
                    steer.targets.to(pattern.device),
                )
                looking = row, head, steer.position - first
                pattern[looking] = pointed(pattern[looking], kinds, targets)
        return pattern @ value


def _near_tokens(passage: Passage) -> Bool[Tensor, "pos key"]:
    """Marks, for each token, those on which it keeps its real attention.

    In the list, that is as far back as the start of the edge before. Elsewhere it is the last step.
    """
    layout = passage.task.layout
    in_list = torch.tensor([token.edge is not None for token in passage.tokens])
    # The keyword after the list may merge the last edge, as a separator would.
    merges = in_list | in_list.roll(1)
    merges[len(passage.example.prompt) - 1 :] = False
    within_list = 2 * len(layout.edge) + len(layout.between_edges) - 1
    within_answer = len(layout.step + layout.between_steps)
    positions = torch.arange(len(in_list))
    back = positions[:, None] - positions
    near = torch.where(merges[:, None], back <= within_list, (back <= within_answer) & ~in_list)
    return near & (back >= 0)


def tops_when_even(model: GPT, passage: Passage, variants: Sequence[Variant]) -> list[list[int]]:
    """Returns, for each variant, the model's token at each step of the passage."""
    tokens = pad([passage.example.tokens] * len(variants), model.device)
    hidden = model.hidden(tokens, hooks=_Evening(model, passage, variants))
    return model.unembed(hidden[:, passage.steps[0].position :]).argmax(2).tolist()
