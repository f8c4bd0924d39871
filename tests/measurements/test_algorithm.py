"""From maps to layers, and from figures to words, on numbers worked out by hand."""

from dataclasses import replace

import pytest
import torch

from graphmech.measurements.mechanism.handoff_metrics import read_layer_metrics
from graphmech.measurements.mechanism.handoff_tables import layer_table, parts_table
from graphmech.measurements.mechanism.handoffs import Handoff, first_holding, rise_depth
from graphmech.measurements.mechanism.patched import is_explainable
from graphmech.patching.handoff import GROUPS, QUERY
from graphmech.patching.pairs import minimal_pairs
from tests.support import paragraph_of, setup_of

CLEAR_CASE = {
    "steps": 150, "pairs": 230, "followed_pairs": 214, "followed": 0.93,
    "merge_pairs": 120, "merged": 1.0, "merge_layer": 3, "merge_agreement": 0.95,
    "kept_alone": 0.97, "kept_alone/change": 0.95, "kept_alone/random": -0.001,
}  # fmt: skip


def test_layers_and_depths():
    effects = torch.tensor([0, 0.1, 0.49, 0.9, 0.2, 0.3], dtype=torch.float64)
    assert first_holding(effects) == 3 and first_holding(effects[:3]) is None
    assert rise_depth(effects) == pytest.approx(0.1 * 1 + 0.39 * 2 + 0.41 * 3 + 0.1 * 5)


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({}, "carry 0.97 of an edit's effect, against 0.95 for those that change most", "search"),
        ({"merge_agreement": 0.6}, "100% of 120 pairs with an edited source", "too few"),
        ({"merge_agreement": 0.6}, "60% of those moves are in layer 3", "too few"),
        ({"merged": 0.05, "merge_layer": None}, "In 5% of 120 pairs", "ayer"),
        ({"merged": None, "merge_pairs": 4}, "too few to locate", "ayer"),
        ({"followed_pairs": 23}, "23 of 230 pairs. Patching needs", "carry"),
        ({"pairs": 19, "followed_pairs": 19}, "needs 20 of them", "carry"),
        ({"pairs": 0, "followed_pairs": 0}, "In 150 steps, no edit", "carry"),
    ],
)
def test_the_words_say_no_more_than_the_figures(changes, said, unsaid):
    paragraph = paragraph_of({f"mechanism/{key}": n for key, n in (CLEAR_CASE | changes).items()})
    assert said in paragraph and unsaid not in paragraph


def test_a_story_needs_twenty_pairs_and_a_quarter_of_all():
    assert [is_explainable(*case) for case in [(19, 19), (20, 80), (20, 81)]] == [
        False,
        True,
        False,
    ]


def handoffs_of(task_name, read_layer, *overrides):
    setup = setup_of(f"task={task_name}", *overrides)
    found = []
    for pair in minimal_pairs(setup.task, setup.source.examples("test", 400), 160).pairs:
        by_group = torch.zeros(5, len(GROUPS))
        by_group[read_layer(pair) :, QUERY] = 1
        found.append(
            Handoff(
                pair, by_group, torch.zeros(5, 2 * len(setup.task.layout.parts) + 1), None, None
            )
        )
    return setup.task, found


@pytest.mark.parametrize("directed", [True, False])
def test_read_layers_along_a_path_give_a_direction(directed):
    task, found = handoffs_of(
        "path", lambda pair: 2 + bool(pair.edit.place), f"graph.directed={directed}"
    )
    figures = read_layer_metrics(task, found, 2)
    assert [figures[name] for name in ("read_layer/1", "read_layer/2", "forward", "backward")] == [
        2,
        3,
        1,
        0,
    ]


def test_the_lead_sees_a_head_start_that_stays_below_the_read_layers_threshold():
    task, found = handoffs_of("path", lambda pair: 4)
    prompts = list(dict.fromkeys(one.pair.first.example.prompt for one in found))
    for one in found:
        if not one.pair.edit.place:
            one.by_group[3, QUERY] = 0.2 + 0.2 * (prompts.index(one.pair.first.example.prompt) % 2)
    for size in (2, 3):
        figures = read_layer_metrics(task, found, size)
        assert figures["read_layer/1"] == figures[f"read_layer/{size}"] == 4
        assert 0.2 < figures["lead/low"] < figures["lead"] < figures["lead/high"] < 0.4


def test_each_edge_of_a_pattern_has_its_own_layer():
    task, found = handoffs_of("substructure", lambda pair: (4, 1, 3)[pair.edit.place])
    figures = read_layer_metrics(task, found, 3)
    assert [figures[f"read_layer/{n}"] for n in (1, 2, 3)] == [4, 1, 3] and figures[
        "forward"
    ] is None
    reads = {
        row["edge"]: row["layer"] for row in layer_table(task, found) if row["event"] == "read"
    }
    assert reads == {"T a→b": 4, "T a→c": 1, "T b→c": 3}


def test_start_end_and_edge_need_one_position_to_hold_all_their_tokens():
    task, found = handoffs_of("attributed", lambda pair: 4)
    for number, one in enumerate(found):
        # Layer 1 joins the source on its letter, layer 2 the target, and layer 3 all on the separator.
        end, part = one.pair.edit[1:]
        effects = torch.zeros(5, 5)
        effects[: 1 + end, 2 * end + part] = effects[1 + end : 3, 2 * end + 1] = effects[3, 4] = 1
        found[number] = replace(one, by_token=effects)
    rows = parts_table(task, found)
    shares = {
        name: [row["share"] for row in rows if row["row"] == name]
        for name in ("start", "end", "edge")
    }
    assert shares == {"start": [0, 1, 1, 1, 0], "end": [0, 0, 1, 1, 0], "edge": [0, 0, 0, 1, 0]}
    assert {row["share"] for row in parts_table(task, found[:8])} == {None}
