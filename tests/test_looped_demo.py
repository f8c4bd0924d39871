"""The looped model that ships: its rules say what it does, and the instruments hold on it."""

from copy import copy

import networkx as nx
import pytest
import torch

import graphmech
from graphmech import GraphmechError
from graphmech.models import Reasoner
from tests.rules.by_hand import assert_every_way_says_the_same
from tests.support import to_networkx


@pytest.fixture(scope="module")
def run():
    return graphmech.load_demo("looped")


@pytest.fixture(scope="module")
def prompt(run):
    """At the first choice of a short example."""
    example = min(run.setup.source.examples("test", 20), key=lambda one: abs(len(one.answer) - 5))
    return run.task.vocab.decode(example.prompt + example.answer[:1])


def test_its_rules_hold_one_loop_and_say_what_networkx_does(run):
    program, task = run.program(), run.task
    assert [rule.repeats > 1 for rule in program.rules].count(True) == 1
    for example in run.setup.source.examples("test", 30):
        paths = nx.all_shortest_paths(to_networkx(example.graph), *example.query.nodes)
        said = program.say(task.vocab.decode(example.prompt + example.answer[:1]))
        assert said == {task.node_text(path[1]) for path in paths}


def test_a_distance_takes_the_loops_that_the_rules_say(run):
    task, walk = run.task, run.program().rules[0]
    late = walk.heads[0].layer - 1  # the loops before the walk's first
    examples = [e for e in run.setup.source.examples("test", 400) if task.difficulty(e) == 6]
    prompts = [one.prompt + one.answer[:1] for one in examples]

    def right_with(loops):
        model = copy(run.model)
        model.settings = model.settings.model_copy(update={"loops": loops})
        top = Reasoner(model, task).top_tokens(prompts)
        both = zip(prompts, examples, strict=True)
        return sum(top[prompt] in task.right_tokens(one)[1] for prompt, one in both) / len(prompts)

    # The right first step is five edges from the goal. It takes up to two more loops to say it.
    assert right_with(5 + late - 1) < 0.7 and right_with(5 + late + 2) > 0.85


def test_program_py_walks_as_the_program_does(run, tmp_path):
    examples = run.setup.source.examples("test", 2)
    assert_every_way_says_the_same(run.program().language, run.task, examples, tmp_path)


def test_it_stops_at_a_goal_that_lies_on_a_cycle_as_the_model_does(run):
    prompt = "1 2 | 2 3 | 3 4 | 4 2 | 1 5 | 5 6 S 1 E 3 PATH 1 2 3"
    assert run.program().say(prompt) == {"<END>"} == {next(iter(run.predict(prompt)))}


def test_it_is_confirmed_only_for_a_thin_frontier(run):
    program = run.program()
    assert program.confirmed and "the frontier has at most one node" in program.scope
    # The model leaves a full search here, by an edge that is not there.
    prompt = "25 5 | 12 5 | 15 16 | 16 25 | 21 15 S 21 E 5 PATH 21"
    assert program.say(prompt) == {"15"} and next(iter(run.predict(prompt))) == "5"


def test_a_trace_sums_to_its_logit(run, prompt):
    trace = run.trace(prompt, neurons=True, max_features=200)
    node, logits = len(trace.graph.nodes) - 1, trace.attribution.frozen.logits[-1]
    real = logits[trace.graph.nodes[node].feature] - logits.mean()
    total = trace.graph.incoming(node).sum() + trace.attribution.bias(node)
    assert total.item() == pytest.approx(real.item(), abs=0.01)


def test_an_mlps_neurons_share_out_its_score(run, prompt):
    circuit = run.explain(prompt).circuit(32)
    site = next(site for site in circuit.sites if site.head is None and site.layer)
    split = circuit.features(site)
    assert torch.tensor([one.score for one in split.features]).sum().item() == pytest.approx(
        site.score, rel=0.01
    )
    assert abs(split.error) < 0.01 * abs(site.score)


def test_what_cannot_be_done_says_why(run, tmp_path):
    with pytest.raises(GraphmechError, match="stream_norm=false"):
        graphmech.export_run(run, tmp_path / "out")
    with pytest.raises(GraphmechError, match="use default, looped or latent"):
        graphmech.write_demo(tmp_path / "out", "loop")
    assert not list(tmp_path.iterdir())
