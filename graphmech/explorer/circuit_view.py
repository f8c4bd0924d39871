"""The data behind the page's Causal circuit tab, which `assets/circuit.js` shows.

A site is a head or an MLP at one position. Its score is given as a share of the gap, which is how far
the edit of the prompt moves the logit difference.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.explorer.circuit_json import link_records
from graphmech.explorer.circuit_scene import is_strong
from graphmech.explorer.labels import loop_label
from graphmech.explorer.trace_view import feature_card_view
from graphmech.patching.circuit import Circuit
from graphmech.patching.sites import Site
from graphmech.theories.steps import Passage

# A site's card is narrow, so it lists only the largest of these.
_MAX_FEATURES_PER_SITE = 4
_MIN_LISTED_ATTENTION = 0.05


def circuit_view(step: Prediction, explanation: Explanation) -> dict[str, Any]:
    """Returns the circuit's sites and links, and the positions of the edited tokens."""
    circuit = explanation.circuit()
    links = link_records(circuit, no_source=None, no_target=None)
    for rank, link in enumerate(circuit.links):
        links[rank]["strong"] = is_strong(link, rank, explanation.gap)

    held_edges = _held_edges(step)
    sites = []
    for site in circuit.sites:
        record = site._asdict()
        record["name"] = explanation.describe(site)
        record["score"] = _share_of_gap(site.score, explanation)
        record["loop"] = loop_label(step.reasoner.model.settings, site.layer)
        if site.head is None:
            record.update(_score_by_feature(explanation, circuit, site))
        else:
            record["looks"] = _attended(step, site, held_edges)
        sites.append(record)
    return {"sites": sites, "links": links, "edited": explanation.edited}


def _share_of_gap(score: float, explanation: Explanation) -> float:
    return round(score / explanation.gap, 3)


def _held_edges(step: Prediction) -> list[int | None]:
    """Returns, for each position, the index of the edge that a head finds there, if any.

    A token of the list usually holds its own edge. But some models copy an edge into a token of the
    next edge, and heads then read it there. A program's `edge_locator` has measured where, so it is
    used if the model has a program.
    """
    held = [token.edge for token in step.layout]
    if program := step.known_program():
        # A passage is the example as a theory sees it. Memorized edges (`recalls`) play no part here.
        passage = Passage(step.task, step.example, recalls=False)
        token_holds_edge = program.edge_locator.in_passage(passage).holds  # [position, edge]
        for position, edge in token_holds_edge.nonzero().tolist():
            # The keyword after the list may hold the last edge, but the page shows it as a keyword.
            if held[position] is not None:
                held[position] = edge
    return held


def _attended(
    step: Prediction, site: Site, held_edges: Sequence[int | None]
) -> list[dict[str, Any]]:
    """Returns each `edge` that a head attends to, and each `position` outside the list, the most first."""
    if site.layer == 0:  # no edge has been merged yet
        held_edges = [token.edge for token in step.layout]
    totals = defaultdict[tuple[str, int], float](float)
    for position, weight in enumerate(step.patterns[site.layer, site.head, site.position].tolist()):
        edge = held_edges[position]
        totals[("position", position) if edge is None else ("edge", edge)] += weight
    return [
        {kind: index, "weight": round(weight, 2)}
        for (kind, index), weight in sorted(totals.items(), key=lambda item: -item[1])
        if weight >= _MIN_LISTED_ATTENTION
    ]


def _score_by_feature(explanation: Explanation, circuit: Circuit, site: Site) -> dict[str, Any]:
    """Returns an MLP's score in parts: its strongest features, all others, and the transcoder's error."""
    split = circuit.features(site)
    strongest = [
        {
            "name": f"L{layer + 1} #{feature}",
            "score": _share_of_gap(score, explanation),
            "card": feature_card_view(explanation.cards()[layer][feature]),
        }
        for layer, feature, score in split.features[:_MAX_FEATURES_PER_SITE]
    ]
    others_score = sum(feature.score for feature in split.features[_MAX_FEATURES_PER_SITE:])
    return {
        "features": strongest,
        "others": _share_of_gap(others_score, explanation),
        "error": _share_of_gap(split.error, explanation),
    }
