"""Where a model runs."""

import torch

from graphmech.errors import GraphmechError

Device = str | torch.device | None


def checked_device(asked: Device) -> torch.device:
    """None is the CPU: a GPU is taken only when it is asked for."""
    try:
        device = torch.device(asked or "cpu")
    except RuntimeError:
        raise GraphmechError(f"{asked} is no device; use cpu, cuda or cuda:N") from None
    if device.type not in ("cpu", "cuda"):
        raise GraphmechError(f"graphmech does not run on {device.type}; use cpu or cuda")
    if device.type == "cuda" and (device.index or 0) >= (gpus := torch.cuda.device_count()):
        raise GraphmechError(f"there is no {device}, since torch sees {gpus} GPUs; use cpu")
    return device
