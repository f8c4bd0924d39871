"""The model's wrong steps, pooled by the line of its program that went astray.

Each line in turn is given its heads' real attention, in place of the one that its conditions give.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas
import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.measurements import counted
from graphmech.models import Reasoner
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine, Weights
from graphmech.programs.language import Code, Line
from graphmech.programs.observing import Observed, observe
from graphmech.tasks import Example

_CASES_PER_BATCH = 100


class _WithRealAttention(Machine):
    def __init__(self, seen: Observed, line: Line | None) -> None:
        super().__init__(seen.batch)
        self.seen, self.line = seen, line

    def attention(self, line: Line, weights: Weights) -> Float[Tensor, "#run case column key"]:
        is_real = line is self.line
        return self.seen.attention[line.unit] if is_real else super().attention(line, weights)


def says_with_real_attention(
    reasoner: Reasoner, code: Code, steps: Sequence[Example]
) -> Float[Tensor, "step variant vocab"]:
    """The program's probabilities: first as it stands, and then with each line's real attention."""
    found = [torch.zeros(0, 1 + len(code.lines), len(reasoner.task.vocab))]
    for first in range(0, len(steps), _CASES_PER_BATCH):
        batch = Batch.of(reasoner.task, steps[first : first + _CASES_PER_BATCH], last_only=True)
        seen = observe(reasoner.model, batch, [line.unit for line in code.lines])
        variants = [_WithRealAttention(seen, line).run(code)[0] for line in (None, *code.lines)]
        found.append(torch.stack(variants, 1).softmax(-1))
    return torch.cat(found)


PROGRAM_ERRS, UNEXPLAINED = "none: the program errs alike", "none: unexplained"


class Errors(NamedTuple):
    steps: pandas.DataFrame
    """One row for each wrong step: its `prompt`, what the model `said`, and the `cause`."""
    causes: pandas.DataFrame
    """Each cause's `share` of the wrong steps. Its `control` is the share that it would get if the
    model had said another wrong token, the one that it finds next most likely."""

    def __repr__(self) -> str:
        table = self.causes.to_string(index=False, float_format="{:.2f}".format)
        return f"{counted(len(self.steps), 'wrong step')}, by the line that went astray:\n{table}"


def pooled_errors(reasoner: Reasoner, code: Code, references: Sequence[Example]) -> Errors:
    """A step is wrong if, after the start of a best answer, the model says what no best answer does."""
    task, steps, said = reasoner.task, [], []
    for one, states in zip(references, reasoner.answer_states(references), strict=True):
        ranked = reasoner.model.unembed(states).argsort(1, descending=True).tolist()
        for place, (tokens, right) in enumerate(zip(ranked, task.right_tokens(one), strict=True)):
            if tokens[0] not in right:
                steps.append(replace(one, answer=one.answer[:place]))
                said.append([token for token in tokens if token not in right][:2])
    names = [PROGRAM_ERRS, *(f"line {n + 1}" for n in range(len(code.lines))), UNEXPLAINED]
    rows = []
    variants = says_with_real_attention(reasoner, code, steps)
    for step, tokens, says in zip(steps, said, variants, strict=True):
        causes = []
        for token in (tokens[0], tokens[-1]):
            support = says[:, token] * (says.argmax(1) == token)
            cause = 0 if support[0] else int(support.argmax()) if support.any() else -1
            causes.append(names[cause])
        rows.append((task.vocab.decode(step.tokens), task.vocab.words[tokens[0]], *causes))
    table = pandas.DataFrame(rows, columns=["prompt", "said", "cause", "control"])
    shares = []
    for name in names:
        own, rival = table.cause == name, table.control == name
        shares.append((name, int(own.sum()), own.mean(), rival.mean()))
    pooled = pandas.DataFrame(shares, columns=["cause", "steps", "share", "control"])
    return Errors(table.drop(columns="control"), pooled)
