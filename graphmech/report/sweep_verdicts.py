"""The report's four questions, asked of a sweep: what its jobs show, and what the swept keys changed."""

from collections import Counter
from collections.abc import Callable, Sequence

import pandas

from graphmech.metrics.algorithm import LEARNED, direction
from graphmech.metrics.tally import Scalars
from graphmech.report.comparisons import UNBOUNDED, change_by
from graphmech.report.style import number
from graphmech.report.sweep_figures import PLOTTED
from graphmech.report.verdicts import (
    QUESTIONS,
    Tone,
    Verdict,
    has_not_learned,
    reading_kind,
    trace_doubts,
)
from graphmech.store.comparing import SEED_KEYS

_DIRECTIONS = {
    "forward": "searches forward in",
    "backward": "searches backward in",
    "both": "searches from both ends in",
    "neither": "builds on no search from either end in",
    "undecided": "shows no clear direction in",
}


def sweep_verdicts(jobs: Sequence[Scalars], swept: Sequence[str]) -> list[Verdict]:
    """`jobs` are the finished ones, each with its swept values and its figures."""
    table, unlearned = pandas.DataFrame(jobs), any(map(has_not_learned, jobs))
    askers: list[tuple[Callable[[Sequence[Scalars]], tuple[Tone, str]], str, tuple[str, ...]]] = [
        (_learning, "accuracy/task", ()),
        (_reading, "causal/context_reliance", ()),
        (_algorithm, "mechanism/merge_depth", ("mechanism/pairs", "program/confirmed")),
        (_trust, "causal/selected_ablation/free", ()),
    ]
    found = []
    for question, (ask, figure, others) in zip(QUESTIONS, askers, strict=True):
        measured = [
            job for job in jobs if any(job.get(key) is not None for key in (figure, *others))
        ]
        tone, answer = (
            ask(measured) if measured else ("plain", "No finished job has a figure for this.")
        )
        sentences = [answer, *_changes(table, swept, figure)]
        found.append(
            Verdict(
                question, "plain" if unlearned and tone == "good" else tone, " ".join(sentences)
            )
        )
    return found


def _changes(jobs: pandas.DataFrame, swept: Sequence[str], figure: str) -> list[str]:
    if figure not in jobs or jobs[figure].isna().all():
        return []
    plotted = PLOTTED[figure]
    control = (
        f", against {_range(jobs[plotted.control])} for {plotted.control_name}"
        if plotted.control in jobs
        else ""
    )
    changes = (
        change_by(jobs, key, swept, figure, plotted.bounds or UNBOUNDED)
        for key in swept
        if key not in SEED_KEYS
    )
    return [
        f"{plotted.name}, {plotted.meaning}, is {_range(jobs[figure])}{control}.",
        *map(str, filter(None, changes)),
    ]


def _range(values: pandas.Series) -> str:
    values = pandas.to_numeric(values)
    return " to ".join(dict.fromkeys(number(float(one)) for one in (values.min(), values.max())))


def _of(count: int, jobs: Sequence[Scalars]) -> str:
    return f"{count} of {len(jobs)} job{'s' * (len(jobs) > 1)}"


def _tone(good: int, jobs: Sequence[Scalars]) -> Tone:
    return "good" if good == len(jobs) else "mixed" if good else "bad"


def _learning(jobs: Sequence[Scalars]) -> tuple[Tone, str]:
    short = sum(map(has_not_learned, jobs))
    if short:
        return "bad", f"Not in {_of(short, jobs)}, whose accuracy is below {LEARNED}."
    return "good", f"Yes, in {_of(len(jobs), jobs)}."


def _reading(jobs: Sequence[Scalars]) -> tuple[Tone, str]:
    kinds = Counter(map(reading_kind, jobs))
    return _tone(kinds["reads"], jobs), (
        f"The model reads them in {_of(kinds['reads'], jobs)}, in part in "
        f"{kinds['mixed']}, and hardly in {kinds['recalls']}."
    )


def _algorithm(jobs: Sequence[Scalars]) -> tuple[Tone, str]:
    sentences = []
    if fitted := [job for job in jobs if job.get("program/confirmed") is not None]:
        confirmed = sum(bool(job["program/confirmed"]) for job in fitted)
        sentences.append(f"A program is confirmed in {_of(confirmed, fitted)}.")
    if patched := [job for job in jobs if job.get("mechanism/pairs") is not None]:
        explained = sum(job.get("mechanism/kept_alone") is not None for job in patched)
        sentences.append(f"Patching finds an algorithm in {_of(explained, patched)}.")
        if explained < len(patched):
            sentences.append(
                "Where it finds none, the model too seldom follows an edit of one edge."
            )
    if ways := Counter(filter(None, map(direction, jobs))):
        sentences.append(
            f"The model {'; '.join(f'{_DIRECTIONS[way]} {n}' for way, n in ways.most_common())}."
        )
    return "plain", " ".join(sentences)


def _trust(jobs: Sequence[Scalars]) -> tuple[Tone, str]:
    passed = sum(not any(trace_doubts(job)) for job in jobs)
    return _tone(passed, jobs), f"They pass their causal tests in {_of(passed, jobs)}."
