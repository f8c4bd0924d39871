"""The results of `run.explain` and `run.mechanism`, which both rest on activation patching.

Patching runs the model on a first prompt, with some activations taken from a second prompt that
changes its prediction. A patch's effect is 0 if it changes nothing, and 1 if it moves the difference
between the two predictions' logits all the way to the second prompt's.

`Explanation` is for one pair of prompts, and `Mechanism` for many.
"""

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
from graphmech.patching.circuit import HEADLINE_SIZE, SIZES, Circuit, rankings
from graphmech.patching.circuit import curves as circuit_curves
from graphmech.patching.handoff import handoff_map
from graphmech.patching.pairs import Step
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients, Site
from graphmech.tasks import Evidence, Task


class Mechanism(NamedTuple):
    """What activation patching finds over many minimal pairs, as `run.mechanism` returns it.

    Attributes:
        paragraph: The findings in words, as in the run's report.
        figures: The metrics by name, such as "mechanism/merge_layer". See `docs/mechanism.md`.
        tables: The tables by name. Each is a list of rows, which `pandas.DataFrame` takes.
    """

    paragraph: str
    figures: Scalars
    tables: dict[str, Table]

    def __repr__(self) -> str:
        return self.paragraph


@dataclass(frozen=True, repr=False)
class Explanation:
    """One prediction explained by activation patching, as `run.explain` returns it.

    `against` is the second prompt, from which activations are taken. `effects` shows where the
    residual stream carries the difference between the prompts, and `circuit()` gives the heads and
    MLPs that carry it. Each is computed when it is first used. Layers, heads and positions count from 0.
    """

    task: Task
    first: Step
    """The prompt that is explained, with the tokens that would be right after it."""
    second: Step
    """The same for the prompt from which activations are taken."""
    contrast: Contrast
    """The model's recorded forward passes on both prompts."""
    transcoder: Transcoder
    cards: Callable[[], Sequence[Sequence[Card | None]]]
    """Returns the dashboards of the transcoder's features, which are slow to make and seldom needed."""
    rank_by_trace: TraceRanker | None
    """Scores heads and MLPs by a prompt's attribution graph. It is None if the model cannot be traced."""
    caveat: str = ""
    """How the second prompt was chosen, if the user did not give it."""
    _circuits_by_size: dict[int, Circuit] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Explanation: {self}>"

    def __str__(self) -> str:
        first_token, second_token = self.predictions
        note = "" if self.followed else ", though they are not both right"
        return f"{self.edit} changes the prediction from {first_token} to {second_token}{note}"

    @property
    def against(self) -> str:
        """Returns the second prompt, as text."""
        return self.task.vocab.decode(self.second.example.tokens)

    @property
    def tokens(self) -> list[str]:
        """Returns the first prompt's token at each position."""
        return [self.task.vocab.words[token] for token in self.first.example.tokens]

    @property
    def other_tokens(self) -> list[str]:
        """Returns the second prompt's token at each position."""
        return [self.task.vocab.words[token] for token in self.second.example.tokens]

    @property
    def edited(self) -> list[int]:
        """Returns the positions at which the prompts differ."""
        return self.contrast.differs.nonzero()[:, 0].tolist()

    @property
    def predictions(self) -> tuple[str, str]:
        """Returns the model's top token after the first prompt, and after the second."""
        first_token, second_token = self.contrast.predicted
        return self.task.vocab.words[first_token], self.task.vocab.words[second_token]

    @property
    def followed(self) -> bool:
        """Returns whether the model's top token is right after both prompts."""
        first_token, second_token = self.contrast.predicted
        return first_token in self.first.right and second_token in self.second.right

    @property
    def gap(self) -> float:
        """Returns how far the edit moves the difference between the two predictions' logits."""
        return self.contrast.gap

    @cached_property
    def evidence(self) -> Evidence | None:
        """Returns the first prompt's edges that make its next token right, or None if none do.

        Several right answers may rest on different edges. One that uses an edited edge is preferred.
        """
        described_tokens = self.task.layout.tokens(self.first.example)
        edited_edges = {described_tokens[position].edge for position in self.edited}
        candidates = evidence_for(self.task, self.first, self.contrast.predicted[0])
        for evidence in candidates:
            if edited_edges.intersection(evidence.edges):
                return evidence
        return candidates[0] if candidates else None

    @property
    def edit(self) -> str:
        """Returns how the prompts differ, such as "editing 5→7 to 2→7" or "editing 3 tokens"."""
        first, second = self.first.example, self.second.example
        aligned_edges = zip(first.graph.edges, second.graph.edges, strict=False)
        changes = [(old, new) for old, new in aligned_edges if old != new]
        rest_is_same = first.query == second.query and first.answer == second.answer
        if len(changes) == 1 and rest_is_same:
            [(old_edge, new_edge)] = changes
            old_text = first.graph.arrow.join(map(self.task.node_text, old_edge))
            new_text = first.graph.arrow.join(map(self.task.node_text, new_edge))
            return f"editing {old_text} to {new_text}"
        count = len(self.edited)
        return f"editing {count} {'tokens' if count > 1 else 'token'}"

    @cached_property
    def effects(self) -> Float[Tensor, "depth pos"]:
        """Returns the effect of patching the residual stream at each depth and position.

        Row d is the stream after d layers, so row 0 is the embedding. An effect of 0 changes nothing,
        and 1 gives the second prompt's prediction. The docs call this the hand-off map, since it shows
        the edit being handed from token to token.
        """
        return handoff_map(self.contrast)

    def circuit(self, size: int = HEADLINE_SIZE) -> Circuit:
        """Returns the `size` sites that carry most of the edit, by a gradient estimate of their effects.

        A site is one head or MLP at one position. The circuit has `.sites`, the `.links` between them,
        and two exact tests. `.kept_alone` is its sufficiency: 1 less the effect of patching all other
        sites. `.removed` is its necessity: the effect of patching its own.
        """
        if size not in self._circuits_by_size:
            self._circuits_by_size[size] = Circuit.of(self._gradients, self.transcoder, size)
        return self._circuits_by_size[size]

    def curves(self) -> Table:
        """Returns the sufficiency and necessity of circuits of 1 to 64 sites, beside their controls.

        A row is like `{"ranking": "scores", "sites": 16, "kept_alone": 0.98, "removed": 0.97}`. The
        ranking "scores" is the one that `circuit` uses. The others are controls, which rank sites at
        random, by how much their output changes, or by the attribution graph.
        """
        prompt = self.first.example.tokens
        trace_scores = None
        if self.rank_by_trace is not None:
            predicted_token = self.contrast.predicted[0]
            trace_scores = self.rank_by_trace([(prompt, predicted_token)])[prompt]
        ranked = rankings(self.contrast, self._gradients.scores, trace_scores, random.Random(0))

        rows: Table = []
        for ranking, curve in circuit_curves(self.contrast, ranked).items():
            for size, (kept_alone, removed) in zip(SIZES, curve.tolist(), strict=True):
                rows.append(
                    {
                        "ranking": ranking,
                        "sites": size,
                        "kept_alone": kept_alone,
                        "removed": removed,
                    }
                )
        return rows

    def describe(self, site: Site) -> str:
        """Returns a circuit's site in words, such as "head 3.2 at position 11 (7)".

        Layers and heads count from 1 there, as they do in the pictures.
        """
        layer = site.layer + 1
        component = f"MLP {layer}" if site.head is None else f"head {layer}.{site.head + 1}"
        role = self.task.layout.roles(self.first.example)[site.position]
        token = f"thought {role.place}" if role.kind == "thought" else self.tokens[site.position]
        return f"{component} at position {site.position} ({token})"

    @cached_property
    def _gradients(self) -> Gradients:
        return Gradients.of(self.contrast)
