"""One prediction explained by patching, against a second prompt that changes it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from jaxtyping import Float
from torch import Tensor

from graphmech.measurements import Scalars, Table
from graphmech.measurements.cards import Card
from graphmech.measurements.mechanism.circuit_tests import TraceRanker
from graphmech.models import Transcoder
from graphmech.patching.choosing import evidence_for
from graphmech.patching.circuit import HEADLINE_SIZE, SIZES, Circuit, curves, rankings
from graphmech.patching.handoff import handoff_map
from graphmech.patching.pairs import Step
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients, Site
from graphmech.tasks import Evidence, Task


class Mechanism(NamedTuple):
    """What patching says over many pairs."""

    paragraph: str
    figures: Scalars
    tables: dict[str, Table]

    def __repr__(self) -> str:
        return self.paragraph


@dataclass(frozen=True, repr=False)
class Explanation:
    """Layers, heads and positions count from 0."""

    task: Task
    first: Step
    second: Step
    contrast: Contrast
    transcoder: Transcoder
    cards: Callable[[], Sequence[Sequence[Card | None]]]
    """Of that transcoder's features."""
    rank_by_trace: TraceRanker | None
    """None for a model that cannot be traced."""
    caveat: str = ""
    """How the second prompt was chosen, if it was not given."""
    _circuits: dict[int, Circuit] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Explanation: {self}>"

    def __str__(self) -> str:
        ours, theirs = self.predictions
        note = "" if self.followed else ", though they are not both right"
        return f"{self.edit} changes the prediction from {ours} to {theirs}{note}"

    @property
    def against(self) -> str:
        """The second prompt."""
        return self.task.vocab.decode(self.second.example.tokens)

    @property
    def tokens(self) -> list[str]:
        return [self.task.vocab.words[token] for token in self.first.example.tokens]

    @property
    def other_tokens(self) -> list[str]:
        return [self.task.vocab.words[token] for token in self.second.example.tokens]

    @property
    def edited(self) -> list[int]:
        """The positions at which the prompts differ."""
        return self.contrast.differs.nonzero()[:, 0].tolist()

    @property
    def predictions(self) -> tuple[str, str]:
        """The model's next token after each prompt."""
        first, second = self.contrast.predicted
        return self.task.vocab.words[first], self.task.vocab.words[second]

    @property
    def followed(self) -> bool:
        """Whether both predictions are right."""
        first, second = self.contrast.predicted
        return first in self.first.right and second in self.second.right

    @property
    def gap(self) -> float:
        """How far the edit moves the first prediction's logit against the second's."""
        return self.contrast.gap

    @cached_property
    def evidence(self) -> Evidence | None:
        """Behind the first prompt's next token. It holds the edited edge, if any evidence does."""
        tokens = self.task.layout.tokens(self.first.example)
        edited = {tokens[position].edge for position in self.edited}
        options = evidence_for(self.task, self.first, self.contrast.predicted[0])
        return max(options, key=lambda one: not edited.isdisjoint(one.edges), default=None)

    @property
    def edit(self) -> str:
        """The difference between the prompts, in words."""
        first, second, text = self.first.example, self.second.example, self.task.node_text
        both = zip(first.graph.edges, second.graph.edges, strict=False)
        changed = [(old, new) for old, new in both if old != new]
        same_rest = (first.query, first.answer) == (second.query, second.answer)
        if len(changed) == 1 and same_rest:
            old, new = (first.graph.arrow.join(map(text, edge)) for edge in changed[0])
            return f"editing {old} to {new}"
        return f"editing {len(self.edited)} token{'s' * (len(self.edited) > 1)}"

    @cached_property
    def effects(self) -> Float[Tensor, "depth pos"]:
        """The hand-off map."""
        return handoff_map(self.contrast)

    def circuit(self, size: int = HEADLINE_SIZE) -> Circuit:
        if size not in self._circuits:
            self._circuits[size] = Circuit.of(self._gradients, self.transcoder, size)
        return self._circuits[size]

    def curves(self) -> Table:
        """Kept alone and removed by circuit size: for sites by score, and by each rival ranking."""
        prompt = self.first.example.tokens
        traced = None
        if self.rank_by_trace:
            traced = self.rank_by_trace([(prompt, self.contrast.predicted[0])])[prompt]
        ranked = rankings(self.contrast, self._gradients.scores, traced, random.Random(0))
        return [
            {"ranking": name, "sites": size, "kept_alone": kept, "removed": lost}
            for name, curve in curves(self.contrast, ranked).items()
            for size, (kept, lost) in zip(SIZES, curve.tolist(), strict=True)
        ]

    def describe(self, site: Site) -> str:
        """A site in words, with layers and heads counted from 1 as in the figures."""
        layer = site.layer + 1
        unit = f"MLP {layer}" if site.head is None else f"head {layer}.{site.head + 1}"
        role = self.task.layout.roles(self.first.example)[site.position]
        token = f"thought {role.place}" if role.kind == "thought" else self.tokens[site.position]
        return f"{unit} at position {site.position} ({token})"

    @cached_property
    def _gradients(self) -> Gradients:
        return Gradients.of(self.contrast)
