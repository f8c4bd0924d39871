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


def test_the_explorer_sets_each_loop_beside_the_program_and_opens_where_it_mends(run, page):
    edges = "16 13 | 8 14 | 10 7 | 13 19 | 7 0 | 14 24 | 2 10 | 19 9 | 24 18 | 27 2 | 0 12 | 16 27 | 9 14"
    prompt = f"{edges} S 16 E 18 PATH 16"
    step = run.next_token(prompt)
    page.set_content(graphmech.explore(step).html)
    rows = [row.split("\t") for row in page.locator("#loops tr").all_inner_texts()[1:]]
    assert [row[0].strip() for row in rows] == [f"Loop {loop}" for loop in range(2, 9)]
    assert "for loop in range(2, 9):" in page.inner_text("#code")
    _, *frontiers = nx.bfs_layers(to_networkx(step.example.graph).reverse(), 18)
    assert [row[1] for row in rows[:-1]] == [", ".join(map(str, sorted(f))) for f in frontiers]

    # In loop k, the walking head is the first of Python's layer k. The model loses the way in loop 5.
    for loop, row in enumerate(rows, start=2):
        by_edge = step.patterns[loop, 0, -1, 1:40].view(13, 3).sum(1)
        source, _ = step.example.graph.edges[int(by_edge.argmax())]
        assert row[2].startswith(f"{source} (")
    assert [row[2].split()[0] in row[1].split(", ") for row in rows[:4]] == [True] * 3 + [False]
    assert "Steering rule 1 in loop 5 mends this step" in page.inner_text("#mending")
    assert page.inner_text("#loops [aria-pressed=true]") == "Loop 5"

    def at_19_9(pattern):
        pattern[-1] = torch.eye(len(pattern))[2 + 3 * 7]
        return pattern

    assert next(iter(step.prediction)) == "27"
    assert next(iter(run.predict(prompt, replace={"pattern.5.0": at_19_9}))) == "13"

    page.click("[data-view=rounds]")
    page.click("#round-buttons >> text=Loop 4")
    assert "The program's frontier then holds 8, 9." in page.inner_text("#round-holds")
    for picture in ("#circuit", "#map"):
        names = page.locator(f"{picture} .loop text").all_text_contents()
        assert names == [f"loop {loop}" for loop in range(1, 11)]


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
