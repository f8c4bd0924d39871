"""The interpreter against networkx and hand arithmetic, and what is read off a program's lines."""

import math
from dataclasses import replace

import networkx as nx
import pytest
import torch

from graphmech.api.program import Program
from graphmech.measurements.program.overlap import program_says
from graphmech.programs.batch import Batch
from graphmech.programs.interpreter import Machine
from graphmech.programs.language import Code, Match, Output, Term
from graphmech.programs.listing import listing
from graphmech.programs.names import identifier
from graphmech.programs.naming import named
from graphmech.programs.pruning import with_twins_joined
from graphmech.programs.regression import sparse_fit
from graphmech.tasks.parsing import parse_prompt
from tests.programs.by_hand import (
    BACKWARD,
    FORWARD,
    GOAL,
    MERGE,
    PREDECESSORS,
    ROLE,
    SOURCE,
    SUCCESSORS,
    SURE,
    TARGET,
    line,
    program,
)
from tests.support import setup_of, to_networkx

SETUP = setup_of("task.test_hops=[2,2]")
TASK, EXAMPLES = SETUP.task, SETUP.source.examples("test", 30)
PROMPT = "4 5 | 1 3 | 4 2 | 5 7 S 4 E 7 PATH 4"


@pytest.mark.parametrize("code", [FORWARD, BACKWARD])
def test_a_search_written_by_hand_finds_what_networkx_does(code):
    found = Program(TASK, named(code), None)
    for example in EXAMPLES:
        graph, (start, goal) = to_networkx(example.graph), example.query.nodes
        prompt = TASK.vocab.decode(example.prompt)
        middles = {str(path[1]) for path in nx.all_shortest_paths(graph, start, goal)}
        said = found.predict(f"{prompt} {start}")
        assert {word for word, share in said.items() if share > 0.01} == middles
        assert found.predict(prompt)[str(start)] > 0.99
        assert found.predict(f"{prompt} {start} {min(middles)} {goal}")["<END>"] > 0.99
        held = found.variables(f"{prompt} {start}")
        name, nodes = (
            ("successors", graph.succ[start])
            if code is FORWARD
            else ("predecessors", graph.pred[goal])
        )
        assert held[name][-1] == pytest.approx({str(node): 1 / len(nodes) for node in nodes})
        assert held["source"][2] == {str(example.graph.edges[0][0]): 1} and not held["source"][1]


def test_a_batch_gives_what_each_prompt_does_alone():
    code = FORWARD.with_weights(weight / 10 for weight in FORWARD.weights)
    examples = setup_of().source.examples("test", 8) + setup_of("data.max_nodes=6").source.examples(
        "test", 8
    )
    alone = torch.cat([program_says(code, TASK, [one]) for one in examples])
    assert torch.allclose(program_says(code, TASK, examples), alone, atol=1e-6)


def test_soft_attention_and_each_kind_of_term_by_hand():
    soft = line(1, "answer", [Match(SOURCE, "token", weight=math.log(5))], f=TARGET)
    batch = Batch.of(TASK, [parse_prompt(TASK, PROMPT)], last_only=True)
    # Of 18 tokens, the targets 5 and 2 count 5 times, and 3 and 7 once.
    held = {"5": 5 / 26, "2": 5 / 26, "3": 1 / 26, "7": 1 / 26}
    world = to_networkx(TASK.world.graph)
    for term, expected in [
        (Term("copy", ("f",)), held),
        (Term("any", ("f",)), {word: math.tanh(20 * share) for word, share in held.items()}),
        (Term("both", ("f", "g")), {"7": math.tanh(20 / 26)}),
        (Term("keyword", ("f",), "<END>"), {"<END>": 12 / 26}),
        (Term("keyword", ("f", "g"), "<END>"), {"<END>": 1 / 26}),
        (Term("keyword", (), "PATH"), {"PATH": 1}),
        (Term("node"), dict.fromkeys("0123456789", 1)),
        (Term("successors", ("token",)), {str(node): 1 for node in world.succ[4]}),
        (Term("predecessors", ("g",)), {str(node): 1 for node in world.pred[7]}),
    ]:
        code = Code((MERGE, GOAL, soft), (Output(ROLE("answer"), (replace(term, weight=2),)),))
        scores = [2 * expected.get(word, 0) for word in TASK.vocab.words]
        assert Machine(batch).run(code)[0, 0].tolist() == pytest.approx(scores, abs=1e-5), term


def test_a_swap_tells_forward_from_backward():
    pair = [[parse_prompt(TASK, text)] for text in (PROMPT, PROMPT.replace("5 7", "2 7"))]
    for code, swapped, said in [(FORWARD, SUCCESSORS, "5"), (BACKWARD, PREDECESSORS, "2")]:
        batch = Batch.of(TASK, *pair, last_only=True).with_swaps(
            {swapped.unit: torch.ones(1, 1).bool()}, 1
        )
        tops = Machine(batch).run(code).argmax(-1)[:, 0].tolist()
        assert TASK.vocab.decode(tops) == f"5 2 {said}"


TWO_AHEAD = line(3, "answer", [Match(SOURCE, "f", weight=SURE)], h=TARGET)


def test_the_listing():
    code = BACKWARD.with_weights(weight / 10 for weight in BACKWARD.weights)
    assert listing(named(code)).splitlines() == [
        " 1. head 1.1 at target: source = source.token by 3.0 (1 back)",
        " 2. head 1.1 at answer: goal = goal.token by 3.0 (is goal)",
        " 3. head 2.1 at PATH: start = start.token by 3.0 (is start)",
        " 4. head 3.1 at answer: predecessors = target.source by 3.0 (target.token is goal)",
        " 5. head 5.1 at answer: found_targets = target.token by 3.0 (target.source is current)",
        "        + 3.0 (target.token in any(predecessors))",
        " 6. at PATH: say 3.0 start",
        " 7. at answer: say 3.0 found_targets + 12.0 <END> (current matches goal)",
    ]


def test_unused_lines_go_and_twins_become_one():
    twin = line(2, "answer", SUCCESSORS.conditions, t=TARGET)
    code = program(SUCCESSORS, twin, replace(PREDECESSORS, heads=TWO_AHEAD.heads), said="ft")
    assert code.without_unused().lines == code.lines[:-1]
    [joined] = with_twins_joined(code)
    assert joined.lines[3].heads == ((1, 0), (2, 0)) and len(joined.lines) == 5
    assert joined.outputs[1].terms[0] == Term("copy", ("f",), weight=2 * SURE)
    assert torch.allclose(*(program_says(one, TASK, EXAMPLES) for one in (code, joined)), atol=1e-5)


@pytest.mark.parametrize(
    ("task", "text", "roles"),
    [
        ("path", "1 2 | 2 4 S 1 E 4 PATH 1 2",
         "source target separator source target 'S' start 'E' goal 'PATH' answer answer"),
        ("attributed", "1A 2B S 1A E 2B PATH 1",
         "source#id source#letter target#id target#letter "
         "'S' start#id start#letter 'E' goal#id goal#letter 'PATH' answer#id"),
        ("substructure", "1 2 T 1 2 3 , 4", "source target 'T' answer@1 answer@2 answer@3 ',' answer@1"),
    ],
)  # fmt: skip
def test_roles(task, text, roles):
    task = setup_of(f"task={task}").task
    assert task.layout.roles(parse_prompt(task, text)) == ["'<START>'", *roles.split()]


def test_names_are_distinct_identifiers():
    taken = []
    for text in ("left node", "left node", "class", "','", "7", "größe", "x 1", "x 1"):
        taken.append(identifier(text, taken))
    assert " ".join(taken) == "left_node left_node_b the_class the_symbol the_7 gr_e x_1 x_1b"


def test_the_sparse_fit_finds_planted_weights_among_decoys():
    features = torch.randn(30, 400, 12, generator=torch.Generator().manual_seed(0))
    features[9] = features[4]
    target = (2 * features[4] - 0.7 * features[17]).softmax(1)
    plainness = torch.ones(30).index_fill(0, torch.tensor(4), 0.9)
    found = sparse_fit(features, target, torch.zeros_like(target), plainness, 0.001, 7)
    assert found == pytest.approx({9: 2, 17: -0.7}, abs=0.03)
