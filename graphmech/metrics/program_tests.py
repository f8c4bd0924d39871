"""Is a program the model's? It is judged on test data, beside the solvers that a sceptic would name."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import torch
from jaxtyping import Bool, Float
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc

from graphmech.metrics.mechanism import MIN_FOLLOWED
from graphmech.metrics.tally import Scalars, Table, defined
from graphmech.models.gpt import GPT
from graphmech.patching.pairs import Step, minimal_pairs, query_pairs
from graphmech.patching.passes import Contrast, top_tokens
from graphmech.patching.sites import removed
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import Code
from graphmech.programs.roles import role_names
from graphmech.programs.tuning import swap_effects
from graphmech.tasks.choices import Choice
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task

LEAST_OVERLAP, LEAST_SWAP_CORRELATION = 0.85, 0.7
MIN_ERRORS = 10
_QUERY_SHARE = 1 / 3
_TOKENS_PER_BATCH = 12_000

Probabilities = Float[Tensor, "step vocab"]


def is_confirmed(figures: Scalars) -> bool:
    overlap, swaps = figures["program/overlap"], figures["program/swap_correlation"]
    return (overlap or 0) >= LEAST_OVERLAP and (swaps or 0) >= LEAST_SWAP_CORRELATION


def program_says(code: Code, task: Task, references: Sequence[Example]) -> Probabilities:
    """At each token of each answer."""
    read = [replace(one, answer=one.answer[:-1]) for one in references]
    at_once = max(1, _TOKENS_PER_BATCH // max(len(one.tokens) for one in read))
    batches = (Batch.of(task, read[n : n + at_once]) for n in range(0, len(read), at_once))
    return torch.cat([Machine(batch).run(code)[0] for batch in batches]).softmax(-1)


def agreement(
    code: Code,
    task: Task,
    references: Sequence[Example],
    choices: Sequence[Choice],
    model_says: Probabilities,
    reach: float | None,
) -> Scalars:
    """How alike the program's and the model's probabilities are, at the steps of right answers."""
    right, offered = (
        _marked(sets, model_says)
        for sets in ([c.right for c in choices], [c.offered for c in choices])
    )
    chosen = _has_choice(task, references, choices)
    hard = chosen & torch.tensor(
        [one.edges_left > (math.inf if reach is None else reach) for one in choices]
    )
    solver = right / right.sum(1, keepdim=True)
    short_solver = torch.where(hard[:, None], offered / offered.sum(1, keepdim=True), solver)
    says = {"": program_says(code, task, references), "/solver": solver}
    if task.answers_are_paths:
        says["/short_solver"] = short_solver
    figures: Scalars = {"overlap/short_solver": None, "hard_overlap/short_solver": None}

    def overlap(other: Probabilities, steps: Bool[Tensor, " step"]) -> float | None:
        return defined(torch.minimum(model_says, other)[steps].sum(1).mean())

    for name, steps, count in (
        ("overlap", chosen, "steps"),
        ("hard_overlap", hard, "hard_steps"),
        ("token_overlap", torch.ones_like(chosen), "tokens"),
    ):
        figures |= {f"{name}{ending}": overlap(other, steps) for ending, other in says.items()}
        figures[count] = int(steps.sum())
    figures["overlap/without_recall"] = figures["overlap"]
    figures["recall_terms"] = sum(code.recalls)
    if any(code.recalls):
        reading = code.with_weights(
            w * (not r) for w, r in zip(code.weights, code.recalls, strict=True)
        )
        figures["overlap/without_recall"] = overlap(program_says(reading, task, references), chosen)

    errs = ~right.take_along_dim(model_says.argmax(1, keepdim=True), 1)[hard, 0]
    figures["errors"] = int(errs.sum())
    for ending, other in (("", says[""]), ("/short_solver", short_solver)):
        enough = min(int(errs.sum()), int((~errs).sum())) >= MIN_ERRORS
        doubt = (other * ~right)[hard].sum(1).clamp(0, 1)
        figures[f"error_auroc{ending}"] = (
            float(binary_auroc(doubt, errs.long())) if enough else None
        )
    return {f"program/{name}": value for name, value in figures.items()}


def _marked(sets: Sequence[frozenset[int]], like: Probabilities) -> Bool[Tensor, "step vocab"]:
    marked = torch.zeros_like(like, dtype=torch.bool)
    marked[[row for row, one in enumerate(sets) for _ in one], [n for one in sets for n in one]] = (
        True
    )
    return marked


def _has_choice(
    task: Task, references: Sequence[Example], choices: Sequence[Choice]
) -> Bool[Tensor, " step"]:
    """Where answers walk no edges, a step has a choice unless its role always has the same next token."""
    if task.answers_are_paths:
        return torch.tensor([one.can_go_wrong for one in choices])
    roles = [role for one in references for role in role_names(task, one)[len(one.prompt) - 1 : -1]]
    after: dict[str, set[int]] = {role: set() for role in roles}
    for role, choice in zip(roles, choices, strict=True):
        after[role] |= choice.right
    return torch.tensor([len(after[role]) > 1 for role in roles])


def followed_pairs(
    model: GPT, task: Task, references: Sequence[Example], count: int
) -> list[tuple[Step, Step]]:
    """Of about `count` minimal pairs, a third of which edit the query, those that the model gets right."""
    of_queries = round(_QUERY_SHARE * count)
    pairs = [
        (one.first, one.second) for one in minimal_pairs(task, references, count - of_queries).pairs
    ]
    pairs += islice(
        (pair for one in references[:count] for pair in query_pairs(task, one)), of_queries
    )
    top = top_tokens(model, [step.example.tokens for pair in pairs for step in pair])
    return [pair for pair in pairs if all(top[step.example.tokens] in step.right for step in pair)]


def swap_tests(
    code: Code, model: GPT, task: Task, pairs: Sequence[tuple[Step, Step]]
) -> tuple[Scalars, Table]:
    """Each line's output is taken from the second prompt, in the model and in the program alike."""
    figures: Scalars = dict.fromkeys(
        ("program/swap_correlation", "program/swap_correlation/shuffled")
    )
    figures["program/pairs"] = len(pairs)
    if len(pairs) < MIN_FOLLOWED or not code.lines:
        return figures, []
    examples = [(first.example, second.example) for first, second in pairs]
    effects, tokens = zip(
        *(_real_effects(code, model, task, *pair) for pair in examples), strict=True
    )
    real, count = torch.stack(effects, 1), len(code.lines)
    predicted = torch.cat(
        [
            _program_effects(code, task, examples[n : n + 50], torch.tensor(tokens[n : n + 50]).T)
            for n in range(0, len(pairs), 50)
        ],
        1,
    )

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
    code: Code, model: GPT, task: Task, first: Example, second: Example
) -> tuple[Float[Tensor, " line"], tuple[int, int]]:
    contrast, roles = Contrast.of(model, first.tokens, second.tokens), role_names(task, first)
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
