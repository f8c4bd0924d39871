"""Given prompts that a model was trained on are never measured, wherever its folders are moved."""

import shutil

import pytest
import yaml

import graphmech
from graphmech import GraphmechError
from graphmech.training.batches import BatchMaker

QUIET = ("analysis.examples=10", "analysis.pictures=false", "logger=csv")
JOB = (*QUIET, "analysis.only=[accuracy]", "callbacks=none")
TINY = ("experiment=smoke", "train.rows=1", "train.queries=1", "model.d_model=16")
MASTERY = ("train.steps=50", "train.curriculum.mastery=0.5", "train.curriculum.until=0.5")
"""The examples grow at step 25, so the later batches cannot be drawn without curriculum.json."""


def train(*overrides):
    """The run, and the prompts of the batches that it really took."""
    examples, draw = [], BatchMaker.backbone_examples

    def watched(*arguments):
        rows = draw(*arguments)
        examples.extend(row[0] for row in rows)
        return rows

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BatchMaker, "backbone_examples", watched)
        run = graphmech.run_job(*overrides, *JOB)
    return run, [run.task.vocab.decode(example.prompt) for example in examples[-8:]]


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """A parent, a run that reuses it and one that trains it on, with each one's trained prompts."""
    home = tmp_path_factory.mktemp("family")
    parent, first = train(*TINY, *MASTERY, f"out={home / 'parent'}")
    graphmech.run_job(f"from_run={parent.path}", *JOB, f"out={home / 'reused'}")
    further = (f"init_from={parent.path}", "train.steps=8", "seed=1")
    _, second = train(*further, f"out={home / 'continued'}")
    parent.path.rename(home / "moved")
    return home, {"moved": first, "reused": first, "continued": first + second}


@pytest.fixture(scope="module")
def unseen(family):
    """Five prompts of the training split that no batch held, and five of the test split."""
    run = graphmech.load_run(family[0] / "moved")
    return {"train": run.prompts(5, "train"), "test": run.prompts(5, "test")}


def measured(run, prompts):
    return len(run.ablate("mlp_out.0", how="zero", prompts=prompts).intact.effects)


def graded(run, prompts, out):
    return graphmech.evaluate(run, *QUIET[1:], prompts=prompts, out=out).metrics[
        "accuracy/examples"
    ]


def as_format_4(folder, out, parent):
    """A copy of the run as that format had it, which names `parent` as its model's folder."""
    shutil.copytree(folder, out, ignore=shutil.ignore_patterns("parent", "seen.safetensors"))
    config = yaml.safe_load((out / "config.yaml").read_text())
    config["format_version"], config["origin"]["run"] = 4, str(parent)
    (out / "config.yaml").write_text(yaml.safe_dump(config))
    return graphmech.load_run(out)


@pytest.mark.parametrize("method", ["ablate", "pairs", "mechanism", "patch"])
def test_no_method_measures_trained_prompts(family, method):
    home, trained = family
    run, prompts = graphmech.load_run(home / "moved"), trained["moved"]
    with pytest.raises(GraphmechError, match=r"was trained on .* so none can be measured"):
        if method == "patch":
            run.patch([(prompt, prompt) for prompt in prompts], "mlp_out.0")
        else:
            getattr(run, method)(*["mlp_out.0"] * (method == "ablate"), prompts=prompts)


@pytest.mark.parametrize(
    "name", [pytest.param("moved", marks=pytest.mark.slow), "reused", "continued"]
)
def test_a_run_stands_alone_once_its_parent_has_moved(family, unseen, name, tmp_path):
    home, trained = family
    prompts = [*trained[name], *unseen["train"], *unseen["test"]]
    run = graphmech.load_run(shutil.copytree(home / name, tmp_path / "elsewhere"))
    assert measured(run, prompts) == 10
    later = graphmech.evaluate(run, *QUIET, out=tmp_path / "later")
    shutil.rmtree(run.path)
    assert graded(later, prompts, tmp_path / "latest") == 10


def test_the_examples_of_a_training_file_are_not_measured(family, tmp_path):
    source = graphmech.load_run(family[0] / "moved")
    (file := tmp_path / "examples.txt").write_text("\n".join(source.prompts(60, "test")))
    run, trained = train(*TINY, "train.steps=8", f"data.train_file={file}", f"out={tmp_path / 'a'}")
    held_out = run.prompts(2)
    assert measured(run, trained + held_out) == 2
    reused = graphmech.run_job(f"from_run={run.path}", *JOB, f"out={tmp_path / 'b'}")
    shutil.rmtree(run.path)
    assert measured(reused, trained + held_out) == 2


@pytest.mark.parametrize(
    ("name", "lost", "said"),
    [
        ("moved", "curriculum.json", r"curriculum\.json is missing"),
        ("reused", "parent/curriculum.json", r"curriculum\.json is missing"),
        ("continued", "parent", "is no longer at"),
    ],
)
def test_a_run_that_cannot_know_refuses_only_doubtful_prompts(
    family, unseen, name, lost, said, tmp_path
):
    home, trained = family
    folder = shutil.copytree(home / name, tmp_path / "run")
    (folder / lost).rename(tmp_path / "lost")
    run = graphmech.load_run(folder)
    with pytest.raises(GraphmechError, match=said):
        measured(run, trained[name] + unseen["test"])
    with pytest.raises(GraphmechError, match=said):
        graded(run, trained[name] + unseen["test"], tmp_path / "refused")
    (file := tmp_path / "test.txt").write_text("\n".join(trained[name] + run.prompts(30)))
    with pytest.raises(GraphmechError, match=said):
        graphmech.evaluate(run, f"data.test_file={file}", out=tmp_path / "refused")
    assert not (tmp_path / "refused").exists()
    assert measured(run, unseen["test"]) == 5


def test_a_lost_list_of_trained_examples_is_named(family, tmp_path):
    folder = shutil.copytree(family[0] / "reused", tmp_path / "run")
    (folder / "data" / "seen.safetensors").unlink()
    with pytest.raises(GraphmechError, match=r"seen\.safetensors is missing"):
        graphmech.load_run(folder)


def test_a_released_folder_asks_its_parent_and_hands_on_the_answer(family, unseen, tmp_path):
    home, trained = family
    parent = shutil.copytree(home / "moved", tmp_path / "parent")
    old = as_format_4(home / "reused", tmp_path / "old", parent)
    prompts = trained["reused"] + unseen["train"]
    assert measured(old, prompts) == 5
    later = graphmech.evaluate(old, *QUIET, out=tmp_path / "later")
    shutil.rmtree(parent)
    assert measured(later, prompts) == 5


@pytest.mark.parametrize("in_its_place", ["nothing", "another model", "the run itself"])
def test_a_released_folder_whose_parent_is_gone_measures_what_it_can(
    family, unseen, in_its_place, tmp_path
):
    home, trained = family
    place = tmp_path / ("old" if in_its_place == "the run itself" else "parent")
    if in_its_place == "another model":
        shutil.copytree(home / "continued", place)
    old = as_format_4(home / "reused", tmp_path / "old", place)
    runs = [old]
    if in_its_place == "nothing":
        runs.append(
            graphmech.evaluate(old, *QUIET[1:], prompts=unseen["test"], out=tmp_path / "new")
        )
    for run in runs:
        assert measured(run, unseen["test"]) == 5
        with pytest.raises(GraphmechError, match="is no longer at"):
            measured(run, trained["reused"])
