"""Collects the measurements' verdicts, and groups them into the questions at the top of a report.

`collect_verdicts` applies the rules that hold for every measurement. `run_questions` then groups one
run's verdicts by question, and `sweep_questions` counts the jobs that give each answer.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphmech.measurements.findings import (
    FAILS_QUESTION,
    HOW_QUESTION,
    MIN_CASES,
    TRUST_QUESTION,
    Tone,
    Verdict,
)
from graphmech.measurements.stored import StoredFindings
from graphmech.words import counted

_LAST_QUESTIONS = (FAILS_QUESTION, HOW_QUESTION, TRUST_QUESTION)
"""These follow all others, in this order, since whether a model works comes before how it does."""
_TONES_BY_PRIORITY = ("bad", "mixed", "good", "plain")
"""Of several verdicts on one question, the one whose tone comes first here decides it."""


class NamedVerdict(NamedTuple):
    """A verdict, with the name of the measurement that gave it."""

    measurement: str
    verdict: Verdict


class Answer(NamedTuple):
    section: str
    """The name of the section that holds the evidence, or "" if there is none to link to."""
    text: str


class Question(NamedTuple):
    """A box at the top of a report, with a question and its answers. Its tone sets its colour."""

    text: str
    tone: Tone
    answers: list[Answer]
    yes_or_no: str = ""
    """"Yes." or "No.", where the question can be answered so."""


def collect_verdicts(findings: StoredFindings) -> list[NamedVerdict]:
    """Returns the verdicts of all of a run's measurements, under three rules.

    A model with no skill at its task leaves nothing to explain. A verdict from too few cases is
    withheld. And once any verdict has a warning, none is shown as good news.
    """
    verdicts = []
    for name, measurement in findings.measurements.items():
        if findings.has_results(name):
            for verdict in measurement.verdicts(findings):
                question = verdict.question or measurement.question
                verdicts.append(NamedVerdict(name, replace(verdict, question=question)))

    has_no_skill = any(verdict.is_final for _, verdict in verdicts)
    has_warning = bool(warnings_in(verdicts))
    return [
        NamedVerdict(name, _apply_shared_rules(verdict, has_no_skill, has_warning))
        for name, verdict in verdicts
    ]


def _apply_shared_rules(verdict: Verdict, has_no_skill: bool, has_warning: bool) -> Verdict:
    # The final verdict is the one that says that the model has no skill, so it stands.
    if has_no_skill and not verdict.is_final and verdict.tone != "plain":
        return replace(
            verdict,
            tone="plain",
            answer="There is nothing to explain.",
            evidence="The model shows no skill at its task.",
        )
    if verdict.cases is not None and verdict.cases < MIN_CASES:
        return replace(
            verdict,
            tone="plain",
            answer="There are too few cases to tell.",
            evidence=f"It has {counted(verdict.cases, 'case')}, and a verdict needs {MIN_CASES}.",
        )
    return _without_good_news(verdict) if has_warning else verdict


def _without_good_news(verdict: Verdict) -> Verdict:
    return replace(verdict, tone="plain") if verdict.tone == "good" else verdict


def warnings_in(verdicts: Iterable[NamedVerdict]) -> list[str]:
    return [verdict.warning for _, verdict in verdicts if verdict.warning]


def run_questions(verdicts: Sequence[NamedVerdict]) -> list[Question]:
    """Groups one run's verdicts by question.

    The verdict that decides a question is its first answer, and only that one comes with its evidence.
    """
    questions = []
    for text in _questions_in_order(verdict for _, verdict in verdicts):
        on_question = [named for named in verdicts if named.verdict.question == text]
        on_question.sort(key=lambda named: _TONES_BY_PRIORITY.index(named.verdict.tone))
        deciding_name, deciding = on_question[0]
        answers = [Answer(deciding_name, f"{deciding.answer} {deciding.evidence}".strip())]
        for name, verdict in on_question[1:]:
            if verdict.answer != deciding.answer:
                answers.append(Answer(name, verdict.answer))

        if yes_or_no := _yes_or_no(deciding):
            questions.append(Question(text, deciding.tone, answers, yes_or_no))
        else:
            tone = _overall_tone(verdict for _, verdict in on_question)
            questions.append(Question(text, tone, answers))
    return questions


def _yes_or_no(verdict: Verdict) -> str:
    """Returns "Yes." or "No." for a question that starts with "Did" or "Can", and otherwise "".

    A question is only a text, which may be a user's, so its first word is all there is to go by.
    """
    first_word = verdict.question.partition(" ")[0]
    if first_word not in ("Did", "Can"):
        return ""
    if verdict.tone == "bad":
        return "No."
    # A mixed verdict on "Did the model learn the task?" says that it did, with a caveat.
    if verdict.tone == "good" or (verdict.tone == "mixed" and first_word == "Did"):
        return "Yes."
    return ""


def sweep_questions(verdicts_by_job: Mapping[str, Sequence[NamedVerdict]]) -> list[Question]:
    """Groups the verdicts of many jobs by question, and says how many jobs give each answer."""
    has_warning = any(warnings_in(verdicts) for verdicts in verdicts_by_job.values())
    all_verdicts = []
    for job, verdicts in verdicts_by_job.items():
        for name, verdict in verdicts:
            shown = _without_good_news(verdict) if has_warning else verdict
            all_verdicts.append(_JobVerdict(job, name, shown))

    questions = []
    for text in _questions_in_order(entry.verdict for entry in all_verdicts):
        on_question = [entry for entry in all_verdicts if entry.verdict.question == text]
        tone = _overall_tone(entry.verdict for entry in on_question)
        questions.append(Question(text, tone, _counted_answers(on_question)))
    return questions


class _JobVerdict(NamedTuple):
    job: str
    measurement: str
    verdict: Verdict


def _counted_answers(on_question: Sequence[_JobVerdict]) -> list[Answer]:
    """Returns each distinct answer to one question, as in "In 3 of 4 jobs, it reads them.".

    Where there are just two jobs and they disagree, each is named.
    """
    jobs_asked = Counter(name for _, name, _ in on_question)
    jobs_agreeing = Counter((name, verdict.answer) for _, name, verdict in on_question)
    answers: dict[str, Answer] = {}
    for job, name, verdict in on_question:
        agreeing, asked = jobs_agreeing[name, verdict.answer], jobs_asked[name]
        is_one_of_two = agreeing == 1 and asked == 2
        which_jobs = job if is_one_of_two else f"{agreeing} of {counted(asked, 'job')}"
        text = f"In {which_jobs}, {verdict.answer[:1].lower()}{verdict.answer[1:]}"
        answers.setdefault(text, Answer(name, text))
    return list(answers.values())


def _questions_in_order(verdicts: Iterable[Verdict]) -> list[str]:
    """Returns the distinct questions that the verdicts answer, in the order in which a page asks them."""
    questions = dict.fromkeys(verdict.question for verdict in verdicts)
    first = [question for question in questions if question not in _LAST_QUESTIONS]
    last = [question for question in _LAST_QUESTIONS if question in questions]
    return first + last


def _overall_tone(verdicts: Iterable[Verdict]) -> Tone:
    """Returns the tone on which the verdicts agree, or "mixed" if they differ. Plain ones do not count."""
    tones = {verdict.tone for verdict in verdicts if verdict.tone != "plain"}
    if len(tones) > 1:
        return "mixed"
    return tones.pop() if tones else "plain"
