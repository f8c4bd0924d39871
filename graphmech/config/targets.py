"""The classes that a config names with `_target_`."""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from graphmech.errors import GraphmechError, first_line, suggestion

T = TypeVar("T")
_DISTRUSTED: set[Path] = set()
_OWNS_THE_PROCESS = False
_USERS_MODULES: set[str] = set()
"""The modules outside the package whose classes a config has named."""


def check_arguments(target: Callable[..., Any], arguments: Mapping[str, Any], key: str) -> None:
    parameters = inspect.signature(target).parameters
    if not any(one.kind == one.VAR_KEYWORD for one in parameters.values()):
        for name in sorted(arguments.keys() - parameters.keys()):
            fix = suggestion(name, parameters) or f"{target.__name__} has no such argument"
            raise GraphmechError(f"unknown config key {key}.{name}; {fix}")


def takes_argument(key: str, path: str, name: str) -> bool:
    """Whether the class at `path` has a parameter of that name."""
    target = _import(key, path)
    return isinstance(target, type) and name in inspect.signature(target).parameters


@contextmanager
def users_errors() -> Iterator[None]:
    """Turns an exception from a user's class into one line that says where it was raised."""
    try:
        yield
    except GraphmechError:
        raise
    except Exception as error:
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if frame.f_globals.get("__name__") in _USERS_MODULES:
                raised = traceback.format_exception_only(error)[0].splitlines()[0]
                raise GraphmechError(
                    f"{frame.f_code.co_qualname} raised {raised}; "
                    f"see line {line} of {frame.f_code.co_filename}"
                ) from error
        raise


def build(key: str, node: Mapping[str, Any], base: type[T] | Any, *args: Any, **defaults: Any) -> T:
    """Call a node's `_target_`. It must be a subclass of `base`, so a config cannot call just anything.

    `defaults` fill the arguments that the class takes and the node leaves out.
    """
    arguments = dict(node)
    path = str(arguments.pop("_target_", ""))
    target = _import(key, path)
    if not (isinstance(target, type) and issubclass(target, base)):
        raise GraphmechError(f"{key}._target_={path} is no subclass of {base.__name__}; name one")
    check_arguments(target, arguments, key)
    for ancestor in target.__mro__:
        if issubclass(ancestor, base) and not ancestor.__module__.startswith("graphmech."):
            _USERS_MODULES.add(ancestor.__module__)
    accepted = inspect.signature(target).parameters
    arguments = {name: value for name, value in defaults.items() if name in accepted} | arguments
    try:
        built: T = target(*args, **arguments)
    except GraphmechError:
        raise
    except Exception as error:  # other people's classes raise many kinds
        raise GraphmechError(f"cannot build {path}: {first_line(error)}; check {key}.*") from error
    return built


def distrust(folder: Path) -> None:
    """Import nothing from a run or sweep folder, since someone else may have sent it."""
    _DISTRUSTED.add(folder.resolve())
    if _OWNS_THE_PROCESS:
        sys.path[:] = trusted_path()


def own_the_process() -> None:
    """A command may change its import path for good. In a user's process it stays as it is."""
    global _OWNS_THE_PROCESS
    _OWNS_THE_PROCESS = True


def trusted_path() -> list[str]:
    return [entry for entry in sys.path if not _is_distrusted(entry)]


def _is_distrusted(path: str | Path) -> bool:
    # An installed package is the user's own choice, even in an environment that lies in there.
    path = Path(path).resolve()
    is_installed = path.is_relative_to(Path(sys.prefix).resolve())
    return not is_installed and not _DISTRUSTED.isdisjoint([path, *path.parents])


def _refuse_distrusted(key: str, module: str) -> None:
    """Each package on the way is found before it is run, and so before the next is looked for."""
    for name in accumulate(module.split("."), "{}.{}".format):
        if name in sys.modules or (spec := importlib.util.find_spec(name)) is None:
            continue
        if name.endswith("__main__") or (spec.has_location and _is_distrusted(str(spec.origin))):
            raise GraphmechError(
                f"{key}._target_ names {spec.origin}, which is a program or came with a run, and "
                "is never run; if you trust the code, move it out and put its folder on PYTHONPATH"
            )


def _import(key: str, path: str) -> Any:
    module, _, name = path.rpartition(".")
    here = str(Path.cwd())
    if not (module.startswith("graphmech.") or here in sys.path or _is_distrusted(here)):
        sys.path.append(here)  # a console script does not look there by itself
    whole, sys.path = sys.path, trusted_path()
    try:
        _refuse_distrusted(key, module)
        return getattr(importlib.import_module(module), name)
    except GraphmechError:
        raise
    except (ImportError, AttributeError, ValueError) as error:
        raise GraphmechError(
            f"cannot import {key}._target_={path} ({first_line(error)}); run from the folder that "
            "holds its file, or put that folder on PYTHONPATH (code inside a run folder is never run)"
        ) from None
    except Exception as error:  # the file is there, and its own code fails
        raise GraphmechError(
            f"importing {module} raised {type(error).__name__}: {first_line(error)}; correct that file"
        ) from error
    finally:
        sys.path = whole
