"""Which heads and MLPs the model needs: each in turn is replaced by its mean over examples.

Prompts differ in length, so the mean is taken over tokens of the same role. An ablated head then
still says what kind of token it is on, and nothing about the example.
"""

from collections.abc import Sequence
from itertools import count, product
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.models.decoding import length_batches, pad
from graphmech.models.gpt import GPT, Hooks, Point
from graphmech.models.reasoner import Reasoner
from graphmech.patching.passes import record
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens

_TOKENS_PER_BATCH = 1024


class Ablations(NamedTuple):
    intact: float
    """The mean probability of a right token, at steps that rest on evidence."""
    losses: Float[Tensor, "layer unit"]
    """How far it falls. A layer's units are its heads and then its MLP."""
    steps: int


class _Means(NamedTuple):
    mixed: Float[Tensor, "role layer head d_head"]
    mlp_outputs: Float[Tensor, "role layer d_model"]


class _Ablate(Hooks):
    def __init__(
        self, means: _Means, roles: Int[Tensor, "batch pos"], layer: int, unit: int
    ) -> None:
        super().__init__()
        self.means, self.roles, self.layer, self.unit = means, roles, layer, unit
        self.is_mlp = unit == means.mixed.shape[2]

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        if (point, layer, self.is_mlp) == ("mixed", self.layer, False):
            value[:, self.unit] = self.means.mixed[self.roles, layer, self.unit]
        if (point, layer, self.is_mlp) == ("mlp_out", self.layer, True):
            return self.means.mlp_outputs[self.roles, layer]
        return value


def role_numbers(task: Task, examples: Sequence[Example]) -> list[Tokens]:
    """Each token's role as a number. Each token of a node's name, or of a query, is apart."""
    numbers: dict[tuple[str, int], int] = {}
    rows = []
    for example in examples:
        row, part, in_query = [], 0, count()
        for role in task.roles(example):
            if role.kind in ("keyword", "query"):
                key = example.query.form, next(in_query)
            else:
                key = role.kind, -1 if role.node is None else part
            part = (part + (role.node is not None)) % task.node_width
            row.append(numbers.setdefault(key, len(numbers)))
        rows.append(tuple(row))
    return rows


def _role_means(model: GPT, examples: Sequence[Example], roles: Sequence[Tokens]) -> _Means:
    counts = torch.tensor([role for row in roles for role in row], device=model.device).bincount()
    layers, heads = model.settings.layers, model.settings.heads
    mixed = model.embed.weight.new_zeros(len(counts), layers, heads, model.d_head)
    outputs = mixed.flatten(2).clone()
    for example, row in zip(examples, roles, strict=True):
        [seen], index = record(model, [example.tokens]), torch.tensor(row, device=model.device)
        mixed.index_add_(0, index, seen.mixed.permute(2, 0, 1, 3))
        outputs.index_add_(0, index, seen.mlp_outputs.transpose(0, 1))
    return _Means(mixed / counts[:, None, None, None], outputs / counts[:, None, None])


@torch.no_grad()
def mean_ablations(reasoner: Reasoner, references: Sequence[Example]) -> Ablations | None:
    """None if no step of the reference answers rests on evidence."""
    model, task = reasoner.model, reasoner.task
    roles = role_numbers(task, references)
    means = _role_means(model, references, roles)
    units = list(product(range(model.settings.layers), range(model.settings.heads + 1)))
    totals, steps = torch.zeros(1 + len(units), dtype=torch.float64), 0
    for chosen in length_batches(roles, _TOKENS_PER_BATCH):
        batch = [references[row] for row in chosen]
        tokens = pad([example.tokens for example in batch], model.device)
        right = torch.zeros(*tokens.shape, len(task.vocab), dtype=torch.bool, device=model.device)
        for row, example in enumerate(batch):
            by_step = zip(task.evidence(example), task.right_tokens(example), strict=True)
            for position, (evidence, options) in enumerate(by_step, len(example.prompt) - 1):
                right[row, position, list(options)] = evidence is not None
        asked, padded = right.any(2), pad([roles[row] for row in chosen], model.device)
        steps += int(asked.sum())
        for trial, hooks in enumerate([Hooks(), *(_Ablate(means, padded, *one) for one in units)]):
            likelihoods = model.unembed(model.hidden(tokens, hooks=hooks)[asked]).softmax(-1)
            totals[trial] += float(likelihoods[right[asked]].sum())
    if not steps:
        return None
    losses = (totals[0] - totals[1:]).view(model.settings.layers, -1) / steps
    return Ablations(float(totals[0]) / steps, losses, steps)
