"""Choosing the second prompt, against which one prediction is explained.

Patching never explains a token by itself. It explains why the model predicts this token here and
another token there. So a user who asks about one prompt needs a second, of the same length, after which
the model predicts something else.

If the user gives that prompt, `choose_contrast` only checks it. Otherwise we try the step's minimal pairs
(see `pairs.py`), and take the most telling of those that change the prediction. Where there is none,
the error says why, and what to try instead.
"""

from itertools import islice

from graphmech.errors import GraphmechError
from graphmech.models import Reasoner
from graphmech.patching.pairs import (
    SOURCE,
    TARGET,
    Edit,
    Pair,
    Step,
    edited_graphs,
    edits_of,
    pairs_for,
    step_of,
)
from graphmech.patching.passes import Contrast
from graphmech.tasks import Evidence, Example, Task

# Each candidate costs a forward pass, so the search is cut short.
_MAX_CANDIDATES_PER_EDIT = 3
_MAX_EVIDENCE_TRIED = 4
_MAX_EDGES_TRIED = 8

_OR_GIVE_A_PROMPT = "or give a second prompt to set it against"


def choose_contrast(
    reasoner: Reasoner, example: Example, against: Example | None
) -> tuple[Step, Step, Contrast]:
    """Returns the first prompt's step, the second prompt's, and the model's recorded runs on both.

    The second prompt is `against`, or else the best edit of `example` that changes the prediction.
    """
    model, task = reasoner.model, reasoner.task
    first = step_of(task, example)
    if against is None:
        second = _find_second(reasoner, first)
    elif len(against.tokens) == len(example.tokens):
        second = step_of(task, against)
    else:
        raise GraphmechError(
            f"the prompt has {len(example.tokens)} tokens and the one against it "
            f"{len(against.tokens)}; patching needs equal lengths, so change tokens without adding any"
        )
    contrast = Contrast.of(model, example.tokens, second.example.tokens)
    first_token, second_token = contrast.predicted
    if first_token == second_token:
        raise GraphmechError(
            f"the model predicts {task.vocab.words[first_token]} after both prompts, so "
            "there is no difference to explain; choose a second prompt that changes its prediction"
        )
    return first, second, contrast


def evidence_for(task: Task, step: Step, predicted: int) -> list[Evidence]:
    """Returns the alternative sets of edges on which the step's token may rest, without repeats.

    A step can be completed to several best answers, such as two shortest paths, and each rests on its
    own edges. The evidence of the answers whose next token is `predicted` comes first.
    """
    step_index = len(step.example.answer)
    completions = sorted(
        step.completions, key=lambda completion: completion.answer[step_index] != predicted
    )
    distinct = dict.fromkeys(task.evidence(completion)[step_index] for completion in completions)
    return [evidence for evidence in distinct if evidence is not None]


def _find_second(reasoner: Reasoner, step: Step) -> Step:
    """Returns the step of an edited prompt after which the model predicts another token."""
    prompt = step.example.tokens
    predicted = reasoner.top_tokens([prompt])[prompt]
    if step.completions:
        pairs = _candidate_pairs(reasoner.task, step, predicted)
        return _best_pair(reasoner, pairs, predicted).second

    # No right answer goes on from here, so the step has no evidence to edit.
    if not step.example.answer:
        raise _no_pair_error("the query has no answer", "change the prompt")
    edited = _edit_near_last_nodes(reasoner, step.example, predicted)
    if edited is None:
        edges_tried = min(_MAX_EDGES_TRIED, len(step.example.graph.edges))
        raise GraphmechError(
            "found no minimal pair for this step, since its token stays the same after a few edits to "
            f"each of the edges nearest the answer's end ({edges_tried} tried); "
            f"change the prompt, {_OR_GIVE_A_PROMPT}"
        )
    return step_of(reasoner.task, edited)


def _candidate_pairs(task: Task, step: Step, predicted: int) -> list[Pair]:
    """Returns a few minimal pairs for each token of the step's evidence, or raises if it has none."""
    all_evidence = evidence_for(task, step, predicted)
    if not all_evidence:
        raise _no_pair_error("its token rests on no edge", _how_to_reach_evidence(task, step))
    pairs: list[Pair] = []
    for evidence in all_evidence[:_MAX_EVIDENCE_TRIED]:
        for edit in edits_of(task, evidence):
            pairs += islice(pairs_for(task, step, evidence, edit), _MAX_CANDIDATES_PER_EDIT)
    if not pairs:
        raise _no_pair_error(
            "no edit of one node in its evidence gives it another right token", "list more edges"
        )
    return pairs


def _best_pair(reasoner: Reasoner, pairs: list[Pair], predicted: int) -> Pair:
    """Returns the most telling pair of those that change the prediction, or raises if none does."""
    top_tokens = reasoner.top_tokens([pair.second.example.tokens for pair in pairs])
    changing = [pair for pair in pairs if top_tokens[pair.second.example.tokens] != predicted]
    if not changing:
        word = reasoner.task.vocab.words[predicted]
        raise GraphmechError(
            f"the model predicts {word} after this prompt and after each of "
            f"its minimal pairs ({len(pairs)} tried), so it does not read these edges; "
            f"try another step, {_OR_GIVE_A_PROMPT}"
        )

    def merits(pair: Pair) -> tuple[int, ...]:
        """Returns what speaks for a pair, with the weightiest reason first."""
        second_token = top_tokens[pair.second.example.tokens]
        is_right_on_both = pair.is_right_on_both(predicted, second_token)
        # Of the rest, we prefer the edit whose effect has the farthest to travel, since it shows the most
        # of the model. Models tend to gather an edge at its last token, so an edited source needs one
        # more step of attention than an edited target. And the later an edge lies on the path, the more
        # hops it is from the node that the model is choosing.
        edits_source = pair.edit.end == SOURCE
        place_on_path = pair.edit.place
        new_edge_is_in_world = pair.in_world  # so the model may have met it in training
        return is_right_on_both, new_edge_is_in_world, edits_source, place_on_path

    return max(changing, key=merits)


def _edit_near_last_nodes(reasoner: Reasoner, example: Example, predicted: int) -> Example | None:
    """Returns the example with one edge edited so that the prediction changes, or None.

    This is for an answer that has already gone wrong, so that no edge is evidence. We try the edges
    that touch the last two nodes, counting the predicted one, since the model most likely read those.
    Only the first token of a node's name is edited, so None does not prove that no edit would do.
    """
    task, edges = reasoner.task, example.graph.edges
    last_nodes = set(task.layout.written_nodes((*example.answer, predicted))[-2:])

    def shared_node_count(edge_index: int) -> int:
        return len(last_nodes.intersection(edges[edge_index]))

    nearest_first = sorted(range(len(edges)), key=shared_node_count, reverse=True)
    candidates = []
    for edge_index in nearest_first[:_MAX_EDGES_TRIED]:
        for end in (SOURCE, TARGET):
            # The edge is in no evidence, so its place there is a dummy.
            graphs = edited_graphs(task, example, edge_index, Edit(place=0, end=end, part=0))
            for graph, _ in islice(graphs, _MAX_CANDIDATES_PER_EDIT):
                candidates.append(task.example(graph, example.query, example.answer))

    top_tokens = reasoner.top_tokens([candidate.tokens for candidate in candidates])
    for candidate in candidates:
        if top_tokens[candidate.tokens] != predicted:
            return candidate
    return None


def _how_to_reach_evidence(task: Task, step: Step) -> str:
    """Returns advice on how to get from a step that has no evidence to one that has."""
    step_index = len(step.example.answer)
    completion = step.completions[0]
    for index, evidence in enumerate(task.evidence(completion)):
        if index > step_index and evidence is not None:
            return f"add {task.vocab.decode(completion.answer[step_index:index])!r} to the prompt"
    return "pick an earlier step"


def _no_pair_error(cause: str, advice: str) -> GraphmechError:
    return GraphmechError(
        f"this step has no minimal pair, since {cause}; {advice}, {_OR_GIVE_A_PROMPT}"
    )
