"""The figures that judge a program, on models and programs whose agreement is known."""

from dataclasses import replace

import networkx as nx
import pytest
import torch

from experiments.planted import PLANS, planted_model, planted_source
from graphmech import Subject
from graphmech.config.settings import ModelSettings
from graphmech.measurements.accuracy.look_ahead import look_ahead
from graphmech.measurements.program import Program
from graphmech.measurements.program.overlap import agreement, has_choice, program_says
from graphmech.measurements.program.swaps import pairs_to_swap, swap_tests
from graphmech.measurements.program.verdict import failed_tests
from graphmech.models.gpt import new_gpt
from graphmech.models.reasoner import Reasoner
from graphmech.patching.pairs import followed, query_pairs
from graphmech.programs.language import Head, Term
from graphmech.tasks.example import Choice
from tests.programs.by_hand import BACKWARD, FORWARD, SUCCESSORS, program
from tests.support import setup_of, to_networkx

SETUP = setup_of("analysis.program_examples=60", "analysis.pairs=30")
TASK, REFERENCES = SETUP.task, SETUP.source.examples("test", 400)
CHOICES = [choice for one in REFERENCES for choice in TASK.choices(one)]
CHOSEN = has_choice(TASK, REFERENCES, CHOICES)
HARD = CHOSEN & torch.tensor([one.edges_left > 2 for one in CHOICES])


@pytest.mark.parametrize("name", ["path", "reversed_path"])
def test_choices_are_those_of_networkx(name):
    setup = setup_of(f"task={name}")
    task = setup.task
    for example in setup.source.examples("test", 30):
        graph, path = to_networkx(example.graph), task.read_nodes(example.answer[:-1])
        graph = graph.reverse() if name == "reversed_path" else graph
        first, *steps, last = task.choices(example)
        assert not first.can_go_wrong and not last.can_go_wrong
        for here, step in zip(path, steps, strict=False):
            best = {one[1] for one in nx.all_shortest_paths(graph, here, path[-1])}
            assert step.right == set(task.write_nodes(best))
            assert step.offered == set(task.write_nodes(graph.succ[here]))
            assert step.edges_left == nx.shortest_path_length(graph, here, path[-1])


def test_look_ahead_by_hand():
    def steps(left, offered, right, wrong):
        choice = Choice(frozenset({0}), frozenset(range(offered)), left)
        return [(choice, 0)] * right + [(choice, 9)] * wrong

    found = steps(1, 2, 49, 1) + steps(2, 1, 0, 5) + steps(3, 4, 6, 2) + steps(4, 2, 2, 0)
    figures = look_ahead(*zip(*found, strict=True))
    assert {name.removeprefix("look_ahead/"): value for name, value in figures.items()} == {
        "reach": 1,
        "1": 0.98, "1/chance": 0.5, "1/steps": 50,
        "3": 0.75, "3/chance": 0.25, "3/steps": 8,
        "4": 1, "4/chance": 0.5, "4/steps": 2,
        "beyond": 0.8, "beyond/chance": 0.3, "beyond/steps": 10,
    }  # fmt: skip


def test_a_program_that_is_the_model_beats_the_solvers_and_predicts_its_errors():
    # It takes a listed edge, and picks among them by something that has no bearing on the path.
    code = program(SUCCESSORS, said="f")
    bias = (
        Term("any", ("f",), weight=60),
        Term("successors", ("g",), weight=5),
        Term("predecessors", ("token",), weight=9),
    )
    code = replace(code, outputs=(replace(code.outputs[1], terms=bias),))
    says = program_says(code, TASK, REFERENCES)
    found = agreement(code, TASK, REFERENCES, CHOICES, says, CHOSEN, HARD)
    hard = [one for one in CHOICES if one.can_go_wrong and one.edges_left > 2]
    assert found["program/hard_steps"] == len(hard) and found["program/tokens"] == len(CHOICES)
    assert found["program/overlap"] == found["program/hard_overlap"] == pytest.approx(1)
    assert found["program/hard_overlap/solver"] < 0.7
    assert found["program/error_auroc"] > found["program/error_auroc/short_solver"] + 0.1 > 0.6


def test_a_perfect_model_is_the_solver_and_has_no_errors_to_predict():
    says = torch.zeros(len(CHOICES), len(TASK.vocab))
    for row, choice in enumerate(CHOICES):
        says[row, list(choice.right)] = 1 / len(choice.right)
    found = agreement(FORWARD, TASK, REFERENCES, CHOICES, says, CHOSEN, HARD)
    hard = [one for one in CHOICES if one.can_go_wrong and one.edges_left > 2]
    chance = sum(len(one.right) / len(one.offered) for one in hard) / len(hard)
    assert found["program/overlap/solver"] == pytest.approx(1)
    assert found["program/hard_overlap/short_solver"] == pytest.approx(chance)
    assert found["program/errors"] == 0 and found["program/error_auroc"] is None


def test_query_pairs_differ_in_one_node_of_the_query_and_in_the_right_token():
    pairs = [pair for one in REFERENCES[:10] for pair in query_pairs(TASK, one)]
    edited = set()
    for first, second in ((pair.first, pair.second) for pair in pairs):
        ours, theirs = first.example, second.example
        assert (ours.listing, ours.answer) == (theirs.listing, theirs.answer)
        [place] = [n for n in (0, 1) if ours.query.nodes[n] != theirs.query.nodes[n]]
        assert second.right and not first.right & second.right
        edited.add(place)
    assert edited == {0, 1}


def test_only_swaps_tell_a_forward_program_from_a_backward_one():
    source = planted_source()
    model, task = planted_model(source.task, PLANS["forward, early"]), source.task
    pairs = followed(Reasoner(model, task), pairs_to_swap(task, source.examples("test", 60), 60))
    pairs = [pair for pair in pairs if len(pair.first.example.answer) == 1]
    heads = [(0, 0), (0, 1), (5, 1), (1, 0), (2, 0)]
    right, wrong = (
        swap_tests(
            replace(
                code,
                lines=tuple(
                    replace(one, heads=(Head(*at),))
                    for one, at in zip(code.lines, heads, strict=True)
                ),
            ),
            Reasoner(model, task),
            pairs,
        )[0]["program/swap_correlation"]
        for code in (FORWARD, BACKWARD)
    )
    assert right > 0.9 and wrong < right - 0.2


@pytest.mark.parametrize("name", ["transplant", "said", "overlap", "swap_correlation"])
def test_a_program_must_pass_every_test(name):
    least = {"transplant": 0.9, "said": 0.85, "overlap": 0.85, "swap_correlation": 0.7, "rules": 1}
    figures = {f"program/{key}": value for key, value in least.items()}
    assert not failed_tests(figures)
    for short in (least[name] - 0.01, None):
        assert len(failed_tests(figures | {f"program/{name}": short})) == 1


def test_an_untrained_model_gets_no_program():
    model = new_gpt(SETUP.settings.model, len(TASK.vocab), 0).requires_grad_(False)
    found = Program().take(Subject(SETUP, model, None, "test", 60))
    assert found.figures["program/confirmed"] == 0 and found.figures["program/overlap"] > 0
    assert found.figures["program/forward_steps"] is None and "program.py" not in found.files


def test_a_model_that_recalls_leans_on_a_recall_term_and_one_that_reads_does_not(learned_run):
    setup = setup_of("graph.density=0.3", "data.edge_drop=0.3", "analysis.program_examples=60")
    size = len(setup.task.vocab)
    # With nothing in its block, it maps each node straight to its successors in the world.
    model = new_gpt(ModelSettings(d_model=32, layers=1, heads=2), size, 0).requires_grad_(False)
    for weights in (*model.blocks.parameters(), *model.unembed.parameters()):
        weights.zero_()
    model.embed.weight.copy_(torch.eye(size, 32))
    for edge in setup.task.world.graph.edges:
        source, target = setup.task.write_nodes(edge)
        model.unembed.weight[target, source] = 2
    model.unembed.bias[list(setup.task.write_nodes(range(10)))] = 8
    found = Program().take(Subject(setup, model, None, "test", 60))
    [terms] = [
        one["terms"]
        for one in found.files["program.json"]["code"]["outputs"]
        if one["role"] == "answer"
    ]
    assert (terms[0]["kind"], terms[0]["variables"]) == ("successors", ["token"])
    assert (
        found.figures["program/overlap"]
        > 0.85
        > 0.5
        > found.figures["program/overlap/without_recall"]
    )
    reader = learned_run.metrics
    assert "recalled_after_current" in str(found.files["program.json"]["rules"]["answers"])
    assert reader["program/overlap"] - reader["program/overlap/without_recall"] < 0.01


def test_a_task_past_the_limits_gets_a_reason(monkeypatch):
    monkeypatch.setattr("graphmech.programs.fitting.MAX_VOCABULARY", 12)
    found = Program().take(Subject(SETUP, new_gpt(SETUP.settings.model, 16, 0), None, "test", 5))
    assert "up to 12 distinct tokens" in found.reason and found.figures["program/overlap"] is None


def test_a_model_that_says_nothing_gets_an_empty_program():
    model = new_gpt(ModelSettings(d_model=16, layers=1, heads=1), len(TASK.vocab), 0)
    for weights in model.requires_grad_(False).parameters():
        weights.zero_()
    figures = Program().take(Subject(SETUP, model, None, "test", 5)).figures
    assert [
        figures[f"program/{name}"] for name in ("weights", "overlap", "confirmed")
    ] == pytest.approx([0, 1, 0])
