"""What a setting's examples are like, and how far one gets without reading their edges."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from statistics import mean

from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import fingerprint
from graphmech.tasks.example import Example
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens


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
    """For each of the task's surface cues, the accuracy of answering from it alone."""

    def __str__(self) -> str:
        fewest, usual, most = self.tokens
        levels = ", ".join(f"{level}: {share:.1%}" for level, share in self.difficulty.items())
        rows = {
            "examples": f"{self.examples:,}, on {self.subgraphs:,} distinct subgraphs",
            "tokens": f"{fewest} to {most}, mean {usual:.1f}",
            self.difficulty_name: levels,
            "forced steps": "undefined"
            if self.forced_steps is None
            else f"{self.forced_steps:.1%}",
            "world solver": f"{self.world_solver:.3f} (knows the world and the query, not the edges)",
            "node solver": f"{self.node_solver:.3f} (also sees which nodes occur)",
        }
        if self.cues:
            rows["surface cues"] = ", ".join(
                f"{name} {share:.3f}" for name, share in self.cues.items()
            )
        return "\n".join(["Audit", *(f"  {name:<13} {text}" for name, text in rows.items())])


def audit(task: Task, examples: Sequence[Example]) -> Audit:
    rng, labels = random.Random("audit"), range(task.graphs.size)
    lengths = [len(example.tokens) for example in examples]
    levels = Counter(map(task.difficulty, examples))
    steps = [step for example in examples for step in task.evidence(example) if step]

    def solver_accuracy(sees_nodes: bool) -> float:
        right = 0
        for example in examples:
            nodes = task.as_plain(example).graph.nodes
            if task.has_world:
                believed = task.world.graph.induced(nodes) if sees_nodes else task.world.graph
            else:  # with no world, any edge is as likely as any other
                known = (
                    nodes if sees_nodes else {*example.query.nodes, *rng.sample(labels, len(nodes))}
                )
                believed = Graph(tuple(permutations(sorted(known), 2)))
            guess = replace(example, answer=task.guess(believed, example.query, rng))
            right += task.is_right(guess)
        return right / len(examples)

    return Audit(
        examples=len(examples),
        subgraphs=len({fingerprint(example.graph) for example in examples}),
        tokens=(min(lengths), mean(lengths), max(lengths)),
        difficulty_name=task.difficulty_name,
        difficulty={level: levels[level] / len(examples) for level in sorted(levels)},
        forced_steps=mean(step.kind == "forced" for step in steps) if steps else None,
        world_solver=solver_accuracy(sees_nodes=False),
        node_solver=solver_accuracy(sees_nodes=True),
        cues=_cue_accuracies(task, examples),
    )


def _cue_accuracies(task: Task, examples: Sequence[Example]) -> dict[str, float]:
    """Half of the examples give the commonest answer for each value of a cue, and the rest score it."""
    half, seen = len(examples) // 2, defaultdict[tuple[str, Hashable], Counter[Tokens]](Counter)
    for example in examples[:half]:
        for cue in task.cues(example).items():
            seen[cue][example.answer] += 1
    right = defaultdict(list)
    for example in examples[half:] if half else ():
        for cue in task.cues(example).items():
            [(guess, _)] = seen[cue].most_common(1) or [(examples[0].answer, 0)]
            right[cue[0]].append(task.is_right(replace(example, answer=guess)))
    return {name: sum(found) / len(found) for name, found in right.items()}
