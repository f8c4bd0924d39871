"""What each node writes to the residual stream, and how much of that a reader further up receives.

Every node but a logit adds a vector to the stream at its own position. An embedding adds itself, a feature
adds its activation times its decoder vector, and an error adds what the features miss of the MLP's output.

A *reader* is a direction at one position, such as a feature's encoder or a logit's unembedding. With
attention frozen, the stream that it reads is linear in those vectors, so

    a node's contribution = (the vector that it writes) · (the reader's gradient at that point)

and this is the weight of the edge from the node to the reader. The gradient goes back only along the
stream and through the heads' values. It leaves out queries and keys, since the patterns are frozen, and
MLPs, since those are nodes of their own. So it needs no autograd: `carrying.py` takes it down one attention
layer at a time, and after each we dot it with the vectors of all the nodes that write there.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import torch
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.console import with_progress_if_slow
from graphmech.models import Transcoder
from graphmech.models.precision import full_float32
from graphmech.models.transcoder import Features
from graphmech.tracing.carrying import CarriedDirections
from graphmech.tracing.frozen import Directions, FrozenModel, Replay
from graphmech.tracing.graph import EMBEDDING_LAYER, ERROR_FEATURE, Kind, Nodes

Writes = dict[int, Float[Tensor, " d_model"]]
"""The vectors that one node adds to the stream, by the layer to whose MLP output each is added."""

_CPU_CHUNK_FLOATS = 2**19
"""Readers are taken in chunks whose gradients have about this size, and stay in the processor's cache."""
_GPU_CHUNK_FLOATS = 2**26
_CHUNK_MULTIPLE = 16
"""The number of readers in a chunk is a multiple of this, which suits fast matrix products."""


@dataclass(frozen=True)
class _LayerNodes:
    """One layer's error and feature nodes, with the vectors that they write.

    Positions differ in how many features are active. To take all dot products in one batched product,
    the vectors are padded to a grid of positions and slots. Slot 0 is the error:

                    slot 0    slot 1       slot 2
        position 0  error     (padding)    (padding)
        position 1  error     feature 7    feature 40
        position 2  error     feature 12   (padding)
    """

    nodes: Nodes
    cells: Int[Tensor, " node"]
    """Each node's index in the flattened grid. Above, they are [0, 3, 4, 5, 6, 7]."""
    count_before: list[int]
    """How many nodes lie before each position, and then how many there are. Above, [0, 1, 4, 6]."""
    grids: dict[int, Float[Tensor, "pos slot d_model"]]
    """The grid of vectors for each layer that they write to. Only a cross-layer transcoder has several."""

    @classmethod
    def of(
        cls,
        frozen: FrozenModel,
        transcoder: Transcoder,
        layer: int,
        activations: Float[Tensor, "pos feature"],
        errors: Float[Tensor, "pos d_model"],
    ) -> "_LayerNodes":
        # Treat the error as feature -1, which is always 1. One `nonzero` then lists the nodes in order.
        with_error = torch.cat([torch.ones_like(activations[:, :1]), activations], 1)
        is_node = with_error != 0
        positions, columns = is_node.nonzero().unbind(1)
        features = columns - 1
        node_activations = with_error[positions, columns]

        counts = is_node.sum(1).tolist()
        slot_count = max(counts)
        count_before = [0, *accumulate(counts)]
        slots = torch.arange(len(positions)) - torch.tensor(count_before)[positions.cpu()]
        cells = positions * slot_count + slots.to(positions.device)

        grids = {}
        for to_layer in transcoder.written_by(layer):
            grid = errors.new_zeros(frozen.length, slot_count, errors.shape[-1])
            decoder_vectors = transcoder.decoder(layer, to_layer)[features]
            grid.flatten(0, 1)[cells] = decoder_vectors * node_activations[:, None]
            # That gave slot 0 a meaningless vector. An error writes to its own layer alone.
            grid[:, 0] = errors if to_layer == layer else 0
            grids[to_layer] = grid.mul_(frozen.gains[to_layer, :, None])

        nodes = Nodes(
            kind=torch.where(features == ERROR_FEATURE, Kind.ERROR, Kind.FEATURE).cpu(),
            layer=torch.full((len(positions),), layer),
            position=positions.cpu(),
            feature=features.cpu(),
            activation=node_activations.cpu(),
        )
        return cls(nodes, cells, count_before, grids)


class Sources:
    """The embedding, feature and error nodes of one prompt, with what each writes to the stream."""

    @torch.no_grad()
    @full_float32()
    def __init__(self, frozen: FrozenModel, transcoder: Transcoder, activations: Features) -> None:
        """Makes a feature node of each nonzero activation. What those miss becomes the error nodes."""
        self.frozen = frozen
        self.transcoder = transcoder
        errors = frozen.mlp_outputs - transcoder.decode(activations)
        errors[:, 0] = 0  # the start token's MLP outputs count as a bias
        self._layers = [
            _LayerNodes.of(frozen, transcoder, layer, activations[layer], errors[layer])
            for layer in range(frozen.layers)
        ]
        embedding_nodes = Nodes(
            kind=torch.full((frozen.length,), Kind.EMBEDDING),
            layer=torch.full((frozen.length,), EMBEDDING_LAYER),
            position=torch.arange(frozen.length),
            feature=frozen.tokens.cpu(),
            activation=torch.ones(frozen.length, dtype=activations.dtype),
        )
        tables = [embedding_nodes, *(layer.nodes for layer in self._layers)]
        self.nodes = Nodes.concatenate(tables)
        self._first_rows = list(accumulate(len(table) for table in tables))
        """The row of the node table at which each layer starts, and then the table's length."""

    def writes_of(self, node: int) -> Writes:
        """Returns the vectors that a node writes at its position. An embedding's is under layer -1."""
        layer = int(self.nodes.layer[node])
        if layer == EMBEDDING_LAYER:
            return {EMBEDDING_LAYER: self.frozen.embeddings[node]}
        layer_nodes = self._layers[layer]
        cell = layer_nodes.cells[node - self._first_rows[layer]]
        return {to_layer: grid.flatten(0, 1)[cell] for to_layer, grid in layer_nodes.grids.items()}

    @cached_property
    @torch.no_grad()
    @full_float32()
    def bias_pass(self) -> Replay:
        """A pass of the frozen model with every node taken out, so that only its biases are left."""
        frozen = self.frozen
        mlp_biases = self.transcoder.b_dec[:, None].repeat(1, frozen.length, 1)
        mlp_biases[:, 0] = frozen.mlp_outputs[:, 0]
        no_embeddings = torch.zeros_like(frozen.embeddings)
        return frozen.replay(lambda layer, _: mlp_biases[layer], no_embeddings)

    @torch.no_grad()
    @full_float32()
    def contributions(
        self,
        directions: Directions,
        positions: Int[Tensor, " n"],
        mlps_below: int,
        attentions_below: int,
        through_heads: Float[Tensor, "layer pos head n"] | None = None,
    ) -> Float[Tensor, "source n"]:
        """Returns each lower node's direct contribution to each reader.

        Reader i reads along `directions[i]` at `positions[i]`. It is fastest if the positions ascend.
        All the readers sit at one point of the model, with `mlps_below` MLPs and `attentions_below`
        attention layers under them. A feature of layer 2 has 2 and 3, and a query of layer 2 has 2 and 2.

        If `through_heads` is given, it is filled with what each head passes on to each reader.
        """
        weights = directions.new_zeros(self._first_rows[mlps_below], len(directions))
        size = self._readers_per_chunk(directions)
        for start in with_progress_if_slow(
            range(0, len(directions), size), f"tracing layer {attentions_below}"
        ):
            chunk = slice(start, start + size)
            self._fill_contributions(
                directions[chunk],
                positions[chunk],
                mlps_below,
                attentions_below,
                weights=weights[:, chunk],
                through_heads=None if through_heads is None else through_heads[..., chunk],
            )
        return weights

    def _readers_per_chunk(self, directions: Directions) -> int:
        max_floats = _CPU_CHUNK_FLOATS if directions.device.type == "cpu" else _GPU_CHUNK_FLOATS
        floats_per_reader = self.frozen.length * directions.shape[1]
        multiples = max_floats // (floats_per_reader * _CHUNK_MULTIPLE)
        return max(1, multiples) * _CHUNK_MULTIPLE

    def _fill_contributions(
        self,
        directions: Directions,
        positions: Int[Tensor, " n"],
        mlps_below: int,
        attentions_below: int,
        weights: Float[Tensor, "source n"],
        through_heads: Float[Tensor, "layer pos head n"] | None,
    ) -> None:
        """Fills `weights` and `through_heads` for one chunk of readers, from the top layer down."""
        length = int(positions.max()) + 1  # later positions cannot affect these readers
        carried = CarriedDirections(directions, positions, length)
        totals_by_layer: dict[int, Float[Tensor, "pos slot n"]] = {}
        for layer in reversed(range(attentions_below)):
            # Here `carried` is the gradient at the stream to which this layer's heads and MLP write.
            if layer < mlps_below:
                self._add_mlp_contributions(layer, carried.dense(), totals_by_layer)
                # No node writes below its own layer, so this layer's totals are now complete.
                self._store_by_node(layer, totals_by_layer.pop(layer), weights)
            if through_heads is not None:
                head_outputs = self._head_outputs[layer][:length]
                through_heads[layer, :length] = head_outputs @ carried.dense().permute(1, 2, 0)
            # Only embeddings lie below layer 0. It is cheaper to run them forward through its attention
            # once than to take every reader's gradient back through it, so the gradients stop above it.
            if layer > 0:
                carried.carry_below(self.frozen.attention[layer])

        # The embeddings are the first `length` sources. Each one's weight is its part of the stream,
        # dotted with the gradient there.
        if attentions_below == 0:
            # No attention lies below the readers, so an embedding is only at its own position.
            weights[:length] = (self.frozen.embeddings[:length] * carried.dense()).sum(2).T
        elif attentions_below == 1:
            # Nothing has been carried, so each reader still reads its own position alone.
            embeddings = self._embeddings_after_first_attention[:length, positions]
            weights[:length] = (embeddings * directions).sum(2)
        else:
            # An embedding has a part at each position, and so has the gradient. Sum over all of them.
            embeddings = self._embeddings_after_first_attention[:length, :length]
            weights[:length] = embeddings.flatten(1) @ carried.dense().flatten(1).T

    def _add_mlp_contributions(
        self,
        layer: int,
        gradients: Float[Tensor, "n pos d_model"],
        totals_by_layer: dict[int, Float[Tensor, "pos slot n"]],
    ) -> None:
        """Dots the gradients with each vector that is written to this layer's MLP output.

        A cross-layer feature writes to several layers. So the products are added to running totals, which
        are kept under the layer of the nodes that write.
        """
        by_position = gradients.permute(1, 2, 0)  # [pos, d_model, n]
        for from_layer in self.transcoder.writers_of(layer):
            grid = self._layers[from_layer].grids[layer][: len(by_position)]
            if from_layer in totals_by_layer:
                totals_by_layer[from_layer].baddbmm_(grid, by_position)
            else:
                totals_by_layer[from_layer] = grid @ by_position

    def _store_by_node(
        self, layer: int, totals: Float[Tensor, "pos slot n"], weights: Float[Tensor, "source n"]
    ) -> None:
        """Copies a layer's totals from its padded grid into its nodes' rows of `weights`."""
        layer_nodes = self._layers[layer]
        node_count = layer_nodes.count_before[len(totals)]
        cells = layer_nodes.cells[:node_count]
        first_row = self._first_rows[layer]
        weights[first_row : first_row + node_count] = totals.flatten(0, 1).index_select(0, cells)

    @cached_property
    def _embeddings_after_first_attention(self) -> Float[Tensor, "source pos d_model"]:
        """Each embedding's part of the residual stream at each position, after layer 0's attention.

        Only embeddings lie below that layer. To carry them up once is cheaper than to carry every reader
        down.
        """
        attention, embeddings = self.frozen.attention[0], self.frozen.embeddings
        ov_outputs = attention.ov_outputs(embeddings).transpose(0, 1)  # [source, head, d_model]
        pattern = attention.pattern.permute(2, 1, 0)  # [source, pos, head]
        parts = pattern.contiguous() @ ov_outputs.contiguous()
        parts.diagonal().add_(embeddings.T)  # each embedding also stays at its own position
        return parts

    @cached_property
    def _head_outputs(self) -> list[Float[Tensor, "pos head d_model"]]:
        """What each layer's heads add to the stream, less what comes from biases and so from no node."""
        frozen = self.frozen
        full_pass = frozen.replay(lambda layer, _: frozen.mlp_outputs[layer], frozen.embeddings)
        by_layer = []
        for layer, pattern in enumerate(frozen.patterns):
            block = frozen.model.block(layer)
            values = block.values(full_pass.normed[block.ln1])
            bias_values = block.values(self.bias_pass.normed[block.ln1])
            outputs = block.head_outputs(pattern @ (values - bias_values)) * frozen.gains[layer]
            by_layer.append(outputs[0].transpose(0, 1).contiguous())
        return by_layer
