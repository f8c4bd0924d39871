"""graphmech's own measurements by name, and those that a config chooses."""

from typing import get_args

from graphmech.config.settings import Settings
from graphmech.config.targets import build
from graphmech.errors import GraphmechError
from graphmech.measurements import Measurement
from graphmech.measurements.accuracy import Accuracy
from graphmech.measurements.answers import Answers
from graphmech.measurements.cards import Cards
from graphmech.measurements.circuits import Circuits
from graphmech.measurements.examples import Examples
from graphmech.measurements.fidelity import Fidelity
from graphmech.measurements.frontier import Frontier
from graphmech.measurements.mechanism import Mechanism
from graphmech.measurements.memorization import Memorization
from graphmech.measurements.merging import Merging
from graphmech.measurements.program import Program
from graphmech.measurements.reliance import Reliance
from graphmech.measurements.reward import Reward
from graphmech.measurements.subject import Need

_OF_THE_MODEL = Accuracy(), Reward(), Frontier(), Program(), Mechanism(), Reliance(), Memorization()
_OF_TRANSCODERS = Fidelity(), Circuits(), Merging(), Cards(), Examples()
OF_A_JOB = {type(taken).__name__.lower(): taken for taken in (*_OF_THE_MODEL, *_OF_TRANSCODERS)}
BUILT_IN = OF_A_JOB | {"answers": Answers()}
"""Only an evaluation adds the last."""


def chosen_measurements(settings: Settings) -> dict[str, Measurement]:
    if settings.measurements is None:
        return dict(OF_A_JOB)
    measurements: dict[str, Measurement] = {}
    for name, node in settings.chosen_measurements.items():
        measurements[name] = build(f"measurements.{name}", node, Measurement)
        # A stored result is read back by its name, so the name must keep its meaning.
        if name in BUILT_IN and not isinstance(measurements[name], type(BUILT_IN[name])):
            raise GraphmechError(
                f"measurements.{name} is the name of one of graphmech's own measurements; "
                f"give {type(measurements[name]).__name__} a name of its own"
            )
        if not {*(needs := measurements[name].needs)} <= {*get_args(Need)}:
            raise GraphmechError(
                f"{type(measurements[name]).__name__}.needs is {needs!r}; use a tuple of "
                "'world', 'transcoders', 'right answers', 'rounds' and 'reward'"
            )
    return measurements
