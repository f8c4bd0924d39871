"""The properties of an example's graph by which wrong answers may differ from right ones.

Every task has those of the whole graph, such as its number of edges. A task whose query names a start
and a goal also has those of the search between them. No property depends on the model's answer.
"""

from collections.abc import Callable
from typing import NamedTuple

import networkx as nx

from graphmech.graphs.graph import Graph
from graphmech.graphs.search import frontier_width
from graphmech.tasks import Example, Task
from graphmech.tasks.path import closer_nodes


class Property(NamedTuple):
    name: str
    """It fits into "where … is 3 or more"."""
    high: str
    """Ends the sentence "It fails most where …", if high values go with errors."""
    low: str
    """The same for low values."""
    value_of: Callable[[Example], int | None]
    """Takes an example with a right answer, and returns None if the property is undefined for it."""
    is_yes_or_no: bool = False


def properties_of(task: Task) -> list[Property]:
    """Returns the properties that apply to a task. Of two that tie, reports name the earlier one."""
    if not task.format.lists_edges:
        return [_difficulty(task)]
    if task.node_names == ("start", "goal"):
        return [*_OF_THE_SEARCH, _difficulty(task), *_OF_THE_GRAPH]
    return [_difficulty(task), *_OF_THE_GRAPH, _EDGES_AT_THE_QUERY]


def _difficulty(task: Task) -> Property:
    unit = task.difficulty_name
    return Property(
        f"the number of {unit}",
        f"the right answer has many {unit}",
        f"the right answer has few {unit}",
        task.difficulty,
    )


def _look_ahead(example: Example) -> int | None:
    start, goal = example.query.nodes
    return example.graph.distances_to(goal).get(start)


def _has_second_route(example: Example) -> bool:
    """Tells whether the goal can still be reached without some edge of a shortest path."""
    graph = example.graph
    start, goal = example.query.nodes
    distances = graph.distances_to(goal)
    node = start
    while distances.get(node):
        next_node = closer_nodes(graph, distances, node)[0]
        if start in graph.without(graph.index[node, next_node]).compute_distances_to(goal):
            return True
        node = next_node
    return False


def _has_cycle(graph: Graph) -> bool:
    if graph.directed:
        return not nx.is_directed_acyclic_graph(nx.DiGraph(graph.edges))
    return bool(nx.cycle_basis(nx.Graph(graph.edges)))


def _edges_at_the_query(example: Example) -> int:
    return sum(not set(edge).isdisjoint(example.query.nodes) for edge in example.graph.edges)


_OF_THE_SEARCH = (
    Property(
        "whether a path exists",
        "a path exists",
        "no path exists",
        lambda example: _look_ahead(example) is not None,
        is_yes_or_no=True,
    ),
    Property(
        "the look-ahead",
        "the goal is many edges from the start",
        "the goal is few edges from the start",
        _look_ahead,
    ),
    Property(
        "the frontier's width",
        "a search from the goal has a wide frontier",
        "a search from the goal has a narrow frontier",
        lambda example: frontier_width(example.graph, *example.query.nodes),
    ),
    Property(
        "the number of ways out of the start",
        "many edges leave the start",
        "few edges leave the start",
        lambda example: len(example.graph.successors.get(example.query.nodes[0], ())),
    ),
    Property(
        "the number of ways into the goal",
        "many edges enter the goal",
        "few edges enter the goal",
        lambda example: len(example.graph.predecessors.get(example.query.nodes[1], ())),
    ),
    Property(
        "the number of nodes that reach the goal",
        "many nodes reach the goal",
        "few nodes reach the goal",
        lambda example: len(example.graph.distances_to(example.query.nodes[1])) - 1,
    ),
    Property(
        "whether there is a second route",
        "a second route leads to the goal",
        "no second route leads to the goal",
        _has_second_route,
        is_yes_or_no=True,
    ),
)
_OF_THE_GRAPH = (
    Property(
        "the number of edges",
        "the graph has many edges",
        "the graph has few edges",
        lambda example: len(example.graph.edges),
    ),
    Property(
        "the number of nodes",
        "the graph has many nodes",
        "the graph has few nodes",
        lambda example: len(example.graph.nodes),
    ),
    Property(
        "the largest number of ways out of a node",
        "many edges leave one node",
        "few edges leave each node",
        lambda example: max(map(len, example.graph.successors.values()), default=0),
    ),
    Property(
        "whether there is a cycle",
        "the graph has a cycle",
        "the graph has no cycle",
        lambda example: _has_cycle(example.graph),
        is_yes_or_no=True,
    ),
)
_EDGES_AT_THE_QUERY = Property(
    "the number of edges at the query's nodes",
    "the query's nodes have many edges",
    "the query's nodes have few edges",
    _edges_at_the_query,
)
