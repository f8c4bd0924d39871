"""The states that a model carries from one round of its search to the next.

A round is a latent thought or, in a model that has none, a loop. A thought's state is its input. A
loop's is the residual stream after it, at the last token, which makes the choice.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.models import Intervention, Reasoner
from graphmech.patching.activations import Name, next_logits
from graphmech.tasks import Example

States = Float[Tensor, "prompt round d_model"]


class Rounds:
    """Reads and replaces a model's states. Rounds count from 1 on pages, and from 0 here."""

    def __init__(self, reasoner: Reasoner) -> None:
        self.model, self.task = reasoner.model, reasoner.task
        self.are_thoughts = self.model.settings.feeds_back and self.task.layout.thoughts > 0
        self.count = self.task.layout.thoughts if self.are_thoughts else self.model.settings.loops
        self.name = "thought" if self.are_thoughts else "loop"

    def _depth(self, round: int) -> int:
        return 0 if self.are_thoughts else 1 + (self.model.settings.layers - 1) * (round + 1)

    def _position(self, prompt: Example, round: int) -> int:
        if self.are_thoughts:
            return len(prompt.prompt) - self.count + round
        return len(prompt.tokens) - 1

    def states(self, prompts: Sequence[Example]) -> States:
        states = torch.zeros(len(prompts), self.count, self.model.settings.d_model)

        def keeping(rows: list[int], round: int) -> Intervention:
            def keep(streams: Tensor) -> None:
                positions = [self._position(prompts[row], round) for row in rows]
                states[rows, round] = streams[range(len(rows)), positions].to(states)

            return Name("residual", self._depth(round)).watched(keep)

        tokens = [prompt.tokens for prompt in prompts]
        next_logits(self.model, tokens, lambda rows: [keeping(rows, n) for n in range(self.count)])
        return states

    def tops_given(
        self, prompts: Sequence[Example], round: int, states: Float[Tensor, "prompt d_model"]
    ) -> list[int]:
        """Returns the model's next tokens when one round's state is given, and the rest runs free."""

        def giving(rows: list[int]) -> list[Intervention]:
            at = torch.zeros(
                len(rows), max(len(prompts[row].tokens) for row in rows), dtype=torch.bool
            )
            at[range(len(rows)), [self._position(prompts[row], round) for row in rows]] = True
            given = states[rows, None].to(self.model.embed.weight)
            return [Intervention("residual", self._depth(round), at, given)]

        tokens = [prompt.tokens for prompt in prompts]
        return next_logits(self.model, tokens, giving).argmax(1).tolist()
