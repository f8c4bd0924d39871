"""The contract of a measurement: one question, with its metrics, its verdict and its pictures."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from graphmech.errors import GraphmechError
from graphmech.measurements.blocks import Block, Listing, Picture
from graphmech.measurements.findings import Findings, Metric, Verdict
from graphmech.measurements.subject import Need, Subject
from graphmech.measurements.tally import Scalars, Table, defined
from graphmech.models.precision import full_float32
from graphmech.tasks import Setup
from graphmech.tracing.frozen import MAX_TRACE_TOKENS

FILE_NAME = re.compile(r"\w[\w-]*")


@dataclass(frozen=True)
class Result:
    figures: Scalars
    """The metrics, by name."""
    tables: dict[str, Table] = field(default_factory=dict)
    reason: str | None = None
    """Why metrics are null, if they are."""
    files: dict[str, Any] = field(default_factory=dict)
    """Text, or records to write as JSON, by path in the run folder. For graphmech's own measurements."""


class Measurement(ABC):
    """The first line of a subclass's docstring is its question."""

    title = ""
    """Of its section in the report."""
    needs: tuple[Need, ...] = ()
    metrics: Sequence[Metric] = ()
    figures: tuple[str, ...] = ()
    """Further names that, like those of `metrics`, are null where a need is not met."""
    comes_first = False
    """Whether it is taken and printed before the transcoders are trained."""

    @property
    def question(self) -> str:
        return inspect.cleandoc(type(self).__doc__ or "").partition("\n")[0]

    def check(self, setup: Setup) -> None:  # noqa: B027 (most have nothing to check)
        """Called before any training, to raise a `GraphmechError` for a setting that it cannot measure."""

    @abstractmethod
    def measure(self, subject: Subject) -> Result | Mapping[str, Any]:
        """Named numbers, alone or in a `Result` with tables. It must leave the model as it was."""

    def verdicts(self, found: Findings) -> Iterable[Verdict]:
        """The one rule by which a run, each job of a sweep and each step of a timeline are judged."""
        return ()

    def describe(self, found: Findings) -> Iterable[Block]:
        """Its section of a run's report, below the table of its metrics."""
        return ()

    def listing(self, found: Findings) -> Listing | None:
        """A program, to be shown wherever the verdicts are."""
        return None

    def holds(self, found: Findings) -> bool:
        """Whether its figures describe the model. Where they do not, a sweep's report leaves them out."""
        return True

    def pooled_curve(self, found: Findings) -> Picture | None:
        """One line with its control, which a sweep draws for every job and averages over seeds."""
        return None

    def take(self, subject: Subject) -> Result:
        """`measure` if the needs are met, with what it returns made fit to store."""
        nulls: Scalars = dict.fromkeys([*self.figures, *(metric.name for metric in self.metrics)])
        if reason := next(filter(None, map(subject.lacks, self.needs)), None):
            return Result(nulls, reason=reason)
        with torch.no_grad(), full_float32():
            found = self.measure(subject)
        try:
            result = found if isinstance(found, Result) else Result(dict(found))
            metrics = {name: _as_number(value) for name, value in result.figures.items()}
            if not all(map(FILE_NAME.fullmatch, result.tables)):
                raise ValueError("a table's name may hold only letters, digits, _ and -")
        except (TypeError, ValueError, RuntimeError) as error:
            raise GraphmechError(
                f"{type(self).__name__}.measure must return names with one number each, or a "
                f"graphmech.Result of them ({error})"
            ) from None
        return replace(result, figures=nulls | metrics)


def _as_number(value: Any) -> float | None:
    return value if value is None or type(value) is int else defined(float(value))


_FIRST_LOOK = 50
_VALIDATION_EXAMPLES = 200


class TracedMeasurement(Measurement):
    def check(self, setup: Setup) -> None:
        def longest(val: int, test: int) -> int:
            examples = setup.source.examples("val", val) + setup.source.examples("test", test)
            limit = setup.task.layout.answer_limit
            return max(len(example.prompt) + limit(example) for example in examples)

        tokens = longest(0, _FIRST_LOOK)
        if MAX_TRACE_TOKENS / 4 < tokens <= MAX_TRACE_TOKENS:
            tokens = longest(_VALIDATION_EXAMPLES, setup.settings.analysis.examples)
        if tokens > MAX_TRACE_TOKENS:
            raise GraphmechError(
                f"a prompt and its answer may take {tokens:,} tokens, and at most {MAX_TRACE_TOKENS:,} "
                "are traced or patched; lower data.max_nodes, raise data.edge_drop, or set "
                "analysis.only=[accuracy,reliance,memorization]"
            )
