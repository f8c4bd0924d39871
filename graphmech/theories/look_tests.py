"""The tests of each look: does the model attend where it says, and does the answer rest on that?

Suppose that a look keeps the edge `4 5`, and that the theory then says 5. Attention asks whether the
look's heads do attend to `4 5`. Steered points them at `4 2`, for which the theory says 2, and asks
whether the model follows. Unmoved points them at an edge for which the theory still says 5.
"""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.config.settings import ModelSettings
from graphmech.tasks import Role
from graphmech.theories import results
from graphmech.theories.edge_tokens import EdgeTokens, is_note
from graphmech.theories.heads import Head, heads_of
from graphmech.theories.results import MIN_CASES, Link, LookResult, Share, Test, Witness, judged
from graphmech.theories.steering import Recording, Steer, Steered
from graphmech.theories.steps import Step
from graphmech.theories.theory import Call, Look, Outcome, Theory
from graphmech.words import listed

_ENOUGH_CASES = 250
"""A look is steered no further once a test has so many."""
_STANDARD_ERRORS, _LEAST_MOVED = 3, 0.1
"""By how much a look's attention must move to show that it builds on another."""


def tokens_read_by(
    call: Call, calls: Sequence[Call], step: Step, listing: EdgeTokens, model: ModelSettings
) -> EdgeTokens:
    """Returns the tokens at which a call's heads can find edges.

    Those are the list's, and any node of a scratchpad into which a lower look has fetched some.
    """
    fetched = defaultdict[int, set[int]](set)
    for other in calls:
        if is_note(step.passage, other.position) and can_feed(other, call, step, model):
            fetched[other.position] |= other.kept
    return listing.with_notes(fetched)


def can_feed(earlier: Call, later: Call, step: Step, model: ModelSettings) -> bool:
    """Tells whether any head of one call runs in time for some head of another to read its result."""
    # A latent thought carries what any layer has found to the bottom of the next position.
    is_fed_back = model.feeds_back and earlier.position in step.passage.forming
    if is_fed_back and earlier.position < later.position:
        return True
    is_lower = earlier.heads[0].layer < later.heads[-1].layer
    return is_lower and earlier.position <= later.position


def attention_of(
    heads: Sequence[Head],
    patterns: Float[Tensor, "layer head key"],
    edge_tokens: EdgeTokens,
    model: ModelSettings,
) -> Float[Tensor, " key"]:
    """Returns the heads' summed attention on edges. A looped head counts in its sharpest loop."""
    loops_of = defaultdict[Head, list[int]](list)
    for layer, head in heads:
        loops_of[Head(model.block_at(layer), head)].append(layer)
    holds_an_edge = edge_tokens.kinds.sum(1)
    total = torch.zeros_like(holds_an_edge)
    for (_, head), layers in loops_of.items():
        by_loop = patterns[layers, head] * holds_an_edge
        total += by_loop[by_loop.square().sum(1).argmax()]
    return total


def edges_to_point_at(attention: Float[Tensor, " key"], tokens: EdgeTokens) -> list[frozenset[int]]:
    """Returns what heads with this attention can be pointed at. Mostly that is each edge alone.

    Heads that read a scratchpad are pointed at one of its nodes, and so at all the edges that it holds.
    """
    usual_kind = int((attention @ tokens.kinds).argmax())
    held = tokens.holds[tokens.kinds[:, usual_kind] > 0].numpy()
    return list(dict.fromkeys(frozenset(row.nonzero()[0].tolist()) for row in held))


class _Trial(NamedTuple):
    """One way to steer one call, with what the theory then does."""

    call: Call
    edges: frozenset[int]
    outcome: Outcome


class Witnesses:
    """Keeps the shortest prompt that shows a failure."""

    def __init__(self) -> None:
        self.shortest: Witness | None = None
        self._length = math.inf

    def offer(self, step: Step, what_happened: str) -> None:
        if step.position < self._length:
            self._length = step.position
            self.shortest = Witness(step.prompt, what_happened)


@dataclass
class _Tally:
    """What has been seen of one look."""

    heads: set[Head] = field(default_factory=set)
    roles: set[Role] = field(default_factory=set)
    forms_thoughts: bool = False
    open: set[str] = field(default_factory=lambda: {"attention", "steered", "unmoved"})
    """The tests that still take cases."""
    shares: dict[str, Share] = field(default_factory=lambda: defaultdict(Share))
    witnesses: dict[str, Witnesses] = field(default_factory=lambda: defaultdict(Witnesses))
    moves: dict[Look, list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))
    """For each earlier look, its attention on newly kept edges with that look steered, and without."""


class LookTests:
    """Gathers the evidence on all of a theory's looks, step by step."""

    def __init__(self, theory: Theory) -> None:
        self.theory = theory
        self.tallies: dict[Look, _Tally] = defaultdict(_Tally)
        self.rng = random.Random("steering")

    def note(self, step: Step, outcome: Outcome) -> None:
        """Every look is listed, even one that never runs where there is a choice."""
        for call in outcome.calls:
            tally = self.tallies[call.id.look]
            tally.heads.update(call.heads)
            tally.roles.add(step.passage.tokens[call.position].role)
            tally.forms_thoughts |= call.position in step.passage.forming

    def test(self, step: Step, outcome: Outcome, recording: Recording, listing: EdgeTokens) -> None:
        _AtStep(self, step, outcome, recording, listing).test()

    def keep_only_what_lacks_cases(self) -> bool:
        """Closes each test that has the cases that a verdict needs. Tells whether any is still open."""
        for tally in self.tallies.values():
            tally.open = {name for name in tally.open if tally.shares[name].cases < MIN_CASES}
        return any(tally.open for tally in self.tallies.values())

    def results(self) -> list[LookResult]:
        looks = sorted(self.tallies)
        return [_result(look, self.tallies[look], looks) for look in looks]


class _AtStep:
    """The tests at one step."""

    def __init__(
        self,
        tests: LookTests,
        step: Step,
        outcome: Outcome,
        recording: Recording,
        listing: EdgeTokens,
    ) -> None:
        self.theory, self.tallies, self.rng = tests.theory, tests.tallies, tests.rng
        self.step, self.outcome, self.recording, self.listing = step, outcome, recording, listing
        self.top = recording.top(step.position)
        self.by_look = defaultdict[Look, list[Call]](list)
        self.tokens: dict[Call, EdgeTokens] = {}
        self.attention: dict[Call, Float[Tensor, " key"]] = {}
        # A look that keeps nothing makes no claim on where its heads attend.
        claims = (call for call in outcome.calls if call.kept and self.tallies[call.id.look].open)
        for call in sorted(claims):
            self.by_look[call.id.look].append(call)
            self.tokens[call] = tokens_read_by(
                call, outcome.calls, step, listing, self.theory.model
            )
            patterns = recording.attention(call.position)
            model = self.theory.model
            self.attention[call] = attention_of(call.heads, patterns, self.tokens[call], model)

    def test(self) -> None:
        for look, calls in self.by_look.items():
            if "attention" in self.tallies[look].open:
                self._test_attention(self.tallies[look], calls)
        self._test_order()
        # Where the theory is wrong already, steering has nothing to add to that.
        if self.top in self.outcome.said:
            self._test_by_steering()

    def _test_attention(self, tally: _Tally, calls: list[Call]) -> None:
        for call in calls:
            attention, tokens = self.attention[call], self.tokens[call]
            on_edges = float(attention.sum())
            on_kept = float(attention @ tokens.holding(call.kept).float())
            is_new_step = call is calls[0]
            tally.shares["attention"].add(on_kept, on_edges, is_new_step)
            tally.shares["even"].add(on_edges * len(call.kept) / tokens.holds.shape[1], on_edges)
            if on_kept < results.LEAST_ATTENTION * on_edges:
                favourite = tokens.holds[attention.argmax()].nonzero()[:, 0].tolist()
                tally.witnesses["attention"].offer(
                    self.step,
                    f"The look keeps {self._edges(call.kept)}, which get {on_kept / on_edges:.2f} of "
                    f"its heads' attention on edges. They attend most to {self._edges(favourite)}.",
                )

    def _test_order(self) -> None:
        """What a call keeps must stay as it is when the calls that run too late return nothing."""
        calls = self.outcome.calls
        for number, call in enumerate(calls):
            too_late = [
                one
                for one in calls[:number]
                if one.kept and not can_feed(one, call, self.step, self.theory.model)
            ]
            if not too_late:
                continue
            # A theory may give up on an empty result before it gets there. It then gets every edge.
            every_edge = range(len(self.step.passage.edges))
            again = self._again(call, too_late, ()) or self._again(call, too_late, every_edge)
            depends = again != call
            tally = self.tallies[call.id.look]
            tally.shares["order"].add(not depends)
            if depends:
                late_heads = listed(str(head) for late in too_late for head in late.heads)
                tally.witnesses["order"].offer(
                    self.step,
                    f"What the look keeps depends on a look by {late_heads}, which does not run "
                    "before any of its own heads.",
                )

    def _again(self, call: Call, others: list[Call], edges: Sequence[int]) -> Call | None:
        """Returns a call as it is made when some others return these edges, if it is made at all."""
        outcome = self.theory.try_run(self.step, {other.id: edges for other in others})
        return next((again for again in outcome.calls if again.id == call.id), None)

    def _test_by_steering(self) -> None:
        planned = [
            (test, trial)
            for look, calls in self.by_look.items()
            for test, trial in self._trials(self.tallies[look], calls).items()
        ]
        steers = [self._steer(trial.call, trial.edges) for _, trial in planned]
        # The control of a steered case: the same heads, spread over all the edges.
        controlled = [trial for test, trial in planned if test == "steered"]
        steers += [self._steer(trial.call, None) for trial in controlled]
        seen = self.recording.steered(self.step.position, steers)
        for (test, trial), steered in zip(planned, seen, strict=False):
            self._count(test, trial, steered)
            self._note_moves(trial, steered)
        for trial, blinded in zip(controlled, seen[len(planned) :], strict=True):
            shares = self.tallies[trial.call.id.look].shares
            shares["blinded"].add(blinded.top in trial.outcome.said)

    def _trials(self, tally: _Tally, calls: list[Call]) -> dict[str, _Trial]:
        """Draws at random one way to steer the look for each test that still needs cases.

        Where unmoved finds no other edge, an "own edge" is drawn in case it must stand in.
        """
        wanted = tally.open - {"attention"}
        trials: dict[str, _Trial] = {}
        for call, edges in self._ways_to_steer(calls):
            if wanted <= trials.keys():
                break
            outcome = self.theory.try_run(self.step, {call.id: sorted(edges)})
            if outcome.said and self.top not in outcome.said:
                trials.setdefault("steered", _Trial(call, edges, outcome))
            elif outcome.said == self.outcome.said:
                test = "own edge" if edges & call.kept else "unmoved"
                trials.setdefault(test, _Trial(call, edges, outcome))
        may_stand_in = "unmoved" not in trials and tally.shares["unmoved"].cases < MIN_CASES
        if may_stand_in and tally.shares["own edge"].cases < _ENOUGH_CASES:
            wanted.add("own edge")
        return {test: trial for test, trial in trials.items() if test in wanted}

    def _ways_to_steer(self, calls: list[Call]) -> Iterator[tuple[Call, frozenset[int]]]:
        ways = [
            (call, edges)
            for call in calls
            for edges in edges_to_point_at(self.attention[call], self.tokens[call])
        ]
        self.rng.shuffle(ways)
        yield from ways

    def _steer(self, call: Call, edges: frozenset[int] | None) -> Steer:
        tokens = self.tokens[call]
        targets: Bool[Tensor, " key"] = (
            tokens.holds.any(1) if edges is None else tokens.holding(edges)
        )
        return Steer(call.heads, call.position, tokens, targets)

    def _count(self, test: str, trial: _Trial, steered: Steered) -> None:
        tally = self.tallies[trial.call.id.look]
        follows = steered.top in trial.outcome.said
        tally.shares[test].add(follows)
        if tally.shares[test].cases >= _ENOUGH_CASES:
            tally.open.discard(test)
        if test == "steered":
            tally.shares["stays"].add(steered.top in self.outcome.said)
        if not follows:
            names = self.theory.names
            theory_says = listed(sorted(names.words_of(trial.outcome.said)), "or")
            [model_says] = names.words_of([steered.top])
            tally.witnesses["steered" if test == "steered" else "unmoved"].offer(
                self.step,
                f"With {heads_of(trial.call.heads)} pointed at {self._edges(trial.edges)}, "
                f"the theory says `{theory_says}` and the model `{model_says}`.",
            )

    def _note_moves(self, trial: _Trial, steered: Steered) -> None:
        """Notes how far later looks turn to the edges that the theory now has them keep."""
        kept_before = {call.id: call.kept for call in self.outcome.calls}
        noted = set[Look]()
        for call in trial.outcome.calls:
            newly_kept = call.kept - kept_before.get(call.id, call.kept)
            if not newly_kept or call.id.look in noted:
                continue
            noted.add(call.id.look)
            tokens = tokens_read_by(
                call, self.outcome.calls, self.step, self.listing, self.theory.model
            )
            shares = []
            for passed in (steered, self.recording):
                patterns = passed.attention(call.position)
                attention = attention_of(call.heads, patterns, tokens, self.theory.model)
                on_new = attention @ tokens.holding(newly_kept).float()
                shares.append(float(on_new / attention.sum().clamp(min=1e-9)))
            self.tallies[call.id.look].moves[trial.call.id.look].append((shares[0], shares[1]))

    def _edges(self, places: Sequence[int] | frozenset[int]) -> str:
        edges = [self.step.passage.edges[place] for place in sorted(places)]
        shown = [f"`{u} {v}`" for u, v in edges[:4]]
        if len(edges) > len(shown):
            shown.append(f"{len(edges) - len(shown)} more")
        return listed(shown or ["no edge"])


def _result(look: Look, tally: _Tally, looks: list[Look]) -> LookResult:
    shares = tally.shares

    def test(name: str, share: Share, control: float | None, least: float) -> Test:
        return judged(share, control, (share.value or 0) >= least, tally.witnesses[name].shortest)

    even = shares["even"].value
    least_attention = max(results.LEAST_ATTENTION, results.LEAST_LIFT * (even or 0))
    unmoved = _unmoved(shares["unmoved"], shares["own edge"])
    tests = {
        "attention": test("attention", shares["attention"], even, least_attention),
        "steered": test(
            "steered", shares["steered"], shares["blinded"].value, results.LEAST_STEERED
        ),
        "unmoved": test("unmoved", unmoved, shares["stays"].value, results.LEAST_UNMOVED),
    }
    if witness := tally.witnesses["order"].shortest:
        order = shares["order"]
        tests["order"] = Test(order.value, None, order.cases, order.interval, "failed", witness)
    links = [_link(looks.index(earlier), moves) for earlier, moves in sorted(tally.moves.items())]
    return LookResult(
        tuple(sorted(tally.heads)),
        frozenset(tally.roles),
        look.lines[0],
        tests,
        links,
        tally.forms_thoughts,
    )


def _unmoved(by_other_edges: Share, by_own_edges: Share) -> Share:
    """In a tree, say, nearly every other edge changes the answer. The look's own edges then stand in.

    They never make up for other edges that do move the model.
    """
    is_moved = by_other_edges.cases and (by_other_edges.value or 0) < results.LEAST_UNMOVED
    return by_other_edges if by_other_edges.cases >= MIN_CASES or is_moved else by_own_edges


def _link(earlier: int, moves: list[tuple[float, float]]) -> Link:
    moved, unsteered = (fmean(shares) for shares in zip(*moves, strict=True))
    is_shown = False
    if len(moves) >= MIN_CASES:
        standard_error = stdev(after - before for after, before in moves) / len(moves) ** 0.5
        is_shown = moved - unsteered > max(_LEAST_MOVED, _STANDARD_ERRORS * standard_error)
    return Link(earlier, moved, unsteered, len(moves), is_shown)
