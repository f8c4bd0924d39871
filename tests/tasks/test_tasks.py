import random
from dataclasses import replace

import networkx as nx
import pytest

from graphmech import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.world import World
from graphmech.tasks.attributed import AttributedPathTask
from graphmech.tasks.audit import solver_accuracy
from graphmech.tasks.example import Evidence
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.path import PathTask
from tests.support import setup_of, to_networkx, world_of

FIGURE_9 = (
    "64 40|64 87|97 7|97 23|34 64|65 5|65 34|7 34|40 23|23 87|87 31|87 5|87 64|87 7|87 97|"
    "27 23|27 40|27 34"
)
PATHS = PathTask(world_of([(1, 2), (2, 3), (3, 1), (2, 4), (3, 4), (1, 4)], 13))


def answered(task, prompt, answer):
    return replace(parse_prompt(task, prompt), answer=task.vocab.encode(answer))


@pytest.mark.parametrize("overrides", [(), ("graph.directed=false",), ("task=attributed",)])
def test_paths_and_queries_agree_with_networkx(overrides):
    setup = setup_of(*overrides)
    for example in setup.source.examples("test", 50):
        graph = to_networkx(example.graph)
        assert setup.task.path_of(example) in nx.all_shortest_paths(graph, *example.query.nodes)
        far = {
            (u, v)
            for u, to in nx.shortest_path_length(graph)
            for v, hops in to.items()
            if hops >= 2
        }
        assert {query.nodes for query in setup.task.queries(example.graph, "test")} == far


@pytest.mark.parametrize(
    ("answer", "local", "exist", "shortest"),
    [
        ("1 2 4 <END>", True, True, True),
        ("1 2 3 4 <END>", True, True, False),
        ("1 4 <END>", False, True, False),
        ("1 12 4 <END>", False, False, False),
        ("2 4 <END>", False, False, False),
        ("1 2 4", False, False, False),
        ("1 2 | 4 <END>", False, False, False),
        ("<END>", False, False, False),
    ],
)
def test_path_grades(answer, local, exist, shortest):
    example = answered(PATHS, "1 2 | 2 3 | 3 4 | 2 4 S 1 E 4", answer)
    assert PATHS.grade(example) == {"local": local, "exist": exist, "shortest": shortest}


def test_path_evidence_is_the_edges_still_to_walk():
    example = answered(PATHS, "2 4 | 1 2 | 2 3 S 1 E 4", "1 2 4 <END>")
    assert PATHS.evidence(example) == [
        None,
        Evidence((1, 0), 1, "forced"),
        Evidence((0,), 0, "later"),
        None,
    ]


def test_hops_bound_training_and_test_apart():
    setup = setup_of("task.hops=2", "task.test_hops=[3,4]")
    hops = {
        split: set(map(setup.task.difficulty, setup.source.examples(split, 100)))
        for split in ("train", "test")
    }
    assert hops == {"train": {2}, "test": {3, 4}}


def test_the_papers_figure_9():
    task = setup_of("task=substructure", "task.patterns=[T,C]").task

    def solved(symbol):
        example = parse_prompt(task, f"{FIGURE_9} {symbol}")
        text = task.vocab.decode(task.solve(example.graph, example.query, random.Random(0))[:-1])
        return {frozenset(map(int, match.split())) for match in text.split(",")}

    assert solved("T") == {frozenset({27, 40, 23}), frozenset({87, 97, 7})}
    assert solved("C") == {frozenset({23, 87, 97})}
    grades = {
        "87 97 7 , 27 40 23": True,
        "23 27 40, 7 87 97": True,
        "27 40 23": False,
        "27 40 23 , 87 97 7 , 23 87 97": False,
        "27 40 23 23 , 87 97 7": False,
        "27 40 23 , 87 97 7 ,": False,
        "": False,
    }
    for text, exact in grades.items():
        assert task.grade(answered(task, f"{FIGURE_9} T", f"{text} <END>")) == {"exact": exact}


def test_an_answer_that_repeats_a_match_can_be_trained_on():
    task = setup_of("task=substructure").task
    example = answered(task, "1 2 | 1 3 | 2 3 T", "1 2 3 , 1 2 3 <END>")
    assert task.grade(example) == {"exact": True}
    assert task.soft_targets(example) == [(token,) for token in example.answer]


def test_a_match_out_of_pattern_order_is_taught_as_it_is_written():
    task = setup_of("task=substructure").task
    example = answered(task, "1 2 | 1 3 | 2 3 | 4 5 | 4 6 | 5 6 T", "3 1 2 , 4 5 6 <END>")
    assert task.grade(example) == {"exact": True}
    # The first match counts as written, so its node 1 is no target after the comma.
    assert task.soft_targets(example) == [(token,) for token in example.answer]


def test_about_a_tenth_of_pattern_examples_are_empty():
    examples = setup_of("task=substructure").source.examples("train", 600)
    assert sum(len(example.answer) == 1 for example in examples) / 600 == pytest.approx(
        0.1, abs=0.04
    )


def test_only_training_gets_denser_pattern_subgraphs():
    def edges(split, *overrides):
        examples = setup_of("task=substructure", *overrides).source.examples(split, 200)
        return [len(example.graph.edges) for example in examples]

    assert sum(edges("train")) > 1.05 * sum(edges("train", "task.densest_of=1"))
    assert edges("test") == edges("test", "task.densest_of=1")


@pytest.mark.parametrize(
    "text", ["1 2|2 4 s 1 e 4", "<start> 1 2 |\n2 4 S 1 E 4 path", '"1" 2 | 2 4 | S 1 E 4']
)
def test_prompts_may_be_written_loosely(text):
    assert PATHS.vocab.decode(parse_prompt(PATHS, text).tokens) == "<START> 1 2 | 2 4 S 1 E 4 PATH"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 99 S 1 E 4", "unknown token '99'"),
        ("1 2 3 S 1 E 4", "'1 2 3' is not an edge"),
        ("1 2 | 2 4", "no query"),
        ("", "no query"),
        ("1 2 S 1 4", "cannot read the query"),
        ('1 "2 S 1 E 4', "close the quote"),
        ("1 2 S 1 E 2 PATH 1 2 <END>", "already holds <END>"),
        ("1 2 |" * 700 + "S 1 E 2", "limit is 2,048"),
    ],
)
def test_bad_prompts_name_their_fault(text, words):
    with pytest.raises(GraphmechError, match=words):
        parse_prompt(PATHS, text)


def test_awkward_labels_are_quoted_and_stay_nodes():
    labels = ("S", "e", "a b", "x|y", 'say "hi"', "<END>", "1,2", "C#")
    task = PathTask(World(labels, Graph(tuple((n, n + 1) for n in range(7)))))
    assert task.vocab.words[-8:] == (
        '"S"',
        '"e"',
        '"a b"',
        '"x|y"',
        '"say \\"hi\\""',
        '"<END>"',
        '"1,2"',
        "C#",
    )
    example = task.example(task.world.graph, task.queries(task.world.graph, "test")[0])
    assert parse_prompt(task, task.vocab.decode(example.tokens)) == example


def test_attributed_nodes_are_pairs_and_may_be_typed_joined():
    task = setup_of("task=attributed").task
    assert len(task.vocab) == 3 + 3 + 10 + 3
    example = parse_prompt(task, "1A 1B | 1 B 2 A S 1A E 2A")
    assert example.graph.edges == ((3, 4), (4, 6))
    assert task.vocab.decode(example.tokens) == "<START> 1 A 1 B | 1 B 2 A S 1 A E 2 A PATH"


def test_attributed_refuses_a_file_without_attributes():
    with pytest.raises(GraphmechError, match=r"graph\.attribute"):
        AttributedPathTask(replace(PATHS.world, file_name="edges.csv"))


@pytest.mark.parametrize(
    ("overrides", "world_solver", "node_solver"),
    [
        ((), 0.2, 0.2),
        (("experiment=path_tiny",), 0.2, 1.0),
        (("experiment=path_large",), 0.97, 1.0),
    ],
)
def test_the_audit_finds_the_shortcuts(overrides, world_solver, node_solver):
    setup = setup_of(*overrides)
    examples = setup.source.examples("test", 500)
    blind, seeing = (solver_accuracy(setup.task, examples, sees) for sees in (False, True))
    assert blind == pytest.approx(world_solver, abs=0.08)
    assert seeing == pytest.approx(node_solver, abs=0.08 * (node_solver < 1))


def test_a_part_of_a_name_is_refused_as_a_node():
    task = setup_of("task=attributed").task
    with pytest.raises(GraphmechError, match="'1' is only a part of a node's name"):
        parse_prompt(task, '{"edges": [["1A", "2B"]], "start": "1", "goal": "2B"}')
