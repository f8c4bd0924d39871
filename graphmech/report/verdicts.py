"""The four questions that a report opens with, each answered from its numbers."""

from typing import Literal, NamedTuple

from graphmech.metrics.algorithm import LEARNED, in_words
from graphmech.metrics.program_words import reach_in_words
from graphmech.metrics.tally import Scalars, under
from graphmech.patching.circuit import ENOUGH, HEADLINE_SIZE
from graphmech.report.style import number
from graphmech.tasks.task import Task

QUESTIONS = (
    "Did the model learn the task?",
    "Does it read the edges, or recall the world?",
    "How does it do it?",
    "Can the traces be trusted?",
)
RECALLS_BELOW, READS_FROM = 0.2, 0.5
FEATURES_MATTER_FROM = 0.5
"""Of probability lost with the traces' features, beyond what random ones cost."""

Tone = Literal["good", "mixed", "bad", "plain"]
_NOT_MEASURED: tuple[Tone, str] = ("plain", "This was not measured.")


class Verdict(NamedTuple):
    question: str
    tone: Tone
    answer: str


def has_not_learned(metrics: Scalars) -> bool:
    accuracy = metrics.get("accuracy/task")
    return accuracy is not None and accuracy < LEARNED


def reading_kind(metrics: Scalars) -> Literal["reads", "mixed", "recalls"] | None:
    if (reliance := metrics.get("causal/context_reliance")) is None:
        return None
    return "recalls" if reliance < RECALLS_BELOW else "mixed" if reliance < READS_FROM else "reads"


def trace_doubts(metrics: Scalars) -> list[bool]:
    """For each causal test of the traces that was made, whether they failed it."""
    selected, by_chance, traced, by_change, scored = map(
        metrics.get,
        (
            "causal/selected_ablation/free",
            "causal/random_ablation/free",
            "mechanism/kept_alone/trace_change",
            "mechanism/kept_alone/change",
            "mechanism/kept_alone",
        ),
    )
    doubts = (
        []
        if selected is None or by_chance is None
        else [selected - by_chance < FEATURES_MATTER_FROM]
    )
    if traced is None or by_change is None or scored is None:
        return doubts
    # A test that the size of the change passes with no trace at all says nothing for the traces.
    return doubts + ([traced < ENOUGH * scored] if min(traced, by_change) < ENOUGH * scored else [])


def verdicts(metrics: Scalars, task: Task) -> list[Verdict]:
    how: tuple[Tone, str] = ("plain", in_words(metrics, task))
    answers = [_learning(metrics, task), _reading(metrics, task), how, _trust(metrics)]
    if has_not_learned(metrics):  # then nothing about it is good news
        answers = [("plain" if tone == "good" else tone, text) for tone, text in answers]
    return [Verdict(question, *answer) for question, answer in zip(QUESTIONS, answers, strict=True)]


def _learning(metrics: Scalars, task: Task) -> tuple[Tone, str]:
    if (accuracy := metrics.get("accuracy/task")) is None:
        return _NOT_MEASURED
    blind = metrics["accuracy/world_solver"] or 0
    solver = (
        "knows the world but does not see the listed edges"
        if task.has_world
        else "does not see the edges"
    )
    facts = (
        f"It gets {accuracy:.3f} of {number(metrics['accuracy/examples'])} test examples right, "
        f"against {blind:.3f} for a solver that {solver}."
    )
    if (shortest := metrics.get("accuracy/shortest")) is not None:
        facts += f" A share of {shortest:.3f} are shortest paths."
    facts = " ".join(filter(None, [facts, reach_in_words(metrics)]))
    if accuracy < LEARNED:
        return (
            "bad",
            f"No. {facts} Its accuracy is below {LEARNED}, "
            "so what follows describes a model that has not learned.",
        )
    if blind >= LEARNED:
        return "mixed", f"Yes, but the task is an easy one. {facts}"
    return "good", f"Yes. {facts}"


def _reading(metrics: Scalars, task: Task) -> tuple[Tone, str]:
    if "causal/predictions" not in metrics:
        return _NOT_MEASURED
    if (kind := reading_kind(metrics)) is None:
        return (
            "plain",
            "That cannot be told, since no right answer had both a needed and an unrelated edge to delete.",
        )
    facts = (
        f"Deleting the edge that a token needs takes away {metrics['causal/needed_edge_loss']:.2f} of its "
        f"probability, against {metrics['causal/unrelated_edge_loss']:.2f} for an unrelated edge, over "
        f"{number(metrics['causal/predictions'])} predictions in right answers."
    )
    if kind == "reads":
        return "good", f"It reads them. {facts}"
    if kind == "mixed":
        return "mixed", f"It reads them only in part. {facts}"
    return (
        "bad",
        f"It hardly reads them. {facts} So its accuracy is no evidence of reasoning over the listed edges.",
    )


def _trust(metrics: Scalars) -> tuple[Tone, str]:
    doubts, facts = trace_doubts(metrics), []
    if metrics.get("causal/selected_ablation/free") is not None:
        count = metrics.get("causal/ablated_traces")
        traces = number(count) if count else f"up to {number(metrics['circuit/traces'])}"
        facts.append(
            "Zeroing the features that a trace selects takes away "
            f"{metrics['causal/selected_ablation/free']:.2f} "
            f"of the prediction, against {metrics['causal/random_ablation/free']:.2f} "
            f"for random ones, over {traces} traces."
        )
    if "kept_alone/trace_change" in (sites := under("mechanism/", metrics)):
        facts.append(
            f"Their top {HEADLINE_SIZE} sites carry {sites['kept_alone/trace']:z.2f} of an edit's effect "
            f"over {number(sites['traced_pairs'])} pairs, but a trace sees only one prompt. Weighted by "
            f"how much the edit changes each site, they carry {sites['kept_alone/trace_change']:z.2f}, "
            f"against {sites['kept_alone']:z.2f} for patching's and {sites['kept_alone/change']:z.2f} for "
            "the size of the change alone."
        )
        if (
            min(sites["kept_alone/change"], sites["kept_alone/trace_change"])
            >= ENOUGH * sites["kept_alone"]
        ):
            facts.append("So that test counts neither for the traces nor against them.")
    if (
        metrics.get("transcoder/answer_fvu") is not None
        and metrics.get("transcoder/fvu") is not None
    ):
        facts.append(
            f"The features miss {metrics['transcoder/answer_fvu']:.3f} of the MLPs' variance at the answers, "
            f"and {metrics['transcoder/fvu']:.3f} over all positions, where the mean would miss 1."
        )
    if not doubts:
        return (
            ("plain", " ".join(["No causal test of them was made.", *facts]))
            if facts
            else _NOT_MEASURED
        )
    if all(doubts):
        return "bad", " ".join(["Not as an account of what causes the answer.", *facts])
    if any(doubts):
        return "mixed", " ".join(["Only in part.", *facts])
    return "good", " ".join(["As far as these tests go, yes.", *facts])
