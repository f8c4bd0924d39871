"""The tests of a theory, on models whose algorithm is known: the true one passes, and no other."""

from functools import cache

import pytest
import torch

from experiments.planted import PLANS, planted_model, planted_source
from graphmech.models import Reasoner
from graphmech.theories.checking import run_tests
from graphmech.theories.counting import Ratio
from graphmech.theories.look_evidence import _cases_of_unmoved
from graphmech.theories.sentences import faults_of, summary_of, verdict_of
from graphmech.theories.theory import Theory

SOURCE = planted_source(seed=1)
TASK = SOURCE.task


def forward(first, second):
    def what_next(edges, current, goal, look):
        if (current, goal) in edges:
            return {goal}
        successors = {v for u, v in look(first, [(u, v) for u, v in edges if u == current])}
        into_goal = [(u, v) for u, v in edges if v == goal]
        kept = [(u, v) for u, v in into_goal if u in successors] or into_goal
        via = {u for u, v in look(second, kept)}
        return via if len(via) == 1 else via & successors

    return what_next


def backward(first, second):
    def what_next(edges, current, goal, look):
        if (current, goal) in edges:
            return {goal}
        before_goal = {u for u, v in look(first, [(u, v) for u, v in edges if v == goal])}
        onward = [(u, v) for u, v in edges if u == current]
        kept = [(u, v) for u, v in onward if v in before_goal] or onward
        via = {v for u, v in look(second, kept)}
        return via if len(via) == 1 else via & before_goal

    return what_next


def together(first, second):
    def what_next(edges, current, goal, look):
        if (current, goal) in edges:
            return {goal}
        successors = {v for u, v in look(first, [(u, v) for u, v in edges if u == current])}
        return successors & {u for u, v in look(second, [(u, v) for u, v in edges if v == goal])}

    return what_next


def hidden_search(first, second):
    def what_next(edges, current, goal, look):
        if (current, goal) in edges:
            return {goal}
        successors = {v for u, v in edges if u == current}
        before_goal = {u for u, v in edges if v == goal}
        middle = successors & before_goal
        kept = [
            (u, v)
            for u, v in edges
            if (u in middle and v == goal) or (u == current and v in middle)
        ]
        return {node for edge in look(second, kept) for node in edge} - {current, goal}

    return what_next


def missing_rule(first, second):
    def what_next(edges, current, goal, look):
        if (current, goal) in edges:
            return {goal}
        look(first, [(u, v) for u, v in edges if u == current or v == goal])
        return {v for u, v in edges if u == current} & {u for u, v in edges if v == goal}

    return what_next


def say_everything(first, second):
    def what_next(edges, look):
        return {node for edge in look(f"{first} {second}", edges) for node in edge}

    return what_next


SEARCHES = {"forward": forward, "backward": backward, "together": together}


def heads_of(plan):
    early, late = (layer + 1 for layer in plan.reads)
    if plan.search == "together":
        return f"{early}.1", f"{early}.2"
    return f"{early}.1", f"{late}.1 {late}.2" if plan.backup == "twin" else f"{late}.1"


@cache
def reasoner_of(name):
    return Reasoner(planted_model(TASK, PLANS[name]), TASK)


@torch.no_grad()
def checked(name, function):
    reasoner = reasoner_of(name)
    theory = Theory(function, TASK, reasoner.model.settings)
    references = [one for one in SOURCE.examples("test", 200) if TASK.choices(one)[1].can_go_wrong]
    return run_tests(reasoner, theory, references[:70])


@pytest.mark.parametrize("name", PLANS)
def test_the_true_theory_is_confirmed(name):
    plan = PLANS[name]
    result = checked(name, SEARCHES[plan.search](*heads_of(plan)))
    assert result.confirmed, summary_of(result)
    assert not list(faults_of(result))
    assert [look.builds_on for look in result.looks] == [
        [],
        [] if plan.search == "together" else [0],
    ]


@pytest.mark.parametrize("name", PLANS)
def test_wrong_theories_are_refuted_although_they_say_the_right_answers(name):
    plan = PLANS[name]
    first, second = heads_of(plan)
    other_way = forward if plan.search == "backward" else backward
    wrong_heads = checked(name, SEARCHES[plan.search](second, first))
    other_direction = checked(name, other_way(first, second))
    hidden = checked(name, hidden_search(first, second))
    missing = checked(name, missing_rule(first, second))
    for result in (wrong_heads, other_direction, hidden, missing):
        assert result.tests["said"].value > 0.95 and not result.confirmed
    assert "attention" in wrong_heads.looks[0].failed
    assert "attention" in other_direction.looks[0].failed
    assert hidden.failed == missing.failed == ["alone"]
    everything = checked(name, say_everything(first, second))
    assert everything.tests["said"].value > 0.95 and "said" in everything.failed
    assert verdict_of(everything) == verdict_of(hidden) == "refuted"


def test_a_head_that_looks_rightly_to_no_effect_fails_when_it_is_steered():
    _, late = PLANS["decoys"].reads
    result = checked("decoys", backward(heads_of(PLANS["decoys"])[0], f"{late + 2}.3"))
    decoy = result.looks[1]
    assert decoy.tests["attention"].status == "passed"
    assert decoy.failed == ["steered"] and decoy.figures["steered"] == 0


def test_a_head_whose_result_the_theory_ignores_fails_unmoved():
    def what_next(edges, current, goal, look):
        if (current, goal) in edges:
            return {goal}
        successors = {v for u, v in edges if u == current}
        look("2.1", [(u, v) for u, v in edges if u == current])
        return {
            u for u, v in look("3.1", [(u, v) for u, v in edges if v == goal and u in successors])
        }

    ignored = checked("forward, early", what_next).looks[0]
    assert ignored.failed == ["unmoved"] and ignored.not_tested == ["steered"]


def test_a_look_may_not_depend_on_one_that_runs_later():
    result = checked("forward, early", backward("3.1", "2.1"))
    assert "order" in result.looks[1].failed and "order" not in result.looks[0].tests
    assert "does not run before" in result.looks[1].tests["order"].witness.what_happened


def test_own_edges_never_make_up_for_other_edges_that_move_the_model():
    own = Ratio(250, 250, 250)
    assert _cases_of_unmoved(Ratio(), own) == _cases_of_unmoved(Ratio(5, 5, 5), own) == own
    assert (
        _cases_of_unmoved(Ratio(0, 19, 19), own).value == 0
        and _cases_of_unmoved(Ratio(20, 20, 20), own).cases == 20
    )


def test_a_test_with_too_few_cases_is_no_pass():
    reasoner = reasoner_of("forward, early")
    theory = Theory(forward("2.1", "3.1"), TASK, reasoner.model.settings)
    result = run_tests(reasoner, theory, SOURCE.examples("test", 15))
    assert result.tests["said"].value == 1 and result.not_tested == ["said", "alone"]
    assert not result.partly_confirmed and verdict_of(result) == "not tested"
