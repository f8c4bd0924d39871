"""`graphmech import`: makes an ordinary run from a model that was trained elsewhere.

The checkpoint gives the model's shape and its tokens, and the overrides give the rest of the config. The
weights are stored as if a job had trained them, and that job is then resumed, which measures them.
"""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import graphmech
from graphmech.config.settings import Config, validate
from graphmech.launch import job
from graphmech.launch.composing import compose
from graphmech.launch.config_folders import shipped_measurements
from graphmech.launch.overrides import key_of, keys_of, refuse_overrides
from graphmech.store import RunFolder
from graphmech.tasks.templates import keywords_in, with_bos_tokens, without_word
from graphmech.tasks.vocab import END, SPECIALS

logger = logging.getLogger(__name__)

_FIXED_BY_CHECKPOINT = ("model", "train", "from_run", "init_from")
_FILE_KEYWORDS = ("vocab", "config")
"""The arguments of `import_model` that may also be written among the overrides, as `vocab=FILE`."""
_KEYS_THAT_CHOOSE_GRAPHS = {"graph", "graph.file", "experiment"}
_DEFAULT_GRAPH = "graph=fresh"
"""Nothing in a checkpoint says which fixed graph the model knows, so by default it is given none."""
_MIN_NODES = 3
"""The smallest value that `graph.nodes` allows."""
_DEFAULT_MEASUREMENTS = ["accuracy", "program", "mechanism", "reliance", "memorization", "examples"]
"""These need no transcoders, which would take long to train."""
_TEMPLATE_KEYS = ("prompt", "edge", "between_edges", "step", "between_steps")
_MAY_BE_END_TOKEN = re.compile(r"eos|end|sep|</s>|^[.\n]$", re.IGNORECASE)
"""Loose on purpose. After a false match the user is asked for `format.end`, which is safer than a guess."""


def import_model(
    checkpoint: str | Path,
    *overrides: str,
    out: str | Path,
    vocab: str | Path | None = None,
    config: str | Path | None = None,
    config_dir: str | Path | None = None,
    device: str | None = None,
) -> "graphmech.Run":
    """Makes a run of the model in a checkpoint, measures it, and returns the run.

    The overrides say what the model was trained on: its task, its format, and its graphs or data.
    `vocab` and `config` are the model's own JSON files, which are found if they lie beside the checkpoint.
    """
    folder = RunFolder(Path(out).expanduser())
    checkpoint = Path(checkpoint).expanduser()
    folder.refuse_if_used("import")
    reason = "cannot change a model that is already trained"
    refuse_overrides(overrides, _FIXED_BY_CHECKPOINT, reason)
    vocab_file = _file_argument("vocab", vocab, overrides)
    model_config_file = _file_argument("config", config, overrides)
    job_overrides = [override for override in overrides if key_of(override) not in _FILE_KEYWORDS]
    overridden_keys = keys_of(job_overrides)
    uses_default_graph = overridden_keys.isdisjoint(_KEYS_THAT_CHOOSE_GRAPHS)
    if uses_default_graph:
        job_config = compose([_DEFAULT_GRAPH, *job_overrides], config_dir)
        del job_config["asked"][_DEFAULT_GRAPH]  # the user did not ask for it
    else:
        job_config = compose(job_overrides, config_dir)

    # Imported only now, since they load torch.
    from graphmech.store.importing import read_model
    from graphmech.store.tokenizers import read_tokenizer
    from graphmech.store.weights import save_tensors

    model = read_model(checkpoint, model_config_file)
    vocabulary, opening_tokens, tokenizer_file = read_tokenizer(
        checkpoint, vocab_file, model.embed.num_embeddings
    )
    if uses_default_graph and "graph.nodes" not in overridden_keys:
        node_count = _count_numbered_nodes(vocabulary)
        if node_count >= _MIN_NODES:
            job_config["graph"]["nodes"] = node_count
    job_config["origin"] = validate(job_config).origin.model_dump() | {
        "kind": "imported",
        "checkpoint": str(checkpoint.resolve()),
        "vocabulary": str(tokenizer_file.resolve()),
    }
    job_config["model"] = model.settings.model_dump()
    job_config["format"] = _format_for_tokenizer(job_config["format"], vocabulary, opening_tokens)
    if not job_config["analysis"]["only"]:
        job_config["analysis"]["only"] = _DEFAULT_MEASUREMENTS + _custom_measurements(job_config)

    job_config, pipeline = job.prepare(folder, job_config, device)
    with folder.claimed("import"):
        save_tensors(folder.weights("backbone"), model.state_dict())
        folder.write_config(job_config)
        folder.write_setup(pipeline.setup)
    job.resume(folder, device=device)
    return graphmech.load_run(folder.path)


def _file_argument(name: str, argument: str | Path | None, overrides: Sequence[str]) -> Path | None:
    """Returns the path that an override `name=PATH` gives, or else the argument's, or else None."""
    path = argument
    for override in overrides:
        if key_of(override) == name:
            path = override.partition("=")[2]
    return Path(path).expanduser() if path else None


def _count_numbered_nodes(vocabulary: Sequence[str]) -> int:
    """Returns how many of the tokens "0", "1", "2" and so on the vocabulary has before the first gap."""
    count = 0
    while str(count) in vocabulary:
        count += 1
    return count


def _custom_measurements(config: Config) -> list[str]:
    built_in = shipped_measurements()
    return [name for name in config["measurements"] if name not in built_in]


def _format_for_tokenizer(
    prompt_format: Config, vocabulary: list[str], opening_tokens: Sequence[str]
) -> Config:
    """Returns the `format` keys that write prompts as the model's tokenizer would.

    A prompt opens with the tokens that the tokenizer puts first, and loses the commas and the end token
    if the vocabulary lacks them. The tokenizer of Bachmann and Nagarajan, for one, turns
    `7,2|4,7/4,2=4,7,2` into `7 2 | 4 7 / 4 2 = 4 7 2`.
    """
    prompt = with_bos_tokens(opening_tokens, prompt_format["prompt"], vocabulary)
    fitted: Config = prompt_format | {"vocabulary": vocabulary, "prompt": prompt}

    keywords = {word for key in _TEMPLATE_KEYS for word in keywords_in(fitted[key])}
    missing_keywords = keywords.difference(vocabulary)
    if missing_keywords - {","}:
        return fitted  # this cannot be mended, and is refused when the task is built
    if "," in missing_keywords:
        for key in _TEMPLATE_KEYS:
            fitted[key] = without_word(fitted[key], ",")
        logger.warning("The vocabulary has no comma, so the model is given none")

    other_tokens = [token for token in vocabulary if token not in keywords]
    may_have_end_token = any(_MAY_BE_END_TOKEN.search(token) for token in other_tokens)
    if fitted["end"] == SPECIALS[END] and not may_have_end_token:
        fitted["end"] = ""
        logger.warning("The vocabulary has no end token, so each answer is as long as a best one")
    return fitted
