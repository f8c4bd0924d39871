"""The model on one prompt, with its attention patterns and norm scales frozen.

A transformer is nonlinear in three places: the attention softmax, the scale by which a norm divides, and
the MLPs. Run it once, record the first two, and treat them as constants. Attention then only moves vectors
between positions in fixed proportions, and a norm is an affine map. So all that lies between the MLPs is
linear, and the effect of any one vector in the residual stream can be followed apart from the rest.

Under `model.stream_norm` there is one more such factor, a *gain* by which each layer's outputs are scaled
at each position. It is frozen too, and in other models it is 1.

`FrozenModel` does the recording. `FrozenAttention` is one of its attention layers as a linear map, and
`Replay` runs the whole frozen model with something else in place of the MLPs.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models.gpt import (
    GPT,
    MLP,
    Gain,
    Heads,
    Hooks,
    Stream,
    attention_scores,
    causal_pattern,
)
from graphmech.models.norm import Norm
from graphmech.models.precision import full_float32

MAX_TRACE_TOKENS = 1024
NOT_THROUGH_THOUGHTS = "attribution graphs do not pass through latent thoughts (model.thoughts)"

Directions = Float[Tensor, "n d_model"]
"""Each row reads a vector, such as the residual stream, by a dot product."""
ReplacementMLP = Callable[[int, Stream], Stream]
"""A function that takes a layer's number and its MLP's input, and returns an output in the MLP's place."""


def check_length(tokens: Sequence[int]) -> None:
    """Raises if the prompt is too long to trace."""
    if len(tokens) > MAX_TRACE_TOKENS:
        raise GraphmechError(
            f"cannot trace {len(tokens):,} tokens, the limit is {MAX_TRACE_TOKENS:,}; "
            "list fewer edges (data.max_nodes, data.edge_drop)"
        )


class FrozenModel:
    """One forward pass over one prompt, recorded so that it can be treated as linear."""

    @torch.no_grad()
    @full_float32()
    def __init__(self, model: GPT, tokens: Sequence[int]) -> None:
        check_length(tokens)
        if model.settings.feeds_back:
            raise GraphmechError(f"{NOT_THROUGH_THOUGHTS}; patch the step with run.explain(prompt)")
        # `scales` is keyed by norm, so a looped model needs a copy of its shared block at each depth.
        model = model.unrolled()
        self.model = model
        self.layers = model.settings.depth
        self.length = len(tokens)
        self.tokens = torch.tensor(tokens, device=model.device)

        hooks = Hooks(keep=("residual", "query", "key", "middle", "mlp_in", "mlp_out"))
        self.logits: Float[Tensor, "pos vocab"] = model(self.tokens[None], hooks=hooks)[0]
        cache = {point: torch.cat(by_layer) for point, by_layer in hooks.seen.items()}
        self.embeddings: Float[Tensor, "pos d_model"] = cache["residual"][0]
        self.mlp_inputs: Float[Tensor, "layer pos d_model"] = cache["mlp_in"]
        self.mlp_outputs: Float[Tensor, "layer pos d_model"] = cache["mlp_out"]
        self.gains: Float[Tensor, "layer pos 1"] = model.gains(cache["residual"])
        self.scores = attention_scores(cache["query"], cache["key"])
        self.patterns: Float[Tensor, "layer head query key"] = causal_pattern(self.scores)

        self.scales: dict[Norm, Float[Tensor, " pos"]] = {}
        for layer in range(self.layers):
            block = model.block(layer)
            before_attention, before_mlp = cache["residual"][layer], cache["middle"][layer]
            self.scales[block.ln1] = block.ln1.scale(before_attention)
            self.scales[block.ln2] = block.ln2.scale(before_mlp)
        self.scales[model.ln_final] = model.ln_final.scale(cache["residual"][-1])

    def back_through_norm(
        self, norm: Norm, directions: Directions, positions: Int[Tensor, " n"]
    ) -> Directions:
        """Turns directions that read a norm's output into directions that read its input.

        For each row, `result · stream` equals `direction · norm(stream)` less the norm's bias term.
        """
        return norm.transposed(directions) / self.scales[norm][positions, None]

    @cached_property
    def attention(self) -> list["FrozenAttention"]:
        return [FrozenAttention(self, layer) for layer in range(self.layers)]

    def replay(self, mlp: ReplacementMLP, embeddings: Float[Tensor, "pos d_model"]) -> "Replay":
        """Runs the frozen model from `embeddings`, with `mlp(layer, normed)` in place of each MLP."""
        hooks = Replay(self, mlp)
        positions = torch.arange(self.length, device=self.model.device)
        hidden = self.model.hidden_from(0, embeddings[None], positions[None], hooks)
        hooks.logits = self.model.unembed(hidden)
        return hooks


class FrozenAttention:
    """One attention layer and its norm, without their biases, as a linear map of the residual stream.

    Each head adds `pattern @ stream @ OV` to the stream, where OV is its value weights times its
    output weights.
    """

    def __init__(self, frozen: FrozenModel, layer: int) -> None:
        block = frozen.model.block(layer)
        self.heads = block.heads
        # The norm's centring and weight are folded into the value weights.
        value_weights = block.ln1.transposed(block.value.weight.detach())
        output_weights = block.out.weight.detach().T.contiguous()
        self._W_V: Float[Tensor, "head d_head d_model"] = value_weights.unflatten(
            0, (self.heads, -1)
        )
        self._W_O: Float[Tensor, "head d_head d_model"] = output_weights.view_as(self._W_V)
        self.pattern = frozen.gains[layer] * frozen.patterns[layer] / frozen.scales[block.ln1]
        """The pattern, [head, query, key], with each query's gain and each key's norm scale folded in."""

    def ov_outputs(self, stream: Float[Tensor, "key d_model"]) -> Float[Tensor, "head key d_model"]:
        """Returns the stream times each head's OV matrix. `pattern` mixes these into the head's output."""
        return stream @ self._W_V.mT @ self._W_O

    def back_through_ov(
        self, directions: Float[Tensor, "n path d_model"]
    ) -> Float[Tensor, "head n path d_model"]:
        """Turns directions that read each head's output into directions that read its input."""
        by_head = directions.flatten(0, 1) @ self._W_O.mT @ self._W_V
        return by_head.unflatten(1, directions.shape[:2])

    def backward_in_place(self, gradients: Float[Tensor, "n pos d_model"]) -> None:
        """Turns gradients at the residual stream after this layer into gradients at the stream before it.

        The skip connection passes them on unchanged, so we only add what comes back through each head.
        """
        count, length, d_model = gradients.shape
        flat_view = gradients.view(-1, d_model)
        at_head_outputs = (flat_view @ self._W_O.mT).unflatten(1, (count, length))
        for head in range(self.heads):
            key_by_query = self.pattern[head, :length, :length].T
            at_values = torch.bmm(key_by_query.expand(count, -1, -1), at_head_outputs[head])
            flat_view.addmm_(at_values.flatten(0, 1), self._W_V[head])


class Replay(Hooks):
    """The hooks of a pass through the frozen model. Afterwards they hold that pass's results."""

    logits: Float[Tensor, "batch pos vocab"]

    def __init__(self, frozen: FrozenModel, replacement_mlp: ReplacementMLP) -> None:
        super().__init__()
        self.frozen = frozen
        self.replacement_mlp = replacement_mlp
        self.normed: dict[Norm, Stream] = {}
        """The output of each norm, which is what the attention layer or MLP after it reads."""

    def normalize(self, norm: Norm, stream: Stream) -> Stream:
        self.normed[norm] = norm.frozen(stream, self.frozen.scales[norm])
        return self.normed[norm]

    def gain(self, layer: int, stream: Stream) -> Gain:
        return self.frozen.gains[layer]

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        return self.frozen.patterns[layer] @ value

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        return self.replacement_mlp(layer, normed)
