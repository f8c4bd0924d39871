"""The prompts that an evaluation was given. Its folder keeps a copy."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy

from graphmech.errors import GraphmechError
from graphmech.store.files import write_atomically
from graphmech.store.folder import RunFolder
from graphmech.tasks.example import Example
from graphmech.tasks.example_files import read_prompts
from graphmech.tasks.setup import Setup
from graphmech.tasks.task import Task

logger = logging.getLogger(__name__)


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
