"""A picture as shapes and labels, in pixels from the top left. The page and the files both draw this."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex, to_rgba
from matplotlib.path import Path as Outline
from matplotlib.transforms import Affine2D

from graphmech.report import style

Point = tuple[float, float]
Steps = list[tuple[str, Sequence[Point]]]
_CODES = {"M": Outline.MOVETO, "L": Outline.LINETO, "Q": Outline.CURVE3, "C": Outline.CURVE4}
_POINTS_IN_A_PIXEL = 0.72
_TITLE_HEIGHT, _GAP = 30, 24


class Shape(NamedTuple):
    steps: Sequence[tuple[str, Sequence[Point]]]
    """SVG's commands M, L, Q and C."""
    fill: str = "none"
    stroke: str = "none"
    width: float = 1
    opacity: float = 1
    dashed: bool = False


class Label(NamedTuple):
    at: Point
    text: str
    size: float = 12
    colour: str = style.INK
    bold: bool = False
    anchor: Literal["start", "middle", "end"] = "middle"
    turned: bool = False


Group = tuple[str, Sequence[Shape | Label], Mapping[str, object]]


@dataclass
class Scene:
    width: float
    height: float
    groups: list[Group] = field(default_factory=list)

    def add(self, classes: str, *parts: Shape | Label, **data: object) -> None:
        """The classes and the data are for the page's styles and scripts."""
        self.groups.append((classes, parts, data))

    def add_key(self, at: Point, entries: Sequence[tuple[str, str, bool]]) -> None:
        """A row of (text, colour, whether its line is dashed)."""
        x, y = at
        for text, colour, dashed in entries:
            sample = Shape(polyline((x, y), (x + 18, y)), stroke=colour, width=2, dashed=dashed)
            self.add("key", sample, Label((x + 23, y), text, 11, anchor="start"))
            x += 34 + text_width(text, 11)

    def svg(self, name: str, label: str, least_scale: float = 0.92) -> Markup:
        body = []
        for classes, parts, data in self.groups:
            more = "".join(f' data-{k}="{escape(v)}"' for k, v in data.items() if v is not None)
            body.append(f'<g class="{classes}"{more}>{"".join(map(_as_svg, parts))}</g>')
        return Markup(
            f'<svg id="{name}" role="group" aria-label="{escape(label)}" viewBox="0 0 {self.width:.0f} '
            f'{self.height:.0f}" style="min-width:{least_scale * self.width:.0f}px;'
            f'max-width:{1.15 * self.width:.0f}px">{"".join(body)}</svg>'
        )


def _as_svg(part: Shape | Label) -> str:
    if isinstance(part, Label):
        place = "translate({:.1f} {:.1f})".format(*part.at) + " rotate(-90)" * part.turned
        return (
            f'<text transform="{place}" font-size="{part.size}" fill="{part.colour}" text-anchor='
            f'"{part.anchor}" font-weight="{700 if part.bold else 400}">{escape(part.text)}</text>'
        )
    path = "".join(code + " ".join(f"{x:.1f},{y:.1f}" for x, y in to) for code, to in part.steps)
    dashes = ' stroke-dasharray="5 3"' * part.dashed
    return (
        f'<path d="{path}" fill="{part.fill}" stroke="{part.stroke}" stroke-width="{part.width:.1f}" '
        f'opacity="{part.opacity:.2f}"{dashes}/>'
    )


def save(scenes: Sequence[tuple[str, Scene]], heading: Sequence[str], path: Path) -> None:
    """Side by side, each under its title, and all under the lines of the heading."""
    top = _TITLE_HEIGHT + 20 * len(heading) + 6
    width = sum(scene.width + _GAP for _, scene in scenes)
    height = top + max(scene.height for _, scene in scenes) + 6
    inches = style.COLUMN_INCHES if width < 420 else style.PAGE_INCHES
    scale = min(1.0, 100 * inches / width) if style.is_for_print(path) else 1
    with style.figure(path, scale * width / 100, scale * height / 100) as drawing:
        drawing.set_layout_engine("none")
        axes = drawing.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        left = _GAP / 2
        for n, text in enumerate(heading):
            line = Label((left, 16 + 20 * n), text, 14, style.INK, True, "start")
            _write(axes, line, axes.transData, scale)
        for title, scene in scenes:
            shift = Affine2D().translate(left, top) + axes.transData
            parts = [part for _, group, _ in scene.groups for part in group]
            shapes = [part for part in parts if isinstance(part, Shape)]
            axes.add_collection(_collection(shapes, shift, scale))
            for part in (Label((0, -_TITLE_HEIGHT / 2), title, 13, anchor="start"), *parts):
                if isinstance(part, Label):
                    _write(axes, part, shift, scale)
            left += scene.width + _GAP


def _write(axes: Axes, label: Label, shift: object, scale: float) -> None:
    look = {"size": scale * label.size * _POINTS_IN_A_PIXEL, "color": label.colour}
    look |= {"weight": "bold" if label.bold else "normal", "rotation": 90 * label.turned}
    look["ha"] = {"start": "left", "middle": "center", "end": "right"}[label.anchor]
    axes.text(*label.at, label.text, look, va="center", rotation_mode="anchor", transform=shift)


def _collection(shapes: Sequence[Shape], shift: object, scale: float) -> PathCollection:
    outlines = []
    for shape in shapes:
        codes = [_CODES[code] for code, to in shape.steps for _ in to]
        outlines.append(Outline([point for _, to in shape.steps for point in to], codes))
    return PathCollection(
        outlines,
        facecolors=[to_rgba(shape.fill, shape.opacity) for shape in shapes],
        edgecolors=[to_rgba(shape.stroke, shape.opacity) for shape in shapes],
        linewidths=[scale * shape.width * _POINTS_IN_A_PIXEL for shape in shapes],
        linestyles=["--" if shape.dashed else "-" for shape in shapes],
        transform=shift,
    )


def text_width(text: str, size: float = 12) -> float:
    return 0.6 * size * len(text)


def shade(effect: float) -> str:
    return to_hex(style.EFFECT_COLOURS(0.5 + 0.5 * max(-1.0, min(0.999, effect))))


def polyline(first: Point, *others: Point) -> Steps:
    return [("M", [first]), ("L", others)]


def box(centre: Point, width: float, height: float, radius: float = 0) -> Steps:
    """With a radius of half its sides, a circle."""
    x, y, pull = *centre, 0.448 * radius
    steps: Steps = []
    for across, down in ((1, -1), (1, 1), (-1, 1), (-1, -1)):
        cx, cy = x + across * width / 2, y + down * height / 2
        corner = [(cx - across * by, cy) for by in (radius, pull)]
        corner += [(cx, cy - down * by) for by in (pull, radius)]
        start, *rest = corner if across != down else corner[::-1]
        steps += [("L" if steps else "M", [start]), *[("C", rest)] * bool(radius)]
    return [*steps, ("L", steps[0][1])]


def arrow(
    start: Point, end: Point, bend: float, gaps: Point, tip: float, look: Shape
) -> list[Shape]:
    """`bend` is a share of its length, and `gaps` are left free at its two ends."""
    (x, y), (to_x, to_y) = start, end
    via = (x + to_x) / 2 - bend * (to_y - y), (y + to_y) / 2 + bend * (to_x - x)

    def towards_via(point: Point, by: float) -> Point:
        share = by / (math.dist(point, via) or 1)
        return point[0] + share * (via[0] - point[0]), point[1] + share * (via[1] - point[1])

    point, neck = towards_via(end, gaps[1]), towards_via(end, gaps[1] + tip)
    dx, dy = 0.42 * (point[1] - neck[1]), 0.42 * (neck[0] - point[0])
    head = polyline(point, (neck[0] + dx, neck[1] + dy), (neck[0] - dx, neck[1] - dy), point)
    shaft = [("M", [towards_via(start, gaps[0])]), ("Q", [via, neck])]
    return [look._replace(steps=shaft), Shape(head, look.stroke, opacity=look.opacity)]
