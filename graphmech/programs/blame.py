"""Where the model takes a wrong step, which line of its program went astray?

Each line in turn is given its heads' real attention, in place of the one that its conditions give.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.models.reasoner import Reasoner
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine, Weights
from graphmech.programs.language import Code, Line
from graphmech.programs.observing import Observed, observe
from graphmech.tasks.example import Example

_CASES_PER_BATCH = 100


class _WithRealAttention(Machine):
    def __init__(self, seen: Observed, line: Line | None) -> None:
        super().__init__(seen.batch)
        self.seen, self.line = seen, line

    def attention(self, line: Line, weights: Weights) -> Float[Tensor, "#run case column key"]:
        return (
            self.seen.attention[line.unit]
            if line is self.line
            else super().attention(line, weights)
        )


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
