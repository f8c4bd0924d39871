"""From a composed config to checked settings, and the classes that a config names."""

import difflib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from graphmech.errors import GraphmechError, first_line
from graphmech.settings import Settings

Config = dict[str, Any]
"""A resolved config as plain containers."""
T = TypeVar("T")


def conf_dir() -> Path:
    """Inside the package once installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def resolve(composed: DictConfig) -> Config:
    """Everything but where the job runs, which is no part of what it computes."""
    kept = OmegaConf.masked_copy(composed, [str(k) for k in composed if k not in ("hydra", "out")])
    try:
        config = OmegaConf.to_container(kept, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise GraphmechError(f"cannot resolve {error.full_key}: {first_line(error)}") from None
    assert isinstance(config, dict)
    return {str(key): value for key, value in config.items()}


def suggestion(word: str, known: Iterable[str]) -> str | None:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"did you mean {close[0]}?" if close else None


def validate(config: Config) -> Settings:
    try:
        return Settings.model_validate(config)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(part for part in error["loc"] if isinstance(part, str))
        if error["type"] == "value_error":
            message = error["msg"].removeprefix("Value error, ")
        elif error["type"] == "extra_forbidden":
            message = f"unknown config key {key}; `graphmech --cfg job` lists the keys"
        elif error["type"] == "missing":
            message = f"the config lacks {key}; set it"
        else:
            message = (
                f"{key}={error['input']} is not allowed; {error['msg'].replace('Input', 'it')}"
            )
        raise GraphmechError(message) from None


def check_arguments(target: Callable[..., Any], arguments: Mapping[str, Any], key: str) -> None:
    parameters = inspect.signature(target).parameters
    if not any(one.kind == one.VAR_KEYWORD for one in parameters.values()):
        for name in sorted(arguments.keys() - parameters.keys()):
            fix = suggestion(name, parameters) or f"{target.__name__} has no such argument"
            raise GraphmechError(f"unknown config key {key}.{name}; {fix}")


def build(key: str, node: Mapping[str, Any], base: type[T] | Any, *args: Any) -> T:
    """Call a node's `_target_`. It must be a subclass of `base`, so a config cannot call just anything."""
    arguments = dict(node)
    path = str(arguments.pop("_target_", ""))
    target = _import(key, path)
    if not (isinstance(target, type) and issubclass(target, base)):
        raise GraphmechError(f"{key}._target_={path} is no subclass of {base.__name__}; name one")
    check_arguments(target, arguments, key)
    try:
        built: T = target(*args, **arguments)
    except (TypeError, ValueError) as error:
        raise GraphmechError(f"cannot build {path}: {first_line(error)}; check {key}.*") from error
    return built


def _import(key: str, path: str) -> Any:
    module, _, name = path.rpartition(".")
    if not module.startswith("graphmech.") and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # a console script does not look there by itself
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise GraphmechError(
            f"cannot import {key}._target_={path} ({first_line(error)}); "
            "run from the folder that holds its file, or put that folder on PYTHONPATH"
        ) from None
