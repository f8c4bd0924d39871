"""The settings of a job whose data files name its nodes."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from graphmech.config.graph import MAX_WORLD_NODES, GraphFile, NamedNodes
from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError
from graphmech.graphs.sources import FreshGraphs
from graphmech.tasks.example_files import labels_in
from graphmech.tasks.setup import data_files, make_task


def with_named_nodes(config: Config) -> Config:
    """Unless the nodes are settled already: by a graph file, a parent run, or sampled training."""
    settings = validate(config)
    if not (paths := data_files(settings)):
        return config
    config = config | {
        "data": config["data"] | {key: str(one.resolve()) for key, one in paths.items()}
    }
    trains_on_samples = settings.origin.kind != "imported" and "train_file" not in paths
    if (
        settings.origin.run
        or trains_on_samples
        or isinstance(settings.graph, GraphFile | NamedNodes)
    ):
        return config
    if not settings.format.lists_edges:
        raise GraphmechError(
            "with no {edges} in the format, data files need a world; set graph.file"
        )
    own_tokens = settings.format.model_copy(update={"vocabulary": None})
    unnamed = FreshGraphs(NamedNodes(labels=("0", "1")))
    task = make_task(settings.model_copy(update={"format": own_tokens}), unnamed)
    labels = set().union(*(labels_in(task, path) for path in paths.values()))
    if task.node_width > 1 or not 2 <= len(labels) <= MAX_WORLD_NODES:
        raise GraphmechError(
            f"the data files name {len(labels):,} nodes; they need 2 to {MAX_WORLD_NODES:,}, of one "
            "token each, so check the format, or give the nodes by graph.file"
        )
    ordered = sorted(labels, key=lambda one: (not one.isdecimal(), len(one) * one.isdecimal(), one))
    _refuse_two_spellings(ordered)
    return config | {
        "graph": {"kind": "named", "labels": ordered, "directed": settings.graph.directed}
    }


def _refuse_two_spellings(labels: Sequence[str]) -> None:
    """Such as 7 and 7.0, which would silently be two nodes."""
    spelled: dict[Decimal, str] = {}
    for label in labels:
        with suppress(InvalidOperation, TypeError):
            if (first := spelled.setdefault(Decimal(label), label)) != label:
                raise GraphmechError(
                    f"the data files write one number as both {first} and {label}; use one spelling"
                )
