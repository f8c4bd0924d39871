"""What a GPU would catch, caught without one."""

from typing import ClassVar

import pytest
import torch
from lightning import Callback
from lightning.pytorch.utilities import move_data_to_device

import graphmech
from graphmech import GraphmechError, Kind, cli
from graphmech.measurements.catalog import chosen_measurements
from graphmech.measurements.subject import Subject
from graphmech.models.transcoder import Neurons
from graphmech.training.datamodule import GraphDataModule
from graphmech.training.optimizer import MuonAdamW
from graphmech.training.transcoders import empty_buffer, fill_buffer
from tests.second_device import AWAY, SecondDevice, lightning_on_second_device
from tests.support import QUICK, batch_loss, mostly_slow, random_transcoder, setup_of

PROMPT = "1 5 | 4 5 | 5 7 | 4 2 S 4 E 7 PATH 4"


@pytest.fixture
def run():
    with SecondDevice():
        run = graphmech.load_run(graphmech.load_demo().path, AWAY)
        assert run.model.device == run.transcoder.W_enc.device == AWAY
        yield run


def test_the_check_catches_a_tensor_that_is_made_on_the_wrong_device(run):
    with pytest.raises(RuntimeError, match="two devices"):
        run.model(torch.tensor([[1, 2]]))
    logits = run.model(torch.tensor([[1, 2]], device=AWAY))
    with pytest.raises(RuntimeError, match="two devices"):
        logits + torch.zeros(logits.shape)
    with pytest.raises(TypeError, match="numpy"):
        logits.numpy()
    assert logits.cpu().numpy().shape == logits.shape and logits.device == AWAY


@pytest.mark.slow
def test_every_measurement_keeps_to_the_models_device(run):
    few = (
        "analysis.pairs=26",
        "analysis.program_examples=12",
        "analysis.traces=2",
        "analysis.exact_traces=1",
        "analysis.card_examples=4",
    )
    setup = setup_of(*few, "analysis.causal_examples=4", "trace.max_features=300")
    subject = Subject(setup, run.model, run.transcoder, "test", 60)
    found = {name: one.take(subject) for name, one in chosen_measurements(setup.settings).items()}
    assert found["mechanism"].figures["mechanism/kept_alone"] > 0.5
    assert found["program"].figures["program/steered_steps"] > 0
    assert found["merging"].figures["merging/traces"] == 2


def test_traces_and_explanations_keep_to_the_models_device(run, tmp_path):
    trace = run.trace(PROMPT)
    assert (graphmech.write_trace(trace, tmp_path) / "circuit.json").exists()
    [(node, feature)] = trace.top_features(1).items()
    assert trace.intervene([feature.zero()]) != trace.prediction
    assert trace.heads(node, int(trace.graph.nodes.where(Kind.LOGIT)[0])).by_head.any()
    assert run.predict(PROMPT) == pytest.approx(trace.prediction, abs=1e-5)
    assert (graphmech.export_run(run, tmp_path) / "bundle.safetensors").exists()
    for transcoder in (Neurons(run.model), random_transcoder(run.model, True).to(AWAY)):
        run.transcoder = transcoder
        assert run.trace(PROMPT, max_features=200).attribution.capped


def test_training_keeps_to_the_models_device(run):
    model, data = run.model.requires_grad_(), GraphDataModule(run.setup)
    batch = move_data_to_device(data.batches.backbone_batch(0, 0, 1.0), AWAY)
    batch_loss(model, batch).backward()
    before = model.embed.weight.detach().clone()
    MuonAdamW(model, run.settings.train.optimizer).step()
    assert not torch.equal(before, model.embed.weight)
    assert fill_buffer(empty_buffer(model, 64), model, data.activation_batches(1)).device == AWAY


def test_lightning_copies_a_batch_without_blocking():
    batch = GraphDataModule(setup_of()).batches.backbone_batch(0, 0, 1.0)._replace(loops=3)
    with lightning_on_second_device() as device:
        moved = move_data_to_device(batch, AWAY)
        assert all(tensor.device == AWAY for tensor in moved[:-2]) and moved.loops == 3
    assert device.copies == ["non-blocking"] * len(batch[:-2])


class StopsOnce(Callback):
    """Notes where each step's loss lies, and interrupts each stage once, after its first checkpoint."""

    steps: ClassVar[list] = []

    def on_train_batch_end(self, trainer, module, outputs, *args):
        step = (module.stage, trainer.global_step, outputs["loss"].device)
        is_new = step not in self.steps
        self.steps.append(step)
        if is_new and trainer.global_step == 3:
            raise GraphmechError("stopped by the test")


TINY_JOB = (
    *QUICK,
    "callbacks=none",
    *(
        f"+callbacks.{stage}.stop._target_={__name__}.StopsOnce"
        for stage in ("backbone", "transcoder")
    ),
    *(
        "train.steps=4",
        "train.checkpoint_every=2",
        "transcoder.steps=4",
        "transcoder.checkpoint_every=2",
    ),
    *("transcoder.buffer_tokens=256", "analysis.examples=4", "analysis.control_steps=2"),
    *("analysis.traces=1", "analysis.exact_traces=1", "analysis.only=[accuracy,fidelity,merging]"),
)
MORE_KEYS = [
    (),
    ("trainer=mixed", "transcoder=cross_layer", "transcoder.dead_after=1"),
    ("model.loops=3", "train.hints=true", "train.future_tokens=1", "model.stream_norm=true"),
]


@pytest.mark.parametrize("keys", mostly_slow(MORE_KEYS, MORE_KEYS[0]))
def test_a_job_trains_stops_and_resumes_through_lightning_on_the_device(keys, tmp_path):
    StopsOnce.steps.clear()
    with lightning_on_second_device():
        with pytest.raises(GraphmechError, match="stopped by the test"):
            graphmech.run_job(*TINY_JOB, *keys, f"out={tmp_path}")
        with pytest.raises(GraphmechError, match="stopped by the test"):
            graphmech.resume(tmp_path)
        graphmech.resume(tmp_path)
    assert StopsOnce.steps == [
        (stage, step, AWAY) for stage in ("backbone", "transcoder") for step in (1, 2, 3, 3, 4)
    ]
    run = graphmech.load_run(tmp_path)
    assert run.status["state"] == "done" and run.metrics["transcoder/fvu"] > 0


def test_a_run_opens_on_the_cpu_unless_a_gpu_is_asked_for(learned_run, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert graphmech.load_run(learned_run.path).model.device.type == "cpu"
    for device, words in (
        ("cuda:1", "sees 0 GPUs"),
        ("mps", "use cpu or cuda"),
        ("tpu7", "no device"),
    ):
        with pytest.raises(GraphmechError, match=words):
            cli.run(
                ["trace", str(learned_run.path), PROMPT, "--out", str(tmp_path), "--device", device]
            )
