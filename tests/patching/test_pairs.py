"""Minimal pairs, judged by networkx and by brute force."""

from functools import partial
from itertools import permutations, product

import networkx as nx
import pytest

from graphmech import Task
from graphmech.patching.handoff import GROUPS, position_groups
from graphmech.patching.pairs import edits_of, minimal_pairs, pairs_for
from graphmech.tasks.vocab import END
from tests.support import ROOT, setup_of, to_networkx

EXAMPLES = ROOT / "docs" / "examples"
TASKS = ("path", "attributed", "substructure", "common_neighbour")


@pytest.fixture(
    scope="module",
    params=[
        (f"task={task}", f"graph.directed={directed}")
        for task in TASKS
        for directed in (True, False)
    ],
    ids=" ".join,
)
def made(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        setup = setup_of(*request.param, config_dir=EXAMPLES)
    if request.param[0] == "task=common_neighbour":  # a task need not list its right tokens
        setup.task.right_tokens = partial(Task.right_tokens, setup.task)
    return setup.task, minimal_pairs(setup.task, setup.source.examples("test", 300), 80).pairs


def right_next_tokens(task, example):
    graph, so_far = to_networkx(example.graph), example.answer
    if example.query.form == "T":
        found = [
            m
            for m in permutations(graph, 3)
            if all(graph.has_edge(m[a], m[b]) for a, b in [(0, 1), (0, 2), (1, 2)])
        ]
        written = [task.read_nodes(so_far[at : at + 3]) for at in range(0, len(so_far) + 1, 4)]
        assert all(tuple(match) in found for match in written[:-1])
        left = [m for m in found if set(m) not in map(set, written[:-1])]
        answers = [(*so_far[: 4 * len(written) - 4], *task.write_nodes(m)) for m in left] or [
            (END,)
        ]
    elif example.query.form.startswith("BOTH"):
        left, right = (set(graph[node]) for node in example.query.nodes)
        answers = [task.write_nodes([node]) for node in left & right]
    else:
        assert nx.shortest_path_length(graph, *example.query.nodes) >= 2
        answers = [
            task.write_nodes(path) for path in nx.all_shortest_paths(graph, *example.query.nodes)
        ]
    return {answer[len(so_far)] for answer in answers if answer[: len(so_far)] == so_far}


def test_a_pair_differs_in_one_token_of_an_evidence_edge(made):
    task, pairs = made
    assert len(pairs) >= 80
    # Giving an edge another source can take a common successor away, but never make one.
    ends = [1] if task.query_forms[0].startswith("BOTH") and task.world.graph.directed else [0, 1]
    assert {pair.edit[1:] for pair in pairs} == set(product(ends, range(len(task.layout.parts))))
    for pair in pairs:
        first, second = pair.first.example, pair.second.example
        [position] = [
            n for n, (a, b) in enumerate(zip(first.tokens, second.tokens, strict=True)) if a != b
        ]
        assert position == task.layout.spans(first)[pair.edge][pair.edit.end][pair.edit.part]
        graph = to_networkx(second.graph)
        assert graph.number_of_edges() == len(first.graph.edges) and not nx.number_of_selfloops(
            graph
        )
        assert pair.in_world == to_networkx(task.world.graph).has_edge(
            *second.graph.edges[pair.edge]
        )


def test_its_prompts_have_no_right_token_in_common(made):
    task, pairs = made
    for pair in pairs:
        first, second = (
            right_next_tokens(task, step.example) for step in (pair.first, pair.second)
        )
        assert (pair.first.right, pair.second.right) == (first, second)
        assert first and second and not first & second


def test_an_edit_leaves_the_world_only_where_it_must(made):
    task, pairs = made
    for pair in (pair for pair in pairs if not pair.in_world):
        assert pair.edit in edits_of(task, pair.evidence)
        assert not any(
            other.in_world for other in pairs_for(task, pair.first, pair.evidence, pair.edit)
        )


def test_the_groups_share_out_the_positions(made):
    task, pairs = made
    for pair in pairs:
        groups, example = (
            dict(zip(GROUPS, position_groups(task, pair), strict=True)),
            pair.first.example,
        )
        assert sum(groups.values()).tolist() == [0] + [1] * (len(example.tokens) - 1)
        edited = [example.tokens[at] for at in groups["edited node"].nonzero()[:, 0]]
        assert task.read_nodes(tuple(edited)) == [example.graph.edges[pair.edge][pair.edit.end]]
        assert groups["query"][-1] and not groups["query"][: len(example.listing)].any()
