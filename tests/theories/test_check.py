"""`run.check` and `graphmech check`, on the two models that ship."""

import json
import re
import runpy

import pandas
import pytest

import graphmech
from graphmech import GraphmechError
from graphmech.tasks.parsing import parse_prompt
from graphmech.theories.sentences import verdict_of
from graphmech.theories.steps import last_step
from graphmech.theories.theory import Theory
from tests.support import ROOT, command_here, setup_of, tiny_model

EXAMPLES = ROOT / "docs" / "examples"
FEW = 60


def walk(first="{layer}.1", last="4.2 5.2 6.2 7.2 8.2 9.2 10.2"):
    def what_next(edges, current, goal, look):
        if current == goal:
            return {"<END>"}
        reached = frontier = {goal}
        for layer in range(3, 12):
            kept = [(u, v) for u, v in edges if v in frontier]
            frontier = {u for u, v in (look(first.format(layer=layer), kept) if first else kept)}
            reached = reached | frontier
        return {
            v for u, v in look(last, [(u, v) for u, v in edges if u == current and v in reached])
        }

    return what_next


@pytest.fixture(scope="module")
def looped():
    return graphmech.load_demo("looped")


@pytest.fixture(scope="module")
def backward(looped):
    return looped.check(EXAMPLES / "backward.py", count=FEW)


def test_the_looped_demo_searches_backward(backward):
    walking, choosing = backward.looks
    assert backward.confirmed and backward.partly_confirmed
    assert walking.heads == tuple((layer, 0) for layer in range(2, 11))
    assert walking.builds_on == choosing.builds_on == [0] and walking.failed == []
    assert (
        backward.figures["steered"]
        == walking.figures["steered"]
        > 0.75
        > backward.figures["steered/blinded"]
    )
    assert "It holds while the frontier has at most" in backward.scope


def test_a_counterexample_is_real_and_no_edge_can_go(looped, backward):
    theory = runpy.run_path(EXAMPLES / "backward.py")["what_next"]

    def parting(edges, rest):
        *_, goal, _, answer = rest.split(maxsplit=4)
        said = theory(edges, answer.split()[-1], goal, lambda _, kept: kept)
        prompt = " | ".join(map(" ".join, edges)) + f" S {rest}"
        return next(iter(looped.predict(prompt))), said, looped.answer(prompt).correct

    assert backward.counterexamples
    for example in backward.counterexamples:
        listed, rest = example.prompt.split(" S ")
        edges = [tuple(edge.split()) for edge in listed.split(" | ")]
        assert parting(edges, rest)[:2] == (example.model, example.theory)
        assert example.model not in example.theory
        for place in range(len(edges)):
            model, said, is_right = parting(edges[:place] + edges[place + 1 :], rest)
            assert model in said or is_right is None or not said or len(rest.split()) > 5


@pytest.mark.parametrize(
    ("theory", "failed", "failed_by_looks"),
    [
        (EXAMPLES / "forward.py", None, "attention"),
        (walk("{layer}.2", "4.1 5.1 6.1 7.1 8.1 9.1 10.1"), None, "attention"),
        (walk(None), ["alone"], None),
    ],
    ids=["the other direction", "wrong heads", "a hidden search"],
)
def test_wrong_theories_of_the_looped_demo_are_refuted(looped, theory, failed, failed_by_looks):
    result = looped.check(theory, prompts=looped.prompts(FEW))
    assert result.figures["said"] > 0.9 and not result.confirmed and "efuted" in str(result)
    assert failed is None or result.failed == failed
    assert failed_by_looks is None or any(failed_by_looks in one.failed for one in result.looks)


@pytest.mark.parametrize(
    ("old", "new", "failing"),
    [
        ("", "", None),
        ('look("4.2 5.1", kept)', 'look("3.2", kept)', "attention"),
        ('look("4.2 5.1", kept)', "kept", "alone"),
        ('look("5.2", kept)', "kept", "alone"),
        ("if u == current]", "if v == goal]", "attention"),
        ("return most_votes(via, among=successors)", "return {v for u, v in edges}", "said"),
    ],
    ids=["as it is", "wrong heads", "a hidden search", "a missing rule", "backward", "everything"],
)
def test_the_default_demos_program_is_confirmed_and_its_edits_are_not(
    learned_run, demo_folder, tmp_path, old, new, failing
):
    text = (demo_folder / "program.py").read_text()
    assert old in text
    (tmp_path / "edited.py").write_text(text.replace(old, new))
    result = learned_run.check(
        tmp_path / "edited.py", prompts=learned_run.prompts(150 if not old else FEW)
    )
    failed = [*result.failed, *(test for look in result.looks for test in look.failed)]
    assert failing in failed if failing else result.confirmed


def test_a_theory_may_use_generators_helpers_decorators_and_dataclasses(learned_run, tmp_path):
    (tmp_path / "mine.py").write_text(ORNATE)
    result = learned_run.check(tmp_path / "mine.py", prompts=learned_run.prompts(30))
    [look] = result.looks
    assert look.tests["attention"].status == "passed" and look.heads == ((3, 1), (4, 0))


ORNATE = """
from __future__ import annotations
from dataclasses import dataclass

@dataclass
class Heads:
    names: str = "4.2 5.1"

def logged(function):
    return lambda *args, **known: function(*args, **known)

def onward(edges, node, look):
    yield from (v for u, v in look(Heads().names, (edge for edge in edges if edge[0] == node)))

@logged
def what_next(edges, current, look, unused=3, **others):
    return set(sorted(onward(edges, current, look)))
"""


def test_a_theory_that_turns_undirected_edges_gets_other_edges_both_ways_round():
    task, got = setup_of("graph.directed=false").task, []

    def what_next(edges, current, look):
        got.append(
            look(
                "1.1", [(current, v if u == current else u) for u, v in edges if current in (u, v)]
            )
        )
        return {v for u, v in got[-1]}

    theory = Theory(what_next, task, tiny_model(task).settings)
    step = last_step(task, parse_prompt(task, "2 1 | 3 4 S 1 E 2 PATH 1"), recalls=False)
    [call] = theory.run(step).calls
    theory.try_run(step, {call.id: [1]})
    assert call.kept == {0} and got == [[("1", "2")], [("3", "4"), ("4", "3")]]


def test_a_theory_that_exits_under_an_intervention_says_nothing():
    task = setup_of().task

    def what_next(edges, current, look):
        onward = look("1.1", [(u, v) for u, v in edges if u == current])
        if not onward:
            raise SystemExit("a dead end")
        return {v for u, v in onward}

    theory = Theory(what_next, task, tiny_model(task).settings)
    step = last_step(task, parse_prompt(task, "1 2 | 3 4 S 1 E 2 PATH 1"), recalls=False)
    [call] = theory.run(step).calls
    assert theory.try_run(step, {call.id: []}).said == frozenset()


def test_a_failure_comes_with_a_prompt_that_shows_it(looped):
    result = looped.check(EXAMPLES / "forward.py", prompts=looped.prompts(FEW))
    prompt, said = result.looks[1].tests["attention"].witness
    kept, most = re.fullmatch(r"The look keeps (.*), which get .* most to `(.*)`\.", said).groups()
    assert most in prompt and most not in kept and prompt in " ".join(str(result).split())


MISTAKES = {
    "return {1 / 0}": "line 3: ZeroDivisionError",
    "return set(look('9.1', edges))": r"line 3: the model has no head 9\.1; its heads go from 1\.1 to 5\.2",
    "return set(look(4.2, edges))": "line 3: look takes its heads as text",
    "return set(look('4.2', [('4', '4')]))": r"line 3: look is given \('4', '4'\), which is no listed edge",
    "return set(look('4.2', edges[0]))": "line 3: look is given '.', which is no listed edge",
    "return set(look('4.2', None))": "line 3: look takes a list of edges",
    "return set(look('4.2', edges, at='gaol'))": "line 3: .* did you mean goal",
    "return current": "line 3: it returns '.'; a theory returns a set",
    "pass": "line 3: it returns None",
    "return {int(current)}": "line 3: it says ., which is no node",
    "return set(edges)": r"line 3: it says \(",
    "while True: look('4.2', edges)": "line 3: it looks 10,000 times",
    "raise SystemExit(3)": "line 3: SystemExit",
    "return {": "line 3: this is no Python",
    "return set()\ndef what_next(edge): pass": "line 4: .* no argument `edge`; it may take by name edges,",
    "return set()\nimport nothing_like_it": "line 4: ModuleNotFoundError",
}


@pytest.mark.parametrize(("body", "message"), MISTAKES.items())
def test_a_mistake_gets_one_line_with_its_file_and_line(learned_run, tmp_path, body, message):
    file = tmp_path / "mine.py"
    file.write_text(f"# A theory\ndef what_next(edges, current, look):\n    {body}\n")
    with pytest.raises(GraphmechError, match=f"{re.escape(str(file))}, {message}") as raised:
        learned_run.check(file, count=3)
    assert "\n" not in str(raised.value)


def test_what_is_no_theory_is_refused(learned_run, tmp_path):
    (tmp_path / "other.py").write_text("def theory(): pass")
    for theory, words in [
        (tmp_path / "other.py", "defines no function what_next"),
        (tmp_path / "absent.py", "cannot read the theory"),
        (tmp_path, "cannot read the theory"),
        (7, "a function or the path of a file"),
    ]:
        with pytest.raises(GraphmechError, match=words):
            learned_run.check(theory)


def test_a_theory_that_was_saved_on_windows_runs(learned_run, tmp_path):
    text = "# Näher\r\ndef what_next(goal):\r\n    return {goal}\r\n"
    (tmp_path / "mine.py").write_bytes(text.encode("utf-8-sig"))
    assert verdict_of(learned_run.check(tmp_path / "mine.py", count=19)) == "refuted"


def test_the_command_sets_theories_side_by_side(looped, tmp_path, capsys, page):
    theories = EXAMPLES / "backward.py", EXAMPLES / "forward.py"
    out = tmp_path / "out"
    command_here(
        "check", looped.path, *theories, "analysis.examples=45", "graph.spare=2", "--out", out
    )
    printed = capsys.readouterr().out
    assert "backward.py. " in printed and "look 2 is refuted by attention" in printed
    figures = json.loads((out / "figures.json").read_text())
    assert figures["backward.py"]["attention"] > 0.6 > figures["forward.py"]["attention"]
    tests = pandas.read_csv(out / "tables" / "theory_tests.csv").dropna(subset="value")
    assert (tests.low <= tests.value + 1e-9).all() and (tests.value <= tests.high + 1e-9).all()
    page.goto((out / "report.html").as_uri())
    assert "on 45 test examples, with analysis.examples=45 graph.spare=2" in page.inner_text("body")
    _, backward, forward = page.locator("#theories tr").all_inner_texts()
    assert re.search(r"0\.\d\d \[0\.\d\d, 0\.\d\d\]", backward) and "✗" in forward
    with pytest.raises(GraphmechError, match="already holds files"):
        command_here("check", looped.path, *theories, "--out", out)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "there is no theory to check"),
        (["mine.py"], "cannot read the theory"),
        ([EXAMPLES / "backward.py"], r"line \d+: the model has no head 6\.1"),
        ([EXAMPLES / "backward.py", "analysis.pairs=3"], "has no effect on a check"),
        ([EXAMPLES / "backward.py", "model.layers=3"], "already trained"),
    ],
)
def test_a_check_that_cannot_run_writes_nothing(learned_run, tmp_path, words, message):
    with pytest.raises(GraphmechError, match=message):
        command_here("check", learned_run.path, *words, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
