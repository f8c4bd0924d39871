"""An exported run, loaded by TransformerLens and circuit-tracer themselves.

    python -m experiments.circuit_tracer_peer RUN

checks that they give our logits and our edges.
"""

import json
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import yaml
from safetensors import safe_open
from safetensors.torch import load_file

import graphmech
from graphmech.tracing.graph import AttributionGraph, Kind, LayerEdges, Nodes

MISSING = "circuit-tracer cannot be imported here, so it is left out"
TOLERANCE = 1e-4


def is_available() -> bool:
    return find_spec("circuit_tracer") is not None


def load_exported(folder: Path) -> Any:
    from circuit_tracer.replacement_model.replacement_model_transformerlens import (
        TransformerLensReplacementModel,
    )
    from circuit_tracer.transcoder.cross_layer_transcoder import load_clt
    from circuit_tracer.transcoder.single_layer_transcoder import load_transcoder_set
    from transformer_lens import HookedTransformerConfig

    with safe_open(folder / "bundle.safetensors", "pt") as file:
        config = HookedTransformerConfig(**json.loads(file.metadata()["config"]), device="cpu")
    files = folder / "transcoders"
    described = yaml.safe_load((files / "config.yaml").read_text())
    options = {key: described[key] for key in ("scan", "feature_input_hook", "feature_output_hook")}
    options |= {"device": torch.device("cpu"), "dtype": torch.float32}
    options |= {"lazy_encoder": False, "lazy_decoder": False}
    if described["model_kind"] == "cross_layer_transcoder":
        transcoders = load_clt(str(files), **options)
    else:
        paths = {n: str(files / f"layer_{n}.safetensors") for n in range(config.n_layers)}
        transcoders = load_transcoder_set(
            paths, activation=described["activation"], k=described.get("k"), **options
        )
    model = TransformerLensReplacementModel(config)
    weights = load_file(folder / "bundle.safetensors")
    model.load_state_dict({k: v for k, v in weights.items() if "transcoder" not in k}, strict=False)
    model._configure_replacement_model(transcoders)
    words = list(json.loads((folder / "vocab.json").read_text()))

    def decode(tokens: Any) -> str:
        return " ".join(words[token] for token in torch.as_tensor(tokens).flatten().tolist())

    model.tokenizer = SimpleNamespace(
        all_special_ids=[0], decode=decode, vocab_size=len(words), padding_side="right"
    )
    return model


def load_peer(run: graphmech.Run) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return load_exported(graphmech.export_run(run, folder))


def peer_graph(peer: Any, tokens: tuple[int, ...], batch: int, target: int | None = None) -> Any:
    from circuit_tracer import attribute

    targets = None if target is None else torch.tensor([target])
    return attribute(torch.tensor(tokens), peer, attribution_targets=targets, batch_size=batch)


def as_ours(graph: Any) -> AttributionGraph:
    """circuit-tracer's graph in our node order."""
    layers, length = graph.cfg.n_layers, len(graph.input_tokens)
    rows = [(Kind.FEATURE, *row) for row in graph.active_features[graph.selected_features].tolist()]
    rows += [(Kind.ERROR, layer, at, -1) for layer in range(layers) for at in range(length)]
    rows += [
        (Kind.EMBEDDING, -1, at, token) for at, token in enumerate(graph.input_tokens.tolist())
    ]
    rows += [(Kind.LOGIT, layers, length - 1, token) for token in graph.logit_token_ids.tolist()]
    order = torch.tensor(
        sorted(range(len(rows)), key=lambda n: rows[n][1 : 3 + (rows[n][0] != Kind.LOGIT)])
    )
    kind, layer, position, feature = torch.tensor(rows)[order].unbind(1)
    strength = torch.ones(len(rows))
    strength[kind == Kind.LOGIT] = graph.logit_probabilities
    blocks = []
    for level in range(layers + 1):
        targets = ((layer == level) & (kind != Kind.ERROR)).nonzero()[:, 0]
        weights = graph.adjacency_matrix[order[targets]][:, order[layer < level]]
        blocks.append(LayerEdges(targets, weights.T))
    return AttributionGraph(Nodes(kind, layer, position, feature, strength), blocks)


def check(path: str) -> None:
    run = graphmech.load_run(path, "cpu")
    peer, trace = load_peer(run), run.trace(run.prompts(1)[0])
    tokens = trace.example.tokens
    pairs = {
        "logits": (trace.attribution.frozen.logits, peer(torch.tensor([tokens]))[0].detach()),
        "edges": (trace.graph.adjacency(), as_ours(peer_graph(peer, tokens, 64)).adjacency()),
    }
    for name, (ours, theirs) in pairs.items():
        difference = float((ours - theirs).abs().max() / theirs.abs().max())
        print(f"{name}: largest difference {difference:.1e} of the largest value")
        if not difference < TOLERANCE:
            sys.exit(f"the {name} differ by more than {TOLERANCE}")


if __name__ == "__main__":
    check(sys.argv[1]) if is_available() else sys.exit(MISSING)
