"""Reads a checkpoint from another library as our `GPT`, without running any code that came with it.

`read_model` finds the files, picks out the tensors and the config, and hands both to a converter in
`models/families/`. A run's own checkpoints are read in `weights.py`.
"""

import json
import logging
import os
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy
import safetensors.torch
import torch
from torch import Tensor

from graphmech.errors import GraphmechError, first_line
from graphmech.graphs.reading.text import read_text
from graphmech.models import GPT
from graphmech.models.families.gpt2 import from_gpt2, from_nanogpt
from graphmech.models.families.lens import from_lens
from graphmech.models.families.llama import from_llama
from graphmech.models.families.reading import Options, Weights

logger = logging.getLogger(__name__)

MAX_CHECKPOINT_BYTES = 2**30
_MAX_JSON_BYTES = 2**25
_MAX_LFS_POINTER_BYTES = 1024
_WEIGHT_FILE_NAMES = (
    # The first four are in the order in which transformers looks for them.
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "bundle.safetensors",  # our own export
    "ckpt.pt",  # nanoGPT
)

Checkpoint = dict[str, Any]
"""All that a model's files hold: tensors or a nested state dict, and perhaps a config and an optimizer."""
Converter = Callable[[Weights, Options], GPT]

_CONVERTER_BY_MODEL_TYPE: dict[str | None, Converter] = {
    None: from_nanogpt,
    "gpt2": from_gpt2,
    "llama": from_llama,
}


def read_model(path: Path, config: Path | None = None) -> GPT:
    """Returns the model in a checkpoint's file or folder, converted and frozen.

    `config` is a JSON file whose keys add to the checkpoint's own config, change it, or, with null,
    dismiss a key.
    """
    files = _weight_files(path)
    _check_size(path, files)
    checkpoint: Checkpoint = {}
    for file in files:
        checkpoint |= _read_file(file)
    tensors = _state_dict(checkpoint)
    is_transformer_lens = "embed.W_E" in tensors

    own_config = _embedded_config(checkpoint)
    if own_config is None:
        config_beside = files[0].with_name("config.json")
        if config is None and not os.path.lexists(config_beside):
            raise GraphmechError(f"{path} and {config_beside} hold no config; add config=FILE.json")
        # TransformerLens writes no config.json, so one beside its weights may be another library's.
        is_superseded = is_transformer_lens and config is not None
        if os.path.lexists(config_beside) and not is_superseded:
            own_config = read_json_object(config_beside)
        else:
            own_config = {}
    users_config = {} if config is None else read_json_object(config)
    options = Options(own_config | users_config)

    convert: Converter
    if is_transformer_lens:
        convert = from_lens
        tensors = _without_transcoders(tensors, path)
    elif "model_args" in checkpoint:  # nanoGPT's name for its config
        convert = from_nanogpt
    else:
        model_type = options.take_choice("model_type", _CONVERTER_BY_MODEL_TYPE)
        convert = _CONVERTER_BY_MODEL_TYPE[model_type]
    try:
        return convert(Weights(tensors), options)
    except (RuntimeError, TypeError, IndexError, ZeroDivisionError) as error:
        raise GraphmechError(
            f"the weights of {path} do not fit its config ({first_line(error)}); check both"
        ) from None


def _check_size(path: Path, files: list[Path]) -> None:
    size = sum(file.stat().st_size for file in files)
    if size > MAX_CHECKPOINT_BYTES:
        raise GraphmechError(
            f"{path} takes {size / 2**30:.1f} GB, and the limit is {MAX_CHECKPOINT_BYTES // 2**30}; "
            "save the weights without the optimizer, or take a smaller model"
        )


def _state_dict(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Returns the model's tensors, which a training checkpoint nests under a key of their own."""
    entries = checkpoint
    for key in ("model", "state_dict"):
        if isinstance(checkpoint.get(key), dict):
            entries = checkpoint[key]
            break
    # torch.compile puts "_orig_mod." into the names.
    return {
        name.replace("_orig_mod.", ""): value
        for name, value in entries.items()
        if torch.is_tensor(value)
    }


def _embedded_config(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """Returns the config that is stored with the weights, or None if there is none or it is no dict."""
    for key in ("model_args", "cfg", "config"):
        if key in checkpoint:
            return checkpoint[key] if isinstance(checkpoint[key], dict) else None
    return None


def _without_transcoders(tensors: dict[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Drops the transcoders that our own export stores beside the model, with a warning."""
    model_tensors = {
        name: tensor for name, tensor in tensors.items() if not name.startswith("transcoder.")
    }
    if len(model_tensors) < len(tensors):
        logger.warning("The transcoders in %s are left out; analysis.only trains new ones", path)
    return model_tensors


def _weight_files(path: Path) -> list[Path]:
    """Returns the files that transformers would read: a single one, or the shards that an index lists."""
    if path.is_dir():
        path = _weight_file_in(path)
    if not path.name.endswith(".index.json"):
        return [_checked_file(path)]
    shard_of_weight = read_json_object(path).get("weight_map")
    if not isinstance(shard_of_weight, dict) or not shard_of_weight:
        raise GraphmechError(f"{path} has no weight_map; save the model again")
    shard_names = dict.fromkeys(shard_of_weight.values())
    return [_checked_file(path.parent / str(name)) for name in shard_names]


def _weight_file_in(folder: Path) -> Path:
    """Returns the file that the folder's config names, or else the first with one of the usual names."""
    config_file = folder / "config.json"
    config = read_json_object(config_file) if config_file.exists() else {}
    names = list(_WEIGHT_FILE_NAMES)
    if config.get("transformers_weights") is not None:
        names = [str(config["transformers_weights"])]
    for name in names:
        if os.path.lexists(folder / name):  # a broken link counts, so that it is reported as one
            return folder / name
    raise GraphmechError(
        f"{folder} holds none of {', '.join(names)}; give the file of the weights itself"
    )


def _checked_file(path: Path) -> Path:
    """Returns the path, or raises if it is a broken link, no file, or only a Git LFS pointer."""
    if path.is_symlink() and not path.exists():
        raise GraphmechError(
            f"{path} is a link to {path.readlink()}, which is missing; copy the file that it stands "
            "for, as `cp -L` does"
        )
    if not path.is_file():
        raise GraphmechError(f"{path} is no file; check the path")
    # A pointer opens with "version https://git-lfs.github.com/spec/v1".
    if path.stat().st_size < _MAX_LFS_POINTER_BYTES and b"git-lfs" in path.read_bytes()[:40]:
        raise GraphmechError(f"{path} is a Git LFS pointer, not the file; run `git lfs pull`")
    return path


def _read_file(file: Path) -> Checkpoint:
    try:
        if file.suffix == ".safetensors":
            return _read_safetensors(file)
        with torch.serialization.safe_globals(_NUMPY_STAND_INS):
            return dict(torch.load(file, map_location="cpu", weights_only=True))
    except pickle.UnpicklingError:
        raise GraphmechError(
            f"{file} is no plain checkpoint: it holds Python objects, whose code graphmech never runs, or "
            "is damaged; where you trust it, save torch.save(model.state_dict(), FILE) and a config.json"
        ) from None
    except Exception as error:  # parsers of damaged files raise many kinds
        cause = first_line(error)[:100]
        raise GraphmechError(f"cannot read {file} ({cause}); save it again") from None


def _read_safetensors(file: Path) -> Checkpoint:
    """Returns the file's tensors and, under "config", the config in its metadata if it has one."""
    with safetensors.safe_open(file, "pt") as opened:
        metadata = opened.metadata() or {}
    checkpoint: Checkpoint = dict(safetensors.torch.load_file(file))
    if metadata.get("config"):
        checkpoint["config"] = json.loads(metadata["config"])
    return checkpoint


class _NumpyDtype:
    """Stands in for `numpy.dtype` while a checkpoint is unpickled, and keeps only a code such as "<f4"."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        byte_order = state[1]
        self.code = f"{byte_order}{self.code}"


def _numpy_scalar(dtype: _NumpyDtype, data: bytes) -> Any:
    """Returns a pickled numpy scalar as a Python bool, int or float, or None if it is anything else."""
    is_number = re.fullmatch(r".[biuf]\d", dtype.code)
    return numpy.frombuffer(data, dtype.code).item() if is_number else None


_NUMPY_STAND_INS: list[Any] = [
    (_NumpyDtype, "numpy.dtype"),
    (_numpy_scalar, "numpy.core.multiarray.scalar"),  # numpy 1
    (_numpy_scalar, "numpy._core.multiarray.scalar"),  # numpy 2
]
"""Training checkpoints often hold a numpy scalar, such as the best loss, which a safe load refuses.

numpy's own functions could build arbitrary objects, so these stand in, and build nothing but numbers.
"""


def read_json_object(path: Path) -> dict[str, Any]:
    """Reads a JSON file that came with a model.

    Unlike `files.read_json`, which reads a run's own files, it limits the size, and its errors do not
    advise running a job again.
    """
    try:
        content = json.loads(read_text(_checked_file(path), _MAX_JSON_BYTES))
    except ValueError as error:
        raise GraphmechError(f"{path} is no valid JSON ({error}); mend it") from None
    if not isinstance(content, dict):
        raise GraphmechError(f"{path} must hold one JSON object; mend it")
    return content
