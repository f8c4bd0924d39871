"""Refuses an override that would have no effect, so that no one believes in a change that never happened.

An example is `data.edge_drop=0.5` where the data files bring their own edges. Each `_why_..._unused`
function returns the end of the error message, as "cause; fix", or None if the key does have an effect.
The rules here need the job's task and data. Those that need only its settings are in `switches.py`.

Many rules ask whether a split is sampled. One that is not has a pool: a fixed list of examples, from a
data file or, where prompts list no edges, from all the queries about the world (the job's one graph).
"""

import logging
import random
from pathlib import Path

from graphmech.config.graph import (
    FileFormat,
    FixedShapeWorld,
    GraphFile,
    NamedNodes,
    OwnKind,
    Search,
)
from graphmech.config.settings import Settings, flattened
from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import UserFile
from graphmech.graphs.reading.formats import FORMATS, read_contents
from graphmech.graphs.reading.text import read_bytes
from graphmech.graphs.subgraphs import SPLITS, Split
from graphmech.launch.overrides import group_of, key_of
from graphmech.launch.switches import why_switched_off
from graphmech.tasks import Setup
from graphmech.tasks.attributed import AttributedPathTask

logger = logging.getLogger(__name__)

_SAMPLING_KEYS = ("data.max_nodes", "data.edge_drop", "data.fanout", "task.empty_share")
_QUERY_KEYS = ("task.hops", "task.ends", "task.test_hops", "task.test_ends")
_TRAINING_ONLY_KEYS = ("data.truncate", "data.workers", "task.densest_of")
_MEASURED_SPLITS: tuple[Split, ...] = ("val", "test")
_EXAMPLES_CHECKED = 1000
_GRAPHS_CHECKED = 50

_TABLE_FORMATS: tuple[FileFormat, ...] = ("edge_list", "adjlist", "sif", "matrix", "edge_index")
_FORMATS_BY_OPTION: dict[str, tuple[FileFormat, ...]] = {
    "columns": ("edge_list",),
    "header": ("edge_list", "adjlist", "sif"),
    "delimiter": _TABLE_FORMATS,
    "comments": _TABLE_FORMATS,
    "skip_lines": _TABLE_FORMATS,
}
"""For each option on how a graph file is read, the file formats that have it."""


def refuse_unused_overrides(setup: Setup) -> None:
    """Raises for the first of the job's overrides that would have no effect."""
    settings = setup.settings
    for override, keys in (settings.asked or {}).items():
        asks_for_nothing = override.endswith("=null")
        if key_of(override) not in settings.must_act or asks_for_nothing:
            continue
        if reason := _why_override_unused(setup, override, keys):
            raise GraphmechError(f"{override} would have no effect, since {reason}")


def _why_override_unused(setup: Setup, override: str, keys: tuple[str, ...]) -> str | None:
    if key_of(override) == "recipe":
        return _why_recipe_unused(setup, override, keys)
    return _why_key_unused(setup, key_of(override))


def _why_recipe_unused(setup: Setup, override: str, keys: tuple[str, ...]) -> str | None:
    """Returns a reason if none of a recipe's keys has an effect. If only some do, warns of the others."""
    values = flattened(setup.settings.model_dump())
    keys_with_values = [key for key in keys if values.get(key) is not None]
    reason_by_key = {}
    for key in keys_with_values:
        if reason := _why_key_unused(setup, key):
            reason_by_key[key] = reason
    if not reason_by_key:
        return None
    if len(reason_by_key) == len(keys_with_values):
        return reason_by_key[keys_with_values[0]]
    logger.warning("These keys of %s have no effect here: %s", override, ", ".join(reason_by_key))
    return None


def _why_key_unused(setup: Setup, key: str) -> str | None:
    settings = setup.settings
    group, _, name = key.partition(".")
    if reason := why_switched_off(settings, key):
        return reason
    chooses_examples = group == "data" or key in _SAMPLING_KEYS or key in _QUERY_KEYS
    if chooses_examples and _has_user_prompts(settings):
        return "it chooses examples, but prompts= gives them; drop it"
    if key in _TRAINING_ONLY_KEYS and _only_measures(settings):
        return "only training uses it; drop it"
    if group == "graph":
        return _why_graph_key_unused(setup, name)
    if key in _QUERY_KEYS:
        return _why_query_key_unused(setup, name)
    if group == "train" and settings.origin.trains:
        return _why_curriculum_key_unused(setup, name)
    return _why_other_key_unused(setup, key)


# Where a job's examples come from.


def _has_user_prompts(settings: Settings) -> bool:
    return bool(settings.evaluates and settings.evaluates.prompts)


def _only_measures(settings: Settings) -> bool:
    """Returns whether the job is an evaluation or an import, and so needs no training examples."""
    return bool(settings.evaluates) or settings.origin.kind == "imported"


def _splits_in_use(settings: Settings) -> tuple[Split, ...]:
    return _MEASURED_SPLITS if _only_measures(settings) else SPLITS


def _samples_graphs(setup: Setup) -> bool:
    """Returns whether any of the job's examples are sampled."""
    if _has_user_prompts(setup.settings):
        return False
    return any(split not in setup.source.pools for split in _splits_in_use(setup.settings))


def _why_not_sampled(setup: Setup) -> str:
    """Returns the clause that says why a job has fixed examples in place of sampled ones."""
    if _has_user_prompts(setup.settings):
        return "prompts= gives the examples"
    if setup.files:
        return "the data files hold their own examples"
    return "no edges are listed"


# The rules for each group of keys. `name` is the key without its group.


def _why_graph_key_unused(setup: Setup, name: str) -> str | None:
    """`name` is "density" for `graph.density`, and is empty for a preset such as `graph=grid`."""
    graph = setup.settings.graph
    has_world = setup.task.has_world
    if isinstance(graph, NamedNodes) and name not in ("directed", "labels"):
        return (
            f"the data files bring their own graphs, on the {len(graph.labels):,} nodes that they name; "
            "drop it or, to train on samples beside a test file, give graph.nodes enough for its nodes"
        )
    if isinstance(graph, OwnKind):  # a user's class, whose other keys are checked as it is built
        if name in ("kind", "class_keys"):
            return "graph._target_ names a kind of your own; drop it"
    elif name and name not in type(graph).model_fields:
        kind = "a graph file" if isinstance(graph, GraphFile) else f"graph={graph.kind}"
        return f"{kind} has no such setting; drop it"
    if name == "seed" and not has_world:
        return "it seeds a world, and fresh graphs have none; set seed"
    is_grid = isinstance(graph, FixedShapeWorld) and graph.kind == "grid"
    if name == "seed" and is_grid and graph.directed is False:
        return "nothing in an undirected grid is random; drop it"
    if isinstance(graph, GraphFile):
        return _why_graph_file_key_unused(setup, graph, name)
    if not _samples_graphs(setup) and not has_world and name not in ("directed", "nodes"):
        return f"it shapes sampled graphs, and {_why_not_sampled(setup)}; drop it"
    return None


def _why_graph_file_key_unused(setup: Setup, graph: GraphFile, name: str) -> str | None:
    task_class = type(setup.task.plain)
    is_built_in_task = task_class.__module__.startswith("graphmech.")
    if name == "attribute" and is_built_in_task and task_class is not AttributedPathTask:
        return "this task uses no attributes; drop it, or set task=attributed"
    path = Path(graph.file).expanduser()
    if name in _FORMATS_BY_OPTION and path.exists():  # a parent run's file may have gone
        format_name, _ = read_contents(UserFile(path.name, read_bytes(path), graph))
        formats_with_option = [
            FORMATS[file_format].name for file_format in _FORMATS_BY_OPTION[name]
        ]
        if format_name not in formats_with_option:
            return f"{path.name} is read as {format_name}, which has no such setting; drop it"
    return None


def _why_query_key_unused(setup: Setup, name: str) -> str | None:
    """Returns why `task.hops`, `task.ends` or a `test_` form of them cannot choose the job's queries.

    There are three reasons: the key applies to no split that the job uses, the sampled graphs bring
    their own queries, or it contradicts the queries in a data file.

    Beside a data file, such a key is accepted if all the file's queries obey it, since it then still
    bounds the minimal pairs that are made for activation patching.
    """
    in_use = _splits_in_use(setup.settings)
    splits = [split for split in _splits_governed_by(setup.settings, name) if split in in_use]
    if not splits:  # it applies only to training, and this job only measures
        return f"task.test_{name} chooses the queries that are measured; set that"

    fixed_splits = [split for split in splits if split in setup.source.pools]
    has_sampled_split = len(fixed_splits) < len(splits)
    if has_sampled_split and _graphs_bring_their_queries(setup):
        if isinstance(setup.settings.graph, Search):
            return "graph=search chooses the start and the goal; drop it, and set graph.look_ahead"
        return "your kind of graph names the pairs that are asked; drop it, or leave `asked` empty"

    for split in fixed_splits:
        for example in setup.source.examples(split, _EXAMPLES_CHECKED):
            if example.query not in setup.task.queries(example.graph, split):
                question = setup.task.layout.question_text(example)
                return (
                    "the data files hold their own queries, and it rules out some of those, such "
                    f"as {question!r}; drop it, or choose them in the file"
                )
    return None


def _splits_governed_by(settings: Settings, name: str) -> tuple[Split, ...]:
    """Returns the splits that a query key applies to.

    `task.hops` applies to all, unless `task.test_hops` is set for validation and test. So does `task.ends`.
    """
    if name.startswith("test_"):
        return _MEASURED_SPLITS
    if settings.task.get(f"test_{name}") is not None:
        return ("train",)
    return SPLITS


def _graphs_bring_their_queries(setup: Setup) -> bool:
    """Returns whether each sampled graph names the node pairs to ask about, so the task chooses none."""
    rng = random.Random("pairs")
    size = setup.settings.data.max_nodes
    return all(setup.source.sampler.sample(rng, size).asked for _ in range(_GRAPHS_CHECKED))


def _why_curriculum_key_unused(setup: Setup, name: str) -> str | None:
    is_curriculum_key = group_of(name) in ("curriculum", "id_curriculum")
    if is_curriculum_key and "train" in setup.source.pools:
        return f"a curriculum shapes sampled graphs, and {_why_not_sampled(setup)}; drop it"
    curriculum = setup.settings.train.curriculum
    starts_at_full_size = curriculum.start_nodes >= setup.settings.data.max_nodes
    if name == "curriculum.mastery" and starts_at_full_size and setup.task.has_world:
        return "the graphs start at full size; drop it, or lower train.curriculum.start_nodes"
    if name == "id_curriculum.start_ids" and curriculum.mastery and setup.task.has_world:
        return "train.curriculum.mastery keeps a world's labels; drop it"
    return None


def _why_other_key_unused(setup: Setup, key: str) -> str | None:
    """Holds the rules for single keys of any group, and so takes the whole dotted key."""
    has_world = setup.task.has_world
    if key == "task.letters" and has_world and setup.task.world.attributes:
        return "the graph file gives each node its attribute; drop it"
    if key.startswith("callbacks.backbone.memorization.") and not has_world:
        return "there is no world to memorize; drop it"
    if key == "data.fanout" and not has_world:
        return "only a world's subgraphs grow in rings; drop it"
    if key in (*_SAMPLING_KEYS, "task.densest_of") and not _samples_graphs(setup):
        return f"it shapes sampled graphs, and {_why_not_sampled(setup)}; drop it"
    if key == "data.fanout" and _samples_the_whole_world(setup):
        return "each subgraph has all the world's nodes; drop it, or lower data.max_nodes"
    if key == "transcoder.queries" and "train" in setup.source.pools:
        return f"it counts the queries on a sampled graph, and {_why_not_sampled(setup)}; drop it"
    if key in ("data.edge_order", "data.file_order") and not setup.settings.format.lists_edges:
        return "no edges are listed; drop it"
    if key == "data.file_order" and not setup.files:
        return "there is no data file; set data.edge_order"
    return None


def _samples_the_whole_world(setup: Setup) -> bool:
    settings = setup.settings
    has_curriculum = settings.origin.trains and settings.train.curriculum.until > 0
    return settings.data.max_nodes >= setup.task.graphs.size and not has_curriculum
