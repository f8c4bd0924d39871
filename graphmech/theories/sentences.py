"""Puts the results of a theory's tests into words, for the terminal and the reports.

First comes the verdict, then each test that stands in its way, the links between looks, the scope and the
counterexamples. A sentence says no more than its figures show.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from graphmech.theories import results
from graphmech.theories.heads import heads_of
from graphmech.theories.results import CheckResult, Counterexample, LookResult, ShapeResult, Test
from graphmech.words import counted, listed

CONTROL_LABELS = {
    "said": "a perfect solver",
    "alone": "all heads even",
    "attention": "even attention",
    "steered": "heads spread over all edges",
    "unmoved": "an edge that should move it",
}
"""What each test's control is, as in "0.31 with all heads even"."""
_THRESHOLDS_IN_WORDS = {
    "said": f"{results.MIN_SAID}, with at most half of the wrong choices let in",
    "alone": f"{results.MIN_ALONE}, and half the way up from that",
    "attention": f"{results.MIN_ATTENTION}, and twice that",
    "steered": str(results.MIN_STEERED),
    "unmoved": str(results.MIN_UNMOVED),
}
"""What each test needs to pass. "That" is the control, which the sentence before has given."""


class Fault(NamedTuple):
    """One test that a theory or one of its looks did not pass. It is a row of `theory_faults.csv`."""

    look: int | None
    """The look's number, from 1, or None for a test of the whole theory."""
    test: str
    sentence: str
    prompt: str = ""
    """A prompt on which the test went wrong, if it has one."""
    what_happened: str = ""
    """A sentence on what went wrong after that prompt."""

    def __str__(self) -> str:
        if not self.prompt:
            return self.sentence
        return f"{self.sentence} Take the prompt `{self.prompt}`. {self.what_happened}"


def verdict_of(result: CheckResult) -> str:
    """Returns "confirmed", "partly confirmed", "refuted" or "not tested"."""
    if result.confirmed:
        return "confirmed"
    if result.partly_confirmed:
        return "partly confirmed"
    if result.failed or any(look.failed for look in result.looks):
        return "refuted"
    return "not tested"


def summary_of(result: CheckResult) -> str:
    """Returns one sentence that gives the verdict, and names what stands in the way of a better one."""
    verdict = verdict_of(result).capitalize()
    if result.confirmed:
        looks = counted(len(result.looks), "look", in_words=True)
        return f"{verdict}: it and its {looks} pass every test."
    clauses = _clauses_on_tests(result, "it", "fails")
    for number, look in enumerate(result.looks, start=1):
        clauses += _clauses_on_tests(look, f"look {number}", "is refuted by")
    return f"{verdict}: {'; '.join(clauses)}."


def _clauses_on_tests(result: CheckResult | LookResult, subject: str, fails: str) -> list[str]:
    """Returns a clause on the failed tests and one on those not tested, where there are any."""
    clauses = []
    if result.failed:
        clauses.append(f"{subject} {fails} {listed(result.failed)}")
    if result.not_tested:
        clauses.append(f"{subject} has too few cases for {listed(result.not_tested)}")
    return clauses


def with_interval(test: Test | None) -> str:
    """Returns a test's value as `0.88 [0.83, 0.91]`, or an empty string if it has none."""
    if test is None or test.value is None or test.interval is None:
        return ""
    low, high = test.interval
    return f"{test.value:.2f} [{low:.2f}, {high:.2f}]"


def name_of(number: int, look: LookResult) -> str:
    """Returns a name such as "Look 2 (heads 4.2, 5.1)"."""
    return f"Look {number} ({heads_of(look.heads)})"


def faults_of(result: CheckResult) -> Iterator[Fault]:
    """Yields a fault for each test that is not passed, first of the whole theory and then of each look."""
    let_in = result.extra_metrics["let_in"]

    def faults_in(tests: dict[str, Test], look_number: int | None, subject: str) -> Iterator[Fault]:
        for name, test in tests.items():
            if test.status == "not tested":
                yield Fault(look_number, name, _not_tested_in_words(subject, name, test))
            elif test.status == "failed":
                sentence = _failure_in_words(subject, name, test, let_in)
                prompt, what_happened = test.witness or ("", "")
                yield Fault(look_number, name, sentence, prompt, what_happened)

    yield from faults_in(result.tests, None, "The theory")
    for number, look in enumerate(result.looks, start=1):
        yield from faults_in(look.tests, number, name_of(number, look))


def _not_tested_in_words(subject: str, name: str, test: Test) -> str:
    steps = counted(test.cases, "step")
    if test.cases < results.MIN_CASES:
        reason = f"which has {steps} and needs {results.MIN_CASES}"
    elif test.value is None:
        reason = f"whose figure is undefined on its {steps}"
    else:  # this is `alone`, which also needs steps that depend on attention
        reason = (
            f"since making all heads even costs the model fewer than {results.MIN_CASES} of {steps}"
        )
    return f"{subject} is not tested by {name}, {reason}."


def _failure_in_words(subject: str, name: str, test: Test, let_in: float | None) -> str:
    if name == "order":
        return f"{subject} is out of order."
    figures = f"{test.value:.2f} on {counted(test.cases, 'step')}"
    if name == "said" and let_in is not None:  # with no wrong choice on offer, it is undefined
        figures += f", and lets in {let_in:.2f} of the wrong choices"
    elif name in ("alone", "attention"):  # these are judged against their control, so they have one
        figures += f", against {test.control:.2f} with {CONTROL_LABELS[name]}"
    return f"{subject} fails {name} with {figures}. It needs {_THRESHOLDS_IN_WORDS[name]}."


def links_of(result: CheckResult) -> Iterator[str]:
    """Yields a sentence for each look that is shown to build on another."""
    for number, look in enumerate(result.looks, start=1):
        for link in look.links:
            if not link.is_significant:
                continue
            earlier_number = link.earlier_look + 1
            is_itself = earlier_number == number
            earlier = "its own earlier result" if is_itself else f"look {earlier_number}"
            yield (
                f"Look {number} builds on {earlier}. When that is steered, it gives "
                f"{link.steered_share:.2f} of its attention to the edges that it should newly keep, "
                f"against {link.unsteered_share:.2f} before ({counted(link.cases, 'case')})."
            )


def scope_of(shapes: Sequence[ShapeResult]) -> str:
    """Returns sentences on where a theory holds.

    The sizes of each shape come in rising order, and the theory holds up to the first at which it fails.
    """
    holds_up_to = []
    holds_throughout = []
    holds_nowhere = []
    for name, group in groupby(shapes, key=lambda shape: shape.shape):
        tried = list(group)
        holding = list(takewhile(lambda shape: shape.holds, tried))
        if not holding:
            holds_nowhere.append(_shape_in_words(name, tried[0].size))
        elif len(holding) < len(tried):
            holds_up_to.append(_limit_in_words(name, holding[-1].size))
        else:
            holds_throughout.append(_shape_in_words(name, tried[-1].size))
    sentences = []
    if holds_up_to:
        sentences.append(f"It holds while {listed(holds_up_to)}.")
    if holds_nowhere:
        sentences.append(f"It does not hold with {listed(holds_nowhere, 'or')}.")
    if holds_throughout:
        sentences.append(f"It holds as far as was tried, which is {listed(holds_throughout)}.")
    return " ".join(sentences) or "No other shape of graph could be tried."


def _shape_in_words(name: str, size: int) -> str:
    """Returns a phrase such as "a frontier of two nodes"."""
    phrases = {
        "frontier": f"a frontier of {counted(size, 'node', in_words=True)}",
        "branches": f"{counted(size, 'way', in_words=True)} out of the start",
        "way": f"a way of {counted(size, 'edge', in_words=True)}",
        "cycles": f"{counted(size, 'cycle', in_words=True)} through the goal",
        "routes": f"a second route that is {counted(size, 'edge', in_words=True)} longer",
        "edges": f"{size}% more edges",
    }
    return phrases[name]


def _limit_in_words(name: str, size: int) -> str:
    """Returns a clause such as "the frontier has at most two nodes"."""
    clauses = {
        "frontier": f"the frontier has at most {counted(size, 'node', in_words=True)}",
        "branches": f"the start has at most {counted(size, 'way', in_words=True)} out",
        "way": f"the way has at most {counted(size, 'edge', in_words=True)}",
        "cycles": f"the goal lies on at most {counted(size, 'cycle', in_words=True)}",
        "routes": f"a second route is at most {counted(size, 'edge', in_words=True)} longer",
        "edges": f"there are at most {size}% more edges",
    }
    return clauses[name]


def counterexample_in_words(example: Counterexample) -> str:
    allowed = alternatives_in_words(example.theory)
    return f"After `{example.prompt}` the model says `{example.model}`, and the theory {allowed}."


def alternatives_in_words(words: Collection[str]) -> str:
    """Returns "`2` or `5`" for the words 5 and 2, and "nothing" for none."""
    if not words:
        return "nothing"
    return listed([f"`{word}`" for word in sorted(words)], "or")
