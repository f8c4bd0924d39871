"""The data behind the page's Causal circuit tab, which `assets/circuit.js` shows.

A site is a head or an MLP at one position. Its score is given as a share of the gap, which is how far
the edit of the prompt moves the logit difference.
"""

from typing import Any

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.explorer.circuit_json import link_records
from graphmech.explorer.circuit_scene import is_strong
from graphmech.explorer.trace_view import feature_card_view
from graphmech.patching.circuit import Circuit
from graphmech.patching.sites import Site

# A site's card is narrow, so it lists only the largest of these.
_MAX_FEATURES_PER_SITE = 4
_MIN_LISTED_ATTENTION = 0.05


def circuit_view(step: Prediction, explanation: Explanation) -> dict[str, Any]:
    """Returns the circuit's sites and links, and the positions of the edited tokens."""
    circuit = explanation.circuit()
    links = link_records(circuit, no_source=None, no_target=None)
    for rank, link in enumerate(circuit.links):
        links[rank]["strong"] = is_strong(link, rank, explanation.gap)

    sites = []
    for site in circuit.sites:
        record = site._asdict()
        record["name"] = explanation.describe(site)
        record["score"] = _share_of_gap(site.score, explanation)
        if site.head is None:
            record.update(_score_by_feature(explanation, circuit, site))
        else:
            record["looks"] = _attended_positions(step, site)
        sites.append(record)
    return {"sites": sites, "links": links, "edited": explanation.edited}


def _share_of_gap(score: float, explanation: Explanation) -> float:
    return round(score / explanation.gap, 3)


def _attended_positions(step: Prediction, site: Site) -> list[tuple[int, float]]:
    """Returns where a head attends, as (position, weight), with the largest weight first."""
    weights = step.patterns[site.layer, site.head, site.position].tolist()
    attended = [
        (position, round(weight, 2))
        for position, weight in enumerate(weights)
        if weight >= _MIN_LISTED_ATTENTION
    ]
    return sorted(attended, key=lambda pair: -pair[1])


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
