"""Other formats write other text, and mean the same."""

import random
from dataclasses import replace

import networkx as nx
import pytest
import torch

from graphmech import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.measurements.accuracy import Accuracy
from graphmech.measurements.findings import Findings
from graphmech.models.reasoner import Reasoner
from graphmech.patching.pairs import minimal_pairs
from graphmech.tasks.example import Query
from graphmech.tasks.mistakes import explain_slip
from graphmech.tasks.parsing import parse_prompt
from graphmech.training.batches import BatchMaker
from tests.rules.by_hand import assert_every_way_says_the_same, random_rules
from tests.support import batch_loss, setup_of, tiny_model, to_networkx

TEXTS = {
    "default": ("<START> 7 2 | 4 7 S 4 E 2 PATH", "4 7 2 <END>"),
    "path_star": ("7 , 2 | 4 , 7 / 4 , 2 =", "4 , 7 , 2 <END>"),
    "query_first": ("<START> S 4 E 2 EDGES 7 2 | 4 7 PATH", "4 7 2 <END>"),
    "edge_steps": ("<START> 7 2 | 4 7 S 4 E 2 PATH", "4 7 ; 7 2 <END>"),
}
ODD = (
    'format.prompt="{goal} FROM {start} : {edges} ="',
    'format.edge="( {target} <- {source} )"',
    'format.between_edges=""',
    'format.end="DONE ."',
)
CASES = [(f"format={name}",) for name in TEXTS] + [ODD, ("format=edge_steps", "task=attributed")]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: case[-1])
def setup(request):
    return setup_of(*request.param, "data.max_nodes=6", "data.edge_drop=0.3")


@pytest.mark.parametrize("name", TEXTS)
def test_each_shipped_format_writes_its_text(name):
    task = setup_of(f"format={name}").task
    asked = task.example(Graph(((7, 2), (4, 7))), Query(task.query_forms[0], (4, 2)))
    solved = task.solved(asked, random.Random(0))
    assert tuple(map(task.vocab.decode, (solved.prompt, solved.answer))) == TEXTS[name]
    for text in (
        TEXTS[name][0],
        "7,2|4,7/4,2=",
        '{"edges": [[7, 2], [4, 7]], "start": 4, "goal": 2}',
    ):
        assert parse_prompt(task, text) == asked


def test_prompts_are_read_back_and_roles_name_their_tokens(setup):
    task = setup.task
    for example in setup.source.examples("test", 30):
        begun = replace(example, answer=example.answer[: -len(task.layout.end)])
        assert parse_prompt(task, task.vocab.decode(begun.tokens)) == begun
        for token, role in zip(example.tokens, task.layout.tokens(example), strict=True):
            assert (role.node is None) == task.vocab.is_keyword(token)
            assert role.node is None or token in task.layout.names[role.node]
        for span, edge in zip(task.layout.spans(example), example.graph.edges, strict=True):
            assert tuple(
                example.tokens[at] for at in span.source + span.target
            ) == task.write_nodes(edge)


def test_answers_are_graded_as_networkx_would_and_any_changed_token_matters(setup):
    task = setup.task
    for example in setup.source.examples("test", 20):
        best = list(nx.all_shortest_paths(to_networkx(example.graph), *example.query.nodes))
        assert (
            task.plain.path_of(task.as_plain(example)) in best and task.grade(example)["shortest"]
        )
        right = task.right_tokens(example)
        for place, token in enumerate(example.answer):
            assert token in right[place]
            assert task.can_be_right(replace(example, answer=example.answer[:place]))
            for other in set(range(len(task.vocab))) - set(right[place]):
                changed = (*example.answer[:place], other, *example.answer[place + 1 :])
                assert not task.grade(replace(example, answer=changed))["shortest"]


def test_pairs_differ_in_one_token_of_the_evidence(setup):
    task = setup.task
    pairs = minimal_pairs(task, setup.source.examples("test", 60), 20).pairs
    assert len(pairs) >= 10
    for pair in pairs:
        first, second = pair.first.example, pair.second.example
        differs = [
            at for at, (a, b) in enumerate(zip(first.tokens, second.tokens, strict=True)) if a != b
        ]
        assert differs == [task.layout.spans(first)[pair.edge][pair.edit.end][pair.edit.part]]


def test_a_packed_batch_has_the_loss_of_its_examples_alone(setup):
    train = setup.settings.train.model_copy(update={"soft_targets": False, "prompt_weight": 0})
    model, maker = tiny_model(setup.task), BatchMaker(setup.source, train)
    examples = setup.source.examples("val", 3)

    batch = maker.pack([[example] for example in examples], 1)
    expected = -torch.cat(list(Reasoner(model, setup.task).likelihoods(examples))).log().mean()
    assert batch_loss(model, batch).item() == pytest.approx(expected.item(), rel=1e-4)
    assert batch_loss(
        model, BatchMaker(setup.source, setup.settings.train).backbone_batch(0, 0, 1)
    ).isfinite()


def test_program_py_reads_the_format(setup, tmp_path):
    examples = setup.source.examples("val", 2)
    found = random_rules(setup.task, examples, random.Random(0))
    assert_every_way_says_the_same(found, setup.task, examples, tmp_path)


def test_with_no_edge_list_a_model_is_judged_against_a_random_walker():
    figures = {"task": 0.5, "world_solver": 1.0, "global_chance": 0.01, "examples": 100}
    task = setup_of("format=no_edges").task
    [verdict] = Accuracy().verdicts(
        Findings({f"accuracy/{k}": v for k, v in figures.items()}, task=task)
    )
    assert not verdict.is_final and "0.010 for a random walker" in verdict.evidence


def test_with_no_edge_list_the_world_grades_and_no_query_is_in_two_splits():
    setup = setup_of("format=no_edges", "graph.nodes=30", "graph.density=0.1")
    task, world = setup.task, to_networkx(setup.task.world.graph)
    splits = [setup.source.examples(split, 10_000) for split in ("train", "val", "test")]
    queries = [one.query.nodes for split in splits for one in split]
    assert (
        len(set(queries))
        == len(queries)
        == sum(
            hops > 1
            for _, found in nx.all_pairs_shortest_path_length(world)
            for hops in found.values()
        )
    )
    for one in splits[2]:
        start, goal, *path = map(int, task.vocab.decode(one.tokens[:-1]).split())
        assert path in nx.all_shortest_paths(world, start, goal)
        assert not task.is_right(replace(one, answer=(*one.prompt, *task.layout.end)))


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (['format.prompt="{edges} {start} {goal} ="'], "where the edge list ends"),
        (['format.prompt="{query} {edges}"'], "where the edge list ends"),
        (['format.prompt="{edges} | {start} {goal}"'], "where the edge list ends"),
        (['format.prompt="{edges} S {start}"'], "each of {start}, {goal}, {edges} once"),
        (['format.edge="{source} {source}"'], "each of {source}, {target} once"),
        (['format.end=""', "task=reachability"], "where an answer ends"),
        (['format.end=";"', 'format.between_steps=";"'], "where an answer ends"),
        (['format.between_edges="s"'], "differ only in case"),
        (['format.step="{target} {source}"'], "before"),
        (["format=edge_steps", "task=reachability"], "answers are no paths"),
        (["format=no_edges", "graph=fresh"], "graded against the world"),
        (["format=query_first", "data.truncate=0.5"], "open with their edges"),
        (["model.context=40"], "the limit is 40"),
    ],
)
def test_a_doubtful_format_is_refused(overrides, words):
    with pytest.raises(GraphmechError, match=words):
        setup_of(*overrides).source.examples("val", 5)


@pytest.mark.parametrize(
    ("name", "answer", "why"),
    [
        ("default", "6 0 <END>", "6→0 is not listed; 7 would be right"),
        ("default", "6 3 0 <END>", "6→3 leads to a dead end; 7 would be right"),
        ("default", "6 7 <END>", "it ends at 7; 0 would be right"),
        ("edge_steps", "6 0 <END>", "6→0 is not listed; 7 would be right"),
        ("edge_steps", "6 7 ; 6 0 <END>", "token 4 is 6"),
    ],
)
def test_a_wrong_answer_is_explained(name, answer, why):
    task = setup_of(f"format={name}").task
    asked = parse_prompt(task, "6 7 | 7 0 | 6 3 S 6 E 0 PATH")
    assert explain_slip(task, replace(asked, answer=task.vocab.encode(answer))).why == why


def test_a_query_of_one_keyword_is_no_part_of_the_last_edge():
    task = setup_of("task=substructure").task
    spans = task.layout.spans(parse_prompt(task, "1 2 | 1 3 T 1"))
    assert [span.whole for span in spans] == [
        [1, 2, 3],
        [4, 5],
    ]
