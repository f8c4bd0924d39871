"""nanoGPT: with or without biases, and with or without MLPs."""

from graphmech.models.families.gpt2 import MASKS, put_blocks, put_ends
from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT


def from_nanogpt(weights: Weights, options: Options) -> GPT:
    layers, width = options.size("n_layer"), options.size("n_embd")
    has_mlps = any(".mlp." in name for name in weights.left)
    biased = options.take("bias", any(name.endswith("c_attn.bias") for name in weights.left))
    put_blocks(weights, layers, biased, has_mlps, is_transposed=False)
    put_ends(weights, options, is_tied=True)
    inner = len(weights.ours["blocks.0.mlp.up.weight"]) if has_mlps else 0
    settings = {"heads": options.size("n_head"), "context": options.size("block_size")}
    options.close("dropout")
    ignored = MASKS + r"|h\.\d+\.ln_2\..*" * (not has_mlps)
    shape = {"d_model": width, "layers": layers, "mlp_ratio": inner / width}
    return weights.model(ignored, positions="learned", **shape, **settings)
