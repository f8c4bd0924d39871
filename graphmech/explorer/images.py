"""Saves scenes as an image file, by drawing their shapes and labels with matplotlib."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import to_rgba
from matplotlib.path import Path as MatplotlibPath
from matplotlib.transforms import Affine2D, Transform

from graphmech.explorer.scene import Label, Outline, Scene, Shape
from graphmech.report import style

_PIXELS_PER_INCH = 100
_POINTS_PER_PIXEL = 0.72
"""matplotlib measures fonts and lines in points, of which an inch has 72."""

_HEADING_LINE_HEIGHT = 20
_TITLE_HEIGHT = 30
_PADDING = 6
_SPACE_BETWEEN_SCENES = 24
_MAX_WIDTH_FOR_ONE_COLUMN = 420
"""In a paper, an image narrower than this takes one column, and any other the whole page's width."""

_PATH_CODES = {
    "M": MatplotlibPath.MOVETO,
    "L": MatplotlibPath.LINETO,
    "Q": MatplotlibPath.CURVE3,
    "C": MatplotlibPath.CURVE4,
}
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


class TitledScene(NamedTuple):
    title: str
    scene: Scene


def save_image(scenes: Sequence[TitledScene], path: Path, heading: Sequence[str] = ()) -> None:
    """Saves the scenes side by side, below the lines of the heading. The path's suffix is the format."""
    scenes_top = _TITLE_HEIGHT + _HEADING_LINE_HEIGHT * len(heading) + _PADDING
    width = sum(scene.width + _SPACE_BETWEEN_SCENES for _, scene in scenes)
    height = scenes_top + max(scene.height for _, scene in scenes) + _PADDING
    scale = _scale_for_print(width) if style.is_for_print(path) else 1
    width_in_inches = scale * width / _PIXELS_PER_INCH
    height_in_inches = scale * height / _PIXELS_PER_INCH

    with style.figure(path, width_in_inches, height_in_inches) as figure:
        # One set of axes fills the figure. Its units are the scenes' pixels, with y pointing down.
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()

        left = _SPACE_BETWEEN_SCENES / 2
        for line, text in enumerate(heading):
            y = 16 + _HEADING_LINE_HEIGHT * line
            label = Label((left, y), text, size=14, bold=True, anchor="start")
            _draw_label(axes, label, axes.transData, scale)
        for title, scene in scenes:
            transform = Affine2D().translate(left, scenes_top) + axes.transData
            _draw_scene(axes, title, scene, transform, scale)
            left += scene.width + _SPACE_BETWEEN_SCENES


def _scale_for_print(width: float) -> float:
    """Returns the factor by which an image must shrink to fit in a paper."""
    inches = style.COLUMN_INCHES if width < _MAX_WIDTH_FOR_ONE_COLUMN else style.PAGE_INCHES
    return min(1.0, _PIXELS_PER_INCH * inches / width)


def _draw_scene(axes: Axes, title: str, scene: Scene, transform: Transform, scale: float) -> None:
    shapes = []
    labels = [Label((0, -_TITLE_HEIGHT / 2), title, size=13, anchor="start")]
    for group in scene.groups:
        for part in group.parts:
            if isinstance(part, Shape):
                shapes.append(part)
            else:
                labels.append(part)
    _draw_shapes(axes, shapes, transform, scale)
    for label in labels:
        _draw_label(axes, label, transform, scale)


def _draw_shapes(axes: Axes, shapes: Sequence[Shape], transform: Transform, scale: float) -> None:
    """Draws the shapes as one collection, which is much faster than drawing each by itself."""
    collection = PathCollection(
        [_matplotlib_path(shape.outline) for shape in shapes],
        facecolors=[to_rgba(shape.fill, shape.opacity) for shape in shapes],
        edgecolors=[to_rgba(shape.stroke, shape.opacity) for shape in shapes],
        linewidths=[scale * shape.stroke_width * _POINTS_PER_PIXEL for shape in shapes],
        linestyles=["--" if shape.dashed else "-" for shape in shapes],
        transform=transform,
    )
    axes.add_collection(collection)


def _matplotlib_path(outline: Outline) -> MatplotlibPath:
    vertices = []
    codes = []
    for command, points in outline:
        for point in points:
            vertices.append(point)
            codes.append(_PATH_CODES[command])
    return MatplotlibPath(vertices, codes)


def _draw_label(axes: Axes, label: Label, transform: Transform, scale: float) -> None:
    x, y = label.at
    axes.text(
        x,
        y,
        label.text,
        size=scale * label.size * _POINTS_PER_PIXEL,
        color=label.colour,
        weight="bold" if label.bold else "normal",
        horizontalalignment=_ALIGNMENTS[label.anchor],
        verticalalignment="center",
        rotation=90 if label.rotated else 0,
        rotation_mode="anchor",
        transform=transform,
    )
