"""Mean ablation: which heads and MLPs does the model need?

To ablate a unit, which is a head or an MLP, is to take away what it knows about the example. Zeroing
its output would also push the model far from anything that it saw in training. So we replace the output
by its mean over many examples, and measure how far the probability of a right token falls.

Prompts differ in length, so the mean is taken over tokens of the same role, and not of the same
position. An ablated head then still says what kind of token it is on, and nothing about the example.

`RoleMeans` works out the means, and `mean_ablations` ablates each unit in turn.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models import GPT, Hooks, Intervention, Reasoner, Stream, length_batches, pad
from graphmech.models.intervention import Activation
from graphmech.models.precision import full_float32
from graphmech.patching.activations import ActivationName, next_logits
from graphmech.tasks import Example, Task

_TOKENS_PER_BATCH = 1024


class RoleMeans:
    """The mean of some activations over the tokens of each role, in a set of examples.

    A role that the examples never have gets a mean of 0.
    """

    def __init__(
        self, reasoner: Reasoner, examples: Sequence[Example], names: Sequence[ActivationName]
    ) -> None:
        """Runs the model on the examples. A name covers all its heads, so list a tensor only once."""
        self._reasoner = reasoner
        all_roles = reasoner.task.layout.all_roles
        self._role_ids = {role: role_id for role_id, role in enumerate(all_roles, start=1)}
        role_of_each_token = self._role_ids_of(examples).flatten()
        self._token_counts = role_of_each_token.bincount(minlength=len(self._role_ids) + 1)
        self._sums: dict[ActivationName, Float[Tensor, "role *head width"]] = {}

        def add_up_batch(rows: list[int]) -> list[Intervention]:
            batch = [examples[row] for row in rows]
            return [name.read_with(partial(self._add_to_sums, name, batch)) for name in names]

        # The pass is run only so that its hooks fill the sums.
        next_logits(reasoner.model, [example.tokens for example in examples], add_up_batch)

    def at(self, name: ActivationName, examples: Sequence[Example]) -> Activation:
        """Returns the activation that the examples would have if each token had its role's mean."""
        # An activation has an axis `head` only if it is split by head.
        sums = self._sums[name.without_head]  # [role, *head, width]
        counts = self._token_counts.clamp(min=1)  # [role]
        means = sums / counts.view(-1, *[1] * (sums.ndim - 1))
        by_token = means[self._role_ids_of(examples)]  # [batch, pos, *head, width]
        return by_token.movedim(1, -2)  # [batch, *head, pos, width], as the model has it

    def _role_ids_of(self, examples: Sequence[Example]) -> Int[Tensor, "batch pos"]:
        """Returns the id of each token's role. Ids start at 1, and padding has 0."""
        layout = self._reasoner.task.layout
        ids = [
            tuple(self._role_ids[role] for role in layout.roles(example)) for example in examples
        ]
        return pad(ids, self._reasoner.model.device)

    def _add_to_sums(
        self, name: ActivationName, batch: Sequence[Example], activation: Activation
    ) -> None:
        by_token = activation.movedim(-2, 1).flatten(0, 1)  # [batch * pos, *head, width]
        key = name.without_head
        if key not in self._sums:
            self._sums[key] = by_token.new_zeros(len(self._token_counts), *by_token.shape[1:])
        self._sums[key].index_add_(0, self._role_ids_of(batch).flatten(), by_token)


class Ablations(NamedTuple):
    intact: float
    """The mean probability of a right token with nothing ablated, over the steps that have evidence."""
    losses: Float[Tensor, "layer unit"]
    """How much of that probability is lost without each unit: a layer's heads, and then its MLP."""
    steps: int
    """The number of steps that have evidence."""


@torch.no_grad()
@full_float32()
def mean_ablations(reasoner: Reasoner, references: Sequence[Example]) -> Ablations | None:
    """Returns how far the probability of a right token falls when each unit is ablated in turn.

    `references` are examples with right answers. Only the steps that rest on evidence are scored,
    and the result is None if there are no such steps.
    """
    model = reasoner.model
    units = _all_units(model)
    whole_tensors = list(dict.fromkeys(unit.without_head for unit in units))
    means = RoleMeans(reasoner, references, whole_tensors)

    steps = 0
    intact_total = 0.0
    ablated_totals = torch.zeros(len(units), dtype=torch.float64)
    for rows in length_batches([example.tokens for example in references], _TOKENS_PER_BATCH):
        batch = [references[row] for row in rows]
        tokens = pad([example.tokens for example in batch], model.device)
        is_right = _right_token_mask(reasoner.task, batch, model.device)
        steps += int(is_right.any(2).sum())

        recorder = Hooks(keep=["residual"])
        hidden = model.hidden(tokens, hooks=recorder)
        intact_total += _total_right_probability(model, hidden, is_right)
        for index, unit in enumerate(units):
            stream_below = recorder.seen["residual"][unit.layer]
            hidden = _run_ablated(model, tokens, stream_below, unit, means.at(unit, batch))
            ablated_totals[index] += _total_right_probability(model, hidden, is_right)
    if not steps:
        return None
    losses = (intact_total - ablated_totals).view(model.settings.depth, -1) / steps
    return Ablations(intact_total / steps, losses, steps)


def _all_units(model: GPT) -> list[ActivationName]:
    """Returns the output of each unit, layer by layer: the heads, and then the MLP."""
    units = []
    for layer in range(model.settings.depth):
        units += [ActivationName("mixed", layer, head) for head in range(model.settings.heads)]
        units.append(ActivationName("mlp_out", layer))
    return units


def _right_token_mask(
    task: Task, batch: Sequence[Example], device: torch.device
) -> Bool[Tensor, "batch pos vocab"]:
    """Marks the right next tokens, at each position that predicts a step with evidence."""
    length = max(len(example.tokens) for example in batch)
    is_right = torch.zeros(len(batch), length, len(task.vocab), dtype=torch.bool, device=device)
    for row, example in enumerate(batch):
        steps = zip(task.evidence(example), task.right_tokens(example), strict=True)
        for position, (evidence, right_tokens) in enumerate(steps, start=len(example.prompt) - 1):
            if evidence is not None:
                is_right[row, position, list(right_tokens)] = True
    return is_right


def _run_ablated(
    model: GPT,
    tokens: Int[Tensor, "batch pos"],
    stream_below: Stream,
    unit: ActivationName,
    mean: Activation,
) -> Stream:
    """Returns the last hidden states, with the unit's output replaced by `mean` at every token.

    `stream_below` is the intact model's residual stream at the input of the unit's layer.
    """
    everywhere = torch.ones_like(tokens, dtype=torch.bool)
    hooks = Hooks(interventions=[unit.overwrite_with(model, everywhere, mean)])
    if model.settings.feeds_back:
        # Latent thoughts carry the change back down to the first layer, so no layer can be skipped.
        return model.hidden(tokens, hooks=hooks)
    positions = torch.arange(tokens.shape[1], device=model.device)[None]
    return model.hidden_from(unit.layer, stream_below, positions, hooks)


def _total_right_probability(
    model: GPT, hidden: Stream, is_right: Bool[Tensor, "batch pos vocab"]
) -> float:
    """Returns the probability of a right token, summed over the positions that have one."""
    is_scored = is_right.any(2)
    probabilities = model.unembed(hidden[is_scored]).softmax(-1)
    return float(probabilities[is_right[is_scored]].sum())
