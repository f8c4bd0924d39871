"""The curriculum: training starts on small graphs with few node ids, and works up to the full task.

A `Level` says how large the examples of one batch are. There are two ways to choose it:

- By default it follows a fixed schedule, `scheduled_level`.
- Under `train.curriculum.mastery`, training climbs the list of `mastery_levels`, and the callback in
  `mastery.py` decides when it moves on.

`progress` is always the fraction of the supervised batches that is done, from 0 to 1.
"""

import math
from typing import NamedTuple

from graphmech.config.settings import TrainSettings
from graphmech.tasks.source import ExampleSource

_ID_GROWTH_FRACTION = 0.75
"""The number of ids grows over this fraction of the id curriculum. The rest relabels from all ids."""
_NODE_GROWTH_PER_LEVEL = 1.17
_ID_GROWTH_PER_LEVEL = 1.3
_EXTRA_NODES = 3
_SPARE_ROUNDS_FACTOR = 1.5
"""These two give small graphs more loops or thoughts than their size alone would, to leave slack."""


class Level(NamedTuple):
    """How large the examples of a batch are."""

    nodes: int
    id_count: int | None = None
    """The nodes are relabelled at random with ids below this. With None they keep their true ids."""


def scheduled_level(source: ExampleSource, train: TrainSettings, progress: float) -> Level:
    """Returns the level that the fixed schedule gives at this point of training."""
    return Level(
        nodes=_scheduled_nodes(source, train, progress),
        id_count=_scheduled_id_count(source, train, progress),
    )


def _scheduled_nodes(source: ExampleSource, train: TrainSettings, progress: float) -> int:
    curriculum = train.curriculum
    max_nodes = source.settings.max_nodes
    if progress >= curriculum.until or curriculum.start_nodes >= max_nodes:
        return max_nodes
    # Quadratic, to linger at the small sizes, where reading an edge is learned most cheaply.
    added_nodes = (max_nodes - curriculum.start_nodes) * (progress / curriculum.until) ** 2
    return curriculum.start_nodes + int(added_nodes)


def _scheduled_id_count(source: ExampleSource, train: TrainSettings, progress: float) -> int | None:
    """Returns a number of ids that grows geometrically to all of them, or None once that is over."""
    curriculum = train.id_curriculum
    if progress >= curriculum.until:
        return None
    all_ids = source.task.graphs.size
    first_count = min(all_ids, max(curriculum.start_ids, source.settings.max_nodes))
    growth_progress = min(1.0, progress / (_ID_GROWTH_FRACTION * curriculum.until))
    return round(first_count * (all_ids / first_count) ** (growth_progress**2))


def mastery_levels(source: ExampleSource, train: TrainSettings) -> list[Level]:
    """Returns the levels of a curriculum by mastery. The last has the full size and the true ids.

    Only freshly generated graphs are relabelled. Subgraphs of one fixed world keep their ids.
    """
    max_nodes = source.settings.max_nodes
    all_ids = source.task.graphs.size
    last_level = Level(max_nodes, id_count=None)

    nodes = min(train.curriculum.start_nodes, max_nodes)
    unrounded_id_count = float(train.id_curriculum.start_ids)
    levels: list[Level] = []
    while last_level not in levels:
        id_count = max(nodes, round(unrounded_id_count))
        is_relabelled = id_count < all_ids and not source.task.has_world
        levels.append(Level(nodes, id_count if is_relabelled else None))

        next_nodes = max(nodes + 1, round(nodes * _NODE_GROWTH_PER_LEVEL))
        nodes = min(next_nodes, max_nodes)
        unrounded_id_count *= _ID_GROWTH_PER_LEVEL
    return levels


def rounds_at_level(rounds_at_full_size: int, level: Level, max_nodes: int) -> int:
    """Returns how many loops or thoughts a level gets. Smaller graphs need a shorter search.

    With 10 rounds at the full size of 28 nodes, 5 nodes get 4 rounds, and 16 or more get all 10.
    """
    relative_size = (level.nodes + _EXTRA_NODES) / (max_nodes + _EXTRA_NODES)
    rounds = math.ceil(_SPARE_ROUNDS_FACTOR * relative_size * rounds_at_full_size)
    return min(rounds_at_full_size, rounds)
