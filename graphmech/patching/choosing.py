"""The second prompt for one prediction: the given one, checked, or the best minimal pair."""

from itertools import islice

from graphmech.errors import GraphmechError
from graphmech.models import Reasoner
from graphmech.patching.pairs import Pair, Step, edits_of, pairs_for, step_of
from graphmech.patching.passes import Contrast
from graphmech.tasks import Evidence, Example, Task

_PAIRS_PER_EDIT = 3
_EVIDENCE_TRIED = 4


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


def _find_second(reasoner: Reasoner, step: Step) -> Step:
    task, prompt, place = reasoner.task, step.example.tokens, len(step.example.answer)
    predicted = reasoner.top_tokens([prompt])[prompt]
    no_pair, fix = "this step has no minimal pair", "or give a second prompt to set it against"
    if not step.completions:
        cause = "no best answer starts as the prompt's does" if place else "the query has no answer"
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
