"""Find out how a transformer reasons over graphs.

`__init__.pyi` lists the public API. Each name is imported on first use, so the command starts quickly.
To read the code, start with `cli.py`, which follows a command to the job that it runs.
"""

from importlib import import_module
from pathlib import Path
from typing import Any


def _read_public_names() -> dict[str, str]:
    """Returns the module of each public name, from the `from MODULE import X as X` lines of the stub."""
    stub = Path(__file__).with_suffix(".pyi").read_text("utf-8")
    module_of = {}
    for line in stub.splitlines():
        if line.startswith("from "):
            _, module, *_, name = line.split()
            module_of[name] = module
    return module_of


_MODULE_OF = _read_public_names()
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'graphmech' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)


def __dir__() -> list[str]:
    return __all__
