"""Rules as the Python of a theory. This text is what a job tests, and what a user edits."""

import inspect
import textwrap
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from graphmech.rules.language import (
    EITHER,
    FRONTIER,
    OPPOSITE,
    SOURCE,
    TARGET,
    Answer,
    Filter,
    Guard,
    Match,
    Rule,
    Rules,
    is_keyword,
    needed,
)
from graphmech.rules.wording import Wording
from graphmech.theories.heads import heads_of
from graphmech.theories.standalone import most_votes, name_of_role
from graphmech.theories.steps import CURRENT, THOUGHTS
from graphmech.theories.theory import FUNCTION

_WIDTH, _INDENT = 100, " " * 4


class Entry(NamedTuple):
    """One rule or one answer, as pages list it."""

    sentence: str
    code: str
    heads: str
    """Such as `heads 3.1, 3.2`. It is empty for an answer."""


class _Operand(NamedTuple):
    text: str
    is_set: bool


class Printer:
    def __init__(self, program: Rules) -> None:
        self.program, self.words = program, Wording(program)

    def text(self) -> str:
        """Returns all that it takes to run the rules."""
        if any(answer.is_vote for answer in self.program.answers):
            return f"{self.function()}\n\n\n{inspect.getsource(most_votes).strip()}"
        return self.function()

    def function(self) -> str:
        """Each role's answer is one branch, which holds the rules that it needs."""
        paragraphs = ["\n".join(comment(note, 1) for note in self.words.notes())]
        for answer in self.program.answers:
            branch = "\n\n".join(self._branch(answer))
            paragraphs.append(
                f"if at == {_quoted(name_of_role(answer.role))}:\n{_indented(branch)}"
            )
        body = "\n\n".join(filter(None, [*paragraphs, "return set()"]))
        return f"def {FUNCTION}({', '.join(self.arguments)}):\n{_indented(body)}"

    @property
    def arguments(self) -> list[str]:
        given = set(self.program.given)
        if any(rule.fetches for rule in self.program.rules):
            given.add("scratchpad")
        if any(rule.thinks for rule in self.program.rules):
            given.add(THOUGHTS)
        return ["edges", *sorted(given), "at", "look"]

    def entries(self) -> list[Entry]:
        """Returns each rule, and then each answer with its guards."""
        entries = [
            Entry(self.words.sentence(rule), self._rule(rule, None), heads_of(rule.heads))
            for rule in self.program.rules
        ]
        for answer in self.program.answers:
            rows = [*map(self._guard, answer.guards), self._last_return(answer)]
            entries.append(Entry(self.words.answer_sentence(answer), "\n".join(rows), ""))
        return entries

    def _branch(self, answer: Answer) -> Iterator[str]:
        numbers = {rule.unit: number for number, rule in enumerate(self.program.rules)}
        for part in (*self.program.in_order(answer), *self._unused_rules(answer)):
            if isinstance(part, Guard):
                yield self._guard(part)
                continue
            rule = self.program.rules[numbers[part.unit]]
            title = f"{numbers[part.unit] + 1}. {heads_of(rule.heads).capitalize()}"
            above = comment(f"{title}: {self.words.sentence(rule)}", 2)
            yield f"{above}\n{self._rule(rule, answer)}"
        yield self._last_return(answer)

    def _unused_rules(self, answer: Answer) -> list[Rule]:
        """Returns the rules of this branch that no answer uses, though the model needs their heads.

        Such a rule stands in the branch of its role or, if that is a token of the query, in the last.
        """
        branches = [other.role for other in self.program.answers]
        used_by_an_answer = {rule.unit for rule in self.program.without_unused().rules}
        names = []
        for rule in self.program.rules:
            branch = rule.role if rule.role in branches else branches[-1]
            if branch == answer.role and rule.unit not in used_by_an_answer:
                names += [keep.name for keep in rule.keeps]
        printed = {rule.unit for rule in needed(self.program.rules, answer.used)}
        return [rule for rule in needed(self.program.rules, names) if rule.unit not in printed]

    def _rule(self, rule: Rule, within: Answer | None) -> str:
        if rule.is_join:
            return "\n".join(self._join(rule))
        if rule.fetches:
            return "\n".join(self._fetch(rule))
        is_elsewhere = (
            rule.role != within.role if within else rule.role.segment in ("query", "thoughts")
        )
        at = f", at={_quoted(rule.role.typed)}" if is_elsewhere else ""
        edges = "fetched" if rule.reads_notes else "edges"
        conditions = self._test([part for part in rule.filters if not part.is_preference])
        kept = f"[(u, v) for u, v in {edges} if {conditions}]" if conditions else edges
        rows = [f"kept = {kept}"] if rule.filters else []
        for part in (part for part in rule.filters if part.is_preference):
            rows.append(f"kept = [(u, v) for u, v in kept if {self._test([part])}] or kept")
        if rule.walks_from:
            return "\n".join(self._walk(rule, rows, at))
        look = f"look({_heads(rule)}, {'kept' if rows else edges}{at})"
        if len(rule.keeps) != 1:
            rows.append(f"kept = {look}")
            look = "kept"
        return "\n".join(rows + [f"{k.name} = {self._gathered(k.end, look)}" for k in rule.keeps])

    def _walk(self, rule: Rule, keeping: list[str], at: str) -> Iterator[str]:
        assert rule.walks_from
        [keep] = rule.keeps
        loop, look = _loop_and_look(rule, at)
        so_far = "walked" if rule.stops else keep.name
        yield f"{so_far} = {FRONTIER} = {self._set(rule.walks_from)}"
        yield loop
        yield from map(_indented, keeping)
        if rule.stops:
            arrives = _meet(_end(keep.end), self._operand(CURRENT), negated=False)
            far_ends = self._gathered(OPPOSITE[keep.end], "kept", test=arrives)
            yield _indented(f"kept = {look}")
            yield _indented(f"{keep.name} = {far_ends}")
            yield _indented(f"if {keep.name}:")
            yield _indented(_indented("break"))
            look = "kept"
        yield _indented(f"{FRONTIER} = {self._gathered(keep.end, look)} - {so_far}")
        yield _indented(f"{so_far} = {so_far} | {FRONTIER}")

    def _fetch(self, rule: Rule) -> Iterator[str]:
        look = f'look({_heads(rule)}, kept, at="scratchpad", node=note)'
        yield "fetched = []"
        yield "for note in scratchpad:"
        yield _indented("kept = [(u, v) for u, v in edges if v == note]")
        yield _indented(f"fetched += {look}")

    def _join(self, rule: Rule) -> Iterator[str]:
        """A look stands at a token outside the list, so a join has none."""
        meets = (_meet(_end(m.end, "x, y"), _end(m.nodes), negated=False) for m in rule.matches)
        test = " and ".join(meets)
        for keep in rule.keeps:
            found = self._gathered(keep.end, "edges[:n]", "x, y", test)
            yield f"{keep.name} = {{(u, v): {found} for n, (u, v) in enumerate(edges)}}"

    def _gathered(self, end: str, over: str, edge: str = "u, v", test: str = "") -> str:
        text, is_set = _end(end, edge)
        loop = f"for {edge} in {over}{test and ' if '}{test}"
        return f"{{node {loop} for node in {text}}}" if is_set else f"{{{text} {loop}}}"

    def _test(self, filters: Sequence[Filter]) -> str:
        def met(match: Match) -> str:
            return _meet(_end(match.end), self._operand(match.nodes), match.negated)

        tests = []
        for part in filters:
            test = (" and " if part.needs_all else " or ").join(map(met, part.matches))
            tests.append(f"({test})" if " or " in test and len(filters) > 1 else test)
        return " and ".join(tests)

    def _guard(self, guard: Guard) -> str:
        if len(guard.sets) > 1:
            first, second = map(self._operand, guard.sets)
            test = _meet(first, second, guard.negated)
        else:
            test = f"{'not ' if guard.negated else ''}{self._set(guard.sets[0])}"
        return f"if {test}:\n{_INDENT}return {self._set(guard.says)}"

    def _last_return(self, answer: Answer) -> str:
        votes = list(map(self._set, answer.votes))
        said = " & ".join(map(self._set, answer.among)) or " | ".join(votes) or "set()"
        if answer.but:
            said = " - ".join([f"({said})" if " " in said else said, *map(self._set, answer.but)])
        if answer.is_vote:
            arguments = [*votes, f"among={said}"] if answer.among or answer.but else votes
            said = f"most_votes({', '.join(arguments)})"
        return f"return {' or '.join([said, *map(self._set, answer.otherwise)])}"

    def _operand(self, name: str) -> _Operand:
        text = _quoted(name[1:-1]) if is_keyword(name) else name
        return _Operand(text, self.words.is_set(name))

    def _set(self, name: str) -> str:
        text, is_set = self._operand(name)
        return text if is_set else f"{{{text}}}"


def _loop_and_look(walk: Rule, at: str) -> tuple[str, str]:
    """Returns the line that opens a walk's loop, and the call of `look` within it."""
    if walk.thinks:
        return (
            f"for thought in range(1, {THOUGHTS} + 1):",
            f"look({_heads(walk)}, kept, thought=thought)",
        )
    layers = [head.layer + 1 for head in walk.heads]
    strides = {later - earlier for earlier, later in pairwise(layers)}
    loops = f"range({layers[0]}, {layers[-1] + 1})" if strides == {1} else str(layers)
    return f"for layer in {loops}:", f'look(f"{{layer}}.{walk.heads[0].head + 1}", kept{at})'


def _end(end: str, edge: str = "u, v") -> _Operand:
    """Returns one end of an edge. What a join has found for each edge counts as one more end."""
    source, target = edge.split(", ")
    if end in (SOURCE, TARGET):
        return _Operand(source if end == SOURCE else target, False)
    return _Operand(f"{{{edge}}}" if end == EITHER else f"{end}[{edge}]", True)


def _meet(first: _Operand, second: _Operand, negated: bool) -> str:
    """Returns the test of whether two nodes or sets have a node in common."""
    left, right = sorted((first, second), key=lambda operand: operand.is_set)
    if left.is_set:
        return f"{'not ' if negated else ''}{left.text} & {right.text}"
    if right.is_set:
        return f"{left.text} {'not in' if negated else 'in'} {right.text}"
    return f"{left.text} {'!=' if negated else '=='} {right.text}"


def _heads(rule: Rule) -> str:
    return _quoted(" ".join(map(str, rule.heads)))


def _quoted(text: str) -> str:
    """Returns a string's literal, in double quotes where it holds no quote itself."""
    literal = repr(text)
    return literal if "'" in text or '"' in text else f'"{literal[1:-1]}"'


def _indented(text: str) -> str:
    return "\n".join(row and _INDENT + row for row in text.split("\n"))


def comment(text: str, depth: int) -> str:
    """Whatever is not printable becomes a space, so that no text can end the comment."""
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    width = _WIDTH - depth * len(_INDENT)
    return textwrap.fill(printable, width, initial_indent="# ", subsequent_indent="# ")
