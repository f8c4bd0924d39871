"""A sentence for each rule and each answer. It is written from that and from nothing else."""

from graphmech.rules.language import (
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
    is_keyword,
)
from graphmech.tasks import Role
from graphmech.theories.standalone import names_a_set
from graphmech.theories.steps import BEGUN, CURRENT, NOTED
from graphmech.words import listed

NOT_CONFIRMED = "Not confirmed:"
_GIVEN = {
    "written": "`written` holds the nodes of the answer so far.",
    "scratchpad": "`scratchpad` holds the nodes of the scratchpad so far.",
    NOTED: "`noted` is the latest node of the scratchpad.",
    BEGUN: "`begun` holds the prompt's nodes whose name starts with what has been written of it.",
}
_VERBS = {SOURCE: "leave", TARGET: "end at", EITHER: "touch"}
_PLURALS = {SOURCE: "the sources", TARGET: "the targets", EITHER: "both ends"}


def _shown(word: str) -> str:
    """Returns a keyword, in quotes if it would pass for punctuation."""
    return word if any(map(str.isalnum, word)) else f'"{word}"'


def tokens_of(role: Role) -> str:
    """Returns a phrase such as `each node of the answer`, or `the id of the goal`."""
    if role.is_keyword:
        return _shown(role.name)
    if role.kind == "thought":
        return f"thought {role.place}"
    whole = f"each edge's {role.name}" if role.is_listed else f"the {role.name}"
    if role.name in ("answer", "scratchpad"):
        whole = f"node {role.place} of a step" if role.place else f"each node of {whole}"
    return f"the {role.part} of {whole}" if role.part else whole


class Wording:
    def __init__(self, program: Rules) -> None:
        self.program = program
        self._made = {keep.name for rule in program.rules for keep in rule.keeps} | {FRONTIER}

    def is_set(self, name: str) -> bool:
        return name in self._made or names_a_set(name)

    def notes(self) -> list[str]:
        """Returns what a reader must know of the given names."""
        notes = []
        for name in self.program.given:
            if name.startswith("recalled_"):
                _, side, node = name.split("_", 2)
                held = f"the nodes {side} {self._named(node)} in the world"
                notes.append(f"`{name}` holds {held}, which are recalled and need not be listed.")
            elif name in _GIVEN:
                notes.append(_GIVEN[name])
        return notes

    def sentence(self, rule: Rule) -> str:
        claim = self._claim(rule)
        return claim if rule.confirmed else f"{NOT_CONFIRMED} {claim}"

    def _claim(self, rule: Rule) -> str:
        if rule.fetches:
            return "Each node of the scratchpad fetches the edges that end at it, for later heads."
        edges = self._edges(rule)
        names = listed(f"`{keep.name}`" for keep in rule.keeps)
        ends = listed(_PLURALS.get(keep.end, f"the `{keep.end}`") for keep in rule.keeps)
        holds = f"{names} {'holds' if len(rule.keeps) == 1 else 'hold'} {ends}"
        if rule.walks_from:
            result = f"{names} holds all that it has held."
            if rule.stops:
                result = (
                    f"It stops at the current node, and {names} holds the other ends of the edges "
                    "that led there."
                )
            mover = "each thought" if rule.thinks else "each of these heads"
            return (
                f"`{FRONTIER}` starts as {self._named(rule.walks_from)}, and {mover} in "
                f"turn moves it to {ends} of {edges}, less the nodes that it has held before. "
                f"{result}"
            )
        where = "For each edge, " if rule.is_join else ""
        if rule.role.segment in ("query", "thoughts"):
            where = f"At {tokens_of(rule.role)}, "
        return f"{where}{holds} of {edges}."

    def _edges(self, rule: Rule) -> str:
        edges = "edges listed before it" if rule.is_join else "edges"
        if rule.reads_notes:
            edges = "fetched edges"
        conditions = [self._that(part, rule) for part in rule.filters if not part.is_preference]
        edges = f"the {edges} that {' and '.join(conditions)}" if conditions else f"all {edges}"
        preferences = [self._that(part, rule) for part in rule.filters if part.is_preference]
        for number, clause in enumerate(preferences):
            edges += f", {'and then' if number else 'narrowed'} to those that {clause} if any do"
        return edges

    def _that(self, part: Filter, rule: Rule) -> str:
        clauses = [self._clause(match, rule) for match in part.matches]
        if len(clauses) == 1:
            return clauses[0]
        return (
            f"both {' and '.join(clauses)}" if part.needs_all else f"either {' or '.join(clauses)}"
        )

    def _clause(self, match: Match, rule: Rule) -> str:
        nodes = self._one_of(match.nodes)
        if rule.is_join:
            own_ends = {SOURCE: "its source", TARGET: "its target", EITHER: "one of its ends"}
            nodes = own_ends.get(match.nodes, f"a node of its `{match.nodes}`")
        verb = _VERBS.get(match.end)
        does = f"{verb} {nodes}" if verb else f"have {nodes} in their `{match.end}`"
        return f"do not {does}" if match.negated else does

    def answer_sentence(self, answer: Answer) -> str:
        clauses = [f"{self._one_of(guard.says)} if {self._when(guard)}" for guard in answer.guards]
        said = " that is also ".join(map(self._one_of, answer.among or answer.votes)) or "nothing"
        if answer.is_vote:
            among = f" of {listed(map(self._named, answer.among))}" if answer.among else ""
            said = f"a node{among} with most votes from {listed(map(self._named, answer.votes))}"
        if answer.but:
            said += f", but never {listed(map(self._one_of, answer.but), 'or')}"
        last = [f"{self._named(word)} if there is none" for word in answer.otherwise]
        sentence = (
            f"After {tokens_of(answer.role)}, say {', or else '.join([*clauses, said, *last])}."
        )
        if answer.is_vote and len(answer.votes) > 1:
            return f"{sentence} A set of one node has two votes."
        return sentence

    def _when(self, guard: Guard) -> str:
        first, *others = sorted(guard.sets, key=self.is_set)
        subject = self._named(first)
        if not others:
            return f"{subject} is {'empty' if guard.negated else 'not empty'}"
        other = self._named(others[0])
        if self.is_set(first):
            return f"{subject} and {other} share {'no' if guard.negated else 'a'} node"
        verb = "is not" if guard.negated else "is"
        return (
            f"{subject} {verb} in {other}"
            if self.is_set(others[0])
            else f"{subject} {verb} {other}"
        )

    def _named(self, name: str) -> str:
        if is_keyword(name):
            return _shown(name[1:-1])
        if self.is_set(name) or "_" in name:
            return f"`{name}`"
        return f"the {name} node" if name in (CURRENT, "previous", NOTED) else f"the {name}"

    def _one_of(self, name: str) -> str:
        return f"a node of {self._named(name)}" if self.is_set(name) else self._named(name)
