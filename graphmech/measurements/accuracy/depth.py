"""How deep and how wide a search the model can make, for the fresh graphs of `graph=search`.

An example's *look-ahead* is the number of edges from its start to its goal, which is what
`task.difficulty` gives for a path. Its *width* is the most nodes that a breadth-first search from the
goal must hold at once. `by_look_ahead` draws the graphs, `tables` measures the model, and `pictures`
draws the four tables:

- `depth`: the accuracy by look-ahead, on graphs that are drawn here and go beyond those of training.
- `loops` and `thoughts`: the first step's accuracy on those graphs, by the number of loops or thoughts.
- `width`: the accuracy on the test examples, by their width.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import pandas

from graphmech.config.graph import Search
from graphmech.graphs.search import frontier_width
from graphmech.graphs.sources import FreshGraphs, FreshSampler
from graphmech.measurements import Findings, Scalars, Subject, Table, mean_of
from graphmech.measurements.accuracy import look_ahead
from graphmech.measurements.accuracy.grades import share_right
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.models.loops import top_tokens_by_loops
from graphmech.tasks import Example, Setup, Task
from graphmech.tasks.first_step import before_the_first_step
from graphmech.words import counted

_EDGES_BEYOND_TRAINING = 4
"""How much further than in training the model is asked to look."""
_MAX_WIDTH = 5
"""Wider frontiers are counted with those of this width."""
_GRAPHS_PER_CELL = 40
"""Each count of loops or thoughts costs another pass, so it gets only so many graphs of a look-ahead."""
_ENOUGH_ACCURACY = 0.95
"""A count of loops or thoughts is enough for a look-ahead if this share of first steps is right."""


def by_look_ahead(subject: Subject) -> dict[int, Subject]:
    """Returns the model with fresh examples of each look-ahead, up to some beyond those of training.

    There are none unless the answers are paths in graphs from `graph=search`.
    """
    search = subject.settings.graph
    if not isinstance(search, Search) or not subject.walks_edges:
        return {}
    if subject.given or subject.setup.files:  # the examples are the user's, and not drawn here
        return {}
    drawn = _draw_examples(subject, search, _max_distance(subject.setup, search))
    return {
        distance: Subject(subject.setup, subject.model, None, "test", len(examples), given=examples)
        for distance, examples in sorted(drawn.items())
    }


def _max_distance(setup: Setup, search: Search) -> int:
    max_trained = max(filter(None, _trained_look_aheads(setup)), default=search.look_ahead)
    return max(search.look_ahead, max_trained + _EDGES_BEYOND_TRAINING)


def tables(subject: Subject, at_distances: Mapping[int, Subject]) -> dict[str, Table]:
    """Returns the four tables, or none if `at_distances`, which is from `by_look_ahead`, is empty."""
    search = subject.settings.graph
    if not isinstance(search, Search) or not at_distances:
        return {}
    trained_look_aheads = _trained_look_aheads(subject.setup)
    max_distance = _max_distance(subject.setup, search)
    loop_counts = _loop_counts(subject)

    result: dict[str, Table] = {"depth": [], "loops": [], "thoughts": []}
    result["width"] = _accuracy_by_width(subject)
    for distance, at_distance in at_distances.items():
        # Only at the first step are all of the look-ahead's edges left.
        first_choices = [
            choice
            for choice in at_distance.choices
            if choice.can_go_wrong and choice.edges_left == distance
        ]
        row: Scalars = {
            "look_ahead": distance,
            "trained": _was_trained_on(distance, trained_look_aheads),
            "graphs": at_distance.count,
            "chance": mean_of(map(look_ahead.chance_of_guessing, first_choices)),
            "accuracy": share_right(subject.task, at_distance.answered),
        }
        result["depth"].append(row)
        if loop_counts:
            result["loops"] += _first_steps_by_loops(at_distance, distance, loop_counts)
        if subject.task.layout.thoughts:
            result["thoughts"] += _first_steps_by_thoughts(at_distance, distance, max_distance)
    return result


def _trained_look_aheads(setup: Setup) -> list[int | None]:
    """Returns the longest look-ahead of each run that trained the model.

    It is None for a run that used other graphs, or whose settings are no longer known.
    """
    look_aheads: list[int | None] = []
    for training in setup.trainings:
        if training and isinstance(training.graph, Search) and not training.data.train_file:
            look_aheads.append(training.graph.look_ahead)
        else:
            look_aheads.append(None)
    return look_aheads


def _was_trained_on(distance: int, trained_look_aheads: Sequence[int | None]) -> int | None:
    """Returns 1 if some training reached this look-ahead, 0 if none did, and None if that is unknown."""
    if distance <= max(filter(None, trained_look_aheads), default=0):
        return 1
    return None if None in trained_look_aheads else 0


def _draw_examples(subject: Subject, search: Search, max_distance: int) -> dict[int, list[Example]]:
    """Returns unseen examples by look-ahead, up to `max_distance` or the most that fits a prompt."""
    task, source, data = subject.task, subject.setup.source, subject.settings.data
    longest_that_fits = (data.max_nodes - 1) // 2  # a graph needs the start and two arms
    max_distance = min(max_distance, longest_that_fits)
    deeper_graphs = FreshGraphs(search.model_copy(update={"look_ahead": max_distance}))
    sampler = FreshSampler(deeper_graphs, data)
    rng = source.rng("depth")
    by_distance = defaultdict(list)
    # It takes many draws, since most graphs belong to the training split and are dropped.
    for _ in range(max_distance * subject.count // 2):
        graph, queries = task.draw(sampler, rng, data.max_nodes, "test")
        if queries and not source.may_be_trained_on(graph):
            example = task.solved(task.example(graph, rng.choice(queries)), rng)
            by_distance[task.difficulty(example)].append(example)
    return by_distance


def _loop_counts(subject: Subject) -> range:
    """Returns the even counts of loops to try, or none if the model was trained without loops.

    They go up to twice the loops of training, or up to this run's if it has more.
    """
    current = subject.model.settings.loops
    trained = max((run.model.loops for run in subject.setup.trainings if run), default=current)
    if trained <= 1:
        return range(0)
    return range(2, max(2 * trained, current) + 1, 2)


def _first_steps_by_loops(subject: Subject, distance: int, loop_counts: range) -> Table:
    """Returns the share of right first steps at each count of loops, for one look-ahead's examples."""
    examples = subject.examples[:_GRAPHS_PER_CELL]
    choices = [choice for example in examples for choice in subject.task.choices(example)]
    rows: Table = []
    for loops, top_tokens in top_tokens_by_loops(subject.model, examples, loop_counts).items():
        metrics = look_ahead.metrics_by_edges_left(choices, top_tokens)
        # The metrics are by the number of edges left, and only the first step has all `distance` left.
        accuracy = metrics.get(f"look_ahead/{distance}")
        rows.append({"look_ahead": distance, "loops": loops, "first_step": accuracy})
    return rows


def _first_steps_by_thoughts(subject: Subject, distance: int, max_distance: int) -> Table:
    """Returns the same for each even count of thoughts, up to a little more than any goal needs."""
    task = subject.task
    examples = subject.examples[:_GRAPHS_PER_CELL]
    steps = [before_the_first_step(task, example) for example in examples]
    max_thoughts = max(max_distance + 2, task.layout.thoughts)
    rows: Table = []
    for count in range(2, max_thoughts + 1, 2):
        prompts = [task.layout.with_thoughts(example, count).tokens for example, _ in steps]
        top_token = subject.top_tokens(prompts)
        accuracy = mean_of(
            top_token[prompt] in right_tokens
            for prompt, (_, right_tokens) in zip(prompts, steps, strict=True)
        )
        rows.append({"look_ahead": distance, "thoughts": count, "first_step": accuracy})
    return rows


def _accuracy_by_width(subject: Subject) -> Table:
    task = subject.task
    by_width = defaultdict(list)
    for example in subject.answered:
        width = frontier_width(example.graph, *example.query.nodes)
        by_width[min(width, _MAX_WIDTH)].append(example)
    return [
        {
            "width": width,
            "graphs": len(answered),
            "chance": mean_of(_chance_of_a_random_walk(task, example) for example in answered),
            "accuracy": share_right(task, answered),
            "shortest": share_right(task, answered, task.strictest),
        }
        for width, answered in sorted(by_width.items())
    ]


def _chance_of_a_random_walk(task: Task, example: Example) -> float:
    """Returns the exact chance that a walker who takes listed edges at random comes to the goal."""
    graph = task.as_plain(example).graph
    start, goal = example.query.nodes

    @cache
    def chance_from(node: int) -> float:
        if node == goal:
            return 1.0
        chance = mean_of(map(chance_from, graph.successors[node]))
        return 0.0 if chance is None else chance  # a dead end has no successors

    return chance_from(start)  # the recursion ends, since these graphs have no cycle


def pictures(findings: Findings) -> Iterator[Picture | str]:
    """Yields a picture of each table that has rows, and a sentence on the loops or thoughts needed."""
    by_depth = findings.table("depth")
    if not by_depth.empty:
        yield _look_ahead_picture(by_depth)
    by_width = findings.table("width")
    if not by_width.empty:
        yield _width_picture(by_width)
    for rounds in ("loops", "thoughts"):
        by_rounds = findings.table(rounds)
        if not by_rounds.empty:
            yield _rounds_picture(by_rounds, rounds)
            if sentence := _fewest_rounds_sentence(by_rounds, rounds):
                yield sentence


def _look_ahead_picture(rows: pandas.DataFrame) -> Picture:
    beyond_training = rows[rows.trained == 0]
    series = [
        Series("Whole answers", rows.look_ahead, rows.accuracy),
        # An answer needs a right first step, so this is the most that guessing gets.
        Series("A guess at the first step", rows.look_ahead, rows.chance, "control"),
        Series("Beyond its training", beyond_training.look_ahead, beyond_training.accuracy),
    ]
    caption = f"Accuracy by look-ahead, on at least {rows.graphs.min()} fresh graphs each."
    return Picture("depth", caption, [Panel("", series, "Look-ahead", "Accuracy")])


def _width_picture(rows: pandas.DataFrame) -> Picture:
    ticks = []
    for width, graphs in zip(rows.width, rows.graphs, strict=True):
        label = f"{width}+" if width == _MAX_WIDTH else str(width)
        ticks.append(f"{label}\n({graphs:,})")
    series = [
        Series("Whole answers", ticks, rows.accuracy),
        Series("A random walk", ticks, rows.chance, "control"),
        Series("Shortest answers", ticks, rows.shortest),
    ]
    caption = (
        "Accuracy on the test graphs by the width of the frontier, which is the most nodes that "
        "a search from the goal holds at once before it meets the start."
    )
    return Picture("width", caption, [Panel("", series, "Width (graphs)", "Accuracy")])


def _rounds_picture(rows: pandas.DataFrame, rounds: str) -> Picture:
    """Returns a heat map of right first steps. `rounds` is "loops" or "thoughts"."""
    most_rounds_first = reversed(list(rows.groupby(rounds)))
    series = [
        Series(f"{count} {rounds}", map(str, cells.look_ahead), cells.first_step, "cells")
        for count, cells in most_rounds_first
    ]
    caption = (
        f"The share of right first steps by {rounds} and look-ahead, on up to {_GRAPHS_PER_CELL} "
        "graphs each."
    )
    return Picture(rounds, caption, [Panel("", series, "Look-ahead")])


def _fewest_rounds_sentence(rows: pandas.DataFrame, rounds: str) -> str | None:
    """Returns how many loops or thoughts each look-ahead needs, or None if no count is ever enough."""
    enough = rows[rows.first_step >= _ENOUGH_ACCURACY]
    if enough.empty:
        return None
    fewest = enough.groupby("look_ahead")[rounds].min()
    counts = ", ".join(
        f"{count} for {counted(distance, 'edge')}" for distance, count in fewest.items()
    )
    return f"Of even numbers of {rounds}, the fewest that reach {_ENOUGH_ACCURACY} are {counts}."
