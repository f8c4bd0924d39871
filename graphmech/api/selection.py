"""Which activations a patch or an ablation changes, at which tokens, and what its controls change.

`parse_names` and `parse_positions` read the user's `name=` and `at=`, which together make a
`Selection`. `controls_for` gives other selections of the same size to compare it with.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, NoReturn

import torch
from jaxtyping import Bool
from torch import Tensor

from graphmech.errors import GraphmechError
from graphmech.models import GPT
from graphmech.patching.activations import ActivationName
from graphmech.tasks import Example, Role, Task

Names = str | Iterable[str]
"""The name of one activation, such as "head_out.2.1", or of several that are changed together."""
At = str | int | Iterable[str | int] | None
"""A token role such as "target", a position, or several of either. None is every position."""
PositionsIn = Callable[[Example], list[int]]
"""Returns the selected positions of an example. A role lies at other positions in each prompt."""


class Selection(NamedTuple):
    """Some activations, at some positions of each example."""

    names: list[ActivationName]
    positions_in: PositionsIn

    def mask(self, batch: Sequence[Example]) -> Bool[Tensor, "batch pos"]:
        """Returns a mask of the selected positions, padded to the longest example."""
        longest = max(len(example.tokens) for example in batch)
        mask = torch.zeros(len(batch), longest, dtype=torch.bool)
        for row, example in zip(mask, batch, strict=True):
            row[self.positions_in(example)] = True
        return mask


class Control(NamedTuple):
    """A selection to compare the user's with, and its description."""

    label: str
    selection: Selection


def parse_names(model: GPT, activations: Names) -> list[ActivationName]:
    """Returns the activations that the user named, without repeats. Raises if the model lacks one."""
    if isinstance(activations, str) or not isinstance(activations, Iterable):
        texts = [activations]
    else:
        texts = list(activations)
    if not texts:
        raise GraphmechError("the list of activations is empty; name one, such as 'residual.1'")
    return list(dict.fromkeys(ActivationName.of(model, text) for text in texts))


def without_head_numbers(names: Sequence[ActivationName]) -> list[ActivationName]:
    """Returns each whole activation once: `head_out.2.0` and `head_out.2.1` become `head_out.2`."""
    return list(dict.fromkeys(name._replace(head=None) for name in names))


def parse_positions(task: Task, at: At, examples: Sequence[Example]) -> PositionsIn:
    """Checks `at` against the examples, and returns a function that finds those tokens in an example.

    In `<START> 4 5 | 5 7 S 4 E 7 PATH`, `at="target"` finds [2, 5], and `at=[0, -1]` finds [0, 10].
    """
    if at is None:
        return _all_positions
    wanted = [at] if isinstance(at, str) or not isinstance(at, Iterable) else list(at)
    _check_roles_and_positions(task, wanted, examples)

    def positions_in(example: Example) -> list[int]:
        positions = []
        for position, role in enumerate(task.layout.roles(example)):
            from_end = position - len(example.tokens)
            # A role's bare name covers its variants, as "answer" does "answer@2".
            ways_to_name_it = {role, role.name, position, from_end}
            if ways_to_name_it.intersection(wanted):
                positions.append(position)
        return positions

    return positions_in


def _all_positions(example: Example) -> list[int]:
    return list(range(len(example.tokens)))


def _check_roles_and_positions(
    task: Task, wanted: Sequence[str | int], examples: Sequence[Example]
) -> None:
    """Raises unless each entry is a role of some example, or a position in all of them."""
    roles: dict[Role, None] = {}  # a set that keeps the order of the prompt
    for example in examples:
        roles |= dict.fromkeys(task.layout.roles(example))
    shortest = min(len(example.tokens) for example in examples)
    allowed = {*roles, *(role.name for role in roles), *range(-shortest, shortest)}

    def refuse(entry: object) -> NoReturn:
        role_list = ", ".join(role.typed for role in roles)
        raise GraphmechError(
            f"at={entry!r} is no role or position of these prompts; use any of {role_list}, "
            f"or a position from {-shortest} to {shortest - 1}"
        )

    if not wanted:
        refuse([])
    for entry in wanted:
        if entry not in allowed:
            refuse(entry)


def controls_for(model: GPT, selection: Selection, examples: Sequence[Example]) -> list[Control]:
    """Returns the selections with which to compare the user's.

    These are other heads of the same layers, at the same positions. If an activation names no head, or
    too few heads are left, the one control is the same activations at other positions.
    """
    head_controls = []
    for other_heads in _other_head_sets(selection.names, model.settings.heads):
        label = f"{_join_names(other_heads)} in the same places"
        head_controls.append(Control(label, selection._replace(names=other_heads)))
    if head_controls:
        return head_controls

    label = f"{_join_names(selection.names)} {_describe_other_positions(selection, examples)}"
    other_positions_in = partial(_draw_other_positions, selection)
    return [Control(label, selection._replace(positions_in=other_positions_in))]


def _other_head_sets(
    names: Sequence[ActivationName], head_count: int
) -> list[list[ActivationName]]:
    """Returns each way to shift all the named heads by one offset, such that none lands on a named head.

    With four heads in a layer, heads 0 and 1 give one set, of heads 2 and 3. There are no sets unless
    every activation names a head.
    """
    head_sets = []
    for offset in range(1, head_count):
        shifted = []
        for name in names:
            if name.head is None:
                return []
            shifted.append(name._replace(head=(name.head + offset) % head_count))
        if set(shifted).isdisjoint(names):
            head_sets.append(shifted)
    return head_sets


def _draw_other_positions(selection: Selection, example: Example) -> list[int]:
    """Returns as many random positions outside the selection as it has, or all of them if too few are left.

    The prompt seeds the draw, so results repeat. While an answer is generated, each longer input gets
    a draw of its own.
    """
    selected = selection.positions_in(example)
    others = sorted(set(_all_positions(example)) - set(selected))
    rng = random.Random(str(example.prompt))
    return rng.sample(others, min(len(others), len(selected)))


def _describe_other_positions(selection: Selection, examples: Sequence[Example]) -> str:
    """Returns where a control at other positions acts, which says so if too few positions are left."""
    shares = [len(selection.positions_in(example)) / len(example.tokens) for example in examples]
    if min(shares) == 1:
        return "in no place, since none is left to compare with"
    if max(shares) > 1 / 2:
        return "in as many other places as are left"
    return "in as many other places"


def describe_selection(names: Sequence[ActivationName], at: At) -> str:
    """Returns the user's choice in words, such as "head_out.2.1 and mlp_out.2 at target"."""
    return f"{_join_names(names)} at {'every position' if at is None else at}"


def _join_names(names: Sequence[ActivationName]) -> str:
    return " and ".join(map(str, names))
