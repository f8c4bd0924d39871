"""The model and transcoder under TransformerLens's names and shapes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models.gpt import GPT
from graphmech.models.transcoder import Transcoder

_LENS_NORMS = {"layer": "LN", "rms": "RMS", "none": None}


def lens_config(model: GPT) -> dict[str, Any]:
    """Arguments of `HookedTransformerConfig`."""
    settings = model.settings
    if settings.feeds_back:
        raise GraphmechError(
            "TransformerLens cannot feed a state back as a latent thought (model.thoughts), as this "
            "model does; study it with run.activations and run.patch"
        )
    if settings.stream_norm:
        raise GraphmechError(
            "TransformerLens cannot scale the stream between layers, as this model does; "
            "train it with model.stream_norm=false"
        )
    switches = {"attn_only": not settings.d_mlp, "gated_mlp": settings.gated}
    return {
        "n_layers": settings.depth,
        "d_model": settings.d_model,
        "d_head": model.d_head,
        "n_heads": settings.heads,
        "d_mlp": settings.d_mlp,
        "n_ctx": settings.context,
        "d_vocab": model.embed.num_embeddings,
        "act_fn": settings.activation.replace("gelu_tanh", "gelu_new"),
        "normalization_type": _LENS_NORMS[settings.norm],
        "eps": model.ln_final.eps,
        "positional_embedding_type": "rotary" if settings.positions == "rope" else "standard",
        "rotary_dim": model.d_head,
        "rotary_base": settings.rope_base,
        "rotary_adjacent_pairs": True,
    } | {key: True for key, is_set in switches.items() if is_set}


def _model_views(model: GPT) -> Iterator[tuple[str, Tensor]]:
    by_head = (model.settings.heads, model.d_head)
    yield "embed.W_E", model.embed.weight
    yield "unembed.W_U", model.unembed.weight.T
    yield "unembed.b_U", model.unembed.bias
    if model.settings.positions == "learned":
        yield "pos_embed.W_pos", model.position_embed.weight
    norms = {"ln_final": model.ln_final}
    for layer in range(model.settings.depth):
        block, at = model.block(layer), f"blocks.{layer}"
        norms |= {f"{at}.ln1": block.ln1}
        for letter, linear in (("Q", block.query), ("K", block.key), ("V", block.value)):
            yield f"{at}.attn.W_{letter}", linear.weight.unflatten(0, by_head).mT
            yield f"{at}.attn.b_{letter}", linear.bias.unflatten(0, by_head)
        yield f"{at}.attn.W_O", block.out.weight.T.unflatten(0, by_head)
        yield f"{at}.attn.b_O", block.out.bias
        if not model.settings.d_mlp:
            continue
        norms[f"{at}.ln2"] = block.ln2
        for side, linear in (("in", block.mlp.up), ("out", block.mlp.down)):
            yield f"{at}.mlp.W_{side}", linear.weight.T
            yield f"{at}.mlp.b_{side}", linear.bias
        if (gate := block.mlp.gate) is not None:
            if gate.bias.any() or block.mlp.up.bias.any():
                raise GraphmechError(
                    "TransformerLens has no biases before a gated MLP's product, and this model does"
                )
            yield f"{at}.mlp.W_gate", gate.weight.T
    for name, norm in norms.items():
        if norm.rescales:
            yield f"{name}.w", norm.weight
        if norm.centres:
            yield f"{name}.b", norm.bias


@torch.no_grad()
def to_bundle(model: GPT, transcoder: Transcoder | None) -> dict[str, Tensor]:
    tensors = dict(_model_views(model))
    if model.settings.positions == "none":  # TransformerLens always adds some
        tensors["pos_embed.W_pos"] = torch.zeros(model.settings.context, model.settings.d_model)
    if transcoder is not None:
        layers = transcoder.layers
        decoder = transcoder.W_dec.new_zeros(layers, layers, *transcoder.W_dec.shape[2:])
        for low in range(layers):
            for high in transcoder.written_by(low):
                decoder[low, high] = transcoder.decoder(low, high)
        tensors |= {f"transcoder.{name}": value for name, value in transcoder.state_dict().items()}
        tensors["transcoder.W_dec"] = decoder
        if transcoder.activation == "topk":
            tensors["transcoder.top_k"] = torch.tensor(transcoder.k)
    return {name: value.detach().cpu().contiguous() for name, value in tensors.items()}
