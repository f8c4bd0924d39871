"""Which format a folder is in, and what wrote it.

Format 2 adds config keys and files to format 1, and lets a run lack what its chosen measurements did
not make. Format 3 adds the program and the model's origin, and format 4 what the model was trained on
before. Format 5 adds `parent/`, the settings and data of the run that the model came from, and stores a
program without formulas, as `rules/record.py` says. Each addition has a default, or follows from the
other keys.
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
_PACKAGES = ("graphmech", "torch", "lightning", "hydra-core", "networkx", "numpy", "wandb")


def stamped(config: Config) -> Config:
    stamp = {"format_version": FORMAT_VERSION, "versions": _versions(), "git_commit": _git_commit()}
    return stamp | config


def unstamped(stored: Config, folder: Path) -> Config:
    if stored["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise GraphmechError(
            f"{folder} has format version {stored['format_version']} and this graphmech "
            f"reads up to version {FORMAT_VERSION}; upgrade graphmech"
        )
    stamp = ("format_version", "versions", "git_commit")
    return {key: _migrated(value) for key, value in stored.items() if key not in stamp}


def _migrated(node: Any) -> Any:
    """Returns a part of a stored config without what has gone since.

    Up to format 3, each measurement had a callback class of its own, such as `AccuracyCallback`.
    Up to format 4, `analysis.program_lines` limited a program's weighted formulas.
    """
    if isinstance(node, list):
        return list(map(_migrated, node))
    if not isinstance(node, dict):
        return node
    if "program_examples" in node:
        return {key: value for key, value in node.items() if key != "program_lines"}
    named = str(node.get("_target_"))
    if old := re.fullmatch(r"(graphmech.training.callbacks.)(?!Measure)(\w+)Callback", named):
        return {"measurement": old[2].lower()} | node | {"_target_": f"{old[1]}MeasureCallback"}
    return {key: _migrated(value) for key, value in node.items()}


def with_asked_keys(config: Config, overrides: list[str]) -> Config:
    """A job that was planned in format 1 or 2 has only its overrides, and keeps to what they meant then."""
    if "asked" in config or (config.get("from_run") or config.get("init_from")) is None:
        return config
    everything = ["task", "graph", "data", "train"]
    renewed = {"task": ["task"], "graph": ["graph", "data"]}
    renewed |= {"experiment": everything, "recipe": everything}
    keys = {override: override.lstrip("+~").partition("=")[0] for override in overrides}
    groups = renewed if config.get("init_from") else {}
    return config | {"asked": {override: groups.get(key, [key]) for override, key in keys.items()}}


def _versions() -> dict[str, str]:
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _git_commit() -> str | None:
    """graphmech's own commit, from its checkout or from pip's record of a git install."""
    checkout = Path(__file__).resolve().parents[2]
    with suppress(OSError, subprocess.CalledProcessError):
        if (checkout / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            found = subprocess.run(command, cwd=checkout, capture_output=True, check=True)
            return found.stdout.decode().strip()
    with suppress(metadata.PackageNotFoundError, KeyError):
        origin = json.loads(metadata.distribution("graphmech").read_text("direct_url.json") or "{}")
        return str(origin["vcs_info"]["commit_id"])
    return None
