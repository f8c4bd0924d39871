"""Find out how a transformer reasons over graphs.

The names here are the public API. Each is imported on first use, so the command starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphmech.api.explanation import Explanation, Mechanism
    from graphmech.api.export import export_run
    from graphmech.api.program import Program
    from graphmech.api.run import Run, load_run
    from graphmech.api.trace import Trace
    from graphmech.errors import GraphmechError
    from graphmech.graphs.reading.files import read_graph
    from graphmech.launch.commands import (
        compare,
        load_demo,
        resume,
        run_job,
        sample,
        write_demo,
        write_report,
    )
    from graphmech.launch.evaluating import evaluate, timeline
    from graphmech.measurements.measurement import Measurement, Result, Subject
    from graphmech.report.explorer import explore
    from graphmech.report.trace_files import write_circuit, write_trace
    from graphmech.tasks.example import Evidence, Example, Query
    from graphmech.tasks.task import Task
    from graphmech.tasks.vocab import END
    from graphmech.tracing.graph import Kind
    from graphmech.tracing.interventions import Feature

__all__ = [
    "END",
    "Evidence",
    "Example",
    "Explanation",
    "Feature",
    "GraphmechError",
    "Kind",
    "Measurement",
    "Mechanism",
    "Program",
    "Query",
    "Result",
    "Run",
    "Subject",
    "Task",
    "Trace",
    "compare",
    "evaluate",
    "explore",
    "export_run",
    "load_demo",
    "load_run",
    "read_graph",
    "resume",
    "run_job",
    "sample",
    "timeline",
    "write_circuit",
    "write_demo",
    "write_report",
    "write_trace",
]

_HOMES = {
    "api.explanation": ("Explanation", "Mechanism"),
    "api.export": ("export_run",),
    "api.program": ("Program",),
    "api.run": ("Run", "load_run"),
    "api.trace": ("Trace",),
    "errors": ("GraphmechError",),
    "graphs.reading.files": ("read_graph",),
    "launch.commands": (
        "compare",
        "load_demo",
        "resume",
        "run_job",
        "sample",
        "write_demo",
        "write_report",
    ),
    "launch.evaluating": ("evaluate", "timeline"),
    "measurements.measurement": ("Measurement", "Result", "Subject"),
    "report.explorer": ("explore",),
    "report.trace_files": ("write_circuit", "write_trace"),
    "tasks.example": ("Evidence", "Example", "Query"),
    "tasks.task": ("Task",),
    "tasks.vocab": ("END",),
    "tracing.graph": ("Kind",),
    "tracing.interventions": ("Feature",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"graphmech.{module}"), name)
    raise AttributeError(f"module 'graphmech' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
