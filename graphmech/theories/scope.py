"""Where a theory holds, and the smallest prompts on which the model leaves it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphmech.models import Reasoner
from graphmech.tasks import Example, Task
from graphmech.tasks.source import ExampleSource
from graphmech.theories.results import MIN_CASES, Counterexample, ShapeResult, Share
from graphmech.theories.shapes import is_plain, other_shapes
from graphmech.theories.steps import Step, last_step, passages_of
from graphmech.theories.theory import Theory

_SHRUNK_OF_A_SHAPE, _MOST_SHOWN = 2, 5
_COMPLETIONS = 16


class _Comparison(NamedTuple):
    model_right: float
    theory_right: float
    agree: float
    let_in: float | None
    partings: list[Example]
    """Each ends before a step at which the model says what the theory does not allow."""


def find_scope(
    reasoner: Reasoner, theory: Theory, own: Sequence[Example], source: ExampleSource | None
) -> tuple[list[ShapeResult], list[Counterexample]]:
    """Tries a theory on other shapes. Counterexamples come from those, and from its `own` examples."""
    shapes, partings = [], {"own": _compare(reasoner, theory, own).partings}
    for name, size, examples in other_shapes(source, own) if source else ():
        if len(examples) >= MIN_CASES:
            comparison = _compare(reasoner, theory, examples)
            shapes.append(ShapeResult(name, size, len(examples), *comparison[:-1]))
            partings.setdefault(name, []).extend(comparison.partings)
    smallest = [
        _shrunk(reasoner, theory, parting)
        for of_shape in partings.values()
        for parting in sorted(of_shape, key=_length)[:_SHRUNK_OF_A_SHAPE]
    ]
    shown = sorted(dict.fromkeys(smallest), key=_length)[:_MOST_SHOWN]
    return shapes, [_counterexample(reasoner, theory, example) for example in shown]


def _length(example: Example) -> int:
    return len(example.tokens)


def _compare(reasoner: Reasoner, theory: Theory, references: Sequence[Example]) -> _Comparison:
    """Follows each right answer, token by token. The theory is judged where it is asked."""
    model_right, theory_right, agree, let_in = Share(), Share(), Share(), Share()
    partings = []
    passages = passages_of(reasoner.task, references, theory.recalls)
    for passage, states in zip(passages, reasoner.answer_states(references), strict=True):
        top_tokens = reasoner.model.unembed(states).argmax(1).tolist()
        tops = dict(zip(passage.steps, top_tokens, strict=True))
        said = {step: theory.try_run(step).said for step in passage.steps if theory.is_asked(step)}
        parted = [step for step in said if tops[step] not in said[step]]
        model_right.add(all(tops[step] in step.right for step in passage.steps))
        theory_right.add(all(tokens and tokens <= step.right for step, tokens in said.items()))
        agree.add(not parted)
        if parted:
            partings.append(parted[0].example)
        for step, tokens in said.items():
            if step.has_choice:
                let_in.add(len(tokens - step.right), len(step.wrong_on_offer))
    return _Comparison(
        model_right.value or 0, theory_right.value or 0, agree.value or 0, let_in.value, partings
    )


def _shrunk(reasoner: Reasoner, theory: Theory, example: Example) -> Example:
    """Drops one edge after another, for as long as the model and the theory still part."""
    task, is_shrinking = reasoner.task, True
    while is_shrinking:
        is_shrinking = False
        for place in reversed(range(len(example.graph.edges))):
            smaller = task.example(example.graph.without(place), example.query, example.answer)
            if _is_fair(task, smaller) and _parts(reasoner, theory, smaller):
                example, is_shrinking = smaller, True
    return example


def _is_fair(task: Task, example: Example) -> bool:
    """Tells whether the query's nodes are still listed, and the answer so far starts a best one."""
    if not example.graph.edges or not {*example.query.nodes} <= {*example.graph.nodes}:
        return False
    if not (is_plain(task, example.graph, example.query) and task.has_answer(example)):
        return False
    answer = next(task.completions(example, _COMPLETIONS), None)
    if answer is None:
        return False
    right = task.right_tokens(replace(example, answer=answer))
    return all(token in allowed for token, allowed in zip(example.answer, right, strict=False))


def _at_the_end(reasoner: Reasoner, theory: Theory, example: Example) -> tuple[Step, int]:
    step = last_step(reasoner.task, example, theory.recalls)
    return step, reasoner.top_tokens([example.tokens])[example.tokens]


def _parts(reasoner: Reasoner, theory: Theory, example: Example) -> bool:
    step, top = _at_the_end(reasoner, theory, example)
    return top not in theory.try_run(step).said


def _counterexample(reasoner: Reasoner, theory: Theory, example: Example) -> Counterexample:
    step, top = _at_the_end(reasoner, theory, example)
    said = theory.names.words_of(theory.try_run(step).said)
    return Counterexample(step.prompt, reasoner.task.vocab.words[top], said)
