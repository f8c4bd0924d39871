"""A model with its task. Every instrument and measurement takes one, and it needs no folder."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.models.decoding import Sampling, decode, hidden_states
from graphmech.models.gpt import GPT
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import Transcoder
from graphmech.tasks import Example, Task, Tokens


class Reasoner:
    def __init__(self, model: GPT, task: Task) -> None:
        self.model, self.task = model, task

    def with_answers(
        self,
        references: Sequence[Example],
        stand_in: Transcoder | None = None,
        sampling: Sampling | None = None,
    ) -> list[Example]:
        """With the model's answers in place of their own. `stand_in` replaces every MLP."""
        unanswered = [replace(reference, answer=()) for reference in references]
        return self.continued(unanswered, references, stand_in, sampling)

    def continued(
        self,
        begun: Sequence[Example],
        references: Sequence[Example],
        stand_in: Transcoder | None = None,
        sampling: Sampling | None = None,
    ) -> list[Example]:
        """Each answer as the model goes on with it, for as long as its reference allows."""
        limits = list(map(self.task.layout.answer_limit, references))
        prompts, longest = [example.tokens for example in begun], max(limits, default=0)
        written = decode(self.model, prompts, longest, self.task.layout.end, stand_in, sampling)
        return [
            replace(one, answer=one.answer + tokens[:limit])
            for one, tokens, limit in zip(begun, written, limits, strict=True)
        ]

    def with_own_notes(self, references: Sequence[Example]) -> list[Example]:
        """Returns right answers that open with the model's own scratchpad, where that can be read."""
        if self.task.layout.scratchpad_end is None:
            return list(references)
        both = zip(self.with_answers(references), references, strict=True)
        return list(filter(None, (self.task.with_notes_of(*pair) for pair in both)))

    def answer_states(self, examples: Sequence[Example]) -> list[Float[Tensor, "step d_model"]]:
        """What the model unembeds to predict each token of each example's answer."""
        counts = [len(example.answer) for example in examples]
        return hidden_states(self.model, [example.tokens[:-1] for example in examples], counts)

    @torch.no_grad()
    @full_float32()
    def likelihoods(self, examples: Sequence[Example]) -> Iterator[Float[Tensor, " step"]]:
        """The probability of each token of each example's answer."""
        by_example = []
        for example, states in zip(examples, self.answer_states(examples), strict=True):
            probabilities = self.model.unembed(states).softmax(-1)
            by_example.append(probabilities[range(len(states)), example.answer].cpu())
        return iter(by_example)

    @torch.no_grad()
    @full_float32()
    def top_tokens(self, prompts: Sequence[Tokens]) -> dict[Tokens, int]:
        """The likeliest next token of each prompt."""
        distinct = list(dict.fromkeys(prompts))
        states = hidden_states(self.model, distinct, [1] * len(distinct))
        tops = (int(self.model.unembed(state).argmax()) for state in states)
        return dict(zip(distinct, tops, strict=True))
