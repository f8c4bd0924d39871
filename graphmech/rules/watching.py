"""The first stage of the fit: what the model says, where its heads look, and which of them matter."""

import random
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy
import torch
from jaxtyping import Bool, Float

from graphmech.config.settings import ModelSettings
from graphmech.models import Reasoner
from graphmech.rules.language import Rule, Unit
from graphmech.rules.running import Runner
from graphmech.rules.states import Rows, States
from graphmech.tasks import Role
from graphmech.tasks.roles import SCRATCHPAD, thinking_role
from graphmech.theories.edge_tokens import EdgeTokens, Merging
from graphmech.theories.heads import Head
from graphmech.theories.results import LEAST_ATTENTION, LEAST_LIFT
from graphmech.theories.steering import Recording, Steer
from graphmech.theories.steps import Passage, Step

_MOST_WATCHED = 500
"""Steps of one role."""
_LEAST_ON_EDGES = 0.1
_COVERED = 0.3
_FEW = 0.25
_STEPS_PROBED, _EDGES_PROBED = 24, 2
_LEAST_EFFECT = 0.25
"""A head matters if pointing it at a random edge moves some logit by so much, on average."""
Attention = Float[numpy.ndarray, "step edge"]


class Looks(NamedTuple):
    """Every head's attention on the edges, from the tokens of one role."""

    rows: Rows
    """The step at which each was seen, among those of `Watched`."""
    takes_search: Bool[numpy.ndarray, " step"]
    """Whether a step counts when rules are drafted. One that only copies from the query shows little."""
    runner: Runner
    """Runs rules at just those steps."""
    in_list: Float[numpy.ndarray, "layer head step edge"]
    in_notes: Float[numpy.ndarray, "layer head step edge"]
    """The attention on a scratchpad's nodes, shared among the edges that end at each."""
    by_thought: Float[numpy.ndarray, "thought layer head step edge"] | None = None
    """For the role of thinking, the attention as each thought is formed. `in_list` is then its mean."""


def position_of(step: Step, role: Role) -> int | None:
    """Returns where the latest token of a role stands, if the model has read one by this step."""
    if role.kind == "thinking":
        return step.passage.forming[0]
    positions = step.passage.positions.get((role.typed, None), ())
    return max((position for position in positions if position <= step.position), default=None)


def fetched_edges(passage: Passage, position: int) -> dict[int, list[int]]:
    """Returns, for each node of the scratchpad up to this position, the edges that end at it."""
    edges = passage.example.graph.edges
    return {
        at: [place for place, (_, target) in enumerate(edges) if target == token.node]
        for at, token in enumerate(passage.tokens[: position + 1])
        if token.role == SCRATCHPAD
    }


def with_fetched_edges(passage: Passage, listing: EdgeTokens, position: int) -> EdgeTokens:
    return listing.with_notes(fetched_edges(passage, position))


class Watched:
    """Attention is watched at the steps that have a choice, since only there is it tested."""

    def __init__(self, reasoner: Reasoner, passages: Sequence[Passage]) -> None:
        self.model, self.passages = reasoner.model, passages
        self.steps = [step for passage in passages for step in passage.steps]
        self.states = States(reasoner.task, self.steps)
        self.merging = Merging(reasoner, [passage.example for passage in passages])
        self.tops: list[int] = []
        """The model's token at each step."""
        seen = defaultdict[Role, list[tuple[int, numpy.ndarray, numpy.ndarray]]](list)
        for passage in passages:
            recording, listing = Recording(self.model, passage), self.merging.in_passage(passage)
            for step in passage.steps:
                for role in _roles_that_serve(step, self.model.settings) if step.has_choice else ():
                    if len(seen[role]) < _MOST_WATCHED:
                        attention = self._on_edges(recording, listing, step, role)
                        seen[role].append((len(self.tops), *attention))
                self.tops.append(recording.top(step.position))
        self.looks: dict[Role, Looks] = {}
        for role, by_step in seen.items():
            rows, in_list, in_notes = zip(*by_step, strict=True)
            runner = Runner(self.states.take(numpy.array(rows)))
            takes_search = _take_search([self.steps[row] for row in rows])
            on_list, on_notes = numpy.stack(in_list, -2), numpy.stack(in_notes, -2)
            by_thought = None
            if role.kind == "thinking":
                by_thought, on_list, on_notes = on_list, on_list.mean(0), on_notes.mean(0)
            self.looks[role] = Looks(
                numpy.array(rows), takes_search, runner, on_list, on_notes, by_thought
            )
        self._attention = cache(self._by_head)

    def _on_edges(
        self, recording: Recording, listing: EdgeTokens, step: Step, role: Role
    ) -> tuple[numpy.ndarray, numpy.ndarray]:
        position = position_of(step, role)
        assert position is not None
        patterns = recording.attention(position)
        if role.kind == "thinking":
            patterns = torch.stack([recording.attention(at) for at in step.passage.forming])
        in_notes = with_fetched_edges(step.passage, listing, position).holds & ~listing.holds
        padding = 0, self.states.listed.shape[1] - listing.holds.shape[1]
        on_list = patterns @ listing.holds.float()
        on_notes = patterns @ (in_notes / in_notes.sum(1, keepdim=True).clamp(min=1))
        return tuple(torch.nn.functional.pad(part, padding).numpy() for part in (on_list, on_notes))  # type: ignore[return-value]

    def _by_head(self, unit: Unit, walks: bool, reads_notes: bool) -> list[Attention]:
        """A looped head that does not walk is idle in most loops, so each step takes its sharpest."""
        looks, runs = self.looks[unit.role], defaultdict[Head, list[Attention]](list)
        if looks.by_thought is not None:
            layers, heads = zip(*unit.heads, strict=True)
            return list(looks.by_thought[:, layers, heads].sum(1))
        for head in unit.heads:
            block = Head(self.model.settings.block_at(head.layer), head.head)
            attention = (
                looks.in_list[head] + looks.in_notes[head] if reads_notes else looks.in_list[head]
            )
            runs[head if walks else block].append(attention)
        sharpest = []
        for by_loop in map(numpy.stack, runs.values()):
            loops = numpy.square(by_loop).sum(2).argmax(0)
            sharpest.append(by_loop[loops, numpy.arange(len(loops))])
        return sharpest

    def _beside_kept(
        self, rules: tuple[Rule, ...], rule: Rule
    ) -> list[tuple[Attention, Bool[numpy.ndarray, "step edge"]]]:
        """Returns each head's attention, with the edges that the rule keeps when that head runs."""
        by_head = self._attention(rule.unit, bool(rule.walks_from), rule.reads_notes)
        rounds = self.looks[rule.role].runner.kept(rules, rule)
        if rule.walks_from:
            return list(zip(by_head, rounds, strict=True))
        return [(attention, rounds[0]) for attention in by_head]

    def likeness(self, rules: tuple[Rule, ...], rule: Rule) -> float:
        """Returns the cosine between a rule's heads' attention, and as much spread over its edges.

        A cosine sees little but peaks, so the share of attention that the rule covers is added.
        """
        looks = self.looks[rule.role]
        listed = looks.runner.states.listed.sum(1).clip(1)
        product = covered = 0.0
        own_square = even_square = total = 1e-9
        for attention, kept in self._beside_kept(rules, rule):
            count, attention = kept.sum(1), attention * looks.takes_search[:, None]
            if rule.walks_from:  # once a walk has run out of edges, its heads may look anywhere
                attention = attention * (count > 0)[:, None]
            mass, on_kept = attention.sum(1), (attention * kept).sum(1)
            each = mass / numpy.where(count, count, listed)
            product += each @ numpy.where(count, on_kept, mass)
            even_square += each @ mass
            own_square += numpy.vdot(attention, attention)
            covered += on_kept.sum() - mass @ (count / listed)
            total += mass.sum()
        return float(product / (own_square * even_square) ** 0.5 + _COVERED * covered / total)

    def sums(self, rules: tuple[Rule, ...], rule: Rule) -> Float[numpy.ndarray, "3 step"]:
        """Returns the attention on kept edges, what even attention would put there, and that on all."""
        listed = self.looks[rule.role].runner.states.listed.sum(1).clip(1)
        sums = numpy.zeros((3, len(listed)))
        for attention, kept in self._beside_kept(rules, rule):
            mass = attention.sum(1) * kept.any(1)
            sums += (attention * kept).sum(1), mass * kept.sum(1) / listed, mass
        return sums

    def share(self, rules: tuple[Rule, ...], rule: Rule) -> tuple[float, float]:
        """Returns the figure of the test of attention, and its control."""
        on_kept, when_even, on_edges = self.sums(rules, rule).sum(1)
        return float(on_kept / max(on_edges, 1e-9)), float(when_even / max(on_edges, 1e-9))

    def attends_as_it_says(self, rules: tuple[Rule, ...], rule: Rule) -> bool:
        share, even = self.share(rules, rule)
        return share >= max(LEAST_ATTENTION, LEAST_LIFT * even)

    def working_heads(self) -> list[Unit]:
        """Returns the heads that look at edges to some effect. A looped head comes with all its loops."""
        settings, candidates = self.model.settings, defaultdict[tuple[Head, Role], list[Head]](list)
        for role in self.looks:
            for head in (Head(n, h) for n in range(settings.depth) for h in range(settings.heads)):
                candidates[Head(settings.block_at(head.layer), head.head), role].append(head)
        units = [Unit(tuple(heads), role) for (_, role), heads in candidates.items()]
        busy = [unit for unit in units if self.at_edges(unit).heads]
        effects = self._effects(busy)
        return sorted(unit for unit in busy if effects[unit] >= _LEAST_EFFECT)

    def at_edges(self, unit: Unit) -> Unit:
        """Returns the unit with just the heads that give edges a fair part of their attention."""
        looks = self.looks[unit.role]
        on_edges = (looks.in_list.sum(3) + looks.in_notes.sum(3)).mean(2)
        return Unit(
            tuple(head for head in unit.heads if on_edges[head] >= _LEAST_ON_EDGES), unit.role
        )

    def looks_mostly_at_notes(self, unit: Unit) -> bool:
        looks = self.looks[unit.role]
        return (
            sum(looks.in_notes[head].sum() - looks.in_list[head].sum() for head in unit.heads) > 0
        )

    def _effects(self, units: Sequence[Unit]) -> dict[Unit, float]:
        """Points each unit at random edges, and returns how far that moves the logits."""
        rng, moves = random.Random("effects"), defaultdict[Unit, list[float]](list)
        probed = defaultdict[Passage, dict[Step, list[Unit]]](dict)
        for unit in units:
            for row in self.looks[unit.role].rows[:_STEPS_PROBED]:
                step = self.steps[row]
                probed[step.passage].setdefault(step, []).extend([unit] * _EDGES_PROBED)
        for passage, by_step in probed.items():
            recording, listing = Recording(self.model, passage), self.merging.in_passage(passage)
            for step, of_step in by_step.items():
                steers = [_at_random(unit, step, listing, rng) for unit in of_step]
                plain = recording.logits[step.position - recording.first_step]
                for unit, seen in zip(
                    of_step, recording.steered(step.position, steers), strict=True
                ):
                    change = seen.logits - plain
                    moves[unit].append(float((change - change.mean()).abs().max()))
        return {unit: float(numpy.mean(moves[unit])) for unit in units}


def _take_search(steps: Sequence[Step]) -> Bool[numpy.ndarray, " step"]:
    """Marks the steps at which no node of the query is right, or all steps if there are few of those."""
    is_far = []
    for step in steps:
        passage = step.passage
        in_query = passage.task.write_nodes(passage.example.query.nodes)
        is_far.append(step.right.isdisjoint(in_query))
    return numpy.array(is_far) if sum(is_far) >= _FEW * len(steps) else numpy.ones(len(steps), bool)


def _at_random(unit: Unit, step: Step, listing: EdgeTokens, rng: random.Random) -> Steer:
    position = position_of(step, unit.role)
    assert position is not None
    tokens = with_fetched_edges(step.passage, listing, position)
    edges = rng.choices(range(len(step.passage.edges)), k=min(1, len(step.passage.edges)))
    return Steer(unit.heads, position, tokens, tokens.holding(edges))


def _roles_that_serve(step: Step, model: ModelSettings) -> list[Role]:
    """Returns the roles whose tokens may do the work of a step: its own, and the query's after the list."""
    passage = step.passage
    query: list[Role] = []
    for token in reversed(passage.tokens[: len(passage.example.prompt)]):
        if token.edge is not None:
            break
        query.insert(0, token.role)
    if model.feeds_back and (thoughts := len(passage.forming)):
        # One role stands for the thoughts, and for the prompt's last token, which forms the first.
        query[-thoughts - 1 :] = [thinking_role(thoughts)]
    return list(dict.fromkeys([*query, step.role])) if passage.edges else []
