"""The two pictures of activation patching. Both have the same token positions across, and layers up.

`circuit_scene` draws a circuit: its sites, each a head or an MLP at one position, and the links between
them. `handoff_scene` draws the hand-off map: the effect of patching the residual stream at each depth
and position. Scores are drawn as shares of the gap, which is how far the edit of the prompt moves the
logit difference.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from graphmech.api.explanation import Explanation
from graphmech.config.settings import ModelSettings
from graphmech.explorer.columns import LEFT_MARGIN, TokenAxis
from graphmech.explorer.highlights import evidence_indices, wrong_edge_of_prediction
from graphmech.explorer.labels import loop_label, shorten
from graphmech.explorer.scene import WHITE, Label, LegendEntry, Point, Scene, Shape, effect_colour
from graphmech.explorer.shapes import LineStyle, arrow, box, circle
from graphmech.measurements.blocks import layer_names
from graphmech.patching.circuit import Circuit
from graphmech.patching.links import Link
from graphmech.patching.sites import Site
from graphmech.report.style import BLUE, GREEN, GREY, INK, PURPLE

MIN_SHOWN_EFFECT = 0.05
"""A smaller effect of patching gets no number in the hand-off map, and earns its token no column."""
_MAX_STRONG_LINKS = 24
_MIN_STRONG_LINK_SHARE = 0.04

# Sizes in pixels.
_MIN_SCENE_WIDTH = 480
_WIDTH_PER_SITE = 38
_IDLE_COLUMN_WIDTH = 16
_LOOP_LABEL_WIDTH = 44
_LAYER_HEIGHT = 64
_MAP_ROW_HEIGHT = 24

# Heights in layers.
_MLP_ABOVE_HEADS = 0.42
_OUTPUT_ABOVE_LAST_LAYER = 1.15

# A link's colour and bend say which input of its target it enters.
_GOLD = "#c9a227"
_LINK_COLOURS = {
    "query": PURPLE,
    "key": GREEN,
    "value": BLUE,
    "mlp": GREY,
    "output": GREY,
    "thought": _GOLD,
}
_LINK_BENDS = {"query": 0.3, "key": -0.07, "value": 0.07}


class _CircuitLayout(NamedTuple):
    axis: TokenAxis
    layers: int

    def y(self, height: float) -> float:
        """Returns the y of a height in layers. The embeddings are at 0, and the first heads at 1."""
        return 24 + (self.layers + _OUTPUT_ABOVE_LAST_LAYER - height) * _LAYER_HEIGHT

    def embedding(self, position: int) -> Point:
        return self.axis.x(position), self.y(0)

    def output(self) -> Point:
        return self.axis.columns[-1].centre, self.y(self.layers + _OUTPUT_ABOVE_LAST_LAYER)


def is_strong(link: Link, rank: int, gap: float) -> bool:
    """Tells whether a link is always drawn. The page shows the others when their site is selected."""
    return rank < _MAX_STRONG_LINKS and abs(link.score) >= _MIN_STRONG_LINK_SHARE * gap


def circuit_scene(
    explanation: Explanation, circuit: Circuit, with_weak_links: bool = False
) -> Scene:
    """Returns the picture of a circuit, from the edited tokens at the bottom to the output at the top."""
    axis = _token_axis(explanation, circuit)
    layout = _CircuitLayout(axis, layers=len(explanation.effects) - 1)
    centres = _site_centres(layout, circuit)
    scene = _scene_with_axis(explanation, axis, labels_top=layout.y(0) + 12)
    _draw_layers(scene, layout, explanation.contrast.model.settings)

    # The strongest link comes last, so that it lies on top.
    for rank, link in reversed(list(enumerate(circuit.links))):
        if with_weak_links or is_strong(link, rank, explanation.gap):
            start, end = _link_ends(link, layout, centres)
            # The CSS class "key" is taken, by the legend.
            css_class = "by-key" if link.enters == "key" else link.enters
            shapes = _link_arrow(link, explanation.gap, start, end)
            scene.add(f"wire {css_class}", *shapes, link=rank)

    dots = [circle(layout.embedding(position), radius=5) for position in explanation.edited]
    scene.add("edited", *(Shape(dot, fill=INK) for dot in dots))
    clean_prediction, corrupted_prediction = explanation.predictions
    outcome = f"{shorten(clean_prediction)}, not {shorten(corrupted_prediction)}"
    scene.add("output", Label((axis.right, 12), outcome, size=13, bold=True, anchor="end"))

    for index, site in enumerate(circuit.sites):
        scene.add("site", *_site_parts(site, explanation.gap, centres[site]), site=index)
    scene.add_legend((4, 12), _legend(explanation))
    return scene


def handoff_scene(explanation: Explanation, circuit: Circuit) -> Scene:
    """Returns the hand-off map as a heat map, over the same columns as this circuit's picture."""
    axis = _token_axis(explanation, circuit)
    depths = len(explanation.effects)
    scene = _scene_with_axis(explanation, axis, labels_top=depths * _MAP_ROW_HEIGHT + 6)
    row_names = layer_names(depths - 1)
    model = explanation.contrast.model.settings
    if model.loops > 1:
        scene.width += _LOOP_LABEL_WIDTH
    for depth, effects in enumerate(explanation.effects.tolist()):
        y = (depths - depth - 0.5) * _MAP_ROW_HEIGHT
        scene.add("row", Label((LEFT_MARGIN - 8, y), row_names[depth], anchor="end"))
        if depth > 0 and (loop := loop_label(model, depth - 1)):
            label = Label((axis.right + 6, y), loop, size=10, colour=GREY, anchor="start")
            scene.add("row loop", label)
        for column in axis.columns:
            effect = 0 if column.position is None else round(effects[column.position], 2)
            scene.add("cell", *_cell_parts(effect, (column.centre, y), column.width))
    return scene


def _cell_parts(effect: float, centre: Point, width: float) -> list[Shape | Label]:
    cell = Shape(box(centre, width - 2, _MAP_ROW_HEIGHT - 2), fill=effect_colour(effect))
    if abs(effect) >= MIN_SHOWN_EFFECT:
        is_dark = abs(effect) > 0.6
        return [cell, Label(centre, f"{effect:.2f}", size=11, colour=WHITE if is_dark else INK)]
    return [cell]


def _token_axis(explanation: Explanation, circuit: Circuit) -> TokenAxis:
    """Returns the columns of both pictures. Each is wide enough for its sites to stand side by side."""
    task = explanation.task
    example = explanation.first.example
    evidence = evidence_indices(explanation.evidence)
    wrong_edge = wrong_edge_of_prediction(explanation)
    highlighted_edges = set(evidence)
    if wrong_edge in example.graph.index:
        highlighted_edges.add(example.graph.index[wrong_edge])

    positions = _shown_positions(explanation, circuit, highlighted_edges)
    widths = dict.fromkeys(positions, _IDLE_COLUMN_WIDTH)
    widths.update(dict.fromkeys(_active_positions(explanation, circuit), _WIDTH_PER_SITE))
    for sites in _side_by_side(circuit):
        position = sites[0].position
        widths[position] = max(widths[position], _WIDTH_PER_SITE * len(sites))
    return TokenAxis(task, example, widths, evidence, wrong_edge)


def _active_positions(explanation: Explanation, circuit: Circuit) -> set[int]:
    """Returns the positions that are edited, that hold a site, or at which patching has an effect."""
    active = set(explanation.edited)
    active.update(site.position for site in circuit.sites)
    # The map rounds its effects before it decides which get a number.
    has_effect = (explanation.effects.abs().round(decimals=2) >= MIN_SHOWN_EFFECT).any(0)
    active.update(has_effect.nonzero()[:, 0].tolist())
    return active


def _shown_positions(
    explanation: Explanation, circuit: Circuit, highlighted_edges: set[int]
) -> set[int]:
    """Returns the positions that get a column. Most of a long list of edges plays no part."""
    layout = explanation.task.layout
    example = explanation.first.example

    shown = _active_positions(explanation, circuit)

    # Both nodes of each edge that has an active token, or that is highlighted.
    for edge, span in enumerate(layout.spans(example)):
        if shown.intersection(span.whole) or edge in highlighted_edges:
            shown.update(span.source, span.target)

    # All that is outside the list of edges, such as the query and the answer so far.
    for position, role in enumerate(layout.roles(example)):
        if role.segment != "list":
            shown.add(position)

    # A single token between two that are shown, since an ellipsis would hardly be narrower.
    in_between = {position + 1 for position in shown if position + 2 in shown}
    return shown | in_between


def _side_by_side(circuit: Circuit) -> list[list[Site]]:
    """Returns the sites in groups that share a spot: one layer's heads at one position, or one MLP."""
    groups = defaultdict(list)
    for site in sorted(circuit.sites, key=lambda site: site.head or 0):
        is_mlp = site.head is None
        groups[site.layer, site.position, is_mlp].append(site)
    return list(groups.values())


def _scene_with_axis(explanation: Explanation, axis: TokenAxis, labels_top: float) -> Scene:
    """Returns a scene with only the columns. Below an edited token stands what replaces it."""
    width = max(axis.right + 10, _MIN_SCENE_WIDTH)
    height = labels_top + axis.label_height + 38
    scene = Scene(width, height)
    edits = {
        position: f"→{shorten(explanation.other_tokens[position])}"
        for position in explanation.edited
    }
    axis.draw(scene, labels_top, edits)
    return scene


def _draw_layers(scene: Scene, layout: _CircuitLayout, model: ModelSettings) -> None:
    """Draws the name of each row, and a grey band behind each layer's heads and MLP."""
    embedding_name, *names = layer_names(layout.layers)
    name_x = LEFT_MARGIN - 8
    scene.add("band", Label((name_x, layout.y(0)), embedding_name, anchor="end"))
    width = layout.axis.right - LEFT_MARGIN
    for height, name in enumerate(names, start=1):
        y = layout.y(height + _MLP_ABOVE_HEADS / 2)
        outline = box((LEFT_MARGIN + width / 2, y), width, 0.88 * _LAYER_HEIGHT)
        band = Shape(outline, fill=INK, opacity=0.045)
        scene.add("band", Label((name_x, y), name, anchor="end"), band)
        if loop := loop_label(model, height - 1):
            label = Label((name_x, y + 13), loop, size=10, colour=GREY, anchor="end")
            scene.add("band loop", label)


def _site_centres(layout: _CircuitLayout, circuit: Circuit) -> dict[Site, Point]:
    centres = {}
    for sites in _side_by_side(circuit):
        middle = (len(sites) - 1) / 2
        for index, site in enumerate(sites):
            x = layout.axis.x(site.position) + _WIDTH_PER_SITE * (index - middle)
            height: float = site.layer + 1
            if site.head is None:
                height += _MLP_ABOVE_HEADS
            centres[site] = (x, layout.y(height))
    return centres


def _site_parts(site: Site, gap: float, centre: Point) -> list[Shape | Label]:
    """Returns a site's box, which is coloured by its score, and its name."""
    if site.head is None:
        name = "MLP"
        corner_radius = 2
    else:
        name = f"{site.layer + 1}.{site.head + 1}"
        corner_radius = 11
    strength = abs(site.score / gap) ** 0.5  # the square root keeps weak sites visible
    fill = effect_colour(strength if site.score > 0 else -strength)
    is_dark = strength > 0.65
    return [
        Shape(box(centre, 34, 22, corner_radius), fill=fill, stroke=GREY),
        Label(centre, name, size=11, colour=WHITE if is_dark else INK),
    ]


def _link_ends(
    link: Link, layout: _CircuitLayout, centres: Mapping[Site, Point]
) -> tuple[Point, Point]:
    start = layout.embedding(link.position) if link.source is None else centres[link.source]
    if link.enters == "thought":  # a latent thought is the input at the next position
        return start, layout.embedding(link.position + 1)
    if link.target is None:
        return start, layout.output()
    return start, centres[link.target]


def _link_arrow(link: Link, gap: float, start: Point, end: Point) -> list[Shape]:
    """Returns a link's arrow. It is wider for a larger score, and dashed for a negative one."""
    start_x, start_y = start
    end_x, end_y = end
    # Links between the same two sites bend differently, so that they stay apart.
    bend = _LINK_BENDS.get(link.enters, 0.0)
    # A link that goes straight up must bend around the sites on its way. A query's does so already.
    is_vertical = abs(start_x - end_x) < 1.5 * _WIDTH_PER_SITE
    may_pass_sites = start_y - end_y > 0.8 * _LAYER_HEIGHT
    if is_vertical and may_pass_sites and link.enters != "query":
        bend -= 0.25

    share = min(1.0, abs(link.score / gap))
    colour = _LINK_COLOURS[link.enters]
    return arrow(
        start,
        end,
        LineStyle(colour, width=1 + 4 * share, opacity=0.8, dashed=link.score < 0),
        bend=bend,
        start_margin=0,
        end_margin=2 if link.target is None else 16,
        head_length=7 + 7 * share,
    )


def _legend(explanation: Explanation) -> list[LegendEntry]:
    entries = [
        LegendEntry("Query", _LINK_COLOURS["query"]),
        LegendEntry("Key", _LINK_COLOURS["key"]),
        LegendEntry("Value", _LINK_COLOURS["value"]),
        LegendEntry("MLP or output", _LINK_COLOURS["mlp"]),
    ]
    if explanation.contrast.model.settings.feeds_back:
        entries.append(LegendEntry("Next thought", _LINK_COLOURS["thought"]))
    return entries
