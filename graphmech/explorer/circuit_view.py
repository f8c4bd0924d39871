"""A causal circuit as plain data, for the explorer and for circuit.json."""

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
        weights = trace.attribution.frozen.patterns[site.layer][site.head, site.position]
        looks = [(at, round(w, 2)) for at, w in enumerate(weights.tolist()) if w >= _LEAST_LOOK]
        looks.sort(key=lambda look: -look[1])
        return record | {"looks": looks}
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


_FEATURES_LISTED = 8


def circuit_json(why: Explanation, circuit: Circuit) -> dict[str, Any]:
    """Layers, heads and positions count from 0. A link names its ends by their place in `sites`."""
    place = {site: number for number, site in enumerate(circuit.sites)}
    return {
        "prompt": " ".join(why.tokens),
        "against": why.against,
        "tokens": why.tokens,
        "edited": why.edited,
        "predictions": why.predictions,
        "followed": why.followed,
        "gap": why.gap,
        "effects": why.effects.double().round(decimals=5).tolist(),
        "kept_alone": circuit.kept_alone,
        "removed": circuit.removed,
        "sites": [_site_json(why, circuit, site) for site in circuit.sites],
        "links": [
            link._asdict()
            | {
                "source": "embedding" if link.source is None else place[link.source],
                "target": "output" if link.target is None else place[link.target],
            }
            for link in circuit.links
        ],
        "curves": why.curves(),
    }


def _site_json(why: Explanation, circuit: Circuit, site: Site) -> dict[str, Any]:
    record = site._asdict() | {"name": why.describe(site)}
    if site.head is None:
        split = circuit.features(site)
        listed, rest = split.features[:_FEATURES_LISTED], split.features[_FEATURES_LISTED:]
        record["features"] = [feature._asdict() for feature in listed]
        record["other_features"] = sum(feature.score for feature in rest)
        record["error"] = split.error
    return record
