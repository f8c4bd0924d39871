"""Pictures over a sweep's keys, with each seed's value beside the mean over seeds.

`metric_picture` draws one number for each job, and `pooled_curves` draws a whole curve for each job.
Both take the jobs as the rows of a DataFrame, which has a column for each swept key.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import pandas

from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.measurements.significance import NoisyValue
from graphmech.report.charts import wrapped
from graphmech.report.comparisons import Comparison, seed_keys, setting_keys

SeriesMaker = Callable[[str, pandas.DataFrame], Iterator[Series]]
"""Given a label and the jobs that share one colour in a panel, it yields the series to draw for them."""


def short_labels(values: pandas.Series) -> pandas.Series:
    """Returns the values as text, without the leading folders that all of them share.

    "runs/wide/0" and "runs/wider/0" become "wide/0" and "wider/0".
    """
    texts = values.map(lambda value: "null" if pandas.isna(value) else str(value))
    paths = texts.map(lambda text: text.split("/"))
    shared_count = 0
    for folders_at_this_depth in zip(*(path[:-1] for path in paths), strict=False):
        if len(set(folders_at_this_depth)) > 1:
            break
        shared_count += 1
    return paths.map(lambda path: "/".join(path[shared_count:]))


def metric_picture(comparison: Comparison) -> Picture:
    """Returns a picture of one metric over a sweep.

    The first key goes on the x axis, the second sets the colour, and any others make the panels.
    """
    jobs, metric, control = comparison.jobs, comparison.metric, comparison.control
    keys = _keys_to_draw(jobs, comparison.keys)
    if not keys:  # only seeds were swept, so all jobs stand at one place on the x axis
        keys = ["setting"]
        if "setting" not in jobs:
            jobs = jobs.assign(setting="all seeds")
    x_key, *other_keys = keys

    def series_of(label: str, colour_jobs: pandas.DataFrame) -> Iterator[Series]:
        """Yields the line of means, a dot for each job, the error bars and the control."""
        jobs_by_x = colour_jobs.groupby(x_key, sort=False)
        means = jobs_by_x[metric.name].mean()
        yield Series(label, means.index, means)
        yield Series("", colour_jobs[x_key], colour_jobs[metric.name], "dots")
        if metric.bounds:
            seeds = seed_keys(comparison.keys)
            interval_ends: list[float] = []
            for _, jobs_at_x in jobs_by_x:
                indexed_by_seed = jobs_at_x.set_index(seeds) if seeds else jobs_at_x
                estimate = NoisyValue.of(indexed_by_seed[metric.name].dropna(), seeds)
                interval_ends += estimate.interval(metric.bounds)
            # An error bar is two points with the same x: its lower end, and then its upper end.
            yield Series("", means.index.repeat(2), interval_ends, "spans")
        if control:
            yield Series("", means.index, jobs_by_x[control.column].mean(), "control")

    template = Panel("", [], x_label=x_key, y_label=metric.label, bounds=metric.bounds)
    panels = _panels(jobs, other_keys, template, series_of)
    caption = f"{metric.label} by {x_key}."
    if control:
        caption += f" Crosses are {control.label}."
    file_name = re.sub(r"\W", "_", metric.name)
    return Picture(file_name, caption, panels, legend_title=other_keys[0] if other_keys else "")


def pooled_curves(
    jobs: pandas.DataFrame, keys: Sequence[str], pictures: Mapping[str, Picture | None]
) -> Picture | None:
    """Returns one picture of all jobs' curves, averaged over seeds, or None if no job has a curve.

    `pictures` holds what `Measurement.pooled_curve` gave for each job. In such a picture's first panel,
    the first series is the curve, and the second may be its control.
    """
    usable: dict[str, Picture] = {}
    curves: dict[str, Series] = {}
    controls: dict[str, Series] = {}
    for job, picture in pictures.items():
        if picture is None or not picture.panels[0].series:
            continue
        curve, *others = picture.panels[0].series
        if not curve.x:
            continue
        usable[job] = picture
        curves[job] = curve
        if others and others[0].mark == "control":
            controls[job] = others[0]
    if not usable:
        return None

    def series_of(label: str, colour_jobs: pandas.DataFrame) -> Iterator[Series]:
        """Yields the mean curve, a thin line for each seed if there are several, and the mean control."""
        seed_curves = [curves[job] for job in colour_jobs["job"]]
        yield _mean_series(label, seed_curves)
        if len(seed_curves) > 1:
            for seed_curve in seed_curves:
                yield replace(seed_curve, label="", mark="faint")
        if seed_controls := [controls[job] for job in colour_jobs["job"] if job in controls]:
            yield _mean_series("", seed_controls)

    # The first job's picture lends its name, its caption and its axes.
    first = next(iter(usable.values()))
    keys = _keys_to_draw(jobs, keys)
    panels = _panels(jobs[jobs["job"].isin(curves)], keys, first.panels[0], series_of)
    if any(series.mark == "faint" for panel in panels for series in panel.series):
        caption = f"{first.caption} Thin lines are single seeds, and any dashed ones are controls."
    else:
        caption = f"{first.caption} Any dashed lines are controls."
    return Picture(first.name, caption, panels, legend_title=keys[0] if keys else "")


def _keys_to_draw(jobs: pandas.DataFrame, keys: Sequence[str]) -> list[str]:
    """Returns the keys that are not seeds. Numeric ones come first, for the x axis and the colours."""

    def has_text_values(key: str) -> bool:
        return pandas.to_numeric(jobs[key], errors="coerce").isna().any()

    return sorted(setting_keys(keys), key=has_text_values)


def _panels(
    jobs: pandas.DataFrame, keys: Sequence[str], template: Panel, series_of: SeriesMaker
) -> list[Panel]:
    """Returns panels with a colour for each value of the first key, one for each combination of the rest."""
    panel_keys = list(keys[1:])
    jobs_by_panel = jobs.groupby(panel_keys, sort=False) if panel_keys else [((), jobs)]
    panels = []
    for values, panel_jobs in jobs_by_panel:
        settings = zip(panel_keys, values, strict=True)
        title = "\n".join(f"{key} = {wrapped(value)}" for key, value in settings)
        jobs_by_colour = panel_jobs.groupby(keys[0], sort=False) if keys else [("", panel_jobs)]
        series: list[Series] = []
        for label, colour_jobs in jobs_by_colour:
            series += series_of(label, colour_jobs)
        panels.append(replace(template, title=title, series=series))
    return panels


def _mean_series(label: str, lines: Sequence[Series]) -> Series:
    """Returns the mean of several series at each x. Numeric x are sorted, and categories keep their order."""
    points = pandas.concat(pandas.Series(line.y, index=line.x, dtype=float) for line in lines)
    is_numeric = isinstance(points.index[0], int | float)
    means = points.groupby(level=0, sort=is_numeric).mean()
    return Series(label, means.index, means, lines[0].mark)
