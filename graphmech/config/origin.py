"""The record of where a run's model came from."""

from typing import Annotated, Any, Literal

from pydantic import Field

from graphmech.config.section import CountOrZero, Section

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Origin(Section):
    """A model's provenance. It is fixed when the run is made, and handed on to runs that take the model.

    The kinds are:

        trained     this run trains it from random weights
        continued   this run trains it further, from another run's weights (`init_from`)
        reused      it is another run's final model, unchanged (`from_run`, or `graphmech evaluate`)
        snapshot    it is another run's model as it was at `step`, unchanged
        imported    it was converted from a checkpoint that graphmech did not write
    """

    kind: Literal["trained", "reused", "continued", "snapshot", "imported"]
    run: str | None = None
    """The run folder from which the weights were taken."""
    checkpoint: str | None = None
    """The outside checkpoint from which the weights were first imported."""
    vocabulary: str | None = None
    """The file that gave an imported model's tokens their ids."""
    step: CountOrZero | None = None
    """The training step at which a snapshot was taken."""
    weights_seed: Seed
    """The seed of the model's first, untrained weights."""
    world_seed: Seed
    """The seed of the generated world, unless `graph.seed` is set."""

    @property
    def trains(self) -> bool:
        """Returns whether this run trains the model."""
        return self.kind in ("trained", "continued")

    def handed_on(self, run: str, trains: bool, step: int | None = None) -> "Origin":
        """Returns the origin for a new run that takes the model of `run`, whose origin is `self`.

        `trains` says whether the new run trains it further, and `step` chooses a snapshot.
        """
        if trains:
            return self.model_copy(update={"kind": "continued", "run": run, "step": None})
        if step is None:
            step = self.step  # a snapshot that is reused is still that snapshot
        kind = "reused" if step is None else "snapshot"
        return self.model_copy(update={"kind": kind, "run": run, "step": step})


def implied_origin(config: dict[str, Any]) -> dict[str, Any]:
    """Returns the `origin` section for a config that has none, worked out from its other keys.

    That is the case for a new run that trains its own model, and for run folders in formats 1 and 2.
    """
    evaluation = config.get("evaluates") or {}
    parent_run = evaluation.get("run") or config.get("from_run") or config.get("init_from")
    step = evaluation.get("step")
    if step is not None:
        kind = "snapshot"
    elif parent_run is None:
        kind = "trained"
    elif config.get("init_from"):
        kind = "continued"
    else:
        kind = "reused"

    seed = config.get("untrained_seed")  # only old folders have this key
    if seed is None:
        seed = config.get("seed")
    return {
        "kind": kind,
        "run": None if parent_run is None else str(parent_run),
        "step": step,
        "weights_seed": seed,
        "world_seed": seed,
    }
