"""The measurements' verdicts, under the rules that hold for all of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from graphmech.measurements.findings import FAILS, HOW, MIN_CASES, TRUST, Tone, Verdict, counted
from graphmech.measurements.stored import StoredFindings

_BRIEF = {
    "Did": {"good": "Yes.", "mixed": "Yes.", "bad": "No."},
    "Can": {"good": "Yes.", "bad": "No."},
}
_WEIGHTIEST_FIRST = ("bad", "mixed", "good", "plain")
Judged = list[tuple[str, Verdict]]
"""Each with the name of the measurement that gave it."""


class Question(NamedTuple):
    text: str
    tone: Tone
    answers: list[tuple[str, str]]
    """Each with the name of the measurement whose section holds the evidence."""
    brief: str = ""
    """Yes or no, where the question asks for that."""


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
            answer, why = "There is nothing to explain.", "The model shows no skill at its task."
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
    for question in sorted(texts, key=lambda text: (text == TRUST, text == HOW, text == FAILS)):
        tone: Tone = "mixed" if len(tones[question]) > 1 else next(iter(tones[question]), "plain")
        said = [(name, text) for text, name in texts[question].items()]
        found.append(Question(question, tone, said))
    return found


def questions(judged: Judged) -> list[Question]:
    """The verdict that decides each comes first, and it alone has its figures."""
    found = []
    for text, tone, *_ in _by_question((one, name, "") for name, one in judged):
        given = [pair for pair in judged if pair[1].question == text]
        (name, first), *others = sorted(
            given, key=lambda pair: _WEIGHTIEST_FIRST.index(pair[1].tone)
        )
        answers = [(name, f"{first.answer} {first.evidence}".strip())]
        answers += [(of, one.answer) for of, one in others if one.answer != first.answer]
        brief = _BRIEF.get(text.partition(" ")[0], {}).get(first.tone, "")
        found.append(Question(text, first.tone if brief else tone, answers, brief))
    return found


def counted_questions(jobs: Mapping[str, Judged]) -> list[Question]:
    """The same questions, with the jobs that give each answer. Two are named, and more are counted."""
    warned = any(map(warnings_in, jobs.values()))
    given = [(job, name, one) for job in jobs for name, one in jobs[job]]
    counts = Counter((name, one.question, one.answer) for _, name, one in given)
    asked = Counter((name, one.question) for _, name, one in given)

    def said(job: str, name: str, one: Verdict) -> str:
        count, of = counts[name, one.question, one.answer], asked[name, one.question]
        where = job if (count, of) == (1, 2) else f"{count} of {counted(of, 'job')}"
        return f"In {where}, {one.answer[:1].lower()}{one.answer[1:]}"

    return _by_question(
        (
            replace(one, tone="plain") if warned and one.tone == "good" else one,
            name,
            said(job, name, one),
        )
        for job, name, one in given
    )
