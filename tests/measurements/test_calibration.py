"""Each instrument on a case whose answer is known."""

import random
from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import numpy
import pytest
import torch

from graphmech.config.settings import ModelSettings
from graphmech.measurements.accuracy.grades import accuracies, from_memory
from graphmech.measurements.cards import feature_cards
from graphmech.measurements.circuits import ablation_tests
from graphmech.measurements.memorization import (
    measure_memorization,
    neighbour_scores,
    neighbour_table,
    node_lens,
)
from graphmech.measurements.merging.merges import MergingTally, find_merges
from graphmech.measurements.reliance import (
    context_reliance,
    contradicting,
    relabelled,
    reliance_figures,
)
from graphmech.models.gpt import new_gpt
from graphmech.models.reasoner import Reasoner
from graphmech.models.transcoder import Neurons, Transcoder
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.path import PathTask
from graphmech.tracing.attribution import attribute
from graphmech.tracing.graph import Kind
from tests.support import hand_graph, setup_of, tiny_model, world_of


@pytest.fixture(scope="module")
def setup():
    return setup_of("graph.density=0.4", "data.edge_drop=0.3")


def answered(task, prompt, answer):
    return replace(parse_prompt(task, prompt), answer=task.vocab.encode(answer))


def believer(task, belief):
    """A model that gives a step probability 1 if it believes in its edge, and 0 otherwise."""

    def score(examples):
        steps = [[edge in belief(one) for edge in pairwise(task.path_of(one))] for one in examples]
        return [torch.tensor([True, *known, True]).float() for known in steps]

    return SimpleNamespace(task=task, likelihoods=score)


@pytest.mark.parametrize(("kind", "expected"), [("reader", 1), ("memorizer", 0), ("fragile", 0)])
def test_context_reliance(setup, kind, expected):
    task = setup.task
    beliefs = {
        "reader": lambda one: one.graph.index,
        "memorizer": lambda one: task.world.graph.index,
        # It fails whenever any edge is missing, which is no sign of reading the right one.
        "fragile": lambda one: task.world.graph.index if len(one.graph.edges) == 25 else (),
    }
    examples = [one for one in setup.source.examples("test", 60) if len(one.graph.edges) == 25]
    figures = reliance_figures(context_reliance(believer(task, beliefs[kind]), examples))
    assert figures["causal/context_reliance"] == expected
    assert figures["causal/unrelated_edge_loss"] == (kind == "fragile")
    assert figures["causal/predictions"] == sum(map(task.difficulty, examples))


def test_altered_prompts_pass_a_reader_and_fail_a_memorizer(setup):
    task, rng = setup.task, random.Random(0)
    examples = setup.source.examples("test", 60)

    def accuracy(prompts, belief):
        answers = [replace(one, answer=task.solve(belief(one), one.query, rng)) for one in prompts]
        return sum(task.grade(one)["shortest"] for one in answers) / len(prompts)

    def reader(one):
        return one.graph

    def memorizer(one):
        """It accepts only the listed edges that it remembers."""
        known = [edge for edge in one.graph.edges if edge in task.world.graph.index]
        return replace(one.graph, edges=tuple(known))

    planted = [contradicting(task, one, rng) for one in examples]
    renamed = [relabelled(task, one, rng) for one in examples]
    assert (
        accuracy(examples, memorizer) == accuracy(planted, reader) == accuracy(renamed, reader) == 1
    )
    assert accuracy(planted, memorizer) == 0
    assert accuracy(renamed, memorizer) < 0.5


def test_nothing_contradicts_a_complete_world():
    setup = setup_of("graph.density=1")
    assert contradicting(setup.task, setup.source.examples("test", 1)[0], random.Random(0)) is None


def test_accuracy_by_hand():
    task = PathTask(world_of([(0, 1), (1, 2), (2, 3), (1, 3), (0, 3)]))
    prompt = "0 1 | 1 2 | 2 3 | 1 3 S 0 E 3"
    answers = ["0 1 3 <END>", "0 1 2 3 <END>", "0 3 <END>", "0 2 3 <END>"]
    given = [answered(task, prompt, text) for text in answers]
    unprompted = [answered(task, "S 0 E 3", "0 3 <END>"), answered(task, "S 0 E 2", "0 2 <END>")]
    model = SimpleNamespace(task=task, with_answers=lambda prompts: unprompted)
    expected = {
        "task": 0.5,
        "local": 0.5,
        "exist": 0.75,
        "shortest": 0.25,
        "global": 0.5,
        "global_chance": 0.5,
    }
    expected |= {"longest_path": 3, "examples": 4, "task/hops_2": 0.5, "examples/hops_2": 4}
    expected["shortest/hops_2"] = 0.25
    assert accuracies(task, given) | from_memory(model, [], given) == expected


def test_merging_on_a_graph_with_known_merges(setup):
    # Positions: edge 0 is 1-3, edge 1 is 4-6, edge 2 is 7-9 and edge 3 is 10-12, whose separator is S.
    example = answered(setup.task, "0 1 | 1 2 | 0 3 | 4 5 S 0 E 2", "0 1 2 <END>")
    features = [(0, 2), (0, 8), (0, 11), (1, 6), (1, 16)]
    first, other, lopsided, second, late, logit = range(18, 24)
    edges = {
        (1, first): 1,
        (2, first): -1,
        (7, other): 1,
        (8, other): 1,
        (10, lopsided): 1,
        (11, lopsided): 19,
    }
    edges |= {(4, second): 1, (5, second): 3, (10, late): 1, (11, late): 1}
    edges |= {
        (first, logit): 8,
        (other, logit): 1,
        (lopsided, logit): 4,
        (second, logit): 2,
        (late, logit): 1,
    }
    graph = hand_graph(
        18, 2, [*((Kind.FEATURE, *at) for at in features), (Kind.LOGIT, 2, 17)], edges
    )
    # Influence in 32nds: first 8, three nodes of about 4 each, then 4.3; second 2, 1.5, other 1.
    tally = MergingTally(2)
    tally.update(
        example,
        find_merges(setup.task, example, graph),
        graph.influence,
        setup.task.evidence(example)[1],
    )
    curve = {
        row["rho"]: (row["se"], row["precision"], row["chance"])
        for row in tally.curve()
        if row["steps"] == "first"
    }
    assert curve[0.1] == curve[0.7] == (0.5, 1, 0.25)
    assert curve[0.8] == (1, 1, 0.5)
    assert curve[0.9] == pytest.approx((1, 2 / 3, 0.75))
    assert [row["share"] for row in tally.layer_table() if row["rho"] == 0.8] == [0.5, 0.5]
    assert [(row["evidence"], row["other"]) for row in tally.unpruned_table()] == [
        (0.5, 0.5),
        (0.5, 0),
    ]
    assert tally.compute()["merging/se"] == 1
    assert tally.compute()["merging/se/forced"] is None


def test_attribute_merging_tells_start_end_and_edge_apart():
    task = setup_of("task=attributed").task
    example = answered(task, "1A 2B | 2B 3C S 1A E 3C", "1 A 2 B 3 C <END>")
    others = [(Kind.FEATURE, 0, 2), (Kind.FEATURE, 1, 4), (Kind.FEATURE, 2, 5), (Kind.LOGIT, 3, 18)]
    edges = {(1, 19): 1, (2, 19): 1, (3, 20): 1, (4, 20): 1, (19, 21): 1, (20, 21): 1, (21, 22): 1}
    graph, tally = hand_graph(19, 3, others, edges), MergingTally(3)
    tally.update(
        example, find_merges(task, example, graph), graph.influence, task.evidence(example)[2]
    )
    rows = [row for row in tally.layer_table() if row["rho"] == 0.9]
    assert [
        [row[part] for part in ("start", "end", "edge", "nodes_included", "all_nodes")]
        for row in rows
    ] == [
        [0.5, 0, 0, 1, 0],
        [0, 0.5, 0, 1, 0],
        [0.5, 0.5, 0.5, 2, 0],
    ]


def test_neighbour_scores_by_hand():
    probabilities = torch.tensor([[0.5, 0.3, 0.16, 0.03, 0.01]])
    scores = neighbour_scores(probabilities[0].numpy(), numpy.array([1, 0, 0, 1, 0], bool))
    assert scores == pytest.approx([1 / 3, 1 / 2, 4 / 6, 1 / 2, 2 / 5, 3 / 5])


def silent_model(task):
    """One-hot embeddings, and blocks that add nothing."""
    model = new_gpt(
        ModelSettings(d_model=16, layers=2, heads=2), len(task.vocab), 0
    ).requires_grad_(False)
    model.embed.weight.copy_(torch.eye(16))
    for linear in (
        model.unembed,
        *(one for block in model.blocks for one in (block.out, block.mlp.down)),
    ):
        linear.weight.zero_()
        linear.bias.zero_()
    return model


def test_a_pure_memorizer_scores_1_and_a_blank_model_chance(setup):
    task, probes = setup.task, list(range(10))
    model = silent_model(task)
    blank = measure_memorization(model, task, probes)[-1]
    assert blank["precision"] == pytest.approx(0.4) == blank["chance"]
    assert blank["auroc"] == 0.5
    for u, v in task.world.graph.edges:
        model.unembed.weight[task.layout.names[v][0], task.layout.names[u][0]] = 5
    model.ln_final.bias.fill_(15**-0.5)  # undoes the centring of a one-hot vector
    for row in measure_memorization(model, task, probes):
        assert [row[name] for name in ("precision", "recall", "auroc", "top_degree_recall")] == [
            1
        ] * 4
    rows = neighbour_table(model, Neurons(model), task, probes)
    assert len(rows) == 36
    assert all(
        row["first_layer"] == row["layer_1"] == row["layer_2"] == 0 < row["layer_0"] for row in rows
    )


def test_a_two_token_node_gets_the_product_of_its_probabilities():
    task = setup_of("task=attributed").task
    model = tiny_model(task).requires_grad_(False)
    texts = torch.tensor([(0, *task.layout.names[4], *name) for name in task.layout.names])
    joint = model(texts)[:, 2:4].softmax(-1).gather(2, texts[:, 3:, None]).prod(1)[:, 0]
    joint[4] = 0
    torch.testing.assert_close(node_lens(model, task, [7, 4])[-1, 1], joint / joint.sum())


def test_cards_label_planted_features(setup):
    task = setup.task
    transcoder = Transcoder(2, 3, 16).requires_grad_(False)
    transcoder.b_enc.fill_(-1)
    transcoder.W_enc[0, 0, task.vocab.label("4")] = 1
    transcoder.W_enc[1, 2, task.vocab.keyword("|")] = 1
    cards = feature_cards(
        Reasoner(silent_model(task), task), transcoder, setup.source.examples("val", 30)
    )
    assert (cards[0][0].label, cards[0][0].f1) == ("token 4", 1)
    assert (cards[1][2].label, cards[1][2].f1) == ("token |", 1)
    assert cards[0][0].chance_f1 == pytest.approx(
        2 * cards[0][0].rate / (1 + cards[0][0].rate), abs=0.03
    )
    assert [text.split()[-1] for _, text in cards[0][0].top] == ["4"] * 4
    assert cards[0][1] is None


def test_ablation_finds_the_one_neuron_that_decides(setup):
    model = silent_model(setup.task)
    mlp = model.block(0).mlp
    mlp.up.weight.zero_()
    mlp.up.weight[:, 7] = 1
    mlp.down.weight[15] = 1e-4 * torch.arange(64)
    mlp.down.weight[15, 0] = 5
    model.unembed.weight[9, 15] = 1
    figures, effects = ablation_tests(attribute(model, Neurons(model), [0, 7]), random.Random(0))
    assert figures["ablated_features"] == 1
    assert figures["selected_ablation/free"] > 0.25 > 100 * figures["random_ablation/free"]
    assert effects[0]["predicted"] < 0 and effects[0]["free"] < 0
