"""The fit on real models, and on models that have no program to find."""

import json

import pytest
import torch

from experiments.planted import PLANS, planted_model, planted_source
from graphmech import Subject
from graphmech.config.settings import ModelSettings
from graphmech.measurements.program import Program
from graphmech.models import Reasoner
from graphmech.models.gpt import new_gpt
from graphmech.rules.fitting import fit_rules
from graphmech.rules.judging import theory_of
from graphmech.rules.record import Record
from graphmech.theories.checking import check_theory
from tests.rules.by_hand import assert_every_way_says_the_same
from tests.support import ROOT, mostly_slow, setup_of, tiny_model

SETUP = setup_of("analysis.program_examples=60")
TASK = SETUP.task
EXAMPLES = ROOT / "docs" / "examples"


def test_an_untrained_model_gets_no_program():
    model = new_gpt(SETUP.settings.model, len(TASK.vocab), 0).requires_grad_(False)
    found = Program().take(Subject(SETUP, model, None, "test", 60))
    assert found.figures["program/partly_confirmed"] == found.figures["program/confirmed"] == 0
    assert found.figures["program/said_steps"] > 100 and found.tables["shapes"]
    assert found.figures["program/forward_steps"] is None and "program.py" not in found.files


def test_a_model_that_guesses_among_the_successors_gets_no_program():
    source, plan = planted_source(), PLANS["both ends at once"]
    model = planted_model(source.task, plan)
    block, searching_back = model.block(plan.reads[0]), slice(model.d_head, 2 * model.d_head)
    # Both heads now find the successors, so the model says any of them.
    for weights in (*block.query.parameters(), *block.key.parameters(), *block.value.parameters()):
        weights[searching_back] = weights[: model.d_head]
    guesser = Reasoner(model, source.task)
    found = fit_rules(guesser, source.examples("val", 60))
    first_steps = [
        one for one in source.examples("test", 150) if source.task.choices(one)[1].can_go_wrong
    ]
    theory = theory_of(found, source.task, model.settings)
    result = check_theory(guesser, theory, first_steps, None)
    assert result.figures["said"] > 0.9 and result.figures["let_in"] > 0.5
    assert not result.partly_confirmed


def test_a_model_with_a_shortcut_is_described_but_not_confirmed():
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
    assert "recalled_after_current" in str(found.files["program.json"]["rules"]["answers"])
    assert found.figures["program/said"] > 0.9 and found.figures["program/partly_confirmed"] == 0
    assert found.figures["program/alone"] == found.figures["program/alone/even"] == 1


def test_a_task_past_the_limits_gets_a_reason(monkeypatch):
    monkeypatch.setattr("graphmech.rules.fitting.MAX_VOCABULARY", 12)
    found = Program().take(Subject(SETUP, new_gpt(SETUP.settings.model, 16, 0), None, "test", 5))
    assert "up to 12 distinct tokens" in found.reason and found.figures["program/said"] is None


def test_a_model_that_says_nothing_gets_an_empty_program():
    model = new_gpt(ModelSettings(d_model=16, layers=1, heads=1), len(TASK.vocab), 0)
    for weights in model.requires_grad_(False).parameters():
        weights.zero_()
    figures = Program().take(Subject(SETUP, model, None, "test", 5)).figures
    assert [figures[f"program/{name}"] for name in ("rules", "partly_confirmed")] == [0, 0]


SETTINGS = [
    ("experiment=attributed_dropped",),
    ("experiment=substructure_dropped", "task.patterns=[T,C]"),
    ("experiment=search_scratchpad", "graph.look_ahead=3"),
    ("task=reachability",),
    ("task=next_step",),
    ("format=no_edges",),
    ("format=query_first",),
    ("task=reversed_path", "graph.directed=false", "data.max_nodes=6"),
    ("task=common_neighbour", "data.max_nodes=6"),
]


@pytest.mark.parametrize(
    "overrides",
    mostly_slow(SETTINGS, *SETTINGS[:3]),
    ids=" ".join,
)
def test_any_task_is_fitted_tested_and_written(overrides, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    setup = setup_of(*overrides, "analysis.program_examples=16", config_dir=EXAMPLES)
    task, model = setup.task, tiny_model(setup.task).requires_grad_(False)
    for weights in model.parameters():
        weights *= 3  # so that its heads matter
    found = Program().take(Subject(setup, model, None, "test", 20))
    stored = json.loads(json.dumps(found.files["program.json"]))
    rules = Record.read(**stored).checked_against_task(task, model.settings).rules
    assert rules.answers and found.figures["program/said_steps"] > 0
    assert_every_way_says_the_same(rules, task, setup.source.examples("val", 3), tmp_path)
