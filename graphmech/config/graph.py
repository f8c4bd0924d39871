"""Where examples' graphs come from: a generated world, a file, or a fresh graph each time."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Discriminator, Field, Tag, model_validator

from graphmech.config.section import Choice, Count, CountOrZero, Share, ShareAboveZero

MAX_WORLD_NODES = 100_000
MAX_WORLD_EDGES = 2_000_000
MAX_FILE_BYTES = 100 * 2**20
TableFormat = Literal["edge_list", "adjlist", "matrix", "edge_index", "sif", "dimacs"]
FileFormat = Literal[TableFormat, "graphml", "gexf", "gml", "dot", "pajek", "node_link", "mtx"]


class _Source(Choice):
    group = "graph"

    directed: bool | None = None
    """None is directed, unless a file says otherwise."""


class Generated(_Source):
    nodes: Annotated[int, Field(ge=3, le=MAX_WORLD_NODES)]
    seed: CountOrZero | None = None
    """None follows the job's seed."""


class ByDensity(Generated):
    density: ShareAboveZero
    """The share of all possible edges that exist."""


class RandomWorld(ByDensity):
    kind: Literal["random"] = "random"


class ScaleFreeWorld(ByDensity):
    kind: Literal["scale_free"] = "scale_free"


class SmallWorld(ByDensity):
    kind: Literal["small_world"] = "small_world"
    rewire: Share = 0.0


class BlockWorld(ByDensity):
    kind: Literal["block_model"] = "block_model"
    blocks: Count = 1
    mixing: Share = 0.0
    """The share of the edges that run between blocks."""


class FixedShapeWorld(Generated):
    kind: Literal["tree", "grid"]

    @model_validator(mode="after")
    def _has_no_density(self) -> Self:
        if getattr(self, "density", None) is not None:
            raise ValueError(f"a {self.kind}'s size fixes its density; set graph.density=null")
        return self


class GraphFile(_Source):
    """A key that is None is worked out from the file."""

    file: str
    format: FileFormat | None = None
    header: bool | None = None
    comments: bool | None = None
    delimiter: str | None = None
    columns: tuple[Count, Count] | None = None
    skip_lines: CountOrZero | None = None
    label: str | None = None
    attribute: str | None = None


class FreshRandom(ByDensity):
    """No world: each example has a random graph of its own, with labels from a pool of `nodes`."""

    kind: Literal["fresh"] = "fresh"


class FreshTree(_Source):
    """A random binary tree of `data.max_nodes` nodes, whose edges lead from the root."""

    kind: Literal["fresh_tree"] = "fresh_tree"
    nodes: Annotated[int, Field(ge=3, le=MAX_WORLD_NODES)]


class PathStar(_Source):
    """Arms of equal length that lead from one centre, on up to `data.max_nodes` nodes."""

    kind: Literal["path_star"] = "path_star"
    nodes: Annotated[int, Field(ge=3, le=MAX_WORLD_NODES)]
    arms: Annotated[int, Field(ge=2)] = 2


class Search(_Source):
    """Arms with branches, whose first step takes up to `look_ahead` edges to settle."""

    kind: Literal["search"] = "search"
    nodes: Annotated[int, Field(ge=3, le=MAX_WORLD_NODES)]
    look_ahead: Count
    spare: CountOrZero
    chains: CountOrZero = 0
    parents: Count = 1


class OwnKind(_Source):
    """A user's `GraphKind`, whose class is named by `_target_`."""

    open_ended = True
    kind: str = "own"
    nodes: Annotated[int, Field(ge=3, le=MAX_WORLD_NODES)]
    class_keys: tuple[str, ...] | None = None
    """The keys that are the class's arguments. A job fills this in, and an older run has None."""

    @property
    def arguments(self) -> dict[str, Any]:
        keys = self.model_extra or {}
        if self.class_keys is not None:
            return {key: value for key, value in keys.items() if key in self.class_keys}
        shared = {"_target_", *GraphFile.model_fields, *FreshRandom.model_fields}
        return {key: value for key, value in keys.items() if key not in shared}

    @property
    def target(self) -> dict[str, Any]:
        return {"_target_": (self.model_extra or {})["_target_"]} | self.arguments


class NamedNodes(_Source):
    """The nodes of data files, which bring their own graphs. A job fills this in."""

    kind: Literal["named"] = "named"
    labels: tuple[str, ...]


def _kind(section: Any) -> Any:
    keys = dict(section) if isinstance(section, dict | Choice) else {}
    if keys.get("file") is not None:
        return "file"
    return "own" if "_target_" in keys else keys.get("kind")


GeneratedWorld = RandomWorld | ScaleFreeWorld | SmallWorld | BlockWorld | FixedShapeWorld
Fresh = FreshRandom | FreshTree | PathStar | Search | OwnKind | NamedNodes
BUILT_IN_KEYS = {
    key
    for kind in (*get_args(GeneratedWorld), *get_args(Fresh), GraphFile)
    if kind is not OwnKind
    for key in kind.model_fields
}
GraphSettings = Annotated[
    Annotated[RandomWorld, Tag("random")]
    | Annotated[ScaleFreeWorld, Tag("scale_free")]
    | Annotated[SmallWorld, Tag("small_world")]
    | Annotated[BlockWorld, Tag("block_model")]
    | Annotated[FixedShapeWorld, Tag("tree")]
    | Annotated[FixedShapeWorld, Tag("grid")]
    | Annotated[GraphFile, Tag("file")]
    | Annotated[FreshRandom, Tag("fresh")]
    | Annotated[FreshTree, Tag("fresh_tree")]
    | Annotated[PathStar, Tag("path_star")]
    | Annotated[Search, Tag("search")]
    | Annotated[OwnKind, Tag("own")]
    | Annotated[NamedNodes, Tag("named")],
    Discriminator(_kind),
]
