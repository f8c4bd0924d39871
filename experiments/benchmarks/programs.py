"""The time and memory that fitting and judging a program take, each in a process of its own.

python -m experiments.benchmarks.programs RUN [RUN ...]
"""

import sys
from typing import Any

import graphmech
from experiments.benchmarks.measuring import in_fresh_process, peak_mb, save, seconds
from graphmech.measurements.program import Program


def measure(path: str) -> dict[str, Any]:
    """From the loaded model on, so sampling the examples counts too."""
    run, found = graphmech.load_run(path, "cpu"), []
    subject = graphmech.Subject(run.setup, run.model, None, "test", run.settings.analysis.examples)
    taken = seconds(lambda: found.append(Program().take(subject)))
    figures = {name: found[0].figures[f"program/{name}"] for name in ("confirmed", "rules")}
    return {"seed": run.settings.seed, "seconds": taken, "peak_mb": peak_mb()} | figures


if __name__ == "__main__":
    save("programs", [in_fresh_process(measure, path) for path in sys.argv[1:]])
