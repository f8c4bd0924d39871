"""What every converter takes: a checkpoint's config as `Options`, and its tensors as `Weights`.

Both remove each entry as it is taken. So at the end, whatever the converter did not understand is still
there, and is refused by name.
"""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from graphmech.config.settings import MAX_PROMPT_TOKENS, ModelSettings, validate_section
from graphmech.errors import GraphmechError
from graphmech.models.gpt import GPT

_OUR_ACTIVATION_NAMES = {
    "gelu": "gelu",
    "relu": "relu",
    "silu": "silu",
    "swish": "silu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_tanh": "gelu_tanh",
}
_REQUIRED: Any = object()
_MAX_LISTED_WEIGHTS = 4


class Options:
    """The keys of a model's config that are still unread. A key that is null counts as left out."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._unread = dict(config)

    def take(self, key: str, default: Any = _REQUIRED) -> Any:
        """Removes a key and returns its value. Without a default, the key must be there."""
        value = self._unread.pop(key, None)
        if value is not None:
            return value
        if default is _REQUIRED:
            raise GraphmechError(f"the model's config lacks {key}; add it with config=FILE.json")
        return default

    def take_count(self, key: str, default: Any = _REQUIRED) -> int:
        """Takes a value that must be a positive integer."""
        value = self.take(key, default)
        if type(value) is not int or value < 1:
            raise GraphmechError(f"the model's config has {key}={value!r}; give a count from 1")
        return value

    def take_choice(self, key: str, allowed: Collection[Any]) -> Any:
        """Takes a value that must be one of `allowed`, of which the first is the default."""
        choices = list(allowed)
        value = self.take(key, choices[0])
        if value not in choices:
            raise GraphmechError(
                f"the model has {key}={value}, which graphmech does not compute; it takes only "
                f"{' or '.join(map(str, choices))}, so if the model does too, say that in config=FILE.json"
            )
        return value

    def take_activation(self, key: str, default: str) -> str:
        """Takes the activation function, and returns our name for it. `default` is the library's own."""
        others = [name for name in _OUR_ACTIVATION_NAMES if name != default]
        return _OUR_ACTIVATION_NAMES[self.take_choice(key, [default, *others])]

    def check_if_set(self, key: str, allowed: list[Any]) -> None:
        """Removes a key, and raises unless it was left out or has one of the allowed values."""
        self.take_choice(key, tuple(allowed))

    def is_null(self, key: str) -> bool:
        """Returns whether the key is given as null, which for a few keys differs from leaving it out."""
        return key in self._unread and self._unread[key] is None

    def rename(self, alias: str, key: str) -> None:
        """Reads `alias` as `key`. Where both are given the alias counts, as in transformers."""
        value = self._unread.pop(alias, None)
        if value is not None:
            self._unread[key] = value

    def refuse_unread_keys(self, harmless: str = "") -> None:
        """Raises if a key is still unread, unless it matches the regular expression `harmless`."""
        unknown = {
            key: value
            for key, value in self._unread.items()
            if value is not None and not re.fullmatch(harmless, key)
        }
        if unknown:
            listed = ", ".join(f"{key}={value}" for key, value in unknown.items())
            all_null = json.dumps(dict.fromkeys(unknown))
            raise GraphmechError(
                f"the model has {listed}, which graphmech does not know; if that has no bearing on its "
                f"logits, dismiss it with config=FILE.json, a file that holds {all_null}"
            )


class Weights:
    """A checkpoint's tensors on their way into our model.

    A converter takes each out of `unread` by the library's name, and puts it into `converted` by ours.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.unread = dict(tensors)
        self.converted: dict[str, Tensor] = {}

    def take(self, name: str) -> Tensor:
        """Removes one of the checkpoint's tensors, and returns it in float32."""
        if name not in self.unread:
            raise GraphmechError(f"the checkpoint lacks the weight {name}; save the whole model")
        weight = self.unread.pop(name).float()
        if not weight.isfinite().all():
            raise GraphmechError(
                f"the weight {name} holds NaN or infinite values, as after training that diverged; "
                "take an earlier checkpoint"
            )
        return weight

    def take_module(self, module: str, has_bias: bool) -> tuple[Tensor, Tensor | None]:
        """Takes the weight and the bias of one of the checkpoint's linear layers or norms."""
        weight = self.take(f"{module}.weight")
        bias = self.take(f"{module}.bias") if has_bias else None
        return weight, bias

    def put(self, module: str, weight: Tensor, bias: Tensor | None = None) -> None:
        """Sets the weight and the bias of one of our linear layers or norms. No bias is a bias of 0."""
        self.converted[f"{module}.weight"] = weight
        self.converted[f"{module}.bias"] = weight.new_zeros(len(weight)) if bias is None else bias

    def put_embedding(self, module: str, weight: Tensor) -> None:
        self.converted[f"{module}.weight"] = weight

    def put_heads(
        self,
        module: str,
        weight: Tensor,
        bias: Tensor | None,
        heads: int,
        d_head: int,
        rotates_halves: bool,
    ) -> None:
        """Sets a projection to queries, keys or values, with its rows in our order.

        Keys and values that several heads share (grouped-query attention) are repeated for each head.

        `rotates_halves` says that the library's RoPE pairs the first half of a head's dimensions with the
        second. Ours pairs neighbours, so the rows 0 1 2 3 4 5 of such a head become 0 3 1 4 2 5.
        """

        def in_our_order(rows: Tensor) -> Tensor:
            by_head = rows.unflatten(0, (-1, d_head))
            if rotates_halves:
                by_head = by_head.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
            heads_per_group = heads // len(by_head)
            return by_head.repeat_interleave(heads_per_group, 0).flatten(0, 1)

        self.put(module, in_our_order(weight), None if bias is None else in_our_order(bias))

    def build_model(self, settings: dict[str, Any], ignored: str) -> GPT:
        """Returns a frozen `GPT` with the converted weights.

        `settings` are the fields of `ModelSettings`. The context is cut to the longest prompt that we
        allow, and the weights themselves show whether the embeddings are tied. The regular expression
        `ignored` matches tensors that may stay unread, such as a stored causal mask.
        """
        self._refuse_unread_weights(ignored)
        state = self.converted
        if "position_embed.weight" in state:
            state["position_embed.weight"] = state["position_embed.weight"][:MAX_PROMPT_TOKENS]
        settings = settings | {
            "context": min(settings["context"], MAX_PROMPT_TOKENS),
            "tied": torch.equal(state["embed.weight"], state["unembed.weight"]),
        }
        # The meta device allocates nothing, so a config with wrong, huge sizes does no harm.
        with torch.device("meta"):
            model_settings = validate_section(ModelSettings, "model", settings)
            model = GPT(model_settings, vocab_size=len(state["embed.weight"]))

        for name, expected in model.state_dict().items():
            if name not in state:  # an attention-only model lacks the norm before each MLP
                neutral_value = 1.0 if name.endswith("weight") else 0.0
                state[name] = torch.full(expected.shape, neutral_value)
            if state[name].shape != expected.shape:
                raise GraphmechError(
                    f"the weight for {name} must be of shape {list(expected.shape)}, and has "
                    f"shape {list(state[name].shape)}; check that the config belongs to these weights"
                )
        contiguous_state = {name: tensor.contiguous() for name, tensor in state.items()}
        model.load_state_dict(contiguous_state, assign=True)
        return model.requires_grad_(False)

    def _refuse_unread_weights(self, ignored: str) -> None:
        unused = [name for name in self.unread if not re.fullmatch(ignored, name)]
        if not unused:
            return
        listed = ", ".join(unused[:_MAX_LISTED_WEIGHTS])
        if len(unused) > _MAX_LISTED_WEIGHTS:
            listed += ", ..."
        raise GraphmechError(
            f"the checkpoint has weights that graphmech would not use: {listed}; "
            "only a plain language model can be imported"
        )
