"""The verdict on whether the model has learned its task, from its accuracy and a baseline's."""

import math
from typing import Any, NamedTuple

from graphmech.measurements import Findings, Subject, Table, Verdict
from graphmech.measurements.accuracy import shortcuts
from graphmech.words import counted

LEARNED = 0.9
"""The accuracy from which a model counts as having learned its task."""
STALLED = "train/stalled"
"""The metric that training logs when it gives up on the first level of its curriculum."""
_Z_THRESHOLD = 2
"""An accuracy within this many standard errors of chance counts as chance."""
_MIN_VARIANCE = 1e-9
"""Keeps a z-score finite where chance is 0 or 1."""


class _Baseline(NamedTuple):
    name: str
    accuracy: float


def verdict(findings: Findings) -> Verdict:
    """Returns whether the model uses a shortcut, has learned the task, or has not."""
    cases = findings["accuracy/examples"]
    baseline = _baseline(findings)
    evidence = _evidence(findings, baseline)
    if shortcuts.shortcuts_used(findings):
        answer = shortcuts.answer_sentence(findings)
        evidence = f"{evidence} {shortcuts.evidence_sentence(findings)}"
        warning = f"{answer} So its accuracy does not show that it has learned the task."
        return Verdict("bad", answer, evidence, cases, warning=warning)
    if findings["accuracy/task"] < LEARNED:
        return _verdict_if_not_learned(findings, baseline, evidence)
    if baseline.accuracy >= LEARNED:
        answer = "The model has learned the task, but it is an easy one."
        return Verdict("mixed", answer, evidence, cases)
    return Verdict("good", "The model has learned the task.", evidence, cases)


def _baseline(findings: Findings) -> _Baseline:
    """Returns the solver that sees no edges or, where prompts list none, the random walker."""
    solver_accuracy = findings.get("accuracy/world_solver")
    lists_no_edges = findings.task is not None and not findings.task.layout.lists_edges
    if solver_accuracy is None or lists_no_edges:
        return _Baseline("a random walker", findings.get("accuracy/global_chance") or 0)
    return _Baseline("a solver that does not see the listed edges", solver_accuracy)


def _evidence(findings: Findings, baseline: _Baseline) -> str:
    """Returns the sentences that give the accuracy, and what else is needed to judge it."""
    accuracy = findings["accuracy/task"]
    sentences = [
        f"It gets {accuracy:.3f} of {counted(findings['accuracy/examples'], 'test example')} right, "
        f"against {baseline.accuracy:.3f} for {baseline.name}."
    ]
    shortest = findings.get("accuracy/shortest", accuracy)
    if shortest < accuracy:
        sentences.append(
            f"Routes differ in length, and {shortest:.3f} of its answers are a shortest one."
        )
    stalls = findings.curve(STALLED)
    if not stalls.empty:
        sentences.append(
            f"Training was stopped at step {stalls.step.max():,}, since it had stalled on the "
            "smallest graphs."
        )
    return " ".join(sentences)


def _verdict_if_not_learned(findings: Findings, baseline: _Baseline, evidence: str) -> Verdict:
    """Returns the first of four verdicts that fits a model with a low accuracy.

    It beats its baseline, it only recalls the world, its vocabulary may be wrong, or it has no skill.
    """
    cases = findings["accuracy/examples"]
    warning = f"This model has not learned its task: its accuracy is below {LEARNED}."
    z_score = _z_score(findings["accuracy/task"], baseline.accuracy, cases)
    if z_score > _Z_THRESHOLD:
        answer = "The model has not learned the task."
        return Verdict("bad", answer, evidence, cases, warning=warning)

    exist = findings.get("accuracy/exist", 0)
    exist_by_chance = findings.get("accuracy/global_chance", 1)
    if exist >= LEARNED and beats_chance(exist, exist_by_chance, cases):
        answer = "The model recalls the world, and is not shown to gain from the listed edges."
        recall = f"{exist:.3f} of its answers keep to the world's edges ({exist_by_chance:.3f} by chance)."
        return Verdict("bad", answer, f"{evidence} {recall}", cases, warning=warning)

    # This table is stored only if the user gave the vocabulary, which is then a likely cause.
    first_prompt = next(findings.table("first_prompt").itertuples(), None)
    if first_prompt is not None:
        answer = "The vocabulary or the format may be wrong."
        warning = f"{answer} {_describe_first_prompt(first_prompt)}"
        return Verdict("plain", answer, evidence, cases, warning=warning, is_final=True)

    answer = "The model is below chance." if z_score < -_Z_THRESHOLD else "The model is at chance."
    return Verdict("bad", answer, evidence, cases, warning=warning, is_final=True)


def beats_chance(accuracy: float, chance: float, cases: float) -> bool:
    """Returns whether an accuracy over so many cases lies significantly above chance."""
    return _z_score(accuracy, chance, cases) > _Z_THRESHOLD


def _z_score(accuracy: float, chance: float, cases: float) -> float:
    """Returns by how many standard errors an accuracy over so many cases lies above chance."""
    variance = max(chance * (1 - chance), _MIN_VARIANCE)
    return (accuracy - chance) / math.sqrt(variance / cases)


def first_prompt_table(subject: Subject) -> Table:
    """Returns one row with the first prompt, its token ids, the model's answer and a right one.

    It is stored where the user gave the vocabulary. If such a model is at chance, a wrong vocabulary
    is a likely cause, and the verdict shows this row so that the user can check it.
    """
    decode = subject.task.vocab.decode
    answered = subject.answered[0]
    row = {
        "prompt": decode(answered.prompt),
        "ids": " ".join(map(str, answered.prompt)),
        "answer": decode(answered.answer),
        "right": decode(subject.examples[0].answer),
    }
    if file := subject.settings.origin.vocabulary:
        row["file"] = f"`{file}`"
    return [row]


def _describe_first_prompt(row: Any) -> str:
    """Returns two sentences on the row of `first_prompt_table`."""
    vocabulary = getattr(row, "file", "its vocabulary")
    token_ids = dict(zip(row.prompt.split(), str(row.ids).split(), strict=False))
    listed_ids = ", ".join(f"{token} = {token_id}" for token, token_id in token_ids.items())
    return (
        f"By {vocabulary}, the first prompt's tokens have the ids `{listed_ids}`. The model "
        f"answered `{row.answer}` to `{row.prompt}`, where `{row.right}` is right."
    )
