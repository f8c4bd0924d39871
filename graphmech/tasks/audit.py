"""What a setting's examples are like, and how far one gets without reading their edges."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations
from statistics import mean

from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import Split, fingerprint
from graphmech.tasks.altered import relabelled, reordered
from graphmech.tasks.example import Example
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens

AUDITED, FITTED = 1000, 2000
_WORTH_LOCATING = 0.05
PROBE, CONTROL = "probe", "shuffled and relabelled"
ALTERATIONS = {
    CONTROL: (True, True),
    "with the edges shuffled": (True, False),
    "with the nodes relabelled": (False, True),
}
"""The probe's controls. A cue lies in what takes its accuracy away."""


@dataclass(frozen=True)
class Audit:
    examples: int
    subgraphs: int
    tokens: tuple[int, float, int]
    """Fewest, mean and most."""
    difficulty_name: str
    difficulty: dict[int, float]
    forced_steps: float | None
    world_solver: float
    """The accuracy of a solver that knows the world and the query, but not the edge list."""
    node_solver: float
    """The same, if it also sees which nodes occur."""
    cues: dict[str, float]
    """The accuracy from surface facts alone: of the probe, of its controls, and of the task's own cues."""

    def __str__(self) -> str:
        fewest, usual, most = self.tokens
        levels = ", ".join(f"{level}: {share:.1%}" for level, share in self.difficulty.items())
        forced = "undefined" if self.forced_steps is None else f"{self.forced_steps:.1%}"
        rows = {
            "examples": f"{self.examples:,}, on {self.subgraphs:,} distinct subgraphs",
            "tokens": f"{fewest} to {most}, mean {usual:.1f}",
            self.difficulty_name: levels,
            "forced steps": forced,
            "world solver": f"{self.world_solver:.3f} (knows the world and the query, not the edges)",
            "node solver": f"{self.node_solver:.3f} (also sees which nodes occur)",
        }
        if self.cues:
            shares = (f"{name} {share:.3f}" for name, share in self.cues.items())
            rows["surface cues"] = ", ".join(shares)
        return "\n".join(["Audit", *(f"  {name:<13} {text}" for name, text in rows.items())])


def audit(source: ExampleSource, split: Split) -> Audit:
    """On as many of the split's examples as a fair figure needs."""
    task, examples = source.task, source.examples(split, AUDITED)
    lengths = [len(example.tokens) for example in examples]
    levels = Counter(map(task.difficulty, examples))
    steps = [step for example in examples for step in task.evidence(example) if step]

    return Audit(
        examples=len(examples),
        subgraphs=len({fingerprint(example.graph) for example in examples}),
        tokens=(min(lengths), mean(lengths), max(lengths)),
        difficulty_name=task.difficulty_name,
        difficulty={level: levels[level] / len(examples) for level in sorted(levels)},
        forced_steps=mean(step.kind == "forced" for step in steps) if steps else None,
        world_solver=solver_accuracy(task, examples, sees_nodes=False),
        node_solver=solver_accuracy(task, examples, sees_nodes=True),
        cues=cue_accuracies(source, examples, ALTERATIONS),
    )


def solver_accuracy(task: Task, examples: Sequence[Example], sees_nodes: bool) -> float:
    """Of a solver that is not shown the edge list. With no world, any edge is as likely as any other."""
    rng, right = random.Random("audit"), 0
    for example in examples:
        nodes = task.as_plain(example).graph.nodes
        if task.has_world:
            believed = task.world.graph.induced(nodes) if sees_nodes else task.world.graph
        else:
            guessed = {*example.query.nodes, *rng.sample(range(task.graphs.size), len(nodes))}
            believed = Graph(tuple(permutations(sorted(nodes if sees_nodes else guessed), 2)))
        right += task.is_right(replace(example, answer=task.guess(believed, example.query, rng)))
    return right / len(examples)


def cue_accuracies(
    source: ExampleSource, judged: Sequence[Example], controls: Iterable[str], most: int = FITTED
) -> dict[str, float]:
    """Each cue is fitted on `most` other graphs of the same supply than those that judge it."""
    from graphmech.tasks.probe import surface_accuracy  # scipy takes a second to load

    task, marks = source.task, {example.mark for example in judged}
    if not task.format.lists_edges:
        return {}
    splits: list[Split] = ["train"] * ("train" in source.pools or not source.pools)
    supply = (one for split in (*splits, "val", "test") for one in source.examples(split, most))
    fitted = list(islice((example for example in supply if example.mark not in marks), most))

    def altered(examples: Sequence[Example], shuffle: bool, relabel: bool) -> Sequence[Example]:
        rng = random.Random("audit")
        if shuffle:
            examples = [reordered(task, example, "shuffled", rng) for example in examples]
        return [relabelled(task, example, rng) if relabel else example for example in examples]

    found = {PROBE: surface_accuracy(task, fitted, judged)}
    for name in controls:
        if name != CONTROL and found[PROBE] - found[CONTROL] < _WORTH_LOCATING:
            break
        both = (altered(examples, *ALTERATIONS[name]) for examples in (fitted, judged))
        found[name] = surface_accuracy(task, *both)
    return found | _by_lookup(task, fitted, judged)


def _by_lookup(
    task: Task, fitted: Sequence[Example], judged: Sequence[Example]
) -> dict[str, float]:
    """For each of the task's own cues, of the answer that is commonest for its value."""
    seen = defaultdict[tuple[str, Hashable], Counter[Tokens]](Counter)
    for example in fitted:
        for cue in task.cues(example).items():
            seen[cue][example.answer] += 1
    right = defaultdict(list)
    for example in judged:
        for cue in task.cues(example).items():
            [(guess, _)] = seen[cue].most_common(1) or [(judged[0].answer, 0)]
            right[cue[0]].append(task.is_right(replace(example, answer=guess)))
    return {name: sum(found) / len(found) for name, found in right.items()}
