"""The `graph` section of the settings, with one class for each source of the examples' graphs.

A world is one large graph, generated or read from a file, of which every example is a subgraph. A fresh
kind has no world, and draws a new graph for each example. The code for both is in `graphmech.graphs`.
"""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Discriminator, Field, Tag, model_validator

from graphmech.config.section import Choice, Count, CountOrZero, Share, ShareAboveZero

MAX_WORLD_NODES = 100_000
MAX_WORLD_EDGES = 2_000_000
MAX_FILE_BYTES = 100 * 2**20

_NodeCount = Annotated[int, Field(ge=3, le=MAX_WORLD_NODES)]
TableFormat = Literal["edge_list", "adjlist", "matrix", "edge_index", "sif", "dimacs"]
FileFormat = Literal[TableFormat, "graphml", "gexf", "gml", "dot", "pajek", "node_link", "mtx"]


class _Source(Choice):
    """The base of every kind of `graph`."""

    group = "graph"

    directed: bool | None = None
    """None is directed, unless a file says otherwise."""

    @property
    def is_directed(self) -> bool:
        """Returns whether generated graphs are directed. For a file, ask the world that was read."""
        return self.directed is not False


class Generated(_Source):
    """The base of the kinds that take a number of nodes and a seed."""

    nodes: _NodeCount
    seed: CountOrZero | None = None
    """The seed of the world. None follows the job's seed."""


class ByDensity(Generated):
    """The base of the kinds whose number of edges is set by a density."""

    density: ShareAboveZero
    """The share of all possible edges that exist."""


class RandomWorld(ByDensity):
    """An Erdős–Rényi world, with exactly as many edges as the density gives."""

    kind: Literal["random"] = "random"


class ScaleFreeWorld(ByDensity):
    """A Barabási–Albert world."""

    kind: Literal["scale_free"] = "scale_free"


class SmallWorld(ByDensity):
    """A Watts–Strogatz world."""

    kind: Literal["small_world"] = "small_world"
    rewire: Share = 0.0
    """The probability that an edge of the ring is moved to a random node."""


class BlockWorld(ByDensity):
    """A stochastic block model, whose communities are of equal size."""

    kind: Literal["block_model"] = "block_model"
    blocks: Count = 1
    mixing: Share = 0.0
    """The share of the edges that run between blocks."""


class FixedShapeWorld(Generated):
    """A random tree or a square grid, whose number of edges follows from its number of nodes."""

    kind: Literal["tree", "grid"]

    @model_validator(mode="after")
    def _check_has_no_density(self) -> Self:
        # `density` is no field here, but Hydra may have merged it in from the defaults.
        if getattr(self, "density", None) is not None:
            raise ValueError(f"a {self.kind}'s size fixes its density; set graph.density=null")
        return self


class GraphFile(_Source):
    """A world in a user's file. A key that is None is worked out from the file."""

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
    """A new random graph for each example. Here and below, `nodes` is the size of the pool of labels."""

    kind: Literal["fresh"] = "fresh"


class FreshTree(_Source):
    """A random binary tree of `data.max_nodes` nodes, whose edges lead from the root."""

    kind: Literal["fresh_tree"] = "fresh_tree"
    nodes: _NodeCount


class PathStar(_Source):
    """Arms of equal length that lead from one centre, on up to `data.max_nodes` nodes."""

    kind: Literal["path_star"] = "path_star"
    nodes: _NodeCount
    arms: Annotated[int, Field(ge=2)] = 2


class Search(_Source):
    """Graphs on which the first step needs a search. `graphs/search.py` explains their shapes."""

    kind: Literal["search"] = "search"
    nodes: _NodeCount
    look_ahead: Count
    """The most edges from the start to the goal."""
    spare: CountOrZero
    """The most nodes off the arms in a thin graph."""
    chains: CountOrZero = 0
    """The most dead chains that lead into each arm. With 0, no chained graph is drawn."""
    parents: Count = 1
    """The most parents of a node in a tangled graph. With 1, no tangled graph is drawn."""


class OwnKind(_Source):
    """A user's own generator of fresh graphs: a `GraphKind`, whose class is named by `_target_`."""

    accepts_any_key = True
    kind: str = "own"
    nodes: _NodeCount
    class_keys: tuple[str, ...] | None = None
    """The keys that are the class's arguments. A job fills this in, and an older run has None."""

    @model_validator(mode="after")
    def _check_names_a_class(self) -> Self:
        if "_target_" not in (self.model_extra or {}):
            raise ValueError("graph.kind=own needs your class; set +graph._target_=module.Class")
        return self

    @property
    def arguments(self) -> dict[str, Any]:
        """Returns the keys and values to pass to the user's class."""
        extras = self.model_extra or {}
        if self.class_keys is not None:
            return {key: value for key, value in extras.items() if key in self.class_keys}
        # An older run did not record them. Hydra has merged the default `graph` section into the user's,
        # and that holds the keys of a file and of a random graph. All other keys are the class's.
        not_arguments = {"_target_", *GraphFile.model_fields, *FreshRandom.model_fields}
        return {key: value for key, value in extras.items() if key not in not_arguments}

    @property
    def target(self) -> dict[str, Any]:
        """Returns the class's name and arguments, as `targets.build` takes them."""
        extras = self.model_extra or {}
        return {"_target_": extras["_target_"]} | self.arguments


class NamedNodes(_Source):
    """Only the node labels, for a job whose examples all come from data files. The job fills it in."""

    kind: Literal["named"] = "named"
    labels: tuple[str, ...]


def _kind_of(section: Any) -> Any:
    """Returns the tag of the class to validate a section as. `file` and `_target_` overrule `kind`."""
    keys = dict(section) if isinstance(section, dict | Choice) else {}
    if keys.get("file") is not None:
        return "file"
    if "_target_" in keys:
        return "own"
    return keys.get("kind")


GeneratedWorld = RandomWorld | ScaleFreeWorld | SmallWorld | BlockWorld | FixedShapeWorld
Fresh = FreshRandom | FreshTree | PathStar | Search | OwnKind | NamedNodes

_BUILT_IN_KINDS = {*get_args(GeneratedWorld), *get_args(Fresh), GraphFile} - {OwnKind}
BUILT_IN_KEYS = {key for kind in _BUILT_IN_KINDS for key in kind.model_fields}
"""Every `graph.*` key that does not belong to a user's class."""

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
    Discriminator(_kind_of),
]
