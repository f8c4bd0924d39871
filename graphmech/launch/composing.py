"""From overrides to configs, with Hydra's errors as single lines."""

import atexit
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from graphmech.config.settings import Config, flattened
from graphmech.errors import GraphmechError, first_line, suggestion
from graphmech.launch.overrides import key_of, with_path_as_typed
from graphmech.store.files import write_atomically
from graphmech.text_files import read_text

_DATA_KEY = re.compile(r"(data|graph|task)\b")


def conf_dir() -> Path:
    """Inside the package once installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


class HydraCallbacks:
    """Calls each of `hydra.callbacks`."""

    def __init__(self, composed: DictConfig) -> None:
        self.callbacks = [hydra.utils.instantiate(one) for one in composed.hydra.callbacks.values()]

    def call(self, event: str, **arguments: Any) -> None:
        for callback in self.callbacks:
            getattr(callback, event)(**arguments)

    def on_job_start(self, **arguments: Any) -> None:
        self.call("on_job_start", **arguments)

    def on_job_end(self, **arguments: Any) -> None:
        self.call("on_job_end", **arguments)


@dataclass(frozen=True)
class Request:
    """What a command asks for. The last three are Hydra's flags of those names."""

    overrides: Sequence[str]
    multirun: bool = False
    config_dir: str | Path | None = None
    config_path: str | None = None
    config_name: str = "config"

    @cached_property
    def composed(self) -> DictConfig:
        """With Hydra's own node. In a sweep, the swept keys still have their defaults."""
        # Any argument of Lightning's Trainer may be set, whether `conf/trainer` lists it or not.
        overrides = [f"++{one}" if one.startswith("trainer.") else one for one in self.overrides]
        overrides = list(map(with_path_as_typed, overrides))
        overrides.append(f"hydra.searchpath={[f'file://{one}' for one in self._folders[1:]]}")
        with one_line_errors():
            swept = [
                one
                for one in OverridesParser.create().parse_overrides(overrides)
                if one.is_sweep_override()
            ]
            mode = RunMode.MULTIRUN if swept else RunMode.RUN
            composed = self.loader.load_configuration(self.config_name, overrides, mode)
        if self.multirun or composed.hydra.mode == RunMode.MULTIRUN:
            composed.hydra.mode = RunMode.MULTIRUN
        elif swept:
            raise GraphmechError(
                f"{swept[0].input_line} has several values; "
                "add -m to sweep over them, or write a list as [a,b]"
            )
        else:
            composed.hydra.mode = RunMode.RUN
        return composed

    @property
    def is_sweep(self) -> bool:
        return bool(self.composed.hydra.mode == RunMode.MULTIRUN)

    @cached_property
    def loader(self) -> Any:
        with hydra.initialize_config_dir(str(self._folders[0]), "graphmech", version_base="1.3"):
            return GlobalHydra.instance().config_loader()

    @cached_property
    def context(self) -> Any:
        callbacks: Any = HydraCallbacks(self.composed)
        return HydraContext(self.loader, callbacks)

    @cached_property
    def _folders(self) -> list[Path]:
        """The first holds the primary config."""
        folders = [Path(self.config_path or conf_dir()).resolve()]
        if self.config_dir is not None:
            if not Path(self.config_dir).is_dir():
                raise GraphmechError(f"{self.config_dir} is not a folder; check --config-dir")
            folders.append(Path(self.config_dir).resolve())
            for file in sorted(folders[1].glob("*/*.yaml")):
                twin = folders[0] / file.relative_to(folders[1])
                if twin.exists() and not twin.samefile(file):
                    raise GraphmechError(
                        f"{file} is named like a config that graphmech ships, "
                        "so Hydra would ignore it; rename it"
                    )
            folders[1] = _in_utf_8(folders[1])
        return sorted(
            folders, key=lambda one: not (one / self.config_name).with_suffix(".yaml").exists()
        )

    def as_yaml(self, part: str, package: str | None, resolved: bool) -> str:
        """`part` is "job", "hydra" or "all"."""
        keys = [
            str(key)
            for key in self.composed
            if part in ("all", "hydra" if key == "hydra" else "job")
        ]
        with one_line_errors():
            HydraConfig.instance().set_config(self.composed)
            node = OmegaConf.masked_copy(self.composed, keys)
            if package not in (None, "_global_"):
                node = OmegaConf.select(self.composed, package or "")
            if node is None:
                raise GraphmechError(f"the config has no package {package}; check --package")
            return (
                OmegaConf.to_yaml(node, resolve=resolved)
                if OmegaConf.is_config(node)
                else f"{node}\n"
            )


def _in_utf_8(folder: Path) -> Path:
    """The folder or, since Hydra reads nothing else, a copy whose configs are in UTF-8."""
    texts = {
        file: read_text(file).encode()
        for file in (*folder.glob("*.yaml"), *folder.glob("*/*.yaml"))
    }
    if all(text == file.read_bytes() for file, text in texts.items()):
        return folder
    copy = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for file, text in texts.items():
        write_atomically(copy / file.relative_to(folder), text)
    return copy


def compose(overrides: Sequence[str], config_dir: str | Path | None = None) -> Config:
    """One job's config, without running it."""
    return resolve(Request(overrides, config_dir=config_dir).composed)


def show_hydras_own_page() -> None:
    """For `--help` and its like, which Hydra reads from the command line. No job starts."""
    with one_line_errors():
        hydra.main(str(conf_dir()), "config", version_base="1.3")(resolve)()


def resolve(composed: DictConfig) -> Config:
    """Everything but where the job runs, which is no part of what it computes."""
    kept = OmegaConf.masked_copy(composed, [str(k) for k in composed if k not in ("hydra", "out")])
    try:
        config = OmegaConf.to_container(kept, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise GraphmechError(f"cannot resolve {error.full_key}: {first_line(error)}") from None
    assert isinstance(config, dict)
    job = {str(key): value for key, value in config.items()}
    # Inside a job, Hydra has taken its own node out of the config.
    launch = composed.hydra if "hydra" in composed else HydraConfig.get()
    if job.get("from_run") is None and job.get("init_from") is None:
        about_data = (one for one in launch.overrides.task if _DATA_KEY.match(key_of(one)))
        return job | {"asked": {override: [key_of(override)] for override in about_data}}
    return job | {"asked": _keys_set_by_overrides(launch)}


def _keys_set_by_overrides(launch: Any) -> dict[str, list[str]]:
    """A choice such as `recipe=authors` is composed onto an empty config, which leaves just its keys."""
    runtime = launch.runtime
    groups = [group for group in runtime.choices if not group.startswith("hydra/")]
    groups.sort(key=("experiment", "recipe").__contains__)  # they may choose within the others
    ConfigStore.instance().store(
        "empty", {"defaults": ["_self_", *({one: None} for one in groups)]}
    )
    first, *others = (one.path for one in runtime.config_sources if one.schema == "file")
    keys = {}
    for override in launch.overrides.task:
        if (key := key_of(override)) not in groups:
            keys[override] = [key]
        elif not override.startswith("~"):
            alone = Request([override.lstrip("+")], False, next(iter(others), None), first, "empty")
            node: Any = OmegaConf.to_container(alone.composed)
            keys[override] = [one for one in flattened(node) if not one.startswith("hydra.")]
    return keys


@contextmanager
def one_line_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise GraphmechError(_explain(error)) from None


def _explain(error: Exception) -> str:
    match error:
        case HydraException(__cause__=ConfigAttributeError() | ConfigKeyError() as cause):
            return _unknown_key(str(cause.full_key))
        case MissingConfigException(missing_cfg_file=str(missing)):
            for plugin in ("joblib", "submitit"):
                if missing.startswith(f"hydra/launcher/{plugin}"):
                    return f"the {plugin} launcher is not installed; pip install hydra-{plugin}-launcher"
            if error.options:
                return f"there is no config {missing}; choose one of: {', '.join(error.options)}"
        case OverrideParseException(override=override):
            return f"cannot read {override!r}; write key=value, with an odd value in quotes: \"key='a b'\""
        case YAMLError():
            return f"a config file is not valid YAML: {' '.join(str(error).split())}"
    return f"{first_line(error)}; see `graphmech --help`"


def _unknown_key(key: str) -> str:
    known = []
    for file in [conf_dir() / "config.yaml", *conf_dir().glob("*/*.yaml")]:
        is_global = file.parent == conf_dir() or "@package _global_" in file.read_text("utf-8")
        node = OmegaConf.to_container(OmegaConf.load(file))
        known += [file.parent.name, *_keys(node if is_global else {file.parent.name: node})]
    if key in known:
        return f"{key} does not apply to the chosen {key.split('.')[0]}; drop it"
    return f"unknown config key {key}; {suggestion(key, known) or '`graphmech --cfg job` lists the keys'}"


def _keys(node: Any, prefix: str = "") -> list[str]:
    children = node.items() if isinstance(node, dict) else ()
    return [
        key
        for name, child in children
        for key in (f"{prefix}{name}", *_keys(child, f"{prefix}{name}."))
    ]
