"""The whole instrument, on models whose algorithm is known."""

from functools import cache

import pytest

from experiments.benchmarks.planted import site_ranking
from experiments.planted import DECOY, MAIN, PLANS, SECOND, planted_model, planted_source
from experiments.presenting import direction
from graphmech.measurements.mechanism.patched import patch_pairs
from graphmech.models.gpt import new_gpt
from graphmech.models.reasoner import Reasoner
from graphmech.patching.circuit import Circuit
from graphmech.patching.pairs import minimal_pairs
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients
from tests.support import paragraph_of

SOURCE = planted_source(seed=1)
TASK, REFERENCES = SOURCE.task, SOURCE.examples("test", 100)
PAIRS = minimal_pairs(TASK, REFERENCES, 32)


@cache
def patched(name):
    return patch_pairs(
        Reasoner(planted_model(TASK, PLANS[name]), TASK),
        PAIRS,
        in_detail=PLANS[name].decoys or bool(PLANS[name].backup),
    )


@cache
def heads(name):
    rows = patched(name).tables(REFERENCES[:16])["heads"]
    return {(row["layer"] - 1, row["head"] and row["head"] - 1): row for row in rows}


@pytest.mark.parametrize("name", PLANS)
def test_it_names_the_layers_the_direction_and_the_sites(name):
    plan, figures = PLANS[name], patched(name).figures()
    assert figures["mechanism/followed"] == figures["mechanism/merged"] == 1
    assert figures["mechanism/merged/other_edges"] == 0
    assert figures["mechanism/merge_layer"] == plan.merge + 1
    assert figures["mechanism/merge_depth"] == pytest.approx(plan.merge + 1, abs=0.05)
    assert [figures[f"mechanism/read_layer/{n}"] - 1 for n in (1, 2)] == list(plan.read_layers)
    assert direction(figures) == plan.search.replace("together", "undecided")
    assert figures["mechanism/lead"] == pytest.approx(
        plan.read_layers[1] - plan.read_layers[0], abs=0.1
    )
    assert site_ranking(plan, patched(name))["auroc"] >= 0.99
    assert min(figures["mechanism/kept_alone"], figures["mechanism/removed"]) > 0.99
    assert (
        figures["mechanism/kept_alone/random"] < 0.2 and figures["mechanism/removed/random"] < 0.5
    )
    assert figures["mechanism/merge_head"] == figures["mechanism/merge_onto_target"] == 1
    assert f"100% of those moves are in layer {plan.merge + 1}." in paragraph_of(figures)


def test_decoys_count_for_nothing():
    plan, found = PLANS["decoys"], heads("decoys")
    early, late = plan.reads
    for working in (plan.merge, early, late):
        assert (
            found[working, MAIN]["ablation_loss"] > 0.2
            and found[working, MAIN]["patch_effect"] > 0.3
        )
    for decoy in (found[layer, DECOY] for layer in (plan.merge - 1, late + 1)):
        assert abs(decoy["ablation_loss"]) + abs(decoy["patch_effect"]) < 0.01


def test_a_head_with_a_backup_carries_the_answer_and_is_not_needed():
    late = PLANS["dormant backup"].reads[1]
    main, backup = (heads("dormant backup")[layer, MAIN] for layer in (late, late + 1))
    assert main["patch_effect"] > 0.95 and abs(main["ablation_loss"]) < 0.05
    assert abs(backup["patch_effect"]) < 0.05
    for head in (MAIN, SECOND):
        twin = heads("twin heads")[PLANS["twin heads"].reads[1], head]
        assert twin["patch_effect"] == pytest.approx(0.5, abs=0.05) and twin["ablation_loss"] < 0.05


@pytest.mark.parametrize(
    ("name", "route"),
    [
        (
            "backward, late",
            [(None, 2, "value"), (2, 4, "value"), (4, 5, "query"), (5, None, "output")],
        ),
        ("forward, early", [(None, 0, "value"), (0, 2, "value"), (2, None, "output")]),
    ],
)
def test_links_follow_the_planted_route(name, route):
    pair = next(pair for pair in PAIRS.pairs if pair.edit[:2] == (1, 0))
    contrast = Contrast.of(
        patched(name).reasoner.model, pair.first.example.tokens, pair.second.example.tokens
    )
    links = Circuit.of(Gradients.of(contrast), None, 6).links
    strong = {
        (link.source and link.source.layer, link.target and link.target.layer, link.enters)
        for link in links
        if link.effect > 0.5
    }
    assert strong == set(route)


def test_an_untrained_model_gets_nulls_and_the_reason():
    model = new_gpt(patched("decoys").reasoner.model.settings, len(TASK.vocab), 0)
    figures = patch_pairs(Reasoner(model, TASK), PAIRS).figures()
    for name in (
        "merged",
        "merge_layer",
        "merge_depth",
        "read_layer/1",
        "kept_alone",
        "circuit_size",
    ):
        assert figures[f"mechanism/{name}"] is None
    words = paragraph_of(figures)
    assert "Patching needs" in words and "ayer" not in words
