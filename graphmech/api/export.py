"""A run's weights for TransformerLens and circuit-tracer."""

import json
import logging
from pathlib import Path

import torch
import torch.nn.functional as F
import yaml

from graphmech.api.run import Run, load_run
from graphmech.models import Neurons, Transcoder
from graphmech.models.bundle import lens_config, to_bundle
from graphmech.store.files import replacing, write_atomically, write_json
from graphmech.store.weights import save_tensors

logger = logging.getLogger(__name__)
Tensors = dict[str, torch.Tensor]
_FILES = ["bundle.safetensors", "vocab.json"]
_FILES += ["transcoders/config.yaml", "transcoders/*.safetensors"]


def export_run(run: Run | str | Path, out: str | Path) -> Path:
    """Write `bundle.safetensors`, `vocab.json`, and `transcoders/` as circuit-tracer loads them."""
    run, out = run if isinstance(run, Run) else load_run(run), Path(out).expanduser()
    transcoder = None if isinstance(run.transcoder, Neurons) else run.transcoder
    bundle = to_bundle(run.model, transcoder)
    metadata = {"config": json.dumps(lens_config(run.model))}
    if transcoder is not None and transcoder.activation == "topk":
        metadata["top_k"] = str(transcoder.k)
    with replacing(out, _FILES):
        save_tensors(out / "bundle.safetensors", bundle, metadata)
        write_json(out / "vocab.json", run.task.vocab.ids)
        if transcoder is None:
            logger.warning("%s has no transcoders, so only its model is exported", run.path)
        elif transcoder.cross_layer and transcoder.activation == "topk":
            logger.warning("circuit-tracer has no TopK cross-layer transcoder; see the bundle")
        else:
            _write_tracer_files(bundle, transcoder, out / "transcoders")
    return out


def _write_tracer_files(bundle: Tensors, transcoder: Transcoder, out: Path) -> None:
    described: dict[str, object] = {
        "model_kind": "cross_layer_transcoder" if transcoder.cross_layer else "transcoder_set",
        "scan": "graphmech",
        "feature_input_hook": "mlp.hook_in",
        "feature_output_hook": "mlp.hook_out",
        "activation": transcoder.activation,
    }
    if transcoder.activation == "topk":
        described["k"] = transcoder.k
        bundle = _with_silent_features(bundle, transcoder.k)
    for name, tensors in _tracer_files(bundle, transcoder.cross_layer).items():
        save_tensors(out / f"{name}.safetensors", tensors)
    write_atomically(out / "config.yaml", yaml.safe_dump(described))


def _with_silent_features(bundle: Tensors, count: int) -> Tensors:
    """circuit-tracer's TopK keeps negative values. Features that are always 0 take those places."""
    padding = {"W_enc": (0, 0, 0, count), "b_enc": (0, count), "W_dec": (0, 0, 0, count)}
    return bundle | {
        f"transcoder.{name}": F.pad(bundle[f"transcoder.{name}"], sides)
        for name, sides in padding.items()
    }


def _tracer_files(bundle: Tensors, cross_layer: bool) -> dict[str, Tensors]:
    files = {}
    for layer, decoder in enumerate(bundle["transcoder.W_dec"]):
        parts = {name: bundle[f"transcoder.{name}"][layer] for name in ("W_enc", "b_enc", "b_dec")}
        if cross_layer:
            files[f"W_enc_{layer}"] = {f"{name}_{layer}": part for name, part in parts.items()}
            files[f"W_dec_{layer}"] = {f"W_dec_{layer}": decoder[layer:].transpose(0, 1)}
        else:
            files[f"layer_{layer}"] = parts | {"W_dec": decoder[layer]}
    return files
