"""From drafted rules to a program: one change at a time, while it says more of what the model says.

Attention and answers alone cannot tell which earlier rule a head really reads. Swaps can, so they
count as much as the answers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import combinations, product
from math import inf
from typing import Any

import numpy
import torch
from jaxtyping import Float

from graphmech.models import Reasoner
from graphmech.programs.batch import Batch
from graphmech.programs.language import Unit
from graphmech.programs.observing import observe
from graphmech.programs.rules import drafting
from graphmech.programs.rules.evidence import Pair, Swapped, Watched
from graphmech.programs.rules.language import BEGUN, OPPOSITE, Answer, Guard, Rule, Rules, needed
from graphmech.programs.rules.naming import named, origins
from graphmech.programs.rules.running import Runner
from graphmech.programs.rules.states import Sets, States
from graphmech.tasks import Example, Role

_RULE_PRICE, _UNCONFIRMED_PRICE, _MATCH_PRICE, _NAME_PRICE = 0.01, 0.03, 0.01, 0.008
"""In overlap, which sums to 1 over an answer's step, over the pairs' steps, and over the swaps."""
_LIKENESS, _LIKENESS_LOST = 1.0, 0.15
"""What a rule's likeness to its heads' attention counts for, and the most that it may give up."""
_MOST_VOTES, _GUARDS_TRIED, _ROUNDS = 4, 4, 4
_RARE = 0.005
_CASES_FOR_COPIES = 40


class _Fit:
    def __init__(
        self, watched: Watched, swapped: Swapped, drafted: Sequence[Rule], offer: drafting.Offer
    ) -> None:
        self.watched, self.offer = watched, offer
        changed = swapped.changed
        # All swaps that change the answer are used, and as many of the others.
        share = changed[:, 2:].sum() / (~changed[:, 2:]).sum().clamp(min=1)
        used = changed | (
            torch.rand(changed.shape, generator=torch.Generator().manual_seed(0)) < share
        )
        used[:, :2] = True
        rows = zip(swapped.steps, used.tolist(), strict=True)
        groups = [[step for step, on in zip(*row, strict=True) if on] for row in rows]
        self.states = states = States(offer.states.task, [*watched.steps, *groups])
        self.runner, says = Runner(states), torch.cat([watched.says, swapped.says[used]]).numpy()
        of_pairs = torch.full(used.shape, 1 / max(50, int(used[:, 2:].sum())))
        of_pairs[:, :2] = 0.5 / max(50, 2 * len(used))
        of_answers = numpy.full(len(watched.says), 1 / len(watched.steps))
        self.weights = numpy.concatenate([of_answers, of_pairs[used].numpy()])
        self.says = numpy.take_along_axis(says, states.tokens, 1)
        # Nodes whose names share the next token are said as the first of them.
        self.spelled = states.bits[(states.tokens[..., None] == states.tokens[:, None]).argmax(2)]
        self.most_alike = {
            rule.unit: watched.likeness(drafted[:n], rule) for n, rule in enumerate(drafted)
        }
        self.sizes = {rule.unit: drafting.size(rule) for rule in drafted}
        self._overlap, self._cost = lru_cache(None)(self.overlap), lru_cache(None)(self.cost)

    def by_row(self, said: Sets, role: Role) -> Float[numpy.ndarray, " row"]:
        """The probability that the model shares with an even choice among what is said."""
        rows = self.states.rows[role]
        held = self.states.unpacked(said)
        if len(self.states.task.layout.parts) > 1:
            held = self.states.unpacked(numpy.bitwise_or.reduce(self.spelled[rows] * held, 1))
        even = held / held.sum(1, numpy.float32, keepdims=True).clip(1)
        return self.weights[rows] * numpy.minimum(even, self.says[rows]).sum(1)

    def overlap(self, rules: tuple[Rule, ...], answer: Answer) -> float:
        said = self.runner.answer(rules, answer, self.states.rows[answer.role])
        # A plain `current == goal` should not lose to a roundabout test that says nearly the same.
        guarded = (name for guard in answer.guards for name in guard.sets)
        names = len(answer.used) + sum(name not in self.states.singles for name in guarded)
        return self.by_row(said, answer.role).sum() - _NAME_PRICE * (names + len(answer.but))

    def cost(self, rules: tuple[Rule, ...], rule: Rule) -> float:
        lost = self.most_alike[rule.unit] - self.watched.likeness(rules, rule)
        grown = drafting.size(rule) - self.sizes[rule.unit]
        doubt = _UNCONFIRMED_PRICE * (not self.watched.is_confirmed(rules, rule))
        return _RULE_PRICE + _MATCH_PRICE * grown + _LIKENESS * lost + doubt

    def worth(self, program: Rules) -> float:
        rules = program.without_unused().rules
        gain = sum(self._overlap(needed(rules, one.used), one) for one in program.answers)
        bare = (replace(rule, keeps=()) for rule in rules)
        return gain - sum(self._cost(needed(rules, rule.used), rule) for rule in bare)

    def _guards(self, rules: Sequence[Rule], answer: Answer, names: list[str]) -> Iterator[Guard]:
        """The few that would gain most."""
        rows, runner = self.states.rows[answer.role], self.runner
        words = [*self._words(answer.role), *(n for n in names if n in self.states.singles)]
        now = self.by_row(runner.answer(rules, answer, rows), answer.role)
        gains = [self.by_row(runner.value(rules, one)[rows], answer.role) - now for one in words]
        values = {name: runner.value(rules, name)[rows] for name in names}
        sets = [*combinations(names, 1), *combinations(names, 2)]
        if sets and words:
            holds = numpy.array([values[one[0]] & values[one[-1]] != 0 for one in sets])
            totals = numpy.stack([holds, ~holds], 1) @ numpy.array(gains).T
            guards = list(product(sets, (False, True), words))
            tried = _GUARDS_TRIED * len(words)
            yield from (Guard(*guards[n]) for n in (-totals).argsort(None, "stable")[:tried])

    def _words(self, role: Role) -> list[str]:
        means = self.says[self.states.rows[role]].mean(0)
        return [
            word for word, mean in zip(self.states.keywords, means, strict=False) if mean > _RARE
        ]

    def _answers(self, rules: Sequence[Rule], answer: Answer) -> Iterator[Answer]:
        """Those that are one change away."""
        names = self.offer.given(answer.role) + self.offer.made(rules, answer.role, inf, False)
        sets = [name for name in names if name not in self.states.singles]
        for field, options, most in (
            ("votes", names + self._words(answer.role), _MOST_VOTES),
            ("among", sets, 2),
            ("but", names, 2),
        ):
            held: Any = getattr(answer, field)
            for place, dropped in product(range(len(held) + 1), (0, 1)):
                left = held[:place] + held[place + dropped :]
                yield replace(answer, **{field: left})
                for name in options * (len(left) < most):
                    grown: Any = tuple(one for one in options if one == name or one in left)
                    yield replace(answer, **{field: grown})
        for name in answer.votes:
            yield replace(
                answer, votes=tuple(one for one in answer.votes if one != name), among=(name,)
            )
        for place in range(len(answer.guards) + 1):
            left = replace(answer, guards=answer.guards[:place] + answer.guards[place + 1 :])
            yield left
            for guard in self._guards(rules, left, names):
                yield replace(left, guards=(guard, *left.guards))
                yield replace(left, guards=(*left.guards, guard))

    def with_best_answers(self, program: Rules) -> Rules:
        for number in range(len(program.answers)):
            before, after = program.answers[:number], program.answers[number + 1 :]
            while True:
                tried = dict.fromkeys(self._answers(program.rules, program.answers[number]))
                options = (replace(program, answers=(*before, one, *after)) for one in tried)
                if (found := max([program, *options], key=self.worth)) is program:
                    break
                program = found
        return program

    def with_best_rules(self, program: Rules) -> Rules:
        for number, rule in enumerate(program.rules):
            earlier, least = program.rules[:number], self.most_alike[rule.unit] - _LIKENESS_LOST
            matches = self.offer.matches(earlier, rule)
            while not rule.is_join and rule.unit in (
                r.unit for r in program.without_unused().rules
            ):
                tried = drafting.variations(program.rules[number], matches)
                alike = (one for one in tried if self.watched.likeness(earlier, one) >= least)
                options = (program.with_rule(number, one) for one in alike)
                if (found := max([program, *options], key=self.worth)) is program:
                    break
                program = found
        return program

    def unanswered(self, rules: tuple[Rule, ...]) -> Rules:
        seen = self.offer.states
        roles = [role for role, rows in seen.rows.items() if len(rows) >= _RARE * len(seen)]
        among = ((BEGUN,) * (BEGUN in self.offer.given(role)) for role in roles)
        return Rules(
            rules, tuple(Answer(r, among=one) for r, one in zip(roles, among, strict=True))
        )


def fit_rules(
    reasoner: Reasoner,
    read: Sequence[Example],
    pairs: Sequence[Pair],
    heads: Sequence[Unit],
    recalls: bool,
) -> tuple[Rules, Rules]:
    """The rules, and their rival: the same heads searching the other way, with its best answers."""
    task, units = reasoner.task, drafting.in_every_loop(heads, reasoner.model.settings)
    heads = [Unit((head,), unit.role) for unit in units for head in unit.heads]
    watched = Watched(reasoner, read, heads, recalls)
    seen = observe(reasoner.model, Batch.of(task, read[:_CASES_FOR_COPIES]), heads)
    order = dict.fromkeys(role for example in read for role in task.layout.roles(example))
    offer = drafting.Offer(watched, list(order))
    drafted = drafting.draft_rules(watched, units, offer)
    swapped = Swapped.of(reasoner, pairs, [rule.unit for rule in drafted], recalls)
    fit = _Fit(watched, swapped, drafted, offer)
    program = fit.unanswered(drafted)
    for _ in range(_ROUNDS):
        before, program = program, fit.with_best_rules(fit.with_best_answers(program))
        if program == before:
            break
    program = replace(program, copies=drafting.copies(seen, heads)).without_unused()
    return named(program, task), _rival(fit, program, drafted)


def _rival(fit: _Fit, program: Rules, drafted: Sequence[Rule]) -> Rules:
    keeps = {rule.unit: rule.keeps for rule in drafted}
    whole = Rules(tuple(replace(rule, keeps=keeps[rule.unit]) for rule in program.rules))
    near, far = origins(fit.states.task, program)
    mirrored = whole.renamed(OPPOSITE | ({near: far, far: near} if near and far else {})).rules
    fit._cost = lambda rules, rule: 0.0  # type: ignore[assignment]
    return fit.with_best_answers(fit.unanswered(mirrored)).without_unused()
