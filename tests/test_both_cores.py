"""Work that is shared between cores gives what one core would, and leaves nothing running."""

import multiprocessing
import os
import signal
import sys
from functools import partial

import psutil
import pytest

import graphmech
from graphmech import GraphmechError
from graphmech.measurements.subject import Subject
from graphmech.models.devices import side_by_side
from tests.support import BACKBONE_ONLY, QUICK, assert_same_results

forking = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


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
    both_at_work = multiprocessing.Barrier(2)

    def work(number):
        both_at_work.wait(60)
        return number, os.getpid()

    numbers, processes = zip(*side_by_side([partial(work, n) for n in range(4)], 2), strict=True)
    assert numbers == (0, 1, 2, 3) and len(set(processes) - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, processes))


@forking
@pytest.mark.parametrize(
    ("work", "kind", "words"),
    [
        (lambda: 1 / 0, ZeroDivisionError, "division by zero"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), GraphmechError, "was killed"),
    ],
)
def test_a_failure_in_a_fork_ends_the_others(work, kind, words):
    before = psutil.Process().children()
    with pytest.raises(kind, match=words):
        side_by_side([work, signal.pause], 2)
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


@forking
def test_a_fork_leaves_requeueing_to_its_parent(tmp_path):
    before = signal.signal(signal.SIGUSR2, lambda *_: (tmp_path / "requeued").touch())
    try:
        side_by_side([partial(signal.raise_signal, signal.SIGUSR2)] * 2, 2)
    finally:
        signal.signal(signal.SIGUSR2, before)
    assert not (tmp_path / "requeued").exists()
