"""Does a second fit, on other validation prompts, give the rules that a run has stored?

python -m experiments.benchmarks.refits RUN [RUN ...]
"""

import sys
from typing import Any

import graphmech
from experiments.benchmarks.measuring import save
from graphmech.measurements.stored import StoredFindings
from graphmech.rules.fitting import fit_rules
from graphmech.rules.language import Rules
from graphmech.rules.record import PROGRAM_FILE, Record


def _comparable(program: Rules) -> tuple[list[Any], list[Any], list[Any]]:
    """Returns the rules' heads, their conditions, and the answers, with each set named for its rule."""
    numbered = {
        keep.name: f"rule_{number}"
        for number, rule in enumerate(program.rules)
        for keep in rule.keeps
    }
    program = program.renamed(numbered)
    conditions = [[(set(f.matches), f.is_preference) for f in r.filters] for r in program.rules]
    answers = [(set(a.guards), set(a.votes), set(a.among), set(a.but)) for a in program.answers]
    return [rule.head_group for rule in program.rules], conditions, answers


def measure(path: str) -> dict[str, Any]:
    run = graphmech.load_run(path, "cpu")
    prompts = run.setup.source.examples("val", run.settings.analysis.program_examples, "again")
    first = StoredFindings(run.folder).record(PROGRAM_FILE, Record.read).rules
    assert first
    heads, conditions, answers = (
        ours == theirs
        for ours, theirs in zip(
            _comparable(first), _comparable(fit_rules(run, prompts)), strict=True
        )
    )
    same = {"same_heads": heads, "same_rules": heads and conditions, "same_answers": answers}
    return {"seed": run.settings.seed} | {name: int(value) for name, value in same.items()}


if __name__ == "__main__":
    save("refits", list(map(measure, sys.argv[1:])))
