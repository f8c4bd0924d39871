"""The contract of a measurement: one question, asked of a model during training and after it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.config.settings import Settings
from graphmech.config.targets import build
from graphmech.errors import GraphmechError
from graphmech.graphs.subgraphs import Split
from graphmech.metrics.accuracy import answer, is_right
from graphmech.metrics.look_ahead import look_ahead
from graphmech.metrics.tally import Scalars, Table, defined
from graphmech.models.decoding import step_states
from graphmech.models.gpt import GPT
from graphmech.models.transcoder import Transcoder
from graphmech.tasks.choices import Choice, choices_in
from graphmech.tasks.example import Example
from graphmech.tasks.setup import Setup
from graphmech.tasks.task import Task

Need = Literal["world", "transcoders", "right answers"]
T = TypeVar("T")


@dataclass
class Subject:
    """A model, and the examples on which it is measured. Measurements share its answers."""

    setup: Setup
    model: GPT
    transcoder: Transcoder | None
    split: Split
    count: int
    final: bool = True
    """False during training, where tables and controls are not kept."""
    untrained_control: Callable[[], tuple[GPT, Transcoder] | None] = lambda: None
    """Makes the model as it was before training, with briefly trained transcoders of its own."""
    given: Sequence[Example] = ()
    """Prompts that take the place of the split's. Those with no right answer are not measured."""

    @property
    def task(self) -> Task:
        return self.setup.task

    @property
    def settings(self) -> Settings:
        return self.setup.settings

    @cached_property
    def examples(self) -> list[Example]:
        """With their reference answers."""
        if not self.given:
            return self.setup.source.examples(self.split, self.count)
        task, rng = self.task, self.setup.source.rng("given")
        solved = (replace(one, answer=task.solve(one.graph, one.query, rng)) for one in self.given)
        return [one for one in solved if is_right(task, one)]

    @cached_property
    def answered(self) -> list[Example]:
        """The same examples, with the model's answers."""
        return answer(self.model, self.task, self.examples)

    @cached_property
    def right(self) -> list[Example]:
        return [example for example in self.answered if is_right(self.task, example)]

    @cached_property
    def choices(self) -> list[Choice]:
        """One for each token of each reference answer."""
        return [choice for one in self.examples for choice in choices_in(self.task, one)]

    @cached_property
    def step_states(self) -> Float[Tensor, "step d_model"]:
        """What the model unembeds at each of those steps, given the reference answer so far."""
        return torch.cat(step_states(self.model, self.examples))

    @cached_property
    def look_ahead(self) -> Scalars:
        """Empty unless the answers are paths."""
        if not self.task.answers_are_paths:
            return {}
        tops = [self.model.unembed(some).argmax(1) for some in self.step_states.split(256)]
        return look_ahead(self.choices, torch.cat(tops).tolist())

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
        if need == "world":
            return (
                None
                if self.task.has_world
                else "each example has a fresh graph, so there is no world"
            )
        if need == "transcoders" and not self.model.settings.d_mlp:
            return "the model has no MLPs, and so no transcoders"
        if need == "transcoders":
            return "the run has no transcoders" if self.transcoder is None else None
        return (
            None
            if self.right
            else f"the model answered none of {len(self.examples):,} examples rightly"
        )


@dataclass(frozen=True)
class Result:
    figures: Scalars
    tables: dict[str, Table] = field(default_factory=dict)
    reason: str | None = None
    """Why figures are null, if they are."""
    files: dict[str, Any] = field(default_factory=dict)
    """Text, or records to write as JSON, by path in the run folder. For graphmech's own measurements."""


class Measurement(ABC):
    """The first line of a subclass's docstring describes it in the report."""

    needs: tuple[Need, ...] = ()
    figures: tuple[str, ...] = ()
    """The names that are null where a need is not met."""

    def check(self, setup: Setup) -> None:  # noqa: B027 (most have nothing to check)
        """Called before any training, to raise a `GraphmechError` for a setting that it cannot measure."""

    @abstractmethod
    def measure(self, subject: Subject) -> Result | Mapping[str, Any]:
        """Named numbers, alone or in a `Result` with tables. It must leave the model as it was."""

    def take(self, subject: Subject) -> Result:
        """`measure` if the needs are met, with what it returns made fit to store."""
        nulls: Scalars = dict.fromkeys(self.figures)
        if reason := next(filter(None, map(subject.lacks, self.needs)), None):
            return Result(nulls, reason=reason)
        with torch.no_grad(), torch.autocast(subject.model.device.type, enabled=False):
            found = self.measure(subject)
        try:
            result = found if isinstance(found, Result) else Result(dict(found))
            figures = {name: _as_number(value) for name, value in result.figures.items()}
            if not all(re.fullmatch(r"\w[\w-]*", name) for name in result.tables):
                raise ValueError("a table's name may hold only letters, digits, _ and -")
        except (TypeError, ValueError, RuntimeError) as error:
            raise GraphmechError(
                f"{type(self).__name__}.measure must return names with one number each, or a "
                f"graphmech.Result of them ({error})"
            ) from None
        return replace(result, figures=nulls | figures)


def _as_number(value: Any) -> float | None:
    return value if value is None or type(value) is int else defined(float(value))


def chosen_measurements(settings: Settings) -> dict[str, Measurement]:
    measurements: dict[str, Measurement] = {}
    for name, target in settings.chosen_measurements.items():
        one: Measurement = build(f"measurements.{name}", target, Measurement)
        measurements[name] = one
        if isinstance(one.needs, str) or not set(one.needs) <= {
            "world",
            "transcoders",
            "right answers",
        }:
            raise GraphmechError(
                f"{type(one).__name__}.needs is {one.needs!r}; use a tuple of "
                "'world', 'transcoders' and 'right answers'"
            )
    return measurements
