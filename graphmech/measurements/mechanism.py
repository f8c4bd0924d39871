from graphmech.measurements.measurement import Result, Subject
from graphmech.measurements.traced import TracedMeasurement
from graphmech.metrics.algorithm import in_words
from graphmech.metrics.circuit_tests import trace_ranker
from graphmech.metrics.mechanism import patch_pairs
from graphmech.patching.pairs import minimal_pairs


class Mechanism(TracedMeasurement):
    """Which algorithm does it run? The control by traces is left out where there are no transcoders."""

    def __init__(self, pairs: int | None = None, edges_left: int | None = None) -> None:
        """Each takes the place of the key of its name in `analysis`."""
        self.pairs, self.edges_left = pairs, edges_left

    def measure(self, subject: Subject) -> Result:
        model, task, settings = subject.model, subject.task, subject.settings.analysis
        tried = minimal_pairs(
            task, subject.examples, subject.if_final(self.pairs or settings.pairs)
        )
        ranker = None
        if subject.final and subject.transcoder is not None:
            ranker = trace_ranker(model, subject.features, subject.max_features, settings.expand)
        patched = patch_pairs(model, task, tried, ranker, in_detail=subject.final)
        figures = patched.figures(self.edges_left or settings.edges_left)
        tables = patched.tables(subject.examples) if subject.final else {}
        return Result(figures, tables, None if patched.handoffs else in_words(figures, task))
