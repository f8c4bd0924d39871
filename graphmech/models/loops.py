"""Runs a looped model, which repeats all its blocks but the first, at other numbers of loops."""

from collections.abc import Sequence
from copy import copy

import torch

from graphmech.console import with_progress_if_slow
from graphmech.models.decoding import length_batches, pad
from graphmech.models.gpt import GPT, Hooks
from graphmech.tasks import Example


def with_loops(model: GPT, loops: int) -> GPT:
    """Returns a model that shares this one's weights, and runs the given number of loops."""
    changed = copy(model)
    changed.settings = model.settings.model_copy(update={"loops": loops})
    return changed


@torch.no_grad()
def top_tokens_by_loops(
    model: GPT, examples: Sequence[Example], loop_counts: Sequence[int]
) -> dict[int, list[int]]:
    """Returns, for each count of loops, the likeliest token at every step of every example's answer.

    The answers are teacher-forced, and the steps of all examples are joined into one list.
    """
    if model.settings.feeds_back and len(loop_counts) > 1:
        # Latent thoughts depend on every loop, so each count takes a pass of its own.
        return {
            loops: top_tokens_by_loops(model, examples, [loops])[loops] for loops in loop_counts
        }

    # A pass with fewer loops is the start of a pass with more, so the longest serves all the counts.
    deepest_model = with_loops(model, max(loop_counts))
    depths = {loops: with_loops(model, loops).settings.depth for loops in loop_counts}
    inputs = [example.tokens[:-1] for example in examples]
    predicted: dict[tuple[int, int], list[int]] = {}  # by count of loops and index of the example
    for batch in with_progress_if_slow(list(length_batches(inputs)), "running prompts"):
        hooks = Hooks(keep=["residual"])
        deepest_model.hidden(pad([inputs[index] for index in batch], model.device), hooks=hooks)
        for loops, depth in depths.items():
            for index, stream in zip(batch, hooks.seen["residual"][depth], strict=True):
                at_answer_steps = stream[len(examples[index].prompt) - 1 : len(inputs[index])]
                logits = model.unembed(model.ln_final(at_answer_steps))
                predicted[loops, index] = logits.argmax(-1).tolist()
    return {
        loops: [token for index in range(len(examples)) for token in predicted[loops, index]]
        for loops in loop_counts
    }
