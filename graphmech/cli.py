"""The `graphmech` command. This is the place to start reading the package.

`main` prepares the process and calls `run`, which looks at the first word of the command line.

If that word names a subcommand, as in `graphmech evaluate RUN out=DIR`, the function of that name below
parses the other words, calls a public function (here `graphmech.evaluate`), and prints the result.
The docstrings of those functions are the subcommands' `--help`.

Otherwise the words are Hydra overrides for a training job. `graphmech task=attributed out=runs/a`
takes this way:

1. `_train` puts the overrides and Hydra's flags into a `Request`.
2. `launch/composing.py` has Hydra compose them with the files in `conf/` into a config, a plain dict.
3. `launch/job.py` validates the config and builds the task and its data. Bad input ends here, before
   anything is written. It then locks the run folder, starts the pipeline, and records how that ended.
4. `launch/pipeline.py` trains the GPT, measures its accuracy and finds its program, trains the
   transcoders, takes the other measurements, and writes the report.

With `-m`, `launch/sweep.py` writes down the config of every job, and then takes each through 3 and 4.

Many imports here are inside functions, so that `--help` and most errors need not wait for torch to load.
"""

import argparse
import atexit
import gc
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import graphmech
from graphmech.config.targets import own_the_process
from graphmech.console import fall_back_to_ascii, show_messages
from graphmech.errors import GraphmechError
from graphmech.launch.signals import Interrupted, interruptible

_TORCH_ENVIRONMENT = {
    # A thread that spins for long starves the one that it waits for, once a core is taken.
    "GOMP_SPINCOUNT": "3000",
    # Large tensors go into huge pages, so that fewer page faults fill them.
    "THP_MEM_ALLOC_ENABLE": "1",
}
"""Environment variables that speed torch up on a CPU. They must be set before torch is imported."""


def main() -> None:
    """Runs the command line of this process. An expected error ends it with a one-line message."""
    for name, value in _TORCH_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Collecting the objects of torch and Lightning one last time would take a second or two.
    atexit.register(gc.freeze)
    show_messages()
    fall_back_to_ascii()
    own_the_process()
    try:
        with interruptible():
            run(sys.argv[1:])
        sys.stdout.flush()
    except GraphmechError as error:
        sys.exit(f"graphmech: {error}")
    except Interrupted as interruption:
        message = "graphmech: interrupted; `graphmech resume FOLDER` finishes a run or a sweep"
        print(message, file=sys.stderr)
        sys.exit(interruption.exit_code)
    except BrokenPipeError:
        # The reader has gone, as in `graphmech sample | head`. Python flushes standard output
        # once more as it exits, so that is pointed where the flush cannot fail.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def run(arguments: Sequence[str]) -> None:
    """Runs the subcommand that the first argument names, or a training job if it names none."""
    name = arguments[0] if arguments else ""
    if command := _COMMANDS.get(name):
        parser = _Parser(f"graphmech {name}", description=command.__doc__)
        command(parser, arguments[1:])
    elif name.isalpha():  # a bare word is neither an override nor a flag
        known = ", ".join(_COMMANDS)
        raise GraphmechError(f"there is no command {name!r}; use {known} or key=value")
    else:
        _train(arguments)


def _train(arguments: Sequence[str]) -> None:
    """Runs a training job or a sweep, or prints what a flag such as `--help` or `--cfg` asks for."""
    from graphmech.launch import composing, job, sweep

    parser = _Parser("graphmech", parents=[composing.get_args_parser()], add_help=False)
    flags = parser.parse_intermixed_args(arguments)
    request = composing.Request(
        overrides=flags.overrides,
        multirun=flags.multirun,
        config_dir=flags.config_dir,
        config_path=flags.config_path,
        config_name=flags.config_name or "config",
    )
    chosen_modes = [mode for mode in (flags.run, flags.multirun, flags.cfg) if mode]
    if flags.help or flags.hydra_help or flags.info or flags.shell_completion:
        composing.show_hydra_help()
    elif flags.experimental_rerun or len(chosen_modes) > 1:
        parser.error("give one of --run, --multirun and --cfg; `graphmech resume` runs a job again")
    elif flags.cfg:
        request.print_config(flags.cfg, flags.package, flags.resolve)
    elif flags.resolve:
        raise GraphmechError("--resolve only changes what is printed; add --cfg job")
    elif request.is_sweep:
        sweep.start(request)
    else:
        job.start(request)


# Parsing that the subcommands share.

_INTEGER_KEYWORDS = ("n", "step")


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises a one-line error where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise GraphmechError(f"{message}; see `{self.prog} --help`")

    def add_device(self) -> None:
        self.add_argument("--device", help="cpu, cuda or cuda:N")

    def add_config_dir(self, help_text: str = "a folder of your own configs") -> None:
        self.add_argument("--config-dir", "-cd", help=help_text)


def _split_off_keywords(
    parser: _Parser, words: Sequence[str], defaults: dict[str, Any]
) -> tuple[list[str], dict[str, Any]]:
    """Returns the config overrides among the words, and the values of the subcommand's keywords.

    Both are written as key=value. With the defaults `{"n": 200, "split": "test"}`, the words
    `["task=path", "n=7"]` give `["task=path"]` and `{"n": 7, "split": "test"}`.
    """
    overrides = []
    keywords = dict(defaults)
    for word in words:
        key, _, value = word.lstrip("+").partition("=")
        if key not in keywords:
            overrides.append(word)
        elif key in _INTEGER_KEYWORDS:
            if not value.isdecimal():
                parser.error(f"{key}={value} is not a count")
            keywords[key] = int(value)
        else:
            keywords[key] = value
    return overrides, keywords


class _ModelAndOverrides(NamedTuple):
    """The arguments for a public function that measures a model, such as `graphmech.evaluate`."""

    model_path: str
    overrides: list[str]
    keywords: dict[str, Any]


def _parse_model_and_overrides(
    parser: _Parser, arguments: Sequence[str], keyword_names: list[str], model_metavar: str = "run"
) -> _ModelAndOverrides:
    """Parses `RUN [OVERRIDES] out=DIR`, the form that evaluate, check, timeline and import share.

    `keyword_names` are the subcommand's other keywords, and `model_metavar` is what its help calls RUN.
    """
    parser.add_argument("model_path", metavar=model_metavar, help="the model's folder or file")
    keyword_help = ", ".join(f"{name}=" for name in keyword_names)
    parser.add_argument("words", nargs="*", help=f"config overrides, out=DIR, {keyword_help}")
    parser.add_argument("--out", help="the same as out=")
    parser.add_config_dir()
    parser.add_device()
    options = parser.parse_intermixed_args(arguments)

    defaults = {"out": options.out} | dict.fromkeys(keyword_names)
    overrides, keywords = _split_off_keywords(parser, options.words, defaults)
    if not keywords["out"]:
        parser.error("the results need a folder; add out=DIR")
    keywords |= {"config_dir": options.config_dir, "device": options.device}
    return _ModelAndOverrides(options.model_path, overrides, keywords)


# The subcommands.


def _demo(parser: _Parser, arguments: Sequence[str]) -> None:
    """Write a trained run, with its report and explorers. Nothing is trained."""
    parser.add_argument("name", nargs="?", default="default", help="default, looped or latent")
    parser.add_argument("--out", required=True, help="the folder to write")
    options = parser.parse_args(arguments)

    from graphmech.report.run_report import terminal_summary

    demo = graphmech.write_demo(options.out, options.name)
    print(terminal_summary(demo.folder, demo.setup))


def _sample(parser: _Parser, arguments: Sequence[str]) -> None:
    """Print examples as JSON Lines, and the setting's audit on stderr. Nothing is trained."""
    parser.add_argument("overrides", nargs="*", help="config overrides, n=200 and split=test")
    parser.add_config_dir()
    options = parser.parse_intermixed_args(arguments)

    defaults = {"n": 200, "split": "test"}
    overrides, keywords = _split_off_keywords(parser, options.overrides, defaults)
    sample = graphmech.sample(*overrides, **keywords, config_dir=options.config_dir)
    print(sample.audit, file=sys.stderr)
    for example in sample.examples:
        print(json.dumps(example))


def _trace(parser: _Parser, arguments: Sequence[str]) -> None:
    """Print the model's answer with its grade, trace the next token, and find its circuit."""
    parser.add_argument("run", help="a run folder")
    parser.add_argument("prompt", help='such as "1 5 | 4 5 | 5 7 S 4 E 7 PATH 4"')
    parser.add_argument("--out", required=True, help="the folder for the trace and the circuit")
    parser.add_argument("--against", metavar="PROMPT", help="patch with this, not a minimal pair")
    parser.add_argument("--node-threshold", type=float, help="share of influence that nodes keep")
    parser.add_argument("--edge-threshold", type=float, help="share of influence that edges keep")
    parser.add_argument("--target", metavar="TOKEN", help="trace this token, not the likeliest")
    parser.add_argument("--neurons", action="store_true", help="use MLP neurons as the features")
    parser.add_argument("--max-features", type=int, help="count weaker features as errors")
    parser.add_device()
    options = parser.parse_args(arguments)

    from graphmech.explorer.trace_files import TRACE_FILES, trace_as_text, write_trace
    from graphmech.store.files import refuse_to_overwrite_user_files

    out = Path(options.out).expanduser()
    refuse_to_overwrite_user_files(out, TRACE_FILES)
    loaded_run = graphmech.load_run(options.run, options.device)
    graph_options = {
        "node_threshold": options.node_threshold,
        "edge_threshold": options.edge_threshold,
        "target": options.target,
        "max_features": options.max_features,
    }
    asks_for_graph = options.neurons or any(value is not None for value in graph_options.values())
    # A model with latent thoughts has no attribution graph. `next_token` gives the explorer's other
    # views without one. If the user asks for a graph all the same, `trace` raises and says why.
    if loaded_run.model.settings.feeds_back and not asks_for_graph:
        trace = loaded_run.next_token(options.prompt, options.against)
    else:
        trace = loaded_run.trace(
            options.prompt, against=options.against, neurons=options.neurons, **graph_options
        )
    print(trace_as_text(trace), flush=True)
    print(f"Trace: {write_trace(trace, out) / 'trace.html'}")


def _check(parser: _Parser, arguments: Sequence[str]) -> None:
    """Test theories of a trained run. Each is a Python file that defines `what_next`."""
    parser.epilog = "The theories' files follow the run, before or after any overrides."
    run_path, theories_and_overrides, keywords = _parse_model_and_overrides(
        parser, arguments, ["prompts"]
    )
    for result in graphmech.check(run_path, *theories_and_overrides, **keywords):
        print(f"{result}\n")
    print(f"Report: {Path(keywords['out'], 'report.html').expanduser().resolve()}")


def _evaluate(parser: _Parser, arguments: Sequence[str]) -> None:
    """Measure a trained run on shifted settings or on a file of prompts, into a new folder."""
    run_path, overrides, keywords = _parse_model_and_overrides(
        parser, arguments, ["prompts", "step"]
    )
    evaluation = graphmech.evaluate(run_path, *overrides, **keywords)
    print(f"Answers: {evaluation.folder.table('answers').resolve()}")


def _timeline(parser: _Parser, arguments: Sequence[str]) -> None:
    """Measure each snapshot of a run, and plot the figures by training step."""
    run_path, overrides, keywords = _parse_model_and_overrides(parser, arguments, ["prompts"])
    graphmech.timeline(run_path, *overrides, **keywords)
    print(f"Report: {Path(keywords['out'], 'report.html').expanduser().resolve()}")


def _resume(parser: _Parser, arguments: Sequence[str]) -> None:
    """Finish an interrupted run, or every unfinished job of a sweep."""
    parser.add_argument("path", help="a run or sweep folder")
    parser.add_argument("more", nargs="*", help="more values for a sweep, such as seed=0,1,2,3")
    parser.add_config_dir("the folder of your own configs, if it had one")
    parser.add_device()
    options = parser.parse_intermixed_args(arguments)

    graphmech.resume(options.path, options.device, options.more, options.config_dir)
    print(f"{options.path} is done")


def _report(parser: _Parser, arguments: Sequence[str]) -> None:
    """Rebuild the report of a run or a sweep or, with --out, compare several."""
    parser.add_argument("paths", nargs="+", metavar="path", help="a run or sweep folder")
    parser.add_argument("--out", help="the folder for the comparison")
    parser.add_argument("--format", choices=["pdf", "svg"], help="also write these, and LaTeX")
    parser.add_device()
    options = parser.parse_intermixed_args(arguments)

    if len(options.paths) > 1 and not options.out:
        parser.error("a comparison needs a folder; add --out DIR")
    if options.out:
        report = graphmech.compare(*options.paths, out=options.out, format=options.format)
    else:
        report = graphmech.write_report(options.paths[0], options.device, options.format)
    print(f"Report: {report}")


def _import(parser: _Parser, arguments: Sequence[str]) -> None:
    """Make a run from a Hugging Face, nanoGPT or TransformerLens checkpoint, and measure it."""
    checkpoint, overrides, keywords = _parse_model_and_overrides(
        parser, arguments, ["vocab", "config"], model_metavar="checkpoint"
    )
    graphmech.import_model(checkpoint, *overrides, **keywords)


def _export(parser: _Parser, arguments: Sequence[str]) -> None:
    """Write a run's weights for TransformerLens and circuit-tracer."""
    parser.add_argument("run", help="a run folder")
    parser.add_argument("--out", required=True, help="the folder to write")
    options = parser.parse_args(arguments)

    print(f"Exported to {graphmech.export_run(options.run, options.out)}")


_COMMANDS = {
    "demo": _demo,
    "sample": _sample,
    "trace": _trace,
    "check": _check,
    "evaluate": _evaluate,
    "timeline": _timeline,
    "resume": _resume,
    "report": _report,
    "import": _import,
    "export": _export,
}
