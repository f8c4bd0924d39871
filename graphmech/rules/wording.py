"""Writes an English sentence for each rule and each answer of a program.

A sentence is built from the fields of its rule or answer and from nothing else, so it cannot claim
more than the code does. For example:

    `successors` holds the targets of the edges that leave the current node.
"""

import re
from itertools import pairwise

from graphmech.rules.language import (
    ALL_NOTES,
    EITHER,
    FRONTIER,
    GOAL,
    RECALLED_PREFIX,
    SOURCE,
    START,
    TARGET,
    Answer,
    Filter,
    Guard,
    Match,
    Rule,
    Rules,
    is_keyword,
    precedes_the_answer,
)
from graphmech.tasks import Role
from graphmech.theories.standalone import names_a_set
from graphmech.theories.steps import BEGUN, CURRENT, NOTED
from graphmech.words import listed

VOTING = (
    "Each set gives one vote to each of its nodes, and a set of one node counts twice. All the "
    "candidates that tie for most votes are allowed, even if they have none."
)
"""What it takes to work `most_votes` by hand."""
_EDGE_SENTENCE = "The edge `u v` leaves its source `u`, and ends at its target `v`."
_FETCHED_SENTENCE = "The fetched edges are those that end at any node of the scratchpad so far."
_GIVEN_NAME_SENTENCES = {
    CURRENT: "The current node, `current`, is the last node of the answer so far.",
    "previous": "The previous node, `previous`, is the answer's last node but one, if it has two.",
    "written": "`written` holds the nodes of the answer so far.",
    ALL_NOTES: "`scratchpad` holds the nodes of the scratchpad so far.",
    NOTED: "`noted` is the last node of the scratchpad so far.",
    BEGUN: "`begun` holds the prompt's nodes whose name starts with what has been written of it.",
}
_VERB_OF_END = {SOURCE: "leave", TARGET: "end at", EITHER: "touch"}
_PLURAL_OF_END = {SOURCE: "the sources", TARGET: "the targets", EITHER: "both ends"}
_END_OF_SAME_EDGE = {SOURCE: "its source", TARGET: "its target", EITHER: "one of its ends"}


def loops_of(walk: Rule) -> range | None:
    """Returns the loops in which a walk's heads run, or None if their layers do not show that.

    Loops count from 1, as in `ModelSettings.loop_at`, and the first layer runs before them. A walk has
    the same head in each of some successive loops, so the gap between its layers is a loop's length.
    """
    gaps = {later.layer - earlier.layer for earlier, later in pairwise(walk.heads)}
    if len(gaps) != 1 or walk.heads[0].layer == 0:
        return None
    [layers_per_loop] = gaps
    first_loop = 1 + (walk.heads[0].layer - 1) // layers_per_loop
    return range(first_loop, first_loop + len(walk.heads))


class Wording:
    def __init__(self, program: Rules) -> None:
        self._program = program
        self._made_names = {*program.made_names, FRONTIER}

    def is_set(self, name: str) -> bool:
        """Tells whether a name stands for a set of nodes, and not for one node or a keyword."""
        return name in self._made_names or names_a_set(name)

    def notes(self) -> list[str]:
        """Returns the program's glossary: a sentence for each term that does not explain itself.

        These are footnotes for the reader, and have nothing to do with the notes of a scratchpad.
        """
        rules_and_answers: list[Rule | Answer] = [*self._program.rules, *self._program.answers]
        sentences = []
        for rule_or_answer in rules_and_answers:
            sentences += self.glossary_for(rule_or_answer)
        return list(dict.fromkeys(sentences))

    def glossary_for(self, rule_or_answer: Rule | Answer) -> list[str]:
        """Returns the sentences that define the terms of one rule or one answer."""
        sentences = []
        if isinstance(rule_or_answer, Rule):
            sentences.append(_EDGE_SENTENCE)
            if rule_or_answer.reads_notes:
                sentences.append(_FETCHED_SENTENCE)
        for name in self._program.given_names:
            if name in rule_or_answer.used_names and name not in (START, GOAL):
                sentences.append(self._meaning_of(name))
        return sentences

    def _meaning_of(self, given_name: str) -> str:
        if given_name in _GIVEN_NAME_SENTENCES:
            return _GIVEN_NAME_SENTENCES[given_name]
        if given_name.startswith(RECALLED_PREFIX):
            _, side, node = given_name.split("_", 2)  # such as `recalled_after_current`
            nodes = f"the nodes one edge {side} {self._noun(node)} in the world"
            return f"`{given_name}` holds {nodes}, which are recalled and need not be listed."
        if place := re.fullmatch(r"node_(\d+)", given_name):
            return (
                f"`{given_name}` is the last node that the answer has written as node {place[1]} "
                "of a step. Those count from 1 after each keyword."
            )
        return f"`{given_name}` is the node that the query gives in that role."

    # Rules

    def sentence(self, rule: Rule) -> str:
        """Returns what a rule does, with a warning in front if it failed a test."""
        if rule.fetches:
            claim = "Each node of the scratchpad fetches the edges that end at it, for later heads."
        elif rule.walks_from:
            claim = self._walk_claim(rule, origin=rule.walks_from)
        else:
            claim = self._ordinary_claim(rule)
        return claim if rule.confirmed else f"Not confirmed: {claim}"

    def _ordinary_claim(self, rule: Rule) -> str:
        names = listed(f"`{name}`" for name in rule.made_names)
        verb = "holds" if len(rule.keeps) == 1 else "hold"
        claim = f"{names} {verb} {self._kept_ends(rule)}."
        if precedes_the_answer(rule.role):
            return f"At {_role_phrase(rule.role)}, {claim}"
        if rule.is_join:
            return f"For each edge, {claim}"
        return claim

    def _walk_claim(self, walk: Rule, origin: str) -> str:
        [name] = walk.made_names
        if walk.thinks:
            mover = "each thought"
        elif loops := loops_of(walk):
            mover = f"each of loops {loops[0]} to {loops[-1]}"
        else:
            mover = "each of these heads"
        movement = (
            f"`{FRONTIER}` starts as {self._noun(origin)}, and {mover} in turn moves it to "
            f"{self._kept_ends(walk)}, less the nodes that it has held before."
        )
        if walk.stops:
            return (
                f"{movement} It stops at the current node, and `{name}` holds the other ends of "
                "the edges that led there."
            )
        return f"{movement} `{name}` holds all that it has held."

    def _kept_ends(self, rule: Rule) -> str:
        """Returns a phrase such as `the targets of the edges that leave the current node`."""
        ends = listed(_PLURAL_OF_END.get(keep.end, f"the `{keep.end}`") for keep in rule.keeps)
        return f"{ends} of {self._kept_edges(rule)}"

    def _kept_edges(self, rule: Rule) -> str:
        if rule.reads_notes:
            noun = "fetched edges"
        elif rule.is_join:
            noun = "edges listed before it"
        else:
            noun = "edges"
        clauses = [self._filter_clause(filter_, rule) for filter_ in rule.hard_filters]
        phrase = f"the {noun} that {' and '.join(clauses)}" if clauses else f"all {noun}"
        for index, preference in enumerate(rule.preferences):
            link = "narrowed" if index == 0 else "and then"
            phrase += f", {link} to those that {self._filter_clause(preference, rule)} if any do"
        return phrase

    def _filter_clause(self, filter_: Filter, rule: Rule) -> str:
        clauses = [self._match_clause(match, rule) for match in filter_.matches]
        if len(clauses) == 1:
            return clauses[0]
        if filter_.needs_all:
            return f"both {' and '.join(clauses)}"
        return f"either {' or '.join(clauses)}"

    def _match_clause(self, match: Match, rule: Rule) -> str:
        """Returns a clause such as `leave the current node`, or `do not end at the goal`."""
        if rule.is_join:
            node = _END_OF_SAME_EDGE.get(match.nodes, f"a node of its `{match.nodes}`")
        else:
            node = self._any_node_of(match.nodes)
        if match.end in _VERB_OF_END:
            clause = f"{_VERB_OF_END[match.end]} {node}"
        else:  # the end is a set that a join has made for each edge
            clause = f"have {node} in their `{match.end}`"
        return f"do not {clause}" if match.negated else clause

    # Answers

    def answer_sentence(self, answer: Answer) -> str:
        """Returns what an answer says, as `After ..., say ... if ..., or else ...`."""
        options = [
            f"{self._any_node_of(guard.says)} if {self._guard_clause(guard)}"
            for guard in answer.guards
        ]
        options.append(self._chosen_node(answer))
        options += [f"{self._noun(keyword)} if there is none" for keyword in answer.otherwise]
        sentence = f"After {_role_phrase(answer.role)}, say {', or else '.join(options)}."
        return f"{sentence} {VOTING}" if answer.is_vote else sentence

    def _chosen_node(self, answer: Answer) -> str:
        """Returns a phrase for what an answer says when no guard fires."""
        if answer.among:
            candidate = " that is also ".join(map(self._any_node_of, answer.among))
        elif answer.votes:
            candidate = listed(map(self._any_node_of, answer.votes), "or")
        else:
            candidate = "nothing"
        if answer.but:
            candidate += f", but never {listed(map(self._any_node_of, answer.but), 'or')}"
        if not answer.is_vote:
            return candidate
        voters = listed(map(self._noun, answer.votes))
        return f"the candidate with most votes from {voters}, where a candidate is {candidate}"

    def _guard_clause(self, guard: Guard) -> str:
        """Returns a clause such as `the current node is the goal`."""
        if len(guard.sets) == 1:
            return f"{self._noun(guard.sets[0])} is {'empty' if guard.negated else 'not empty'}"
        first, second = sorted(guard.sets, key=self.is_set)  # a single node comes before a set
        subject, other = self._noun(first), self._noun(second)
        if self.is_set(first):
            return f"{subject} and {other} share {'no' if guard.negated else 'a'} node"
        verb = "is not" if guard.negated else "is"
        if self.is_set(second):
            return f"{subject} {verb} in {other}"
        return f"{subject} {verb} {other}"

    # Names

    def _noun(self, name: str) -> str:
        """Returns a name in English: `the goal`, `the current node`, or a set's name in backticks."""
        if is_keyword(name):
            return _keyword_phrase(name[1:-1])
        if self.is_set(name) or "_" in name:
            return f"`{name}`"
        if name == NOTED:
            return "the scratchpad's last node"
        if name in (CURRENT, "previous"):
            return f"the {name} node"
        return f"the {name}"

    def _any_node_of(self, name: str) -> str:
        return f"a node of {self._noun(name)}" if self.is_set(name) else self._noun(name)


def _keyword_phrase(word: str) -> str:
    """Returns a keyword, in quotes if it would pass for punctuation."""
    return word if any(letter.isalnum() for letter in word) else f'"{word}"'


def _role_phrase(role: Role) -> str:
    """Returns a phrase for a role's tokens, such as `each node of the answer` or `the id of the goal`."""
    if role.is_keyword:
        return _keyword_phrase(role.name)
    if role.kind == "thought":
        return f"thought {role.place}"
    if role.name in ("answer", "scratchpad"):
        node = f"node {role.place} of a step" if role.place else f"each node of the {role.name}"
    elif role.is_listed:
        node = f"each edge's {role.name}"
    else:
        node = f"the {role.name}"
    return f"the {role.part} of {node}" if role.part else node
