"""The fit, on models whose program is known."""

import pytest

from experiments.planted import PLANS, planted_model, planted_source
from graphmech.models import Reasoner
from graphmech.rules.fitting import fit_rules
from graphmech.rules.judging import confirmed_search_depths, theory_of
from graphmech.theories.checking import check_theory

SOURCE = planted_source(seed=1)
TASK = SOURCE.task


@pytest.mark.parametrize("name", PLANS)
def test_it_finds_the_heads_the_conditions_and_the_direction(name):
    plan, reasoner = PLANS[name], Reasoner(planted_model(TASK, PLANS[name]), TASK)
    found = fit_rules(reasoner, SOURCE.examples("val", 120))
    assert plan.mismatches(found) == []
    theory = theory_of(found, TASK, reasoner.model.settings)
    result = check_theory(reasoner, theory, SOURCE.examples("test", 100), None)
    steps = {"forward": (1, 0), "backward": (0, 1), "together": (0, 0)}
    assert result.confirmed and confirmed_search_depths(found, TASK, result) == steps[plan.search]
    other = PLANS["backward, late" if plan.search == "forward" else "forward, early"]
    assert other.mismatches(found)
