"""Chooses the steps that a run's report draws and links to the explorer.

A step is the prediction of one answer token. It is held here as an example whose answer is cut off
just before that token. Only the steps' prompts are stored, and `explorer/examples.py` traces them.
"""

from dataclasses import replace
from itertools import islice

from graphmech.errors import GraphmechError
from graphmech.measurements import Result, Subject, TracedMeasurement
from graphmech.patching.choosing import choose_contrast
from graphmech.tasks import Example
from graphmech.tasks.mistakes import wrong_note

PROMPTS_FILE = "traces/prompts.json"
_SPARE_CANDIDATES = 20
"""How many more right answers are looked at than are shown, in search of minimal pairs."""


class Examples(TracedMeasurement):
    """Which steps does the report show? Right answers at their first, and wrong ones at their slip.

    That is, a right answer is shown at its first token that rests on listed edges, and a wrong answer
    at its first wrong token. The right ones come first.
    """

    title = "Examples"

    def measure(self, subject: Subject) -> Result:
        count = subject.settings.analysis.shown_traces
        wrong_steps = _first_wrong_steps(subject, count)
        right_steps = _first_right_steps(subject, count)
        # Of 5 steps, 2 are right and 3 wrong. Where one kind runs short, the other fills up the count.
        reserved_for_wrong = min(len(wrong_steps), (count + 1) // 2)
        max_right = max(1, count - reserved_for_wrong)  # if only one is shown, it is a right one
        candidates = right_steps[:max_right] + wrong_steps
        shown = candidates[:count]
        prompts = [subject.task.vocab.decode(step.tokens) for step in shown]
        return Result({}, files={PROMPTS_FILE: prompts})


def _first_wrong_steps(subject: Subject, count: int) -> list[Example]:
    """Returns up to `count` wrong answers, each cut off before the token at which it goes wrong.

    If any goes wrong in its scratchpad, the first of those leads, so that the report shows one.
    """
    task = subject.task
    wrong = [example for example in subject.answered if not task.is_right(example)]
    in_scratchpad = (example for example in wrong if wrong_note(task, example))
    shown = list(dict.fromkeys([*islice(in_scratchpad, 1), *wrong]))[:count]
    return [
        replace(example, answer=example.answer[: task.first_slip(example)]) for example in shown
    ]


def _first_right_steps(subject: Subject, count: int) -> list[Example]:
    """Returns right answers, each cut off before its first token that rests on listed edges.

    Up to `count` steps that have a minimal pair come first, as the report can show their circuits too.
    """
    task = subject.task
    candidates = subject.right[: count + _SPARE_CANDIDATES]
    if subject.model.settings.has_rounds:  # a near goal would leave most loops or thoughts idle
        candidates.sort(key=task.difficulty, reverse=True)
    steps = []
    for example in candidates:
        with_evidence = [step for step, evidence in enumerate(task.evidence(example)) if evidence]
        if with_evidence:
            steps.append(replace(example, answer=example.answer[: with_evidence[0]]))
    with_a_pair = islice((step for step in steps if _has_solved_pair(subject, step)), count)
    return list(dict.fromkeys([*with_a_pair, *steps]))


def _has_solved_pair(subject: Subject, step: Example) -> bool:
    """Returns whether the step has a minimal pair, on both prompts of which the model is right.

    The pair's second prompt has one edge edited, so that another token is right.
    """
    try:
        first, second, contrast = choose_contrast(subject, step, None)
    except GraphmechError:
        return False
    return contrast.predicted[0] in first.right and contrast.predicted[1] in second.right
