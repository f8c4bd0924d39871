"""Which edges the pictures highlight: the evidence in orange, and the edge of a mistake in red.

The evidence is the edges that a right answer rests on. A slip is the first wrong token of an answer.
"""

from collections.abc import Sequence
from dataclasses import replace

from graphmech.api.explanation import Explanation
from graphmech.graphs.graph import Edge
from graphmech.tasks import Evidence, Example, Task
from graphmech.tasks.mistakes import explain_slip


def evidence_indices(evidence: Evidence | None) -> Sequence[int]:
    """Returns the indices of the evidence's edges in the prompt's list."""
    return evidence.edges if evidence else ()


def wrong_edge_of_answer(task: Task, answered: Example) -> Edge | None:
    """Returns the edge that an answer walks at its slip, which the prompt need not list.

    Returns None if there is no slip, or if the slip walks no edge.
    """
    slip = explain_slip(task, answered)
    return slip.edge if slip else None


def wrong_edge_of_prediction(explanation: Explanation) -> Edge | None:
    """Returns the wrong edge of the clean prompt's answer, up to and with the predicted token."""
    clean = explanation.first.example
    clean_prediction, _ = explanation.contrast.predicted
    answered = replace(clean, answer=(*clean.answer, clean_prediction))
    if explanation.task.can_be_right(answered):
        return None
    return wrong_edge_of_answer(explanation.task, answered)
