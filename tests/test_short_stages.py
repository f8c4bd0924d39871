"""A stage that ends short of its steps is never done, and a user's exception is named."""

import pytest
from lightning import Callback

import graphmech
from graphmech import GraphmechError
from graphmech.tasks.path import PathTask
from tests.support import status_of
from tests.test_own_graphs import LineFree

TINY = (
    *("model.d_model=8", "model.layers=1", "train.steps=6", "transcoder.steps=6", "logger=csv"),
    *("transcoder.buffer_tokens=512", "analysis.only=[fidelity]", "callbacks=none"),
)


class NoSmallGraphs(LineFree):
    """Only the curriculum asks for small graphs, so the checks before training pass."""

    def draw(self, nodes, rng):
        if len(nodes) < 10:
            raise StopIteration
        return super().draw(nodes, rng)


class NoGraphs(LineFree):
    def draw(self, nodes, rng):
        return next(iter([]))


class NoSmallAnswers(PathTask):
    def solve(self, graph, query, rng):
        if len(graph.nodes) < 6:
            raise StopIteration
        return super().solve(graph, query, rng)


class NoQueries(PathTask):
    def queries(self, graph, split):
        return {}[split]


class RunsOut(Callback):
    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == 3:
            raise StopIteration


class StopsAtOnce(Callback):
    def on_train_start(self, trainer, module):
        trainer.should_stop = True


@pytest.mark.parametrize(
    ("overrides", "stage", "words"),
    [
        ("+graph._target_={}.NoSmallGraphs", "backbone", "NoSmallGraphs.draw raised StopIteration"),
        ("+graph._target_={}.NoSmallGraphs data.workers=1", "backbone", "^NoSmallGraphs.draw"),
        ("task._target_={}.NoSmallAnswers", "backbone", "NoSmallAnswers.solve raised StopIter"),
        ("+callbacks.backbone.own._target_={}.RunsOut", "backbone", "after 3 of 6 steps"),
        ("+callbacks.transcoder.own._target_={}.RunsOut", "transcoder", "after 3 of 6 steps"),
        ("+callbacks.backbone.own._target_={}.StopsAtOnce", "backbone", "after 0 of 6 steps"),
    ],
)
def test_a_stage_that_is_cut_short_fails_and_keeps_no_weights(overrides, stage, words, tmp_path):
    with pytest.raises(GraphmechError, match=words):
        graphmech.run_job(*TINY, *overrides.format(__name__).split(), f"out={tmp_path}")
    assert status_of(tmp_path)["state"] == "failed"
    assert not (tmp_path / "checkpoints" / f"{stage}.safetensors").exists()


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("+graph._target_={}.NoGraphs", "NoGraphs.draw raised StopIteration"),
        ("task._target_={}.NoQueries", "NoQueries.queries raised KeyError: '"),
    ],
)
def test_an_exception_before_training_names_the_users_line(override, words, tmp_path):
    with pytest.raises(GraphmechError, match=words + r".*see line \d+ of .*test_short_stages.py$"):
        graphmech.run_job(override.format(__name__), f"out={tmp_path / 'run'}")
    assert not list(tmp_path.iterdir())


def test_a_file_that_fails_as_it_is_imported_gets_one_line(tmp_path, monkeypatch):
    (tmp_path / "half_written.py").write_text("class Kind(:\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(GraphmechError, match="importing half_written raised SyntaxError"):
        graphmech.sample("+graph._target_=half_written.Kind")
