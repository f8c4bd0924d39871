"""The model on one prompt, with attention patterns and norm scales held still."""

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
StandIn = Callable[[int, Stream], Stream]


def check_length(tokens: Sequence[int]) -> None:
    if len(tokens) > MAX_TRACE_TOKENS:
        raise GraphmechError(
            f"cannot trace {len(tokens):,} tokens, the limit is {MAX_TRACE_TOKENS:,}; "
            "list fewer edges (data.max_nodes, data.edge_drop)"
        )


class FrozenModel:
    """With the MLP outputs given too, everything that is left is linear."""

    @torch.no_grad()
    @full_float32()
    def __init__(self, model: GPT, tokens: Sequence[int]) -> None:
        check_length(tokens)
        if model.settings.feeds_back:
            raise GraphmechError(f"{NOT_THROUGH_THOUGHTS}; patch the step with run.explain(prompt)")
        self.model = model = model.unrolled()  # so that each layer has norms of its own
        self.layers, self.length = model.settings.depth, len(tokens)
        self.tokens = torch.tensor(tokens, device=model.device)
        hooks = Hooks(keep=("residual", "query", "key", "middle", "mlp_in", "mlp_out"))
        self.logits: Float[Tensor, "pos vocab"] = model(self.tokens[None], hooks=hooks)[0]
        seen = {point: torch.cat(tensors) for point, tensors in hooks.seen.items()}
        self.embeddings: Float[Tensor, "pos d_model"] = seen["residual"][0]
        self.mlp_inputs: Float[Tensor, "layer pos d_model"] = seen["mlp_in"]
        self.mlp_outputs: Float[Tensor, "layer pos d_model"] = seen["mlp_out"]
        self.gains = model.gains(seen["residual"])
        self.scores = attention_scores(seen["query"], seen["key"])
        self.patterns: Float[Tensor, "layer head query key"] = causal_pattern(self.scores)
        read = {model.ln_final: seen["residual"][-1]}
        for layer, block in enumerate(map(model.block, range(self.layers))):
            read |= {block.ln1: seen["residual"][layer], block.ln2: seen["middle"][layer]}
        self.scales = {norm: norm.scale(stream) for norm, stream in read.items()}

    def through_norm(
        self, norm: Norm, directions: Directions, positions: Int[Tensor, " n"]
    ) -> Directions:
        """Directions that read the raw stream as `directions` read the norm's output, less its bias."""
        return norm.transposed(directions) / self.scales[norm][positions, None]

    @cached_property
    def attention(self) -> list["FrozenAttention"]:
        return [FrozenAttention(self, layer) for layer in range(self.layers)]

    def replay(self, mlp: StandIn, embeddings: Float[Tensor, "pos d_model"]) -> "Replay":
        """Run the frozen model from `embeddings`, with `mlp(layer, normed)` in place of each MLP."""
        hooks, positions = Replay(self, mlp), torch.arange(self.length, device=self.model.device)
        hidden = self.model.hidden_from(0, embeddings[None], positions[None], hooks)
        hooks.logits = self.model.unembed(hidden)
        return hooks


class FrozenAttention:
    """One attention layer as a linear map of the stream, and its transpose."""

    def __init__(self, frozen: FrozenModel, layer: int) -> None:
        block = frozen.model.block(layer)
        value, out = block.ln1.transposed(block.value.weight.detach()), block.out.weight.detach().T
        self._value: Float[Tensor, "head d_head d_model"] = value.unflatten(0, (block.heads, -1))
        self._out: Float[Tensor, "head d_head d_model"] = out.contiguous().view_as(self._value)
        self.pattern = frozen.gains[layer] * frozen.patterns[layer] / frozen.scales[block.ln1]
        """With each query's gain and each key's norm scale folded in."""

    def head_writes(
        self, stream: Float[Tensor, "key d_model"]
    ) -> Float[Tensor, "head key d_model"]:
        """What each head would write, were it to look at each position alone."""
        return stream @ self._value.mT @ self._out

    def back_through_heads(
        self, directions: Float[Tensor, "n path d_model"]
    ) -> Float[Tensor, "n longer_path d_model"]:
        """The directions as they are, and then as each head turns them."""
        turned = directions.flatten(0, 1) @ self._out.mT @ self._value
        return torch.cat([directions, *turned.unflatten(1, directions.shape[:2])], 1)

    def back_along_patterns(
        self, by_position: Float[Tensor, "n path pos"]
    ) -> Float[Tensor, "n longer_path pos"]:
        """The weights on positions as they are, and then as each head moves them."""
        reach = by_position.shape[2]
        moved = (by_position @ one[:reach, :reach] for one in self.pattern)
        return torch.cat([by_position, *moved], 1)

    def carry_down(self, carried: Float[Tensor, "n pos d_model"]) -> None:
        """Add the transpose, in place."""
        count, reach, width = carried.shape
        rows = carried.view(-1, width)
        at_queries = (rows @ self._out.mT).unflatten(1, (count, reach))
        for pattern, there, value in zip(self.pattern, at_queries, self._value, strict=True):
            at_keys = torch.bmm(pattern[:reach, :reach].T.expand(count, -1, -1), there)
            rows.addmm_(at_keys.flatten(0, 1), value)


class Replay(Hooks):
    """The frozen pass. It keeps each norm's output and, at the end, the logits."""

    logits: Float[Tensor, "batch pos vocab"]

    def __init__(self, frozen: FrozenModel, mlp: StandIn) -> None:
        super().__init__()
        self.frozen, self.stand_in = frozen, mlp
        self.normed: dict[Norm, Stream] = {}

    def normalize(self, norm: Norm, stream: Stream) -> Stream:
        self.normed[norm] = norm.frozen(stream, self.frozen.scales[norm])
        return self.normed[norm]

    def gain(self, layer: int, stream: Stream) -> Gain:
        return self.frozen.gains[layer]

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        return self.frozen.patterns[layer] @ value

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        return self.stand_in(layer, normed)
