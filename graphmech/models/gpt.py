"""The model: GPT-2 blocks, with rotary positions by default. Settings turn them into Llama's.

The file has three parts:

1. `GPT` embeds the tokens, runs the blocks and unembeds. Start at `GPT.forward`.
2. `Block` and `MLP` are one pre-norm transformer layer.
3. `Hooks` is an object that a block calls at each of its steps. This is the package's only forward pass:
   training, decoding, tracing and activation patching differ only in the `Hooks` that they hand it.

Three options go beyond a usual GPT, and can be skipped on a first reading:

- With `model.loops`, all blocks but the first run several times. See `GPT.block`.
- With `model.stream_norm`, a layer's outputs grow with the residual stream. See `stream_gain`.
- With `model.thoughts`, some positions are latent thoughts. Their input is the model's own final state
  at the position before, in place of a token's embedding. See `GPT.think`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor, nn

from graphmech.config.settings import ModelSettings
from graphmech.models.initialization import (
    freeze_orthogonal_embeddings,
    init_like_gpt2,
    point_first_head_at_nearby_tokens,
)
from graphmech.models.intervention import Intervention, Point
from graphmech.models.norm import Norm

Stream = Float[Tensor, "batch pos d_model"]
Heads = Float[Tensor, "batch head pos d_head"]
Rotations = Complex[Tensor, "batch pos head pair"]
Positions = Int[Tensor, "batch pos"]
Gain = Float[Tensor, "... 1"]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


class GPT(nn.Module):
    """A decoder-only transformer. Its methods follow the forward pass, with latent thoughts last."""

    def __init__(self, settings: ModelSettings, vocab_size: int) -> None:
        super().__init__()
        self.settings = settings
        self.d_head = settings.d_model // settings.heads
        self.embed = nn.Embedding(vocab_size, settings.d_model)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))
        self.ln_final = Norm(settings)
        self.unembed = nn.Linear(settings.d_model, vocab_size)
        if settings.positions == "learned":
            self.position_embed = nn.Embedding(settings.context, settings.d_model)

        if settings.tied:
            self._tie_embeddings()
        if settings.init == "gpt2":
            init_like_gpt2(self)
        if settings.init == "nearby" and settings.positions == "rope":
            first_block = self.block(0)
            point_first_head_at_nearby_tokens(first_block.query, first_block.key, self.d_head)
        if settings.fixed_embeddings:
            freeze_orthogonal_embeddings(self.embed)

    def _tie_embeddings(self) -> None:
        # The unembedding's matrix is kept, since the embedding's larger one would give huge logits.
        self.embed.weight = self.unembed.weight
        if self.settings.positions == "learned":
            # Positions are drawn again at that small scale, so that they do not drown the tokens.
            self.position_embed.weight.data.normal_().mul_(self.embed.weight.data.std())

    @property
    def device(self) -> torch.device:
        return self.embed.weight.device

    def forward(
        self, tokens: Tensor, positions: Positions | None = None, hooks: Hooks | None = None
    ) -> Float[Tensor, "batch pos vocab"]:
        """Returns the logits. By default, positions count from 0 and the hooks change nothing."""
        return self.unembed(self.hidden(tokens, positions, hooks))

    def hidden(
        self, tokens: Tensor, positions: Positions | None = None, hooks: Hooks | None = None
    ) -> Stream:
        """Returns the stream after the final norm, so that callers unembed only where they need to."""
        if positions is None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)[None]
        if hooks is None:
            hooks = Hooks()
        stream = self.embeddings(tokens, positions)
        stream = self.think(stream, self.is_thought_placeholder(tokens), positions, hooks)
        return self.hidden_from(0, stream, positions, hooks)

    def embeddings(self, tokens: Int[Tensor, "batch pos"], positions: Positions) -> Stream:
        """Returns the tokens' embeddings, plus those of their positions if the model learns any."""
        return self._add_position_embeddings(self.embed(tokens), positions)

    def _add_position_embeddings(self, inputs: Stream, positions: Positions) -> Stream:
        if self.settings.positions != "learned":
            return inputs
        # The answer to a prompt that fills the context runs past it, and reuses the last embedding.
        in_context = positions.clamp(max=self.settings.context - 1)
        return inputs + self.position_embed(in_context)

    def hidden_from(
        self, first_layer: int, stream: Stream, positions: Positions, hooks: Hooks
    ) -> Stream:
        """Runs the layers from `first_layer` on, and the final norm. `stream` is the input of that layer."""
        rotations = self.rotations(positions)
        final_depth = hooks.depth or self.settings.depth
        for layer in range(first_layer, final_depth):
            stream = hooks.run_block(layer, self.block(layer), stream, rotations)
        stream = hooks.visit("residual", final_depth, stream)
        return hooks.normalize(self.ln_final, stream)

    def rotations(self, positions: Positions) -> Rotations:
        """Returns RoPE's rotation for each pair of a head's dimensions, as a unit complex number.

        A model without rotary positions gets rotations by an angle of 0.
        """
        at_least_float32 = torch.promote_types(self.embed.weight.dtype, torch.float32)
        pair_starts = torch.arange(
            0, self.d_head, 2, device=positions.device, dtype=at_least_float32
        )
        frequencies = self.settings.rope_base ** (-pair_starts / self.d_head)
        angles = positions[..., None] * frequencies
        if self.settings.positions != "rope":
            angles = torch.zeros_like(angles)
        rotations = torch.complex(angles.cos(), angles.sin())
        # A copy for each head is faster than broadcasting, since the product is then contiguous.
        return rotations[:, :, None].repeat(1, 1, self.settings.heads, 1)

    def block(self, layer: int) -> Block:
        """Returns the block that runs at a layer. Three blocks with two loops run as 0, 1, 2, 1, 2."""
        block = self.blocks[self.settings.block_at(layer)]
        assert isinstance(block, Block)
        return block

    def unrolled(self) -> GPT:
        """Returns a model that computes the same without loops, with a block of its own at each layer."""
        if self.settings.loops == 1:
            return self
        depth = self.settings.depth
        unrolled = deepcopy(self)
        unrolled.settings = self.settings.model_copy(update={"layers": depth, "loops": 1})
        unrolled.blocks = nn.ModuleList(deepcopy(self.block(layer)) for layer in range(depth))
        return unrolled

    def gains(self, residuals: Float[Tensor, "depth pos d_model"]) -> Float[Tensor, "layer pos 1"]:
        """Returns what each layer's outputs were multiplied by, in a pass that recorded `residuals`.

        That is the RMS of the layer's input under `model.stream_norm` (see `stream_gain`), and else 1.
        `residuals` holds each layer's input and then the last one's output, which is not used.
        """
        layers = range(self.settings.depth)
        gains = torch.stack([stream_gain(layer, residuals[layer]) for layer in layers])
        return gains if self.settings.stream_norm else torch.ones_like(gains)

    def is_thought_placeholder(
        self, tokens: Int[Tensor, "*batch pos"]
    ) -> Bool[Tensor, "*batch pos"]:
        """Marks the placeholders of latent thoughts, whose token is the last of the vocabulary."""
        if not self.settings.feeds_back:
            return torch.zeros_like(tokens, dtype=torch.bool)
        return tokens == self.embed.num_embeddings - 1

    def thought_input(self, state: Stream, positions: Positions) -> Stream:
        """Turns a state after the final norm into an input, at the scale of the tokens' embeddings."""
        return self._add_position_embeddings(state * self.embed.weight.std(), positions)

    def think(
        self,
        stream: Stream,
        is_thought: Bool[Tensor, "#batch pos"],
        positions: Positions,
        hooks: Hooks,
    ) -> Stream:
        """Returns the embeddings in `stream`, with each thought's placeholder replaced by its input.

        A thought's input is the model's final state at the position before it. That state depends on
        the earlier thoughts, so the inputs are computed one after another. With two thoughts, `_`:

            tokens         A   B   _          _          C
            `stream`       eA  eB  e_         e_         eC
            after step 1   eA  eB  state[1]   e_         eC
            after step 2   eA  eB  state[1]   state[2]   eC

        The caller then runs an ordinary pass over the result. The steps run under `hooks` too, so an
        intervention at one thought reaches the next. Only that last pass is recorded.
        """
        if not self.settings.feeds_back:
            return stream
        # Consecutive thoughts are numbered from 1, and all other tokens get 0. Above, it is 0 0 1 2 0.
        numbers = thought_numbers(is_thought)
        # Activation patching may pass only the positions that it can change. If the first of them is a
        # thought, there is no state before it here, and `stream` holds its input already.
        numbers[:, 0] = 0
        if not numbers.any():
            return stream

        # Both methods compute the same. The first is much faster, but serves only the simple case.
        opens_with_a_thought = is_thought[:, 0].any()
        first_thoughts_per_row = (numbers == 1).sum(1)
        rows_hold_one_prompt = first_thoughts_per_row.max() == 1
        if hooks.changes_nothing and rows_hold_one_prompt and not opens_with_a_thought:
            return self._think_token_by_token(stream, numbers, positions, hooks.depth)
        return self._think_under_hooks(stream, numbers, positions, hooks)

    def _think_token_by_token(
        self,
        stream: Stream,
        numbers: Int[Tensor, "#batch pos"],
        positions: Positions,
        depth: int | None,
    ) -> Stream:
        """Fills in the thoughts as decoding would, with a cache of keys and values and no other hooks.

        Each row may have only one run of consecutive thoughts. `numbers` are the `thought_numbers`.
        """
        numbers = numbers.expand(stream.shape[:2])
        positions = positions.expand(stream.shape[:2])
        rows = torch.arange(len(stream), device=stream.device)
        # A row's prefix is all that precedes its first thought. A row without thoughts gets one token.
        prefix_lengths = (numbers == 1).int().argmax(1).clamp(min=1)
        longest = int(prefix_lengths.max())

        cache = KeyValueCache()
        cache.depth = depth
        prefix_states = self.hidden_from(0, stream[:, :longest], positions[:, :longest], cache)
        state = prefix_states[rows, prefix_lengths - 1, None]
        position = positions[rows, prefix_lengths - 1, None]
        # The cache also holds what follows a shorter prefix, and the thoughts must not see that.
        is_visible = torch.arange(longest, device=stream.device) < prefix_lengths[:, None]

        for number in range(1, int(numbers.max()) + 1):
            position = position + 1
            thought = self.thought_input(state, position)
            stream = torch.where((numbers == number)[..., None], thought, stream)
            is_visible = F.pad(is_visible, (0, 1), value=True)
            cache.mask = is_visible[:, None, None]
            state = self.hidden_from(0, thought, position, cache)
        return stream

    def _think_under_hooks(
        self, stream: Stream, numbers: Int[Tensor, "#batch pos"], positions: Positions, hooks: Hooks
    ) -> Stream:
        """Fills in all thoughts of number 1 with one pass, then all those of number 2, and so on.

        A prompt has only one run of thoughts. A row with several packs several prompts, which the mask
        of `hooks` must keep apart, so that their thoughts do not depend on one another.

        Filling in a thought changes nothing before it, so the next pass starts at that thought. For
        `A B _ _ C`, the first pass runs all five positions, and the second only `_ _ C`. The hooks keep
        the keys and values of the skipped positions from the pass before.
        """
        start = 0  # the first position that the next pass runs
        with hooks.thinking():
            for number in numbers[numbers > 0].unique().tolist():
                states = self.hidden_from(0, stream[:, start:], positions[:, start:], hooks)
                inputs = self.thought_input(_states_one_position_later(states, start), positions)
                is_this_thought = numbers == number
                stream = torch.where(is_this_thought[..., None], inputs, stream)
                if not hooks.needs_every_position:
                    is_changed_in_any_row = is_this_thought.any(0)
                    start = int(is_changed_in_any_row.int().argmax())  # the first such position
        return stream


def _states_one_position_later(states: Stream, start: int) -> Stream:
    """Returns, for every position, the state of the one before it, or 0 where that is not known.

    `states` covers the positions from `start` on. With a start of 2, `[s2, s3, s4]` gives
    `[0, 0, 0, s2, s3]`.
    """
    return F.pad(states[:, :-1], (0, 0, start + 1, 0))


def thought_numbers(is_thought: Bool[Tensor, "batch pos"]) -> Int[Tensor, "batch pos"]:
    """Numbers each run of consecutive thoughts from 1: `[0, 1, 1, 0, 1]` gives `[0, 1, 2, 0, 1]`."""
    thoughts_so_far = is_thought.cumsum(1)
    thoughts_before_this_run = thoughts_so_far.masked_fill(is_thought, 0).cummax(1).values
    return thoughts_so_far - thoughts_before_this_run


def new_gpt(settings: ModelSettings, vocab_size: int, seed: int) -> GPT:
    """Returns an untrained model that depends on `seed` alone, and leaves torch's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return GPT(settings, vocab_size)


class Block(nn.Module):
    """Attention and an MLP, each of which reads the stream through a norm and adds its output to it."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.d_model
        self.heads = settings.heads
        self.has_gain = settings.stream_norm
        self.ln1 = Norm(settings)
        self.ln2 = Norm(settings)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.mlp = MLP(settings)

    def forward(self, layer: int, stream: Stream, rotations: Rotations, hooks: Hooks) -> Stream:
        """Returns the stream after this block, which is told its `layer` since it may run at several.

        Each `hooks.visit` names an activation, and returns it unchanged unless it is intervened on.
        """
        stream = hooks.visit("residual", layer, stream)
        normed = hooks.normalize(self.ln1, stream)
        # To save time, a caller may ask this layer for the output at the last position alone. The steps
        # of `GPT.think` ignore that, since they read the states before the thoughts.
        if layer == hooks.last_only_layer and not hooks.is_thinking:
            stream = stream[:, -1:]
            query = self.queries(normed[:, -1:], rotations[:, -1:])
        else:
            query = self.queries(normed, rotations)
        query = hooks.visit("query", layer, query)
        key = hooks.visit("key", layer, self.keys(normed, rotations))
        value = hooks.visit("value", layer, self.values(normed))
        key, value = hooks.with_earlier_positions(layer, key, value)
        mixed = hooks.visit("mixed", layer, hooks.attend(layer, query, key, value))

        gain = hooks.gain(layer, stream) if self.has_gain else None
        attention_out = hooks.combine(layer, self, mixed)
        stream = hooks.visit("middle", layer, _add_to_stream(stream, attention_out, gain))

        normed = hooks.visit("mlp_in", layer, hooks.normalize(self.ln2, stream))
        mlp_out = hooks.visit("mlp_out", layer, hooks.mlp(layer, self.mlp, normed))
        return _add_to_stream(stream, mlp_out, gain)

    def queries(self, normed: Stream, rotations: Rotations) -> Heads:
        return rotate(self._split_heads(self.query(normed)), rotations).transpose(1, 2)

    def keys(self, normed: Stream, rotations: Rotations) -> Heads:
        return rotate(self._split_heads(self.key(normed)), rotations).transpose(1, 2)

    def values(self, normed: Stream) -> Heads:
        return self._split_heads(self.value(normed)).transpose(1, 2)

    def _split_heads(self, projected: Stream) -> Float[Tensor, "batch pos head d_head"]:
        return projected.unflatten(-1, (self.heads, -1))

    def head_outputs(self, mixed: Heads) -> Float[Tensor, "batch head pos d_model"]:
        """Returns what each head adds to the stream. The layer's output bias belongs to none of them."""
        return mixed @ self.out.weight.T.unflatten(0, (self.heads, -1))


class MLP(nn.Module):
    """A plain or gated MLP. In an attention-only model it has no weights, and its output is 0."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.d_mlp = settings.d_mlp
        self.activation = _ACTIVATIONS[settings.activation]
        if self.d_mlp:
            self.up = nn.Linear(settings.d_model, self.d_mlp)
            self.down = nn.Linear(self.d_mlp, settings.d_model)
            self.gate = nn.Linear(settings.d_model, self.d_mlp) if settings.gated else None

    def forward(self, normed: Stream) -> Stream:
        if not self.d_mlp:
            return 0 * normed  # stays in the autograd graph, so that callers need no special case
        if self.gate is None:
            return self.down(self.activation(self.up(normed)))
        return self.down(self.activation(self.gate(normed)) * self.up(normed))


def _add_to_stream(stream: Stream, output: Stream, gain: Gain | None) -> Stream:
    if gain is None:
        return stream + output
    return stream.addcmul(gain, output)


def stream_gain(layer: int, stream: Float[Tensor, "... d_model"]) -> Gain:
    """Returns what a layer's outputs are multiplied by under `model.stream_norm`: its input's RMS.

    That setting scales the stream to an RMS of 1 before each layer but the first, which would give
    `stream / rms + output`. We compute `stream + rms * output`, which is the same vector times `rms`.
    No logit changes, since everything reads the stream through a norm. But this way the stream stays
    the sum of what was written to it, which patching and tracing rely on.
    """
    rms = torch.linalg.vector_norm(stream, dim=-1, keepdim=True) * stream.shape[-1] ** -0.5
    return torch.ones_like(rms) if layer == 0 else rms


def rotate(
    vectors: Float[Tensor, "... d_head"], rotations: Complex[Tensor, "... pair"]
) -> Float[Tensor, "... d_head"]:
    """Applies RoPE, by taking each adjacent pair of dimensions as one complex number."""
    if vectors.shape[-1] % 2:  # only a model with no rotary positions has heads of odd width
        return vectors
    pairs = torch.view_as_complex(vectors.to(rotations.real.dtype).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotations).flatten(-2).to(vectors.dtype)


def attention_scores(query: Heads, key: Heads) -> Float[Tensor, "batch head query key"]:
    return query @ key.mT / query.shape[-1] ** 0.5


def causal_pattern(scores: Float[Tensor, "*heads query key"]) -> Float[Tensor, "*heads query key"]:
    """Returns the attention pattern: the softmax of the scores, with each query's later keys hidden."""
    query_count, key_count = scores.shape[-2:]
    return (scores + _causal_mask(scores, query_count, key_count)).softmax(-1)


def _causal_mask(like: Tensor, query_count: int, key_count: int) -> Float[Tensor, "query key"]:
    """Returns -inf where a key comes after a query, and 0 elsewhere. The queries are the last positions."""
    return like.new_full((query_count, key_count), -torch.inf).triu(1 + key_count - query_count)


class Hooks:
    """The steps of the forward pass that a caller can record or change. `Hooks()` is the plain model.

    To record activations, name them in `keep`, and read them from `seen` afterwards:

        hooks = Hooks(keep=["mlp_out"])
        model(tokens, hooks=hooks)
        hooks.seen["mlp_out"][layer]

    To replace activations, pass `interventions`. To change how a step is computed, write a subclass
    that overrides one of the methods from `visit` on.
    """

    depth: int | None = None
    """How many layers the pass runs, if not as many as the settings say. It serves looped models."""
    last_only_layer: int | None = None
    """A layer that computes only the last position's output, for a caller that needs no other."""
    is_thinking = False
    """Whether the pass is one of the steps of `GPT.think`, of which nothing is recorded."""

    def __init__(
        self,
        mask: Bool[Tensor, "batch 1 pos key"] | None = None,
        keep: Iterable[Point] = (),
        interventions: Iterable[Intervention] = (),
    ) -> None:
        """`mask` is the attention mask, with True where a position sees a key. None is the causal one.

        For speed, "pattern" and "head_out" exist only in a layer that has an intervention on them. So
        those two are recorded by an intervention that `only_reads`, and not by `keep`.
        """
        self.mask = mask
        self.seen: dict[Point, list[Tensor]] = {point: [] for point in keep}
        self.interventions: dict[tuple[Point, int], list[Intervention]] = {}
        for intervention in interventions:
            point_and_layer = (intervention.point, intervention.layer)
            self.interventions.setdefault(point_and_layer, []).append(intervention)
        self._previous_thinking_pass: dict[int, tuple[Heads, Heads]] = {}
        """The keys and values of all positions, for each layer."""

    def _changes(self) -> list[Intervention]:
        """Returns the interventions that do more than read."""
        return [
            intervention
            for at_one_point in self.interventions.values()
            for intervention in at_one_point
            if not intervention.only_reads
        ]

    @property
    def needs_every_position(self) -> bool:
        """Whether every step of `GPT.think` must run whole prompts, and may not skip their beginnings.

        It must if an intervention is a function, since that expects the activations of all positions.
        """
        return any(callable(change.source) for change in self._changes())

    @property
    def changes_nothing(self) -> bool:
        """Whether these hooks compute just what the plain model does, so `GPT.think` may bypass them.

        A subclass is taken to change something, unless it overrides this.
        """
        return type(self) is Hooks and self.mask is None and not self._changes()

    @contextmanager
    def thinking(self) -> Iterator[None]:
        """Marks the passes within the `with` block as steps of `GPT.think`."""
        self.is_thinking = True
        try:
            yield
        finally:
            self.is_thinking = False
            self._previous_thinking_pass = {}

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        """Returns an activation after the interventions on it, and records it if `keep` named it."""
        for intervention in self.interventions.get((point, layer), ()):
            if self.is_thinking and intervention.only_reads:
                continue
            value = intervention.applied(value)
        if point in self.seen and not self.is_thinking:
            self.seen[point].append(value)
        return value

    def with_earlier_positions(self, layer: int, key: Heads, value: Heads) -> tuple[Heads, Heads]:
        """Returns all the keys and values to attend to, given those that this pass has computed.

        As a rule there are no others. But a step of `GPT.think` may skip the first positions, whose
        keys and values are then taken from the step before.
        """
        if not self.is_thinking:
            return key, value
        if layer in self._previous_thinking_pass:
            old_key, old_value = self._previous_thinking_pass[layer]
            recomputed = key.shape[2]
            key = torch.cat([old_key[:, :, :-recomputed], key], 2)
            value = torch.cat([old_value[:, :, :-recomputed], value], 2)
        self._previous_thinking_pass[layer] = key, value
        return key, value

    def run_block(self, layer: int, block: Block, stream: Stream, rotations: Rotations) -> Stream:
        return block(layer, stream, rotations, self)

    def normalize(self, norm: Norm, stream: Stream) -> Stream:
        return norm(stream)

    def gain(self, layer: int, stream: Stream) -> Gain:
        return stream_gain(layer, stream)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        """Returns each head's weighted sum of values. Fewer queries than keys are the last positions'."""
        if ("pattern", layer) in self.interventions:
            # torch's fused attention never builds the pattern. This way is causal, and takes no `mask`.
            pattern = causal_pattern(attention_scores(query, key))
            return self.visit("pattern", layer, pattern) @ value
        query_count, key_count = query.shape[2], key.shape[2]
        if self.mask is not None:
            mask = self.mask[..., -query_count:, :]
            return F.scaled_dot_product_attention(query, key, value, mask)
        if query_count == key_count:
            return F.scaled_dot_product_attention(query, key, value, is_causal=True)
        mask = _causal_mask(query, query_count, key_count)
        return F.scaled_dot_product_attention(query, key, value, mask)

    def combine(self, layer: int, block: Block, mixed: Heads) -> Stream:
        """Returns what a layer's heads together add to the stream."""
        if ("head_out", layer) in self.interventions:
            head_outputs = self.visit("head_out", layer, block.head_outputs(mixed))
            return head_outputs.sum(1) + block.out.bias
        return block.out(mixed.transpose(1, 2).flatten(2))

    def mlp(self, layer: int, mlp: MLP, normed: Stream) -> Stream:
        return mlp(normed)


class KeyValueCache(Hooks):
    """Hooks under which each pass continues the passes before it, and attends to their positions too."""

    @cached_property
    def past(self) -> dict[int, tuple[Heads, Heads]]:
        """The keys and values so far, for each layer."""
        return {}

    def with_earlier_positions(self, layer: int, key: Heads, value: Heads) -> tuple[Heads, Heads]:
        if self.is_thinking:  # those positions run again afterwards, and are cached only then
            return super().with_earlier_positions(layer, key, value)
        key, value = key.contiguous(), value.contiguous()  # or joining them is several times slower
        if layer in self.past:
            old_key, old_value = self.past[layer]
            key = torch.cat([old_key, key], 2)
            value = torch.cat([old_value, value], 2)
        self.past[layer] = key, value
        return key, value
