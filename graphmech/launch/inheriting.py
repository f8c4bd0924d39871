"""What a job inherits with a model from elsewhere: settings, and examples that it must not measure."""

import logging
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy

from graphmech.config.settings import Config, validate
from graphmech.console import if_slow
from graphmech.errors import GraphmechError
from graphmech.store import RunFolder, read_json
from graphmech.store.reuse import trained_run, whole_config
from graphmech.tasks import Setup
from graphmech.tasks.example import NO_MARKS, Marks

logger = logging.getLogger(__name__)

MADE_THE_MODEL = ("task", "graph", "format", "data", "model", "train")
_NAME_A_KIND = ("task._target_", "graph.kind")


def inherit(config: Config) -> Config:
    """The config with that run's settings, but for those that were asked for and can still change."""
    given = [key for key in ("from_run", "init_from") if config.get(key) is not None]
    if len(given) > 1:
        raise GraphmechError("from_run reuses a model and init_from trains it on; give one of them")
    if not given:
        return config
    [way] = given
    parent, trains = trained_run(str(config[way])), way == "init_from"
    stored, asked = whole_config(parent), config.get("asked") or {}
    fixed = ("model",) if trains else MADE_THE_MODEL
    for override, keys in asked.items():
        of_the_model = (key for key in keys if _group(key) in fixed)
        ignored = [key for key in of_the_model if _value(key, config) != _value(key, stored)]
        acts = any(_group(key) not in (*fixed, "trainer") for key in keys)
        restates = not set(keys).isdisjoint(_NAME_A_KIND)
        if not set(ignored).isdisjoint(_NAME_A_KIND) or (ignored and not (acts or restates)):
            raise GraphmechError(
                f"{override} conflicts with {way}, whose model was trained otherwise; drop it"
            )
        if ignored:
            listed = ", ".join(ignored)
            logger.warning("With %s, these keys of %s are ignored: %s", way, override, listed)
    taken = deepcopy({group: stored[group] for group in MADE_THE_MODEL})
    for key in (key for keys in asked.values() for key in keys):
        if _group(key) in taken and _group(key) not in fixed:
            # Another kind of task or graph has other keys, so its whole group is new.
            _copy(_group(key) if key in _NAME_A_KIND else key, config, taken)
    path = str(parent.path.resolve())
    origin = validate(stored).origin.handed_on(path, trains)
    return config | taken | {way: path, "origin": origin.model_dump()}


def _group(key: str) -> str:
    return key.partition(".")[0]


def _value(key: str, node: Any) -> Any:
    for name in key.split("."):
        node = node.get(name) if isinstance(node, dict) else None
    return node


def _copy(key: str, source: Config, target: Config) -> None:
    *groups, name = key.split(".")
    for group in groups:
        target = target.setdefault(group, {})
    target[name] = deepcopy(_value(key, source))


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
