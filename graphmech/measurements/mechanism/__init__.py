from collections.abc import Iterable, Iterator

from graphmech.measurements import Findings, Metric, Result, Subject, TracedMeasurement, Verdict
from graphmech.measurements.blocks import Block, Bounds
from graphmech.measurements.mechanism.circuit_tests import trace_ranker
from graphmech.measurements.mechanism.patched import patch_pairs
from graphmech.measurements.mechanism.section import patching_verdict, ranking_verdict, section
from graphmech.measurements.reliance import READING
from graphmech.measurements.tally import under
from graphmech.patching.circuit import ENOUGH, HEADLINE_SIZE, LARGEST_SEARCHED
from graphmech.patching.pairs import minimal_pairs


def _over_followed(name: str, label: str, meaning: str, bounds: Bounds | None = None) -> Metric:
    name = f"mechanism/{name}"
    rivals = {"the most changed sites": f"{name}/change", "random sites": f"{name}/random"}
    return Metric(name, label, meaning, ("mechanism/followed_pairs", "pair"), rivals, bounds)


class Mechanism(TracedMeasurement):
    """Where does an edit of one edge travel?"""

    title = "Patching"
    metrics = (
        Metric(
            "mechanism/followed",
            "Pairs followed",
            "the share of one-edge edits for which both answers are right",
            ("mechanism/pairs", "pair"),
            {"a pure memorizer": 0},
            curve=READING,
        ),
        _over_followed(
            "kept_alone",
            f"{HEADLINE_SIZE} sites kept alone",
            "the share of an edit's effect that the highest-scoring sites carry by themselves",
        ),
        _over_followed("removed", "Those sites removed", "the effect of patching only them"),
        Metric(
            "mechanism/kept_alone/trace",
            "The trace's sites alone",
            "the share that the sites which a trace ranks highest carry",
            ("mechanism/traced_pairs", "pair"),
            {
                "times their change": "mechanism/kept_alone/trace_change",
                "random sites": "mechanism/kept_alone/random",
            },
            compared=False,
        ),
        _over_followed(
            "circuit_size",
            "Circuit size",
            f"the fewest sites that carry {ENOUGH} alone",
            (1, LARGEST_SEARCHED),
        ),
        _over_followed(
            "merge_depth", "Merge depth", "the mean layer at which an edge's source joins the rest"
        ),
    )

    def __init__(self, pairs: int | None = None, edges_left: int | None = None) -> None:
        """Each takes the place of the key of its name in `analysis`."""
        self.pairs, self.edges_left = pairs, edges_left

    def measure(self, subject: Subject) -> Result:
        model, task, settings = subject.model, subject.task, subject.settings.analysis
        count, ranker = subject.if_final(self.pairs or settings.pairs), None
        if subject.final and not subject.lacks("transcoders"):
            ranker = trace_ranker(model, subject.features, subject.max_features, settings.expand)
        tried = minimal_pairs(task, subject.examples, count)
        patched = patch_pairs(subject, tried, ranker, in_detail=subject.final)
        metrics = patched.figures(self.edges_left or settings.edges_left)
        tables = patched.tables(subject.examples) if subject.final else {}
        reason = None if patched.handoffs else "the model follows too few pairs to patch"
        return Result(metrics, tables, reason)

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        yield patching_verdict(under("mechanism/", found))
        if "mechanism/kept_alone/trace_change" in found:
            yield ranking_verdict(under("mechanism/", found))

    def describe(self, found: Findings) -> Iterable[Block]:
        return section(found)
