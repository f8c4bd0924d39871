"""A pretend GPU. Its tensors are computed on the CPU, but may not meet the CPU's own."""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from lightning.fabric.utilities import apply_func
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

AWAY = torch.device("cpu", 7)
_INDEXING = ("__getitem__", "__setitem__", "index_put_")
_MAY_MIX = ("copy_", "__set__", "_has_compatible_shallow_copy_type")


def _holder(tensor):
    """Views share a storage, and so a device."""
    return tensor if tensor.is_sparse else tensor.untyped_storage()


def _is_away(tensor):
    return getattr(_holder(tensor), "away", False)


def _tensors(values):
    return [one for one in tree_leaves(values) if isinstance(one, Tensor)]


class SecondDevice(TorchFunctionMode):
    """Applies CUDA's rules: only a scalar, or an index, may come from the CPU."""

    def __init__(self):
        super().__init__()
        self.copies = []
        """For each tensor that `to` brought over from the CPU, whether the host waited for it."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        inputs = _tensors((args, kwargs))
        away = any(map(_is_away, inputs))
        at_home = any(one.dim() and not _is_away(one) for one in inputs)
        if name == "__get__" and function.__self__.__name__ == "device" and away:
            return AWAY
        if name == "__get__" and function.__self__.__name__ == "is_cpu":
            return not away
        if name == "_parse_to":
            device, *rest = function(*args, **kwargs)
            return AWAY if away else device, *rest
        if name in ("numpy", "__array__") and away:
            raise TypeError("a tensor on the second device was handed to numpy")
        devices = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.device)]
        if name == "to":
            devices += [AWAY if _is_away(one) else one.device for one in inputs[1:]]
        if name == "cpu" or kwargs.get("device") == "cpu" or (name == "to" and "cpu" in args[1:]):
            devices = [torch.device("cpu")]
        elif name in _INDEXING:
            if not _is_away(args[0]) and any(_is_away(one) and one.dim() for one in inputs):
                raise RuntimeError("a tensor on the CPU was indexed from the second device")
            away = _is_away(args[0])
        elif away and at_home and not devices and name not in _MAY_MIX:
            raise RuntimeError(f"{name} got tensors from two devices")
        result = function(*args, **kwargs)
        target = devices[0] == AWAY if devices else away
        if name == "to" and target and not _is_away(args[0]):
            self.copies.append("non-blocking" if kwargs.get("non_blocking") else "blocking")

        def placed(one):
            if not isinstance(one, Tensor) or name == "copy_" or _is_away(one) == target:
                return one
            if any(_holder(one) is _holder(given) for given in inputs):
                if not devices:
                    return one
                one = one.clone()
            _holder(one).away = target
            return one

        return tree_map(placed, result) if _tensors(result) else result


@contextmanager
def lightning_on_second_device():
    """Every Trainer in the block takes the pretend GPU for its device, and moves things as to a real one."""
    with (
        patch.object(SingleDeviceStrategy, "root_device", AWAY),
        patch.object(apply_func, "_BLOCKING_DEVICE_TYPES", ()),
        SecondDevice() as device,
    ):
        yield device
