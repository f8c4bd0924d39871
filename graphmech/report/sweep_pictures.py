"""Pictures over a sweep's keys, with each seed's value beside the mean."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, takewhile

import pandas

from graphmech.measurements.blocks import Panel, Picture, Series
from graphmech.measurements.significance import Uncertain
from graphmech.report.charts import wrapped
from graphmech.report.comparisons import Comparison
from graphmech.store.comparing import SEED_KEYS

Lines = Callable[[str, pandas.DataFrame], Iterator[Series]]


def short_labels(values: pandas.Series) -> pandas.Series:
    """Without the folders that all of them share."""
    paths = values.map(lambda value: ("null" if pandas.isna(value) else str(value)).split("/"))
    folders = zip(*(path[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    return paths.map(lambda path: "/".join(path[shared:]))


def _settings(jobs: pandas.DataFrame, keys: Sequence[str]) -> list[str]:
    """Numeric keys come first, to go on the x axis and in the colours. Only seeds are pooled."""
    keys = [key for key in keys if key not in SEED_KEYS]
    return sorted(keys, key=lambda key: pandas.to_numeric(jobs[key], errors="coerce").isna().any())


def _panels(jobs: pandas.DataFrame, keys: list[str], like: Panel, series_of: Lines) -> list[Panel]:
    """One colour for each value of the first key, and one panel for each combination of the rest."""
    panels = []
    for values, rows in jobs.groupby(list(keys[1:]), sort=False) if keys[1:] else [((), jobs)]:
        title = "\n".join(f"{k} = {wrapped(v)}" for k, v in zip(keys[1:], values, strict=True))
        colours = rows.groupby(keys[0], sort=False) if keys else [("", rows)]
        series = [one for label, some in colours for one in series_of(label, some)]
        panels.append(replace(like, title=title, series=series))
    return panels


def by_key(compared: Comparison) -> Picture:
    metric, (rival, control) = compared.metric, compared.control or ("", None)
    across, *others = _settings(compared.jobs, compared.keys) or ["setting"]
    jobs = compared.jobs if across in compared.jobs else compared.jobs.assign(setting="all seeds")

    def series_of(label: str, rows: pandas.DataFrame) -> Iterator[Series]:
        groups = rows.groupby(across, sort=False)
        means = groups[metric.name].mean()
        yield Series(label, means.index, means)
        yield Series("", rows[across], rows[metric.name], "dots")
        if metric.bounds:
            seeds = [key for key in compared.keys if key in SEED_KEYS]
            values = (one.set_index(seeds or across)[metric.name].dropna() for _, one in groups)
            intervals = (Uncertain.of(some, seeds).interval(metric.bounds) for some in values)
            yield Series("", means.index.repeat(2), chain.from_iterable(intervals), "spans")
        if control:
            yield Series("", means.index, groups[control].mean(), "control")

    panels = _panels(jobs, others, Panel("", [], across, metric.label, metric.bounds), series_of)
    caption = f"{metric.label} by {across}.{f' Crosses are {rival}.' if control else ''}"
    return Picture(re.sub(r"\W", "_", metric.name), caption, panels, "".join(others[:1]))


def pooled_curves(
    jobs: pandas.DataFrame, keys: Sequence[str], curves: Mapping[str, Picture | None]
) -> Picture | None:
    lines = {job: picture.panels[0].series for job, picture in curves.items() if picture}
    lines = {job: series for job, series in lines.items() if series and series[0].x}
    if not (like := curves.get(next(iter(lines), ""))):
        return None

    def series_of(label: str, rows: pandas.DataFrame) -> Iterator[Series]:
        own = [lines[job] for job in rows.job]
        yield _mean(label, [line for line, *_ in own])
        yield from (replace(line, label="", mark="faint") for line, *_ in own if len(own) > 1)
        if controls := [one for _, *rest in own for one in rest[:1] if one.mark == "control"]:
            yield _mean("", controls)

    settings = _settings(jobs, keys)
    panels = _panels(jobs[jobs.job.isin(lines)], settings, like.panels[0], series_of)
    caption = f"{like.caption} Thin lines are single seeds, and any dashed ones are controls."
    return Picture(like.name, caption, panels, "".join(settings[:1]))


def _mean(label: str, lines: Sequence[Series]) -> Series:
    points = pandas.concat(pandas.Series(line.y, line.x, dtype=float) for line in lines)
    means = points.groupby(level=0, sort=isinstance(points.index[0], int | float)).mean()
    return Series(label, means.index, means, lines[0].mark)
