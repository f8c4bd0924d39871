"""The measurements' verdicts, under the rules that hold for all of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphmech.measurements.findings import HOW, MIN_CASES, TRUST, Tone, Verdict, counted
from graphmech.measurements.stored import StoredFindings

Judged = list[tuple[str, Verdict]]
"""Each with the name of the measurement that gave it."""


class Question(NamedTuple):
    text: str
    tone: Tone
    answers: list[tuple[str, str]]
    """Each with the name of the measurement whose section holds the evidence."""


def judge(found: StoredFindings) -> Judged:
    """No story is told from too few cases, or about a model that gives nothing to explain."""
    given = [
        (name, replace(verdict, question=verdict.question or measurement.question))
        for name, measurement in found.measurements.items()
        if found.has_results(name)
        for verdict in measurement.verdicts(found)
    ]
    warned, final = (any(getattr(one, key) for _, one in given) for key in ("warning", "is_final"))

    def ruled(one: Verdict) -> Verdict:
        if final and not one.is_final and one.tone != "plain":
            answer, why = "There is nothing to explain.", "The model is no better than a guess."
        elif one.cases is not None and one.cases < MIN_CASES:
            answer = "There are too few cases to tell."
            why = f"It has {counted(one.cases, 'case')}, and a verdict needs {MIN_CASES}."
        else:
            return replace(one, tone="plain") if warned and one.tone == "good" else one
        return replace(one, tone="plain", answer=answer, evidence=why)

    return [(name, ruled(verdict)) for name, verdict in given]


def warnings_in(judged: Judged) -> list[str]:
    return [one.warning for _, one in judged if one.warning]


def _by_question(answers: Iterable[tuple[Verdict, str, str]]) -> list[Question]:
    tones, texts = defaultdict[str, set[Tone]](set), defaultdict[str, dict[str, str]](dict)
    for verdict, name, text in answers:
        tones[verdict.question] |= {verdict.tone} - {"plain"}
        texts[verdict.question].setdefault(text, name)
    found = []
    # Whether it works comes before how.
    for question in sorted(texts, key=lambda text: (text == TRUST, text == HOW)):
        tone: Tone = "mixed" if len(tones[question]) > 1 else next(iter(tones[question]), "plain")
        said = [(name, text) for text, name in texts[question].items()]
        found.append(Question(question, tone, said))
    return found


def questions(judged: Judged) -> list[Question]:
    return _by_question((one, name, f"{one.answer} {one.evidence}".strip()) for name, one in judged)


def in_full(judged: Judged) -> dict[str, list[str]]:
    """By question, for where no link can lead to the details."""
    said: dict[str, list[str]] = {question.text: [] for question in questions(judged)}
    for _, one in judged:
        evidence = "" if one.evidence in one.details else one.evidence
        said[one.question].append(" ".join(filter(None, [one.answer, evidence, one.details])))
    return said


def counted_questions(jobs: Sequence[Judged]) -> list[Question]:
    """The same questions, with the number of jobs that give each answer."""
    warned = any(map(warnings_in, jobs))
    given = [(name, one) for job in jobs for name, one in job]
    counts = Counter((name, one.question, one.answer) for name, one in given)
    asked = Counter((name, one.question) for name, one in given)
    return _by_question(
        (
            replace(one, tone="plain") if warned and one.tone == "good" else one,
            name,
            f"In {counts[name, one.question, one.answer]} of {counted(asked[name, one.question], 'job')}"
            f", {one.answer[:1].lower()}{one.answer[1:]}",
        )
        for name, one in given
    )
