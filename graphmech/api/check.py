"""The result of `run.check`, which prints as a verdict with its evidence."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphmech.models import Reasoner
from graphmech.tasks import Example
from graphmech.tasks.source import ExampleSource
from graphmech.theories import sentences
from graphmech.theories.checking import check_theory
from graphmech.theories.results import CheckResult, Test
from graphmech.theories.theory import Theory

_WIDTH = 110


@dataclass(repr=False)
class Check(CheckResult):
    """In Python, layers and heads count from 0. In what is printed they count from 1."""

    @classmethod
    def of(
        cls,
        reasoner: Reasoner,
        theory: Theory,
        references: Sequence[Example],
        source: ExampleSource | None,
    ) -> "Check":
        return cls(**vars(check_theory(reasoner, theory, references, source)))

    @property
    def scope(self) -> str:
        """Sentences on the shapes of graph for which the theory holds."""
        return sentences.scope_of(self.shapes)

    def __repr__(self) -> str:
        remarks = [*map(str, sentences.faults_of(self)), *sentences.links_of(self)]
        if self.shapes and self.partly_confirmed:
            remarks.append(self.scope)
        remarks += map(sentences.counterexample_in_words, self.counterexamples[:1])
        verdict = _filled(f"{self.name}. {sentences.summary_of(self)}")
        return "\n".join([verdict, *self._rows(), *map(_filled, remarks)])

    def _rows(self) -> Iterator[str]:
        yield from (_row(name, test) for name, test in self.tests.items())
        for number, look in enumerate(self.looks, start=1):
            yield f"  {sentences.name_of(number, look)}, line {look.line}"
            yield from (_row(f"  {name}", test) for name, test in look.tests.items())


def _row(name: str, test: Test) -> str:
    label = sentences.CONTROL_LABELS.get(name.strip())
    control = "" if test.control is None else f"{test.control:.2f} with {label}"
    figure = sentences.with_interval(test)
    return f"  {name:<13}{figure:<19}{test.status:<12}{test.cases:>6,} steps   {control}".rstrip()


def _filled(text: str) -> str:
    return textwrap.fill(text, _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
