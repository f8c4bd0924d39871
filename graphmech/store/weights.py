"""Saves and loads a run's own models: the backbone, which is the GPT, and the transcoders.

Finished weights are safetensors files, and an unfinished stage has a Lightning checkpoint. Neither is
read in a way that could run pickled code.
"""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from graphmech.config.settings import MlpNeurons
from graphmech.errors import GraphmechError
from graphmech.models import Transcoder
from graphmech.models.gpt import GPT, new_gpt
from graphmech.store.files import read_json, reading, write_atomically
from graphmech.store.folder import RunFolder
from graphmech.store.reuse import snapshot_file
from graphmech.tasks import Setup

_WEIGHTS_WITH_A_ROW_PER_TOKEN = ("embed.weight", "unembed.weight", "unembed.bias")


def save_tensors(
    path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None
) -> None:
    # Each is cloned, since safetensors refuses tensors that share memory, as tied embeddings do.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(copies, metadata))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Returns the Lightning checkpoint of an unfinished stage, or raises if it is damaged."""
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        return {**checkpoint, "global_step": int(checkpoint["global_step"])}
    except Exception:  # torch raises many kinds, and its message advises an unsafe load
        raise GraphmechError(
            f"{path} is damaged; restore it, or delete it to train that stage from its start"
        ) from None


def _read_tensors(path: Path) -> dict[str, Tensor]:
    tensors = safetensors.torch.load(path.read_bytes())
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ValueError("it holds values that are not finite")
    return tensors


def _load_into(module: nn.Module, path: Path) -> None:
    with reading(path):
        module.load_state_dict(_read_tensors(path))


def untrained_backbone(setup: Setup) -> GPT:
    """Returns the model with the random weights from which its very first training started."""
    return new_gpt(setup.settings.model, len(setup.task.vocab), setup.settings.origin.weights_seed)


def starting_backbone(folder: RunFolder, setup: Setup) -> GPT:
    """Returns the model as this run's training begins: untrained or, under `init_from`, the parent's."""
    model = untrained_backbone(setup)
    if setup.settings.origin.kind != "continued":
        return model
    with reading(folder.initial_weights) as path:
        tensors = _read_tensors(path)
        parents_vocab_file = RunFolder(folder.parent_copy).vocab_file
        if parents_vocab_file.exists():  # before format 5, no copy of the parent was kept
            parents_ids = read_json(parents_vocab_file)
            if parents_ids != setup.task.vocab.ids:
                tensors |= _token_weights_for_new_vocabulary(tensors, parents_ids, setup)
        model.load_state_dict(tensors)
    return model


def _token_weights_for_new_vocabulary(
    parents_tensors: dict[str, Tensor], parents_ids: dict[str, int], setup: Setup
) -> dict[str, Tensor]:
    """Returns the embedding and unembedding with each token's row at its new id. New tokens are random."""
    ids = setup.task.vocab.ids
    shared_tokens = [token for token in ids if token in parents_ids]
    new_rows = [ids[token] for token in shared_tokens]
    old_rows = [parents_ids[token] for token in shared_tokens]
    # Under the parent's seed, a new token would start out as the token that had its id before.
    other_seed = setup.settings.origin.weights_seed + len(ids)
    untrained = new_gpt(setup.settings.model, len(ids), other_seed).state_dict()

    token_weights = {}
    for name in _WEIGHTS_WITH_A_ROW_PER_TOKEN:
        weight = untrained[name].clone()
        weight[new_rows] = parents_tensors[name][old_rows]
        token_weights[name] = weight
    return token_weights


def load_snapshot(folder: RunFolder, setup: Setup, step: int) -> GPT:
    """Returns the model as it was at a step of its training, frozen."""
    model = untrained_backbone(setup)
    _load_into(model, snapshot_file(folder, step))
    return model.requires_grad_(False)


def load_backbone(folder: RunFolder, setup: Setup) -> GPT:
    """Returns the trained model or, while it still trains, its latest checkpoint. Either is frozen."""
    model = untrained_backbone(setup)
    final_weights = folder.weights("backbone")
    checkpoint = folder.checkpoint("backbone")
    # A run that is past this stage must have its final weights, and `_load_into` reports their loss.
    if final_weights.exists() or folder.status().stage != "backbone":
        _load_into(model, final_weights)
    elif checkpoint.exists():
        with reading(checkpoint):
            state = read_checkpoint(checkpoint)["state_dict"]
            model.load_state_dict({name: state[f"model.{name}"] for name in model.state_dict()})
    else:
        raise GraphmechError(
            f"{folder.path} has no checkpoint yet; finish it with `graphmech resume {folder.path}`"
        )
    return model.requires_grad_(False)


def load_transcoder(folder: RunFolder, setup: Setup) -> Transcoder | None:
    """Returns the frozen transcoders, or None if the run uses neurons, skipped them, or has none yet."""
    settings = setup.settings
    status = folder.status()
    if isinstance(settings.transcoder, MlpNeurons) or "transcoder" in status.skipped:
        return None
    final_weights = folder.weights("transcoder")
    if not final_weights.exists() and status.stage != "analysis":
        return None
    transcoder = Transcoder.from_settings(settings.transcoder, settings.model)
    _load_into(transcoder, final_weights)
    return transcoder.requires_grad_(False)
