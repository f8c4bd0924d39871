"""Converts Hugging Face's GPT-2, and nanoGPT.

The two name their weights alike. They differ in their configs, and in that Hugging Face stores each
block's matrices transposed.
"""

from torch import Tensor

from graphmech.models.families.hugging_face import (
    HARMLESS_TRANSFORMERS_KEYS,
    convert_embedding_and_unembedding,
)
from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT

_GPT2_KEY_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}
_HARMLESS_NANOGPT_KEYS = r".*dropout.*|.*pdrop|(use_)?flash(_attention|_attn)?|compile|device|dtype"
_STORED_CAUSAL_MASKS = r"h\.\d+\.attn\.(masked_)?bias"
_MLP_WEIGHTS = r"h\.\d+\.(ln_2|mlp)\..*"


def from_gpt2(weights: Weights, options: Options) -> GPT:
    """Converts Hugging Face's GPT-2. A key that is left out has the default of `GPT2Config`."""
    for alias, key in _GPT2_KEY_ALIASES.items():
        options.rename(alias, key)
    width = options.take_count("n_embd", 768)
    layers = options.take_count("n_layer", 12)
    settings = {
        "d_model": width,
        "layers": layers,
        "positions": "learned",
        "heads": options.take_count("n_head", 12),
        "context": options.take_count("n_positions", 1024),
        "mlp_ratio": options.take_count("n_inner", 4 * width) / width,
        "activation": options.take_activation("activation_function", "gelu_new"),
        "norm_eps": options.take("layer_norm_epsilon", 1e-5),
    }
    options.check_if_set("scale_attn_weights", allowed=[True])
    options.check_if_set("scale_attn_by_inverse_layer_idx", allowed=[False])
    options.check_if_set("add_cross_attention", allowed=[False])

    _convert_transformer(weights, layers, has_biases=True, has_mlps=True, is_transposed=True)
    is_tied = options.take("tie_word_embeddings", True)
    convert_embedding_and_unembedding(weights, options, "wte", is_tied)
    options.refuse_unread_keys(HARMLESS_TRANSFORMERS_KEYS)
    return weights.build_model(settings, ignored=_STORED_CAUSAL_MASKS)


def from_nanogpt(weights: Weights, options: Options) -> GPT:
    """Converts nanoGPT, or a fork of it, which may have no MLPs or MLPs of another width."""
    layers = options.take_count("n_layer")
    width = options.take_count("n_embd")
    is_attention_only = options.take("attn_only", False)
    config_uses_mlps = options.take("use_mlp", not is_attention_only)
    has_mlps = config_uses_mlps and any(".mlp." in name for name in weights.unread)
    stores_biases = any(name.endswith("c_attn.bias") for name in weights.unread)
    has_biases = options.take("bias", stores_biases)

    _convert_transformer(weights, layers, has_biases, has_mlps, is_transposed=False)
    convert_embedding_and_unembedding(weights, options, "wte", is_tied=True)

    # Forks add keys for what the weights already show. Those are accepted if they agree.
    is_tied = weights.converted["embed.weight"].equal(weights.converted["unembed.weight"])
    options.check_if_set("tie_weights", allowed=[is_tied])
    options.check_if_set("weight_tying", allowed=[is_tied])
    d_mlp = 0
    if has_mlps:
        d_mlp = len(weights.converted["blocks.0.mlp.up.weight"])
        options.check_if_set("n_inner", allowed=[d_mlp])
        options.check_if_set("d_mlp", allowed=[d_mlp])
        options.check_if_set("mlp_ratio", allowed=[d_mlp / width])
    options.check_if_set("use_bias", allowed=[has_biases])

    settings = {
        "d_model": width,
        "layers": layers,
        "positions": "learned",
        "mlp_ratio": d_mlp / width,
        "heads": options.take_count("n_head"),
        "context": options.take_count("block_size"),
        "activation": options.take_activation("activation", "gelu"),
        "norm_eps": options.take("norm_eps", 1e-5),
    }
    options.refuse_unread_keys(_HARMLESS_NANOGPT_KEYS)
    ignored = _STORED_CAUSAL_MASKS
    if not has_mlps:  # a fork may still store the MLPs that it skips
        ignored += f"|{_MLP_WEIGHTS}"
    return weights.build_model(settings, ignored)


def _convert_transformer(
    weights: Weights, layers: int, has_biases: bool, has_mlps: bool, is_transposed: bool
) -> None:
    """Converts the blocks, the final norm and the position embeddings."""
    weights.unread = {
        name.removeprefix("transformer."): tensor for name, tensor in weights.unread.items()
    }

    def take_linear(module: str) -> tuple[Tensor, Tensor | None]:
        weight, bias = weights.take_module(module, has_biases)
        return (weight.T if is_transposed else weight), bias

    for layer in range(layers):
        ours, theirs = f"blocks.{layer}", f"h.{layer}"
        weights.put(f"{ours}.ln1", *weights.take_module(f"{theirs}.ln_1", has_biases))
        if has_mlps:
            weights.put(f"{ours}.ln2", *weights.take_module(f"{theirs}.ln_2", has_biases))
        weights.put(f"{ours}.out", *take_linear(f"{theirs}.attn.c_proj"))
        if has_mlps:
            weights.put(f"{ours}.mlp.up", *take_linear(f"{theirs}.mlp.c_fc"))
            weights.put(f"{ours}.mlp.down", *take_linear(f"{theirs}.mlp.c_proj"))

        # c_attn stacks the projections to queries, keys and values.
        stacked_weight, stacked_bias = take_linear(f"{theirs}.attn.c_attn")
        for third, projection in enumerate(("query", "key", "value")):
            weight = stacked_weight.chunk(3)[third]
            bias = None if stacked_bias is None else stacked_bias.chunk(3)[third]
            weights.put(f"{ours}.{projection}", weight, bias)

    weights.put("ln_final", *weights.take_module("ln_f", has_biases))
    weights.put_embedding("position_embed", weights.take("wpe.weight"))
