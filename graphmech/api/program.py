"""A confirmed program, ready to read and to run."""

from dataclasses import dataclass, field

from graphmech.api.answer import likeliest
from graphmech.errors import GraphmechError
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import TOKEN, Code, Head, Line, Output
from graphmech.programs.listing import listing
from graphmech.programs.rules import language
from graphmech.programs.rules.running import looks_of, said_after
from graphmech.programs.rules.wording import Wording
from graphmech.tasks import Example, Role, Task
from graphmech.tasks.parsing import parse_prompt
from graphmech.tracing import check_length

_LEAST_SHOWN = 0.005


@dataclass(frozen=True)
class Rule:
    """What some heads look at, from the tokens of one role."""

    role: Role
    heads: tuple[Head, ...]
    sentence: str
    confirmed: bool
    repeats: int
    _of: tuple[Task, language.Rules, language.Rule] = field(repr=False)

    def edges(self, prompt: str) -> list[int] | None:
        """The places in the list of the edges that it keeps at the last token, in any of its repeats.

        None if it does not run at that token.
        """
        example = _parsed(self._of[0], prompt)
        looks = [
            at for at in looks_of(*self._of, example) if at.position == len(example.tokens) - 1
        ]
        return sorted({edge for look in looks for edge in look.edges}) if looks else None


@dataclass(frozen=True, repr=False)
class Program:
    """The model's algorithm, as rules and as weighted formulas.

    Layers and heads count from 0, but from 1 in what is printed.
    """

    task: Task
    code: Code
    ruled: language.Rules | None
    """None for a program that was stored before there were rules."""

    def __repr__(self) -> str:
        return Wording(self.ruled).text() if self.ruled else self.formulas

    @property
    def rules(self) -> list[Rule]:
        program = self.ruled or language.Rules()
        said = Wording(program).sentence
        return [
            Rule(r.role, r.heads, said(r), r.confirmed, r.repeats, (self.task, program, r))
            for r in program.rules
        ]

    def say(self, prompt: str) -> set[str]:
        """The tokens that the rules allow next."""
        if self.ruled is None:
            raise GraphmechError(
                "this program was stored without rules; `graphmech evaluate RUN analysis.refit=true "
                "out=DIR` fits them"
            )
        said = said_after(self.task, self.ruled, _parsed(self.task, prompt))
        return {self.task.vocab.words[token] for token in said}

    @property
    def formulas(self) -> str:
        return listing(self.code)

    @property
    def lines(self) -> tuple[Line, ...]:
        return self.code.lines

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The last formulas, which say the next token."""
        return self.code.outputs

    def predict(self, prompt: str) -> dict[str, float]:
        """The likeliest next tokens, by the formulas."""
        return likeliest(self.task, self._machine(prompt).run(self.code)[0, 0])

    def variables(self, prompt: str) -> dict[str, list[dict[str, float]]]:
        """For each variable and each token, the nodes that it holds there, with their weights.

        `variables(prompt)["successors"][-1]` might be `{"5": 0.49, "2": 0.49}`.
        """
        machine = self._machine(prompt)
        machine.run(self.code)
        batch, vocab = machine.batch, self.task.vocab
        slots = batch.slots[0].tolist()
        found: dict[str, list[dict[str, float]]] = {}
        for (role, name), value in machine.values.items():
            by_token = found.setdefault(name, [{} for _ in batch.tokens[0, 0]])
            positions = batch.positions[role][0].tolist()
            for position, weights in zip(positions, value[0, 0].tolist(), strict=True):
                held = sorted(zip(weights, slots, strict=True), reverse=True)
                nodes = (pair for pair in held if name != TOKEN or not vocab.is_keyword(pair[1]))
                by_token[position] = {vocab.words[n]: w for w, n in nodes if w >= _LEAST_SHOWN}
        return found

    def _machine(self, prompt: str) -> Machine:
        return Machine(Batch.of(self.task, [_parsed(self.task, prompt)], last_only=True))


def _parsed(task: Task, prompt: str) -> Example:
    example = parse_prompt(task, prompt)
    check_length(example.tokens)
    return example
