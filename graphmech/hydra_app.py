"""The main job as a Hydra app, and Hydra's errors as single lines."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from graphmech.console import show_messages
from graphmech.errors import GraphmechError, first_line
from graphmech.runs.config import Config, conf_dir, resolve, suggestion

_MODES = ("run", "multirun", "cfg", "info", "shell_completion")


class _AbortError(BaseException):
    """Carries an error past Hydra, which adds lines to a job's and only warns of a callback's."""


def main(arguments: Sequence[str]) -> None:
    parser = get_args_parser()
    parsed = parser.parse_intermixed_args(arguments)
    modes = [f"--{mode.replace('_', '-')}" for mode in _MODES if getattr(parsed, mode)]
    if len(modes) > 1:
        raise GraphmechError(f"{' and '.join(modes)} cannot be combined; give one of them")
    if parsed.resolve and not (parsed.cfg or parsed.help):
        raise GraphmechError("--resolve only changes what is printed; add --cfg job")
    if parsed.config_dir:
        _refuse_shadowed_files(Path(parsed.config_dir))
    flags = list(arguments)
    for override in parsed.overrides:
        flags.remove(override)
    app = hydra.main(str(conf_dir()), "config", version_base="1.3")(_job)
    # Hydra reads sys.argv, wants flags before overrides, and prints tracebacks unless told to raise.
    saved, sys.argv = sys.argv, ["graphmech", *flags, *map(_open_trainer_keys, parsed.overrides)]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        with _one_line_errors():
            app()
    except _AbortError as abort:
        raise abort.args[0] from None
    finally:
        sys.argv = saved


def compose(overrides: Sequence[str], config_dir: str | Path | None = None) -> tuple[Config, Path]:
    """One job's config and its run folder, without running it."""
    overrides = list(map(_open_trainer_keys, overrides))
    if config_dir is not None:
        _refuse_shadowed_files(Path(config_dir))
        overrides.append(f"hydra.searchpath=['file://{Path(config_dir).resolve()}']")
    with _one_line_errors(), hydra.initialize_config_dir(str(conf_dir()), version_base="1.3"):
        composed = hydra.compose("config", overrides, return_hydra_config=True)
        return resolve(composed), Path(composed.hydra.run.dir)


def _job(composed: DictConfig) -> None:
    from graphmech import jobs, sweeps
    from graphmech.runs.sweep import SweepFolder

    show_messages()  # a launcher's worker is a fresh process
    context = HydraConfig.get()
    path = Path(context.runtime.output_dir)
    if context.mode == RunMode.MULTIRUN:
        sweep = SweepFolder(Path(context.runtime.cwd, context.sweep.dir))
        if not sweep.exists():
            raise GraphmechError(f"{sweep.plan_file} is missing; keep hydra.callbacks.sweep")
        sweeps.run_planned(sweep, sweep.plan()[context.job.num], sweep.at_once() > 1)
        return
    try:
        with _aborting():
            jobs.start(path, resolve(composed), list(context.overrides.task))
    finally:
        with suppress(OSError):
            path.rmdir()  # Hydra made it, and it is empty if the input was refused


def _at_once(launcher: DictConfig) -> int:
    """How many jobs share this machine, as joblib counts. submitit's local executor starts all."""
    return 10**6 if launcher._target_.endswith("LocalLauncher") else int(launcher.get("n_jobs", 1))


class SweepCallback(Callback):
    """Writes the sweep's plan before its first job, and its report after the last."""

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        with _aborting():
            _write_plan(config)

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from graphmech.runs.sweep import SweepFolder
        from graphmech.sweeps import conclude

        with _aborting():
            conclude(SweepFolder(Path(config.hydra.sweep.dir)))


def _write_plan(config: DictConfig) -> None:
    from graphmech.runs.folder import RunFolder
    from graphmech.runs.sweep import PlannedJob, SweepFolder
    from graphmech.sweeps import cores, jobs_at_once

    if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise GraphmechError("a sweep is planned up front as a grid; use hydra/sweeper=basic")
    loader = GlobalHydra.instance().config_loader()
    written = [f"{key}={value}" for key, value in (config.hydra.sweeper.params or {}).items()]
    parsed = OverridesParser.create(loader).parse_overrides(
        [*written, *config.hydra.overrides.task]
    )
    grid = BasicSweeper.split_arguments(parsed, None)[0]
    sweep = SweepFolder(Path(config.hydra.sweep.dir))
    at_once = jobs_at_once(_at_once(config.hydra.launcher), len(grid), cores())
    jobs: list[PlannedJob] = []
    for number, overrides in enumerate(grid):
        composed = loader.load_sweep_config(config, list(overrides))
        with open_dict(composed):
            composed.hydra.job.id = composed.hydra.job.num = number
        HydraConfig.instance().set_config(composed)
        name, job = str(composed.hydra.sweep.subdir), resolve(composed)
        if Path(composed.hydra.sweep.dir) != sweep.path or name in (one.name for one in jobs):
            raise GraphmechError(
                "a sweep's jobs need one common out= and a subfolder each; "
                "give out one value, and leave hydra.sweep.subdir as it is"
            )
        if at_once > 1 and job.get("threads") is None:
            job["threads"] = max(1, cores() // at_once)
        if job["logger"]["kind"] == "wandb":
            # From the folder, since `${now:}` differs between jobs.
            job["logger"]["group"] = job["logger"].get("group") or sweep.path.resolve().name
            job["logger"]["name"] = job["logger"].get("name") or f"{job['logger']['group']}-{name}"
        for section, key in ((job, "from_run"), (job["graph"], "file")):
            if section.get(key) is not None:  # so that `resume` works from any folder
                section[key] = str(Path(str(section[key])).expanduser().resolve())
        jobs.append(PlannedJob(name, list(overrides), job))
    with RunFolder(sweep.path).locked():
        RunFolder(sweep.path).refuse_if_used()
        sweep.write_plan(jobs, at_once)


def _open_trainer_keys(override: str) -> str:
    """Any argument of Lightning's Trainer may be set, listed in `conf/trainer` or not."""
    return f"++{override}" if override.startswith("trainer.") else override


def _refuse_shadowed_files(folder: Path) -> None:
    for file in sorted(folder.glob("*/*.yaml")):
        twin = conf_dir() / file.relative_to(folder)
        if twin.exists() and not twin.samefile(file):
            raise GraphmechError(
                f"{file} is named like a config that graphmech ships, so Hydra would ignore it; rename it"
            )


@contextmanager
def _aborting() -> Iterator[None]:
    try:
        with _one_line_errors():
            yield
    except Exception as error:
        raise _AbortError(error) from None


@contextmanager
def _one_line_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise GraphmechError(_explain(error)) from None


def _explain(error: Exception) -> str:
    text = str(error)
    if found := re.match(r"Could not override '([^']+)'", text):
        known = _keys(OmegaConf.to_container(OmegaConf.load(conf_dir() / "config.yaml")))
        for file in conf_dir().glob("*/*.yaml"):
            prefix = (
                "" if "@package _global_" in file.read_text("utf-8") else f"{file.parent.name}."
            )
            known += [
                file.parent.name,
                *_keys(OmegaConf.to_container(OmegaConf.load(file)), prefix),
            ]
        if found[1] in known:
            return f"{found[1]} does not apply to the chosen {found[1].split('.')[0]}; drop it"
        fix = suggestion(found[1], known) or "`graphmech --cfg job` lists the keys"
        return f"unknown config key {found[1]}; {fix}"
    if isinstance(error, MissingConfigException):
        missing = str(error.missing_cfg_file)
        if plugin := re.match(r"hydra/launcher/(joblib|submitit)", missing):
            return (
                f"the {plugin[1]} launcher is not installed; pip install hydra-{plugin[1]}-launcher"
            )
        if error.options:
            return f"there is no config {missing}; choose one of: {', '.join(error.options)}"
    if text.startswith("Ambiguous value"):
        return f"{first_line(error)}; add -m to sweep over it, or write a list as [a,b]"
    if isinstance(error, YAMLError):
        return f"a config file is not valid YAML: {' '.join(text.split())}"
    if override := getattr(error, "override", None):
        return (
            f"cannot read {override!r}; write key=value, with an odd value in quotes: \"key='a b'\""
        )
    return f"{first_line(error)}; see `graphmech --help`"


def _keys(node: Any, prefix: str = "") -> list[str]:
    if not isinstance(node, dict):
        return [prefix.removesuffix(".")]
    return [key for name, child in node.items() for key in _keys(child, f"{prefix}{name}.")]
