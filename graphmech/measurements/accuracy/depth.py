"""For `graph=search`: accuracy by look-ahead, by the frontier's width, and by loops or thoughts."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

import pandas

from graphmech.config.graph import Search
from graphmech.graphs.search import frontier_width
from graphmech.graphs.sources import FreshGraphs, FreshSampler
from graphmech.measurements import Findings, Scalars, Subject, Table, mean_of
from graphmech.measurements.accuracy import look_ahead
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.models.loops import top_tokens_by_loops
from graphmech.tasks import Example, Setup, Task
from graphmech.tasks.first_step import before_the_first_step

_FURTHER, _ENOUGH = 4, 0.95
_GRAPHS_FOR_LOOPS = 40
_WIDEST = 5
"""Wider frontiers are counted with those of this width."""


def tables(subject: Subject) -> dict[str, Table]:
    kind, setup, task = subject.settings.graph, subject.setup, subject.task
    if not (isinstance(kind, Search) and subject.walks_edges) or subject.given or setup.files:
        return {}
    trained = _trained_look_aheads(setup)
    furthest_trained = max(filter(None, trained), default=0)
    longest = max(kind.look_ahead, (furthest_trained or kind.look_ahead) + _FURTHER)
    loop_counts = _loop_counts(subject)
    found = dict[str, Table](depth=[], loops=[], thoughts=[], width=_by_width(subject))
    for depth, examples in sorted(_by_look_ahead(subject, kind, longest).items()):
        judged = Subject(setup, subject.model, None, "test", len(examples), given=examples)
        is_trained = depth <= furthest_trained
        is_known = is_trained or None not in trained
        row: Scalars = {
            "look_ahead": depth,
            "trained": int(is_trained) if is_known else None,
            "graphs": len(examples),
            "chance": look_ahead.of_subject(judged).get(f"look_ahead/{depth}/chance"),
            "accuracy": mean_of(map(task.is_right, judged.answered)),
        }
        found["depth"].append(row)
        if loop_counts:
            found["loops"] += _first_steps_by_loops(judged, depth, loop_counts)
        if task.layout.thoughts:
            found["thoughts"] += _first_steps_by_thoughts(judged, depth, longest)
    return found


def _by_width(subject: Subject) -> Table:
    """The test examples, by the most nodes that a search from their goal must hold at once."""
    task, of_width = subject.task, defaultdict(list)
    for reference, answered in zip(subject.examples, subject.answered, strict=True):
        width = frontier_width(reference.graph, *reference.query.nodes)
        of_width[min(width, _WIDEST)].append((reference, answered))
    return [
        {
            "width": width,
            "graphs": len(pairs),
            "chance": mean_of(_chance_of_a_walk(task, reference) for reference, _ in pairs),
            "accuracy": mean_of(task.is_right(answered) for _, answered in pairs),
            "shortest": mean_of(task.grade(answered)[task.strictest] for _, answered in pairs),
        }
        for width, pairs in sorted(of_width.items())
    ]


def _chance_of_a_walk(task: Task, example: Example) -> float:
    """Returns how often a walker that takes listed edges at random comes to the goal."""
    graph, (start, goal) = task.as_plain(example).graph, example.query.nodes

    @cache
    def chance_from(node: int) -> float:
        return 1.0 if node == goal else mean_of(map(chance_from, graph.successors[node])) or 0.0

    return chance_from(start)  # these graphs have no cycle


def _first_steps_by_thoughts(judged: Subject, depth: int, longest: int) -> Table:
    """The share of right first steps at each even count of thoughts, on examples of one look-ahead."""
    task, examples = judged.task, judged.examples[:_GRAPHS_FOR_LOOPS]
    steps = [before_the_first_step(task, example) for example in examples]
    rows: Table = []
    for count in range(2, max(longest + 2, task.layout.thoughts) + 1, 2):
        prompts = [task.layout.with_thoughts(before, count).tokens for before, _ in steps]
        top = judged.top_tokens(prompts)
        right = (top[prompt] in tokens for prompt, (_, tokens) in zip(prompts, steps, strict=True))
        rows.append({"look_ahead": depth, "thoughts": count, "first_step": mean_of(right)})
    return rows


def _trained_look_aheads(setup: Setup) -> list[int | None]:
    """The longest of each training. It is None for one on other graphs, or one that is lost."""
    longest: list[int | None] = []
    for training in setup.trainings:
        if training and isinstance(training.graph, Search) and not training.data.train_file:
            longest.append(training.graph.look_ahead)
        else:
            longest.append(None)
    return longest


def _loop_counts(subject: Subject) -> range:
    """The even ones up to twice those of training, or up to this run's if that has more."""
    own = subject.model.settings.loops
    trained = max((run.model.loops for run in subject.setup.trainings if run), default=own)
    return range(2, max(2 * trained, own) + 1, 2) if trained > 1 else range(0)


def _by_look_ahead(subject: Subject, kind: Search, longest: int) -> dict[int, list[Example]]:
    """Fresh examples of each look-ahead up to `longest`, or up to the longest that fits a prompt."""
    task, source, data = subject.task, subject.setup.source, subject.settings.data
    longest = min(longest, (data.max_nodes - 1) // 2)
    deeper = FreshGraphs(kind.model_copy(update={"look_ahead": longest}))
    sampler = FreshSampler(deeper, data)
    rng = source.rng("depth")
    by_depth = defaultdict(list)
    for _ in range(longest * subject.count // 2):  # most graphs belong to the training split
        graph, queries = task.draw(sampler, rng, data.max_nodes, "test")
        if queries and not source.may_be_trained_on(graph):
            example = task.solved(task.example(graph, rng.choice(queries)), rng)
            by_depth[task.difficulty(example)].append(example)
    return by_depth


def _first_steps_by_loops(judged: Subject, depth: int, loop_counts: range) -> Table:
    """The share of right first steps at each count of loops, on examples of one look-ahead."""
    examples = judged.examples[:_GRAPHS_FOR_LOOPS]
    choices = [choice for example in examples for choice in judged.task.choices(example)]
    rows: Table = []
    for loops, said in top_tokens_by_loops(judged.model, examples, loop_counts).items():
        share = look_ahead.look_ahead(choices, said).get(f"look_ahead/{depth}")
        rows.append({"look_ahead": depth, "loops": loops, "first_step": share})
    return rows


def pictures(found: Findings) -> Iterator[Picture | str]:
    if len(rows := found.table("depth")):
        beyond = rows[rows.trained == 0]
        series = [
            Series("Whole answers", rows.look_ahead, rows.accuracy),
            Series("A guess at the first step", rows.look_ahead, rows.chance, "control"),
            Series("Beyond its training", beyond.look_ahead, beyond.accuracy),
        ]
        caption = f"Accuracy by look-ahead, on at least {rows.graphs.min()} fresh graphs each."
        yield Picture("depth", caption, [Panel("", series, "Look-ahead", "Accuracy")])
    if len(rows := found.table("width")):
        widths = [f"{width}+" if width == _WIDEST else str(width) for width in rows.width]
        ticks = [
            f"{width}\n({graphs:,})" for width, graphs in zip(widths, rows.graphs, strict=True)
        ]
        series = [
            Series("Whole answers", ticks, rows.accuracy),
            Series("A random walk", ticks, rows.chance, "control"),
            Series("Shortest answers", ticks, rows.shortest),
        ]
        caption = (
            "Accuracy on the test graphs by the width of the frontier, which is the most nodes that "
            "a search from the goal holds at once before it meets the start."
        )
        yield Picture("width", caption, [Panel("", series, "Width (graphs)", "Accuracy")])
    for rounds in ("loops", "thoughts"):
        if len(rows := found.table(rounds)):
            yield from _by_rounds(rows, rounds)


def _by_rounds(rows: pandas.DataFrame, rounds: str) -> Iterator[Picture | str]:
    """`rounds` is "loops" or "thoughts"."""
    most_first = sorted(rows.groupby(rounds), key=lambda group: -group[0])
    cells = [
        Series(f"{count} {rounds}", map(str, of_count.look_ahead), of_count.first_step, "cells")
        for count, of_count in most_first
    ]
    caption = (
        f"The share of right first steps by {rounds} and look-ahead, on up to {_GRAPHS_FOR_LOOPS} "
        "graphs each."
    )
    yield Picture(rounds, caption, [Panel("", cells, "Look-ahead")])
    fewest = rows[rows.first_step >= _ENOUGH].groupby("look_ahead")[rounds].min()
    if needs := ", ".join(f"{count} for {depth} edges" for depth, count in fewest.items()):
        yield f"Of even numbers of {rounds}, the fewest that reach {_ENOUGH} are {needs}."
