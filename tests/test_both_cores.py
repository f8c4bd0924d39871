"""Work that is shared between cores gives what one core would, and leaves nothing running."""

import os
import signal
import sys
from functools import partial

import psutil
import pytest
import torch

import graphmech
from graphmech import GraphmechError
from graphmech.forks import side_by_side, threads
from graphmech.measurements.subject import Subject
from graphmech.models.gpt import new_gpt
from graphmech.training.backbone import batch_loss
from graphmech.training.batches import BatchMaker
from graphmech.training.sharing import SharedGradient
from tests.support import BACKBONE_ONLY, QUICK, assert_same_results, setup_of

forking = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("override", ["task=path", "task=substructure", "train.rows=1"])
def test_the_parts_of_a_batch_give_the_whole_ones_loss_and_gradient(override, count):
    setup = setup_of("model.d_model=16", "model.layers=2", override)
    model = new_gpt(setup.settings.model, len(setup.task.vocab), 0)
    batch = BatchMaker(setup.source, setup.settings.train).backbone_batch(0, 0, 0.5)
    weights = list(model.parameters())
    expected = torch.autograd.grad(whole := batch_loss(model, batch), weights)
    assert len(batch.parts(count)) == min(count, len(batch.tokens))
    with threads(count):
        shared = SharedGradient(partial(batch_loss, model), weights)
        for _ in range(2):  # as when gradients are accumulated
            torch.testing.assert_close(shared.forward(batch), whole.detach())
            shared.backward(0.5)
    torch.testing.assert_close([one.grad for one in weights], list(expected))


def test_training_on_two_threads_resumes_exactly(tmp_path):
    words = (*BACKBONE_ONLY, "model.d_model=64", "train.steps=6", "callbacks=none", "threads=2")
    words += ("trainer.log_every_n_steps=1", "train.checkpoint_every=2")
    whole = graphmech.run_job(*words, f"out={tmp_path / 'whole'}")
    with pytest.raises(GraphmechError, match="max_time ran out"):
        graphmech.run_job(*words, "trainer.max_time={seconds:0}", f"out={tmp_path / 'cut'}")
    config = tmp_path / "cut" / "config.yaml"
    config.write_text(config.read_text().replace("seconds: 0", "seconds: 99999"))
    graphmech.resume(tmp_path / "cut")
    assert_same_results(tmp_path / "cut", whole)


def test_answers_are_those_of_plain_decoding(learned_run):
    subject = Subject(learned_run.setup, learned_run.model, None, "test", 100)
    assert subject.answered == subject.with_answers(subject.examples) != subject.examples


@forking
def test_results_come_in_order_from_other_processes():
    def work(number):
        return number, os.getpid()

    numbers, processes = zip(*side_by_side([partial(work, n) for n in range(5)], 2), strict=True)
    assert numbers == (0, 1, 2, 3, 4) and len(set(processes) - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, processes))


@forking
@pytest.mark.parametrize(
    ("work", "kind", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "division by zero"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), GraphmechError, "killed by signal 9"),
    ],
)
def test_a_failure_in_a_fork_ends_the_others(work, kind, words):
    before = psutil.Process().children()
    with pytest.raises(kind, match=words):
        side_by_side([signal.pause, work], 2)
    assert psutil.Process().children() == before


@forking
def test_a_job_answers_first_and_measures_on_two_cores_what_one_does(learned_run, tmp_path, capsys):
    graphmech.console.show_messages()
    few = (*QUICK[:2], *QUICK[4:], "analysis.pairs=10", f"from_run={learned_run.path}")
    few += ("analysis.only=[accuracy,program,reliance,memorization]",)
    one, two = (graphmech.run_job(*few, f"threads={n}", f"out={tmp_path / str(n)}") for n in (1, 2))
    assert two.metrics == pytest.approx(one.metrics, abs=0.01)
    first, _, last = capsys.readouterr().out.partition("Still to come: `reliance`, `memorization`.")
    assert "two edges ahead" in first or "one edge ahead" in first
    assert "Context reliance" not in first and "Context reliance" in last
