"""An explanation as plain data, for circuit.json."""

from typing import Any

from graphmech.api.explanation import Explanation
from graphmech.patching.circuit import Circuit
from graphmech.patching.sites import Site

_FEATURES_PER_SITE = 8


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
        "sites": [_site(why, circuit, site) for site in circuit.sites],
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


def _site(why: Explanation, circuit: Circuit, site: Site) -> dict[str, Any]:
    record = site._asdict() | {"name": why.describe(site)}
    if site.head is None:
        split = circuit.features(site)
        listed, rest = split.features[:_FEATURES_PER_SITE], split.features[_FEATURES_PER_SITE:]
        record["features"] = [feature._asdict() for feature in listed]
        record["other_features"] = sum(feature.score for feature in rest)
        record["error"] = split.error
    return record
