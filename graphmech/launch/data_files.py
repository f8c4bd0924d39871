"""Fits a job's config to its data files, `data.train_file` and `data.test_file`.

The examples in such files bring their own graphs and node labels. The model needs a token for each label,
so the job's graph settings usually give way to `NamedNodes`: the list of the labels in the files.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from pathlib import Path

from graphmech.config.graph import MAX_WORLD_NODES, GraphFile, NamedNodes
from graphmech.config.settings import Config, Settings, validate
from graphmech.errors import GraphmechError
from graphmech.graphs.reading.files import natural_order
from graphmech.graphs.sources import FreshGraphs, make_source
from graphmech.launch.given_answers import PLACEHOLDER_LABELS, fitted_to_answers, trial_task
from graphmech.launch.overrides import keys_of
from graphmech.tasks import Task
from graphmech.tasks.example_files import labels_in
from graphmech.tasks.setup import data_files

logger = logging.getLogger(__name__)


def with_data_files(config: Config) -> Config:
    """Returns the config fitted to its data files, or as it is if it names none.

    The files' paths become absolute. Unless a parent run has decided these already, the task and the
    edges' direction are fitted to the files' answers, and the nodes become those that the files name.
    """
    settings = validate(config)
    paths = data_files(settings)
    if not paths:
        return config
    config = _with_file_keys(config, settings, paths)
    was_fitted_before = settings.origin.run or isinstance(settings.graph, NamedNodes)
    if was_fitted_before:
        return config

    if settings.format.lists_edges:
        first_path = next(iter(paths.values()))
        config = fitted_to_answers(config, first_path)
    return _with_named_nodes(config, paths)


def _with_named_nodes(config: Config, paths: Mapping[str, Path]) -> Config:
    """Returns the config with the files' node labels as its graph, unless its own graph serves."""
    settings = validate(config)
    if isinstance(settings.graph, GraphFile | NamedNodes):
        return config  # the nodes have their names already

    # An imported model is not trained here, so it has no use for sampled graphs.
    may_train_on_samples = "train_file" not in paths and settings.origin.kind != "imported"
    if may_train_on_samples:
        labels = _labels_unless_sampling_covers_them(
            settings, paths["test_file"], settings.graph.nodes
        )
        if labels is None:
            return config
    else:
        labels = _labels_in_files(settings, paths.values())
    _refuse_two_spellings(labels)
    graph = {"kind": "named", "labels": labels, "directed": settings.graph.directed}
    return config | {"graph": graph}


def _with_file_keys(config: Config, settings: Settings, paths: Mapping[str, Path]) -> Config:
    """Returns the config with absolute paths, and with an overridden edge order applied to the files."""
    data = config["data"] | {key: str(path.resolve()) for key, path in paths.items()}
    overridden_keys = keys_of(settings.asked or ())
    if "data.edge_order" in overridden_keys and "data.file_order" not in overridden_keys:
        data["file_order"] = settings.data.edge_order
    return config | {"data": data}


def _labels_in_files(settings: Settings, paths: Collection[Path]) -> list[str]:
    """Returns the sorted node labels of the files, for a job that takes all its examples from them."""
    if not settings.format.lists_edges:
        raise GraphmechError("with no {edges}, data files need a world; set graph.file")
    task = trial_task(settings, FreshGraphs(NamedNodes(labels=PLACEHOLDER_LABELS)))
    labels: set[str] = set()
    for path in paths:
        labels |= labels_in(task, path)
    return _checked_and_sorted(labels, task)


def _labels_unless_sampling_covers_them(
    settings: Settings, test_file: Path, node_count: int
) -> list[str] | None:
    """Returns the test file's sorted node labels, or None if the job can keep its graph settings.

    A job that has only a test file trains on sampled graphs, provided that those have all its nodes.
    """
    if not settings.format.lists_edges:
        return None  # the file asks about the job's own world
    task = trial_task(settings, make_source(settings.graph, settings.origin.world_seed))
    if _nodes_take_several_tokens(task):
        return None  # `NamedNodes` cannot describe those
    labels = labels_in(task, test_file)
    sampled_labels = {str(node) for node in range(node_count)}
    if labels <= sampled_labels:
        return None
    logger.warning(
        "The test file names nodes that the %s of graph.nodes lack, so nothing can be sampled, "
        "and training takes four tenths of that file",
        node_count,
    )
    return _checked_and_sorted(labels, task)


def _nodes_take_several_tokens(task: Task) -> bool:
    return len(task.layout.parts) > 1


def _checked_and_sorted(labels: set[str], task: Task) -> list[str]:
    """Returns the labels in natural order, with 2 before 10. Raises if they cannot be a job's nodes."""
    if _nodes_take_several_tokens(task) or not 2 <= len(labels) <= MAX_WORLD_NODES:
        raise GraphmechError(
            f"the data files name {len(labels):,} nodes; they need 2 to {MAX_WORLD_NODES:,}, of one "
            "token each, so check the format, or give the nodes by graph.file"
        )
    return sorted(labels, key=natural_order)


def _refuse_two_spellings(labels: Sequence[str]) -> None:
    """Raises if two labels are one number, such as 7 and 7.0, which would silently be two nodes."""
    spelling_of: dict[Decimal, str] = {}
    for label in labels:
        with suppress(InvalidOperation, TypeError):  # the label is not a number
            first_spelling = spelling_of.setdefault(Decimal(label), label)
            if first_spelling != label:
                raise GraphmechError(
                    f"the data files write one number as both {first_spelling} and {label}; "
                    "use one spelling"
                )
