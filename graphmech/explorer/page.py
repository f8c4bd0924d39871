"""trace.html: one step's causal circuit and its trace. The scripts and styles are in assets/."""

from dataclasses import dataclass
from html import escape
from operator import itemgetter

from graphmech.api.explanation import Explanation
from graphmech.api.trace import Trace
from graphmech.explorer.circuit_scene import circuit_scene, map_scene
from graphmech.explorer.circuit_view import circuit_view
from graphmech.explorer.program_view import carrier_in_words, program_view
from graphmech.explorer.prompt_scene import shorten
from graphmech.explorer.steps import answer_graph, answer_in_words, answer_tokens, step_in_words
from graphmech.explorer.trace_scene import Wire, summary_scene, trace_scene
from graphmech.explorer.trace_view import trace_view
from graphmech.report.pages import render


@dataclass(frozen=True, repr=False)
class Explorer:
    """A whole page. As a notebook cell's value, it shows inline."""

    html: str

    def _repr_html_(self) -> str:
        return (
            f'<iframe srcdoc="{escape(self.html)}" sandbox="allow-scripts" title="Explorer" '
            'style="width:100%;height:960px;border:0"></iframe>'
        )


def explore(trace: Trace, back: str | None = None) -> Explorer:
    """The interactive view of a step. `back` is a link to the page that leads there."""
    why = trace.explanation if isinstance(trace.explanation, Explanation) else None
    graph, marked = trace.example.graph, trace.evidence.edges if trace.evidence else ()
    names = [
        graph.arrow.join(shorten(trace.task.node_text(n)) for n in edge) for edge in graph.edges
    ]
    edges = [
        {"name": name, "place": place, "evidence": place in marked, "without": without}
        for place, (name, without) in enumerate(zip(names, trace.edge_deletions, strict=True))
    ]
    view = trace_view(trace)
    wires = [Wire(*(link[key] for key in Wire._fields)) for link in view["links"]]
    sizes = {node["id"]: node["influence"] for node in view["nodes"]}
    scenes = {"graph": answer_graph(trace), "summary": summary_scene(trace)}
    scenes["trace"] = trace_scene(trace, sizes, wires)
    if why:
        scenes |= {
            "circuit": circuit_scene(why, why.circuit(), True),
            "map": map_scene(why, why.circuit()),
        }
    program, words = trace.known_program(), trace.task.vocab.words
    drawn = {
        *graph.nodes,
        *trace.example.query.nodes,
        *trace.task.layout.written_nodes(trace.completed.answer),
    }
    data = {
        "tokens": list(map(shorten, trace.tokens)),
        "edges": sorted(edges, key=itemgetter("without")),
        "probability": trace.traced[1],
        "circuit": why and circuit_view(trace, why),
        "trace": view,
        "program": program and program_view(trace, program),
        "edgeAt": [token.edge for token in trace.layout],
        "nodeWords": {
            node: [words[token] for token in trace.task.layout.names[node]] for node in drawn
        },
    }
    said = {
        "carrier": why and carrier_in_words(trace, why),
        "step": step_in_words(trace),
        "answer": answer_tokens(trace),
        "grade": answer_in_words(trace),
    }
    return Explorer(
        render("explorer.html", trace=trace, why=why, back=back, data=data, scenes=scenes, **said)
    )
