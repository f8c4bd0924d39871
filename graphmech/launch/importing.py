"""An ordinary run, made from a model that was trained elsewhere."""

import logging
import re
from pathlib import Path

import graphmech
from graphmech.config.settings import Config, validate
from graphmech.launch import job
from graphmech.launch.composing import compose, shipped_measurements
from graphmech.launch.overrides import key_of, refuse
from graphmech.store import RunFolder
from graphmech.tasks.templates import keywords_in, opened_with, without_word
from graphmech.tasks.vocab import END, SPECIALS

logger = logging.getLogger(__name__)

_WITHOUT_TRANSCODERS = ["accuracy", "program", "mechanism", "reliance", "memorization", "examples"]
_TEMPLATES = ("prompt", "edge", "between_edges", "step", "between_steps")
_MAY_BE_AN_END = re.compile(r"eos|end|sep|</s>|^[.\n]$", re.IGNORECASE)


def import_model(
    checkpoint: str | Path,
    *overrides: str,
    out: str | Path,
    vocab: str | Path | None = None,
    config: str | Path | None = None,
    config_dir: str | Path | None = None,
    device: str | None = None,
) -> "graphmech.Run":
    """`vocab` and `config` are JSON files, which are found if they lie beside the checkpoint.

    The overrides say what the model was trained on: its task, its format, and its graphs or data.
    """
    folder, checkpoint = RunFolder(Path(out).expanduser()), Path(checkpoint).expanduser()
    folder.refuse_if_used("import")
    fixed = ("model", "train", "from_run", "init_from")
    refuse(overrides, fixed, "cannot change a model that is already trained")
    given = {"vocab": vocab, "config": config}
    typed = {key_of(override): override.partition("=")[2] for override in overrides}
    given |= {key: typed[key] for key in given if key in typed}
    vocab, config = (Path(path).expanduser() if path else None for path in given.values())
    chosen = [override for override in overrides if key_of(override) not in given]
    keys = list(map(key_of, chosen))
    # Nothing says which world it knows, so by default it is given none.
    has_world = not {"graph", "graph.file", "experiment"}.isdisjoint(keys)
    settings = compose([*["graph=fresh"] * (not has_world), *chosen], config_dir)
    from graphmech.store.checkpoints import read_model
    from graphmech.store.tokenizers import read_tokenizer
    from graphmech.store.weights import save_tensors

    model = read_model(checkpoint, config)
    words, opening, file = read_tokenizer(checkpoint, vocab, model.embed.num_embeddings)
    numbered = next(n for n in range(len(words) + 1) if str(n) not in words)
    if not has_world and "graph.nodes" not in keys and numbered >= 3:
        settings["graph"]["nodes"] = numbered
    origin = validate(settings).origin.model_dump()
    origin |= {"kind": "imported", "checkpoint": str(checkpoint.resolve())}
    origin["vocabulary"] = str(file.resolve())
    settings |= {"model": model.settings.model_dump(), "origin": origin}
    if not has_world:
        del settings["asked"]["graph=fresh"]  # which was ours
    settings["format"]["vocabulary"] = words
    settings["format"]["prompt"] = opened_with(opening, settings["format"]["prompt"], words)
    settings["format"] = _as_tokenized(settings["format"], words)
    own = [name for name in settings["measurements"] if name not in shipped_measurements()]
    settings["analysis"]["only"] = settings["analysis"]["only"] or _WITHOUT_TRANSCODERS + own
    settings, pipeline = job.prepare(folder, settings, device)
    with folder.claimed("import"):
        save_tensors(folder.weights("backbone"), model.state_dict())
        folder.write_config(settings)
        folder.write_setup(pipeline.setup)
    job.carry_on(folder, device=device)
    return graphmech.load_run(folder.path)


def _as_tokenized(written: Config, words: list[str]) -> Config:
    """Return the format without the commas and the end token that the model's tokenizer never makes.

    That of Bachmann and Nagarajan turns `7,2|4,7/4,2=4,7,2` into `7 2 | 4 7 / 4 2 = 4 7 2`.
    A format that the vocabulary fails in any other way is left as it is, to be refused.
    """
    keywords = {word for key in _TEMPLATES for word in keywords_in(written[key])}
    lacking = keywords.difference(words)
    if lacking - {","}:
        return written
    tokenized = dict(written)
    if lacking:
        tokenized |= {key: without_word(written[key], ",") for key in _TEMPLATES}
        logger.warning("The vocabulary has no comma, so the model is given none")
    has_an_end = any(_MAY_BE_AN_END.search(word) for word in words if word not in keywords)
    if written["end"] == SPECIALS[END] and not has_an_end:
        tokenized["end"] = ""
        logger.warning("The vocabulary has no end token, so each answer is as long as a best one")
    return tokenized
