"""The third stage of the fit: what the model says when each drafted rule's heads are steered.

Plain answers cannot tell which of two sets that agree the model really reads. Pointing the heads
behind one of them at another edge can.
"""

import random
from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import chain, cycle, islice
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Int

from graphmech.rules.language import Rule, Unit
from graphmech.rules.states import Rows
from graphmech.rules.watching import Watched, fetched_edges, position_of, with_fetched_edges
from graphmech.theories.edge_tokens import EdgeTokens
from graphmech.theories.look_tests import edges_to_point_at
from graphmech.theories.steering import Recording, Steer
from graphmech.theories.steps import Passage, Step

_STEPS, _FORCED_STEPS, _WAYS = 240, 50, 16
"""Each rule is steered at so many steps with a choice and without, and in so many ways at each."""
_NOTES = 4
"""Those ways are shared among so many nodes of a scratchpad."""


class Trials(NamedTuple):
    """The steered runs of one rule's heads."""

    rows: Rows
    """The steps, among those of `Watched`."""
    loops: Int[numpy.ndarray, "step way"]
    edges: Bool[numpy.ndarray, "step way edge"]
    """What the rule then keeps."""
    tops: Int[numpy.ndarray, "step way"]
    """What the model then said."""


class _Way(NamedTuple):
    loop: int
    edges: frozenset[int]
    steer: Steer


def steered(
    watched: Watched, draft: Sequence[Rule], skipped: Container[Unit]
) -> dict[Unit, Trials]:
    """Returns the trials of each rule of a draft, but for the heads that are `skipped`."""
    rules = {rule.unit: rule for rule in draft if rule.unit not in skipped}
    width, rng = watched.states.listed.shape[1], random.Random("trials")
    trials, planned = {}, defaultdict[Passage, dict[Step, list[tuple[Unit, int]]]](dict)
    for unit, rule in rules.items():
        rows = _rows_for(watched, rule, draft)
        loops, tops = numpy.zeros((2, len(rows), _WAYS), int)
        trials[unit] = Trials(rows, loops, numpy.zeros((len(rows), _WAYS, width), bool), tops)
        for number, row in enumerate(rows):
            step = watched.steps[row]
            planned[step.passage].setdefault(step, []).append((unit, number))
    for passage, by_step in planned.items():
        recording, listing = Recording(watched.model, passage), watched.merging.in_passage(passage)
        for step, units in by_step.items():
            ways = [_ways(rules[unit], step, recording, listing, rng) for unit, _ in units]
            steers = [way.steer for of_unit in ways for way in of_unit]
            results = iter(recording.steered(step.position, steers))
            for (unit, number), of_unit in zip(units, ways, strict=True):
                for place, way in enumerate(of_unit):
                    trials[unit].loops[number, place] = way.loop
                    trials[unit].edges[number, place, list(way.edges)] = True
                    trials[unit].tops[number, place] = next(results).top
    return trials


def _rows_for(watched: Watched, rule: Rule, rules: Sequence[Rule]) -> Rows:
    """Returns the steps at which a rule is steered. One that fetches is steered where it is read."""
    if rule.fetches:
        roles = dict.fromkeys(reader.role for reader in rules if reader.reads_from(rule))
        return numpy.array(
            [row for role in roles for row in watched.looks[role].rows[: _STEPS // 2]], int
        )
    with_choice = watched.looks[rule.role].rows[:_STEPS]
    of_role = watched.states.rows_of(rule.role)
    forced = [row for row in of_role if not watched.steps[row].has_choice]
    return numpy.array([*with_choice, *forced[:_FORCED_STEPS]], int)


def _ways(
    rule: Rule, step: Step, recording: Recording, listing: EdgeTokens, rng: random.Random
) -> list[_Way]:
    """Draws ways to steer a rule at one step. They repeat only if there are too few."""
    if rule.fetches:
        return _ways_to_fetch(rule, step, listing, rng)
    position = position_of(step, rule.role)
    assert position is not None
    tokens = with_fetched_edges(step.passage, listing, position) if rule.reads_notes else listing
    layers, heads = zip(*rule.heads, strict=True)
    attention = recording.attention(position)[layers, heads].sum(0)
    targets = edges_to_point_at(attention, tokens) or [frozenset()]
    possible = [(loop, edges) for loop in range(rule.repeats) for edges in targets]
    rng.shuffle(possible)
    ways = []
    for loop, edges in islice(cycle(possible), _WAYS):
        steer = Steer(rule.heads, position, tokens, tokens.holding(edges))
        if rule.thinks:
            steer = steer._replace(position=step.passage.forming[loop])
        elif rule.walks_from:
            steer = steer._replace(heads=rule.heads[loop : loop + 1])
        ways.append(_Way(loop, edges, steer))
    return ways


def _ways_to_fetch(rule: Rule, step: Step, listing: EdgeTokens, rng: random.Random) -> list[_Way]:
    """Has one node of the scratchpad fetch another edge in place of its own."""
    by_note = fetched_edges(step.passage, step.position)
    everything = frozenset(chain(*by_note.values()))
    notes = [note for note, edges in by_note.items() if edges] or list(by_note)
    ways = []
    for note in islice(cycle(rng.sample(notes, min(len(notes), _NOTES))), _WAYS):
        edge = rng.randrange(len(step.passage.edges))
        steer = Steer(rule.heads, note, listing, listing.holding([edge]))
        ways.append(_Way(0, everything.difference(by_note[note]) | {edge}, steer))
    return ways
