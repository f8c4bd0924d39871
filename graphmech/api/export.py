"""Writes a run's weights in the formats of TransformerLens and circuit-tracer.

The "bundle" is one dict with all the weights: the model's under TransformerLens's names, and the
transcoder's under `transcoder.*`. It is saved whole, and circuit-tracer's files are cut from it.
"""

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

_EXPORTED_FILES = [
    "bundle.safetensors",
    "vocab.json",
    "transcoders/config.yaml",
    "transcoders/*.safetensors",
]


def export_run(run: Run | str | Path, out: str | Path) -> Path:
    """Writes a run's weights to the folder `out` for other libraries to load, and returns that folder.

    - `bundle.safetensors` holds the model under TransformerLens's names, and the transcoders.
    - `vocab.json` maps each token to its id.
    - `transcoders/` holds the transcoders as circuit-tracer loads them, if the run has any.

    An earlier export in that folder is replaced.
    """
    if not isinstance(run, Run):
        run = load_run(run)
    out = Path(out).expanduser()

    # A run without trained transcoders has its MLPs' neurons in their place.
    transcoder = None if isinstance(run.transcoder, Neurons) else run.transcoder
    bundle = to_bundle(run.model, transcoder)
    metadata = {"config": json.dumps(lens_config(run.model))}
    if transcoder is not None and transcoder.activation == "topk":
        metadata["top_k"] = str(transcoder.k)

    with replacing(out, _EXPORTED_FILES):
        save_tensors(out / "bundle.safetensors", bundle, metadata)
        write_json(out / "vocab.json", run.task.vocab.ids)
        if transcoder is None:
            logger.warning("%s has no transcoders, so only its model is exported", run.path)
        elif transcoder.cross_layer and transcoder.activation == "topk":
            logger.warning("circuit-tracer has no TopK cross-layer transcoder; see the bundle")
        else:
            _write_for_circuit_tracer(bundle, transcoder, out / "transcoders")
    return out


def _write_for_circuit_tracer(bundle: Tensors, transcoder: Transcoder, out: Path) -> None:
    config: dict[str, object] = {
        "model_kind": "cross_layer_transcoder" if transcoder.cross_layer else "transcoder_set",
        "scan": "graphmech",
        "feature_input_hook": "mlp.hook_in",
        "feature_output_hook": "mlp.hook_out",
        "activation": transcoder.activation,
    }
    if transcoder.activation == "topk":
        config["k"] = transcoder.k
        bundle = _with_zero_features(bundle, transcoder.k)
    for file_stem, tensors in _split_by_layer(bundle, transcoder.cross_layer).items():
        save_tensors(out / f"{file_stem}.safetensors", tensors)
    write_atomically(out / "config.yaml", yaml.safe_dump(config))


def _with_zero_features(bundle: Tensors, count: int) -> Tensors:
    """Returns the bundle with `count` more features in each layer, which are always 0.

    Our TopK is followed by a ReLU, and circuit-tracer's is not. With k zeros to choose from, theirs
    never keeps a negative value either.
    """
    # F.pad takes a (before, after) pair for each axis, starting from the last.
    last_axis = (0, count)
    second_last_axis = (0, 0, 0, count)
    return bundle | {
        "transcoder.W_enc": F.pad(bundle["transcoder.W_enc"], second_last_axis),
        "transcoder.b_enc": F.pad(bundle["transcoder.b_enc"], last_axis),
        "transcoder.W_dec": F.pad(bundle["transcoder.W_dec"], second_last_axis),
    }


def _split_by_layer(bundle: Tensors, cross_layer: bool) -> dict[str, Tensors]:
    """Returns the tensors of each of circuit-tracer's files, by the file's name without its suffix."""
    files = {}
    for layer, decoder in enumerate(bundle["transcoder.W_dec"]):  # [to_layer, feature, d_model]
        parts = {name: bundle[f"transcoder.{name}"][layer] for name in ("W_enc", "b_enc", "b_dec")}
        if cross_layer:
            files[f"W_enc_{layer}"] = {f"{name}_{layer}": part for name, part in parts.items()}
            files[f"W_dec_{layer}"] = {f"W_dec_{layer}": decoder[layer:].transpose(0, 1)}
        else:
            files[f"layer_{layer}"] = parts | {"W_dec": decoder[layer]}
    return files
