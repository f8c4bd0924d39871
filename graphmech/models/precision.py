"""Full float32 for the instruments, whatever the program around them has chosen for speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_PRODUCTS: tuple[Any, ...] = (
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
    # torch has one switch for all devices and a newer one for each. It refuses to read the first
    # while a second is less exact, and Lightning does read it, so both kinds are set.
    by_device = [products.fp32_precision for products in _PRODUCTS]
    for products in _PRODUCTS:
        products.fp32_precision = "ieee"
    for_all = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(for_all)
        for products, before in zip(_PRODUCTS, by_device, strict=True):
            products.fp32_precision = "none"  # which follows `torch.backends.fp32_precision`
            if products.fp32_precision != before:
                products.fp32_precision = before
