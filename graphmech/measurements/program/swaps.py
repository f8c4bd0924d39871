"""Do a program's lines carry what their heads do? Only this tells a forward search from a backward one."""

import math
from collections.abc import Sequence
from itertools import islice

import torch
from jaxtyping import Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from graphmech.measurements.findings import MIN_CASES
from graphmech.measurements.tally import Scalars, Table, defined
from graphmech.models import Reasoner
from graphmech.patching.pairs import Steps, minimal_pairs, query_pairs
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import Code
from graphmech.programs.observing import observe
from graphmech.programs.rules.evidence import Pair, each_swapped
from graphmech.programs.tuning import swap_effects
from graphmech.tasks import Example, Task

_QUERY_SHARE = 1 / 3
_PAIRS_PER_BATCH = 50
_CORRELATION, _CONTROL = "program/swap_correlation", "program/swap_correlation/shuffled"


def pairs_to_swap(task: Task, references: Sequence[Example], count: int) -> list[Steps]:
    """About `count` minimal pairs, a third of which edit the query."""
    of_queries = round(_QUERY_SHARE * count)
    asked = (pair for example in references[:count] for pair in query_pairs(task, example))
    return [*minimal_pairs(task, references, count - of_queries).pairs, *islice(asked, of_queries)]


def swap_tests(code: Code, reasoner: Reasoner, pairs: Sequence[Steps]) -> tuple[Scalars, Table]:
    """Each line's output is taken from the second prompt, in the model and in the program alike."""
    figures: Scalars = {_CORRELATION: None, _CONTROL: None, "program/pairs": len(pairs)}
    if len(pairs) < MIN_CASES or not code.lines:
        return figures, []
    examples = [(pair.first.example, pair.second.example) for pair in pairs]
    parts = (examples[n : n + _PAIRS_PER_BATCH] for n in range(0, len(pairs), _PAIRS_PER_BATCH))
    real, predicted = torch.cat([_effects(code, reasoner, some) for some in parts], 2)

    def correlation(dealt: Tensor) -> float | None:
        return defined(torch.stack([real.flatten(), dealt.flatten()]).corrcoef()[0, 1])

    figures[_CORRELATION] = correlation(predicted)
    if len(code.lines) > 1:
        # Of all the ways to give every line a wrong head, the one that does best.
        costs = (-real @ predicted.T).fill_diagonal_(math.inf)
        figures[_CONTROL] = correlation(predicted[linear_sum_assignment(costs)[1]])
    table = [
        {"pair": pair, "line": line + 1, "model": round(ours, 3), "program": round(theirs, 3)}
        for line, rows in enumerate(torch.stack([real, predicted], 2).tolist())
        for pair, (ours, theirs) in enumerate(rows, start=1)
    ]
    return figures, table


def _effects(code: Code, reasoner: Reasoner, pairs: Sequence[Pair]) -> Float[Tensor, "2 line pair"]:
    """In the model, and in the formulas."""
    batch = each_swapped(reasoner.task, pairs, [line.unit for line in code.lines])
    real = observe(reasoner.model, batch).logits
    said = real[:2].argmax(-1)
    return torch.stack([swap_effects(logits, said) for logits in (real, Machine(batch).run(code))])
