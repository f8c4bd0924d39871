"""A model may write a scratchpad and ignore it. So it is handed that of another goal."""

from collections.abc import Iterator
from dataclasses import replace

from graphmech.measurements import Findings, Scalars, Subject, Verdict, counted, mean_of
from graphmech.measurements.accuracy.other_goals import other_goals
from graphmech.tasks import Tokens

_EXAMPLES, FOLLOWS_FROM = 300, 0.5


def measure(subject: Subject) -> Scalars:
    """At the path's first choice, for two goals that need different ones."""
    if subject.task.layout.scratchpad_end is None:
        return {}
    rng = subject.setup.source.rng("scratchpad")
    pairs = list(other_goals(subject.task, subject.examples[:_EXAMPLES], rng))
    own = [pair.own.tokens for pair in pairs]
    edited = [replace(pair.own, answer=pair.other.answer).tokens for pair in pairs]
    top = subject.top_tokens(own + edited)

    def share_turned(prompts: list[Tokens]) -> float | None:
        both = zip(prompts, pairs, strict=True)
        return mean_of(top[prompt] in pair.towards_other for prompt, pair in both)

    return {
        "scratchpad/followed": share_turned(edited),
        "scratchpad/followed/unedited": share_turned(own),
        "scratchpad/examples": len(pairs),
    }


def verdicts(found: Findings) -> Iterator[Verdict]:
    if (followed := found.get("scratchpad/followed")) is None:
        return
    control, cases = found["scratchpad/followed/unedited"], found["scratchpad/examples"]
    evidence = (
        f"Given another goal's scratchpad, it steps towards that goal in {followed:.2f} of "
        f"{counted(cases, 'example')}, against {control:.2f} with its own."
    )
    answer = (
        "It follows it." if followed - control >= FOLLOWS_FROM else "It is not shown to follow it."
    )
    yield Verdict("plain", answer, evidence, cases, question="Does it follow its scratchpad?")
