"""GPT-2 blocks, with rotary positions by default. Settings turn them into Llama's.

This is the only forward pass. Training, decoding, tracing and patching differ in their `Hooks`.

A model with latent thoughts takes its own last state as the input of each thought. `GPT.think` works
those inputs out one after another, and the pass then runs over them as over any embeddings.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Complex, Float, Int
from torch import Tensor, nn

from graphmech.config.settings import ModelSettings
from graphmech.models.intervention import Intervention, Point
from graphmech.models.norm import Norm

Stream = Float[Tensor, "batch pos d_model"]
Heads = Float[Tensor, "batch head pos d_head"]
Rotations = Complex[Tensor, "batch pos head pair"]
Positions = Int[Tensor, "batch pos"]
Gain = Float[Tensor, "... 1"]

_FIXED_LENGTH = 3.0
_FAST_PAIRS, _NEARBY_SCORE = 3, 4.0
"""Under `model.init=nearby`, each of so many rotary pairs adds up to so much to an attention score."""
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
    "silu": F.silu,
}


def gain_of(layer: int, stream: Float[Tensor, "... d_model"]) -> Gain:
    """Under `model.stream_norm`, what a layer's outputs are multiplied by: the size of its input.

    That is the same function as scaling the stream to a size of 1, since whatever reads the stream
    ignores its size. But the stream stays the sum of what was written to it, as the instruments need.
    """
    size = torch.linalg.vector_norm(stream, dim=-1, keepdim=True) * stream.shape[-1] ** -0.5
    return size if layer else torch.ones_like(size)


class Hooks:
    """The plain model. Subclasses replace parts of the pass."""

    depth: int | None = None
    """Where the pass ends, for a looped model that runs fewer loops than its settings say."""
    last_only_layer: int | None = None
    """In this layer, all positions but the last only supply keys and values."""
    is_thinking = False
    """Whether the pass only works out the next thought. Nothing is kept of such a pass."""

    def __init__(
        self,
        mask: Bool[Tensor, "batch 1 pos key"] | None = None,
        keep: Iterable[Point] = (),
        interventions: Iterable[Intervention] = (),
    ) -> None:
        """`mask` says which keys each position sees, and None is causal. `keep` fills `seen`."""
        self.mask, self.interventions = mask, dict[tuple[Point, int], list[Intervention]]()
        self.seen: dict[Point, list[Tensor]] = {point: [] for point in keep}
        for change in interventions:
            self.interventions.setdefault((change.point, change.layer), []).append(change)
        self._while_thinking: dict[int, tuple[Heads, Heads]] = {}

    @property
    def needs_every_position(self) -> bool:
        """Whether each pass must hold the whole prompt, as it must for a function that changes it."""
        changes = (change for at_point in self.interventions.values() for change in at_point)
        return any(callable(change.source) and not change.only_reads for change in changes)

    @property
    def changes_nothing(self) -> bool:
        """Whether the pass is the plain model's, on whole prompts. A subclass must say so itself."""
        changes = (change for at_point in self.interventions.values() for change in at_point)
        only_reads = all(change.only_reads for change in changes)
        return type(self) is Hooks and self.mask is None and only_reads

    @contextmanager
    def thinking(self) -> Iterator[None]:
        self.is_thinking = True
        try:
            yield
        finally:
            self.is_thinking = False
            self._while_thinking = {}

    def visit(self, point: Point, layer: int, value: Tensor) -> Tensor:
        for change in self.interventions.get((point, layer), ()):
            if not (self.is_thinking and change.only_reads):
                value = change.applied(value)
        if point in self.seen and not self.is_thinking:
            self.seen[point].append(value)
        return value

    def with_earlier_positions(self, layer: int, key: Heads, value: Heads) -> tuple[Heads, Heads]:
        """A pass that thinks runs only the last positions, and takes the others' keys from the one before."""
        if not self.is_thinking:
            return key, value
        if layer in self._while_thinking:
            earlier = slice(-key.shape[2])
            old_key, old_value = self._while_thinking[layer]
            key = torch.cat([old_key[:, :, earlier], key], 2)
            value = torch.cat([old_value[:, :, earlier], value], 2)
        self._while_thinking[layer] = key, value
        return key, value

    def run_block(self, layer: int, block: "Block", stream: Stream, rotations: Rotations) -> Stream:
        return block(layer, stream, rotations, self)

    def normalize(self, norm: Norm, stream: Stream) -> Stream:
        return norm(stream)

    def gain(self, layer: int, stream: Stream) -> Gain:
        return gain_of(layer, stream)

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        """The pattern itself is only made where an intervention asks for it."""
        if ("pattern", layer) in self.interventions:
            pattern = causal_pattern(attention_scores(query, key))
            return self.visit("pattern", layer, pattern) @ value
        queries, keys = query.shape[2], key.shape[2]
        if self.mask is not None:
            return F.scaled_dot_product_attention(query, key, value, self.mask[..., -queries:, :])
        if queries == keys:
            return F.scaled_dot_product_attention(query, key, value, is_causal=True)
        return F.scaled_dot_product_attention(query, key, value, _causal_mask(query, queries, keys))

    def combine(self, layer: int, block: "Block", mixed: Heads) -> Stream:
        """What a layer's heads together add to the stream."""
        if ("head_out", layer) in self.interventions:
            return self.visit("head_out", layer, block.head_outputs(mixed)).sum(1) + block.out.bias
        return block.out(mixed.transpose(1, 2).flatten(2))

    def mlp(self, layer: int, mlp: "MLP", normed: Stream) -> Stream:
        return mlp(normed)


class KeyValueCache(Hooks):
    """Lets each pass attend to the positions of all the passes before it."""

    @cached_property
    def past(self) -> dict[int, tuple[Heads, Heads]]:
        """The keys and values so far, for each layer."""
        return {}

    def with_earlier_positions(self, layer: int, key: Heads, value: Heads) -> tuple[Heads, Heads]:
        if self.is_thinking:
            return super().with_earlier_positions(layer, key, value)
        key, value = key.contiguous(), value.contiguous()  # or joining them is several times slower
        if layer in self.past:
            old_key, old_value = self.past[layer]
            key, value = torch.cat([old_key, key], 2), torch.cat([old_value, value], 2)
        self.past[layer] = key, value
        return key, value


class MLP(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, self.d_mlp = settings.d_model, settings.d_mlp
        self.activation = _ACTIVATIONS[settings.activation]
        if self.d_mlp:
            self.up, self.down = nn.Linear(width, self.d_mlp), nn.Linear(self.d_mlp, width)
            self.gate = nn.Linear(width, self.d_mlp) if settings.gated else None

    def forward(self, normed: Stream) -> Stream:
        if not self.d_mlp:
            return 0 * normed  # so that hooks and gradients need no second path
        if self.gate is None:
            return self.down(self.activation(self.up(normed)))
        return self.down(self.activation(self.gate(normed)) * self.up(normed))


def rotate(
    vectors: Float[Tensor, "... d_head"], rotations: Complex[Tensor, "... pair"]
) -> Float[Tensor, "... d_head"]:
    """RoPE on adjacent pairs of dimensions, as one complex product."""
    if vectors.shape[-1] % 2:  # only a model with no rotary positions has heads of odd width
        return vectors
    pairs = torch.view_as_complex(vectors.to(rotations.real.dtype).unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotations).flatten(-2).to(vectors.dtype)


class Block(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, self.heads = settings.d_model, settings.heads
        self.ln1, self.ln2 = Norm(settings), Norm(settings)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp, self.has_gain = MLP(settings), settings.stream_norm

    def queries(self, normed: Stream, rotations: Rotations) -> Heads:
        return rotate(self.query(normed).unflatten(-1, (self.heads, -1)), rotations).transpose(1, 2)

    def keys(self, normed: Stream, rotations: Rotations) -> Heads:
        return rotate(self.key(normed).unflatten(-1, (self.heads, -1)), rotations).transpose(1, 2)

    def values(self, normed: Stream) -> Heads:
        return self.value(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)

    def head_outputs(self, mixed: Heads) -> Float[Tensor, "batch head pos d_model"]:
        """What each head adds to the stream. The layer's bias belongs to none of them."""
        return mixed @ self.out.weight.T.unflatten(0, (self.heads, -1))

    def forward(self, layer: int, stream: Stream, rotations: Rotations, hooks: Hooks) -> Stream:
        """`layer` is the depth at which it runs, which a block does not know by itself."""
        stream = hooks.visit("residual", layer, stream)
        normed = hooks.normalize(self.ln1, stream)
        if layer == hooks.last_only_layer and not hooks.is_thinking:
            stream, query = stream[:, -1:], self.queries(normed[:, -1:], rotations[:, -1:])
        else:
            query = self.queries(normed, rotations)
        query = hooks.visit("query", layer, query)
        key = hooks.visit("key", layer, self.keys(normed, rotations))
        value = hooks.visit("value", layer, self.values(normed))
        key, value = hooks.with_earlier_positions(layer, key, value)
        mixed = hooks.visit("mixed", layer, hooks.attend(layer, query, key, value))
        gain = hooks.gain(layer, stream) if self.has_gain else None

        def added(output: Stream) -> Stream:
            return stream + output if gain is None else stream.addcmul(gain, output)

        stream = hooks.visit("middle", layer, added(hooks.combine(layer, self, mixed)))
        normed = hooks.visit("mlp_in", layer, hooks.normalize(self.ln2, stream))
        return added(hooks.visit("mlp_out", layer, hooks.mlp(layer, self.mlp, normed)))


def attention_scores(query: Heads, key: Heads) -> Float[Tensor, "batch head query key"]:
    return query @ key.mT / query.shape[-1] ** 0.5


def _causal_mask(like: Tensor, queries: int, keys: int) -> Float[Tensor, "query key"]:
    """Returns what is added to the scores of the last few positions, to hide the keys after each."""
    return like.new_full((queries, keys), -torch.inf).triu(1 + keys - queries)


def causal_pattern(scores: Float[Tensor, "*heads query key"]) -> Float[Tensor, "*heads query key"]:
    return (scores + _causal_mask(scores, *scores.shape[-2:])).softmax(-1)


def thought_numbers(is_thought: Bool[Tensor, "batch pos"]) -> Int[Tensor, "batch pos"]:
    """Counts along each run of thoughts: `[0, 1, 1, 0, 1]` gives `[0, 1, 2, 0, 1]`."""
    so_far = is_thought.cumsum(1)
    before_this_run = (so_far * ~is_thought).cummax(1).values
    return so_far - before_this_run


class GPT(nn.Module):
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
            # The unembedding's small scale, since logits from the embedding's would start far apart.
            self.embed.weight = self.unembed.weight
            if settings.positions == "learned":
                self.position_embed.weight.data.normal_().mul_(self.embed.weight.data.std())
        if settings.init == "gpt2":
            self._init_like_gpt2()
        if settings.init == "nearby" and settings.positions == "rope":
            self._start_on_nearby_tokens()
        if settings.fixed_embeddings:
            self._fix_embeddings()

    @torch.no_grad()
    def _fix_embeddings(self) -> None:
        """Makes the embeddings orthogonal, as far as the width allows, and keeps them so.

        Trained embeddings crowd into a few directions. That is enough to tell one node from another,
        but a sum of several nodes can then no longer be taken apart, so a frontier cannot be held.
        """
        directions = nn.init.orthogonal_(torch.empty_like(self.embed.weight))
        self.embed.weight.copy_(_FIXED_LENGTH * F.normalize(directions, dim=1))
        self.embed.weight.requires_grad_(False)

    @torch.no_grad()
    def _start_on_nearby_tokens(self) -> None:
        """Makes head 1.1 start with most of its attention on its own token and the few before it.

        To read an edge, one head must join its two ends and another must match one of them. From an
        even start neither gets a gradient until the other works, and training sits on a plateau.
        Equal biases for queries and keys score highest where rotary positions have turned them least.
        """
        fast_pairs = slice(0, min(2 * _FAST_PAIRS, self.d_head), 2)
        size = (_NEARBY_SCORE * self.d_head**0.5) ** 0.5
        self.block(0).query.bias[fast_pairs] = size
        self.block(0).key.bias[fast_pairs] = size

    def _init_like_gpt2(self) -> None:
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    @property
    def device(self) -> torch.device:
        return self.embed.weight.device

    def block(self, layer: int) -> Block:
        block = self.blocks[self.settings.block_at(layer)]
        assert isinstance(block, Block)
        return block

    def unrolled(self) -> "GPT":
        """The same function with no loops, and a copy of a shared block at each of its depths."""
        if self.settings.loops == 1:
            return self
        plain, depth = deepcopy(self), self.settings.depth
        plain.settings = self.settings.model_copy(update={"layers": depth, "loops": 1})
        plain.blocks = nn.ModuleList(deepcopy(self.block(layer)) for layer in range(depth))
        return plain

    def gains(self, residuals: Float[Tensor, "depth pos d_model"]) -> Float[Tensor, "layer pos 1"]:
        """Of one recorded pass. They are 1 without `model.stream_norm`."""
        layers = range(self.settings.depth)
        return torch.stack([gain_of(n * self.settings.stream_norm, residuals[n]) for n in layers])

    def rotations(self, positions: Positions) -> Rotations:
        """The rotation of each pair of a head's dimensions."""
        exact = torch.promote_types(self.embed.weight.dtype, torch.float32)
        pairs = torch.arange(0, self.d_head, 2, device=positions.device, dtype=exact)
        angles = positions[..., None] * self.settings.rope_base ** (-pairs / self.d_head)
        angles = angles * (self.settings.positions == "rope")
        # Repeated over heads, so that the product runs over one contiguous stretch.
        by_pair = torch.complex(angles.cos(), angles.sin())
        return by_pair[:, :, None].repeat(1, 1, self.settings.heads, 1)

    def embeddings(self, tokens: Int[Tensor, "batch pos"], positions: Positions) -> Stream:
        if self.settings.positions != "learned":
            return self.embed(tokens)
        # Only an answer to a prompt at the limit can run past it.
        known = positions.clamp(max=self.settings.context - 1)
        return self.embed(tokens) + self.position_embed(known)

    def hidden_from(self, depth: int, stream: Stream, positions: Positions, hooks: Hooks) -> Stream:
        """The rest of the pass, given the stream after `depth` layers."""
        rotations, last = self.rotations(positions), hooks.depth or self.settings.depth
        for layer in range(depth, last):
            stream = hooks.run_block(layer, self.block(layer), stream, rotations)
        return hooks.normalize(self.ln_final, hooks.visit("residual", last, stream))

    def takes_a_thought(self, tokens: Int[Tensor, "*batch pos"]) -> Bool[Tensor, "*batch pos"]:
        """Marks the tokens whose input is the state before them. Theirs is the vocabulary's last id."""
        return (tokens == self.embed.num_embeddings - 1) & self.settings.feeds_back

    def thought_input(self, state: Stream, positions: Positions) -> Stream:
        """Returns a state after the final norm as an input, scaled to the size of the embeddings."""
        scaled = state * self.embed.weight.std()
        if self.settings.positions != "learned":
            return scaled
        return scaled + self.position_embed(positions.clamp(max=self.settings.context - 1))

    def think(
        self,
        stream: Stream,
        is_thought: Bool[Tensor, "#batch pos"],
        positions: Positions,
        hooks: Hooks,
    ) -> Stream:
        """Returns the embeddings with each thought's input in its place.

        Each thought takes one pass, under the hooks. So a change at one thought reaches the next.
        """
        if not self.settings.feeds_back:
            return stream
        numbers = thought_numbers(is_thought)
        numbers[:, 0] = 0  # a rerun may begin at a thought, whose input it then has already
        if not numbers.any():
            return stream
        has_one_run_of_thoughts = (numbers == 1).sum(1).max() == 1 and not is_thought[:, 0].any()
        if hooks.changes_nothing and has_one_run_of_thoughts:
            return self._think_from_a_cache(stream, numbers, positions, hooks.depth)
        first = 0
        with hooks.thinking():
            for number in numbers[numbers > 0].unique().tolist():
                is_next = numbers == number
                hidden = self.hidden_from(0, stream[:, first:], positions[:, first:], hooks)
                state_before = F.pad(hidden[:, :-1], (0, 0, first + 1, 0))
                fed = self.thought_input(state_before, positions)
                stream = torch.where(is_next[..., None], fed, stream)
                if not hooks.needs_every_position:
                    first = int(is_next.any(0).int().argmax())
        return stream

    def _think_from_a_cache(
        self,
        stream: Stream,
        numbers: Int[Tensor, "#batch pos"],
        positions: Positions,
        depth: int | None,
    ) -> Stream:
        """Does the same where nothing is changed, so that each thought costs one token for each row."""
        numbers, positions = (grid.expand(stream.shape[:2]) for grid in (numbers, positions))
        rows = torch.arange(len(stream), device=stream.device)
        first_thoughts = (numbers == 1).int().argmax(1).clamp(min=1)
        prompts = slice(int(first_thoughts.max()))
        cache = KeyValueCache()
        cache.depth = depth
        hidden = self.hidden_from(0, stream[:, prompts], positions[:, prompts], cache)
        state = hidden[rows, first_thoughts - 1, None]
        position = positions[rows, first_thoughts - 1, None]
        is_seen = torch.arange(prompts.stop, device=stream.device) < first_thoughts[:, None]
        for number in range(1, int(numbers.max()) + 1):
            position = position + 1
            fed = self.thought_input(state, position)
            stream = torch.where((numbers == number)[..., None], fed, stream)
            is_seen = F.pad(is_seen, (0, 1), value=True)
            cache.mask = is_seen[:, None, None]
            state = self.hidden_from(0, fed, position, cache)
        return stream

    def hidden(
        self, tokens: Tensor, positions: Positions | None = None, hooks: Hooks | None = None
    ) -> Stream:
        """The stream after the final norm, so that callers unembed only where they need to."""
        if positions is None:
            positions = torch.arange(tokens.shape[1], device=tokens.device)[None]
        hooks = hooks or Hooks()
        stream = self.embeddings(tokens, positions)
        stream = self.think(stream, self.takes_a_thought(tokens), positions, hooks)
        return self.hidden_from(0, stream, positions, hooks)

    def forward(
        self, tokens: Tensor, positions: Positions | None = None, hooks: Hooks | None = None
    ) -> Float[Tensor, "batch pos vocab"]:
        return self.unembed(self.hidden(tokens, positions, hooks))


def new_gpt(settings: ModelSettings, vocab_size: int, seed: int) -> GPT:
    """An untrained model that depends on `seed` alone and leaves torch's generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return GPT(settings, vocab_size)
