"""Where a prompt names only the goal, the path starts at the root above that goal."""

from graphmech.graphs.graph import Graph


def roots_above(graph: Graph, goal: int) -> list[int]:
    """Returns the nodes that no edge enters, and from which the goal can be reached.

    For the edges 4→7, 7→2 and 5→6 and the goal 2, that is `[4]`.
    """
    return [node for node in graph.distances_to(goal) if not graph.predecessors.get(node)]
