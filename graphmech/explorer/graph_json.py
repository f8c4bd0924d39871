"""A pruned trace in the format of Neuronpedia and of circuit-tracer's viewer."""

from typing import Any

from graphmech.api.trace import Trace
from graphmech.tracing import Kind
from graphmech.tracing.pruning import cumulative_shares

SLUG = "graph"
"""The viewer looks for `<slug>.json`."""


def graph_json(trace: Trace) -> dict[str, Any]:
    pruned = trace.pruned
    shares = cumulative_shares(trace.graph.influence).tolist()
    kept = pruned.node_mask.nonzero()[:, 0].tolist()
    nodes = {node: _node(trace, node, shares[node]) for node in kept}
    ids = {node: record["node_id"] for node, record in nodes.items()}
    thresholds = trace.settings.model_dump(include={"node_threshold", "edge_threshold"})
    return {
        "metadata": {
            "slug": SLUG,
            "scan": "graphmech",
            "transcoder_list": [],
            "prompt_tokens": trace.tokens,
            "prompt": " ".join(trace.tokens),
            "node_threshold": trace.settings.node_threshold,
            "schema_version": 1,
            "pruning_settings": thresholds,
        },
        "qParams": dict(pinnedIds=[], supernodes=[], linkType="both", clickedId="", sg_pos=""),
        "nodes": list(nodes.values()),
        "links": [dict(source=ids[u], target=ids[v], weight=w) for u, v, w, _ in pruned.wires],
    }


def _node(trace: Trace, node: int, share: float) -> dict[str, Any]:
    kind, layer, position, index, activation = trace.graph.nodes[node]
    paired = (layer + index) * (layer + index + 1) // 2 + index
    feature_type, layer_name, feature = {
        Kind.FEATURE: ("cross layer transcoder", str(layer), paired),
        Kind.ERROR: ("mlp reconstruction error", str(layer), -1),
        Kind.EMBEDDING: ("embedding", "E", position),
        Kind.LOGIT: ("logit", str(layer + 1), index),
    }[kind]
    is_logit = kind == Kind.LOGIT
    return {
        "node_id": f"{layer_name}_{index}_{position}",
        "jsNodeId": f"{layer_name}_{index}-{position}",
        "feature": feature,
        "layer": layer_name,
        "ctx_idx": position,
        "feature_type": feature_type,
        "clerp": trace.describe(node),
        "influence": None if is_logit else share,
        "activation": activation if kind == Kind.FEATURE else None,
        "token_prob": activation if is_logit else 0.0,
        "is_target_logit": is_logit and node == int(trace.graph.nodes.where(Kind.LOGIT)[0]),
        "run_idx": 0,
        "reverse_ctx_idx": 0,
    }
