"""Every activation of a prompt by name, to read or to replace."""

from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from graphmech.errors import GraphmechError, suggestion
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

_IN_EACH_LAYER = ("query", "key", "value", "pattern", "head_out", "mlp_in", "mlp_out")


class Activations(Mapping[str, Tensor]):
    """One pass over one prompt. Tensors have no batch axis, and hold any replacement."""

    def __init__(
        self, model: GPT, tokens: Tokens, replace: Mapping[str, Replacement] | None = None
    ) -> None:
        self._layers = layers = model.settings.layers
        self._names = ["residual.0"]
        for layer in range(layers):
            self._names += [f"{kind}.{layer}" for kind in _IN_EACH_LAYER]
            self._names.append(f"residual.{layer + 1}")
        self._names.append("logits")
        for name in replace or {}:
            self._check(name)
        hooks = _Named(replace or {})
        with torch.no_grad():
            hooks.named("logits", model(torch.tensor([tokens], device=model.device), hooks=hooks))
        self._tensors = hooks.tensors

    def __repr__(self) -> str:
        return f"<Activations: {self._choices}>"

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __getitem__(self, name: str) -> Tensor:
        self._check(name)
        return self._tensors[name]

    @property
    def _choices(self) -> str:
        return (
            f"residual.0 to residual.{self._layers}, logits, and {', '.join(_IN_EACH_LAYER)} "
            f"with .0 to .{self._layers - 1}"
        )

    def _check(self, name: str) -> None:
        if name not in self._names:
            fix = suggestion(str(name), self._names) or "use another."
            raise GraphmechError(
                f"there is no activation {name!r}; {fix} There are {self._choices}"
            )


class _Named(Hooks):
    def __init__(self, replace: Mapping[str, Replacement]) -> None:
        super().__init__()
        self.replace = replace
        self.tensors: dict[str, Tensor] = {}

    def named(self, name: str, batch: Tensor) -> Tensor:
        value = batch[0]
        if name in self.replace:
            given = self.replace[name]
            new = given(value.clone()) if callable(given) else given
            try:
                value = torch.as_tensor(new).to(value).expand_as(value)
            except (RuntimeError, TypeError):
                found = (
                    f"shape {list(new.shape)}" if isinstance(new, Tensor) else type(new).__name__
                )
                raise GraphmechError(
                    f"{name} has shape {list(value.shape)} and its replacement gives {found}; "
                    "give a tensor that fits, such as one from a prompt of equal length"
                ) from None
        self.tensors[name] = value
        return value[None]

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        return value if point in ("mixed", "middle") else self.named(f"{point}.{layer}", value)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        return self.named(f"pattern.{layer}", causal_pattern(attention_scores(query, key))) @ value

    def combine(self, block: Block, mixed: Heads) -> Stream:
        outputs = self.named(f"head_out.{block.layer}", block.head_outputs(mixed))
        return outputs.sum(1) + block.out.bias
