"""The settings that a job inherits with a model from another run."""

import logging
from copy import deepcopy
from typing import Any

from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError
from graphmech.launch.overrides import key_of
from graphmech.launch.settling import with_curriculum_settled, with_own_kind_settled
from graphmech.store.reuse import trained_run, whole_config
from graphmech.tasks.scratchpad import MARK

logger = logging.getLogger(__name__)

MADE_THE_MODEL = ("task", "graph", "format", "data", "model", "train")
_CAN_BE_ADDED = ("model.thoughts", "model.pause", "model.loops")
"""These keys leave the weights' shapes as they are, so `init_from` may change them."""
_NAME_A_KIND = ("task._target_", "graph.kind", "graph._target_")


def inherit(config: Config) -> Config:
    """The config with that run's settings, but for those that were asked for and can still change."""
    given = [key for key in ("from_run", "init_from") if config.get(key) is not None]
    if len(given) > 1:
        raise GraphmechError("from_run reuses a model and init_from trains it on; give one of them")
    if not given:
        return config
    [way] = given
    parent, trains = trained_run(str(config[way])), way == "init_from"
    stored, asked = whole_config(parent), config.get("asked") or {}
    fixed = ("model",) if trains else MADE_THE_MODEL

    def is_fixed(key: str) -> bool:
        return _group(key) in fixed and not (trains and key in _CAN_BE_ADDED)

    for override, keys in asked.items():
        of_the_model = filter(is_fixed, keys)
        ignored = [key for key in of_the_model if _value(key, config) != _value(key, stored)]
        acts = any(not is_fixed(key) and _group(key) != "trainer" for key in keys)
        restates = not set(keys).isdisjoint(_NAME_A_KIND)
        if not set(ignored).isdisjoint(_NAME_A_KIND) or (ignored and not (acts or restates)):
            raise GraphmechError(
                f"{override} conflicts with {way}, whose model was trained otherwise; drop it"
            )
        if ignored:
            listed = ", ".join(ignored)
            logger.warning("With %s, these keys of %s are ignored: %s", way, override, listed)
    taken = deepcopy({group: stored[group] for group in MADE_THE_MODEL})
    for key in (key for keys in asked.values() for key in keys):
        if _group(key) in taken and not is_fixed(key):
            # Another kind of task or graph has other keys, so its whole group is new.
            _copy(_group(key) if key in _NAME_A_KIND else key, config, taken)
    typed = {key_of(override) for override in asked}
    if "graph" in typed and "graph.nodes" not in typed and "nodes" in stored["graph"]:
        # A kind of graph brings a size that suits it, but the model knows only its own labels.
        taken["graph"]["nodes"] = stored["graph"]["nodes"]
    vocabulary = taken["format"]["vocabulary"]
    if vocabulary and taken["task"].get("scratchpad") and MARK not in vocabulary:
        taken["format"]["vocabulary"] = [*vocabulary, MARK]
    path = str(parent.path.resolve())
    origin = validate(stored).origin.handed_on(path, trains)
    config = config | taken | {way: path, "origin": origin.model_dump(), "asked": asked}
    return with_own_kind_settled(with_curriculum_settled(config)) if trains else config


def _group(key: str) -> str:
    return key.partition(".")[0]


def _value(key: str, node: Any) -> Any:
    for name in key.split("."):
        node = node.get(name) if isinstance(node, dict) else None
    return node


def _copy(key: str, source: Config, target: Config) -> None:
    *groups, name = key.split(".")
    for group in groups:
        target = target.setdefault(group, {})
    target[name] = deepcopy(_value(key, source))
