"""The geometry of lines, boxes and arrows, from which every scene is built."""

import math
from typing import NamedTuple

import numpy
from jaxtyping import Float

from graphmech.explorer.scene import Outline, Point, Shape

_CONTROL_POINT_INSET = 0.448
"""A cubic Bézier curve is nearly a quarter circle if its control points lie this many radii from the
corner that it rounds."""
_CORNERS_CLOCKWISE = ((1, -1), (1, 1), (-1, 1), (-1, -1))
"""The signs of x and y at each corner of a box, from the top right."""
_ARROWHEAD_HALF_WIDTH = 0.42
"""As a share of the arrowhead's length."""
_LOOP_REACH = 46
"""How far the control points of a self-loop lie beyond its node's rim."""
_LOOP_HALF_ANGLE = 0.5
"""In radians."""
_POINTS_PER_SHAFT = 60


class LineStyle(NamedTuple):
    colour: str
    width: float
    opacity: float = 1
    dashed: bool = False


def stroked(outline: Outline, line: LineStyle) -> Shape:
    """Returns the outline as a line of this style, with no fill."""
    return Shape(
        outline,
        stroke=line.colour,
        stroke_width=line.width,
        opacity=line.opacity,
        dashed=line.dashed,
    )


def polyline(first: Point, *others: Point) -> Outline:
    return [("M", [first]), ("L", others)]


def circle(centre: Point, radius: float) -> Outline:
    return box(centre, 2 * radius, 2 * radius, corner_radius=radius)


def diamond(centre: Point, radius: float) -> Outline:
    x, y = centre
    left = (x - radius, y)
    return polyline(left, (x, y - radius), (x + radius, y), (x, y + radius), left)


def box(centre: Point, width: float, height: float, corner_radius: float = 0) -> Outline:
    """Returns the outline of a rectangle, whose corners may be rounded."""
    x, y = centre
    inset = _CONTROL_POINT_INSET * corner_radius
    outline: Outline = []
    for x_sign, y_sign in _CORNERS_CLOCKWISE:
        corner_x = x + x_sign * width / 2
        corner_y = y + y_sign * height / 2
        # A Bézier curve from the horizontal side to the vertical one, with its two control points.
        curve = [
            (corner_x - x_sign * corner_radius, corner_y),
            (corner_x - x_sign * inset, corner_y),
            (corner_x, corner_y - y_sign * inset),
            (corner_x, corner_y - y_sign * corner_radius),
        ]
        arrives_by_vertical_side = x_sign == y_sign
        if arrives_by_vertical_side:
            curve.reverse()
        command = "L" if outline else "M"
        outline.append((command, curve[:1]))
        if corner_radius:
            outline.append(("C", curve[1:]))
    _, starting_point = outline[0]
    outline.append(("L", starting_point))
    return outline


def arrow(
    start: Point,
    end: Point,
    line: LineStyle,
    *,
    bend: float,
    start_margin: float,
    end_margin: float,
    head_length: float,
) -> list[Shape]:
    """Returns the curved shaft of an arrow, and then its head.

    The shaft is a quadratic Bézier curve. Its control point lies to the side of the straight line, by
    `bend` times that line's length. The margins are left free, for the nodes that the arrow joins.
    """
    start_x, start_y = start
    end_x, end_y = end
    control = (
        (start_x + end_x) / 2 - bend * (end_y - start_y),
        (start_y + end_y) / 2 + bend * (end_x - start_x),
    )
    tail = _moved_towards(start, control, start_margin)
    tip = _moved_towards(end, control, end_margin)
    head_base = _moved_towards(end, control, end_margin + head_length)
    shaft: Outline = [("M", [tail]), ("Q", [control, head_base])]
    head = Shape(_arrowhead(head_base, tip), fill=line.colour, opacity=line.opacity)
    return [stroked(shaft, line), head]


def self_loop(
    centre: Point, towards: Point, line: LineStyle, node_radius: float, head_length: float
) -> list[Shape]:
    """Returns the shaft and the head of an arrow from a node to itself, on the side of `towards`."""
    x, y = centre
    direction = math.atan2(towards[1] - y, towards[0] - x)

    def at(angle: float, beyond_rim: float) -> Point:
        distance = node_radius + beyond_rim
        return x + distance * math.cos(angle), y + distance * math.sin(angle)

    leaving = direction - _LOOP_HALF_ANGLE
    arriving = direction + _LOOP_HALF_ANGLE
    head_base = at(arriving, 1 + head_length)
    curve = [at(leaving, _LOOP_REACH), at(arriving, _LOOP_REACH), head_base]
    shaft: Outline = [("M", [at(leaving, 0)]), ("C", curve)]
    head = Shape(_arrowhead(head_base, at(arriving, 1)), fill=line.colour, opacity=line.opacity)
    return [stroked(shaft, line), head]


def points_along(shaft: Shape) -> Float[numpy.ndarray, "point xy"]:
    """Returns points from one end to the other of a shaft that `arrow` has made."""
    (_, [tail]), (_, [control, end]) = shaft.outline
    t = numpy.linspace(0, 1, _POINTS_PER_SHAFT)
    weights = numpy.stack([(1 - t) ** 2, 2 * t * (1 - t), t**2], axis=1)
    return weights @ numpy.array([tail, control, end])


def _arrowhead(base: Point, tip: Point) -> Outline:
    base_x, base_y = base
    tip_x, tip_y = tip
    # (dx, dy) is at a right angle to the line from the base to the tip.
    dx = _ARROWHEAD_HALF_WIDTH * (tip_y - base_y)
    dy = _ARROWHEAD_HALF_WIDTH * (base_x - tip_x)
    return polyline(tip, (base_x + dx, base_y + dy), (base_x - dx, base_y - dy), tip)


def _moved_towards(point: Point, goal: Point, distance: float) -> Point:
    if point == goal:
        return point
    x, y = point
    goal_x, goal_y = goal
    share = distance / math.dist(point, goal)
    return x + share * (goal_x - x), y + share * (goal_y - y)
