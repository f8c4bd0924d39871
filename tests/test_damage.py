"""A run that has lost a file, or that someone else sent, and folders that hold other people's files."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors import safe_open
from safetensors.torch import load_file

import graphmech
from graphmech import GraphmechError, cli
from graphmech.api import inspector
from graphmech.store.sweep import SweepFolder
from graphmech.store.weights import untrained_backbone
from tests.support import (
    BACKBONE_ONLY,
    COMMAND,
    ROOT,
    assert_same_results,
    from_bundle,
    random_transcoder,
)

PROMPT = "1 5 | 4 5 | 5 7 | 2 3 S 4 E 7 PATH 4"


def test_lost_transcoders_are_named_even_without_a_status_and_are_trained_again(unbroken, tmp_path):
    for name, lost in (("a", ["status.json"]), ("b", [])):
        run = shutil.copytree(unbroken.path, tmp_path / name)
        for file in ("checkpoints/transcoder.safetensors", *lost):
            (run / file).unlink()
        with pytest.raises(GraphmechError, match=r"transcoder\.safetensors is missing"):
            graphmech.load_run(run)
    graphmech.resume(run)
    assert_same_results(run, unbroken)


@pytest.mark.parametrize("lost", [[], ["status.json"]])
def test_a_lost_backbone_is_never_replaced_by_another(moved, lost):
    for file in ("checkpoints/backbone.safetensors", *lost):
        (moved / file).unlink()
    with pytest.raises(GraphmechError, match=r"backbone\.safetensors is missing"):
        graphmech.resume(moved)


def test_a_run_that_skipped_its_transcoders_opens_without_a_status_and_says_what_it_traces(
    tmp_path, monkeypatch
):
    graphmech.run_job(*BACKBONE_ONLY, "train.steps=2", "callbacks=none", f"out={tmp_path}")
    (tmp_path / "status.json").unlink()
    said = []
    monkeypatch.setattr(inspector.logger, "warning", said.append)
    graphmech.load_run(tmp_path).trace(PROMPT)
    assert said == ["This model has no trained transcoders, so its neurons are traced"]


@pytest.mark.parametrize(
    "cut", [lambda text: text[:-3], lambda text: text[: text.rindex("\n", 0, -1) + 1]]
)
def test_a_history_that_is_cut_short_is_named(moved, cut):
    file = moved / "history.csv"
    file.write_text(cut(file.read_text()))
    for use in (lambda: graphmech.load_run(moved).history, lambda: graphmech.resume(moved)):
        with pytest.raises(GraphmechError, match=r"history\.csv is damaged"):
            use()


def test_the_control_of_a_reused_model_is_the_model_that_it_grew_from(unbroken, tmp_path):
    reused = graphmech.run_job(
        f"from_run={unbroken.path}",
        "seed=5",
        "logger=csv",
        "analysis.only=[memorization]",
        f"out={tmp_path}",
    )
    torch.testing.assert_close(
        *(untrained_backbone(one.setup).state_dict() for one in (reused, unbroken))
    )
    table = "tables/memorization_untrained.csv"
    assert (tmp_path / table).read_text() == (unbroken.path / table).read_text()


def test_a_neurons_card_is_not_that_of_the_feature_with_its_number(smoke_run):
    trace = smoke_run.trace(PROMPT, neurons=True)
    neurons = trace.top_features(30)
    assert max(one.index for one in neurons.values()) >= smoke_run.transcoder.features
    for node, neuron in neurons.items():
        assert smoke_run.card(neuron) == trace.card(node)
    with pytest.raises(GraphmechError, match="32 features"):
        smoke_run.card(graphmech.Feature(0, 1, 32))


def test_an_exported_topk_transcoder_computes_what_ours_does(moved, tmp_path):
    run = graphmech.load_run(moved)
    run.transcoder = ours = random_transcoder(run.model, activation="topk", k=9)
    out = graphmech.export_run(run, tmp_path / "export")
    inputs = torch.randn(2, 50, 32, generator=torch.Generator().manual_seed(0))
    expected = ours.decode(ours.encode(inputs))
    assert (ours.pre_activations(inputs).topk(9).values < 0).any()

    with safe_open(out / "bundle.safetensors", "pt") as file:
        config = json.loads(file.metadata()["config"])
    _, back = from_bundle(load_file(out / "bundle.safetensors"), config)
    torch.testing.assert_close(back.decode(back.encode(inputs)), expected)

    layer = load_file(out / "transcoders" / "layer_1.safetensors")
    pre = inputs[1] @ layer["W_enc"].T + layer["b_enc"]
    values, kept = pre.topk(9)  # with no ReLU after it, as in circuit-tracer
    theirs = torch.zeros_like(pre).scatter(1, kept, values) @ layer["W_dec"] + layer["b_dec"]
    torch.testing.assert_close(theirs, expected[1])


def test_only_a_commands_own_output_is_replaced(moved, tmp_path):
    before = {file: file.read_bytes() for file in moved.rglob("*") if file.is_file()}
    with pytest.raises(GraphmechError, match=r"vocab\.json is not an earlier output"):
        graphmech.export_run(moved, moved)
    with pytest.raises(GraphmechError, match=r"graph\.json is not an earlier output"):
        cli.run(["trace", str(moved), PROMPT, "--out", str(moved / "traces" / "1")])
    assert before == {file: file.read_bytes() for file in moved.rglob("*") if file.is_file()}

    out = tmp_path / "out"
    graphmech.export_run(graphmech.load_demo(), out)
    (out / "notes.txt").write_text("mine")
    graphmech.export_run(moved, out)
    assert len(list(out.glob("transcoders/layer_*"))) == 2 and (out / "notes.txt").exists()
    (out / "vocab.json").write_text("{}")
    with pytest.raises(GraphmechError, match=r"vocab\.json is not"):
        graphmech.export_run(moved, out)


def with_task(run, target):
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["task"]["_target_"] = target
    (run / "config.yaml").write_text(yaml.safe_dump(config))


OPEN = [sys.executable, "-c", "import graphmech, sys; graphmech.resume(sys.argv[1])"]


@pytest.mark.parametrize(
    ("start", "cwd", "path", "module", "target"),
    [
        ([*COMMAND, "resume"], "moved", ".", "yaml.py", "yaml.Task"),
        (
            [Path(sys.executable).with_name("graphmech"), "resume"],
            "moved",
            ".",
            "sent.py",
            "sent.Task",
        ),
        (OPEN, "moved", ".", "sent.py", "sent.Task"),
        (OPEN, ".", "moved", "sent.py", "moved.sent.Task"),
        (OPEN, ".", "moved", "__init__.py", "moved.sent.Task"),
    ],
)
def test_code_that_came_with_a_run_is_never_run(moved, tmp_path, start, cwd, path, module, target):
    (moved / module).write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')")
    (moved / "status.json").unlink()
    with_task(moved, target)
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [*start, path], cwd=tmp_path / cwd, env=env, capture_output=True, text=True
    )
    assert "never run" in done.stderr and not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("target", ["os.system", "pathlib.Path", "unittest.__main__.Task"])
def test_a_target_must_be_a_task(moved, target):
    with_task(moved, target)
    with pytest.raises(GraphmechError, match=r"no subclass of Task|is a program"):
        graphmech.load_run(moved)


@pytest.mark.parametrize(
    ("name", "old", "new", "words"),
    [
        ("program.json", '"role": "answer"', '"role": "anwser"', "edited after it was tested"),
        ("program.json", '"negated": false', '"negatd": false', r"negat"),
        ("program.json", '"confirmed": true, ', "", "confirmed: Field required"),
        ("metrics.json", '"accuracy/examples"', '"accuracy/exmples"', "lacks accuracy/examples"),
        ("metrics.json", '"program/confirmed": 1', '"program/confirmed": "1"', "no number for"),
    ],
)
def test_valid_json_that_is_wrong_is_named(name, old, new, words, learned_run, tmp_path):
    file = shutil.copytree(learned_run.path, tmp_path / "run") / name
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(GraphmechError, match=f"{name}.*({words})"):
        graphmech.load_run(tmp_path / "run").program()


def test_an_empty_file_of_optuna_results_names_no_best_job(tmp_path):
    (tmp_path / "optimization_results.yaml").touch()
    assert SweepFolder(tmp_path).describe_best_job() is None
