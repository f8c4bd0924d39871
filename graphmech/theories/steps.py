"""The steps at which a theory is asked, and the arguments that it gets at each.

A `Step` is the prediction of one token of an answer. After `4 5 | 5 7 S 4 E 7 PATH 4`, a theory gets
`edges=[("4", "5"), ("5", "7")]`, `start="4"`, `goal="7"`, `current="4"` and `at="answer"`. A `Passage`
is a prompt with an answer, and holds all its steps. `Names` translates between the model's tokens and the
text that a theory works with.

The arguments are worked out in `standalone.py`, so that a `program.py` gets the very same ones.
"""

import keyword
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

from graphmech.tasks import Choice, Example, Role, Task
from graphmech.tasks.roles import Token
from graphmech.theories.standalone import TaskFacts, arguments_at_each_token

LabelledEdge = tuple[str, str]
"""An edge as a theory sees it: the labels of its source and its target."""

# Some of a theory's arguments, by name. `standalone.py` can import nothing, and so spells them out.
CURRENT = "current"
"""The last node of the answer."""
NOTED = "noted"
"""The last node of the scratchpad."""
BEGUN = "begun"
"""Where a node takes several tokens, the prompt's nodes whose name starts with what has been written."""
THOUGHTS = "thoughts"
"""How many latent thoughts the model takes."""

RESERVED = (
    *("edges", "at", "look", "kept", "u", "v", "x", "y", "n", "node", "note", "layer", "fetched"),
    *("set", "range", "enumerate", "sorted", "most_votes", "frontier", "walked", "either"),
    *(CURRENT, NOTED, BEGUN, "previous", "written", THOUGHTS, "thought", "loop"),
)
"""The names that printed programs use for themselves. No node of a query may be called by one."""


def identifier(text: str, taken: Collection[str] = ()) -> str:
    """Returns a name that Python accepts: `left_node` for `left node`, or `left_node_2` if that is taken."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")
    if not stem[:1].isalpha() or keyword.iskeyword(stem):
        stem = f"the_{stem or 'symbol'}"
    if stem not in taken:
        return stem
    number = 2
    while f"{stem}_{number}" in taken:
        number += 1
    return f"{stem}_{number}"


def argument_name(task: Task, role: Role) -> str:
    """Returns the argument in which a theory gets the latest node of this role, such as `goal`."""
    if role.name == "answer":
        return CURRENT if task.answers_are_paths else f"node_{role.place}"
    if role.name == "scratchpad":
        return NOTED
    return identifier(role.name, RESERVED)


class Names:
    """Translates between a task's tokens and the text in which a theory speaks of them."""

    def __init__(self, task: Task) -> None:
        self.task = task
        layout = task.layout
        self.keywords = {task.vocab.words[token]: token for token in layout.keyword_roles}
        """The token of each keyword."""
        self.labels = [self._label(node) for node in range(len(layout.names))]
        """The text of each node."""
        self.node_of = {label: node for node, label in enumerate(self.labels)}
        self.roles = {role.typed for role in layout.all_roles}
        """All roles, as a theory writes them in `look(..., at=role)`."""

    def _label(self, node: int) -> str:
        """Returns a node's text. One that is also a keyword keeps the quotes that it has in a prompt."""
        label = self.task.node_text(node)
        if label in self.keywords:
            return self.task.vocab.decode(self.task.layout.names[node])
        return label

    def token_of(self, said: str, part: int) -> int | None:
        """Returns the token for a node or keyword that a theory says, or None if it is neither.

        Where a node's name takes several tokens, `part` is the index of the one that is wanted.
        """
        if said in self.node_of:
            return self.task.layout.names[self.node_of[said]][part]
        return self.keywords.get(said)

    def words_of(self, tokens: Collection[int]) -> set[str]:
        return {self.task.vocab.words[token] for token in tokens}

    @cached_property
    def arguments(self) -> list[str]:
        """Returns the names of all the arguments that a theory of this task may take."""
        node_arguments = dict.fromkeys(name for name, _ in self._node_roles.values())
        # The ends of the listed edges reach a theory only through `edges`.
        nodes = [name for name in node_arguments if name not in ("source", "target")]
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
            names += [f"recalled_{side}_{node}" for node in nodes for side in ("after", "before")]
        return [*names, "at", "look"]

    def facts(self, recalls: bool) -> TaskFacts:
        """Returns what `standalone.py` must know of the task to work out a theory's arguments.

        `recalls` says whether the theory takes a `recalled_...` argument, and so needs the world's edges.
        """
        return {
            "given": self._node_roles,
            "labels": self._label_by_words,
            "world": self._neighbours_in_world if recalls else {},
        }

    @cached_property
    def _node_roles(self) -> dict[str, tuple[str, int]]:
        """Returns, for each role that names a node, its argument and which token of the name it is."""
        layout = self.task.layout
        return {
            str(role): (argument_name(self.task, role), layout.parts.index(role.part))
            for role in sorted(layout.all_roles)
            if role.holds_nodes
        }

    @cached_property
    def _label_by_words(self) -> dict[tuple[str, ...], str]:
        words = self.task.vocab.words
        spellings = [tuple(words[token] for token in name) for name in self.task.layout.names]
        return dict(zip(spellings, self.labels, strict=True))

    @cached_property
    def _neighbours_in_world(self) -> dict[str, dict[str, list[str]]]:
        """Returns, by label, each node's successors under "after" and its predecessors under "before"."""
        world = self.task.world.graph
        by_side = {}
        for side, neighbours in (("after", world.successors), ("before", world.predecessors)):
            by_side[side] = {
                self.labels[node]: [self.labels[other] for other in neighbours[node]]
                for node in neighbours
            }
        return by_side


@lru_cache(maxsize=4)
def names_of(task: Task) -> Names:
    return Names(task)


class Passage:
    """One prompt with an answer, as the model reads it in a single teacher-forced pass.

    `recalls` says whether its steps' arguments include what a theory may recall of the world.
    """

    def __init__(self, task: Task, example: Example, recalls: bool) -> None:
        self.task = task
        self.example = example
        self.names = names_of(task)
        self.tokens: list[Token] = task.layout.tokens(example)
        words = [task.vocab.words[token] for token in example.tokens]
        roles = [token.role for token in self.tokens]
        last_of_prompt = len(example.prompt) - 1
        facts = self.names.facts(recalls)
        at_each_token = arguments_at_each_token(words, roles, facts, last_of_prompt)
        self.steps = [
            Step(self, position, arguments, part)
            for position, (arguments, part) in enumerate(at_each_token, start=last_of_prompt)
        ]
        """One step after the prompt, and one after each token of the answer."""
        self.edges: list[LabelledEdge] = self.steps[0].arguments["edges"]

    @cached_property
    def index_of_edge(self) -> dict[LabelledEdge, int]:
        """Returns each edge's index in the list. An undirected edge is found both ways round."""
        as_listed = {edge: index for index, edge in enumerate(self.edges)}
        if self.example.graph.directed:
            return as_listed
        turned_round = {(v, u): index for (u, v), index in as_listed.items()}
        return turned_round | as_listed

    @cached_property
    def positions_forming_thoughts(self) -> list[int]:
        """Returns, for each thought, the position at which it is formed: the one before its own token."""
        return [
            position - 1
            for position, token in enumerate(self.tokens)
            if token.role.kind == "thought"
        ]

    @cached_property
    def positions(self) -> dict[tuple[str, str | None], list[int]]:
        """Returns the positions of the tokens outside the edge list.

        The key `("answer", None)` has all tokens of that role, and `("answer", "5")` those that name 5.
        """
        positions = defaultdict[tuple[str, str | None], list[int]](list)
        for position, token in enumerate(self.tokens):
            if token.edge is not None:
                continue
            positions[token.role.typed, None].append(position)
            if token.node is not None:
                positions[token.role.typed, self.names.labels[token.node]].append(position)
        return dict(positions)


@dataclass(eq=False)
class Step:
    """The prediction of one token of an answer. Steps are compared and hashed by identity."""

    passage: Passage
    position: int
    """The position of the last token that the model has read."""
    arguments: dict[str, Any]
    """What a theory may ask for here, by name."""
    part: int
    """Where a node's name takes several tokens, the index of the one that comes next."""
    right: frozenset[int] = frozenset()
    """The tokens that are right. Only `passages_of` fills in this field and the next."""
    wrong_on_offer: frozenset[int] = frozenset()
    """The distractors: wrong tokens that a model might be tempted by, such as other successors."""

    @property
    def role(self) -> Role:
        """Returns the role of the last token that the model has read."""
        return self.passage.tokens[self.position].role

    @property
    def has_choice(self) -> bool:
        return bool(self.wrong_on_offer)

    @property
    def example(self) -> Example:
        """Returns the prompt, with the answer as far as it has been written."""
        whole = self.passage.example
        written_count = self.position + 1 - len(whole.prompt)
        return replace(whole, answer=whole.answer[:written_count])

    @property
    def prompt(self) -> str:
        """Returns all that the model has read as a user would type it, without the opening token."""
        tokens = self.example.tokens
        if self.passage.tokens[0].role.kind == "opening":
            tokens = tokens[1:]
        return self.passage.task.vocab.decode(tokens)


def last_step(task: Task, example: Example, recalls: bool) -> Step:
    """Returns the step that follows a prompt and as much of an answer as the example holds."""
    return Passage(task, example, recalls).steps[-1]


def passages_of(task: Task, references: Sequence[Example], recalls: bool) -> list[Passage]:
    """Returns a passage for each right answer, whose steps know the right tokens and the distractors."""
    # An answer's last token is predicted, but never read.
    passages = [
        Passage(task, replace(reference, answer=reference.answer[:-1]), recalls)
        for reference in references
    ]
    steps = [step for passage in passages for step in passage.steps]
    choices = [choice for reference in references for choice in task.choices(reference)]
    if not any(choice.can_go_wrong for choice in choices):
        choices = _with_distractors_by_role(task, steps, choices)
    for step, choice in zip(steps, choices, strict=True):
        step.right = choice.right
        step.wrong_on_offer = choice.offered - choice.right
    return passages


def _with_distractors_by_role(
    task: Task, steps: Sequence[Step], choices: Sequence[Choice]
) -> list[Choice]:
    """Returns the choices with distractors added, for a task that names no wrong tokens of its own.

    A token is offered at a step if it is right at any step that follows the same role, and if it is a
    keyword or stands in this prompt. In reachability, YES is right after REACH in some examples and NO in
    others, so both are offered. Where a node comes next, the prompt's nodes are.
    """
    right_after_role = defaultdict[Role, set[int]](set)
    for step, choice in zip(steps, choices, strict=True):
        right_after_role[step.role] |= choice.right
    new_choices = []
    for step, choice in zip(steps, choices, strict=True):
        in_prompt_or_keyword = {*step.passage.example.prompt, *task.layout.keyword_roles}
        offered = right_after_role[step.role] & in_prompt_or_keyword
        new_choices.append(Choice(choice.right, frozenset(offered)))
    return new_choices
