"""Does the accuracy survive a change that leaves the question as it is? If not, it rests on a shortcut."""

from collections.abc import Mapping

from graphmech.measurements import Metric, Scalars, Subject, counted, under
from graphmech.measurements.accuracy.grades import share_right
from graphmech.measurements.significance import is_higher
from graphmech.tasks import Example
from graphmech.tasks.altered import relabelled, reordered
from graphmech.tasks.audit import ALTERATIONS, AUDITED, CONTROL, FITTED, cue_accuracies

COLLAPSE = 0.1
"""The least fall that shows a shortcut. It must be three standard errors too."""
_EXAMPLES, _TRIES = 500, 100
_CASES, _UNALTERED = ("accuracy/altered_examples", "answer"), {"as given": "accuracy/unaltered"}
_CUES = {
    "shuffled": ("the order in which the edges are listed", "the edges shuffled"),
    "relabelled": ("the nodes' labels", "the nodes relabelled"),
}
METRICS = (
    *(
        Metric(
            f"accuracy/{name}",
            name.capitalize(),
            f"the accuracy with {change}",
            _CASES,
            _UNALTERED,
            compared=False,
        )
        for name, (_, change) in _CUES.items()
    ),
    Metric(
        "accuracy/best_cue",
        "Surface cues",
        "the share of best answers that labels, degrees and places in the list give by themselves",
        ("accuracy/best_cue/examples", "example"),
        {"shuffled and relabelled": "accuracy/best_cue/dealt_anew"},
        compared=False,
    ),
)


def measure(subject: Subject) -> Scalars:
    """The probe is spared for paths whose order and labels we drew at random ourselves."""
    task, source, settings = subject.task, subject.setup.source, subject.settings
    is_ours = not (subject.setup.files or subject.given)
    if not task.format.lists_edges:
        return {}
    figures: Scalars = {}
    if not (is_ours and settings.data.edge_order == "shuffled" and subject.walks_edges):
        judged = subject.examples[:AUDITED]
        fitted = min(FITTED, 4 * settings.analysis.examples)
        cues = cue_accuracies(source, judged, [CONTROL], fitted)
        figures["best_cue"] = max(share for name, share in cues.items() if name not in ALTERATIONS)
        figures |= {"best_cue/dealt_anew": cues[CONTROL], "best_cue/examples": len(judged)}
    rng, examples = source.rng("shortcuts"), subject.examples[:_EXAMPLES]

    def unseen_labels(example: Example) -> Example:
        tries = (relabelled(task, example, rng) for _ in range(_TRIES))
        return next((one for one in tries if not source.may_be_trained_on(one.graph)), example)

    changes = {"shuffled": [reordered(task, example, "shuffled", rng) for example in examples]}
    if not task.has_world:
        changes["relabelled"] = list(map(unseen_labels, examples))
    for name, changed in changes.items():
        figures[name] = share_right(task, subject.with_answers(changed))
    figures["unaltered"] = share_right(task, subject.answered[: len(examples)])
    figures["altered_examples"] = len(examples)
    return {f"accuracy/{name}": value for name, value in figures.items()}


def collapsed(figures: Mapping[str, float | None]) -> list[str]:
    """Those of "shuffled" and "relabelled" that take the accuracy away."""
    found = under("accuracy/", figures)
    return [
        name
        for name in _CUES
        if name in found
        and is_higher(found["unaltered"], found[name], found["altered_examples"], COLLAPSE)
    ]


def in_words(found: Mapping[str, float]) -> tuple[str, str]:
    """For a model that has a shortcut: which, and the figures that show it."""
    names = collapsed(found)
    falls = (f"{found[f'accuracy/{name}']:.3f} with {_CUES[name][1]}" for name in names)
    return (
        f"The model uses a shortcut: {', and '.join(_CUES[name][0] for name in names)}.",
        f"Over {counted(found[_CASES[0]], 'example')}, its accuracy falls from "
        f"{found['accuracy/unaltered']:.3f} to {', and to '.join(falls)}.",
    )
