"""Pairs of prompts that differ in one node, and after which the model says different things.

Unlike the minimal pairs that judge a program, these are found with no knowledge of right answers.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice
from operator import ne
from typing import NamedTuple

from graphmech.graphs.graph import Graph
from graphmech.models.reasoner import Reasoner
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task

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
            parted[: len(task.layout.parts) * (first.answer != second.answer)] = False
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
    """Its first node, in the query too. Otherwise no pair would show how earlier tokens are read."""
    first = task.layout.split(example.answer)[0]
    if (old := task.layout.node_of.get(first)) is None:
        return None
    new = _other_node(task, example.graph, old, {old, *example.query.nodes}, rng)
    answer = task.layout.names[new] + example.answer[len(first) :]
    return task.example(example.graph, example.query.relabelled({old: new}), answer)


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
