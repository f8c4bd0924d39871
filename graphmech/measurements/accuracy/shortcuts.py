"""Does the accuracy rest on a shortcut, such as the order of the edges or the nodes' labels?

Two things are measured. The first is about the data: how many answers a simple classifier gets from
*surface cues*, which are facts like labels, degrees and places in the list. The second is about the
model: whether its accuracy survives an *alteration* that leaves the question as it is.
"""

import random
from collections.abc import Mapping
from typing import NamedTuple

from graphmech.measurements import Metric, Scalars, Subject, under
from graphmech.measurements.accuracy.grades import share_right
from graphmech.measurements.significance import is_higher
from graphmech.tasks import Example
from graphmech.tasks.altered import relabelled, reordered
from graphmech.tasks.audit import (
    ALTERATIONS,
    CONTROL,
    MAX_AUDITED_EXAMPLES,
    MAX_FITTED_EXAMPLES,
    cue_accuracies,
)
from graphmech.words import counted

_MIN_DROP = 0.1
"""The least drop in accuracy that shows a shortcut. It must be three standard errors too."""
_MAX_ALTERED_EXAMPLES = 500
_MAX_RELABELLING_TRIES = 100
_FITTED_PER_TEST_EXAMPLE = 4
"""Scales the classifier's training set with `analysis.examples`, so that small jobs stay quick."""


class _Wording(NamedTuple):
    """The words in which the report speaks of one way to alter a prompt."""

    change: str
    shortcut: str
    """What a model relies on if the change costs it accuracy."""


_WORDING = {
    "shuffled": _Wording("the edges shuffled", "the order in which the edges are listed"),
    "relabelled": _Wording("the nodes relabelled", "the nodes' labels"),
}


def _altered_accuracy_metric(name: str) -> Metric:
    return Metric(
        f"accuracy/{name}",
        name.capitalize(),
        f"the accuracy with {_WORDING[name].change}",
        cases=("accuracy/altered_examples", "answer"),
        controls={"as given": "accuracy/unaltered"},
        compared=False,
    )


METRICS = (
    _altered_accuracy_metric("shuffled"),
    _altered_accuracy_metric("relabelled"),
    Metric(
        "accuracy/best_cue",
        "Surface cues",
        "the share of best answers that labels, degrees and places in the list give by themselves",
        cases=("accuracy/best_cue/examples", "example"),
        controls={"shuffled and relabelled": "accuracy/best_cue/dealt_anew"},
        compared=False,
    ),
)


def measure(subject: Subject) -> Scalars:
    """Returns the accuracy of surface cues, and the model's accuracy on altered prompts."""
    if not subject.task.format.lists_edges:
        return {}
    metrics: Scalars = {}
    if _may_have_cues(subject):
        metrics |= _accuracy_of_cues(subject)
    metrics |= _accuracy_when_altered(subject)
    return {f"accuracy/{name}": value for name, value in metrics.items()}


def _may_have_cues(subject: Subject) -> bool:
    """Returns False for our own path data with shuffled edges, whose order and labels are random."""
    is_users_data = bool(subject.setup.files or subject.given)
    is_shuffled = subject.settings.data.edge_order == "shuffled"
    if is_users_data:
        return True
    is_shuffled_path_data = is_shuffled and subject.walks_edges
    return not is_shuffled_path_data


def _accuracy_of_cues(subject: Subject) -> Scalars:
    """Returns the highest accuracy that any surface cue gives, and its baseline.

    The baseline is the same classifier on prompts that are "dealt anew": their edges are shuffled and
    their nodes relabelled, so that neither order nor labels can help. `CONTROL` names that alteration.
    """
    examples = subject.examples[:MAX_AUDITED_EXAMPLES]
    training_size = min(
        MAX_FITTED_EXAMPLES, _FITTED_PER_TEST_EXAMPLE * subject.settings.analysis.examples
    )
    accuracies = cue_accuracies(subject.setup.source, examples, [CONTROL], training_size)
    # The result has an entry for each cue, and one for each alteration that was asked for.
    of_cues = [accuracy for name, accuracy in accuracies.items() if name not in ALTERATIONS]
    return {
        "best_cue": max(of_cues),
        "best_cue/dealt_anew": accuracies[CONTROL],
        "best_cue/examples": len(examples),
    }


def _accuracy_when_altered(subject: Subject) -> Scalars:
    task = subject.task
    rng = subject.setup.source.rng("shortcuts")
    examples = subject.examples[:_MAX_ALTERED_EXAMPLES]
    altered = {"shuffled": [reordered(task, example, "shuffled", rng) for example in examples]}
    if not task.has_world:  # in a world labels have a meaning, and to recall it is no fault
        altered["relabelled"] = [_with_unseen_labels(subject, example, rng) for example in examples]

    metrics: Scalars = {}
    for name, prompts in altered.items():
        metrics[name] = share_right(task, subject.with_answers(prompts))
    metrics["unaltered"] = share_right(task, subject.answered[: len(examples)])
    metrics["altered_examples"] = len(examples)
    return metrics


def _with_unseen_labels(subject: Subject, example: Example, rng: random.Random) -> Example:
    """Returns the example relabelled into a graph that training never draws, or else unchanged."""
    for _ in range(_MAX_RELABELLING_TRIES):
        candidate = relabelled(subject.task, example, rng)
        if not subject.setup.source.may_be_trained_on(candidate.graph):
            return candidate
    return example


def shortcuts_used(metrics: Mapping[str, float | None]) -> list[str]:
    """Returns those of "shuffled" and "relabelled" that significantly lower the accuracy."""
    accuracy = under("accuracy/", metrics)
    measured = [name for name in _WORDING if name in accuracy]
    return [
        name
        for name in measured
        if is_higher(accuracy["unaltered"], accuracy[name], accuracy["altered_examples"], _MIN_DROP)
    ]


def answer_sentence(metrics: Mapping[str, float]) -> str:
    """Returns a sentence that names the shortcuts of a model that has some."""
    shortcuts = [_WORDING[name].shortcut for name in shortcuts_used(metrics)]
    return f"The model uses a shortcut: {', and '.join(shortcuts)}."


def evidence_sentence(metrics: Mapping[str, float]) -> str:
    """Returns a sentence with the drops in accuracy that show those shortcuts."""
    accuracy = under("accuracy/", metrics)
    drops = [
        f"{accuracy[name]:.3f} with {_WORDING[name].change}" for name in shortcuts_used(metrics)
    ]
    return (
        f"Over {counted(accuracy['altered_examples'], 'example')}, its accuracy falls from "
        f"{accuracy['unaltered']:.3f} to {', and to '.join(drops)}."
    )
