"""Does a second fit, on other validation prompts, give the rules that a run has stored?

python -m experiments.benchmarks.refits RUN [RUN ...]
"""

import sys
from typing import Any

import graphmech
from experiments.benchmarks.measuring import save
from graphmech.measurements.stored import StoredFindings
from graphmech.programs.fitting import fit_program
from graphmech.programs.record import PROGRAM_FILE, Record


def measure(path: str) -> dict[str, Any]:
    run = graphmech.load_run(path, "cpu")
    prompts = run.setup.source.examples("val", run.settings.analysis.program_examples, "again")
    first = StoredFindings(run.folder).record(PROGRAM_FILE, Record).rules
    second = fit_program(run, run.with_answers(prompts), None).rules
    assert first and second
    ours, theirs = ([(r.unit, r.filters, r.keeps) for r in one.rules] for one in (first, second))
    same = {"same_rules": ours == theirs, "same_answers": first.answers == second.answers}
    return {"seed": run.settings.seed} | {name: int(value) for name, value in same.items()}


if __name__ == "__main__":
    save("refits", list(map(measure, sys.argv[1:])))
