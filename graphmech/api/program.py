"""A model's program, ready to read and to run."""

from dataclasses import dataclass, field
from functools import cached_property

from graphmech.models import Reasoner
from graphmech.rules import language
from graphmech.rules.judging import calls_of, theory_of
from graphmech.rules.printing import Printer, comment
from graphmech.rules.record import Record
from graphmech.rules.script import standing_of
from graphmech.rules.wording import Wording
from graphmech.tasks import Role
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.source import ExampleSource
from graphmech.theories.edge_tokens import EXAMPLES_EDITED, Merging
from graphmech.theories.heads import Head
from graphmech.theories.steps import Step, last_step
from graphmech.theories.theory import Theory
from graphmech.tracing import check_length


class Program:
    """The model's algorithm as a few rules. Layers and heads count from 0, but from 1 in what is printed."""

    def __init__(self, reasoner: Reasoner, record: Record, source: ExampleSource) -> None:
        assert record.rules is not None
        self._reasoner, self._source = reasoner, source
        self.task, self.record, self.language = reasoner.task, record, record.rules
        self.confirmed = record.confirmed
        """False for a program that is only partly confirmed."""
        self.by_earlier_tests = record.by_earlier_tests
        self.scope = record.scope

    def __repr__(self) -> str:
        return f"{comment(standing_of(self.record), 0)}\n{Printer(self.language).text()}"

    @property
    def rules(self) -> list["Rule"]:
        sentence = Wording(self.language).sentence
        return [
            Rule(rule.role, rule.heads, sentence(rule), rule.confirmed, rule.repeats, self, rule)
            for rule in self.language.rules
        ]

    def say(self, prompt: str) -> set[str]:
        """Returns the tokens that the rules allow next."""
        return self.theory.names.words_of(self.theory.run(self.step_after(prompt)).said)

    def step_after(self, prompt: str) -> Step:
        example = parse_prompt(self.task, prompt)
        check_length(example.tokens)
        return last_step(self.task, example, self.theory.recalls)

    @cached_property
    def theory(self) -> Theory:
        """The printed text, ready to run."""
        return theory_of(self.language, self.task, self._reasoner.model.settings)

    @cached_property
    def merging(self) -> Merging:
        """Which of the model's tokens hold which edges."""
        return Merging(self._reasoner, self._source.examples("test", EXAMPLES_EDITED))


@dataclass(frozen=True)
class Rule:
    """What some heads look at, from the tokens of one role."""

    role: Role
    heads: tuple[Head, ...]
    sentence: str
    confirmed: bool
    repeats: int
    _program: Program = field(repr=False, compare=False)
    _rule: language.Rule = field(repr=False)

    def edges(self, prompt: str) -> list[int] | None:
        """Returns the places in the list of the edges that it keeps after a prompt, in any of its loops.

        That is None if the program does not need the rule there.
        """
        step = self._program.step_after(prompt)
        calls = calls_of(self._rule, step, self._program.theory.run(step))
        return sorted(set().union(*(call.kept for call in calls))) if calls else None
