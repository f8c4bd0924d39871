"""Feature cards: where each transcoder feature fires most, and a label for what it stands for.

Each token has a list of facts, which are true statements about it such as "target of an edge from 4".
They are computed from the task, with no language model. One half of the examples gives a feature's
highest activations, which its card shows. Its label is the fact that best predicts its firing there,
by F1, among those that are true at all of these. The other half scores the label.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.measurements import Measurement, Metric, Result, Subject, mean_of
from graphmech.measurements.fidelity import recorded_batches
from graphmech.measurements.findings import MIN_CASES
from graphmech.models import Reasoner, Transcoder
from graphmech.tasks import Example, Task

CARDS_FILE = "cards.json"

_TOP_ACTIVATIONS = 4
"""How many of a feature's highest activations its card lists."""
_CONTEXT_TOKENS = 9
"""How many tokens are shown before the one at which a feature fires."""
_MIN_F1_GAIN = 0.1
"""By how much a label must beat chance to be worth showing."""
_MIN_SUPPORT = 3
"""A fact that is true of fewer tokens would fit a feature by luck, and is no candidate label."""
_MAX_FACTS = 8192
"""Only so many of the commonest facts are candidates, as a count is kept for each fact and feature."""

_ANY_TOKEN = "any token"
"""The fact that is true of every token. Its F1 is the level of chance."""
_ANY_TOKEN_ROW = 0
"""It is always the first candidate, so its row of the counts says how often each feature fires."""

Facts = list[str]
"""The statements that are true of one token."""


@dataclass(frozen=True)
class Card:
    """What is known of one feature."""

    label: str
    f1: float | None
    """The F1 of "the label holds" as a predictor of "the feature fires", on held-out examples."""
    chance_f1: float | None
    """The same for a label that always holds."""
    rate: float
    """The share of tokens on which it fires."""
    top: list[tuple[float, str]]
    """Its highest activations, each with the text that leads up to that token and ends with it.

    The label is true at each of them.
    """
    cases: int | None = None
    """How often it fires on the held-out examples.

    It is None in the cards of earlier releases, whose labels were not checked against `top`.
    """

    @property
    def is_telling(self) -> bool:
        """Whether the label does clearly better than chance, on enough cases.

        Only then is a feature named by it. Otherwise the feature has no simple label.
        """
        if self.f1 is None or self.chance_f1 is None or self.cases is None:
            return False
        return self.cases >= MIN_CASES and self.f1 >= self.chance_f1 + _MIN_F1_GAIN


class Cards(Measurement):
    """What does each feature stand for?"""

    title = "Feature labels"
    needs = ("transcoders",)
    figures = ("cards/chance_f1",)
    metrics = (
        Metric(
            "cards/f1",
            "Labels' F1",
            "how well the fact that labels a feature predicts its firing, on held-out examples",
            cases=("cards/features", "feature"),
            controls={"a label that always holds": "cards/chance_f1"},
            compared=False,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        examples = subject.setup.source.examples("val", subject.settings.analysis.card_examples)
        cards = feature_cards(subject, subject.required_transcoder, examples)
        scored = [card for layer in cards for card in layer if card and card.f1 is not None]
        figures = {
            "cards/f1": mean_of(card.f1 for card in scored),
            "cards/features": len(scored),
            "cards/chance_f1": mean_of(card.chance_f1 for card in scored),
        }
        records = [[asdict(card) if card else None for card in layer] for layer in cards]
        return Result(figures, files={CARDS_FILE: records})


def feature_cards(
    reasoner: Reasoner, transcoder: Transcoder, examples: Sequence[Example]
) -> list[list[Card | None]]:
    """Returns the cards by layer and feature.

    A feature that never fires on the half of the examples that picks the labels has None.
    """
    task = reasoner.task
    middle = len(examples) // 2
    fitting_half, held_out_half = examples[:middle], examples[middle:]
    # Activations are recorded at every position but the first and the last.
    facts_by_id = {id(example): token_facts(task, example)[1:-1] for example in examples}

    def facts_by_token(batch: Sequence[Example]) -> list[Facts]:
        return [facts for example in batch for facts in facts_by_id[id(example)]]

    labels = _candidate_labels(facts_by_token(fitting_half))
    # From here on, the features of all layers are numbered in one sequence.
    feature_count = transcoder.layers * transcoder.features
    fitting = _FactCounts(labels, feature_count)
    held_out = _FactCounts(labels, feature_count)
    top = _TopActivations(feature_count)
    for counts, half in ((fitting, fitting_half), (held_out, held_out_half)):
        for batch in recorded_batches(reasoner.model, transcoder, half):
            by_layer = transcoder.encode(batch.mlp_inputs).detach()
            activations = by_layer.transpose(0, 1).flatten(1).cpu()
            facts = facts_by_token(batch.examples)
            counts.add(facts, activations)
            if counts is fitting:  # they limit the label, so they must not come from the other half
                top.add(batch.examples, facts, activations)

    cards = _cards_from_counts(task, fitting, held_out, top)
    layer_starts = range(0, feature_count, transcoder.features)
    return [cards[start : start + transcoder.features] for start in layer_starts]


def token_facts(task: Task, example: Example) -> list[Facts]:
    """Returns, for each token, the true statements that a feature there could stand for.

    In `<START> 4 5 S 4 E 5 PATH 4 5`, the first 5 has "token 5", "node 5", "in the edge list",
    "target of an edge from 4" and so on. The last 5 has "in the answer" and "goal is 5", among others.
    """
    tokens, words = task.layout.tokens(example), task.vocab.words
    # The nodes that the query has named so far, by their role, as in {"start": 4, "goal": 5}.
    query_nodes: dict[str, int] = {}
    facts_by_token = []
    for position, (role, edge, node) in enumerate(tokens):
        word = words[example.tokens[position]]
        facts = [_ANY_TOKEN, f"token {word}"]
        if node is not None:
            facts += ["any node", f"node {task.node_text(node)}"]

        if edge is not None:
            facts += _edge_facts(task, example, edge, role.kind)
        elif role.segment != "list":
            is_in_answer = role.segment == "answer"
            if is_in_answer:
                location = "in the answer"
            elif role.segment == "query" and node is not None:
                query_nodes[role.name] = node
                location = f"at the {role.name}"
            else:
                location = f"at {word}"
            facts += _query_facts(task, location, query_nodes, node if is_in_answer else None)
            predicts_answer_token = len(example.prompt) - 1 <= position < len(tokens) - 1
            if predicts_answer_token:
                facts.append(f"next token is {words[example.tokens[position + 1]]}")
        facts_by_token.append(facts)
    return facts_by_token


def _edge_facts(task: Task, example: Example, edge: int, role_kind: str) -> Facts:
    """Returns the facts of a token that is part of a listed edge."""
    source, target = map(task.node_text, example.graph.edges[edge])
    relation = f"{role_kind} of" if role_kind in ("source", "target") else "after"
    facts = [
        "in the edge list",
        f"{relation} an edge",
        f"{relation} an edge from {source}",
        f"in an edge from {source}",
    ]
    if role_kind != "source":  # at the source, the model has not seen the target yet
        whole_edge = f"{source}{example.graph.arrow}{target}"
        facts += [
            f"{relation} an edge into {target}",
            f"{relation} edge {whole_edge}",
            f"in an edge into {target}",
            f"in edge {whole_edge}",
        ]
    return facts


def _query_facts(
    task: Task, location: str, query_nodes: dict[str, int], answer_node: int | None
) -> Facts:
    """Returns the facts of a token after the edge list.

    `answer_node` is the node that the token writes, if it is in the answer and writes one.
    """
    facts = ["after the edge list", location]
    for role_name, node in query_nodes.items():
        statement = f"{role_name} is {task.node_text(node)}"
        facts += [statement, f"{location}, {statement}"]
        if answer_node == node:
            facts.append(f"answer is at the {role_name}")
    if answer_node is not None:
        facts.append(f"answer is at {task.node_text(answer_node)}")
    return facts


def _candidate_labels(facts_by_token: Iterable[Facts]) -> list[str]:
    """Returns the facts that are common enough to be a label, with `_ANY_TOKEN` first."""
    support = Counter(fact for facts in facts_by_token for fact in facts)
    common = [fact for fact, count in support.most_common(_MAX_FACTS) if count >= _MIN_SUPPORT]
    return [_ANY_TOKEN, *(fact for fact in common if fact != _ANY_TOKEN)]


class _FactCounts:
    """Counts the tokens at which each candidate label is true, and at which a feature fires too."""

    def __init__(self, labels: Sequence[str], feature_count: int) -> None:
        self.labels = labels
        self.row_of = {label: row for row, label in enumerate(labels)}
        self.is_true: Float[Tensor, " label"] = torch.zeros(len(labels))
        self.is_true_and_fires: Float[Tensor, "label feature"] = torch.zeros(
            len(labels), feature_count
        )

    def add(
        self, facts_by_token: Sequence[Facts], activations: Float[Tensor, "token feature"]
    ) -> None:
        # A token has few of the many labels, so which is true where is a sparse matrix.
        entries = []
        for token, facts in enumerate(facts_by_token):
            entries += [(self.row_of[fact], token) for fact in facts if fact in self.row_of]
        indices = torch.tensor(entries).T
        shape = (len(self.labels), len(facts_by_token))
        label_at_token = torch.sparse_coo_tensor(
            indices, torch.ones(len(entries)), shape, check_invariants=False
        )
        self.is_true += torch.bincount(indices[0], minlength=len(self.labels))
        self.is_true_and_fires += torch.sparse.mm(label_at_token, (activations > 0).float())

    @property
    def fires(self) -> Float[Tensor, " feature"]:
        """The number of tokens at which each feature fires."""
        return self.is_true_and_fires[_ANY_TOKEN_ROW]

    def f1(self) -> Float[Tensor, "label feature"]:
        """Returns the F1 of each label as a predictor of each feature's firing."""
        return 2 * self.is_true_and_fires / (self.is_true[:, None] + self.fires).clamp(min=1)


class _TopActivations:
    """Keeps each feature's highest activations so far, and the tokens at which they were seen."""

    def __init__(self, feature_count: int) -> None:
        # The example and position of every token so far. `token_indices` points into this list.
        self.tokens: list[tuple[Example, int]] = []
        self.facts_by_token: list[Facts] = []
        self.values = torch.zeros(0, feature_count)
        self.token_indices = torch.zeros(0, feature_count, dtype=torch.long)

    def add(
        self,
        examples: Sequence[Example],
        facts_by_token: Sequence[Facts],
        activations: Float[Tensor, "token feature"],
    ) -> None:
        self.facts_by_token += facts_by_token
        new_values, new_rows = activations.topk(min(_TOP_ACTIVATIONS, len(activations)), dim=0)
        values = torch.cat([self.values, new_values])
        token_indices = torch.cat([self.token_indices, new_rows + len(self.tokens)])
        self.values, winners = values.topk(min(_TOP_ACTIVATIONS, len(values)), dim=0)
        self.token_indices = token_indices.gather(0, winners)
        for example in examples:
            self.tokens += [(example, position) for position in range(1, len(example.tokens) - 1)]

    def shared_facts(self, feature: int) -> set[str]:
        """Returns the facts that are true at every one of the highest activations of a feature that fires."""
        is_active = self.values[:, feature] > 0
        token_indices = self.token_indices[is_active, feature].tolist()
        return set.intersection(*(set(self.facts_by_token[index]) for index in token_indices))

    def in_context(self, task: Task, feature: int) -> list[tuple[float, str]]:
        """Returns a feature's highest activations, each with the text that ends at its token."""
        values = self.values[:, feature].tolist()
        token_indices = self.token_indices[:, feature].tolist()
        contexts = []
        for value, token_index in zip(values, token_indices, strict=True):
            if value > 0:
                example, position = self.tokens[token_index]
                context = example.tokens[max(0, position - _CONTEXT_TOKENS) : position + 1]
                contexts.append((round(value, 3), task.vocab.decode(context)))
        return contexts


def _cards_from_counts(
    task: Task, fitting: _FactCounts, held_out: _FactCounts, top: _TopActivations
) -> list[Card | None]:
    """Returns each feature's card, with the best label on the fitting half that its top examples bear out."""
    fitting_f1 = fitting.f1()
    held_out_f1 = held_out.f1()
    token_count = fitting.is_true[_ANY_TOKEN_ROW] + held_out.is_true[_ANY_TOKEN_ROW]
    firing_rates = (fitting.fires + held_out.fires) / token_count
    cards: list[Card | None] = []
    for feature, fire_count in enumerate(fitting.fires.tolist()):
        if not fire_count:
            cards.append(None)
            continue
        # `_ANY_TOKEN` is always among these. Of labels that tie, the commonest comes first, and wins.
        possible_labels = top.shared_facts(feature) & fitting.row_of.keys()
        rows = sorted(fitting.row_of[label] for label in possible_labels)
        row = rows[fitting_f1[rows, feature].argmax()]
        # F1 is undefined if, on the held-out half, the feature never fires and the label never holds.
        has_f1 = bool(held_out.fires[feature] or held_out.is_true[row])
        card = Card(
            label=fitting.labels[row],
            f1=round(float(held_out_f1[row, feature]), 3) if has_f1 else None,
            chance_f1=round(float(held_out_f1[_ANY_TOKEN_ROW, feature]), 3) if has_f1 else None,
            rate=round(float(firing_rates[feature]), 5),
            top=top.in_context(task, feature),
            cases=int(held_out.fires[feature]),
        )
        cards.append(card)
    return cards
