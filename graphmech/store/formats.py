"""Stamps a stored config with its format and with what wrote it, and migrates configs of older formats.

- Format 2 adds config keys and files, and lets a run lack what its chosen measurements did not make.
- Format 3 adds the program and the model's origin.
- Format 4 adds what the model was trained on before.
- Format 5 adds `parent/`, the settings and data of the run that the model came from. It stores a program
  without formulas, as `rules/record.py` says.

Each addition has a default, or follows from the other keys. So only what was removed or renamed needs a
migration here. An older form of any other file is handled where that file is read.
"""

import json
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from graphmech.config.settings import Config
from graphmech.errors import GraphmechError

FORMAT_VERSION = 5
_STAMP_KEYS = ("format_version", "versions", "git_commit")
_STAMPED_PACKAGES = ("graphmech", "torch", "lightning", "hydra-core", "networkx", "numpy", "wandb")

_CALLBACKS_MODULE = "graphmech.training.callbacks"
_OLD_CALLBACK_CLASS = re.compile(rf"{re.escape(_CALLBACKS_MODULE)}\.(?!Measure)(\w+)Callback")

_GROUPS_REPLACED_IN_OLD_JOBS = {
    "task": ["task"],
    "graph": ["graph", "data"],
    "experiment": ["task", "graph", "data", "train"],
    "recipe": ["task", "graph", "data", "train"],
}
"""Under `init_from` in formats 1 and 2, an override of each key replaced these groups of the parent."""


def add_stamp(config: Config) -> Config:
    """Returns the config with the format, the packages' versions and graphmech's commit in front."""
    stamp = {
        "format_version": FORMAT_VERSION,
        "versions": _package_versions(),
        "git_commit": _git_commit(),
    }
    return stamp | config


def read_stamped(stored: Config, folder: Path) -> Config:
    """Returns a stored config or plan without its stamp, and migrated. Raises if its format is unknown."""
    if stored["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise GraphmechError(
            f"{folder} has format version {stored['format_version']} and this graphmech "
            f"reads up to version {FORMAT_VERSION}; upgrade graphmech"
        )
    return {key: _migrate(value) for key, value in stored.items() if key not in _STAMP_KEYS}


def _migrate(node: Any) -> Any:
    """Returns a part of a stored config in the current format."""
    if isinstance(node, list):
        return [_migrate(item) for item in node]
    if not isinstance(node, dict):
        return node

    # Up to format 4, `analysis.program_lines` limited a program's weighted formulas.
    is_analysis_group = "program_examples" in node
    if is_analysis_group:
        return {key: value for key, value in node.items() if key != "program_lines"}

    # Up to format 3, each measurement had a callback class of its own, such as `AccuracyCallback`.
    if old_callback := _OLD_CALLBACK_CLASS.fullmatch(str(node.get("_target_"))):
        measurement = old_callback[1].lower()
        new_target = f"{_CALLBACKS_MODULE}.MeasureCallback"
        return {"measurement": measurement} | node | {"_target_": new_target}

    return {key: _migrate(value) for key, value in node.items()}


def with_asked_keys(config: Config, overrides: list[str]) -> Config:
    """Returns a planned job's config with the key `asked`, which plans in formats 1 and 2 lack.

    `asked` records what the user asked for: it maps each override to the config keys that it sets. A job
    with a parent run needs it, since it inherits all other keys from the parent.

    In those formats, a preset under `init_from` replaced whole groups of the parent's keys. So the
    overrides `["graph=fresh", "train.steps=9"]` give
    `{"graph=fresh": ["graph", "data"], "train.steps=9": ["train.steps"]}`.
    """
    parent = config.get("from_run") or config.get("init_from")
    if "asked" in config or parent is None:
        return config
    asked = {}
    for override in overrides:
        key = override.lstrip("+~").partition("=")[0]
        if config.get("init_from") and key in _GROUPS_REPLACED_IN_OLD_JOBS:
            asked[override] = list(_GROUPS_REPLACED_IN_OLD_JOBS[key])
        else:
            asked[override] = [key]
    return config | {"asked": asked}


def _package_versions() -> dict[str, str]:
    versions = {}
    for package in _STAMPED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _git_commit() -> str | None:
    """Returns graphmech's own commit, from its checkout or from pip's record of a git install."""
    checkout = Path(__file__).resolve().parents[2]
    with suppress(OSError, subprocess.CalledProcessError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            result = subprocess.run(command, cwd=checkout, capture_output=True, check=True)
            return result.stdout.decode().strip()
    with suppress(metadata.PackageNotFoundError, KeyError):
        install_record = metadata.distribution("graphmech").read_text("direct_url.json") or "{}"
        return str(json.loads(install_record)["vcs_info"]["commit_id"])
    return None
