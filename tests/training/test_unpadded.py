import pytest
import torch

from graphmech.models.gpt import Hooks, new_gpt
from graphmech.training.batches import BatchMaker
from graphmech.training.forward import prepare_pass
from tests.support import setup_of

ARCHITECTURES = ["heads=2", "heads=1", "mlp_ratio=0", "positions=learned", "positions=none"]


def parts(*overrides):
    setup = setup_of("model.d_model=16", "model.layers=2", *overrides)
    batch = BatchMaker(setup.source, setup.settings.train).backbone_batch(0, 0, 0.3)
    return new_gpt(setup.settings.model, len(setup.task.vocab), 0), batch


def plain(model, batch):
    return model.hidden(batch.tokens, batch.positions, Hooks(batch.mask())).flatten(0, 1)[
        batch.predictors
    ]


def unpadded(model, batch):
    tokens, positions, hooks, predictors = prepare_pass(model, batch)
    return model.hidden(tokens, positions, hooks).flatten(0, 1)[predictors[: len(batch.predictors)]]


def with_gradient(hidden, model):
    weights = torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0))
    found = torch.autograd.grad(
        (hidden * weights).sum(), model.parameters(), materialize_grads=True, allow_unused=True
    )
    return hidden.float(), torch.cat([one.flatten() for one in found])


@pytest.mark.parametrize(
    "override", [*(f"model.{one}" for one in ARCHITECTURES), "task=substructure"]
)
def test_it_gives_the_plain_models_stream_and_gradients(override):
    model, batch = parts(override)
    expected = with_gradient(plain(model, batch), model)
    found = with_gradient(unpadded(model, batch), model)
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)


def test_in_bfloat16_they_differ_by_rounding_alone():
    model, batch = parts()
    expected = with_gradient(plain(model, batch), model)
    with torch.autocast("cpu", torch.bfloat16):
        hidden = unpadded(model, batch)
    for found, exact in zip(with_gradient(hidden, model), expected, strict=True):
        assert 0 < (found - exact).norm() < 0.03 * exact.norm()
