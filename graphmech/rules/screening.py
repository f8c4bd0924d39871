"""The end of stage 1 of the fit: finds the heads that deserve a rule.

A head matters at some role if it attends to edges from there, and if the logits change when its
attention is steered to a random edge.
"""

import random
from collections import defaultdict
from collections.abc import Sequence

import numpy

from graphmech.config.settings import ModelSettings
from graphmech.rules.language import HeadGroup
from graphmech.rules.watching import Observations, RecordedStep
from graphmech.theories.heads import Head
from graphmech.theories.steering import Steer

_STEPS_PROBED = 24
_PROBES_PER_STEP = 2
_MIN_LOGIT_CHANGE = 0.25
"""A head matters if steering it to a random edge moves some logit by so much, on average."""


def find_heads_that_matter(observations: Observations) -> list[HeadGroup]:
    """Returns a group for each head and role that matter. A looped head comes with all its loops."""
    attending = []
    for role in observations.attention:
        for heads in _heads_sharing_parameters(observations.model.settings):
            group = HeadGroup(heads, role)
            if observations.heads_attending_to_edges(group).heads:
                attending.append(group)
    logit_changes = _mean_logit_changes(observations, attending)
    return sorted(group for group in attending if logit_changes[group] >= _MIN_LOGIT_CHANGE)


def _heads_sharing_parameters(model: ModelSettings) -> list[tuple[Head, ...]]:
    """Groups the heads that share their weights. Without loops, each head is a group of its own."""
    groups = defaultdict[tuple[int, int], list[Head]](list)
    for layer in range(model.depth):
        for head in range(model.heads):
            groups[model.block_at(layer), head].append(Head(layer, head))
    return [tuple(heads) for heads in groups.values()]


def _mean_logit_changes(
    observations: Observations, groups: Sequence[HeadGroup]
) -> dict[HeadGroup, float]:
    """Steers each group to random edges, and returns the mean of the largest change in a logit."""
    probes = []
    for group in groups:
        for row in observations.attention[group.role].rows[:_STEPS_PROBED]:
            probes += [(row, group)] * _PROBES_PER_STEP

    rng = random.Random("effects")
    changes = defaultdict[HeadGroup, list[float]](list)
    for recorded, probed_groups in observations.replay(probes):
        step, recording, _ = recorded
        steers = [_steer_to_random_edge(group, recorded, rng) for group in probed_groups]
        results = recording.steered(step.position, steers)
        clean_logits = recording.logits[step.position - recording.first_step]
        for group, result in zip(probed_groups, results, strict=True):
            change = result.logits - clean_logits
            centred = change - change.mean()  # a shift of all logits changes no probability
            changes[group].append(float(centred.abs().max()))
    return {group: float(numpy.mean(changes[group])) for group in groups}


def _steer_to_random_edge(group: HeadGroup, recorded: RecordedStep, rng: random.Random) -> Steer:
    position = recorded.position_of(group.role)
    tokens = recorded.list_and_note_tokens(position)
    one_edge = rng.choices(range(len(recorded.step.passage.edges)), k=1)
    return Steer(group.heads, position, tokens, tokens.holding(one_edge))
