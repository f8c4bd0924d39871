"""The contents of `graph.json`: a pruned attribution graph, for Neuronpedia or circuit-tracer's viewer.

The names of the keys are theirs.
"""

from typing import Any

from graphmech.api.trace import Trace
from graphmech.tracing import Kind
from graphmech.tracing.pruning import cumulative_shares

_SLUG = "graph"
"""The viewer looks for `<slug>.json`."""


def graph_json(trace: Trace) -> dict[str, Any]:
    shares = cumulative_shares(trace.graph.influence).tolist()
    kept_nodes = trace.pruned.node_mask.nonzero()[:, 0].tolist()
    records = {node: _node_record(trace, node, shares[node]) for node in kept_nodes}
    links = [
        {
            "source": records[link.source]["node_id"],
            "target": records[link.target]["node_id"],
            "weight": link.weight,
        }
        for link in trace.pruned.wires
    ]
    thresholds = trace.settings.model_dump(include={"node_threshold", "edge_threshold"})
    return {
        "metadata": {
            "slug": _SLUG,
            "scan": "graphmech",
            "transcoder_list": [],
            "prompt_tokens": trace.tokens,
            "prompt": " ".join(trace.tokens),
            "node_threshold": trace.settings.node_threshold,
            "schema_version": 1,
            "pruning_settings": thresholds,
        },
        # The viewer's state when it opens, with nothing selected.
        "qParams": {
            "pinnedIds": [],
            "supernodes": [],
            "linkType": "both",
            "clickedId": "",
            "sg_pos": "",
        },
        "nodes": list(records.values()),
        "links": links,
    }


def _node_record(trace: Trace, node: int, cumulative_share: float) -> dict[str, Any]:
    """Returns one node's record. Its "influence" is the share that it and all stronger nodes hold."""
    # `index` is a feature's index, or a token's id. It is -1 for an error, so ids do not collide.
    kind, layer, position, index, activation = trace.graph.nodes[node]
    if kind == Kind.FEATURE:
        feature_type = "cross layer transcoder"
        layer_name = str(layer)
        feature = _cantor_pairing(layer, index)
    elif kind == Kind.ERROR:
        feature_type = "mlp reconstruction error"
        layer_name = str(layer)
        feature = -1
    elif kind == Kind.EMBEDDING:
        feature_type = "embedding"
        layer_name = "E"
        feature = position
    else:
        feature_type = "logit"
        layer_name = str(layer + 1)
        feature = index

    is_logit = kind == Kind.LOGIT
    return {
        "node_id": f"{layer_name}_{index}_{position}",
        "jsNodeId": f"{layer_name}_{index}-{position}",
        "feature": feature,
        "layer": layer_name,
        "ctx_idx": position,
        "feature_type": feature_type,
        "clerp": trace.describe(node),  # the label that the viewer shows
        "influence": None if is_logit else cumulative_share,
        "activation": activation if kind == Kind.FEATURE else None,
        "token_prob": activation if is_logit else 0.0,
        "is_target_logit": is_logit and node == int(trace.graph.nodes.where(Kind.LOGIT)[0]),
        "run_idx": 0,
        "reverse_ctx_idx": 0,
    }


def _cantor_pairing(layer: int, index: int) -> int:
    """Returns the one number by which the viewer knows a feature of a layer."""
    return (layer + index) * (layer + index + 1) // 2 + index
