"""Keeps the analysis in full float32, whatever the program around it has chosen for speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_MATMUL_BACKENDS: tuple[Any, ...] = (
    torch.backends.cuda.matmul,
    torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
)
"""These hold the precision of matrix products on a GPU and on a CPU."""


@contextmanager
def full_float32() -> Iterator[None]:
    """Switches off autocast and TF32, as a `with` block or as a decorator, and then puts them back.

    Many programs call `torch.set_float32_matmul_precision("high")`, as Lightning advises. A product
    then keeps 10 bits of each number, which is too few for the small differences that patching takes.
    """
    with (
        _without_tf32(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Sets both of torch's switches for TF32: the global one, and the newer one of each backend.

    torch refuses to read the global switch while a backend's is less exact, and Lightning does read it.
    So the two must agree, and the backends' are set before the global one is read here.
    """
    backend_precisions = [backend.fp32_precision for backend in _MATMUL_BACKENDS]
    for backend in _MATMUL_BACKENDS:
        backend.fp32_precision = "ieee"
    global_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(global_precision)
        for backend, precision in zip(_MATMUL_BACKENDS, backend_precisions, strict=True):
            _restore_precision(backend, precision)


def _restore_precision(backend: Any, precision: str) -> None:
    """Gives a backend its earlier precision, by inheritance if that yields the same.

    A backend that is set to "none" inherits `torch.backends.fp32_precision`, and reads as that value.
    Writing back what was read would cut it off from the user's later changes to that setting.
    """
    backend.fp32_precision = "none"
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision
