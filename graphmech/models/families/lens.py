"""TransformerLens's state dicts, which is also what our own export holds."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT

_SWITCHED_OFF = (
    "parallel_attn_mlp use_local_attn scale_attn_by_inverse_layer_idx post_embedding_ln use_qk_norm "
    "use_normalization_before_and_after use_NTK_by_parts_rope use_yarn_rope load_in_4bit "
    "use_attention_sinks use_logn_attn use_dynamic_ntk_rope"
)
_HARMLESS = (
    r".*_name|.*device.*|dtype|seed|init.*|use_(attn_result|split_qkv_input|hook_.*|attn_in)|n_params"
    r"|.*checkpoint.*|original_architecture|default_prepend_bos|tokenizer_.*|trust_remote_code"
    r"|tie_word_embeddings|ungroup_grouped_query_attention|n_key_value_heads|NTK_.*|yarn_.*|norm_topk_prob"
    r"|uses_rms_norm|layer_norm_folding"
)
_BUFFERS = r"blocks\.\d+\.attn\.(mask|IGNORE|rotary_sin|rotary_cos)"
_NORMS = {"LN": "layer", "LNPre": "layer", "RMS": "rms", "RMSPre": "rms", None: "none"}


def from_lens(weights: Weights, options: Options) -> GPT:
    width, layers, d_head = map(options.size, ("d_model", "n_layers", "d_head"))
    heads = width // d_head
    options.one_of("n_heads", [heads, -1])
    has_norms = not options.is_null("normalization_type")
    norm = options.one_of("normalization_type", _NORMS) if has_norms else None
    is_rotary = options.one_of("positional_embedding_type", ["standard", "rotary"]) == "rotary"
    has_mlps, is_gated = not options.take("attn_only", False), options.take("gated_mlp", False)
    halves = not options.take("rotary_adjacent_pairs", False) and is_rotary
    inner = options.take("d_mlp", 4 * width)
    computed: dict[str, Sequence[object]] = {
        "use_attn_scale": [True],
        "attn_scale": [math.sqrt(d_head), -1],
        "attention_dir": ["causal"],
        "rotary_dim": [d_head],
        "rotary_scaling_factor": [1],
        "final_rms": [False] if _NORMS[norm] == "layer" else [False, True],
        **dict.fromkeys(("attn_scores_soft_cap", "output_logits_soft_cap"), (-1,)),
        **dict.fromkeys(_SWITCHED_OFF.split(), (False,)),
    }
    for key, allowed in computed.items():
        options.one_of(key, allowed)

    def put_norm(ours: str, theirs: str) -> None:
        """One that was folded into the weights after it has none of its own."""
        scale = weights.take(f"{theirs}.w") if norm in ("LN", "RMS") else torch.ones(width)
        weights.put(ours, scale, weights.take(f"{theirs}.b") if norm == "LN" else None)

    def grouped(at: str, name: str) -> Tensor:
        return weights.take(f"{at}.attn.{'_' * (f'{at}.attn._{name}' in weights.left)}{name}")

    for at in (f"blocks.{layer}" for layer in range(layers)):
        put_norm(f"{at}.ln1", f"{at}.ln1")
        for name in ("query", "key", "value"):
            weight, bias = (grouped(at, f"{kind}_{name[0].upper()}") for kind in "Wb")
            pair = weight.mT.flatten(0, 1), bias.flatten()
            weights.put_heads(f"{at}.{name}", *pair, heads, d_head, halves and name != "value")
        weights.put(f"{at}.out", grouped(at, "W_O").flatten(0, 1).T, grouped(at, "b_O"))
        if has_mlps:
            put_norm(f"{at}.ln2", f"{at}.ln2")
            for ours, side in (("up", "in"), ("down", "out")):
                weight, bias = (weights.take(f"{at}.mlp.{kind}_{side}") for kind in "Wb")
                weights.put(f"{at}.mlp.{ours}", weight.T, bias)
            if is_gated:
                weights.put(f"{at}.mlp.gate", weights.take(f"{at}.mlp.W_gate").T)
                # TransformerLens adds b_in after the gate's product, and so to the output alone.
                own, mlp = weights.ours, f"{at}.mlp"
                down, up = own[f"{mlp}.down.weight"], own[f"{mlp}.up.weight"]
                late = down @ own[f"{mlp}.up.bias"]
                weights.put(f"{mlp}.down", down, own[f"{mlp}.down.bias"] + late)
                weights.put(f"{mlp}.up", up)
    put_norm("ln_final", "ln_final")
    embed = weights.ours["embed.weight"] = weights.take("embed.W_E")
    weights.put("unembed", weights.take("unembed.W_U").T, weights.take("unembed.b_U"))
    if not is_rotary:
        weights.ours["position_embed.weight"] = weights.take("pos_embed.W_pos")
    for key in ("d_vocab", "d_vocab_out"):
        options.one_of(key, [len(embed), -1])
    settings = {
        "context": options.size("n_ctx"),
        "rope_base": options.take("rotary_base", 10_000),
        "norm_eps": options.take("eps", 1e-5),
        "norm": _NORMS[norm],
        "positions": "rope" if is_rotary else "learned",
        "mlp_ratio": has_mlps * inner / width,
        # ReLU is the default of TransformerLens 3. Version 2 has none, and demands the key.
        "activation": options.activation("act_fn", "relu"),
    }
    options.close(_HARMLESS)
    shape = {"d_model": width, "layers": layers, "heads": heads, "gated": is_gated}
    return weights.model(_BUFFERS, **shape, **settings)
