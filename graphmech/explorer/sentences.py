"""What the page, the report and the terminal say about a step, which is one token of an answer.

A slip is the first wrong token of an answer.
"""

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.config.settings import ModelSettings
from graphmech.tasks.mistakes import explain_slip


def grade_clause(step: Prediction) -> str:
    """Returns whether the answer is right, as the end of the sentence "The model answers 4 5 7, …"."""
    if step.answer.correct is None:
        return f"but {step.task.no_answer} for this query, so the answer is not graded."
    # Where a right answer exists, every wrong one has a slip.
    if slip := explain_slip(step.task, step.completed):
        return f"which is wrong: {slip.why}."
    return "which is correct."


def step_sentence(step: Prediction) -> str:
    """Returns a sentence that says which token is explained, and where it stands in the answer."""
    token, probability = step.explained_token
    subject = f"The token {token} (p={probability:.3f})"
    if not step.explains_the_top_token:
        top_token, top_probability = next(iter(step.prediction.items()))
        instead = f"it predicts {top_token} (p={top_probability:.3f})"
        return f"{subject}, which the model does not choose: {instead}."
    if step.answer.correct is None:
        return f"{subject}, in an answer to a query for which {step.task.no_answer}."
    if step.first_wrong_index is None:
        return f"{subject}, in a right answer."
    index_in_answer = len(step.example.answer)
    if index_in_answer < step.first_wrong_index:
        return f"{subject}, before the first wrong step of the answer."
    if index_in_answer > step.first_wrong_index:
        return f"{subject}, after the first wrong step of the answer."
    return f"{subject}, which is the first wrong step of the answer."


def loop_sentence(model: ModelSettings) -> str:
    """Returns how a looped model's loops and layers are counted, or nothing for any other model."""
    if model.loops == 1:
        return ""
    if model.layers == 2:
        return "Layer 1 runs once, before the loops, so loop 1 is layer 2 and loop 2 is layer 3."
    return f"Layer 1 runs once, before the loops, so loop 1 is layers 2 to {model.layers}."


def edit_headline(explanation: Explanation) -> str:
    """Returns what patching explains, as in "Editing 5→7 to 2→7 changes the prediction from 5 to 2"."""
    text = str(explanation)
    # `str.capitalize` would also put the names of nodes in lower case.
    return text[0].upper() + text[1:]
