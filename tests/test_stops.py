"""Jobs that are refused before they train, or that are stopped from outside."""

import os
import signal

import psutil
import pytest
import torch
from lightning import Callback

import graphmech
from graphmech import GraphmechError
from graphmech.training.trainer import default_threads, device_overrides
from tests.forked import forked_command
from tests.support import (
    BACKBONE_ONLY,
    QUICK,
    ROOT,
    assert_same_results,
    launch,
    posix_only,
    saved_step,
    setup_of,
    status_of,
    wait_until,
    with_ctrl_c,
)

LONG_PROMPTS = ("graph.nodes=40", "data.max_nodes=40", "data.fanout=40", "data.edge_drop=0.68")
ENDLESS = (*BACKBONE_ONLY, "train.steps=100000", "callbacks=none")


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["trainer.precision=64-true"], "float32"),
        (["trainer.precision=bf16-true"], "float32"),
        (["trainer.accelerator=mps"], "use cpu or cuda"),
        (["trainer.max_time=soon"], "DD:HH:MM:SS"),
        (["logger=wandb", f"logger.tags=[{'x' * 65}]"], "tag of 65 characters"),
        (["transcoder.features=10000000000"], "lower transcoder.features"),
        (["transcoder.buffer_tokens=1000000000000"], "lower transcoder.buffer_tokens"),
        (["train.rows=1000000000"], "lower train.rows"),
        (["analysis.examples=1000000000"], "limit of 500,000"),
        (["model.layers=65"], "64"),
        (LONG_PROMPTS, "at most 1,024 are traced"),
        (["launcher=slurm"], "add -m"),
    ],
)
def test_what_would_fail_late_is_refused_first(overrides, words, tmp_path):
    with pytest.raises(GraphmechError, match=words):
        graphmech.run_job(*QUICK, *overrides, f"out={tmp_path / 'run'}")
    assert not list(tmp_path.rglob("*.*"))


@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_an_out_that_cannot_be_written_is_one_line(flags, tmp_path):
    (tmp_path / "file").touch()
    done = forked_command(*flags, *QUICK, f"out={tmp_path / 'file' / 'run'}")
    assert done.stderr.startswith("graphmech: cannot write in") and done.stderr.count("\n") == 1


def test_mixed_precision_clips_gradients_in_both_stages(tmp_path):
    steps = ("train.steps=3", "transcoder.steps=3", "callbacks=none", "analysis.only=[fidelity]")
    run = graphmech.run_job(
        *QUICK, *steps, "trainer=mixed", "trainer.gradient_clip_val=1", f"out={tmp_path}"
    )
    assert run.metrics["transcoder/fvu"] > 0


@pytest.mark.slow
def test_a_job_that_runs_out_of_time_is_not_done_and_resumes_exactly(
    unbroken, tmp_path, monkeypatch
):
    checks = iter(range(10**6))
    monkeypatch.setattr(
        "graphmech.training.checkpoints.Timer.time_remaining",
        lambda self: next(checks) not in (22, 44, 150),
    )
    with pytest.raises(GraphmechError, match="ran out at backbone step 23 of 90"):
        graphmech.run_job(*QUICK, "trainer.max_time=00:01:00:00", f"out={tmp_path}")
    assert (status_of(tmp_path)["state"], saved_step(tmp_path, "backbone")) == ("interrupted", 23)
    for words in ("backbone step 45", "transcoder step 61"):  # 45 is also validated
        with pytest.raises(GraphmechError, match=words):
            graphmech.resume(tmp_path)
    graphmech.resume(tmp_path)
    assert_same_results(tmp_path, unbroken)


@posix_only
@pytest.mark.slow
def test_ctrl_c_stops_data_workers_cleanly(tmp_path):
    process = launch(
        *ENDLESS, "data.workers=2", f"out={tmp_path}", preexec_fn=with_ctrl_c, process_group=0
    )
    wait_until(lambda: saved_step(tmp_path, "backbone"), process)
    workers = psutil.Process(process.pid).children()
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert "Traceback" not in process.communicate(timeout=120)[1]
    assert process.returncode == 128 + signal.SIGINT and len(workers) >= 2
    assert not psutil.wait_procs(workers, timeout=30)[1]


class NoteTheRank(Callback):
    """Writes down what each rank holds."""

    def on_train_batch_end(self, trainer, module, *args):
        if trainer.global_step == 15:
            note = f"{torch.get_num_threads()} {int(module.tokens_seen)}"
            with open(f"{trainer.default_root_dir}/rank{trainer.global_rank}", "w") as file:  # noqa: PTH123
                file.write(note)


@pytest.mark.slow
@posix_only
def test_ddp_keeps_its_threads_and_ends_on_sigterm_or_when_a_rank_dies(tmp_path):
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    note = "+callbacks.backbone.note={_target_:tests.test_stops.NoteTheRank}"
    ddp = ("trainer=ddp", "threads=2", note, f"out={tmp_path}")
    process = launch(*ENDLESS, *ddp, cwd=ROOT, env=env | {"OMP_WAIT_POLICY": "PASSIVE"})
    wait_until(lambda: saved_step(tmp_path, "backbone"), process)
    ranks = psutil.Process(process.pid).children()
    process.terminate()
    assert "Traceback" not in process.communicate(timeout=120)[1]
    assert (
        process.returncode == 128 + signal.SIGTERM and not psutil.wait_procs(ranks, timeout=30)[1]
    )
    first, second = ((tmp_path / f"rank{rank}").read_text() for rank in (0, 1))
    assert first == second and first.startswith("2 ")

    process = launch("resume", tmp_path, cwd=ROOT)

    def others():
        return [one for one in psutil.Process(process.pid).children() if "rank" in one.cmdline()]

    wait_until(others, process)
    others()[0].kill()
    assert "DDP rank 1 was killed by signal 9" in process.communicate(timeout=120)[1]


def test_a_job_takes_no_more_threads_than_slurm_granted(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    assert default_threads(1) == 8
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    assert (default_threads(1), default_threads(2)) == (2, 1)


def test_a_job_that_began_on_a_gpu_resumes_where_there_is_none():
    settings = setup_of("trainer.devices=[3]").settings
    assert device_overrides(settings, None, resumed=True) == {"devices": 1}
    assert device_overrides(settings, None, resumed=False) == {}
    assert device_overrides(settings, "cpu", resumed=True) == {"accelerator": "cpu", "devices": 1}
