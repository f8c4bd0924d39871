"""Does the model use its thoughts, which are the latent thoughts or pause tokens after its prompt?

There are three tests, and each looks at the answer's first real choice.

- `followed`: one thought is patched in from the prompt for another goal. Does the model turn there?
- `averaged`: every thought is replaced by its mean over prompts. Does the accuracy drop?
- `cut_short`: the model gets only a few thoughts. Does it lose the far goals, and keep the near ones?
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch

from graphmech.measurements import Findings, Metric, Scalars, Subject, Verdict, mean_of, under
from graphmech.measurements.accuracy.look_ahead import chance_of_guessing
from graphmech.measurements.accuracy.other_goals import goal_pairs, share_turned
from graphmech.measurements.accuracy.thought_patching import (
    patched_top_tokens,
    record_thoughts,
    unpatched_top_tokens,
)
from graphmech.measurements.significance import is_higher
from graphmech.tasks import Choice, Example
from graphmech.words import counted

_MAX_EXAMPLES = 600
_FEW_THOUGHTS = 3
"""How many thoughts the model gets when they are cut short."""
_TOO_FAR = _FEW_THOUGHTS + 3
"""From this many edges on, a search of one edge for each of the few thoughts falls well short."""
_MIN_FOLLOWING_GAIN = 0.5
"""To follow a thought, the model must turn this much more often than with the unedited one."""
_MIN_AVERAGING_DROP = 0.1
"""To need its thoughts, the model must lose this much accuracy when they are averaged."""

METRICS = (
    Metric(
        "thoughts/followed",
        "Another goal's thought",
        "how often the first step turns to another goal when one thought, half way through the "
        "search, is taken from that goal's prompt",
        cases=("thoughts/followed/examples", "example"),
        controls={"with its own thought": "thoughts/followed/unedited"},
        compared=False,
    ),
    Metric(
        "thoughts/averaged",
        "Averaged thoughts",
        "the share of right first choices when each thought is its mean over prompts",
        cases=("thoughts/averaged/examples", "example"),
        controls={
            "with its own thoughts": "thoughts/averaged/intact",
            "chance": "thoughts/averaged/chance",
        },
        compared=False,
    ),
    Metric(
        "thoughts/cut_short",
        "Thoughts cut short",
        f"the share of right first choices with {_FEW_THOUGHTS} thoughts, where {_TOO_FAR} or more "
        "edges are left",
        cases=("thoughts/cut_short/examples", "example"),
        controls={
            "with all thoughts": "thoughts/cut_short/intact",
            f"with {_FEW_THOUGHTS} thoughts and at most as many edges": "thoughts/cut_short/near",
            "chance": "thoughts/cut_short/chance",
        },
        compared=False,
    ),
)


class _Step(NamedTuple):
    """The step of one answer at which the model is tested."""

    prompt: Example
    """The example, with its right answer up to this step."""
    choice: Choice


def measure(subject: Subject) -> Scalars:
    """Returns the `thoughts/*` metrics, or none if the model takes no thoughts."""
    if not subject.task.layout.thoughts:
        return {}
    examples = subject.examples[:_MAX_EXAMPLES]
    steps = _first_choices(subject, examples)
    metrics = _with_another_goals_thought(subject, examples)
    metrics |= _with_averaged_thoughts(subject, steps)
    metrics |= _with_thoughts_cut_short(subject, steps)
    return {f"thoughts/{name}": value for name, value in metrics.items()}


def _first_choices(subject: Subject, examples: Sequence[Example]) -> list[_Step]:
    """Returns each answer's first step that needs a search, for the answers that have one.

    Such a step can go wrong, and the goal is not next. Where answers walk no edges, it is their first
    token.
    """
    steps = []
    for example in examples:
        for position, choice in enumerate(subject.task.choices(example)):
            needs_search = choice.can_go_wrong and choice.edges_left > 1
            if needs_search or not subject.walks_edges:
                prompt = replace(example, answer=example.answer[:position])
                steps.append(_Step(prompt, choice))
                break
    return steps


def _with_another_goals_thought(subject: Subject, examples: Sequence[Example]) -> Scalars:
    """Returns how often one thought from another goal's prompt turns the model to that goal."""
    task = subject.task
    if not task.answers_are_paths:
        return {}
    rng = subject.setup.source.rng("thoughts")
    pairs = [pair for pair in goal_pairs(task, examples, rng) if pair.other_distance > 1]

    # A search that takes one edge in each thought is half done at the patched thought.
    is_patched = torch.zeros(len(pairs), task.layout.thoughts, dtype=torch.bool)
    for row, pair in enumerate(pairs):
        half_way = min(pair.other_distance // 2, task.layout.thoughts)
        is_patched[row, half_way - 1] = True

    prompts = [pair.original for pair in pairs]
    other_thoughts = record_thoughts(subject, [pair.other for pair in pairs])
    patched = patched_top_tokens(subject, prompts, other_thoughts, is_patched)
    return {
        "followed": share_turned(pairs, patched),
        "followed/unedited": share_turned(pairs, unpatched_top_tokens(subject, prompts)),
        "followed/examples": len(pairs),
    }


def _with_averaged_thoughts(subject: Subject, steps: Sequence[_Step]) -> Scalars:
    """Returns the accuracy under mean ablation of every thought. With no steps, it is None."""
    prompts = [step.prompt for step in steps]
    thoughts = record_thoughts(subject, prompts)
    mean_thoughts = thoughts.mean(0).expand_as(thoughts)
    is_patched = torch.ones(len(prompts), subject.task.layout.thoughts, dtype=torch.bool)
    patched = patched_top_tokens(subject, prompts, mean_thoughts, is_patched)
    return {
        "averaged": _accuracy(steps, patched),
        "averaged/intact": _accuracy(steps, unpatched_top_tokens(subject, prompts)),
        "averaged/chance": _chance(steps),
        "averaged/examples": len(steps),
    }


def _with_thoughts_cut_short(subject: Subject, steps: Sequence[_Step]) -> Scalars:
    """Returns the accuracy for far goals when the model gets only a few thoughts.

    Near goals are the control: there, so few thoughts are just as unusual, but they are enough.
    """
    layout = subject.task.layout
    if layout.thoughts <= _FEW_THOUGHTS:
        return {}
    far = [step for step in steps if step.choice.edges_left >= _TOO_FAR]
    near = [step for step in steps if 1 < step.choice.edges_left <= _FEW_THOUGHTS]

    def accuracy_with(thought_count: int, tested: Sequence[_Step]) -> float | None:
        prompts = [layout.with_thoughts(step.prompt, thought_count) for step in tested]
        return _accuracy(tested, unpatched_top_tokens(subject, prompts))

    return {
        "cut_short": accuracy_with(_FEW_THOUGHTS, far),
        "cut_short/intact": accuracy_with(layout.thoughts, far),
        "cut_short/chance": _chance(far),
        "cut_short/examples": len(far),
        "cut_short/near": accuracy_with(_FEW_THOUGHTS, near),
        "cut_short/near/examples": len(near),
    }


def _accuracy(steps: Sequence[_Step], top_tokens: Sequence[int]) -> float | None:
    return mean_of(
        token in step.choice.right for step, token in zip(steps, top_tokens, strict=True)
    )


def _chance(steps: Sequence[_Step]) -> float | None:
    """Returns the accuracy of a guess, over the steps that choose between edges."""
    return mean_of(chance_of_guessing(step.choice) for step in steps if step.choice.offered)


def verdicts(findings: Findings) -> Iterator[Verdict]:
    """Yields whether the model follows its thoughts, only needs them, or is shown to do neither."""
    metrics = under("thoughts/", findings)
    if "averaged" not in metrics:
        return
    cases = metrics["averaged/examples"]
    if _follows_a_thought(metrics):
        answer = "Its answer follows its thoughts."
    elif is_higher(metrics["averaged/intact"], metrics["averaged"], cases, _MIN_AVERAGING_DROP):
        answer = "It needs its thoughts, but its answer is not shown to follow a single one."
    else:
        answer = "It is not shown to use its thoughts."
    yield Verdict("plain", answer, _evidence(metrics), cases, question="Does it use its thoughts?")


def _follows_a_thought(metrics: Mapping[str, float]) -> bool:
    if "followed" not in metrics:
        return False
    followed, control = metrics["followed"], metrics["followed/unedited"]
    return is_higher(followed, control, metrics["followed/examples"], _MIN_FOLLOWING_GAIN)


def _evidence(metrics: Mapping[str, float]) -> str:
    """Returns a sentence for each of the three tests that was made."""
    sentences = []
    if "followed" in metrics:
        sentences.append(
            "Given one thought of another goal's prompt, it steps towards that goal in "
            f"{metrics['followed']:.2f} of {counted(metrics['followed/examples'], 'example')}, "
            f"against {metrics['followed/unedited']:.2f} with its own."
        )
    sentences.append(
        f"With averaged thoughts it makes {metrics['averaged']:.2f} of "
        f"{counted(metrics['averaged/examples'], 'first choice')} rightly, "
        f"against {metrics['averaged/intact']:.2f} with its own."
    )
    if "cut_short" in metrics and "cut_short/near" in metrics:
        sentences.append(
            f"With only {_FEW_THOUGHTS} thoughts it makes {metrics['cut_short']:.2f} of "
            f"{counted(metrics['cut_short/examples'], 'far choice')} rightly, against "
            f"{metrics['cut_short/near']:.2f} of near ones, and "
            f"{metrics['cut_short/intact']:.2f} of the far ones with all its thoughts."
        )
    return " ".join(sentences)
