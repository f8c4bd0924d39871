"""Weights on disk. Nothing is read in a way that could run pickled code."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from graphmech.config.settings import OwnNeurons
from graphmech.errors import GraphmechError
from graphmech.models import Transcoder
from graphmech.models.gpt import GPT, new_gpt
from graphmech.store.files import read_json, reading, write_atomically
from graphmech.store.folder import RunFolder
from graphmech.store.reuse import snapshot_file
from graphmech.tasks import Setup

_ONE_ROW_FOR_EACH_TOKEN = ("embed.weight", "unembed.weight", "unembed.bias")


def save_tensors(
    path: Path, tensors: dict[str, torch.Tensor], metadata: dict[str, str] | None = None
) -> None:
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(own, metadata))


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return {**checkpoint, "global_step": int(checkpoint["global_step"])}
    except Exception:  # torch raises many kinds, and its message advises an unsafe load
        raise GraphmechError(
            f"{path} is damaged; restore it, or delete it to train that stage from its start"
        ) from None


def _read_tensors(path: Path) -> dict[str, torch.Tensor]:
    tensors = safetensors.torch.load(path.read_bytes())
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("it holds values that are not finite")
    return tensors


def _load_into(module: nn.Module, path: Path) -> None:
    with reading(path):
        module.load_state_dict(_read_tensors(path))


def untrained_backbone(setup: Setup) -> GPT:
    return new_gpt(setup.settings.model, len(setup.task.vocab), setup.settings.origin.weights_seed)


def starting_backbone(folder: RunFolder, setup: Setup) -> GPT:
    """Returns the model as training begins. Under `init_from`, only a new token's weights are untrained."""
    model = untrained_backbone(setup)
    if setup.settings.origin.kind != "continued":
        return model
    with reading(folder.initial_weights) as path:
        tensors = _read_tensors(path)
        ids = setup.task.vocab.ids
        parents_vocabulary = RunFolder(folder.parent_copy).vocab_file
        old_ids = read_json(parents_vocabulary) if parents_vocabulary.exists() else ids
        if old_ids != ids:
            shared = [word for word in ids if word in old_ids]
            # Under the parent's seed, a new token would start as the one that had its id.
            other_seed = setup.settings.origin.weights_seed + len(ids)
            untrained = new_gpt(setup.settings.model, len(ids), other_seed).state_dict()
            for name in _ONE_ROW_FOR_EACH_TOKEN:
                rows = untrained[name].clone()
                rows[[ids[word] for word in shared]] = tensors[name][[old_ids[w] for w in shared]]
                tensors[name] = rows
        model.load_state_dict(tensors)
    return model


def load_snapshot(folder: RunFolder, setup: Setup, step: int) -> GPT:
    model = untrained_backbone(setup)
    _load_into(model, snapshot_file(folder, step))
    return model.requires_grad_(False)


def load_backbone(folder: RunFolder, setup: Setup) -> GPT:
    """The trained model or, while it trains, its latest checkpoint."""
    model, final = untrained_backbone(setup), folder.weights("backbone")
    if final.exists() or folder.status().stage != "backbone":
        _load_into(model, final)
    elif folder.checkpoint("backbone").exists():
        with reading(folder.checkpoint("backbone")) as path:
            state = read_checkpoint(path)["state_dict"]
            model.load_state_dict({name: state[f"model.{name}"] for name in model.state_dict()})
    else:
        raise GraphmechError(
            f"{folder.path} has no checkpoint yet; finish it with `graphmech resume {folder.path}`"
        )
    return model.requires_grad_(False)


def load_transcoder(folder: RunFolder, setup: Setup) -> Transcoder | None:
    """None if the run uses neurons, skipped its transcoders, or has not trained them yet."""
    settings, final = setup.settings, folder.weights("transcoder")
    status = folder.status()
    if isinstance(settings.transcoder, OwnNeurons) or "transcoder" in status.skipped:
        return None
    if not final.exists() and status.stage != "analysis":
        return None
    transcoder = Transcoder.from_settings(settings.transcoder, settings.model)
    _load_into(transcoder, final)
    return transcoder.requires_grad_(False)
