"""A trace, with tokens across and layers up, and its summary by role."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from graphmech.api.summary import ROLES
from graphmech.api.trace import Trace
from graphmech.explorer.prompt_scene import LEFT, Columns, Widths, shorten
from graphmech.explorer.scene import Label, Point, Scene, Shape, Steps, box, polyline
from graphmech.measurements.blocks import layer_names
from graphmech.report.style import BLUE, GREY, INK, ORANGE, RED
from graphmech.tasks.mistakes import explain_slip
from graphmech.tracing import Kind
from graphmech.tracing.pruning import Wire

_ROW, _SLOT, _PER_STACK, _OUTPUT_WIDTH = 62, 8, 7, 76


def trace_scene(trace: Trace, sizes: Mapping[int, float], wires: Sequence[Wire]) -> Scene:
    """`sizes` holds the nodes to draw, each with its influence."""
    nodes = {node: trace.graph.nodes[node] for node in sizes}
    top = trace.attribution.frozen.layers + 1
    cells, stacks = defaultdict(list), [1] * len(trace.tokens)
    for node in sorted(sizes, key=lambda node: -sizes[node]):
        cells[nodes[node].position, nodes[node].layer + 1].append(node)
    for (position, row), cell in cells.items():
        stacks[position] = max(stacks[position], math.ceil(len(cell) / _PER_STACK) * (row < top))
    narrow = (10 if token.role.kind == "separator" else 14 for token in trace.layout)
    least = [20 if len(stacks) < 50 else width for width in narrow]
    slip = explain_slip(trace.task, trace.completed)
    wrong, marked = slip.edge if slip else None, trace.evidence.edges if trace.evidence else ()
    widths: Widths = [(at, max(least[at], _SLOT * count + 2.0)) for at, count in enumerate(stacks)]
    columns = Columns(trace.task, trace.example, marked, widths, wrong)
    places = dict[int, Point]()

    def y(row: int) -> float:
        return (top - row + 0.5) * _ROW

    for (position, row), cell in cells.items():
        across = math.ceil(len(cell) / _PER_STACK)
        last = max(columns.x(position), LEFT + (len(cell) - 0.5) * _OUTPUT_WIDTH)
        for rank, node in enumerate(cell):
            level, aside = divmod(rank, across)  # the strongest sit on the row's line
            x = columns.x(position) + (aside - (across - 1) / 2) * _SLOT
            stacked = x, y(row) + math.ceil(level / 2) * _SLOT * (-1) ** level
            places[node] = (last - rank * _OUTPUT_WIDTH, y(row)) if row == top else stacked
    width = max([columns.right, *(x for x, _ in places.values())]) + _OUTPUT_WIDTH / 2
    scene = Scene(width, y(0) + 20 + columns.label_height + 16 * bool(columns.wrong_text))
    columns.draw(scene, y(0) + 14)
    for row, name in enumerate([*layer_names(top - 1), "Output"]):
        rule = Shape(polyline((LEFT, y(row)), (width, y(row))), stroke="#eceef1")
        scene.add("row", rule, Label((LEFT - 6, y(row)), name, anchor="end"))
    strongest, most = max((wire.score for wire in wires), default=1), max([1e-12, *sizes.values()])
    for number, (source, target, weight, score) in reversed(list(enumerate(wires))):
        strength, line = math.sqrt(score / strongest), polyline(places[source], places[target])
        look = BLUE if weight > 0 else RED, 0.4 + 2.6 * strength, 0.08 + 0.75 * strength
        edge = columns.edges[nodes[source].position]
        scene.add("link", Shape(line, "none", *look), link=number, edge=edge)
    for node, (kind, _, position, feature, activation) in nodes.items():
        (x, at) = places[node]
        r = 2.2 + 3 * math.sqrt(activation if kind == Kind.LOGIT else sizes[node] / most)
        disc = box((x, at), 2 * r, 2 * r, r * (kind == Kind.FEATURE))
        shape = Shape(disc, BLUE if kind == Kind.FEATURE else INK, "#fff", 0.6)
        if kind == Kind.ERROR:
            corners = (x - r, at), (x, at - r), (x + r, at), (x, at + r), (x - r, at)
            shape = shape._replace(steps=polyline(*corners), fill=GREY)
        scene.add(f"node {kind.name.lower()}", shape, node=node, edge=columns.edges[position])
        if kind == Kind.LOGIT:
            said = f"{shorten(trace.task.vocab.words[feature])} ({activation:.2f})"
            scene.add("logit-label", Label((x, at - 14), said, 11, bold=True))
    return scene


def pruned_scene(trace: Trace) -> Scene:
    """One dot stands for all that is kept at a layer and position, since there may be thousands."""
    nodes, pruned = trace.graph.nodes, trace.pruned
    cells = list(zip(nodes.position.tolist(), nodes.layer.tolist(), strict=True))
    dot_of: dict[tuple[int, int], int] = {}
    for node in pruned.node_mask.nonzero()[:, 0].tolist():
        dot_of.setdefault(cells[node], node)
    flows, sizes = defaultdict[tuple[int, int], float](float), defaultdict[int, float](float)
    for source, target, _, score in pruned.wires:
        flows[dot_of[cells[source]], dot_of[cells[target]]] += score
    least = trace.settings.draw_cutoff * max(flows.values(), default=0)
    wires = [Wire(*ends, 1, flow) for ends, flow in flows.items() if flow and flow >= least]
    for wire in wires:
        for node in wire[:2]:
            sizes[node] += wire.score
    return trace_scene(trace, sizes, sorted(wires, key=lambda wire: -wire.score))


def summary_scene(trace: Trace) -> Scene:
    (boxes, flows), width, tops = trace.summary(), 226, (330, 206, 82, 2)
    roles = [role for role in (*ROLES, "errors") if any(group.role == role for group in boxes)]
    scene = Scene(max(4, len(roles)) * 250, 362)
    middle = (len(roles) - 1) / 2
    columns = [roles.index(group.role) if group.role in roles else middle for group in boxes]
    xs = [250 * max(0, n) + 2 + width / 2 for n in columns]
    heights = [26 + 15 * len(group.labels) for group in boxes]
    most = max((flow for *_, flow in flows), default=0)
    for a, b, flow in (one for one in flows if one[2] >= 0.02 * most > 0):
        start, level = tops[boxes[a].depth], boxes[a].depth == boxes[b].depth
        end = tops[boxes[b].depth] + heights[b] * (not level)
        curve = [(xs[a], start - 35), (xs[b], end + (-35 if level else 35)), (xs[b], end)]
        steps: Steps = [("M", [(xs[a], start)]), ("C", curve)]
        scene.add("flow", Shape(steps, "none", GREY, 0.6 + 9 * flow / most, 0.5))
    for one, x, height in zip(boxes, xs, heights, strict=True):
        top, left = tops[one.depth], x - width / 2 + 8
        colours = ("#fdf3ea", ORANGE) if one.role == ROLES[0] else ("#f3f7fc", BLUE)
        title, share = one.title, f"{one.influence:.0%}"
        if one.role == "output":
            title = trace.describe(one.nodes[0])
            share = f"+{len(one.nodes) - 1}" * (len(one.nodes) > 1)
        labels = [
            Label((left, top + 13), title, 11, INK, True, "start"),
            Label((left + width - 16, top + 13), share, 11, anchor="end"),
        ]
        for line, text in enumerate(one.labels):
            cut = text if len(text) <= 35 else f"{text[:34]}…"
            labels.append(Label((left, top + 29 + 15 * line), cut, 11, GREY, anchor="start"))
        scene.add("box", Shape(box((x, top + height / 2), width, height, 5), *colours), *labels)
    return scene
