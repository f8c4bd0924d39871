"""The `mechanism/*` metrics as a verdict and a paragraph. They say no more than the metrics show."""

from collections.abc import Mapping

from graphmech.measurements.accuracy import LEARNED
from graphmech.measurements.findings import HOW, MIN_CASES, TRUST, Findings, Verdict, counted
from graphmech.measurements.mechanism.patched import MIN_FOLLOWED_SHARE, is_explainable
from graphmech.measurements.program.verdict import program_direction
from graphmech.measurements.tally import under
from graphmech.patching.circuit import ENOUGH, HEADLINE_SIZE
from graphmech.programs.sentences import listed
from graphmech.tasks.example import Query
from graphmech.tasks.task import Task

CLEAR = 0.75
"""What holds in this share of cases is said without a hedge."""
LEAST_LEAD = 0.05
"""In layers. A smaller one is no direction, however sure it is."""
MOST = 0.5
_SEARCHES = {
    "forward": ", which points to a forward search",
    "backward": ", which points to a backward search",
    "undecided": ", but shows no direction of search",
}


def direction(figures: Mapping[str, float | None]) -> str | None:
    """The program's. Without one it is patching's: "forward", "backward" or "undecided".

    None where the evidence is no walk, or too scarce.
    """
    found = under("mechanism/", figures)
    if (way := program_direction(figures)) or "lead" not in found:
        return way
    if abs(found["lead"]) < LEAST_LEAD or found["lead/low"] <= 0 <= found["lead/high"]:
        return "undecided"
    return "forward" if found["lead"] > 0 else "backward"


def patching_verdict(metrics: Findings) -> Verdict:
    """Its details are the paragraph, which draws on the accuracy, the program and the traces too."""
    found = under("mechanism/", metrics)
    if not is_explainable(found["followed_pairs"], found["pairs"]):
        why = _why_not(found, metrics.get("accuracy/task"))
        return Verdict("plain", "Patching finds no algorithm.", details=why, question=HOW)
    way = None if program_direction(metrics) else direction(metrics)
    sentences = [_coverage(found), _merge(found), _reading(found, metrics.task), _lead(found, way)]
    paragraph = " ".join(
        filter(None, [*sentences, _circuit(found), _against_traces(found, metrics)])
    )
    answer = f"Patching finds a circuit{_SEARCHES.get(way or '', '')}."
    return Verdict("plain", answer, _merge(found), details=paragraph, question=HOW)


def ranking_verdict(found: dict[str, float]) -> Verdict:
    """Whether the sites that the traces rank highest carry what patching's do."""
    traced, by_change = found["kept_alone/trace_change"], found["kept_alone/change"]
    evidence = (
        f"Weighted by how much an edit changes each, their top {HEADLINE_SIZE} carry {traced:z.2f} "
        f"of its effect over {counted(found['traced_pairs'], 'pair')}, against "
        f"{found['kept_alone']:z.2f} for patching's and {by_change:z.2f} for the change alone."
    )
    rest, enough = (evidence, found["traced_pairs"], "", TRUST), ENOUGH * found["kept_alone"]
    if traced < enough:
        return Verdict("bad", "They miss sites that matter.", *rest)
    if by_change < enough:
        return Verdict("good", "They find the sites that matter.", *rest)
    return Verdict(
        "plain", "Their ranking of sites counts neither for them nor against them.", *rest
    )


def _why_not(found: dict[str, float], accuracy: float | None) -> str:
    if not found["pairs"]:
        return (
            f"None of the {found['steps']:,.0f} steps tried has a minimal pair, which is an edit of "
            "one edge that changes the right answer. So patching has nothing to compare."
        )
    count = (
        "Where an edit of one edge changes the right answer, it gets both prompts right in "
        f"{found['followed_pairs']:,.0f} of {counted(found['pairs'], 'pair')}"
    )
    if accuracy is not None and accuracy < LEARNED:
        return (
            f"The model has not learned the task (accuracy {accuracy:.2f}), so there is no "
            f"algorithm to describe. {count}."
        )
    if found["followed"] < MIN_FOLLOWED_SHARE:
        return (
            "The model does not read the listed edges, or does so too seldom for an algorithm "
            f"over them to be described. {count}."
        )
    return (
        f"There are too few cases to describe the model's algorithm. {count}, and patching "
        f"needs {MIN_CASES}; raise analysis.pairs or analysis.examples."
    )


def _coverage(found: dict[str, float]) -> str | None:
    if found["followed"] >= CLEAR:
        return None
    return (
        f"The model follows an edit of one edge in only {found['followed']:.0%} of pairs, "
        "and this describes those alone."
    )


def _merge(found: dict[str, float]) -> str:
    if "merged" not in found:
        return f"{counted(found['merge_pairs'], 'pair')} with an edited source: too few to locate a merge."
    if found["merged"] < MOST or "merge_layer" not in found:
        return (
            "No layer reliably moves an edge's source onto the rest of that edge: it happens in "
            f"{found['merged']:.0%} of {found['merge_pairs']:.0f} pairs."
        )
    layer, share = int(found["merge_layer"]), found["merged"] * found["merge_agreement"]
    place = "the rest of that edge"
    if found["merge_onto_target"] >= CLEAR:
        place = "its target"
    elif found["merge_onto_target"] <= 1 - CLEAR:
        place = "the separator after it"
    by = "no one head does most of it"
    if found["merge_head_effect"] >= MOST:
        by = f"head {layer}.{found['merge_head']:.0f}"
    if found["merge_agreement"] < MOST:
        return f"An edge's source moves onto {place} in varying layers (median {layer})."
    if share >= CLEAR:
        return f"Layer {layer} moves each edge's source onto {place} ({by})."
    return (
        f"The layer that moves an edge's source onto {place} varies: in {share:.0%} of "
        f"{found['merge_pairs']:.0f} pairs it is layer {layer} ({by})."
    )


def _reading(found: dict[str, float], task: Task | None) -> str | None:
    size = int(found.get("evidence_size", 0))
    places = [place for place in range(1, size + 1) if f"read_layer/{place}" in found]

    def when(place: int) -> str:
        share = found[f"read_agreement/{place}"]
        layer = found[f"read_layer/{place}"]
        if share < MOST:
            return f"in varying layers (median {layer:.0f})"
        return f"in layer {layer:.0f}" + ("" if share >= CLEAR else f" (in {share:.0%} of pairs)")

    if not places:
        return "Too few pairs edit each edge to tell when it is read." if size else None
    if "forward" not in found:
        forms = task.query_forms if task else ()
        names = task.evidence_names(Query(forms[0])) if task and len(forms) == 1 else ()
        names = names if len(names) == size else tuple(map(str, range(1, size + 1)))
        first, *others = ((names[place - 1], when(place)) for place in places)
        arrivals = [f"edge {first[0]} reaches the answer {first[1]}"]
        arrivals += [f"edge {name} {layer}" for name, layer in others]
        return f"Of the {size} edges that a step rests on, {listed(arrivals)}."
    goal = task.node_names[-1] if task and task.node_names else "query's last node"
    return (
        f"With {counted(size, 'edge', in_words=True)} left, the one that leaves the current node is read "
        f"{when(1)}, and the one that ends at the {goal} {when(size)}."
    )


def _lead(found: dict[str, float], way: str | None) -> str | None:
    if way is None:
        return None
    facts = (
        f"the first of them reaches the answer {abs(found['lead']):.2f} layers "
        f"{'sooner' if found['lead'] >= 0 else 'later'} than the last (95% interval of its lead: "
        f"{found['lead/low']:+z.2f} to {found['lead/high']:+z.2f})"
    )
    if way == "undecided":
        return f"Patching does not show that either end is searched first: {facts}."
    return f"That points to a {way} search: {facts}."


def _circuit(found: dict[str, float]) -> str:
    rivals = f"{found['kept_alone/random']:z.2f} for random ones"
    if "kept_alone/change" in found:
        rivals = f"{found['kept_alone/change']:z.2f} for those that change most and {rivals}"
    sentence = (
        f"{HEADLINE_SIZE} sites alone carry {found['kept_alone']:z.2f} of an edit's effect, against "
        f"{rivals}, on {found['followed_pairs']:,.0f} pairs"
    )
    if "circuit_size" not in found:
        return f"{sentence}."
    return f"{sentence}; the median pair needs {found['circuit_size']:.0f} to reach {ENOUGH}."


def _against_traces(found: dict[str, float], figures: Findings) -> str | None:
    patched = found.get("merge_layer") if found.get("merged", 0) >= MOST else None
    if patched is None or not figures.get("merging/traces"):
        return None
    traced = figures.get("merging/merge_layer")
    if traced == patched:
        return "The traces agree on the merge layer."
    merge = "find no merge" if traced is None else f"put the merge in layer {traced:.0f}"
    return f"The traces disagree with patching: they {merge}."
