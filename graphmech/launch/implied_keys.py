"""Sets the keys of a new job's config that follow from its other keys.

The result is written into the config, so a stored run keeps the meaning that it began with.

Most of this file serves a custom graph class: a user's `GraphKind`, which `graph._target_` names. Hydra
merges that class's keys with the defaults of the built-in graphs, or with the keys of a parent run. Only
the keys that the user set may be passed to the class, and `graph.class_keys` is made to list those.
"""

import random
from collections.abc import Collection
from typing import NamedTuple

from graphmech.config.graph import BUILT_IN_KEYS, OwnKind
from graphmech.config.settings import Config, DataSettings, validate_section
from graphmech.config.targets import takes_argument
from graphmech.errors import GraphmechError
from graphmech.graphs.own_kinds import build_kind, draw_checked
from graphmech.launch.overrides import key_of, keys_of

_NEVER_PASSED_TO_CLASS = ("_target_", *OwnKind.model_fields)
"""The graph keys that graphmech reads itself."""
_GRAPHS_INSPECTED = 20


def with_implied_curriculum(config: Config) -> Config:
    """Returns the config with `train.curriculum.mastery` cleared if `train.curriculum.until` is 0.

    That value means no curriculum at all, so it also ends one that grows as the model masters it.
    """
    # The config is not validated yet, so either section may be missing or malformed.
    train = config.get("train")
    if not isinstance(train, dict):
        return config
    curriculum = train.get("curriculum")
    if not isinstance(curriculum, dict) or curriculum.get("until") != 0:
        return config
    train = train | {"curriculum": curriculum | {"mastery": None}}
    return config | {"train": train}


def has_custom_graph(config: Config) -> bool:
    """Returns whether the graphs come from a user's class. A `graph.file` overrules such a class."""
    graph = config.get("graph")
    return isinstance(graph, dict) and "_target_" in graph and graph.get("file") is None


class _UserKeys(NamedTuple):
    """The dotted keys that the user set, by how sure it is that they are meant for the graph class."""

    explicit: set[str]
    """Those typed one by one, as in `graph.size=5`, or set by the same preset that names the class."""
    from_presets: set[str]
    """Those set by other presets, which may have been written for the built-in graphs."""

    def includes(self, key: str) -> bool:
        return key in self.explicit or key in self.from_presets


def with_custom_graph_keys(config: Config, also_set: Collection[str] = ()) -> Config:
    """Returns the config with its graph and data keys fitted to its custom graph class, if it has one.

    `also_set` holds the keys that the user set in some other way than by an override.
    """
    if not has_custom_graph(config):
        return config
    user_keys = _keys_set_by_user(config["asked"])
    user_keys.from_presets.update(also_set)

    if user_keys.includes("graph._target_"):
        return _with_newly_named_class(config, user_keys)
    # No one has named the class for this job, so it comes from the parent run.
    if any(key.startswith("graph.") for key in user_keys.explicit | user_keys.from_presets):
        return _with_changes_to_parents_class(config, user_keys)
    return config


def _keys_set_by_user(keys_by_override: dict[str, list[str]]) -> _UserKeys:
    user_keys = _UserKeys(explicit=set(), from_presets=set())
    for override, keys in keys_by_override.items():
        # A nested argument, such as graph.sizes.small, counts as graph.sizes.
        shortened_keys = {".".join(key.split(".")[:2]) for key in keys}
        is_preset = "." not in key_of(override)
        names_the_class = "graph._target_" in keys
        if not is_preset or names_the_class:
            user_keys.explicit.update(shortened_keys)
        elif key_of(override) != "task":  # a task's graph keys are defaults for the built-in graphs
            user_keys.from_presets.update(shortened_keys)
    return user_keys


def _with_newly_named_class(config: Config, user_keys: _UserKeys) -> Config:
    """Returns the config for a class that this job names. By default its graphs stay as it draws them."""
    graph = _with_class_keys(config["graph"], user_keys) | {"kind": "own"}
    data = config["data"]
    if not user_keys.includes("data.edge_drop"):
        data = data | {"edge_drop": 0.0}
    if not user_keys.includes("graph.directed") or graph.get("directed") is None:
        graph["directed"] = _draws_directed_graphs(graph, data)
    return config | {"graph": graph, "data": data}


def _with_changes_to_parents_class(config: Config, user_keys: _UserKeys) -> Config:
    """Returns the config for a job that overrides graph keys of a parent run with a custom class."""
    graph = config["graph"]
    chooses_built_in_graph = "graph" in keys_of(config["asked"])
    if chooses_built_in_graph:
        graph = {name: value for name, value in graph.items() if name in BUILT_IN_KEYS}
        return config | {"graph": graph}

    parents_arguments = validate_section(OwnKind, "graph", graph).arguments
    explicit = user_keys.explicit | {f"graph.{name}" for name in parents_arguments}
    return config | {"graph": _with_class_keys(graph, user_keys._replace(explicit=explicit))}


def _with_class_keys(graph: Config, user_keys: _UserKeys) -> Config:
    """Returns the graph settings with `class_keys`, the names of the keys to pass to the class.

    A key that the user set is passed if the class has such an argument. An explicit key is passed even
    if it has none, so that a misspelled key is refused and not ignored.
    """
    class_keys = []
    for name in sorted(graph.keys() - _NEVER_PASSED_TO_CLASS):
        key = f"graph.{name}"
        if not user_keys.includes(key):
            continue
        is_argument = takes_argument("graph", str(graph["_target_"]), name)
        has_explicit_value = key in user_keys.explicit and graph[name] is not None
        if is_argument or has_explicit_value:
            class_keys.append(name)
    return graph | {"class_keys": class_keys}


def _draws_directed_graphs(graph: Config, data: Config) -> bool:
    """Draws a few graphs from the class, and returns whether they are directed. Raises if only some are."""
    settings = validate_section(OwnKind, "graph", graph)
    size = min(settings.nodes, validate_section(DataSettings, "data", data).max_nodes)
    kind = build_kind(settings)
    rng = random.Random("direction")
    directions = set()
    for _ in range(_GRAPHS_INSPECTED):
        nodes = rng.sample(range(settings.nodes), size)
        directions.add(draw_checked(kind, nodes, rng).directed)
    if len(directions) > 1:
        raise GraphmechError(
            f"{type(kind).__name__}.draw gives both directed and undirected graphs, and a prompt "
            "does not say which it lists; keep to one, or set graph.directed"
        )
    return directions.pop()
