"""Every activation by name, to read or to change, in one prompt or in many at once."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.console import if_slow
from graphmech.errors import GraphmechError, suggestion
from graphmech.models.decoding import length_batches, pad
from graphmech.models.gpt import (
    GPT,
    Block,
    Heads,
    Hooks,
    Point,
    Stream,
    attention_scores,
    causal_pattern,
)
from graphmech.tasks.vocab import Tokens

Replacement = Tensor | float | Callable[[Tensor], Tensor]
"""A new value, or a function from a copy of the old one."""
Visitor = Callable[[int, Tensor], object]
"""Gets a prompt's number and its activation, which it may change in place. Positions are axis -2."""

_WITH_HEADS = ("query", "key", "value", "pattern", "head_out")
_IN_EACH_LAYER = (*_WITH_HEADS, "mlp_in", "mlp_out")
_TOKENS_PER_BATCH = 2048


class UnknownActivation(GraphmechError, KeyError):
    __str__ = GraphmechError.__str__


def names_in(model: GPT) -> list[str]:
    layers = range(model.settings.layers)
    in_layers = ([*(f"{kind}.{n}" for kind in _IN_EACH_LAYER), f"residual.{n + 1}"] for n in layers)
    return ["residual.0", *(name for names in in_layers for name in names), "logits"]


def _choices(model: GPT) -> str:
    layers, heads = model.settings.layers, model.settings.heads
    return (
        f"residual.0 to residual.{layers}, logits, and {', '.join(_IN_EACH_LAYER)} with .0 to "
        f".{layers - 1}. The first five take a head too, from .0 to .{heads - 1}"
    )


class Name(NamedTuple):
    """`head_out.2.1` is head 1 of `head_out.2`."""

    whole: str
    head: int | None = None

    @classmethod
    def of(cls, model: GPT, text: object) -> "Name":
        known = names_in(model)
        if text in known:
            return cls(str(text))
        parts = re.fullmatch(rf"((?:{'|'.join(_WITH_HEADS)})\.\d+)\.(\d+)", str(text))
        if parts and parts[1] in known and int(parts[2]) < model.settings.heads:
            return cls(parts[1], int(parts[2]))
        fix = suggestion(str(text), known) or "use another."
        raise UnknownActivation(
            f"there is no activation {text!r}; {fix} There are {_choices(model)}"
        )

    def __str__(self) -> str:
        return self.whole if self.head is None else f"{self.whole}.{self.head}"


class _Done(Exception):
    pass


class _Visits(Hooks):
    """Hands each prompt's own part of an activation to its visitors, and skips what none asks for."""

    def __init__(
        self, visitors: Iterable[tuple[Name, Visitor]], lengths: Mapping[int, int], stops: bool
    ) -> None:
        super().__init__()
        self.lengths, self.stops = lengths, stops
        self.waiting = defaultdict[str, list[tuple[int | None, Visitor]]](list)
        for (whole, head), visitor in visitors:
            self.waiting[whole].append((head, visitor))

    def named(self, name: str, batch: Tensor) -> Tensor:
        if name not in self.waiting:
            return batch
        batch = batch.clone()
        for head, visitor in self.waiting.pop(name):
            for value, (number, length) in zip(batch, self.lengths.items(), strict=True):
                own = value[..., :length, : length if name.startswith("pattern") else None]
                visitor(number, own if head is None else own[head])
        if self.stops and not self.waiting:
            raise _Done
        return batch

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        return self.named(f"{point}.{layer}", value)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        if f"pattern.{layer}" not in self.waiting:
            return super().attend(layer, query, key, value)
        return self.named(f"pattern.{layer}", causal_pattern(attention_scores(query, key))) @ value

    def combine(self, block: Block, mixed: Heads) -> Stream:
        if (name := f"head_out.{block.layer}") not in self.waiting:
            return super().combine(block, mixed)
        return self.named(name, block.head_outputs(mixed)).sum(1) + block.out.bias


@torch.no_grad()
def visit(
    model: GPT,
    prompts: Sequence[Tokens],
    visitors: Sequence[tuple[Name, Visitor]],
    stops: bool = False,
) -> Float[Tensor, "prompt vocab"]:
    """The logits of each prompt's next token. With `stops`, a pass ends at its last visitor instead."""
    logits = torch.zeros(len(prompts), model.unembed.out_features)
    for rows in if_slow(list(length_batches(prompts, _TOKENS_PER_BATCH)), "running prompts"):
        hooks = _Visits(visitors, {row: len(prompts[row]) for row in rows}, stops)
        last = range(len(rows)), [len(prompts[row]) - 1 for row in rows]
        with suppress(_Done):
            hidden = model.hidden(pad([prompts[row] for row in rows], model.device), hooks=hooks)
            if "logits" in hooks.waiting:
                logits[rows] = hooks.named("logits", model.unembed(hidden))[last].to(logits)
            else:
                logits[rows] = model.unembed(hidden[last]).to(logits)
    return logits


def replacers(model: GPT, replace: Mapping[str, Replacement] | None) -> list[tuple[Name, Visitor]]:
    def replacer(name: Name, given: Replacement) -> Visitor:
        def put(_: int, value: Tensor) -> None:
            new = given(value.clone()) if callable(given) else given
            try:
                new = torch.as_tensor(new).to(value)
                lacks_heads = value.ndim == 3 and new.ndim == 2 and len(new) > 1
                value.copy_(new.expand_as(value))
            except (RuntimeError, TypeError):
                found = (
                    f"shape {list(new.shape)}" if isinstance(new, Tensor) else type(new).__name__
                )
                raise GraphmechError(
                    f"{name} has shape {list(value.shape)} and its replacement gives {found}; "
                    "give a tensor that fits, such as one from a prompt of equal length"
                ) from None
            if lacks_heads:
                raise GraphmechError(
                    f"{name} has shape {list(value.shape)} and its replacement gives {list(new.shape)}, "
                    f"which would go to every head; return all heads, or name one, as in {name}.0"
                )
            if new.isnan().any():
                raise GraphmechError(f"the replacement of {name} holds NaN; give numbers")

        return put

    named = {Name.of(model, text): given for text, given in (replace or {}).items()}
    return [(name, replacer(name, given)) for name, given in named.items()]


class Activations(Mapping[str, Tensor]):
    """One pass over one prompt. Tensors have no batch axis, and hold any replacement."""

    def __init__(self, model: GPT) -> None:
        self._model, self._tensors = model, dict[str, Tensor]()

    @classmethod
    def of_each(
        cls, model: GPT, prompts: Sequence[Tokens], replace: Mapping[str, Replacement] | None = None
    ) -> list["Activations"]:
        found = [cls(model) for _ in prompts]

        def keeper(name: str) -> tuple[Name, Visitor]:
            return Name(name), lambda number, value: found[number]._tensors.update({name: value})

        visit(model, prompts, [*replacers(model, replace), *map(keeper, names_in(model))])
        return found

    def __repr__(self) -> str:
        return f"<Activations: {_choices(self._model)}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __getitem__(self, name: str) -> Tensor:
        whole, head = Name.of(self._model, name)
        return self._tensors[whole] if head is None else self._tensors[whole][head]
