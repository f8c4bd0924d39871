"""A looped model at another number of loops."""

from collections.abc import Sequence
from copy import copy

import torch

from graphmech.console import if_slow
from graphmech.models.decoding import length_batches, pad
from graphmech.models.gpt import GPT, Hooks
from graphmech.tasks import Example


def with_loops(model: GPT, loops: int) -> GPT:
    """The model with its shared layers run so many times. Both use the same weights."""
    changed = copy(model)
    changed.settings = model.settings.model_copy(update={"loops": loops})
    return changed


@torch.no_grad()
def top_tokens_by_loops(
    model: GPT, examples: Sequence[Example], loop_counts: Sequence[int]
) -> dict[int, list[int]]:
    """For each count of loops, the likeliest token at every step of every example's answer.

    A pass with fewer loops is the start of a pass with more, so one pass serves all the counts.
    Latent thoughts depend on every loop, so with those each count takes a pass of its own.
    """
    if model.settings.feeds_back and len(loop_counts) > 1:
        return {n: top_tokens_by_loops(model, examples, [n])[n] for n in loop_counts}
    depths = {loops: with_loops(model, loops).settings.depth for loops in loop_counts}
    deepest = with_loops(model, max(loop_counts))
    inputs = [example.tokens[:-1] for example in examples]
    said: dict[tuple[int, int], list[int]] = {}
    for rows in if_slow(list(length_batches(inputs)), "running prompts"):
        hooks = Hooks(keep=["residual"])
        deepest.hidden(pad([inputs[row] for row in rows], model.device), hooks=hooks)
        for loops, depth in depths.items():
            for row, stream in zip(rows, hooks.seen["residual"][depth], strict=True):
                at_steps = stream[len(examples[row].prompt) - 1 : len(inputs[row])]
                said[loops, row] = model.unembed(model.ln_final(at_steps)).argmax(-1).tolist()
    return {
        loops: [token for row in range(len(examples)) for token in said[loops, row]]
        for loops in loop_counts
    }
