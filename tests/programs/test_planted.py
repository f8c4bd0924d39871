"""The fit, on models whose program is known."""

from dataclasses import replace

import pytest
from graphmech.programs.meaning import Meanings

from experiments.planted import PLANS, planted_model, planted_source
from graphmech.measurements.program.swaps import pairs_to_swap, swap_tests
from graphmech.models.reasoner import Reasoner
from graphmech.patching.pairs import followed
from graphmech.programs.fitting import fit_program
from tests.support import mostly_slow

SOURCE = planted_source(seed=1)
TASK = SOURCE.task


@pytest.mark.parametrize("name", mostly_slow(PLANS, "decoys"))
def test_it_finds_the_heads_the_conditions_and_the_direction(name, monkeypatch):
    plan, model = PLANS[name], planted_model(TASK, PLANS[name])
    prompts = [replace(one, answer=()) for one in SOURCE.examples("val", 250)]
    with monkeypatch.context() as blind:
        for method in ("solve", "grade", "evidence", "right_tokens", "queries"):
            blind.setattr(TASK, method, None)
        code = fit_program(Reasoner(model, TASK), Reasoner(model, TASK).with_answers(prompts), 10)
    assert plan.mismatches(code, TASK) == []
    steps = {"forward": (1, 0, 0), "backward": (0, 1, 0), "together": (0, 0, 0)}
    assert Meanings(code, TASK).search() == steps[plan.search]
    pairs = followed(Reasoner(model, TASK), pairs_to_swap(TASK, SOURCE.examples("test", 40), 24))
    figures, _ = swap_tests(code, Reasoner(model, TASK), pairs)
    assert (
        figures["program/swap_correlation"]
        > 0.99
        > 0.7
        > figures["program/swap_correlation/shuffled"]
    )
    other = PLANS["backward, late" if plan.search == "forward" else "forward, early"]
    assert other.mismatches(code, TASK)
