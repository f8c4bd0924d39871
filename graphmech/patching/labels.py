"""Where each head looks, in the roles that the task gives its tokens.

A candidate label is a kind of position and a set of tokens to look at from there. One half of the
examples picks the label whose share of attention is furthest above chance, and the other scores it.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.models.reasoner import Reasoner
from graphmech.patching.activations import Activations
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task

ANSWER = "the answer"
_EDGE_VIEWERS = {
    "source": "an edge's source",
    "target": "an edge's target",
    "separator": "the separator after an edge",
}
_MIN_CARRIED, _MIN_SHARE_CARRIED = 0.05, 0.25

Looks = dict[tuple[str, str], Float[Tensor, "layer head 3"]]
"""By (from, to): the sums of attention and of its chance level, and the positions behind them."""


class HeadLabel(NamedTuple):
    text: str
    share: float
    """Of the head's attention from those positions, on held-out examples."""
    chance: float
    """The share that even attention would give."""
    positions: int


HeadLabels = dict[tuple[int, int], HeadLabel]
"""By layer and head."""


def viewers(task: Task, example: Example, answering: Sequence[int]) -> list[str | None]:
    """What to call each position as a place to look from. `answering` predict the steps."""
    asked = task.query_node_names(example.query)
    slots = task.layout.slots(len(example.graph.edges), example.query.form)
    names: list[str | None] = []
    for position, role in enumerate(task.roles(example)):
        name = _EDGE_VIEWERS.get(role.kind)
        if role.kind == "query":
            name = f"the {asked[slots[position][0].node]}"
        elif role.kind == "keyword":
            name = f"the keyword {task.vocab.words[example.tokens[position]]}"
        names.append(ANSWER if position in answering else name)
    return names


def _targets(task: Task, example: Example) -> Iterator[tuple[str, Bool[Tensor, "query key"]]]:
    """Sets of tokens to look at. Among labels that cover the same tokens, the earlier one wins."""
    roles, edges = task.roles(example), example.graph.edges
    position = torch.arange(len(roles))
    edge = torch.tensor([-1 if role.edge is None else role.edge for role in roles])
    source, target = torch.tensor([*edges, (-1, -1)])[edge].unbind(1)
    own_edge, is_listed = edge[:, None] == edge, edge >= 0

    def of_kind(kind: str) -> Bool[Tensor, " pos"]:
        return torch.tensor([role.kind == kind for role in roles])

    yield "itself", position[:, None] == position
    yield task.vocab.words[example.tokens[0]], of_kind("start").expand(len(roles), -1)
    yield "its source", own_edge & of_kind("source")
    yield "its target", own_edge & of_kind("target")
    yield "the edge before", (edge[:, None] == edge + 1) & is_listed

    nodes = {"its source": source, "its target": target.where(~of_kind("source"), -1)}
    slots = enumerate(task.layout.slots(len(edges), example.query.form))
    places = sorted((slot.node, at) for at, (slot, _) in slots if slot.kind == "query")
    asked = torch.tensor([at for _, at in places], dtype=torch.long).view(-1, task.node_width)
    names = task.query_node_names(example.query)
    for name, node, tokens in zip(names, example.query.nodes, asked, strict=False):
        yield (
            f"the {name} in the query",
            torch.isin(position, tokens) & (position > tokens[-1])[:, None],
        )
        nodes[f"the {name}"] = torch.where(position >= tokens[-1], node, -1)
    yield "the token before", position[:, None] == position + 1

    current, needed = torch.full_like(position, -1), torch.full_like(position, -1)
    evidence = torch.zeros_like(own_edge)
    for place, step in enumerate(task.evidence(example)):
        if step:
            at = len(example.prompt) - 1 + place
            here = task.current_node(replace(example, answer=example.answer[:place]))
            current[at], needed[at] = -1 if here is None else here, step.needed
            evidence[at] = torch.isin(edge, torch.tensor(step.edges))
    for name, node_at in (nodes | {"the current node": current}).items():
        others = is_listed & ~own_edge
        leave, end = (others & (node_at[:, None] == side) for side in (source, target))
        if example.graph.directed:
            yield f"edges that leave {name}", leave
            yield f"edges that end at {name}", end
        else:
            yield f"edges that touch {name}", leave | end
    yield "the edge that the next token needs", (needed[:, None] == edge) & is_listed
    yield "the evidence edges", evidence


def _looks(reasoner: Reasoner, examples: Sequence[Example]) -> Looks:
    model, task = reasoner.model, reasoner.task
    looks: Looks = defaultdict(lambda: torch.zeros(()))
    for example in examples:
        [seen] = Activations.of_each(model, [example.tokens])
        patterns = torch.stack([seen[f"pattern.{n}"] for n in range(model.settings.layers)]).cpu()
        steps = enumerate(task.evidence(example), len(example.prompt) - 1)
        names = viewers(task, example, [position for position, step in steps if step])
        kinds = [name for name in dict.fromkeys(names) if name]
        members = torch.tensor([[name == kind for name in names] for kind in kinds]).to(patterns)
        targets = dict(_targets(task, example))
        masks = torch.stack(list(targets.values())).to(patterns).tril()
        attention = torch.einsum("lhqk,tqk->tlhq", patterns, masks)
        chance = (masks.sum(2) / torch.arange(1, len(names) + 1))[:, None, None]
        columns = torch.stack(torch.broadcast_tensors(attention, chance, chance.new_ones(())), -1)
        for kind, by_target in zip(
            kinds, torch.einsum("vq,tlhqc->vtlhc", members, columns), strict=True
        ):
            for target, sums in zip(targets, by_target, strict=True):
                looks[kind, target] = looks[kind, target] + sums
    return looks


def label_heads(
    reasoner: Reasoner,
    references: Sequence[Example],
    carried: Mapping[str, Float[Tensor, "layer head"]] | None = None,
) -> HeadLabels:
    """`carried` is each head's mean absolute score at each kind of position.

    A head does different things at different positions, so where it carries part of the answer, the
    label describes those positions.
    """
    model, half = reasoner.model, len(references) // 2
    fit, held_out = (_looks(reasoner, part) for part in (references[:half], references[half:]))
    candidates = [key for key in fit if key in held_out]
    labels = {}
    for layer in range(model.settings.layers if candidates else 0):
        for head in range(model.settings.heads):
            weights = {name: float(value[layer, head]) for name, value in (carried or {}).items()}
            floor = max(_MIN_CARRIED, _MIN_SHARE_CARRIED * sum(weights.values()))
            active = [key for key in candidates if weights.get(key[0], 0) >= floor]
            sums = torch.stack([fit[key][layer, head] for key in active or candidates])
            lifts = ((sums[:, 0] - sums[:, 1]) / sums[:, 2]).round(decimals=4)
            best = (active or candidates)[int(lifts.argmax())]
            attention, chance, count = held_out[best][layer, head].tolist()
            labels[layer, head] = HeadLabel(
                f"from {best[0]} to {best[1]}", attention / count, chance / count, round(count)
            )
    return labels
