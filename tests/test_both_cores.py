"""Work that is shared between cores gives what one core would."""

import pytest

import graphmech
from graphmech import GraphmechError
from graphmech.measurements.subject import Subject
from tests.support import BACKBONE_ONLY, QUICK, assert_same_results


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


def test_a_job_answers_first_and_measures_on_two_cores_what_one_does(learned_run, tmp_path, capsys):
    graphmech.console.show_messages()
    few = (*QUICK[:2], *QUICK[4:], "analysis.pairs=10", f"from_run={learned_run.path}")
    few += ("analysis.only=[accuracy,program,reliance,memorization]",)
    one, two = (graphmech.run_job(*few, f"threads={n}", f"out={tmp_path / str(n)}") for n in (1, 2))
    assert two.metrics == pytest.approx(one.metrics, abs=0.01)
    first, _, last = capsys.readouterr().out.partition("Measuring the rest.")
    assert "Where does it fail?" in first
    assert "It reads them." not in first and "It reads them." in last
