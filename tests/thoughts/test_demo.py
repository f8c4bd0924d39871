"""The model with latent thoughts that ships: what the report says of it, and the instruments on it."""

import random
from itertools import pairwise
from statistics import fmean

import networkx as nx
import pytest
import torch

import graphmech
from graphmech import GraphmechError, Subject
from graphmech.measurements.accuracy import thoughts
from graphmech.measurements.frontier import Frontier
from graphmech.models.gpt import new_gpt
from tests.rules.by_hand import assert_every_way_says_the_same
from tests.support import ROOT, command_here, to_networkx

WIDE = "1 2 | 2 3 | 3 4 | 9 3 | 8 9 | 1 5 | 5 6 | 6 7 | 10 6 | 11 10 S 1 E 4 PATH 1"


@pytest.fixture(scope="module")
def run():
    return graphmech.load_demo("latent")


def two_arms(rng, length=6):
    """Returns the edges as text, and both arms."""
    start, *nodes = rng.sample(range(28), 1 + 2 * length)
    arms = [start, *nodes[:length]], [start, *nodes[length:]]
    edges = rng.sample([edge for arm in arms for edge in pairwise(arm)], 2 * length)
    return " | ".join(f"{u} {v}" for u, v in edges), arms


def top(prediction):
    return int(next(iter(prediction)))


def test_its_program_loops_over_its_thoughts_and_says_what_networkx_does(run, tmp_path):
    program, task = run.program(), run.task
    assert program.confirmed and run.metrics["program/backward_steps"] > 1
    assert "for thought in range(1, thoughts + 1):" in str(program)
    readme = " ".join((ROOT / "README.md").read_text("utf-8").replace("#", "").split())
    assert all(rule.sentence in readme for rule in program.rules)
    examples = run.setup.source.examples("test", 30)
    for example in examples:
        graph, (start, goal) = to_networkx(example.graph), example.query.nodes
        said = program.say(task.vocab.decode(example.prompt + example.answer[:1]))
        assert said and all(nx.has_path(graph, int(node), goal) for node in said)
        assert all(graph.has_edge(start, int(node)) for node in said)
    assert_every_way_says_the_same(program.language, task, examples[:2], tmp_path)


def test_the_verdict_says_that_the_answer_follows_a_thought_and_it_does(run):
    [verdict] = thoughts.verdicts(thoughts.measure(Subject(run.setup, run.model, None, "test", 60)))
    assert verdict.answer == "Its answer follows its thoughts."
    rng, turned = random.Random(0), []
    for _ in range(20):
        edges, arms = two_arms(rng)
        own, other = (f"{edges} S {arm[0]} E {arm[-1]} PATH {arm[0]}" for arm in arms)
        third = run.roles(own).index("thought@3")
        theirs = run.activations(other)["residual.0"][third]
        planted = {
            "residual.0": lambda old, at=third, new=theirs: old.index_put((torch.tensor(at),), new)
        }
        turned.append(top(run.predict(own, replace=planted)) == arms[1][1])
    assert fmean(turned) >= 0.8


def test_an_untrained_model_is_not_said_to_use_its_thoughts_or_to_hold_a_frontier(run, monkeypatch):
    monkeypatch.setattr("graphmech.measurements.frontier.reading.FITTING_EXAMPLES", 60)
    monkeypatch.setattr("graphmech.measurements.frontier.transplants._CASES_PER_WIDTH", 10)
    untrained = new_gpt(run.settings.model, len(run.task.vocab), 0).requires_grad_(False)
    for model, holds in ((run.model, True), (untrained, False)):
        subject = Subject(run.setup, model, None, "test", 40)
        [verdict] = Frontier().verdicts(Frontier().take(subject).figures)
        assert (verdict.answer == "A thought can hold several nodes at once.") == holds
    [verdict] = thoughts.verdicts(thoughts.measure(subject))
    assert verdict.answer == "It is not shown to use its thoughts."


def test_a_thought_that_is_read_out_names_both_nodes_of_its_frontier(run):
    logits = run.activations(WIDE)["logits"]
    forms_the_second = run.roles(WIDE).index("thought@2") - 1
    likeliest = logits[forms_the_second].topk(2).indices.tolist()
    assert {run.task.vocab.words[token] for token in likeliest} == {"2", "9"}


def test_evaluate_changes_the_number_of_thoughts(run, tmp_path):
    small = ("analysis.examples=40", "analysis.pictures=false")
    fewer = graphmech.evaluate(run, "model.thoughts=2", *small, out=tmp_path)
    assert fewer.roles(WIDE)[-3:] == ["thought@1", "thought@2", "answer"]
    assert fewer.metrics["accuracy/task"] < 0.75 < 0.9 < run.metrics["accuracy/task"]


def test_patching_one_thought_carries_an_edit_to_the_answer(run):
    rng, pairs = random.Random(0), []
    for _ in range(8):
        edges, arms = two_arms(rng)
        pairs.append([f"{edges} S {arm[0]} E {arm[-1]} PATH {arm[0]}" for arm in arms])
    assert run.patch(pairs, "residual.0", at="thought@1").mean > 0.8
    assert abs(run.patch(pairs, "residual.0", at="thought@10").mean) < 0.2


def test_tracing_and_export_refuse_by_name(run, tmp_path):
    with pytest.raises(GraphmechError, match="latent thoughts"):
        run.trace(WIDE)
    with pytest.raises(GraphmechError, match=r"model\.thoughts"):
        graphmech.export_run(run, tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_the_explorer_steps_through_the_thoughts(run, page, tmp_path):
    command_here("trace", run.path, WIDE, "--out", tmp_path)
    page.goto((tmp_path / "trace.html").as_uri())
    page.click("[data-view=rounds]")
    assert "Thought 1 holds 3." in page.inner_text("#round-holds")
    page.keyboard.press("ArrowRight")
    for marked in ("held", "true"):
        nodes = page.locator(f"#graph .vertex.{marked}")
        assert set(nodes.evaluate_all("all => all.map(one => one.dataset.vertex)")) == {"2", "9"}
    page.click("[data-view=trace]")
    assert "There is no trace" in page.inner_text("#trace-view")
