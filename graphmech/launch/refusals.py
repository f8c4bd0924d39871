"""Refuses a new job for a count that is past its limit, or for settings that cannot work together.

These rules are not part of the settings' own validation, because a stored run must open even if it breaks
one of them. `unused_overrides.py` has the third kind of refusal: an override with no effect.
"""

from graphmech.config.graph import Search
from graphmech.config.settings import MAX_CASES, Settings, WandbLogging
from graphmech.errors import GraphmechError
from graphmech.tasks import Setup
from graphmech.tasks.path import PathTask
from graphmech.tasks.reachability import ReachabilityTask

_MAX_WANDB_TAG_LENGTH = 64
_SCRATCHPADS_CHECKED = 1000


def check_limits(settings: Settings) -> None:
    """Raises if a measurement is to take too many examples, or if W&B would reject a tag."""
    for key, count in _measurement_counts(settings).items():
        if count > MAX_CASES:
            raise GraphmechError(f"{key}={count} is over the limit of {MAX_CASES:,}; lower it")
    if isinstance(settings.logger, WandbLogging):
        for tag in settings.logger.tags:
            if not 1 <= len(tag) <= _MAX_WANDB_TAG_LENGTH:
                raise GraphmechError(
                    f"logger.tags holds a tag of {len(tag)} characters; "
                    f"W&B takes 1 to {_MAX_WANDB_TAG_LENGTH}"
                )


def _measurement_counts(settings: Settings) -> dict[str, int]:
    """Returns, by config key, each count of examples, pairs or traces that a measurement is to take."""
    counts = {}
    for name, value in settings.analysis:
        if isinstance(value, int) and not isinstance(value, bool):
            counts[f"analysis.{name}"] = value
    for stage, callbacks in settings.callbacks.items():
        for name, callback in callbacks.items():
            if callback and isinstance(callback.get("examples"), int):
                counts[f"callbacks.{stage}.{name}.examples"] = callback["examples"]
    return counts


def refuse_incompatible_settings(setup: Setup) -> None:
    """Raises if the training, the task and the graphs that were chosen cannot work together."""
    settings = setup.settings
    if settings.origin.trains:
        if settings.train.hints:
            _check_hints(setup)
        _check_training_data(setup)
    if isinstance(settings.graph, Search):
        _check_search_graphs(setup, settings.graph)
    if setup.task.scratchpad_end:
        # Drawing examples raises if one of them, with its scratchpad, outgrows the model's context.
        setup.source.examples("val", _SCRATCHPADS_CHECKED)


def _check_hints(setup: Setup) -> None:
    """Raises unless the model and the task suit `train.hints`, which supervise each loop or thought."""
    model = setup.settings.model
    # A model that has a token for thoughts takes its hints there, and not in its loops.
    has_rounds_to_hint = model.loops > 1 if model.thoughts is None else model.thoughts > 0
    if not has_rounds_to_hint:
        raise GraphmechError(
            "train.hints need loops or thoughts; set model.loops=8 or model.thoughts=8, or drop them"
        )

    task = setup.task
    asks_forward_paths = isinstance(task.plain, PathTask) and not task.writes_backward
    has_one_token_per_node = len(task.layout.parts) == 1
    is_simple_path_task = asks_forward_paths and has_one_token_per_node and not task.scratchpad_end
    if not (is_simple_path_task or isinstance(task.plain, ReachabilityTask)):
        raise GraphmechError(
            "train.hints need task=path with no scratchpad, or task=reachability; drop one of them"
        )


def _check_training_data(setup: Setup) -> None:
    """Raises if short batches, a curriculum by mastery or a wandering scratchpad cannot get their data.

    All three need examples that are sampled during training. Mastery also needs right answers to wait
    for, and batches that are not drawn ahead of time.
    """
    train = setup.settings.train
    mastery = train.curriculum.mastery
    has_fixed_examples = "train" in setup.source.pools
    # A "wanderer" is taught random walks as its scratchpad and its answer, to be improved by a reward.
    # Its task is the one that accepts any scratchpad, which is what `notes_are_free` says.
    teaches_wandering = setup.task.notes_are_free and train.steps > 0

    if train.short_batches and (not isinstance(setup.task.plain, PathTask) or has_fixed_examples):
        raise GraphmechError(
            "train.short_batches draws paths to near goals; use task=path with sampled graphs, "
            "or set it to 0"
        )
    if mastery and teaches_wandering:
        raise GraphmechError(
            "train.curriculum.mastery waits for right answers, which a wanderer is not taught; "
            "set it to null"
        )
    if teaches_wandering and has_fixed_examples:
        raise GraphmechError(
            "task.scratchpad teaches aimless answers, and fixed examples hold right ones; drop either"
        )
    if mastery and has_fixed_examples:
        raise GraphmechError(
            "train.curriculum.mastery grows sampled graphs, and these examples are fixed; set it to null"
        )
    if mastery and setup.settings.data.workers:
        raise GraphmechError(
            "data.workers would sample ahead of train.curriculum.mastery; set data.workers=0"
        )


def _check_search_graphs(setup: Setup, graph: Search) -> None:
    """Raises unless the job suits `graph=search`.

    In those graphs, chains of `look_ahead` edges (the arms) leave the start, and one leads to the goal.
    """
    data = setup.settings.data
    if not (isinstance(setup.task.plain, PathTask) and setup.task.graphs.directed):
        raise GraphmechError("graph=search asks for directed paths; use task=path")
    if data.edge_drop:
        raise GraphmechError(
            f"data.edge_drop={data.edge_drop} would cut the arms of graph=search; set it to 0"
        )
    nodes_needed = 1 + 2 * graph.look_ahead  # the start and two arms
    if nodes_needed > min(data.max_nodes, graph.nodes):
        raise GraphmechError(
            f"graph.look_ahead={graph.look_ahead} needs {nodes_needed} nodes for two arms; "
            "raise graph.nodes and data.max_nodes, or lower it"
        )
