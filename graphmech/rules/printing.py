"""Prints rules as the Python of a theory. This text is what a job tests, and what a user edits.

A program of one rule and one answer becomes:

    def what_next(edges, current, goal, at, look):
        # The current node, `current`, is the last node of the answer so far. ...

        if at == "answer":
            if current == goal:
                return {"<END>"}

            # 1. Head 2.1: `successors` holds the targets of the edges that leave the current node.
            kept = [(u, v) for u, v in edges if u == current]
            successors = {v for u, v in look("2.1", kept)}

            return successors

        return set()

The methods and functions below return source code, as a string or as a list of lines.
"""

import inspect
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from graphmech.rules.language import (
    ALL_NOTES,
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
    precedes_the_answer,
    rules_needed_for,
)
from graphmech.rules.wording import VOTING, Wording, loops_of
from graphmech.theories.heads import heads_of
from graphmech.theories.standalone import most_votes, name_of_role
from graphmech.theories.steps import CURRENT, THOUGHTS
from graphmech.theories.theory import FUNCTION_NAME

LINE_WIDTH = 100
_INDENT = " " * 4


class Entry(NamedTuple):
    """One rule or one answer, as the report and the explorer list it."""

    sentence: str
    code: str
    heads: str
    """Such as `heads 3.1, 3.2`. It is empty for an answer."""


class _Operand(NamedTuple):
    """An expression that gives either one node or a set of them."""

    code: str
    is_set: bool


class Printer:
    def __init__(self, program: Rules) -> None:
        self._program = program
        self.words = Wording(program)

    def text(self) -> str:
        """Returns all that it takes to run the rules: the function, and `most_votes` if it calls that."""
        if any(answer.is_vote for answer in self._program.answers):
            return f"{self.function()}\n\n\n{inspect.getsource(most_votes).strip()}"
        return self.function()

    def function(self) -> str:
        """Returns the theory's function. It has one branch for each answer, with the rules that it needs."""
        paragraphs = []
        if explanations := self.words.notes():
            paragraphs.append(comment(" ".join(explanations), depth=1))
        for answer in self._program.answers:
            role = _string_literal(name_of_role(answer.role))
            paragraphs.append(f"if at == {role}:\n{_indent(self._branch(answer))}")
        paragraphs.append("return set()")
        body = "\n\n".join(paragraphs)
        return f"def {FUNCTION_NAME}({', '.join(self._parameters())}):\n{_indent(body)}"

    def entries(self) -> list[Entry]:
        """Returns each rule, and then each answer with its guards."""
        entries = []
        for rule in self._program.rules:
            code = self._rule(rule, is_at_earlier_token=precedes_the_answer(rule.role))
            entries.append(Entry(self.words.sentence(rule), code, heads_of(rule.heads)))
        for answer in self._program.answers:
            code = "\n".join([*map(self._guard, answer.guards), self._final_return(answer)])
            entries.append(Entry(self.words.answer_sentence(answer), code, heads=""))
        return entries

    def _parameters(self) -> list[str]:
        given = set(self._program.given_names)
        if any(rule.fetches for rule in self._program.rules):
            given.add(ALL_NOTES)
        if any(rule.thinks for rule in self._program.rules):
            given.add(THOUGHTS)
        return ["edges", *sorted(given), "at", "look"]

    def _branch(self, answer: Answer) -> str:
        """Returns the code that runs after the tokens of one answer's role."""
        index_of = {rule.head_group: index for index, rule in enumerate(self._program.rules)}
        paragraphs = []
        for statement in (*self._program.execution_order(answer), *self._unused_rules(answer)):
            if isinstance(statement, Guard):
                paragraphs.append(self._guard(statement))
                continue
            # The statement makes only the sets that this branch needs, but the whole rule is printed.
            index = index_of[statement.head_group]
            rule = self._program.rules[index]
            title = f"{index + 1}. {heads_of(rule.heads).capitalize()}"
            explanation = comment(f"{title}: {self.words.sentence(rule)}", depth=2)
            code = self._rule(rule, is_at_earlier_token=rule.role != answer.role)
            paragraphs.append(f"{explanation}\n{code}")
        final_return = self._final_return(answer)
        if answer.is_vote:
            final_return = f"{comment(VOTING, depth=2)}\n{final_return}"
        paragraphs.append(final_return)
        return "\n\n".join(paragraphs)

    def _unused_rules(self, answer: Answer) -> list[Rule]:
        """Returns the rules of this branch that no answer uses, though the model needs their heads.

        Such a rule stands in the branch of its role or, if that role has no branch, in the last.
        """
        rules = self._program.rules
        branch_roles = [other.role for other in self._program.answers]
        used_by_any_answer = {rule.head_group for rule in self._program.without_unused().rules}
        unused_names = []
        for rule in rules:
            branch_role = rule.role if rule.role in branch_roles else branch_roles[-1]
            if branch_role == answer.role and rule.head_group not in used_by_any_answer:
                unused_names += rule.made_names

        # An unused rule can run only after the rules whose sets it reads. Those come with it, unless
        # this branch has already printed them for its answer.
        with_dependencies = rules_needed_for(rules, unused_names)
        already_printed = {rule.head_group for rule in rules_needed_for(rules, answer.used_names)}
        return [rule for rule in with_dependencies if rule.head_group not in already_printed]

    # Rules

    def _rule(self, rule: Rule, is_at_earlier_token: bool) -> str:
        """Returns a rule's code. If its heads run at an earlier token, `look` gets that role as `at=`."""
        at_argument = f", at={_string_literal(rule.role.typed)}" if is_at_earlier_token else ""
        if rule.is_join:
            lines = _join_lines(rule)
        elif rule.fetches:
            lines = _fetch_lines(rule)
        elif rule.walks_from:
            lines = self._walk_lines(rule, at_argument)
        else:
            lines = self._ordinary_rule_lines(rule, at_argument)
        return "\n".join(lines)

    def _ordinary_rule_lines(self, rule: Rule, at_argument: str) -> list[str]:
        """Returns lines that filter the edges, pass them through `look`, and make the rule's sets."""
        lines = self._filter_lines(rule)
        filtered = "kept" if rule.filters else _unfiltered_edges(rule)
        look_call = f"look({_heads_literal(rule)}, {filtered}{at_argument})"
        if len(rule.keeps) == 1:
            [keep] = rule.keeps
            return [*lines, f"{keep.name} = {_set_of_ends(keep.end, look_call)}"]
        lines.append(f"kept = {look_call}")  # one call must serve all the sets
        return lines + [f"{keep.name} = {_set_of_ends(keep.end, 'kept')}" for keep in rule.keeps]

    def _filter_lines(self, rule: Rule) -> list[str]:
        """Returns lines that set `kept` to the edges that pass a rule's filters, if it has any."""
        edges = _unfiltered_edges(rule)
        lines = []
        if rule.hard_filters:
            condition = self._condition(rule.hard_filters)
            lines.append(f"kept = [(u, v) for u, v in {edges} if {condition}]")
        elif rule.preferences:
            lines.append(f"kept = {edges}")
        for preference in rule.preferences:
            condition = self._condition([preference])
            lines.append(f"kept = [(u, v) for u, v in kept if {condition}] or kept")
        return lines

    def _walk_lines(self, walk: Rule, at_argument: str) -> list[str]:
        """Returns the lines of a breadth-first search, which moves by one edge in each loop.

        A backward search from the goal becomes:

            reached = frontier = {goal}
            for loop in range(1, 5):
                kept = [(u, v) for u, v in edges if v in frontier]
                frontier = {u for u, v in look(f"{loop + 1}.1", kept)} - reached
                reached = reached | frontier
        """
        assert walk.walks_from
        [keep] = walk.keeps
        loop_header, look_call = _loop_header_and_look_call(walk, at_argument)
        body = self._filter_lines(walk)
        if walk.stops:
            # The rule's own set is then the far ends of the edges that reach the current node.
            visited = "walked"
            arrives = _overlap_test(_edge_end(keep.end), self._operand(CURRENT))
            far_ends = _set_of_ends(OPPOSITE[keep.end], "kept", condition=arrives)
            body += [
                f"kept = {look_call}",
                f"{keep.name} = {far_ends}",
                f"if {keep.name}:",
                f"{_INDENT}break",
            ]
            new_nodes = _set_of_ends(keep.end, "kept")
        else:
            visited = keep.name
            new_nodes = _set_of_ends(keep.end, look_call)
        body += [f"{FRONTIER} = {new_nodes} - {visited}", f"{visited} = {visited} | {FRONTIER}"]
        first_line = f"{visited} = {FRONTIER} = {self._as_set(walk.walks_from)}"
        return [first_line, loop_header, *map(_indent, body)]

    def _condition(self, filters: Sequence[Filter]) -> str:
        """Returns the test of whether the edge `(u, v)` passes all of these filters."""
        tests = []
        for filter_ in filters:
            operator = " and " if filter_.needs_all else " or "
            test = operator.join(map(self._match_test, filter_.matches))
            needs_brackets = " or " in test and len(filters) > 1
            tests.append(f"({test})" if needs_brackets else test)
        return " and ".join(tests)

    def _match_test(self, match: Match) -> str:
        return _overlap_test(_edge_end(match.end), self._operand(match.nodes), match.negated)

    # Answers

    def _guard(self, guard: Guard) -> str:
        if len(guard.sets) > 1:
            first, second = map(self._operand, guard.sets)
            test = _overlap_test(first, second, guard.negated)
        else:
            nodes = self._as_set(guard.sets[0])
            test = f"not {nodes}" if guard.negated else nodes
        return f"if {test}:\n{_INDENT}return {self._as_set(guard.says)}"

    def _final_return(self, answer: Answer) -> str:
        """Returns a line such as `return most_votes(via, among=successors - written) or {"<END>"}`."""
        result = self._candidates(answer)
        if answer.is_vote:
            arguments = [self._as_set(name) for name in answer.votes]
            if answer.among or answer.but:
                arguments.append(f"among={result}")
            result = f"most_votes({', '.join(arguments)})"
        for keyword in answer.otherwise:
            result += f" or {self._as_set(keyword)}"
        return f"return {result}"

    def _candidates(self, answer: Answer) -> str:
        if answer.among:
            candidates = " & ".join(map(self._as_set, answer.among))
        elif answer.votes:
            candidates = " | ".join(map(self._as_set, answer.votes))
        else:
            candidates = "set()"
        if not answer.but:
            return candidates
        if " " in candidates:  # `-` binds more tightly than `&` and `|`
            candidates = f"({candidates})"
        return " - ".join([candidates, *map(self._as_set, answer.but)])

    # Names

    def _operand(self, name: str) -> _Operand:
        code = _string_literal(name[1:-1]) if is_keyword(name) else name
        return _Operand(code, self.words.is_set(name))

    def _as_set(self, name: str) -> str:
        """Returns `successors` for that set, and `{goal}` for that node."""
        operand = self._operand(name)
        return operand.code if operand.is_set else f"{{{operand.code}}}"


def _unfiltered_edges(rule: Rule) -> str:
    return "fetched" if rule.reads_notes else "edges"


def _fetch_lines(fetch: Rule) -> list[str]:
    """Returns lines that set `fetched` to the edges that end at any node of the scratchpad."""
    return [
        "fetched = []",
        "for note in scratchpad:",
        f"{_INDENT}kept = [(u, v) for u, v in edges if v == note]",
        f'{_INDENT}fetched += look({_heads_literal(fetch)}, kept, at="scratchpad", node=note)',
    ]


def _join_lines(join: Rule) -> list[str]:
    """Returns lines that make a dict with a set for each edge `(u, v)`, from the earlier edges `(x, y)`.

    Only old programs have joins. A join's match names an end of `(x, y)` and, in its `nodes`, an end
    of `(u, v)`. It does not call `look`, which cannot stand at a token within the list of edges.
    For example, the sources of the earlier edges that end where `(u, v)` starts are:

        name = {(u, v): {x for x, y in edges[:n] if y == u} for n, (u, v) in enumerate(edges)}
    """
    tests = []
    for match in join.matches:
        end_of_earlier_edge = _edge_end(match.end, edge="x, y")
        end_of_this_edge = _edge_end(match.nodes)
        tests.append(_overlap_test(end_of_earlier_edge, end_of_this_edge))
    lines = []
    for keep in join.keeps:
        nodes = _set_of_ends(keep.end, "edges[:n]", edge="x, y", condition=" and ".join(tests))
        lines.append(f"{keep.name} = {{(u, v): {nodes} for n, (u, v) in enumerate(edges)}}")
    return lines


def _loop_header_and_look_call(walk: Rule, at_argument: str) -> tuple[str, str]:
    """Returns the line that opens a walk's loop, and the call of `look` within it."""
    if walk.thinks:
        header = f"for thought in range(1, {THOUGHTS} + 1):"
        return header, f"look({_heads_literal(walk)}, kept, thought=thought)"
    # Printed layers and heads count from 1.
    layers = [head.layer + 1 for head in walk.heads]
    head_number = walk.heads[0].head + 1
    if loops := loops_of(walk):
        header = f"for loop in range({loops.start}, {loops.stop}):"
        layers_per_loop = layers[1] - layers[0]
        layer = _linear_in_loop(layers_per_loop, offset=layers[0] - layers_per_loop * loops.start)
    else:
        header = f"for layer in {layers}:"
        layer = "layer"
    return header, f'look(f"{{{layer}}}.{head_number}", kept{at_argument})'


def _linear_in_loop(factor: int, offset: int) -> str:
    """Returns an expression such as `loop + 1`, `2 * loop` or `3 * loop - 1`."""
    product = "loop" if factor == 1 else f"{factor} * loop"
    if offset == 0:
        return product
    return f"{product} {'+' if offset > 0 else '-'} {abs(offset)}"


def _set_of_ends(end: str, edges: str, edge: str = "u, v", condition: str = "") -> str:
    """Returns a comprehension for one end of some edges, such as `{v for u, v in kept}`."""
    loop = f"for {edge} in {edges}"
    if condition:
        loop += f" if {condition}"
    operand = _edge_end(end, edge)
    if operand.is_set:
        return f"{{node {loop} for node in {operand.code}}}"
    return f"{{{operand.code} {loop}}}"


def _edge_end(end: str, edge: str = "u, v") -> _Operand:
    """Returns the expression for one end of an edge, whose two variables are named in `edge`."""
    source, target = edge.split(", ")
    if end == SOURCE:
        return _Operand(source, is_set=False)
    if end == TARGET:
        return _Operand(target, is_set=False)
    if end == EITHER:
        return _Operand(f"{{{edge}}}", is_set=True)
    return _Operand(f"{end}[{edge}]", is_set=True)  # the set that a join has made for this edge


def _overlap_test(first: _Operand, second: _Operand, negated: bool = False) -> str:
    """Returns the test of whether two operands share a node: `u == goal`, `u in via` or `via & ends`."""
    if first.is_set and second.is_set:
        test = f"{first.code} & {second.code}"
        return f"not {test}" if negated else test
    if first.is_set or second.is_set:
        node, nodes = (second, first) if first.is_set else (first, second)
        return f"{node.code} {'not in' if negated else 'in'} {nodes.code}"
    return f"{first.code} {'!=' if negated else '=='} {second.code}"


def _heads_literal(rule: Rule) -> str:
    return _string_literal(" ".join(map(str, rule.heads)))


def _string_literal(text: str) -> str:
    """Returns a string's literal, in double quotes where it holds no quote itself."""
    literal = repr(text)
    return literal if "'" in text or '"' in text else f'"{literal[1:-1]}"'


def _indent(code: str) -> str:
    return "\n".join(_INDENT + line if line else "" for line in code.split("\n"))


def comment(text: str, depth: int) -> str:
    """Returns the text as a comment, wrapped so that it fits when it is indented by `depth` levels.

    Whatever is not printable becomes a space, so that no text can end the comment.
    """
    printable = "".join(letter if letter.isprintable() else " " for letter in text)
    width = LINE_WIDTH - depth * len(_INDENT)
    return textwrap.fill(printable, width, initial_indent="# ", subsequent_indent="# ")
