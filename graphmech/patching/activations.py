"""Reading and replacing any activation by its name, such as `residual.3` or `head_out.2.1`.

A name is a hook point, a layer and perhaps a head. To read an activation or to replace it, we hand the
forward pass an `Intervention` at that hook point. The parts of this file build on each other:

- `ActivationName` parses a name, and makes the interventions that read or overwrite its activation.
- `next_logits` runs many prompts under interventions. It sorts them into batches by length, so it takes
  a function that makes the interventions for each batch.
- `replacing` makes such a function from a user's `replace={"mlp_out.4": 0}`.
- `Activations` is the cache of one prompt's activations, as a user gets it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.console import with_progress_if_slow
from graphmech.errors import GraphmechError, suggestion
from graphmech.models import GPT, Hooks, length_batches, pad
from graphmech.models.intervention import Activation, Intervention, Point
from graphmech.models.precision import full_float32
from graphmech.tasks import Tokens

Replacement = Tensor | float | Callable[[Tensor], Tensor]
"""An activation's new value, or a function that makes it from a copy of the old value."""
Replacements = Mapping[str, Replacement] | None
"""A replacement for each of some activations, by name."""
Intervene = Callable[[list[int]], Iterable[Intervention]]
"""A function that takes the indices of the prompts in one batch, and returns their interventions."""

_POINTS_WITH_HEADS = ("query", "key", "value", "pattern", "head_out")
_POINTS_IN_EACH_LAYER = (*_POINTS_WITH_HEADS, "mlp_in", "mlp_out")
_TOKENS_PER_BATCH = 2048


class UnknownActivation(GraphmechError, KeyError):
    """Raised for a name that the model lacks. It is a KeyError so that `in` works on `Activations`."""

    __str__ = GraphmechError.__str__  # KeyError's would put the message in quotes


def _activation_names(model: GPT) -> list[str]:
    """Returns the names that a user can give, without heads, in the order of the forward pass."""
    names = ["residual.0"]
    for layer in range(model.settings.depth):
        names += [f"{point}.{layer}" for point in _POINTS_IN_EACH_LAYER]
        names.append(f"residual.{layer + 1}")
    return [*names, "logits"]


def _describe_names(model: GPT) -> str:
    layers, heads = model.settings.depth, model.settings.heads
    return (
        f"residual.0 to residual.{layers}, logits, and {', '.join(_POINTS_IN_EACH_LAYER)} with .0 to "
        f".{layers - 1}. The first five take a head too, from .0 to .{heads - 1}"
    )


class ActivationName(NamedTuple):
    """The name of an activation. `head_out.2.1` is head 1 of the hook point `head_out` in layer 2."""

    point: Point
    layer: int = 0
    head: int | None = None
    """None stands for all heads, or for a hook point that has no heads."""

    @classmethod
    def of(cls, model: GPT, text: object) -> "ActivationName":
        """Parses a name that a user gave, and raises `UnknownActivation` if the model lacks it."""
        names = _activation_names(model)
        names_of_heads = []
        for name in names:
            if name.startswith(_POINTS_WITH_HEADS):
                names_of_heads += [f"{name}.{head}" for head in range(model.settings.heads)]
        if text not in names + names_of_heads:
            fix = suggestion(str(text), names) or "use another."
            raise UnknownActivation(
                f"there is no activation {text!r}; {fix} There are {_describe_names(model)}"
            )
        point, *numbers = str(text).split(".")
        return cls(cast(Point, point), *map(int, numbers))

    def __str__(self) -> str:
        if self.point == "logits":
            return "logits"
        if self.head is None:
            return f"{self.point}.{self.layer}"
        return f"{self.point}.{self.layer}.{self.head}"

    @property
    def without_head(self) -> "ActivationName":
        """The name of the whole tensor, with all its heads."""
        return ActivationName(self.point, self.layer)

    def overwrite_with(
        self, model: GPT, at: Bool[Tensor, "batch pos"], source: Tensor
    ) -> Intervention:
        """Returns an intervention that overwrites this activation with `source`, at the tokens in `at`.

        If the name has a head, the other heads are left as they are.
        """
        has_head_axis = self.point in _POINTS_WITH_HEADS or self.point == "mixed"
        if has_head_axis:
            is_chosen = [self.head in (None, head) for head in range(model.settings.heads)]
            head_mask = torch.tensor(is_chosen, device=at.device)
            at = at[:, None, :] & head_mask[:, None]  # [batch, head, pos]
        return Intervention(self.point, self.layer, at, source)

    def read_with(self, see: Callable[[Tensor], object]) -> Intervention:
        """Returns an intervention that changes nothing, and calls `see` with the tensor of all heads."""

        def show(activation: Tensor) -> Tensor:
            see(activation)
            return activation

        return Intervention(self.point, self.layer, at=None, source=show, only_reads=True)

    def view_in(self, padded_row: Tensor, length: int) -> Tensor:
        """Returns a view of this activation in one row of a batch: its own head, and no padding."""
        if self.point == "pattern":
            unpadded = padded_row[..., :length, :length]
        else:
            unpadded = padded_row[..., :length, :]
        return unpadded if self.head is None else unpadded[self.head]


@torch.no_grad()
@full_float32()
def next_logits(
    model: GPT, prompts: Sequence[Tokens], intervene: Intervene = lambda rows: ()
) -> Float[Tensor, "prompt vocab"]:
    """Returns the logits of the token after each prompt, under the interventions from `intervene`.

    The same prompts are always batched in the same way. So a caller can record a batch's activations
    in one call, and use them in the next.
    """
    logits = torch.zeros(len(prompts), model.unembed.out_features)
    for rows in with_progress_if_slow(
        list(length_batches(prompts, _TOKENS_PER_BATCH)), "running prompts"
    ):
        hooks = Hooks(interventions=intervene(rows))
        batch = [prompts[row] for row in rows]
        hidden = model.hidden(pad(batch, model.device), hooks=hooks)
        last_tokens = (range(len(batch)), [len(prompt) - 1 for prompt in batch])
        if ("logits", 0) in hooks.interventions:
            # Only an intervention on the logits needs them at every position.
            all_logits = hooks.visit("logits", 0, model.unembed(hidden))
            logits[rows] = all_logits[last_tokens].to(logits)
        else:
            logits[rows] = model.unembed(hidden[last_tokens]).to(logits)
    return logits


def replacing(model: GPT, prompts: Sequence[Tokens], replace: Replacements) -> Intervene:
    """Turns a user's replacements, such as `{"mlp_out.4": lambda old: 2 * old}`, into interventions."""
    replacements = [(ActivationName.of(model, text), new) for text, new in (replace or {}).items()]

    def intervene(rows: list[int]) -> list[Intervention]:
        lengths = [len(prompts[row]) for row in rows]
        interventions = []
        for name, replacement in replacements:
            replace_batch = partial(_replace_in_batch, name, replacement, lengths)
            interventions.append(Intervention(name.point, name.layer, None, replace_batch))
        return interventions

    return intervene


def _replace_in_batch(
    name: ActivationName, replacement: Replacement, lengths: list[int], batch: Activation
) -> Activation:
    """Returns a copy of the batch with the replacement made in each prompt.

    A user's function sees one prompt at a time, and so need not know about batches or padding.
    """
    batch = batch.clone()
    for padded_row, length in zip(batch, lengths, strict=True):
        old = name.view_in(padded_row, length)
        new = replacement(old.clone()) if callable(replacement) else replacement
        old.copy_(_checked_replacement(name, new, old))
    return batch


def _checked_replacement(name: ActivationName, new: Tensor | float, old: Tensor) -> Tensor:
    """Returns `new` as a tensor that can overwrite `old`, or raises an error that says why it cannot."""
    mismatch = f"{name} has shape {list(old.shape)} and its replacement gives"
    try:
        new = torch.as_tensor(new).to(old)
        new.expand_as(old)  # raises unless it broadcasts
    except (RuntimeError, TypeError):
        received = f"shape {list(new.shape)}" if isinstance(new, Tensor) else type(new).__name__
        raise GraphmechError(
            f"{mismatch} {received}; give a tensor that fits, such as one from a prompt of equal length"
        ) from None
    would_go_to_every_head = old.ndim == 3 and new.ndim == 2 and len(new) > 1
    if would_go_to_every_head:
        raise GraphmechError(
            f"{mismatch} {list(new.shape)}, which would go to every head; return all heads, or name "
            f"one, as in {name}.0"
        )
    if new.isnan().any():
        raise GraphmechError(f"the replacement of {name} holds NaN; give numbers")
    return new


class Activations(Mapping[str, Tensor]):
    """The activations of one pass over one prompt, by name.

    The tensors have no batch axis. An activation that was replaced holds its new value.
    """

    def __init__(self, model: GPT) -> None:
        self._model = model
        self._tensors: dict[str, Tensor] = {}

    @classmethod
    def of_each(
        cls, model: GPT, prompts: Sequence[Tokens], replace: Replacements = None
    ) -> list["Activations"]:
        """Runs the prompts with the replacements, and returns the activations of each."""
        caches = [cls(model) for _ in prompts]
        replacements_for = replacing(model, prompts, replace)
        names = [ActivationName.of(model, text) for text in _activation_names(model)]

        def store(name: ActivationName, rows: list[int], batch: Activation) -> None:
            for row, padded_row in zip(rows, batch, strict=True):
                caches[row]._tensors[str(name)] = name.view_in(padded_row, len(prompts[row]))

        def replace_then_store(rows: list[int]) -> list[Intervention]:
            recorders = [name.read_with(partial(store, name, rows)) for name in names]
            return [*replacements_for(rows), *recorders]

        next_logits(model, prompts, replace_then_store)
        return caches

    def __repr__(self) -> str:
        return f"<Activations: {_describe_names(self._model)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __getitem__(self, name: str) -> Tensor:
        parsed = ActivationName.of(self._model, name)
        all_heads = self._tensors[str(parsed.without_head)]
        return all_heads if parsed.head is None else all_heads[parsed.head]
