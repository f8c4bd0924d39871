"""Rules: what is printed runs, their words follow them, and their tests can fail."""

import random
from dataclasses import replace

import networkx as nx
import pytest

from experiments.planted import PLANS, planted_model, planted_source
from graphmech.api.program import Program
from graphmech.measurements.program.overlap import has_choice
from graphmech.measurements.program.rule_tests import Steps, attention_tests, transplant_test
from graphmech.models.reasoner import Reasoner
from graphmech.programs.language import Code, Head
from graphmech.programs.record import Record
from graphmech.programs.rules.evidence import without_last_token
from graphmech.programs.rules.language import (
    Answer,
    Copy,
    Filter,
    Guard,
    Keep,
    Match,
    Rule,
    Rules,
)
from graphmech.programs.rules.naming import named, search_steps
from graphmech.programs.rules.states import States, edge_table, held_edges, steps_of
from graphmech.programs.rules.wording import Wording
from graphmech.tasks.parsing import parse_prompt
from tests.programs.by_hand import ROLE, assert_program_py_computes_the_same
from tests.support import setup_of, to_networkx

SETUP = setup_of("task.test_hops=[2,2]")
TASK, ANSWER = SETUP.task, ROLE("answer")
AT_THE_GOAL = Guard(("current", "goal"), False, "'<END>'")


def rule(layer, *filters, role=ANSWER, **keeps):
    """A filter such as `?target goal` is a preference, and `source !goal` is negated."""
    words = (one.strip("?").replace("!", "").split() for one in filters)
    both = zip(words, filters, strict=True)
    made = (Filter((Match(*match, "!" in one),), "?" in one) for match, one in both)
    return Rule((Head(layer, 0),), role, tuple(made), tuple(Keep(*one) for one in keeps.items()))


def rules(*some, votes):
    return Rules(some, (Answer(ANSWER, (AT_THE_GOAL,), tuple(votes)),))


SUCCESSORS, INTO_GOAL = rule(1, "source current", f="target"), rule(1, "target goal", b="source")
FORWARD = rules(SUCCESSORS, rule(2, "target goal", "?source f", v="source"), votes="v")
BACKWARD = rules(INTO_GOAL, rule(2, "source current", "?target b", v="target"), votes="v")
TOGETHER = rules(SUCCESSORS, INTO_GOAL, votes="fb")
WALK = replace(
    rule(1, "target frontier", b="source"),
    heads=tuple(Head(layer, 0) for layer in range(1, 5)),
    walks_from="goal",
)
WALKING = Rules((WALK, SUCCESSORS), (Answer(ANSWER, (AT_THE_GOAL,), among=("b", "f")),))
BOTH = (Match("source", "current"), Match("target", "goal"))
ADDING = replace(rule(1, s="source", t="target"), filters=(Filter(BOTH), Filter(BOTH, True, True)))


@pytest.mark.parametrize("program", [FORWARD, BACKWARD, TOGETHER])
def test_the_printed_text_alone_finds_what_networkx_does(program):
    printed = {}
    exec(Wording(program).text(), printed)
    for example in SETUP.source.examples("test", 20):
        start, goal = example.query.nodes
        middles = {
            path[1] for path in nx.all_shortest_paths(to_networkx(example.graph), start, goal)
        }
        said = printed["what_next"](example.graph.edges, current=start, goal=goal, at="answer")
        prompt = f"{TASK.vocab.decode(example.prompt)} {start}"
        assert said == middles == set(map(int, Program(TASK, Code(), program).say(prompt)))


def test_a_loop_walks_back_one_edge_at_a_time():
    program = Program(TASK, Code(), WALKING)
    prompt = "0 1 | 1 2 | 2 3 | 3 4 | 4 5 | 5 6 | 1 9 S {0} E 6 PATH {0}"
    assert program.rules[0].repeats == 4 and "for _ in range(4):" in str(program)
    assert program.rules[0].sentence.endswith("a node n edges away takes n loops.")
    assert program.say(prompt.format(1)) == {"2"} and program.say(prompt.format(5)) == {"6"}
    assert program.rules[0].edges(prompt.format(3)) == [2, 3, 4, 5]
    assert program.say(prompt.format(0)) == set()  # node 1 is five edges away, one too many


def test_a_rule_that_adds_two_conditions_takes_both_or_else_either():
    [adding] = Program(TASK, Code(), rules(ADDING, votes="st")).rules
    assert adding.edges("1 2 | 1 4 | 3 4 | 5 6 S 1 E 4 PATH 1") == [1]
    assert adding.edges("1 2 | 2 4 | 3 4 | 5 6 S 1 E 4 PATH 1") == [0, 1, 2]
    assert "either leave the current node or end at the goal, narrowed to those that both" in (
        adding.sentence
    )


def test_a_scratchpads_nodes_stand_for_the_edges_into_them():
    task = setup_of("experiment=search_scratchpad").task
    example = parse_prompt(task, "1 2 | 3 2 | 2 4 S 1 E 4 PATH 4 2 3")
    plain, noted = (edge_table(task, [example], (), on, (len(example.tokens), 3)) for on in (0, 1))
    assert not plain[0, -3:].any()
    assert noted[0, -3:].int().tolist() == [[0, 0, 1], [1, 1, 0], [0, 0, 0]]


SHAPES = [(2, 3, 0, 0), (2, 2, 1, 1), (2, 1, 0, 1), (2, 0, 2, 0)]
"""How many names an answer's guard, votes, `among` and `but` have."""


def random_rules(task, examples, rng):
    """They use every part of the language."""
    states = States(task, [steps_of(task, one, task.has_world) for one in examples])
    made, answers, ends, sets = [], [], ["source", "target", "either"], []
    if task.layout.edge:
        last = task.layout.roles(examples[0])[
            [t.edge for t in task.layout.tokens(examples[0])].index(0)
        ]
        made.append(rule(0, "target source", role=last, joined="source"))
        ends.append("joined")
    always = {}
    for role, rows in states.rows.items():
        known = [name for name in states.given if states.values[name][rows].all()]
        always[role] = known + [name for name in states.given if name not in states.singles]
    for number in range(3):
        names = [*states.given, *sets]
        matches = (Match(rng.choice(ends), rng.choice(names), rng.random() < 0.3) for _ in range(9))
        filters = [Filter((next(matches), next(matches))), Filter((next(matches),), True)]
        filters.append(Filter(filters[0].matches, True, needs_all=True))
        keep = Keep(f"set_{number}", rng.choice(ends))
        made.append(Rule((Head(number, 0),), role, tuple(filters[number % 2 :]), (keep,)))
        sets.append(keep.name)
    if "goal" in states.singles:
        made.append(WALK)
        sets.append("b")
    for role, known in always.items():
        guarded, *used = (tuple(rng.sample(known + sets, n)) for n in rng.choice(SHAPES))
        guard = Guard(guarded, rng.random() < 0.2, rng.choice(states.keywords))
        answers.append(Answer(role, (guard,), *used, tuple(states.keywords[: rng.randrange(2)])))
    return Rules(tuple(made), tuple(answers))


@pytest.mark.parametrize(
    "overrides",
    [
        ("task=path",),
        ("task=reversed_path", "graph.directed=false"),
        ("task=attributed",),
        ("task=substructure",),
        ("task=reachability",),
        ("format=edge_steps",),
        ("experiment=search_scratchpad", "graph.look_ahead=3"),
    ],
    ids=" ".join,
)
def test_what_is_printed_says_what_the_program_says_for_every_task(overrides, tmp_path):
    setup, rng = setup_of(*overrides), random.Random(0)
    for example in setup.source.examples("test", 3):
        found = random_rules(setup.task, without_last_token([example]), rng)
        record = Record(confirmed=True, code=Code(), rules=found, rival=None)
        example = replace(example, answer=example.answer[:9])
        assert_program_py_computes_the_same(record, setup.task, [example], tmp_path)


@pytest.mark.parametrize(
    ("filters", "end", "clause"),
    [
        (["source current"], "source", "leave the current node"),
        (["target current"], "target", "end at the current node"),
        (["source !goal"], "target", "do not leave the goal"),
        (["source goal", "target start"], "target", "leave the goal and end at the start"),
        (
            ["source goal", "?target start"],
            "target",
            "leave the goal, narrowed to those that end at the start if any do",
        ),
    ],
)
def test_a_changed_rule_gets_a_changed_sentence(filters, end, clause):
    before, after = FORWARD, FORWARD.with_rule(0, rule(1, *filters, f=end))
    old, new = (Program(TASK, Code(), one).rules[0].sentence for one in (before, after))
    assert (
        old
        != new
        == f"`f` holds the {end}s of the edges that {clause}, or nothing if no edge fits."
    )


def test_a_rule_that_failed_its_test_gets_no_sentence():
    program = Program(TASK, Code(), FORWARD.with_rule(0, replace(SUCCESSORS, confirmed=False)))
    assert program.rules[0].sentence == "Not understood." and "`f` holds" not in str(program)


@pytest.mark.parametrize(
    ("program", "steps", "names"),
    [
        (FORWARD, [(True, 1)], "successors via"),
        (BACKWARD, [(False, 1)], "before_goal via"),
        (TOGETHER, [], "successors before_goal"),
        (WALKING, [(False, 3)], "reached successors"),
    ],
)
def test_names_and_possible_steps_of_a_search(program, steps, names):
    assert [step[:2] for step in search_steps(TASK, program)] == steps
    assert [one.keeps[0].name for one in named(program, TASK).rules] == names.split()


def test_attention_and_the_transplant_pass_the_planted_rules_and_fail_others():
    source = planted_source()
    task, read = source.task, source.examples("test", 40)
    reasoner = Reasoner(planted_model(task, PLANS["forward, early"]), task)
    choices = [choice for one in read for choice in task.choices(one)]
    chosen = has_choice(task, read, choices).numpy()
    steps = Steps(read, choices, [min(one.right) for one in choices], chosen, ~chosen)
    copies = [
        Copy((Head(0, 0),), ROLE("target"), ROLE("source"), 1),
        Copy((Head(0, 1),), ANSWER, ROLE("goal"), 2),
        Copy((Head(5, 1),), ANSWER, ROLE("goal"), 3),
    ]
    right, wrong = (replace(one, copies=tuple(copies)) for one in (FORWARD, BACKWARD))
    assert [row["confirmed"] for row in attention_tests(right, reasoner, read)] == [1, 1]
    assert attention_tests(wrong, reasoner, read)[0]["confirmed"] == 0
    found, _ = transplant_test(right, reasoner, steps)
    assert found["transplant"] == 1 and found["transplant/blind"] < 0.8
    assert transplant_test(wrong, reasoner, steps)[0]["transplant"] < 0.8


def test_an_edge_that_is_merged_into_the_next_source_is_read_there():
    example, source = parse_prompt(TASK, "1 2 | 3 4 S 1 E 4 PATH"), ROLE("source")
    ends = [
        Copy((Head(0, 0),), source, ROLE(of), back) for of, back in (("target", 2), ("source", 3))
    ]
    assert held_edges(TASK, example, ends)[1:6] == [0, 0, 0, 0, 1]
    assert held_edges(TASK, example, ends[:1])[1:6] == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(("layer", "is_said"), [(0, True), (1, False)])
def test_the_scratchpad_is_said_to_be_read_only_if_a_later_head_can(layer, is_said):
    filling = rule(layer, "target noted", role=ROLE("scratchpad"), b="source")
    assert ("Later heads" in Wording(rules(filling, SUCCESSORS, votes="f")).function()) == is_said
