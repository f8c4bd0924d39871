"""Gives a job the settings of its parent run: the run whose trained model it starts from.

Hydra composes every config from the defaults, and knows nothing of the parent. So `inherit` replaces
the groups that describe the model and its training (`_INHERITED_GROUPS`) with the parent's, and then puts
back those of the user's overrides that can still have an effect. Which those are depends on the job:

    from_run=RUN    reuses the model as it is. Every inherited key is fixed.
    init_from=RUN   trains the model further. Only the model's shape is fixed, so the task, the data and
                    the training may change.

Say that the parent was trained with `data.edge_drop=0.3`. Then `init_from=RUN train.steps=5` gives an
edge drop of 0.3 and 5 steps, and `from_run=RUN train.steps=5` is refused.
"""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError
from graphmech.launch.implied_keys import with_custom_graph_keys, with_implied_curriculum
from graphmech.launch.overrides import group_of, keys_of
from graphmech.store.reuse import config_with_defaults, trained_run
from graphmech.tasks.scratchpad import THEN

logger = logging.getLogger(__name__)

_INHERITED_GROUPS = ("task", "graph", "format", "data", "model", "train")
_KEYS_THAT_KEEP_THE_SHAPE = ("model.thoughts", "model.pause", "model.loops")
"""The model keys that leave the weights' shapes as they are, so that `init_from` may change them."""
_KIND_KEYS = ("task._target_", "graph.kind", "graph._target_")
"""The keys that say which kind of task or graph a job has, and so which other keys that group has."""


@dataclass(frozen=True)
class _Parent:
    """The parent run, and what the new job does with its model."""

    path: str
    config: Config
    is_trained_further: bool

    @property
    def named_by(self) -> str:
        """The config key that names this run."""
        return "init_from" if self.is_trained_further else "from_run"

    def fixes(self, key: str) -> bool:
        """Returns whether the new job must keep the parent's value of this dotted key."""
        if self.is_trained_further:
            return group_of(key) == "model" and key not in _KEYS_THAT_KEEP_THE_SHAPE
        return group_of(key) in _INHERITED_GROUPS


def has_parent(config: Config) -> bool:
    return config.get("from_run") is not None or config.get("init_from") is not None


def inherit(config: Config) -> Config:
    """Returns the config with its parent run's settings, and with the overrides that may change those.

    Raises if an override conflicts with the parent. A config with no parent is returned as it is.
    """
    if not has_parent(config):
        return config
    parent = _open_parent(config)
    keys_by_override = config.get("asked") or {}
    for override, keys in keys_by_override.items():
        _check_override(override, keys, config, parent)

    inherited = deepcopy({group: parent.config[group] for group in _INHERITED_GROUPS})
    for keys in keys_by_override.values():
        _apply_override(keys, config, parent, inherited)
    keep_parents_node_count(inherited["graph"], parent.config["graph"], keys_of(keys_by_override))
    _add_scratchpad_token(inherited)

    origin = validate(parent.config).origin.handed_on(parent.path, parent.is_trained_further)
    config = config | inherited
    config[parent.named_by] = parent.path
    config["origin"] = origin.model_dump()
    config["asked"] = keys_by_override
    if parent.is_trained_further:
        config = with_implied_curriculum(config)
        config = with_custom_graph_keys(config)
    return config


def _open_parent(config: Config) -> _Parent:
    from_run = config.get("from_run")
    init_from = config.get("init_from")
    if from_run is not None and init_from is not None:
        raise GraphmechError("from_run reuses a model and init_from trains it on; give one of them")
    is_trained_further = init_from is not None
    folder = trained_run(str(init_from if is_trained_further else from_run))
    return _Parent(str(folder.path.resolve()), config_with_defaults(folder), is_trained_further)


def _check_override(override: str, keys: Sequence[str], config: Config, parent: _Parent) -> None:
    """Raises or warns if an override, which sets `keys`, asks for other values than the parent fixes.

    A conflict over the kind of task or graph is always an error. Otherwise a preset, of whose many keys
    the user may want only some, gets just a warning in two cases:
    - Some of its keys still have an effect, as the transcoder keys of `experiment=smoke` do.
    - It names the kind of task or graph that the parent has anyway, as `task=path` may.
    """
    conflicting_keys = [
        key
        for key in keys
        if parent.fixes(key) and _value_at(config, key) != _value_at(parent.config, key)
    ]
    if not conflicting_keys:
        return

    refusal = GraphmechError(
        f"{override} conflicts with {parent.named_by}, whose model was trained otherwise; drop it"
    )
    if any(key in _KIND_KEYS for key in conflicting_keys):
        raise refusal

    # Trainer keys do not count: they say how a job runs, and are not why a preset was chosen.
    has_some_effect = any(not parent.fixes(key) and group_of(key) != "trainer" for key in keys)
    names_the_same_kind = any(key in _KIND_KEYS for key in keys)
    if not (has_some_effect or names_the_same_kind):
        raise refusal
    logger.warning(
        "With %s, these keys of %s are ignored: %s",
        parent.named_by,
        override,
        ", ".join(conflicting_keys),
    )


def _apply_override(
    keys: Sequence[str], config: Config, parent: _Parent, inherited: Config
) -> None:
    """Copies one override's keys from the job's config into `inherited`, unless the parent fixes them."""
    for key in keys:
        group = group_of(key)
        if group not in _INHERITED_GROUPS or parent.fixes(key):
            continue
        if key in _KIND_KEYS:
            # Another kind of task or graph has other keys, so its whole group is replaced.
            inherited[group] = deepcopy(config.get(group))
        else:
            _set_value_at(inherited, key, deepcopy(_value_at(config, key)))


def keep_parents_node_count(graph: Config, parent_graph: Config, overridden_keys: set[str]) -> None:
    """Gives a newly chosen `graph=` preset the parent's number of nodes, unless the user set that too.

    A preset brings a size that suits it, but the model has tokens only for the parent's nodes.
    """
    chooses_preset = "graph" in overridden_keys
    if chooses_preset and "graph.nodes" not in overridden_keys and "nodes" in parent_graph:
        graph["nodes"] = parent_graph["nodes"]


def _add_scratchpad_token(inherited: Config) -> None:
    """Adds the token that ends a scratchpad to an imported model's vocabulary, if the task needs it."""
    vocabulary = inherited["format"]["vocabulary"]
    if vocabulary and inherited["task"].get("scratchpad") and THEN not in vocabulary:
        inherited["format"]["vocabulary"] = [*vocabulary, THEN]


def _value_at(config: Config, dotted_key: str) -> Any:
    """Returns the value of a key such as "train.optimizer.lr", or None if the config lacks it."""
    value: Any = config
    for name in dotted_key.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def _set_value_at(config: Config, dotted_key: str, value: Any) -> None:
    *section_names, name = dotted_key.split(".")
    section = config
    for section_name in section_names:
        section = section.setdefault(section_name, {})
    section[name] = value
