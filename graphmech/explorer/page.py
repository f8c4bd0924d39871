"""trace.html: one step's causal circuit and its trace. The scripts and styles are in assets/."""

from dataclasses import dataclass
from html import escape
from operator import itemgetter

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.api.trace import Trace
from graphmech.explorer.circuit_scene import circuit_scene, map_scene
from graphmech.explorer.prompt_scene import edge_name, token_labels
from graphmech.explorer.rounds_view import rounds_view
from graphmech.explorer.steps import answer_graph, answer_in_words, answer_tokens, step_in_words
from graphmech.explorer.trace_scene import summary_scene, trace_scene
from graphmech.explorer.trace_view import trace_view
from graphmech.explorer.views import circuit_view, fault_in, program_view
from graphmech.report.pages import render
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS
from graphmech.tracing.pruning import Wire


@dataclass(frozen=True, repr=False)
class Explorer:
    """A whole page. As a notebook cell's value, it shows inline."""

    html: str

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{escape(self.html)}" sandbox="allow-scripts" title="Explorer" '
            'style="width:100%;height:960px;border:0"></iframe>'
        )


def explore(trace: Prediction, back: str | None = None) -> Explorer:
    """The interactive view of a step. `back` is a link to the page that leads there."""
    why = trace.explanation if isinstance(trace.explanation, Explanation) else None
    graph, marked = trace.example.graph, trace.evidence.edges if trace.evidence else ()
    names = [edge_name(trace.task, graph, edge) for edge in graph.edges]
    edges = [
        {"name": name, "place": place, "evidence": place in marked, "without": without}
        for place, (name, without) in enumerate(zip(names, trace.edge_deletions, strict=True))
    ]
    scenes, view = {"graph": answer_graph(trace)}, None
    if isinstance(trace, Trace):
        view = trace_view(trace)
        wires = [Wire(*(link[key] for key in Wire._fields)) for link in view["links"]]
        sizes = {node["id"]: node["influence"] for node in view["nodes"]}
        scenes |= {"summary": summary_scene(trace), "trace": trace_scene(trace, sizes, wires)}
    if why:
        scenes["circuit"] = circuit_scene(why, why.circuit(), with_weak_links=True)
        scenes["map"] = map_scene(why, why.circuit())
    program, words = trace.known_program(), trace.task.vocab.words
    layout, written = trace.task.layout, trace.completed.answer
    drawn = {*graph.nodes, *trace.example.query.nodes, *layout.written_nodes(written)}
    lines = program_view(trace, program) if program else []
    data = {
        "tokens": token_labels(trace.task, trace.example),
        "rounds": rounds_view(trace),
        "edges": sorted(edges, key=itemgetter("without")),
        "probability": trace.traced[1],
        "circuit": why and circuit_view(trace, why),
        "trace": view,
        "program": lines or None,
        "fault": program and fault_in(trace, program, lines),
        "edgeAt": [token.edge for token in trace.layout],
        "nodeWords": {node: [words[token] for token in layout.names[node]] for node in drawn},
    }
    said = {"step": step_in_words(trace), "grade": answer_in_words(trace), "back": back}
    said["no_trace"] = NOT_THROUGH_THOUGHTS
    shown = {"trace": trace, "why": why, "answer": answer_tokens(trace), "scenes": scenes}
    return Explorer(render("explorer.html", data=data, **said, **shown))
