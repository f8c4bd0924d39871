"""What each variable holds, read off the lines: its name, and the direction of the search."""

import keyword
import re
from collections.abc import Collection
from dataclasses import replace
from itertools import chain, count
from string import ascii_lowercase
from typing import Literal, NamedTuple

from graphmech.programs.language import TOKEN, Back, Code, Line, Match, Variable, Weighted
from graphmech.tasks import Task

Side = Literal["forward", "backward"]
CURRENT = "current"
_ENDS: dict[int | None, str] = {0: "source", 1: "target"}
_FOCUSED = 3.0
"""From this weight, a condition picks out one token of a prompt."""
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "later")
_COUNTS = {2: "two", 3: "three", 4: "four", 5: "five", 6: "six"}


class Meaning(NamedTuple):
    name: str
    place: int | None = None
    """Along the edge at which it stands: 0 for its source, 1 for its target, 2 for the next node."""
    side: Side | None = None
    """Whether it was reached from the node where the answer stands, or from the one that it seeks."""
    steps: int = 0
    """How many edges from there."""
    joins: int = 0
    """How many times neighbouring edges were joined to find it."""
    is_one_node: bool = False
    """Whether it is a copy of one known node, such as the goal."""
    is_attention: bool = False
    """Whether it holds no nodes, but only how much its line looks at a keyword."""

    @property
    def end(self) -> str | None:
        return _ENDS.get(self.place)


class Constraint(NamedTuple):
    """A condition on the edges looked at."""

    place: int | None
    """Of the variable that it is on, along those edges."""
    wanted: Meaning
    match: Match


class Search(NamedTuple):
    """The longest chain of each kind whose result a later line's condition uses."""

    forward: int
    backward: int
    joins: int


class Meanings:
    def __init__(self, code: Code, task: Task) -> None:
        self.code, self.directed = code, task.graphs.directed
        # An answer may be written against the edges, and then starts at the query's last node.
        against, layout = task.writes_backward, task.layout
        self._goes_onward = {"forward": not against, "backward": against}
        self._sides: dict[str, Side] = {"answer": "forward"} if "shortest" in task.grades else {}
        if len(kinds := task.node_names) == 2 and kinds[1] == "goal":
            self._sides |= {kinds[against]: "forward", kinds[not against]: "backward"}
        self._edge = [slot.role for slot in layout.edge + layout.between_edges]
        self._parts = layout.parts
        self._known: dict[Variable, Meaning] = {}
        for line in code.lines:
            for name, of in line.gathers:
                self._known[Variable(line.role, name)] = self._gathered(line, of)

    def __getitem__(self, variable: Variable) -> Meaning:
        if variable.name != TOKEN:
            return self._known[variable]
        kind = variable.role.name
        name = CURRENT if kind == "answer" else kind
        if place := variable.role.place:
            name = f"{_ORDINALS[int(place) - 1]} node"
        return Meaning(
            name, {"source": 0, "target": 1}.get(kind), self._sides.get(kind), is_one_node=True
        )

    def constraints(self, line: Line) -> list[Constraint]:
        """Those on the tokens that it gathers from, the weightiest first. At others it only rests."""
        gathered = {of.role for _, of in line.gathers if of.role.is_listed}
        return [
            Constraint(self[match.its].place, self[Variable(line.role, match.mine)], match)
            for match in sorted(line.matches, key=lambda one: -one.weight)
            if match.its.role in gathered
        ]

    def proviso(self, line: Line, of: Variable) -> Match | None:
        """The match on which it depends whether the line gathers the variable, if there is one."""
        for match in line.matches:
            its, mine = self[match.its], self[Variable(line.role, match.mine)]
            always_holds = its == mine and its.is_one_node and match.its.role != line.role
            if match.weight > 0 and match.its.role == of.role and not always_holds:
                return match
        return None

    def search(self) -> Search:
        used = [
            self[variable]
            for line in self.code.lines
            for match in line.matches
            if match.weight > 0
            for variable in (match.its, Variable(line.role, match.mine))
        ]
        said = [self[variable] for output in self.code.outputs for variable in output.used]
        forward, backward = (
            max((one.steps for one in used if one.side == side), default=0)
            for side in self._goes_onward
        )
        return Search(forward, backward, max((one.joins for one in (*used, *said)), default=0))

    def _gathered(self, line: Line, of: Variable) -> Meaning:
        if of.role.is_keyword and of.name == TOKEN:
            return Meaning(f"on {of.role}", is_attention=True)
        held, from_edges = self[of], of.role.is_listed
        wanted = [
            one
            for one in self.constraints(line)
            if one.match.weight > 0 and one.match.its.role == of.role
        ]
        if from_edges and wanted:
            return self._searched(held, wanted)
        if self.proviso(line, of):
            return held._replace(name=f"{held.name} if matched", place=None, is_one_node=False)
        backs = [
            condition.places
            for condition in line.conditions
            if isinstance(condition, Back) and condition.weight >= _FOCUSED
        ]
        if from_edges:
            if line.role.is_listed:
                apart = self._edge.index(line.role) - self._edge.index(of.role)
                if apart in backs:
                    return held
                if apart + len(self._edge) in backs:
                    return Meaning(f"previous {held.name}")
            return Meaning(f"listed {held.name.removesuffix('s')}s")
        origin = self.code.lineage(of)[-1].role.name
        among_own = all(role.name == "answer" for role in (of.role, line.role))
        among_own &= of.role.place == line.role.place
        if among_own and (origin == "answer" or not held.is_one_node):
            apart = self._parts.index(line.role.part) - self._parts.index(of.role.part)
            if apart in backs:
                return held
            if apart + len(self._parts) in backs and held.name == CURRENT:
                return Meaning("previous", is_one_node=True)
            return Meaning("written" if of.name == TOKEN else f"earlier {held.name}")
        return held

    def _searched(self, held: Meaning, wanted: list[Constraint]) -> Meaning:
        """For a line that looks for edges, and gathers `held` from them."""
        joins = max(
            held.joins, *(max(one.wanted.joins, self[one.match.its].joins) for one in wanted)
        )
        # For each condition on another place than that gathered: what it seeks, and which way we go.
        across = [
            (one.wanted, held.place > one.place)
            for one in wanted
            if held.place is not None and one.place is not None and one.place != held.place
        ]
        for sought, onward in across:
            if sought.place is not None:
                place = sought.place + (1 if onward else -1)
                return Meaning("next" if onward else "prior", place, joins=joins + 1)
        sides = {one.wanted.side for one in wanted} - {None}
        stepped = [
            (sought, onward)
            for sought, onward in across
            if sought.side and (onward == self._goes_onward[sought.side] or not self.directed)
        ]
        if not across:
            return Meaning(
                "via" if len(sides) == 2 else f"found {held.name.removesuffix('s')}s", joins=joins
            )
        sought, onward = (stepped or across)[0]
        beyond = "after" if onward else "before"
        name = f"{'far' if sought.name.startswith(beyond) else beyond} {sought.name}"
        if not stepped:
            return Meaning("via" if len(sides) == 2 else name, joins=joins)
        side, steps = sought.side, sought.steps + 1
        if len(sides) == 2:
            is_goal = [one.wanted.is_one_node for one in wanted if one.place == held.place]
            name = "direct" if side == "forward" and any(is_goal[:1]) else "via"
        elif not joins and steps == 1:
            name = "successors" if onward else "predecessors"
        elif not joins and steps in _COUNTS:
            name = f"{_COUNTS[steps]} {'ahead' if side == 'forward' else 'behind'}"
        return Meaning(name, None, side, steps, joins)


def identifier(text: str, taken: Collection[str] = ()) -> str:
    """A name that Python accepts: `left_node` for `left node`, or else `left_node_b`."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    stem = stem if stem[:1].isalpha() and not keyword.iskeyword(stem) else f"the_{stem or 'symbol'}"
    joint = "" if stem[-1].isdigit() else "_"
    endings = chain(ascii_lowercase[1:], (f"z{number}" for number in count()))
    names = chain([stem], (stem + joint + ending for ending in endings))
    return next(name for name in names if name not in taken)


def named(code: Code, task: Task) -> Code:
    """With each variable named for what it holds, and the weightiest parts first."""
    meanings, names = Meanings(code, task), dict[Variable, str]()
    for variable in (one for line in code.lines for one in line.made):
        part = code.lineage(variable)[-1].role.part
        taken = [name for other, name in names.items() if other.role == variable.role]
        if variable.role.name == "answer":
            taken.append(identifier(f"{CURRENT} {variable.role.part}"))
        names[variable] = identifier(f"{meanings[variable].name} {part}", [TOKEN, *taken])
    lines = [replace(line, conditions=_by_weight(line.conditions)) for line in code.lines]
    outputs = [
        replace(
            output, terms=tuple(sorted(_by_weight(output.terms), key=lambda term: term.word or ""))
        )
        for output in code.outputs
    ]
    return Code(tuple(lines), tuple(outputs)).renamed(names)


def _by_weight(parts: tuple[Weighted, ...]) -> tuple[Weighted, ...]:
    return tuple(sorted(parts, key=lambda one: -one.weight))
