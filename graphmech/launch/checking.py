"""`graphmech check`: testing theories of a trained run, on its own test data or on other data."""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmech.errors import GraphmechError
from graphmech.launch import job
from graphmech.launch.data_files import with_data_files
from graphmech.launch.evaluating import Prompts, as_file, shifted
from graphmech.launch.overrides import key_of, refuse
from graphmech.store import RunFolder
from graphmech.store.reuse import given_prompts, trained_run

if TYPE_CHECKING:
    from graphmech.api.check import Check

_IDLE = ("analysis", "logger", "trainer", "threads", "trace", "measurements")


def check(
    run: str | Path,
    *theories: Callable[..., Any] | str | Path,
    out: str | Path,
    prompts: Prompts = None,
    config_dir: str | Path | None = None,
    device: str | None = None,
) -> list["Check"]:
    """Tests each theory, and writes a report that sets them side by side.

    A theory is a function, or a file that defines `what_next`. A word such as `data.edge_drop=0.8`
    among them shifts the data, as in `evaluate`.
    """
    folder, parent = RunFolder(Path(out).expanduser()), trained_run(run)
    overrides = [word for word in theories if isinstance(word, str) and _is_override(word)]
    given = [theory for theory in theories if theory not in overrides]
    if not given:
        raise GraphmechError(
            "there is no theory to check; name a file, such as the run's program.py"
        )
    folder.refuse_if_used("check")
    counts = [word for word in overrides if key_of(word) == "analysis.examples"]
    refuse([word for word in overrides if word not in counts], _IDLE, "has no effect on a check")
    with as_file(prompts) as file:
        config = shifted(run, overrides, file, None, ["accuracy"], config_dir)
        setup = job.checked_setup(with_data_files(config))
        examples = given_prompts(setup, folder)

    from graphmech.api.check import Check
    from graphmech.measurements import Subject
    from graphmech.models.devices import checked_device
    from graphmech.report.check_report import write_check_report
    from graphmech.store.weights import load_backbone
    from graphmech.theories.checking import EXAMPLES
    from graphmech.theories.theory import Theory, function_of

    functions = list(map(function_of, given))
    runnable = [Theory(function, setup.task, setup.settings.model) for function in functions]
    count = setup.settings.analysis.examples
    model = load_backbone(parent, setup).to(checked_device(device))
    subject = Subject(
        setup, model, None, "test", count if counts else min(count, EXAMPLES), given=examples
    )
    source = None if examples else setup.source
    results = [Check.of(subject, theory, subject.examples, source) for theory in runnable]
    _name_apart(results, given)
    about = _about(parent, overrides, len(subject.examples), bool(examples))
    with folder.claimed("check"):
        write_check_report(folder.path, results, list(map(_source_of, functions)), [about])
    return results


def _is_override(word: str) -> bool:
    """A file's name may hold an equals sign too, as the folders of some sweeps do."""
    return ("=" in word or word.startswith("~")) and not word.endswith(".py")


def _name_apart(results: Sequence["Check"], given: Sequence[Any]) -> None:
    """Two files may both be called program.py."""
    names = [result.name for result in results]
    for number, (result, theory) in enumerate(zip(results, given, strict=True), start=1):
        if names.count(result.name) > 1:
            is_own_path = not callable(theory) and given.count(theory) == 1
            result.name = str(theory) if is_own_path else f"{result.name} ({number})"


def _source_of(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function).rstrip()
    except (OSError, TypeError):  # as for a function that was typed at a prompt
        return repr(function)


def _about(run: RunFolder, overrides: Sequence[str], examples: int, are_given: bool) -> str:
    data = f"{examples:,} of your prompts" if are_given else f"{examples:,} test examples"
    shift = f", with `{' '.join(overrides)}`" if overrides else ""
    return f"The model of `{run.path.resolve()}`, on {data}{shift}."
