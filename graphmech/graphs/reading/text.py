"""A user's file, gzipped or not, as bytes and as text."""

import gzip
import logging
import unicodedata
import zlib
from pathlib import Path

from bs4 import UnicodeDammit

from graphmech.config.graph import MAX_FILE_BYTES
from graphmech.errors import GraphmechError, first_line

# Tried in this order, unless a byte-order mark names the encoding, as it does in Excel's UTF-16.
_ENCODINGS = ["utf-8", "windows-1252"]
# It warns about empty files, and about those that we refuse in our own words.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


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
    """Decode a user's file. Valid UTF-8 is always read as UTF-8."""
    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    marked_encoding = decoded.detector.sniffed_encoding
    expected_encodings = [marked_encoding] if marked_encoding else _ENCODINGS
    is_guessed = decoded.original_encoding not in expected_encodings
    if text and (is_guessed or decoded.contains_replacement_characters or "\0" in text):
        raise GraphmechError(f"{name} is not a text file; save it as UTF-8 text")
    return text.replace("\ufeff", "")  # files that were joined each bring their mark


def tidy_label(label: str) -> str:
    """Remove what no reader sees: spaces around a name, and the way its accents are stored."""
    return unicodedata.normalize("NFC", label.strip())


def read_text(path: Path, most: int = MAX_FILE_BYTES) -> str:
    return as_text(path.name, read_bytes(path, most))
