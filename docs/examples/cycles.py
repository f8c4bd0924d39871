from graphmech import Graph, GraphKind


class Cycles(GraphKind):
    """One cycle through all the nodes, or two of half that length."""

    def draw(self, nodes, rng):
        half = len(nodes) // 2
        rings = rng.choice([[nodes[: 2 * half]], [nodes[:half], nodes[half : 2 * half]]])
        edges = tuple((ring[n - 1], ring[n]) for ring in rings for n in range(len(ring)))
        return Graph(edges, directed=True, asked=((nodes[0], nodes[half]),))
