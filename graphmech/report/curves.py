"""Training curves, from history.csv."""

from pathlib import Path

import pandas

from graphmech.report.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    UNIT_RANGE,
    figure,
    legend_below,
    say_nothing_measured,
)

# Each panel: its stage, its title, whether it runs from 0 to 1, and (metric, label, colour) lines.
_PANELS: list[tuple[str, str, bool, list[tuple[str, str, str]]]] = [
    ("backbone", "Training loss", False, [("train/loss", "", BLUE)]),
    (
        "backbone",
        "Validation accuracy",
        True,
        [
            ("accuracy/local", "Local", BLUE),
            ("accuracy/exact", "Exact", BLUE),
            ("accuracy/exist", "Exist", GREEN),
            ("accuracy/shortest", "Shortest", PURPLE),
            ("accuracy/global", "Global", ORANGE),
            ("accuracy/global_chance", "Global, chance", GREY),
        ],
    ),
    (
        "backbone",
        "Reading and recalling",
        True,
        [
            ("causal/context_reliance", "Context reliance", BLUE),
            ("memorization/top_degree_recall", "Top-degree recall", ORANGE),
            ("memorization/chance", "Its chance", GREY),
        ],
    ),
    (
        "transcoder",
        "Unexplained variance",
        False,
        [
            ("transcoder/fvu", "All positions", BLUE),
            ("transcoder/answer_fvu", "Answer", ORANGE),
        ],
    ),
    (
        "transcoder",
        "Active features (L0)",
        False,
        [
            ("transcoder/l0", "All positions", BLUE),
            ("transcoder/answer_l0", "Answer", ORANGE),
        ],
    ),
    (
        "transcoder",
        "Token merging on the probe set",
        True,
        [
            ("merging/se", "S_E", BLUE),
            ("merging/precision", "Precision", ORANGE),
            ("merging/chance", "Chance", GREY),
        ],
    ),
]


def draw_training(history: pandas.DataFrame, path: Path) -> None:
    panels = [panel for panel in _PANELS if (history["stage"] == panel[0]).any()] or _PANELS[:3]
    rows = len(panels) // 3
    with figure(path, 11, 3.3 * rows) as drawing:
        for axes, (stage, title, unit, lines) in zip(
            drawing.subplots(rows, 3).flat, panels, strict=True
        ):
            logged = history[history["stage"] == stage]
            for metric, label, colour in lines:
                points = logged[logged["metric"] == metric]
                if len(points):
                    style = (
                        {"ls": "--", "lw": 1.1}
                        if colour == GREY
                        else {"marker": "o" * (len(points) < 25)}
                    )
                    axes.plot(
                        "step", "value", data=points, color=colour, label=label, ms=3, **style
                    )
            axes.set(title=title, xlabel=f"{stage.capitalize()} step", xlim=(0, None))
            lowest = min([0.0, *(min(line.get_ydata()) for line in axes.lines)])
            axes.set_ylim(lowest + UNIT_RANGE[0] * unit, UNIT_RANGE[1] if unit else None)
            if not axes.lines:
                say_nothing_measured(axes, "not measured")
            elif lines[0][1]:
                legend_below(axes, 3 if len(axes.lines) > 4 else 2)
