"""The fit, on models whose program is known."""

from dataclasses import replace

import pytest

from experiments.planted import PLANS, planted_model, planted_source
from graphmech.measurements.program.rule_tests import foresight
from graphmech.measurements.program.swaps import pairs_to_swap, swap_tests
from graphmech.models.reasoner import Reasoner
from graphmech.patching.pairs import followed
from graphmech.programs.fitting import fit_program
from tests.support import mostly_slow

SOURCE = planted_source(seed=1)
TASK = SOURCE.task


@pytest.mark.parametrize("name", mostly_slow(PLANS, "decoys"))
def test_it_finds_the_heads_the_conditions_and_the_direction(name, monkeypatch):
    plan, reasoner = PLANS[name], Reasoner(planted_model(TASK, PLANS[name]), TASK)
    prompts = [replace(one, answer=()) for one in SOURCE.examples("val", 250)]
    with monkeypatch.context() as blind:
        for method in ("solve", "grade", "evidence", "right_tokens", "queries"):
            blind.setattr(TASK, method, None)
        found = fit_program(reasoner, reasoner.with_answers(prompts), 10)
    assert plan.mismatches(found.rules) == []
    pairs = followed(reasoner, pairs_to_swap(TASK, SOURCE.examples("test", 80), 60))
    both = [(pair.first.example, pair.second.example) for pair in pairs]
    swaps, _ = foresight(found.rules, found.rival, reasoner, both)
    steps = {"forward": (1, 0), "backward": (0, 1), "together": (0, 0)}
    assert (swaps["forward_steps"], swaps["backward_steps"]) == steps[plan.search]
    assert swaps["foreseen"] > 0.9 > swaps["foreseen/opposite"]
    figures, _ = swap_tests(found.code, reasoner, pairs[:24])
    assert (
        figures["program/swap_correlation"]
        > 0.99
        > 0.7
        > figures["program/swap_correlation/shuffled"]
    )
    other = PLANS["backward, late" if plan.search == "forward" else "forward, early"]
    assert other.mismatches(found.rules)
