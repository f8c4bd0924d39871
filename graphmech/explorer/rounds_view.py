"""The data behind the page's Thoughts or Loops tab, which `assets/rounds.js` shows.

A round is one latent thought, or one pass of a looped model. If the model searches backwards from the
goal, breadth first, then each round holds a frontier: the nodes at one distance from the goal. A linear
probe reads which nodes a round holds, and the page sets those beside the true frontier.
"""

from dataclasses import replace
from typing import Any

from graphmech.api.prediction import Prediction
from graphmech.graphs.search import frontiers
from graphmech.measurements.frontier.rounds import Rounds

_MIN_HELD_SCORE = 0.4
"""A round counts as holding a node if the probe gives it at least this score."""


def rounds_view(step: Prediction) -> dict[str, Any] | None:
    """Returns each round's nodes beside the true frontier, or None if the model has no rounds to read."""
    probe = step.frontier_probe()
    if probe is None:
        return None
    example = step.example
    if not example.answer:  # a looped model searches at a node of its answer, so it needs one
        example = replace(example, answer=step.completed.answer[:1])
    rounds = Rounds(step.reasoner)
    [scores_by_round] = probe.scores(rounds.states([example])).clamp(0, 1)

    start, goal = example.query.nodes
    frontier_at = frontiers(example.graph, goal)
    distances = example.graph.distances_to(goal)
    # If the start cannot reach the goal, a search goes on until it runs out of nodes.
    start_distance = distances.get(start, len(frontier_at))

    views = []
    for round_number, scores in enumerate(scores_by_round.tolist(), start=1):
        # The lag is how many rounds pass before the model's search takes its first step.
        distance = round_number - probe.lag
        true_frontier = frontier_at[distance] if 0 < distance < len(frontier_at) else []
        held_nodes = [node for node in example.graph.nodes if scores[node] >= _MIN_HELD_SCORE]
        listed_nodes = sorted({*true_frontier, *held_nodes}, key=lambda node: -scores[node])
        views.append(
            {
                "distance": distance,
                # The probe is fitted only on rounds in which the search has yet to meet the start.
                "isFitted": 0 < distance < start_distance,
                "true": true_frontier,
                "held": held_nodes,
                "scores": [[node, round(scores[node], 2)] for node in listed_nodes],
            }
        )
    return {
        "name": rounds.name,
        "heldFrom": _MIN_HELD_SCORE,
        "meetsStart": start in distances,
        "views": views,
    }
