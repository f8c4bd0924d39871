"""What a rule's sets hold, read off the rules: their names, and how far from which end they lie."""

from collections.abc import Iterator
from typing import NamedTuple

from graphmech.programs.names import RESERVED, identifier
from graphmech.programs.rules.language import (
    CURRENT,
    EITHER,
    NOTED,
    SOURCE,
    TARGET,
    Keep,
    Match,
    Rule,
    Rules,
)
from graphmech.programs.rules.states import node_facts
from graphmech.tasks import Task


def origins(task: Task, program: Rules) -> tuple[str | None, str | None]:
    """The given nodes from which a search would go forward, and backward."""
    if len(task.node_names) != 2 or task.node_names[1] != "goal":
        return CURRENT if task.answers_are_paths else None, None
    first, last = (identifier(name, RESERVED) for name in task.node_names)
    if task.writes_backward:
        first, last = last, first
    from_current = any(CURRENT in rule.used for rule in program.rules)
    return CURRENT if from_current else first, last


class Reached(NamedTuple):
    """A set that lies so many edges from an end of the path, and the match that uses it."""

    is_forward: bool
    steps: int
    rule: int
    match: Match


def search_steps(task: Task, program: Rules) -> Iterator[Reached]:
    """Each use, in a later rule or loop, of a set that was found by following edges."""
    near, far = origins(task, program)
    sides = {(name, True): 0 for name in (near, CURRENT)} | {(far, False): 0, (NOTED, False): 0}
    sides["scratchpad", False] = 1
    places = {SOURCE: 0, TARGET: 1}
    for number, rule in enumerate(program.rules):
        matches = [match for match in rule.matches if not match.negated]
        if rule.is_join:
            for keep, match in ((keep, match) for keep in rule.keeps for match in matches):
                if places.keys() >= {keep.end, match.end, match.nodes}:
                    places[keep.name] = places[match.nodes] + places[keep.end] - places[match.end]
            continue
        for match, is_forward in ((match, way) for match in matches for way in (True, False)):
            if (steps := sides.get((rule.walks_from or match.nodes, is_forward))) is None:
                continue
            if used := steps + rule.repeats - 1:
                yield Reached(is_forward, used, number, match)
            for keep in rule.keeps:
                moved = places.get(keep.end, 0) - places.get(match.end, 0)
                moved *= 1 if is_forward != task.writes_backward else -1
                if not task.graphs.directed:
                    moved = 1 if EITHER in (keep.end, match.end) else abs(moved)
                if moved > 0:
                    key = keep.name, is_forward
                    sides[key] = max(sides.get(key, 0), steps + moved * rule.repeats)


def _name(rule: Rule, keep: Keep, names: dict[str, str]) -> str:
    if rule.is_join:
        return {SOURCE: "upstream", TARGET: "downstream"}.get(keep.end, "linked")
    if rule.walks_from:
        return "reached"
    plain = {SOURCE: "sources", TARGET: "targets"}.get(keep.end, "ends")
    match, *others = rule.matches
    if match.nodes in names and any(one.end != match.end for one in others):
        return "via"
    if match.negated or match.end == keep.end or len(rule.filters[0].matches) > 1:
        return f"chosen_{plain}"
    narrowed_by = {one.nodes for one in others if one.end == keep.end and not one.negated}
    if narrowed_by & names.keys():
        return "via"
    if (match.nodes, narrowed_by) == (CURRENT, {"goal"}):
        return "direct"
    if {match.end, keep.end} != {SOURCE, TARGET}:
        return f"near_{names.get(match.nodes, match.nodes)}"
    if match.nodes == CURRENT:
        return "successors" if keep.end == TARGET else "predecessors"
    side, of = "after" if keep.end == TARGET else "before", names.get(match.nodes, match.nodes)
    return f"two_{of}" if of.startswith(side) else f"{side}_{of}"


def named(program: Rules, task: Task) -> Rules:
    names, given = dict[str, str](), [name for name, _ in node_facts(task, False)["given"].values()]
    for rule in program.rules:
        for keep in rule.keeps:
            taken = [*RESERVED, *given, *names.values()]
            names[keep.name] = identifier(_name(rule, keep, names), taken)
    return program.renamed(names)
