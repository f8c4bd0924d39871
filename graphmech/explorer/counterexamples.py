"""Draws the smallest prompts that a model gets wrong, which the accuracy's section of a report shows."""

from dataclasses import replace

from graphmech.explorer.graph_scene import graph_with_answer
from graphmech.explorer.images import TitledScene, save_image
from graphmech.measurements import Findings
from graphmech.measurements.accuracy.counterexamples import TABLE, picture_name
from graphmech.report.pages import PictureOptions
from graphmech.store import write_table
from graphmech.tasks import Evidence, Example, Task
from graphmech.tasks.parsing import parse_prompt


def draw_smallest_failures(findings: Findings, task: Task, how: PictureOptions) -> None:
    """Writes a picture of each stored failure to `figures/`, with its edges in a CSV file."""
    for number, row in enumerate(findings.table(TABLE).itertuples(), start=1):
        asked = parse_prompt(task, str(row.prompt))
        answered = replace(asked, answer=task.vocab.encode(str(row.answer)))
        reference = replace(asked, answer=task.vocab.encode(str(row.right)))
        right_edges = _edges_of_right_answer(task, reference)
        # The picture marks all these edges alike, so any of them will do as the most needed.
        evidence = Evidence(right_edges, needed=right_edges[0]) if right_edges else None
        without_thoughts = task.layout.with_thoughts(asked, count=0)
        question = task.layout.question_text(without_thoughts)
        scene = TitledScene(question, graph_with_answer(task, answered, evidence))

        path = findings.picture_path(picture_name(number))
        if how.pictures and (how.redraw or not path.exists()):
            save_image([scene], path)
        print_format = how.printed  # such as "pdf", if a copy for print is wanted
        if print_format:
            save_image([scene], path.with_suffix(f".{print_format}"))
        if how.pictures or print_format:
            walked = {asked.graph.index.get(edge) for edge in task.walked(answered)}
            edges = [
                {
                    "source": task.node_text(source),
                    "target": task.node_text(target),
                    "in_right_answer": index in right_edges,
                    "walked": index in walked,
                }
                for index, (source, target) in enumerate(asked.graph.edges)
            ]
            write_table(path.with_suffix(".csv"), edges)


def _edges_of_right_answer(task: Task, reference: Example) -> tuple[int, ...]:
    """Returns the indices of the edges that the answer rests on, apart from its scratchpad."""
    # The plain task is the same task with no scratchpad and no special format.
    evidence_by_token = task.plain.evidence(task.as_plain(reference))
    edges = [edge for evidence in evidence_by_token if evidence for edge in evidence.edges]
    return tuple(dict.fromkeys(edges))
