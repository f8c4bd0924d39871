"""What a data file's own answers say about its task.

A maze's paths walk its edges both ways, and some files answer with one step. Read as whole paths
along directed edges, nearly all of those answers would be called wrong, and would be replaced.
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
from graphmech.graphs.sources import FreshGraphs
from graphmech.launch.overrides import key_of
from graphmech.tasks import Example, Task
from graphmech.tasks.example_files import first_examples, labels_in
from graphmech.tasks.setup import make_task

logger = logging.getLogger(__name__)

_PATH_TASK = "graphmech.tasks.path.PathTask"
_REVERSED_PATH_TASK = "graphmech.tasks.reversed_path.ReversedPathTask"
_NEXT_STEP_TASK = "graphmech.tasks.next_step.NextStepTask"
_EXAMPLES_TRIED = 300
_FEWEST_WRONG = 0.1
"""A smaller share of wrong answers is taken for slips in the file."""
_FEWEST_EXPLAINED = 0.9
"""The share of the wrong answers that another reading must make right."""


class _Reading(NamedTuple):
    directed: bool
    task_keys: Config
    """Those that differ from the job's."""
    overrides: tuple[str, ...]
    """What a user would type for this reading."""
    runs_backward: bool = False
    """Whether every step of every answer goes against a listed edge."""


def as_the_answers_show(config: Config, path: Path) -> Config:
    """Return the config with the direction and the task under which the file's answers are right.

    What the user chose is never changed.
    """
    settings = validate(config)
    if settings.task.get("_target_") not in (_PATH_TASK, _REVERSED_PATH_TASK, _NEXT_STEP_TASK):
        return config
    reading = None
    with suppress(GraphmechError):  # a faulty file is refused when it is read as a whole
        reading = _better_reading(settings, path)
    if reading is None:
        return config
    graph = config["graph"]
    overrides = list(reading.overrides)
    # A graph file says itself whether its edges are directed.
    is_direction_open = settings.graph.directed is None and not isinstance(
        settings.graph, GraphFile
    )
    if is_direction_open and not reading.directed:
        if reading.runs_backward:
            raise GraphmechError(
                f"every step of the answers in {path.name} goes against its edge; swap {{source}} and "
                "{target} in format.edge, or set graph.directed=false if edges run both ways"
            )
        graph = graph | {"directed": False}
        overrides.append("graph.directed=false")
    if overrides:
        typed = " ".join(overrides)
        logger.warning("The answers in %s are right only with %s, so that is set", path.name, typed)
    return config | {"graph": graph, "task": config["task"] | reading.task_keys}


def _better_reading(settings: Settings, path: Path) -> _Reading | None:
    usual, *others = _readings(settings)
    labels = labels_in(_task(settings, usual, ("0", "1")), path, _EXAMPLES_TRIED)
    names = sorted(labels | {"0", "1"})
    task = _task(settings, usual, names)
    answered = [
        example for example in first_examples(task, path, _EXAMPLES_TRIED) if example.answer
    ]
    wrong = _count_wrong(task, answered)
    if not wrong or wrong < _FEWEST_WRONG * len(answered):
        return None
    for reading in others:
        with suppress(GraphmechError):  # the format or the scratchpad rules that reading out
            other = _task(settings, reading, names)
            still_wrong = _count_wrong(other, answered)
            if wrong - still_wrong >= _FEWEST_EXPLAINED * wrong:
                return reading._replace(runs_backward=_runs_backward(other, answered))
    return None


def _readings(settings: Settings) -> Iterator[_Reading]:
    """Yield the job's own reading first, and then those that its overrides leave open."""
    stated = settings.graph.directed
    typed_keys = {key_of(override) for override in settings.asked or ()}
    is_task_open = settings.task["_target_"] == _PATH_TASK and "task" not in typed_keys
    for directed in (True, False) if stated is None else (stated,):
        yield _Reading(directed, {}, ())
        if is_task_open:
            keys = {"_target_": _NEXT_STEP_TASK, "repeats_start": True}
            yield _Reading(directed, keys, ("task=next_step",))
            keys = {"_target_": _NEXT_STEP_TASK, "repeats_start": False}
            yield _Reading(directed, keys, ("task=next_step", "task.repeats_start=false"))


def _task(settings: Settings, reading: _Reading, labels: Sequence[str]) -> Task:
    own_tokens = settings.format.model_copy(update={"vocabulary": None})
    changes = {"task": settings.task | reading.task_keys, "format": own_tokens}
    nodes = NamedNodes(labels=tuple(labels), directed=reading.directed)
    return make_task(settings.model_copy(update=changes), FreshGraphs(nodes))


def _count_wrong(task: Task, answered: Sequence[Example]) -> int:
    """All readings have the same tokens, so the examples need not be read again."""
    wrong = 0
    for example in answered:
        graph = Graph(example.graph.edges, task.graphs.directed)
        wrong += not task.is_right(replace(example, graph=graph))
    return wrong


def _runs_backward(task: Task, answered: Sequence[Example]) -> bool:
    return all(set(task.walked(one)).isdisjoint(one.graph.edges) for one in answered)
