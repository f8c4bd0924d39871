"""Measures a trained run again: `evaluate` on other data, and `timeline` at each of its snapshots.

A snapshot is a copy of the model's weights from one step of its training.
"""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import graphmech
from graphmech.console import with_progress_if_slow
from graphmech.errors import GraphmechError
from graphmech.launch import job
from graphmech.launch.data_files import with_data_files
from graphmech.launch.evaluation_config import Prompts, evaluation_config, prompts_as_file
from graphmech.launch.overrides import refuse_overrides
from graphmech.store import RunFolder, read_json, write_json
from graphmech.store.reuse import read_user_prompts
from graphmech.tasks import Example

if TYPE_CHECKING:
    import pandas

_TIMELINE_MEASUREMENTS = ("accuracy", "reliance", "mechanism")


def evaluate(
    run: str | Path,
    *overrides: str,
    out: str | Path,
    prompts: Prompts = None,
    step: int | None = None,
    config_dir: str | Path | None = None,
    device: str | None = None,
) -> "graphmech.Run":
    """Measures the run's model with the data shifted by `overrides`, or on the user's `prompts`.

    The result is a run folder of its own. It measures accuracy, unless `analysis.only` says more.
    """
    folder = RunFolder(Path(out).expanduser())
    folder.refuse_if_used()
    with prompts_as_file(prompts) as prompts_file:
        config = evaluation_config(run, overrides, prompts_file, step, config_dir=config_dir)
        # Every evaluation also writes a table of the model's answers.
        config["measurements"]["answers"] = {"_target_": "graphmech.measurements.answers.Answers"}
        chosen_measurements = config["analysis"]["only"]
        if isinstance(chosen_measurements, list):
            config["analysis"]["only"] = [*chosen_measurements, "answers"]
        config, pipeline = job.prepare(folder, config, device)
    was_temporary = prompts_file is not prompts
    if was_temporary:
        # The temporary file has gone, so the config names the copy that the run is about to write.
        config["evaluates"]["prompts"] = str(folder.prompts_file.resolve())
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
    """Measures each snapshot of the run, and returns a table with one row for each training step.

    By default it measures accuracy, reliance and the mechanism. If it is cut short, the same call goes
    on with the snapshots that are left.
    """
    parent = RunFolder.open(run)
    folder = RunFolder(Path(out).expanduser())
    folder.refuse_if_used("timeline")
    refuse_overrides(overrides, ("logger", "trainer"), "has no effect on a timeline")
    steps = parent.snapshot_steps()
    last_step = max(steps, default=0)  # with no snapshots, step 0 is refused as missing
    with prompts_as_file(prompts) as prompts_file:
        config = evaluation_config(
            run, overrides, prompts_file, last_step, _TIMELINE_MEASUREMENTS, config_dir
        )
        setup = job.checked_setup(with_data_files(config))
        user_prompts = read_user_prompts(setup, folder)

    # The record tells a repeated call, which may go on in this folder, from a different one.
    record = {
        "run": config["evaluates"]["run"],
        "overrides": list(overrides),
        "steps": steps,
        "prompts": _hash_of_prompts(user_prompts),
    }
    record_file = folder.path / "timeline.json"
    if record_file.exists() and read_json(record_file) != record:
        raise GraphmechError(f"{folder.path} holds part of another timeline; choose another out=")

    # Imported only now, since they load torch.
    from graphmech.measurements.catalog import chosen_measurements
    from graphmech.measurements.stored import write_results
    from graphmech.measurements.subject import Subject
    from graphmech.models.devices import checked_device
    from graphmech.models.transcoder import neurons_of
    from graphmech.report.timeline import write_timeline
    from graphmech.store.weights import load_snapshot
    from graphmech.training.trainer import default_threads, training_environment

    measurements = chosen_measurements(setup.settings)
    torch_device = checked_device(device)
    needs_features = any(
        "transcoders" in measurement.needs for measurement in measurements.values()
    )

    def measure_snapshot(step: int, step_folder: RunFolder) -> None:
        model = load_snapshot(parent, setup, step).to(torch_device)
        # A snapshot has no transcoders, so its MLP neurons serve as the features.
        neurons = neurons_of(model) if needs_features else None
        count = setup.settings.analysis.examples
        subject = Subject(setup, model, neurons, split="test", count=count, given=user_prompts)
        results = {name: measurement.take(subject) for name, measurement in measurements.items()}
        write_results(step_folder, measurements, results)

    threads = setup.settings.threads or default_threads(1)
    with folder.claimed("timeline"), training_environment(threads):
        write_json(record_file, record)
        for step in with_progress_if_slow(steps, "snapshots"):
            step_folder = RunFolder(folder.path / "steps" / str(step))
            if not step_folder.metrics_file.exists():
                measure_snapshot(step, step_folder)
        return write_timeline(folder.path, setup.task)


def _hash_of_prompts(examples: Sequence[Example]) -> str:
    prompts = [example.prompt for example in examples]
    return sha256(str(prompts).encode()).hexdigest()
