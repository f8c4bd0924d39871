"""The fourth stage of the fit: which of the drafted sets the answer rests on, and how.

An answer or a rule is changed in one place at a time, for as long as `scoring.py` finds it better.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from heapq import nlargest
from itertools import combinations, permutations, product
from math import inf
from typing import Any

import numpy

from graphmech.rules.drafting import Drafter, variations
from graphmech.rules.language import Answer, Guard, Rule, Rules
from graphmech.rules.scoring import Alone, RoleEvidence, penalty_of, price_of
from graphmech.theories.steps import BEGUN, CURRENT

_MOST_VOTES, _MOST_SETS = 4, 2
_GUARDS_TRIED, _VARIATIONS_TRIED = 3, 10
_RESTARTS = 3
_LIKENESS_WEIGHT = 2
_RARE = 0.005
_PLAIN_SLACK = 0.2
"""A program is not scored whole if it foresees the plain steps worse than another by so much."""
Score = Callable[[Rules], float]


def climbed(program: Rules, neighbours: Callable[[Rules], Iterable[Rules]], score: Score) -> Rules:
    while True:
        best = max([program, *neighbours(program)], key=score)
        if best is program:
            return program
        program = best


class Chooser:
    """Finds the answer for one role. Its programs have that one answer, and all the drafted rules."""

    def __init__(
        self, evidence: RoleEvidence, drafter: Drafter, alone: Alone, so_far: Rules
    ) -> None:
        """`so_far` holds the drafted rules, and the answers for earlier roles."""
        self.evidence, self.drafter, self.alone = evidence, drafter, alone
        self.draft, self.named_heads = so_far.rules, so_far.without_unused().heads
        self.role, self.runner, self.offer = evidence.role, evidence.runner, drafter.offer
        self.singles = evidence.states.singles
        self.given = self.offer.given(self.role)
        plain_tops = evidence.tops[: len(evidence.steps)]
        self.keywords = [
            word
            for place, word in enumerate(evidence.states.keywords)
            if (plain_tops == 1 << place).mean() > _RARE
        ]
        """Those that the model says after this role."""
        self._variations = cache(self._best_variations)
        self._unlikeness = cache(self._lost_likeness)
        self.plain_foresight = cache(self._plain_foresight)
        self.foresight = cache(self._foresight)
        self._penalty_of_looks = cache(self._sum_penalties_of_looks)

    def _plain_foresight(self, program: Rules) -> float:
        [answer] = program.answers
        return self.evidence.plain_gain(program, answer) - price_of(program, answer)

    def _foresight(self, program: Rules) -> float:
        [answer] = program.answers
        said = self.runner.answer(program.rules, answer)
        gain = self.evidence.gain_by_row(said).sum() - _LIKENESS_WEIGHT * self._unlikeness(
            program.rules
        )
        return gain - price_of(program, answer)

    def _lost_likeness(self, rules: tuple[Rule, ...]) -> float:
        """Returns how much worse these rules fit their heads' attention than the drafted ones do."""
        likeness, lost = self.drafter.watched.likeness, 0.0
        for number, (rule, drafted) in enumerate(zip(rules, self.draft, strict=True)):
            if rule != drafted:
                lost += likeness(self.draft[:number], drafted) - likeness(rules[:number], rule)
        return lost

    def _sum_penalties_of_looks(self, program: Rules) -> float:
        """This covers every test but `alone`."""
        [answer] = program.answers
        said = self.runner.answer(program.rules, answer)
        return penalty_of(self.evidence.shortfalls(program, answer, said).values())

    def penalty(self, program: Rules) -> float:
        """Returns 0 if the program would pass every test safely."""
        if not self.evidence.has_choice.any():
            return 0
        heads = self.named_heads | program.without_unused().heads
        return self._penalty_of_looks(program) + penalty_of(
            [self.alone.shortfall(heads, self.role)]
        )

    def score(self, program: Rules) -> float:
        return self.foresight(program) - self.penalty(program)

    def choose(self) -> Rules:
        """Returns the best program that is found from several starts."""
        among = (BEGUN,) if BEGUN in self.given else ()
        built_up = Rules(self.draft, (Answer(self.role, among=among),))
        built_up = climbed(built_up, self._other_answers, self.plain_foresight)
        if not self.evidence.has_choice.any():
            return built_up
        # One change at a time may never reach an answer that needs two sets at once.
        best = self._polished(built_up)
        tried = {_gist(best)}
        for restart in range(_RESTARTS):
            pairs = self._pairs(best if restart else built_up)
            if untried := [pair for pair in pairs if _gist(pair) not in tried]:
                start = self._best(untried)
                polished = self._polished(start)
                tried |= {_gist(start), _gist(polished)}
                best = max(best, polished, key=self.score)
            if not self.penalty(best):
                break
        return best

    def _best(self, programs: Sequence[Rules]) -> Rules:
        """Returns the one of the highest score. Each slower part is worked out only where it could win."""
        enough = max(map(self.plain_foresight, programs)) - _PLAIN_SLACK
        hopeful = [other for other in programs if self.plain_foresight(other) >= enough]
        best, best_score = programs[0], -inf
        for other in sorted(hopeful, key=self.foresight, reverse=True):
            if self.foresight(other) <= best_score:
                break
            could_win = self.foresight(other) - self._penalty_of_looks(other) > best_score
            if could_win and self.score(other) > best_score:
                best, best_score = other, self.score(other)
        return best

    def _polished(self, program: Rules) -> Rules:
        while True:
            best = self._best([program, *self._other_answers(program), *self._other_rules(program)])
            if self.score(best) <= self.score(program):
                return program
            program = best

    def _pairs(self, program: Rules) -> Iterator[Rules]:
        """Yields the usual answers that rest on one set or two. They keep the program's way to stop."""
        blank = self._way_to_stop(program)
        made = self.offer.made(program.rules, self.role)
        given_sets = [name for name in self.given if name not in self.singles and name != BEGUN]
        plain = list(self._plain_answers(blank, made, given_sets))
        answers = list(plain)
        for answer, name in product(plain, given_sets):
            answers.append(replace(answer, but=(name,)))
        if "goal" in self.given:
            answers += _with_a_goal_that_is_next(plain, made)
        if CURRENT in self.given and "start" in self.given:
            answers += self._with_a_first_step_of_its_own(blank, plain, made)
        return map(program.with_answer, answers)

    def _plain_answers(
        self, blank: Answer, made: list[str], given_sets: list[str]
    ) -> Iterator[Answer]:
        """Yields each set that a rule has made, and then each way to combine two sets."""
        begun = (BEGUN,) if BEGUN in self.given else ()
        for name in made:
            yield replace(blank, votes=(name,), among=begun)
        for first, second in permutations([*made, *given_sets], 2):
            yield replace(blank, votes=(first,), among=(*begun, second))
            if first < second:  # the order makes no difference to these two
                yield replace(blank, votes=(first, second), among=begun)
                yield replace(blank, among=(*begun, first, second))

    def _with_a_first_step_of_its_own(
        self, blank: Answer, plain: list[Answer], made: list[str]
    ) -> Iterator[Answer]:
        """Yields answers in which the first step needs a search, and the later ones none."""
        if "goal" in self.given:
            then_the_goal = Guard((CURRENT, "start"), True, "goal")
            for answer in plain:
                yield _guarded(answer, then_the_goal)
        for first, later in permutations(made, 2):
            guarded = _guarded(blank, Guard((CURRENT, "start"), True, later))
            yield replace(guarded, votes=(first,))
            yield replace(guarded, among=(first, later))

    def _way_to_stop(self, program: Rules) -> Answer:
        """Returns an answer with only those of the program's guards that need no rule.

        If there are none, one on two given nodes is tried, such as `current == goal`.
        """
        [answer] = program.answers
        plain_names = {*self.given, *self.keywords}
        guards = tuple(guard for guard in answer.guards if {*guard.used} <= plain_names)
        ways = [replace(answer, guards=guards)]
        nodes = [name for name in self.given if name in self.singles]
        for pair, word in product(combinations(nodes, 2), self.keywords) if not guards else ():
            ways.append(replace(answer, guards=(Guard(pair, False, word),), otherwise=()))
        best = max(ways, key=lambda way: self.plain_foresight(program.with_answer(way)))
        return Answer(self.role, best.guards, otherwise=best.otherwise)

    def _other_rules(self, program: Rules) -> Iterator[Rules]:
        used = {rule.unit for rule in program.without_unused().rules}
        for number, rule in enumerate(program.rules):
            if (
                rule.unit in used
                and rule.unit in self.evidence.spans
                and not (rule.walks_from or rule.fetches)
            ):
                for other in self._variations(program.rules[:number], rule):
                    yield program.with_rule(number, other)

    def _best_variations(self, earlier: tuple[Rule, ...], rule: Rule) -> list[Rule]:
        """Returns the variations of a rule that fit its heads' attention best, each in its own way."""
        by_likeness: dict[tuple[float, frozenset[str]], Rule] = {}
        every = variations(rule, self.offer.matches(earlier, rule))
        for other in sorted(every, key=lambda other: len(other.matches)):
            likeness = round(self.drafter.watched.likeness(earlier, other), 4)
            # Two sets may always agree, and only steering can tell which of them is read.
            made = frozenset(other.used - self.evidence.states.values.keys())
            by_likeness.setdefault((likeness, made), other)
        worth = partial(self.drafter.worth, earlier)
        return nlargest(_VARIATIONS_TRIED, by_likeness.values(), key=worth)

    def _other_answers(self, program: Rules) -> list[Rules]:
        [answer] = program.answers
        names = self.given + self.offer.made(program.rules, self.role)
        others = [*self._other_votes(answer, names), *self._other_guards(program, names)]
        return [program.with_answer(other) for other in dict.fromkeys(others)]

    def _other_votes(self, answer: Answer, names: list[str]) -> Iterator[Answer]:
        sets = [name for name in names if name not in self.singles]
        yield from _with_one_change(answer, "votes", names + self.keywords, _MOST_VOTES)
        yield from _with_one_change(answer, "among", sets, _MOST_SETS)
        yield from _with_one_change(answer, "but", names, _MOST_SETS)
        yield from _with_one_change(answer, "otherwise", self.keywords, 1)
        for guard in answer.guards:
            yield Answer(answer.role, votes=(guard.says,))
        for name in answer.votes:
            others = tuple(other for other in answer.votes if other != name)
            yield replace(answer, votes=others, among=(name,))
        passed = [name for name in sets if name in self.given]
        for name, but, word in product(sets, passed, self.keywords):
            yield Answer(answer.role, votes=(name,), but=(but,), otherwise=(word,))

    def _other_guards(self, program: Rules, names: list[str]) -> Iterator[Answer]:
        [answer] = program.answers
        for place in range(len(answer.guards) + 1):
            guards = answer.guards[:place] + answer.guards[place + 1 :]
            without = replace(answer, guards=guards)
            yield without
            for guard in self._best_guards(program.rules, without, names):
                yield replace(without, guards=(guard, *guards))
                yield replace(without, guards=(*guards, guard))
                yield replace(without, guards=(guard, *guards), otherwise=())

    def _best_guards(
        self, rules: tuple[Rule, ...], answer: Answer, names: list[str]
    ) -> list[Guard]:
        """Returns, for each thing that a guard could say, the few tests under which that gains most."""
        nodes = [name for name in names if name in self.singles]
        tested: list[tuple[str, ...]] = [(name,) for name in names if name not in nodes]
        tested += [pair for pair in combinations(names, 2) if not set(pair).isdisjoint(nodes)]
        sayable = [*self.keywords, *nodes]
        if not (tested and sayable):
            return []
        gain_by_row, value = self.evidence.gain_by_row, partial(self.runner.value, rules)
        now = gain_by_row(self.runner.answer(rules, replace(answer, otherwise=())))
        gains = numpy.stack([gain_by_row(value(word)) - now for word in sayable], 1)
        holds = numpy.stack([value(sets[0]) & value(sets[-1]) != 0 for sets in tested])
        if_it_holds = holds @ gains.astype(numpy.float32)
        totals = numpy.stack([if_it_holds, gains.sum(0) - if_it_holds], 1).reshape(-1, len(sayable))
        # Each test has two rows: one as it stands, and one negated.
        best = (-totals).argsort(0, kind="stable")[:_GUARDS_TRIED]
        return [
            Guard(tested[number // 2], bool(number % 2), word)
            for column, word in enumerate(sayable)
            for number in best[:, column]
            if totals[number, column] > 0 or word in self.keywords
        ]


def _gist(program: Rules) -> tuple[frozenset[str], bool]:
    """Two answers with the same gist are too alike for both to be worth a fresh start."""
    [answer] = program.answers
    return frozenset(answer.used), answer.is_vote and bool(answer.votes)


def _with_a_goal_that_is_next(plain: list[Answer], made: list[str]) -> Iterator[Answer]:
    """Yields each answer with a guard that says the goal, since a goal that is next needs no search."""
    for answer, name in product(plain, made):
        if name in answer.used:
            yield _guarded(answer, Guard(("goal", name), False, "goal"))


def _guarded(answer: Answer, guard: Guard) -> Answer:
    return replace(answer, guards=(*answer.guards, guard))


def _with_one_change(
    answer: Answer, field: str, options: Sequence[str], most: int
) -> Iterator[Answer]:
    """Yields the answer with one name dropped from a field, added to it, or exchanged in it."""
    held: tuple[str, ...] = getattr(answer, field)
    fewer = [held[:place] + held[place + 1 :] for place in range(len(held))]
    changed: list[Any] = list(fewer)
    for left, name in product([held, *fewer], options):
        if len(left) < most:
            changed.append(tuple(option for option in options if option == name or option in left))
    for names in changed:
        yield replace(answer, **{field: names})
