"""The settings of a job whose data files name its nodes."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from graphmech.config.graph import MAX_WORLD_NODES, GraphFile, NamedNodes
from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError
from graphmech.graphs.reading.files import natural_order
from graphmech.graphs.sources import FreshGraphs, make_source
from graphmech.launch.given_answers import as_the_answers_show
from graphmech.launch.overrides import key_of
from graphmech.tasks.example_files import labels_in
from graphmech.tasks.setup import data_files, make_task

logger = logging.getLogger(__name__)


def with_data_files(config: Config) -> Config:
    """The nodes become those that the files name, unless a graph file or a parent run settles them.

    Beside a test file alone, training keeps to sampled graphs if those have all its nodes.
    """
    settings = validate(config)
    if not (paths := data_files(settings)):
        return config
    data = config["data"] | {key: str(path.resolve()) for key, path in paths.items()}
    typed = {key_of(override) for override in settings.asked or ()}
    if "data.edge_order" in typed and "data.file_order" not in typed:
        data["file_order"] = settings.data.edge_order
    config = config | {"data": data}
    if settings.origin.run or isinstance(settings.graph, NamedNodes):
        return config
    if settings.format.lists_edges:
        config = as_the_answers_show(config, next(iter(paths.values())))
        settings = validate(config)
    if isinstance(settings.graph, GraphFile | NamedNodes):
        return config
    may_sample = settings.origin.kind != "imported" and "train_file" not in paths
    if not settings.format.lists_edges:
        if may_sample:
            return config
        raise GraphmechError("with no {edges}, data files need a world; set graph.file")
    own_tokens = settings.format.model_copy(update={"vocabulary": None})
    unnamed = FreshGraphs(NamedNodes(labels=("0", "1")))
    sampled = make_source(settings.graph, settings.origin.world_seed) if may_sample else unnamed
    task = make_task(settings.model_copy(update={"format": own_tokens}), sampled)
    if may_sample and task.layout.parts[1:]:
        return config
    labels = set().union(*(labels_in(task, path) for path in paths.values()))
    if may_sample:
        if labels <= set(map(str, range(settings.graph.nodes))):
            return config
        logger.warning(
            "The test file names nodes that the %s of graph.nodes lack, so nothing can be sampled, "
            "and training takes four tenths of that file",
            settings.graph.nodes,
        )
    if task.layout.parts[1:] or not 2 <= len(labels) <= MAX_WORLD_NODES:
        raise GraphmechError(
            f"the data files name {len(labels):,} nodes; they need 2 to {MAX_WORLD_NODES:,}, of one "
            "token each, so check the format, or give the nodes by graph.file"
        )
    ordered = sorted(labels, key=natural_order)
    _refuse_two_spellings(ordered)
    graph = {"kind": "named", "labels": ordered, "directed": settings.graph.directed}
    return config | {"graph": graph}


def _refuse_two_spellings(labels: Sequence[str]) -> None:
    """Such as 7 and 7.0, which would silently be two nodes."""
    spelled: dict[Decimal, str] = {}
    for label in labels:
        with suppress(InvalidOperation, TypeError):
            if (first := spelled.setdefault(Decimal(label), label)) != label:
                raise GraphmechError(
                    f"the data files write one number as both {first} and {label}; use one spelling"
                )
