"""Has Hydra compose a command's overrides and the config files into a job's config.

A `Request` holds what was typed, and `Request.composed` is Hydra's result. `resolve` turns that into a
plain dict, and records in it which keys each override set. Later steps need that record to tell the
user's choices from the defaults. `compose` does all this in one call.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser as get_args_parser  # for cli.py
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from graphmech.config.settings import Config, flattened
from graphmech.errors import GraphmechError, first_line
from graphmech.launch.config_folders import conf_dir, search_folders, shipped_defaults
from graphmech.launch.hydra_errors import one_line_errors
from graphmech.launch.implied_keys import (
    has_custom_graph,
    with_custom_graph_keys,
    with_implied_curriculum,
)
from graphmech.launch.inheriting import has_parent
from graphmech.launch.overrides import key_of, with_path_quoted

_GROUPS_CHECKED_FOR_EFFECT = re.compile(
    r"(data|graph|task|format|model|train|transcoder|analysis|callbacks|recipe)\b"
)
"""An override in one of these groups is refused if it has no effect. See `unused_overrides.py`."""


@dataclass(frozen=True)
class Request:
    """The overrides and the Hydra flags of one command."""

    overrides: Sequence[str]
    multirun: bool = False
    config_dir: str | Path | None = None
    """A folder of the user's configs, which is searched as well as the shipped `conf/`."""
    config_path: str | None = None
    """A folder that is searched in place of the shipped `conf/`."""
    config_name: str = "config"
    """The primary config, from which composing starts."""

    @cached_property
    def composed(self) -> DictConfig:
        """The composed config, with Hydra's settings under `hydra`. Swept keys keep their defaults."""
        overrides = self._overrides_for_hydra()
        with one_line_errors():
            parsed = OverridesParser.create().parse_overrides(overrides)
            swept = [override for override in parsed if override.is_sweep_override()]
            mode = RunMode.MULTIRUN if swept else RunMode.RUN
            composed = self.loader.load_configuration(self.config_name, overrides, mode)
        # A config file can ask for a sweep too, by setting hydra.mode.
        is_sweep = self.multirun or composed.hydra.mode == RunMode.MULTIRUN
        if swept and not is_sweep:
            raise GraphmechError(
                f"{swept[0].input_line} has several values; "
                "add -m to sweep over them, or write a list as [a,b]"
            )
        composed.hydra.mode = RunMode.MULTIRUN if is_sweep else RunMode.RUN
        return composed

    @property
    def is_sweep(self) -> bool:
        return bool(self.composed.hydra.mode == RunMode.MULTIRUN)

    @cached_property
    def loader(self) -> Any:
        """Hydra's config loader, which starts in the folder of the primary config."""
        with hydra.initialize_config_dir(str(self._folders[0]), "graphmech", version_base="1.3"):
            return GlobalHydra.instance().config_loader()

    @cached_property
    def context(self) -> Any:
        """The loader and the Hydra callbacks, in the form that Hydra's launchers and sweepers take."""
        return HydraContext(self.loader, Callbacks(self.composed))

    def print_config(self, part: str, package: str | None, resolved: bool) -> None:
        """Prints the config. The arguments are those of Hydra's `--cfg`, `--package` and `--resolve`."""
        with one_line_errors():
            app = Hydra("graphmech", self.loader)
            app.show_cfg(self.config_name, self._overrides_for_hydra(), part, package, resolved)

    @cached_property
    def _folders(self) -> list[Path]:
        return search_folders(self.config_path, self.config_dir, self.config_name)

    def _overrides_for_hydra(self) -> list[str]:
        """Returns the overrides as Hydra needs them, and one more that names any second config folder."""
        overrides = []
        for override in self.overrides:
            if override.startswith("trainer."):
                # With ++, any argument of Lightning's Trainer may be set, listed in `conf/` or not.
                overrides.append(f"++{override}")
            else:
                overrides.append(with_path_quoted(override))
        other_folders = [f"file://{folder}" for folder in self._folders[1:]]
        return [*overrides, f"hydra.searchpath={other_folders}"]


def compose(overrides: Sequence[str], config_dir: str | Path | None = None) -> Config:
    """Returns the config of the job that the overrides describe, without running it."""
    return resolve(Request(overrides, config_dir=config_dir).composed)


def show_hydra_help() -> None:
    """Lets Hydra answer `--help`, `--info` and the like, which it reads from `sys.argv` itself."""
    with one_line_errors():
        # Hydra wants a function to run, but with these flags it never calls it.
        app = hydra.main(str(conf_dir()), "config", version_base="1.3")(resolve)
        app()


def resolve(composed: DictConfig) -> Config:
    """Returns Hydra's composed config as a plain dict, with its overrides recorded and implied keys set.

    `hydra` and `out` are left out, since they say where the job runs and not what it computes.
    """
    job_keys = [str(key) for key in composed if key not in ("hydra", "out")]
    job_part = OmegaConf.masked_copy(composed, job_keys)
    try:
        container = OmegaConf.to_container(job_part, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise GraphmechError(f"cannot resolve {error.full_key}: {first_line(error)}") from None
    assert isinstance(container, dict)
    config = {str(key): value for key, value in container.items()}

    # Inside a running job, Hydra has taken its own settings out of the config.
    hydra_settings = composed.hydra if "hydra" in composed else HydraConfig.get()
    config = with_overrides_recorded(config, _keys_set_by_overrides(config, hydra_settings))
    return with_implied_keys(config)


def with_overrides_recorded(config: Config, keys_by_override: dict[str, list[str]]) -> Config:
    """Returns the config with two more entries, which say what the user asked for.

    `asked` maps each override to the keys that it sets, as in `{"train.steps=5": ["train.steps"]}`.
    `must_act` lists the overridden keys for which the job is refused if they have no effect.
    """
    must_act = [
        key_of(override)
        for override in keys_by_override
        if _GROUPS_CHECKED_FOR_EFFECT.match(override.lstrip("+"))
    ]
    return config | {"asked": keys_by_override, "must_act": must_act}


def with_implied_keys(config: Config) -> Config:
    """Returns the config with the keys set that follow from other keys (see `implied_keys.py`).

    A new job gets those of its curriculum and of a custom graph class. An evaluation trains nothing, and
    gets only the latter. A job with a parent run gets both later, once `inherit` knows the parent's keys.
    """
    if has_parent(config):
        return config
    # An evaluation is composed onto a stored run's config. No other has an `origin` before validation.
    is_evaluation = "origin" in config
    if is_evaluation:
        return with_custom_graph_keys(config)
    config = with_implied_curriculum(config)
    return with_custom_graph_keys(config, also_set=_keys_set_by_primary_config(config))


def _keys_set_by_primary_config(config: Config) -> set[str]:
    """Returns the graph and data keys that a user's config file sets along with a custom graph class.

    Such a class is given only the keys that the user set, and implies defaults for some others. So the
    keys of that file must count as the user's, as overrides do. Hydra does not record which file set a
    key, so they are taken to be those that differ from the shipped defaults.

    The set is empty if the job has no custom graph class, or if an override named it.
    """
    is_named_by_override = any("graph._target_" in keys for keys in config["asked"].values())
    if is_named_by_override or not has_custom_graph(config):
        return set()
    defaults = shipped_defaults()
    changed_keys = set()
    for group in ("graph", "data"):
        for name, value in config[group].items():
            if name not in defaults[group] or value != defaults[group][name]:
                changed_keys.add(f"{group}.{name}")
    return changed_keys


def _keys_set_by_overrides(config: Config, hydra_settings: Any) -> dict[str, list[str]]:
    """Returns the config keys that each override sets.

    `train.steps=5` sets `["train.steps"]`. A preset such as `recipe=authors` sets every key in its file.
    Finding those is slow, so it is done only for recipes, and for jobs with a parent run or a custom
    graph class. Elsewhere a preset stands for its group: `task=path` gives `["task"]`.

    Overrides such as `seed=1` or `out=DIR`, outside `_GROUPS_CHECKED_FOR_EFFECT`, are left out unless the
    job has a parent run, whose settings they are compared with.
    """
    runtime = hydra_settings.runtime
    preset_groups = [group for group in runtime.choices if not group.startswith("hydra/")]
    folders = [source.path for source in runtime.config_sources if source.schema == "file"]
    expands_all_presets = has_parent(config) or has_custom_graph(config)

    keys_by_override = {}
    for override in hydra_settings.overrides.task:
        key = key_of(override)
        is_preset_to_expand = key in preset_groups and (expands_all_presets or key == "recipe")
        if is_preset_to_expand and override.startswith("~"):
            continue  # removing a preset sets no key
        if is_preset_to_expand:
            keys_by_override[override] = _keys_of_preset(override, preset_groups, folders)
        elif has_parent(config) or _GROUPS_CHECKED_FOR_EFFECT.match(key):
            keys_by_override[override] = [key]
    return keys_by_override


def _keys_of_preset(override: str, preset_groups: list[str], folders: list[str]) -> list[str]:
    """Returns the keys that a preset sets, by composing it onto a primary config that has no keys."""
    # An experiment or a recipe may choose presets in the other groups, so Hydra needs those first.
    last_groups = [group for group in preset_groups if group in ("experiment", "recipe")]
    first_groups = [group for group in preset_groups if group not in last_groups]
    no_choices = [{group: None} for group in first_groups + last_groups]
    ConfigStore.instance().store("empty", {"defaults": ["_self_", *no_choices]})

    request = Request(
        [override.lstrip("+")],
        config_path=folders[0],
        config_dir=folders[1] if len(folders) > 1 else None,
        config_name="empty",
    )
    preset: Any = OmegaConf.to_container(request.composed)
    return [key for key in flattened(preset) if not key.startswith("hydra.")]
