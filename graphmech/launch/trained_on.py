"""Finds the examples that a model was trained on before this run, so that none is measured."""

from dataclasses import replace
from pathlib import Path

import numpy

from graphmech.console import if_slow
from graphmech.store import RunFolder, read_json
from graphmech.tasks import Setup
from graphmech.tasks.example import NO_MARKS, Marks

_MOST_RANKS = 8
"""Taken where `trainer.devices` left their number to the machine."""


def with_what_was_seen(setup: Setup) -> Setup:
    origin, asked = setup.settings.origin, setup.settings.evaluates
    if origin.run is None:
        is_named = origin.kind == "imported" and "train_file" in setup.files
        return replace(setup, seen=setup.files["train_file"].marks) if is_named else setup
    # Between two samplers the hash of a graph keeps the splits apart, so nothing need be drawn again.
    measures_its_own = bool(setup.files or (asked and asked.prompts))
    return replace(setup, seen=_trained_on(RunFolder(Path(origin.run)), measures_its_own))


def _trained_on(folder: RunFolder, with_samples: bool) -> Marks:
    """In that run, and in the runs before it. Each keeps what it knew of those, in case they go."""
    if not folder.exists():
        return NO_MARKS
    setup = folder.setup()
    origin, found = setup.settings.origin, [setup.seen]
    if origin.run and Path(origin.run) != folder.path:
        found.append(_trained_on(RunFolder(Path(origin.run)), with_samples))
    if origin.trains and "train" in setup.source.pools:
        found.append(setup.source.pools["train"].marks)
    elif origin.trains and with_samples:
        found.append(_drawn_again(setup, folder))
    return numpy.unique(numpy.concatenate(found))


def _drawn_again(setup: Setup, folder: RunFolder) -> Marks:
    from graphmech.training.batches import BatchMaker

    settings, devices = setup.settings, setup.settings.trainer.get("devices", 1)
    ranks = len(devices) if isinstance(devices, list) else devices
    ranks = ranks if isinstance(ranks, int) and ranks > 0 else _MOST_RANKS
    total = settings.train.steps * settings.trainer.get("accumulate_grad_batches", 1)
    record = folder.curriculum_file
    batches = BatchMaker.of(setup, read_json(record) if record.exists() else ())
    marks = {
        row[0].mark
        for index in if_slow(range(total), "finding what the model was trained on")
        for rank in range(ranks)
        for row in batches.backbone_examples(index, rank, index / total)
    }
    return numpy.fromiter(marks, numpy.uint64)
