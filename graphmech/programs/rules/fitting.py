"""From drafted rules to a program: which of their sets the answer rests on, and how.

An answer is changed in one place at a time, while it says more of what the model says. Plain answers
cannot tell which of two sets that agree the model really reads. Swaps can, so they count too.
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
from graphmech.programs.rules.mending import Mender
from graphmech.programs.rules.naming import named, origins
from graphmech.programs.rules.running import Runner
from graphmech.programs.rules.states import Sets, States
from graphmech.tasks import Example, Role

_RULE_PRICE, _UNCONFIRMED_PRICE, _NAME_PRICE = 0.01, 0.03, 0.015
"""In overlap, which sums to 1 over an answer's step, over the pairs' steps, and over the swaps."""
_MOST_VOTES, _GUARDS_TRIED = 4, 4
_RARE = 0.005
_CHANGED = 3
"""How much more a swap counts if it changes the model's answer."""
_CASES_FOR_COPIES = 40


class _Fit:
    def __init__(
        self, watched: Watched, swapped: Swapped, drafted: Sequence[Rule], offer: drafting.Offer
    ) -> None:
        self.offer = offer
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
        of_pairs[changed] *= _CHANGED
        of_pairs[:, :2] = 0.5 / max(50, 2 * len(used))
        of_answers = numpy.full(len(watched.says), 1 / len(watched.steps))
        self.weights = numpy.concatenate([of_answers, of_pairs[used].numpy()])
        self.changed = numpy.pad(changed[used].numpy(), (len(watched.says), 0))
        says[self.changed] = says[self.changed] == says[self.changed].max(1, keepdims=True)
        self.says = numpy.take_along_axis(says, states.tokens, 1)
        # Nodes whose names share the next token are said as the first of them.
        self.spelled = states.bits[(states.tokens[..., None] == states.tokens[:, None]).argmax(2)]
        self.prices = {
            rule.unit: _RULE_PRICE + _UNCONFIRMED_PRICE * (not watched.is_confirmed(drafted, rule))
            for rule in drafted
        }
        self._overlap = lru_cache(None)(self.overlap)

    def by_row(self, said: Sets, role: Role) -> Float[numpy.ndarray, " row"]:
        """The probability that the model shares with an even choice among what is said."""
        rows = self.states.rows[role]
        held = self.states.unpacked(said)
        if len(self.states.task.layout.parts) > 1:
            held = self.states.unpacked(numpy.bitwise_or.reduce(self.spelled[rows] * held, 1))
        even = held / held.sum(1, numpy.float32, keepdims=True).clip(1)
        shared = numpy.minimum(even, self.says[rows]).sum(1)
        # After a swap the model is often torn, so a tie that holds its new token loses little.
        return self.weights[rows] * numpy.where(self.changed[rows], shared**0.5, shared)

    def overlap(self, rules: tuple[Rule, ...], answer: Answer) -> float:
        said = self.runner.answer(rules, answer, self.states.rows[answer.role])
        # A plain `current == goal` should not lose to a roundabout test that says nearly the same.
        guarded = (name for guard in answer.guards for name in guard.sets)
        names = len(answer.used) + sum(name not in self.states.singles for name in guarded)
        names += 2 * len(answer.but) + 3 * len(answer.among)  # a plain vote is easier to read
        names += sum(2 for name in answer.used if name.startswith("recalled_"))
        return self.by_row(said, answer.role).sum() - _NAME_PRICE * names

    def worth(self, program: Rules) -> float:
        rules = program.without_unused().rules
        gain = sum(self._overlap(needed(rules, one.used), one) for one in program.answers)
        return gain - sum(self.prices[rule.unit] for rule in rules)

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
        yield from (Answer(answer.role, votes=(guard.says,)) for guard in answer.guards)
        yield replace(answer, otherwise=())
        passed = [name for name in sets if name in self.states.given]
        for name, but, word in product(sets, passed, self._words(answer.role)):
            yield Answer(answer.role, votes=(name,), but=(but,), otherwise=(word,))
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

    def starts(self, rules: tuple[Rule, ...]) -> Iterator[Rules]:
        """Answers built up from nothing, and answers in which every rule has a vote.

        The first can settle on one set that narrows another, from which no single change leads on.
        """
        yield (built := self.with_best_answers(self.unanswered(rules)))
        voting = []
        for answer in built.answers:
            found = (
                keep.name
                for rule in rules
                if rule.role == answer.role
                for keep in rule.keeps
                if keep.end != rule.matches[0].end
            )
            votes = tuple(found)
            among = tuple(name for name in answer.among if name == BEGUN)
            voting.append(replace(answer, votes=votes, among=among) if votes else answer)
        yield replace(built, answers=tuple(voting))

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
    seen = observe(reasoner.model, Batch.of(task, read[:_CASES_FOR_COPIES]), heads)
    known = Rules(copies=drafting.copies(seen, heads))
    watched = Watched(reasoner, read, heads, recalls, known)
    order = dict.fromkeys(role for example in read for role in task.layout.roles(example))
    offer = drafting.Offer(watched, list(order))
    known = replace(known, rules=drafting.draft_rules(watched, units, offer))
    if any(rule.fills_scratchpad for rule in known.rules):  # later heads may read the edges there
        watched = Watched(reasoner, read, heads, recalls, known)
        known = replace(known, rules=drafting.draft_rules(watched, units, offer))
    mender = Mender(reasoner, read, watched)
    drafted = mender.with_longer_rules(known, offer).rules
    swapped = Swapped.of(reasoner, pairs, [rule.unit for rule in drafted], recalls, known)
    fit = _Fit(watched, swapped, drafted, offer)
    program = max(map(fit.with_best_answers, fit.starts(drafted)), key=fit.worth)
    program = replace(program, copies=known.copies).without_unused()
    return named(mender.with_needed_rules(program, drafted), task), _rival(fit, program, drafted)


def _rival(fit: _Fit, program: Rules, drafted: Sequence[Rule]) -> Rules:
    plain = {rule.unit: [k for k in rule.keeps if k.end in fit.offer.ends] for rule in drafted}
    keeps = {r.unit: tuple(dict.fromkeys([*plain[r.unit], *r.keeps])) for r in program.rules}
    whole = Rules(tuple(replace(rule, keeps=keeps[rule.unit]) for rule in program.rules))
    near, far = origins(fit.states.task, program)
    mirrored = whole.renamed(OPPOSITE | ({near: far, far: near} if near and far else {})).rules
    return fit.with_best_answers(fit.unanswered(mirrored)).without_unused()
