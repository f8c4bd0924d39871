"""Activation patching on minimal pairs: where in the model does an edit of one edge travel?

A *minimal pair* is two prompts that differ in one token of one edge, and need different next tokens.
That edge belongs to the step's *evidence*, which is the listed edges that the next token rests on.
The model *follows* a pair if it gets both prompts right, and only such pairs are patched. A patch runs
the first prompt with some activations taken from the second. Its *effect* is 0 if it changes nothing,
and 1 if it gives the second prompt's logit difference. docs/mechanism.md has the whole method.

`graphmech.patching` makes the pairs and the patches. This folder sums them up over many pairs:

- `patched.py` patches each followed pair, and gathers all metrics and tables. Read it first.
- `handoffs.py` holds one pair's *hand-off map*, which is the effect of patching the residual stream at
  each depth and group of positions. `handoff_metrics.py` and `handoff_tables.py` sum up those maps.
- `circuit_tests.py` measures how much of the effect a few *sites* carry. A site is the output of one
  head or one MLP at one position.
- `section.py` writes the verdicts and the report's section.
"""

from collections.abc import Iterable, Iterator

from graphmech.measurements import (
    Findings,
    Metric,
    Result,
    Subject,
    TracedMeasurement,
    Verdict,
    under,
)
from graphmech.measurements.blocks import Block
from graphmech.measurements.mechanism.circuit_tests import trace_ranker
from graphmech.measurements.mechanism.patched import patch_pairs
from graphmech.measurements.mechanism.section import patching_verdict, ranking_verdict, section
from graphmech.measurements.reliance import READING_PANEL
from graphmech.patching.circuit import HEADLINE_SIZE, LARGEST_SEARCHED, MIN_KEPT_ALONE
from graphmech.patching.pairs import minimal_pairs

_FOLLOWED_PAIRS = ("mechanism/followed_pairs", "pair")


class Mechanism(TracedMeasurement):
    """Where does an edit of one edge travel?"""

    title = "Patching"
    metrics = (
        Metric(
            "mechanism/followed",
            "Pairs followed",
            "the share of one-edge edits for which both answers are right",
            cases=("mechanism/pairs", "pair"),
            controls={"a pure memorizer": 0},
            curve=READING_PANEL,
        ),
        Metric(
            "mechanism/kept_alone",
            f"{HEADLINE_SIZE} sites kept alone",
            "the share of an edit's effect that the highest-scoring sites carry by themselves",
            cases=_FOLLOWED_PAIRS,
            controls={
                "the most changed sites": "mechanism/kept_alone/change",
                "random sites": "mechanism/kept_alone/random",
            },
            bounds=None,
        ),
        Metric(
            "mechanism/removed",
            "Those sites removed",
            "the effect of patching only them",
            cases=_FOLLOWED_PAIRS,
            controls={
                "the most changed sites": "mechanism/removed/change",
                "random sites": "mechanism/removed/random",
            },
            bounds=None,
        ),
        Metric(
            "mechanism/kept_alone/trace",
            "The trace's sites alone",
            "the share that the sites which a trace ranks highest carry",
            cases=("mechanism/traced_pairs", "pair"),
            controls={
                "times their change": "mechanism/kept_alone/trace_change",
                "random sites": "mechanism/kept_alone/random",
            },
            compared=False,
        ),
        Metric(
            "mechanism/circuit_size",
            "Circuit size",
            f"the fewest sites that carry {MIN_KEPT_ALONE} alone",
            cases=_FOLLOWED_PAIRS,
            bounds=(1, LARGEST_SEARCHED),
        ),
        Metric(
            "mechanism/merge_depth",
            "Merge depth",
            "the mean layer at which an edge's source joins the rest",
            cases=_FOLLOWED_PAIRS,
            bounds=None,
        ),
    )

    def __init__(self, pairs: int | None = None, edges_left: int | None = None) -> None:
        """Takes optional overrides of the config keys `analysis.pairs` and `analysis.edges_left`."""
        self.pairs = pairs
        self.edges_left = edges_left

    def measure(self, subject: Subject) -> Result:
        analysis = subject.settings.analysis
        ranker = None
        if subject.final and not subject.lacks("transcoders"):
            ranker = trace_ranker(
                subject.model, subject.required_transcoder, subject.max_features, analysis.expand
            )
        max_pairs = subject.if_final(self.pairs or analysis.pairs)
        pair_set = minimal_pairs(subject.task, subject.examples, max_pairs)
        patched = patch_pairs(subject, pair_set, ranker, in_detail=subject.final)

        metrics = patched.figures(self.edges_left or analysis.edges_left)
        tables = patched.tables(subject.examples) if subject.final else {}
        reason = None if patched.handoffs else "the model follows too few pairs to patch"
        return Result(metrics, tables, reason)

    def verdicts(self, findings: Findings) -> Iterator[Verdict]:
        metrics = under("mechanism/", findings)
        yield patching_verdict(metrics)
        if "kept_alone/trace_change" in metrics:
            yield ranking_verdict(metrics)

    def describe(self, findings: Findings) -> Iterable[Block]:
        return section(findings)
