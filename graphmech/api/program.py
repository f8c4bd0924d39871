"""A confirmed program, ready to read and to run."""

from dataclasses import dataclass

from graphmech.api.answer import likeliest
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import TOKEN, Code, Line, Output
from graphmech.programs.listing import listing
from graphmech.tasks import Task
from graphmech.tasks.parsing import parse_prompt
from graphmech.tracing import check_length

_LEAST_SHOWN = 0.005


@dataclass(frozen=True, repr=False)
class Program:
    """The model's algorithm. Layers and heads count from 0, but from 1 in the listing."""

    task: Task
    code: Code

    def __repr__(self) -> str:
        return listing(self.code)

    @property
    def lines(self) -> tuple[Line, ...]:
        return self.code.lines

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The listing's last entries, which say the next token."""
        return self.code.outputs

    def predict(self, prompt: str) -> dict[str, float]:
        """The likeliest next tokens."""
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
        example = parse_prompt(self.task, prompt)
        check_length(example.tokens)
        return Machine(Batch.of(self.task, [example], last_only=True))
