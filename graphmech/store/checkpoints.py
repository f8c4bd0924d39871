"""Checkpoints from elsewhere, with their vocabularies. No code that came with one is run."""

import json
import logging
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from graphmech.errors import GraphmechError, first_line
from graphmech.models.families.gpt2 import from_gpt2
from graphmech.models.families.lens import from_lens
from graphmech.models.families.llama import from_llama
from graphmech.models.families.nanogpt import from_nanogpt
from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT
from graphmech.text_files import read_text

logger = logging.getLogger(__name__)
MAX_CHECKPOINT_BYTES, _MAX_JSON_BYTES = 2**30, 2**25
_IN_A_FOLDER = ("model*.safetensors", "bundle.safetensors", "pytorch_model*.bin", "ckpt.pt")


def read_model(path: Path, config: Path | None = None) -> GPT:
    files = (
        [path]
        if path.is_file()
        else next(filter(None, (sorted(path.glob(one)) for one in _IN_A_FOLDER)), [])
    )
    if not files:
        raise GraphmechError(
            f"{path} is no file, and no folder with {' or '.join(_IN_A_FOLDER)}; check the path"
        )
    if (size := sum(file.stat().st_size for file in files)) > MAX_CHECKPOINT_BYTES:
        raise GraphmechError(
            f"{path} takes {size / 2**30:.1f} GB, and the limit is {MAX_CHECKPOINT_BYTES // 2**30}; "
            "save the weights without the optimizer, or take a smaller model"
        )
    stored = {name: one for file in files for name, one in _read_file(file).items()}
    tensors = next(
        (stored[key] for key in ("model", "state_dict") if isinstance(stored.get(key), dict)),
        stored,
    )
    tensors = {
        name.replace("_orig_mod.", ""): one
        for name, one in tensors.items()
        if isinstance(one, torch.Tensor)
    }
    within = next((stored[key] for key in ("model_args", "cfg", "config") if key in stored), None)
    beside = config or files[0].with_name("config.json")
    if within is None and not beside.exists():
        raise GraphmechError(
            f"{path} holds no config, and {beside} is missing; add config=FILE.json"
        )
    options = Options(within if config is None and isinstance(within, dict) else _read_json(beside))
    convert: Callable[[Weights, Options], GPT] = from_nanogpt
    if "embed.W_E" in tensors:
        convert, of_model = (
            from_lens,
            {k: v for k, v in tensors.items() if not k.startswith("transcoder.")},
        )
        if len(of_model) < len(tensors):
            logger.warning(
                "The transcoders in %s are left out; analysis.only can train new ones", path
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


def _read_file(file: Path) -> dict[str, Any]:
    try:
        if file.suffix != ".safetensors":
            return dict(torch.load(file, map_location="cpu", weights_only=True))
        with safetensors.safe_open(file, "pt") as opened:
            config = (opened.metadata() or {}).get("config")
        return safetensors.torch.load_file(file) | (
            {"config": json.loads(config)} if config else {}
        )
    except pickle.UnpicklingError:
        raise GraphmechError(
            f"{file} is no plain checkpoint: it holds Python objects, whose code graphmech never runs, or "
            "is damaged; where you trust it, save torch.save(model.state_dict(), FILE) and a config.json"
        ) from None
    except Exception as error:  # parsers of damaged files raise many kinds
        raise GraphmechError(
            f"cannot read {file} ({first_line(error)[:100]}); save it again"
        ) from None


def _read_json(path: Path) -> dict[str, Any]:
    try:
        if isinstance(record := json.loads(read_text(path, _MAX_JSON_BYTES)), dict):
            return record
    except ValueError as error:
        raise GraphmechError(f"{path} is no valid JSON ({error}); mend it") from None
    raise GraphmechError(f"{path} must hold one JSON object; mend it")


def read_vocabulary(checkpoint: Path, path: Path | None, size: int) -> list[str]:
    """The tokens by id, from a JSON map or a `tokenizer.json`."""
    folder = checkpoint if checkpoint.is_dir() else checkpoint.parent
    beside = (folder / name for name in ("tokenizer.json", "vocab.json"))
    if (path := path or next(filter(Path.exists, beside), None)) is None:
        raise GraphmechError(
            f"{folder} has no vocab.json; add vocab=FILE, a JSON map from token to id"
        )
    ids = record = _read_json(path)
    if isinstance(record.get("model"), dict):
        known = record["model"].get("vocab")
        ids = known if isinstance(known, dict) else {one[0]: n for n, one in enumerate(known or ())}
        ids |= {one["content"]: one["id"] for one in record.get("added_tokens") or ()}
    if len(ids) != size or {one for one in ids.values() if type(one) is int} != set(range(size)):
        raise GraphmechError(
            f"{path} names {len(ids):,} tokens, and the model has {size:,}; give each id from 0 to "
            f"{size - 1} one token, with any name for those that are never used"
        )
    return sorted(ids, key=ids.__getitem__)
