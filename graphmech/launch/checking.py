"""`graphmech check`: tests theories of a trained run, on its own test data or on other data.

A theory is a Python function that claims to compute the model's next token as the model does. The tests
are in `graphmech/theories`. This file gathers the model, the examples and the theories for them.
"""

import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmech.errors import GraphmechError
from graphmech.launch import job
from graphmech.launch.data_files import with_data_files
from graphmech.launch.evaluation_config import Prompts, evaluation_config, prompts_as_file
from graphmech.launch.overrides import key_of, keys_of, refuse_overrides
from graphmech.store import RunFolder
from graphmech.store.reuse import read_user_prompts, trained_run

if TYPE_CHECKING:
    from graphmech.api.check import Check

FunctionOrFile = Callable[..., Any] | str | Path

_UNUSED_GROUPS = ("analysis", "logger", "trainer", "threads", "trace", "measurements")
"""A check reads no key of these groups, except for `_COUNT_KEY`."""
_COUNT_KEY = "analysis.examples"


def check(
    run: str | Path,
    *theories: FunctionOrFile,
    out: str | Path,
    prompts: Prompts = None,
    config_dir: str | Path | None = None,
    device: str | None = None,
) -> list["Check"]:
    """Tests each theory, and writes a report that sets them side by side.

    A theory is a function, or a file that defines `what_next`. A word such as `data.edge_drop=0.8`
    among them shifts the data, as in `evaluate`.
    """
    folder = RunFolder(Path(out).expanduser())
    parent = trained_run(run)
    functions_or_files, overrides = _split_off_overrides(theories)
    folder.refuse_if_used("check")
    other_overrides = [override for override in overrides if key_of(override) != _COUNT_KEY]
    refuse_overrides(other_overrides, _UNUSED_GROUPS, "has no effect on a check")
    with prompts_as_file(prompts) as prompts_file:
        config = evaluation_config(run, overrides, prompts_file, config_dir=config_dir)
        setup = job.checked_setup(with_data_files(config))
        user_prompts = read_user_prompts(setup, folder)

    # Imported only now, since they load torch.
    from graphmech.api.check import Check
    from graphmech.measurements import Subject
    from graphmech.models.devices import checked_device
    from graphmech.report.check_report import write_check_report
    from graphmech.store.weights import load_backbone
    from graphmech.theories.checking import MAX_TEST_EXAMPLES
    from graphmech.theories.theory import Theory, function_of

    functions = [function_of(theory) for theory in functions_or_files]
    loaded_theories = [Theory(function, setup.task, setup.settings.model) for function in functions]
    count = setup.settings.analysis.examples
    if _COUNT_KEY not in keys_of(overrides):
        count = min(count, MAX_TEST_EXAMPLES)
    model = load_backbone(parent, setup).to(checked_device(device))
    subject = Subject(setup, model, transcoder=None, split="test", count=count, given=user_prompts)
    # With a source, a theory is also tried on graphs of other shapes than the examples have.
    source = None if user_prompts else setup.source
    results = [Check.of(subject, theory, subject.examples, source) for theory in loaded_theories]

    _make_names_unique(results, functions_or_files)
    source_codes = [_source_code(function) for function in functions]
    description = _describe_check(parent, overrides, len(subject.examples), bool(user_prompts))
    with folder.claimed("check"):
        write_check_report(folder.path, results, source_codes, [description])
    return results


def _split_off_overrides(
    arguments: Sequence[FunctionOrFile],
) -> tuple[list[FunctionOrFile], list[str]]:
    """Returns the theories among the arguments, and the overrides. Raises if there is no theory."""
    theories: list[FunctionOrFile] = []
    overrides = []
    for argument in arguments:
        if isinstance(argument, str) and _is_override(argument):
            overrides.append(argument)
        else:
            theories.append(argument)
    if not theories:
        raise GraphmechError(
            "there is no theory to check; name a file, such as the run's program.py"
        )
    return theories, overrides


def _is_override(word: str) -> bool:
    # A theory's path may hold an equals sign too, as in sweep/seed=1/program.py.
    return ("=" in word or word.startswith("~")) and not word.endswith(".py")


def _make_names_unique(results: Sequence["Check"], theories: Sequence[FunctionOrFile]) -> None:
    """Renames results that share a name, as two files called program.py do, by path or by number."""
    names = [result.name for result in results]
    for number, (result, theory) in enumerate(zip(results, theories, strict=True), start=1):
        if names.count(result.name) > 1:
            has_unique_path = not callable(theory) and theories.count(theory) == 1
            result.name = str(theory) if has_unique_path else f"{result.name} ({number})"


def _source_code(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function).rstrip()
    except (OSError, TypeError):  # as for a function that was typed into the interpreter
        return repr(function)


def _describe_check(
    run: RunFolder, overrides: Sequence[str], count: int, are_user_prompts: bool
) -> str:
    """Returns the report's sentence on which model was checked, and on which data."""
    data = f"{count:,} of your prompts" if are_user_prompts else f"{count:,} test examples"
    shift = f", with `{' '.join(overrides)}`" if overrides else ""
    return f"The model of `{run.path.resolve()}`, on {data}{shift}."
