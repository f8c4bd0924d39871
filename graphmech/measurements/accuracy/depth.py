"""For `graph=search`: accuracy by look-ahead beyond what was trained, and by the number of loops."""

from collections import defaultdict
from collections.abc import Iterator

from graphmech.config.graph import Search
from graphmech.graphs.sources import FreshGraphs, FreshSampler
from graphmech.measurements import Findings, Scalars, Subject, Table, mean_of
from graphmech.measurements.accuracy import look_ahead
from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.models.loops import top_tokens_by_loops
from graphmech.tasks import Example, Setup

_FURTHER, _ENOUGH = 4, 0.95
_GRAPHS_FOR_LOOPS = 40


def tables(subject: Subject) -> dict[str, Table]:
    kind, setup, task = subject.settings.graph, subject.setup, subject.task
    if not (isinstance(kind, Search) and subject.walks_edges) or subject.given or setup.files:
        return {}
    trained = _trained_look_aheads(setup)
    furthest_trained = max(filter(None, trained), default=0)
    longest = max(kind.look_ahead, (furthest_trained or kind.look_ahead) + _FURTHER)
    loop_counts = _loop_counts(subject)
    found = dict[str, Table](depth=[], loops=[])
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
    return found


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
