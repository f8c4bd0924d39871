"""Patching and ablating one activation over many prompts, each beside its strongest simple rival."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from graphmech.api.estimates import Estimate
from graphmech.api.pairs import PromptPair, checked
from graphmech.errors import GraphmechError
from graphmech.models.reasoner import Reasoner
from graphmech.patching.activations import Name, Visitor, visit
from graphmech.programs.roles import kind_of, role_names
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task

At = str | int | Iterable[str | int] | None
"""A role, a position, or several of either. None is everywhere."""
Where = Callable[[Example], list[int]]


def roles_of(task: Task, example: Example) -> list[str]:
    return [name.strip("'") for name in role_names(task, example)]


def _where(task: Task, at: At, examples: Sequence[Example]) -> Where:
    asked = [at] if isinstance(at, str | int) else None if at is None else list(at)
    known = list(dict.fromkeys(role for one in examples for role in roles_of(task, one)))
    shortest = min(len(one.tokens) for one in examples)
    for one in asked or [] if asked != [] else [None]:
        if not (
            one in (*known, *map(kind_of, known))
            or (type(one) is int and -shortest <= one < shortest)
        ):
            raise GraphmechError(
                f"at={one!r} is no role or position of these prompts; use any of "
                f"{', '.join(known)}, or a position from {-shortest} to {shortest - 1}"
            )

    def where(example: Example) -> list[int]:
        roles = roles_of(task, example)
        return [
            n
            for n, role in enumerate(roles)
            if asked is None or {role, kind_of(role), n, n - len(roles)} & {*asked}
        ]

    return where


def _rivals(reasoner: Reasoner, name: Name, where: Where) -> list[tuple[str, Name, Where]]:
    """The layer's other heads in the same places or, without those, as many other places."""
    others = [
        head for head in range(reasoner.model.settings.heads) if name.head not in (None, head)
    ]

    def elsewhere(example: Example) -> list[int]:
        taken = where(example)
        free = sorted(set(range(len(example.tokens))) - set(taken))
        return random.Random(str(example.prompt)).sample(free, min(len(free), len(taken)))

    same_places = [
        (f"{Name(name.whole, head)} in the same places", Name(name.whole, head), where)
        for head in others
    ]
    return same_places or [(f"{name} in as many other places", name, elsewhere)]


@dataclass(frozen=True, repr=False)
class Patch(Estimate):
    """An effect of 0 changes nothing, and 1 gives the second prompt's margin between the two predictions."""

    _rivals: Callable[[], Iterable[Estimate]] = field(default=tuple)

    @cached_property
    def control(self) -> Estimate:
        """The rival with the largest effect. It is worked out when it is first asked for."""
        return max(self._rivals(), key=lambda one: abs(one.mean))

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nControl, {self.control!r}"


def patch(reasoner: Reasoner, pairs: Sequence[PromptPair], text: str, at: At) -> Patch:
    model, name = reasoner.model, Name.of(reasoner.model, text)
    firsts, seconds = [one.first for one in checked(pairs)], [one.second.tokens for one in pairs]
    where, prompts = _where(reasoner.task, at, firsts), [one.tokens for one in firsts]
    taken: dict[int, Tensor] = {}
    ours = visit(model, prompts, [])
    theirs = visit(model, seconds, [(Name(name.whole), taken.__setitem__)])
    tokens = torch.stack([ours.argmax(1), theirs.argmax(1)], 1)
    if (tokens[:, 0] == tokens[:, 1]).any():
        raise GraphmechError(
            "this model does not follow all these pairs; make them with its own run.pairs"
        )

    def margin(logits: Tensor) -> Tensor:
        return logits.gather(1, tokens).diff()[:, 0]

    def effects(name: Name, where: Where) -> Tensor:
        def put(number: int, value: Tensor) -> None:
            places, other = where(firsts[number]), taken[number]
            value[..., places, :] = (other if name.head is None else other[name.head])[
                ..., places, :
            ]

        patched = visit(model, prompts, [(name, put)])
        return (margin(patched) - margin(ours)) / (margin(theirs) - margin(ours))

    def rivals() -> Iterable[Estimate]:
        return (Estimate(label, effects(a, b)) for label, a, b in _rivals(reasoner, name, where))

    return Patch(
        f"Patching {name} at {'every position' if at is None else at}", effects(name, where), rivals
    )


class Ablation(NamedTuple):
    """The accuracy of whole answers. The control is the rival that costs the most."""

    intact: Estimate
    ablated: Estimate
    control: Estimate

    def __repr__(self) -> str:
        return f"{self.intact!r}\n{self.ablated!r}\nControl, {self.control!r}"


def ablate(
    reasoner: Reasoner, references: Sequence[Example], text: str, at: At, how: str
) -> Ablation:
    """A mean is taken over the tokens of one role, since prompts differ in length."""
    model, task, name = reasoner.model, reasoner.task, Name.of(reasoner.model, text)
    if how not in ("mean", "zero") or (how == "mean" and name.whole.startswith("pattern")):
        raise GraphmechError(
            f"{name} cannot be ablated with how={how!r}; use 'zero', or 'mean' for all but patterns"
        )
    where, sums = _where(task, at, references), defaultdict[str, Tensor](lambda: torch.zeros(()))
    counts = defaultdict[str, int](int)

    def add(number: int, value: Tensor) -> None:
        for role, there in zip(roles_of(task, references[number]), value.unbind(-2), strict=True):
            sums[role], counts[role] = sums[role] + there, counts[role] + 1

    if how == "mean":
        visit(model, [one.tokens for one in references], [(Name(name.whole), add)], stops=True)

    def accuracy(label: str, name: Name, where: Where) -> Estimate:
        def visitors(begun: Sequence[Example]) -> list[tuple[Name, Visitor]]:
            def put(number: int, value: Tensor) -> None:
                roles, places = roles_of(task, begun[number]), defaultdict(list)
                for place in where(begun[number]):
                    places[roles[place]].append(place)
                for role, there in places.items():
                    mean = (
                        sums[role] / counts[role]
                        if counts[role]
                        else torch.zeros_like(value[..., 0, :])
                    )
                    mean = mean[name.head] if counts[role] and name.head is not None else mean
                    value[..., there, :] = mean[..., None, :]

            return [(name, put)]

        unanswered = [replace(one, answer=()) for one in references]
        return _accuracy(label, task, answers_under(reasoner, unanswered, references, visitors))

    controls = [
        accuracy(f"without {label}", a, b) for label, a, b in _rivals(reasoner, name, where)
    ]
    return Ablation(
        _accuracy("Accuracy", task, reasoner.with_answers(references)),
        accuracy(f"Without {name} at {'every position' if at is None else at}", name, where),
        min(controls, key=lambda one: one.mean),
    )


def _accuracy(label: str, task: Task, answered: Sequence[Example]) -> Estimate:
    return Estimate(label, torch.tensor(list(map(task.is_right, answered))))


def answers_under(
    reasoner: Reasoner,
    begun: Sequence[Example],
    references: Sequence[Example],
    visitors: Callable[[Sequence[Example]], list[tuple[Name, Visitor]]],
) -> list[Example]:
    """Each token comes from a whole new pass, so that a change sees all the positions so far."""
    task, answered, going = reasoner.task, list(begun), list(range(len(begun)))
    while going:
        current = [answered[row] for row in going]
        logits = visit(reasoner.model, [one.tokens for one in current], visitors(current))
        for row, one, token in zip(going, current, logits.argmax(1).tolist(), strict=True):
            answered[row] = replace(one, answer=(*one.answer, token))
        going = [
            row
            for row in going
            if answered[row].answer[-len(task.end) :] != task.end
            and len(answered[row].answer) < task.answer_limit(references[row])
        ]
    return answered
