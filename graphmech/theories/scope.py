"""Finds a theory's scope: the shapes of graph on which it holds, and small prompts on which it does not.

The theory and the model *disagree* at a step if the model's token is not among the theory's. The shortest
examples of that are shrunk, by dropping edges, into counterexamples. A theory that raises an error on a
graph says nothing there, so that is a disagreement too: the graph lies outside its scope.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphmech.models import Reasoner
from graphmech.tasks import Example, Task
from graphmech.tasks.source import ExampleSource
from graphmech.theories.counting import Ratio
from graphmech.theories.results import MIN_CASES, Counterexample, ShapeResult
from graphmech.theories.shapes import other_shapes
from graphmech.theories.shrinking import shrink
from graphmech.theories.steps import last_step, passages_of
from graphmech.theories.theory import Theory

_SHRUNK_PER_SHAPE = 2
"""So many disagreements of each shape are shrunk. That takes a forward pass for each edge that is tried."""
_MAX_COUNTEREXAMPLES = 5
_MAX_COMPLETIONS = 16


class _Comparison(NamedTuple):
    """How a model and a theory fare on some examples. `ShapeResult` explains the first four fields."""

    model_right: float
    theory_right: float
    agree: float
    let_in: float | None
    disagreements: list[Example]
    """The examples on which they disagree, each cut off just before the first token where they do."""


def find_scope(
    reasoner: Reasoner, theory: Theory, references: Sequence[Example], source: ExampleSource | None
) -> tuple[list[ShapeResult], list[Counterexample]]:
    """Returns how a theory fares on graphs of other shapes, and its smallest counterexamples.

    Without a `source`, no other shape is tried. Counterexamples also come from the `references`.
    """
    on_references = _compare(reasoner, theory, references)
    shapes = other_shapes(source, references) if source else ()
    shape_results = []
    disagreements_by_shape = defaultdict[str, list[Example]](list)
    for shape in shapes:
        if len(shape.examples) < MIN_CASES:
            continue
        comparison = _compare(reasoner, theory, shape.examples)
        disagreements_by_shape[shape.name] += comparison.disagreements
        shape_results.append(
            ShapeResult(
                shape=shape.name,
                size=shape.size,
                graphs=len(shape.examples),
                model_right=comparison.model_right,
                theory_right=comparison.theory_right,
                agree=comparison.agree,
                let_in=comparison.let_in,
            )
        )
    groups = [on_references.disagreements, *disagreements_by_shape.values()]
    return shape_results, _smallest_counterexamples(reasoner, theory, groups)


def _compare(reasoner: Reasoner, theory: Theory, references: Sequence[Example]) -> _Comparison:
    """Compares the model and the theory along each right answer, wherever the theory is asked."""
    model_right = Ratio()
    theory_right = Ratio()
    agreement = Ratio()
    false_positives = Ratio()
    disagreements = []
    passages = passages_of(reasoner.task, references, theory.recalls)
    for passage, states in zip(passages, reasoner.answer_states(references), strict=True):
        top_tokens = reasoner.model.unembed(states).argmax(1).tolist()
        model_token_at = dict(zip(passage.steps, top_tokens, strict=True))
        asked_steps = [step for step in passage.steps if theory.is_asked(step)]
        said_at = {step: theory.try_run(step).said for step in asked_steps}

        model_right.add(all(model_token_at[step] in step.right for step in passage.steps))
        theory_right.add(all(said and said <= step.right for step, said in said_at.items()))
        disagreeing_steps = [
            step for step in asked_steps if model_token_at[step] not in said_at[step]
        ]
        agreement.add(not disagreeing_steps)
        if disagreeing_steps:
            disagreements.append(disagreeing_steps[0].example)
        for step, said in said_at.items():
            if step.has_choice:
                false_positives.add(len(said - step.right), out_of=len(step.wrong_on_offer))
    return _Comparison(
        model_right=model_right.value or 0,
        theory_right=theory_right.value or 0,
        agree=agreement.value or 0,
        let_in=false_positives.value,
        disagreements=disagreements,
    )


def _smallest_counterexamples(
    reasoner: Reasoner, theory: Theory, groups: Sequence[Sequence[Example]]
) -> list[Counterexample]:
    """Shrinks the shortest disagreements of each group, and returns the smallest that result."""
    shrunk = []
    for disagreements in groups:
        for example in _shortest(disagreements, _SHRUNK_PER_SHAPE):
            shrunk.append(_shrink(reasoner, theory, example))
    distinct = list(dict.fromkeys(shrunk))
    smallest = _shortest(distinct, _MAX_COUNTEREXAMPLES)
    return [_counterexample(reasoner, theory, example) for example in smallest]


def _shortest(examples: Sequence[Example], count: int) -> list[Example]:
    return sorted(examples, key=lambda example: len(example.tokens))[:count]


def _shrink(reasoner: Reasoner, theory: Theory, example: Example) -> Example:
    """Drops one edge after another, for as long as the model and the theory still disagree."""
    task = reasoner.task

    def still_disagree(smaller: Example) -> bool:
        if not _starts_a_best_answer(task, smaller):
            return False
        return _disagree_on_next_token(reasoner, theory, smaller)

    return shrink(task, example, still_disagree)


def _starts_a_best_answer(task: Task, example: Example) -> bool:
    if not task.has_answer(example):
        return False
    whole_answer = next(task.completions(example, _MAX_COMPLETIONS), None)
    if whole_answer is None:
        return False
    right_tokens = task.right_tokens(replace(example, answer=whole_answer))
    return all(token in right for token, right in zip(example.answer, right_tokens, strict=False))


def _disagree_on_next_token(reasoner: Reasoner, theory: Theory, example: Example) -> bool:
    step = last_step(reasoner.task, example, theory.recalls)
    return _next_token(reasoner, example) not in theory.try_run(step).said


def _counterexample(reasoner: Reasoner, theory: Theory, example: Example) -> Counterexample:
    step = last_step(reasoner.task, example, theory.recalls)
    return Counterexample(
        prompt=step.prompt,
        model=reasoner.task.vocab.words[_next_token(reasoner, example)],
        theory=theory.names.words_of(theory.try_run(step).said),
    )


def _next_token(reasoner: Reasoner, example: Example) -> int:
    return reasoner.top_tokens([example.tokens])[example.tokens]
