"""From a model to its rules, in five stages. All of them see validation prompts alone.

1. Watch the model, and find the heads that look at edges to some effect (`watching.py`).
2. Draft a rule for each from its attention (`drafting.py`).
3. Steer each rule's heads, and note what the model then says (`trials.py`).
4. Choose the answers and the rules that foresee this best (`choosing.py`, by `scoring.py`).
5. Name the sets for what they hold (`naming.py`).

If the result would not pass its tests, stages 2 to 4 are repeated with a draft of another style.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import torch

from graphmech.graphs.graph import Graph
from graphmech.models import Reasoner
from graphmech.models.precision import full_float32
from graphmech.rules.choosing import Chooser
from graphmech.rules.drafting import STYLES, Drafter, cut_to_feed
from graphmech.rules.language import Rule, Rules, Unit, needed
from graphmech.rules.naming import named
from graphmech.rules.scoring import Alone, RoleEvidence
from graphmech.rules.trials import Trials, steered
from graphmech.rules.watching import Watched
from graphmech.tasks import Example, Task
from graphmech.theories.results import LEAST_ALONE
from graphmech.theories.steps import Passage, passages_of

MAX_VOCABULARY, MAX_TOKENS = 5_000, 512
_RARE = 0.005
_LEAST_GAIN = 0.03
_KEPT_BY_A_READER, _RENAMED = 0.8, 50
_WITH_A_CYCLE = 0.2
"""The share of the examples that is shown once more, with the goal on a cycle."""


def beyond_limits(task: Task, examples: Sequence[Example]) -> str | None:
    """Returns why no program is fitted, if none is."""
    longest = max(len(example.tokens) for example in examples)
    if len(task.vocab) <= MAX_VOCABULARY and longest <= MAX_TOKENS:
        return None
    return (
        f"programs are fitted for up to {MAX_VOCABULARY:,} distinct tokens and "
        f"examples of up to {MAX_TOKENS}, and this task has {len(task.vocab):,} and {longest:,}"
    )


class _Candidate(NamedTuple):
    """A program, with all the rules of its draft."""

    program: Rules
    penalty: float
    score: float


@torch.no_grad()
@full_float32()
def fit_rules(reasoner: Reasoner, references: Sequence[Example]) -> Rules:
    """Fits rules to what the model says at each step of the right answers in `references`."""
    if reasoner.task.notes_are_free:
        references = reasoner.with_own_notes(references) or references
    task, recalls = reasoner.task, _recalls(reasoner, references)
    passages = passages_of(task, references, recalls) + _stops(task, references, recalls)
    watched = Watched(reasoner, passages)
    drafter, heads, alone = Drafter(watched), watched.working_heads(), Alone(watched)

    drafts: list[tuple[Rule, ...]] = []
    trials: dict[Unit, Trials] = {}
    candidates: list[_Candidate] = []
    for style in STYLES:
        draft = drafter.draft(heads, style)
        if draft in drafts:
            continue
        drafts.append(draft)
        trials |= steered(watched, draft, skipped=trials)
        candidates.append(_candidate(drafter, draft, trials, alone))
        if not candidates[-1].penalty:
            break
    best = max(candidates, key=lambda candidate: candidate.score)
    program = _with_needed_heads(best.program, alone)
    # Steering may have shown that a rule reads a walk, which its draft did not know.
    in_order = tuple(cut_to_feed(rule, program.rules) for rule in program.rules)
    return named(replace(program, rules=in_order), task)


def _with_needed_heads(drafted: Rules, alone: Alone) -> Rules:
    """Drops the rules that no answer uses, but for those whose heads the model cannot do without."""
    program = drafted.without_unused()
    for rule in reversed(drafted.rules):
        if alone.kept(program.heads) >= LEAST_ALONE:
            break
        keeps = [*(keep for used in program.rules for keep in used.keeps), *rule.keeps[:1]]
        grown = replace(program, rules=needed(drafted.rules, (keep.name for keep in keeps)))
        if alone.kept(grown.heads) > alone.kept(program.heads) + _LEAST_GAIN:
            program = grown
    return program


def _candidate(
    drafter: Drafter, draft: tuple[Rule, ...], trials: Mapping[Unit, Trials], alone: Alone
) -> _Candidate:
    """Finds an answer for one role after another."""
    watched = drafter.watched
    own_trials = {rule.unit: trials[rule.unit] for rule in draft}
    steps_after = Counter(step.role for step in watched.steps)
    roles = [role for role, steps in steps_after.items() if steps >= _RARE * len(watched.steps)]
    program, penalty, score = Rules(draft), 0.0, 0.0
    for role in roles:
        chooser = Chooser(RoleEvidence(watched, role, own_trials), drafter, alone, program)
        chosen = chooser.choose()
        program = Rules(chosen.rules, program.answers + chosen.answers)
        penalty += chooser.penalty(chosen)
        score += chooser.score(chosen)
    return _Candidate(program, penalty, score)


def _stops(task: Task, references: Sequence[Example], recalls: bool) -> list[Passage]:
    """Returns last steps at which an edge leads from the goal back to the start.

    In many graphs no edge leaves the goal. Only here does it show whether the model stops because it
    is at the goal, or because there is no way on.
    """
    stops = []
    for example in references[: round(_WITH_A_CYCLE * len(references))]:
        walked = task.walked(example)
        if not (walked and task.layout.end and task.layout.scratchpad_end is None):
            continue
        start, goal = example.query.nodes[0], example.query.nodes[-1]
        unwalked = [edge for edge in example.graph.edges if edge not in walked]
        if unwalked and (goal, start) not in example.graph.index and example.graph.directed:
            edges = ((goal, start) if edge == unwalked[0] else edge for edge in example.graph.edges)
            answer = example.answer[: -len(task.layout.end)]
            passage = Passage(
                task, task.example(Graph(tuple(edges)), example.query, answer), recalls
            )
            del passage.steps[:-1]
            stops.append(passage)
    return stops


def _recalls(reasoner: Reasoner, references: Sequence[Example]) -> bool:
    """Tells whether renaming the nodes makes the answers much less likely. Only then may rules recall."""
    task = reasoner.task
    if not (task.has_world and task.layout.lists_edges):
        return task.has_world
    examples = references[:_RENAMED]
    renamed = [_renamed(task, example) for example in examples]
    own, other = (
        float(torch.cat([*reasoner.likelihoods(one)]).mean()) for one in (examples, renamed)
    )
    return other < _KEPT_BY_A_READER * own


def _renamed(task: Task, example: Example) -> Example:
    nodes, layout = example.graph.nodes, task.layout
    new_id = dict(zip(nodes, nodes[1:] + nodes[:1], strict=True))
    new_name = {layout.names[old]: layout.names[new] for old, new in new_id.items()}
    answer = chain.from_iterable(new_name.get(name, name) for name in layout.split(example.answer))
    graph, query = example.graph.relabelled(new_id), example.query.relabelled(new_id)
    return task.example(graph, query, tuple(answer))
