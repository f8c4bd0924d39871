"""Files that are whole or absent, whenever the process dies, and that never replace a user's own."""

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

_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)


def write_atomically(path: Path, content: bytes | str) -> None:
    # Beside the target, because a rename across file systems is a copy.
    draft = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        _replace(draft, path)
    except OSError as error:
        raise GraphmechError(
            f"cannot write {path}: {error.strerror}; earlier files are intact, so make room or "
            "mend the path and try again (`graphmech resume` finishes a run)"
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _replace(draft: Path, path: Path) -> None:
    """Windows refuses while another process has the file open, which a reader does only briefly."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(pause)
    draft.replace(path)


def write_json(path: Path, record: Any, indent: int | None = 2) -> None:
    text = json.dumps(record, indent=indent, ensure_ascii=False, allow_nan=False)
    write_atomically(path, text + "\n")


def _as_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value


def write_table(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    text = io.StringIO()
    names = list(columns or dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _as_cell(value) for name, value in row.items()} for row in rows)
    write_atomically(path, text.getvalue())


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Whatever goes wrong while a file is read becomes one line that names the file."""
    try:
        yield path
    except GraphmechError:
        raise
    except Exception as error:  # parsers of damaged files raise many kinds
        cause = first_line(error)
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            cause = f"{where}: {first['msg']}".removeprefix(": Value error, ")
        state = f"is damaged ({cause[:100]})" if path.exists() else "is missing"
        advice = "restore it from a copy, or run the job again"
        raise GraphmechError(f"{path} {state}; {advice}") from None


def read_json(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_text("utf-8"))


_RECORD = ".graphmech-output.json"


def _digests(out: Path, patterns: Sequence[str]) -> dict[str, str]:
    digests = {}
    for file in (file for pattern in patterns for file in out.glob(pattern)):
        with reading(file):
            content = file.read_bytes() if file.is_file() else b""
        digests[file.relative_to(out).as_posix()] = sha256(content).hexdigest()
    return digests


def refuse_others_files(out: Path, patterns: Sequence[str]) -> dict[str, str]:
    """Returns the record of what was written there before. A file edited since is the user's."""
    with reading(out / _RECORD) as path:
        record = dict(read_json(path)) if path.exists() else {}
    for name, digest in _digests(out, patterns).items():
        if record.get(name) != digest:
            raise GraphmechError(
                f"{out / name} is not an earlier output of this command, and nothing is "
                "overwritten; choose another --out, or remove the file"
            )
    return record


@contextmanager
def replacing(out: Path, patterns: Sequence[str]) -> Iterator[None]:
    """Earlier output goes first, so that none of it is taken for part of the new."""
    record = refuse_others_files(out, patterns)
    write_json(out / _RECORD, record)  # so that a read-only folder is met with a message
    for name in _digests(out, patterns):
        (out / name).unlink()
    try:
        yield
    finally:
        write_json(out / _RECORD, record | _digests(out, patterns))
