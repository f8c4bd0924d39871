"""The ways in which a new GPT's weights can differ from torch's defaults. Each works in place."""

import torch
import torch.nn.functional as F
from torch import nn

_GPT2_WEIGHT_STD = 0.02
_FIXED_EMBEDDING_LENGTH = 3.0
_NEARBY_ROTARY_PAIRS = 3
"""How many of a head's rotary pairs, from the fastest turning on, favour nearby tokens."""
_NEARBY_SCORE_PER_PAIR = 4.0
"""What each of those pairs adds to the attention score of a token for itself."""


def init_like_gpt2(model: nn.Module) -> None:
    """Draws small normal weights and sets the biases to 0, for `model.init=gpt2`."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=_GPT2_WEIGHT_STD)
        if isinstance(module, nn.Linear):
            nn.init.zeros_(module.bias)


@torch.no_grad()
def point_first_head_at_nearby_tokens(query: nn.Linear, key: nn.Linear, d_head: int) -> None:
    """Makes a layer's first head attend mostly to its own token and the few before it.

    This is `model.init=nearby`. To read an edge, one head must join its two ends and another must match
    one of them. From uniform attention neither gets a gradient until the other works, and training sits
    on a plateau. Equal biases for queries and keys score highest where rotary positions have turned
    them least against each other, which is at the shortest distances.
    """
    # The first head owns the first `d_head` dimensions. This takes one dimension of each fast pair.
    dimensions = slice(0, min(2 * _NEARBY_ROTARY_PAIRS, d_head), 2)
    bias = (_NEARBY_SCORE_PER_PAIR * d_head**0.5) ** 0.5  # a score is query · key / sqrt(d_head)
    query.bias[dimensions] = bias
    key.bias[dimensions] = bias


@torch.no_grad()
def freeze_orthogonal_embeddings(embed: nn.Embedding) -> None:
    """Makes the embeddings orthogonal, as far as the width allows, and keeps them out of training.

    This is `model.fixed_embeddings`. Trained embeddings crowd into a few directions. That is enough to
    tell one node from another, but a sum of several nodes can then no longer be taken apart, so one
    position cannot hold all the nodes that a search has reached.
    """
    directions = nn.init.orthogonal_(torch.empty_like(embed.weight))
    embed.weight.copy_(_FIXED_EMBEDDING_LENGTH * F.normalize(directions, dim=1))
    embed.weight.requires_grad_(False)
