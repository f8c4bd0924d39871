"""Which look mends a wrong step, on models whose fault is planted and on trained ones."""

from dataclasses import replace

import networkx as nx
import pytest

import graphmech
from experiments.planted import FOUND, PLANS, planted_model, planted_source
from graphmech import GraphmechError
from graphmech.api.prediction import Prediction
from graphmech.api.program import Program
from graphmech.explorer.mending import Attempt, Mending, Said, try_to_mend
from graphmech.explorer.mending_view import mending_view
from graphmech.models import Reasoner
from graphmech.models.gpt import new_gpt
from graphmech.rules.judging import calls_of
from graphmech.rules.language import Answer, Rules
from graphmech.tasks.parsing import parse_prompt
from graphmech.theories.edge_tokens import EdgeLocator
from graphmech.theories.steering import Recording, Steer
from graphmech.theories.steps import last_step
from tests.rules.by_hand import FORWARD, ROLE, program_of, rule
from tests.support import setup_of, to_networkx

SOURCE = planted_source(seed=1)
PROMPT = "1 2 | 2 4 | 8 7 | 7 4 | 1 3 S 1 E 4 PATH 1"


def step_of(reasoner, program, prompt):
    def no_pair():
        raise GraphmechError("it has no pair")

    example = parse_prompt(reasoner.task, prompt)
    [completed] = reasoner.with_answers([example])
    return Prediction(reasoner, example, completed, no_pair, lambda: program, lambda: None, "")


def takes_1_for_8(model):
    query = model.block(1).query.weight
    query[:, [1, 8]] = query[:, [8, 1]]


def shuns_the_successors(model):
    model.block(2).query.weight[:, FOUND] *= -1


def writes_7_for_2(model):
    two, seven = SOURCE.task.write_nodes([2, 7])
    model.unembed.weight[[two, seven]] = model.unembed.weight[[seven, two]]


def planted_step(fault):
    model = planted_model(SOURCE.task, PLANS["forward, early"])
    fault(model)
    reasoner = Reasoner(model, SOURCE.task)
    program = Program(reasoner, program_of(SOURCE.task, FORWARD).record, SOURCE)
    return step_of(reasoner, program, PROMPT)


@pytest.mark.parametrize(
    ("fault", "headline", "line", "mends"),
    [
        (takes_1_for_8, "Steering rule 1 mends this step.", 0, [True, True, True]),
        (shuns_the_successors, "Steering rule 2 mends this step.", 1, [False, True, True]),
        (writes_7_for_2, "No look mends this step.", 2, [False, False, False]),
    ],
)
def test_the_page_opens_at_a_planted_fault(page, fault, headline, line, mends):
    step = planted_step(fault)
    assert next(iter(step.prediction)) == "7"
    mending = try_to_mend(step, step.known_program())
    assert [attempt.steered.is_right for attempt in mending.attempts] == mends
    page.set_content(graphmech.explore(step).html)
    assert page.inner_text("#mending b") == headline
    assert page.locator("#lines button").nth(line).get_attribute("aria-pressed") == "true"
    assert f"{step.prediction.get('2', 0):.2f}" in page.inner_text("#mending p")
    assert page.locator("#attempts tr").count() == 5


def test_a_right_step_is_not_mended():
    step = planted_step(fault=lambda model: None)
    assert step.answer.correct and mending_view(step, step.known_program()) is None


def test_a_look_that_only_tips_a_near_tie_is_passed_over():
    def best_rule(*probabilities):
        said = [Said("", probability > 0.5, probability) for probability in probabilities]
        attempts = [Attempt(index, (), one, one) for index, one in enumerate(said)]
        return Mending(Said("", False, 0.48), attempts).best.rule

    assert best_rule(0.52, 0.9, 1.0) == 1
    assert best_rule(0.52, 0.4, 0.6) == 2


def test_steering_a_thought_gives_what_the_tests_of_a_theory_get():
    run = graphmech.load_demo("latent")
    program = run.program()
    step = run.next_token("1 2 | 2 3 | 5 3 | 6 5 | 1 7 | 7 8 S 1 E 3 PATH 1")
    theory_step = last_step(run.task, step.example, recalls=False)
    tokens = program.edge_locator.in_passage(theory_step.passage)
    recording = Recording(run.model, theory_step.passage)
    attempts = [one for one in try_to_mend(step, program).attempts if len(one.calls) == 1]
    [first_thought, *_] = calls_of(
        program.language.rules[0], theory_step, program.theory.run(theory_step)
    )
    assert attempts[0].calls == (first_thought,)
    for attempt in attempts:
        [call] = attempt.calls
        targets = tokens.holding(call.kept), tokens.holds.any(1)
        steers = [Steer(call.heads, call.position, tokens, chosen) for chosen in targets]
        passes = recording.steered(theory_step.position, steers)
        for said, other in zip((attempt.steered, attempt.spread), passes, strict=True):
            expected = other.logits.softmax(0)[sorted(step.right_tokens)].sum()
            assert said.right_probability == pytest.approx(float(expected), abs=1e-3)
    assert min(attempt.spread.right_probability for attempt in attempts) < 0.9


def test_a_step_of_a_scratchpad_is_judged_by_its_search_and_steered_at_its_notes(page, monkeypatch):
    task = setup_of("experiment=search_scratchpad").task
    notes = ROLE("scratchpad")
    fetch = rule(1, "target noted", role=notes)
    reader = replace(rule(2, "source !scratchpad", role=notes, opened="source"), reads_notes=True)
    program = program_of(task, Rules((fetch, reader), (Answer(notes, votes=("opened",)),)))
    reasoner = Reasoner(
        new_gpt(program.theory.model, len(task.vocab), 0).requires_grad_(False), task
    )
    program.edge_locator = EdgeLocator(reasoner, [])
    step = step_of(reasoner, program, "1 2 | 2 3 | 6 4 | 3 4 | 1 5 S 1 E 4 PATH 4 3")

    frontier = nx.node_boundary(to_networkx(step.example.graph).reverse(), [4, 3])
    assert step.right_tokens == set(task.write_nodes(frontier)) and frontier == {2, 6}
    assert [step.example.graph.edges[edge] for edge in step.evidence.edges] in ([(2, 3)], [(6, 4)])

    pointed_at = []
    monkeypatch.setattr(
        "graphmech.explorer.mending.pointed",
        lambda row, kinds, targets: pointed_at.append(targets.nonzero()[:, 0].tolist()) or row,
    )
    page.set_content(graphmech.explore(step).html)
    names = page.locator("#attempts td:first-child").all_text_contents()
    assert names[1:3] == ["rule 1 at the scratchpad's 4", "rule 1 at the scratchpad's 3"]
    # The reader finds 2→3 and 6→4 in the list, and in the two notes that have fetched them.
    last = len(step.tokens) - 1
    assert [4, 5, 6, 7, 8, 9, last - 1, last] in pointed_at
