"""A model, and the examples on which it is measured. Measurements share its answers."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import Literal, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.graphs.subgraphs import Split
from graphmech.measurements.findings import counted
from graphmech.models import GPT, Reasoner, Transcoder
from graphmech.rules.record import Record
from graphmech.tasks import Choice, Example, Setup
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS

Need = Literal["world", "transcoders", "right answers", "rounds", "reward"]
T = TypeVar("T")


class Subject(Reasoner):
    def __init__(
        self,
        setup: Setup,
        model: GPT,
        transcoder: Transcoder | None,
        split: Split,
        count: int,
        final: bool = True,
        untrained_control: Callable[[], tuple[GPT, Transcoder] | None] = lambda: None,
        given: Sequence[Example] = (),
    ) -> None:
        """`final` is False during training, where tables and controls are not kept.

        `untrained_control` makes the model as it was before training, with transcoders of its own.
        `given` prompts take the place of the split's. Those with no right answer are not measured,
        and nor are those that the model was trained on.
        """
        super().__init__(model, setup.task)
        self.setup, self.settings, self.transcoder = setup, setup.settings, transcoder
        self.split, self.count, self.given = split, count, given
        self.final, self.untrained_control = final, untrained_control
        self.stored_program: Record | None = None
        """One that was fitted to this model before, and is to be tested in place of a new fit."""
        self.before_reward: GPT | None = None
        """The same model before its steps of reward, if this run took any."""

    @cached_property
    def examples(self) -> list[Example]:
        """With their reference answers."""
        if not self.given:
            return self.setup.source.examples(self.split, self.count)
        rng, seen = self.setup.source.rng("given"), set(self.setup.seen.tolist())
        solved = (self.task.solved(one, rng) for one in self.given if one.mark not in seen)
        return list(filter(self.task.is_right, solved))

    @cached_property
    def answered(self) -> list[Example]:
        """The same examples, with the model's answers. Only those that leave the reference are decoded."""
        states = self.step_states.split([len(example.answer) for example in self.examples])
        leaves = [
            tuple(self.model.unembed(own).argmax(1).tolist()) != one.answer
            for one, own in zip(self.examples, states, strict=True)
        ]
        decoded = iter(self.with_answers(list(compress(self.examples, leaves))))
        both = zip(self.examples, leaves, strict=True)
        return [next(decoded) if left else example for example, left in both]

    @cached_property
    def right(self) -> list[Example]:
        return list(filter(self.task.is_right, self.answered))

    @cached_property
    def choices(self) -> list[Choice]:
        """One for each token of each reference answer."""
        return [choice for example in self.examples for choice in self.task.choices(example)]

    @property
    def walks_edges(self) -> bool:
        return any(choice.offered for choice in self.choices)

    @cached_property
    def step_states(self) -> Float[Tensor, "step d_model"]:
        """What the model unembeds at each of those steps, given the reference answer so far."""
        return torch.cat(self.answer_states(self.examples))

    @property
    def features(self) -> Transcoder:
        """The transcoders, for a measurement that says that it needs them."""
        assert self.transcoder is not None
        return self.transcoder

    @property
    def max_features(self) -> int:
        return self.features.feature_cap(self.settings.trace.max_features)

    def if_final(self, limit: T) -> T | None:
        """An `analysis.*` limit. During training, the callback's `examples` is the only one."""
        return limit if self.final else None

    def lacks(self, need: Need) -> str | None:
        """Why the need is not met, if it is not."""
        if need == "world" and not self.task.has_world:
            return "each example has a fresh graph, so there is no world"
        if need == "transcoders" and not self.model.settings.d_mlp:
            return "the model has no MLPs, and so no transcoders"
        if need == "transcoders" and self.model.settings.feeds_back:
            return NOT_THROUGH_THOUGHTS
        if need == "reward" and self.before_reward is None:
            return "only the run that rewards a model keeps it as it was before"
        if need == "rounds" and not self.model.settings.has_rounds:
            return "the model has neither loops nor latent thoughts"
        if need == "transcoders" and self.transcoder is None:
            return "the run has no transcoders"
        if need == "right answers" and not self.right:
            return f"the model answered none of {counted(len(self.examples), 'example')} rightly"
        return None
