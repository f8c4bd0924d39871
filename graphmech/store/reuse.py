"""What a run takes from outside: its parent's model and data, and the user's own prompts.

A parent is the run that `from_run`, `init_from` or `graphmech evaluate` names. The new run copies all
that it needs, so that it still opens after the parent has been moved or deleted.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy

from graphmech.config.settings import Config, MlpNeurons, Settings, validate
from graphmech.errors import GraphmechError
from graphmech.graphs.world import World
from graphmech.rules.record import PROGRAM_FILE, Record
from graphmech.store.files import read_json, reading, write_atomically
from graphmech.store.folder import RunFolder
from graphmech.store.history import History
from graphmech.tasks import Example, Setup, Task
from graphmech.tasks.example_files import ExampleFile, read_prompts
from graphmech.tasks.scratchpad import THEN
from graphmech.tasks.setup import data_files
from graphmech.tasks.vocab import THOUGHT_WORD

logger = logging.getLogger(__name__)

_INHERITED_PROGRAM_FILE = "stored_program.json"
_MAX_SUGGESTED_STEPS = 4
_OPTIONAL_TOKENS = {THEN, THOUGHT_WORD}
"""The tokens that end a scratchpad and stand for a thought. Further training may add or drop them."""


def trained_run(path: str | Path) -> RunFolder:
    """Opens a run, and raises unless its backbone has finished training."""
    folder = RunFolder.open(path)
    if not folder.weights("backbone").exists():
        raise GraphmechError(
            f"{folder.path} has no trained model; finish it with `graphmech resume {folder.path}`"
        )
    return folder


def config_with_defaults(parent: RunFolder) -> Config:
    """Returns a run's stored config, with the defaults of any keys that graphmech has gained since."""
    stored = parent.config()
    with_defaults = validate(stored).model_dump(mode="json")
    return _deep_merge(with_defaults, stored)


def _deep_merge(defaults: Any, stored: Any) -> Any:
    if not (isinstance(defaults, dict) and isinstance(stored, dict)):
        return stored
    return defaults | {key: _deep_merge(defaults.get(key), value) for key, value in stored.items()}


def parent_of(settings: Settings) -> RunFolder | None:
    """Opens the parent's original folder, which a run needs while it is made. None is no parent."""
    if settings.origin.run is None:
        return None
    return RunFolder.open(settings.origin.run)


def parents_world(settings: Settings) -> World | None:
    """Returns the parent run's world, or None if this run has no parent or asks for another graph."""
    parent = parent_of(settings)
    if parent is None or validate(parent.config()).graph != settings.graph:
        return None
    return parent.world()


def parents_examples(settings: Settings) -> dict[str, ExampleFile]:
    """Returns the parent's stored copies of the data files that both runs name.

    There are none if the runs differ in their task, graph or format, and so would parse a file differently.
    """
    parent = parent_of(settings)
    if parent is None:
        return {}
    parent_settings = validate(parent.config())
    parses_files_alike = (
        parent_settings.task == settings.task
        and parent_settings.graph == settings.graph
        and parent_settings.format == settings.format
    )
    if not parses_files_alike:
        return {}
    our_files = data_files(settings)
    parents_files = data_files(parent_settings)
    shared_keys = [key for key, path in parents_files.items() if our_files.get(key) == path]
    return parent.stored_examples(shared_keys)


def check_tokens(setup: Setup) -> None:
    """Raises unless the parent's model has the vocabulary that this run's task needs."""
    parent = parent_of(setup.settings)
    if parent is None:
        return
    parents_ids = read_json(parent.vocab_file)
    our_ids = setup.task.vocab.ids
    if parents_ids == our_ids:
        return
    added_or_dropped = parents_ids.keys() ^ our_ids.keys()
    if setup.settings.origin.trains and added_or_dropped and added_or_dropped <= _OPTIONAL_TOKENS:
        return
    raise GraphmechError(
        f"this task and graph have other tokens ({len(setup.task.vocab):,}) than the model of "
        f"{parent.path} knows ({len(parents_ids):,}); keep its task and graph.nodes, and set a "
        "prompt's size with data.max_nodes"
    )


def snapshot_file(folder: RunFolder, step: int) -> Path:
    """Returns the path of a snapshot that must exist. Otherwise it raises, and names the nearest steps."""
    saved_steps = folder.snapshot_steps()
    if step in saved_steps:
        return folder.snapshot(step)
    if saved_steps:
        nearest_first = sorted(saved_steps, key=lambda saved: abs(saved - step))
        suggested = sorted(nearest_first[:_MAX_SUGGESTED_STEPS])
        advice = f"the nearest are {', '.join(map(str, suggested))}"
    else:
        advice = "train with train.keep_every=N"
    raise GraphmechError(f"{folder.path} has no snapshot of step {step}; {advice}")


def copy_from_parent(settings: Settings, folder: RunFolder) -> None:
    """Copies all that a new run needs from its parent into the new run's folder.

    - A run that trains the model further (`init_from`) takes the weights as its starting point.
    - A run that reuses the model (`from_run`) takes the weights as its own result, with their history.
    - An evaluation does too, perhaps at a snapshot's step, and also takes the transcoders and the program.
    """
    parent = parent_of(settings)
    if parent is None:
        return
    _copy_lineage(parent, folder)
    if settings.origin.kind == "continued":
        _copy_file(parent.weights("backbone"), folder.initial_weights)
        return

    step = None if settings.evaluates is None else settings.evaluates.step
    weights = parent.weights("backbone") if step is None else snapshot_file(parent, step)
    _copy_file(weights, folder.weights("backbone"))
    copied_stages = ["backbone"]

    if settings.evaluates is not None:
        uses_transcoders = not isinstance(settings.transcoder, MlpNeurons)
        if uses_transcoders and parent.weights("transcoder").exists():
            _copy_file(parent.weights("transcoder"), folder.weights("transcoder"))
            copied_stages.append("transcoder")
        if _keeps_parents_program(settings, parent, step):
            _copy_program(parent, folder)

    _copy_history(parent, folder, copied_stages, last_step=step)


def _copy_lineage(parent: RunFolder, folder: RunFolder) -> None:
    """Copies each ancestor's config and data, into `parent/`, `parent/parent/` and so on.

    From those, the examples that the model was trained on can be drawn again, and kept out of tests.
    """
    destination = folder.parent_copy
    for ancestor in parent.lineage():
        for file in ancestor.defining_files():
            _copy_file(file, destination / file.relative_to(ancestor.path))
        destination = RunFolder(destination).parent_copy


def _keeps_parents_program(settings: Settings, parent: RunFolder, step: int | None) -> bool:
    """Returns whether an evaluation has the very model that the parent's program describes, and no refit."""
    if settings.analysis.refit or step is not None:
        return False
    return validate(parent.config()).model == settings.model


def _copy_program(parent: RunFolder, folder: RunFolder) -> None:
    """Copies the parent's own program or, if it has none, the one that it inherited in turn."""
    source = parent.path / PROGRAM_FILE
    if not source.exists():
        source = parent.path / _INHERITED_PROGRAM_FILE
    if source.exists():
        _copy_file(source, folder.path / _INHERITED_PROGRAM_FILE)


def _copy_history(
    parent: RunFolder, folder: RunFolder, stages: list[str], last_step: int | None
) -> None:
    history = History(folder.history_file)
    parents_history = parent.history()
    for stage in stages:
        for step, metrics in parents_history.of(stage).items():
            if last_step is None or step <= last_step:
                history.add(stage, step, metrics)
    history.write()


def _copy_file(source: Path, target: Path) -> None:
    with reading(source):
        write_atomically(target, source.read_bytes())


def stored_program(folder: RunFolder) -> Record | None:
    """Returns the program that an evaluation inherited with its model, or None if it has none."""
    path = folder.path / _INHERITED_PROGRAM_FILE
    if not path.exists():
        return None
    with reading(path):
        program = Record.read(**read_json(path))
    return program if program.rules else None  # format 3 stored formulas alone


def read_user_prompts(setup: Setup, folder: RunFolder) -> list[Example]:
    """Returns the user's own prompts for an evaluation, or none if the run draws its test examples.

    Raises if not one of them can be measured.
    """
    evaluation = setup.settings.evaluates
    if evaluation is None or evaluation.prompts is None:
        return []
    # Once the run's setup is stored, which ends with world.json, the folder has its own copy.
    has_own_copy = folder.world_file.exists()
    path = folder.prompts_file if has_own_copy else Path(evaluation.prompts)
    prompts = read_prompts(setup.task, path)
    if not any(setup.task.has_answer(prompt) for prompt in prompts):
        raise GraphmechError(
            f"for every prompt in {path.name}, {setup.task.no_answer}; there is nothing to grade"
        )

    hashes = numpy.array([prompt.split_hash for prompt in prompts], numpy.uint64)
    trained_on_count = numpy.isin(hashes, setup.seen).sum()
    if trained_on_count == len(prompts):
        raise GraphmechError(
            f"the model was trained on every prompt in {path.name}, so none can be measured; "
            "give others, or ask for its answers with run.answer(prompts) in Python"
        )
    if trained_on_count:
        logger.warning(
            "Answered but not measured, since the model was trained on them: %s", trained_on_count
        )
    return prompts


def write_user_prompts(prompts: Sequence[Example], task: Task, folder: RunFolder) -> None:
    """Writes the user's own prompts, if there are any, into the run's folder."""
    if prompts:
        lines = (f"{task.vocab.decode(example.prompt)}\n" for example in prompts)
        write_atomically(folder.prompts_file, "".join(lines))
