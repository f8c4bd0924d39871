"""Whole jobs: every task and kind of transcoder, and what happens when one is cut short."""

import signal
import sys

import networkx as nx
import pytest
import torch

import graphmech
from graphmech import GraphmechError
from graphmech.measurements.accuracy import Accuracy
from graphmech.measurements.fidelity import fidelity
from graphmech.models.transcoder import Neurons
from graphmech.store.folder import RunFolder
from graphmech.training.backbone import BackboneModule
from tests.forked import Forked, forked_command
from tests.support import (
    QUICK,
    ROOT,
    assert_same_results,
    command,
    command_here,
    launch,
    posix_only,
    saved_step,
    status_of,
    wait_until,
)


@pytest.mark.slow
def test_attributed_paths_with_topk(tmp_path):
    run = graphmech.run_job(
        *QUICK,
        "task=attributed",
        "transcoder=topk",
        "transcoder.kind=cross_layer",
        f"out={tmp_path}",
    )
    assert 3 < run.metrics["transcoder/l0"] <= 4
    assert "Edge: all four tokens" in (tmp_path / "report.html").read_text()


def test_several_patterns_with_the_papers_objective(tmp_path):
    overrides = (
        "task=substructure",
        "task.patterns=[T,C]",
        "graph.directed=false",
        "transcoder=paper",
        "callbacks=none",
        "analysis.only=[accuracy,fidelity]",
        "train.steps=20",
    )
    run = graphmech.run_job(*QUICK, *overrides, f"out={tmp_path}")
    assert run.metrics["accuracy/task"] == run.metrics["accuracy/exact"]
    assert run.metrics["accuracy/local"] is run.metrics["accuracy/global"] is None
    assert run.metrics["world/edges"] == 495
    torch.testing.assert_close(run.transcoder.decoder_norms(), torch.ones(2, 32))


def test_a_real_network_with_neurons_in_mixed_precision(tmp_path):
    file = tmp_path / "families.graphml"
    nx.write_graphml(nx.florentine_families_graph(), file)
    overrides = (
        f"graph.file={file}",
        "data.edge_drop=0.3",
        "transcoder=neurons",
        "train.steps=10",
        "trainer=mixed",
    )
    quick = [word for word in QUICK if not word.startswith("transcoder.")]
    graphmech.run_job(*quick, *overrides, f"out={tmp_path / 'run'}")
    file.unlink()
    run = graphmech.load_run(tmp_path / "run")
    assert run.metrics["transcoder/fvu"] < 1e-8
    assert "Medici" in run.trace("Medici Albizzi | Albizzi Ginori S Medici E Ginori").tokens


def test_the_documented_task_runs_from_outside_the_package(tmp_path):
    folder = ROOT / "docs" / "examples"
    assert (folder / "common_neighbour.py").read_text() in (
        ROOT / "docs" / "new-task.md"
    ).read_text()
    words = ("--config-dir", ".", "task=common_neighbour", *QUICK, "train.steps=250")
    done = forked_command(*words, "callbacks=none", f"out={tmp_path}", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert RunFolder(tmp_path).metrics()["merging/traces"] > 0


@posix_only
def test_a_run_stopped_in_every_stage_ends_exactly_like_an_unbroken_one(unbroken, tmp_path):
    stops = [
        (signal.SIGINT, "backbone", lambda: saved_step(tmp_path, "backbone") >= 20),
        (signal.SIGKILL, "backbone", lambda: saved_step(tmp_path, "backbone") >= 60),
        (signal.SIGTERM, "transcoder", lambda: saved_step(tmp_path, "transcoder") >= 60),
        (signal.SIGKILL, "analysis", lambda: status_of(tmp_path).get("stage") == "analysis"),
    ]
    arguments = (*QUICK, f"out={tmp_path}")
    for number, stage, reached in stops:
        process = Forked(*arguments)
        wait_until(reached, process)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
        assert status_of(tmp_path)["state"] == (
            "running" if number == signal.SIGKILL else "interrupted"
        )
        status = graphmech.load_run(tmp_path).status
        assert (status["state"], status["stage"]) == ("interrupted", stage)
        if stage == "transcoder":  # the first answer outlives the job
            report = (tmp_path / "report.html").read_text("utf-8")
            assert "Did the model learn the task?" in report and "Still to come" in report
        arguments = ("resume", tmp_path)
    command_here(*arguments)
    assert_same_results(tmp_path, unbroken)
    assert "Still to come" not in (tmp_path / "report.html").read_text("utf-8")


def test_two_processes_never_write_one_folder(tmp_path):
    process = Forked(*QUICK, "train.steps=100000", f"out={tmp_path}")
    try:
        wait_until(lambda: saved_step(tmp_path, "backbone"), process)
        with pytest.raises(GraphmechError, match="another process is writing"):
            graphmech.resume(tmp_path)
        run = graphmech.load_run(tmp_path)
        assert run.status["state"] == "running"
        assert isinstance(run.trace("4 5 S 4 E 5").attribution.sources.transcoder, Neurons)
    finally:
        process.kill()
        process.communicate()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it limits a running process's file size")
def test_a_full_disk_stops_with_a_message_and_keeps_the_last_checkpoint(unbroken, tmp_path):
    import resource

    process = launch(*QUICK, f"out={tmp_path}")
    wait_until(lambda: saved_step(tmp_path, "backbone"), process)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "cannot write" in errors.splitlines()[-1] and "Traceback" not in errors
    assert status_of(tmp_path)["state"] == "failed"
    assert saved_step(tmp_path, "backbone") >= 20
    assert not list(tmp_path.rglob("*.partial"))
    graphmech.resume(tmp_path)
    assert_same_results(tmp_path, unbroken)


def test_a_diverged_loss_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    def poison(module, batch, index):
        if module.global_step == 45:
            module.model.embed.weight.data.fill_(torch.inf)

    monkeypatch.setattr(BackboneModule, "on_train_batch_start", poison)
    with pytest.raises(GraphmechError, match=r"diverged by step \d+.*train\.optimizer\.lr"):
        graphmech.run_job(*QUICK, f"out={tmp_path}")
    assert status_of(tmp_path)["state"] == "failed"
    assert saved_step(tmp_path, "backbone") == 40
    assert graphmech.load_run(tmp_path).model.embed.weight.isfinite().all()


@pytest.mark.slow
def test_ddp_ranks_get_their_own_data_and_log_one_set_of_figures(unbroken, tmp_path):
    done = command(
        *QUICK, "trainer=ddp", "trainer.accelerator=cpu", "logger=wandb", f"out={tmp_path}"
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Measuring the rest") == 1 and done.stdout.count("Report:") == 2
    assert len(list(tmp_path.glob("wandb/offline-run-*"))) == 1
    run = graphmech.load_run(tmp_path)
    ours, alone = (
        one.history.set_index(["stage", "step", "metric"])["value"] for one in (run, unbroken)
    )
    assert ours.index.is_unique
    tokens = ours["backbone", 90, "train/tokens"] / alone["backbone", 90, "train/tokens"]
    assert 1.9 < tokens < 2.1 and tokens != 2
    found = Accuracy().take(graphmech.Subject(run.setup, run.model, None, "val", 30, final=False))
    for name in ("accuracy/examples", "accuracy/exist", "accuracy/global"):
        assert ours["backbone", 90, name] == pytest.approx(found.figures[name])
    examples = run.setup.source.examples("val", 10)
    expected = fidelity(run, run.transcoder, examples)["transcoder/fvu"]
    assert ours["transcoder", 200, "transcoder/fvu"] == pytest.approx(expected, rel=1e-4)
