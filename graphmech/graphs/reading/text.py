"""Reads a user's file, gzipped or not, as bytes or as text."""

import gzip
import logging
import unicodedata
import zlib
from pathlib import Path

from bs4 import UnicodeDammit

from graphmech.config.graph import MAX_FILE_BYTES
from graphmech.errors import GraphmechError, first_line

_ENCODINGS = ["utf-8", "windows-1252"]
"""They are tried in this order, unless a byte-order mark names the encoding, as in Excel's UTF-16."""
_BYTE_ORDER_MARK = "\ufeff"
_GZIP_SIGNATURE = b"\x1f\x8b"

# The decoder would warn about empty files, and about those that we refuse in our own words.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    return as_text(path.name, read_bytes(path, max_bytes))


def read_bytes(path: Path, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Returns the file's bytes, unzipped if need be. Raises if there are then more than `max_bytes`."""
    try:
        with path.open("rb") as file:
            is_gzipped = file.peek(2).startswith(_GZIP_SIGNATURE)
            stream = gzip.GzipFile(fileobj=file) if is_gzipped else file
            data = stream.read(max_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        raise GraphmechError(f"cannot read {path}: {reason}; check the path") from None
    if len(data) > max_bytes:
        raise GraphmechError(
            f"{path.name} holds more than {max_bytes // 2**20} MB; use a part of it"
        )
    return data


def as_text(file_name: str, data: bytes) -> str:
    """Returns the decoded bytes, or raises if their encoding could only be guessed.

    Valid UTF-8 is always read as UTF-8.
    """
    decoded = UnicodeDammit(data, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    marked_encoding = decoded.detector.sniffed_encoding
    expected_encodings = [marked_encoding] if marked_encoding else _ENCODINGS
    is_guessed = decoded.original_encoding not in expected_encodings
    if text and (is_guessed or decoded.contains_replacement_characters or "\0" in text):
        raise GraphmechError(f"{file_name} is not a text file; save it as UTF-8 text")
    return text.replace(_BYTE_ORDER_MARK, "")  # files that were joined each bring their own


def tidy_label(label: str) -> str:
    """Returns the label without surrounding spaces, and with its accents stored in one standard way."""
    return unicodedata.normalize("NFC", label.strip())
