"""What a run takes from outside, and keeps a copy of: its parent's model, and given prompts."""

import logging
from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy

from graphmech.config.settings import Config, OwnNeurons, Settings, validate
from graphmech.errors import GraphmechError
from graphmech.graphs.world import World
from graphmech.rules.record import PROGRAM_FILE, Record
from graphmech.store.files import read_json, reading, write_atomically
from graphmech.store.folder import RunFolder
from graphmech.store.history import History
from graphmech.tasks import Example, Setup, Task
from graphmech.tasks.example_files import ExampleFile, read_prompts
from graphmech.tasks.scratchpad import MARK
from graphmech.tasks.setup import data_files
from graphmech.tasks.vocab import THOUGHT_WORD

logger = logging.getLogger(__name__)
_STORED_PROGRAM = "stored_program.json"


def trained_run(path: str | Path) -> RunFolder:
    parent = RunFolder.open(path)
    if not parent.weights("backbone").exists():
        raise GraphmechError(
            f"{parent.path} has no trained model; finish it with `graphmech resume {parent.path}`"
        )
    return parent


def whole_config(parent: RunFolder) -> Config:
    """With the keys that came after it was written, at their defaults."""
    stored = parent.config()
    return _merged(validate(stored).model_dump(mode="json"), stored)


def _merged(defaults: Any, stored: Any) -> Any:
    if isinstance(defaults, dict) and isinstance(stored, dict):
        return defaults | {key: _merged(defaults.get(key), value) for key, value in stored.items()}
    return stored


def parent_of(settings: Settings) -> RunFolder | None:
    return None if settings.origin.run is None else RunFolder.open(settings.origin.run)


def parents_world(settings: Settings) -> World | None:
    """The parent run's world, or None if this run asks for another graph."""
    parent = parent_of(settings)
    if parent is None or validate(parent.config()).graph != settings.graph:
        return None
    return parent.world()


def parents_examples(settings: Settings) -> dict[str, ExampleFile]:
    """Of the data files that it read too, if it read them in the same way."""
    if (parent := parent_of(settings)) is None:
        return {}
    theirs, ours = validate(parent.config()), data_files(settings)
    read_by = attrgetter("task", "graph", "format")
    if read_by(theirs) != read_by(settings):
        return {}
    shared = (key for key, path in data_files(theirs).items() if ours.get(key) == path)
    return parent.kept_examples(shared)


def check_tokens(setup: Setup) -> None:
    parent = parent_of(setup.settings)
    if parent is None:
        return
    known, needed = read_json(parent.vocab_file), setup.task.vocab.ids
    # Further training may give a model the tokens of a scratchpad or of thoughts, or take them away.
    may_differ = {MARK, THOUGHT_WORD} if setup.settings.origin.trains else set()
    differing = known.keys() ^ needed.keys()
    if known != needed and not (differing and differing <= may_differ):
        raise GraphmechError(
            f"this task and graph have other tokens ({len(setup.task.vocab):,}) than the model of "
            f"{parent.path} knows ({len(known):,}); keep its task and graph.nodes, and set a "
            "prompt's size with data.max_nodes"
        )


def snapshot_file(folder: RunFolder, step: int) -> Path:
    steps = folder.snapshot_steps()
    if step not in steps:
        nearest = sorted(sorted(steps, key=lambda kept: abs(kept - step))[:4])
        fix = f"the nearest are {', '.join(map(str, nearest))}"
        fix = fix if steps else "train with train.keep_every=N"
        raise GraphmechError(f"{folder.path} has no snapshot of step {step}; {fix}")
    return folder.snapshot(step)


def copy_from_parent(settings: Settings, folder: RunFolder) -> None:
    """All that the new run needs, so that it then stands alone."""
    if (parent := parent_of(settings)) is None:
        return
    _copy_lineage(parent, folder)
    if settings.origin.kind == "continued":
        _copy(parent.weights("backbone"), folder.initial_weights)
        return
    step = settings.evaluates.step if settings.evaluates else None
    stages = ["backbone"]
    weights = parent.weights("backbone") if step is None else snapshot_file(parent, step)
    _copy(weights, folder.weights("backbone"))
    keeps_transcoders = settings.evaluates and not isinstance(settings.transcoder, OwnNeurons)
    if keeps_transcoders and parent.weights("transcoder").exists():
        _copy(parent.weights("transcoder"), folder.weights("transcoder"))
        stages.append("transcoder")
    if settings.evaluates and not settings.analysis.refit and step is None:
        is_same_model = validate(parent.config()).model == settings.model
        programs = parent.path / PROGRAM_FILE, parent.path / _STORED_PROGRAM
        for file in [file for file in programs if is_same_model and file.exists()][:1]:
            _copy(file, folder.path / _STORED_PROGRAM)
    history, known = History(folder.history_file), parent.history()
    for stage in stages:
        for logged_at, figures in known.of(stage).items():
            if step is None or logged_at <= step:
                history.add(stage, logged_at, figures)
    history.write()


def _copy_lineage(parent: RunFolder, folder: RunFolder) -> None:
    """Keep what tells the model's training examples from others, for when the earlier runs move."""
    copy = folder
    for run in parent.lineage():
        copy = RunFolder(copy.parent_copy)
        for file in run.defining_files():
            _copy(file, copy.path / file.relative_to(run.path))


def stored_program(folder: RunFolder) -> Record | None:
    """The program that an evaluation took over with its model."""
    if not (folder.path / _STORED_PROGRAM).exists():
        return None
    with reading(folder.path / _STORED_PROGRAM) as path:
        record = Record.read(**read_json(path))
    return record if record.rules else None  # format 3 stored formulas alone


def _copy(source: Path, target: Path) -> None:
    with reading(source):
        write_atomically(target, source.read_bytes())


def given_prompts(setup: Setup, folder: RunFolder) -> list[Example]:
    """Empty for a run that draws its own test examples."""
    asked = setup.settings.evaluates
    if asked is None or asked.prompts is None:
        return []
    path = folder.prompts_file if folder.world_file.exists() else Path(asked.prompts)
    prompts = read_prompts(setup.task, path)
    if not any(map(setup.task.has_answer, prompts)):
        raise GraphmechError(
            f"for every prompt in {path.name}, {setup.task.no_answer}; there is nothing to grade"
        )
    marks = numpy.array([prompt.mark for prompt in prompts], numpy.uint64)
    if trained := numpy.isin(marks, setup.seen).sum():
        if trained == len(prompts):
            raise GraphmechError(
                f"the model was trained on every prompt in {path.name}, so none can be measured; "
                "give others, or ask for its answers with run.answer(prompts) in Python"
            )
        logger.warning(
            "Answered but not measured, since the model was trained on them: %s", trained
        )
    return prompts


def keep_prompts(prompts: Sequence[Example], task: Task, folder: RunFolder) -> None:
    if prompts:
        lines = (f"{task.vocab.decode(example.prompt)}\n" for example in prompts)
        write_atomically(folder.prompts_file, "".join(lines))
