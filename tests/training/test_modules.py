import copy
from functools import partial

import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device

from graphmech.models.gpt import Hooks
from graphmech.tasks.vocab import START
from graphmech.training.datamodule import GraphDataModule
from graphmech.training.optimizer import MuonAdamW, orthogonalize, warmup_stable_decay
from graphmech.training.transcoder_losses import ghost_gradient_loss, paper_losses, scaled_losses
from graphmech.training.transcoders import TranscoderModule, empty_buffer, fill_buffer
from tests.support import batch_loss, random_transcoder, setup_of, tiny_model


def parts(*overrides):
    setup = setup_of("transcoder.buffer_tokens=600", *overrides)
    return tiny_model(setup.task), GraphDataModule(setup), setup.settings


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("columns", [16, 64])
def test_orthogonalizing_applies_the_polynomial_to_singular_values(columns):
    matrices = noise(3, 16, columns)
    left, values, right = torch.linalg.svd(matrices.double(), full_matrices=False)
    values = values / values.norm(dim=1, keepdim=True)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(
        orthogonalize(matrices), (left * values[:, None] @ right).float(), atol=1e-3, rtol=0
    )


def test_orthogonalizing_in_bfloat16_agrees_with_float32():
    matrices = noise(3, 16, 64)
    exact = orthogonalize(matrices)
    assert (orthogonalize(matrices.bfloat16()) - exact).norm() < 0.05 * exact.norm()


def test_the_optimizer_steps_like_torchs_own_two():
    model, _, settings = parts()
    options, twin, start = settings.train.optimizer, copy.deepcopy(model), copy.deepcopy(model)
    matrices = [p for p in twin.blocks.parameters() if p.ndim == 2]
    groups = [
        {"params": [twin.embed.weight, twin.unembed.weight]},
        {"params": [p for p in twin.parameters() if p.ndim == 1], "weight_decay": 0},
    ]
    optimizers = [
        MuonAdamW(model, options),
        torch.optim.Muon(matrices, options.muon_lr, options.weight_decay, options.momentum),
        torch.optim.AdamW(groups, options.lr, options.betas, weight_decay=options.weight_decay),
    ]
    for step in range(3):
        for ours, theirs in zip(model.parameters(), twin.parameters(), strict=True):
            ours.grad = noise(step + 1, *ours.shape)[0]
            theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for ours, theirs, before in zip(
        model.parameters(), twin.parameters(), start.parameters(), strict=True
    ):
        assert (ours - theirs).norm() < 0.05 * (
            theirs - before
        ).norm()  # torch's Muon is in bfloat16


def test_the_schedule_rises_holds_and_falls():
    factor = partial(warmup_stable_decay, steps=10, warmup_steps=2, decay_share=0.4)
    assert list(map(factor, range(10))) == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_a_training_step_needs_no_value_from_its_device():
    """Meta tensors have no values and mix with no other device's."""
    model, data, _ = parts()
    batch = data.batches.backbone_batch(0, 0, 1.0)
    batch_loss(model.to("meta"), move_data_to_device(batch, "meta")).backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


def test_the_buffer_holds_neither_padding_nor_position_0():
    model, data, _ = parts("task=attributed")
    batch = next(data.activation_batches(12, 0))
    real = batch.is_real & (batch.tokens != START)
    assert not batch.is_real.all()
    buffer = fill_buffer(empty_buffer(model, int(real.sum())), model, [batch])
    recorder = Hooks(batch.mask(), keep=["mlp_out"])
    model(batch.tokens, batch.positions, recorder)
    torch.testing.assert_close(buffer[1, 1], recorder.seen["mlp_out"][1].detach()[real])


@pytest.mark.parametrize("kind", ["per_layer", "cross_layer"])
def test_folding_the_scaling_in_changes_no_prediction(kind):
    model, data, settings = parts(f"transcoder={kind}")
    module = TranscoderModule(model, data, settings.transcoder, 0).requires_grad_(False)
    module.scaled.b_dec.copy_(noise(2, 16))
    module.scaled.W_dec.copy_(noise(*module.scaled.W_dec.shape))
    inputs, folded = noise(2, 7, 16), module.transcoder()
    scaled = module.scaled.decode(module.scaled.encode(inputs - module.means[0, :, None]))
    expected = scaled * module.scales[:, None, None] + module.means[1, :, None]
    torch.testing.assert_close(folded.decode(folded.encode(inputs)), expected, atol=1e-4, rtol=1e-4)
    assert {"means", "scales"} <= module.state_dict().keys()


@pytest.mark.parametrize("kind", ["per_layer", "cross_layer"])
def test_the_papers_preset_has_unit_decoders_and_raw_targets(kind):
    model, data, settings = parts("transcoder=paper", f"transcoder.kind={kind}")
    module = TranscoderModule(model, data, settings.transcoder, 0)
    torch.testing.assert_close(module.transcoder().decoder_norms(), torch.ones(2, 192))


def test_the_papers_losses_by_hand():
    target, predicted = torch.tensor([[[3.0, 4.0]]]), torch.tensor([[[2.0, 1.0]]])
    error, sparsity = paper_losses(torch.tensor([[[0.5, 0, 2]]]), predicted, target)
    assert (float(error), float(sparsity)) == pytest.approx(((1 + 9) / 5 / 2, 2.5))


def test_losses_do_not_depend_on_batch_size():
    transcoder = random_transcoder(parts()[0])
    once = (noise(2, 5, 12).relu(), noise(2, 5, 16), noise(2, 6, 16)[:, :5])
    twice = [part.repeat(1, 2, 1) for part in once]
    torch.testing.assert_close(scaled_losses(transcoder, *once), scaled_losses(transcoder, *twice))
    torch.testing.assert_close(paper_losses(*once), paper_losses(*twice))


def test_revival_moves_dead_features_alone_and_leaves_the_decoder_bias():
    transcoder = random_transcoder(parts()[0]).requires_grad_()
    dead = torch.zeros(2, 12, dtype=torch.bool)
    dead[1, [3, 4]] = True
    pre = transcoder.pre_activations(noise(2, 5, 16))
    ghost_gradient_loss(transcoder, pre, dead, noise(2, 5, 16), torch.tensor(1.0)).backward()
    assert torch.equal(transcoder.W_enc.grad.abs().sum(2) > 0, dead)
    assert transcoder.b_dec.grad is None
