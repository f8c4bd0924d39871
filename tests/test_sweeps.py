import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import pandas
import psutil
import pytest
import yaml

import graphmech
from graphmech import GraphmechError
from graphmech.launch.composing import Request
from graphmech.launch.planning import (
    jobs_at_once,
    keys_used_in_search_space,
    plan_sweep,
    usable_core_count,
)
from graphmech.launch.sweep import _run_in_child_processes, free_slot, gpu_for_slot
from graphmech.measurements.significance import interval
from tests.forked import Forked, forked_command
from tests.support import (
    BACKBONE_ONLY,
    QUICK,
    assert_same_results,
    command,
    command_here,
    launch,
    posix_only,
    saved_step,
    status_of,
    wait_until,
)


def test_a_sweep_survives_a_failed_job_and_a_kill(unbroken, tmp_path):
    process = Forked("model.heads=5,2", "seed=1,0", *QUICK, f"out={tmp_path}", "-m")
    wait_until((tmp_path / "2" / "checkpoints" / "backbone.ckpt").exists, process)
    process.send_signal(signal.SIGTERM)
    process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not (tmp_path / "3").exists()

    with pytest.raises(GraphmechError, match=r"2 of 4 jobs did not finish \(0, 1\)"):
        command_here("resume", tmp_path)
    assert "model.heads=5" in status_of(tmp_path / "0")["error"]
    assert_same_results(tmp_path / "3", unbroken)
    results = pandas.read_csv(tmp_path / "results.csv")
    assert results[["model.heads", "seed", "state"]].to_numpy().tolist() == [
        [5, 1, "failed"],
        [5, 0, "failed"],
        [2, 1, "done"],
        [2, 0, "done"],
    ]
    assert results["transcoder/fvu"][3] == pytest.approx(unbroken.metrics["transcoder/fvu"])
    page = (tmp_path / "report.html").read_text()
    assert "does not split into" in page and "2 models that have not learned" in page
    assert (tmp_path / "figures" / "accuracy_task.png").exists()

    again = forked_command("-m", "seed=1,2", *QUICK, f"out={tmp_path}")
    assert again.returncode == 1 and "nothing is overwritten" in again.stderr


@pytest.mark.slow
def test_joblib_shares_out_threads_and_gives_each_job_its_wandb_run(tmp_path):
    sweep = tmp_path / "grid"
    overrides = (
        "launcher=joblib",
        "hydra.launcher.n_jobs=2",
        "logger=wandb",
        "data.workers=1",  # with the next, what a sweep on GPUs uses
        "trainer=mixed",
        "analysis.only=[accuracy,fidelity]",
        "train.steps=10",
        "transcoder.steps=10",
    )
    done = command("-m", "graph.density=0.6,2,0.7", *QUICK, *overrides, f"out={sweep}")
    assert done.returncode == 1 and "1 of 3 jobs did not finish (1)" in done.stderr
    assert "Traceback" not in done.stderr
    configs = [yaml.safe_load((sweep / job / "config.yaml").read_text()) for job in "02"]
    assert [(config["threads"], config["logger"]["group"]) for config in configs] == [
        (max(1, usable_core_count() // 2), "grid")
    ] * 2
    assert len({file.name for file in sweep.glob("*/wandb/offline-run-*/*.wandb")}) == 2

    expected = (sweep / "2" / "metrics.json").read_text()
    shutil.rmtree(sweep / "2")
    with pytest.raises(GraphmechError, match=r"1 of 3 jobs did not finish \(1\)"):
        command_here("resume", sweep)
    assert (sweep / "2" / "metrics.json").read_text() == expected


@pytest.mark.slow
def test_a_job_that_is_killed_again_and_again_takes_no_other_with_it(unbroken, tmp_path):
    jobs = ("train.steps=100000,90", "launcher=joblib", "hydra.launcher.n_jobs=2")
    process = launch("-m", *BACKBONE_ONLY, *jobs, f"out={tmp_path}")
    killed = set()

    def writers():
        found = set()
        for child in set(psutil.Process(process.pid).children()) - killed:
            with suppress(psutil.Error):
                if str(tmp_path / "0" / ".lock") in [file.path for file in child.open_files()]:
                    found.add(child)
        return found

    for _ in range(2):
        wait_until(writers, process)
        for child in writers():
            child.kill()
            killed.add(child)
    errors = process.communicate()[1]
    assert "1 of 2 jobs did not finish (0); job 0: its process was killed by signal 9" in errors
    assert status_of(tmp_path / "1")["state"] == "done" and "Traceback" not in errors
    weights = "checkpoints/backbone.safetensors"
    assert (tmp_path / "1" / weights).read_bytes() == (unbroken.path / weights).read_bytes()


@posix_only
@pytest.mark.parametrize(
    ("ending", "state"),
    [
        ("sys.exit(143)", "interrupted"),  # as a worker does once it handles SIGTERM
        ("signal.raise_signal(signal.SIGTERM)", "interrupted"),
        ("signal.raise_signal(signal.SIGKILL)", "failed"),
        ("sys.exit(1)", "failed"),
    ],
)
def test_a_terminated_child_is_interrupted_and_not_failed(ending, state, tmp_path, monkeypatch):
    def start_child(*_):
        return subprocess.Popen([sys.executable, "-c", f"import signal, sys; {ending}"])

    monkeypatch.setattr("graphmech.launch.sweep.start_child", start_child)
    sweep = plan_sweep(Request(["seed=0", f"out={tmp_path}"], multirun=True))
    _run_in_child_processes(sweep, sweep.plan(), device=None)
    [row] = sweep.jobs().results()
    assert row["state"] == state
    assert ("memory" in row["error"]) == ("SIGKILL" in ending)


def test_a_job_that_died_before_its_config_keeps_the_cause(tmp_path):
    sweep = plan_sweep(Request(["seed=0,1", f"out={tmp_path}"], multirun=True))
    sweep.folder_of(sweep.plan()[0]).set_status(state="failed", error="killed")
    found = [(row["state"], row["error"]) for row in sweep.jobs().results()]
    assert found == [("failed", "killed"), ("not started", None)]


@pytest.mark.slow
@posix_only
def test_a_requeued_submitit_job_resumes(unbroken, tmp_path):
    process = launch("-m", *QUICK, "launcher=submitit_local", f"out={tmp_path}")
    wait_until((tmp_path / "0" / "checkpoints" / "backbone.ckpt").exists, process)
    # The local executor names a job after its controller, whose child gets Slurm's timeout signal.
    [submitted] = tmp_path.glob(".submitit/*/*_submitted.pkl")
    [job] = psutil.Process(int(submitted.name.split("_")[0])).children()
    job.send_signal(signal.SIGTERM)  # as Slurm sends on preemption, and submitit lets pass
    wait_until(lambda: saved_step(tmp_path / "0", "backbone") >= 60, process)
    job.send_signal(signal.SIGUSR2)
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    log = "".join(file.read_text() for file in tmp_path.glob(".submitit/*/*_0_log.out"))
    assert log.count("Job 0:") == 2
    assert_same_results(tmp_path / "0", unbroken)


def test_jobs_that_run_together_get_different_gpus(tmp_path):
    config = {"trainer": {"accelerator": "auto", "devices": 1}}
    with free_slot(tmp_path) as first:
        with free_slot(tmp_path) as second:
            assert [gpu_for_slot(config, slot, 2) for slot in (first, second)] == [
                "cuda:0",
                "cuda:1",
            ]
        with free_slot(tmp_path) as third:
            assert third == second
    assert gpu_for_slot(config, 1, 0) is None
    assert [jobs_at_once(n, 6, 4) for n in (-1, -2, 2, 9)] == [4, 3, 2, 6]


def test_the_interval_is_students():
    assert interval([1, 2, 3]) == pytest.approx(
        (2 - 4.3027 / 3**0.5, 2 + 4.3027 / 3**0.5), abs=1e-4
    )


def test_a_sweeps_job_draws_its_pictures_on_demand(tmp_path, unrendered):
    only = "analysis.only=[accuracy,examples]"
    quick = [word for word in QUICK if not word.startswith("transcoder.")]
    command_here(
        "-m", *quick, only, "analysis.pictures=null", "transcoder=neurons", f"out={tmp_path}"
    )
    job = tmp_path / "0"
    assert not list(job.rglob("*.png")) and (job / "traces" / "1" / "trace.html").exists()
    assert "<img" not in (job / "report.html").read_text()
    page = graphmech.write_report(job).read_text()
    assert "<img" in page and "Not drawn" not in page
    assert (job / "traces" / "1" / "trace.png").exists()


def test_more_values_add_jobs_and_leave_the_others_alone(tmp_path):
    tiny = (*BACKBONE_ONLY, "train.steps=3", "callbacks=none", "analysis.examples=5")
    command_here("-m", *tiny, "data.edge_drop=0.5,0.6", f"out={tmp_path}")
    before = {file: file.stat().st_mtime_ns for file in tmp_path.glob("[01]/*.*")}
    command_here("resume", tmp_path, "seed=0,1")
    command_here("resume", tmp_path, "seed=1")
    results = pandas.read_csv(tmp_path / "results.csv")
    assert results[["data.edge_drop", "seed"]].to_numpy().tolist() == [
        [0.5, 0],
        [0.6, 0],
        [0.5, 1],
        [0.6, 1],
    ]
    assert {file: file.stat().st_mtime_ns for file in before} == before
    added = graphmech.load_run(tmp_path / "3").settings
    assert (added.seed, added.data.edge_drop, added.train.steps) == (1, 0.6, 3)
    page = (tmp_path / "report.html").read_text()
    assert "while a solver that sees no edges goes from" in page[: page.index("<nav")]
    with pytest.raises(GraphmechError, match="nope"):
        command_here("resume", tmp_path, "nope=1,2")


@pytest.mark.parametrize(
    ("objective", "said"),
    [
        ("val/loss", "Best settings on validation data: model.heads=2"),
        ("nope", "No job gave a value"),
    ],
)
def test_optuna_outlives_a_failed_trial_and_shows_the_best(objective, said, tmp_path):
    optuna = (
        "hydra/sweeper=optuna",
        "hydra/sweeper/sampler=grid",
        "hydra.sweeper.n_trials=2",
        "hydra.sweeper.n_jobs=1",
    )
    words = (*BACKBONE_ONLY, "train.steps=3", f"objective={objective}", "model.heads=choice(5,2)")
    with pytest.raises(GraphmechError, match="1 of 2 jobs did not finish"):
        command_here("-m", *optuna, *words, f"out={tmp_path}")
    assert sorted(pandas.read_csv(tmp_path / "results.csv")["state"]) == ["done", "failed"]
    assert said in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("swept", "is_used"),
    [
        ("model.mlp_ratio=choice(0,4)", True),
        ("model.mlp_ratio=range(0,5)", True),
        ("model.mlp_ratio=interval(0,4)", True),
        ("model.mlp_ratio=0", False),
    ],
)
def test_which_keys_an_adaptive_sweep_may_use(swept, is_used, tmp_path):
    words = ["hydra/sweeper=optuna", swept, "model.gated=true", f"out={tmp_path}"]
    assert ("model.gated" in keys_used_in_search_space(Request(words, multirun=True))) == is_used


def test_optuna_excuses_a_key_that_another_trial_uses(tmp_path):
    optuna = (
        "hydra/sweeper=optuna",
        "hydra/sweeper/sampler=grid",
        "hydra.sweeper.n_trials=2",
        "hydra.sweeper.n_jobs=1",
    )
    words = ("logger=csv", "callbacks=none", "analysis.only=[accuracy]", "analysis.examples=8")
    swept = ("train.steps=2", "model.mlp_ratio=choice(0,1)", "model.gated=true")
    command_here("-m", *optuna, "experiment=smoke", *words, *swept, f"out={tmp_path}")
    assert list(pandas.read_csv(tmp_path / "results.csv")["state"]) == ["done", "done"]
