from dataclasses import replace
from itertools import islice

from graphmech.errors import GraphmechError
from graphmech.measurements import Result, Subject, TracedMeasurement
from graphmech.patching.choosing import contrasting
from graphmech.tasks import Example

PROMPTS_FILE = "traces/prompts.json"
_STEPS_TRIED = 20


class Examples(TracedMeasurement):
    """Which steps does the report show? Right answers at their first, and wrong ones at their slip."""

    title = "Examples"

    def measure(self, subject: Subject) -> Result:
        task, count = subject.task, subject.settings.analysis.shown_traces
        mistakes = (example for example in subject.answered if not task.is_right(example))
        most_wrong = (count + 1) // 2
        slips = ((example, task.first_slip(example)) for example in islice(mistakes, count))
        wrong = [replace(example, answer=example.answer[:slip]) for example, slip in slips]
        tried = subject.right[: _STEPS_TRIED + count]
        if subject.model.settings.has_rounds:  # a near goal would leave most loops or thoughts idle
            tried.sort(key=task.difficulty, reverse=True)
        right = [
            replace(one, answer=one.answer[:place])
            for one in tried
            for place in islice((n for n, step in enumerate(task.evidence(one)) if step), 1)
        ]
        # Steps with a minimal pair go first, so that their circuits can be shown too.
        paired = islice((one for one in right if _is_followed(subject, one)), count)
        right = list(dict.fromkeys([*paired, *right]))[: max(1, count - len(wrong[:most_wrong]))]
        prompts = [task.vocab.decode(one.tokens) for one in (right + wrong)[:count]]
        return Result({}, files={PROMPTS_FILE: prompts})


def _is_followed(subject: Subject, step: Example) -> bool:
    try:
        first, second, contrast = contrasting(subject, step, None)
    except GraphmechError:
        return False
    return contrast.predicted[0] in first.right and contrast.predicted[1] in second.right
