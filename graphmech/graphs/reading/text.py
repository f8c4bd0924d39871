"""A user's file, gzipped or not, as bytes and as text."""

import gzip
import zlib
from pathlib import Path

import charset_normalizer

from graphmech.config.graph import MAX_FILE_BYTES
from graphmech.errors import GraphmechError, first_line

# With any more, short Windows-1252 files are taken for other scripts. UTF-16 must have its mark.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: Path, most: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            stream = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
            data = stream.read(most + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise GraphmechError(f"cannot read {path}: {reason}; check the path") from None
    if len(data) > most:
        raise GraphmechError(f"{path.name} holds more than {most // 2**20} MB; use a part of it")
    return data


def as_text(name: str, data: bytes) -> str:
    decoded = charset_normalizer.from_bytes(data, threshold=100, cp_isolation=_ENCODINGS).best()
    if decoded is None or "\0" in str(decoded):
        raise GraphmechError(f"{name} is not a text file; save it as UTF-8 text")
    return str(decoded).replace("\ufeff", "")  # files that were joined each bring their mark


def read_text(path: Path, most: int = MAX_FILE_BYTES) -> str:
    return as_text(path.name, read_bytes(path, most))
