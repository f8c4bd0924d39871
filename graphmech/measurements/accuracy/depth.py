"""For `graph=search`: accuracy by look-ahead beyond what was trained, and by the number of loops."""

from collections import defaultdict
from collections.abc import Iterator
from copy import copy

from graphmech.config.graph import Search
from graphmech.graphs.sources import FreshGraphs, FreshSampler
from graphmech.measurements import Findings, Scalars, Subject, Table, mean_of
from graphmech.measurements.accuracy import look_ahead
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.tasks import Example

_FURTHER, _ENOUGH = 4, 0.95


def tables(subject: Subject) -> dict[str, Table]:
    kind, setup, task = subject.settings.graph, subject.setup, subject.task
    if not (isinstance(kind, Search) and subject.walks_edges) or subject.given or setup.files:
        return {}
    size, rng = subject.settings.data.max_nodes, setup.source.rng("depth")
    longest = min(kind.look_ahead + _FURTHER, (size - 1) // 2)
    deeper = FreshGraphs(kind.model_copy(update={"look_ahead": longest}))
    sampler, by_depth = FreshSampler(deeper, subject.settings.data), defaultdict(list)
    for _ in range(longest * subject.count // 2):  # most graphs belong to the training split
        graph, queries = task.draw(sampler, rng, size, "test")
        if queries and not setup.source.may_be_trained_on(graph):
            example = task.solved(task.example(graph, rng.choice(queries)), rng)
            by_depth[task.difficulty(example)].append(example)

    def on(examples: list[Example], loops: int) -> Subject:
        model = copy(subject.model)
        model.settings = model.settings.model_copy(update={"loops": loops})
        return Subject(setup, model, None, "test", len(examples), given=examples)

    own, found = subject.model.settings.loops, dict[str, Table](depth=[], loops=[])
    for depth, examples in sorted(by_depth.items()):
        judged = on(examples, own)
        row: Scalars = {
            "look_ahead": depth,
            "trained": int(depth <= kind.look_ahead),
            "graphs": len(examples),
        }
        row["chance"] = look_ahead.of_subject(judged).get(f"look_ahead/{depth}/chance")
        found["depth"].append(row | {"accuracy": mean_of(map(task.is_right, judged.answered))})
        for loops in range(2, 2 * own + 1, 2) if own > 1 else ():
            first = look_ahead.of_subject(on(examples[:40], loops)).get(f"look_ahead/{depth}")
            found["loops"].append({"look_ahead": depth, "loops": loops, "first_step": first})
    return found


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
    if len(rows := found.table("loops")):
        by_loops = sorted(rows.groupby("loops"), key=lambda group: -group[0])
        cells = [
            Series(f"{n} loops", map(str, r.look_ahead), r.first_step, "cells") for n, r in by_loops
        ]
        caption = "The share of right first steps by loops and look-ahead, on up to 40 graphs each."
        yield Picture("loops", caption, [Panel("", cells, "Look-ahead")])
        fewest = rows[rows.first_step >= _ENOUGH].groupby("look_ahead").loops.min()
        if needs := ", ".join(f"{loops} for {depth} edges" for depth, loops in fewest.items()):
            yield f"Of even numbers of loops, the fewest that reach {_ENOUGH} are {needs}."
