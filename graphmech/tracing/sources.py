"""What each node writes to the stream, and how much of it a reader further up receives.

No autograd is needed. A reader is a direction at one position. Frozen attention is linear, so the
direction is carried down through each attention layer by that layer's transpose, and at each layer
it is dotted with the vectors that the nodes write there. MLPs, queries and keys drop out.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.console import if_slow
from graphmech.models import Transcoder
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import Features
from graphmech.tracing.frozen import Directions, FrozenAttention, FrozenModel, Replay
from graphmech.tracing.graph import Kind, Nodes

_PATHS_PER_DIMENSION = 1.5
"""With more paths than this for each dimension of the stream, a direction at each position costs less."""


class Carried:
    """Read directions on their way down through frozen attention.

    A reader starts as one direction at one position. Each layer lets it pass along the stream or through
    one head, so it is a sum over such paths, of a direction times a weight for each position. While the
    paths are few, that form is far cheaper to carry than a direction at every position.
    """

    def __init__(self, directions: Directions, positions: Int[Tensor, " n"], reach: int) -> None:
        """`reach` is the number of positions that the readers can see."""
        places, self._place = positions.unique(return_inverse=True)
        self._directions: Float[Tensor, "n path d_model"] | None = directions[:, None]
        one_hot = F.one_hot(places, reach).to(directions)
        self._by_position: Float[Tensor, "place path pos"] = one_hot[:, None]
        self._whole: Tensor | None = None

    def whole(self) -> Float[Tensor, "n pos d_model"]:
        """Each reader's direction at each position."""
        if self._whole is None:
            assert self._directions is not None
            self._whole = self._by_position.index_select(0, self._place).mT.bmm(self._directions)
        return self._whole

    def pass_through(self, attention: FrozenAttention) -> None:
        if self._directions is not None:
            _, paths, width = self._directions.shape
            if paths * (len(attention.pattern) + 1) <= _PATHS_PER_DIMENSION * width:
                self._directions = attention.back_through_heads(self._directions)
                self._by_position = attention.back_along_patterns(self._by_position)
                self._whole = None
                return
        attention.carry_down(self.whole())
        self._directions = None


_CHUNK_FLOATS = 2**19
"""Readers go down in chunks of about this size, which stay in the processor's cache."""
_GPU_CHUNK_FLOATS = 2**26


@dataclass(frozen=True)
class _Layer:
    """One layer's features and errors, padded to a [position, slot] grid. Slot 0 is the error."""

    first: int
    """Its first row in the node table."""
    cells: Int[Tensor, " node"]
    """Each node's place in the flattened grid."""
    before: list[int]
    """How many of its nodes lie before each position."""
    writes: dict[int, Float[Tensor, "pos slot d_model"]]
    """By the layer written to."""


class Sources:
    @torch.no_grad()
    @full_float32()
    def __init__(self, frozen: FrozenModel, transcoder: Transcoder, activations: Features) -> None:
        """Whatever `activations` leave unexplained becomes the error nodes."""
        self.frozen, self.transcoder = frozen, transcoder
        errors = frozen.mlp_outputs - transcoder.decode(activations)
        errors[:, 0] = 0
        # With the error as a feature that is always on, one `nonzero` lists a layer's nodes in order.
        values = torch.cat([torch.ones_like(activations[..., :1]), activations], -1)
        positions = torch.arange(frozen.length, device=values.device)
        table = [(torch.full_like(positions, -1), positions, frozen.tokens, values[0, :, 0])]
        self._layers: list[_Layer] = []
        self.starts = [frozen.length]
        """Where each layer's nodes start in the table, and then where the last one's end."""
        for layer, present in enumerate(values != 0):
            position, column = present.nonzero().unbind(1)
            value, feature = values[layer, position, column], column - 1
            counts = present.sum(1).tolist()
            before = [0, *accumulate(counts)]
            slot = torch.arange(len(position)) - torch.tensor(before)[position.cpu()]
            cells = position * max(counts) + slot.to(position.device)
            writes = {}
            for to in transcoder.written_by(layer):
                grid = errors.new_zeros(frozen.length, max(counts), errors.shape[-1])
                grid.flatten(0, 1)[cells] = transcoder.decoder(layer, to)[feature] * value[:, None]
                grid[:, 0] = errors[layer] if to == layer else 0
                writes[to] = grid.mul_(frozen.gains[to, :, None])
            self._layers.append(_Layer(self.starts[-1], cells, before, writes))
            self.starts.append(self.starts[-1] + len(cells))
            table.append((torch.full_like(position, layer), position, feature, value))
        layers, places, features, strengths = (torch.cat(c).cpu() for c in zip(*table, strict=True))
        kinds = torch.where(features < 0, Kind.ERROR, Kind.FEATURE)
        kinds[layers < 0] = Kind.EMBEDDING
        self.nodes = Nodes(kinds, layers, places, features, strengths)

    def vector(self, node: int) -> dict[int, Float[Tensor, " d_model"]]:
        """What a node writes at its position, by the MLP layer after which it does (-1: none)."""
        layer = int(self.nodes.layer[node])
        if layer < 0:
            return {-1: self.frozen.embeddings[node]}
        group = self._layers[layer]
        cell = group.cells[node - group.first]
        return {to: grid.flatten(0, 1)[cell] for to, grid in group.writes.items()}

    @cached_property
    @torch.no_grad()
    @full_float32()
    def biases(self) -> Replay:
        """The frozen model with every node removed: all that is left is its bias terms."""
        frozen = self.frozen
        constant = self.transcoder.b_dec[:, None].repeat(1, frozen.length, 1)
        constant[:, 0] = frozen.mlp_outputs[:, 0]
        return frozen.replay(lambda layer, _: constant[layer], torch.zeros_like(frozen.embeddings))

    @cached_property
    def _head_writes(self) -> list[Float[Tensor, "pos head d_model"]]:
        """Each head's output, less the part that comes from biases and so from no node."""
        frozen = self.frozen
        whole = frozen.replay(lambda layer, _: frozen.mlp_outputs[layer], frozen.embeddings)
        writes = []
        for layer, pattern in enumerate(frozen.patterns):
            block = frozen.model.block(layer)
            values = block.values(whole.normed[block.ln1])
            of_biases = block.values(self.biases.normed[block.ln1])
            outputs = block.head_outputs(pattern @ (values - of_biases)) * frozen.gains[layer]
            writes.append(outputs[0].transpose(0, 1).contiguous())
        return writes

    @cached_property
    def _embeddings_after_attention(self) -> Float[Tensor, "source pos d_model"]:
        """Only embeddings lie below the first attention, so it is cheaper to carry them up."""
        attention, embeddings = self.frozen.attention[0], self.frozen.embeddings
        written = attention.head_writes(embeddings).transpose(0, 1)
        moved = attention.pattern.permute(2, 1, 0).contiguous() @ written.contiguous()
        moved.diagonal().add_(embeddings.T)
        return moved

    @torch.no_grad()
    @full_float32()
    def read(
        self,
        directions: Directions,
        positions: Int[Tensor, " n"],
        mlps: int,
        attentions: int,
        through_heads: Float[Tensor, "layer pos head n"] | None = None,
    ) -> Float[Tensor, "source n"]:
        """Each node's direct contribution to each reader. Fastest with `positions` in order.

        The readers see the stream after so many MLPs and attention layers. Rows are the nodes that
        have written by then. `through_heads`, if given, is filled with what each head passes on.
        """
        weights = directions.new_zeros(self.starts[mlps], len(directions))
        budget = _CHUNK_FLOATS if directions.device.type == "cpu" else _GPU_CHUNK_FLOATS
        places = positions.tolist()
        size = max(16, budget // (self.frozen.length * directions.shape[1]) // 16 * 16)

        def read_chunk(chunk: slice) -> None:
            reach = max(places[chunk]) + 1  # later positions cannot reach these readers
            carried = Carried(directions[chunk], positions[chunk], reach)
            dots: dict[int, Tensor] = {}
            for layer in reversed(range(attentions)):
                if layer < mlps:
                    by_position = carried.whole().permute(1, 2, 0)
                    for writer in self.transcoder.writers_of(layer):
                        grid = self._layers[writer].writes[layer][:reach]
                        if writer in dots:
                            dots[writer].baddbmm_(grid, by_position)
                        else:
                            dots[writer] = grid @ by_position
                    group = self._layers[layer]
                    cells = group.cells[: group.before[reach]]
                    found = dots.pop(layer).flatten(0, 1).index_select(0, cells)
                    weights[group.first : group.first + len(cells), chunk] = found
                if through_heads is not None:
                    writes = self._head_writes[layer][:reach]
                    through_heads[layer, :reach, :, chunk] = writes @ carried.whole().permute(
                        1, 2, 0
                    )
                if layer:
                    carried.pass_through(self.frozen.attention[layer])
            if attentions == 1:  # each reader is still at its one position
                arriving = self._embeddings_after_attention[:reach, positions[chunk]]
                weights[:reach, chunk] = (arriving * directions[chunk]).sum(2)
            elif attentions:
                moved = self._embeddings_after_attention[:reach, :reach]
                weights[:reach, chunk] = moved.flatten(1) @ carried.whole().flatten(1).T
            else:
                weights[:reach, chunk] = (self.frozen.embeddings[:reach] * carried.whole()).sum(2).T

        for first in if_slow(range(0, len(places), size), f"tracing layer {attentions}"):
            read_chunk(slice(first, first + size))
        return weights
