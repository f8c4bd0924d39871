"""Does the model use its thoughts? They are cut short, averaged, and taken from another goal's prompt.

A latent thought is changed at its input. A pause token's input is the same in every prompt, so there
the residual stream is changed at every depth.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from graphmech.measurements import Findings, Metric, Scalars, Subject, Verdict, counted, mean_of
from graphmech.measurements.accuracy.other_goals import other_goals
from graphmech.measurements.significance import is_higher
from graphmech.models import Intervention
from graphmech.patching.activations import Name, next_logits
from graphmech.tasks import Choice, Example

_EXAMPLES = 600
_FEW_THOUGHTS = 3
_TOO_FAR = _FEW_THOUGHTS + 3
"""From this look-ahead on, a search of one edge for each of the few thoughts falls well short."""
_FOLLOWS_FROM, _NEEDS_FROM = 0.5, 0.1
"""The least gain over its control that shows following, and the least fall that shows a need."""
QUESTION = "Does it use its thoughts?"
METRICS = (
    Metric(
        "thoughts/followed",
        "Another goal's thought",
        "how often the first step turns to another goal when one thought, half way through the "
        "search, is taken from that goal's prompt",
        ("thoughts/followed/examples", "example"),
        {"with its own thought": "thoughts/followed/unedited"},
        compared=False,
    ),
    Metric(
        "thoughts/averaged",
        "Averaged thoughts",
        "the share of right first choices when each thought is its mean over prompts",
        ("thoughts/averaged/examples", "example"),
        {"with its own thoughts": "thoughts/averaged/intact", "chance": "thoughts/averaged/chance"},
        compared=False,
    ),
    Metric(
        "thoughts/cut_short",
        "Thoughts cut short",
        f"the share of right first choices with {_FEW_THOUGHTS} thoughts, where {_TOO_FAR} or more "
        "edges are left",
        ("thoughts/cut_short/examples", "example"),
        {
            "with all thoughts": "thoughts/cut_short/intact",
            f"with {_FEW_THOUGHTS} thoughts and at most as many edges": "thoughts/cut_short/near",
            "chance": "thoughts/cut_short/chance",
        },
        compared=False,
    ),
)
Thoughts = Float[Tensor, "prompt depth thought d_model"]


class _FirstChoice(NamedTuple):
    before: Example
    """The prompt, with the answer up to the choice."""
    choice: Choice

    @property
    def chance(self) -> float | None:
        offered = self.choice.offered
        return len(self.choice.right & offered) / len(offered) if offered else None


def measure(subject: Subject) -> Scalars:
    if not subject.task.layout.thoughts:
        return {}
    examples = subject.examples[:_EXAMPLES]
    choices = _first_choices(subject, examples)
    figures = _followed(subject, examples) | _averaged(subject, choices)
    figures |= _cut_short(subject, choices)
    return {f"thoughts/{name}": value for name, value in figures.items()}


def _first_choices(subject: Subject, examples: Sequence[Example]) -> list[_FirstChoice]:
    """Returns each answer's first step that can go wrong, unless the goal is next there.

    Where answers walk no edges, that is their first token.
    """
    first_choices = []
    for example in examples:
        for place, choice in enumerate(subject.task.choices(example)):
            if (choice.can_go_wrong and choice.edges_left > 1) or not subject.walks_edges:
                before = replace(example, answer=example.answer[:place])
                first_choices.append(_FirstChoice(before, choice))
                break
    return first_choices


def _followed(subject: Subject, examples: Sequence[Example]) -> Scalars:
    if not subject.task.answers_are_paths:
        return {}
    count, rng = subject.task.layout.thoughts, subject.setup.source.rng("thoughts")
    pairs = [pair for pair in other_goals(subject.task, examples, rng) if pair.look_ahead > 1]
    is_taken = torch.zeros(len(pairs), count, dtype=torch.bool)
    for row, pair in enumerate(pairs):
        half_way = min(pair.look_ahead // 2, count)
        is_taken[row, half_way - 1] = True
    own = [pair.own for pair in pairs]
    theirs = _thoughts_of(subject, [pair.other for pair in pairs])

    def share_turned(tops: list[int]) -> float | None:
        return mean_of(top in pair.towards_other for top, pair in zip(tops, pairs, strict=True))

    return {
        "followed": share_turned(_tops_given(subject, own, theirs, is_taken)),
        "followed/unedited": share_turned(_tops(subject, own)),
        "followed/examples": len(pairs),
    }


def _averaged(subject: Subject, choices: Sequence[_FirstChoice]) -> Scalars:
    prompts = [first.before for first in choices]
    thoughts = _thoughts_of(subject, prompts)
    means = thoughts.mean(0).expand_as(thoughts)
    every_thought = torch.ones(len(prompts), thoughts.shape[2], dtype=torch.bool)
    return {
        "averaged": _share_right(choices, _tops_given(subject, prompts, means, every_thought)),
        "averaged/intact": _share_right(choices, _tops(subject, prompts)),
        "averaged/chance": _chance(choices),
        "averaged/examples": len(choices),
    }


def _cut_short(subject: Subject, choices: Sequence[_FirstChoice]) -> Scalars:
    """Near goals are the control: there, so few thoughts are just as unusual, but they are enough."""
    layout = subject.task.layout
    if layout.thoughts <= _FEW_THOUGHTS:
        return {}
    far = [first for first in choices if first.choice.edges_left >= _TOO_FAR]
    near = [first for first in choices if 1 < first.choice.edges_left <= _FEW_THOUGHTS]

    def share_right(some: Sequence[_FirstChoice], thoughts: int) -> float | None:
        prompts = [layout.with_thoughts(first.before, thoughts) for first in some]
        return _share_right(some, _tops(subject, prompts))

    return {
        "cut_short": share_right(far, _FEW_THOUGHTS),
        "cut_short/intact": share_right(far, layout.thoughts),
        "cut_short/chance": _chance(far),
        "cut_short/examples": len(far),
        "cut_short/near": share_right(near, _FEW_THOUGHTS),
        "cut_short/near/examples": len(near),
    }


def _share_right(choices: Sequence[_FirstChoice], tops: Sequence[int]) -> float | None:
    return mean_of(top in first.choice.right for first, top in zip(choices, tops, strict=True))


def _chance(choices: Sequence[_FirstChoice]) -> float | None:
    return mean_of(first.chance for first in choices if first.chance is not None)


def _tops(subject: Subject, prompts: Sequence[Example]) -> list[int]:
    return next_logits(subject.model, [prompt.tokens for prompt in prompts]).argmax(1).tolist()


def _changed_depths(subject: Subject) -> range:
    settings = subject.model.settings
    return range(1 if settings.feeds_back else settings.depth)


def _at_thoughts(subject: Subject, prompt: Example) -> slice:
    return slice(len(prompt.prompt) - subject.task.layout.thoughts, len(prompt.prompt))


def _thoughts_of(subject: Subject, prompts: Sequence[Example]) -> Thoughts:
    depths, count = _changed_depths(subject), subject.task.layout.thoughts
    thoughts = torch.zeros(len(prompts), len(depths), count, subject.model.settings.d_model)

    def keeping(rows: list[int], depth: int) -> Intervention:
        def keep(streams: Tensor) -> None:
            for row, stream in zip(rows, streams, strict=True):
                thoughts[row, depth] = stream[_at_thoughts(subject, prompts[row])]

        return Name("residual", depth).watched(keep)

    tokens = [prompt.tokens for prompt in prompts]
    next_logits(subject.model, tokens, lambda rows: [keeping(rows, depth) for depth in depths])
    return thoughts


def _tops_given(
    subject: Subject,
    prompts: Sequence[Example],
    thoughts: Thoughts,
    is_given: Bool[Tensor, "prompt thought"],
) -> list[int]:
    """Returns the model's next tokens when some thoughts are given to it. It thinks the others itself."""
    model = subject.model

    def giving(rows: list[int]) -> list[Intervention]:
        width = max(len(prompts[row].tokens) for row in rows)
        at = torch.zeros(len(rows), width, dtype=torch.bool)
        streams = torch.zeros(thoughts.shape[1], len(rows), width, thoughts.shape[3])
        for number, row in enumerate(rows):
            places = _at_thoughts(subject, prompts[row])
            at[number, places] = is_given[row]
            streams[:, number, places] = thoughts[row]
        by_depth = enumerate(streams.to(model.embed.weight))
        return [Intervention("residual", depth, at, stream) for depth, stream in by_depth]

    return next_logits(model, [prompt.tokens for prompt in prompts], giving).argmax(1).tolist()


def verdicts(found: Findings) -> Iterator[Verdict]:
    if "thoughts/averaged" not in found:
        return
    averaged, intact = found["thoughts/averaged"], found["thoughts/averaged/intact"]
    cases = found["thoughts/averaged/examples"]
    needs_them = is_higher(intact, averaged, cases, _NEEDS_FROM)
    follows_them = False
    evidence = []
    if (followed := found.get("thoughts/followed")) is not None:
        unedited, pairs = found["thoughts/followed/unedited"], found["thoughts/followed/examples"]
        follows_them = is_higher(followed, unedited, pairs, _FOLLOWS_FROM)
        evidence.append(
            f"Given one thought of another goal's prompt, it steps towards that goal in {followed:.2f} "
            f"of {counted(pairs, 'example')}, against {unedited:.2f} with its own."
        )
    evidence.append(
        f"With averaged thoughts it makes {averaged:.2f} of {counted(cases, 'first choice')} rightly, "
        f"against {intact:.2f} with its own."
    )
    if "thoughts/cut_short" in found and "thoughts/cut_short/near" in found:
        evidence.append(
            f"With only {_FEW_THOUGHTS} thoughts it makes {found['thoughts/cut_short']:.2f} of "
            f"{counted(found['thoughts/cut_short/examples'], 'far choice')} rightly, against "
            f"{found['thoughts/cut_short/near']:.2f} of near ones, and "
            f"{found['thoughts/cut_short/intact']:.2f} of the far ones with all its thoughts."
        )
    if follows_them:
        answer = "Its answer follows its thoughts."
    elif needs_them:
        answer = "It needs its thoughts, but its answer is not shown to follow a single one."
    else:
        answer = "It is not shown to use its thoughts."
    yield Verdict("plain", answer, " ".join(evidence), cases, question=QUESTION)
