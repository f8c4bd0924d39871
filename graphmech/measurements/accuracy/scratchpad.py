"""Does the answer follow the scratchpad, which is the chain of thought that the model writes first?

A model may write a scratchpad and then ignore it. So its scratchpad is replaced by the right one for
another goal. The model *follows* the scratchpad if its path then sets out for that other goal.

It also counts the wrong answers whose scratchpad was wrong before their path began.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from graphmech.measurements import Findings, Scalars, Subject, Verdict, under
from graphmech.measurements.accuracy.other_goals import goal_pairs, share_turned
from graphmech.measurements.findings import FAILS_QUESTION
from graphmech.tasks import Example, Task
from graphmech.tasks.mistakes import wrong_note
from graphmech.words import counted

MIN_FOLLOWING_GAIN = 0.5
"""To follow a scratchpad, the model must turn this much more often than with the unedited one."""
_MAX_EXAMPLES = 300


def measure(subject: Subject) -> Scalars:
    """Returns the `scratchpad/*` metrics, or none if the task has no scratchpad."""
    if subject.task.layout.scratchpad_end is None:
        return {}
    rng = subject.setup.source.rng("scratchpad")
    pairs = goal_pairs(subject.task, subject.examples[:_MAX_EXAMPLES], rng)
    unedited = [pair.original.tokens for pair in pairs]
    # A pair's answers stop before the first step, so they hold just the scratchpad and the start.
    edited = [replace(pair.original, answer=pair.other.answer).tokens for pair in pairs]
    top_token = subject.top_tokens(unedited + edited)
    after_edited = [top_token[prompt] for prompt in edited]
    after_unedited = [top_token[prompt] for prompt in unedited]
    return {
        "scratchpad/followed": share_turned(pairs, after_edited),
        "scratchpad/followed/unedited": share_turned(pairs, after_unedited),
        "scratchpad/examples": len(pairs),
    }


def count_wrong_notes(task: Task, answered: Sequence[Example]) -> Scalars:
    """Returns how many wrong answers have a wrong scratchpad and, as the control, how many right ones."""
    if task.layout.scratchpad_end is None or task.notes_are_free:
        return {}
    are_right = [task.is_right(example) for example in answered if wrong_note(task, example)]
    return {
        "failures/wrong_scratchpad": are_right.count(False),
        "failures/wrong_scratchpad/right": are_right.count(True),
    }


def failure_verdicts(findings: Findings) -> Iterator[Verdict]:
    """Yields how often the scratchpad is the first thing to go wrong, if it ever is."""
    metrics = under("failures/", findings)
    count = metrics.get("wrong_scratchpad")
    if not count:
        return
    wrong = metrics["wrong"]
    how_many = "most" if count > wrong / 2 else "some"
    answer = f"In {how_many} of its wrong answers, the scratchpad goes wrong before the path."
    evidence = (
        f"The scratchpad has a wrong token in {count:,.0f} of {counted(wrong, 'wrong answer')}, and in "
        f"{metrics['wrong_scratchpad/right']:,.0f} of {counted(metrics['examples'] - wrong, 'right one')}."
    )
    yield Verdict("plain", answer, evidence, question=FAILS_QUESTION)


def verdicts(findings: Findings) -> Iterator[Verdict]:
    """Yields whether the model follows its scratchpad, if that was measured."""
    followed = findings.get("scratchpad/followed")
    if followed is None:
        return
    control = findings["scratchpad/followed/unedited"]
    cases = findings["scratchpad/examples"]
    evidence = (
        f"Given another goal's scratchpad, it steps towards that goal in {followed:.2f} of "
        f"{counted(cases, 'example')}, against {control:.2f} with its own."
    )
    follows = followed - control >= MIN_FOLLOWING_GAIN
    answer = "It follows it." if follows else "It is not shown to follow it."
    yield Verdict("plain", answer, evidence, cases, question="Does it follow its scratchpad?")
