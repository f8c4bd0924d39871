"""The tokens of a model from elsewhere, and those that its tokenizer puts before every text."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from graphmech.errors import GraphmechError
from graphmech.store.checkpoints import read_object


class Tokenizer(NamedTuple):
    words: list[str]
    """By id."""
    opening: list[str]
    file: Path


def read_tokenizer(checkpoint: Path, path: Path | None, size: int) -> Tokenizer:
    """From a `tokenizer.json`, or from a JSON map such as `{"<s>": 0, "1": 1}`."""
    folder = checkpoint if checkpoint.is_dir() else checkpoint.parent
    beside = (folder / name for name in ("tokenizer.json", "vocab.json"))
    if (path := path or next(filter(os.path.lexists, beside), None)) is None:
        raise GraphmechError(f"{folder} has no vocab.json; add vocab=FILE, a map from token to id")
    ids = record = read_object(path)
    try:
        if isinstance(record.get("model"), dict):
            known = record["model"].get("vocab") or {}
            ids = known if isinstance(known, dict) else {one[0]: n for n, one in enumerate(known)}
            ids |= {added["content"]: added["id"] for added in record.get("added_tokens") or ()}
            opening = _put_before(record.get("post_processor") or {})
        else:
            opening = _asked_for(path.with_name("tokenizer_config.json"))
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise GraphmechError(f"{path} is no whole tokenizer ({error!r}); save it again") from None
    _check_ids(path, ids, size)
    return Tokenizer(sorted(ids, key=ids.__getitem__), opening, path)


def _put_before(processor: dict[str, Any]) -> list[str]:
    if "processors" in processor:  # each wraps the text that the one before it gave
        return [word for step in processor["processors"][::-1] for word in _put_before(step)]
    opening = processor.get("cls", [])[:1]
    for piece in processor.get("single", ()):
        if "SpecialToken" not in piece:
            break
        opening += processor["special_tokens"][piece["SpecialToken"]["id"]]["tokens"]
    return opening


def _asked_for(path: Path) -> list[str]:
    settings = read_object(path) if path.exists() else {}
    if not settings.get("add_bos_token"):
        return []
    return [token if isinstance(token := settings["bos_token"], str) else token["content"]]


def _check_ids(path: Path, ids: dict[str, Any], size: int) -> None:
    for word, value in ids.items():
        if type(value) is not int:
            raise GraphmechError(
                f"{path} gives {word!r} the id {value!r:.40}, which is no whole number; map each "
                'token to its id, without quotes, as in {"<START>": 0}'
            )
    if ids and (first := min(ids.values())):
        raise GraphmechError(
            f"the ids of {path} start at {first}, and the model's {size:,} start at 0; name a token "
            "such as <PAD> for id 0 if the model never uses it, or else lower every id"
        )
    if sorted(ids.values()) != list(range(size)):
        raise GraphmechError(
            f"{path} names {len(ids):,} tokens, and the model has {size:,}; give each id from 0 to "
            f"{size - 1} one token, with any name for those that are never used"
        )
