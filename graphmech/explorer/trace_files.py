"""What `graphmech trace` prints and writes."""

import textwrap
from dataclasses import replace
from pathlib import Path

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.api.trace import Trace
from graphmech.explorer.circuit_scene import circuit_scene, map_scene, wrong_edge
from graphmech.explorer.graph_json import graph_json
from graphmech.explorer.page import explore
from graphmech.explorer.prompt_scene import graph_scene
from graphmech.explorer.scene import Scene, save
from graphmech.explorer.steps import answer_graph, step_in_words
from graphmech.explorer.trace_scene import pruned_scene
from graphmech.explorer.views import circuit_json
from graphmech.measurements import Table
from graphmech.patching.circuit import HEADLINE_SIZE, Circuit
from graphmech.store.files import replacing, write_atomically, write_json, write_table
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS

_CIRCUIT_FILES = ("circuit.json", "circuit.png")
TRACE_FILES = ("graph.json", "graph-metadata.json", "trace.png", "trace.html", *_CIRCUIT_FILES)


def write_trace(trace: Prediction, out: str | Path) -> Path:
    """Write the trace's files into `out`, with the circuit's if the step has one."""
    with replacing(out := Path(out).expanduser(), TRACE_FILES):
        write_trace_files(trace, out)
    return out


def write_circuit(why: Explanation, out: str | Path, size: int = HEADLINE_SIZE) -> Path:
    """Write `circuit.json` and `circuit.png` into `out`."""
    with replacing(out := Path(out).expanduser(), _CIRCUIT_FILES):
        _write_circuit_files(why, out, size)
    return out


def write_trace_files(
    trace: Prediction, out: Path, back: str | None = None, with_pictures: bool = True
) -> None:
    """`back` is a link from the explorer to the page that leads there."""
    if isinstance(trace, Trace):
        graph = graph_json(trace)
        write_json(out / "graph.json", graph, indent=None)
        write_json(out / "graph-metadata.json", {"graphs": [graph["metadata"]]})
        if with_pictures:
            save(_trace_scenes(trace), textwrap.wrap(step_in_words(trace), 80), out / "trace.png")
    if isinstance(trace.explanation, Explanation):
        _write_circuit_files(trace.explanation, out, HEADLINE_SIZE, with_pictures)
    write_atomically(out / "trace.html", explore(trace, back).html)


def _write_circuit_files(why: Explanation, out: Path, size: int, with_picture: bool = True) -> None:
    circuit = why.circuit(size)
    write_json(out / "circuit.json", circuit_json(why, circuit), indent=None)
    if with_picture:
        said = str(why)
        save(_circuit_scenes(why, circuit), [said[0].upper() + said[1:]], out / "circuit.png")


def _trace_scenes(trace: Trace) -> list[tuple[str, Scene]]:
    title = f"Replacement score of these features: {trace.pruned_scores.replacement:.2f}"
    return [(title, pruned_scene(trace)), ("The prompt's graph", answer_graph(trace))]


def _circuit_scenes(why: Explanation, circuit: Circuit) -> list[tuple[str, Scene]]:
    first = why.first.example
    added = [edge for edge in why.second.example.graph.edges if edge not in first.graph.index]
    title = f"Kept alone {circuit.kept_alone:.2f}, removed {circuit.removed:.2f}"
    graph = graph_scene(why.task, first, why.evidence, added, "After the edit", wrong_edge(why))
    return [
        (f"{len(circuit.sites)} sites. {title}", circuit_scene(why, circuit)),
        ("Effect of patching the stream", map_scene(why, circuit)),
        ("The prompt's graph", graph),
    ]


def write_for_print(trace: Prediction, out: Path, ending: str) -> None:
    """Each scene as a file of its own, such as `trace_1.pdf`, with its numbers beside it."""
    text = trace.task.node_text
    edges = [{"source": text(u), "target": text(v)} for u, v in trace.example.graph.edges]
    scenes, tables = list[tuple[str, Scene]](), dict[str, Table]()
    if isinstance(trace, Trace):
        at, name = trace.graph.nodes.position.tolist(), trace.describe
        scenes += _trace_scenes(trace)
        tables["trace"] = [
            {"source": name(a), "from": at[a], "target": name(b), "to": at[b], "influence": score}
            for a, b, _, score in trace.pruned.wires
        ]
        tables["graph"] = edges
    if isinstance(why := trace.explanation, Explanation):
        scenes += _circuit_scenes(why, why.circuit())
        sites = why.circuit().sites
        tables["circuit"] = [{"site": why.describe(site), "score": site.score} for site in sites]
        tables["handoff"] = [
            {"depth": depth, "position": position, "effect": effect}
            for depth, row in enumerate(why.effects.tolist())
            for position, effect in enumerate(row)
        ]
        tables["edit"] = edges
    for (stem, rows), scene in zip(tables.items(), scenes, strict=True):
        save([scene], [], path := out / f"{stem}_{ending}")
        write_table(path.with_suffix(".csv"), rows)


def trace_as_text(trace: Prediction) -> str:
    likeliest = ", ".join(f"{token} (p={p:.3f})" for token, p in list(trace.prediction.items())[:3])
    lines = [f"Answer: {trace.answer}", f"Next token: {likeliest}"]
    lines.append(f"Traced: {step_in_words(trace)}")
    if trace.slip is not None and trace.slip != len(trace.example.answer):
        answer, decode = trace.completed.answer, trace.task.vocab.decode
        start = trace.task.layout.question_text(replace(trace.example, answer=answer[: trace.slip]))
        wrong = decode([answer[trace.slip]])
        lines.append(f"The first wrong step is {wrong}; to trace it, end the prompt with {start!r}")
    if not isinstance(trace, Trace):
        lines.append(f"No attribution graph: {NOT_THROUGH_THOUGHTS}")
    elif capped := trace.attribution.capped:
        lines.append(f"The {capped:,} weakest features count as errors; see --max-features")
    if isinstance(why := trace.explanation, str):
        return "\n".join([*lines, f"No circuit: {why}"])
    circuit = why.circuit()
    lines.append(f"Patching: {why}. {why.caveat}".removesuffix(". "))
    lines.append(
        f"{len(circuit.sites)} sites alone carry {circuit.kept_alone:.2f} of that effect, "
        f"and removing them has an effect of {circuit.removed:.2f}"
    )
    return "\n".join(lines)
