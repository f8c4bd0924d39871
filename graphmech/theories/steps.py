"""The steps at which a theory is asked, and the arguments that it gets at each.

A step is one token of an answer. After `4 5 | 5 7 S 4 E 7 PATH 4`, a theory gets
`edges=[("4", "5"), ("5", "7")]`, `start="4"`, `goal="7"`, `current="4"` and `at="answer"`.
"""

import keyword
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count
from typing import Any

from graphmech.tasks import Choice, Example, Role, Task
from graphmech.tasks.roles import Token
from graphmech.theories.standalone import arguments_at_each_token

Edge = tuple[str, str]
"""The labels of a source and a target."""
CURRENT, NOTED, BEGUN, THOUGHTS = "current", "noted", "begun", "thoughts"
RESERVED = (
    *("edges", "at", "look", "kept", "u", "v", "x", "y", "n", "node", "note", "layer", "fetched"),
    *("set", "range", "enumerate", "sorted", "most_votes", "frontier", "walked", "either"),
    *(CURRENT, NOTED, BEGUN, "previous", "written", THOUGHTS, "thought"),
)
"""The names that printed programs use for themselves."""


def identifier(text: str, taken: Collection[str] = ()) -> str:
    """Returns a name that Python accepts: `left_node` for `left node`, or else `left_node_2`."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    if not stem[:1].isalpha() or keyword.iskeyword(stem):
        stem = f"the_{stem or 'symbol'}"
    if stem not in taken:
        return stem
    numbered = (f"{stem}_{number}" for number in count(2))
    return next(name for name in numbered if name not in taken)


def argument_name(task: Task, role: Role) -> str:
    """Returns what a theory calls the node that the latest token of this role names."""
    if role.name == "answer":
        return CURRENT if task.answers_are_paths else f"node_{role.place}"
    if role.name == "scratchpad":
        return NOTED
    return identifier(role.name, RESERVED)


class Names:
    """Translates between a task's tokens and the text in which a theory speaks of them."""

    def __init__(self, task: Task) -> None:
        self.task = task
        layout, words = task.layout, task.vocab.words
        self.keywords = {words[token]: token for token in layout.keyword_roles}
        self.labels = [self._label(node) for node in range(len(layout.names))]
        """The text of each node."""
        self.node_of = {label: node for node, label in enumerate(self.labels)}
        self.roles = {role.typed for role in layout.all_roles}

    def _label(self, node: int) -> str:
        """A label that is also a keyword keeps the quotes that it has in a prompt."""
        label = self.task.node_text(node)
        if label in self.keywords:
            return self.task.vocab.decode(self.task.layout.names[node])
        return label

    def token_of(self, said: str, part: int) -> int | None:
        """Returns the token that comes next if a theory says this node or keyword."""
        if said in self.node_of:
            return self.task.layout.names[self.node_of[said]][part]
        return self.keywords.get(said)

    def words_of(self, tokens: Collection[int]) -> set[str]:
        return {self.task.vocab.words[token] for token in tokens}

    @cached_property
    def arguments(self) -> list[str]:
        """The names of all the arguments that a theory of this task may take."""
        given = dict.fromkeys(name for name, _ in self._facts["given"].values())
        nodes = [name for name in given if name not in ("source", "target")]
        names = ["edges", *nodes, "written"]
        if CURRENT in nodes:
            names.append("previous")
        if NOTED in nodes:
            names.append("scratchpad")
        if len(self.task.layout.parts) > 1:
            names.append(BEGUN)
        if self.task.vocab.thought is not None:
            names.append(THOUGHTS)
        if self.task.has_world:
            names += [f"recalled_{side}_{name}" for name in nodes for side in ("after", "before")]
        return [*names, "at", "look"]

    def facts(self, recalls: bool) -> dict[str, Any]:
        """Returns what `standalone.py` must know of the task. The world is there only if it `recalls`."""
        return self._facts_with_world if recalls else self._facts

    @cached_property
    def _facts(self) -> dict[str, Any]:
        layout, words = self.task.layout, self.task.vocab.words
        given = {
            str(role): (argument_name(self.task, role), layout.parts.index(role.part))
            for role in sorted(layout.all_roles)
            if role.holds_nodes
        }
        spelled = (tuple(words[token] for token in name) for name in layout.names)
        return {"given": given, "labels": dict(zip(spelled, self.labels, strict=True)), "world": {}}

    @cached_property
    def _facts_with_world(self) -> dict[str, Any]:
        graph, labels = self.task.world.graph, self.labels
        world = {
            side: {labels[node]: [labels[other] for other in near[node]] for node in near}
            for side, near in (("after", graph.successors), ("before", graph.predecessors))
        }
        return self._facts | {"world": world}


@lru_cache(maxsize=4)
def names_of(task: Task) -> Names:
    return Names(task)


class Passage:
    """One prompt with an answer, as the model reads it in a single pass."""

    def __init__(self, task: Task, example: Example, recalls: bool) -> None:
        self.task, self.example, self.names = task, example, names_of(task)
        self.tokens: list[Token] = task.layout.tokens(example)
        words = [task.vocab.words[token] for token in example.tokens]
        roles = [token.role for token in self.tokens]
        first = len(example.prompt) - 1
        at_each_token = arguments_at_each_token(words, roles, self.names.facts(recalls), first)
        self.steps = [
            Step(self, position, arguments, part)
            for position, (arguments, part) in enumerate(at_each_token, first)
        ]
        """One after the prompt, and one after each token of the answer."""
        self.edges: list[Edge] = self.steps[0].arguments["edges"]

    @cached_property
    def places(self) -> dict[Edge, int]:
        """Where each edge is listed. An undirected edge is found both ways round."""
        places = {edge: place for place, edge in enumerate(self.edges)}
        if self.example.graph.directed:
            return places
        return {(v, u): place for (u, v), place in places.items()} | places

    @cached_property
    def forming(self) -> list[int]:
        """For each thought, the position at which it is formed: that of the token before its own."""
        return [at - 1 for at, token in enumerate(self.tokens) if token.role.kind == "thought"]

    @cached_property
    def positions(self) -> dict[tuple[str, str | None], list[int]]:
        """Where the tokens outside the edge list stand, by role, and by role and node."""
        positions = defaultdict[tuple[str, str | None], list[int]](list)
        for position, (role, edge, node) in enumerate(self.tokens):
            if edge is None:
                positions[role.typed, None].append(position)
                if node is not None:
                    positions[role.typed, self.names.labels[node]].append(position)
        return dict(positions)


@dataclass(eq=False)
class Step:
    passage: Passage
    position: int
    """Of the last token that the model has read."""
    arguments: dict[str, Any]
    part: int
    """Which token of a node's name comes next."""
    right: frozenset[int] = frozenset()
    wrong_on_offer: frozenset[int] = frozenset()
    """The wrong tokens that a model might be tempted by. A step with any has a choice."""

    @property
    def role(self) -> Role:
        return self.passage.tokens[self.position].role

    @property
    def has_choice(self) -> bool:
        return bool(self.wrong_on_offer)

    @property
    def example(self) -> Example:
        """The prompt, with the answer as far as it has been written."""
        whole = self.passage.example
        return replace(whole, answer=whole.answer[: self.position + 1 - len(whole.prompt)])

    @property
    def prompt(self) -> str:
        """The same as text. The token that opens every prompt is left out, as users leave it out."""
        tokens = self.example.tokens
        if self.passage.tokens[0].role.kind == "opening":
            tokens = tokens[1:]
        return self.passage.task.vocab.decode(tokens)


def last_step(task: Task, example: Example, recalls: bool) -> Step:
    """Returns the step that follows a prompt with any start of an answer."""
    return Passage(task, example, recalls).steps[-1]


def passages_of(task: Task, references: Sequence[Example], recalls: bool) -> list[Passage]:
    """Returns a passage for each right answer, whose steps know what is right and what is on offer."""
    passages = [
        Passage(task, replace(reference, answer=reference.answer[:-1]), recalls)
        for reference in references
    ]
    steps = [step for passage in passages for step in passage.steps]
    choices = [choice for reference in references for choice in task.choices(reference)]
    if not any(choice.can_go_wrong for choice in choices):
        choices = _offered_by_role(task, steps, choices)
    for step, choice in zip(steps, choices, strict=True):
        step.right = choice.right
        step.wrong_on_offer = choice.offered - choice.right
    return passages


def _offered_by_role(task: Task, steps: Sequence[Step], choices: Sequence[Choice]) -> list[Choice]:
    """Where no listed edge is ever wrong, a step offers whatever may follow its role.

    That is YES and NO after REACH, and the prompt's nodes where a node comes next.
    """
    after_role = defaultdict[Role, set[int]](set)
    for step, choice in zip(steps, choices, strict=True):
        after_role[step.role] |= choice.right
    offering = []
    for step, choice in zip(steps, choices, strict=True):
        possible = {*step.passage.example.prompt, *task.layout.keyword_roles}
        offering.append(Choice(choice.right, frozenset(after_role[step.role] & possible)))
    return offering
