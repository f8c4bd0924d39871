"""Tests each run's program on the other run's model, for the report that compares two runs.

A run's program is the set of rules that was fitted to its model. If it holds for another model too,
then the two have learned the same algorithm in the same heads. One such test is a `Crossing`.
"""

from collections.abc import Iterator, Mapping
from itertools import permutations
from pathlib import Path

from graphmech.api.run import Run
from graphmech.errors import GraphmechError
from graphmech.report.check_report import Crossing
from graphmech.rules.judging import theory_of
from graphmech.theories.checking import MAX_TEST_EXAMPLES, check_theory
from graphmech.theories.results import CheckResult


def cross_check_programs(paths: Mapping[str, Path]) -> Iterator[Crossing]:
    """Yields the test of each run's program on each other run's model. `paths` is keyed by run name."""
    runs = {name: Run(path) for name, path in paths.items()}
    for program_name, model_name in permutations(runs, 2):
        result = _test_program(program_run=runs[program_name], model_run=runs[model_name])
        yield Crossing(program_name, model_name, result)


def _test_program(program_run: Run, model_run: Run) -> CheckResult | str:
    """Returns how one run's program fares on another's model and test examples, or why it cannot run."""
    record = program_run.stored_record()
    if record is None or record.rules is None:
        return "it has no stored program"
    task, settings = model_run.task, model_run.settings
    try:
        # This raises if the rules name a head, a role or a keyword that the other run lacks.
        record.checked_against_task(task, settings.model)
        theory = theory_of(record.rules, task, settings.model)
        count = min(MAX_TEST_EXAMPLES, settings.analysis.examples)
        references = model_run.setup.source.examples("test", count)
        return check_theory(model_run, theory, references, None)
    except (ValueError, GraphmechError) as error:
        return str(error)
