"""Hugging Face's GPT-2, and nanoGPT, which has the same names and stores its matrices untransposed."""

from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT

HARMLESS_IN_TRANSFORMERS = (
    r"_.*|architectures|transformers_version|(torch_)?dtype|.*_token_id|.*drop(out)?|use_cache"
    r"|initializer_range|summary_.*|task_specific_params|n_ctx|reorder_and_upcast_attn|id2label"
    r"|label2id|gradient_checkpointing|output_.*|return_dict|transformers_weights|pretraining_tp|problem_type"
)
MASKS = r"h\.\d+\.attn\.(masked_)?bias"
_GPT2_ALIASES = {
    "hidden_size": "n_embd",
    "max_position_embeddings": "n_positions",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
}


def from_gpt2(weights: Weights, options: Options) -> GPT:
    for alias, key in _GPT2_ALIASES.items():
        options.rename(alias, key)
    width, layers = options.size("n_embd", 768), options.size("n_layer", 12)
    settings = {
        "heads": options.size("n_head", 12),
        "context": options.size("n_positions", 1024),
        "mlp_ratio": options.size("n_inner", 4 * width) / width,
        "activation": options.activation("activation_function", "gelu_new"),
        "norm_eps": options.take("layer_norm_epsilon", 1e-5),
    }
    options.one_of("scale_attn_weights", [True])
    for key in ("scale_attn_by_inverse_layer_idx", "add_cross_attention"):
        options.one_of(key, [False])
    put_blocks(weights, layers, True, True, is_transposed=True)
    put_ends(weights, options, options.take("tie_word_embeddings", True))
    options.close(HARMLESS_IN_TRANSFORMERS)
    return weights.model(MASKS, d_model=width, layers=layers, positions="learned", **settings)


def put_blocks(
    weights: Weights, layers: int, biased: bool, has_mlps: bool, is_transposed: bool
) -> None:
    weights.left = {name.removeprefix("transformer."): one for name, one in weights.left.items()}
    linears = {"out": "attn.c_proj"}
    linears |= {"mlp.up": "mlp.c_fc", "mlp.down": "mlp.c_proj"} if has_mlps else {}
    for layer in range(layers):
        ours, theirs = f"blocks.{layer}", f"h.{layer}"
        for number in (1, 2)[: 1 + has_mlps]:
            weights.put(f"{ours}.ln{number}", *weights.pair(f"{theirs}.ln_{number}", biased))
        for own, name in linears.items():
            weight, bias = weights.pair(f"{theirs}.{name}", biased)
            weights.put(f"{ours}.{own}", weight.T if is_transposed else weight, bias)
        weight, bias = weights.pair(f"{theirs}.attn.c_attn", biased)
        for part, name in enumerate(("query", "key", "value")):
            rows = (weight.T if is_transposed else weight).chunk(3)[part]
            weights.put(f"{ours}.{name}", rows, None if bias is None else bias.chunk(3)[part])
    weights.put("ln_final", *weights.pair("ln_f", biased))
    weights.ours["position_embed.weight"] = weights.take("wpe.weight")


def put_ends(weights: Weights, options: Options, is_tied: bool, table: str = "wte") -> None:
    embed = weights.ours["embed.weight"] = weights.take(f"{table}.weight")
    options.one_of("vocab_size", [len(embed)])
    is_stored = "lm_head.weight" in weights.left or not is_tied
    weights.put("unembed", weights.take("lm_head.weight") if is_stored else embed)


_HARMLESS = r".*dropout.*|.*pdrop|(use_)?flash(_attention|_attn)?|compile|device|dtype"


def from_nanogpt(weights: Weights, options: Options) -> GPT:
    """A fork's further keys are accepted where they say what the weights show."""
    layers, width = options.size("n_layer"), options.size("n_embd")
    is_used = options.take("use_mlp", not options.take("attn_only", False))
    has_mlps = is_used and any(".mlp." in name for name in weights.left)
    biased = options.take("bias", any(name.endswith("c_attn.bias") for name in weights.left))
    put_blocks(weights, layers, biased, has_mlps, is_transposed=False)
    put_ends(weights, options, is_tied=True)
    inner = len(weights.ours["blocks.0.mlp.up.weight"]) if has_mlps else 0
    is_tied = weights.ours["embed.weight"].equal(weights.ours["unembed.weight"])
    shown: dict[str, object] = dict.fromkeys(("tie_weights", "weight_tying"), is_tied)
    shown |= {"n_inner": inner, "d_mlp": inner, "mlp_ratio": inner / width} if has_mlps else {}
    for key, value in (shown | {"use_bias": biased}).items():
        options.one_of(key, [value])
    settings = {
        "heads": options.size("n_head"),
        "context": options.size("block_size"),
        "activation": options.activation("activation", "gelu"),
        "norm_eps": options.take("norm_eps", 1e-5),
    }
    options.close(_HARMLESS)
    ignored = MASKS + r"|h\.\d+\.(ln_2|mlp)\..*" * (not has_mlps)
    shape = {"d_model": width, "layers": layers, "mlp_ratio": inner / width}
    return weights.model(ignored, positions="learned", **shape, **settings)
