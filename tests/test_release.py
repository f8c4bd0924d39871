"""The two promises: what the docs show keeps working, and a release's folders open whole."""

import inspect
import json
import re
import shlex
import shutil

import pandas
import pytest
import yaml

import graphmech
from graphmech.config import settings
from graphmech.launch.composing import Request
from tests.support import QUICK, ROOT, command_here

DATA = ROOT / "tests" / "data"
PROMPT = "1 5 | 4 5 | 5 7 | 2 3 S 4 E 7 PATH 4"


@pytest.fixture(autouse=True)
def _few_cases(monkeypatch, unrendered):
    """An old config names no size for what came after it, and the default sizes take long."""
    checked = settings.validate_section

    def with_few(section, name, config):
        if "analysis" in config:
            config = config | {
                "analysis": {"program_examples": 6, "pairs": 10} | config["analysis"]
            }
        return checked(section, name, config)

    monkeypatch.setattr(settings, "validate_section", with_few)


PAGES = {
    path.name: path.read_text("utf-8") for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
}


def test_every_function_that_the_docs_show_takes_the_arguments_shown():
    shown = re.findall(r"`(\w+)\(([^`]*)\)`", PAGES["python.md"].partition("## Runs")[0])
    assert len(shown) > 12
    for name, arguments in shown:
        names = [word.partition("=")[0].strip("* ") for word in arguments.split(",") if word]
        assert names == list(inspect.signature(getattr(graphmech, name)).parameters)[: len(names)]


def test_every_documented_attribute_is_there(released_run):
    run, trace = released_run, released_run.trace(PROMPT)
    node, feature = next(iter(trace.top_features(1).items()))
    logit = int(trace.graph.nodes.where(graphmech.Kind.LOGIT)[0])
    example = trace.example
    for thing, names in [
        (run, "metrics history config settings status world task model transcoder path"),
        (run.answer(PROMPT), "text correct grades"),
        (trace, "prediction scores pruned_scores context_reliance graph pruned"),
        (trace.graph, "nodes influence incoming adjacency"),
        (trace.graph.nodes, "kind layer position feature activation"),
        (trace.pruned, "node_mask sources targets weights scores"),
        (trace.summary(), "boxes"),
        (run.card(feature), "label f1 chance_f1 rate top"),
        (trace.attention(1, 0, 17, 5), "strongest matrix score"),
        (trace.heads(node, logit), "direct by_head by_key"),
        (graphmech.explore(trace), "html"),
        (graphmech.sample("format=no_edges", n=2), "examples audit"),
        (example, "graph query answer"),
        (example.graph, "edges nodes successors predecessors index distances_to"),
        (
            run.task,
            "vocab world query_forms grades headline strictest symbols node_names smallest_subgraph",
        ),
    ]:
        assert [name for name in names.split() if not hasattr(thing, name)] == []
    assert run.status["state"] == "done" and run.config["seed"] == run.settings.seed == 1
    assert (run.settings.graph.density, run.settings.graph.file) == (0.8, None)


def test_every_job_that_the_docs_show_composes(monkeypatch):
    monkeypatch.chdir(ROOT / "docs" / "examples")
    lines = re.findall(r"^graphmech ((?:-m )?['+\w.]+=[^#&\n]*)", "\n".join(PAGES.values()), re.M)
    assert len(lines) > 15
    for words in map(shlex.split, lines):
        assert Request([word for word in words if word != "-m"], "-m" in words).composed


def test_every_released_metric_and_file_is_still_written(smoke_run):
    old = graphmech.load_run(DATA / "format_1")
    named = {name for name in old.metrics if "/hops_" not in name}
    assert named <= smoke_run.metrics.keys()
    for table in (old.path / "tables").iterdir():
        columns = set(pandas.read_csv(table))
        assert columns <= set(pandas.read_csv(smoke_run.path / "tables" / table.name))
    curves = old.history.query("stage != 'analysis'")["metric"]
    always_defined = {
        name for name in curves if name.startswith(("train/", "transcoder/", "memorization/"))
    }
    assert always_defined | {"accuracy/task"} <= set(smoke_run.history["metric"])


def test_a_format_1_folder_opens_whole(tmp_path):
    folder = shutil.copytree(DATA / "format_1", tmp_path / "run")
    expected = json.loads((folder / "expected.json").read_text())
    run = graphmech.load_run(folder)
    assert run.status["state"] == "done"
    assert run.metrics == json.loads((folder / "metrics.json").read_text())
    assert set(run.history["stage"]) >= {"backbone", "transcoder"}
    trace = run.trace(PROMPT)
    assert trace.prediction == pytest.approx(expected["prediction"], abs=1e-4)
    assert trace.scores.replacement == pytest.approx(expected["replacement"], abs=1e-3)
    assert run.card(next(iter(trace.top_features(1).values()))).label == expected["label"]
    graphmech.write_report(folder)
    assert "Local accuracy" in (folder / "report.html").read_text()
    graphmech.run_job(f"from_run={folder}", *QUICK[:2], *QUICK[4:], f"out={tmp_path / 'reused'}")


def test_a_format_2_folder_opens_whole_and_can_be_given_a_program(tmp_path):
    folder = shutil.copytree(DATA / "format_2", tmp_path / "run")
    run = graphmech.load_run(folder)
    assert run.metrics == json.loads((folder / "metrics.json").read_text())
    assert "Local accuracy" in graphmech.write_report(folder).read_text()
    few = ("analysis.only=[program]", "analysis.program_examples=20")
    assert graphmech.evaluate(folder, *few, out=tmp_path / "new").metrics["program/confirmed"] == 0


def test_a_format_3_folder_opens_whole(tmp_path):
    folder = shutil.copytree(DATA / "format_3", tmp_path / "run")
    run = graphmech.load_run(folder)
    assert run.metrics == json.loads((folder / "metrics.json").read_text())
    assert "No program was found" in graphmech.write_report(folder).read_text()
    assert "AccuracyCallback" in (folder / "config.yaml").read_text()
    assert run.settings.callbacks["backbone"]["accuracy"]["measurement"] == "accuracy"


@pytest.mark.parametrize("version", [2, 3])
def test_every_metric_of_a_release_is_still_written(version, smoke_run):
    old = json.loads((DATA / f"format_{version}" / "metrics.json").read_text())
    named = {name for name in old if not re.search(r"/hops_|/read_|look_ahead/\d", name)}
    assert named <= smoke_run.metrics.keys()


def assert_trained_as_the_release_did(folder, expected_file):
    ours, theirs = (
        pandas.read_csv(path).set_index(["stage", "step", "metric"])["value"]
        for path in (folder / "history.csv", expected_file)
    )
    assert ours.index.is_unique
    theirs = theirs[
        theirs.index.get_level_values("metric").str.match(
            "train/|transcoder/fvu$|accuracy/examples$"
        )
    ]
    # Another processor rounds otherwise, and training lets that grow. Other batches would differ by far more.
    assert ours[theirs.index].tolist() == pytest.approx(theirs.tolist(), rel=0.01)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_killed_sweep_is_finished(version, tmp_path):
    sweep = shutil.copytree(DATA / f"format_{version}_killed_sweep", tmp_path / "sweep")
    done_before = (sweep / "0" / "metrics.json").read_bytes()
    assert graphmech.load_run(sweep / "1").status["state"] == "interrupted"
    command_here("resume", sweep)
    assert pandas.read_csv(sweep / "results.csv")["state"].tolist() == ["done"] * 3
    assert (sweep / "0" / "metrics.json").read_bytes() == done_before
    assert yaml.safe_load((sweep / "2" / "config.yaml").read_text())["seed"] == 2
    assert_trained_as_the_release_did(sweep / "1", sweep / "expected_history.csv")


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_run_killed_among_its_transcoders_is_finished(version, tmp_path):
    folder = shutil.copytree(DATA / f"format_{version}_killed_run", tmp_path / "run")
    graphmech.resume(folder)
    assert_trained_as_the_release_did(folder, folder / "expected_history.csv")
