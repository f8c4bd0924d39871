"""One traced prediction, with everything that can be asked about it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from graphmech.api.answer import Answer, graded, likeliest
from graphmech.api.explanation import Explanation
from graphmech.api.program import Program
from graphmech.api.summary import Summary, summarize
from graphmech.config.settings import TraceSettings
from graphmech.errors import GraphmechError
from graphmech.measurements.cards import Card
from graphmech.measurements.reliance import context_reliance, without_each_edge
from graphmech.models import Neurons, Reasoner
from graphmech.tasks import Evidence, Example, Task
from graphmech.tasks.roles import Token
from graphmech.tracing import Attribution, AttributionGraph, Kind
from graphmech.tracing.attention import AttentionExplainer, AttentionTerms, HeadSplit, head_splits
from graphmech.tracing.interventions import Edit, Feature, feature_at, intervene
from graphmech.tracing.pruning import PrunedGraph, Scores, graph_scores


@dataclass(frozen=True, repr=False)
class Trace:
    """Nodes are rows of `graph.nodes`. Layers, heads and positions count from 0."""

    task: Task
    example: Example
    """The traced text: the prompt and any typed start of the answer."""
    completed: Example
    """The same, with the model's whole answer."""
    attribution: Attribution
    pruned: PrunedGraph
    settings: TraceSettings
    cards: Sequence[Sequence[Card | None]]
    explain: Callable[[], Explanation]
    """Patches the same step."""
    known_program: Callable[[], Program | None]
    """One that needs no new fit."""
    run_name: str

    def __repr__(self) -> str:
        token, probability = next(iter(self.prediction.items()))
        return (
            f"<Trace of {len(self.tokens)} tokens, predicting {token} (p={probability:.3f}): "
            f"{int(self.pruned.node_mask.sum())} of {len(self.graph.nodes)} nodes kept>"
        )

    @property
    def graph(self) -> AttributionGraph:
        return self.attribution.graph

    @property
    def tokens(self) -> list[str]:
        return [self.task.vocab.words[token] for token in self.example.tokens]

    @property
    def answer(self) -> Answer:
        return graded(self.task, self.completed)

    @property
    def prediction(self) -> dict[str, float]:
        """The likeliest next tokens."""
        return likeliest(self.task, self.attribution.frozen.logits[-1])

    @property
    def traced(self) -> tuple[str, float]:
        """The token that the graph explains, and its probability. Of several, the likeliest."""
        node = self.graph.nodes[self._logit]
        return self.task.vocab.words[node.feature], node.activation

    @property
    def traces_the_prediction(self) -> bool:
        return self.traced[0] == next(iter(self.prediction))

    @cached_property
    def slip(self) -> int | None:
        """The place in a wrong answer of its first wrong token."""
        return self.task.first_slip(self.completed)

    @cached_property
    def explanation(self) -> Explanation | str:
        """By patching or, where there can be none, the reason."""
        try:
            return self.explain()
        except GraphmechError as error:
            return str(error)

    @cached_property
    def edge_deletions(self) -> list[float]:
        """The traced token's probability with each listed edge deleted in turn."""
        answer = (*self.example.answer, self.graph.nodes[self._logit].feature)
        with_token = replace(self.example, answer=answer)
        return without_each_edge(self._reasoner, with_token)

    @property
    def _reasoner(self) -> Reasoner:
        return Reasoner(self.attribution.frozen.model, self.task)

    @property
    def _logit(self) -> int:
        return int(self.graph.nodes.where(Kind.LOGIT)[0])

    @cached_property
    def scores(self) -> Scores:
        return graph_scores(self.graph)

    @cached_property
    def pruned_scores(self) -> Scores:
        return graph_scores(self.graph, self.pruned.node_mask)

    @cached_property
    def layout(self) -> list[Token]:
        return self.task.layout.tokens(self.completed)[: len(self.example.tokens)]

    @cached_property
    def evidence(self) -> Evidence | None:
        """Behind the next token that has any: in the model's answer if right, else in a right one."""
        task, typed = self.task, self.example.answer
        right = self.completed
        if not self.answer.correct:
            rng = random.Random(0)
            tries = [task.solve(right.graph, right.query, rng) for _ in range(16)]
            right = replace(right, answer=max(tries, key=lambda t: t[: len(typed)] == typed))
            if not task.is_right(right):
                return None
        start = len(typed) if right.answer[: len(typed)] == typed else 0
        return next(filter(None, task.evidence(right)[start:]), None)

    @cached_property
    def context_reliance(self) -> float | None:
        """Of the traced token. None unless it is in a right answer and rests on an edge."""
        if not (self.answer.correct and self.traces_the_prediction):
            return None
        steps = context_reliance(self._reasoner, [self.completed])
        return next((step.value for step in steps if step.place == len(self.example.answer)), None)

    def card(self, node: int) -> Card | None:
        found = self.graph.nodes[node]
        return self.cards[found.layer][found.feature] if found.kind == Kind.FEATURE else None

    def describe(self, node: int | None) -> str:
        """A node in words, with layers counted from 1 as in the figures. None is a bias."""
        if node is None:
            return "bias"
        found, words = self.graph.nodes[node], self.task.vocab.words
        if found.kind == Kind.EMBEDDING:
            return f"token {words[found.feature]}"
        if found.kind == Kind.LOGIT:
            return f'Output "{words[found.feature]}" (p={found.activation:.3f})'
        if found.kind == Kind.ERROR:
            return f"L{found.layer + 1} error"
        card = self.card(node)
        label = f": {card.label}" if card and card.is_telling else ""
        return f"L{found.layer + 1} #{found.feature}{label}"

    def top_features(self, count: int = 10) -> dict[int, Feature]:
        """The most influential features, by node."""
        features = self.graph.nodes.where(Kind.FEATURE)
        ranked = features[self.graph.influence[features].argsort(descending=True, stable=True)]
        neurons = isinstance(self.attribution.sources.transcoder, Neurons)
        return {node: feature_at(self.graph, node, neurons) for node in ranked[:count].tolist()}

    def intervene(self, edits: Sequence[Edit], freeze_attention: bool = False) -> dict[str, float]:
        """`prediction` again, from the real model with features changed."""
        attribution = self.attribution
        transcoder = attribution.sources.transcoder
        logits = intervene(attribution.frozen, transcoder, [list(edits)], freeze_attention)[0]
        return likeliest(self.task, logits)

    def attention(self, layer: int, head: int, query: int, key: int) -> AttentionTerms:
        """The (query node, key node) terms of one head's score for two positions."""
        return AttentionExplainer(self.attribution).terms(layer, head, query, key)

    def heads(self, source: int, target: int) -> HeadSplit:
        """The part of an edge that each head carried."""
        return head_splits(self.attribution, source, [target])[0]

    def summary(self) -> Summary:
        """The pruned graph in about a dozen boxes, by role and depth."""
        return summarize(self.graph, self.pruned, self.layout, self.evidence, self.card)
