import pytest
import torch

from graphmech.config.settings import ModelSettings
from graphmech.models.bundle import lens_config, to_bundle
from graphmech.models.decoding import decode
from graphmech.models.gpt import MLP, Hooks
from graphmech.models.transcoder import MLP_POINTS, Neurons, Replacement
from graphmech.tasks.vocab import END
from tests.support import random_transcoder

PROMPTS = [(0, 4, 7), (0, 3), (0, 9, 9, 2, 5, 6), (0,), (0, 8, 10, 11), (0, 5, 5), (0, 7, 2, 2)]


def test_logits_equal_the_reference(reference):
    logits = reference.model(reference.tensors["tokens"][None])[0]
    torch.testing.assert_close(logits, reference.tensors["expected.logits"], rtol=1e-5, atol=1e-5)


def test_a_bundle_has_the_reference_layout(reference):
    weights = {
        k: v for k, v in reference.tensors.items() if not k.startswith(("expected", "tokens"))
    }
    torch.testing.assert_close(
        to_bundle(reference.model, reference.transcoder), weights, rtol=0, atol=0
    )
    assert lens_config(reference.model) == reference.config


def test_batched_decoding_equals_one_token_at_a_time(reference):
    model = reference.model
    model.unembed.bias[END] += 2  # so that some rows end early and leave the batch
    expected = []
    for prompt in PROMPTS:
        tokens = list(prompt)
        while len(tokens) < len(prompt) + 8 and END not in tokens:
            tokens.append(int(model(torch.tensor([tokens]))[0, -1].argmax()))
        expected.append(tuple(tokens[len(prompt) :]))
    assert len(set(map(len, expected))) > 1
    assert decode(model, PROMPTS, 8, (END,)) == expected


def test_neurons_reproduce_the_mlps(reference):
    model, recorder = reference.model, Hooks(keep=MLP_POINTS)
    model(reference.tensors["tokens"][None], hooks=recorder)
    neurons = Neurons(model)
    inputs, outputs = map(torch.cat, recorder.seen.values())
    torch.testing.assert_close(neurons.decode(neurons.encode(inputs)), outputs)
    assert decode(model, PROMPTS, 6, (END,), neurons) == decode(model, PROMPTS, 6, (END,))


def test_decoding_and_norms_equal_sums_over_the_bundles_decoder(reference):
    transcoder, decoder = reference.transcoder, reference.tensors["transcoder.W_dec"]
    activations = torch.rand(3, 5, 24, generator=torch.Generator().manual_seed(0))
    expected = torch.einsum("lnf,ltfd->tnd", activations, decoder)
    torch.testing.assert_close(transcoder.write(activations), expected)
    torch.testing.assert_close(transcoder.write_at(2, list(activations)), expected[2])
    torch.testing.assert_close(transcoder.decoder_norms(), decoder.square().sum((1, 3)).sqrt())


def test_topk_keeps_the_largest_positive_values(reference):
    transcoder = random_transcoder(reference.model, activation="topk", k=2)
    kept = transcoder.activate(torch.tensor([[3.0, 1.0, 2.0, -1.0], [-3.0, 1.0, -2.0, -1.0]]))
    assert kept.tolist() == [[3, 0, 2, 0], [0, 1, 0, 0]]


@pytest.mark.parametrize("position", [0, 3])
def test_replacement_keeps_the_real_mlp_at_position_0_alone(reference, position):
    mlp, normed = reference.model.block(0).mlp, torch.ones(1, 4, 16)
    output = Replacement(reference.transcoder).mlp(0, mlp, normed)
    assert torch.allclose(output[0, position], mlp(normed)[0, position]) == (position == 0)


@pytest.mark.parametrize("tokens", [5, 128, 300])
def test_an_mlp_gives_the_same_without_gradients_and_still_calls_its_hooks(tokens):
    mlp, inputs = MLP(ModelSettings(d_model=16, layers=1, heads=2)), torch.randn(1, tokens, 16)
    expected = mlp.down(torch.nn.functional.gelu(mlp.up(inputs)))
    with torch.no_grad():
        torch.testing.assert_close(mlp(inputs), expected)
        mlp.up.register_forward_hook(lambda module, given, output: 0 * output)
        torch.testing.assert_close(mlp(inputs), mlp.down.bias.expand_as(inputs))
