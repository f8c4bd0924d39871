"""The base class of measurements. Each is one question, with its metrics, verdicts and pictures.

Only `measure` sees the model. The methods that take `found` see just the figures and tables that it
returned, so that a report can be written again from a run folder. docs/new-measurement.md has an example.
"""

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
"""What the name of a table or a picture must look like, since it becomes the name of a file."""

# The sizes of the samples in which `TracedMeasurement.check` looks for the longest example.
_QUICK_SAMPLE = 50
_VALIDATION_SAMPLE = 200


@dataclass(frozen=True)
class Result:
    """What a measurement returns."""

    figures: Scalars
    """The numbers by name, with None for an undefined one."""
    tables: dict[str, Table] = field(default_factory=dict)
    reason: str | None = None
    """Why some figures are None, if they are."""
    files: dict[str, Any] = field(default_factory=dict)
    """Text, or records to write as JSON, by path in the run folder. For graphmech's own measurements."""


class Measurement(ABC):
    """One question about a model. The first line of a subclass's docstring is that question."""

    title = ""
    """The title of its section in the report."""
    needs: tuple[Need, ...] = ()
    """What the run must have. Where one of these is lacking, `measure` is not called."""
    metrics: Sequence[Metric] = ()
    """The figures that reports list and compare. `measure` may return others too."""
    figures: tuple[str, ...] = ()
    """Further names that, like those of `metrics`, are stored as null where a need is not met."""
    comes_first = False
    """Whether it is taken and printed before the transcoders are trained."""

    @property
    def question(self) -> str:
        return inspect.cleandoc(type(self).__doc__ or "").partition("\n")[0]

    def check(self, setup: Setup) -> None:  # noqa: B027 (most have nothing to check)
        """Raises a `GraphmechError`, before any training, for settings that it cannot measure."""

    @abstractmethod
    def measure(self, subject: Subject) -> Result | Mapping[str, Any]:
        """Returns named numbers, alone or in a `Result` with tables. It must not change the model."""

    def verdicts(self, found: Findings) -> Iterable[Verdict]:
        """Yields its answers. The same rule judges a run, each job of a sweep and each snapshot."""
        return ()

    def describe(self, found: Findings) -> Iterable[Block]:
        """Yields its section of a run's report, which stands below the table of its metrics."""
        return ()

    def listing(self, found: Findings) -> Listing | None:
        """Returns the program that it found, if any, to be shown wherever the verdicts are."""
        return None

    def holds(self, found: Findings) -> bool:
        """Returns whether its figures describe the model. If not, a sweep's report leaves them out.

        Those of a program that failed its tests do not, for example.
        """
        return True

    def pooled_curve(self, found: Findings) -> Picture | None:
        """Returns a picture of one line, which a sweep draws for every job and averages over seeds.

        The line is the first series of the first panel. Its control, if it has one, is the second.
        """
        return None

    def take(self, subject: Subject) -> Result:
        """Runs `measure` if the needs are met, and returns its result as plain numbers, fit to store."""
        declared_names = [*self.figures, *(metric.name for metric in self.metrics)]
        nulls: Scalars = dict.fromkeys(declared_names)
        for need in self.needs:
            if reason := subject.lacks(need):
                return Result(nulls, reason=reason)

        with torch.no_grad(), full_float32():
            returned = self.measure(subject)
        try:
            result = returned if isinstance(returned, Result) else Result(dict(returned))
            figures = {name: _as_number(value) for name, value in result.figures.items()}
            if not all(FILE_NAME.fullmatch(name) for name in result.tables):
                raise ValueError("a table's name may hold only letters, digits, _ and -")
        except (TypeError, ValueError, RuntimeError) as error:
            raise GraphmechError(
                f"{type(self).__name__}.measure must return names with one number each, or a "
                f"graphmech.Result of them ({error})"
            ) from None
        return replace(result, figures=nulls | figures)


def _as_number(value: Any) -> float | None:
    """Returns an int as it is, so that counts stay whole, and anything else as a finite float or None."""
    if value is None or type(value) is int:
        return value
    return defined(float(value))


class TracedMeasurement(Measurement):
    """A measurement that traces or patches examples, which must therefore not be too long."""

    def check(self, setup: Setup) -> None:
        """Raises a `GraphmechError` if an example may have more tokens than can be traced."""
        tokens = _longest_example(setup, val_count=0, test_count=_QUICK_SAMPLE)
        # Drawing all the examples takes time, so it is done only if the quick sample leaves a doubt.
        if MAX_TRACE_TOKENS / 4 < tokens <= MAX_TRACE_TOKENS:
            tokens = _longest_example(setup, _VALIDATION_SAMPLE, setup.settings.analysis.examples)
        if tokens > MAX_TRACE_TOKENS:
            raise GraphmechError(
                f"a prompt and its answer may take {tokens:,} tokens, and at most {MAX_TRACE_TOKENS:,} "
                "are traced or patched; lower data.max_nodes, raise data.edge_drop, or set "
                "analysis.only=[accuracy,reliance,memorization]"
            )


def _longest_example(setup: Setup, val_count: int, test_count: int) -> int:
    """Returns the most tokens that a prompt and its longest allowed answer take, in a sample."""
    examples = setup.source.examples("val", val_count) + setup.source.examples("test", test_count)
    answer_limit = setup.task.layout.answer_limit
    return max(len(example.prompt) + answer_limit(example) for example in examples)
