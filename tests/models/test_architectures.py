"""Each architecture trains, and its traces and patches stay exact."""

import json

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import graphmech
from graphmech.config.settings import ModelSettings
from graphmech.models.bundle import lens_config, to_bundle
from graphmech.models.decoding import decode
from graphmech.models.gpt import new_gpt
from graphmech.models.transcoder import Neurons
from graphmech.patching.circuit import Circuit
from graphmech.patching.handoff import handoff_map
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients
from graphmech.tracing.attribution import attribute
from graphmech.tracing.graph import Kind
from tests.support import QUICK, activations, from_bundle

KINDS = [
    {"mlp_ratio": 0},
    {"mlp_ratio": 1.5},
    {"positions": "learned"},
    {"positions": "none"},
    {"tied": True},
    {"heads": 1},
]
TOKENS = (0, 5, 6, 2, 7, 8, 3, 5, 4)


@pytest.fixture(params=KINDS, ids=str)
def model(request):
    settings = ModelSettings(**{"d_model": 16, "layers": 2, "heads": 2} | request.param)
    model = new_gpt(settings, 12, 0).requires_grad_(False)
    for parameter in model.blocks.parameters():
        parameter.mul_(4 if parameter.ndim == 2 else 1)
    return model


def test_each_key_does_what_it_says(model):
    settings, parameters = model.settings, sum(one.numel() for one in model.parameters())
    mlp = 2 * 16 * settings.d_mlp + settings.d_mlp + 16 if settings.d_mlp else 0
    tables = 12 * 16 * (1 if settings.tied else 2) + 2048 * 16 * (settings.positions == "learned")
    assert parameters == tables + 12 + 32 + 2 * (4 * 17 * 16 + 64 + mlp)
    plain, shuffled = (
        activations(model, tokens)["residual.1"][-1] for tokens in (TOKENS, (*TOKENS[-2::-1], 4))
    )
    assert torch.allclose(plain, shuffled, atol=1e-4) == (settings.positions == "none")


def test_cached_decoding_is_plain_decoding(model):
    [written] = decode(model, [TOKENS], 4, (1,))
    logits = model(torch.tensor([TOKENS + written]))[0, len(TOKENS) - 1 : -1]
    assert tuple(logits.argmax(-1).tolist()) == written


def test_a_traces_edges_sum_to_its_logit(model):
    traced = attribute(model, Neurons(model), TOKENS)
    logit = int(traced.graph.nodes.where(Kind.LOGIT)[0])
    logits = model(torch.tensor([TOKENS]))[0, -1]
    total = float(traced.graph.incoming(logit).sum()) + traced.bias(logit)
    assert total == pytest.approx(float(logits.max() - logits.mean()), abs=1e-3)


def test_patches_are_whole_passes(model):
    others = (
        (*TOKENS[:at], token, *TOKENS[at + 1 :])
        for at in range(1, 9)
        for token in range(12)
        if token != TOKENS[at]
    )
    other = next(one for one in others if len(set(Contrast.of(model, TOKENS, one).predicted)) == 2)
    contrast, theirs = Contrast.of(model, TOKENS, other), activations(model, other)["residual.1"]
    for position, effect in enumerate(handoff_map(contrast)[1]):
        at = (torch.arange(9) == position)[:, None]
        patched = activations(
            model, TOKENS, {"residual.1": lambda old, at=at: theirs.where(at, old)}
        )
        assert effect == pytest.approx(float(contrast.effect(patched["logits"][-1:])), abs=1e-3)
    circuit = Circuit.of(Gradients.of(contrast), Neurons(model), 2 * (model.settings.heads + 1) * 9)
    assert circuit.kept_alone == pytest.approx(1, abs=1e-3) and circuit.links


def test_the_bundle_holds_the_same_model(model):
    twin, _ = from_bundle(to_bundle(model, None), lens_config(model))
    tokens = torch.tensor([TOKENS])
    torch.testing.assert_close(twin(tokens), model(tokens))


def test_a_job_with_no_mlps_gives_nulls_and_the_reason(tmp_path):
    overrides = ("model.mlp_ratio=0", "model.positions=learned", "model.tied=true", "model.heads=1")
    quick = [word for word in QUICK if not word.startswith("transcoder.")]
    run = graphmech.run_job(*quick, *overrides, f"out={tmp_path / 'run'}")
    losses = run.history.query("metric == 'val/loss'")["value"].tolist()
    assert losses[-1] < losses[0] and run.model.embed.weight is run.model.unembed.weight
    assert run.metrics["merging/se"] is None and run.metrics["mechanism/pairs"] > 0
    assert "the model has no MLPs" in (run.path / "report.html").read_text()
    assert "What leads to" in graphmech.explore(run.trace("4 5 | 5 7 S 4 E 7 PATH 4")).html
    bundle = graphmech.export_run(run, tmp_path / "export") / "bundle.safetensors"
    with safe_open(bundle, "pt") as file:
        assert json.loads(file.metadata()["config"])["attn_only"]
    assert not any("mlp" in name or "transcoder" in name for name in load_file(bundle))
