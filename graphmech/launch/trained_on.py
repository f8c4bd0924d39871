"""Tells a new job what its model was trained on in earlier runs, so that it measures none of that.

An example is known by its hash, which is `Example.split_hash` and, in an array, is called `marks`.
`graphmech/training/trained_on.py` finds the hashes of the training examples.
"""

from dataclasses import replace
from pathlib import Path

import numpy

from graphmech.store.reuse import parent_of
from graphmech.tasks import Setup
from graphmech.tasks.example import NO_HASHES, Hashes
from graphmech.tasks.example_files import read_prompts
from graphmech.training.trained_on import listed_for_training, trained_on


def with_earlier_training(setup: Setup) -> Setup:
    """Returns the setup with `seen` filled in: the hashes of the model's earlier training examples.

    Part of that training may be unknown, because a file or a folder has been lost. This then raises if
    an example that the job would measure could have been in that part.
    """
    settings = setup.settings
    if settings.origin.kind == "imported":
        return replace(setup, seen=listed_for_training(setup))
    parent = parent_of(settings)
    if parent is None:
        return setup

    prompts_file = settings.evaluates.prompts if settings.evaluates else None
    # Finding the sampled training examples takes time, since every batch must be drawn again. Sampled
    # test examples cannot be among them, since a graph's hash decides its split. The user's own can.
    has_outside_examples = bool(setup.files or prompts_file)
    training = trained_on(parent, with_samples=has_outside_examples)
    setup = replace(setup, seen=training.marks, earlier_trainings=parent.trainings())
    if training.gaps:  # parts of the training whose examples are lost
        training.refuse_doubtful(_hashes_of_fixed_examples(setup, prompts_file))
    return setup


def _hashes_of_fixed_examples(setup: Setup, prompts_file: str | None) -> Hashes:
    """Returns the hashes of the user's prompts, or else of the job's fixed validation and test examples."""
    if prompts_file:
        examples = read_prompts(setup.task, Path(prompts_file))
        return numpy.array([example.split_hash for example in examples], numpy.uint64)
    hashes = [pool.marks for split, pool in setup.source.pools.items() if split != "train"]
    return numpy.concatenate([NO_HASHES, *hashes])
