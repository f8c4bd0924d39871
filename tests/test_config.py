import networkx as nx
import pytest
import torch

import graphmech
from graphmech import GraphmechError, cli
from graphmech.config.settings import CsvLogging, validate
from graphmech.launch.composing import compose
from graphmech.launch.config_folders import conf_dir
from graphmech.launch.data_files import with_data_files
from graphmech.launch.pipeline import Pipeline
from graphmech.models.gpt import Hooks, new_gpt
from graphmech.store.folder import RunFolder
from graphmech.store.weights import load_backbone, load_transcoder, untrained_backbone
from graphmech.tasks.setup import Setup
from graphmech.training.loggers import JobLog
from graphmech.training.trainer import Rank, training_environment
from tests.support import setup_of

CHOICES = sorted(f"{file.parent.name}={file.stem}" for file in conf_dir().glob("*/*.yaml"))
TINY = "analysis.only=[fidelity] model.d_model=24 model.layers=1 train.rows=2"


def marked(choice):
    return pytest.param(choice, marks=[pytest.mark.slow] * choice.startswith("experiment="))


@pytest.mark.parametrize("choice", list(map(marked, CHOICES)))
def test_every_config_trains_a_step_of_each_stage(choice, tmp_path):
    config = compose([choice])
    model, overrides = config["model"], [choice, *TINY.split()]
    feeds_back = model["thoughts"] is not None and not model["pause"]
    is_traced = config["transcoder"]["kind"] != "neurons" and not feeds_back
    if model["loops"] > 1:
        overrides.append("model.layers=2")
    if is_traced:
        overrides.append("transcoder.buffer_tokens=512")
    setup = setup_of(*overrides)
    assert Pipeline(RunFolder(tmp_path), setup).processes == (2 if choice == "trainer=ddp" else 1)
    one_step = {"fast_dev_run": True, "devices": 1, "accumulate_grad_batches": 1}
    quiet = {
        "trainer": setup.settings.trainer | one_step,
        "logger": CsvLogging(kind="csv"),
        "callbacks": {},
    }
    job = Pipeline(RunFolder(tmp_path), Setup(setup.settings.model_copy(update=quiet), setup.task))
    with training_environment(1), JobLog(job.folder, job.settings) as log:
        job.fit("backbone", Rank(), log)
        trained, before = load_backbone(job.folder, setup), untrained_backbone(setup)
        assert not torch.equal(trained.block(0).value.weight, before.block(0).value.weight)
        if is_traced:
            job.fit("transcoder", Rank(), log)
            assert load_transcoder(job.folder, setup).b_enc.any()


@pytest.mark.parametrize("task", ["path", "attributed", "substructure"])
@pytest.mark.parametrize("density", [0.2, 0.4])
def test_each_task_brings_its_own_defaults_to_a_sweep(task, density):
    settings = setup_of(f"task={task}", f"graph.density={density}", "model.d_model=192").settings
    expected = {"path": (10, 10, 0.6), "attributed": (30, 5, 0), "substructure": (100, 5, 0)}[task]
    assert (settings.graph.nodes, settings.data.max_nodes, settings.data.edge_drop) == expected
    assert settings.graph.density == density


@pytest.mark.parametrize("directed", [True, False])
def test_answers_are_fitted_under_the_direction_of_the_graph_file(directed, tmp_path, caplog):
    world = nx.path_graph(6, nx.DiGraph if directed else nx.Graph)
    nx.write_graphml(world, tmp_path / "world.graphml")
    # Each answer is one step, against the listed edges.
    lines = [
        f"{a} {a + 1} | {a + 1} {a + 2} S {a + 2} E {a} PATH {a + 2} {a + 1} <END>"
        for a in range(4)
    ]
    (tmp_path / "steps.txt").write_text("\n".join(lines))
    files = [f"graph.file={tmp_path / 'world.graphml'}", f"data.test_file={tmp_path / 'steps.txt'}"]
    config = with_data_files(compose(files))
    assert config["task"]["_target_"].endswith("PathTask" if directed else "NextStepTask")
    assert ("right only with task=next_step" in caplog.text) != directed


def test_any_trainer_argument_may_be_set():
    settings = validate(compose(["trainer.accumulate_grad_batches=2"]))
    assert settings.trainer["accumulate_grad_batches"] == 2


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("graph.densty=0.5", "did you mean graph.density"),
        ("conf=1", "unknown config key conf;"),
        ("graph.kind=own", "graph.kind=own needs your class"),
        ("+model.depth=3", "unknown config key model.depth"),
        ("+task.hop=3", "did you mean hops"),
        ("task=substructure task.hops=3", "does not apply to the chosen task"),
        ("task=paths", "choose one of: attributed, next_step, path"),
        ("graph.density=1.5", "graph.density=1.5 is not allowed"),
        ("model.layers=many", "model.layers=many is not allowed"),
        ("model.d_model=90", "multiple of 4"),
        ("model.d_model=91 model.positions=learned", "multiple of 2"),
        ("model.d_model=96,192", "add -m"),
        ("model.d_model=", "model.d_model"),
        ("seed=[1", "cannot read"),
        ("seed=${nothing}", "cannot resolve seed"),
        ("graph.density=1 data.edge_drop=0", "at least 2 hops"),
        ("data.edge_drop=0", "too few distinct subgraphs"),
        ("task.hops=[20,30]", "at least 21"),
        ("task.hops=[4,3]", "no range of hops"),
        ("task.test_hops=[9,9]", "at least 9 hops"),
        ("graph.nodes=100 data.max_nodes=100", "limit is 2,048"),
        ("task=substructure graph=tree", "no match of pattern T"),
        ("task=substructure task.patterns=[X]", "not a choice among"),
        (
            "task=substructure +task.shapes.X=[[a,b],[c,d]] task.patterns=[X]",
            "touches an earlier one",
        ),
        ("task._target_=os.system", "no subclass of Task"),
        ("task._target_=absent.Task", "PYTHONPATH"),
        ("transcoder=topk transcoder.k=500", "exceeds transcoder.features"),
        ("trainer.precison=16", "did you mean precision"),
        ("trainer.precision=7", "Lightning refuses"),
        ("trainer.max_steps=5", "train.steps"),
        ("callbacks.backbone.accuracy.times=0", "whole numbers"),
        ("graph.file=absent.csv", "cannot read absent.csv"),
        ("analysis.only=[acuracy]", "did you mean accuracy"),
        ("analysis.only=[]", "nothing to measure"),
        ("+measurements.mine._target_=pathlib.Path", "no subclass of Measurement"),
        ("logger=csv +logger._target_=pathlib.Path", "no subclass of Logger"),
        ("graph.kind=star", "graph.kind=star is not allowed"),
        ("graph.density=null", "graph.density=None is not allowed"),
        ("graph=tree graph.density=0.5", "size fixes its density"),
        ("+graph.rewires=0.5", "unknown config key graph.rewires"),
        ("transcoder=neurons +transcoder.size=3", "unknown config key transcoder.size"),
        ("graph=fresh task=substructure", "needs one world"),
        ("task.ends=leaves", "use any or root_to_leaf"),
        ("model.positions=alibi", "model.positions=alibi is not allowed"),
        ("from_run=a init_from=b", "give one of them"),
        ("from_run=absent", "is not a folder"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(overrides, words, tmp_path):
    with pytest.raises(GraphmechError, match=words) as caught:
        graphmech.run_job(*overrides.split(), f"out={tmp_path / 'run'}")
    assert "\n" not in str(caught.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("positions", ["learned", "none"])
def test_a_head_of_odd_width_attends_as_torchs_own_does(positions):
    settings = setup_of("model.d_model=6", f"model.positions={positions}").settings.model
    model, tokens = new_gpt(settings, 12, 0), torch.tensor([[0, 5, 7, 3]])
    hooks = Hooks(keep=["residual", "middle"])
    model(tokens, hooks=hooks)
    block, stream = model.block(0), hooks.seen["residual"][0]
    theirs = torch.nn.MultiheadAttention(6, 2, batch_first=True)
    projections = (block.query, block.key, block.value)
    theirs.in_proj_weight.data = torch.cat([one.weight for one in projections])
    theirs.in_proj_bias.data = torch.cat([one.bias for one in projections])
    theirs.out_proj.load_state_dict(block.out.state_dict())
    normed, is_later = block.ln1(stream), torch.ones(4, 4).triu(1).bool()
    attended, _ = theirs(normed, normed, normed, attn_mask=is_later)
    torch.testing.assert_close(hooks.seen["middle"][0], stream + attended)


def test_flags_that_exclude_each_other_are_named():
    with pytest.raises(GraphmechError, match="give one of --run, --multirun and --cfg"):
        cli.run(["-m", "seed=0,1", "--cfg", "job"])
    with pytest.raises(GraphmechError, match="add --cfg job"):
        cli.run(["--resolve"])


def test_a_config_file_that_hydra_would_ignore_is_refused(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "smoke.yaml").write_text("seed: 1")
    with pytest.raises(GraphmechError, match="rename it"):
        compose([], tmp_path)


def test_a_config_in_another_encoding_does_not_hide_deeper_ones(tmp_path):
    (tmp_path / "recipe" / "parts").mkdir(parents=True)
    (tmp_path / "recipe" / "mine.yaml").write_text("defaults: [parts/short]\n", "utf-16")
    (tmp_path / "recipe" / "parts" / "short.yaml").write_text(
        "# @package _global_\ntrain: {steps: 7}\n"
    )
    assert compose(["recipe=mine"], tmp_path)["train"]["steps"] == 7
