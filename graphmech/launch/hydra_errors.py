"""Turns the long errors of Hydra, OmegaConf and YAML into one line, with the cause and the fix."""

from collections.abc import Iterator
from contextlib import contextmanager

from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError, safe_load

from graphmech.config.settings import flattened
from graphmech.errors import GraphmechError, first_line, suggestion
from graphmech.launch.config_folders import conf_dir
from graphmech.launch.overrides import group_of


@contextmanager
def one_line_errors() -> Iterator[None]:
    """Raises a `GraphmechError` in place of any config error in the block."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise GraphmechError(_explain(error)) from None


def _explain(error: Exception) -> str:
    match error:
        case HydraException(__cause__=ConfigAttributeError() | ConfigKeyError() as cause):
            return _explain_unknown_key(str(cause.full_key))
        case MissingConfigException(missing_cfg_file=str(missing)):
            for plugin in ("joblib", "submitit"):
                if missing.startswith(f"hydra/launcher/{plugin}"):
                    fix = f"pip install hydra-{plugin}-launcher"
                    return f"the {plugin} launcher is not installed; {fix}"
            if error.options:
                return f"there is no config {missing}; choose one of: {', '.join(error.options)}"
        case OverrideParseException(override=override):
            fix = "write key=value, with an odd value in quotes: \"key='a b'\""
            return f"cannot read {override!r}; {fix}"
        case YAMLError():
            details = " ".join(str(error).split())
            return f"a config file is not valid YAML: {details}"
    return f"{first_line(error)}; see `graphmech --help`"


def _explain_unknown_key(key: str) -> str:
    """Returns the message for a key that the composed config lacks.

    The key may be misspelled, or may belong to a choice that was not made, such as another task.
    """
    known_keys = _all_shipped_keys()
    if key in known_keys:
        return f"{key} does not apply to the chosen {group_of(key)}; drop it"
    fix = suggestion(key, known_keys) or "`graphmech --cfg job` lists the keys"
    return f"unknown config key {key}; {fix}"


def _all_shipped_keys() -> set[str]:
    """Returns every dotted key that any file in `conf/` sets, and every group above those keys."""
    keys = set()
    for file in [conf_dir() / "config.yaml", *conf_dir().glob("*/*.yaml")]:
        text = file.read_text("utf-8")
        contents = safe_load(text) or {}
        group = file.parent.name
        if file.parent != conf_dir():
            keys.add(group)
        # Hydra puts a file's keys under the name of its folder, unless the file says otherwise.
        is_top_level = file.parent == conf_dir() or "@package _global_" in text
        for key in flattened(contents if is_top_level else {group: contents}):
            keys.update(_prefixes(key))
    return keys


def _prefixes(key: str) -> list[str]:
    """Returns `["a", "a.b", "a.b.c"]` for "a.b.c"."""
    names = key.split(".")
    return [".".join(names[:length]) for length in range(1, len(names) + 1)]
