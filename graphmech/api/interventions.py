"""Patching and ablating activations over many prompts, each beside its strongest simple rival."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float
from scipy.stats import binomtest
from torch import Tensor

from graphmech.api.pairs import PromptPair
from graphmech.errors import GraphmechError
from graphmech.measurements.significance import interval
from graphmech.models import GPT, Intervention, Reasoner
from graphmech.models.decoding import Sampling, next_tokens
from graphmech.models.intervention import Point
from graphmech.patching.ablation import RoleMeans
from graphmech.patching.activations import Intervene, Name, next_logits
from graphmech.tasks import Example, Task

At = str | int | Iterable[str | int] | None
"""A role, a position, or several of either. None is everywhere."""
Names = str | Iterable[str]
"""One activation, or several that are changed together."""
Where = Callable[[Example], list[int]]


@dataclass(frozen=True)
class Estimate:
    """A mean over prompts, with its 95% interval."""

    label: str
    effects: Float[Tensor, " case"]
    """One for each pair or prompt. For an accuracy, each is true or false."""

    @property
    def mean(self) -> float:
        return float(self.effects.double().mean())

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's for a share, and otherwise Student's."""
        if self.effects.is_floating_point():
            return interval(self.effects.tolist())
        test = binomtest(int(self.effects.sum()), len(self.effects))
        low, high = test.proportion_ci(method="wilson")
        return float(low), float(high)

    def __repr__(self) -> str:
        low, high = self.interval
        spread = f"95% interval {low:z.3f} to {high:z.3f}, n={len(self.effects):,}"
        return f"{self.label}: {self.mean:z.3f} ({spread})"


def _where(task: Task, at: At, examples: Sequence[Example]) -> Where:
    if at is None:
        return lambda example: list(range(len(example.tokens)))
    asked: list[Any] = [at] if isinstance(at, str | int) else list(at)
    roles = dict.fromkeys(role for example in examples for role in task.layout.roles(example))
    shortest = min(len(example.tokens) for example in examples)
    known = {*roles, *(role.name for role in roles), *range(-shortest, shortest)}
    for wrong in (place for place in asked or [None] if place not in known):
        raise GraphmechError(
            f"at={wrong!r} is no role or position of these prompts; use any of "
            f"{', '.join(role.typed for role in roles)}, or a position from {-shortest} to {shortest - 1}"
        )
    return lambda example: [
        n
        for n, role in enumerate(task.layout.roles(example))
        if not {role, role.name, n, n - len(example.tokens)}.isdisjoint(asked)
    ]


def _marked(where: Where, examples: Sequence[Example]) -> Bool[Tensor, "batch pos"]:
    longest = max(len(example.tokens) for example in examples)
    marked = torch.zeros(len(examples), longest, dtype=torch.bool)
    for row, example in zip(marked, examples, strict=True):
        row[where(example)] = True
    return marked


def _named(model: GPT, given: Names) -> list[Name]:
    texts = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if not texts:
        raise GraphmechError("the list of activations is empty; name one, such as 'residual.1'")
    return list(dict.fromkeys(Name.of(model, text) for text in texts))


def _in_words(names: Sequence[Name]) -> str:
    return " and ".join(map(str, names))


def _of_all_heads(names: Sequence[Name]) -> list[Name]:
    """Each activation once, however many of its heads are named."""
    return list(dict.fromkeys(name._replace(head=None) for name in names))


def _rivals(model: GPT, names: list[Name], where: Where) -> list[tuple[str, list[Name], Where]]:
    """As many other heads of those layers in the same places or, without those, as many other places."""
    heads = model.settings.heads
    other_heads = []
    for shift in range(1, heads):
        shifted = [
            name._replace(head=(name.head + shift) % heads)
            for name in names
            if name.head is not None
        ]
        if len(shifted) == len(names) and set(shifted).isdisjoint(names):
            other_heads.append(shifted)
    if other_heads:
        return [(f"{_in_words(rival)} in the same places", rival, where) for rival in other_heads]

    def elsewhere(example: Example) -> list[int]:
        taken = where(example)
        free = sorted(set(range(len(example.tokens))) - set(taken))
        return random.Random(str(example.prompt)).sample(free, min(len(free), len(taken)))

    return [(f"{_in_words(names)} in as many other places", names, elsewhere)]


@dataclass(frozen=True, repr=False)
class Patch(Estimate):
    """An effect of 0 changes nothing, and 1 gives the second prompt's margin between the two predictions."""

    pairs: Sequence[PromptPair] = ()
    """Those that were patched, in the order of the effects."""
    _rivals: Callable[[], Iterable[Estimate]] = field(default=tuple)

    @cached_property
    def control(self) -> Estimate:
        """The rival with the largest effect. It is worked out when it is first asked for."""
        return max(self._rivals(), key=lambda one: abs(one.mean))

    def __repr__(self) -> str:
        return f"{super().__repr__()}\nControl, {self.control!r}"


def patch(reasoner: Reasoner, pairs: Sequence[PromptPair], named: Names, at: At) -> Patch:
    """`patch(run, pairs, "head_out.2.1", "target")` takes that head's output at every edge's target."""
    model = reasoner.model
    names = _named(model, named)
    firsts = [pair.first.example for pair in pairs]
    seconds = [pair.second.example.tokens for pair in pairs]
    where, prompts = _where(reasoner.task, at, firsts), [first.tokens for first in firsts]
    taken: dict[tuple[Point, int, int], Tensor] = {}  # by point, layer and each batch's first row

    def keep(rows: list[int]) -> list[Intervention]:
        return [
            name.watched(partial(taken.__setitem__, (name.point, name.layer, rows[0])))
            for name in _of_all_heads(names)
        ]

    ours = next_logits(model, prompts)
    theirs = next_logits(model, seconds, keep)
    tokens = torch.stack([ours.argmax(1), theirs.argmax(1)], 1)
    if (tokens[:, 0] == tokens[:, 1]).any():
        raise GraphmechError("this model does not follow all these pairs; use its own run.pairs")

    def margin(logits: Tensor) -> Tensor:
        return logits.gather(1, tokens).diff()[:, 0]

    def effects(names: list[Name], where: Where) -> Tensor:
        def intervene(rows: list[int]) -> list[Intervention]:
            marked = _marked(where, [firsts[row] for row in rows])
            return [
                name.changed(model, marked, taken[name.point, name.layer, rows[0]])
                for name in names
            ]

        patched = next_logits(model, prompts, intervene)
        return (margin(patched) - margin(ours)) / (margin(theirs) - margin(ours))

    def rivals() -> Iterable[Estimate]:
        for label, others, places in _rivals(model, names, where):
            yield Estimate(label, effects(others, places))

    label = f"Patching {_in_words(names)} at {'every position' if at is None else at}"
    return Patch(label, effects(names, where), pairs, rivals)


class Ablation(NamedTuple):
    """The accuracy of whole answers. The control is the rival that costs the most."""

    intact: Estimate
    ablated: Estimate
    control: Estimate

    def __repr__(self) -> str:
        return f"{self.intact!r}\n{self.ablated!r}\nControl, {self.control!r}"


def ablate(reasoner: Reasoner, examples: list[Example], named: Names, at: At, how: str) -> Ablation:
    """A mean is taken over the tokens of one role, since prompts differ in length."""
    model, task = reasoner.model, reasoner.task
    names = _named(model, named)
    for name in names:
        if how not in ("mean", "zero") or (how == "mean" and name.point == "pattern"):
            raise GraphmechError(
                f"{name} cannot be ablated with how={how!r}; use 'zero', or 'mean' for all but patterns"
            )
    where = _where(task, at, examples)
    unanswered = [replace(example, answer=()) for example in examples]
    means = RoleMeans(reasoner, examples, _of_all_heads(names)) if how == "mean" else None
    zero = torch.zeros(1, 1, device=model.device)

    def accuracy(label: str, names: list[Name], where: Where) -> Estimate:
        def intervene(begun: Sequence[Example], rows: list[int]) -> list[Intervention]:
            batch = [begun[row] for row in rows]
            marked = _marked(where, batch)
            return [
                name.changed(model, marked, means.at(name, batch) if means else zero)
                for name in names
            ]

        answered = answers_under(
            reasoner, unanswered, examples, lambda begun: partial(intervene, begun)
        )
        return _accuracy(label, task, answered)

    rivals = _rivals(model, names, where)
    controls = [accuracy(f"without {label}", others, places) for label, others, places in rivals]
    label = f"Without {_in_words(names)} at {'every position' if at is None else at}"
    return Ablation(
        _accuracy("Accuracy", task, reasoner.with_answers(examples)),
        accuracy(label, names, where),
        min(controls, key=lambda one: one.mean),
    )


def _accuracy(label: str, task: Task, answered: Sequence[Example]) -> Estimate:
    return Estimate(label, torch.tensor(list(map(task.is_right, answered))))


def answers_under(
    reasoner: Reasoner,
    begun: Sequence[Example],
    references: Sequence[Example],
    intervening: Callable[[Sequence[Example]], Intervene],
    sampling: Sampling | None = None,
) -> list[Example]:
    """Each token comes from a whole new pass, so that a change sees all the positions so far."""
    task, answered, going = reasoner.task, list(begun), list(range(len(begun)))
    end, limits = task.layout.end, list(map(task.layout.answer_limit, references))
    while going:
        current = [answered[row] for row in going]
        logits = next_logits(reasoner.model, [one.tokens for one in current], intervening(current))
        chosen = next_tokens(reasoner.model, logits, sampling).tolist()
        for row, one, token in zip(going, current, chosen, strict=True):
            answered[row] = replace(one, answer=(*one.answer, token))
        unended = (row for row in going if answered[row].answer[-len(end) :] != end)
        going = [row for row in unended if len(answered[row].answer) < limits[row]]
    return answered
