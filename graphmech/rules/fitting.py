"""From a model to its rules, in five stages. All of them see only validation prompts.

1. Watch the model, and find the heads that matter (`watching.py`, `screening.py`).
2. Draft a rule for each of them from its attention (`drafting.py`).
3. Steer each rule's heads to other edges, and record what the model then says (`trials.py`).
4. Choose the answers and the rules that predict this best (`choosing.py`).
5. Drop the rules that are not needed, and name the sets for what they hold (`naming.py`).

If the result would not pass its tests, stages 2 to 4 are repeated with a draft of another style.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from graphmech.models import Reasoner
from graphmech.models.precision import full_float32
from graphmech.rules.choosing import ScoredProgram, choose_answers
from graphmech.rules.drafting import Drafter, trim_walk
from graphmech.rules.language import HeadGroup, Rules, rules_needed_for
from graphmech.rules.naming import name_sets
from graphmech.rules.passages import passages_to_fit
from graphmech.rules.screening import find_heads_that_matter
from graphmech.rules.shortfalls import AloneTest
from graphmech.rules.trials import Trials, run_trials
from graphmech.rules.watching import Observations
from graphmech.tasks import Example, Task
from graphmech.theories.results import MIN_ALONE

MAX_VOCABULARY = 5_000
MAX_TOKENS = 512
_MIN_ACCURACY_GAIN = 0.03
"""A rule that no answer uses stays only if its heads restore this share of the model's accuracy."""


def why_too_large(task: Task, examples: Sequence[Example]) -> str | None:
    """Returns why the task is too large for a fit, or None if it is within the limits."""
    longest = max(len(example.tokens) for example in examples)
    if len(task.vocab) <= MAX_VOCABULARY and longest <= MAX_TOKENS:
        return None
    return (
        f"programs are fitted for up to {MAX_VOCABULARY:,} distinct tokens and "
        f"examples of up to {MAX_TOKENS}, and this task has {len(task.vocab):,} and {longest:,}"
    )


@torch.no_grad()
@full_float32()
def fit_rules(reasoner: Reasoner, references: Sequence[Example]) -> Rules:
    """Fits rules to what the model says at each step of the right answers in `references`."""
    # Stage 1: watch.
    observations = Observations(reasoner, passages_to_fit(reasoner, references))
    head_groups = find_heads_that_matter(observations)

    drafter = Drafter(observations)
    alone_test = AloneTest(observations)
    trials: dict[HeadGroup, Trials] = {}
    candidates: list[ScoredProgram] = []
    # Stage 2: draft.
    for draft in drafter.drafts(head_groups):
        # Stage 3: steer.
        trials |= run_trials(observations, draft, already_steered=trials)
        # Stage 4: choose.
        candidate = choose_answers(draft, trials, drafter, alone_test)
        candidates.append(candidate)
        if candidate.passes_safely:
            break
    best = max(candidates, key=lambda candidate: candidate.score)

    # Stage 5: prune and name.
    program = _drop_needless_rules(best.program, alone_test)
    program = _trim_walks(program)
    return name_sets(program, reasoner.task)


def _drop_needless_rules(full_program: Rules, alone_test: AloneTest) -> Rules:
    """Drops the rules that no answer uses, except those whose heads the model cannot do without.

    Rules are put back, from the last to the first, until the model keeps its accuracy with the
    program's heads alone.
    """
    program = full_program.without_unused()
    for rule in reversed(full_program.rules):
        accuracy = alone_test.retained_accuracy(program.heads)
        if accuracy >= MIN_ALONE:
            break
        # Asking for any one of the rule's sets brings it back, with the rules that it depends on.
        names = program.made_names + rule.made_names[:1]
        with_rule = replace(program, rules=rules_needed_for(full_program.rules, names))
        if alone_test.retained_accuracy(with_rule.heads) > accuracy + _MIN_ACCURACY_GAIN:
            program = with_rule
    return program


def _trim_walks(program: Rules) -> Rules:
    """Trims the walks once more, since stage 4 may have found a new rule that reads one."""
    return replace(program, rules=tuple(trim_walk(rule, program.rules) for rule in program.rules))
