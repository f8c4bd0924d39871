"""What the model says, as text: a whole answer with its grades, or the likeliest next tokens."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.tasks import Example, Task

_TOP_TOKEN_COUNT = 10


class Answer(NamedTuple):
    """The model's answer to one prompt, as `run.answer` returns it.

    Attributes:
        text: Any start of the answer that was in the prompt, and what the model wrote after it.
        correct: Whether it meets the task's main grade. It is None if the query has no right answer.
        grades: Whether it meets each of the task's grades, such as "shortest" for a path.
    """

    text: str
    correct: bool | None
    grades: dict[str, bool]

    @property
    def verdict(self) -> str:
        """Returns the grades in words, such as "correct; local: yes, shortest: no"."""
        grades = ", ".join(f"{name}: {'yes' if met else 'no'}" for name, met in self.grades.items())
        return f"{'correct' if self.correct else 'wrong'}; {grades}"

    def __str__(self) -> str:
        return f"{self.text}  ({self.verdict})"


class Ungraded(Answer):
    """The model's answer to a query that has no right answer, such as a path to an unreachable goal."""

    reason: str = "the query has no right answer"
    """Why there is no right answer. It is no field, so every answer unpacks into three values."""

    @property
    def verdict(self) -> str:
        return f"not graded: {self.reason}"


def grade_answer(task: Task, answered: Example) -> Answer:
    """Returns the example's answer as text, with the grades that the task gives it."""
    text = task.vocab.decode(answered.answer)
    grades = task.grade(answered)
    is_correct = grades[task.headline]
    if is_correct or task.has_answer(answered):
        return Answer(text, is_correct, grades)
    ungraded = Ungraded(text, None, grades)
    ungraded.reason = task.no_answer
    return ungraded


def likeliest_tokens(task: Task, logits: Float[Tensor, " vocab"]) -> dict[str, float]:
    """Returns the ten likeliest tokens with their probabilities, the likeliest first."""
    if not logits.isfinite().all():
        raise GraphmechError("the logits overflowed; use smaller values in the edits")
    top = torch.topk(logits.softmax(-1), min(_TOP_TOKEN_COUNT, len(logits)))
    tokens = [task.vocab.words[token_id] for token_id in top.indices.tolist()]
    return dict(zip(tokens, top.values.tolist(), strict=True))
