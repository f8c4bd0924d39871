"""The picture of a prompt's graph, and the table beside it."""

import pandas
import pytest

from graphmech.explorer.graph_scene import graph_with_answer
from graphmech.explorer.trace_files import write_for_print
from graphmech.tasks.parsing import parse_prompt
from tests.support import setup_of

NEAR_OTHER_NODES = """() => [...document.querySelectorAll(".edge, .step")].flatMap((arrow) => {
  const shaft = arrow.firstChild;
  const length = shaft.getTotalLength();
  const points = Array.from({ length: 41 }, (_, n) => shaft.getPointAtLength((length * n) / 40));
  const near = [...document.querySelectorAll(".vertex path")].filter((disc) => {
    const { x, y, width } = disc.getBBox(), radius = width / 2;
    const gap = (point) => Math.hypot(point.x - x - radius, point.y - y - radius) - radius;
    const isOwnEnd = gap(points[0]) < 0.5 || Math.abs(gap(points[40]) - 10) < 0.5;
    return !isOwnEnd && Math.min(...points.map(gap)) < 2;
  });
  return near.map((disc) => disc.parentNode.textContent);
})"""


@pytest.mark.parametrize(
    "nodes", [28, *(pytest.param(n, marks=pytest.mark.slow) for n in (10, 16, 60))]
)
def test_no_edge_passes_behind_a_node(page, nodes):
    task = setup_of(f"graph.nodes={nodes}").task
    edges = [(node, (node + hop) % nodes) for hop in (1, 2, -2, 3) for node in range(nodes)]
    listed = " | ".join(f"{u} {v}" for u, v in edges)
    answered = parse_prompt(task, f"{listed} S 0 E 7 PATH 0 2 4 7")
    page.set_content(graph_with_answer(task, answered, None).svg("graph", ""))
    assert page.locator(".edge").count() == 4 * nodes
    assert page.evaluate(NEAR_OTHER_NODES) == []


def test_a_wrong_step_from_a_node_to_itself_has_an_arrow(page, learned_run):
    answered = parse_prompt(learned_run.task, "4 5 | 5 7 S 4 E 7 PATH 4 4")
    page.set_content(graph_with_answer(learned_run.task, answered, None).svg("graph", ""))
    assert "First wrong step" in page.locator(".key").all_text_contents()
    assert page.locator(".step.slip path").first.evaluate("shaft => shaft.getTotalLength()") > 40


def test_a_table_has_every_arrow_of_its_figure(learned_run, tmp_path, unrendered):
    prompt = "4 5 | 4 2 | 5 7 S 4 E 7 PATH 4"
    step = learned_run.next_token(prompt, against=prompt.replace("5 7", "2 7"))
    write_for_print(step, tmp_path, 1, "pdf")
    assert pandas.read_csv(tmp_path / "edit_1.csv").values.tolist() == [
        [4, 5, "Ground truth"],
        [4, 2, "Listed"],
        [5, 7, "Ground truth"],
        [2, 7, "After the edit"],
    ]
