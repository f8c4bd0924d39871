import pytest
import torch

from graphmech import GraphmechError
from graphmech.models.transcoder import Neurons
from graphmech.tracing import attribution as attribution_module
from graphmech.tracing import sources as sources_module
from graphmech.tracing.attribution import Logit, attribute
from graphmech.tracing.graph import Kind
from graphmech.tracing.pruning import graph_scores, prune
from tests.support import hand_graph


def reference_order(graph):
    kinds = (Kind.FEATURE, Kind.ERROR, Kind.EMBEDDING, Kind.LOGIT)
    return torch.cat([graph.nodes.where(kind) for kind in kinds])


def pre_activations(attribution, normed, logits):
    """Of every feature and logit node, from one pass of the model."""
    nodes, model = attribution.graph.nodes, attribution.frozen.model
    inputs = torch.cat([normed[block.ln2] for block in model.blocks])
    pre, values = attribution.sources.transcoder.pre_activations(inputs), torch.zeros(len(nodes))
    for row in range(len(nodes)):
        kind, layer, position, index, _ = nodes[row]
        if kind == Kind.FEATURE:
            values[row] = pre[layer, position, index]
        elif kind == Kind.LOGIT:
            values[row] = logits[0, position, index] - logits[0, position].mean()
    return values


@pytest.mark.parametrize("paths", [0, 0.3, 1000])
@pytest.mark.parametrize("chunk_floats", [1, 2**19])
def test_features_and_edges_equal_the_reference(reference, chunk_floats, paths, monkeypatch):
    monkeypatch.setattr("graphmech.tracing.carrying._MAX_PATHS_PER_DIMENSION", paths)
    monkeypatch.setattr(sources_module, "_CPU_CHUNK_FLOATS", chunk_floats)
    graph, expected = reference.attribute().graph, reference.tensors
    nodes, order = graph.nodes, reference_order(graph)
    features, logits = nodes.where(Kind.FEATURE), nodes.where(Kind.LOGIT)
    table = torch.stack([nodes.layer, nodes.position, nodes.feature], 1)
    assert torch.equal(table[features], expected["expected.features"])
    assert torch.equal(nodes.feature[logits], expected["expected.logit_tokens"])
    torch.testing.assert_close(nodes.activation[features], expected["expected.activations"])
    torch.testing.assert_close(nodes.activation[logits], expected["expected.logit_probs"])
    difference = graph.adjacency()[order][:, order] - expected["expected.adjacency"]
    assert difference.abs().max() < 1e-5 * expected["expected.adjacency"].abs().max()


def test_pruning_and_scores_equal_the_reference(reference):
    graph, expected = reference.attribute().graph, reference.tensors
    order, pruned = reference_order(graph), prune(graph, 0.8, 0.98)
    edge_mask = torch.zeros(len(order), len(order), dtype=torch.bool)
    edge_mask[pruned.targets, pruned.sources] = True
    assert torch.equal(pruned.node_mask[order], expected["expected.node_mask"])
    assert torch.equal(edge_mask[order][:, order], expected["expected.edge_mask"])
    assert torch.equal(pruned.weights, graph.adjacency()[pruned.targets, pruned.sources])
    assert graph_scores(graph) == pytest.approx(expected["expected.scores"].tolist(), rel=1e-5)


@pytest.mark.parametrize(("neurons", "cap"), [(False, None), (False, 20), (True, None), (True, 50)])
def test_edges_and_biases_sum_to_each_pre_activation(reference, neurons, cap):
    model, tokens = reference.model, reference.tensors["tokens"][None]
    transcoder = Neurons(model) if neurons else reference.transcoder
    attribution = attribute(model, transcoder, reference.tokens, max_features=cap)
    normed = {}
    for block in model.blocks:
        block.ln2.register_forward_hook(lambda norm, _, output: normed.update({norm: output}))
    real = pre_activations(attribution, normed, model(tokens))
    graph = attribution.graph
    for target in torch.cat([block.targets for block in graph.inputs]).tolist():
        total = graph.incoming(target).sum() + attribution.bias(target)
        assert abs(total - real[target]) < 2e-5
    assert cap is None or len(graph.nodes.where(Kind.FEATURE)) == cap


def test_doubling_a_source_moves_its_targets_as_the_edges_say(reference):
    attribution = reference.attribute()
    frozen, graph = attribution.frozen, attribution.graph
    decoder, adjacency = reference.tensors["transcoder.W_dec"], graph.adjacency()
    predicted = reference.transcoder.decode(reference.transcoder.encode(frozen.mlp_inputs))

    def run(embeddings, outputs):
        replay = frozen.replay(lambda layer, _: outputs[layer], embeddings)
        return pre_activations(attribution, replay.normed, replay.logits)

    before = run(frozen.embeddings, frozen.mlp_outputs)
    for source in (graph.nodes.kind != Kind.LOGIT).nonzero()[:, 0].tolist():
        kind, layer, position, index, activation = graph.nodes[source]
        embeddings, outputs = frozen.embeddings.clone(), frozen.mlp_outputs.clone()
        if kind == Kind.EMBEDDING:
            embeddings[position] *= 2
        elif kind == Kind.FEATURE:
            outputs[:, position] += activation * decoder[layer, :, index]
        elif position:
            outputs[layer, position] += outputs[layer, position] - predicted[layer, position]
        torch.testing.assert_close(
            run(embeddings, outputs) - before, adjacency[:, source], atol=2e-5, rtol=1e-4
        )


def test_influence_is_the_power_series(reference):
    graph = reference.attribute().graph
    shares = graph.adjacency().abs()
    shares /= shares.sum(1, keepdim=True).clamp(min=1e-10)
    identity = torch.eye(len(shares))
    series = torch.linalg.inv(identity - shares)
    torch.testing.assert_close(graph.influence, graph.logit_weights @ (series - identity))
    reach = series[:, graph.nodes.where(Kind.EMBEDDING)]
    features = graph.nodes.where(Kind.FEATURE)
    torch.testing.assert_close(
        graph.token_sources()[features], (reach / reach.sum(1, keepdim=True))[features]
    )


def test_an_earlier_logit_has_the_graph_of_the_shorter_prompt(reference):
    both = reference.attribute(logits=[Logit(4, 3), Logit(7, 2)]).graph
    alone = attribute(
        reference.model, reference.transcoder, reference.tokens[:5], [Logit(4, 3)]
    ).graph
    early = both.subgraph((both.nodes.position <= 4).nonzero()[:, 0])
    torch.testing.assert_close(early.adjacency(), alone.adjacency())


def test_partial_expansion_keeps_exact_edges_for_the_features_it_expands(reference):
    exact, partial = reference.attribute().graph, reference.attribute(expand=0.8).graph
    expanded = torch.cat([block.targets for block in partial.inputs])
    assert len(expanded) < sum(len(block.targets) for block in exact.inputs) / 2
    torch.testing.assert_close(partial.adjacency()[expanded], exact.adjacency()[expanded])
    torch.testing.assert_close(
        reference.attribute(expand=1 - 1e-7).graph.influence, exact.influence
    )


def test_the_cap_keeps_features_that_matter(reference):
    exact, capped = reference.attribute().graph, reference.attribute(max_features=20)
    strongest = max(
        exact.nodes.where(Kind.FEATURE).tolist(), key=lambda node: exact.influence[node]
    )
    assert exact.nodes[strongest] in [
        capped.graph.nodes[node] for node in range(len(capped.graph.nodes))
    ]
    assert capped.capped == len(reference.tensors["expected.features"]) - 20


def test_a_trace_too_large_is_refused_by_the_name_of_its_setting(reference, monkeypatch):
    monkeypatch.setattr(attribution_module, "MAX_TRACE_BYTES", 10_000)
    with pytest.raises(GraphmechError, match=r"trace\.max_features"):
        reference.attribute()
    with pytest.raises(GraphmechError, match="limit is 1,024"):
        attribute(reference.model, reference.transcoder, [3] * 1025)


def test_tracing_stays_in_float32_under_autocast(reference):
    with torch.autocast("cpu", torch.bfloat16):
        inside = reference.attribute().graph.adjacency()
    assert torch.equal(inside, reference.attribute().graph.adjacency())


def test_scores_by_hand():
    others = [(Kind.FEATURE, 0, 1), (Kind.ERROR, 0, 1), (Kind.LOGIT, 1, 1)]
    graph = hand_graph(2, 1, others, {(0, 2): 2, (2, 4): 2, (3, 4): -1, (1, 4): 1})
    assert graph.influence.tolist() == [0.5, 0.25, 0.5, 0.25, 0]
    assert graph_scores(graph) == pytest.approx((0.75, 1 - 0.25 / 2.5))
    without_feature = torch.tensor([True, True, False, True, True])
    assert graph_scores(graph, without_feature) == pytest.approx((0.25, 1 - 0.75 / 2))


@pytest.mark.parametrize("threshold", [0.0, 1.0])
def test_extreme_thresholds_keep_embeddings_and_logits(reference, threshold):
    graph = reference.attribute().graph
    mask = prune(graph, threshold, threshold).node_mask
    assert mask[graph.nodes.of_kind(Kind.EMBEDDING) | graph.nodes.of_kind(Kind.LOGIT)].all()
    assert threshold == 0 or torch.equal(mask[:-4], graph.influence[:-4] > 0)


@pytest.mark.parametrize("kind", [Kind.EMBEDDING, Kind.ERROR])
@pytest.mark.parametrize("method", ["bias", "read_direction"])
def test_a_node_without_inputs_has_no_bias_and_reads_nothing(reference, kind, method):
    attribution = reference.attribute()
    node = int(attribution.graph.nodes.where(kind)[0])
    with pytest.raises(GraphmechError, match=f"is an {kind.name.lower()}, which has no inputs"):
        getattr(attribution, method)(node)
