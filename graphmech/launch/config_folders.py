"""The folders in which Hydra looks for config files: the `conf/` that ships, and the user's."""

import atexit
import shutil
import tempfile
from pathlib import Path

from yaml import safe_load

from graphmech.config.settings import Config
from graphmech.errors import GraphmechError
from graphmech.graphs.reading.text import read_text
from graphmech.store import write_atomically


def conf_dir() -> Path:
    """Returns the shipped `conf/`, which is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def shipped_defaults() -> Config:
    """Returns the contents of `conf/config.yaml`."""
    return dict(safe_load((conf_dir() / "config.yaml").read_text("utf-8")))


def shipped_measurements() -> Config:
    """Returns the built-in measurements by name, as `conf/config.yaml` lists them."""
    return dict(shipped_defaults()["measurements"])


def search_folders(
    config_path: str | None, config_dir: str | Path | None, config_name: str
) -> list[Path]:
    """Returns the one or two folders that Hydra is to search. The first holds the primary config.

    The arguments are Hydra's flags: `config_path` replaces the shipped folder, `config_dir` adds a second
    folder, and `config_name` is the primary config, from which composing starts.
    """
    base_folder = Path(config_path or conf_dir()).resolve()
    added_folder = None
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise GraphmechError(f"{config_dir} is not a folder; check --config-dir")
        added_folder = Path(config_dir).resolve()
        _refuse_shadowed_configs(added_folder, base_folder)
        added_folder = _as_utf8_folder(added_folder)
    if config_path:  # the shipped folder is known to be in UTF-8
        base_folder = _as_utf8_folder(base_folder)
    if added_folder is None:
        return [base_folder]

    primary_config = Path(config_name).with_suffix(".yaml")
    if (added_folder / primary_config).exists() and not (base_folder / primary_config).exists():
        return [added_folder, base_folder]
    return [base_folder, added_folder]


def _refuse_shadowed_configs(added_folder: Path, base_folder: Path) -> None:
    """Raises if both folders have a file such as `task/path.yaml`, since Hydra would read only one."""
    for file in sorted(added_folder.glob("*/*.yaml")):
        namesake = base_folder / file.relative_to(added_folder)
        if namesake.exists() and not namesake.samefile(file):
            raise GraphmechError(
                f"{file} is named like a config that graphmech ships, "
                "so Hydra would ignore it; rename it"
            )


def _as_utf8_folder(folder: Path) -> Path:
    """Returns the folder if its configs are in UTF-8, and otherwise a temporary copy in which they are.

    Hydra reads no other encoding.
    """
    # Every job does this, and the folder may be a whole project, so only two levels are inspected.
    inspected = [*folder.glob("*.yaml"), *folder.glob("*/*.yaml")]
    if all(read_text(file).encode() == file.read_bytes() for file in inspected):
        return folder
    copy = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for file in {*inspected, *folder.rglob("*.yaml")}:  # rglob alone would skip linked folders
        write_atomically(copy / file.relative_to(folder), read_text(file).encode())
    return copy
