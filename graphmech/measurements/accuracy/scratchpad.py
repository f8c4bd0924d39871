"""Does the answer follow the scratchpad, which is the chain of thought that the model writes first?

A model may write a scratchpad and then ignore it. So its scratchpad is replaced by the right one for
another goal. The model *follows* the scratchpad if its path then sets out for that other goal.
"""

from collections.abc import Iterator
from dataclasses import replace

from graphmech.measurements import Findings, Scalars, Subject, Verdict
from graphmech.measurements.accuracy.other_goals import goal_pairs, share_turned
from graphmech.words import counted

MIN_FOLLOWING_GAIN = 0.5
"""To follow a scratchpad, the model must turn this much more often than with the unedited one."""
_MAX_EXAMPLES = 300


def measure(subject: Subject) -> Scalars:
    """Returns the `scratchpad/*` metrics, or none if the task has no scratchpad."""
    if subject.task.layout.scratchpad_end is None:
        return {}
    rng = subject.setup.source.rng("scratchpad")
    pairs = goal_pairs(subject.task, subject.examples[:_MAX_EXAMPLES], rng)
    unedited = [pair.original.tokens for pair in pairs]
    # A pair's answers stop before the first step, so they hold just the scratchpad and the start.
    edited = [replace(pair.original, answer=pair.other.answer).tokens for pair in pairs]
    top_token = subject.top_tokens(unedited + edited)
    after_edited = [top_token[prompt] for prompt in edited]
    after_unedited = [top_token[prompt] for prompt in unedited]
    return {
        "scratchpad/followed": share_turned(pairs, after_edited),
        "scratchpad/followed/unedited": share_turned(pairs, after_unedited),
        "scratchpad/examples": len(pairs),
    }


def verdicts(findings: Findings) -> Iterator[Verdict]:
    """Yields whether the model follows its scratchpad, if that was measured."""
    followed = findings.get("scratchpad/followed")
    if followed is None:
        return
    control = findings["scratchpad/followed/unedited"]
    cases = findings["scratchpad/examples"]
    evidence = (
        f"Given another goal's scratchpad, it steps towards that goal in {followed:.2f} of "
        f"{counted(cases, 'example')}, against {control:.2f} with its own."
    )
    follows = followed - control >= MIN_FOLLOWING_GAIN
    answer = "It follows it." if follows else "It is not shown to follow it."
    yield Verdict("plain", answer, evidence, cases, question="Does it follow its scratchpad?")
