"""The prompts that an evaluation was given. Its folder keeps a copy."""

from collections.abc import Sequence
from pathlib import Path

from graphmech.errors import GraphmechError
from graphmech.store.files import write_atomically
from graphmech.store.folder import RunFolder
from graphmech.tasks.example import Example
from graphmech.tasks.example_files import read_prompts
from graphmech.tasks.setup import Setup
from graphmech.tasks.task import Task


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
    return prompts


def keep_prompts(prompts: Sequence[Example], task: Task, folder: RunFolder) -> None:
    if prompts:
        write_atomically(
            folder.prompts_file, "".join(f"{task.vocab.decode(one.prompt)}\n" for one in prompts)
        )
