"""Builds the config with which `evaluate`, `timeline` and `check` measure a model that is already trained.

It starts from the stored config of the run that holds the model (the parent run), and not from `conf/`.
The user's overrides may shift the data or choose measurements, but may not change the model.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from hydra.core.config_store import ConfigStore

from graphmech.config.settings import Config, validate
from graphmech.errors import GraphmechError
from graphmech.launch.composing import Request, resolve
from graphmech.launch.config_folders import shipped_measurements
from graphmech.launch.inheriting import keep_parents_node_count
from graphmech.launch.overrides import key_of, keys_of, refuse_overrides
from graphmech.store import RunFolder, write_json
from graphmech.store.reuse import config_with_defaults, snapshot_file, trained_run
from graphmech.tasks.setup import was_looped

Prompts = str | Path | Sequence[str] | None
"""The user's own prompts to measure on: the path of a file, or the prompts themselves."""

_FIXED_BY_TRAINING = (
    "model",
    "train",
    "transcoder",
    "experiment",
    "way",
    "recipe",
    "from_run",
    "init_from",
    "origin",
    "callbacks",
    "objective",
)
_CHOOSABLE_PRESET_GROUPS = ("task", "graph", "format", "logger")


@contextmanager
def prompts_as_file(prompts: Prompts) -> Iterator[str | Path | None]:
    """Yields the path of a file of the prompts, or None if there are none.

    A list goes into a temporary file, so it must be read inside the block. A run then keeps its own copy.
    """
    if prompts is None or isinstance(prompts, str | os.PathLike):
        yield prompts
        return
    with TemporaryDirectory() as folder:
        file = Path(folder, "prompts.json")
        write_json(file, list(prompts))
        yield file


def evaluation_config(
    run: str | Path,
    overrides: Sequence[str],
    prompts_file: str | Path | None = None,
    step: int | None = None,
    default_measurements: Sequence[str] = ("accuracy",),
    config_dir: str | Path | None = None,
) -> Config:
    """Returns the run's stored config with the overrides composed onto it, for a job that only measures.

    With `step`, it measures the snapshot of that training step. It takes the `default_measurements`
    unless an override sets `analysis.only`.
    """
    if step is None:
        parent = trained_run(run)
    else:
        parent = RunFolder.open(run)  # a snapshot can be measured before the training has ended
        snapshot_file(parent, step)  # raises if there is none of that step
    _refuse_changes_to_model(parent, overrides)
    if prompts_file is not None:
        reason = "chooses examples, but prompts= gives them"
        refuse_overrides(overrides, ["analysis.examples"], reason)

    overridden_keys = keys_of(overrides)
    parent_config = config_with_defaults(parent)
    parent_path = str(parent.path.resolve())
    base = _base_config(parent_config, parent_path, step, default_measurements)
    config = _compose_onto(base, overrides, config_dir)

    has_thought_token = parent.settings().model.thoughts is not None
    if has_thought_token and config["model"]["thoughts"] is None:
        raise GraphmechError("model.thoughts=null would take a token from the model; use 0")
    _fit_graph_preset_to_model(config["graph"], parent_config["graph"], overridden_keys)
    if config["analysis"]["refit"] and "analysis.only" not in overridden_keys:
        config["analysis"]["only"] = [*default_measurements, "program"]
    if step is not None or "model.loops" in overridden_keys:
        # The stored transcoders fit only the final weights, at the depth of their training.
        config["transcoder"]["kind"] = "neurons"
    config["measurements"] = _available_measurements(config, parent_config)
    config["evaluates"] = {
        "run": parent_path,
        "step": step,
        "overrides": list(overrides),
        "prompts": prompts_file and str(Path(prompts_file).expanduser().resolve()),
    }
    return config


def _refuse_changes_to_model(parent: RunFolder, overrides: Sequence[str]) -> None:
    """Raises for an override that training has fixed.

    The exceptions are the number of loops and of latent thoughts, in a model that was trained with them.
    """
    settings = parent.settings()
    adjustable_keys = []
    if was_looped(settings, parent.trainings()):
        adjustable_keys.append("model.loops")
    if settings.model.thoughts is not None:
        adjustable_keys.append("model.thoughts")
    others = [override for override in overrides if key_of(override) not in adjustable_keys]
    refuse_overrides(others, _FIXED_BY_TRAINING, "cannot change a model that is already trained")


def _base_config(
    parent_config: Config, parent_path: str, step: int | None, measurements: Sequence[str]
) -> Config:
    """Returns the parent's config, with all that concerned only the parent's own job reset."""
    origin = validate(parent_config).origin.handed_on(parent_path, trains=False, step=step)
    analysis_changes = {"only": list(measurements), "pictures": None, "refit": False}
    return parent_config | {
        "from_run": None,
        "init_from": None,
        "asked": None,
        "threads": None,
        "origin": origin.model_dump(),
        "analysis": parent_config["analysis"] | analysis_changes,
        "measurements": shipped_measurements(),
        "callbacks": {},
        "trainer": {"accelerator": "cpu", "devices": 1},
        "logger": {"kind": "csv"},
    }


def _compose_onto(base: Config, overrides: Sequence[str], config_dir: str | Path | None) -> Config:
    """Returns what Hydra composes from the overrides, with `base` as its primary config."""
    no_choices = [{group: None} for group in _CHOOSABLE_PRESET_GROUPS]
    primary = base | {"defaults": ["_self_", *no_choices]}
    if "task" in keys_of(overrides):
        primary["task"] = {}  # or the old task's keys would be merged into the new one's
    # The vocabulary is kept from Hydra, since a token may look like Hydra's own syntax.
    primary["format"] = base["format"] | {"vocabulary": None}
    ConfigStore.instance().store("evaluation", primary)

    config = resolve(Request(overrides, config_dir=config_dir, config_name="evaluation").composed)
    config["format"]["vocabulary"] = base["format"]["vocabulary"]
    return config


def _fit_graph_preset_to_model(
    graph: Config, parent_graph: Config, overridden_keys: set[str]
) -> None:
    """Changes `graph` in place if a `graph=` preset was chosen: keeps the node count, and drops the file.

    The model has tokens only for the parent's nodes, and the parent's `graph.file` would overrule the preset.
    """
    if "graph" not in overridden_keys:
        return
    if "nodes" not in parent_graph:
        return  # the parent took its nodes from data files, and has neither a count nor a graph file
    keep_parents_node_count(graph, parent_graph, overridden_keys)
    if "graph.file" not in overridden_keys:
        graph["file"] = None


def _available_measurements(config: Config, parent_config: Config) -> Config:
    """Returns the config's measurements, and those of the parent's that `analysis.only` names.

    So a user's measurement class, which the parent's config names, is imported only if it is asked for.
    """
    candidates = (parent_config["measurements"] or {}) | config["measurements"]
    requested = config["analysis"]["only"] or ()
    return {
        name: measurement
        for name, measurement in candidates.items()
        if name in config["measurements"] or name in requested
    }
