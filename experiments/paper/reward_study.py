"""A reward for a model that wanders, for one with no notes, and at one look-ahead alone."""

import seaborn

from experiments.catalog import DOCS_FIGURES, load
from experiments.presenting import control, each, markdown
from graphmech.report.style import GREY, UNIT_RANGE, figure

SETTINGS = {
    "reward_study": "A model that wanders",
    "reward_no_notes": "A model with no notes",
    "reward_one_look_ahead": "Rewarded at look-ahead 5 alone",
}
SWEEPS = tuple(SETTINGS)
LOOK_AHEADS = (2, 4, 5, 7)


def draw() -> str:
    _draw_picture()
    rows = []
    for sweep, setting in SETTINGS.items():
        by_look_ahead, runs = load(sweep, "reward_difficulty").groupby("difficulty"), load(sweep)
        # The third setting has the first one's model until its reward begins.
        for when in ("after",) if sweep == "reward_one_look_ahead" else ("before", "after"):
            row = {"Setting": f"{setting}, {when}"}
            for look_ahead in LOOK_AHEADS:
                row[f"Look-ahead {look_ahead}"] = each(by_look_ahead.get_group(look_ahead)[when], 2)
            row["pass@8"] = each(runs[f"reward/{when}/pass_at_8"], 2)
            row["Backward notes"] = each(runs[f"reward/{when}/notes/backward"], 2, "none")
            rows.append(row)
    return markdown(rows)


def _draw_picture() -> None:
    with figure(DOCS_FIGURES / "reward_study.png", 9, 2.8) as drawing:
        panels = drawing.subplots(1, len(SETTINGS), sharey=True)
        for axes, (sweep, setting) in zip(panels, SETTINGS.items(), strict=True):
            rows = load(sweep, "reward_difficulty")
            for when, colour in zip(
                ("after", "before"), seaborn.color_palette("colorblind"), strict=False
            ):
                line = {"color": colour, "label": f"{when} the reward", "marker": "o", "ms": 4}
                seaborn.lineplot(
                    rows,
                    x="difficulty",
                    y=when,
                    errorbar=("pi", 100),
                    legend=False,
                    ax=axes,
                    **line,
                )
            control(axes, rows, "difficulty", "guesser", GREY, "a guesser")
            axes.set(title=setting, xlabel="Look-ahead", ylabel="Accuracy", ylim=UNIT_RANGE)
            axes.set_xticks(range(1, 8))
        panels[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5))
