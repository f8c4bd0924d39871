"""Lightning's own callbacks, flags and loggers, from the command line."""

import os
import shutil
import struct

import pytest
import torch
from lightning import Callback
from tensorboardX.proto.event_pb2 import Event

import graphmech
from graphmech.store.weights import read_checkpoint
from tests.support import BACKBONE_ONLY, QUICK, assert_same_results, command

THEIRS = "_target_:lightning.pytorch.callbacks"


def steps_of(run, metric, stage="backbone"):
    return run.history.query("stage == @stage and metric == @metric")["step"].tolist()


class Crash(Callback):
    """Once, before the given step."""

    armed = False

    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *args):
        if Crash.armed and trainer.global_step + 1 == self.step:
            Crash.armed = False
            raise OSError("the power failed")


def test_early_stopping_ends_a_stage_and_the_job_goes_on(tmp_path):
    run = graphmech.run_job(
        *QUICK,
        "train.steps=400",
        "trainer.val_check_interval=25",
        "analysis.only=[accuracy,fidelity]",
        f"+callbacks.backbone.stop={{{THEIRS}.EarlyStopping,monitor:accuracy/exist,mode:max,stopping_threshold:0.3,patience:99}}",
        f"+callbacks.transcoder.stop={{{THEIRS}.EarlyStopping,monitor:transcoder/fvu,stopping_threshold:0.3,patience:99}}",
        f"out={tmp_path}",
    )
    exist = run.history.query("stage == 'backbone' and metric == 'accuracy/exist'")
    assert (exist["value"] > 0.3).tolist() == [False] * (len(exist) - 1) + [True]
    assert exist["step"].tolist() == list(range(25, 25 * len(exist) + 1, 25)) and len(exist) < 16
    assert steps_of(run, "train/loss")[-1] <= exist["step"].max()
    assert steps_of(run, "transcoder/fvu", "transcoder")[-1] < 200
    assert run.status["state"] == "done" and run.metrics["transcoder/fvu"] < 0.4


def test_checkpoints_and_learning_rates_leave_the_training_as_it_was(unbroken, tmp_path):
    run = graphmech.run_job(
        *BACKBONE_ONLY,
        f"+callbacks.backbone.best={{{THEIRS}.ModelCheckpoint,monitor:val/loss,save_top_k:2}}",
        f"+callbacks.backbone.rate={{{THEIRS}.LearningRateMonitor}}",
        f"out={tmp_path}",
    )
    kept = sorted((tmp_path / "checkpoints" / "backbone").glob("*.ckpt"))
    best = run.history.query("stage == 'backbone' and metric == 'val/loss'").nsmallest(2, "value")
    assert sorted(read_checkpoint(file)["global_step"] for file in kept) == sorted(best["step"])
    rates = run.history[run.history["metric"].str.endswith("/pg1")].set_index("step")["value"]
    assert [rates[10], rates[90]] == pytest.approx([0.014, 0.014 / 27])
    weights = "checkpoints/backbone.safetensors"
    assert (tmp_path / weights).read_bytes() == (unbroken.path / weights).read_bytes()


@pytest.mark.parametrize(
    ("overrides", "crash"),
    [
        (["train.checkpoint_every=45"], 50),
        pytest.param(
            ["train.checkpoint_every=7", "trainer.accumulate_grad_batches=2", "train.steps=33"],
            16,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            [
                "trainer.val_check_interval=10",
                f"+callbacks.backbone.stop={{{THEIRS}.EarlyStopping,monitor:val/loss,min_delta:9,patience:5}}",
            ],
            45,
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_resumed_run_validates_and_stops_as_an_unbroken_one(overrides, crash, tmp_path):
    overrides = [
        *BACKBONE_ONLY,
        *overrides,
        f"+callbacks.backbone.crash={{_target_:{__name__}.Crash,step:{crash}}}",
    ]
    whole = graphmech.run_job(*overrides, f"out={tmp_path / 'whole'}")
    Crash.armed = True
    with pytest.raises(graphmech.GraphmechError, match="the power failed"):
        graphmech.run_job(*overrides, f"out={tmp_path / 'broken'}")
    graphmech.resume(moved := shutil.move(tmp_path / "broken", tmp_path / "moved"))
    assert_same_results(moved, whole)
    assert steps_of(whole, "train/loss")[-1] == steps_of(whole, "val/loss")[-1] in (90, 33, 60)


@pytest.mark.slow
def test_a_fast_dev_run_with_the_profiler(tmp_path):
    done = command(
        "trainer.fast_dev_run=true", "trainer.profiler=simple", "logger=csv", f"out={tmp_path}"
    )
    assert done.returncode == 0, done.stderr
    assert (done.stdout + done.stderr).count("FIT Profiler Report") == 2
    assert graphmech.load_run(tmp_path).metrics["accuracy/examples"] == 8


def scalars_in(folder):
    """An event file holds records, each between a 12-byte header and a 4-byte checksum."""
    for file in folder.glob("events.*"):
        data = file.read_bytes()
        while data:
            [length] = struct.unpack_from("<Q", data)
            event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
            yield from (
                (value.tag, event.step, value.simple_value) for value in event.summary.value
            )


def test_tensorboard_gets_the_curves_and_the_results(tmp_path):
    run = graphmech.run_job(*BACKBONE_ONLY, "logger=tensorboard", f"out={tmp_path}")
    logged = {
        step + 1: value
        for tag, step, value in scalars_in(tmp_path / "tensorboard" / "backbone")
        if tag == "train/loss"
    }
    ours = run.history.query("metric == 'train/loss'")
    assert len(ours) == 9 and logged == pytest.approx(
        dict(zip(ours["step"], ours["value"], strict=True))
    )
    assert ("accuracy/examples", 0, 30) in scalars_in(tmp_path / "tensorboard" / "analysis")


def test_any_logger_can_be_named(tmp_path):
    named = "+logger._target_=lightning.pytorch.loggers.CSVLogger"
    graphmech.run_job(*BACKBONE_ONLY, "logger=wandb", named, "train.steps=10", f"out={tmp_path}")
    assert "accuracy/task" in (tmp_path / "lightning_logs" / "backbone" / "metrics.csv").read_text()
    assert not (tmp_path / "wandb").exists()


@pytest.mark.slow
def test_data_workers_change_no_batch(unbroken, tmp_path):
    graphmech.run_job(*BACKBONE_ONLY, "data.workers=1", f"out={tmp_path}")
    weights = "checkpoints/backbone.safetensors"
    assert (tmp_path / weights).read_bytes() == (unbroken.path / weights).read_bytes()


@pytest.fixture
def compiler():
    """Captures the graphs of both passes. Building C++ from them takes minutes, so that is opt-in."""
    backend = "inductor" if os.environ.get("GRAPHMECH_TEST_INDUCTOR") else "aot_eager"
    with torch.compiler.set_stance(force_backend=backend):
        yield


@pytest.mark.slow
def test_a_compiled_step_trains_as_the_plain_one(compiler, tmp_path):
    small = (
        *BACKBONE_ONLY,
        "callbacks=none",
        "model.layers=1",
        "train.steps=3",
        "train.curriculum.until=0",
    )
    plain, compiled = (
        graphmech.run_job(
            *small, f"train.compile={flag}", f"out={tmp_path / flag}"
        ).history.set_index("metric")["value"]
        for flag in ("false", "true")
    )
    assert compiled["train/loss"] == pytest.approx(plain["train/loss"], rel=1e-3)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
