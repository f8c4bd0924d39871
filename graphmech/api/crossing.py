"""Tests each of two runs' programs on the other run's model."""

from collections.abc import Iterator, Mapping
from itertools import permutations
from pathlib import Path

from graphmech.api.run import Run
from graphmech.errors import GraphmechError
from graphmech.report.check_report import Crossing
from graphmech.rules.judging import theory_of
from graphmech.theories.checking import EXAMPLES, check_theory


def crossings(paths: Mapping[str, Path]) -> Iterator[Crossing]:
    """Yields, for each run, what the tests say of its program on the other's model and test examples."""
    runs = {name: Run(path) for name, path in paths.items()}
    for (owner, fitted), (host, tested) in permutations(runs.items()):
        record = fitted.stored_record()
        if record is None or record.rules is None:
            yield Crossing(owner, host, "it has no stored program")
            continue
        try:
            record.checked(tested.task, tested.settings.model)
            theory = theory_of(record.rules, tested.task, tested.settings.model)
            count = min(EXAMPLES, tested.settings.analysis.examples)
            examples = tested.setup.source.examples("test", count)
            yield Crossing(owner, host, check_theory(tested, theory, examples, None))
        except (ValueError, GraphmechError) as misfit:
            yield Crossing(owner, host, str(misfit))
