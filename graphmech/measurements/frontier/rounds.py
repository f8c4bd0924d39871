"""Records and patches the states that a model carries from one round of its search to the next.

A round is a latent thought or, in a model that has none, a loop. A thought's state is its input. A
loop's state is the residual stream after that loop, at the last token, which makes the choice.
"""

from collections.abc import Sequence
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.models import Intervention, Reasoner
from graphmech.patching.activations import ActivationName, next_logits
from graphmech.tasks import Example

States = Float[Tensor, "prompt round d_model"]


class Rounds:
    """Gives access to the state of each round. Rounds count from 0 here, and from 1 in reports."""

    def __init__(self, reasoner: Reasoner) -> None:
        self.model = reasoner.model
        self.task = reasoner.task
        self.are_thoughts = self.model.settings.feeds_back and self.task.layout.thoughts > 0
        self.count = self.task.layout.thoughts if self.are_thoughts else self.model.settings.loops
        self.name = "thought" if self.are_thoughts else "loop"

    def states(self, prompts: Sequence[Example]) -> States:
        """Runs the model, and returns the state of every round of each prompt."""
        states = torch.zeros(len(prompts), self.count, self.model.settings.d_model)

        def record(
            batch: list[int], round_index: int, residuals: Float[Tensor, "row pos d_model"]
        ) -> None:
            positions = [self._position(prompts[index], round_index) for index in batch]
            states[batch, round_index] = residuals[range(len(batch)), positions].to(states)

        def recorders(batch: list[int]) -> list[Intervention]:
            """Returns the hooks for one batch, which is given as indices into `prompts`."""
            hooks = []
            for round_index in range(self.count):
                hook_point = ActivationName("residual", self._depth(round_index))
                hooks.append(hook_point.read_with(partial(record, batch, round_index)))
            return hooks

        next_logits(self.model, [prompt.tokens for prompt in prompts], recorders)
        return states

    def patched_top_tokens(
        self, prompts: Sequence[Example], round_index: int, states: Float[Tensor, "prompt d_model"]
    ) -> list[int]:
        """Returns the model's next tokens when one round's state is replaced. Later rounds build on it."""

        def patches(batch: list[int]) -> list[Intervention]:
            """Returns the hook for one batch, which is given as indices into `prompts`."""
            length = max(len(prompts[index].tokens) for index in batch)
            positions = [self._position(prompts[index], round_index) for index in batch]
            mask = torch.zeros(len(batch), length, dtype=torch.bool)
            mask[range(len(batch)), positions] = True
            new_states = states[batch, None].to(self.model.embed.weight)
            return [Intervention("residual", self._depth(round_index), mask, new_states)]

        logits = next_logits(self.model, [prompt.tokens for prompt in prompts], patches)
        return logits.argmax(1).tolist()

    def _depth(self, round_index: int) -> int:
        """Returns how many layers have run when the residual stream holds a round's state."""
        if self.are_thoughts:
            return 0
        # A looped model runs its first layer once, and all the others in every loop.
        layers_per_loop = self.model.settings.layers - 1
        return 1 + layers_per_loop * (round_index + 1)

    def _position(self, example: Example, round_index: int) -> int:
        """Returns the position of the token that holds a round's state."""
        if self.are_thoughts:
            first_thought = len(example.prompt) - self.count
            return first_thought + round_index
        return len(example.tokens) - 1
