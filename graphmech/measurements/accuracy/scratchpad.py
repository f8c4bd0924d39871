"""A model may write a scratchpad and ignore it. So it is handed that of another goal."""

from collections.abc import Iterator
from dataclasses import replace

from graphmech.measurements import Findings, Scalars, Subject, Verdict, counted, mean_of

_EXAMPLES, _DEPENDS_FROM = 300, 0.5


def measure(subject: Subject) -> Scalars:
    """At the path's first choice, for two goals that need different ones."""
    task, rng, cases = subject.task, subject.setup.source.rng("scratchpad"), []
    if (mark := task.layout.scratchpad_end) is None:
        return {}
    for example in subject.examples[:_EXAMPLES]:
        start, place = example.query.nodes[0], example.answer.index(mark) + 2
        own = {*task.right_tokens(example)[place]}
        for query in (one for one in task.queries(example.graph, "test") if one.nodes[0] == start):
            other = task.solved(task.example(example.graph, query), rng)
            its_place = other.answer.index(mark) + 2
            if own.isdisjoint(theirs := task.right_tokens(other)[its_place]):
                pads = other.answer[:its_place], example.answer[:place]
                cases.append((*(replace(example, answer=pad).tokens for pad in pads), theirs))
                break
    top = subject.top_tokens([prompt for case in cases for prompt in case[:2]])
    return {
        "scratchpad/followed": mean_of(top[edited] in theirs for edited, _, theirs in cases),
        "scratchpad/followed/unedited": mean_of(top[own] in theirs for _, own, theirs in cases),
        "scratchpad/examples": len(cases),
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
        "It follows it." if followed - control >= _DEPENDS_FROM else "It is not shown to follow it."
    )
    yield Verdict("plain", answer, evidence, cases, question="Does it follow its scratchpad?")
