"""Which heads, at which roles, may become lines: those that carry edits which change the answer.

Unlike the minimal pairs that judge a program, these edits are found with no knowledge of right answers.
"""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress, cycle, islice
from operator import eq, ne
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from graphmech.graphs.graph import Graph
from graphmech.models import Reasoner
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients
from graphmech.programs.language import Head, Unit
from graphmech.programs.observing import LEAST_GAP, Observed
from graphmech.tasks import Example, Role, Task

_SHARES = (0.6, 0.25, 0.15)
"""Of edits to an edge, to the query and to the answer."""
_TRIES = 4
_GIVEN_UP = 0.2
"""An edit tells if a token of the model's answer is then less likely than this."""


class Edited(NamedTuple):
    """Both end just before the token in which the model's answers part."""

    first: Example
    second: Example


def telling_edits(reasoner: Reasoner, answered: Sequence[Example], count: int) -> list[Edited]:
    """Up to `count` pairs, from prompts with the model's own answers."""
    task, rng, found = reasoner.task, random.Random("edits"), list[Edited]()
    waiting = islice(cycle(answered), _TRIES * count)
    while len(found) < count and (firsts := list(islice(waiting, count - len(found) + 8))):
        seconds = [_edited(task, first, rng) for first in firsts]
        states = reasoner.answer_states(seconds)
        for first, second, state in zip(firsts, seconds, states, strict=True):
            said = reasoner.model.unembed(state).softmax(-1)
            before = said[range(len(said)), first.answer]
            parted = (before < _GIVEN_UP) & (before < said.amax(1))
            for place in compress(range(len(parted)), map(ne, first.answer, second.answer)):
                parted[: place + 1] = False  # only what follows an edit can answer to it
            for place in parted.nonzero()[:1, 0].tolist():
                both = (replace(x, answer=x.answer[:place]) for x in (first, second))
                found.append(Edited(*both))
    return [pair for pair in found if pair.first.tokens != pair.second.tokens][:count]


def _edited(task: Task, example: Example, rng: random.Random) -> Example:
    edit = rng.choices((_edit_edge, _edit_query, _edit_answer), _SHARES)[0]
    return edit(task, example, rng) or _edit_edge(task, example, rng) or example


def _edit_edge(task: Task, example: Example, rng: random.Random) -> Example | None:
    """Mostly one among the nodes that the query or the answer names."""
    graph, edges = example.graph, list(example.graph.edges)
    if not edges:
        return None
    named = {token.node for token in task.layout.tokens(example) if token.edge is None}
    odds = [(1, 2, 60)[(u in named) + (v in named)] for u, v in edges]
    [place], end = rng.choices(range(len(edges)), odds), rng.randrange(2)
    kept = edges[place][1 - end]
    taken = {kept, *(graph.successors if end else graph.predecessors)[kept]}
    new = _other_node(task, graph, edges[place][end], taken, rng)
    edges[place] = (kept, new) if end else (new, kept)
    return task.example(Graph(tuple(edges), graph.directed), example.query, example.answer)


def _edit_query(task: Task, example: Example, rng: random.Random) -> Example | None:
    if not (nodes := list(example.query.nodes)):
        return None
    place = rng.randrange(len(nodes))
    nodes[place] = _other_node(task, example.graph, nodes[place], set(nodes), rng)
    return task.example(example.graph, example.query._replace(nodes=tuple(nodes)), example.answer)


def _edit_answer(task: Task, example: Example, rng: random.Random) -> Example | None:
    """One of its nodes. Otherwise no pair would show how earlier tokens of the answer are read.

    The first is edited in the query too, from which it is often copied.
    """
    words = task.layout.split(example.answer)
    places = [place for place, word in enumerate(words) if word in task.layout.node_of]
    if not places:
        return None
    place = rng.choice([places[0], rng.choice(places)])
    old = task.layout.node_of[words[place]]
    new = _other_node(task, example.graph, old, {old, *example.query.nodes}, rng)
    answer = tuple(chain(*words[:place], task.layout.names[new], *words[place + 1 :]))
    query = example.query.relabelled({old: new} if place == places[0] else {})
    return task.example(example.graph, query, answer)


def _other_node(task: Task, graph: Graph, old: int, taken: set[int], rng: random.Random) -> int:
    """One whose name differs in a single token, from the prompt if it has one."""
    names = task.layout.names
    elsewhere = rng.sample(range(task.graphs.size), min(task.graphs.size, 32))
    for pool in (graph.nodes, elsewhere):
        free = (node for node in pool if node not in taken)
        options = [node for node in free if sum(map(ne, names[node], names[old])) == 1]
        if options:
            return rng.choice(options)
    return old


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
