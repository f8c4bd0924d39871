"""Checkpoints from elsewhere. No code that came with one is run."""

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

from graphmech.errors import GraphmechError, first_line
from graphmech.graphs.reading.text import read_text
from graphmech.models import GPT
from graphmech.models.families.gpt2 import from_gpt2, from_nanogpt
from graphmech.models.families.lens import from_lens
from graphmech.models.families.llama import from_llama
from graphmech.models.families.reading import Options, Weights

logger = logging.getLogger(__name__)
MAX_CHECKPOINT_BYTES, _MAX_JSON_BYTES = 2**30, 2**25
_IN_A_FOLDER = (
    *("model.safetensors", "model.safetensors.index.json"),  # in the order of transformers
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
    *("bundle.safetensors", "ckpt.pt"),
)


def read_model(path: Path, config: Path | None = None) -> GPT:
    """`config` adds keys to the checkpoint's own config, changes them, or dismisses them with null."""
    files = _weight_files(path)
    if (size := sum(file.stat().st_size for file in files)) > MAX_CHECKPOINT_BYTES:
        raise GraphmechError(
            f"{path} takes {size / 2**30:.1f} GB, and the limit is {MAX_CHECKPOINT_BYTES // 2**30}; "
            "save the weights without the optimizer, or take a smaller model"
        )
    stored = {name: one for file in files for name, one in _read_file(file).items()}
    nested = [stored[key] for key in ("model", "state_dict") if isinstance(stored.get(key), dict)]
    tensors = {k: v for k, v in next(iter(nested), stored).items() if torch.is_tensor(v)}
    tensors = {name.replace("_orig_mod.", ""): tensor for name, tensor in tensors.items()}
    within = next((stored[key] for key in ("model_args", "cfg", "config") if key in stored), None)
    beside, is_lens = files[0].with_name("config.json"), "embed.W_E" in tensors
    if not isinstance(within, dict):
        if not (config or os.path.lexists(beside)):
            raise GraphmechError(f"{path} and {beside} hold no config; add config=FILE.json")
        is_its_own = os.path.lexists(beside) and not (config and is_lens)
        within = read_object(beside) if is_its_own else {}
    options = Options(within | (read_object(config) if config else {}))
    convert: Callable[[Weights, Options], GPT] = from_nanogpt
    if is_lens:
        convert = from_lens
        of_model = {k: v for k, v in tensors.items() if not k.startswith("transcoder.")}
        if len(of_model) < len(tensors):
            logger.warning(
                "The transcoders in %s are left out; analysis.only trains new ones", path
            )
        tensors = of_model
    elif "model_args" not in stored:
        families = {"gpt2": from_gpt2, "llama": from_llama, None: from_nanogpt}
        convert = families[options.one_of("model_type", [None, "gpt2", "llama"])]
    try:
        return convert(Weights(tensors), options)
    except (RuntimeError, TypeError, IndexError, ZeroDivisionError) as error:
        raise GraphmechError(
            f"the weights of {path} do not fit its config ({first_line(error)}); check both"
        ) from None


def _weight_files(path: Path) -> list[Path]:
    """What transformers would read: one file of an exact name, or those that an index lists."""
    if path.is_dir():
        named = read_object(path / "config.json") if (path / "config.json").exists() else {}
        names = [named["transformers_weights"]] if "transformers_weights" in named else _IN_A_FOLDER
        if (file := next(filter(os.path.lexists, map(path.joinpath, names)), None)) is None:
            raise GraphmechError(
                f"{path} holds none of {', '.join(names)}; give the file of the weights itself"
            )
        path = file
    if not path.name.endswith(".index.json"):
        return [_real_file(path)]
    if not isinstance(shards := read_object(path).get("weight_map"), dict) or not shards:
        raise GraphmechError(f"{path} has no weight_map; save the model again")
    return [_real_file(path.parent / str(name)) for name in dict.fromkeys(shards.values())]


def _real_file(path: Path) -> Path:
    if path.is_symlink() and not path.exists():
        raise GraphmechError(
            f"{path} is a link to {path.readlink()}, which is missing; copy the file that it stands "
            "for, as `cp -L` does"
        )
    if not path.is_file():
        raise GraphmechError(f"{path} is no file; check the path")
    if path.stat().st_size < 1024 and b"git-lfs" in path.read_bytes()[:40]:
        raise GraphmechError(f"{path} is a Git LFS pointer, not the file; run `git lfs pull`")
    return path


class _NumpyType:
    """Stands in for numpy's own, so that a checkpoint can build nothing with it but a number."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = f"{state[1]}{self.code}"  # the byte order


def _numpy_scalar(kind: _NumpyType, data: bytes) -> Any:
    is_number = re.fullmatch(r".[biuf]\d", kind.code)
    return numpy.frombuffer(data, kind.code).item() if is_number else None


_NUMPY_STAND_INS: list[Any] = [
    (_NumpyType, "numpy.dtype"),
    *((_numpy_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
]


def _read_file(file: Path) -> dict[str, Any]:
    try:
        if file.suffix != ".safetensors":
            with torch.serialization.safe_globals(_NUMPY_STAND_INS):
                return dict(torch.load(file, map_location="cpu", weights_only=True))
        with safetensors.safe_open(file, "pt") as opened:
            config = (opened.metadata() or {}).get("config")
        tensors = safetensors.torch.load_file(file)
        return tensors | ({"config": json.loads(config)} if config else {})
    except pickle.UnpicklingError:
        raise GraphmechError(
            f"{file} is no plain checkpoint: it holds Python objects, whose code graphmech never runs, or "
            "is damaged; where you trust it, save torch.save(model.state_dict(), FILE) and a config.json"
        ) from None
    except Exception as error:  # parsers of damaged files raise many kinds
        cause = first_line(error)[:100]
        raise GraphmechError(f"cannot read {file} ({cause}); save it again") from None


def read_object(path: Path) -> dict[str, Any]:
    try:
        if isinstance(record := json.loads(read_text(_real_file(path), _MAX_JSON_BYTES)), dict):
            return record
    except ValueError as error:
        raise GraphmechError(f"{path} is no valid JSON ({error}); mend it") from None
    raise GraphmechError(f"{path} must hold one JSON object; mend it")
