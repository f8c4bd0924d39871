"""Where an answer goes wrong, and queries of one hop."""

from dataclasses import replace

import networkx as nx
import pandas
import pytest

import graphmech
from graphmech.measurements import Subject
from graphmech.measurements.accuracy import mistakes
from graphmech.measurements.examples import PROMPTS_FILE, Examples
from graphmech.tasks.mistakes import explain_slip, first_mistake
from graphmech.tasks.parsing import parse_prompt
from tests.support import setup_of, tiny_model, to_networkx

PROMPT = "0 1 | 1 2 | 0 3 | 3 4 | 4 2 | 0 5 | 2 6 S 0 E 2"


@pytest.mark.parametrize(
    ("task", "text", "answer", "mistake"),
    [
        ("path", PROMPT, "0 1 2 <END>", None),
        ("path", PROMPT, "0 3 4 2 <END>", (1, 2, "detour")),
        ("path", PROMPT, "0 5 2 <END>", (1, 2, "dead end")),
        ("path", PROMPT, "0 1 4 2 <END>", (2, 1, "unlisted edge")),
        ("path", PROMPT, "0 1 <END>", (2, 1, "early end")),
        ("path", PROMPT, "0 1 2 6 <END>", (3, 0, "passed the goal")),
        ("path", PROMPT, "1 2 <END>", (0, 2, "wrong start")),
        ("path", PROMPT, "0 | 2 <END>", (1, 2, "not a node")),
        ("path", PROMPT, "0 1", (2, 1, "no end")),
        ("path", "0 1 | 3 2 S 0 E 2", "0 1 2 <END>", None),
        ("reversed_path", PROMPT, "2 1 0 <END>", None),
        ("reversed_path", PROMPT, "2 4 3 0 <END>", (1, 2, "detour")),
        ("attributed", "0A 1B | 1B 2A S 0A E 2A", "0 A 1 A 2 A <END>", (1, 2, "unlisted edge")),
        ("substructure", "1 2 | 1 3 | 2 3 T", "1 2 <END>", (2, None, "early end")),
        ("reachability", "1 2 | 2 3 S 1 E 3", "NO <END>", (0, None, "wrong token")),
    ],
)
def test_the_first_mistake(task, text, answer, mistake):
    task = setup_of(f"task={task}").task
    answered = replace(parse_prompt(task, text), answer=task.vocab.encode(answer))
    assert first_mistake(task, answered) == mistake


@pytest.fixture(scope="module")
def with_scratchpad():
    return setup_of("task.scratchpad=backward")


def answered_with(task, answer):
    asked = parse_prompt(task, "0 1 | 1 2 | 0 3 | 4 2 S 0 E 2")
    return replace(asked, answer=task.vocab.encode(answer))


@pytest.mark.parametrize(
    ("answer", "slip", "why"),
    [
        ("2 4 3 0 THEN 0 3 <END>", 2, "notes 3, which has no edge into an earlier note; 1 would"),
        ("2 4 4 THEN 0 3 <END>", 2, "notes 4 a second time; 1 would"),
        ("2 4 THEN 0 3 <END>", 2, "ends before the search is done; 1 would"),
        ("3 0 THEN 0 3 <END>", 0, "opens with 3, which is not the goal; 2 would"),
        ("2 <END>", 1, "holds <END>, which is no node; 1 or 4 would"),
    ],
)
def test_a_scratchpad_that_goes_wrong_first_is_blamed(with_scratchpad, answer, slip, why):
    task = with_scratchpad.task
    answered = answered_with(task, answer)
    assert task.first_slip(answered) == slip
    assert first_mistake(task, answered) == (slip, None, "wrong scratchpad")
    assert explain_slip(task, answered) == (
        "wrong scratchpad", f"its scratchpad {why} be right", None
    )  # fmt: skip


def test_a_scratchpad_is_not_blamed_if_it_is_right_or_free_or_harmless(with_scratchpad):
    task = with_scratchpad.task
    after_right_notes = answered_with(task, "2 4 1 0 THEN 0 3 <END>")
    assert task.first_slip(after_right_notes) == 6
    assert explain_slip(task, after_right_notes).kind == "dead end"
    harmless = answered_with(task, "2 3 THEN 0 1 2 <END>")
    assert task.first_slip(harmless) is None and first_mistake(task, harmless) is None
    free = setup_of("task.scratchpad=wander").task
    assert free.first_slip(answered_with(free, "2 3 THEN 0 3 <END>")) == 4


def test_the_report_counts_wrong_scratchpads_and_opens_one_at_its_token(with_scratchpad):
    task = with_scratchpad.task
    subject = Subject(with_scratchpad, tiny_model(task), None, "test", 1)
    on_path = [answered_with(task, f"2 4 1 0 THEN 0 {node} <END>") for node in (2, 3, 4, 5, 6, 7)]
    subject.answered = [*on_path, answered_with(task, "2 4 3 0 THEN 0 3 <END>")]
    counts = mistakes.tables(task, subject.answered)["mistakes"]
    assert {"first": "wrong scratchpad", "outcome": "dead end", "answers": 1} in counts
    assert Examples().measure(subject).files[PROMPTS_FILE][0].endswith("PATH 2 4")


def test_one_hop_queries_show_the_shipped_models_detours(learned_run, tmp_path):
    asked = ("task.test_hops=[1,1]", "analysis.examples=200", "analysis.pictures=false")
    run = graphmech.evaluate(learned_run.path, *asked, out=tmp_path)
    answers = pandas.read_csv(run.folder.table("answers"))
    for prompt in answers["prompt"]:
        example = parse_prompt(run.task, prompt)
        assert nx.shortest_path_length(to_networkx(example.graph), *example.query.nodes) == 1
    wrong = answers[~answers["shortest"]]
    assert set(answers["hops"]) == {1} and answers["error"].notna().equals(~answers["shortest"])
    # It never saw an answer of one hop, so it may walk on from the goal and come back.
    assert len(wrong) >= 10 and set(wrong["error"]) == {"passed the goal"}
    assert set(wrong["first_wrong_step"]) == {2} and wrong["local"].any()
    assert run.metrics["accuracy/shortest/hops_1"] == pytest.approx(1 - len(wrong) / 200)
    assert run.metrics["accuracy/world_solver"] == 1  # the direct edge is always there


def test_training_can_ask_one_hop_too():
    setup = setup_of("task.hops=[1,2]")
    assert set(map(setup.task.difficulty, setup.source.examples("train", 50))) == {1, 2}
