"""Hugging Face's Llama: RMS norms, gated MLPs, grouped keys and values, and RoPE over halves."""

from graphmech.models.families.gpt2 import HARMLESS_IN_TRANSFORMERS, put_ends
from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT


def from_llama(weights: Weights, options: Options) -> GPT:
    width = options.size("hidden_size", 4096)
    heads = options.size("num_attention_heads", 32)
    layers = options.size("num_hidden_layers", 32)
    d_head = options.one_of("head_dim", [width // heads])
    # In transformers, the older key takes the place of the newer one as a whole.
    rope_parameters = options.take("rope_parameters", {})
    rope = Options(options.take("rope_scaling", {}) or rope_parameters)
    for key in ("rope_type", "type"):
        rope.one_of(key, ["default"])
    settings = {
        "rope_base": rope.take("rope_theta", options.take("rope_theta", 10_000)),
        "context": options.size("max_position_embeddings", 2048),
        "mlp_ratio": options.size("intermediate_size", 11008) / width,
        "activation": options.activation("hidden_act", "silu"),
        "norm_eps": options.take("rms_norm_eps", 1e-6),
    }
    in_attention, in_mlp = options.take("attention_bias", False), options.take("mlp_bias", False)
    for layer in range(layers):
        ours, theirs = f"blocks.{layer}", f"model.layers.{layer}"
        weights.put(f"{ours}.ln1", weights.take(f"{theirs}.input_layernorm.weight"))
        weights.put(f"{ours}.ln2", weights.take(f"{theirs}.post_attention_layernorm.weight"))
        weights.put(f"{ours}.out", *weights.pair(f"{theirs}.self_attn.o_proj", in_attention))
        for name in ("query", "key", "value"):
            pair = weights.pair(f"{theirs}.self_attn.{name[0]}_proj", in_attention)
            weights.put_heads(f"{ours}.{name}", *pair, heads, d_head, halves=name != "value")
        for name in ("gate", "up", "down"):
            weights.put(f"{ours}.mlp.{name}", *weights.pair(f"{theirs}.mlp.{name}_proj", in_mlp))
    weights.put("ln_final", weights.take("model.norm.weight"))
    put_ends(weights, options, options.take("tie_word_embeddings", False), "model.embed_tokens")
    rope.close("")
    options.close(f"{HARMLESS_IN_TRANSFORMERS}|num_key_value_heads")
    shape = {"d_model": width, "layers": layers, "heads": heads}
    return weights.model(r".*\.inv_freq", norm="rms", gated=True, **shape, **settings)
