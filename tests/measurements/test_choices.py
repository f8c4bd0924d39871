"""Which steps have a choice, and how far ahead a model looks."""

from dataclasses import replace

import networkx as nx
import pytest

from graphmech.measurements import Findings, Subject
from graphmech.measurements.accuracy import look_ahead
from graphmech.patching.pairs import query_pairs
from graphmech.tasks.example import Choice
from tests.support import setup_of, tiny_model, to_networkx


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


def steps(left, offered, right, wrong):
    choice = Choice(frozenset({0}), frozenset(range(offered)), left)
    return [(choice, 0)] * right + [(choice, 9)] * wrong


def test_look_ahead_by_hand():
    found = steps(1, 2, 49, 1) + steps(2, 1, 0, 5) + steps(3, 4, 6, 2) + steps(4, 2, 2, 0)
    figures = look_ahead.metrics_by_edges_left(*zip(*found, strict=True))
    assert {name.removeprefix("look_ahead/"): value for name, value in figures.items()} == {
        "reach": 1,
        "1": 0.98, "1/chance": 0.5, "1/steps": 50,
        "3": 0.75, "3/chance": 0.25, "3/steps": 8,
        "4": 1, "4/chance": 0.5, "4/steps": 2,
        "beyond": 0.8, "beyond/chance": 0.3, "beyond/steps": 10,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("right_and_wrong", "reach", "said"),
    [
        ({1: (99, 1), 2: (95, 5), 3: (96, 4), 4: (52, 48)}, 3, "is not shown to beat chance further"),
        ({1: (99, 1), 2: (80, 20), 3: (96, 4)}, 1, "one edge from the goal, and less reliably"),
        ({1: (99, 1), 2: (0, 2), 3: (96, 4), 4: (2, 0)}, 3, "too few choices further away"),
        ({1: (79, 21), 2: (50, 50)}, 0, "unreliable even next to the goal"),
        ({4: (50, 50)}, 0, "unreliable four edges from the goal"),
        ({4: (100, 0)}, 4, "chooses reliably four edges from the goal"),
        ({1: (3, 0), 2: (0, 3)}, None, None),
    ],
)  # fmt: skip
def test_the_reach_ends_where_choices_fall_and_only_measured_ones_count(
    right_and_wrong, reach, said
):
    found = [step for left, counts in right_and_wrong.items() for step in steps(left, 2, *counts)]
    figures = look_ahead.metrics_by_edges_left(*zip(*found, strict=True))
    answers = [verdict.answer for verdict in look_ahead.verdicts(Findings(figures))]
    assert figures["look_ahead/reach"] == reach
    assert said in answers[0] if said else not answers


def test_the_reach_ends_where_whole_answers_fall_though_the_choices_hold(learned_run):
    subject = Subject(learned_run.setup, learned_run.model, None, "test", 40)
    rows = [
        {"look_ahead": 1, "accuracy": 1.0, "graphs": 50},
        {"look_ahead": 2, "accuracy": 0.04, "graphs": 50},
    ]
    assert look_ahead.measure(subject, Findings({}))["look_ahead/reach"] >= 2
    figures = look_ahead.measure(subject, Findings({}, {"depth": rows}))
    [verdict] = look_ahead.verdicts(Findings(figures, {"depth": rows}))
    assert figures["look_ahead/reach"] == 1 and "0.04 of 50 answers" in verdict.evidence
    assert (
        verdict.answer == "Its answers are unreliable where the goal is two edges from the start."
    )


def test_choices_are_made_after_the_models_own_scratchpad(monkeypatch):
    setup = setup_of("task.scratchpad=backward")
    task = setup.task
    subject = Subject(setup, tiny_model(task), None, "test", 20)
    notes = task.vocab.encode("0 0 0 THEN")
    broken = task.vocab.encode("<END>")
    subject.answered = [
        replace(example, answer=notes if index else broken)
        for index, example in enumerate(subject.examples)
    ]
    given = []
    run_model = subject.answer_states
    monkeypatch.setattr(
        subject, "answer_states", lambda ones: given.extend(ones) or run_model(ones)
    )
    figures = look_ahead.measure(subject, Findings({}))
    assert [example.answer[:4] for example in given] == [notes] * 19
    # The example whose scratchpad broke off still counts.
    counted = sum(figures.get(f"look_ahead/{left}/steps", 0) for left in range(1, 20))
    assert counted == sum(one.can_go_wrong and one.edges_left > 0 for one in subject.choices)


def test_query_pairs_differ_in_one_node_of_the_query_and_in_the_right_token():
    setup = setup_of()
    pairs = [
        pair for one in setup.source.examples("test", 10) for pair in query_pairs(setup.task, one)
    ]
    edited = set()
    for first, second in ((pair.first, pair.second) for pair in pairs):
        ours, theirs = first.example, second.example
        assert (ours.listing, ours.answer) == (theirs.listing, theirs.answer)
        [place] = [n for n in (0, 1) if ours.query.nodes[n] != theirs.query.nodes[n]]
        assert second.right and not first.right & second.right
        edited.add(place)
    assert edited == {0, 1}
