"""Records and patches the residual stream at a prompt's thoughts, which are its last positions.

A latent thought's input is the model's own final state at the position before, so it is enough to
patch that input. A pause token's input is the same in every prompt, so there the residual stream is
patched at every depth.
"""

from collections.abc import Sequence
from functools import partial

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.models import Intervention, Reasoner
from graphmech.patching.activations import ActivationName, next_logits
from graphmech.tasks import Example

Thoughts = Float[Tensor, "prompt depth thought d_model"]


def unpatched_top_tokens(reasoner: Reasoner, prompts: Sequence[Example]) -> list[int]:
    """Returns the model's next token after each prompt, from the same batches as a patched run has."""
    return next_logits(reasoner.model, [prompt.tokens for prompt in prompts]).argmax(1).tolist()


def record_thoughts(reasoner: Reasoner, prompts: Sequence[Example]) -> Thoughts:
    """Runs the model, and returns the residual stream at each prompt's thoughts."""
    model = reasoner.model
    depths = _patched_depths(reasoner)
    thought_count = reasoner.task.layout.thoughts
    thoughts = torch.zeros(len(prompts), len(depths), thought_count, model.settings.d_model)

    def record(batch: list[int], depth: int, residuals: Float[Tensor, "row pos d_model"]) -> None:
        for index, residual in zip(batch, residuals, strict=True):
            thoughts[index, depth] = residual[_thought_positions(reasoner, prompts[index])]

    def recorders(batch: list[int]) -> list[Intervention]:
        """Returns the hooks for one batch, which is given as indices into `prompts`."""
        return [
            ActivationName("residual", depth).read_with(partial(record, batch, depth))
            for depth in depths
        ]

    next_logits(model, [prompt.tokens for prompt in prompts], recorders)
    return thoughts


def patched_top_tokens(
    reasoner: Reasoner,
    prompts: Sequence[Example],
    thoughts: Thoughts,
    is_patched: Bool[Tensor, "prompt thought"],
) -> list[int]:
    """Returns the model's next tokens when the marked thoughts are taken from `thoughts`.

    The model works out its other thoughts itself, so later ones build on the patch.
    """
    model = reasoner.model
    _, depth_count, _, d_model = thoughts.shape

    def patches(batch: list[int]) -> list[Intervention]:
        """Returns the hooks for one batch, which is given as indices into `prompts`."""
        length = max(len(prompts[index].tokens) for index in batch)
        mask = torch.zeros(len(batch), length, dtype=torch.bool)
        residuals = torch.zeros(depth_count, len(batch), length, d_model)
        for row, index in enumerate(batch):
            positions = _thought_positions(reasoner, prompts[index])
            mask[row, positions] = is_patched[index]
            residuals[:, row, positions] = thoughts[index]
        residuals = residuals.to(model.embed.weight)
        return [
            Intervention("residual", depth, mask, residuals[depth]) for depth in range(depth_count)
        ]

    return next_logits(model, [prompt.tokens for prompt in prompts], patches).argmax(1).tolist()


def _patched_depths(reasoner: Reasoner) -> range:
    """Returns the input alone for latent thoughts, and the input of every layer for pause tokens."""
    settings = reasoner.model.settings
    thoughts_are_latent = settings.feeds_back
    return range(1 if thoughts_are_latent else settings.depth)


def _thought_positions(reasoner: Reasoner, example: Example) -> slice:
    end = len(example.prompt)
    return slice(end - reasoner.task.layout.thoughts, end)
