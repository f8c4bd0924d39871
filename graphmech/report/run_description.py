"""The paragraphs that open a run's report: its task and model, their origin, and what is missing."""

import shlex
from collections.abc import Iterator

from graphmech.config.graph import NamedNodes
from graphmech.config.settings import Settings
from graphmech.measurements import Measurement
from graphmech.measurements.blocks import Block, Link
from graphmech.measurements.catalog import BUILT_IN, DEFAULT_MEASUREMENTS
from graphmech.measurements.stored import StoredFindings
from graphmech.store import RunFolder
from graphmech.tasks import Setup
from graphmech.tasks.pools import remarks_on
from graphmech.words import counted


def describe_run(findings: StoredFindings, setup: Setup) -> Iterator[Block]:
    """Yields the paragraphs below the heading of a run's report."""
    has_skipped_transcoders = bool(findings.folder.status().skipped)
    yield " ".join([*_task_sentences(setup), *_model_sentences(setup, has_skipped_transcoders)])
    yield from _origin_paragraphs(setup.settings)
    yield from _missing_measurements_paragraphs(findings, setup)
    if findings.folder.sweep_path:
        yield Link("../report.html", "The report of this job's sweep")


def command_on(folder: RunFolder, verb: str) -> str:
    """Returns a command such as `graphmech resume /runs/base`, which runs as it is from any folder."""
    return f"`graphmech {verb} {shlex.quote(str(folder.path.resolve()))}`"


def command_to_measure_anew(folder: RunFolder) -> str:
    """Returns the command for a new run of the same model, with transcoders and the default measurements."""
    path = str(folder.path.resolve()).replace(",", r"\,")  # a bare comma would ask for a sweep
    return f"`graphmech {shlex.quote(f'from_run={path}')}`"


def applies_to_run(measurement: Measurement, setup: Setup) -> bool:
    """Returns False for a measurement of loops, thoughts or a reward if the run has none.

    The report then does not mention that measurement at all.
    """
    settings = setup.settings
    if "reward" in measurement.needs:
        return settings.train.reward.steps > 0 and settings.origin.trains
    if "rounds" in measurement.needs:
        return settings.model.has_rounds
    return True


def pending_measurements(findings: StoredFindings, setup: Setup) -> list[str]:
    """Returns the names of the measurements that an unfinished job has yet to take."""
    if findings.folder.status().state == "done":
        return []
    pending = []
    for name in setup.settings.chosen_measurements:
        applies = name not in BUILT_IN or applies_to_run(BUILT_IN[name], setup)
        is_taken = name in findings.measurements
        if applies and not is_taken:
            pending.append(name)
    return pending


def _task_sentences(setup: Setup) -> Iterator[str]:
    """Yields sentences on the task, its graphs and its prompts."""
    settings, task = setup.settings, setup.task
    task_class = type(task.plain)
    # `vars` skips a title that is only inherited, which would be another task's.
    title = vars(task_class).get("title") or task_class.__name__
    # `NamedNodes` describes no graph, only the names of the nodes in the user's data files.
    is_from_data_files = isinstance(settings.graph, NamedNodes) or "test_file" in setup.files
    if is_from_data_files:
        yield f"{title}, on the examples of data files, with {counted(task.graphs.size, 'node')}."
        # These say how many of each file's examples were used, corrected, or seen in training.
        yield from remarks_on(setup.files, setup.seen)
        return

    yield f"{title}, on {_graphs_phrase(setup)}."
    evaluation = settings.evaluates  # what `graphmech evaluate` asked for, if that made this run
    has_users_prompts = evaluation and evaluation.prompts
    if not settings.format.lists_edges:
        yield "Prompts list no edges, so answers are graded against the world."
    elif not has_users_prompts:
        edge_drop = settings.data.edge_drop
        dropped = f", with a share of {edge_drop} of their edges dropped" if edge_drop else ""
        yield f"Each prompt lists up to {settings.data.max_nodes} nodes{dropped}."


def _graphs_phrase(setup: Setup) -> str:
    """Returns where the prompts' graphs come from, as in "roads.csv of 10 nodes and 36 directed edges"."""
    task = setup.task
    if not task.has_world:
        return f"a fresh graph for each example, with labels from a pool of {task.graphs.size}"
    world = task.world
    world_kind = str(getattr(setup.settings.graph, "kind", "")).replace("_", " ")
    name = world.file_name or f"a {world_kind} world"
    edge_kind = "directed edge" if world.directed else "undirected edge"
    return (
        f"{name} of {counted(world.size, 'node')} and {counted(len(world.graph.edges), edge_kind)}"
    )


def _model_sentences(setup: Setup, has_skipped_transcoders: bool) -> Iterator[str]:
    """Yields sentences on the model's shape, its seed, and what is unusual about it."""
    settings, model, origin = setup.settings, setup.settings.model, setup.settings.origin
    shape = f"{counted(model.layers, 'layer')} of width {model.d_model}"
    if has_skipped_transcoders:
        yield f"{shape}."
    elif settings.transcoder.kind == "neurons":
        yield f"{shape}, traced through their own neurons."
    else:
        yield f"{shape}, traced through {settings.transcoder.kind.replace('_', '-')} transcoders."

    if origin.checkpoint or origin.weights_seed == settings.seed:
        yield f"Seed {settings.seed}."
    else:
        yield (
            f"Seed {origin.weights_seed} made the model's first weights, and seed {settings.seed} "
            "this run's examples."
        )

    if model.loops > 1:
        yield f"The layers after the first run {model.loops} times."
        layers = "layer 2" if model.layers == 2 else f"layers 2 to {model.layers}"
        yield f"Layers are counted through the whole pass, so loop 1 is {layers}."
    if model.thoughts:
        thoughts = counted(model.thoughts, "pause token" if model.pause else "latent thought")
        yield f"It has {thoughts} between the prompt and the answer."
    if any(training and training.train.id_curriculum.until for training in setup.trainings):
        yield "Trained with the id curriculum, which changes what is memorized."


def _origin_paragraphs(settings: Settings) -> Iterator[str]:
    """Yields where the model came from, unless this run trained it from scratch."""
    origin, evaluation = settings.origin, settings.evaluates
    source = f"the model of `{origin.run}`"
    if origin.step is not None:
        source += f" at step {origin.step:,}"

    if evaluation:
        if evaluation.prompts:
            source += f", on the prompts of `{evaluation.prompts}`"
        if evaluation.overrides:
            source += f", with `{' '.join(evaluation.overrides)}`"
        yield f"This measures {source}. The training curves are the original run's."
    elif origin.kind == "continued":
        yield f"Its training started from {source}."
    elif origin.run:
        yield f"This reuses {source}, whose training curves are the original run's."
    if origin.checkpoint:
        yield f"The model was imported from `{origin.checkpoint}`."


def _missing_measurements_paragraphs(findings: StoredFindings, setup: Setup) -> Iterator[str]:
    """Yields a paragraph on the measurements that are still to come, or else on those left out."""
    if pending := pending_measurements(findings, setup):
        yield (
            f"These are the first results. Still to come: {_as_code(pending)}. If the job has "
            f"stopped, {command_on(findings.folder, 'resume')} finishes it."
        )
        return
    possible = [
        name
        for name, measurement in DEFAULT_MEASUREMENTS.items()
        if applies_to_run(measurement, setup)
    ]
    if left_out := [name for name in possible if name not in findings.measurements]:
        command = command_to_measure_anew(findings.folder)
        yield f"Not measured here: {_as_code(left_out)}. {command} measures the same model anew."


def _as_code(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
