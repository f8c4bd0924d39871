"""Reads the vocabulary of a model from another library, and the tokens that open each of its texts.

The file is either Hugging Face's `tokenizer.json`, or a plain JSON map such as `{"<s>": 0, "1": 1}`.
"""

import os
from pathlib import Path
from typing import Any, NamedTuple

from graphmech.errors import GraphmechError
from graphmech.store.importing import read_json_object


class Tokenizer(NamedTuple):
    words: list[str]
    """Each token's text, in the order of the ids."""
    opening: list[str]
    """The special tokens, such as BOS, that the tokenizer puts before every text."""
    file: Path


def read_tokenizer(checkpoint: Path, path: Path | None, size: int) -> Tokenizer:
    """Reads the tokenizer at `path`, or else the one beside the checkpoint. It must have `size` tokens."""
    if path is None:
        path = _tokenizer_file_beside(checkpoint)
    content = read_json_object(path)
    is_hugging_face = isinstance(content.get("model"), dict)
    try:
        if is_hugging_face:
            ids = _hugging_face_ids(content)
            opening = _prefix_of_post_processor(content.get("post_processor") or {})
        else:
            ids = content
            opening = _prefix_in_tokenizer_config(path.with_name("tokenizer_config.json"))
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise GraphmechError(f"{path} is no whole tokenizer ({error!r}); save it again") from None
    _check_ids(path, ids, size)
    words = sorted(ids, key=lambda word: ids[word])
    return Tokenizer(words, opening, path)


def _tokenizer_file_beside(checkpoint: Path) -> Path:
    folder = checkpoint if checkpoint.is_dir() else checkpoint.parent
    for name in ("tokenizer.json", "vocab.json"):
        if os.path.lexists(folder / name):  # a broken link counts, so that it is reported as one
            return folder / name
    raise GraphmechError(f"{folder} has no vocab.json; add vocab=FILE, a map from token to id")


def _hugging_face_ids(tokenizer: dict[str, Any]) -> dict[str, Any]:
    """Returns each token's id, from the content of a `tokenizer.json`."""
    vocab = tokenizer["model"].get("vocab") or {}
    if isinstance(vocab, dict):
        ids = dict(vocab)
    else:  # a Unigram model lists [token, score] in the order of the ids
        ids = {entry[0]: token_id for token_id, entry in enumerate(vocab)}
    for added in tokenizer.get("added_tokens") or ():
        ids[added["content"]] = added["id"]
    return ids


def _prefix_of_post_processor(processor: dict[str, Any]) -> list[str]:
    """Returns the special tokens that the post-processor of a `tokenizer.json` puts before a text."""
    if "processors" in processor:
        # In a sequence, each wraps the text that the one before it gave, so the last comes first.
        steps = processor["processors"][::-1]
        return [token for step in steps for token in _prefix_of_post_processor(step)]
    # BERT's kind of processor has `cls`, a pair of a token and its id.
    prefix = processor.get("cls", [])[:1]
    # A template, such as "<s> $A </s>", lists its pieces under `single`.
    for piece in processor.get("single", ()):
        if "SpecialToken" not in piece:
            break  # the text itself
        name = piece["SpecialToken"]["id"]
        prefix += processor["special_tokens"][name]["tokens"]
    return prefix


def _prefix_in_tokenizer_config(path: Path) -> list[str]:
    """Returns the BOS token if a `tokenizer_config.json` exists and asks for one, and else no token."""
    config = read_json_object(path) if path.exists() else {}
    if not config.get("add_bos_token"):
        return []
    bos_token = config["bos_token"]
    return [bos_token if isinstance(bos_token, str) else bos_token["content"]]


def _check_ids(path: Path, ids: dict[str, Any], size: int) -> None:
    """Raises unless the ids are exactly the integers from 0 to `size - 1`."""
    for word, token_id in ids.items():
        if type(token_id) is not int:
            raise GraphmechError(
                f"{path} gives {word!r} the id {token_id!r:.40}, which is no whole number; map each "
                'token to its id, without quotes, as in {"<START>": 0}'
            )
    lowest_id = min(ids.values(), default=0)
    if lowest_id != 0:
        raise GraphmechError(
            f"the ids of {path} start at {lowest_id}, and the model's {size:,} start at 0; name a token "
            "such as <PAD> for id 0 if the model never uses it, or else lower every id"
        )
    if sorted(ids.values()) != list(range(size)):
        raise GraphmechError(
            f"{path} names {len(ids):,} tokens, and the model has {size:,}; give each id from 0 to "
            f"{size - 1} one token, with any name for those that are never used"
        )
