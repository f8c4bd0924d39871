"""What Windows, narrow consoles, GPUs and odd folder names ask of us, as far as it can be tried here."""

import logging
import os
import subprocess
import sys
from pathlib import Path

import pandas
import pytest
import torch
import yaml

import graphmech
from graphmech import GraphmechError
from graphmech.launch import children as ranks
from graphmech.launch import pipeline
from graphmech.launch.composing import Request
from graphmech.launch.planning import plan_sweep
from graphmech.measurements.accuracy import Accuracy
from graphmech.report import pages
from graphmech.store.files import write_atomically
from graphmech.training.batches import BatchMaker
from tests.support import BACKBONE_ONLY, batch_loss, setup_of, tiny_model

POSIX_ONLY = {
    "os": "sysconf sched_getaffinity killpg setsid getpgid wait4 O_DIRECTORY mkfifo",
    # Lightning names SIGKILL and SIGUSR1 wherever the platform is not Windows, so those stay.
    "signal": "SIGUSR2 SIGHUP SIGALRM SIGPIPE",
}
WITHOUT_THEM = f"""
import os, signal, sys, graphmech.launch.pipeline, graphmech.cli
AGAINST = "--against", "4 5 | 4 2 | 2 7 S 4 E 7 PATH 4", "--out", "why"
for module, names in {POSIX_ONLY}.items():
    for name in names.split():
        vars(sys.modules[module]).pop(name, None)
for words in (sys.argv[2:], ["trace", sys.argv[1], "4 5 | 4 2 | 5 7 S 4 E 7 PATH 4", *AGAINST]):
    sys.argv[1:] = words
    graphmech.cli.main()
"""


def test_a_sweep_and_a_trace_need_no_posix_call_and_no_wide_console(learned_run, tmp_path):
    job = (
        "-m",
        *(word for word in BACKBONE_ONLY if not word.startswith("transcoder.")),
        "train.steps=5",
        "analysis.only=[merging]",
        "transcoder=neurons",
        "out=größe",
    )
    done = subprocess.run(
        [sys.executable, "-X", "warn_default_encoding", "-c", WITHOUT_THEM, learned_run.path, *job],
        cwd=tmp_path, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252:strict"},
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    assert b"S_E, untrained" in done.stdout and b"editing 5->7 to 2->7" in done.stdout
    unnamed = [one for one in done.stderr.splitlines() if b"EncodingWarning" in one]
    assert not [one for one in unnamed if b"graphmech" in one.partition(b":")[0]]
    stored = yaml.safe_load((tmp_path / "größe" / "multirun.yaml").read_text("utf-8"))
    assert stored["hydra"]["mode"] == "MULTIRUN" and stored["train"]["steps"] == 5


def test_a_file_that_a_reader_holds_open_is_replaced_once_it_is_free(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(13, "in use")] * 2, Path.replace

    def as_on_windows(draft, path):
        if refusals:
            raise refusals.pop()
        replace(draft, path)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    write_atomically(tmp_path / "status.json", "new")
    assert (tmp_path / "status.json").read_text() == "new"


def test_ranks_leave_their_group_before_any_is_killed(monkeypatch, tmp_path):
    alive, children = [], []

    def start_child(*arguments, **options):
        children.append(
            subprocess.Popen(
                [sys.executable, "-uc", "print('ready'); input()"], stdin=subprocess.PIPE, **options
            )
        )
        return children[-1]

    monkeypatch.setattr(ranks, "start_child", start_child)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(
        torch.distributed, "destroy_process_group", lambda: alive.append(children[0].poll())
    )
    with pytest.raises(KeyError), ranks.start_other_ranks(tmp_path, "backbone", 2, ""):
        raise KeyError
    assert alive == [None] and children[0].returncode


def test_a_gpu_gets_few_batch_shapes_and_the_same_loss():
    setup = setup_of()
    maker, model = BatchMaker(setup.source, setup.settings.train), tiny_model(setup.task)
    batches = [maker.backbone_batch(step, 0, step / 200) for step in range(200)]
    shapes = [
        len({one.tokens.shape for one in some})
        for some in (batches, [b.in_few_shapes() for b in batches])
    ]
    assert shapes[1] <= 16 < shapes[0] / 4
    for batch in batches[::80]:
        padded = batch.in_few_shapes()
        assert batch_loss(model, padded).item() == pytest.approx(
            batch_loss(model, batch).item(), rel=1e-5
        )


def test_emulated_bfloat16_gets_a_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("graphmech"), "propagate", True)
    monkeypatch.setattr(pipeline.trainers, "has_bfloat16", lambda: False)
    graphmech.run_job(
        *BACKBONE_ONLY, "train.steps=1", "trainer.precision=bf16-mixed", f"out={tmp_path}"
    )
    assert "only emulates" in caplog.text


@pytest.mark.parametrize(
    "text", ["1.10", "2024_01", "true", "x/größe", "a b,c=d", "it's", "1e3", r"C:\runs\[1]"]
)
def test_a_path_keeps_the_text_that_was_typed(text):
    for key in ("out", "from_run", "init_from", "graph.file", "data.test_file"):
        typed = text if key == "out" else text.replace(",", "")
        composed = Request([f"{key}={typed}"]).composed
        found = composed.hydra.run.dir if key == "out" else composed
        for part in () if key == "out" else key.split("."):
            found = found[part]
        assert found == typed


def test_a_home_folder_is_expanded_and_swept_paths_stay_text(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert Request(["out='~/x'"]).composed.hydra.run.dir == str(tmp_path / "x")
    sweep = plan_sweep(Request(["graph.file=1.10,größe.csv", "out=~/0.50"], multirun=True))
    assert sweep.path == tmp_path / "0.50"
    assert [job.choices["graph.file"] for job in sweep.plan()] == ["1.10", "größe.csv"]
    assert [Path(job.config["graph"]["file"]).name for job in sweep.plan()] == ["1.10", "größe.csv"]


class Killed(BaseException):
    pass


def kill(*arguments, **options):
    raise Killed


def test_a_command_that_was_cut_short_is_finished_by_the_same_command(
    unbroken, tmp_path, monkeypatch
):
    with monkeypatch.context() as cut:
        cut.setattr(pages, "render", kill)
        cut.setattr("graphmech.explorer.examples.write_report_with_examples", kill)
        for command in (
            lambda: graphmech.write_demo(tmp_path / "demo"),
            lambda: graphmech.compare(unbroken, out=tmp_path / "both"),
        ):
            with pytest.raises(Killed):
                command()
    for name, command in (("demo", "demo"), ("both", "report")):
        with pytest.raises(GraphmechError, match=f"left unfinished by `graphmech {command}`"):
            graphmech.resume(tmp_path / name)
    monkeypatch.setattr(
        "graphmech.explorer.examples.write_report_with_examples", lambda *_, **__: None
    )
    assert graphmech.write_demo(tmp_path / "demo").status["state"] == "done"
    assert graphmech.compare(unbroken, out=tmp_path / "both").exists()
    with pytest.raises(GraphmechError, match="nothing is overwritten"):
        graphmech.write_demo(tmp_path / "demo")


def test_a_timeline_keeps_the_snapshots_that_it_has_measured(tmp_path, monkeypatch):
    run = graphmech.run_job(
        *BACKBONE_ONLY,
        "train.steps=4",
        "train.keep_every=2",
        "callbacks=none",
        f"out={tmp_path / 'run'}",
    )
    calls, measure = [], Accuracy.measure
    monkeypatch.setattr(
        Accuracy,
        "measure",
        lambda *given: calls.append(1) or (kill() if len(calls) == 3 else measure(*given)),
    )
    with pytest.raises(Killed):
        graphmech.timeline(run, "analysis.only=[accuracy]", out=tmp_path / "when")
    with pytest.raises(GraphmechError, match="another timeline"):
        graphmech.timeline(run, "analysis.only=[reliance]", out=tmp_path / "when")
    graphmech.timeline(run, "analysis.only=[accuracy]", out=tmp_path / "when")
    assert len(calls) == 4 and pandas.read_csv(tmp_path / "when" / "timeline.csv")[
        "step"
    ].tolist() == [0, 2, 4]
    assert (
        graphmech.write_report(tmp_path / "when", format="svg").with_name("timeline.png").exists()
    )
