"""What rules are fitted to and tested against: the edges that heads look at, and what swaps do."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.models import Reasoner
from graphmech.programs.batch import Batch
from graphmech.programs.language import Unit
from graphmech.programs.observing import observe
from graphmech.programs.rules.language import Copy, Rule
from graphmech.programs.rules.running import Runner
from graphmech.programs.rules.states import Kept, States, Step, held_edges, steps_of
from graphmech.tasks import Example, Task

LEAST_SHARE, LEAST_LIFT = 0.6, 2
"""A confirmed rule's share of attention, and how many times that of even attention."""
_COVERED, _SAME_ANSWER, _LEAST_SEEKING = 0.3, 0.5, 0.25
_AT_ONCE, _JOINS_PER_CASE = 50, 4
Pair = tuple[Example, Example]


class Looks(NamedTuple):
    """One head's attention on the listed edges, from the tokens of one role."""

    rows: Int[numpy.ndarray, " look"]
    """Each token's step. A token of the prompt has the answer's first."""
    edges: Int[numpy.ndarray, " look"]
    """Where it stands, if that is in the list. Only earlier edges then count."""
    attention: Float[numpy.ndarray, "look edge"]


class Watched:
    """Where some heads look, in examples that are read up to their last token.

    A step counts only if what the model says there depends on the edge list and, if such steps are
    common, it is the first to depend on the goal. Elsewhere a head may look anywhere to no effect.
    """

    def __init__(
        self,
        reasoner: Reasoner,
        read: Sequence[Example],
        units: Sequence[Unit],
        recalls: bool,
        copies: Sequence[Copy],
    ) -> None:
        task = reasoner.task
        self.steps = [steps_of(task, example, recalls) for example in read]
        self.runner = Runner(States(task, self.steps))
        firsts = torch.tensor([0, *map(len, self.steps)]).cumsum(0)
        width, says = self.runner.states.listed.shape[1], []
        found: dict[Unit, list[tuple[Tensor, ...]]] = {unit: [] for unit in units}
        for first in range(0, len(read), _AT_ONCE):
            some = read[first : first + _AT_ONCE]
            seen = observe(reasoner.model, batch := Batch.of(task, some), units)
            says.append(seen.logits[0].softmax(-1))
            reads, seeks = (
                torch.minimum(says[-1], _says(reasoner, [edit(task, one) for one in some])).sum(1)
                < _SAME_ANSWER
                for edit in (_with_other_edges, _with_other_goal)
            )
            lengths = [len(own) for own in self.steps[first : first + _AT_ONCE]]
            seeks &= torch.cat([own.cumsum(0) == 1 for own in seeks.split(lengths)])
            edges, of_keys = _edges_at(batch, some, copies, width)
            for unit, pattern in seen.attention.items():
                positions = batch.positions[unit.role]
                every = max(1, positions.shape[1] // _JOINS_PER_CASE) if unit.role.is_listed else 1
                cases, columns = (one[::every] for one in (positions >= 0).nonzero(as_tuple=True))
                at, on_edges = positions[cases, columns], (pattern[0] @ of_keys)[cases, columns]
                rows = firsts[first + cases] + (at - batch.first_step[cases]).clamp(min=0)
                earlier = torch.arange(width) < edges[cases, at][:, None]
                own = rows - firsts[first]
                counts = reads[own] | (at < batch.first_step[cases])
                looks = rows, edges[cases, at] % width, on_edges[:, :-1] * earlier, seeks[own]
                found[unit] += [tuple(part[counts] for part in looks)] * bool(counts.any())
        self.says: Float[Tensor, "step vocab"] = torch.cat(says)
        self.looks: dict[Unit, Looks] = {}
        for unit in filter(found.get, found):
            *parts, seeking = (torch.cat(some).numpy() for some in zip(*found[unit], strict=True))
            is_search = unit.role.segment == "answer" and seeking.sum() >= _LEAST_SEEKING * len(
                read
            )
            self.looks[unit] = Looks(*(part[seeking] if is_search else part for part in parts))

    def _against(self, rules: Sequence[Rule], rule: Rule) -> Iterator[tuple[Looks, Kept]]:
        units = [Unit((head,), rule.role) for head in rule.heads]
        if units[0] in self.looks:
            rounds = self.runner.kept(rules, rule, *self.looks[units[0]][:2])
            yield from ((self.looks[unit], rounds[n % len(rounds)]) for n, unit in enumerate(units))

    def likeness(self, rules: Sequence[Rule], rule: Rule) -> float:
        """The cosine between its heads' attention on edges, and as much spread over those it keeps.

        A cosine sees little but peaks, so the share of attention that the rule covers is added.
        """
        sums = numpy.zeros(5)
        for (rows, _, attention), kept in self._against(rules, rule):
            count, mass = kept.sum(1), attention.sum(1)
            each = mass / numpy.where(count, count, kept.shape[1])
            on_kept = numpy.einsum("le,le->l", attention, kept)
            product = each @ numpy.where(count, on_kept, mass)
            lift = on_kept.sum() - mass @ (count / self.runner.states.counts[rows])
            sums += product, each @ mass, numpy.vdot(attention, attention), lift, mass.sum()
        sums[1:] += 1e-9
        return float(sums[0] / (sums[1] * sums[2]) ** 0.5 + _COVERED * sums[3] / sums[4])

    def is_confirmed(self, rules: Sequence[Rule], rule: Rule) -> bool:
        share, even, _ = self.share(rules, rule)
        return share >= max(LEAST_SHARE, LEAST_LIFT * even)

    def share(self, rules: Sequence[Rule], rule: Rule) -> tuple[float, float, int]:
        """Of its heads' attention on edges, the share on those it keeps. Then even attention's, and n."""
        sums, count = numpy.zeros(3), 0
        for (rows, edges, attention), kept in self._against(rules, rule):
            seen = edges if rule.is_join else self.runner.states.counts[rows]
            mass, count = attention.sum(1), len(rows)
            sums += (attention * kept).sum(), mass @ (kept.sum(1) / seen.clip(1)), mass.sum()
        return float(sums[0] / max(sums[2], 1e-9)), float(sums[1] / max(sums[2], 1e-9)), count


def _edges_at(
    batch: Batch, examples: Sequence[Example], copies: Sequence[Copy], width: int
) -> tuple[Int[Tensor, "case pos"], Float[Tensor, "case key edge"]]:
    """The edge that each token holds, or else `width`. Then the same for keys, as one-hot rows."""
    edges = torch.full(batch.tokens.shape[1:], width)
    for case, example in enumerate(examples):
        own = [width if at is None else at for at in held_edges(batch.task, example, copies)]
        edges[case, : len(own)] = torch.tensor(own)
    return edges, F.one_hot(edges.take_along_dim(batch.keys.clamp(min=0), 1), width + 1).float()


def _with_other_edges(task: Task, example: Example) -> Example:
    nodes = list(example.graph.nodes)
    renamed = example.graph.relabelled(dict(zip(nodes, nodes[1:] + nodes[:1], strict=True)))
    return task.example(renamed, example.query, example.answer)


def _with_other_goal(task: Task, example: Example) -> Example:
    passed = {*example.query.nodes, *task.layout.written_nodes(example.answer)}
    others = [node for node in example.graph.nodes if node not in passed]
    random.Random(str(example.prompt)).shuffle(others)
    query = example.query.relabelled(dict(zip(example.query.nodes[-1:], others, strict=False)))
    return task.example(example.graph, query, example.answer)


def _says(reasoner: Reasoner, read: Sequence[Example]) -> Float[Tensor, "step vocab"]:
    return observe(reasoner.model, Batch.of(reasoner.task, read)).logits[0].softmax(-1)


def each_swapped(task: Task, pairs: Sequence[Pair], units: Sequence[Unit]) -> Batch:
    """The two prompts of each pair, and then the first with one unit after another swapped."""
    alone = torch.eye(len(units), dtype=torch.bool)[..., None].expand(-1, -1, len(pairs))
    batch = Batch.of(task, *zip(*pairs, strict=True), last_only=True)
    return batch.with_swaps(dict(zip(units, alone, strict=True)), len(units))


class Swapped(NamedTuple):
    """For each pair a group of steps: its first prompt, its second, and the first with each swap."""

    steps: list[list[Step]]
    says: Float[Tensor, "pair step vocab"]
    looks: Float[Tensor, "unit pair step edge"]
    """From the last token of each unit's role."""

    @classmethod
    def of(
        cls,
        reasoner: Reasoner,
        pairs: Sequence[Pair],
        units: Sequence[Unit],
        recalls: bool,
        copies: Sequence[Copy],
    ) -> "Swapped":
        task, steps = reasoner.task, []
        says = [torch.zeros(0, len(units) + 2, len(task.vocab))]
        width = max((len(one.graph.edges) for pair in pairs for one in pair), default=1)
        looks = torch.zeros(len(units), len(pairs), len(units) + 2, width + 1)
        for first in range(0, len(pairs), _AT_ONCE):
            some = pairs[first : first + _AT_ONCE]
            batch = each_swapped(task, some, units)
            seen = observe(reasoner.model, batch, [u for u in units if not u.role.is_listed])
            says.append(seen.logits.softmax(-1).transpose(0, 1))
            _, of_keys = _edges_at(batch, [pair[0] for pair in some], copies, width)
            for unit, pattern in seen.attention.items():
                last = pattern[:, range(len(some)), batch.positions[unit.role].argmax(1)]
                on_edges = torch.einsum("rck,cke->cre", last, of_keys)
                looks[units.index(unit), first : first + len(some)] = on_edges
        for pair in pairs:
            both = [steps_of(task, example, recalls)[-1] for example in pair]
            steps.append(both + [both[0]._replace(swapped=unit) for unit in units])
        return cls(steps, torch.cat(says), looks[..., :-1])

    @property
    def changed(self) -> Tensor:
        """For each pair and step, whether the model's answer is another than the first prompt's."""
        tops = self.says.argmax(2)
        return tops != tops[:, :1]


def without_last_token(answered: Sequence[Example]) -> list[Example]:
    return [replace(example, answer=example.answer[:-1]) for example in answered]
