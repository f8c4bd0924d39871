"""A `Scene` is a picture, as a list of shapes and labels. Units are pixels, from the top left.

Each picture is laid out once, as a scene. `Scene.svg` renders it for the page, and `images.py` renders
the same scene to a file.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from markupsafe import Markup, escape
from matplotlib.colors import to_hex

from graphmech.report import style

Point = tuple[float, float]
Outline = list[tuple[str, Sequence[Point]]]
"""The commands of an SVG path, each with its points.

M moves to a point, L draws straight lines, Q a quadratic Bézier curve and C a cubic one.
"""

WHITE = "#fff"
_CHARACTER_WIDTH = 0.6
"""The width of a typical character, as a share of the font size."""
_MAX_SCALE = 1.15
"""A page may enlarge a picture by this much to fill its width."""
_LEGEND_FONT_SIZE = 11


class Shape(NamedTuple):
    outline: Outline
    fill: str = "none"
    stroke: str = "none"
    stroke_width: float = 1
    opacity: float = 1
    dashed: bool = False


class Label(NamedTuple):
    at: Point
    text: str
    size: float = 12
    colour: str = style.INK
    bold: bool = False
    anchor: Literal["start", "middle", "end"] = "middle"
    """The part of the text that lies on the point `at`."""
    rotated: bool = False
    """Whether the text reads from the bottom up."""


class Group(NamedTuple):
    """Parts that the page treats as one thing, such as a node and its name. It becomes an SVG `<g>`."""

    css_classes: str
    parts: Sequence[Shape | Label]
    data: Mapping[str, object]
    """Becomes the `data-*` attributes by which the page's scripts find it. A None is left out."""


class LegendEntry(NamedTuple):
    text: str
    colour: str
    dashed: bool = False


@dataclass
class Scene:
    width: float
    height: float
    groups: list[Group] = field(default_factory=list)

    def add(self, css_classes: str, *parts: Shape | Label, **data: object) -> None:
        """Adds the parts as one group, on top of all that is there."""
        self.groups.append(Group(css_classes, parts, data))

    def add_legend(self, at: Point, entries: Sequence[LegendEntry]) -> None:
        """Adds a row of entries, each a short line of its colour and then its text."""
        x, y = at
        for entry in entries:
            line: Outline = [("M", [(x, y)]), ("L", [(x + 18, y)])]
            sample = Shape(line, stroke=entry.colour, stroke_width=2, dashed=entry.dashed)
            label = Label((x + 23, y), entry.text, size=_LEGEND_FONT_SIZE, anchor="start")
            self.add("key", sample, label)
            x += 34 + text_width(entry.text, _LEGEND_FONT_SIZE)

    def svg(self, element_id: str, description: str, min_scale: float = 0.92) -> Markup:
        """Returns the scene as an `<svg>` element, with a description for screen readers.

        On a narrow page it shrinks as far as `min_scale`, so that its text stays legible.
        """
        view_box = f"0 0 {self.width:.0f} {self.height:.0f}"
        min_width = min_scale * self.width
        max_width = _MAX_SCALE * self.width
        body = "".join(_group_svg(group) for group in self.groups)
        return Markup(
            f'<svg id="{element_id}" role="group" aria-label="{escape(description)}" '
            f'viewBox="{view_box}" style="min-width:{min_width:.0f}px;max-width:{max_width:.0f}px">'
            f"{body}</svg>"
        )


def _group_svg(group: Group) -> str:
    attributes = f'class="{group.css_classes}"'
    for name, value in group.data.items():
        if value is not None:
            attributes += f' data-{name}="{escape(value)}"'
    body = "".join(
        _label_svg(part) if isinstance(part, Label) else _shape_svg(part) for part in group.parts
    )
    return f"<g {attributes}>{body}</g>"


def _label_svg(label: Label) -> str:
    x, y = label.at
    transform = f"translate({x:.1f} {y:.1f})"
    if label.rotated:
        transform += " rotate(-90)"
    weight = 700 if label.bold else 400
    return (
        f'<text transform="{transform}" font-size="{label.size}" fill="{label.colour}" '
        f'text-anchor="{label.anchor}" font-weight="{weight}">{escape(label.text)}</text>'
    )


def _shape_svg(shape: Shape) -> str:
    path = ""
    for command, points in shape.outline:
        path += command + " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    dashes = ' stroke-dasharray="5 3"' if shape.dashed else ""
    return (
        f'<path d="{path}" fill="{shape.fill}" stroke="{shape.stroke}" '
        f'stroke-width="{shape.stroke_width:.1f}" opacity="{shape.opacity:.2f}"{dashes}/>'
    )


def text_width(text: str, font_size: float = 12) -> float:
    """Returns an estimate of the text's width. The true width depends on the reader's fonts."""
    return _CHARACTER_WIDTH * font_size * len(text)


def effect_colour(effect: float) -> str:
    """Returns the colour of an effect, on a scale from -1 (red) to 1 (blue)."""
    clipped = max(-1.0, min(0.999, effect))
    return to_hex(style.EFFECT_COLOURS(0.5 + 0.5 * clipped))
