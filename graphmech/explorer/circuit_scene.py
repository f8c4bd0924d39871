"""A circuit and its hand-off map, over the same columns: positions across, layers up."""

from collections import Counter, defaultdict
from dataclasses import replace

from graphmech.api.explanation import Explanation
from graphmech.explorer.prompt_scene import LEFT, Columns, Widths, shorten
from graphmech.explorer.scene import Label, Point, Scene, Shape, arrow, box, shade
from graphmech.graphs.graph import Edge
from graphmech.measurements.blocks import layer_names
from graphmech.patching.circuit import Circuit
from graphmech.patching.links import Link
from graphmech.patching.sites import Site
from graphmech.report.style import BLUE, GREEN, GREY, INK, PURPLE
from graphmech.tasks.mistakes import explain_slip

MIN_LINK_SHARE, MAX_LINKS = 0.04, 24
SHOWN_EFFECT = 0.05
_COLUMN, _LAYER, _CELL = 38, 64, 24
_MLP_RISE = 0.42
"""An MLP is drawn this far above its layer's heads."""
_LINK_COLOURS = {"query": PURPLE, "key": GREEN, "value": BLUE}
_FED_BACK = "#c9a227"


def wrong_edge(why: Explanation) -> Edge | None:
    """The one that the first prediction walks, if it is the answer's first wrong step."""
    example = why.first.example
    said = replace(example, answer=(*example.answer, why.contrast.predicted[0]))
    slip = None if why.task.can_be_right(said) else explain_slip(why.task, said)
    return slip.edge if slip else None


def circuit_columns(why: Explanation, circuit: Circuit) -> Columns:
    """The query, and each edge that is evidence, holds a site or has an effect."""
    task, example = why.task, why.first.example
    wanted = {*why.edited, *(site.position for site in circuit.sites)}
    wanted |= set((why.effects.abs() >= SHOWN_EFFECT).any(0).nonzero()[:, 0].tolist())
    evidence = why.evidence.edges if why.evidence else ()
    marked = {*evidence, example.graph.index.get(wrong_edge(why) or (-1, -1))}
    for edge, span in enumerate(task.layout.spans(example)):
        if wanted.intersection(span.whole) or edge in marked:
            wanted.update(span.source, span.target)
    wanted |= {at for at, role in enumerate(task.layout.roles(example)) if role.segment != "list"}
    wanted |= {at + 1 for at in wanted if at + 2 in wanted}
    crowds = Counter((site.position, site.layer, site.head is None) for site in circuit.sites)
    widths: Widths = []
    for position in sorted(wanted):
        most = max((n for (at, *_), n in crowds.items() if at == position), default=1)
        widths += [(None, 22)] * (position > 1 and position - 1 not in wanted)
        widths.append((position, _COLUMN * most))
    return Columns(task, example, evidence, widths, wrong_edge(why))


def _framed(why: Explanation, columns: Columns, base: float) -> Scene:
    scene = Scene(max(columns.right + 10, 480), base + columns.label_height + 38)
    columns.draw(scene, base, {at: f"→{shorten(why.other_tokens[at])}" for at in why.edited})
    return scene


def is_strong(why: Explanation, rank: int, link: Link) -> bool:
    return rank < MAX_LINKS and abs(link.score) >= MIN_LINK_SHARE * why.gap


def circuit_scene(why: Explanation, circuit: Circuit, with_weak_links: bool = False) -> Scene:
    columns, layers = circuit_columns(why, circuit), len(why.effects) - 1

    def y(height: float) -> float:
        return 24 + (layers + 1.15 - height) * _LAYER

    scene, span = _framed(why, columns, y(0) + 12), columns.right - LEFT
    for layer, name in enumerate(layer_names(layers)):
        middle = y(layer and layer + _MLP_RISE / 2)
        band = Shape(box((LEFT + span / 2, middle), span, 0.88 * _LAYER), INK, opacity=0.045)
        scene.add("band", Label((LEFT - 8, middle), name, anchor="end"), *[band] * bool(layer))
    together = defaultdict(list)
    for site in sorted(circuit.sites, key=lambda site: site.head or 0):
        together[site.layer, site.position, site.head is None].append(site)
    places: dict[Site | None, Point] = {None: (columns.centres[-1], y(layers + 1.15))}
    for (layer, at, is_mlp), sites in together.items():
        for n, site in enumerate(sites):
            aside = _COLUMN * (n - (len(sites) - 1) / 2)
            places[site] = columns.x(at) + aside, y(layer + 1 + _MLP_RISE * is_mlp)
    for rank, link in reversed(list(enumerate(circuit.links))):
        if with_weak_links or is_strong(why, rank, link):
            start = places[link.source] if link.source else (columns.x(link.position), y(0))
            kind = "by-key" if link.enters == "key" else link.enters
            end = places[link.target]
            if link.enters == "thought":
                end = columns.x(link.position + 1), y(0)
            scene.add(f"wire {kind}", *_wire(link, why.gap, start, end), link=rank)
    scene.add("edited", *(Shape(box((columns.x(at), y(0)), 10, 10, 5), INK) for at in why.edited))
    said = "{}, not {}".format(*map(shorten, why.predictions))
    scene.add("output", Label((columns.right, 12), said, 13, bold=True, anchor="end"))
    for number, site in enumerate(circuit.sites):
        strength = abs(site.score / why.gap) ** 0.5
        outline = box(places[site], 34, 22, 2 if site.head is None else 11)
        name = "MLP" if site.head is None else f"{site.layer + 1}.{site.head + 1}"
        label = Label(places[site], name, 11, "#fff" if strength > 0.65 else INK)
        fill = shade(strength if site.score > 0 else -strength)
        scene.add("site", Shape(outline, fill, GREY), label, site=number)
    keys = [(kind.capitalize(), colour, False) for kind, colour in _LINK_COLOURS.items()]
    keys.append(("MLP or output", GREY, False))
    if why.contrast.model.settings.feeds_back:
        keys.append(("Next thought", _FED_BACK, False))
    scene.add_key((4, 12), keys)
    return scene


def _wire(link: Link, gap: float, start: Point, end: Point) -> list[Shape]:
    # Links between the same two sites, and those that pass sites in one column, must bow apart.
    bend = {"query": 0.3, "key": -0.07, "value": 0.07}.get(link.enters, 0.0)
    if link.enters != "query" and abs(start[0] - end[0]) < 1.5 * _COLUMN:
        bend -= 0.25 * (start[1] - end[1] > 0.8 * _LAYER)
    share = min(1.0, abs(link.score / gap))
    colour = _FED_BACK if link.enters == "thought" else _LINK_COLOURS.get(link.enters, GREY)
    look = Shape([], "none", colour, 1 + 4 * share, 0.8, link.score < 0)
    return arrow(start, end, bend, (0, 16 if link.target else 2), 7 + 7 * share, look)


def map_scene(why: Explanation, circuit: Circuit) -> Scene:
    columns, depths = circuit_columns(why, circuit), len(why.effects)
    scene = _framed(why, columns, depths * _CELL + 6)
    rows = zip(layer_names(depths - 1), why.effects.tolist(), strict=True)
    cells = list(zip(columns.positions, columns.centres, columns.widths, strict=True))
    for depth, (name, row) in enumerate(rows):
        y = (depths - depth - 0.5) * _CELL
        scene.add("row", Label((LEFT - 8, y), name, anchor="end"))
        for position, x, width in cells:
            effect = 0 if position is None else round(row[position], 2)
            label = Label((x, y), f"{effect:.2f}", 11, "#fff" if abs(effect) > 0.6 else INK)
            cell = Shape(box((x, y), width - 2, _CELL - 2), shade(effect))
            scene.add("cell", cell, *[label] * (abs(effect) >= SHOWN_EFFECT))
    return scene
