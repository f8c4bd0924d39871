"""Lists graphmech's own measurements by name, and builds those that a config chooses."""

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

DEFAULT_MEASUREMENTS: dict[str, Measurement] = {
    "accuracy": Accuracy(),
    "reward": Reward(),
    "frontier": Frontier(),
    "program": Program(),
    "mechanism": Mechanism(),
    "reliance": Reliance(),
    "memorization": Memorization(),
    "fidelity": Fidelity(),
    "circuits": Circuits(),
    "merging": Merging(),
    "cards": Cards(),
    "examples": Examples(),
}
"""The measurements that a job takes by default, in the order of their sections in its report."""

BUILT_IN: dict[str, Measurement] = DEFAULT_MEASUREMENTS | {"answers": Answers()}
"""All of graphmech's own measurements. Only `graphmech evaluate` adds `answers`."""


def chosen_measurements(settings: Settings) -> dict[str, Measurement]:
    """Builds the measurements that the config chooses, a user's among them, and returns them by name."""
    if settings.measurements is None:  # an older run's config lists none
        return dict(DEFAULT_MEASUREMENTS)
    measurements: dict[str, Measurement] = {}
    for name, config in settings.chosen_measurements.items():
        measurement: Measurement = build(f"measurements.{name}", config, Measurement)
        _check_name_and_needs(name, measurement)
        measurements[name] = measurement
    return measurements


def _check_name_and_needs(name: str, measurement: Measurement) -> None:
    class_name = type(measurement).__name__
    # A stored result is read back by its name, so a built-in name must keep its meaning.
    if name in BUILT_IN and not isinstance(measurement, type(BUILT_IN[name])):
        raise GraphmechError(
            f"measurements.{name} is the name of one of graphmech's own measurements; "
            f"give {class_name} a name of its own"
        )
    if not set(measurement.needs).issubset(get_args(Need)):
        raise GraphmechError(
            f"{class_name}.needs is {measurement.needs!r}; use a tuple of "
            "'world', 'transcoders', 'right answers', 'rounds' and 'reward'"
        )
