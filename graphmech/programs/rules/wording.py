"""Rules as Python, with a sentence for each. Both are written from the rule and from nothing else."""

import inspect
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphmech.programs.names import heads_of, listed, shown
from graphmech.programs.rules.language import (
    BEGUN,
    CURRENT,
    EITHER,
    FRONTIER,
    SOURCE,
    TARGET,
    Answer,
    Filter,
    Guard,
    Match,
    Rule,
    Rules,
)
from graphmech.programs.rules.states import reads_scratchpad
from graphmech.programs.standalone import most_votes
from graphmech.tasks import Role

FUNCTION, NOT_UNDERSTOOD = "what_next", "Not understood."
_WIDTH, _INDENT = 96, " " * 4
_GIVEN_SETS = {
    "written": "the nodes of the answer so far",
    "scratchpad": "the nodes of the scratchpad so far",
    BEGUN: "the prompt's nodes whose name starts with what has been written of it",
}
_VERBS = {SOURCE: "leave", TARGET: "end at", EITHER: "touch"}
_PLURALS = {SOURCE: "sources", TARGET: "targets", EITHER: "ends"}


class Entry(NamedTuple):
    sentence: str
    code: str
    heads: str
    """Such as `heads 3.1, 3.2`. Empty for an answer."""


def tokens_of(role: Role) -> str:
    """`each edge's target`, or `the id of the goal`."""
    if role.is_keyword:
        return shown(role.name)
    whole = f"each edge's {role.name}" if role.is_listed else f"the {role.name}"
    if role.name in ("answer", "scratchpad"):
        whole = f"node {role.place} of a step" if role.place else f"each node of {whole}"
    return f"the {role.part} of {whole}" if role.part else whole


class Wording:
    def __init__(self, program: Rules) -> None:
        self.program = program
        self._made = {keep.name for rule in program.rules for keep in rule.keeps} | {FRONTIER}

    def _is_set(self, name: str) -> bool:
        return name in self._made or name in _GIVEN_SETS or name.startswith("recalled_")

    # Python

    def _set(self, name: str) -> str:
        if name.startswith("'"):
            return f"{{{name[1:-1]!r}}}"
        return name if self._is_set(name) else f"{{{name}}}"

    def _meet(self, one: tuple[str, bool], other: tuple[str, bool], negated: bool) -> str:
        """Each is its text, and whether that is a set."""
        (left, both_are_sets), (right, is_set) = sorted((one, other), key=lambda side: side[1])
        if both_are_sets:
            return f"{'not ' * negated}{left} & {right}"
        return f"{left} {(('==', '!='), ('in', 'not in'))[is_set][negated]} {right}"

    def _end(self, end: str, edge: str = "u, v") -> tuple[str, bool]:
        if end in (SOURCE, TARGET):
            return edge.split(", ")[end == TARGET], False
        return f"{{{edge}}}" if end == EITHER else f"{end}[{edge}]", True

    def _gathered(self, end: str, over: str, edge: str = "u, v", test: str = "") -> str:
        text, is_set = self._end(end, edge)
        loop = f"for {edge} in {over}{f' if {test}' if test else ''}"
        return f"{{node {loop} for node in {text}}}" if is_set else f"{{{text} {loop}}}"

    def _test(self, filters: Sequence[Filter]) -> str:
        def met(m: Match) -> str:
            return self._meet(self._end(m.end), (m.nodes, self._is_set(m.nodes)), m.negated)

        tests = ((" or ", " and ")[one.needs_all].join(map(met, one.matches)) for one in filters)
        return " and ".join(f"({t})" if " or " in t and filters[1:] else t for t in tests)

    def _join_code(self, rule: Rule) -> Iterable[str]:
        meet = (
            self._meet(self._end(m.end, "x, y"), self._end(m.nodes), False) for m in rule.matches
        )
        test = " and ".join(meet)
        for keep in rule.keeps:
            found = self._gathered(keep.end, "edges[:n]", "x, y", test)
            yield f"{keep.name} = {{(u, v): {found} for n, (u, v) in enumerate(edges)}}"

    def _rule_code(self, rule: Rule) -> list[str]:
        if rule.is_join:
            return list(self._join_code(rule))
        test = self._test([one for one in rule.filters if not one.is_preference])
        preferences = [self._test([one]) for one in rule.filters if one.is_preference]
        if rule.walks_from:
            [keep], step = rule.keeps, self._gathered(rule.keeps[0].end, "edges", test=test)
            opening = f"{keep.name} = {FRONTIER} = {self._set(rule.walks_from)}"
            body = f"{FRONTIER} = {step}", f"{keep.name} = {keep.name} | {FRONTIER}"
            return [opening, f"for _ in range({rule.repeats}):", *(_INDENT + row for row in body)]
        if not preferences:
            return [f"{k.name} = {self._gathered(k.end, 'edges', test=test)}" for k in rule.keeps]
        rows = [f"kept = [(u, v) for u, v in edges if {test}]" if test else "kept = edges"]
        rows += [f"kept = [(u, v) for u, v in kept if {one}] or kept" for one in preferences]
        return rows + [f"{keep.name} = {self._gathered(keep.end, 'kept')}" for keep in rule.keeps]

    def _answer_code(self, answer: Answer) -> list[str]:
        rows = []
        for guard in answer.guards:
            sides = [(name, self._is_set(name)) for name in guard.sets]
            test = "not " * guard.negated + self._set(guard.sets[0])
            test = self._meet(sides[0], sides[1], guard.negated) if sides[1:] else test
            rows += [f"if {test}:", f"{_INDENT}return {self._set(guard.says)}"]
        votes = list(map(self._set, answer.votes))
        said = " & ".join(map(self._set, answer.among)) or " | ".join(votes) or "set()"
        if answer.but:
            said = " - ".join([f"({said})" if " " in said else said, *map(self._set, answer.but)])
        if _is_vote(answer):
            among = [f"among={said}"] * bool(answer.among or answer.but)
            said = f"most_votes({', '.join(votes + among)})"
        rows.append(f"return {' or '.join([said, *map(self._set, answer.otherwise)])}")
        return [f"if at == {answer.role.typed!r}:", *(_INDENT + row for row in rows)]

    # English

    def _named(self, name: str) -> str:
        if name.startswith("'"):
            return shown(name[1:-1])
        if self._is_set(name) or "_" in name:
            return f"`{name}`"
        return f"the {name}{' node' * (name in (CURRENT, 'previous', 'noted'))}"

    def _one_of(self, name: str) -> str:
        return "a node of " * self._is_set(name) + self._named(name)

    def _that(self, one: Filter, rule: Rule) -> str:
        def clause(match: Match) -> str:
            nodes = self._one_of(match.nodes)
            if rule.is_join:
                own = match.nodes
                nodes = f"its {own}" if own in (SOURCE, TARGET) else f"a node of its `{own}`"
                nodes = "one of its ends" if own == EITHER else nodes
            verb = _VERBS.get(match.end)
            does = f"{verb} {nodes}" if verb else f"have {nodes} in their `{match.end}`"
            return "do not " * match.negated + does

        opening, joint = ("both ", " and ") if one.needs_all else ("either ", " or ")
        return opening * bool(one.matches[1:]) + joint.join(map(clause, one.matches))

    def sentence(self, rule: Rule) -> str:
        if not rule.confirmed:
            return NOT_UNDERSTOOD
        conditions = [self._that(one, rule) for one in rule.filters if not one.is_preference]
        edges = "edges listed before it" if rule.is_join else "edges"
        edges = f"the {edges} that {' and '.join(conditions)}" if conditions else f"all {edges}"
        preferred = [self._that(one, rule) for one in rule.filters if one.is_preference]
        for number, clause in enumerate(preferred):
            edges += f", {'and then' if number else 'narrowed'} to those that {clause} if any do"

        def ends(end: str) -> str:
            return f"the {_PLURALS.get(end, f'`{end}`')}"

        names = listed(f"`{keep.name}`" for keep in rule.keeps)
        held = (
            f"{names} hold{'s' * (len(rule.keeps) == 1)} {listed(ends(k.end) for k in rule.keeps)}"
        )
        if rule.walks_from:
            (first, _), (second, _), *_ = rule.heads
            late = (first - 1) // (second - first)  # the loops that come before the walk's first
            return (
                f"`{FRONTIER}` starts as {self._named(rule.walks_from)}, and in each loop becomes "
                f"{ends(rule.keeps[0].end)} of {edges}. {names} holds every node that it has held, "
                f"so a node n edges away takes n{f' + {late}' * bool(late)} loops."
            )
        return f"{'For each edge, ' * rule.is_join}{held} of {edges}, or nothing if no edge fits."

    def _when(self, guard: Guard) -> str:
        first, *others = sorted(guard.sets, key=self._is_set)
        one, no = self._named(first), guard.negated
        if not others:
            return f"{one} is {'empty' if no else 'not empty'}"
        other = self._named(others[0])
        if self._is_set(first):
            return f"{one} and {other} share {'no' if no else 'a'} node"
        return f"{one} is {'not ' * no}{'in ' * self._is_set(others[0])}{other}"

    def _answer_sentence(self, answer: Answer) -> str:
        clauses = [f"{self._named(one.says)} if {self._when(one)}" for one in answer.guards]
        pool = answer.among or answer.votes
        said = " that is also ".join(map(self._one_of, pool)) or "nothing"
        if _is_vote(answer):
            among = f" of {listed(map(self._named, answer.among))}" if answer.among else ""
            said = f"a node{among} with most votes from {listed(map(self._named, answer.votes))}"
        if answer.but:
            said += f", but never {listed(map(self._one_of, answer.but), 'or')}"
        last = (f"{self._named(word)} if there is none" for word in answer.otherwise)
        return f"After {tokens_of(answer.role)}, say {', or else '.join([*clauses, said, *last])}."

    def notes(self) -> tuple[list[str], list[str]]:
        """What a reader should know before the rules, and after them."""
        program, places = self.program, dict[Role, dict[Role, set]]()
        for copy in program.moving:
            places.setdefault(copy.role, {}).setdefault(copy.of, set()).update(copy.heads)
        merging = {head for copy in program.moving if copy.of.is_listed for head in copy.heads}
        before = [f"Each edge is merged into one token ({heads_of(merging)})."] if merging else []
        for name in self.program.given:
            if name.startswith("recalled_"):
                _, side, node = name.split("_", 2)
                held = f"the nodes {side} {self._named(node)} in the world"
                before.append(f"`{name}` holds {held}, which are recalled and need not be listed.")
            elif name in _GIVEN_SETS:
                before.append(f"`{name}` holds {_GIVEN_SETS[name]}.")
        if any(reads_scratchpad(program, rule.unit) for rule in program.rules):
            number = 1 + [rule.fills_scratchpad for rule in program.rules].index(True)
            before.append(f"Later heads read the edges of rule {number} at the scratchpad's nodes.")
        copied = [
            f"{'an earlier node' if of.segment != 'query' else tokens_of(of)} to {tokens_of(at)} "
            f"({heads_of(heads)})"
            for at, sources in places.items()
            for of, heads in sources.items()
            if not of.is_listed
        ]
        after = [f"Other heads only copy: {'; '.join(copied)}."] * bool(copied)
        answered = [rule.unit for rule in program.without_unused().rules]
        if unused := [str(n) for n, one in enumerate(program.rules, 1) if one.unit not in answered]:
            after.append(f"The transplant also needs rule {listed(unused)}, which no answer uses.")
        if (layers := program.needs_mlps) is not None:
            which = listed([str(layer + 1) for layer in layers] or [""])
            needs = f"The answer needs the MLP of layer{'s' * bool(layers[1:])} {which}."
            after.append(needs if layers else "The answer needs no single MLP.")
        return before, after

    def entries(self) -> list[Entry]:
        rules = [
            Entry(self.sentence(rule), "\n".join(self._rule_code(rule)), heads_of(rule.heads))
            for rule in self.program.rules
        ]
        answers = self.program.answers
        said = [
            Entry(self._answer_sentence(a), "\n".join(self._answer_code(a)), "") for a in answers
        ]
        return rules + said

    def function(self) -> str:
        def comment(text: str) -> list[str]:
            return textwrap.wrap(text, _WIDTH, initial_indent="# ", subsequent_indent="# ")

        before, after = ([row for one in some for row in comment(one)] for some in self.notes())
        blocks = [before]
        for number, (sentence, code, heads) in enumerate(self.entries(), start=1):
            said = f"{number}. {heads.capitalize()}: {sentence}" if heads else sentence
            blocks.append([*comment(said), code])
        body = "\n\n".join("\n".join(rows) for rows in [*blocks, ["return set()"], after] if rows)
        opening = f"def {FUNCTION}({', '.join(['edges', *self.program.given, 'at'])}):"
        return f"{opening}\n{textwrap.indent(body, _INDENT)}"

    def text(self) -> str:
        """All that it takes to run the rules."""
        voting = [inspect.getsource(most_votes).strip()] * any(map(_is_vote, self.program.answers))
        return "\n\n\n".join([self.function(), *voting])


def _is_vote(answer: Answer) -> bool:
    return len(answer.votes) + bool(answer.among) > 1
