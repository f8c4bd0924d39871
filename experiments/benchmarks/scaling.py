"""Time and memory when one thing grows tenfold, and for a long prompt.

    python -m experiments.benchmarks.scaling RUN

RUN is a finished default job. Each row runs alone in a fresh process.
"""

import sys
from collections.abc import Callable
from typing import Any

import graphmech
from experiments.benchmarks.jobs import scratch_job
from experiments.benchmarks.measuring import in_fresh_process, peak_mb, save, seconds
from experiments.benchmarks.tracing import prompt_of
from graphmech.config.settings import Stage
from graphmech.measurements.merging.merges import trace_merging
from graphmech.tracing.attribution import attribute
from graphmech.tracing.pruning import prune
from graphmech.training.trainer import Rank


def stage(name: Stage, *overrides: str) -> None:
    quiet = ["logger=csv", "callbacks=none", "trainer.enable_progress_bar=false"]
    with scratch_job(*quiet, *overrides) as (job, log):
        job.fit(name, Rank(), log)


def world_nodes(path: str, nodes: int) -> None:
    """At the mean degree of `path_large`. The vocabulary grows with the world."""
    sizes = (f"graph.nodes={nodes}", f"graph.density={6 / nodes}", "train.steps=20")
    stage("backbone", "experiment=path_large", *sizes)


def backbone_steps(path: str, steps: int) -> None:
    """With a small model, beside which any cost that grows with the step would stand out."""
    stage("backbone", f"train.steps={steps}", "model.d_model=16", "model.layers=1", "train.rows=1")


def transcoder_steps(path: str, steps: int) -> None:
    small = ("transcoder.batch_tokens=128", "transcoder.buffer_tokens=16384")
    stage("transcoder", f"from_run={path}", f"transcoder.steps={steps}", *small)


def features(path: str, count: int) -> None:
    stage("transcoder", f"from_run={path}", "transcoder.steps=150", f"transcoder.features={count}")


def traces(path: str, count: int) -> None:
    run = graphmech.load_run(path, "cpu")
    examples = run.setup.source.examples("test", count // 2)
    trace_merging(run, run.transcoder, examples, count, run.settings.analysis.expand)


def prompt_tokens(path: str, length: int) -> None:
    run = graphmech.load_run(path, "cpu")
    prune(attribute(run.model, run.transcoder, prompt_of(run, length)).graph, 0.8, 0.98)


def measure(work: Callable[[str, int], None], path: str, size: int) -> dict[str, Any]:
    taken = seconds(lambda: work(path, size))
    return {"grows": work.__name__, "size": size, "seconds": taken, "peak_mb": peak_mb()}


SIZES: dict[Callable[[str, int], None], tuple[int, int]] = {
    world_nodes: (3000, 30_000),
    backbone_steps: (1200, 12_000),
    transcoder_steps: (1500, 15_000),
    features: (192, 1920),
    traces: (200, 2000),
    prompt_tokens: (96, 256),
}

if __name__ == "__main__":
    save(
        "scaling",
        [
            in_fresh_process(measure, work, sys.argv[1], size)
            for work, sizes in SIZES.items()
            for size in sizes
        ],
    )
