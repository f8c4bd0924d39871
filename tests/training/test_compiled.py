"""`train.compile` compiles a fixed number of graphs, and computes what the plain pass does."""

import pytest
import torch

from graphmech.store.weights import untrained_backbone
from graphmech.training.backbone import BackboneModule
from graphmech.training.batches import BatchMaker
from tests.support import setup_of


def test_no_count_of_loops_is_compiled_anew():
    keys = ("model.d_model=16", "model.layers=2", "model.loops=12", "model.stream_norm=true")
    setup = setup_of(*keys, "train.hints=true", "train.compile=true", "train.rows=3")
    model, batches, graphs = untrained_backbone(setup), BatchMaker.of(setup), []
    module = BackboneModule(model, setup.settings.train, batches.loss)

    def counting_backend(graph, example_inputs):
        graphs.append(graph)
        return graph

    def loss_and_gradient(batch, compiled):
        loss = module.loss.of(model, batch, compiled_block=compiled)
        gradients = torch.autograd.grad(loss, list(model.parameters()))
        return torch.cat([loss[None], *(gradient.flatten() for gradient in gradients)]).tolist()

    with torch.compiler.set_stance(force_backend=counting_backend):
        for loops in range(2, 13):
            batch = batches.pack(batches.backbone_examples(loops, 0, 1.0), loops)
            compiled = loss_and_gradient(batch, module._compiled_block)
            assert compiled == pytest.approx(loss_and_gradient(batch, None), abs=1e-4)
    assert len(graphs) == 2  # the first block's, and the one for all later blocks
