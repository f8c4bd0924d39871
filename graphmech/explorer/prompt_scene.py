"""The prompt in pictures: its tokens as columns, and the graph that it lists."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, compress

import networkx as nx

from graphmech.explorer.scene import Label, Scene, Shape, arrow, box, text_width
from graphmech.graphs.graph import Edge, Graph
from graphmech.report.style import BLUE, GREY, INK, ORANGE, RED
from graphmech.tasks import Evidence, Example, Task

Places = Sequence[int]
Widths = list[tuple[int | None, float]]
LEFT = 52
"""Room for the names of the rows."""
_MAX_LABEL = 16
_SIZE = 300


def shorten(label: str) -> str:
    return label if len(label) <= _MAX_LABEL else label[: _MAX_LABEL - 1] + "…"


def token_labels(task: Task, example: Example) -> list[str]:
    """Returns a short text for each token. Thoughts all have one token, and so are numbered: T1, T2."""
    roles = task.layout.roles(example)
    return [
        f"T{role.place}" if role.kind == "thought" else shorten(task.vocab.words[token])
        for token, role in zip(example.tokens, roles, strict=True)
    ]


def edge_name(task: Task, graph: Graph, edge: Edge) -> str:
    return graph.arrow.join(shorten(task.node_text(node)) for node in edge)


class Columns:
    """One for each shown position. None stands for some that are left out."""

    def __init__(
        self, task: Task, example: Example, marked: Places, widths: Widths, wrong: Edge | None
    ) -> None:
        """`marked` are the evidence's edges. `wrong` is the one that the first wrong step walks."""
        self.wrong = example.graph.index.get(wrong) if wrong else None
        self.wrong_text = wrong and edge_name(task, example.graph, wrong)
        self.positions, self.widths = [at for at, _ in widths], [width for _, width in widths]
        self.edges = [token.edge for token in task.layout.tokens(example)]
        self.marked = marked
        words = token_labels(task, example)
        self.texts = ["…" if at is None else words[at] for at in self.positions]
        *lefts, self.right = accumulate(self.widths, initial=float(LEFT))
        self.centres = [left + width / 2 for left, width in zip(lefts, self.widths, strict=True)]
        needed = list(map(text_width, self.texts))
        self._turned = [text > column for text, column in zip(needed, self.widths, strict=True)]
        self.label_height = 8 + max([8, *compress(needed, self._turned)])

    def x(self, position: int) -> float:
        return self.centres[self.positions.index(position)]

    def draw(self, scene: Scene, base: float, below: Mapping[int, str] | None = None) -> None:
        """Their labels hang from `base`."""
        if self.wrong_text:
            said = f"Wrong step: {self.wrong_text}" + ", which is not listed" * (self.wrong is None)
            scene.add("slip", Label((self.right, scene.height - 9), said, 12, RED, True, "end"))
        columns = zip(self.positions, self.texts, self.centres, self.widths, strict=True)
        for (at, text, x, width), turned in zip(columns, self._turned, strict=True):
            edge = None if at is None else self.edges[at]
            marked = edge in self.marked
            band = box((x, scene.height / 2), width, scene.height)
            is_wrong = edge is not None and edge == self.wrong
            fill, opacity = (RED, 0.15) if is_wrong else (ORANGE, 0.1 * marked)
            scene.add(
                "column" + " astray" * is_wrong,
                Shape(band, fill, opacity=opacity),
                edge=edge,
                position=at,
            )
            colour = "#b84f00" if marked else INK
            label = Label((x, base + 8 * (not turned)), text, 12, colour, marked)
            scene.add("token", label._replace(anchor="end", turned=True) if turned else label)
            if at is not None and below and at in below:
                scene.add("edit", Label((x, base + self.label_height + 10), below[at], bold=True))


def graph_scene(
    task: Task,
    example: Example,
    evidence: Evidence | None,
    overlay: Sequence[Edge],
    named: str,
    wrong: Edge | None = None,
) -> Scene:
    """`overlay` is dashed above the listed edges, and the key calls it `named`."""
    graph, marked = example.graph, evidence.edges if evidence else ()
    overlay = [(u, v) for u, v in dict.fromkeys(filter(None, [*overlay, wrong])) if u != v]
    drawn = nx.Graph([*graph.edges, *overlay])
    drawn.add_nodes_from(example.query.nodes)
    # Evenly on a circle, so that none hides another, and with many neighbours side by side.
    circle = nx.circular_layout(list(nx.dfs_preorder_nodes(drawn)))
    texts = {node: shorten(task.node_text(node)) for node in circle}
    inside = all(len(text) <= 4 for text in texts.values())
    spread, radius = 128 if inside else 104, 9 if len(circle) > 16 or not inside else 15
    at = {node: (_SIZE / 2 + spread * x, _SIZE / 2 - spread * y) for node, (x, y) in circle.items()}
    scene, gaps, tip = Scene(_SIZE, _SIZE + 40), (radius, radius + 1), 9 * graph.directed
    # Every edge bends a little, so that twins stay apart and no two cross at a midpoint.
    for place, (u, v) in sorted(enumerate(graph.edges), key=lambda item: item[0] in marked):
        look = Shape([], "none", *((ORANGE, 2.4) if place in marked else ("#b9c0c8", 1)))
        parts = arrow(at[u], at[v], 0.07, gaps, tip, look)
        scene.add("edge" + " evidence" * (place in marked), *parts, edge=place)
    for u, v in overlay:
        look = Shape([], "none", *((RED, 2.4) if (u, v) == wrong else (INK, 1.4)), dashed=True)
        classes = "step" + " unlisted" * ((u, v) not in graph.index) + " slip" * ((u, v) == wrong)
        scene.add(classes, *arrow(at[u], at[v], 0.28, gaps, tip, look))
    for node, (x, y) in at.items():
        colours = ("#d5e5f6", BLUE, 2) if node in example.query.nodes else ("#fff", GREY, 1)
        label = Label((x, y if inside else y + (17 if y > _SIZE / 2 else -17)), texts[node], 11)
        disc = Shape(box((x, y), 2 * radius, 2 * radius, radius), *colours)
        scene.add("vertex", disc, label, vertex=node)
    truth = [("Ground truth", ORANGE, False)] * bool(marked)
    scene.add_key((4, _SIZE + 10), truth + [(named, INK, True)] * bool(overlay))
    asked = [("In the query", BLUE, False)] * bool(example.query.nodes)
    scene.add_key((4, _SIZE + 28), asked + [("First wrong step", RED, True)] * bool(wrong))
    return scene
