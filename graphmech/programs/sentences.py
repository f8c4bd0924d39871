"""One plain sentence for each line and each output. It gives the gist, and the formula the rest."""

from collections.abc import Iterable
from dataclasses import replace

from graphmech.programs.language import TOKEN, Code, Line, Output, Term, Variable
from graphmech.programs.meaning import CURRENT, Constraint, Meanings
from graphmech.tasks import Role, Task


def with_sentences(code: Code, task: Task) -> Code:
    words = _Words(code, task)
    return Code(
        tuple(replace(line, sentence=words.of_line(line)) for line in code.lines),
        tuple(replace(output, sentence=words.of_output(output)) for output in code.outputs),
    )


def listed(items: Iterable[str], word: str = "and") -> str:
    """`a, b and c`, with each item once."""
    *others, last = dict.fromkeys(items)
    return f"{', '.join(others)} {word} {last}" if others else last


def shown(word: str) -> str:
    """A keyword, in quotes if it would pass for punctuation."""
    return word if any(map(str.isalnum, word)) else f'"{word}"'


def _tokens_of(role: Role) -> str:
    """`each edge's target`, or `the id of the goal`."""
    kind, part = role.name, role.part
    if role.is_keyword:
        return f"the word {shown(role.name)}"
    whole = f"each edge's {kind}" if role.is_listed else f"the {kind}"
    if kind == "answer":
        whole = f"node {role.place} of the answer" if role.place else "each node of the answer"
    return f"the {part} of {whole}" if part else whole


class _Words:
    def __init__(self, code: Code, task: Task) -> None:
        self.code, self.meanings, self.width = code, Meanings(code, task), len(task.layout.parts)

    def _nodes(self, variable: Variable) -> str:
        """What a variable holds: in words if that is one known node, and else by its name."""
        meaning = self.meanings[variable]
        if not meaning.is_one_node:
            return f"`{variable.name}`"
        if meaning.end:
            return f"its edge's {meaning.end}"
        return f"the {meaning.name}{' node' * (meaning.name in (CURRENT, 'previous'))}"

    def _one_of(self, variable: Variable) -> str:
        return "one of " * (not self.meanings[variable].is_one_node) + self._nodes(variable)

    def _with_parts(self, things: Iterable[tuple[str, Variable]]) -> str:
        """`the goal` if the variables hold all its parts, and else `the id of the goal`."""
        parts: dict[str, set[str]] = {}
        for thing, variable in things:
            parts.setdefault(thing, set()).add(self.code.lineage(variable)[-1].role.part)
        return listed(
            thing
            if len(held) == self.width or "`" in thing or "" in held
            else f"the {listed(sorted(held))} of {thing}"
            for thing, held in parts.items()
        )

    def _edges_that(self, line: Line, constraints: Iterable[Constraint], word: str) -> str:
        wanted: dict[str, list[str]] = {"leave": [], "end at": []}
        for place, _, match in constraints:
            nodes = self._one_of(Variable(line.role, match.mine))
            if place is None:
                wanted.setdefault(f"have as their `{match.its.name}`", []).append(nodes)
            else:
                joined = "" if place in (0, 1) else f"a node {'before' if place > 1 else 'after'} "
                wanted["end at" if place > 0 else "leave"].append(joined + nodes)
        clauses = (f"{verb} {listed(nodes, 'or')}" for verb, nodes in wanted.items() if nodes)
        return f"that {listed(clauses, word)}"

    def of_line(self, line: Line) -> str:
        constraints = self.meanings.constraints(line)
        sought = [constraint for constraint in constraints if constraint.match.weight > 0]
        looked_at = {one.match.its.role for one in sought or constraints}
        from_edges, doings = [of for _, of in line.gathers if of.role in looked_at], []
        if from_edges:
            looks = (
                f"looks for edges {self._edges_that(line, sought, 'and')}"
                if sought
                else f"looks at all edges but those {self._edges_that(line, constraints, 'or')}"
            )
            ends = ((self.meanings[of].end, of) for of in from_edges)
            kept = self._with_parts(
                (f"their {end}s" if end else f"their `{of.name}`", of) for end, of in ends
            )
            doings.append(f"{looks}, and keeps {kept}")
        if others := [gather for gather in line.gathers if gather.of not in from_edges]:
            noted = ((self._noted(line, Variable(line.role, name), of), of) for name, of in others)
            doings.append(f"notes {self._with_parts(noted)}")
        subject = "the answer" if line.role == "answer" else _tokens_of(line.role)
        return f"{subject[0].upper()}{subject[1:]} {'; it also '.join(doings)}."

    def _noted(self, line: Line, made: Variable, of: Variable) -> str:
        meaning, held = self.meanings[made], self.meanings[of]
        if meaning.is_attention:
            return f"how much it looks at {_tokens_of(of.role)}"
        if match := self.meanings.proviso(line, of):
            its = "it" if self._nodes(match.its) == self._nodes(of) else self._nodes(match.its)
            return f"{self._nodes(of)} if {its} is {self._one_of(Variable(line.role, match.mine))}"
        if meaning.is_one_node or meaning == held:
            return self._nodes(made if meaning.is_one_node else of)
        if of.role.is_listed:
            where = (
                "the edge listed before"
                if meaning.name.startswith("previous")
                else "every listed edge"
            )
            return f"the {held.end or f'`{of.name}`'} of {where}"
        return (
            "the nodes written so far" if of.name == TOKEN else f"the `{of.name}` of earlier nodes"
        )

    def of_output(self, output: Output) -> str:
        clauses = []
        for word in dict.fromkeys(term.word for term in output.terms if term.word):
            terms = [term for term in output.terms if term.word == word]
            reasons = [
                self._reason(output.role, term)
                for term in terms
                if term.variables and term.weight > 0
            ]
            doubts = [
                self._reason(output.role, term)
                for term in terms
                if term.variables and term.weight < 0
            ]
            if reasons or doubts:
                clauses.append(
                    f"{shown(word)} {'if' if reasons else 'unless'} {listed(reasons or doubts, 'or')}"
                )
            elif terms[0].weight > 0:
                clauses.append(shown(word))
        clauses.sort(
            key=lambda clause: " " not in clause
        )  # a word with no condition is the fallback
        nodes = [term for term in output.terms if term.word is None and term.variables]
        favoured = dict.fromkeys(
            self._favoured(output.role, node) for node in nodes if node.weight > 0
        )
        avoided = [self._favoured(output.role, node) for node in nodes if node.weight < 0]
        if favoured:
            is_plain = len(favoured) == 1 and "`" not in listed(favoured)
            but = [one for one in avoided if one not in favoured]
            choice = (
                "" if is_plain else f"the {'node' if self.width == 1 else 'token'} best backed by "
            )
            clauses.append(
                f"{choice}{listed(favoured)}{f', avoiding {listed(but)}' if but else ''}"
            )
        return f"After {_tokens_of(output.role)}, say {', or else '.join(clauses) or 'any node'}."

    def _reason(self, role: Role, term: Term) -> str:
        variables = [Variable(role, name) for name in term.variables]
        if len(variables) == 1:
            is_attention = self.meanings[variables[0]].is_attention
            return f"`{variables[0].name}` {'is high' if is_attention else 'holds a node'}"
        one, other = sorted(variables, key=lambda variable: not self.meanings[variable].is_one_node)
        if not self.meanings[one].is_one_node:
            return f"`{one.name}` and `{other.name}` share a node"
        return f"{self._nodes(one)} is {self._one_of(other)}"

    def _favoured(self, role: Role, term: Term) -> str:
        variables = [Variable(role, name) for name in term.variables]
        names = [self._with_parts([(self._nodes(variable), variable)]) for variable in variables]
        if term.recalls:
            return f"the remembered {term.kind} of {names[0]}"
        return f"what {names[0]} and {names[1]} share" if len(set(names)) > 1 else names[0]
