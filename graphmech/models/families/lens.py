"""Converts a TransformerLens state dict and config, such as those that `models/bundle.py` exports."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT

_UNSUPPORTED_SWITCHES = (
    "parallel_attn_mlp",
    "use_local_attn",
    "scale_attn_by_inverse_layer_idx",
    "post_embedding_ln",
    "use_qk_norm",
    "use_normalization_before_and_after",
    "use_NTK_by_parts_rope",
    "use_yarn_rope",
    "load_in_4bit",
    "use_attention_sinks",
    "use_logn_attn",
    "use_dynamic_ntk_rope",
)
_HARMLESS_KEYS = (
    r".*_name|.*device.*|dtype|seed|init.*|use_(attn_result|split_qkv_input|hook_.*|attn_in)|n_params"
    r"|.*checkpoint.*|original_architecture|default_prepend_bos|tokenizer_.*|trust_remote_code"
    r"|tie_word_embeddings|ungroup_grouped_query_attention|n_key_value_heads|NTK_.*|yarn_.*|norm_topk_prob"
    r"|uses_rms_norm|layer_norm_folding"
)
_STORED_BUFFERS = r"blocks\.\d+\.attn\.(mask|IGNORE|rotary_sin|rotary_cos)"
_OUR_NORM_NAMES = {"LN": "layer", "LNPre": "layer", "RMS": "rms", "RMSPre": "rms", None: "none"}
_UNSET = -1
"""What TransformerLens stores for a number that it infers or does not use."""


class _Architecture(NamedTuple):
    """What the config says about which weights there are, and how they are laid out."""

    d_model: int
    layers: int
    heads: int
    d_head: int
    normalization_type: str | None
    is_rotary: bool
    rotates_halves: bool
    """Whether RoPE pairs the two halves of a head's dimensions, and not neighbours."""
    has_mlps: bool
    is_gated: bool


def from_lens(weights: Weights, options: Options) -> GPT:
    """Converts a `HookedTransformer`. A key that is left out has the default of its config."""
    architecture = _take_architecture(options)
    d_mlp = options.take("d_mlp", 4 * architecture.d_model)
    _refuse_unsupported_options(options, architecture)

    for layer in range(architecture.layers):
        block = f"blocks.{layer}"  # their name and ours
        _convert_norm(weights, f"{block}.ln1", architecture)
        _convert_attention(weights, block, architecture)
        if architecture.has_mlps:
            _convert_norm(weights, f"{block}.ln2", architecture)
            _convert_mlp(weights, f"{block}.mlp", architecture.is_gated)
    _convert_norm(weights, "ln_final", architecture)
    embedding = weights.take("embed.W_E")
    weights.put_embedding("embed", embedding)
    weights.put("unembed", weights.take("unembed.W_U").T, weights.take("unembed.b_U"))
    if not architecture.is_rotary:
        weights.put_embedding("position_embed", weights.take("pos_embed.W_pos"))

    options.check_if_set("d_vocab", allowed=[len(embedding), _UNSET])
    options.check_if_set("d_vocab_out", allowed=[len(embedding), _UNSET])
    settings = {
        "d_model": architecture.d_model,
        "layers": architecture.layers,
        "heads": architecture.heads,
        "gated": architecture.is_gated,
        "context": options.take_count("n_ctx"),
        "rope_base": options.take("rotary_base", 10_000),
        "norm_eps": options.take("eps", 1e-5),
        "norm": _OUR_NORM_NAMES[architecture.normalization_type],
        "positions": "rope" if architecture.is_rotary else "learned",
        "mlp_ratio": d_mlp / architecture.d_model if architecture.has_mlps else 0.0,
        # ReLU is the default of TransformerLens 3. Version 2 has none, and demands the key.
        "activation": options.take_activation("act_fn", "relu"),
    }
    options.refuse_unread_keys(_HARMLESS_KEYS)
    return weights.build_model(settings, ignored=_STORED_BUFFERS)


def _take_architecture(options: Options) -> _Architecture:
    d_model = options.take_count("d_model")
    layers = options.take_count("n_layers")
    d_head = options.take_count("d_head")
    heads = d_model // d_head
    options.check_if_set("n_heads", allowed=[heads, _UNSET])
    if options.is_null("normalization_type"):  # null is no norm, while a missing key is "LN"
        normalization_type = None
    else:
        normalization_type = options.take_choice("normalization_type", _OUR_NORM_NAMES)
    is_rotary = options.take_choice("positional_embedding_type", ["standard", "rotary"]) == "rotary"
    rotates_neighbours = options.take("rotary_adjacent_pairs", False)
    return _Architecture(
        d_model=d_model,
        layers=layers,
        heads=heads,
        d_head=d_head,
        normalization_type=normalization_type,
        is_rotary=is_rotary,
        rotates_halves=is_rotary and not rotates_neighbours,
        has_mlps=not options.take("attn_only", False),
        is_gated=options.take("gated_mlp", False),
    )


def _refuse_unsupported_options(options: Options, architecture: _Architecture) -> None:
    """Raises if the config asks for anything that our forward pass does not compute."""
    options.check_if_set("use_attn_scale", allowed=[True])
    options.check_if_set("attn_scale", allowed=[math.sqrt(architecture.d_head), _UNSET])
    options.check_if_set("attention_dir", allowed=["causal"])
    options.check_if_set("rotary_dim", allowed=[architecture.d_head])
    options.check_if_set("rotary_scaling_factor", allowed=[1])
    if _OUR_NORM_NAMES[architecture.normalization_type] == "layer":
        options.check_if_set("final_rms", allowed=[False])  # all our norms are of one kind
    else:
        options.check_if_set("final_rms", allowed=[False, True])
    options.check_if_set("attn_scores_soft_cap", allowed=[_UNSET])
    options.check_if_set("output_logits_soft_cap", allowed=[_UNSET])
    for switch in _UNSUPPORTED_SWITCHES:
        options.check_if_set(switch, allowed=[False])


def _convert_norm(weights: Weights, norm: str, architecture: _Architecture) -> None:
    if architecture.normalization_type == "LN":
        weights.put(norm, weights.take(f"{norm}.w"), weights.take(f"{norm}.b"))
    elif architecture.normalization_type == "RMS":
        weights.put(norm, weights.take(f"{norm}.w"))
    else:  # there is no norm, or its weights were folded into the matrices after it
        weights.put(norm, torch.ones(architecture.d_model))


def _convert_attention(weights: Weights, block: str, architecture: _Architecture) -> None:
    for projection, letter in (("query", "Q"), ("key", "K"), ("value", "V")):
        weight = _take_attention_tensor(weights, block, f"W_{letter}")  # [head, d_model, d_head]
        bias = _take_attention_tensor(weights, block, f"b_{letter}")  # [head, d_head]
        weights.put_heads(
            f"{block}.{projection}",
            weight.mT.flatten(0, 1),
            bias.flatten(),
            architecture.heads,
            architecture.d_head,
            rotates_halves=architecture.rotates_halves and projection != "value",
        )
    weight = _take_attention_tensor(weights, block, "W_O")  # [head, d_head, d_model]
    bias = _take_attention_tensor(weights, block, "b_O")
    weights.put(f"{block}.out", weight.flatten(0, 1).T, bias)


def _take_attention_tensor(weights: Weights, block: str, name: str) -> Tensor:
    """Takes a tensor such as `W_K`, which grouped-query attention stores as `_W_K`."""
    underscored_name = f"{block}.attn._{name}"
    if underscored_name in weights.unread:
        return weights.take(underscored_name)
    return weights.take(f"{block}.attn.{name}")


def _convert_mlp(weights: Weights, mlp: str, is_gated: bool) -> None:
    up_weight = weights.take(f"{mlp}.W_in").T
    up_bias = weights.take(f"{mlp}.b_in")
    down_weight = weights.take(f"{mlp}.W_out").T
    down_bias = weights.take(f"{mlp}.b_out")
    if not is_gated:
        weights.put(f"{mlp}.up", up_weight, up_bias)
        weights.put(f"{mlp}.down", down_weight, down_bias)
        return
    # TransformerLens adds b_in after the product with the gate, while our bias would come before it.
    # There it only adds a constant to the output, so it is folded into the output's bias.
    weights.put(f"{mlp}.gate", weights.take(f"{mlp}.W_gate").T)
    weights.put(f"{mlp}.up", up_weight)
    weights.put(f"{mlp}.down", down_weight, down_bias + down_weight @ up_bias)
