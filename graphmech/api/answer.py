"""The model's answer to one prompt, graded, and its likeliest next tokens."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.tasks import Example, Task

_SHOWN_TOKENS = 10


class Answer(NamedTuple):
    text: str
    """Any typed start of the answer, and what the model wrote after it."""
    correct: bool | None
    """By the task's headline grade. None where the query has no right answer."""
    grades: dict[str, bool]

    @property
    def verdict(self) -> str:
        grades = ", ".join(f"{name}: {'yes' if met else 'no'}" for name, met in self.grades.items())
        return f"{'correct' if self.correct else 'wrong'}; {grades}"

    def __str__(self) -> str:
        return f"{self.text}  ({self.verdict})"


class Ungraded(Answer):
    """To a query that has no right answer."""

    reason: str

    @property
    def verdict(self) -> str:
        return f"not graded: {self.reason}"


def graded(task: Task, answered: Example) -> Answer:
    text, grades = task.vocab.decode(answered.answer), task.grade(answered)
    if grades[task.headline] or task.has_answer(answered):
        return Answer(text, grades[task.headline], grades)
    answer = Ungraded(text, None, grades)
    answer.reason = task.no_answer
    return answer


def likeliest(task: Task, logits: Float[Tensor, " vocab"]) -> dict[str, float]:
    if not logits.isfinite().all():
        raise GraphmechError("the logits overflowed; use smaller values in the edits")
    top = torch.topk(logits.softmax(-1), min(_SHOWN_TOKENS, len(logits)))
    words = [task.vocab.words[token] for token in top.indices.tolist()]
    return dict(zip(words, top.values.tolist(), strict=True))
