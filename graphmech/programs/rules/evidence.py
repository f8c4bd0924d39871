"""What rules are fitted to and tested against: the edges that heads look at, and what swaps do."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import NamedTuple

import numpy
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models import Reasoner
from graphmech.programs.batch import Batch
from graphmech.programs.language import Unit
from graphmech.programs.observing import Observed, observe
from graphmech.programs.rules.language import Rule, Rules
from graphmech.programs.rules.running import Runner
from graphmech.programs.rules.states import (
    Kept,
    States,
    Step,
    edge_table,
    held_edges,
    reads_scratchpad,
    steps_of,
)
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
        known: Rules,
    ) -> None:
        """`known` says which tokens stand for which edges."""
        task, says, decided = reasoner.task, list[Tensor](), []
        self.steps = [steps_of(task, example, recalls) for example in read]
        self.runner = Runner(States(task, self.steps))
        self._block_at, self._of_heads = reasoner.model.settings.block_at, cache(self._by_head)
        found, width = defaultdict(list), self.runner.states.listed.shape[1]
        for first in range(0, len(read), _AT_ONCE):
            some, before = read[first : first + _AT_ONCE], sum(map(len, says))
            seen = observe(reasoner.model, Batch.of(task, some), units)
            says.append(seen.logits[0].softmax(-1))
            reads, seeks = _decided_steps(reasoner, some, says[-1])
            decided.append(reads)
            for unit, (rows, edges, attention) in _looks(seen, some, known, width):
                counts = reads[rows] | (unit.role not in self.runner.states.rows)
                parts = rows + before, edges, attention, seeks[rows]
                found[unit].append([part[counts] for part in parts])
        self.says: Float[Tensor, "step vocab"] = torch.cat(says)
        self.reads: Bool[numpy.ndarray, " step"] = numpy.concatenate(decided)
        """Whether what the model says there depends on the edge list."""
        self.looks: dict[Unit, Looks] = {}
        for unit, batches in found.items():
            *whole, seeking = map(numpy.concatenate, zip(*batches, strict=True))
            if unit.role.segment == "answer" and seeking.sum() >= _LEAST_SEEKING * len(read):
                whole = [part[seeking] for part in whole]
            if len(whole[0]):
                self.looks[unit] = Looks(*whole)

    def _against(self, rules: Sequence[Rule], rule: Rule) -> Iterator[tuple[Looks, Kept]]:
        """Head by head. Once a walk has run out of edges, its heads may look anywhere."""
        if not (own := self._of_heads(rule.unit, bool(rule.walks_from))):
            return
        rounds = self.runner.kept(rules, rule, own[0].rows, own[0].edges)
        for (rows, edges, attention), kept in zip(own, cycle(rounds)):
            counted = attention * kept.any(1, keepdims=True) if rule.walks_from else attention
            yield Looks(rows, edges, counted), kept

    def _by_head(self, unit: Unit, walks: bool) -> list[Looks]:
        """A looped head that does not walk is idle in most loops, so each step takes its sharpest."""
        runs, found = defaultdict(list), []
        for head in unit.heads:
            if looks := self.looks.get(Unit((head,), unit.role)):
                runs[head if walks else (self._block_at(head.layer), head.head)].append(looks)
        for first, *others in runs.values():
            stacked = numpy.stack([one.attention for one in (first, *others)])
            sharpest = numpy.square(stacked).sum(2).argmax(0)
            found.append(first._replace(attention=stacked[sharpest, numpy.arange(len(sharpest))]))
        return found

    def at_edges(self, unit: Unit, least: float) -> Unit:
        """With just the heads that give edges so much of their attention."""
        looks = {head: self.looks.get(Unit((head,), unit.role)) for head in unit.heads}
        heads = (
            head for head, one in looks.items() if one and one.attention.sum(1).mean() >= least
        )
        return Unit(tuple(heads), unit.role)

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


def _on_edges(
    seen: Observed, examples: Sequence[Example], known: Rules, width: int
) -> Iterator[tuple[Unit, Float[Tensor, "run case column edge"]]]:
    """Each unit's attention. A token that stands for several edges shares it among them."""
    batch, shape = seen.batch, (seen.batch.tokens.shape[2], width)

    @cache
    def of_keys(in_scratchpad: bool) -> Float[Tensor, "case key edge"]:
        table = edge_table(batch.task, examples, known.copies, in_scratchpad, shape)
        table = table.take_along_dim(batch.keys.clamp(min=0)[..., None], 1)
        return table / table.sum(2, keepdim=True).clamp(min=1)

    for unit, pattern in seen.attention.items():
        yield unit, pattern @ of_keys(reads_scratchpad(known, unit))


def _looks(
    seen: Observed, examples: Sequence[Example], known: Rules, width: int
) -> Iterator[tuple[Unit, Looks]]:
    """Their rows count from the batch's first step. Of tokens in the list, only some are taken."""
    batch, held = seen.batch, [held_edges(seen.batch.task, one, known.copies) for one in examples]
    lengths = batch.asked.sum(1)
    for unit, attention in _on_edges(seen, examples, known, width):
        positions, is_join = batch.positions[unit.role], unit.role.is_listed
        every = max(1, positions.shape[1] // _JOINS_PER_CASE) if is_join else 1
        cases, columns = (one[::every] for one in (positions >= 0).nonzero(as_tuple=True))
        at, looked = positions[cases, columns], attention[0, cases, columns].numpy()
        rows = (lengths.cumsum(0) - lengths)[cases] + (at - batch.first_step[cases]).clamp(min=0)
        edges = numpy.array([held[case][n] or 0 for case, n in zip(cases, at, strict=True)])
        earlier = numpy.arange(width) < edges[:, None] if is_join else True
        yield unit, Looks(rows.numpy(), edges, looked * earlier)


def _decided_steps(
    reasoner: Reasoner, read: Sequence[Example], says: Float[Tensor, "step vocab"]
) -> tuple[Bool[numpy.ndarray, " step"], Bool[numpy.ndarray, " step"]]:
    """Those that depend on the edge list, and in each answer the first that depends on the goal."""
    task, decided = reasoner.task, []
    for edit in (_with_other_edges, _with_other_goal):
        edited = observe(reasoner.model, Batch.of(task, [edit(task, one) for one in read]))
        decided.append(torch.minimum(says, edited.logits[0].softmax(-1)).sum(1) < _SAME_ANSWER)
    by_answer = decided[1].split([len(one.answer) + 1 for one in read])
    return decided[0].numpy(), torch.cat([own & (own.cumsum(0) == 1) for own in by_answer]).numpy()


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
        known: Rules,
    ) -> "Swapped":
        task, steps = reasoner.task, []
        says = [torch.zeros(0, len(units) + 2, len(task.vocab))]
        width = max((len(one.graph.edges) for pair in pairs for one in pair), default=1)
        looks = torch.zeros(len(units), len(pairs), len(units) + 2, width)
        for first in range(0, len(pairs), _AT_ONCE):
            some = pairs[first : first + _AT_ONCE]
            batch = each_swapped(task, some, units)
            seen = observe(reasoner.model, batch, [u for u in units if not u.role.is_listed])
            says.append(seen.logits.softmax(-1).transpose(0, 1))
            for unit, attention in _on_edges(seen, [pair[0] for pair in some], known, width):
                last = attention[:, range(len(some)), batch.positions[unit.role].argmax(1)]
                looks[units.index(unit), first : first + len(some)] = last.transpose(0, 1)
        # A rule that fills the scratchpad hands the second prompt's edges on to those that read it.
        filling = [rule.unit for rule in known.rules if rule.fills_scratchpad]
        for pair in pairs:
            both = [steps_of(task, example, recalls)[-1] for example in pair]
            swaps = (both[0]._replace(swapped=u, edges=both[u in filling].edges) for u in units)
            steps.append([*both, *swaps])
        return cls(steps, torch.cat(says), looks)

    @property
    def changed(self) -> Tensor:
        """For each pair and step, whether the model's answer is another than the first prompt's."""
        tops = self.says.argmax(2)
        return tops != tops[:, :1]


def without_last_token(answered: Sequence[Example]) -> list[Example]:
    return [replace(example, answer=example.answer[:-1]) for example in answered]
