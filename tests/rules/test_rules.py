"""Rules: what is printed runs, and their words follow them."""

import random
import re
from dataclasses import replace

import networkx as nx
import pytest

from graphmech.config.settings import ModelSettings
from graphmech.rules.drafting import trim_walk
from graphmech.rules.language import Answer, Filter, Match, Rules
from graphmech.rules.naming import SearchStep, name_sets, search_steps
from graphmech.rules.printing import Printer
from graphmech.rules.wording import VOTING
from graphmech.theories.heads import Head
from tests.rules.by_hand import (
    ANSWER,
    BACKWARD,
    FORWARD,
    ROLE,
    STOPPING,
    SUCCESSORS,
    TOGETHER,
    WALK,
    WALKING,
    assert_every_way_says_the_same,
    program_of,
    random_rules,
    rule,
    rules,
)
from tests.support import setup_of, to_networkx

SETUP = setup_of("task.test_hops=[2,2]")
TASK = SETUP.task
BOTH = (Match("source", "current"), Match("target", "goal"))
ADDING = replace(rule(1, s="source", t="target"), filters=(Filter(BOTH), Filter(BOTH, True, True)))


@pytest.mark.parametrize("program", [FORWARD, BACKWARD, TOGETHER])
def test_the_printed_text_alone_finds_what_networkx_does(program):
    served = program_of(TASK, program)
    printed = {}
    exec(Printer(program).text(), printed)
    for example in SETUP.source.examples("test", 20):
        start, goal = example.query.nodes
        paths = nx.all_shortest_paths(to_networkx(example.graph), start, goal)
        said = printed["what_next"](
            example.graph.edges, current=start, goal=goal, at="answer", look=lambda _, kept: kept
        )
        prompt = f"{TASK.vocab.decode(example.prompt)} {start}"
        assert said == {path[1] for path in paths} == set(map(int, served.say(prompt)))


def test_a_loop_walks_back_one_edge_at_a_time():
    program = program_of(TASK, WALKING)
    prompt = "0 1 | 1 2 | 2 3 | 3 4 | 4 5 | 5 6 | 1 9 S {0} E 6 PATH {0}"
    assert program.rules[0].repeats == 4 and "for loop in range(1, 5):" in str(program)
    assert program.say(prompt.format(1)) == {"2"} and program.say(prompt.format(5)) == {"6"}
    assert program.rules[0].edges(prompt.format(3)) == [2, 3, 4, 5]
    assert program.say(prompt.format(0)) == set()  # node 1 is five edges away, one too many


def test_a_walk_that_stops_at_the_current_node_gives_every_shortest_way_on(tmp_path):
    program = program_of(TASK, STOPPING)
    examples = setup_of("task.test_hops=[2,4]").source.examples("test", 30)
    for example in examples:
        start, goal = example.query.nodes
        paths = nx.all_shortest_paths(to_networkx(example.graph), start, goal)
        said = program.say(f"{TASK.vocab.decode(example.prompt)} {start}")
        assert set(map(int, said)) == {path[1] for path in paths}
    assert program.rules[0].edges("0 1 | 1 2 | 2 3 | 3 4 S 2 E 4 PATH 2") == [2, 3]
    assert_every_way_says_the_same(STOPPING, TASK, examples, tmp_path)


def test_a_walk_ends_before_the_layer_of_the_rule_that_reads_it():
    reader = rule(3, "source current", "?target b", m="target")
    assert [head.layer for head in trim_walk(WALK, [WALK, reader]).heads] == [1, 2]
    assert trim_walk(WALK, [WALK, SUCCESSORS]) == WALK


def test_a_rule_after_a_guard_makes_no_claim_where_the_guard_answers():
    [successors, _] = program_of(TASK, FORWARD).rules
    assert successors.edges("1 2 | 2 1 S 1 E 2 PATH 1") == [0]
    assert successors.edges("1 2 | 2 1 S 1 E 2 PATH 1 2") is None


def test_a_rule_that_adds_two_conditions_takes_both_or_else_either():
    [adding] = program_of(TASK, rules(ADDING, votes="st")).rules
    assert adding.edges("1 2 | 1 4 | 3 4 | 5 6 S 1 E 4 PATH 1") == [1]
    assert adding.edges("1 2 | 2 4 | 3 4 | 5 6 S 1 E 4 PATH 1") == [0, 1, 2]
    assert "either leave the current node or end at the goal, narrowed to those that both" in (
        adding.sentence
    )


def test_a_reader_chooses_among_the_edges_that_a_scratchpad_has_fetched(tmp_path):
    setup = setup_of("experiment=search_scratchpad", "graph.look_ahead=3")
    notes = ROLE("scratchpad")
    fetch = rule(1, "target noted", role=notes)
    reader = replace(rule(2, role=notes, opened="source"), reads_notes=True)
    answer = Answer(notes, votes=("opened",), but=("scratchpad",), otherwise=("'THEN'",))
    fitted = Rules((fetch, reader), (answer,))
    program = program_of(setup.task, fitted)
    prompt = "1 2 | 3 2 | 2 4 | 1 5 S 1 E 4 PATH 4 2"
    assert program.say(prompt) == {"1", "3"} and program.say(f"{prompt} 3 1") == {"THEN"}
    assert program.rules[0].edges(prompt) == program.rules[1].edges(prompt) == [0, 1, 2]
    assert_every_way_says_the_same(fitted, setup.task, setup.source.examples("test", 3), tmp_path)


def test_a_stored_join_still_runs():
    join = rule(0, "target source", role=ROLE("target"), upstream="source")
    two_steps = rule(1, "upstream current", far="target")
    program = program_of(TASK, Rules((join, two_steps), (Answer(ANSWER, votes=("far",)),)))
    assert program.say("1 2 | 2 3 | 3 4 S 1 E 4 PATH 1") == {"3"}


def test_a_rule_that_no_answer_uses_is_still_printed():
    program = program_of(TASK, rules(SUCCESSORS, rule(2, "target goal", b="source"), votes="f"))
    assert program.rules[1].edges("1 2 | 2 3 S 1 E 3 PATH 1") == [1]


@pytest.mark.parametrize(
    "overrides",
    [
        ("task=path",),
        ("task=reversed_path", "graph.directed=false"),
        ("task=attributed",),
        ("task=substructure",),
        ("task=reachability",),
        ("task=next_step",),
        ("format=edge_steps",),
        ("experiment=search_scratchpad", "graph.look_ahead=3"),
    ],
    ids=" ".join,
)
def test_what_is_printed_says_what_the_arrays_say_for_every_task(overrides, tmp_path):
    setup = setup_of(*overrides)
    rng = random.Random(0)
    for example in setup.source.examples("test", 3):
        fitted = random_rules(setup.task, [example], rng)
        assert_every_way_says_the_same(fitted, setup.task, [example], tmp_path)
        assert_every_term_is_explained(fitted)


def assert_every_term_is_explained(program):
    """Asserts that each argument in a line's code has a note, beside that line and in the function."""
    printer = Printer(program)
    function = printer.function()
    comments = " ".join(re.findall(r"# (.*)", function))
    arguments = set(re.findall(r"\w+", function.splitlines()[0])[2:])
    arguments -= {"edges", "at", "look", "start", "goal"}
    for line, entry in zip([*program.rules, *program.answers], printer.entries(), strict=True):
        notes = printer.words.glossary_for(line)
        code_without_strings = re.sub(r'"[^"]*"', "", entry.code)
        for name in arguments.intersection(re.findall(r"\w+", code_without_strings)):
            assert any(f"`{name}`" in note for note in notes), name
        assert all(note.replace("- ", "-") in comments.replace("- ", "-") for note in notes)
        assert ("most_votes" in entry.code) == ("counts twice" in entry.sentence)
    assert ("most_votes" in function) == (VOTING in comments)


def test_a_vote_comes_out_as_its_sentence_says():
    program = program_of(TASK, TOGETHER)
    # `f` holds 2 and 3, which get a vote each. `b` holds only 5, which so gets two.
    assert program.say("1 2 | 1 3 | 5 4 S 1 E 4 PATH 1") == {"5"}
    assert program.say("1 2 | 1 3 | 5 4 | 6 4 S 1 E 4 PATH 1") == {"2", "3", "5", "6"}
    among = replace(TOGETHER, answers=(Answer(ANSWER, votes=("b",), among=("f",)),))
    assert program_of(TASK, among).say("1 2 | 1 3 | 5 4 S 1 E 4 PATH 1") == {"2", "3"}
    sentence = Printer(among).entries()[-1].sentence
    assert "a candidate is a node of `f`" in sentence and "even if they have none" in sentence


@pytest.mark.parametrize(("layers", "block"), [(2, 1), (3, 1), (3, 2), (4, 1), (4, 3)])
def test_a_printed_walk_counts_loops_as_the_model_does(layers, block):
    model = ModelSettings(d_model=8, layers=layers, heads=2, loops=5)
    in_block = [layer for layer in range(model.depth) if model.block_at(layer) == block]
    heads = tuple(Head(layer, 0) for layer in in_block[1:])
    [walk, *_] = Printer(WALKING.with_rule(0, replace(WALK, heads=heads))).entries()
    scope = {"edges": [], "goal": 0}
    looks = []
    scope["look"] = lambda text, kept: looks.append((scope["loop"], text)) or kept
    exec(walk.code, scope)
    assert looks == [(model.loop_at(head.layer), str(head)) for head in heads]
    assert "each of loops 2 to 5" in walk.sentence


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
    changed = FORWARD.with_rule(0, rule(1, *filters, f=end))
    old = program_of(TASK, FORWARD).rules[0].sentence
    new = program_of(TASK, changed).rules[0].sentence
    assert old != new == f"`f` holds the {end}s of the edges that {clause}."


def test_a_rule_that_failed_a_test_is_marked():
    program = program_of(TASK, FORWARD.with_rule(0, replace(SUCCESSORS, confirmed=False)))
    failed, passed = program.rules
    assert failed.sentence.startswith("Not confirmed:") and "Not" not in passed.sentence
    assert "# 1. Head 2.1: Not confirmed:" in str(program)


@pytest.mark.parametrize(
    ("program", "steps", "names"),
    [
        (FORWARD, [(True, 1, 0, 1)], "successors via"),
        (BACKWARD, [(False, 1, 0, 1)], "before_goal via"),
        (TOGETHER, [], "successors before_goal"),
        (WALKING, [(False, 3, 0, 0)], "reached successors"),
    ],
)
def test_names_and_possible_steps_of_a_search(program, steps, names):
    assert list(search_steps(TASK, program)) == [SearchStep(*step) for step in steps]
    assert name_sets(program, TASK).made_names == names.split()
