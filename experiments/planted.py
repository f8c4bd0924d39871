"""GPTs whose weights are set by code, so that their algorithm is known.

Each finds the middle node of a two-hop path in its own way. One last head, the same in all, writes
the rest of the answer: the start, the goal and `<END>`. The residual stream is cut into slots that each hold
one node as a one-hot vector. Two large constants make every LayerNorm all but linear, and a huge
rotary base leaves most of each head's dimensions unturned, so that they can match nodes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from graphmech.config.graph import RandomWorld
from graphmech.config.settings import DataSettings, ModelSettings
from graphmech.graphs.generators import generate_world
from graphmech.graphs.world import World
from graphmech.models.gpt import GPT
from graphmech.patching.pairs import Pair
from graphmech.rules.language import Rules
from graphmech.tasks.example import Evidence, Example
from graphmech.tasks.path import PathTask
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import END, START

NODES = 10
SETTINGS = ModelSettings(d_model=96, layers=6, heads=3, rope_base=10**18)
D_HEAD = SETTINGS.d_model // SETTINGS.heads
MAIN, SECOND, DECOY = range(SETTINGS.heads)
MLP = SETTINGS.heads
FRAME, LOUD = (SETTINGS.layers - 1, SECOND), 6.0
"""That last head, and a gain with which it drowns whatever the search finds at other steps."""

TOKEN, SOURCE, GOAL, FOUND, OUT, SPARE, EDGE_SOURCE, EDGE_TARGET = (
    slice(slot * NODES, (slot + 1) * NODES) for slot in range(8)
)
IS_START, DONE, ZERO, PLUS, MINUS, IS_PATH, SAY_END = range(8 * NODES, 8 * NODES + 7)
BALLAST = 100.0
TURNED = 8
"""A head's first dimensions turn with position, and the rest as good as never."""
SHARP = 20.0
"""Scaled by this, GELU is ReLU."""


@dataclass(frozen=True)
class Plan:
    """Layers count from 0."""

    search: Literal["forward", "backward", "together"]
    merge: int
    reads: tuple[int, int]
    """The layers of the first and the second look at the edge list."""
    through_mlp: bool = False
    """The merge layer's MLP has a neuron for each edge, and later heads read what those write."""
    decoys: bool = False
    """Heads that look where the working ones do, and write where nothing reads."""
    backup: Literal["twin", "dormant"] | None = None
    """The last head shares its work with a twin, or has a stand-in that wakes if it fails."""

    @property
    def read_layers(self) -> tuple[int, int]:
        """Of the path's first and second edge."""
        return self.reads[::-1] if self.search == "backward" else self.reads

    def sites(self, pair: Pair) -> set[tuple[int, int, int]]:
        """The (layer, unit, position) that carry the pair's difference, by construction."""
        example = pair.first.example
        target, last = 2 + 3 * pair.edge, len(example.tokens) - 1
        sites = set() if pair.edit.end else {(self.merge, MAIN, target)}
        sites |= {(self.merge, MLP, target)} if self.through_mlp else set()
        early, late = self.reads
        if self.search == "together":
            return sites | {(early, SECOND if pair.edit.place else MAIN, last), (early, MLP, last)}
        sites |= {(early, MAIN, last)} if self.read_layers[pair.edit.place] == early else set()
        sites |= {(late, SECOND, last)} if self.backup == "twin" else set()
        return sites | {(late, MAIN, last)}

    def mismatches(self, program: Rules) -> list[str]:
        """Where fitted rules differ from those planted, in their heads or in the edges that they keep."""
        leaves, ends = ("source", "current"), ("target", "goal")
        early, late = self.reads
        last = tuple((late, head) for head in (MAIN, SECOND)[: 1 + (self.backup == "twin")])
        by_search: dict[str, dict[Any, set]] = {
            "forward": {((early, MAIN),): {leaves}, last: {ends, ("source", "successors")}},
            "backward": {((early, MAIN),): {ends}, last: {leaves, ("target", "before_goal")}},
            "together": {((early, MAIN),): {leaves}, ((early, SECOND),): {ends}},
        }
        planted = by_search[self.search]
        found: dict[Any, set] = {
            rule.heads: {(m.end, "not " * m.negated + m.nodes) for m in rule.matches}
            for rule in program.rules
        }
        return [
            f"{heads}: planted {planted.get(heads)}, found {found.get(heads)}"
            for heads in planted | found
            if planted.get(heads) != found.get(heads)
        ]


PLANS = {
    "forward, early": Plan("forward", 0, (1, 2)),
    "backward, late": Plan("backward", 2, (4, 5)),
    "forward, MLP": Plan("forward", 2, (3, 5), through_mlp=True),
    "backward, MLP": Plan("backward", 1, (2, 3), through_mlp=True),
    "both ends at once": Plan("together", 1, (3, 3)),
    "decoys": Plan("backward", 1, (3, 4), through_mlp=True, decoys=True),
    "twin heads": Plan("forward", 1, (2, 4), backup="twin"),
    "dormant backup": Plan("backward", 0, (2, 3), backup="dormant"),
}


class MiddleNodeTask(PathTask):
    """Paths of two hops, of which only the step to the middle node is measured."""

    def __init__(self, world: World) -> None:
        super().__init__(world, hops=2)

    def evidence(self, example: Example) -> list[Evidence | None]:
        return [
            step if place == 1 else None for place, step in enumerate(super().evidence(example))
        ]


def planted_source(seed: int = 0) -> ExampleSource:
    world = generate_world(RandomWorld(nodes=NODES, density=0.8), seed)
    data = DataSettings(max_nodes=NODES, edge_drop=0.8)
    return ExampleSource(MiddleNodeTask(world), data, seed)


def _reading(slot: slice | int) -> Tensor:
    """Rows that read a slot. Taking away a dimension that stays 0 undoes the norm's centring."""
    identity = torch.eye(SETTINGS.d_model)
    return identity[slot].view(-1, SETTINGS.d_model) - identity[ZERO]


Match = tuple[slice | int, slice | int, float]
"""The query's slot, the key's slot, and what it adds to the score when they agree."""


class _Builder:
    def __init__(self, task: Task) -> None:
        self.model = model = GPT(SETTINGS, len(task.vocab)).requires_grad_(False)
        for parameter in model.parameters():
            parameter.zero_()
        for norm in model.modules():
            if isinstance(norm, torch.nn.LayerNorm):
                norm.weight.fill_(BALLAST * math.sqrt(2 / SETTINGS.d_model))
        nodes = [tokens[0] for tokens in task.layout.names]
        model.embed.weight[nodes, TOKEN] = torch.eye(NODES)
        model.embed.weight[START, IS_START] = 1
        model.embed.weight[:, PLUS], model.embed.weight[:, MINUS] = BALLAST, -BALLAST
        model.embed.weight[task.vocab.keyword("PATH"), IS_PATH] = 1
        model.unembed.weight[nodes] = 16 * _reading(OUT)
        model.unembed.weight[END] = 16 * _reading(SAY_END)[0]

    def _copy(self, layer: int, head: int, read: slice, write: slice, gain: float = 1) -> None:
        block, rows = self.model.block(layer), slice(head * D_HEAD, head * D_HEAD + NODES)
        block.value.weight[rows] = _reading(read)
        block.out.weight[write, rows] = gain * torch.eye(NODES)

    def look_back(
        self, layer: int, head: int, distance: int, write: slice, gain: float = 1
    ) -> None:
        """A head that copies the token `distance` places before."""
        block = self.model.block(layer)
        [[[rotations, *_]]] = self.model.rotations(torch.tensor([[distance]]))
        for pair, weight in enumerate((60.0, 180.0, 180.0)):
            row = head * D_HEAD + 2 * pair
            block.query.bias[row] = weight * math.sqrt(D_HEAD)
            block.key.bias[row : row + 2] = torch.view_as_real(rotations[pair])
        self._copy(layer, head, TOKEN, write, gain)

    def frame_the_answer(self) -> None:
        """In `S a E c PATH a b c`, 3 back from each step are a, `E`, c and `PATH`, which means the end."""
        layer, head = FRAME
        self.look_back(layer, head, 3, OUT, LOUD)
        block, row = self.model.block(layer), head * D_HEAD + NODES
        block.value.weight[row], block.out.weight[SAY_END, row] = _reading(IS_PATH)[0], LOUD

    def look_up(
        self,
        layer: int,
        head: int,
        matches: Sequence[Match],
        read: slice,
        write: slice,
        gain: float = 1,
    ) -> None:
        """A head that copies from the edges whose slots match the query's."""
        block, row = self.model.block(layer), head * D_HEAD + TURNED
        for asked, offered, weight in matches:
            rows = slice(row, row + len(_reading(asked)))
            block.query.weight[rows] = weight * math.sqrt(D_HEAD) * _reading(asked)
            block.key.weight[rows] = _reading(offered)
            row = rows.stop
        # Only an edge's target is a node that follows a node.
        block.query.bias[row] = 12 * math.sqrt(D_HEAD)
        block.key.weight[row] = (_reading(TOKEN) + _reading(SOURCE)).sum(0)
        self._copy(layer, head, read, write, gain)

    def neurons(self, layer: int, inputs: Tensor, threshold: float, outputs: Tensor) -> None:
        mlp, count = self.model.block(layer).mlp, len(inputs)
        mlp.up.weight[:count], mlp.up.bias[:count] = SHARP * inputs, -SHARP * threshold
        mlp.down.weight[:, :count] = outputs.T / SHARP


def planted_model(task: Task, plan: Plan) -> GPT:
    build, writing = _Builder(task), torch.eye(SETTINGS.d_model)
    build.frame_the_answer()
    build.look_back(0, SECOND, 2, GOAL)
    build.look_back(plan.merge, MAIN, 1, SOURCE)
    source, target = SOURCE, TOKEN
    if plan.through_mlp:
        source, target = EDGE_SOURCE, EDGE_TARGET
        inputs = (_reading(SOURCE)[:, None] + _reading(TOKEN)).flatten(0, 1)
        outputs = (writing[source][:, None] + writing[target]).flatten(0, 1)
        build.neurons(plan.merge, inputs, 1.25, outputs / 0.75)

    early, late = plan.reads
    # Each look: the query's slot, the end of the edge that it must match, and the end to copy.
    from_start, from_goal = (TOKEN, source, target), (GOAL, target, source)
    if plan.search == "together":
        for head, (asked, offered, copied), write in (
            (MAIN, from_start, FOUND),
            (SECOND, from_goal, SPARE),
        ):
            build.look_up(early, head, [(asked, offered, 8)], copied, write)
        # min(a, b) = relu(a) - relu(a - b) keeps the nodes that both heads found.
        inputs = torch.cat([_reading(FOUND), _reading(FOUND) - _reading(SPARE)])
        build.neurons(early, inputs, 0, 3 * torch.cat([writing[OUT], -writing[OUT]]))
        return build.model

    first, second = (from_start, from_goal) if plan.search == "forward" else (from_goal, from_start)
    narrow: list[Match] = [(*first[:2], 8)]
    choose: list[Match] = [(*second[:2], 24), (FOUND, second[2], 16)]
    build.look_up(early, MAIN, narrow, first[2], FOUND)
    for head in (MAIN, SECOND) if plan.backup == "twin" else (MAIN,):
        build.look_up(late, head, choose, second[2], OUT, 0.5 if plan.backup == "twin" else 1)
    if plan.backup == "dormant":
        build.neurons(late, _reading(OUT), 0.25, writing[DONE].expand(NODES, -1))
        build.look_up(late + 1, MAIN, [*choose, (DONE, IS_START, 1000)], second[2], OUT)
    if plan.decoys:
        build.look_back(plan.merge - 1, DECOY, 1, SPARE)
        build.look_up(early - 1, DECOY, [(*second[:2], 8)], second[2], SPARE)
        build.look_up(late + 1, DECOY, choose, second[2], SPARE)
    return build.model
