"""The models of `ways_to_search`, with more thoughts or loops, and on graphs that others drew.

    python -m experiments.beyond_training RUN [RUN ...] --prompts FILE [FILE ...]

Each file holds prompts in the default format, one a line. docs/search.md says where ours came from.
"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

import pandas

import graphmech
from experiments.catalog import RESULTS
from graphmech import Run
from graphmech.measurements import mean_of
from graphmech.measurements.reward.sampled import pass_at, right_guesses
from graphmech.store import SweepFolder
from graphmech.tasks import Example
from graphmech.tasks.parsing import parse_prompt

MORE_ROUNDS, DEEPEST = 16, 12
FOLDER = RESULTS / "beyond_training"


def never_trained_on(run: Run, line: str, rng: random.Random) -> Example:
    """Deals a prompt's labels anew until its graph is one that this run's training never draws."""
    task, given = run.task, parse_prompt(run.task, line)
    while True:
        labels = rng.sample(range(task.graphs.size), len(given.graph.nodes))
        new_id = dict(zip(given.graph.nodes, labels, strict=True))
        graph = given.graph.relabelled(new_id)
        if not run.setup.source.may_be_trained_on(graph):
            return task.solved(task.example(graph, given.query.relabelled(new_id)), rng)


def examples_in(file: Path, run: Run) -> list[Example]:
    rng = random.Random(file.stem)
    return [never_trained_on(run, line, rng) for line in file.read_text("utf-8").splitlines()]


def accuracies(run: Run, files: list[Path]) -> dict[str, Any]:
    """Returns the share of valid paths for each file, and at the deepest look-ahead of our own graphs."""
    depths = pandas.read_csv(run.folder.table("depth")).set_index("look_ahead")
    figures: dict[str, Any] = {"deepest": depths.accuracy[DEEPEST]}
    for file in files:
        answered = run.with_answers(examples_in(file, run))
        figures[file.stem] = mean_of(map(run.task.is_right, answered))
    return figures


def keep(rows: list[dict[str, Any]], name: str) -> None:
    table = pandas.DataFrame(rows)
    table.to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.4g", lineterminator="\n")


def keep_a_guessers(run: Run, files: list[Path]) -> None:
    """The control walks listed edges at random, and takes the goal whenever that is next."""
    row: dict[str, Any] = {"way": "a guesser", "rounds": "none"}
    for file in files:
        examples = examples_in(file, run)
        row[file.stem] = pass_at(1, right_guesses(run.task, examples, examples, random.Random(0)))
    keep([row], "with_guesses")


def rows_of(run: Run, files: list[Path]) -> list[dict[str, Any]]:
    rows = [{"rounds": "as trained"} | accuracies(run, files)]
    if run.settings.model.has_rounds:
        key = "model.thoughts" if run.settings.model.feeds_back else "model.loops"
        with tempfile.TemporaryDirectory() as folder:
            smaller = ("analysis.examples=1000", "analysis.pictures=false")
            longer = graphmech.evaluate(run.path, f"{key}={MORE_ROUNDS}", *smaller, out=folder)
            rows.append({"rounds": str(MORE_ROUNDS)} | accuracies(longer, files))
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--prompts", nargs="+", type=Path, required=True)
    arguments = parser.parse_args()
    FOLDER.mkdir(exist_ok=True)
    for run in map(graphmech.load_run, arguments.runs):
        [job] = (job for job in SweepFolder(run.path.parent).plan() if job.name == run.path.name)
        way, seed = job.choices["way"], run.settings.seed
        rows = [row | {"way": way, "seed": seed} for row in rows_of(run, arguments.prompts)]
        keep(rows, f"{way}_{seed}")
    keep_a_guessers(run, arguments.prompts)
