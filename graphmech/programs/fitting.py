"""From a model to its program. The fit sees the model's own answers, and never the right ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean, median_low
from typing import TypeVar

import torch

from graphmech.models import Reasoner
from graphmech.programs.batch import Batch
from graphmech.programs.drafting import NARROW, WIDE, draft
from graphmech.programs.language import Code, Unit
from graphmech.programs.naming import named
from graphmech.programs.observing import Observed, observe
from graphmech.programs.pruning import simplified
from graphmech.programs.record import Record
from graphmech.programs.rules.evidence import without_last_token
from graphmech.programs.rules.fitting import fit_rules
from graphmech.programs.rules.language import OPPOSITE, Copy, Rule, Rules
from graphmech.programs.rules.states import given_name
from graphmech.programs.tuning import Objective
from graphmech.programs.units import Edited, carried_by_heads, shared_jobs, telling_edits
from graphmech.tasks import Example, Task

T = TypeVar("T")
MAX_VOCABULARY, MAX_TOKENS = 5_000, 512
SHORT = 10
"""Lines. A longer program is sought among more conditions and variables, which takes longer."""
_PAIRS, _RANKING_PAIRS = 0.6, 0.2
"""For each example."""
_LEAST_CARRIED, _KEPT_BY_A_READER = 0.03, 0.8
_HEADS_PER_LINE, _SPARE_UNITS = 3, 1.3
"""For each line that may be kept, so many heads are compared and so many lines are drafted."""
_SPARE_LINES = 2
_SWAP_RUNS, _SWAPPED_SHARE = 2, 0.25
_CASES_PER_BATCH, _CASES_COMPARED = 100, 40
_UNFINISHED_NODES = 4


def beyond_limits(task: Task, examples: Sequence[Example]) -> str | None:
    """Why no program is fitted, if none is."""
    longest = max(len(example.tokens) for example in examples)
    if len(task.vocab) <= MAX_VOCABULARY and longest <= MAX_TOKENS:
        return None
    return (
        f"programs are fitted for up to {MAX_VOCABULARY:,} distinct tokens and "
        f"examples of up to {MAX_TOKENS}, and this task has {len(task.vocab):,} and {longest:,}"
    )


@torch.no_grad()
def fit_program(reasoner: Reasoner, answered: Sequence[Example], most_lines: int | None) -> Record:
    """`answered` holds the model's answers, and `most_lines` counts the outputs too."""
    answered = [_trimmed(reasoner.task, example) for example in answered]
    pairs = telling_edits(reasoner, answered, round(_PAIRS * len(answered)))
    read = without_last_token(answered)
    carried = carried_by_heads(reasoner, pairs, round(_RANKING_PAIRS * len(read)))
    heads = sorted(
        (one for one in carried if carried[one] >= _LEAST_CARRIED), key=lambda one: -carried[one]
    )
    rules, rival = fit_rules(reasoner, read, pairs, heads, _recalls(reasoner, answered))
    # An edit's effect thins out along a deep search, so its ranking alone would cut the search short.
    parts: list[Rule | Copy] = [*rules.rules, *rules.moving]
    walks = any(rule.walks_from for rule in rules.rules)
    looped = [r for r in rules.rules if walks and not r.is_join and _asks_of_plain_ends(r)]
    proven, heads = _each_head(parts), _beside_walks(reasoner.task, heads, rules, looped)
    heads.sort(key=lambda unit: unit not in proven)
    usual = SHORT * len(reasoner.task.layout.parts)
    lines = most_lines or min(2 * SHORT, max(usual, len(parts) + len(rules.answers) + _SPARE_LINES))
    read = _without_forced_tails(read, pairs)
    code = _formulas(reasoner, read, pairs, heads[: _HEADS_PER_LINE * lines], looped, lines)
    return Record(confirmed=False, code=code, rules=rules, rival=rival)


def _each_head(parts: Sequence[Rule | Copy]) -> set[Unit]:
    return {Unit((head,), part.role) for part in parts for head in part.heads}


def _beside_walks(
    task: Task, heads: list[Unit], rules: Rules, looped: Sequence[Rule]
) -> list[Unit]:
    """The heads that may become lines, beside those that are written from the `looped` rules.

    A looped head that copies in one loop often rests in the others, which would blur its line. So
    it is only taken where no other copy brings a rule the node that it needs.
    """
    seeds = {rule.role: rule.walks_from for rule in looped if rule.walks_from}
    feeding = [c for c in rules.moving if seeds.get(c.role) in (None, given_name(task, c.of))]
    written, copying = _each_head(looped), _each_head(feeding)
    unfed = {rule.role for rule in looped} - {unit.role for unit in copying - written}
    wanted = _each_head([*rules.rules, *rules.moving]) - written
    wanted |= {u for u in heads if u.role in unfed and (u in copying or u not in written)}
    return [unit for unit in heads if unit in wanted or not looped]


def _asks_of_plain_ends(rule: Rule) -> bool:
    return {*(m.end for m in rule.matches), *(keep.end for keep in rule.keeps)} <= {*OPPOSITE}


def _recalls(reasoner: Reasoner, answered: Sequence[Example]) -> bool:
    """Whether renaming the nodes takes much from its own answers. Only then may rules use the world."""
    task, renamed = reasoner.task, []
    if not (task.has_world and task.layout.lists_edges):
        return task.has_world
    for one in answered[:_CASES_PER_BATCH]:
        new = dict(zip(one.graph.nodes, [*one.graph.nodes[1:], *one.graph.nodes[:1]], strict=True))
        nodes = (task.layout.node_of.get(word) for word in task.layout.split(one.answer))
        words = zip(nodes, task.layout.split(one.answer), strict=True)
        answer = chain(*(task.layout.names[new[n]] if n in new else word for n, word in words))
        renamed.append(
            task.example(one.graph.relabelled(new), one.query.relabelled(new), tuple(answer))
        )
    both = (
        torch.cat(list(reasoner.likelihoods(some))) for some in (answered[: len(renamed)], renamed)
    )
    own, other = (float(one.mean()) for one in both)
    return other < _KEPT_BY_A_READER * own


def _without_forced_tails(read: Sequence[Example], pairs: Sequence[Edited]) -> list[Example]:
    """Where the goal decides one early step of a long answer, the many others would drown that one."""
    of_goals = (one for one, other in pairs if one.query.nodes[1:] != other.query.nodes[1:])
    decided = median_low([len(one.answer) for one in of_goals] or [0])
    if not decided or fmean(len(one.answer) for one in read) <= 2 * (decided + 1):
        return list(read)
    return [
        replace(one, answer=one.answer[: decided if n % 5 else None]) for n, one in enumerate(read)
    ]


def _formulas(
    reasoner: Reasoner,
    read: Sequence[Example],
    pairs: Sequence[Edited],
    heads: Sequence[Unit],
    looped: Sequence[Rule],
    most_lines: int,
) -> Code:
    """`heads` may become lines, and come the weightiest first."""
    seen = observe(reasoner.model, Batch.of(reasoner.task, read[:_CASES_COMPARED]), heads)
    units = shared_jobs(heads, seen)[: round(_SPARE_UNITS * most_lines)]
    units += [rule.unit for rule in looped]
    observed = _with_swaps(reasoner, pairs, units)
    for some in _in_batches(read, lambda one: one):
        observed.append(observe(reasoner.model, Batch.of(reasoner.task, some), units))
    drafted = draft(observed, units, looped, NARROW if most_lines <= SHORT else WIDE)
    code = simplified(drafted, Objective(observed, drafted), most_lines)
    # What is printed is then the whole program.
    code = code.with_weights(round(weight, 1) for weight in code.weights).without_unused()
    return named(code)


def _trimmed(task: Task, answered: Example) -> Example:
    """An answer that never ends would swell its whole batch."""
    ends = answered.answer[-len(task.layout.end) :] == task.layout.end
    cut = None if ends else _UNFINISHED_NODES * len(task.layout.parts)
    return replace(answered, answer=answered.answer[:cut])


def _in_batches(cases: Sequence[T], example: Callable[[T], Example]) -> list[list[T]]:
    """Cases of like shape together, so that little is padding."""
    ordered = sorted(cases, key=lambda one: (len(example(one).answer), len(example(one).tokens)))
    return [ordered[n : n + _CASES_PER_BATCH] for n in range(0, len(ordered), _CASES_PER_BATCH)]


def _with_swaps(
    reasoner: Reasoner, pairs: Sequence[Edited], units: Sequence[Unit]
) -> list[Observed]:
    """Each run swaps a random few of the units, which shows which of them later ones really read."""
    rng, observed = torch.Generator().manual_seed(0), []
    for some in _in_batches(pairs, lambda pair: pair.first):
        draws = torch.rand(len(units), _SWAP_RUNS, len(some), generator=rng)
        swaps = dict(zip(units, draws < _SWAPPED_SHARE, strict=True))
        batch = Batch.of(reasoner.task, *zip(*some, strict=True), last_only=True)
        observed.append(observe(reasoner.model, batch.with_swaps(swaps, _SWAP_RUNS), units))
    return observed
