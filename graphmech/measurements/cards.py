"""Feature cards: where a feature fires most, and the fact about the task that best predicts it.

Labels are computed from token roles and node ids. One half of the examples picks the label, and the
other half scores it.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from graphmech.measurements import Measurement, Metric, Result, Subject, mean_of
from graphmech.measurements.fidelity import record
from graphmech.models import Reasoner, Transcoder
from graphmech.tasks import Example, Task

CARDS_FILE = "cards.json"
TOP_EXAMPLES = 4
_CONTEXT_TOKENS = 9
_MIN_SUPPORT = 3
_LEAST_GAIN = 0.1
_MAX_FACTS = 8192
_ANY = "any token"


@dataclass(frozen=True)
class Card:
    label: str
    f1: float | None
    """Of "the label holds" as a predictor of "the feature fires", on held-out examples."""
    chance_f1: float | None
    """The same for a label that always holds."""
    rate: float
    """The share of tokens on which it fires."""
    top: list[tuple[float, str]]
    """Its highest activations, each with the text up to and with that token."""

    @property
    def is_telling(self) -> bool:
        """Whether the label does clearly better than chance. Only then is a feature named by it."""
        return self.f1 is not None and self.f1 >= (self.chance_f1 or 0) + _LEAST_GAIN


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
            ("cards/features", "feature"),
            {"a label that always holds": "cards/chance_f1"},
            compared=False,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        examples = subject.setup.source.examples("val", subject.settings.analysis.card_examples)
        cards = feature_cards(subject, subject.features, examples)
        scored = [card for layer in cards for card in layer if card and card.f1 is not None]
        metrics = {"cards/f1": mean_of(card.f1 for card in scored), "cards/features": len(scored)}
        metrics["cards/chance_f1"] = mean_of(card.chance_f1 for card in scored)
        records = [[card and asdict(card) for card in layer] for layer in cards]
        return Result(metrics, files={CARDS_FILE: records})


def token_facts(task: Task, example: Example) -> list[list[str]]:
    """For each token, the true statements that a feature there could stand for."""
    text, arrow = task.node_text, example.graph.arrow
    tokens, words = task.layout.tokens(example), task.vocab.words
    known: dict[str, int] = {}
    facts = []
    for position, (role, edge, node) in enumerate(tokens):
        token = example.tokens[position]
        true = [_ANY, f"token {words[token]}"]
        if node is not None:
            true += ["any node", f"node {text(node)}"]
        if edge is not None:
            u, v = map(text, example.graph.edges[edge])
            where = {"source": "source of", "target": "target of"}.get(role.kind, "after")
            true += ["in the edge list", f"{where} an edge", f"{where} an edge from {u}"]
            true.append(f"in an edge from {u}")
            if role.kind != "source":
                true += [f"{where} an edge into {v}", f"{where} edge {u}{arrow}{v}"]
                true += [f"in an edge into {v}", f"in edge {u}{arrow}{v}"]
        elif role.segment != "list":
            where = "in the answer" if role.segment == "answer" else f"at {words[token]}"
            if role.segment == "query" and node is not None:
                known[role.name], where = node, f"at the {role.name}"
            true += ["after the edge list", where]
            for name, asked in known.items():
                true += [f"{name} is {text(asked)}", f"{where}, {name} is {text(asked)}"]
                true += [f"answer is at the {name}"] * (role.segment == "answer" and node == asked)
            if role.segment == "answer" and node is not None:
                true.append(f"answer is at {text(node)}")
            if len(example.prompt) - 1 <= position < len(tokens) - 1:
                true.append(f"next token is {words[example.tokens[position + 1]]}")
        facts.append(true)
    return facts


class _Counts:
    """How often each fact holds, and how often it holds where each feature fires."""

    def __init__(self, facts: dict[str, int], features: int) -> None:
        self.facts = facts
        self.held = torch.zeros(len(facts))
        self.both = torch.zeros(len(facts), features)

    def add(self, true: Sequence[Sequence[str]], fires: Float[Tensor, "token feature"]) -> None:
        held = ((fact, at) for at, facts in enumerate(true) for fact in facts)
        pairs = [(self.facts[fact], at) for fact, at in held if fact in self.facts]
        places, ones = torch.tensor(pairs).T, torch.ones(len(pairs))
        shape = (len(self.facts), len(true))
        holds = torch.sparse_coo_tensor(places, ones, shape, check_invariants=False)
        self.held += torch.bincount(places[0], minlength=len(self.facts))
        self.both += torch.sparse.mm(holds, fires)

    def f1(self) -> Float[Tensor, "fact feature"]:
        return 2 * self.both / (self.held[:, None] + self.both[self.facts[_ANY]]).clamp(min=1)


def feature_cards(
    reasoner: Reasoner, transcoder: Transcoder, examples: Sequence[Example]
) -> list[list[Card | None]]:
    """By layer and feature. A feature that never fires on the labelling half has no card."""
    model, task = reasoner.model, reasoner.task
    halves = examples[: len(examples) // 2], examples[len(examples) // 2 :]
    facts_of = {id(example): token_facts(task, example)[1:-1] for example in examples}
    support = Counter(f for one in halves[0] for true in facts_of[id(one)] for f in true)
    common = [fact for fact, n in support.most_common(_MAX_FACTS) if n >= _MIN_SUPPORT]
    facts = {fact: n for n, fact in enumerate(dict.fromkeys([_ANY, *common]))}
    width = transcoder.layers * transcoder.features
    fit, held_out = _Counts(facts, width), _Counts(facts, width)
    places: list[tuple[Example, int]] = []
    top_values, top_places = torch.zeros(0, width), torch.zeros(0, width, dtype=torch.long)
    for counts, half in zip((fit, held_out), halves, strict=True):
        for batch in record(model, transcoder, half):
            values = transcoder.encode(batch.mlp_inputs).detach().transpose(0, 1).flatten(1).cpu()
            by_token = [t for example in batch.examples for t in facts_of[id(example)]]
            counts.add(by_token, (values > 0).float())
            best, rows = values.topk(min(TOP_EXAMPLES, len(values)), dim=0)
            pooled = torch.cat([top_values, best])
            top_values, order = pooled.topk(min(TOP_EXAMPLES, len(pooled)), dim=0)
            top_places = torch.cat([top_places, rows + len(places)]).gather(0, order)
            for example in batch.examples:
                places += [(example, at) for at in range(1, len(example.tokens) - 1)]

    labels, chosen, scores = list(facts), fit.f1().argmax(0).tolist(), held_out.f1()
    rates = (fit.both[0] + held_out.both[0]) / len(places)
    cards: list[Card | None] = []
    for feature, fact in enumerate(chosen):
        scored = bool(held_out.both[0, feature] or held_out.held[fact])
        top = zip(top_values[:, feature].tolist(), top_places[:, feature].tolist(), strict=True)
        card = Card(
            labels[fact],
            round(float(scores[fact, feature]), 3) if scored else None,
            round(float(scores[0, feature]), 3) if scored else None,
            round(float(rates[feature]), 5),
            [(round(value, 3), _context(task, *places[row])) for value, row in top if value > 0],
        )
        cards.append(card if fit.both[0, feature] else None)
    return [cards[at : at + transcoder.features] for at in range(0, width, transcoder.features)]


def _context(task: Task, example: Example, position: int) -> str:
    return task.vocab.decode(example.tokens[max(0, position - _CONTEXT_TOKENS) : position + 1])
