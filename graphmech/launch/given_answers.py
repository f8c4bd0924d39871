"""Infers from the answers in a data file which task they solve, and whether its edges are directed.

A maze's paths walk its edges both ways, and some files answer with one step. Taken for whole paths
along directed edges, nearly all of those answers would be called wrong, and would be replaced. So if many
answers are wrong, other interpretations are tried, and the first that makes them right is taken.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from graphmech.config.graph import GraphFile, NamedNodes
from graphmech.config.settings import Config, Settings, validate
from graphmech.errors import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.graphs.reading.contents import UserFile
from graphmech.graphs.reading.formats import read_contents
from graphmech.graphs.reading.text import read_bytes
from graphmech.graphs.sources import FreshGraphs, GraphSource
from graphmech.launch.overrides import keys_of
from graphmech.tasks import Example, Task
from graphmech.tasks.example_files import first_examples, labels_in
from graphmech.tasks.setup import make_task

logger = logging.getLogger(__name__)

PLACEHOLDER_LABELS = ("0", "1")
"""It takes a task to find a file's node labels, and a task needs nodes. These stand in until then."""

_PATH_TASK = "graphmech.tasks.path.PathTask"
_REVERSED_PATH_TASK = "graphmech.tasks.reversed_path.ReversedPathTask"
_NEXT_STEP_TASK = "graphmech.tasks.next_step.NextStepTask"
_EXAMPLES_TRIED = 300
_MIN_WRONG_SHARE = 0.1
"""A smaller share of wrong answers is taken for slips in the file."""
_MIN_EXPLAINED_SHARE = 0.9
"""The share of the wrong answers that another interpretation must make right."""


class _Interpretation(NamedTuple):
    """One way to understand a file: a direction for its edges, and a task."""

    directed: bool
    task_changes: Config
    """The task keys that differ from the job's."""
    overrides: tuple[str, ...]
    """What a user would type to make those changes."""
    runs_backward: bool = False
    """Whether every step of every answer goes against a listed edge."""


def fitted_to_answers(config: Config, path: Path) -> Config:
    """Returns the config with the direction and the task under which the file's answers are right.

    What the user chose is never changed.
    """
    settings = validate(config)
    if settings.task.get("_target_") not in (_PATH_TASK, _REVERSED_PATH_TASK, _NEXT_STEP_TASK):
        return config
    try:
        interpretation = _better_interpretation(settings, path)
    except GraphmechError:
        return config  # a faulty file is refused later, when it is read as a whole
    if interpretation is None:
        return config

    graph = config["graph"]
    overrides = list(interpretation.overrides)
    # A graph file says itself whether its edges are directed, so beside one only the task may change.
    has_graph_file = isinstance(settings.graph, GraphFile)
    may_set_direction = settings.graph.directed is None and not has_graph_file
    if may_set_direction and not interpretation.directed:
        if interpretation.runs_backward:
            raise GraphmechError(
                f"every step of the answers in {path.name} goes against its edge; swap {{source}} and "
                "{target} in format.edge, or set graph.directed=false if edges run both ways"
            )
        graph = graph | {"directed": False}
        overrides.append("graph.directed=false")
    if overrides:
        logger.warning(
            "The answers in %s are right only with %s, so that is set",
            path.name,
            " ".join(overrides),
        )
    return config | {"graph": graph, "task": config["task"] | interpretation.task_changes}


def _better_interpretation(settings: Settings, path: Path) -> _Interpretation | None:
    """Returns the first interpretation that makes most of the file's wrong answers right.

    Returns None if there is none, or if the job's own settings leave few answers wrong.
    """
    default, *alternatives = _candidate_interpretations(settings)
    placeholder_task = _task_under(default, settings, PLACEHOLDER_LABELS)
    labels_in_file = labels_in(placeholder_task, path, _EXAMPLES_TRIED)
    labels = sorted(labels_in_file.union(PLACEHOLDER_LABELS))
    default_task = _task_under(default, settings, labels)
    examples = first_examples(default_task, path, _EXAMPLES_TRIED)
    answered = [example for example in examples if example.answer]

    wrong_count = _count_wrong(default_task, answered)
    if wrong_count == 0 or wrong_count < _MIN_WRONG_SHARE * len(answered):
        return None
    for alternative in alternatives:
        with suppress(GraphmechError):  # the format or the scratchpad may rule this one out
            task = _task_under(alternative, settings, labels)
            explained_count = wrong_count - _count_wrong(task, answered)
            if explained_count >= _MIN_EXPLAINED_SHARE * wrong_count:
                return alternative._replace(runs_backward=_runs_backward(task, answered))
    return None


def _candidate_interpretations(settings: Settings) -> Iterator[_Interpretation]:
    """Yields the job's own interpretation first, and then those that its overrides leave open."""
    task_was_chosen = "task" in keys_of(settings.asked or ())
    may_change_task = settings.task["_target_"] == _PATH_TASK and not task_was_chosen
    for directed in _possible_directions(settings):
        yield _Interpretation(directed, task_changes={}, overrides=())
        if may_change_task:
            yield _Interpretation(
                directed,
                task_changes={"_target_": _NEXT_STEP_TASK, "repeats_start": True},
                overrides=("task=next_step",),
            )
            yield _Interpretation(
                directed,
                task_changes={"_target_": _NEXT_STEP_TASK, "repeats_start": False},
                overrides=("task=next_step", "task.repeats_start=false"),
            )


def _possible_directions(settings: Settings) -> list[bool]:
    """Returns the values that `graph.directed` may take. The user's choice or a graph file fixes it."""
    graph = settings.graph
    if graph.directed is not None:
        return [graph.directed]
    if isinstance(graph, GraphFile):
        path = Path(graph.file).expanduser()
        _, contents = read_contents(UserFile(path.name, read_bytes(path), graph))
        return [bool(contents.directed_edges)]
    return [True, False]


def _task_under(interpretation: _Interpretation, settings: Settings, labels: Sequence[str]) -> Task:
    changed = settings.model_copy(update={"task": settings.task | interpretation.task_changes})
    nodes = NamedNodes(labels=tuple(labels), directed=interpretation.directed)
    return trial_task(changed, FreshGraphs(nodes))


def trial_task(settings: Settings, graphs: GraphSource) -> Task:
    """Returns the job's task on these graphs, for a first look at a data file.

    It ignores `format.vocabulary`, the tokens of an imported model, which may lack these graphs' nodes.
    """
    format_without_vocabulary = settings.format.model_copy(update={"vocabulary": None})
    return make_task(settings.model_copy(update={"format": format_without_vocabulary}), graphs)


def _count_wrong(task: Task, examples: Sequence[Example]) -> int:
    """Returns how many of the examples' answers the task calls wrong, with edges directed as in the task."""
    wrong_count = 0
    for example in examples:
        # All interpretations have the same tokens, so the file need not be read again for each.
        graph = Graph(example.graph.edges, task.graphs.directed)
        if not task.is_right(replace(example, graph=graph)):
            wrong_count += 1
    return wrong_count


def _runs_backward(task: Task, examples: Sequence[Example]) -> bool:
    """Returns whether no step of any answer follows an edge in the direction in which it is listed."""
    return all(set(task.walked(example)).isdisjoint(example.graph.edges) for example in examples)
