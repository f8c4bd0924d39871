"""Builds `trace.html`, the interactive page of one step, which is one token of an answer.

The page is a single file that opens offline. `assets/explorer.html` is its template. Into it go the
pictures as SVG, the scripts, and one JSON object from which those scripts fill the tabs.
"""

from dataclasses import dataclass
from html import escape
from typing import Any

from graphmech.api.explanation import Explanation
from graphmech.api.prediction import Prediction
from graphmech.api.trace import Trace
from graphmech.explorer.circuit_scene import MIN_SHOWN_EFFECT, circuit_scene, handoff_scene
from graphmech.explorer.circuit_view import circuit_view
from graphmech.explorer.graph_scene import graph_with_answer
from graphmech.explorer.highlights import evidence_indices
from graphmech.explorer.labels import edge_label, token_labels
from graphmech.explorer.mending_view import mending_view
from graphmech.explorer.program_view import program_view
from graphmech.explorer.rounds_view import rounds_view
from graphmech.explorer.scene import Scene
from graphmech.explorer.sentences import edit_headline, grade_clause, loop_sentence, step_sentence
from graphmech.explorer.summary_scene import summary_scene
from graphmech.explorer.trace_scene import trace_scene
from graphmech.explorer.trace_view import trace_view
from graphmech.report.pages import render
from graphmech.tracing.frozen import NOT_THROUGH_THOUGHTS
from graphmech.tracing.pruning import WeightedLink

_TABS_BY_PREFERENCE = ("program", "circuit", "trace", "rounds")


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
    """Returns the interactive page of a step, from `run.trace` or from `run.next_token`.

    `back` is the address of the report that links to this page, if one does.
    """
    step = trace
    # Where patching is not possible, `step.explanation` is a text that gives the reason.
    explanation = step.explanation if isinstance(step.explanation, Explanation) else None
    data = _script_data(step, explanation)
    html = render(
        "explorer.html",
        step=step,
        explanation=explanation,
        data=data,
        scenes=_scenes(step, explanation, data["trace"]),
        first_tab=_first_tab(data),
        answer_tokens=_answer_tokens(step),
        grade_clause=grade_clause(step),
        step_sentence=step_sentence(step),
        edit_headline=edit_headline(explanation) if explanation else None,
        loop_sentence=loop_sentence(step.reasoner.model.settings),
        reason_for_no_trace=NOT_THROUGH_THOUGHTS,
        min_shown_effect=MIN_SHOWN_EFFECT,
        back=back,
    )
    return Explorer(html)


def _script_data(step: Prediction, explanation: Explanation | None) -> dict[str, Any]:
    """Returns the object that the page's scripts know as `data`. A tab with nothing to show has None."""
    _, probability = step.explained_token
    data = {
        "tokens": token_labels(step.task, step.example),
        "edgeAt": [token.edge for token in step.layout],
        "nodeWords": _words_by_node(step),
        "probability": probability,
        "roundName": "thought" if step.reasoner.model.settings.feeds_back else "loop",
        "edges": _ranked_edges(step),
        "trace": trace_view(step) if isinstance(step, Trace) else None,
        "circuit": circuit_view(step, explanation) if explanation else None,
        "program": None,
        "mending": None,
    }
    if program := step.known_program():
        lines = program_view(step, program)
        if lines:
            data["program"] = lines
            data["mending"] = mending_view(step, program)
    data["rounds"] = rounds_view(step)
    return data


def _words_by_node(step: Prediction) -> dict[int, list[str]]:
    """Returns the tokens that spell each node of the prompt's graph, of its query and of the answer."""
    layout = step.task.layout
    words = step.task.vocab.words
    answer_nodes = layout.written_nodes(step.completed.answer)
    nodes = {*step.example.graph.nodes, *step.example.query.nodes, *answer_nodes}
    return {node: [words[token] for token in layout.names[node]] for node in nodes}


def _ranked_edges(step: Prediction) -> list[dict[str, Any]]:
    """Returns a record for each listed edge, starting with the one whose deletion matters most.

    `place` is its index in the prompt's list, and `without` the token's probability once it is deleted.
    """
    graph = step.example.graph
    evidence = evidence_indices(step.evidence)
    records: list[dict[str, Any]] = [
        {
            "name": edge_label(step.task, graph, edge),
            "place": index,
            "evidence": index in evidence,
            "without": step.edge_deletions[index],
        }
        for index, edge in enumerate(graph.edges)
    ]
    return sorted(records, key=lambda record: record["without"])


def _scenes(
    step: Prediction, explanation: Explanation | None, trace_data: dict[str, Any]
) -> dict[str, Scene]:
    scenes = {"graph": graph_with_answer(step.task, step.completed, step.evidence)}
    if isinstance(step, Trace):
        # The picture has just the nodes and links of the scripts' data, in the same order.
        influence = {node["id"]: node["influence"] for node in trace_data["nodes"]}
        links = [
            WeightedLink(link["source"], link["target"], link["weight"], link["score"])
            for link in trace_data["links"]
        ]
        scenes["trace"] = trace_scene(step, influence, links)
        scenes["summary"] = summary_scene(step)
    if explanation:
        circuit = explanation.circuit()
        scenes["circuit"] = circuit_scene(explanation, circuit, with_weak_links=True)
        scenes["handoff"] = handoff_scene(explanation, circuit)
    return scenes


def _first_tab(data: dict[str, Any]) -> str:
    """Returns the tab on which the page opens: the first that has something to show."""
    for tab in _TABS_BY_PREFERENCE:
        if data[tab]:
            return tab
    return "program"


def _answer_tokens(step: Prediction) -> list[tuple[str, str]]:
    """Returns each token of the model's answer, with its CSS classes."""
    traced_index = len(step.example.answer) if step.explains_the_top_token else None
    tokens = []
    for index, token in enumerate(step.completed.answer):
        css_classes = []
        if index == traced_index:
            css_classes.append("traced")
        if index == step.first_wrong_index:  # the first wrong token
            css_classes.append("slip")
        tokens.append((step.task.vocab.words[token], " ".join(css_classes)))
    return tokens
