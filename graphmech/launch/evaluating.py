"""Measuring a trained run again: on other data, or at each of its snapshots."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from hydra.core.config_store import ConfigStore

import graphmech
from graphmech.config.settings import Config, validate
from graphmech.console import if_slow
from graphmech.errors import GraphmechError
from graphmech.launch import job
from graphmech.launch.composing import Request, resolve, shipped_measurements
from graphmech.launch.data_files import with_data_files
from graphmech.launch.overrides import key_of, refuse
from graphmech.store import RunFolder, read_json, write_json
from graphmech.store.reuse import given_prompts, snapshot_file, trained_run, whole_config
from graphmech.tasks.setup import was_looped

if TYPE_CHECKING:
    import pandas

Prompts = str | Path | Sequence[str] | None
_FIXED_BY_TRAINING = (
    *("model", "train", "transcoder", "experiment", "way", "recipe"),
    *("from_run", "init_from", "origin", "callbacks", "objective"),
)


def evaluate(
    run: str | Path,
    *overrides: str,
    out: str | Path,
    prompts: Prompts = None,
    step: int | None = None,
    config_dir: str | Path | None = None,
    device: str | None = None,
) -> "graphmech.Run":
    """Measure the run's model with the data shifted by `overrides`, or on a file of prompts.

    The result is a run folder of its own. It measures accuracy, unless `analysis.only` says more.
    """
    folder = RunFolder(Path(out).expanduser())
    folder.refuse_if_used()
    with as_file(prompts) as file:
        config = shifted(run, overrides, file, step, ["accuracy"], config_dir)
        config["measurements"]["answers"] = {"_target_": "graphmech.measurements.answers.Answers"}
        if isinstance(only := config["analysis"]["only"], list):
            config["analysis"]["only"] = [*only, "answers"]
        config, pipeline = job.prepare(folder, config, device)
    job.run_new(config, pipeline)
    return graphmech.load_run(folder.path)


def timeline(
    run: str | Path,
    *overrides: str,
    out: str | Path,
    prompts: Prompts = None,
    config_dir: str | Path | None = None,
    device: str | None = None,
) -> "pandas.DataFrame":
    """Measure each snapshot, by default for accuracy, reliance and the mechanism. One row for each step."""
    parent, folder = RunFolder.open(run), RunFolder(Path(out).expanduser())
    folder.refuse_if_used("timeline")
    refuse(overrides, ("logger", "trainer"), "has no effect on a timeline")
    steps = parent.snapshot_steps()
    with as_file(prompts) as file:
        usual = ["accuracy", "reliance", "mechanism"]
        config = shifted(run, overrides, file, max(steps, default=0), usual, config_dir)
        setup = job.checked_setup(with_data_files(config))
        given = given_prompts(setup, folder)
    asked = {"run": config["evaluates"]["run"], "overrides": list(overrides), "steps": steps}
    asked["prompts"] = sha256(str([one.prompt for one in given]).encode()).hexdigest()
    if (record := folder.path / "timeline.json").exists() and read_json(record) != asked:
        raise GraphmechError(f"{folder.path} holds part of another timeline; choose another out=")
    from graphmech.measurements.catalog import chosen_measurements
    from graphmech.measurements.stored import write_results
    from graphmech.measurements.subject import Subject
    from graphmech.models.devices import checked_device
    from graphmech.models.transcoder import neurons_of
    from graphmech.report.timeline import write_timeline
    from graphmech.store.weights import load_snapshot
    from graphmech.training.trainer import compute_settings, default_threads

    measurements, where = chosen_measurements(setup.settings), checked_device(device)
    needs = {need for measurement in measurements.values() for need in measurement.needs}
    threads, count = setup.settings.threads or default_threads(1), setup.settings.analysis.examples
    with folder.claimed("timeline"), compute_settings(threads):
        write_json(record, asked)
        for step in if_slow(steps, "snapshots"):
            if not (own := RunFolder(folder.path / "steps" / str(step))).metrics_file.exists():
                model = load_snapshot(parent, setup, step).to(where)
                features = neurons_of(model) if "transcoders" in needs else None
                subject = Subject(setup, model, features, "test", count, given=given)
                results = {name: measurements[name].take(subject) for name in measurements}
                write_results(own, measurements, results)
        return write_timeline(folder.path, setup.task)


@contextmanager
def as_file(prompts: Prompts) -> Iterator[str | Path | None]:
    if prompts is None or isinstance(prompts, str | os.PathLike):
        yield prompts
        return
    with TemporaryDirectory() as folder:
        write_json(file := Path(folder, "prompts.json"), list(prompts))
        yield file


def shifted(
    run: str | Path,
    overrides: Sequence[str],
    prompts: str | Path | None,
    step: int | None,
    measurements: list[str],
    config_dir: str | Path | None,
) -> Config:
    """The run's own config, with the overrides composed onto it."""
    parent = trained_run(run) if step is None else RunFolder.open(run)
    if step is not None:
        snapshot_file(parent, step)
    may_change = {
        "model.loops": was_looped(parent.settings(), parent.trainings()),
        "model.thoughts": parent.settings().model.thoughts is not None,
    }
    fixed = [override for override in overrides if not may_change.get(key_of(override))]
    refuse(fixed, _FIXED_BY_TRAINING, "cannot change a model that is already trained")
    if prompts is not None:
        refuse(overrides, ["analysis.examples"], "chooses examples, but prompts= gives them")
    keys = list(map(key_of, overrides))
    stored, path = whole_config(parent), str(parent.path.resolve())
    base = stored | dict.fromkeys(("from_run", "init_from", "asked", "threads"))
    base |= {
        "origin": validate(stored).origin.handed_on(path, False, step).model_dump(),
        "analysis": stored["analysis"] | {"only": measurements, "pictures": None, "refit": False},
        "measurements": shipped_measurements(),
        "callbacks": {},
        "trainer": {"accelerator": "cpu", "devices": 1},
        "logger": {"kind": "csv"},
        "defaults": ["_self_", *({group: None} for group in ("task", "graph", "format", "logger"))],
    }
    if "task" in keys:
        base["task"] = {}
    # A model's tokens may look like Hydra's own syntax.
    base["format"] = stored["format"] | {"vocabulary": None}
    ConfigStore.instance().store("evaluation", base)
    config = resolve(Request(overrides, config_dir=config_dir, config_name="evaluation").composed)
    if may_change["model.thoughts"] and config["model"]["thoughts"] is None:
        raise GraphmechError("model.thoughts=null would take a token from the model; use 0")
    config["format"]["vocabulary"] = stored["format"]["vocabulary"]
    if "graph" in keys and "nodes" in stored["graph"]:
        # A kind of graph brings a size that suits it, but the model knows only its own labels.
        kept = {"nodes": stored["graph"]["nodes"], "file": None}
        config["graph"] |= {name: kept[name] for name in kept if f"graph.{name}" not in keys}
    if config["analysis"]["refit"] and "analysis.only" not in keys:
        config["analysis"]["only"] = [*measurements, "program"]
    if step is not None or "model.loops" in keys:
        config["transcoder"] |= {"kind": "neurons"}  # the transcoders fit one step and one depth
    config["measurements"] = {
        name: one
        for name, one in ((stored["measurements"] or {}) | config["measurements"]).items()
        if name in config["measurements"] or name in (config["analysis"]["only"] or ())
    }
    file = prompts and str(Path(prompts).expanduser().resolve())
    asked = {"run": path, "step": step, "overrides": list(overrides), "prompts": file}
    return config | {"evaluates": asked}
