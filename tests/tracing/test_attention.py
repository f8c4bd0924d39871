from itertools import product

import pytest
import torch

from graphmech import GraphmechError
from graphmech.tracing.attention import AttentionExplainer, head_splits
from graphmech.tracing.graph import Kind


def test_terms_sum_to_every_score(reference):
    explainer = AttentionExplainer(reference.attribute())
    for layer, head, query in product(range(3), range(2), range(8)):
        row = [explainer.terms(layer, head, query, key) for key in range(query + 1)]
        sums = torch.stack([terms.matrix().sum() for terms in row])
        assert sums.tolist() == pytest.approx([terms.score for terms in row], abs=2e-5)
        assert sums.softmax(0).tolist() == pytest.approx([terms.weight for terms in row], abs=1e-5)


def test_strongest_terms_are_the_largest_of_all(reference):
    explainer = AttentionExplainer(reference.attribute())
    for look in [(2, 1, 7, 3), (1, 0, 5, 5), (0, 0, 4, 0)]:
        terms = explainer.terms(*look)
        largest = terms.matrix().abs().flatten().topk(4).values.tolist()
        assert [abs(term.value) for term in terms.strongest(4)] == pytest.approx(largest, rel=1e-5)


@pytest.mark.parametrize("count", [0, -1])
def test_asking_for_no_terms_is_refused(reference, count):
    terms = AttentionExplainer(reference.attribute()).terms(2, 1, 7, 3)
    with pytest.raises(GraphmechError, match="use 1 or more"):
        terms.strongest(count)


def test_first_layer_terms_come_from_the_two_tokens_and_the_biases(reference):
    terms = AttentionExplainer(reference.attribute()).terms(0, 1, 6, 2).strongest(10)
    assert {term[:2] for term in terms} == {(6, 2), (6, None), (None, 2), (None, None)}


def test_heads_and_the_direct_path_sum_to_every_edge(reference):
    attribution = reference.attribute()
    nodes, adjacency = attribution.graph.nodes, attribution.graph.adjacency()
    for source in range(0, len(nodes) - 4, 3):
        above = (nodes.layer > nodes.layer[source]) & ~nodes.of_kind(Kind.ERROR)
        targets = above.nonzero()[:, 0].tolist()
        totals = [
            float(s.direct + s.by_head.sum()) for s in head_splits(attribution, source, targets)
        ]
        assert totals == pytest.approx(adjacency[targets, source].tolist(), abs=1e-5)


def test_a_silenced_head_carries_nothing(reference):
    reference.model.block(1).out.weight[:, 8:] = 0
    attribution = reference.attribute()
    by_head = head_splits(attribution, 2, [len(attribution.graph.nodes) - 1])[0].by_head
    assert (by_head != 0).tolist() == [[True, True], [True, False], [True, True]]


@pytest.mark.parametrize("look", [(3, 0, 1, 0), (0, 2, 1, 0), (0, 0, 1, 2), (0, 0, 8, 0)])
def test_impossible_looks_are_refused(reference, look):
    with pytest.raises(GraphmechError):
        AttentionExplainer(reference.attribute()).terms(*look)
