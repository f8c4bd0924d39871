"""The result of `run.check`, which prints as a verdict, a table of tests and some remarks.

A theory is a Python function that predicts the model's next token. Each call of `look(heads, edges)`
in it, a "look", claims that those heads attend to those edges. Some tests judge the theory as a whole,
and others each look. `graphmech.theories` runs them, and this file only prints what they found.
"""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from graphmech.models import Reasoner
from graphmech.tasks import Example
from graphmech.tasks.source import ExampleSource
from graphmech.theories import sentences
from graphmech.theories.checking import check_theory
from graphmech.theories.results import CheckResult, Test
from graphmech.theories.theory import Theory

_LINE_WIDTH = 110


@dataclass(repr=False)
class Check(CheckResult):
    """What the tests found of one theory. Print it to see the verdict and the evidence for it.

    Attributes:
        confirmed: Whether the theory passes, and so does each of its calls of `look`.
        partly_confirmed: Whether the theory as a whole passes, whatever its looks do.
        figures: Each test's score, with its control and its number of cases.
        looks: The results for each call of `look`, with its `.heads` and its `.line` in the source.
        counterexamples: Prompts after which the model says a token that the theory does not allow.

    Layers and heads count from 0 in Python, and from 1 in what is printed. `docs/programs.md` defines
    the tests.
    """

    @classmethod
    def of(
        cls,
        reasoner: Reasoner,
        theory: Theory,
        references: Sequence[Example],
        source: ExampleSource | None,
    ) -> "Check":
        """Tests the theory on the references. With a `source`, it also tries graphs of other shapes."""
        result = check_theory(reasoner, theory, references, source)
        return cls(**vars(result))

    @property
    def scope(self) -> str:
        """Returns a few sentences on the shapes of graph for which the theory holds."""
        return sentences.scope_of(self.shapes)

    def __repr__(self) -> str:
        verdict = _wrap(f"{self.name}. {sentences.summary_of(self)}")
        remarks = [_wrap(remark) for remark in self._remarks()]
        return "\n".join([verdict, *self._table_rows(), *remarks])

    def _table_rows(self) -> list[str]:
        """Returns a row for each test of the whole theory, and then a heading and rows for each look."""
        rows = [_format_test(name, test) for name, test in self.tests.items()]
        for number, look in enumerate(self.looks, start=1):
            rows.append(f"  {sentences.name_of(number, look)}, line {look.line}")
            rows += [_format_test(name, test, indent="  ") for name, test in look.tests.items()]
        return rows

    def _remarks(self) -> list[str]:
        """Returns what failed, which looks build on which, the scope, and the smallest counterexample."""
        remarks = [str(fault) for fault in sentences.faults_of(self)]
        remarks.extend(sentences.links_of(self))
        if self.shapes and self.partly_confirmed:
            remarks.append(self.scope)
        if self.counterexamples:
            remarks.append(sentences.counterexample_in_words(self.counterexamples[0]))
        return remarks


def _format_test(name: str, test: Test, indent: str = "") -> str:
    """Returns a table row with the test's name, score, status, number of cases and control."""
    score = sentences.with_interval(test)
    row = f"  {indent + name:<13}{score:<19}{test.status:<12}{test.cases:>6,} steps"
    if test.control is None:
        return row
    return f"{row}   {test.control:.2f} with {sentences.CONTROL_LABELS[name]}"


def _wrap(text: str) -> str:
    return textwrap.fill(text, _LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
