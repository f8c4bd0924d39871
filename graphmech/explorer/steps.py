"""A traced step in words: which token it is, and how it stands in the model's answer."""

from graphmech.api.prediction import Prediction
from graphmech.explorer.prompt_scene import graph_scene
from graphmech.explorer.scene import Scene
from graphmech.tasks.mistakes import explain_slip


def answer_in_words(trace: Prediction) -> str:
    """What follows the model's answer in a sentence."""
    if trace.answer.correct is None:
        return f"but {trace.task.no_answer} for this query, so the answer is not graded."
    if slip := explain_slip(trace.task, trace.completed):
        return f"which is wrong: {slip.why}."
    return "which is correct."


def answer_graph(trace: Prediction) -> Scene:
    task, slip = trace.task, explain_slip(trace.task, trace.completed)
    walked, wrong = task.walked(trace.completed), slip.edge if slip else None
    return graph_scene(task, trace.example, trace.evidence, walked, "The model's answer", wrong)


def step_in_words(trace: Prediction) -> str:
    token, probability = trace.traced
    traced = f"The token {token} (p={probability:.3f})"
    if not trace.traces_the_prediction:
        likeliest, chance = next(iter(trace.prediction.items()))
        return (
            f"{traced}, which the model does not choose: it predicts {likeliest} (p={chance:.3f})."
        )
    if trace.answer.correct is None:
        return f"{traced}, in an answer to a query for which {trace.task.no_answer}."
    if trace.slip is None:
        return f"{traced}, in a right answer."
    place = len(trace.example.answer)
    if place == trace.slip:
        return f"{traced}, which is the first wrong step of the answer."
    return f"{traced}, {'before' if place < trace.slip else 'after'} the first wrong step of the answer."


def answer_tokens(trace: Prediction) -> list[tuple[str, str]]:
    """Each token of the model's answer, with the classes that mark it on a page."""
    words = trace.task.vocab.words
    traced = len(trace.example.answer) if trace.traces_the_prediction else None
    return [
        (words[token], " ".join(["traced"] * (place == traced) + ["slip"] * (place == trace.slip)))
        for place, token in enumerate(trace.completed.answer)
    ]
