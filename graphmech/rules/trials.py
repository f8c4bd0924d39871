"""Stage 3 of the fit: records what the model says when each drafted rule's heads are steered.

To steer heads is to patch their attention onto other edges, and each steered forward pass is a trial.
Where two sets always agree, the model's usual answers cannot tell which of them it reads. Steering
the heads behind one of them can.
"""

import random
from collections.abc import Container, Sequence
from itertools import chain, cycle, islice
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Int

from graphmech.rules.language import HeadGroup, Rule
from graphmech.rules.step_arrays import RowIndices
from graphmech.rules.watching import Observations, RecordedStep, edges_ending_at_notes
from graphmech.theories.look_tests import edges_to_point_at
from graphmech.theories.steering import Steer

_MAX_STEPS_WITH_CHOICE = 240
_MAX_STEPS_WITHOUT_CHOICE = 50
_TRIALS_PER_STEP = 16
_MAX_NOTES_PER_STEP = 4
"""The trials of a fetch at one step are shared among so many nodes of the scratchpad."""


class Trials(NamedTuple):
    """The steered forward passes of one rule's heads."""

    rows: RowIndices
    """The steps at which they were steered, as indices into `Observations.steps`."""
    loops: Int[numpy.ndarray, "step trial"]
    """In which loop a walk was steered. It is 0 for any other rule."""
    edges: Bool[numpy.ndarray, "step trial edge"]
    """The edges that the rule then keeps."""
    model_tokens: Int[numpy.ndarray, "step trial"]
    """What the model then said."""


class _PlannedTrial(NamedTuple):
    """One intervention, as the rule sees it (`loop`, `edges`) and as the model gets it (`steer`)."""

    loop: int
    edges: frozenset[int]
    steer: Steer


class _Job(NamedTuple):
    """One rule that is to be steered at one step."""

    rule: Rule
    step_index: int
    """Where the results go in the arrays of the rule's `Trials`."""


def run_trials(
    observations: Observations, draft: Sequence[Rule], already_steered: Container[HeadGroup]
) -> dict[HeadGroup, Trials]:
    """Returns the trials of each rule of a draft, except those whose heads are already steered."""
    rules = {rule.head_group: rule for rule in draft if rule.head_group not in already_steered}
    trials = {}
    jobs = []
    for group, rule in rules.items():
        rows = _rows_to_steer(observations, rule, draft)
        trials[group] = _empty_trials(rows, observations.max_edges)
        jobs += [(row, _Job(rule, step_index)) for step_index, row in enumerate(rows)]

    rng = random.Random("trials")
    for recorded, step_jobs in observations.replay(jobs):
        plans = [_plan_trials(job.rule, recorded, rng) for job in step_jobs]
        # All the trials of one step run as one batch.
        steers = [planned.steer for plan in plans for planned in plan]
        results = iter(recorded.recording.steered(recorded.step.position, steers))
        for (rule, step_index), plan in zip(step_jobs, plans, strict=True):
            rule_trials = trials[rule.head_group]
            for trial_index, planned in enumerate(plan):
                rule_trials.loops[step_index, trial_index] = planned.loop
                rule_trials.edges[step_index, trial_index, list(planned.edges)] = True
                rule_trials.model_tokens[step_index, trial_index] = next(results).top
    return trials


def _empty_trials(rows: RowIndices, max_edges: int) -> Trials:
    shape = (len(rows), _TRIALS_PER_STEP)
    return Trials(
        rows,
        loops=numpy.zeros(shape, int),
        edges=numpy.zeros((*shape, max_edges), bool),
        model_tokens=numpy.zeros(shape, int),
    )


def _rows_to_steer(observations: Observations, rule: Rule, draft: Sequence[Rule]) -> RowIndices:
    """Returns the steps at which a rule is steered. A fetch is steered at the steps of its readers.

    Most are steps with a choice, which are the only ones in `observations.attention`.
    """
    rows: list[int] = []
    if rule.fetches:
        reader_roles = dict.fromkeys(reader.role for reader in draft if reader.reads_from(rule))
        for role in reader_roles:
            with_choice = observations.attention[role].rows
            rows.extend(with_choice[: _MAX_STEPS_WITH_CHOICE // 2])
    else:
        with_choice = observations.attention[rule.role].rows
        rows.extend(with_choice[:_MAX_STEPS_WITH_CHOICE])
        role_rows = observations.arrays.rows_of(rule.role)
        without_choice = [row for row in role_rows if not observations.steps[row].has_choice]
        rows.extend(without_choice[:_MAX_STEPS_WITHOUT_CHOICE])
    return numpy.array(rows, int)


def _plan_trials(rule: Rule, recorded: RecordedStep, rng: random.Random) -> list[_PlannedTrial]:
    """Draws the interventions for a rule at one step. They repeat only if there are too few."""
    if rule.fetches:
        return _plan_fetch_trials(rule, recorded, rng)
    position = recorded.position_of(rule.role)
    tokens = recorded.list_and_note_tokens(position) if rule.reads_notes else recorded.list_tokens
    layers, heads = zip(*rule.heads, strict=True)
    attention = recorded.recording.attention(position)[layers, heads].sum(0)
    edge_sets = edges_to_point_at(attention, tokens) or [frozenset()]
    options = [(loop, edges) for loop in range(rule.repeats) for edges in edge_sets]
    rng.shuffle(options)

    plan = []
    for loop, edges in islice(cycle(options), _TRIALS_PER_STEP):
        steer = Steer(rule.heads, position, tokens, tokens.holding(edges))
        # A walk is steered in just one thought or loop.
        if rule.thinks:
            steer = steer._replace(position=recorded.step.passage.positions_forming_thoughts[loop])
        elif rule.walks_from:
            steer = steer._replace(heads=(rule.heads[loop],))
        plan.append(_PlannedTrial(loop, edges, steer))
    return plan


def _plan_fetch_trials(
    fetch: Rule, recorded: RecordedStep, rng: random.Random
) -> list[_PlannedTrial]:
    """Draws interventions in which one node of the scratchpad fetches a random edge in place of its own."""
    step, _, tokens = recorded
    edges_by_note = edges_ending_at_notes(step.passage, step.position)
    all_fetched = frozenset(chain(*edges_by_note.values()))
    notes_with_edges = [position for position, edges in edges_by_note.items() if edges]
    notes = notes_with_edges or list(edges_by_note)
    steered_notes = rng.sample(notes, min(len(notes), _MAX_NOTES_PER_STEP))

    plan = []
    for position in islice(cycle(steered_notes), _TRIALS_PER_STEP):
        edge = rng.randrange(len(step.passage.edges))
        fetched = all_fetched.difference(edges_by_note[position]) | {edge}
        steer = Steer(fetch.heads, position, tokens, tokens.holding([edge]))
        plan.append(_PlannedTrial(loop=0, edges=fetched, steer=steer))
    return plan
