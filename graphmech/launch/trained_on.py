"""Tells a new job what its model was trained on before, so that it measures none of that."""

from dataclasses import replace
from pathlib import Path

import numpy

from graphmech.store.reuse import parent_of
from graphmech.tasks import Setup
from graphmech.tasks.example import NO_MARKS, Marks
from graphmech.tasks.example_files import read_prompts
from graphmech.training.trained_on import listed_for_training, trained_on


def with_what_was_seen(setup: Setup) -> Setup:
    """The setup with its model's past. Raises if the job would measure what may be in that past."""
    settings = setup.settings
    if settings.origin.kind == "imported":
        return replace(setup, seen=listed_for_training(setup))
    parent = parent_of(settings)
    if parent is None:
        return setup
    prompts = settings.evaluates.prompts if settings.evaluates else None
    # Between two samplers the hash of a graph keeps the splits apart, so nothing need be drawn again.
    trained = trained_on(parent, with_samples=bool(setup.files or prompts))
    setup = replace(setup, seen=trained.marks, earlier_trainings=parent.trainings())
    if trained.gaps:
        trained.refuse_doubtful(_not_sampled(setup, prompts))
    return setup


def _not_sampled(setup: Setup, prompts: str | None) -> Marks:
    """The examples that the job would measure, but for those that it samples."""
    if prompts:
        given = read_prompts(setup.task, Path(prompts))
        return numpy.array([example.mark for example in given], numpy.uint64)
    measured = [pool.marks for split, pool in setup.source.pools.items() if split != "train"]
    return numpy.concatenate([NO_MARKS, *measured])
