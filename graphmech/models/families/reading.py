"""What every converter takes: a checkpoint's weights and options, of which none may go unnoticed."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from graphmech.config.settings import MAX_PROMPT_TOKENS, ModelSettings, validate_section
from graphmech.errors import GraphmechError
from graphmech.models.gpt import GPT

ACTIVATIONS = {"gelu": "gelu", "relu": "relu", "silu": "silu", "swish": "silu"}
_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_tanh")
ACTIVATIONS |= dict.fromkeys(_TANH_GELUS, "gelu_tanh")
_REQUIRED: Any = object()


class Options:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self._left = dict(given)

    def take(self, key: str, default: Any = _REQUIRED) -> Any:
        value = self._left.pop(key, None)
        if value is None and default is _REQUIRED:
            raise GraphmechError(f"the model's config lacks {key}; add it with config=FILE.json")
        return default if value is None else value

    def is_null(self, key: str) -> bool:
        """Whether the key is given as null, which for a few keys differs from leaving it out."""
        return key in self._left and self._left[key] is None

    def rename(self, alias: str, key: str) -> None:
        """Read `alias` as `key`. Where both are given the alias counts, as in transformers."""
        value = self._left.pop(alias, None)
        if value is not None:
            self._left[key] = value

    def activation(self, key: str, default: str) -> str:
        """Return our name for the activation function. `default` is the library's own."""
        return ACTIVATIONS[self.one_of(key, dict.fromkeys([default, *ACTIVATIONS]))]

    def size(self, key: str, default: Any = _REQUIRED) -> int:
        if type(value := self.take(key, default)) is not int or value < 1:
            raise GraphmechError(f"the model's config has {key}={value!r}; give a count from 1")
        return value

    def one_of(self, key: str, allowed: Collection[Any]) -> Any:
        """The first is what the family means when the key is left out."""
        if (value := self.take(key, next(iter(allowed)))) not in list(allowed):
            raise GraphmechError(
                f"the model has {key}={value}, which graphmech does not compute; it takes only "
                f"{' or '.join(map(str, allowed))}, so if the model does too, say that in config=FILE.json"
            )
        return value

    def close(self, harmless: str) -> None:
        """`harmless` matches the keys that have no bearing on the logits."""
        stated = {key: value for key, value in self._left.items() if value is not None}
        unknown = {key: value for key, value in stated.items() if not re.fullmatch(harmless, key)}
        if unknown:
            raise GraphmechError(
                f"the model has {', '.join(f'{key}={value}' for key, value in unknown.items())}, which "
                "graphmech does not know; if that has no bearing on its logits, dismiss it with "
                f"config=FILE.json, a file that holds {json.dumps(dict.fromkeys(unknown))}"
            )


class Weights:
    """Gathers our weights from theirs. A bias that the model lacks is 0."""

    def __init__(self, given: Mapping[str, Tensor]) -> None:
        self.left, self.ours = dict(given), dict[str, Tensor]()

    def take(self, name: str) -> Tensor:
        if name not in self.left:
            raise GraphmechError(f"the checkpoint lacks the weight {name}; save the whole model")
        if not (weight := self.left.pop(name).float()).isfinite().all():
            raise GraphmechError(
                f"the weight {name} holds NaN or infinite values, as after training that diverged; "
                "take an earlier checkpoint"
            )
        return weight

    def put(self, ours: str, weight: Tensor, bias: Tensor | None = None) -> None:
        self.ours[f"{ours}.weight"] = weight
        self.ours[f"{ours}.bias"] = weight.new_zeros(len(weight)) if bias is None else bias

    def pair(self, theirs: str, biased: bool) -> tuple[Tensor, Tensor | None]:
        return self.take(f"{theirs}.weight"), self.take(f"{theirs}.bias") if biased else None

    def put_heads(
        self, ours: str, weight: Tensor, bias: Tensor | None, heads: int, d_head: int, halves: bool
    ) -> None:
        """Shared keys and values are repeated for each head. `halves` are paired as our RoPE pairs them."""

        def spread(rows: Tensor) -> Tensor:
            by_head = rows.unflatten(0, (-1, d_head))
            if halves:
                by_head = by_head.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
            return by_head.repeat_interleave(heads // len(by_head), 0).flatten(0, 1)

        self.put(ours, spread(weight), None if bias is None else spread(bias))

    def model(self, ignored: str, **settings: Any) -> GPT:
        """`ignored` matches what is stored beside the weights and follows from the options."""
        if unused := [name for name in self.left if not re.fullmatch(ignored, name)]:
            raise GraphmechError(
                f"the checkpoint has weights that graphmech would not use: {', '.join(unused[:4])}"
                f"{', ...' * (len(unused) > 4)}; only a plain language model can be imported"
            )
        ours, settings["context"] = self.ours, min(settings["context"], MAX_PROMPT_TOKENS)
        if "position_embed.weight" in ours:
            ours["position_embed.weight"] = ours["position_embed.weight"][:MAX_PROMPT_TOKENS]
        settings["tied"] = torch.equal(ours["embed.weight"], ours["unembed.weight"])
        with torch.device("meta"):  # so that sizes which the weights do not bear out cost nothing
            checked = validate_section(ModelSettings, "model", settings)
            model = GPT(checked, len(ours["embed.weight"]))
        for name, expected in model.state_dict().items():
            if name not in ours:  # the norm before an MLP that is not there
                ours[name] = torch.full(expected.shape, float(name.endswith("weight")))
            if ours[name].shape != expected.shape:
                raise GraphmechError(
                    f"the weight for {name} must be of shape {list(expected.shape)}, and has "
                    f"shape {list(ours[name].shape)}; check that the config belongs to these weights"
                )
        model.load_state_dict({name: one.contiguous() for name, one in ours.items()}, assign=True)
        return model.requires_grad_(False)
