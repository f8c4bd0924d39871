"""Every activation by name, to read or to change, in one prompt or in many at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.console import if_slow
from graphmech.errors import GraphmechError, suggestion
from graphmech.models import GPT, Hooks, length_batches, pad
from graphmech.models.intervention import Intervention, Point
from graphmech.models.precision import full_float32
from graphmech.tasks import Tokens

Replacement = Tensor | float | Callable[[Tensor], Tensor]
"""A new value, or a function from a copy of the old one."""
Replacements = Mapping[str, Replacement] | None
Intervene = Callable[[list[int]], Iterable[Intervention]]
"""From the numbers of the prompts in one batch, to what is done to them."""
_WITH_HEADS = ("query", "key", "value", "pattern", "head_out")
_IN_EACH_LAYER = (*_WITH_HEADS, "mlp_in", "mlp_out")
_TOKENS_PER_BATCH = 2048


class UnknownActivation(GraphmechError, KeyError):
    __str__ = GraphmechError.__str__


def names_in(model: GPT) -> list[str]:
    layers = range(model.settings.depth)
    in_layers = ([*(f"{kind}.{n}" for kind in _IN_EACH_LAYER), f"residual.{n + 1}"] for n in layers)
    return ["residual.0", *(name for names in in_layers for name in names), "logits"]


def _choices(model: GPT) -> str:
    layers, heads = model.settings.depth, model.settings.heads
    return (
        f"residual.0 to residual.{layers}, logits, and {', '.join(_IN_EACH_LAYER)} with .0 to "
        f".{layers - 1}. The first five take a head too, from .0 to .{heads - 1}"
    )


class Name(NamedTuple):
    """`head_out.2.1` is head 1 of the point `head_out` in layer 2."""

    point: Point
    layer: int = 0
    head: int | None = None

    @classmethod
    def of(cls, model: GPT, text: object) -> "Name":
        known, heads = names_in(model), range(model.settings.heads)
        with_heads = (name for name in known if name.startswith(_WITH_HEADS))
        by_head = [f"{name}.{head}" for name in with_heads for head in heads]
        if text not in known + by_head:
            fix = suggestion(str(text), known) or "use another."
            raise UnknownActivation(
                f"there is no activation {text!r}; {fix} There are {_choices(model)}"
            )
        point, *numbers = str(text).split(".")
        return cls(cast(Point, point), *map(int, numbers))

    def __str__(self) -> str:
        parts = self[:1] if self.point == "logits" else self
        return ".".join(str(part) for part in parts if part is not None)

    def changed(self, model: GPT, at: Bool[Tensor, "batch pos"], source: Tensor) -> Intervention:
        """In its own head alone, if it names one."""
        if self.point in (*_WITH_HEADS, "mixed"):
            heads = [self.head in (None, head) for head in range(model.settings.heads)]
            at = at[:, None] & torch.tensor(heads, device=at.device)[:, None]
        return Intervention(self.point, self.layer, at, source)

    def watched(self, see: Callable[[Tensor], object]) -> Intervention:
        """It changes nothing, and hands over the activation of all heads."""

        def seen(value: Tensor) -> Tensor:
            see(value)
            return value

        return Intervention(self.point, self.layer, None, seen, only_reads=True)

    def of_prompt(self, row: Tensor, length: int) -> Tensor:
        """A view of one row of a batch, without its padding."""
        own = row[..., :length, : length if self.point == "pattern" else None]
        return own if self.head is None else own[self.head]


@torch.no_grad()
@full_float32()
def next_logits(
    model: GPT, prompts: Sequence[Tokens], intervene: Intervene = lambda rows: ()
) -> Float[Tensor, "prompt vocab"]:
    """Of the token after each prompt. The same prompts are always batched alike."""
    logits = torch.zeros(len(prompts), model.unembed.out_features)
    for rows in if_slow(list(length_batches(prompts, _TOKENS_PER_BATCH)), "running prompts"):
        hooks = Hooks(interventions=intervene(rows))
        last = range(len(rows)), [len(prompts[row]) - 1 for row in rows]
        hidden = model.hidden(pad([prompts[row] for row in rows], model.device), hooks=hooks)
        if ("logits", 0) in hooks.interventions:
            logits[rows] = hooks.visit("logits", 0, model.unembed(hidden))[last].to(logits)
        else:
            logits[rows] = model.unembed(hidden[last]).to(logits)
    return logits


def replacing(model: GPT, prompts: Sequence[Tokens], replace: Replacements) -> Intervene:
    """A user's own, such as `{"mlp_out.4": lambda old: 2 * old}`. Each sees one prompt at a time."""

    def replaced(name: Name, given: Replacement, rows: list[int], batch: Tensor) -> Tensor:
        batch = batch.clone()
        for row, whole in zip(rows, batch, strict=True):
            value = name.of_prompt(whole, len(prompts[row]))
            value.copy_(_fitted(name, given(value.clone()) if callable(given) else given, value))
        return batch

    named = [(Name.of(model, text), given) for text, given in (replace or {}).items()]
    return lambda rows: [
        Intervention(*name[:2], None, partial(replaced, name, given, rows)) for name, given in named
    ]


def _fitted(name: Name, given: Tensor | float, value: Tensor) -> Tensor:
    gives = f"{name} has shape {list(value.shape)} and its replacement gives"
    try:
        given = torch.as_tensor(given).to(value)
        given.expand_as(value)
    except (RuntimeError, TypeError):
        found = f"shape {list(given.shape)}" if isinstance(given, Tensor) else type(given).__name__
        raise GraphmechError(
            f"{gives} {found}; give a tensor that fits, such as one from a prompt of equal length"
        ) from None
    if value.ndim == 3 and given.ndim == 2 and len(given) > 1:
        raise GraphmechError(
            f"{gives} {list(given.shape)}, which would go to every head; return all heads, or name "
            f"one, as in {name}.0"
        )
    if given.isnan().any():
        raise GraphmechError(f"the replacement of {name} holds NaN; give numbers")
    return given


class Activations(Mapping[str, Tensor]):
    """One pass over one prompt. Tensors have no batch axis, and hold any replacement."""

    def __init__(self, model: GPT) -> None:
        self._model, self._tensors = model, dict[str, Tensor]()

    @classmethod
    def of_each(
        cls, model: GPT, prompts: Sequence[Tokens], replace: Replacements = None
    ) -> list["Activations"]:
        found, replaced = [cls(model) for _ in prompts], replacing(model, prompts, replace)
        names = [Name.of(model, text) for text in names_in(model)]

        def keep(name: Name, rows: list[int], batch: Tensor) -> None:
            for row, whole in zip(rows, batch, strict=True):
                found[row]._tensors[str(name)] = name.of_prompt(whole, len(prompts[row]))

        def intervene(rows: list[int]) -> list[Intervention]:
            return [*replaced(rows), *(name.watched(partial(keep, name, rows)) for name in names)]

        next_logits(model, prompts, intervene)
        return found

    def __repr__(self) -> str:
        return f"<Activations: {_choices(self._model)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __getitem__(self, name: str) -> Tensor:
        point, layer, head = Name.of(self._model, name)
        whole = self._tensors[str(Name(point, layer))]
        return whole if head is None else whole[head]
