"""One next token of a model, with all that can be asked about it without an attribution graph."""

import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.api.answer import Answer, graded, likeliest
from graphmech.api.explanation import Explanation
from graphmech.api.program import Program
from graphmech.errors import GraphmechError
from graphmech.measurements.frontier.reading import Probe
from graphmech.measurements.reliance import context_reliance, without_each_edge
from graphmech.models import Reasoner
from graphmech.patching.activations import Activations
from graphmech.tasks import Evidence, Example, Task
from graphmech.tasks.roles import Token


@dataclass(frozen=True, repr=False)
class Prediction:
    """Layers, heads and positions count from 0."""

    reasoner: Reasoner
    example: Example
    """The text that the model has read: the prompt and any typed start of the answer."""
    completed: Example
    """The same, with the model's whole answer."""
    explain: Callable[[], Explanation]
    """Patches the same step."""
    known_program: Callable[[], Program | None]
    """Returns the model's program, if that needs no new fit."""
    frontier_probe: Callable[[], Probe | None]
    """Returns the probe that reads the model's thoughts or loops, if it has any."""
    run_name: str

    def __repr__(self) -> str:
        token, probability = self.traced
        return f"<Prediction of {token} (p={probability:.3f}) after {len(self.tokens)} tokens>"

    @property
    def task(self) -> Task:
        return self.reasoner.task

    @property
    def tokens(self) -> list[str]:
        return [self.task.vocab.words[token] for token in self.example.tokens]

    @property
    def answer(self) -> Answer:
        return graded(self.task, self.completed)

    @cached_property
    def _activations(self) -> Activations:
        return Activations.of_each(self.reasoner.model, [self.example.tokens])[0]

    @cached_property
    def patterns(self) -> Float[Tensor, "layer head query key"]:
        """Where every head attends."""
        layers = range(self.reasoner.model.settings.depth)
        return torch.stack([self._activations[f"pattern.{layer}"] for layer in layers])

    @property
    def _logits(self) -> Float[Tensor, " vocab"]:
        return self._activations["logits"][-1]

    @property
    def prediction(self) -> dict[str, float]:
        """The likeliest next tokens."""
        return likeliest(self.task, self._logits)

    @property
    def token(self) -> int:
        """The token that is explained."""
        return int(self._logits.argmax())

    @property
    def traced(self) -> tuple[str, float]:
        """The word of that token, and its probability."""
        return self.task.vocab.words[self.token], float(self._logits.softmax(0)[self.token])

    @property
    def traces_the_prediction(self) -> bool:
        return self.traced[0] == next(iter(self.prediction))

    @cached_property
    def slip(self) -> int | None:
        """The place in a wrong answer of its first wrong token."""
        return self.task.first_slip(self.completed)

    @cached_property
    def explanation(self) -> Explanation | str:
        """By patching or, where there can be none, the reason."""
        try:
            return self.explain()
        except GraphmechError as error:
            return str(error)

    @cached_property
    def edge_deletions(self) -> list[float]:
        """The token's probability with each listed edge deleted in turn."""
        with_token = replace(self.example, answer=(*self.example.answer, self.token))
        return without_each_edge(self.reasoner, with_token)

    @cached_property
    def layout(self) -> list[Token]:
        return self.task.layout.tokens(self.completed)[: len(self.example.tokens)]

    @cached_property
    def evidence(self) -> Evidence | None:
        """Behind the next token that has any: in the model's answer if right, else in a right one."""
        task, typed = self.task, self.example.answer
        right = self.completed
        if not self.answer.correct:
            rng = random.Random(0)
            tries = [task.solve(right.graph, right.query, rng) for _ in range(16)]
            right = replace(right, answer=max(tries, key=lambda t: t[: len(typed)] == typed))
            if not task.is_right(right):
                return None
        start = len(typed) if right.answer[: len(typed)] == typed else 0
        return next(filter(None, task.evidence(right)[start:]), None)

    @cached_property
    def context_reliance(self) -> float | None:
        """Of the traced token. None unless it is in a right answer and rests on an edge."""
        if not (self.answer.correct and self.traces_the_prediction):
            return None
        steps = context_reliance(self.reasoner, [self.completed])
        return next((step.value for step in steps if step.place == len(self.example.answer)), None)
