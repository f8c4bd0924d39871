"""Mean or zero ablation of chosen activations, scored by the accuracy of whole answers.

`measure_ablation` does the work of `run.ablate`, and `Ablation` is its result.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from graphmech.api.estimate import Estimate
from graphmech.api.generation import generate_with_interventions
from graphmech.api.selection import (
    At,
    Names,
    Selection,
    controls_for,
    describe_selection,
    parse_names,
    parse_positions,
    without_head_numbers,
)
from graphmech.errors import GraphmechError
from graphmech.models import Intervention, Reasoner
from graphmech.patching.ablation import RoleMeans
from graphmech.patching.activations import ActivationName, Intervene
from graphmech.tasks import Example, Task


class Ablation(NamedTuple):
    """The accuracy of whole answers with and without some activations, as `run.ablate` returns it.

    Attributes:
        intact: The accuracy of the unchanged model.
        ablated: The accuracy with the chosen activations ablated.
        control: The lowest accuracy with something comparable ablated in their place: as many other
            heads of the same layers or, where there are none, the same activations at other positions.

    Each has a `.mean`, a 95% `.interval`, and `.effects`, which says whether each answer was right.
    """

    intact: Estimate
    ablated: Estimate
    control: Estimate

    def __repr__(self) -> str:
        return f"{self.intact!r}\n{self.ablated!r}\nControl, {self.control!r}"


def measure_ablation(
    reasoner: Reasoner, references: list[Example], activations: Names, at: At, how: str
) -> Ablation:
    """Returns the model's accuracy on the references' prompts: intact, ablated, and under a control."""
    model, task = reasoner.model, reasoner.task
    names = parse_names(model, activations)
    _check_method(names, how)
    selection = Selection(names, parse_positions(task, at, references))

    # Prompts differ in length, so a mean is taken over the tokens of one role, not of one position.
    means = RoleMeans(reasoner, references, without_head_numbers(names)) if how == "mean" else None

    controls = []
    for control in controls_for(model, selection, references):
        answered = _answer_ablated(reasoner, references, control.selection, means)
        controls.append(_accuracy(f"without {control.label}", task, answered))

    intact_answers = reasoner.with_answers(references)
    ablated_answers = _answer_ablated(reasoner, references, selection, means)
    return Ablation(
        intact=_accuracy("Accuracy", task, intact_answers),
        ablated=_accuracy(f"Without {describe_selection(names, at)}", task, ablated_answers),
        control=min(controls, key=lambda estimate: estimate.mean),
    )


def _check_method(names: Sequence[ActivationName], how: str) -> None:
    """Raises unless every activation can be ablated in that way."""
    for name in names:
        # An attention pattern has a column for each token, so prompts of different lengths share no mean.
        allowed = ("zero",) if name.point == "pattern" else ("zero", "mean")
        if how not in allowed:
            raise GraphmechError(
                f"{name} cannot be ablated with how={how!r}; use 'zero', or 'mean' for all but patterns"
            )


def _answer_ablated(
    reasoner: Reasoner, references: Sequence[Example], selection: Selection, means: RoleMeans | None
) -> list[Example]:
    """Returns the model's answers with the selection set to its means, or to zero if there are none."""
    model = reasoner.model
    zero = torch.zeros(1, 1, device=model.device)

    def ablator_for(unfinished: Sequence[Example]) -> Intervene:
        """Returns a function from a batch's indices in `unfinished` to that batch's interventions.

        Generation asks for one before each new token, and then runs the unfinished answers in batches.
        """

        def ablate_batch(rows: list[int]) -> list[Intervention]:
            batch = [unfinished[row] for row in rows]
            mask = selection.mask(batch)
            return [
                name.overwrite_with(model, mask, zero if means is None else means.at(name, batch))
                for name in selection.names
            ]

        return ablate_batch

    unanswered = [replace(reference, answer=()) for reference in references]
    return generate_with_interventions(reasoner, unanswered, references, ablator_for)


def _accuracy(label: str, task: Task, answered: Sequence[Example]) -> Estimate:
    return Estimate(label, torch.tensor([task.is_right(example) for example in answered]))
