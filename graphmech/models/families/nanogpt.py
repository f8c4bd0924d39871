"""nanoGPT: with or without biases, and with or without MLPs."""

from graphmech.models.families.gpt2 import MASKS, put_blocks, put_ends
from graphmech.models.families.reading import ACTIVATIONS, Options, Weights
from graphmech.models.gpt import GPT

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
        "activation": ACTIVATIONS[options.one_of("activation", ACTIVATIONS)],
        "norm_eps": options.take("norm_eps", 1e-5),
    }
    options.close(_HARMLESS)
    ignored = MASKS + r"|h\.\d+\.(ln_2|mlp)\..*" * (not has_mlps)
    shape = {"d_model": width, "layers": layers, "mlp_ratio": inner / width}
    return weights.model(ignored, positions="learned", **shape, **settings)
