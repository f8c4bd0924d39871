"""Does a program say what the model says? Solvers that a sceptic would name stand beside it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc

from graphmech.measurements.tally import Scalars, defined
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import Code
from graphmech.tasks import Choice, Example, Task

MIN_ERRORS = 10
_TOKENS_PER_BATCH = 12_000

Probabilities = Float[Tensor, "step vocab"]


def program_says(code: Code, task: Task, references: Sequence[Example]) -> Probabilities:
    """At each token of each answer."""
    read = [replace(reference, answer=reference.answer[:-1]) for reference in references]
    at_once = max(1, _TOKENS_PER_BATCH // max(len(one.tokens) for one in read))
    batches = (Batch.of(task, read[n : n + at_once]) for n in range(0, len(read), at_once))
    return torch.cat([Machine(batch).run(code)[0] for batch in batches]).softmax(-1)


def agreement(
    code: Code,
    task: Task,
    references: Sequence[Example],
    choices: Sequence[Choice],
    model_says: Probabilities,
    chosen: Bool[Tensor, " step"],
    hard: Bool[Tensor, " step"],
) -> Scalars:
    """How alike the program's and the model's probabilities are, at the steps of right answers."""
    right = _marked([choice.right for choice in choices], model_says)
    offered = _marked([choice.offered for choice in choices], model_says)
    solver = right / right.sum(1, keepdim=True)
    short_solver = torch.where(hard[:, None], offered / offered.sum(1, keepdim=True), solver)
    says = {"": program_says(code, task, references), "/solver": solver}
    if offered.any():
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
        weights = (w * (not r) for w, r in zip(code.weights, code.recalls, strict=True))
        reading = code.with_weights(weights)
        figures["overlap/without_recall"] = overlap(program_says(reading, task, references), chosen)

    errs = ~right.take_along_dim(model_says.argmax(1, keepdim=True), 1)[hard, 0]
    figures["errors"] = int(errs.sum())
    for ending, other in (("", says[""]), ("/short_solver", short_solver)):
        enough = min(int(errs.sum()), int((~errs).sum())) >= MIN_ERRORS
        doubt = (other * ~right)[hard].sum(1).clamp(0, 1)
        auroc = float(binary_auroc(doubt, errs.long())) if enough else None
        figures[f"error_auroc{ending}"] = auroc
    return {f"program/{name}": value for name, value in figures.items()}


def _marked(sets: Sequence[frozenset[int]], like: Probabilities) -> Bool[Tensor, "step vocab"]:
    marked = torch.zeros_like(like, dtype=torch.bool)
    rows = [row for row, one in enumerate(sets) for _ in one]
    marked[rows, [token for one in sets for token in one]] = True
    return marked


def has_choice(
    task: Task, references: Sequence[Example], choices: Sequence[Choice]
) -> Bool[Tensor, " step"]:
    """Where no edge is ever wrong, a step has a choice unless its role always has one next token."""
    if any(choice.can_go_wrong for choice in choices):
        return torch.tensor([choice.can_go_wrong for choice in choices])
    by_example = (task.layout.roles(right)[len(right.prompt) - 1 : -1] for right in references)
    roles = [role for of_example in by_example for role in of_example]
    after: dict[str, set[int]] = {role: set() for role in roles}
    for role, choice in zip(roles, choices, strict=True):
        after[role] |= choice.right
    return torch.tensor([len(after[role]) > 1 for role in roles])
