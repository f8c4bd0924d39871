"""What `graphmech trace` prints and writes for one step, which is one token of an answer.

Every step gets the page, `trace.html`. A `Trace` also gets the files of its attribution graph, and a step
that can be patched gets those of its circuit.
"""

import textwrap
from dataclasses import replace
from pathlib import Path

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.api.trace import Trace
from graphmech.explorer.circuit_json import circuit_json
from graphmech.explorer.circuit_scene import circuit_scene, handoff_scene
from graphmech.explorer.graph_json import graph_json
from graphmech.explorer.graph_scene import (
    edges_with_answer,
    edges_with_edit,
    graph_with_answer,
    graph_with_edit,
)
from graphmech.explorer.images import TitledScene, save_image
from graphmech.explorer.page import explore
from graphmech.explorer.sentences import edit_headline, step_sentence
from graphmech.explorer.trace_scene import pruned_scene
from graphmech.measurements import Table
from graphmech.patching.circuit import HEADLINE_SIZE, Circuit
from graphmech.store.files import replacing, write_atomically, write_json, write_table
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS

_CIRCUIT_FILES = ("circuit.json", "circuit.png")
TRACE_FILES = ("graph.json", "graph-metadata.json", "trace.png", "trace.html", *_CIRCUIT_FILES)

_PRINTED_PREDICTIONS = 3


def write_trace(trace: Prediction, out: str | Path) -> Path:
    """Writes a step's files into the folder `out`, in place of any earlier ones, and returns that."""
    folder = Path(out).expanduser()
    with replacing(folder, TRACE_FILES):
        write_step_files(trace, folder)
    return folder


def write_circuit(why: Explanation, out: str | Path, size: int = HEADLINE_SIZE) -> Path:
    """Writes `circuit.json` and `circuit.png` for the top `size` sites, and returns the folder `out`."""
    folder = Path(out).expanduser()
    with replacing(folder, _CIRCUIT_FILES):
        _write_circuit_files(why, folder, size, with_picture=True)
    return folder


def write_step_files(
    step: Prediction, folder: Path, back: str | None = None, with_pictures: bool = True
) -> None:
    """Writes all the files that a step has. `back` is the address of the report that links to its page."""
    if isinstance(step, Trace):
        _write_attribution_files(step, folder, with_pictures)
    if isinstance(step.explanation, Explanation):
        _write_circuit_files(step.explanation, folder, HEADLINE_SIZE, with_pictures)
    write_atomically(folder / "trace.html", explore(step, back).html)


def _write_attribution_files(trace: Trace, folder: Path, with_picture: bool) -> None:
    graph = graph_json(trace)
    write_json(folder / "graph.json", graph, indent=None)
    write_json(folder / "graph-metadata.json", {"graphs": [graph["metadata"]]})
    if with_picture:
        heading = textwrap.wrap(step_sentence(trace), width=80)
        save_image(list(_trace_scenes(trace).values()), folder / "trace.png", heading)


def _write_circuit_files(
    explanation: Explanation, folder: Path, size: int, with_picture: bool
) -> None:
    circuit = explanation.circuit(size)
    write_json(folder / "circuit.json", circuit_json(explanation, circuit), indent=None)
    if with_picture:
        scenes = list(_circuit_scenes(explanation, circuit).values())
        save_image(scenes, folder / "circuit.png", heading=[edit_headline(explanation)])


def _trace_scenes(trace: Trace) -> dict[str, TitledScene]:
    """Returns the scenes of `trace.png` from left to right, by name."""
    title = f"Replacement score of these features: {trace.pruned_scores.replacement:.2f}"
    graph = graph_with_answer(trace.task, trace.completed, trace.evidence)
    return {
        "trace": TitledScene(title, pruned_scene(trace)),
        "graph": TitledScene("The prompt's graph", graph),
    }


def _circuit_scenes(explanation: Explanation, circuit: Circuit) -> dict[str, TitledScene]:
    """Returns the scenes of `circuit.png` from left to right, by name."""
    title = (
        f"{len(circuit.sites)} sites. "
        f"Kept alone {circuit.kept_alone:.2f}, removed {circuit.removed:.2f}"
    )
    handoff = handoff_scene(explanation, circuit)
    return {
        "circuit": TitledScene(title, circuit_scene(explanation, circuit)),
        "handoff": TitledScene("Effect of patching the stream", handoff),
        "edit": TitledScene("The prompt's graph", graph_with_edit(explanation)),
    }


def write_for_print(step: Prediction, folder: Path, number: int, file_format: str) -> None:
    """Writes each scene as a figure of its own, such as `trace_1.pdf`, with its numbers in a CSV file."""
    scenes: dict[str, TitledScene] = {}
    tables: dict[str, Table] = {}
    if isinstance(step, Trace):
        scenes.update(_trace_scenes(step))
        tables["trace"] = _link_table(step)
        tables["graph"] = edges_with_answer(step.task, step.completed, step.evidence)
    explanation = step.explanation
    if isinstance(explanation, Explanation):
        scenes.update(_circuit_scenes(explanation, explanation.circuit()))
        tables["circuit"] = _site_table(explanation)
        tables["handoff"] = _handoff_table(explanation)
        tables["edit"] = edges_with_edit(explanation)
    for name, scene in scenes.items():
        path = folder / f"{name}_{number}.{file_format}"
        save_image([scene], path)
        write_table(path.with_suffix(".csv"), tables[name])


def _link_table(trace: Trace) -> Table:
    positions = trace.graph.nodes.position.tolist()
    return [
        {
            "source": trace.describe(link.source),
            "from": positions[link.source],
            "target": trace.describe(link.target),
            "to": positions[link.target],
            "influence": link.score,
        }
        for link in trace.pruned.wires
    ]


def _site_table(explanation: Explanation) -> Table:
    sites = explanation.circuit().sites
    return [{"site": explanation.describe(site), "score": site.score} for site in sites]


def _handoff_table(explanation: Explanation) -> Table:
    return [
        {"depth": depth, "position": position, "effect": effect}
        for depth, effects in enumerate(explanation.effects.tolist())
        for position, effect in enumerate(effects)
    ]


def trace_as_text(trace: Prediction) -> str:
    """Returns the summary of a step that `graphmech trace` prints."""
    likeliest = list(trace.prediction.items())[:_PRINTED_PREDICTIONS]
    next_tokens = ", ".join(f"{token} (p={probability:.3f})" for token, probability in likeliest)
    lines = [
        f"Answer: {trace.answer}",
        f"Next token: {next_tokens}",
        f"Traced: {step_sentence(trace)}",
    ]
    if trace.first_wrong_index is not None and trace.first_wrong_index != len(trace.example.answer):
        lines.append(_how_to_trace_the_mistake(trace, trace.first_wrong_index))

    if not isinstance(trace, Trace):
        lines.append(f"No attribution graph: {NOT_THROUGH_THOUGHTS}")
    elif capped := trace.attribution.capped:
        lines.append(f"The {capped:,} weakest features count as errors; see --max-features")

    if isinstance(trace.explanation, Explanation):
        lines.extend(_patching_lines(trace.explanation))
    else:
        lines.append(f"No circuit: {trace.explanation}")
    return "\n".join(lines)


def _how_to_trace_the_mistake(step: Prediction, first_wrong_index: int) -> str:
    answer = step.completed.answer
    wrong_token = step.task.vocab.decode([answer[first_wrong_index]])
    before_mistake = replace(step.example, answer=answer[:first_wrong_index])
    ending = step.task.layout.question_text(before_mistake)
    return f"The first wrong step is {wrong_token}; to trace it, end the prompt with {ending!r}"


def _patching_lines(explanation: Explanation) -> list[str]:
    edit = f"Patching: {explanation}"
    if explanation.caveat:
        edit += f". {explanation.caveat}"
    circuit = explanation.circuit()
    effects = (
        f"{len(circuit.sites)} sites alone carry {circuit.kept_alone:.2f} of that effect, "
        f"and patching only them has an effect of {circuit.removed:.2f}"
    )
    return [edit, effects]
