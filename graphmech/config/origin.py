"""Where a run's model came from."""

from typing import Annotated, Any, Literal

from pydantic import Field

from graphmech.config.section import CountOrZero, Section

Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Origin(Section):
    """It is settled once, when the run is made, and handed on to every run that takes the model."""

    kind: Literal["trained", "reused", "continued", "snapshot", "imported"]
    run: str | None = None
    """The folder from which the weights were taken."""
    checkpoint: str | None = None
    """From which they were first imported."""
    vocabulary: str | None = None
    """The file that gave an imported model's tokens their ids."""
    step: CountOrZero | None = None
    """Of a snapshot, in the run that trained it."""
    weights_seed: Seed
    """Of the model's first, untrained weights."""
    world_seed: Seed
    """Used unless `graph.seed` is set."""

    @property
    def trains(self) -> bool:
        """Whether this run trains the model."""
        return self.kind in ("trained", "continued")

    def handed_on(self, run: str, trains: bool, step: int | None = None) -> "Origin":
        """The origin of a model that is taken from `run`, whose origin this is."""
        step = None if trains else self.step if step is None else step
        kind = "continued" if trains else "reused" if step is None else "snapshot"
        return self.model_copy(update={"kind": kind, "run": run, "step": step})


def implied_origin(config: dict[str, Any]) -> dict[str, Any]:
    """For a run that trains its own model, and for folders in formats 1 and 2, which kept no origin."""
    evaluated, first_seed = config.get("evaluates") or {}, config.get("untrained_seed")
    run = evaluated.get("run") or config.get("from_run") or config.get("init_from")
    seed = config.get("seed") if first_seed is None else first_seed
    kind = "trained" if run is None else "continued" if config.get("init_from") else "reused"
    step = evaluated.get("step")
    seeds = {"weights_seed": seed, "world_seed": seed}
    kind = kind if step is None else "snapshot"
    return {"kind": kind, "run": run and str(run), "step": step} | seeds
