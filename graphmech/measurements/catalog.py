"""graphmech's own measurements by name, and those that a config chooses."""

from typing import get_args

from graphmech.config.settings import Settings
from graphmech.config.targets import build
from graphmech.errors import GraphmechError
from graphmech.measurements import (
    accuracy,
    answers,
    cards,
    circuits,
    examples,
    fidelity,
    mechanism,
    memorization,
    merging,
    program,
    reliance,
)
from graphmech.measurements.measurement import Measurement
from graphmech.measurements.subject import Need

OF_A_JOB: dict[str, Measurement] = {
    type(measurement).__name__.lower(): measurement
    for measurement in (
        *(accuracy.Accuracy(), program.Program(), mechanism.Mechanism(), reliance.Reliance()),
        *(memorization.Memorization(), fidelity.Fidelity(), circuits.Circuits(), merging.Merging()),
        *(cards.Cards(), examples.Examples()),
    )
}
BUILT_IN = OF_A_JOB | {"answers": answers.Answers()}
"""Only an evaluation adds the last."""


def chosen_measurements(settings: Settings) -> dict[str, Measurement]:
    if settings.measurements is None:
        return dict(OF_A_JOB)
    measurements: dict[str, Measurement] = {}
    for name, node in settings.chosen_measurements.items():
        measurements[name] = build(f"measurements.{name}", node, Measurement)
        if not {*(needs := measurements[name].needs)} <= {*get_args(Need)}:
            raise GraphmechError(
                f"{type(measurements[name]).__name__}.needs is {needs!r}; use a tuple of "
                "'world', 'transcoders' and 'right answers'"
            )
    return measurements
