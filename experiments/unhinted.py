"""Can latent thoughts learn to search if nothing tells them how? Each remedy trains one model.

    python -m experiments.unhinted [REMEDY ...]

Every model gets the same number of steps in all, and is graded on the preset's test graphs.
"""

import sys
import tempfile
from dataclasses import dataclass, replace

import pandas

import graphmech
from experiments.benchmarks.jobs import scratch_job
from experiments.catalog import RESULTS
from graphmech.graphs.search import frontiers
from graphmech.launch.pipeline import Pipeline
from graphmech.measurements import Scalars, Subject, mean_of
from graphmech.measurements.accuracy import thoughts
from graphmech.store.weights import load_backbone
from graphmech.tasks import Example
from graphmech.tasks.scratchpad import Scratchpad
from graphmech.training.batches import BatchMaker
from graphmech.training.packing import Batch
from graphmech.training.trainer import Rank

STEPS, STEPS_WITH_A_SCRATCHPAD = 1500, 600
LOOK_AHEADS = (2, 4, 8)
_EXAMPLES = 1000
_QUIET = ("seed=301", "threads=1", "logger=csv", "callbacks=none")
_UNHINTED = ("experiment=search_latent", "train.hints=false", f"train.steps={STEPS}")
REMEDIES = {
    "none": _UNHINTED,
    "patient": (*_UNHINTED, "train.thought_gradient=1", "train.curriculum.until=0.9"),
    "later_tokens": (*_UNHINTED, "train.future_tokens=3"),
}
"""These are overrides alone. The fourth, `coconut`, needs batches of its own."""
_REPLACED_BY = 0.7
"""The share of Coconut's second stage after which no note is left."""


@dataclass(frozen=True)
class CoconutBatches(BatchMaker):
    """The curriculum of Hao et al. 2024. With k thoughts, the notes leave out the search's first k steps."""

    def backbone_batch(self, index: int, rank: int, progress: float) -> Batch:
        most = self.source.task.layout.thoughts
        replaced = min(most, 1 + int(most * progress / _REPLACED_BY))
        rows = self.backbone_examples(index, rank, progress)
        shortened = [[self._shortened(example, replaced) for example in row] for row in rows]
        return self.pack(shortened, self.loops)

    def _shortened(self, example: Example, replaced: int) -> Example:
        task = self.source.task
        assert isinstance(task, Scratchpad)
        before_the_start = slice(1 + replaced, task.difficulty(example))
        steps_left = frontiers(example.graph, example.query.nodes[1])[before_the_start]
        notes = task.write_nodes(node for frontier in steps_left for node in frontier)
        written, _ = task.split_at_then(example)
        mark_and_path = example.answer[len(written or []) :]
        return task.layout.with_thoughts(replace(example, answer=notes + mark_and_path), replaced)


def by_coconut() -> Scalars:
    """Trains the latent preset's model to write a scratchpad, and then turns that into thoughts."""
    with tempfile.TemporaryDirectory() as folder:
        graphmech.run_job(
            "experiment=search_scratchpad",
            *(
                "model.layers=2",
                "model.d_model=128",
                "model.mlp_ratio=3",
                "model.stream_norm=false",
            ),
            *(f"train.steps={STEPS_WITH_A_SCRATCHPAD}", "train.curriculum.until=0.8"),
            *(
                "train.optimizer.decay_share=0.2",
                "analysis.only=[accuracy]",
                "analysis.examples=200",
            ),
            *_QUIET,
            f"out={folder}",
        )
        second_stage = (
            *(f"init_from={folder}", "model.thoughts=8", "train.thought_gradient=0.5"),
            *(f"train.steps={STEPS - STEPS_WITH_A_SCRATCHPAD}", "train.curriculum.until=0"),
            *("train.rows=10", "train.queries=10", "train.optimizer.decay_share=0.3"),
            "train.soft_targets=false",
        )
        with scratch_job(*second_stage, *_QUIET) as (job, log):
            job.data.batches = CoconutBatches.of(job.setup)
            job.fit("backbone", Rank(), log)
            return graded(job)


def by_overrides(remedy: str) -> Scalars:
    with scratch_job(*REMEDIES[remedy], *_QUIET) as (job, log):
        job.fit("backbone", Rank(), log)
        return graded(job)


def graded(job: Pipeline) -> Scalars:
    subject = Subject(job.setup, load_backbone(job.folder, job.setup), None, "test", _EXAMPLES)
    task = subject.task
    figures: Scalars = {"accuracy": mean_of(map(task.is_right, subject.answered))}
    for look_ahead in LOOK_AHEADS:
        both = zip(subject.examples, subject.answered, strict=True)
        answers = [answer for example, answer in both if task.difficulty(example) == look_ahead]
        figures[f"look_ahead_{look_ahead}"] = mean_of(map(task.is_right, answers))
    if isinstance(task, Scratchpad):  # the thoughts are tested where the model's own notes end
        subject.examples = subject.with_own_scratchpad(subject.examples)
    return figures | thoughts.measure(subject)


if __name__ == "__main__":
    folder = RESULTS / "unhinted"
    folder.mkdir(exist_ok=True)
    for remedy in sys.argv[1:] or [*REMEDIES, "coconut"]:
        figures = by_coconut() if remedy == "coconut" else by_overrides(remedy)
        table = pandas.DataFrame([figures])
        table.to_csv(
            folder / f"{remedy}.csv", index=False, float_format="%.4g", lineterminator="\n"
        )
