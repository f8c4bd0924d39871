"""Whole jobs of models with latent thoughts or pause tokens: what they train on, and what they refuse."""

import networkx as nx
import pytest
import torch

import graphmech
from graphmech import GraphmechError
from graphmech.training.losses import NextTokenLoss
from tests.support import (
    TINY_SEARCH,
    assert_resumes_exactly,
    setup_of,
    to_networkx,
)

BRIEF = (*TINY_SEARCH, "train.steps=12", "train.rows=1")
OWN_EMBEDDINGS = ("model.tied=false", "model.fixed_embeddings=false")
MEASURED = [word for word in TINY_SEARCH if word.startswith(("analysis", "logger", "callbacks"))]
PROMPT = "1 2 | 2 3 | 1 4 | 4 5 S 1 E 3 PATH"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    return graphmech.run_job(
        "experiment=search", *BRIEF, "model.layers=2", *OWN_EMBEDDINGS, f"out={out}"
    )


def test_each_thought_is_taught_the_nodes_at_its_distance_from_the_goal():
    setup = setup_of("experiment=search_latent")
    task = setup.task
    for example in setup.source.examples("test", 20):
        hints = NextTokenLoss(0, True, thought_hints=True)._thought_targets(task, example)
        away = nx.shortest_path_length(to_networkx(example.graph), target=example.query.nodes[1])
        assert len(hints) == setup.settings.model.thoughts
        for number, hint in enumerate(hints, start=1):
            expected = task.write_nodes(node for node in away if away[node] == number)
            assert set(hint) == set(expected)


def test_without_hints_a_thought_has_no_target():
    setup = setup_of("experiment=search_latent", "train.hints=false")
    [example] = setup.source.examples("test", 1)
    assert not any(NextTokenLoss(0, True)._thought_targets(setup.task, example))


def test_a_job_with_thoughts_resumes_exactly(tmp_path, monkeypatch):
    job = ("experiment=search_latent", *BRIEF, "model.thoughts=4")
    assert_resumes_exactly(job, 7, tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("added", "new_word"),
    [
        ("model.thoughts=3", "<THOUGHT>"),
        ("task.scratchpad=backward", "THEN"),
        ("model.loops=3", None),
    ],
)
def test_init_from_adds_a_way_to_search_and_keeps_what_was_learned(
    added, new_word, plain, tmp_path
):
    frozen = ("train.steps=1", "train.optimizer.lr=1e-12", "train.optimizer.muon_lr=1e-12")
    child = graphmech.run_job(
        f"init_from={plain.path}", added, *frozen, *MEASURED, f"out={tmp_path}"
    )
    old_words, new_words = plain.task.vocab.words, child.task.vocab.words
    assert set(new_words) - set(old_words) == {new_word} - {None}
    kept_rows = [new_words.index(word) for word in old_words]
    assert torch.allclose(child.model.embed.weight[kept_rows], plain.model.embed.weight)
    if new_word:
        embeddings = child.model.embed.weight
        likeness = torch.cosine_similarity(
            embeddings[kept_rows], embeddings[new_words.index(new_word)]
        )
        assert likeness.max() < 0.95
    blocks = zip(child.model.blocks.parameters(), plain.model.blocks.parameters(), strict=True)
    assert all(torch.allclose(new, old, atol=1e-8) for new, old in blocks)
    assert child.answer(PROMPT).text


def test_a_model_that_was_not_trained_with_thoughts_cannot_be_given_any(plain, tmp_path):
    with pytest.raises(GraphmechError, match="already trained"):
        graphmech.evaluate(plain, "model.thoughts=3", out=tmp_path / "out")


def test_the_control_with_pause_tokens_is_measured_and_can_be_traced(tmp_path):
    job = ("experiment=search_pause", *BRIEF, "model.layers=2", "model.thoughts=4")
    run = graphmech.run_job(*job, f"out={tmp_path}")
    assert run.metrics["thoughts/followed/examples"] > 0
    inputs = run.activations(PROMPT)["residual.0"]
    assert torch.equal(inputs[-1], inputs[-4])
    trace = run.trace(PROMPT, neurons=True, max_features=20)
    assert len(trace.graph.nodes) > 20
    last_token = len(inputs) - 1
    roles_at_last_pause = {
        box.role
        for box in trace.summary().boxes
        if any(trace.graph.nodes[node].position == last_token for node in box.nodes)
    }
    assert roles_at_last_pause - {"output", "errors"} == {"query"}


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("experiment=search_latent model.thoughts=-1", "model.thoughts"),
        ("experiment=search_latent model.thoughts=1000", "model.thoughts"),
        ("experiment=search_latent task.scratchpad=backward", "scratchpad"),
        ("experiment=search_latent train.compile=true", "not compiled"),
        ("experiment=search_latent transcoder.features=64", "not traced"),
        ("experiment=search_hinted model.thoughts=0", "need loops or thoughts"),
        ("experiment=search model.pause=true", "set model.thoughts"),
    ],
)
def test_what_cannot_work_is_refused_before_training(overrides, words, tmp_path):
    with pytest.raises(GraphmechError, match=words):
        graphmech.run_job(*overrides.split(), "train.steps=1", f"out={tmp_path / 'run'}")
    assert not list(tmp_path.rglob("*.*"))
