"""The explorer's data for the causal circuit."""

from dataclasses import asdict
from typing import Any

from graphmech.api.explanation import Explanation
from graphmech.api.trace import Trace
from graphmech.explorer.circuit_scene import is_strong
from graphmech.patching.circuit import Circuit
from graphmech.patching.sites import Site

_FEATURES_PER_SITE = 4
_LEAST_LOOK = 0.05


def circuit_view(trace: Trace, why: Explanation) -> dict[str, Any]:
    """Scores are shares of the gap. A link names its ends by their place in `sites`."""
    circuit = why.circuit()
    number = {site: n for n, site in enumerate(circuit.sites)}
    links = [
        link._asdict()
        | {
            "source": link.source and number[link.source],
            "target": link.target and number[link.target],
        }
        | {"strong": is_strong(why, rank, link)}
        for rank, link in enumerate(circuit.links)
    ]
    return {"sites": [_site(trace, why, circuit, site) for site in circuit.sites], "links": links}


def _site(trace: Trace, why: Explanation, circuit: Circuit, site: Site) -> dict[str, Any]:
    record = site._asdict() | {"name": why.describe(site), "score": round(site.score / why.gap, 3)}
    if site.head is not None:
        label = trace.head_labels().get((site.layer, site.head))
        weights = trace.attribution.frozen.patterns[site.layer][site.head, site.position]
        looks = [(at, round(w, 2)) for at, w in enumerate(weights.tolist()) if w >= _LEAST_LOOK]
        looks.sort(key=lambda look: -look[1])
        return record | {"label": label and label._asdict(), "looks": looks}
    split = circuit.features(site)
    shown = split.features[:_FEATURES_PER_SITE]
    cards = [why.cards()[one.layer][one.feature] for one in shown]
    return record | {
        "features": [
            {
                "name": f"L{one.layer + 1} #{one.feature}",
                "score": round(one.score / why.gap, 3),
                "card": card and asdict(card) | {"telling": card.is_telling},
            }
            for one, card in zip(shown, cards, strict=True)
        ],
        "others": round(sum(one.score for one in split.features[len(shown) :]) / why.gap, 3),
        "error": round(split.error / why.gap, 3),
    }
