import math
from types import SimpleNamespace

import pytest
import torch

from graphmech.measurements import fidelity as fidelity_module
from graphmech.measurements.fidelity import Reconstruction, fidelity
from graphmech.models.reasoner import Reasoner
from graphmech.models.transcoder import Neurons
from tests.support import random_transcoder, setup_of, tiny_model


def test_reconstruction_by_hand_and_variance_is_about_the_mean():
    target = torch.tensor([[[101.0], [103.0]], [[0.0], [4.0]]])
    predicted = torch.tensor([[[102.0], [102.0]], [[1.0], [4.0]]])
    activations = torch.tensor([[[1.0, 0, 2], [3, 0, 0]], [[0, 0, 0], [0, 0, 1]]])
    tally = Reconstruction(2, 3, 1)
    for token in range(2):
        tally.update(*(part[:, token, None] for part in (target, predicted, activations)))
    found = tally.compute()
    assert [found[f"fvu{suffix}"] for suffix in ("/layer_1", "/layer_2", "")] == [1, 1 / 8, 9 / 16]
    assert (found["l0"], found["dead/layer_1"], found["dead/layer_2"]) == (1, 1, 2)


def test_two_right_tokens_agree():
    real, replaced = torch.tensor([[0.75, 0.25]] * 2).log(), torch.tensor([[0.25, 0.75]] * 2).log()
    model = SimpleNamespace(unembed=lambda states: states, hidden=lambda *_, **__: replaced)
    task = SimpleNamespace(right_tokens=lambda example: [(0, 1), (0,)])
    batch = SimpleNamespace(examples=[None], tokens=None, hidden=real, predicts_answer=slice(None))
    found = fidelity_module._agreement_and_kl(Reasoner(model, task), batch, None)
    assert found.mean(0).tolist() == pytest.approx([0.5, 0.5 * math.log(3)])


@pytest.fixture(scope="module")
def ragged():
    """Examples of many lengths, so that batches are padded."""
    setup = setup_of("task=attributed")
    return setup.task, tiny_model(setup.task), setup.source.examples("test", 12)


def test_figures_do_not_depend_on_batching(ragged, monkeypatch):
    task, model, examples = ragged
    transcoder = random_transcoder(model, cross_layer=True)
    together = fidelity(Reasoner(model, task), transcoder, examples, 12)
    monkeypatch.setattr(fidelity_module, "_ACTIVATION_BUDGET", 1)
    assert fidelity(Reasoner(model, task), transcoder, examples, 12) == pytest.approx(
        together, rel=1e-4
    )
    assert [Reasoner(model, task).with_answers([one])[0] for one in examples] == Reasoner(
        model, task
    ).with_answers(examples)
    score = Reasoner(model, task).likelihoods
    torch.testing.assert_close(list(score(examples)), [next(score([one])) for one in examples])


def test_the_mlps_themselves_are_perfect_and_their_means_are_not(ragged):
    task, model, examples = ragged
    found = fidelity(Reasoner(model, task), Neurons(model), examples, 12)
    assert found["transcoder/fvu"] < 1e-10 and found["transcoder/kl"] < 1e-10
    assert found["transcoder/top1_agreement"] == 1 > found["transcoder/top1_agreement_control"]
