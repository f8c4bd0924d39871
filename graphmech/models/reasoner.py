"""Pairs a model with its task, so that it can answer examples. Every measurement takes such a pair.

A reference is an example with a right answer. It supplies the prompt, and limits the length of the
model's own answer.
"""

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
    """A model with its task. It needs no run folder."""

    def __init__(self, model: GPT, task: Task) -> None:
        self.model = model
        self.task = task

    def with_answers(
        self,
        references: Sequence[Example],
        stand_in: Transcoder | None = None,
        sampling: Sampling | None = None,
    ) -> list[Example]:
        """Returns the examples with the model's answers. `stand_in` is a transcoder to replace the MLPs."""
        unanswered = [replace(reference, answer=()) for reference in references]
        return self.continued(unanswered, references, stand_in, sampling)

    def continued(
        self,
        begun: Sequence[Example],
        references: Sequence[Example],
        stand_in: Transcoder | None = None,
        sampling: Sampling | None = None,
    ) -> list[Example]:
        """Returns the examples in `begun`, with their partial answers continued by the model.

        Each reference limits the number of new tokens. Those already in the answer do not count.
        """
        layout = self.task.layout
        limits = [layout.answer_limit(reference) for reference in references]
        prompts = [example.tokens for example in begun]
        max_new_tokens = max(limits, default=0)
        continuations = decode(self.model, prompts, max_new_tokens, layout.end, stand_in, sampling)
        return [
            replace(example, answer=example.answer + continuation[:limit])
            for example, continuation, limit in zip(begun, continuations, limits, strict=True)
        ]

    def with_own_scratchpad(self, references: Sequence[Example]) -> list[Example]:
        """Returns the examples with the model's own scratchpad (chain of thought), then the right answer.

        An example is dropped if the model's scratchpad cannot be parsed. For a task without a
        scratchpad, the references are returned as they are.
        """
        if self.task.layout.scratchpad_end is None:
            return list(references)
        examples = [
            self.task.with_notes_of(answered, reference)  # the notes are the scratchpad
            for answered, reference in zip(self.with_answers(references), references, strict=True)
        ]
        return [example for example in examples if example is not None]

    def answer_states(self, examples: Sequence[Example]) -> list[Float[Tensor, "step d_model"]]:
        """Returns the states that the model unembeds to predict each token of each example's answer."""
        inputs = [example.tokens[:-1] for example in examples]
        answer_lengths = [len(example.answer) for example in examples]
        return hidden_states(self.model, inputs, answer_lengths)

    @torch.no_grad()
    @full_float32()
    def likelihoods(self, examples: Sequence[Example]) -> Iterator[Float[Tensor, " step"]]:
        """Returns, for each example, the probability that the model gives to each token of its answer."""
        by_example = []
        for example, states in zip(examples, self.answer_states(examples), strict=True):
            probabilities = self.model.unembed(states).softmax(-1)
            by_example.append(probabilities[range(len(states)), example.answer].cpu())
        return iter(by_example)

    @torch.no_grad()
    @full_float32()
    def top_tokens(self, prompts: Sequence[Tokens]) -> dict[Tokens, int]:
        """Returns the likeliest next token of each prompt."""
        distinct_prompts = list(dict.fromkeys(prompts))
        last_states = hidden_states(self.model, distinct_prompts, [1] * len(distinct_prompts))
        return {
            prompt: int(self.model.unembed(state).argmax())
            for prompt, state in zip(distinct_prompts, last_states, strict=True)
        }
