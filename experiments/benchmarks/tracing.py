"""Attribution and S_E, beside circuit-tracer on the same weights and threads.

python -m experiments.benchmarks.tracing PER_LAYER_RUN CROSS_LAYER_RUN
"""

import random
import sys
import time
from functools import partial
from typing import Any

import graphmech
from experiments import circuit_tracer_peer as peers
from experiments.benchmarks.measuring import in_fresh_process, peak_mb, save, seconds
from graphmech.graphs.graph import Graph
from graphmech.measurements.merging.merges import MergingTally, find_merges, trace_merging
from graphmech.tasks.example import Example, Query
from graphmech.tracing.attribution import attribute
from graphmech.tracing.pruning import prune

BATCH_SIZES = (16, 32, 64, 128, 256)
THRESHOLDS = (0.8, 0.98)
COMPARED_EXAMPLES, WHOLE_SET_TRACES = 8, 200


def prompt_of(run: graphmech.Run, length: int) -> tuple[int, ...]:
    """Edges of the world, cut from the front so that a query and its first node end at `length`."""
    edges = random.Random(0).choices(run.task.world.graph.edges, k=length // 3)
    query = Query(run.task.query_forms[0], (edges[-1][0], edges[-2][1]))
    tokens = run.task.example(
        Graph(tuple(edges)), query, run.task.write_nodes(query.nodes[:1])
    ).tokens
    return tokens[:1] + tokens[1 - length :]


def time_ours(path: str, length: int) -> dict[str, Any]:
    run = graphmech.load_run(path, "cpu")
    tokens, loaded = prompt_of(run, length), peak_mb()

    def work() -> int:
        graph = attribute(run.model, run.transcoder, tokens).graph
        prune(graph, *THRESHOLDS)
        return len(graph.nodes)

    return {"nodes": work(), "seconds": seconds(work, 15), "added_mb": peak_mb() - loaded}


def time_peer(path: str, length: int, batch_sizes: tuple[int, ...], repeats: int) -> dict[str, Any]:
    from circuit_tracer.graph import prune_graph

    run = graphmech.load_run(path, "cpu")
    peer, tokens = peers.load_peer(run), prompt_of(run, length)
    loaded = peak_mb()
    peers.peer_graph(peer, tokens[:8], 16)  # to warm up

    def timed(size: int) -> float:
        return seconds(
            lambda: prune_graph(peers.peer_graph(peer, tokens, size), *THRESHOLDS), repeats
        )

    best, size = min((timed(size), size) for size in batch_sizes)
    return {"peer_batch": size, "peer_seconds": best, "peer_added_mb": peak_mb() - loaded}


def one_graph(path: str, length: int) -> dict[str, Any]:
    kind = graphmech.load_run(path, "cpu").settings.transcoder.kind
    row: dict[str, Any] = {"transcoder": kind, "tokens": length}
    row |= in_fresh_process(time_ours, path, length)
    if peers.is_available():
        best = in_fresh_process(time_peer, path, length, BATCH_SIZES, 1)["peer_batch"]
        row |= in_fresh_process(time_peer, path, length, (best,), 3)
        row["speedup"] = row["peer_seconds"] / row["seconds"]
    return row


def peer_merging(
    run: graphmech.Run, peer: Any, examples: list[Example], batch: int
) -> MergingTally:
    """One graph for each step, since it traces the last position alone. The metric's code is ours."""
    tally = MergingTally(run.settings.model.layers)
    for example in examples:
        for place, evidence in enumerate(run.task.evidence(example)):
            if evidence:
                tokens = example.prompt + example.answer[:place]
                graph = peers.as_ours(peers.peer_graph(peer, tokens, batch, example.answer[place]))
                tally.update(
                    example, find_merges(run.task, example, graph), graph.influence, evidence
                )
    return tally


def merging(path: str, batch: int | None) -> list[dict[str, Any]]:
    run = graphmech.load_run(path, "cpu")
    answered = run.with_answers(run.setup.source.examples("test", WHOLE_SET_TRACES))
    right = [example for example in answered if run.task.is_right(example)]
    few, expand = right[:COMPARED_EXAMPLES], run.settings.analysis.expand
    peer = peers.load_peer(run) if batch else None

    def ours(examples: list[Example], share: float) -> MergingTally:
        return trace_merging(run, run.transcoder, examples, WHOLE_SET_TRACES, share)

    rows = []
    for examples in (few, right):
        ways = {
            "exact": partial(ours, examples, 1.0),
            f"expand={expand}": partial(ours, examples, expand),
        }
        if batch and examples is few:
            ways["circuit-tracer"] = partial(peer_merging, run, peer, few, batch)
        exact = None
        for name, way in ways.items():
            started = time.perf_counter()
            tally = way()
            taken, figures = time.perf_counter() - started, tally.compute()
            curve = [row["se"] for row in tally.curve() if row["steps"] == "all"]
            exact = exact or curve
            rows.append(
                {
                    "method": name,
                    "traces": figures["merging/traces"],
                    "seconds": taken,
                    "se": figures["merging/se"],
                    "largest_gap_over_rho": max(
                        abs(a - b) for a, b in zip(curve, exact, strict=True)
                    ),
                }
            )
    return rows


if __name__ == "__main__":
    if not peers.is_available():
        print(peers.MISSING)
    graphs = [one_graph(path, length) for path in sys.argv[1:] for length in (40, 120)]
    save("tracing", graphs)
    save("merging_speed", merging(sys.argv[1], graphs[1].get("peer_batch")))
