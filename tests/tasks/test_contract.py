"""What every task YAML must keep to, the documented example included."""

import random
from dataclasses import replace

import pytest

from graphmech.graphs.subgraphs import SPLITS, fingerprint
from graphmech.launch.composing import conf_dir
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.vocab import END
from tests.support import ROOT, setup_of

EXAMPLES = ROOT / "docs" / "examples"
TASKS = sorted(
    file.stem for folder in (conf_dir(), EXAMPLES) for file in folder.glob("task/*.yaml")
)
CASES = [
    (f"task={task}", f"graph.directed={directed}") for task in TASKS for directed in (True, False)
]


@pytest.fixture(
    scope="module",
    params=[
        *CASES,
        ("graph=fresh",),
        ("experiment=trees",),
        ("experiment=path_star", "task=reversed_path"),
        ("graph=fresh", "task=attributed", "graph.directed=false"),
        ("task=substructure", "task.patterns=[T,C,Q,D]"),
    ],
    ids=" ".join,
)
def setup(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        return setup_of(*request.param, config_dir=EXAMPLES)


@pytest.fixture(scope="module")
def examples(setup):
    return setup.source.examples("test", 40)


def test_reference_answers_earn_every_grade(setup, examples):
    for example in examples:
        assert setup.task.grade(example) == dict.fromkeys(setup.task.grades, True)
        assert example.answer.index(END) == len(example.answer) - 1


def test_any_tokens_can_be_graded_and_an_answer_needs_its_end(setup, examples):
    rng = random.Random(0)
    for example in examples:
        assert not any(setup.task.grade(replace(example, answer=example.answer[:-1])).values())
        noise = tuple(rng.choices(range(len(setup.task.vocab)), k=12))
        assert not any(setup.task.grade(replace(example, answer=(*noise, END))).values())


def test_text_parses_back(setup, examples):
    for example in examples:
        text = setup.task.vocab.decode(example.tokens[:-1])
        assert parse_prompt(setup.task, text) == replace(example, answer=example.answer[:-1])


def test_roles_and_spans_point_at_the_right_tokens(setup, examples):
    task = setup.task
    for example in examples:
        for token, role in zip(example.tokens, task.layout.tokens(example), strict=True):
            assert role.node is None or token in task.layout.names[role.node]
        for place, (u, v) in enumerate(example.graph.edges):
            span = task.layout.spans(example)[place]
            written = tuple(example.tokens[at] for at in span.source + span.target)
            assert written == task.write_nodes([u, v])


def test_an_answer_fails_without_its_evidence_and_needs_no_other_edge(setup, examples):
    task, checked = setup.task, 0
    for example in examples:
        steps = task.evidence(example)
        assert len(steps) == len(example.answer)
        used = {edge for step in steps if step for edge in step.edges}
        assert all(step.needed in step.edges for step in steps if step)
        only = replace(example.graph, edges=tuple(example.graph.edges[edge] for edge in used))
        assert task.grade(replace(example, graph=only))[task.headline]
        for edge in used:
            checked += not task.grade(replace(example, graph=example.graph.without(edge)))[
                task.headline
            ]
    assert checked > sum(any(task.evidence(example)) for example in examples) > 10


def test_right_tokens_cover_every_answer_that_solve_gives(setup, examples):
    task, rng = setup.task, random.Random(0)
    for example in examples:
        right = task.right_tokens(example)
        assert all(token in options for token, options in zip(example.answer, right, strict=True))
        for _ in range(5):
            other = task.solve(example.graph, example.query, rng)
            fork = next((n for n, token in enumerate(other) if token != example.answer[n]), 0)
            assert other[fork] in right[fork]


def test_splits_share_no_subgraph_and_are_repeatable(setup):
    marks = [
        {fingerprint(one.graph) for one in setup.source.examples(split, 60)} for split in SPLITS
    ]
    assert len(set.union(*marks)) == sum(map(len, marks))
    anew = ExampleSource(setup.task, setup.settings.data, setup.settings.seed)
    assert anew.examples("val", 5) == setup.source.examples("val", 9)[:5]
    assert anew.examples("val", 70) == setup.source.examples("val", 70)
