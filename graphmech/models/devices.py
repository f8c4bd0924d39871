"""Checks the device on which a user asks a model to run."""

import torch

from graphmech.errors import GraphmechError

Device = str | torch.device | None


def checked_device(asked: Device) -> torch.device:
    """Returns the device, or raises if it cannot be used. None is the CPU, even where there is a GPU."""
    try:
        device = torch.device(asked or "cpu")
    except RuntimeError:
        raise GraphmechError(f"{asked} is no device; use cpu, cuda or cuda:N") from None
    if device.type not in ("cpu", "cuda"):
        raise GraphmechError(f"graphmech does not run on {device.type}; use cpu or cuda")
    if device.type == "cuda":
        gpu_count = torch.cuda.device_count()
        if (device.index or 0) >= gpu_count:
            raise GraphmechError(
                f"there is no {device}, since torch sees {gpu_count} GPUs; use cpu"
            )
    return device
