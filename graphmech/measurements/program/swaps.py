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
from graphmech.models.reasoner import Reasoner
from graphmech.patching.pairs import Step, minimal_pairs, query_pairs
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import removed
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import Code
from graphmech.programs.roles import role_names
from graphmech.programs.tuning import swap_effects
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task

_QUERY_SHARE = 1 / 3
_PAIRS_PER_BATCH = 50


def followed_pairs(
    reasoner: Reasoner, references: Sequence[Example], count: int
) -> list[tuple[Step, Step]]:
    """Of about `count` minimal pairs, a third of which edit the query, those that the model gets right."""
    task, of_queries = reasoner.task, round(_QUERY_SHARE * count)
    pairs = [
        (one.first, one.second) for one in minimal_pairs(task, references, count - of_queries).pairs
    ]
    pairs += islice(
        (pair for one in references[:count] for pair in query_pairs(task, one)), of_queries
    )
    top = reasoner.top_tokens([step.example.tokens for pair in pairs for step in pair])
    return [pair for pair in pairs if all(top[step.example.tokens] in step.right for step in pair)]


def swap_tests(
    code: Code, reasoner: Reasoner, pairs: Sequence[tuple[Step, Step]]
) -> tuple[Scalars, Table]:
    """Each line's output is taken from the second prompt, in the model and in the program alike."""
    figures: Scalars = dict.fromkeys(
        ("program/swap_correlation", "program/swap_correlation/shuffled")
    )
    figures["program/pairs"] = len(pairs)
    if len(pairs) < MIN_CASES or not code.lines:
        return figures, []
    examples = [(first.example, second.example) for first, second in pairs]
    effects, tokens = zip(*(_real_effects(code, reasoner, *pair) for pair in examples), strict=True)
    real, count = torch.stack(effects, 1), len(code.lines)
    parts = (slice(n, n + _PAIRS_PER_BATCH) for n in range(0, len(pairs), _PAIRS_PER_BATCH))
    by_part = (
        _program_effects(code, reasoner.task, examples[one], torch.tensor(tokens[one]).T)
        for one in parts
    )
    predicted = torch.cat(list(by_part), 1)

    def correlation(dealt: Tensor) -> float | None:
        return defined(torch.stack([real.flatten(), dealt.flatten()]).corrcoef()[0, 1])

    figures["program/swap_correlation"] = correlation(predicted)
    if count > 1:
        # Of all the ways to give every line a wrong head, the one that does best.
        costs = (-real @ predicted.T).fill_diagonal_(math.inf)
        figures["program/swap_correlation/shuffled"] = correlation(
            predicted[linear_sum_assignment(costs)[1]]
        )
    table = [
        {"pair": pair, "line": line + 1, "model": round(ours, 3), "program": round(theirs, 3)}
        for line, rows in enumerate(torch.stack([real, predicted], 2).tolist())
        for pair, (ours, theirs) in enumerate(rows, start=1)
    ]
    return figures, table


def _real_effects(
    code: Code, reasoner: Reasoner, first: Example, second: Example
) -> tuple[Float[Tensor, " line"], tuple[int, int]]:
    model, roles = reasoner.model, role_names(reasoner.task, first)
    contrast = Contrast.of(model, first.tokens, second.tokens)
    shape = model.settings.layers, model.settings.heads + 1, len(roles)
    sites = torch.zeros(len(code.lines), *shape, dtype=torch.bool)
    for row, line in enumerate(code.lines):
        for layer, head in line.heads:
            sites[row, layer, head] = torch.tensor([role == line.role for role in roles])
    return removed(contrast, sites).float(), contrast.predicted


def _program_effects(
    code: Code, task: Task, pairs: Sequence[tuple[Example, Example]], tokens: Tensor
) -> Float[Tensor, "line pair"]:
    alone = torch.eye(len(code.lines), dtype=torch.bool)[..., None].expand(-1, -1, len(pairs))
    swaps = {line.unit: marked for line, marked in zip(code.lines, alone, strict=True)}
    batch = Batch.of(task, *zip(*pairs, strict=True), last_only=True)
    return swap_effects(Machine(batch.with_swaps(swaps, len(swaps))).run(code), tokens)
