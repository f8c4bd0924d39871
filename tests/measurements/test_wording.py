"""Generated sentences say no more than their numbers show."""

from types import SimpleNamespace

import pandas
import pytest

from graphmech.graphs.graph import Graph
from graphmech.measurements import Verdict
from graphmech.measurements.accuracy.depth import _fewest_rounds_sentence
from graphmech.measurements.accuracy.properties import _has_second_route
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.measurements.reward.notes import _chance_of_going_backward
from graphmech.report.changes import with_equal_decimals
from graphmech.report.sweep_pictures import pooled_curves
from graphmech.report.verdicts import _apply_shared_rules, _as_clause


@pytest.mark.parametrize(("cases", "has_no_skill"), [(3, False), (100, True)])
def test_a_withheld_verdict_keeps_none_of_its_claims(cases, has_no_skill):
    verdict = Verdict("good", "It does.", "Numbers.", cases, details="It merges in layer 1.")
    assert _apply_shared_rules(verdict, has_no_skill, has_warning=False).details == ""


@pytest.mark.parametrize(("directed", "chance"), [(True, 0.5), (False, 1)])
def test_a_random_step_on_an_undirected_graph_always_counts_as_backward(directed, chance):
    assert _chance_of_going_backward(Graph(((0, 1), (1, 2)), directed), 1) == chance


@pytest.mark.parametrize(("key", "has_thin_lines"), [("seed", True), ("step", False)])
def test_a_caption_names_thin_lines_only_where_they_are_drawn(key, has_thin_lines):
    jobs = pandas.DataFrame({"job": ["a", "b"], key: ["1", "2"]})
    curve = Picture("curve", "A curve.", [Panel("", [Series("", [1, 2], [0.1, 0.2])])])
    caption = pooled_curves(jobs, [key], {"a": curve, "b": curve}).caption
    assert ("Thin lines" in caption) == has_thin_lines


def test_negative_numbers_get_the_decimals_of_their_size():
    assert with_equal_decimals(-17.5, -1) == ("-17.5", "-1.0")


def test_a_clause_keeps_its_leading_acronym():
    assert _as_clause("MLPs matter.") == "MLPs matter."
    assert _as_clause("A loop does.") == "a loop does."


def test_one_edge_is_singular():
    rows = pandas.DataFrame({"look_ahead": [1, 3], "loops": [2, 4], "first_step": [1.0, 1.0]})
    assert _fewest_rounds_sentence(rows, "loops").endswith("2 for 1 edge, 4 for 3 edges.")


@pytest.mark.parametrize(("extra_edges", "expected"), [((), False), (((0, 3), (3, 2)), True)])
def test_a_second_route_is_named_only_where_there_is_one(extra_edges, expected):
    graph = Graph(((0, 1), (1, 2), *extra_edges), True)
    example = SimpleNamespace(graph=graph, query=SimpleNamespace(nodes=(0, 2)))
    assert _has_second_route(example) == expected
