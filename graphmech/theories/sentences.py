"""What the tests of a theory found, in words. A sentence says no more than its figures show."""

from collections.abc import Iterator, Sequence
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
_NEEDS = {
    "said": f"{results.LEAST_SAID}, with at most half of the wrong choices let in",
    "alone": f"{results.LEAST_ALONE}, and half the way up from that",
    "attention": f"{results.LEAST_ATTENTION}, and twice that",
    "steered": str(results.LEAST_STEERED),
    "unmoved": str(results.LEAST_UNMOVED),
}


class Fault(NamedTuple):
    """One test that a theory or one of its looks did not pass."""

    look: int | None
    """That look's number, from 1."""
    test: str
    sentence: str
    prompt: str
    what_happened: str
    """After that prompt. Both are empty for a test that could not be run."""

    def __str__(self) -> str:
        if not self.prompt:
            return self.sentence
        return f"{self.sentence} Take the prompt `{self.prompt}`. {self.what_happened}"


def verdict_of(found: CheckResult) -> str:
    """Returns "confirmed", "partly confirmed", "refuted" or "not tested"."""
    if found.confirmed:
        return "confirmed"
    if found.partly_confirmed:
        return "partly confirmed"
    is_refuted = found.failed or any(look.failed for look in found.looks)
    return "refuted" if is_refuted else "not tested"


def summary_of(found: CheckResult) -> str:
    """Returns one sentence that gives the verdict, and names what stands in the way of a better one."""
    verdict = verdict_of(found).capitalize()
    if found.confirmed:
        return f"{verdict}: it and its {counted(len(found.looks), 'look', True)} pass every test."
    parts = _not_passed("it", found.failed, found.not_tested)
    for number, look in enumerate(found.looks, start=1):
        parts += _not_passed(f"look {number}", look.failed, look.not_tested)
    return f"{verdict}: {'; '.join(parts)}."


def _not_passed(subject: str, failed: list[str], not_tested: list[str]) -> list[str]:
    verb = "fails" if subject == "it" else "is refuted by"
    parts = [f"{subject} {verb} {listed(failed)}"] if failed else []
    if not_tested:
        parts.append(f"{subject} has too few cases for {listed(not_tested)}")
    return parts


def with_interval(test: Test | None) -> str:
    """Returns a figure such as `0.88 [0.83, 0.91]`, or nothing where it is undefined."""
    if test is None or test.value is None or test.interval is None:
        return ""
    low, high = test.interval
    return f"{test.value:.2f} [{low:.2f}, {high:.2f}]"


def name_of(number: int, look: LookResult) -> str:
    return f"Look {number} ({heads_of(look.heads)})"


def faults_of(found: CheckResult) -> Iterator[Fault]:
    tested: list[tuple[int | None, str, dict[str, Test]]] = [(None, "The theory", found.tests)]
    tested += [(n, name_of(n, look), look.tests) for n, look in enumerate(found.looks, start=1)]
    for number, subject, tests in tested:
        for name, test in tests.items():
            if test.status != "passed":
                sentence = _fault(subject, name, test, found.further["let_in"])
                yield Fault(number, name, sentence, *(test.witness or ("", "")))


def _fault(subject: str, name: str, test: Test, let_in: float | None) -> str:
    steps = counted(test.cases, "step")
    if test.status == "not tested" and test.cases >= results.MIN_CASES:
        return (
            f"{subject} is not tested by {name}, since making all heads even costs the model fewer "
            f"than {results.MIN_CASES} of {steps}."
        )
    if test.status == "not tested":
        return (
            f"{subject} is not tested by {name}, which has {steps} and needs {results.MIN_CASES}."
        )
    if name == "order":
        return f"{subject} is out of order."
    figures = f"{test.value:.2f} on {steps}"
    if name == "said":
        figures += f", and lets in {let_in or 0:.2f} of the wrong choices"
    elif name in ("alone", "attention"):
        figures += f", against {test.control:.2f} with {CONTROL_LABELS[name]}"
    return f"{subject} fails {name} with {figures}. It needs {_NEEDS[name]}."


def links_of(found: CheckResult) -> Iterator[str]:
    """Yields a sentence for each look that is shown to build on another."""
    for number, look in enumerate(found.looks, start=1):
        for link in (link for link in look.links if link.is_shown):
            earlier = f"look {link.earlier + 1}"
            if link.earlier + 1 == number:
                earlier = "its own earlier result"
            yield (
                f"Look {number} builds on {earlier}. When that is steered, it gives {link.moved:.2f} of "
                f"its attention to the edges that it should newly keep, against {link.unsteered:.2f} "
                f"before ({counted(link.cases, 'case')})."
            )


def shape_in_words(name: str, size: int) -> str:
    """Returns a phrase such as "a frontier of two nodes"."""
    return {
        "frontier": f"a frontier of {counted(size, 'node', True)}",
        "branches": f"{counted(size, 'way', True)} out of the start",
        "way": f"a way of {counted(size, 'edge', True)}",
        "cycles": f"{counted(size, 'cycle', True)} through the goal",
        "routes": f"a second route that is {counted(size, 'edge', True)} longer",
        "edges": f"{size}% more edges",
    }[name]


def _limit_in_words(name: str, size: int) -> str:
    return {
        "frontier": f"the frontier has at most {counted(size, 'node', True)}",
        "branches": f"the start has at most {counted(size, 'way', True)} out",
        "way": f"the way has at most {counted(size, 'edge', True)}",
        "cycles": f"the goal lies on at most {counted(size, 'cycle', True)}",
        "routes": f"a second route is at most {counted(size, 'edge', True)} longer",
        "edges": f"there are at most {size}% more edges",
    }[name]


def scope_of(shapes: Sequence[ShapeResult]) -> str:
    """Returns where a theory holds. A shape holds up to the last size before the first that fails."""
    limits, throughout, nowhere = [], [], []
    for name, group in groupby(shapes, key=lambda shape: shape.shape):
        tried = list(group)
        holding = list(takewhile(lambda shape: shape.holds, tried))
        if not holding:
            nowhere.append(shape_in_words(name, tried[0].size))
        elif len(holding) < len(tried):
            limits.append(_limit_in_words(name, holding[-1].size))
        else:
            throughout.append(shape_in_words(name, tried[-1].size))
    sentences = []
    if limits:
        sentences.append(f"It holds while {listed(limits)}.")
    if nowhere:
        sentences.append(f"It does not hold with {listed(nowhere, 'or')}.")
    if throughout:
        sentences.append(f"It holds as far as was tried, which is {listed(throughout)}.")
    return " ".join(sentences) or "No other shape of graph could be tried."


def counterexample_in_words(example: Counterexample) -> str:
    allowed = listed([f"`{word}`" for word in sorted(example.theory)] or ["nothing"], "or")
    return f"After `{example.prompt}` the model says `{example.model}`, and the theory {allowed}."
