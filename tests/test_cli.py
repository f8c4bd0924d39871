import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import graphmech
from graphmech import cli
from tests.forked import forked_command
from tests.support import ROOT, command, setup_of


def test_help_loads_no_heavy_library():
    done = command("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and "graphmech trace RUN PROMPT" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported and not imported & {"torch", "lightning", "wandb", "matplotlib"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["graph.densty=0.5"], "did you mean graph.density"),
        (["graph.density=2"], "graph.density=2 is not allowed"),
        (["-m", "sed=1,2"], "did you mean seed"),
        (["smaple"], "no command 'smaple'"),
        (["sample", "split=dev"], "no split 'dev'"),
        (["trace", "nowhere"], "required"),
        (["resume", "nowhere"], "not a folder"),
    ],
)
def test_bad_input_is_one_line_and_a_failure(arguments, words, tmp_path):
    done = forked_command(*arguments, cwd=tmp_path)
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1 and words in done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_sample_prints_json_lines_and_the_audit(capsys):
    cli.run(["sample", "task=attributed", "n=7", "split=val"])
    printed = capsys.readouterr()
    examples = [json.loads(line) for line in printed.out.splitlines()]
    setup = setup_of("task=attributed")
    drawn = setup.source.examples("val", 7)
    assert [one["prompt"] for one in examples] == [setup.task.vocab.decode(e.prompt) for e in drawn]
    first_edge = examples[0]["prompt"].split(" | ")[0].removeprefix("<START>")
    assert first_edge.replace(" ", "") == "".join(examples[0]["edges"][0])
    assert "world solver" in printed.err


def test_trace_report_and_export(smoke_run, tmp_path, capsys):
    run = shutil.copytree(
        smoke_run.path, tmp_path / "run", ignore=shutil.ignore_patterns("wandb", "*.png", "*.html")
    )
    prompt = "1 5|4 5|5 7 s 4 e 7 path 4"
    cli.run(
        [
            "trace",
            str(run),
            prompt,
            "--out",
            str(tmp_path / "t"),
            "--target",
            "5",
            "--node-threshold",
            "0.7",
        ]
    )
    assert str(smoke_run.answer(prompt)) in capsys.readouterr().out
    assert {file.name for file in (tmp_path / "t").iterdir()} >= {
        "graph.json",
        "graph-metadata.json",
        "trace.png",
        "trace.html",
    }
    assert (
        json.loads((tmp_path / "t" / "graph.json").read_text())["metadata"]["node_threshold"] == 0.7
    )
    cli.run(["report", str(run)])
    assert (run / "report.html").read_text() == (smoke_run.path / "report.html").read_text()
    cli.run(["export", str(run), "--out", str(tmp_path / "e")])
    assert (tmp_path / "e" / "bundle.safetensors").exists()


def test_every_public_name_exists():
    assert all(getattr(graphmech, name) is not None for name in graphmech.__all__)


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    script = (
        "import graphmech; from graphmech.launch.config_folders import conf_dir; "
        "print(conf_dir(), len(graphmech.sample('format=no_edges', n=2).examples))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path / "site", capture_output=True, text=True
    )
    assert done.stdout.split() == [str(tmp_path / "site" / "graphmech" / "conf"), "2"], done.stderr
    package = tmp_path / "site" / "graphmech"
    assert (package / "explorer" / "assets" / "trace.js").exists()
    assert (package / "__init__.pyi").exists()
    shipped = [file for file in (package / "demo_run").rglob("*") if file.is_file()]
    assert package / "demo_run" / "checkpoints" / "backbone.safetensors" in shipped
    assert sum(file.stat().st_size for file in shipped) < 5_000_000


def test_timeline_prints_its_report_with_the_home_folder_expanded(monkeypatch, capsys):
    monkeypatch.setattr(graphmech, "timeline", lambda *_, **__: None)
    cli.run(["timeline", "run", "out=~/steps"])
    assert str((Path.home() / "steps" / "report.html").resolve()) in capsys.readouterr().out
