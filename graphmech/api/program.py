"""A model's program, ready to read and to run, as `run.program` returns it.

A program is a few rules that were fitted to the model. Each rule says which of the prompt's edges some
attention heads attend to. `graphmech.rules` finds the rules and prints them as a Python function, and
`graphmech.theories` runs that function. `Program` and `Rule` let a user do so with prompts as text.
"""

from dataclasses import dataclass, field
from functools import cached_property

from graphmech.models import Reasoner
from graphmech.rules import language
from graphmech.rules.judging import calls_of, theory_of
from graphmech.rules.printing import Printer, comment
from graphmech.rules.record import Record
from graphmech.rules.script import verdict_and_scope
from graphmech.rules.wording import Wording
from graphmech.tasks import Role
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.source import ExampleSource
from graphmech.theories.edge_tokens import PROBE_EXAMPLES, EdgeLocator
from graphmech.theories.heads import Head
from graphmech.theories.steps import Step, last_step
from graphmech.theories.theory import Theory
from graphmech.tracing import check_length


class Program:
    """A model's algorithm as a few rules. Print it to see its verdict and its Python source.

    Attributes:
        confirmed: Whether it passed every test. If not, it is only partly confirmed: it predicts the
            model's tokens, but some rule did not pass the tests of its heads.
        scope: A few sentences on the shapes of graph for which it holds.
        by_earlier_tests: Whether its verdict is from the weaker tests of version 0.2 or before.
        record: The rules and the verdict, as `program.json` stores them.
        language: The rules as data, in the types of `graphmech.rules.language`.

    Layers and heads count from 0 in Python, and from 1 in what is printed.
    """

    def __init__(self, reasoner: Reasoner, record: Record, source: ExampleSource) -> None:
        assert record.rules is not None
        self._reasoner = reasoner
        self._source = source
        self.task = reasoner.task
        self.record = record
        self.language = record.rules
        self.confirmed = record.confirmed
        self.by_earlier_tests = record.by_earlier_tests
        self.scope = record.scope

    def __repr__(self) -> str:
        verdict_as_comment = comment(verdict_and_scope(self.record), 0)
        source_code = Printer(self.language).text()
        return f"{verdict_as_comment}\n{source_code}"

    @property
    def rules(self) -> list["Rule"]:
        """Returns the rules, in the order in which they run."""
        wording = Wording(self.language)
        return [
            Rule(
                role=definition.role,
                heads=definition.heads,
                sentence=wording.sentence(definition),
                confirmed=definition.confirmed,
                repeats=definition.repeats,
                _program=self,
                _definition=definition,
            )
            for definition in self.language.rules
        ]

    def say(self, prompt: str) -> set[str]:
        """Returns the tokens that the rules allow next. It does not run the model.

        For the demo's program, `say("4 5 | 4 2 | 5 7 S 4 E 7 PATH 4")` is `{"5"}`.
        """
        outcome = self.theory.run(self._parse_step(prompt))
        return self.theory.names.words_of(outcome.said)

    @cached_property
    def theory(self) -> Theory:
        """Returns the printed source, compiled into a function that can be run and tested."""
        return theory_of(self.language, self.task, self._reasoner.model.settings)

    @cached_property
    def edge_locator(self) -> EdgeLocator:
        """Returns a probe that tells at which of a prompt's tokens the model stores each edge.

        A model merges an edge's two nodes into one token, and heads read the edge by attending to that
        token. The explorer needs this to compare a head's attention with the edges that its rule names.
        """
        return EdgeLocator(self._reasoner, self._source.examples("test", PROBE_EXAMPLES))

    def _parse_step(self, prompt: str) -> Step:
        """Returns the arguments, such as the edges and the goal, that the rules get after a prompt."""
        example = parse_prompt(self.task, prompt)
        check_length(example.tokens)
        uses_memorized_edges = self.theory.recalls
        return last_step(self.task, example, uses_memorized_edges)


@dataclass(frozen=True)
class Rule:
    """One rule of a program, which says which of the prompt's edges some heads attend to.

    Attributes:
        role: The role of the tokens from which the heads attend, such as "answer".
        heads: Those heads, each with a `.layer` and a `.head`.
        sentence: The rule in words.
        confirmed: Whether the real heads passed the tests of this rule.
        repeats: How many times it runs, in a model with loops or latent thoughts.
    """

    role: Role
    heads: tuple[Head, ...]
    sentence: str
    confirmed: bool
    repeats: int
    _program: Program = field(repr=False, compare=False)
    _definition: language.Rule = field(repr=False)

    def edges(self, prompt: str) -> list[int] | None:
        """Returns the indices of the prompt's edges that the heads attend to, by this rule.

        After `4 5 | 4 2 | 5 7 S 4 E 7 PATH 4`, a rule for the edges that leave the current node gives
        [0, 1]. A rule that repeats gives the edges of all its repeats. The result is None if the
        program does not run this rule after that prompt.
        """
        step = self._program._parse_step(prompt)
        outcome = self._program.theory.run(step)
        calls = calls_of(self._definition, step, outcome)
        if not calls:
            return None
        return sorted({edge for call in calls for edge in call.kept})
