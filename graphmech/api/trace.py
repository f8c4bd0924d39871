"""A prediction with its attribution graph, as `run.trace` returns it.

`graphmech.tracing` builds and prunes the graph. `Trace` holds the result, and has methods to describe
its nodes, to intervene on its features, and to split its links among the attention heads.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from graphmech.api.answer import likeliest_tokens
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
    """The attribution graph of one prediction, with attention frozen. `graphmech.explore` draws it.

    Its nodes are token embeddings, transcoder features, the transcoders' errors, and logits. Methods
    take and return a node as its row in `graph.nodes`. Layers, heads and positions count from 0.

    Attributes:
        attribution: The whole graph, with the frozen forward pass that it describes.
        pruned: What pruning kept: a `.node_mask`, and links as `.sources`, `.targets` and `.weights`.
        settings: The thresholds and the cap on features that were used.
        cards: The dashboards of the traced features, as `cards[layer][feature]`.
    """

    attribution: Attribution
    pruned: PrunedGraph
    settings: TraceSettings
    cards: Sequence[Sequence[Card | None]]

    def __repr__(self) -> str:
        top_token, probability = next(iter(self.prediction.items()))
        subject = f"predicting {top_token} (p={probability:.3f})"
        if not self.explains_the_top_token:
            target, target_probability = self.explained_token
            subject += f" but explaining {target} (p={target_probability:.3f})"
        return (
            f"<Trace of {len(self.tokens)} tokens, {subject}: "
            f"{int(self.pruned.node_mask.sum())} of {len(self.graph.nodes)} nodes kept>"
        )

    @property
    def graph(self) -> AttributionGraph:
        """Returns the unpruned graph, with `.nodes`, `.influence`, `.incoming(node)` and `.adjacency()`."""
        return self.attribution.graph

    @property
    def token(self) -> int:
        """Returns the id of the token that the graph explains, or of the likeliest of several."""
        first_logit = int(self.graph.nodes.where(Kind.LOGIT)[0])
        return self.graph.nodes[first_logit].feature  # A logit node keeps its token in this column.

    @cached_property
    def scores(self) -> Scores:
        """Returns the graph's `.replacement` and `.completeness`, which are 1 if errors have no influence."""
        return graph_scores(self.graph)

    @cached_property
    def pruned_scores(self) -> Scores:
        """Returns the replacement and completeness scores with the pruned features counted as errors."""
        return graph_scores(self.graph, self.pruned.node_mask)

    def card(self, node: int) -> Card | None:
        """Returns the dashboard of a feature node, as `run.card` does. Other nodes give None."""
        row = self.graph.nodes[node]
        return self.cards[row.layer][row.feature] if row.kind == Kind.FEATURE else None

    def describe(self, node: int | None) -> str:
        """Returns a node in words, such as "token 4", "L2 error" or "L2 #17" with the feature's label.

        Layers count from 1 there, as in the pictures. None stands for a bias, as it does in `attention`.
        """
        if node is None:
            return "bias"
        row = self.graph.nodes[node]
        words = self.task.vocab.words
        if row.kind == Kind.EMBEDDING:
            return f"token {words[row.feature]}"
        if row.kind == Kind.LOGIT:
            return f'Output "{words[row.feature]}" (p={row.activation:.3f})'
        if row.kind == Kind.ERROR:
            return f"L{row.layer + 1} error"
        name = f"L{row.layer + 1} #{row.feature}"
        card = self.card(node)
        return f"{name}: {card.label}" if card is not None and card.is_telling else name

    def top_features(self, count: int = 10) -> dict[int, Feature]:
        """Returns the most influential features by their node, the most influential first."""
        feature_nodes = self.graph.nodes.where(Kind.FEATURE)
        order = self.graph.influence[feature_nodes].argsort(descending=True, stable=True)
        top_nodes = feature_nodes[order][:count].tolist()
        are_neurons = isinstance(self.attribution.sources.transcoder, Neurons)
        return {node: feature_at(self.graph, node, are_neurons) for node in top_nodes}

    def intervene(self, edits: Sequence[Edit], freeze_attention: bool = False) -> dict[str, float]:
        """Returns the ten likeliest next tokens when the real model runs with some features changed.

        The real MLPs still run, and the change in each feature's output is added to theirs.

        Args:
            edits: Such as `[feature.zero()]`, `[feature.scale(-1)]` or `[feature.set(3.0)]`.
            freeze_attention: Whether to keep the attention patterns of the unchanged pass.
        """
        transcoder = self.attribution.sources.transcoder
        logits = intervene(self.attribution.frozen, transcoder, [list(edits)], freeze_attention)[0]
        return likeliest_tokens(self.task, logits)

    def attention(self, layer: int, head: int, query: int, key: int) -> AttentionTerms:
        """Splits one head's attention score, from position `query` to position `key`, among the nodes.

        Each term is from one node at the query and one at the key. `.strongest(5)` lists the largest,
        and `.matrix()` holds them all, which sum to `.score`, the score before the softmax.
        """
        return AttentionExplainer(self.attribution).terms(layer, head, query, key)

    def heads(self, source: int, target: int) -> HeadSplit:
        """Splits the link between two nodes among the attention heads that carried it.

        `.by_head[layer, head]` credits each path to the last head that it passes, and `.direct` is the
        part that passes none. Together they sum to the link's weight.
        """
        return head_splits(self.attribution, source, [target])[0]

    def summary(self) -> Summary:
        """Returns the pruned graph as about a dozen `.boxes`, which group its nodes by role and depth."""
        return summarize(self.graph, self.pruned, self.layout, self.evidence, self.card)
