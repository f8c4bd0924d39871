"""A token's *role* is the part that it plays in an example, such as the source of an edge or the goal.

Positions differ from one example to the next, and roles do not. So programs, ablations, feature labels
and pictures all speak of roles. They get those of an example from `Layout.tokens`.
"""

import re
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import core_schema

Segment = Literal["list", "query", "thoughts", "scratchpad", "answer"]
"""The stretch of an example that a token is in. "list" is the edge list."""
Kind = Literal["opening", "keyword", "separator", "source", "target", "node", "thought", "thinking"]
"""What sort of token it is. "opening" is a prompt's first keyword, and "node" any node outside the list."""

LISTED: tuple[Kind, ...] = ("source", "target", "separator")
"""The kinds of token that make up the edge list."""
_THOUGHT = "thought"
_THINKING = "thinking"
_NAME_PLACE_AND_PART = re.compile(r"([^@#]*)@?(\d*)#?(.*)")


class Role(str):
    """The role of a token. As a string, it is the name that programs use for it.

    `<START> 1 2 | 2 4 S 1 E 4 PATH 1` has `'<START>'`, `source`, `target`, `separator`, `source`,
    `target`, `'S'`, `start`, `'E'`, `goal`, `'PATH'` and `answer`. Where a node takes several
    tokens, each `part` has a role, such as `source#id`. Where the `place` of a node in the answer
    matters, each has one too, such as `answer@2`. So has each latent thought, such as `thought@2`.
    """

    segment: Segment
    kind: Kind
    name: str
    """A keyword's own word, or what the node is called."""
    part: str
    """Which token of a node's name it is, or "" if names are one token."""
    place: int
    """Which node of the answer or which thought it is, from 1. It is 0 where that does not matter."""

    def __new__(
        cls, segment: Segment, kind: Kind, name: str, part: str = "", place: int = 0
    ) -> Self:
        if kind in ("opening", "keyword"):
            text = f"'{name}'"
        else:
            place_suffix = f"@{place}" if place else ""
            part_suffix = f"#{part}" if part else ""
            text = name + place_suffix + part_suffix
        role = super().__new__(cls, text)
        role.segment = segment
        role.kind = kind
        role.name = name
        role.part = part
        role.place = place
        return role

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a role be pickled and copied, although its constructor is not that of `str`."""
        return Role, (self.segment, self.kind, self.name, self.part, self.place)

    @property
    def is_keyword(self) -> bool:
        return self.kind in ("opening", "keyword")

    @property
    def holds_nodes(self) -> bool:
        """Whether its tokens name nodes."""
        return self.kind in ("source", "target", "node")

    @property
    def is_listed(self) -> bool:
        """Whether it is an edge's source, its target, or the separator after it."""
        return self.kind in LISTED

    @property
    def typed(self) -> str:
        """The role as users type it, which is without the quotes of a keyword."""
        return self.name if self.is_keyword else str(self)

    @classmethod
    def from_text(cls, text: str) -> "Role":
        """Parses a role from its text, such as `answer@2#id`, as a stored program holds it.

        A keyword's text does not tell its segment, so every keyword is taken to be in the query.
        """
        if text.startswith("'"):
            return cls("query", "keyword", text[1:-1])
        name, place, part = _NAME_PLACE_AND_PART.findall(text)[0]
        if name == _THOUGHT and place:
            return thought_role(int(place))
        if name == _THINKING and place:
            return thinking_role(int(place))
        if name in LISTED:
            return cls("list", kind=name, name=name, part=part)
        segment: Segment = name if name in ("scratchpad", "answer") else "query"
        return cls(segment, "node", name, part, int(place or 0))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> core_schema.CoreSchema:
        """Lets a pydantic model read a field of this type from a string."""
        return core_schema.no_info_after_validator_function(cls.from_text, core_schema.str_schema())


SCRATCHPAD = Role("scratchpad", "node", "scratchpad")
"""The role of every node in a scratchpad."""


def thought_role(number: int) -> Role:
    """Returns the role of the token whose input is that latent thought. Thoughts count from 1."""
    return Role("thoughts", "thought", _THOUGHT, place=number)


def thinking_role(count: int) -> Role:
    """Returns one role for all the positions at which a model with `count` latent thoughts thinks.

    In `S 1 E 4 PATH _ _` those are `PATH`, whose state becomes the first thought, and the two thoughts.
    No single token has this role: each thought has its own `thought_role`. It lets one rule of a program
    describe what happens at all those positions.
    """
    return Role("thoughts", "thinking", _THINKING, place=count)


class Token(NamedTuple):
    """A description of one token of an example."""

    role: Role
    edge: int | None = None
    """The index in the edge list of the edge that the token belongs to."""
    node: int | None = None
    """The node that the token names, or helps to name."""


class EdgeSpan(NamedTuple):
    """The token positions of one listed edge."""

    source: list[int]
    target: list[int]
    whole: list[int]
    """All its positions, with those of the separator or the keyword that follows it."""
