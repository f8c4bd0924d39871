"""From maps to layers, and from figures to words, on numbers worked out by hand."""

from dataclasses import replace

import pytest
import torch

from graphmech.measurements.mechanism.handoffs import (
    Handoff,
    first_holding,
    layer_table,
    parts_table,
    read_figures,
    rise_depth,
)
from graphmech.measurements.mechanism.patched import is_explainable
from graphmech.measurements.program.verdict import program_verdict
from graphmech.patching.handoff import GROUPS, QUERY
from graphmech.patching.pairs import minimal_pairs
from tests.support import paragraph_of, setup_of

CLEAR_CASE = {
    "steps": 150, "pairs": 230, "followed_pairs": 214, "followed": 0.93,
    "merge_pairs": 120, "merged": 1.0, "merge_layer": 3, "merge_agreement": 0.95,
    "merge_onto_target": 1.0, "merge_head": 2, "merge_head_effect": 0.9,
    "evidence_size": 2, "read_layer/1": 5, "read_layer/2": 4,
    "read_agreement/1": 1.0, "read_agreement/2": 0.9, "forward": 0.0, "backward": 0.9,
    "lead": -0.8, "lead/low": -0.9, "lead/high": -0.7, "kept_alone/change": 0.95,
    "kept_alone": 0.97, "kept_alone/random": -0.001, "kept_alone/trace": 0.4, "circuit_size": 9,
}  # fmt: skip


def words(changes=(), task="path", **run):
    figures = {f"mechanism/{name}": value for name, value in (CLEAR_CASE | dict(changes)).items()}
    others = {"accuracy/task": 0.99, "merging/traces": 200, "merging/merge_layer": 1}
    others |= {name.replace("_", "/", 1): value for name, value in run.items()}
    return paragraph_of(figures | others, setup_of(f"task={task}").task)


def test_layers_and_depths():
    effects = torch.tensor([0, 0.1, 0.49, 0.9, 0.2, 0.3], dtype=torch.float64)
    assert first_holding(effects) == 3 and first_holding(effects[:3]) is None
    assert rise_depth(effects) == pytest.approx(0.1 * 1 + 0.39 * 2 + 0.41 * 3 + 0.1 * 5)


def test_a_clear_case_is_said_plainly():
    assert words() == (
        "Layer 3 moves each edge's source onto its target (head 3.2). With two edges left, the one "
        "that leaves the current node is read in layer 5, and the one that ends at the goal in layer "
        "4. That points to a backward search: the first of them reaches the answer 0.80 layers later "
        "than the last (95% interval of its lead: -0.90 to -0.70). 16 sites alone carry 0.97 of an "
        "edit's effect, against 0.95 for those that change most and 0.00 for random ones, on 214 "
        "pairs; the median pair needs 9 to reach 0.9. The traces disagree with patching: they put the "
        "merge in layer 1."
    )


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({"lead/high": 0.1}, "does not show that either end", "backward"),
        ({"lead": -0.02, "lead/low": -0.03, "lead/high": -0.01}, "does not show", "backward"),
        (
            {"lead": 0.3, "lead/low": 0.2, "lead/high": 0.4, "read_layer/2": 5},
            "forward search",
            "backward",
        ),
        ({"lead": None, "read_layer/2": 5}, "at the goal in layer 5.", "search"),
        (
            {"evidence_size": 3, "read_layer/3": 4, "read_agreement/3": 1},
            "With three edges left, the one that leaves the current node is read in layer 5",
            "two edges",
        ),
        ({"read_agreement/2": 0.55}, "layer 4 (in 55% of pairs)", None),
        ({"merge_agreement": 0.6}, "varies: in 60% of 120 pairs it is layer 3", "each edge's"),
        ({"read_agreement/2": 0.08}, "varying layers (median 4)", "in layer 4"),
        ({"merge_agreement": 0.2}, "varying layers (median 3)", "head 3.2"),
        ({"merged": 0.3}, "No layer reliably", "Layer 3 moves"),
        ({"merged": None, "merge_pairs": 4}, "too few to locate", "Layer 3 moves"),
        ({"merge_head_effect": 0.3}, "no one head", "3.2"),
        ({"merge_onto_target": 0.1}, "onto the separator", "its target"),
        ({"followed": 0.4, "followed_pairs": 92}, "only 40% of pairs", None),
        ({"followed": 0.1, "followed_pairs": 23}, "does not read the listed edges", "ayer"),
        ({"pairs": 19, "followed": 1.0, "followed_pairs": 19}, "too few cases", "ayer"),
        ({"pairs": 0, "followed": None, "followed_pairs": 0}, "None of the 150 steps", "ayer"),
    ],
)
def test_mixed_evidence_is_hedged(changes, said, unsaid):
    paragraph = words(changes)
    assert said in paragraph and (unsaid is None or unsaid not in paragraph)


def test_the_traces_are_said_to_agree_only_where_they_do():
    assert "The traces agree on the merge layer." in words(merging_merge_layer=3)
    assert "disagree with patching: they find no merge" in words(merging_merge_layer=None)
    assert "traces" not in words(merging_traces=None)


def test_a_program_overrules_the_direction_by_patching(learned_run):
    program = {name: value for name, value in learned_run.metrics.items() if "program/" in name}
    paragraph = words(**{name.replace("/", "_", 1): value for name, value in program.items()})
    assert "searches one step forward" in program_verdict(program).answer
    assert "backward" in words() and "backward" not in paragraph


def test_a_patterns_edges_go_by_name_and_make_no_search():
    changes = {"evidence_size": 3, "read_layer/3": 2, "read_agreement/3": 1}
    changes |= {"forward": None, "lead": None}
    said = "edge a→b reaches the answer in layer 5, edge a→c in layer 4 and edge b→c in layer 2."
    assert said in words(changes, "substructure") and "search" not in words(changes, "substructure")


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
            Handoff(pair, by_group, torch.zeros(5, 2 * setup.task.node_width + 1), None, None)
        )
    return setup.task, found


@pytest.mark.parametrize("directed", [True, False])
def test_read_layers_along_a_path_give_a_direction(directed):
    task, found = handoffs_of(
        "path", lambda pair: 2 + bool(pair.edit.place), f"graph.directed={directed}"
    )
    figures = read_figures(task, found, 2)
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
        figures = read_figures(task, found, size)
        assert figures["read_layer/1"] == figures[f"read_layer/{size}"] == 4
        assert 0.2 < figures["lead/low"] < figures["lead"] < figures["lead/high"] < 0.4


def test_each_edge_of_a_pattern_has_its_own_layer():
    task, found = handoffs_of("substructure", lambda pair: (4, 1, 3)[pair.edit.place])
    figures = read_figures(task, found, 3)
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
