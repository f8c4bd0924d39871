"""What a new job's keys imply for one another.

The result is written into the job's config, so a stored run keeps the meaning that it began with.
"""

import random
from collections.abc import Collection

from graphmech.config.graph import BUILT_IN_KEYS, OwnKind
from graphmech.config.settings import Config, DataSettings, validate_section
from graphmech.config.targets import takes_argument
from graphmech.errors import GraphmechError
from graphmech.graphs.own_kinds import build_kind, draw_checked
from graphmech.launch.overrides import key_of

_NEVER_FOR_THE_CLASS = ("_target_", *OwnKind.model_fields)
_GRAPHS_INSPECTED = 20


def with_curriculum_settled(config: Config) -> Config:
    """`train.curriculum.until=0` means no curriculum, so it also ends one that grows by mastery."""
    train = config.get("train")
    curriculum = train.get("curriculum") if isinstance(train, dict) else None
    if not isinstance(curriculum, dict) or curriculum.get("until") != 0:
        return config
    return config | {"train": config["train"] | {"curriculum": curriculum | {"mastery": None}}}


def has_own_kind(config: Config) -> bool:
    graph = config.get("graph")
    return isinstance(graph, dict) and "_target_" in graph and graph.get("file") is None


def with_own_kind_settled(config: Config, also_set: Collection[str] = ()) -> Config:
    """Fits the graph and data keys to a user's `GraphKind`, if the config has one.

    Hydra merges the kind's file with the defaults of the built-in kinds, or with the keys of a parent
    run. Only what the user set may reach the class or drop its edges. `also_set` holds the keys
    that the user set in some other way than by an override.
    """
    if not has_own_kind(config):
        return config
    meant_for_the_kind, by_presets = _keys_by_intent(config["asked"])
    by_presets.update(also_set)
    users_keys = meant_for_the_kind | by_presets
    if not any(key.startswith("graph.") for key in users_keys):
        return config
    graph = config["graph"]
    if "graph._target_" not in users_keys:
        if "graph" in map(key_of, config["asked"]):  # a built-in kind replaces the parent's
            return config | {"graph": {key: graph[key] for key in graph if key in BUILT_IN_KEYS}}
        inherited = validate_section(OwnKind, "graph", graph).arguments
        meant_for_the_kind.update(f"graph.{name}" for name in inherited)
        return config | {"graph": _with_class_keys(graph, meant_for_the_kind, by_presets)}
    graph = _with_class_keys(graph, meant_for_the_kind, by_presets) | {"kind": "own"}
    data = config["data"]
    if "data.edge_drop" not in users_keys:
        data = data | {"edge_drop": 0.0}
    if "graph.directed" not in users_keys or graph.get("directed") is None:
        graph["directed"] = _draws_directed_graphs(graph, data)
    return config | {"graph": graph, "data": data}


def _keys_by_intent(asked: dict[str, list[str]]) -> tuple[set[str], set[str]]:
    """Returns the keys that were typed or stand beside the class's name, and those of other presets.

    A task's graph keys are in neither, since they are defaults for the built-in kinds.
    """
    meant_for_the_kind: set[str] = set()
    by_presets: set[str] = set()
    for override, keys in asked.items():
        # A nested argument, such as graph.sizes.small, counts as graph.sizes.
        shortened = {".".join(key.split(".")[:2]) for key in keys}
        if "." in key_of(override) or "graph._target_" in keys:
            meant_for_the_kind |= shortened
        elif key_of(override) != "task":
            by_presets |= shortened
    return meant_for_the_kind, by_presets


def _with_class_keys(graph: Config, meant_for_the_kind: set[str], by_presets: set[str]) -> Config:
    """A key that is meant for the class is handed over even if it has no such argument, and so is refused."""
    class_keys = []
    for name in sorted(graph.keys() - _NEVER_FOR_THE_CLASS):
        key = f"graph.{name}"
        is_meant = key in meant_for_the_kind
        if is_meant or key in by_presets:
            is_taken = takes_argument("graph", str(graph["_target_"]), name)
            if is_taken or (is_meant and graph[name] is not None):
                class_keys.append(name)
    return graph | {"class_keys": class_keys}


def _draws_directed_graphs(graph: Config, data: Config) -> bool:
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
