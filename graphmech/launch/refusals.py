"""What a new job is refused for: a count past its limit, or an override that would not act.

A stored run is not held to these, so that it opens wherever it is.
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
from graphmech.config.settings import MAX_CASES, Settings, WandbLogging, flattened
from graphmech.errors import GraphmechError
from graphmech.graphs.reading.contents import UserFile
from graphmech.graphs.reading.formats import FORMATS, read_contents
from graphmech.graphs.reading.text import read_bytes
from graphmech.graphs.subgraphs import SPLITS, Split
from graphmech.launch.overrides import key_of
from graphmech.launch.switches import why_switched_off
from graphmech.tasks import Setup
from graphmech.tasks.attributed import AttributedPathTask
from graphmech.tasks.path import PathTask
from graphmech.tasks.reachability import ReachabilityTask

logger = logging.getLogger(__name__)

_MAX_TAG_LENGTH = 64


def check_limits(settings: Settings) -> None:
    counts = {f"analysis.{name}": value for name, value in settings.analysis if type(value) is int}
    for stage, callbacks in settings.callbacks.items():
        for name, callback in callbacks.items():
            if isinstance(examples := (callback or {}).get("examples"), int):
                counts[f"callbacks.{stage}.{name}.examples"] = examples
    for key, count in counts.items():
        if count > MAX_CASES:
            raise GraphmechError(f"{key}={count} is over the limit of {MAX_CASES:,}; lower it")
    for tag in settings.logger.tags if isinstance(settings.logger, WandbLogging) else ():
        if not 1 <= len(tag) <= _MAX_TAG_LENGTH:
            raise GraphmechError(
                f"logger.tags holds a tag of {len(tag)} characters; W&B takes 1 to {_MAX_TAG_LENGTH}"
            )


def refuse_misfits(setup: Setup) -> None:
    """Ways to search that this job's other settings leave nothing to act on."""
    settings, task = setup.settings, setup.task
    train, graph, mastery = settings.train, settings.graph, settings.train.curriculum.mastery
    asks_paths = isinstance(task.plain, PathTask) and not task.writes_backward
    is_plain = asks_paths and len(task.layout.parts) == 1 and not task.scratchpad_end
    # A model that has a token for thoughts takes its hints there, and not in its loops.
    thoughts = settings.model.thoughts
    has_rounds_to_hint = settings.model.loops > 1 if thoughts is None else thoughts > 0
    misfits = {
        "train.hints need loops or thoughts; set model.loops=8 or model.thoughts=8, or drop them": (
            train.hints and not has_rounds_to_hint
        ),
        "train.hints need task=path with no scratchpad, or task=reachability; drop one of them": (
            train.hints and not (is_plain or isinstance(task.plain, ReachabilityTask))
        ),
        "train.short_batches draws paths to near goals; use task=path with sampled graphs, or set it to 0": (
            train.short_batches
            and (not isinstance(task.plain, PathTask) or "train" in setup.source.pools)
        ),
        "train.curriculum.mastery waits for right answers, which a wanderer is not taught; set it to null": (
            mastery and task.notes_are_free and train.steps
        ),
        "task.scratchpad teaches aimless answers, and fixed examples hold right ones; drop either": (
            task.notes_are_free and train.steps and "train" in setup.source.pools
        ),
        "train.curriculum.mastery grows sampled graphs, and these examples are fixed; set it to null": (
            mastery and "train" in setup.source.pools
        ),
        "data.workers would sample ahead of train.curriculum.mastery; set data.workers=0": (
            mastery and settings.data.workers
        ),
    }
    for message in (one for one in misfits if misfits[one] and settings.origin.trains):
        raise GraphmechError(message)
    if isinstance(graph, Search):
        if not (isinstance(task.plain, PathTask) and task.graphs.directed):
            raise GraphmechError("graph=search asks for directed paths; use task=path")
        if settings.data.edge_drop:
            raise GraphmechError(
                f"data.edge_drop={settings.data.edge_drop} would cut the arms of graph=search; "
                "set it to 0"
            )
        if (needed := 1 + 2 * graph.look_ahead) > min(settings.data.max_nodes, graph.nodes):
            raise GraphmechError(
                f"graph.look_ahead={graph.look_ahead} needs {needed} nodes for two arms; "
                "raise graph.nodes and data.max_nodes, or lower it"
            )
    if task.scratchpad_end:
        # Drawing them refuses any that outgrow the context.
        setup.source.examples("val", _EXAMPLES_CHECKED)


_SHAPE_SAMPLES = ("data.max_nodes", "data.edge_drop", "data.fanout", "task.empty_share")
_ONLY_IN_TRAINING = ("data.truncate", "data.workers", "task.densest_of")
_CHOOSE_QUERIES = ("task.hops", "task.ends", "task.test_hops", "task.test_ends")
_EXAMPLES_CHECKED = 1000
_GRAPHS_CHECKED = 50
_TABLES: tuple[FileFormat, ...] = ("edge_list", "adjlist", "sif", "matrix", "edge_index")
_FORMATS_THAT_TAKE: dict[str, tuple[FileFormat, ...]] = {
    "columns": ("edge_list",),
    "header": ("edge_list", "adjlist", "sif"),
    "delimiter": _TABLES,
    "comments": _TABLES,
    "skip_lines": _TABLES,
}


def refuse_idle_overrides(setup: Setup) -> None:
    """Such as `data.edge_drop=0.5` where files bring their own edges."""
    for override, keys in (setup.settings.asked or {}).items():
        key = key_of(override)
        if key not in setup.settings.must_act or override.endswith("=null"):
            continue
        is_recipe = key == "recipe"
        why = _why_recipe_is_idle(setup, override, keys) if is_recipe else _why_idle(setup, key)
        if why:
            raise GraphmechError(f"{override} would have no effect, since {why}")


def _why_recipe_is_idle(setup: Setup, override: str, keys: tuple[str, ...]) -> str | None:
    """A recipe is refused if none of its keys acts. If only some do, the job names the others."""
    values = flattened(setup.settings.model_dump())
    given = [key for key in keys if values.get(key) is not None]
    reasons = {key: why for key in given if (why := _why_idle(setup, key))}
    if reasons and len(reasons) == len(given):
        return reasons[given[0]]
    if reasons:
        logger.warning("These keys of %s have no effect here: %s", override, ", ".join(reasons))
    return None


def _why_idle(setup: Setup, key: str) -> str | None:
    settings, (group, _, name) = setup.settings, key.partition(".")
    if why := why_switched_off(settings, key):
        return why
    trains = not (settings.evaluates or settings.origin.kind == "imported")
    used = SPLITS if trains else SPLITS[1:]
    sampled = [split for split in used if split not in setup.source.pools]
    supply = "the data files hold their own examples" if setup.files else "no edges are listed"
    if settings.evaluates and settings.evaluates.prompts:
        if group == "data" or key in (*_SHAPE_SAMPLES, *_CHOOSE_QUERIES):
            return "it chooses examples, but prompts= gives them; drop it"
        sampled, supply = [], "prompts= gives the examples"
    if key in _ONLY_IN_TRAINING and not trains:
        return "only training uses it; drop it"
    if group == "graph":
        return _of_the_graph(setup, name, None if sampled else supply)
    if key in _CHOOSE_QUERIES:
        return _of_the_queries(setup, name, used)
    if group == "train" and settings.origin.trains:
        return _of_the_curricula(setup, name, supply)
    if key == "task.letters" and setup.task.has_world and setup.task.world.attributes:
        return "the graph file gives each node its attribute; drop it"
    measures_memory = key.startswith("callbacks.backbone.memorization.")
    if measures_memory and not setup.task.has_world:
        return "there is no world to memorize; drop it"
    if key == "data.fanout" and not setup.task.has_world:
        return "only a world's subgraphs grow in rings; drop it"
    if key in (*_SHAPE_SAMPLES, "task.densest_of") and not sampled:
        return f"it shapes sampled graphs, and {supply}; drop it"
    if key == "data.fanout" and _samples_the_whole_world(setup):
        return "each subgraph has all the world's nodes; drop it, or lower data.max_nodes"
    if key == "transcoder.queries" and "train" in setup.source.pools:
        return f"it counts the queries on a sampled graph, and {supply}; drop it"
    if key in ("data.edge_order", "data.file_order") and not settings.format.lists_edges:
        return "no edges are listed; drop it"
    if key == "data.file_order" and not setup.files:
        return "there is no data file; set data.edge_order"
    return None


def _samples_the_whole_world(setup: Setup) -> bool:
    settings = setup.settings
    has_curriculum = settings.origin.trains and settings.train.curriculum.until > 0
    return settings.data.max_nodes >= setup.task.graphs.size and not has_curriculum


def _of_the_graph(setup: Setup, name: str, unsampled: str | None) -> str | None:
    graph = setup.settings.graph
    if isinstance(graph, NamedNodes) and name not in ("directed", "labels"):
        return (
            f"the data files bring their own graphs, on the {len(graph.labels):,} nodes that they name; "
            "drop it or, to train on samples beside a test file, give graph.nodes enough for its nodes"
        )
    if isinstance(graph, OwnKind):
        if name in ("kind", "class_keys"):
            return "graph._target_ names a kind of your own; drop it"
    elif name and name not in type(graph).model_fields:
        kind = "a graph file" if isinstance(graph, GraphFile) else f"graph={graph.kind}"
        return f"{kind} has no such setting; drop it"
    if name == "seed" and not setup.task.has_world:
        return "it seeds a world, and fresh graphs have none; set seed"
    is_grid = isinstance(graph, FixedShapeWorld) and graph.kind == "grid"
    if name == "seed" and is_grid and graph.directed is False:
        return "nothing in an undirected grid is random; drop it"
    if isinstance(graph, GraphFile):
        return _of_the_graph_file(setup, graph, name)
    if unsampled and not setup.task.has_world and name not in ("directed", "nodes"):
        return f"it shapes sampled graphs, and {unsampled}; drop it"
    return None


def _of_the_graph_file(setup: Setup, graph: GraphFile, name: str) -> str | None:
    task_class = type(setup.task.plain)
    is_built_in = task_class.__module__.startswith("graphmech.")
    if name == "attribute" and is_built_in and task_class is not AttributedPathTask:
        return "this task uses no attributes; drop it, or set task=attributed"
    path = Path(graph.file).expanduser()
    if name in _FORMATS_THAT_TAKE and path.exists():  # a parent run's file may have gone
        format_name, _ = read_contents(UserFile(path.name, read_bytes(path), graph))
        if all(FORMATS[taker].name != format_name for taker in _FORMATS_THAT_TAKE[name]):
            return f"{path.name} is read as {format_name}, which has no such setting; drop it"
    return None


def _of_the_curricula(setup: Setup, name: str, supply: str) -> str | None:
    is_curriculum = name.partition(".")[0] in ("curriculum", "id_curriculum")
    if is_curriculum and "train" in setup.source.pools:
        return f"a curriculum shapes sampled graphs, and {supply}; drop it"
    curriculum = setup.settings.train.curriculum
    starts_at_full_size = curriculum.start_nodes >= setup.settings.data.max_nodes
    if name == "curriculum.mastery" and starts_at_full_size and setup.task.has_world:
        return "the graphs start at full size; drop it, or lower train.curriculum.start_nodes"
    if name == "id_curriculum.start_ids" and curriculum.mastery and setup.task.has_world:
        return "train.curriculum.mastery keeps a world's labels; drop it"
    return None


def _graphs_name_their_pairs(setup: Setup) -> bool:
    """Whether each sampled graph comes with the pairs to ask about, so that the task chooses none."""
    rng = random.Random("pairs")
    size = setup.settings.data.max_nodes
    return all(setup.source.sampler.sample(rng, size).asked for _ in range(_GRAPHS_CHECKED))


def _of_the_queries(setup: Setup, name: str, used: tuple[Split, ...]) -> str | None:
    """Beside a file, such a key says what the file asks. It then bounds the minimal pairs."""
    overruled = setup.settings.task.get(f"test_{name}") is not None
    splits = SPLITS[1:] if name.startswith("test_") else SPLITS[:1] if overruled else SPLITS
    if not set(splits) & set(used):
        return f"task.test_{name} chooses the queries that are measured; set that"
    samples_some = any(split in used and split not in setup.source.pools for split in splits)
    if samples_some and _graphs_name_their_pairs(setup):
        if isinstance(setup.settings.graph, Search):
            return "graph=search chooses the start and the goal; drop it, and set graph.look_ahead"
        return "your kind of graph names the pairs that are asked; drop it, or leave `asked` empty"
    for split in (split for split in splits if split in used and split in setup.source.pools):
        for example in setup.source.examples(split, _EXAMPLES_CHECKED):
            if example.query not in setup.task.queries(example.graph, split):
                return (
                    "the data files hold their own queries, and it rules out some of those, such "
                    f"as {setup.task.layout.question_text(example)!r}; drop it, or choose them in the file"
                )
    return None
