"""Reads and writes files safely.

- `write_atomically`, `write_json` and `write_table` leave a file complete or absent, whenever the process
  dies.
- `reading` and `read_json` turn any failure to read into one line that names the file.
- `replacing` and `refuse_to_overwrite_user_files` let a command overwrite its own earlier output, and
  never a user's file. They tell the two apart by a manifest: a hidden file with the hash of each file
  that was written.
"""

import csv
import io
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from graphmech.errors import GraphmechError, first_line

_SECONDS_BETWEEN_RENAMES = (0.01, 0.05, 0.2, 0.5, 1.0)
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_MAX_CAUSE_LENGTH = 100
_MANIFEST_NAME = ".graphmech-output.json"


def write_atomically(path: Path, content: bytes | str) -> None:
    """Writes a temporary file and then renames it, so that no reader ever sees half of the content."""
    # It lies beside the target, because a rename across file systems is a copy.
    temporary = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        _rename_with_retries(temporary, path)
    except OSError as error:
        raise GraphmechError(
            f"cannot write {path}: {error.strerror}; earlier files are intact, so make room or "
            "mend the path and try again (`graphmech resume` finishes a run)"
        ) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def _rename_with_retries(source: Path, target: Path) -> None:
    # Windows refuses while another process has the target open, which a reader does only briefly.
    for seconds in _SECONDS_BETWEEN_RENAMES:
        with suppress(PermissionError):
            source.replace(target)
            return
        time.sleep(seconds)
    source.replace(target)


def write_json(path: Path, record: Any, indent: int | None = 2) -> None:
    text = json.dumps(record, indent=indent, ensure_ascii=False, allow_nan=False)
    write_atomically(path, text + "\n")


def write_table(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """Writes a CSV file. By default, its columns are the rows' keys, in order of first appearance."""
    if not columns:
        columns = list(dict.fromkeys(name for row in rows for name in row))
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({name: _escape_formula(value) for name, value in row.items()})
    write_atomically(path, text.getvalue())


def _escape_formula(value: Any) -> Any:
    """Puts an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Turns any error within the `with` block into one line, which calls the file damaged or missing."""
    try:
        yield path
    except GraphmechError:
        raise
    except Exception as error:  # parsers of damaged files raise many kinds
        cause = _describe_error(error)[:_MAX_CAUSE_LENGTH]
        problem = f"is damaged ({cause})" if path.exists() else "is missing"
        raise GraphmechError(
            f"{path} {problem}; restore it from a copy, or run the job again"
        ) from None


def _describe_error(error: Exception) -> str:
    """Returns an error's first line or, for pydantic's, the first field at fault and its message."""
    if not isinstance(error, ValidationError):
        return first_line(error)
    first_fault = error.errors()[0]
    field = ".".join(map(str, first_fault["loc"]))
    # A validator of the whole object has no field, and its own message says enough.
    return f"{field}: {first_fault['msg']}".removeprefix(": Value error, ")


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_text("utf-8"))


@contextmanager
def replacing(out: Path, patterns: Sequence[str]) -> Iterator[None]:
    """Deletes a command's earlier output, lets the `with` block write anew, and updates the manifest.

    The glob `patterns` cover all that the command may write in the folder `out`. Old files are deleted
    even if the block does not write them again, so that none is taken for part of the new output.
    """
    manifest = refuse_to_overwrite_user_files(out, patterns)
    # Written now too, so that a read-only folder gives a clear error before anything is deleted.
    write_json(out / _MANIFEST_NAME, manifest)
    for name in _hash_matching_files(out, patterns):
        (out / name).unlink()
    try:
        yield
    finally:
        write_json(out / _MANIFEST_NAME, manifest | _hash_matching_files(out, patterns))


def refuse_to_overwrite_user_files(out: Path, patterns: Sequence[str]) -> dict[str, str]:
    """Raises if a file that matches the patterns was not written by graphmech, or was edited since.

    Otherwise it returns the folder's manifest.
    """
    with reading(out / _MANIFEST_NAME) as path:
        manifest = dict(read_json(path)) if path.exists() else {}
    for name, file_hash in _hash_matching_files(out, patterns).items():
        if manifest.get(name) != file_hash:
            raise GraphmechError(
                f"{out / name} is not an earlier output of this command, and nothing is "
                "overwritten; choose another --out, or remove the file"
            )
    return manifest


def _hash_matching_files(folder: Path, patterns: Sequence[str]) -> dict[str, str]:
    """Returns the hash of each file that matches a pattern, by its path within the folder."""
    hashes = {}
    for pattern in patterns:
        for file in folder.glob(pattern):
            with reading(file):
                content = file.read_bytes() if file.is_file() else b""
            hashes[file.relative_to(folder).as_posix()] = sha256(content).hexdigest()
    return hashes
