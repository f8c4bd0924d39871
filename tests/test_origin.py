"""A model keeps its origin wherever it is handed on, and an override acts or is refused."""

import json
import logging
import shutil

import pandas
import pytest
import torch

import graphmech
from graphmech import GraphmechError, Metric
from graphmech.launch.composing import Request, compose
from graphmech.launch.inheriting import inherit
from graphmech.launch.planning import plan_sweep
from graphmech.measurements.accuracy import Accuracy
from graphmech.report.comparisons import Comparison
from graphmech.store.comparing import comparison_table
from tests.support import ROOT, command_here

MEASURE = ("analysis.only=[accuracy]", "analysis.examples=10", "analysis.pictures=false")
QUIET = (*MEASURE, "logger=csv", "callbacks=none")
TRAINED = ("task=reversed_path", "graph.density=0.5", "data.edge_drop=0.3", "seed=5")


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    small = ("experiment=smoke", "train.steps=20", "train.keep_every=10")
    return graphmech.run_job(*small, *TRAINED, *QUIET, f"out={tmp_path_factory.mktemp('first')}")


@pytest.fixture(scope="module")
def reused(first, tmp_path_factory):
    return graphmech.run_job(
        f"from_run={first.path}", *QUIET, f"out={tmp_path_factory.mktemp('reused')}"
    )


def page_of(folder):
    return " ".join((folder / "report.html").read_text().replace("&#39;", "'").split())


def test_a_recipe_changes_only_its_own_keys(first, tmp_path):
    # The recipe's value is the default, and must act all the same.
    parent = shutil.copytree(first.path, tmp_path / "parent")
    text = (parent / "config.yaml").read_text()
    assert " ends: any" in text
    (parent / "config.yaml").write_text(text.replace(" ends: any", " ends: root_to_leaf"))
    words = (f"init_from={parent}", "recipe=all_queries", "train.steps=2")
    further = graphmech.run_job(*words, *QUIET, f"out={tmp_path / 'further'}")
    assert further.config["task"] == first.config["task"] and further.world == first.world
    assert further.settings.data == first.settings.data
    assert (further.settings.origin.kind, further.settings.origin.world_seed) == ("continued", 5)
    assert "training started from the model of" in page_of(further.path)


def test_another_kind_of_task_or_graph_replaces_its_group_alone(first):
    config = inherit(compose([f"init_from={first.path}", "task=path", "graph=fresh_tree"]))
    assert config["task"] == compose([])["task"] and config["graph"]["kind"] == "fresh_tree"
    assert config["data"] == first.config["data"] | {"edge_drop": 0}
    assert config["train"] == first.config["train"]


def test_a_users_own_preset_acts_in_a_sweep(first, tmp_path):
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe" / "mine.yaml").write_text("# @package _global_\ndata: {fanout: 2}\n")
    words = [f"init_from={first.path}", "recipe=mine,all_queries", f"out={tmp_path / 'sweep'}"]
    jobs = plan_sweep(Request(words, True, tmp_path)).plan()
    assert [inherit(job.config)["data"] for job in jobs] == [
        first.config["data"] | {"fanout": 2},
        first.config["data"],
    ]


def test_a_job_planned_by_an_earlier_release_means_what_it_did_then(first, tmp_path):
    words = [f"init_from={first.path}", "recipe=all_queries", "train.steps=7", f"out={tmp_path}"]
    sweep = plan_sweep(Request(words, True))
    plan = json.loads(sweep.plan_file.read_text()) | {"format_version": 2}
    del plan["jobs"][0]["config"]["asked"]
    sweep.plan_file.write_text(json.dumps(plan))
    config = inherit(sweep.plan()[0].config)
    assert config["train"]["steps"] == 7 and config["task"] == compose([])["task"]


def test_a_reused_model_keeps_its_world_and_its_seed(first, reused, tmp_path):
    same = graphmech.evaluate(reused.path, "graph.directed=true", *MEASURE, out=tmp_path)
    assert same.world == reused.world == first.world
    assert same.settings.origin.weights_seed == 5 and reused.settings.seed == 0
    assert "Seed 5 made the model's first weights" in page_of(reused.path)
    assert f"This reuses the model of <code>{first.path}" in page_of(reused.path)


@pytest.mark.parametrize(
    "override",
    [
        "experiment=trees",
        "recipe=authors",
        "task=path",
        "graph=grid",
        "data.edge_drop=0.9",
        "train.curriculum={until:0}",
    ],
)
def test_from_run_refuses_what_cannot_act(first, override):
    with pytest.raises(GraphmechError, match="conflicts with from_run"):
        inherit(compose([f"from_run={first.path}", override]))


def test_from_run_names_the_keys_of_a_preset_that_it_ignores(first, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("graphmech"), "propagate", True)
    config = inherit(compose([f"from_run={first.path}", "experiment=smoke", *TRAINED]))
    assert config["transcoder"]["features"] == 32 and config["train"]["steps"] == 20
    assert set(caplog.messages) == {
        "With from_run, these keys of experiment=smoke are ignored: train.steps"
    }


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("evaluate prompts=any.txt data.edge_drop=0.9", "prompts= gives them"),
        ("evaluate prompts=any.txt task.test_hops=3", "prompts= gives them"),
        ("evaluate data.truncate=0.9", "only training uses it"),
        ("timeline logger=wandb", "no effect on a timeline"),
    ],
)
def test_an_evaluation_refuses_what_cannot_act(first, words, said, tmp_path):
    name, *overrides = words.split()
    with pytest.raises(GraphmechError, match=said):
        command_here(name, first.path, *overrides, f"out={tmp_path / 'out'}")


def test_given_prompts_are_not_described_as_sampled_ones(first, tmp_path):
    (tmp_path / "prompts.txt").write_text("1 2 | 2 3 S 1 E 3")
    run = graphmech.evaluate(
        first.path, MEASURE[2], prompts=tmp_path / "prompts.txt", out=tmp_path / "out"
    )
    assert "dropped" not in page_of(run.path) and "dropped" in page_of(first.path)


def test_a_timeline_takes_its_threads(first, tmp_path, monkeypatch):
    seen, measure = [], Accuracy.measure
    monkeypatch.setattr(
        Accuracy, "measure", lambda *given: seen.append(torch.get_num_threads()) or measure(*given)
    )
    graphmech.timeline(first.path, "threads=3", MEASURE[0], out=tmp_path)
    assert seen == [3] * 3


def test_a_snapshot_keeps_its_step(first, tmp_path):
    early = graphmech.evaluate(first.path, *MEASURE, step=10, out=tmp_path / "early")
    again = graphmech.evaluate(early.path, *MEASURE, out=tmp_path / "again")
    assert (again.settings.origin.kind, again.settings.origin.step) == ("snapshot", 10)
    assert (
        again.folder.weights_digest()
        == early.folder.weights_digest()
        != first.folder.weights_digest()
    )
    assert "at step 10" in page_of(again.path)


def test_folders_of_earlier_formats_get_their_origin():
    origin = graphmech.load_run(ROOT / "tests" / "data" / "format_1_trained").settings.origin
    assert (origin.kind, origin.weights_seed, origin.world_seed) == ("trained", 1, 1)


def test_a_comparison_counts_one_model_once(first, tmp_path, monkeypatch):
    runs = [
        graphmech.evaluate(
            first.path,
            f"seed={seed}",
            f"data.edge_drop={drop}",
            *MEASURE,
            out=tmp_path / f"{seed}-{drop}",
        ).path
        for seed in (0, 1)
        for drop in (0.3, 0.5)
    ]
    monkeypatch.chdir(tmp_path)
    graphmech.compare(*runs, runs[0].name, f"{runs[1]}/../{runs[0].name}", out="compared")
    page = page_of(tmp_path / "compared")
    assert len(pandas.read_csv(tmp_path / "compared" / "results.csv")) == 4
    assert "Comparison of 4 runs" in page and "only one model" in page and "With one seed" in page


def test_a_comparison_does_not_credit_the_transcoders_with_another_model(
    learned_run, released_run, tmp_path
):
    words = (f"from_run={released_run.path}", "transcoder.steps=7")
    other = graphmech.run_job(*words, *QUIET, f"out={tmp_path / 'other'}")
    page = page_of(
        graphmech.compare(learned_run.path, other.path, out=tmp_path / "compared").parent
    )
    assert "They differ in seed, transcoder.steps" in page and "From transcoder.steps" not in page


def test_seeds_of_a_sweep_that_share_a_model_count_only_for_its_transcoders():
    jobs = pandas.DataFrame(
        {"seed": seed, "key": key, "transcoder.l1": key, "model_of": "0"}
        | dict.fromkeys(("accuracy/task", "transcoder/fvu"), seed / 100 + len(key) / 10)
        for seed in range(3)
        for key in ("a", "bb")
    )

    def seeds(key, figure):
        compared = Comparison.of(jobs, ["seed", key], Metric(figure, ""), "transcoder" in figure)
        return compared.change_by(key).seeds if key in compared.keys else None

    assert (seeds("key", "accuracy/task"), seeds("key", "transcoder/fvu")) == (1, 3)
    assert (seeds("transcoder.l1", "accuracy/task"), seeds("transcoder.l1", "transcoder/fvu")) == (
        None,
        3,
    )


def test_keys_that_an_older_config_lacks_are_no_difference(learned_run, tmp_path):
    config = shutil.copytree(learned_run.path, tmp_path / "newer") / "config.yaml"
    text = config.read_text().replace("\nseed: 0", "\nseed: 1", 1)
    config.write_text(text.replace("\ngraph:\n", "\ngraph:\n  format: null\n  comments: null\n", 1))
    assert comparison_table([learned_run.path, config.parent]).keys == ["seed"]
