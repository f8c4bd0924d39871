"""How well a candidate program describes the model, on the fit's own prompts.

It gains for foreseeing what the model says, with and without steering. It loses for its length, and
for each test of a theory that it would fail or only just pass.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Float

from graphmech.rules.drafting import size_of
from graphmech.rules.language import EITHER, Answer, Guard, Rule, Rules, Unit, needed
from graphmech.rules.running import Runner
from graphmech.rules.states import Rows, Sets, Steering, sizes
from graphmech.rules.trials import Trials
from graphmech.rules.watching import Watched
from graphmech.tasks import Role
from graphmech.theories import results
from graphmech.theories.evening import Variant, tops_when_even
from graphmech.theories.heads import Head
from graphmech.theories.steps import Passage

_PRICE = 0.02
"""Of one name in an answer, or one match in a rule. Foreseeing every step with a choice gains 1."""
_CHANGED = 3
"""How much more a trial counts if it changes the model's token."""
_MARGIN = 0.05
"""A test counts as safely passed from so far above its limit."""
_AT_THE_LIMIT, _FAILING = 0.3, 0.8
_FEWEST_STEPS = 15
_PASSAGES_ALONE = 100
Marked = Bool[numpy.ndarray, " row"]


class _Span(NamedTuple):
    """Where one rule's trials lie among the rows, and the plain row of each of their steps."""

    rows: Rows
    plain: Rows


class RoleEvidence:
    """The steps after one role as rows: first the plain ones, and then the trials at those steps."""

    def __init__(self, watched: Watched, role: Role, trials: Mapping[Unit, Trials]) -> None:
        self.watched, self.role = watched, role
        self.steps = watched.states.rows_of(role)
        rows, tops = [self.steps], [numpy.array(watched.tops)[self.steps]]
        self.spans: dict[Unit, _Span] = {}
        steered = {}
        for unit, of_unit in trials.items():
            here = numpy.isin(of_unit.rows, self.steps)
            if here.any():
                first, ways = sum(map(len, rows)), of_unit.tops[here]
                own_rows = first + numpy.arange(ways.size)
                plain = numpy.searchsorted(self.steps, of_unit.rows[here])
                self.spans[unit] = _Span(own_rows.reshape(ways.shape), plain)
                edges = of_unit.edges[here].reshape(ways.size, -1)
                steered[unit] = Steering(own_rows, of_unit.loops[here].ravel(), edges)
                rows.append(of_unit.rows[here].repeat(ways.shape[1]))
                tops.append(ways.ravel())
        self.states = watched.states.take(numpy.concatenate(rows))
        self.states.steered = steered
        self.runner = Runner(self.states)
        self.tops: Sets = self.states.sets_of(numpy.concatenate(tops))
        steps = [watched.steps[row] for row in self.steps]
        self.has_choice: Marked = numpy.array([step.has_choice for step in steps])
        self.weights = self._weights()
        plain_states = watched.states.take(self.steps)
        self.right = plain_states.sets_of_any([step.right for step in steps])
        self.wrong_on_offer = sum(len(step.wrong_on_offer) for step in steps)
        self._plain_runner = Runner(plain_states)
        self._sums = lru_cache(maxsize=256)(watched.sums)

    def _weights(self) -> Float[numpy.ndarray, " row"]:
        """The plain rows with a choice weigh 1 together. So do those without, and so do the trials."""
        weights, plain = numpy.ones(len(self.states)), len(self.steps)
        for span in self.spans.values():
            is_changed = self.tops[span.rows] != self.tops[span.plain, None]
            weights[span.rows[is_changed]] = _CHANGED
        with_choice = self.has_choice.sum()
        weights[:plain] /= numpy.where(self.has_choice, with_choice, plain - with_choice)
        weights[plain:] /= max(weights[plain:].sum(), 1)
        return weights

    def gain_by_row(self, said: Sets) -> Float[numpy.ndarray, " row"]:
        return self.weights * _foreseen(said, self.tops)

    def plain_gain(self, program: Rules, answer: Answer) -> float:
        """Returns the gain on the plain rows alone, which is quick to work out."""
        said, plain = self._plain_runner.answer(program.rules, answer), slice(len(self.steps))
        return float(self.weights[plain] @ _foreseen(said, self.tops[plain]))

    def shortfalls(self, program: Rules, answer: Answer, said: Sets) -> dict[str, float]:
        """Returns how far each test would fall below a safe pass. A negative figure is room to spare."""
        if not self.has_choice.any():
            return {}
        plain = said[: len(self.steps)]
        agrees = plain & self.tops[: len(plain)] != 0
        let_in = sizes(plain & ~self.right)[self.has_choice].sum() / self.wrong_on_offer
        short = {
            "said": results.LEAST_SAID - agrees[self.has_choice].mean(),
            "let in": let_in - results.MOST_LET_IN,
        }
        runs = numpy.ones(len(plain), bool)
        for number, part in enumerate(program.in_order(answer)):
            if isinstance(part, Guard):
                runs = runs & ~self.runner.holds(program.rules, part)[: len(plain)]
            elif part.unit in self.spans:
                if part.role == self.role or not part.fetches:
                    short[f"attention {number}"] = self._attention(program, part, runs)
                steered, unmoved = self._steering(program, part, said, runs & agrees)
                short[f"steered {number}"] = results.LEAST_STEERED - steered
                short[f"unmoved {number}"] = results.LEAST_UNMOVED - unmoved
        return {name: float(below + _MARGIN) for name, below in short.items()}

    def _attention(self, program: Rules, rule: Rule, runs: Marked) -> float:
        counted = numpy.isin(self.watched.looks[rule.role].rows, self.steps[runs], kind="table")
        on_kept, when_even, on_edges = self._sums(program.rules, rule) @ counted
        least = max(results.LEAST_ATTENTION * on_edges, results.LEAST_LIFT * when_even)
        return (least - on_kept) / max(on_edges, 1e-9)

    def _steering(
        self, program: Rules, rule: Rule, said: Sets, counts: Marked
    ) -> tuple[float, float]:
        """Returns what the tests steered and unmoved would find for a rule's look."""
        span = self.spans[rule.unit]
        looks_at_all, is_own_edge = self._ways(program.rules, rule)
        is_case = looks_at_all & counts[span.plain, None]
        now, before = said[span.rows], said[span.plain, None]
        follows = now & self.tops[span.rows] != 0
        changes = (now != 0) & (now & self.tops[span.plain, None] == 0)
        has_choice = self.has_choice[span.plain]
        steered = _mean_over_steps(follows, is_case & changes, has_choice)
        unmoved = _mean_over_steps(follows, is_case & (now == before) & ~is_own_edge, has_choice)
        return steered or 0, 1 if unmoved is None else unmoved

    @lru_cache(maxsize=64)  # noqa: B019 (it holds only as many fits as it has entries)
    def _ways(self, rules: tuple[Rule, ...], rule: Rule) -> tuple[numpy.ndarray, numpy.ndarray]:
        """Returns, for each trial, whether the steered call keeps any edge, and whether it keeps that one."""
        span, steering = self.spans[rule.unit], self.states.steered[rule.unit]
        if rule.fetches:
            return numpy.ones(span.rows.shape, bool), numpy.zeros(span.rows.shape, bool)
        by_loop = numpy.stack([kept[span.plain] for kept in self.runner.kept(rules, rule)])
        steps = numpy.arange(len(span.plain)).repeat(span.rows.shape[1])
        kept = by_loop[steering.loops.clip(max=len(by_loop) - 1), steps]
        shape = span.rows.shape
        return kept.any(1).reshape(shape), (kept & steering.edges).any(1).reshape(shape)


def _foreseen(said: Sets, tops: Sets) -> Float[numpy.ndarray, " row"]:
    """Saying several tokens pays only where the model is torn between them."""
    return (said & tops != 0) / numpy.sqrt(sizes(said).clip(1), dtype=numpy.float32)


def _mean_over_steps(
    follows: Bool[numpy.ndarray, "step way"],
    is_case: Bool[numpy.ndarray, "step way"],
    has_choice: Marked,
) -> float | None:
    """As in the tests, each step counts alike, and those with no choice count only if they must."""
    cases, successes = is_case.sum(1), (follows & is_case).sum(1)
    for counted in (has_choice & (cases > 0), cases > 0):
        if counted.sum() >= _FEWEST_STEPS:
            return float((successes[counted] / cases[counted]).mean())
    return None


def penalty_of(shortfalls: Iterable[float]) -> float:
    """A test that would only just pass costs a little, and one that would fail costs much."""
    penalty = 0.0
    for short in shortfalls:
        if short > _MARGIN:
            penalty += _FAILING + 2 * short
        elif short > 0:
            penalty += _AT_THE_LIMIT * short / _MARGIN
    return penalty


def price_of(program: Rules, answer: Answer) -> float:
    """A plain test such as `current == goal`, and a plain vote, are the easiest to read."""
    names: float = len(answer.used) + len(answer.but) + len(answer.among)
    made = {keep.name for rule in program.rules for keep in rule.keeps}
    for place, guard in enumerate(answer.guards):
        is_plain = made.isdisjoint(guard.used)
        names += place / 10 if is_plain else 1
    names += sum(2 for name in answer.used if name.startswith("recalled_"))
    rules = needed(program.rules, answer.used)
    return _PRICE * (names + sum(map(size_of, rules)) / 2 + sum(map(_sets_beyond_one_end, rules)))


def _sets_beyond_one_end(rule: Rule) -> int:
    ends = sum(2 if keep.end == EITHER else 1 for keep in rule.keeps)
    return max(0, ends - 1)


class Alone:
    """Works out the test `alone` for any set of named heads. Each set takes a pass over many prompts."""

    def __init__(self, watched: Watched) -> None:
        self.model = watched.model
        with_choices = [one for one in watched.passages if any(s.has_choice for s in one.steps)]
        self.passages = with_choices[:_PASSAGES_ALONE]
        top_at = dict(zip(watched.steps, watched.tops, strict=True))
        self.own = self._count_right(lambda passage: [top_at[step] for step in passage.steps])
        self._right_with = cache(self._count_right_with)

    def _count_right(self, tops_in: Callable[[Passage], list[int]]) -> Counter[Role]:
        right = Counter[Role]()
        for passage in self.passages:
            for step, top in zip(passage.steps, tops_in(passage), strict=True):
                right[step.role] += step.has_choice and top in step.right
        return right

    def _count_right_with(self, heads: frozenset[Head]) -> Counter[Role]:
        variants = [Variant(free=heads)]
        return self._count_right(lambda passage: tops_when_even(self.model, passage, variants)[0])

    def kept(self, heads: frozenset[Head], role: Role | None = None) -> float:
        """Returns the share of its accuracy that the model keeps, after one role or after all."""
        right, own = self._right_with(heads), self.own
        if role is None:
            return right.total() / own.total() if own.total() else 1
        return right[role] / own[role] if own[role] else 1

    def shortfall(self, heads: frozenset[Head], role: Role) -> float:
        return results.LEAST_ALONE + _MARGIN - self.kept(heads, role)
