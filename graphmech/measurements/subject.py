"""What a measurement is handed: a model, its task, and the examples on which it is measured.

The examples and the model's answers to them are computed on first use, and all measurements share them.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.graphs.subgraphs import Split
from graphmech.models import GPT, Reasoner, Transcoder
from graphmech.rules.record import Record
from graphmech.tasks import Choice, Example, Setup
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS
from graphmech.words import counted

Need = Literal["world", "transcoders", "right answers", "rounds", "reward"]
"""What a measurement may need of a run. "rounds" are the model's loops or latent thoughts."""
T = TypeVar("T")


class Subject(Reasoner):
    """A model with its task, as a `Reasoner` is, and with `count` examples of one split.

    `final` is True after training. It is False during training, where tables and controls are not kept.
    `untrained_control` makes the model as it was before training, with transcoders of its own.
    `given` holds a user's prompts, which take the place of the split's.
    """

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
        super().__init__(model, setup.task)
        self.setup = setup
        self.settings = setup.settings
        self.transcoder = transcoder
        self.split = split
        self.count = count
        self.final = final
        self.untrained_control = untrained_control
        self.given = given
        self.stored_program: Record | None = None
        """A program that was fitted to this model before, and is to be tested in place of a new fit."""
        self.before_reward: GPT | None = None
        """The same model before its steps of reward, if this run took any."""

    @cached_property
    def examples(self) -> list[Example]:
        """The examples to measure, with their reference answers.

        Of a user's prompts, it leaves out those that the model was trained on or that have no right answer.
        """
        if not self.given:
            return self.setup.source.examples(self.split, self.count)
        rng = self.setup.source.rng("given")
        training_hashes = set(self.setup.seen.tolist())
        unseen = [example for example in self.given if example.split_hash not in training_hashes]
        solved = [self.task.solved(example, rng) for example in unseen]
        return [example for example in solved if self.task.is_right(example)]

    @cached_property
    def step_states(self) -> Float[Tensor, "step d_model"]:
        """The final hidden state that predicts each token of each reference answer, by teacher forcing."""
        return torch.cat(self.answer_states(self.examples))

    @cached_property
    def answered(self) -> list[Example]:
        """The same examples, with the model's greedy answers in place of the references."""
        states = self.step_states.split([len(example.answer) for example in self.examples])
        return self._decode_where_different(self.examples, states)

    def greedy_answers(self, references: Sequence[Example]) -> list[Example]:
        """Returns any examples with the model's greedy answers in place of their reference answers.

        It is faster than `with_answers`, since it decodes only where the model departs from the reference.
        """
        return self._decode_where_different(references, self.answer_states(references))

    def _decode_where_different(
        self, references: Sequence[Example], states: Sequence[Float[Tensor, "step d_model"]]
    ) -> list[Example]:
        # Decoding is slow. Where teacher forcing predicts every token of the reference, greedy decoding
        # would write just that, so only the other examples are decoded.
        differing = []
        for index, example in enumerate(references):
            predicted = tuple(self.model.unembed(states[index]).argmax(1).tolist())
            if predicted != example.answer:
                differing.append(index)

        answered = list(references)
        decoded = self.with_answers([references[index] for index in differing])
        for index, example in zip(differing, decoded, strict=True):
            answered[index] = example
        return answered

    @cached_property
    def right(self) -> list[Example]:
        """Those of `answered` in which the model's answer is right."""
        return [example for example in self.answered if self.task.is_right(example)]

    @cached_property
    def choices(self) -> list[Choice]:
        """The right and the offered tokens at each step of each reference answer, as in `step_states`."""
        return [choice for example in self.examples for choice in self.task.choices(example)]

    @property
    def walks_edges(self) -> bool:
        """Whether any step of an answer chooses among the listed edges from the current node."""
        return any(choice.offered for choice in self.choices)

    @property
    def required_transcoder(self) -> Transcoder:
        """`transcoder`, for a measurement that needs "transcoders" and so knows that it is not None."""
        assert self.transcoder is not None
        return self.transcoder

    @property
    def max_features(self) -> int:
        """The most features that one attribution graph may hold."""
        return self.required_transcoder.feature_cap(self.settings.trace.max_features)

    def if_final(self, limit: T) -> T | None:
        """Returns the limit after training, and None during training, for use as in `examples[:limit]`.

        The `analysis.*` limits are for the final analysis. During training, all `count` examples are used.
        """
        return limit if self.final else None

    def lacks(self, need: Need) -> str | None:
        """Returns why the need is not met, or None if it is met."""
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
