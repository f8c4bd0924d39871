"""Collects the measurements' verdicts, and groups them into the questions at the top of a report.

`collect_verdicts` applies the rules that hold for every measurement. `run_questions` then groups one
run's verdicts by question, and `sweep_questions` counts the jobs that give each answer.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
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
from graphmech.words import counted, listed

_LAST_QUESTIONS = (FAILS_QUESTION, HOW_QUESTION, TRUST_QUESTION)
"""These follow all others, in this order, since whether a model works comes before how it does."""
_TONES_BY_PRIORITY = ("bad", "mixed", "good", "plain")
"""Of several verdicts on one question, the one whose tone comes first here decides it."""
_NOT_LEARNED = "The model has not learned the task."
"""What a sweep says of all the models that it warns of, whatever else their own verdicts say."""
_MAX_SETTINGS_NAMED = 4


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
    """"Yes." or "No.", where the question can be answered so. Where jobs differ, it counts them."""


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

    # A verdict is marked as final if it finds that the model has no skill, which ends the inquiry.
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
            details="",
        )
    if verdict.cases is not None and verdict.cases < MIN_CASES:
        return replace(
            verdict,
            tone="plain",
            answer="There are too few cases to tell.",
            evidence=f"It has {counted(verdict.cases, 'case')}, and a verdict needs {MIN_CASES}.",
            details="",
        )
    return _without_good_news(verdict) if has_warning else verdict


def _without_good_news(verdict: Verdict) -> Verdict:
    return replace(verdict, tone="plain") if verdict.tone == "good" else verdict


def warnings_in(verdicts: Iterable[NamedVerdict]) -> list[str]:
    return [verdict.warning for _, verdict in verdicts if verdict.warning]


def has_not_learned(verdicts: Iterable[NamedVerdict]) -> bool:
    """Returns whether the verdict on accuracy warns of the model. A user's warning may mean anything."""
    return bool(warnings_in(named for named in verdicts if named.measurement == "accuracy"))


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
            tone = _overall_tone(verdict.tone for _, verdict in on_question)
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


def sweep_questions(
    verdicts_by_job: Mapping[str, Sequence[NamedVerdict]],
    setting_of_job: Mapping[str, str] | None = None,
) -> list[Question]:
    """Groups the verdicts of many jobs by question, and says how many jobs give each answer.

    A box's colour and its "Yes." or "No." sum up those of the jobs' own reports. With `setting_of_job`,
    an answer also names the settings whose jobs give it.
    """
    has_warning = any(warnings_in(verdicts) for verdicts in verdicts_by_job.values())
    boxes_by_question = defaultdict(list)
    all_verdicts = []
    for job, verdicts in verdicts_by_job.items():
        all_verdicts += [_JobVerdict(job, name, verdict) for name, verdict in verdicts]
        for box in run_questions(verdicts):
            boxes_by_question[box.text].append(box)

    questions = []
    for text in _questions_in_order(entry.verdict for entry in all_verdicts):
        boxes = boxes_by_question[text]
        tone = _overall_tone(box.tone for box in boxes)
        if has_warning and tone == "good":
            tone = "plain"
        on_question = [entry for entry in all_verdicts if entry.verdict.question == text]
        # As in a run's report, the answers that decide the question come first.
        on_question.sort(key=lambda entry: _TONES_BY_PRIORITY.index(entry.verdict.tone))
        answers = _counted_answers(on_question, setting_of_job or {})
        questions.append(Question(text, tone, answers, _counted_yes_or_no(boxes)))
    return questions


def _counted_yes_or_no(boxes: Sequence[Question]) -> str:
    """Returns the "Yes." or "No." on which all jobs agree, or else "Yes in 1 and no in 3 of 4 jobs."."""
    counts = Counter(box.yes_or_no for box in boxes)
    if len(counts) == 1:
        return boxes[0].yes_or_no
    clauses = [f"{word[:-1]} in {counts[word]}" for word in ("Yes.", "No.") if counts[word]]
    return f"{listed(clauses).capitalize()} of {counted(len(boxes), 'job')}."


class _JobVerdict(NamedTuple):
    job: str
    measurement: str
    verdict: Verdict

    @property
    def headline(self) -> str:
        """The answer under which the job is counted. A model at chance has not learned the task either."""
        if has_not_learned([NamedVerdict(self.measurement, self.verdict)]):
            return _NOT_LEARNED
        return self.verdict.answer


def _counted_answers(
    on_question: Sequence[_JobVerdict], setting_of_job: Mapping[str, str]
) -> list[Answer]:
    """Returns each distinct answer to one question, as in "In 3 of 4 jobs, it reads them.".

    Where there are just two jobs and they disagree, each is named. All models that have not learned the
    task are counted together, and their own answers follow, as in "In 2 of those, the model is at chance.".
    """
    groups = defaultdict(list)
    for entry in on_question:
        groups[entry.measurement, entry.headline].append(entry)

    answers = []
    for (name, headline), group in groups.items():
        asked = list(dict.fromkeys(entry.job for entry in on_question if entry.measurement == name))
        agreeing = list(dict.fromkeys(entry.job for entry in group))
        if len(agreeing) == 1 and len(asked) == 2:
            which_jobs = agreeing[0]
        else:
            which_jobs = f"{len(agreeing)} of {counted(len(asked), 'job')}"
            if settings := settings_in_words(agreeing, setting_of_job):
                which_jobs += f" ({settings})"
        sentences = [f"In {which_jobs}, {_as_clause(headline)}"]
        for answer, count in Counter(entry.verdict.answer for entry in group).items():
            if answer != headline:
                of_those = "that job" if len(agreeing) == 1 else f"{count} of those"
                sentences.append(f"In {of_those}, {_as_clause(answer)}")
        answers.append(Answer(name, " ".join(sentences)))
    return answers


def settings_in_words(jobs: Collection[str], setting_of_job: Mapping[str, str]) -> str:
    """Returns the settings that pick out just these jobs, as in "`model.heads=2` or `model.heads=4`".

    Returns "" where that would not help: if these are all the jobs, if some other job has one of their
    settings too, or if there are too many settings to name.
    """
    are_all_jobs = len(jobs) == len(setting_of_job)
    if not setting_of_job or are_all_jobs:
        return ""
    settings = dict.fromkeys(setting_of_job[job] for job in jobs)
    jobs_of_settings = [job for job, setting in setting_of_job.items() if setting in settings]
    covers_other_jobs = len(jobs_of_settings) > len(jobs)
    if covers_other_jobs or len(settings) > _MAX_SETTINGS_NAMED:
        return ""
    return listed((f"`{setting}`" for setting in settings), "or")


def _as_clause(sentence: str) -> str:
    starts_with_acronym = sentence[1:2].isupper()
    return sentence if starts_with_acronym else sentence[:1].lower() + sentence[1:]


def _questions_in_order(verdicts: Iterable[Verdict]) -> list[str]:
    """Returns the distinct questions that the verdicts answer, in the order in which a page asks them."""
    questions = dict.fromkeys(verdict.question for verdict in verdicts)
    first = [question for question in questions if question not in _LAST_QUESTIONS]
    last = [question for question in _LAST_QUESTIONS if question in questions]
    return first + last


def _overall_tone(tones: Iterable[Tone]) -> Tone:
    """Returns the tone on which all agree, or "mixed" if they differ. Plain ones do not count."""
    distinct = {tone for tone in tones if tone != "plain"}
    if len(distinct) > 1:
        return "mixed"
    return distinct.pop() if distinct else "plain"
