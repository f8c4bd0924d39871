"""Imports and builds the classes that a config names with `_target_`, such as a user's own task.

A run folder holds a config, and may come from a stranger. Two rules keep it from running their code:

- A target must be a subclass of the class that is expected there, so it cannot be `os.system`.
- Nothing is imported from inside a run or sweep folder. Opening one marks it with `distrust`.

Throughout, `key` is the target's place in the config, such as `task`, and serves only for messages.
"""

import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from graphmech.errors import GraphmechError, first_line, suggestion

T = TypeVar("T")

_users_modules: set[str] = set()
"""The modules outside the package whose classes a config has named."""
_distrusted_folders: set[Path] = set()
_owns_the_process = False
"""Whether this process is a graphmech command, and not a user's script or notebook."""


def build(key: str, node: Mapping[str, Any], base: type[T] | Any, *args: Any, **defaults: Any) -> T:
    """Returns an instance of the class that `node["_target_"]` names, which must be a subclass of `base`.

    The class is called with `args` and with the other keys of `node`. `defaults` fill the arguments
    that the class takes and the node leaves out.
    """
    arguments = dict(node)
    path = str(arguments.pop("_target_", ""))
    target = _import_target(key, path)
    if not (isinstance(target, type) and issubclass(target, base)):
        raise GraphmechError(f"{key}._target_={path} is no subclass of {base.__name__}; name one")
    check_arguments(target, arguments, key)
    _remember_users_modules(target, base)

    parameters = inspect.signature(target).parameters
    accepted_defaults = {name: value for name, value in defaults.items() if name in parameters}
    try:
        instance: T = target(*args, **(accepted_defaults | arguments))
    except GraphmechError:
        raise
    except Exception as error:  # other people's classes raise many kinds
        raise GraphmechError(f"cannot build {path}: {first_line(error)}; check {key}.*") from error
    return instance


def check_arguments(target: Callable[..., Any], arguments: Mapping[str, Any], key: str) -> None:
    """Raises if `arguments` has a name that `target` does not take."""
    parameters = inspect.signature(target).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    if unknown_names := arguments.keys() - parameters.keys():
        name = min(unknown_names)
        advice = suggestion(name, parameters) or f"{target.__name__} has no such argument"
        raise GraphmechError(f"unknown config key {key}.{name}; {advice}")


def takes_argument(key: str, path: str, name: str) -> bool:
    """Returns whether the class at the dotted `path` has a parameter called `name`."""
    target = _import_target(key, path)
    return isinstance(target, type) and name in inspect.signature(target).parameters


def _remember_users_modules(target: type, base: type) -> None:
    """Notes the modules of a user's class and its ancestors, so that `users_errors` knows their code."""
    for ancestor in target.__mro__:
        if issubclass(ancestor, base) and not ancestor.__module__.startswith("graphmech."):
            _users_modules.add(ancestor.__module__)


@contextmanager
def users_errors() -> Iterator[None]:
    """Turns an exception from a user's class into one line that says where it was raised.

    An exception that passed through no user's code is our own bug, and keeps its traceback.
    """
    try:
        yield
    except GraphmechError:
        raise
    except Exception as error:
        innermost_first = reversed(list(traceback.walk_tb(error.__traceback__)))
        for frame, line_number in innermost_first:
            if frame.f_globals.get("__name__") in _users_modules:
                summary = traceback.format_exception_only(error)[0].splitlines()[0]
                raise GraphmechError(
                    f"{frame.f_code.co_qualname} raised {summary}; "
                    f"see line {line_number} of {frame.f_code.co_filename}"
                ) from error
        raise


def distrust(folder: Path) -> None:
    """Marks a run or sweep folder as one to import nothing from, since a stranger may have sent it.

    A graphmech command also takes the folder off `sys.path` for good. In a user's script or notebook,
    `sys.path` is the user's, and is cut only while a target is being imported.
    """
    _distrusted_folders.add(folder.resolve())
    if _owns_the_process:
        sys.path[:] = trusted_path()


def own_the_process() -> None:
    """Declares that this process is a graphmech command, so that `distrust` may cut `sys.path` for good.

    In a user's script or notebook, the path is cut only while a target is being imported.
    """
    global _owns_the_process
    _owns_the_process = True


def trusted_path() -> list[str]:
    """Returns `sys.path` without the entries that lie in a distrusted folder."""
    return [entry for entry in sys.path if not _is_distrusted(entry)]


def _is_distrusted(path: str | Path) -> bool:
    path = Path(path).resolve()
    # An installed package is the user's own choice, even if the environment lies in such a folder.
    if path.is_relative_to(Path(sys.prefix).resolve()):
        return False
    return not _distrusted_folders.isdisjoint([path, *path.parents])


def _import_target(key: str, path: str) -> Any:
    """Returns the object at a dotted path such as `my_tasks.Cycles`."""
    module, _, name = path.rpartition(".")
    if not module.startswith("graphmech."):
        _add_working_folder_to_path()
    full_path = sys.path
    sys.path = trusted_path()
    try:
        _check_safe_to_import(key, module)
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
        sys.path = full_path


def _add_working_folder_to_path() -> None:
    """Lets a user's file in the working folder be imported. An installed command does not look there."""
    working_folder = str(Path.cwd())
    if working_folder not in sys.path and not _is_distrusted(working_folder):
        sys.path.append(working_folder)


def _check_safe_to_import(key: str, module: str) -> None:
    """Raises if importing the module would run a `__main__` program, or code in a distrusted folder.

    Looking for `a.b` runs the package `a`, so `a` is checked first, then `a.b`, and so on.
    """
    parts = module.split(".")
    for length in range(1, len(parts) + 1):
        name = ".".join(parts[:length])
        if name in sys.modules:
            continue
        spec = importlib.util.find_spec(name)
        if spec is None:
            continue
        is_program = name.endswith("__main__")
        if is_program or (spec.has_location and _is_distrusted(str(spec.origin))):
            raise GraphmechError(
                f"{key}._target_ names {spec.origin}, which is a program or came with a run, and "
                "is never run; if you trust the code, move it out and put its folder on PYTHONPATH"
            )
