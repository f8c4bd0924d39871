"""Where an answer goes wrong, and queries of one hop."""

from dataclasses import replace

import networkx as nx
import pandas
import pytest

import graphmech
from graphmech.tasks.mistakes import first_mistake
from graphmech.tasks.parsing import parse_prompt
from tests.support import setup_of, to_networkx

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
