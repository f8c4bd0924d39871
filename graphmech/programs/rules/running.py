"""Runs rules on many steps at once. It remembers what it has worked out, as a fit asks again and again."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from operator import and_, or_
from typing import NamedTuple

import numpy
from jaxtyping import Bool, Int

from graphmech.programs.rules.language import FRONTIER, Answer, Guard, Keep, Rule, Rules, needed
from graphmech.programs.rules.states import Ends, Kept, Sets, States, held_edges, steps_of
from graphmech.programs.standalone import Node
from graphmech.tasks import Example, Task

Rows = Int[numpy.ndarray, " row"] | slice
_ALL = slice(None)


def _union(ends: Ends, kept: Kept) -> Sets:
    return numpy.bitwise_or.reduce(ends * kept, 1)


class Runner:
    """`rules` are those that a name or a rule may rest on."""

    def __init__(self, states: States) -> None:
        self.states, self._made = states, lru_cache(maxsize=256)(self._make)

    def value(self, rules: Sequence[Rule], name: str) -> Sets | Ends:
        if behind := needed(rules, [name]):
            return self._made(behind)
        return self.states.values.get(name, self.states.nothing)

    def kept(
        self, rules: Sequence[Rule], rule: Rule, rows: Rows = _ALL, edge: Rows | int = 0
    ) -> list[Kept]:
        """For each time that it runs. `edge` is where a join stands in each row."""
        listed = self.states.listed[rows]
        values = {name: self.value(rules, name)[rows] for name in rule.used}
        nodes = dict(values)
        if rule.is_join:
            listed = listed & (numpy.arange(listed.shape[1]) < numpy.reshape(edge, (-1, 1)))  # type: ignore[arg-type]
            nodes = {name: ends[numpy.arange(len(ends)), edge] for name, ends in values.items()}
        rounds: list[Kept] = []
        for _ in range(rule.repeats):
            if rule.walks_from:
                ends = values[rule.keeps[0].end]
                nodes[FRONTIER] = _union(ends, rounds[-1]) if rounds else nodes[rule.walks_from]
            kept = listed
            for one in rule.filters:
                tests = (
                    (values[m.end] & nodes[m.nodes][:, None] != 0) ^ m.negated for m in one.matches
                )
                passed = kept & reduce(and_ if one.needs_all else or_, tests)
                kept = passed | kept & ~passed.any(1)[:, None] if one.is_preference else passed
            rounds.append(kept)
        return rounds

    def _make(self, behind: tuple[Rule, ...]) -> Sets | Ends:
        """The one set that the last of these rules keeps."""
        *rules, rule = behind
        ends, states = self.value(rules, rule.keeps[0].end), self.states
        if rule.is_join:
            by_edge = (self.kept(rules, rule, edge=n)[0] for n in range(ends.shape[1]))
            made = numpy.stack([_union(ends, kept) for kept in by_edge], 1)
        else:
            made = _union(ends, reduce(or_, self.kept(rules, rule)))
            made |= self.value(rules, rule.walks_from) if rule.walks_from else 0
        if (rows := states.swapped.get(rule.unit)) is not None:
            made[rows] = made[states.partners[rows]]
        return made

    def holds(self, rules: Sequence[Rule], guard: Guard, rows: Rows) -> Bool[numpy.ndarray, " row"]:
        shared = reduce(and_, (self.value(rules, name)[rows] for name in guard.sets))
        return (shared != 0) ^ guard.negated

    def answer(self, rules: Sequence[Rule], answer: Answer, rows: Rows) -> Sets:
        votes, among, but = (
            [self.value(rules, name)[rows] for name in names]
            for names in (answer.votes, answer.among, answer.but)
        )
        nothing = self.states.nothing[rows]
        said = reduce(and_, among) if among else reduce(or_, votes, nothing)
        at_least = [said & ~reduce(or_, but, nothing)]  # the candidates, by their number of votes
        for vote in (one for sets in votes for one in (sets, sets * (sets & sets - 1 == 0))):
            raised = [fewer & vote for fewer in at_least]
            at_least = [at_least[0], *map(or_, [*at_least[1:], nothing], raised)]
        said = reduce(lambda some, more: numpy.where(more != 0, more, some), at_least)
        for word in answer.otherwise:
            said = numpy.where(said != 0, said, self.value(rules, word)[rows])
        for guard in reversed(answer.guards):
            says = self.value(rules, guard.says)[rows]
            said = numpy.where(self.holds(rules, guard, rows), says, said)
        return said

    def say(self, program: Rules) -> list[frozenset[int]]:
        """The tokens that the rules allow at each step."""
        said = self.states.nothing.copy()
        for answer in program.answers:
            if (rows := self.states.rows.get(answer.role)) is not None:
                said[rows] = self.answer(program.rules, answer, rows)
        return self.states.as_tokens(said)


class Look(NamedTuple):
    """What a rule does at one token of an example, in one of its repeats."""

    position: int
    repeat: int
    edges: list[int]
    holds: dict[str, list[Node]]


def looks_of(task: Task, program: Rules, rule: Rule, example: Example) -> Iterator[Look]:
    runner = Runner(States(task, [steps_of(task, example, program.recalls)]))
    keeps = [Keep(FRONTIER, rule.keeps[0].end)] if rule.walks_from else rule.keeps
    edges = held_edges(task, example, program.copies)
    for position, role in enumerate(task.layout.roles(example)):
        if role != rule.role:
            continue
        row = numpy.array([max(0, position + 1 - len(example.prompt))])
        for repeat, kept in enumerate(runner.kept(program.rules, rule, row, edges[position] or 0)):
            if repeat and not kept.any():
                break
            holds = {}
            for keep in keeps:
                [held] = _union(runner.value(program.rules, keep.end)[row], kept)
                holds[keep.name] = [
                    node for node, bit in runner.states.nodes[0].items() if bit & held
                ]
            yield Look(position, repeat, kept[0].nonzero()[0].tolist(), holds)


def said_after(task: Task, program: Rules, example: Example) -> frozenset[int]:
    [said] = Runner(States(task, [steps_of(task, example, program.recalls)[-1:]])).say(program)
    return said
