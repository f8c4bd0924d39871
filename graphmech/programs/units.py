"""Which heads, at which roles, may become lines."""

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import eq

import torch
import torch.nn.functional as F
from torch import Tensor

from graphmech.models.reasoner import Reasoner
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients
from graphmech.programs.edits import Edited
from graphmech.programs.language import Head, Unit
from graphmech.programs.observing import LEAST_GAP, Observed
from graphmech.tasks.roles import Role
from graphmech.tasks.task import Task

_PRIOR_PAIRS = 3
"""Each kind of edit counts as having so many more pairs, of no effect, so that one odd pair is no kind."""
_ALIKE, _MOSTLY = 0.9, 0.6


def carried_by_heads(reasoner: Reasoner, pairs: Sequence[Edited], count: int) -> dict[Unit, float]:
    """The share of an edit's effect that each head carries at each role, by integrated gradients.

    About `count` pairs are used, spread evenly over the kinds of edit. A head's share is its mean
    for the kind that it matters most to, so that a rare kind counts as much as a common one.
    """
    task, kinds = reasoner.task, defaultdict(list)
    for pair in pairs:
        kinds[_kind(task, pair)].append(pair)
    carried: dict[Unit, float] = defaultdict(float)
    for alike in kinds.values():
        alike = alike[: math.ceil(count / len(kinds))]
        totals: dict[Role, Tensor] = defaultdict(lambda: torch.zeros(()))
        for first, second in alike:
            contrast = Contrast.of(reasoner.model, first.tokens, second.tokens)
            roles = task.layout.roles(first)
            shares = Gradients.of(contrast).scores[:, :-1] / max(contrast.gap, LEAST_GAP)
            for role in dict.fromkeys(roles):
                there = shares[..., [one == role for one in roles]]
                totals[role] = totals[role] + there.sum(2).abs().clamp(max=1)
        for role, total in totals.items():
            for layer, by_head in enumerate((total / (len(alike) + _PRIOR_PAIRS)).tolist()):
                for head, share in enumerate(by_head):
                    unit = Unit((Head(layer, head),), role)
                    carried[unit] = max(carried[unit], share)
    return carried


def _kind(task: Task, pair: Edited) -> tuple[str, str, int]:
    """What is edited, after what the answers part, and whether that is at their start."""
    roles, (first, second) = task.layout.roles(pair.first), pair
    edited = list(map(eq, first.tokens, second.tokens)).index(False)
    return roles[edited].name, roles[-1], min(len(task.layout.written_nodes(first.answer)), 2)


def shared_jobs(units: Sequence[Unit], seen: Observed) -> list[Unit]:
    """Joins the heads that do one job at one role. The first of each leads."""
    jobs: dict[Unit, tuple[Head, ...]] = {}
    for unit in units:
        leader = next((job for job in jobs if _share_a_job(job, unit, seen)), unit)
        jobs[leader] = jobs.get(leader, ()) + unit.heads
    return [Unit(heads, leader.role) for leader, heads in jobs.items()]


def _share_a_job(first: Unit, second: Unit, seen: Observed) -> bool:
    """Whether both look at the same tokens, or both within the edge at which they stand."""
    batch, role = seen.batch, first.role
    if role != second.role or first not in seen.attention:
        return False
    # A keyword says nothing of nodes, and two heads may rest there for different shares.
    telling = [torch.full_like(at[0], not name.is_keyword) for name, at in batch.positions.items()]
    real = batch.positions[role] >= 0
    one, other = (seen.attention[unit][0][real] * torch.cat(telling) for unit in (first, second))
    edge_length = len(batch.task.layout.edge + batch.task.layout.between_edges)
    near = batch.distances(role)[real] < edge_length
    if role.is_listed and all(x[near].sum() >= _MOSTLY * x.sum() for x in (one, other)):
        return True
    same_top = (one.argmax(1) == other.argmax(1)).float().mean()
    return bool(max(same_top, F.cosine_similarity(one.flatten(), other.flatten(), 0)) >= _ALIKE)
