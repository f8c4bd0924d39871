"""The second prompt for one prediction: the given one, checked, or the best minimal pair."""

from itertools import islice, product

from graphmech.errors import GraphmechError
from graphmech.models import Reasoner
from graphmech.patching.pairs import Edit, Pair, Step, edited_graphs, edits_of, pairs_for, step_of
from graphmech.patching.passes import Contrast
from graphmech.tasks import Evidence, Example, Task

_PAIRS_PER_EDIT = 3
_EVIDENCE_TRIED, _EDGES_TRIED = 4, 8


def contrasting(
    reasoner: Reasoner, example: Example, against: Example | None
) -> tuple[Step, Step, Contrast]:
    """The two prompts of an explanation. Without `against`, a minimal pair is found."""
    model, task = reasoner.model, reasoner.task
    first = step_of(task, example)
    if against is not None and len(against.tokens) != len(example.tokens):
        raise GraphmechError(
            f"the prompt has {len(example.tokens)} tokens and the one against it "
            f"{len(against.tokens)}; patching needs equal lengths, so change tokens without adding any"
        )
    second = _find_second(reasoner, first) if against is None else step_of(task, against)
    contrast = Contrast.of(model, example.tokens, second.example.tokens)
    if len(set(contrast.predicted)) == 1:
        raise GraphmechError(
            f"the model predicts {task.vocab.words[contrast.predicted[0]]} after both prompts, so "
            "there is no difference to explain; choose a second prompt that changes its prediction"
        )
    return first, second, contrast


def evidence_for(task: Task, step: Step, predicted: int) -> list[Evidence]:
    """Of each best answer, starting with those that go on as the model does."""
    place = len(step.example.answer)
    ordered = sorted(step.completions, key=lambda one: one.answer[place] != predicted)
    return list(filter(None, dict.fromkeys(task.evidence(one)[place] for one in ordered)))


def _any_edit(reasoner: Reasoner, example: Example, predicted: int) -> Example | None:
    """After a wrong turn no edge is evidence. So any edit will do, of an edge at the last nodes."""
    task, edges = reasoner.task, example.graph.edges
    walked = task.layout.written_nodes((*example.answer, predicted))[-2:]
    near = sorted(range(len(edges)), key=lambda n: -len({*edges[n]} & {*walked}))[:_EDGES_TRIED]
    edited = [
        task.example(graph, example.query, example.answer)
        for listed, end in product(near, (0, 1))
        for graph, _ in islice(
            edited_graphs(task, example, listed, Edit(0, end, 0)), _PAIRS_PER_EDIT
        )
    ]
    top = reasoner.top_tokens([one.tokens for one in edited])
    return next((one for one in edited if top[one.tokens] != predicted), None)


def _find_second(reasoner: Reasoner, step: Step) -> Step:
    task, prompt, place = reasoner.task, step.example.tokens, len(step.example.answer)
    predicted = reasoner.top_tokens([prompt])[prompt]
    no_pair, fix = "this step has no minimal pair", "or give a second prompt to set it against"
    if not step.completions:
        if place and (edited := _any_edit(reasoner, step.example, predicted)):
            return step_of(task, edited)
        cause = "no edit of one edge changes its token" if place else "the query has no answer"
        raise GraphmechError(f"{no_pair}, since {cause}; change the prompt, {fix}")
    options = evidence_for(task, step, predicted)
    if not options:
        best = step.completions[0]
        ahead = next((n for n, one in enumerate(task.evidence(best)) if one and n > place), None)
        advice = "pick an earlier step"
        if ahead is not None:
            advice = f"add {task.vocab.decode(best.answer[place:ahead])!r} to the prompt"
        raise GraphmechError(f"{no_pair}, since its token rests on no edge; {advice}, {fix}")
    tries = ((one, edit) for one in options[:_EVIDENCE_TRIED] for edit in edits_of(task, one))
    made = (islice(pairs_for(task, step, *both), _PAIRS_PER_EDIT) for both in tries)
    pairs = [pair for some in made for pair in some]
    if not pairs:
        raise GraphmechError(
            f"{no_pair}, since no edit of one node in its evidence gives it another right token; "
            f"list more edges, {fix}"
        )
    top = reasoner.top_tokens([pair.second.example.tokens for pair in pairs])
    moved = [pair for pair in pairs if top[pair.second.example.tokens] != predicted]
    if not moved:
        raise GraphmechError(
            f"the model predicts {task.vocab.words[predicted]} after this prompt and after each of "
            f"its minimal pairs ({len(pairs)} tried), so it does not read these edges; "
            f"try another step, {fix}"
        )

    # An edit of a late edge's first node shows the most: a merge, and each stage of the search.
    def drawbacks(pair: Pair) -> tuple[int, ...]:
        is_followed = pair.is_followed_by(predicted, top[pair.second.example.tokens])
        return not is_followed, not pair.in_world, pair.edit.end, -pair.edit.place

    return min(moved, key=drawbacks).second
