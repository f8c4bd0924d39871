import pytest
import torch

from graphmech import Feature, GraphmechError
from graphmech.models.transcoder import Neurons
from graphmech.tracing.attribution import Logit, _total_effects, attribute
from graphmech.tracing.graph import Kind
from graphmech.tracing.interventions import feature_at, intervene, predicted_effects
from tests.support import hand_graph


@pytest.fixture
def traced(reference):
    attribution = reference.attribute()
    features = attribution.graph.nodes.where(Kind.FEATURE)
    node = int(features[attribution.graph.nodes.layer[features] == 0][-1])

    def run(*trials, freeze=False):
        return intervene(attribution.frozen, reference.transcoder, trials, freeze)

    return run, feature_at(attribution.graph, node), attribution.graph.nodes[node].activation


@pytest.mark.parametrize("freeze", [False, True])
def test_no_change_is_the_real_model(reference, traced, freeze):
    run, feature, activation = traced
    logits = run([], [feature.scale(1)], [feature.set(activation)], freeze=freeze)
    torch.testing.assert_close(logits, reference.tensors["expected.logits"][-1].expand(3, -1))


def test_an_edit_equals_adding_the_decoder_to_the_real_mlps(reference, traced):
    run, feature, activation = traced
    free, frozen = run([feature.set(5.0)])[0], run([feature.set(5.0)], freeze=True)[0]
    shift = torch.zeros(3, 8, 16)
    shift[:, feature.position] = (5 - activation) * reference.tensors["transcoder.W_dec"][
        0, :, feature.index
    ]
    for block, added in zip(reference.model.blocks, shift, strict=True):
        block.mlp.register_forward_hook(lambda _, __, output, added=added: output + added)
    torch.testing.assert_close(free, reference.model(reference.tensors["tokens"][None])[0, -1])
    assert (free - frozen).abs().max() > 1e-3


def test_edits_apply_in_order(traced):
    run, feature, activation = traced
    logits = run(
        [feature.set(2), feature.scale(3)],
        [feature.set(6)],
        [feature.scale(6 / activation)],
        [feature.zero()],
    )
    torch.testing.assert_close(logits[:2], logits[1:3])
    assert not torch.allclose(logits[0], logits[3])


@pytest.mark.parametrize(
    "edit",
    [
        Feature(3, 1, 0).zero(),
        Feature(0, 0, 0).zero(),
        Feature(0, 1, -1).zero(),
        Feature(0, 1, 0).set(float("nan")),
        Feature(0, 1, 0),
    ],
)
def test_bad_edits_are_refused(traced, edit):
    with pytest.raises(GraphmechError):
        traced[0]([edit])


def test_predicted_effects_follow_all_paths():
    others = [(Kind.FEATURE, 0, 0), (Kind.FEATURE, 1, 0), (Kind.LOGIT, 2, 0)]
    graph = hand_graph(1, 2, others, {(0, 1): 1, (1, 2): 0.5, (2, 3): 4, (1, 3): -1})
    graph.nodes.activation[2] = 2
    # Without node 1, node 2 falls from 2 to 1.5, which costs 1; the direct edge gives 1 back.
    assert predicted_effects(graph, torch.ones(4), 3, torch.tensor([1, 2])).tolist() == [0, -4]


def test_effects_through_gelu_neurons_are_the_frozen_models_own_gradients(reference):
    model, neurons = reference.model, Neurons(reference.model)
    traced = attribute(model, neurons, reference.tokens, [Logit(7, 3)])
    nodes, hidden = traced.graph.nodes, []

    def mlp(layer, normed):
        own = model.block(layer).mlp
        hidden.append(torch.nn.functional.gelu(own.up(normed)))
        return own.down(hidden[-1])

    embeddings = traced.frozen.embeddings.clone().requires_grad_()
    logits = traced.frozen.replay(mlp, embeddings).logits[0, -1]
    gradients = torch.autograd.grad(logits[3] - logits.mean(), hidden)
    effects = -(torch.cat(gradients) * torch.cat(hidden)).detach()
    features, [logit] = nodes.where(Kind.FEATURE), nodes.where(Kind.LOGIT).tolist()
    torch.testing.assert_close(
        predicted_effects(traced.graph, traced.slopes(), logit, features),
        effects[nodes.layer[features], nodes.position[features], nodes.feature[features]],
        atol=1e-4,
        rtol=1e-3,
    )
    ranked = _total_effects(traced.frozen, neurons, torch.cat(hidden).detach(), [Logit(7, 3)])
    torch.testing.assert_close(
        ranked, effects.abs() * logits.detach().softmax(0)[3], atol=1e-5, rtol=1e-3
    )


@pytest.mark.parametrize("kind", [Kind.EMBEDDING, Kind.ERROR, Kind.LOGIT])
def test_only_a_feature_node_stands_for_a_feature(reference, kind):
    graph = reference.attribute().graph
    with pytest.raises(GraphmechError, match=f"{kind.name.lower()}; pick a feature node"):
        feature_at(graph, int(graph.nodes.where(kind)[0]))
