"""Converts Hugging Face's Llama, which has RMS norms, gated MLPs, grouped-query attention and RoPE."""

from graphmech.models.families.hugging_face import (
    HARMLESS_TRANSFORMERS_KEYS,
    convert_embedding_and_unembedding,
)
from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT

_STORED_ROPE_FREQUENCIES = r".*\.inv_freq"


def from_llama(weights: Weights, options: Options) -> GPT:
    """Converts a Llama. A key that is left out has the default of `LlamaConfig`."""
    width = options.take_count("hidden_size", 4096)
    heads = options.take_count("num_attention_heads", 32)
    layers = options.take_count("num_hidden_layers", 32)
    d_head = options.take_choice("head_dim", [width // heads])
    rope_options = _take_rope_options(options)
    top_level_rope_base = options.take("rope_theta", 10_000)
    settings = {
        "d_model": width,
        "layers": layers,
        "heads": heads,
        "norm": "rms",
        "gated": True,
        "rope_base": rope_options.take("rope_theta", top_level_rope_base),
        "context": options.take_count("max_position_embeddings", 2048),
        "mlp_ratio": options.take_count("intermediate_size", 11008) / width,
        "activation": options.take_activation("hidden_act", "silu"),
        "norm_eps": options.take("rms_norm_eps", 1e-6),
    }
    attention_has_biases = options.take("attention_bias", False)
    mlp_has_biases = options.take("mlp_bias", False)

    for layer in range(layers):
        ours, theirs = f"blocks.{layer}", f"model.layers.{layer}"
        weights.put(f"{ours}.ln1", weights.take(f"{theirs}.input_layernorm.weight"))
        weights.put(f"{ours}.ln2", weights.take(f"{theirs}.post_attention_layernorm.weight"))
        weight, bias = weights.take_module(f"{theirs}.self_attn.o_proj", attention_has_biases)
        weights.put(f"{ours}.out", weight, bias)
        for projection, letter in (("query", "q"), ("key", "k"), ("value", "v")):
            their_module = f"{theirs}.self_attn.{letter}_proj"
            weight, bias = weights.take_module(their_module, attention_has_biases)
            rotates_halves = projection != "value"
            weights.put_heads(f"{ours}.{projection}", weight, bias, heads, d_head, rotates_halves)
        for projection in ("gate", "up", "down"):
            weight, bias = weights.take_module(f"{theirs}.mlp.{projection}_proj", mlp_has_biases)
            weights.put(f"{ours}.mlp.{projection}", weight, bias)
    weights.put("ln_final", weights.take("model.norm.weight"))
    is_tied = options.take("tie_word_embeddings", False)
    convert_embedding_and_unembedding(weights, options, "model.embed_tokens", is_tied)

    rope_options.refuse_unread_keys()
    # The shapes of the weights already show how many heads of keys and values there are.
    options.refuse_unread_keys(f"{HARMLESS_TRANSFORMERS_KEYS}|num_key_value_heads")
    return weights.build_model(settings, ignored=_STORED_ROPE_FREQUENCIES)


def _take_rope_options(options: Options) -> Options:
    """Takes the nested config of RoPE, and raises unless it asks for the plain, unscaled kind."""
    newer = options.take("rope_parameters", {})
    older = options.take("rope_scaling", {})
    rope_options = Options(older or newer)  # as in transformers, which does not merge the two
    rope_options.check_if_set("rope_type", allowed=["default"])
    rope_options.check_if_set("type", allowed=["default"])
    return rope_options
