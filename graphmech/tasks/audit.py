"""The audit of a dataset: what its examples are like, and how far one gets without searching the graph.

There are two kinds of baseline, and a model's accuracy means little unless it beats both.

- The *solvers* search, but are not shown the prompt's edges. They guess those from the world, which is
  the large graph that examples are sampled from.
- A *cue* is a surface feature that gives the answer away, such as the place of an edge in the list. The
  probe (`probe.py`) looks for cues in general, and a task may name its own suspects in `Task.cues`.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, permutations
from statistics import mean
from typing import NamedTuple

from graphmech.graphs.graph import Graph
from graphmech.graphs.subgraphs import Split, fingerprint
from graphmech.tasks.altered import relabelled, reordered
from graphmech.tasks.example import Example
from graphmech.tasks.source import ExampleSource
from graphmech.tasks.task import Task
from graphmech.tasks.vocab import Tokens

MAX_AUDITED_EXAMPLES = 1000
"""How many examples the audit describes, and tests its baselines on."""
MAX_FITTED_EXAMPLES = 2000
"""How many other examples the probe and the task's cues are fitted on."""
_MIN_GAIN_OVER_CONTROL = 0.05
"""By how much the probe must beat its main control to have found a cue that is worth locating."""


class Alteration(NamedTuple):
    """A change to the examples that destroys one kind of cue, or both."""

    shuffle_edges: bool
    relabel_nodes: bool


PROBE = "probe"
CONTROL = "shuffled and relabelled"
ALTERATIONS = {
    CONTROL: Alteration(shuffle_edges=True, relabel_nodes=True),
    "with the edges shuffled": Alteration(shuffle_edges=True, relabel_nodes=False),
    "with the nodes relabelled": Alteration(shuffle_edges=False, relabel_nodes=True),
}
"""The probe's controls, with the main one first. The change that lowers its accuracy locates the cue."""


@dataclass(frozen=True)
class Audit:
    examples: int
    subgraphs: int
    """How many distinct graphs those examples have."""
    tokens: tuple[int, float, int]
    """The minimum, mean and maximum length of an example."""
    difficulty_name: str
    difficulty: dict[int, float]
    """The share of the examples at each level of difficulty."""
    forced_steps: float | None
    """The share of the steps at which only one edge can be taken."""
    world_solver: float
    """The accuracy of a solver that knows the world and the query, but not the edge list."""
    node_solver: float
    """The accuracy of that solver if it also sees which nodes occur."""
    cues: dict[str, float]
    """The accuracy of the probe, of its controls, and of each of the task's own cues."""

    def __str__(self) -> str:
        min_tokens, mean_tokens, max_tokens = self.tokens
        levels = ", ".join(f"{level}: {share:.1%}" for level, share in self.difficulty.items())
        forced = "undefined" if self.forced_steps is None else f"{self.forced_steps:.1%}"
        rows = {
            "examples": f"{self.examples:,}, on {self.subgraphs:,} distinct subgraphs",
            "tokens": f"{min_tokens} to {max_tokens}, mean {mean_tokens:.1f}",
            self.difficulty_name: levels,
            "forced steps": forced,
            "world solver": f"{self.world_solver:.3f} (knows the world and the query, not the edges)",
            "node solver": f"{self.node_solver:.3f} (also sees which nodes occur)",
        }
        if self.cues:
            accuracies = [f"{name} {accuracy:.3f}" for name, accuracy in self.cues.items()]
            rows["surface cues"] = ", ".join(accuracies)
        lines = [f"  {name:<13} {text}" for name, text in rows.items()]
        return "\n".join(["Audit", *lines])


def audit(source: ExampleSource, split: Split) -> Audit:
    """Returns the statistics and baseline accuracies of a split's first `MAX_AUDITED_EXAMPLES`."""
    task = source.task
    examples = source.examples(split, MAX_AUDITED_EXAMPLES)
    lengths = [len(example.tokens) for example in examples]
    levels = Counter(task.difficulty(example) for example in examples)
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
    """Returns the accuracy of a solver that is not shown the edge list, but perhaps the nodes in it."""
    rng = random.Random("audit")
    right = 0
    for example in examples:
        believed = _believed_graph(task, example, sees_nodes, rng)
        guess = task.guess(believed, example.query, rng)
        if task.is_right(replace(example, answer=guess)):
            right += 1
    return right / len(examples)


def _believed_graph(task: Task, example: Example, sees_nodes: bool, rng: random.Random) -> Graph:
    """Returns the graph that a solver assumes in place of the example's."""
    nodes = task.as_plain(example).graph.nodes
    if task.has_world:
        return task.world.graph.induced(nodes) if sees_nodes else task.world.graph
    # With no world, any edge is as likely as any other, so the solver assumes a complete graph.
    guessed_nodes = {*example.query.nodes, *rng.sample(range(task.graphs.size), len(nodes))}
    believed_nodes = sorted(nodes if sees_nodes else guessed_nodes)
    return Graph(tuple(permutations(believed_nodes, 2)))


def cue_accuracies(
    source: ExampleSource,
    test_examples: Sequence[Example],
    controls: Iterable[str],
    max_fitted: int = MAX_FITTED_EXAMPLES,
) -> dict[str, float]:
    """Returns the test accuracy of the probe, of its `controls`, and of each of the task's own cues.

    Each is fitted on up to `max_fitted` examples from `source`, none of which has a test example's
    graph. `controls` are keys of `ALTERATIONS`, and must start with `CONTROL` if there are any: the
    others run only if the probe beats that one.
    """
    from graphmech.tasks.probe import probe_accuracy  # scipy takes a second to load

    task = source.task
    if not task.format.lists_edges:
        return {}
    train_examples = list(islice(_other_examples(source, test_examples, max_fitted), max_fitted))

    accuracies = {PROBE: probe_accuracy(task, train_examples, test_examples)}
    for name in controls:
        if name != CONTROL and accuracies[PROBE] - accuracies[CONTROL] < _MIN_GAIN_OVER_CONTROL:
            break
        altered_train = _altered(task, train_examples, ALTERATIONS[name])
        altered_test = _altered(task, test_examples, ALTERATIONS[name])
        accuracies[name] = probe_accuracy(task, altered_train, altered_test)
    return accuracies | _lookup_accuracies(task, train_examples, test_examples)


def _other_examples(
    source: ExampleSource, excluded: Sequence[Example], per_split: int
) -> Iterator[Example]:
    """Yields examples of each split in turn, except those that share a graph with an excluded one."""
    excluded_hashes = {example.split_hash for example in excluded}
    splits: list[Split] = ["train", "val", "test"]
    # A split has a pool if its examples are a fixed dataset, such as a file's, and are not sampled.
    only_training_is_sampled = bool(source.pools) and "train" not in source.pools
    if only_training_is_sampled:
        # Sampled graphs need not have the same cues as those of the test file.
        splits.remove("train")
    for split in splits:
        for example in source.examples(split, per_split):
            if example.split_hash not in excluded_hashes:
                yield example


def _altered(task: Task, examples: Sequence[Example], alteration: Alteration) -> Sequence[Example]:
    rng = random.Random("audit")
    if alteration.shuffle_edges:
        examples = [reordered(task, example, "shuffled", rng) for example in examples]
    if alteration.relabel_nodes:
        examples = [relabelled(task, example, rng) for example in examples]
    return examples


def _lookup_accuracies(
    task: Task, train_examples: Sequence[Example], test_examples: Sequence[Example]
) -> dict[str, float]:
    """Returns, for each of the task's own cues, the test accuracy of a lookup table.

    The table maps each value of the cue to the answer that training examples most often have with it.
    """
    answer_counts: dict[tuple[str, Hashable], Counter[Tokens]] = defaultdict(Counter)
    for example in train_examples:
        for name, value in task.cues(example).items():
            answer_counts[name, value][example.answer] += 1

    outcomes: dict[str, list[bool]] = defaultdict(list)
    for example in test_examples:
        for name, value in task.cues(example).items():
            if counts := answer_counts[name, value]:
                [(guess, _)] = counts.most_common(1)
            else:
                guess = test_examples[0].answer  # one arbitrary guess for all unknown values
            outcomes[name].append(task.is_right(replace(example, answer=guess)))
    return {name: sum(is_right) / len(is_right) for name, is_right in outcomes.items()}
