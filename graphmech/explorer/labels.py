"""Names of tokens and edges that are short enough for a picture. A user's node names can be long."""

from graphmech.config.settings import ModelSettings
from graphmech.graphs.graph import Edge, Graph
from graphmech.tasks import Example, Task


def shorten(text: str, max_length: int = 16) -> str:
    if len(text) <= max_length:
        return text
    return text[: max_length - 1] + "…"


def token_labels(task: Task, example: Example) -> list[str]:
    """Returns a short text for each token. Thoughts all have one token, and so are numbered: T1, T2."""
    labels = []
    for token, role in zip(example.tokens, task.layout.roles(example), strict=True):
        if role.kind == "thought":
            labels.append(f"T{role.place}")
        else:
            labels.append(shorten(task.vocab.words[token]))
    return labels


def loop_label(model: ModelSettings, first_layer: int, last_layer: int | None = None) -> str:
    """Returns the loops in which layers run, such as `loop 2` or `loops 2 to 8`. Layers count from 0.

    It is empty for a model without loops, and for the first layer, which runs before them.
    """
    first = model.loop_at(first_layer)
    last = model.loop_at(first_layer if last_layer is None else last_layer)
    if model.loops == 1 or last == 0:
        return ""
    first = max(first, 1)
    return f"loop {last}" if first == last else f"loops {first} to {last}"


def edge_label(task: Task, graph: Graph, edge: Edge) -> str:
    """Returns a short text for an edge, such as `4→5`."""
    return graph.arrow.join(shorten(task.node_text(node)) for node in edge)
