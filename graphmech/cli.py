"""The `graphmech` command: a thin shell over the public functions."""

import argparse
import atexit
import gc
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import graphmech
from graphmech.config.targets import own_the_process
from graphmech.console import show_messages, spare_narrow_consoles
from graphmech.errors import GraphmechError
from graphmech.launch.signals import Interrupted, interruptible


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise GraphmechError(f"{message}; see `{self.prog} --help`")

    def add_device(self) -> None:
        self.add_argument("--device", help="cpu, cuda or cuda:N")


def _train(arguments: Sequence[str]) -> None:
    """The main job, or a sweep of it. Its flags are Hydra's."""
    from graphmech.launch import composing, job, sweep

    parser = _Parser("graphmech", parents=[composing.get_args_parser()], add_help=False)
    flags = parser.parse_intermixed_args(arguments)
    where = flags.config_dir, flags.config_path, flags.config_name or "config"
    request = composing.Request(flags.overrides, flags.multirun, *where)
    if flags.help or flags.hydra_help or flags.info or flags.shell_completion:
        composing.show_hydras_own_page()
    elif flags.experimental_rerun or flags.run + flags.multirun + bool(flags.cfg) > 1:
        parser.error("give one of --run, --multirun and --cfg; `graphmech resume` runs a job again")
    elif flags.cfg:
        request.print(flags.cfg, flags.package, flags.resolve)
    elif flags.resolve:
        raise GraphmechError("--resolve only changes what is printed; add --cfg job")
    elif request.is_sweep:
        sweep.start(request)
    else:
        job.start(request)


def _split_off(
    parser: _Parser, words: Sequence[str], **defaults: Any
) -> tuple[list[str], dict[str, Any]]:
    """Config overrides, and the command's own key=value words."""
    overrides, own = [], dict(defaults)
    for word in words:
        key, _, value = word.lstrip("+").partition("=")
        if key not in own:
            overrides.append(word)
        elif key in ("n", "step") and not value.isdecimal():
            parser.error(f"{key}={value} is not a count")
        else:
            own[key] = int(value) if key in ("n", "step") else value
    return overrides, own


def _measuring_words(
    parser: _Parser, arguments: Sequence[str], model: str = "run", **own: Any
) -> tuple[list[str], dict[str, Any]]:
    parser.add_argument("run", metavar=model, help="the model's folder or file")
    own_words = ", ".join(f"{key}=" for key in own)
    parser.add_argument("words", nargs="*", help=f"config overrides, out=DIR, {own_words}")
    parser.add_argument("--out", help="the same as out=")
    parser.add_argument("--config-dir", "-cd", help="a folder of your own configs")
    parser.add_device()
    options = parser.parse_intermixed_args(arguments)
    overrides, own = _split_off(parser, options.words, out=options.out, **own)
    if not own["out"]:
        parser.error("the results need a folder; add out=DIR")
    own |= {"config_dir": options.config_dir, "device": options.device}
    return [options.run, *overrides], own


def _evaluate(parser: _Parser, arguments: Sequence[str]) -> None:
    """Measure a trained run on shifted settings or on a file of prompts, into a new folder."""
    words, own = _measuring_words(parser, arguments, prompts=None, step=None)
    print(f"Answers: {graphmech.evaluate(*words, **own).folder.table('answers').resolve()}")


def _check(parser: _Parser, arguments: Sequence[str]) -> None:
    """Test theories of a trained run. Each is a Python file that defines `what_next`."""
    parser.epilog = "The theories' files follow the run, before or after any overrides."
    words, own = _measuring_words(parser, arguments, prompts=None)
    for result in graphmech.check(*words, **own):
        print(f"{result}\n")
    print(f"Report: {Path(own['out'], 'report.html').expanduser().resolve()}")


def _timeline(parser: _Parser, arguments: Sequence[str]) -> None:
    """Measure each snapshot of a run, and plot the figures by training step."""
    words, own = _measuring_words(parser, arguments, prompts=None)
    graphmech.timeline(*words, **own)
    print(f"Report: {Path(own['out'], 'report.html').resolve()}")


def _import(parser: _Parser, arguments: Sequence[str]) -> None:
    """Make a run from a Hugging Face, nanoGPT or TransformerLens checkpoint, and measure it."""
    words, own = _measuring_words(parser, arguments, "checkpoint", vocab=None, config=None)
    graphmech.import_model(*words, **own)


def _sample(parser: _Parser, arguments: Sequence[str]) -> None:
    """Print examples as JSON Lines, and the setting's audit on stderr. Nothing is trained."""
    parser.add_argument("overrides", nargs="*", help="config overrides, n=200 and split=test")
    parser.add_argument("--config-dir", "-cd", help="a folder of your own configs")
    options = parser.parse_intermixed_args(arguments)
    overrides, own = _split_off(parser, options.overrides, n=200, split="test")
    drawn = graphmech.sample(*overrides, **own, config_dir=options.config_dir)
    print(drawn.audit, file=sys.stderr)
    for example in drawn.examples:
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
    options = vars(parser.parse_args(arguments))
    from graphmech.explorer.trace_files import TRACE_FILES, trace_as_text, write_trace
    from graphmech.store.files import refuse_others_files

    out = Path(options.pop("out")).expanduser()
    refuse_others_files(out, TRACE_FILES)
    run = graphmech.load_run(options.pop("run"), options.pop("device"))
    prompt, against = options.pop("prompt"), options.pop("against")
    shapes_the_graph = any(value is not None and value is not False for value in options.values())
    # A model with latent thoughts has no attribution graph, but all the explorer's other views.
    if run.model.settings.feeds_back and not shapes_the_graph:
        trace = run.next_token(prompt, against)
    else:
        trace = run.trace(prompt, against=against, **options)
    print(trace_as_text(trace), flush=True)
    print(f"Trace: {write_trace(trace, out) / 'trace.html'}")


def _demo(parser: _Parser, arguments: Sequence[str]) -> None:
    """Write a trained run, with its report and explorers. Nothing is trained."""
    parser.add_argument("name", nargs="?", default="default", help="default, looped or latent")
    parser.add_argument("--out", required=True, help="the folder to write")
    options = parser.parse_args(arguments)
    from graphmech.report.run_report import as_text

    run = graphmech.write_demo(options.out, options.name)
    print(as_text(run.folder, run.setup))


def _resume(parser: _Parser, arguments: Sequence[str]) -> None:
    """Finish an interrupted run, or every unfinished job of a sweep."""
    parser.add_argument("path", help="a run or sweep folder")
    parser.add_argument("more", nargs="*", help="more values for a sweep, such as seed=0,1,2,3")
    parser.add_argument("--config-dir", "-cd", help="the folder of your own configs, if it had one")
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


def _export(parser: _Parser, arguments: Sequence[str]) -> None:
    """Write a run's weights for TransformerLens and circuit-tracer."""
    parser.add_argument("run", help="a run folder")
    parser.add_argument("--out", required=True, help="the folder to write")
    options = parser.parse_args(arguments)
    print(f"Exported to {graphmech.export_run(options.run, options.out)}")


_TORCH_ENVIRONMENT = {
    # A thread that spins for long starves the one that it waits for, once a core is taken.
    "GOMP_SPINCOUNT": "3000",
    # Large tensors go into huge pages, so that fewer page faults fill them.
    "THP_MEM_ALLOC_ENABLE": "1",
}
"""Read when torch is imported."""

_EACH = _demo, _sample, _trace, _check, _evaluate, _timeline, _resume, _report, _import, _export
_COMMANDS = {command.__name__.lstrip("_"): command for command in _EACH}


def run(arguments: Sequence[str]) -> None:
    name = arguments[0] if arguments else ""
    if command := _COMMANDS.get(name):
        command(_Parser(f"graphmech {name}", description=command.__doc__), arguments[1:])
    elif name.isalpha():
        known = ", ".join(_COMMANDS)
        raise GraphmechError(f"there is no command {name!r}; use {known} or key=value")
    else:
        _train(arguments)


def main() -> None:
    for name, value in _TORCH_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # Collecting the objects of torch and Lightning one last time would take a second or two.
    atexit.register(gc.freeze)
    show_messages()
    spare_narrow_consoles()
    own_the_process()
    try:
        with interruptible():
            run(sys.argv[1:])
        sys.stdout.flush()
    except GraphmechError as error:
        sys.exit(f"graphmech: {error}")
    except Interrupted as stop:
        said = "graphmech: interrupted; `graphmech resume FOLDER` finishes a run or a sweep"
        print(said, file=sys.stderr)
        sys.exit(128 + stop.signal_number)
    except BrokenPipeError:  # as in `graphmech sample | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
