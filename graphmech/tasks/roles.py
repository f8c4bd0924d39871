"""What each token of an example is. The layout gives these, and every instrument takes them from there."""

import re
from typing import Any, Literal, NamedTuple, Self

from pydantic_core import core_schema

Segment = Literal["list", "query", "thoughts", "scratchpad", "answer"]
Kind = Literal["opening", "keyword", "separator", "source", "target", "node", "thought", "thinking"]
LISTED: tuple[Kind, ...] = ("source", "target", "separator")
THOUGHT, THINKING = "thought", "thinking"


class Role(str):
    """Tokens of one role play the same part in every example. As text, it is its name in programs.

    `<START> 1 2 | 2 4 S 1 E 4 PATH 1` has `'<START>'`, `source`, `target`, `separator`, `source`,
    `target`, `'S'`, `start`, `'E'`, `goal`, `'PATH'` and `answer`. Where a node takes several
    tokens, each `part` has a role, such as `source#id`. Where the `place` of a node in the answer
    matters, each has one too, such as `answer@2`. So has each thought, such as `thought@2`.
    """

    segment: Segment
    kind: Kind
    name: str
    """A keyword's own word, or what the node is called."""
    part: str
    place: int

    def __new__(
        cls, segment: Segment, kind: Kind, name: str, part: str = "", place: int = 0
    ) -> Self:
        text = name + f"@{place}" * bool(place) + f"#{part}" * bool(part)
        role = super().__new__(cls, f"'{name}'" if kind in ("opening", "keyword") else text)
        role.segment, role.kind, role.name, role.part, role.place = segment, kind, name, part, place
        return role

    def __reduce__(self) -> tuple[Any, ...]:
        return Role, (self.segment, self.kind, self.name, self.part, self.place)

    @property
    def is_keyword(self) -> bool:
        return self.kind in ("opening", "keyword")

    @property
    def holds_nodes(self) -> bool:
        return self.kind in ("source", "target", "node")

    @property
    def is_listed(self) -> bool:
        """Whether it is an edge's source, its target, or the separator after it."""
        return self.kind in LISTED

    @property
    def typed(self) -> str:
        """As users write it, which is without the quotes of a keyword."""
        return self.name if self.is_keyword else str(self)

    @classmethod
    def stored_as(cls, text: str) -> "Role":
        """For a program that is read without its task. A keyword's text does not tell its segment."""
        if text.startswith("'"):
            return cls("query", "keyword", text[1:-1])
        name, place, part = re.findall(r"([^@#]*)@?(\d*)#?(.*)", text)[0]
        if name == THOUGHT and place:
            return thought_role(int(place))
        if name == THINKING and place:
            return thinking_role(int(place))
        if name in LISTED:
            return cls("list", name, name, part)
        segment: Segment = name if name in ("scratchpad", "answer") else "query"
        return cls(segment, "node", name, part, int(place or 0))

    @classmethod
    def __get_pydantic_core_schema__(cls, *given: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(cls.stored_as, core_schema.str_schema())


SCRATCHPAD = Role("scratchpad", "node", "scratchpad")


def thought_role(number: int) -> Role:
    """Returns the role of the token whose input is that thought. Thoughts count from 1."""
    return Role("thoughts", "thought", THOUGHT, place=number)


def thinking_role(count: int) -> Role:
    """Returns what stands, in a rule, for all the tokens at which so many latent thoughts are formed."""
    return Role("thoughts", "thinking", THINKING, place=count)


class Token(NamedTuple):
    role: Role
    edge: int | None = None
    """The place in the list of the edge that it belongs to."""
    node: int | None = None
    """The one that it helps to name."""


class EdgeSpan(NamedTuple):
    """The positions of one listed edge."""

    source: list[int]
    target: list[int]
    whole: list[int]
    """With what closes it. For the last edge that is the next keyword, unless the prompt ends there."""
