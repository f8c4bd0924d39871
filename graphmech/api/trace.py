"""A prediction with its attribution graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from graphmech.api.answer import likeliest
from graphmech.api.prediction import Prediction
from graphmech.api.summary import Summary, summarize
from graphmech.config.settings import TraceSettings
from graphmech.measurements.cards import Card
from graphmech.models import Neurons
from graphmech.tracing import Attribution, AttributionGraph, Kind
from graphmech.tracing.attention import AttentionExplainer, AttentionTerms, HeadSplit, head_splits
from graphmech.tracing.interventions import Edit, Feature, feature_at, intervene
from graphmech.tracing.pruning import PrunedGraph, Scores, graph_scores


@dataclass(frozen=True, repr=False)
class Trace(Prediction):
    """Nodes are rows of `graph.nodes`. Layers, heads and positions count from 0."""

    attribution: Attribution
    pruned: PrunedGraph
    settings: TraceSettings
    cards: Sequence[Sequence[Card | None]]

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
    def token(self) -> int:
        """The token that the graph explains. Of several, it is the likeliest."""
        return self.graph.nodes[self._logit].feature

    @property
    def _logit(self) -> int:
        return int(self.graph.nodes.where(Kind.LOGIT)[0])

    @cached_property
    def scores(self) -> Scores:
        return graph_scores(self.graph)

    @cached_property
    def pruned_scores(self) -> Scores:
        return graph_scores(self.graph, self.pruned.node_mask)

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
