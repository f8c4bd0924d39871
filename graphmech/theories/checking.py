"""Puts a theory to all its tests. This is the way into the folder.

The theory and the model are compared at each step of some examples with their right answers. A wrong
theory often gives all the right answers, so each test catches a kind that the others let through.

Two tests judge the whole theory (`whole_theory_tests.py`):

    said        Does it allow the token that the model says, without allowing many wrong ones?
    alone       Are the heads that it names enough, when all others attend uniformly?

Four judge each of its looks, which claim that some heads attend to some edges (`look_tests.py`):

    attention   Do the heads attend to those edges?
    steered     Pointed at an edge that changes the theory's answer, do they change the model's alike?
    unmoved     Pointed at an edge that does not, do they leave the model's answer as it was?
    order       Does the look use only what has been computed by the time its heads run?

Last, `scope.py` looks for graphs on which the theory and the model disagree.
"""

from collections.abc import Mapping, Sequence

import torch

from graphmech.console import with_progress_if_slow
from graphmech.models import GPT, Reasoner
from graphmech.models.precision import full_float32
from graphmech.tasks import Example
from graphmech.tasks.source import ExampleSource
from graphmech.theories.edge_tokens import EdgeLocator
from graphmech.theories.look_tests import LookTests
from graphmech.theories.results import CheckResult
from graphmech.theories.scope import find_scope
from graphmech.theories.steering import Recording
from graphmech.theories.steps import Passage, Step, passages_of
from graphmech.theories.theory import Outcome, Theory
from graphmech.theories.whole_theory_tests import WholeTheoryTests

MAX_TEST_EXAMPLES = 300
"""The most examples that a theory is tested on, unless a user asks for more."""
_MAX_EXAMPLES_WITHOUT_CHOICE = 100
"""From so many examples, steps without a choice are taken for a look that lacks cases."""


@torch.no_grad()
@full_float32()
def check_theory(
    reasoner: Reasoner, theory: Theory, references: Sequence[Example], source: ExampleSource | None
) -> CheckResult:
    """Tests a theory, and looks for counterexamples to it.

    `references` are examples with their right answers. With a `source` to draw from, the theory is
    also tried on graphs of other shapes.
    """
    if reasoner.task.notes_are_free:
        # Any scratchpad is right in such a task, so the model is tested on those that it writes itself.
        references = reasoner.with_own_scratchpad(references) or references
    result = run_tests(reasoner, theory, references)
    result.shapes, result.counterexamples = find_scope(reasoner, theory, references, source)
    return result


def run_tests(reasoner: Reasoner, theory: Theory, references: Sequence[Example]) -> CheckResult:
    """Runs the tests of the whole theory and of each look. The result has no scope yet."""
    model = reasoner.model
    passages = passages_of(reasoner.task, references, theory.recalls)
    # The theory runs before the model does, so that a mistake in it is reported at once.
    outcomes = _run_theory(theory, passages)
    edge_locator = EdgeLocator(
        reasoner, references
    )  # finds the tokens in which this model stores each edge
    whole_theory_tests = WholeTheoryTests(model, theory, outcomes)
    look_tests = LookTests(theory, outcomes)

    # Only steps with a choice are tested at first, since any theory is right at the others.
    for passage in with_progress_if_slow(passages, "testing the theory"):
        steps = [step for step in passage.steps if step in outcomes and step.has_choice]
        if not steps:
            continue
        recording = Recording(model, passage)
        list_tokens = edge_locator.in_passage(passage)
        for step in steps:
            whole_theory_tests.test_said(step, recording)
            look_tests.test_step(step, recording, list_tokens)
        whole_theory_tests.test_alone(steps, recording, list_tokens)

    look_tests.close_tests_with_enough_cases()
    if look_tests.has_open_tests:
        _test_looks_without_a_choice(look_tests, model, edge_locator, passages, outcomes)

    return CheckResult(
        name=theory.name,
        tests=whole_theory_tests.results(),
        looks=look_tests.results(),
        extra_metrics=whole_theory_tests.extra_metrics(),
    )


def _run_theory(theory: Theory, passages: Sequence[Passage]) -> dict[Step, Outcome]:
    """Returns what the theory says, and its calls of `look`, at each step at which it is asked."""
    steps = [step for passage in passages for step in passage.steps]
    return {step: theory.run(step) for step in steps if theory.is_asked(step)}


def _test_looks_without_a_choice(
    look_tests: LookTests,
    model: GPT,
    edge_locator: EdgeLocator,
    passages: Sequence[Passage],
    outcomes: Mapping[Step, Outcome],
) -> None:
    """Gives more cases to the tests that lack them, from the steps that have no choice.

    A look may run only at such steps, or have no effect at the others.
    """
    for passage in passages[:_MAX_EXAMPLES_WITHOUT_CHOICE]:
        recording = Recording(model, passage)
        list_tokens = edge_locator.in_passage(passage)
        for step in passage.steps:
            if step not in outcomes or step.has_choice:
                continue
            if recording.top(step.position) in outcomes[step].said:
                look_tests.test_step(step, recording, list_tokens)
