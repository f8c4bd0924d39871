"""Choosing measurements, and adding one's own."""

import json

import pandas
import pytest
import torch

import graphmech
from graphmech import GraphmechError, Measurement, Panel, Picture, Result, Series, Subject
from graphmech.config.settings import validate
from graphmech.launch.composing import compose
from graphmech.measurements.catalog import DEFAULT_MEASUREMENTS, chosen_measurements
from graphmech.measurements.stored import Note, Replayed, StoredFindings, write_results
from graphmech.store.folder import RunFolder
from tests.forked import forked_command
from tests.support import QUICK, ROOT, setup_of, tiny_model

EXAMPLES = ROOT / "docs" / "examples"


def test_the_page_shows_the_example_files():
    page = (ROOT / "docs" / "new-measurement.md").read_text()
    assert (EXAMPLES / "confidence.py").read_text() in page
    assert (EXAMPLES / "measurements" / "confidence.yaml").read_text() in page


@pytest.mark.slow
def test_the_documented_measurement_reaches_curves_metrics_report_and_sweep(tmp_path):
    done = forked_command(
        "--config-dir", ".", "+measurements=confidence", "experiment=smoke", "logger=csv", "-m",
        "analysis.only=[accuracy,confidence]", "seed=0,1", "train.keep_every=250",
        f"out={tmp_path}", cwd=EXAMPLES,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    run = graphmech.load_run(tmp_path / "1")  # its file cannot be imported from here
    weakest = run.metrics["confidence/weakest"]
    assert run.metrics["confidence/chance"] < weakest < 1
    assert run.metrics["confidence/answers"] == round(100 * run.metrics["accuracy/task"])
    assert len(run.history.query("stage == 'backbone' and metric == 'confidence/weakest'")) >= 3
    assert pandas.read_csv(tmp_path / "results.csv")["confidence/weakest"][1] == pytest.approx(
        weakest
    )
    shown = forked_command(
        "timeline", run.path, "analysis.only=[confidence]", f"out={tmp_path / 'when'}", cwd=EXAMPLES
    )
    assert shown.returncode == 0, shown.stderr
    for folder in (run.path, tmp_path, tmp_path / "when"):
        page = graphmech.write_report(folder) if folder == run.path else folder / "report.html"
        text = page.read_text()
        assert "Is the model sure of its right answers?" in text and "t has doubts." in text
        assert "Weakest token" in text and f"{weakest:.3f}" in text
        assert (folder / "figures" / "confidence.png").exists()


def test_only_the_named_measurements_run_and_a_stage_that_none_needs_is_skipped(unbroken, tmp_path):
    run = graphmech.run_job(*QUICK, "analysis.only=[accuracy,mechanism]", f"out={tmp_path}")
    assert {name.split("/")[0] for name in run.metrics} == {
        "accuracy",
        "failures",
        "look_ahead",
        "thoughts",
        "world",
        "mechanism",
    }
    assert run.metrics.items() <= unbroken.metrics.items()
    assert {name.split("/")[0] for name in run.history["metric"]} == {
        "train",
        "val",
        "accuracy",
        "failures",
        "look_ahead",
        "world",
        "mechanism",
    }
    assert [file.name for file in (tmp_path / "checkpoints").iterdir()] == ["backbone.safetensors"]
    assert (run.status["state"], run.status["skipped"]) == ("done", ("transcoder",))
    assert "Token merging" not in (tmp_path / "report.html").read_text()
    assert run.trace("4 5 S 4 E 5").scores.replacement > 0


@pytest.mark.parametrize("name", DEFAULT_MEASUREMENTS)
def test_no_measurement_depends_on_another(name, unbroken):
    settings = unbroken.settings
    subject = Subject(
        unbroken.setup, unbroken.model, unbroken.transcoder, "test", settings.analysis.examples
    )
    figures = chosen_measurements(settings)[name].take(subject).figures
    figures = {key: value for key, value in figures.items() if "untrained" not in key}
    assert figures == pytest.approx({key: unbroken.metrics[key] for key in figures})
    assert set(figures) == {
        key for key in StoredFindings(unbroken.folder).notes[name].figures if "untrained" not in key
    }


def test_the_shipped_list_is_the_default_of_older_configs():
    shipped = chosen_measurements(validate(compose([])))
    assert list(map(type, shipped.values())) == list(map(type, DEFAULT_MEASUREMENTS.values()))


def test_fresh_graphs_have_no_world_to_recall(tmp_path):
    run = graphmech.run_job(*QUICK, "graph=fresh", "transcoder.steps=20", f"out={tmp_path}")
    for name in ("accuracy/exist", "accuracy/global", "memorization/precision", "world/nodes"):
        assert run.metrics[name] is None
    assert run.world is None and run.metrics["accuracy/local"] is not None
    assert (
        "no world"
        in json.loads((tmp_path / "measurements.json").read_text())["memorization"]["reason"]
    )
    assert "so there is no world" in (tmp_path / "report.html").read_text()
    graphs = [example.graph for example in run.setup.source.examples("test", 50)]
    assert {len(graph.edges) for graph in graphs} == {27}
    assert len({edge for graph in graphs for edge in graph.edges}) == 90


class Gives(Measurement):
    figures = ("mine/value",)

    def __init__(self, result, needs=()):
        self.result, self.needs = result, needs

    def measure(self, subject):
        return self.result


@pytest.fixture(scope="module")
def untrained():
    setup = setup_of("graph=fresh")
    return Subject(setup, tiny_model(setup.task), None, "val", 5)


@pytest.mark.parametrize(
    ("need", "words"),
    [("world", "no world"), ("transcoders", "no transcoders"), ("right answers", "none of 5")],
)
def test_an_unmet_need_gives_nulls_and_the_reason(untrained, need, words):
    result = Gives({"mine/value": 1}, (need,)).take(untrained)
    assert result.figures == {"mine/value": None} and words in result.reason


def test_figures_are_stored_as_plain_numbers(untrained):
    given = {"a": torch.tensor(0.5), "b": float("nan"), "c": 3, "d": True}
    assert json.dumps(Gives(given).take(untrained).figures) == (
        '{"mine/value": null, "a": 0.5, "b": null, "c": 3, "d": 1.0}'
    )


@pytest.mark.parametrize(
    "result", [0.5, None, {"a": "high"}, {"a": torch.ones(2)}, Result({}, {"../x": [{"a": 1}]})]
)
def test_a_result_that_cannot_be_stored_is_named(untrained, result):
    with pytest.raises(GraphmechError, match=r"Gives\.measure must return"):
        Gives(result).take(untrained)


def test_two_measurements_cannot_give_one_name(tmp_path):
    result = Result({"accuracy/task": 1.0})
    with pytest.raises(GraphmechError, match="a and b both give accuracy/task"):
        write_results(
            RunFolder(tmp_path), dict.fromkeys("ab", Gives(result)), dict.fromkeys("ab", result)
        )


def test_a_users_picture_with_an_empty_panel_is_not_taken_for_a_curve():
    empty = Picture("empty", "", [Panel("", [])])
    line = Picture("line", "", [Panel("", [Series("", [0, 1], [0.2, 0.4])])])
    assert Replayed("mine", Note(blocks=(empty, line))).pooled_curve(None) == line
