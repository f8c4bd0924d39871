"""From overrides to configs, with Hydra's errors as single lines."""

import atexit
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import hydra
from hydra._internal.callbacks import Callbacks
from hydra._internal.hydra import Hydra
from hydra._internal.utils import get_args_parser as get_args_parser
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError, safe_load

from graphmech.config.settings import Config, flattened
from graphmech.errors import GraphmechError, first_line, suggestion
from graphmech.graphs.reading.text import read_text
from graphmech.launch.overrides import key_of, with_path_as_typed
from graphmech.launch.settling import has_own_kind, with_curriculum_settled, with_own_kind_settled
from graphmech.store import write_atomically

_MAY_BE_IDLE = re.compile(
    r"(data|graph|task|format|model|train|transcoder|analysis|callbacks|recipe)\b"
)


def conf_dir() -> Path:
    """Inside the package once installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


@dataclass(frozen=True)
class Request:
    """What a command asks for. The last three are Hydra's flags of those names."""

    overrides: Sequence[str]
    multirun: bool = False
    config_dir: str | Path | None = None
    config_path: str | None = None
    config_name: str = "config"

    @property
    def _for_hydra(self) -> list[str]:
        # Any argument of Lightning's Trainer may be set, whether `conf/trainer` lists it or not.
        overrides = [f"++{one}" if one.startswith("trainer.") else one for one in self.overrides]
        search = f"hydra.searchpath={[f'file://{folder}' for folder in self._folders[1:]]}"
        return [*map(with_path_as_typed, overrides), search]

    def print(self, part: str, package: str | None, resolved: bool) -> None:
        """As `--cfg` does."""
        with one_line_errors():
            shown = Hydra("graphmech", self.loader)
            shown.show_cfg(self.config_name, self._for_hydra, part, package, resolved)

    @cached_property
    def composed(self) -> DictConfig:
        """With Hydra's own node. In a sweep, the swept keys still have their defaults."""
        with one_line_errors():
            parsed = OverridesParser.create().parse_overrides(self._for_hydra)
            swept = [override for override in parsed if override.is_sweep_override()]
            mode = RunMode.MULTIRUN if swept else RunMode.RUN
            composed = self.loader.load_configuration(self.config_name, self._for_hydra, mode)
        is_sweep = self.multirun or composed.hydra.mode == RunMode.MULTIRUN
        if swept and not is_sweep:
            raise GraphmechError(
                f"{swept[0].input_line} has several values; "
                "add -m to sweep over them, or write a list as [a,b]"
            )
        composed.hydra.mode = RunMode.MULTIRUN if is_sweep else RunMode.RUN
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
        return HydraContext(self.loader, Callbacks(self.composed))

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
        if self.config_path:
            folders[0] = _in_utf_8(folders[0])
        primary = Path(self.config_name).with_suffix(".yaml")
        return sorted(folders, key=lambda folder: not (folder / primary).exists())


def _in_utf_8(folder: Path) -> Path:
    """The folder or, since Hydra reads nothing else, a copy whose configs are in UTF-8."""
    files = (*folder.glob("*.yaml"), *folder.glob("*/*.yaml"))
    texts = {file: read_text(file).encode() for file in files}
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
    return with_overrides_recorded(job, _keys_set_by_overrides(job, launch))


def with_overrides_recorded(job: Config, asked: dict[str, list[str]]) -> Config:
    """Adds each override with the keys that it sets, and settles what follows from them."""
    must_act = [key_of(override) for override in asked if _MAY_BE_IDLE.match(override.lstrip("+"))]
    job = job | {"asked": asked, "must_act": must_act}
    if _inherits(job):
        return job  # `inherit` settles it, once the parent's keys are known
    if "origin" in job:  # an evaluation starts from its run's config
        return with_own_kind_settled(job)
    return with_own_kind_settled(with_curriculum_settled(job), _keys_of_own_config(job))


def _inherits(job: Config) -> bool:
    return job.get("from_run") is not None or job.get("init_from") is not None


def _keys_of_own_config(job: Config) -> set[str]:
    """Where no override names a user's kind of graph, the user's own primary config does.

    That file's keys are then those which differ from the shipped defaults.
    """
    is_named_by_override = any("graph._target_" in keys for keys in job["asked"].values())
    if is_named_by_override or not has_own_kind(job):
        return set()
    defaults = _shipped_defaults()
    return {
        f"{group}.{name}"
        for group in ("graph", "data")
        for name, value in job[group].items()
        if name not in defaults[group] or value != defaults[group][name]
    }


def _keys_set_by_overrides(job: Config, launch: Any) -> dict[str, list[str]]:
    """A choice such as `recipe=authors` is composed onto an empty config, which leaves just its keys.

    That is slow, so a choice stands for itself unless the job needs to know its keys.
    """
    runtime = launch.runtime
    groups = [group for group in runtime.choices if not group.startswith("hydra/")]
    groups.sort(key=("experiment", "recipe").__contains__)  # they may choose within the others
    defaults = ["_self_", *({one: None} for one in groups)]
    ConfigStore.instance().store("empty", {"defaults": defaults})
    first, *others = (one.path for one in runtime.config_sources if one.schema == "file")
    needs_every_key = _inherits(job) or has_own_kind(job)
    keys = {}
    for override in launch.overrides.task:
        key = key_of(override)
        if key in groups and (needs_every_key or key == "recipe"):
            if not override.startswith("~"):
                config_dir = next(iter(others), None)
                alone = Request([override.lstrip("+")], False, config_dir, first, "empty")
                node: Any = OmegaConf.to_container(alone.composed)
                keys[override] = [one for one in flattened(node) if not one.startswith("hydra.")]
        elif _inherits(job) or _MAY_BE_IDLE.match(key):
            keys[override] = [key]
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
    known: list[str] = []
    for file in [conf_dir() / "config.yaml", *conf_dir().glob("*/*.yaml")]:
        is_global = file.parent == conf_dir() or "@package _global_" in file.read_text("utf-8")
        node = safe_load(file.read_text("utf-8")) or {}
        for leaf in (file.parent.name, *flattened(node if is_global else {file.parent.name: node})):
            known += accumulate(leaf.split("."), "{}.{}".format)
    if key in known:
        return f"{key} does not apply to the chosen {key.split('.')[0]}; drop it"
    return f"unknown config key {key}; {suggestion(key, known) or '`graphmech --cfg job` lists the keys'}"


def shipped_measurements() -> Config:
    """As `conf/config.yaml` names them."""
    return dict(_shipped_defaults()["measurements"])


def _shipped_defaults() -> Config:
    return dict(safe_load((conf_dir() / "config.yaml").read_text("utf-8")))
