"""The contents of `circuit.json`: a step's circuit, for other programs to read.

Scores are in logits and are not rounded. `circuit_view.py` has the shorter form that the page shows.
"""

from typing import Any

from graphmech.api.explanation import Explanation
from graphmech.patching.circuit import Circuit
from graphmech.patching.sites import Site

_MAX_FEATURES_PER_SITE = 8


def circuit_json(explanation: Explanation, circuit: Circuit) -> dict[str, Any]:
    """Returns the file's contents. Layers, heads and positions count from 0."""
    return {
        "prompt": " ".join(explanation.tokens),
        "against": explanation.against,
        "tokens": explanation.tokens,
        "edited": explanation.edited,
        "predictions": explanation.predictions,
        "followed": explanation.followed,
        "gap": explanation.gap,
        "effects": explanation.effects.double().round(decimals=5).tolist(),
        "kept_alone": circuit.kept_alone,
        "removed": circuit.removed,
        "sites": [_site_record(explanation, circuit, site) for site in circuit.sites],
        "links": link_records(circuit, no_source="embedding", no_target="output"),
        "curves": explanation.curves(),
    }


def _site_record(explanation: Explanation, circuit: Circuit, site: Site) -> dict[str, Any]:
    """Returns the record of a head or an MLP at one position. An MLP's score is split by feature."""
    record = site._asdict()
    record["name"] = explanation.describe(site)
    if site.head is None:
        split = circuit.features(site)
        strongest = split.features[:_MAX_FEATURES_PER_SITE]
        others = split.features[_MAX_FEATURES_PER_SITE:]
        record["features"] = [feature._asdict() for feature in strongest]
        record["other_features"] = sum(feature.score for feature in others)
        record["error"] = split.error
    return record


def link_records(
    circuit: Circuit, no_source: str | None, no_target: str | None
) -> list[dict[str, Any]]:
    """Returns a record for each link, which names its ends by their index in `circuit.sites`.

    `no_source` and `no_target` are written for an end that is no site, but the model's input or output.
    """
    index_of = {site: index for index, site in enumerate(circuit.sites)}
    records = []
    for link in circuit.links:
        record = link._asdict()
        record["source"] = no_source if link.source is None else index_of[link.source]
        record["target"] = no_target if link.target is None else index_of[link.target]
        records.append(record)
    return records
