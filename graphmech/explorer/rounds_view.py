"""What each of a model's thoughts or loops holds at one step, as plain data for the explorer."""

from dataclasses import replace
from typing import Any

from graphmech.api.prediction import Prediction
from graphmech.graphs.search import frontiers
from graphmech.measurements.frontier.rounds import Rounds

HELD_FROM = 0.4
"""A node counts as held from this score of the probe."""


def rounds_view(step: Prediction) -> dict[str, Any] | None:
    """Returns each round's nodes beside the true frontier, or None if the model has no rounds to read."""
    probe = step.frontier_probe()
    if probe is None:
        return None
    rounds, example = Rounds(step.reasoner), step.example
    if not example.answer:  # a looped model searches at a node of its answer
        example = replace(example, answer=step.completed.answer[:1])
    [scores] = probe.scores(rounds.states([example])).clamp(0, 1)
    start, goal = example.query.nodes
    by_distance = frontiers(example.graph, goal)
    to_the_start = example.graph.distances_to(goal).get(start, len(by_distance))
    views = []
    for number, of_round in enumerate(scores.tolist(), start=1):
        distance = number - probe.lag
        true = by_distance[distance] if 0 < distance < len(by_distance) else []
        held = [node for node in example.graph.nodes if of_round[node] >= HELD_FROM]
        shown = sorted({*true, *held}, key=lambda node: -of_round[node])
        views.append(
            {
                "distance": distance,
                "isFitted": 0 < distance < to_the_start,
                "true": true,
                "held": held,
                "scores": [[node, round(of_round[node], 2)] for node in shown],
            }
        )
    return {"name": rounds.name, "heldFrom": HELD_FROM, "views": views}
