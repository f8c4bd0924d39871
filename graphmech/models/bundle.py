"""Exports a model and its transcoder under the names and shapes that TransformerLens uses.

A bundle is that dict of tensors, which `to_bundle` makes. `lens_config` makes the config that goes with
it. `families/lens.py` converts in the other direction.
"""

from typing import Any

import torch
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models.gpt import GPT, MLP, Block
from graphmech.models.norm import Norm
from graphmech.models.transcoder import Transcoder

_LENS_NORM_NAMES = {"layer": "LN", "rms": "RMS", "none": None}


def lens_config(model: GPT) -> dict[str, Any]:
    """Returns the arguments of `HookedTransformerConfig`, or raises if it cannot express the model."""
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
    config = {
        "n_layers": settings.depth,
        "d_model": settings.d_model,
        "d_head": model.d_head,
        "n_heads": settings.heads,
        "d_mlp": settings.d_mlp,
        "n_ctx": settings.context,
        "d_vocab": model.embed.num_embeddings,
        "act_fn": "gelu_new" if settings.activation == "gelu_tanh" else settings.activation,
        "normalization_type": _LENS_NORM_NAMES[settings.norm],
        "eps": model.ln_final.eps,
        "positional_embedding_type": "rotary" if settings.positions == "rope" else "standard",
        "rotary_dim": model.d_head,
        "rotary_base": settings.rope_base,
        "rotary_adjacent_pairs": True,
    }
    if not settings.d_mlp:
        config["attn_only"] = True
    if settings.gated:
        config["gated_mlp"] = True
    return config


@torch.no_grad()
def to_bundle(model: GPT, transcoder: Transcoder | None) -> dict[str, Tensor]:
    """Returns all weights on the CPU. A looped model's shared blocks appear once for each layer."""
    tensors = _model_tensors(model)
    if transcoder is not None:
        tensors |= _prefixed("transcoder", _transcoder_tensors(transcoder))
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def _prefixed(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def _model_tensors(model: GPT) -> dict[str, Tensor]:
    settings = model.settings
    tensors: dict[str, Tensor] = {
        "embed.W_E": model.embed.weight,
        "unembed.W_U": model.unembed.weight.T,
        "unembed.b_U": model.unembed.bias,
    }
    if settings.positions == "learned":
        tensors["pos_embed.W_pos"] = model.position_embed.weight
    elif settings.positions == "none":  # TransformerLens always adds position embeddings
        tensors["pos_embed.W_pos"] = torch.zeros(settings.context, settings.d_model)
    for layer in range(settings.depth):
        tensors |= _prefixed(f"blocks.{layer}", _block_tensors(model.block(layer)))
    return tensors | _prefixed("ln_final", _norm_tensors(model.ln_final))


def _block_tensors(block: Block) -> dict[str, Tensor]:
    by_head = (block.heads, -1)
    tensors = _prefixed("ln1", _norm_tensors(block.ln1))
    for letter, linear in (("Q", block.query), ("K", block.key), ("V", block.value)):
        tensors[f"attn.W_{letter}"] = linear.weight.unflatten(0, by_head).mT
        tensors[f"attn.b_{letter}"] = linear.bias.unflatten(0, by_head)
    tensors["attn.W_O"] = block.out.weight.T.unflatten(0, by_head)
    tensors["attn.b_O"] = block.out.bias
    if block.mlp.d_mlp:
        tensors |= _prefixed("ln2", _norm_tensors(block.ln2))
        tensors |= _prefixed("mlp", _mlp_tensors(block.mlp))
    return tensors


def _mlp_tensors(mlp: MLP) -> dict[str, Tensor]:
    tensors = {
        "W_in": mlp.up.weight.T,
        "b_in": mlp.up.bias,
        "W_out": mlp.down.weight.T,
        "b_out": mlp.down.bias,
    }
    if mlp.gate is not None:
        if mlp.gate.bias.any() or mlp.up.bias.any():
            raise GraphmechError(
                "TransformerLens has no biases before a gated MLP's product, and this model does"
            )
        tensors["W_gate"] = mlp.gate.weight.T
    return tensors


def _norm_tensors(norm: Norm) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    if norm.rescales:
        tensors["w"] = norm.weight
    if norm.centres:
        tensors["b"] = norm.bias
    return tensors


def _transcoder_tensors(transcoder: Transcoder) -> dict[str, Tensor]:
    """Returns the transcoder's weights, with `W_dec` as [from_layer, to_layer, feature, d_model].

    The transcoder itself keeps the two layer axes the other way round, for speed.
    """
    layers = transcoder.layers
    decoder = transcoder.W_dec.new_zeros(layers, layers, *transcoder.W_dec.shape[2:])
    for from_layer in range(layers):
        for to_layer in transcoder.written_by(from_layer):
            decoder[from_layer, to_layer] = transcoder.decoder(from_layer, to_layer)
    tensors = dict(transcoder.state_dict())
    tensors["W_dec"] = decoder
    if transcoder.activation == "topk":
        tensors["top_k"] = torch.tensor(transcoder.k)
    return tensors
