import json
import os
import pickle
import shutil

import pandas
import pytest
import torch
import yaml
from safetensors import safe_open
from safetensors.torch import load_file

import graphmech
from graphmech import GraphmechError, Kind
from graphmech.store.files import write_table
from graphmech.store.history import History
from graphmech.store.weights import read_checkpoint, untrained_backbone
from graphmech.training.datamodule import GraphDataModule
from tests.support import QUICK, ROOT, batch_loss, from_bundle

PROMPT = "1 5 | 4 5 | 5 7 | 2 3 S 4 E 7 PATH 4"
METRIC_KEYS = {
    "accuracy": "task local exist global shortest",
    "transcoder": "fvu l0 top1_agreement",
    "circuit": "replacement completeness",
    "merging": "se precision chance",
    "memorization": "precision recall chance",
    "causal": "context_reliance",
    "world": "nodes edges",
}


def test_the_untrained_model_has_a_layer_table_of_its_own(smoke_run):
    trained, untrained = (
        pandas.read_csv(smoke_run.path / "tables" / f"{name}.csv", index_col=["rho", "layer"])
        for name in ("merging_layers", "merging_layers_untrained")
    )
    assert untrained.index.equals(trained.index) and untrained.columns.equals(trained.columns)
    assert not untrained.equals(trained)


def test_the_folder_holds_what_is_promised(smoke_run):
    assert smoke_run.status["state"] == "done"
    keys = [f"{group}/{name}" for group, names in METRIC_KEYS.items() for name in names.split()]
    undefined = [key for key in keys if smoke_run.metrics[key] is None]
    assert undefined == ["merging/precision"] * (smoke_run.metrics["merging/chance"] == 0)
    assert (smoke_run.metrics["world/nodes"], smoke_run.metrics["world/edges"]) == (10, 72)
    assert (
        smoke_run.metrics["accuracy/exist"]
        >= smoke_run.metrics["accuracy/local"]
        >= smoke_run.metrics["accuracy/shortest"]
    )
    config = yaml.safe_load((smoke_run.path / "config.yaml").read_text())
    assert (config["format_version"], config["versions"]["torch"]) == (5, torch.__version__)
    assert sorted(file.name for file in (smoke_run.path / "checkpoints").iterdir()) == [
        "backbone.safetensors",
        "transcoder.safetensors",
    ]


def test_both_stages_learn_and_are_measured_up_to_their_last_step(smoke_run):
    curves = smoke_run.history.set_index(["stage", "metric", "step"])["value"].sort_index()
    loss, fvu = curves["backbone", "val/loss"], curves["transcoder", "transcoder/fvu"]
    assert curves["backbone", "accuracy/task"].index.tolist() == [63, 125, 188, 250]
    batch = GraphDataModule(smoke_run.setup).val_dataloader().dataset[0]
    assert loss[250] == pytest.approx(float(batch_loss(smoke_run.model, batch)), rel=1e-5)
    assert loss[250] < 0.5 * batch_loss(untrained_backbone(smoke_run.setup), batch)
    assert fvu.iloc[-1] < min(fvu.iloc[0], 0.2)
    assert len(curves["transcoder", "merging/traces"]) == 2
    assert len(curves["backbone", "memorization/recall/layer_1"]) == 4


def test_a_moved_run_answers_and_traces(smoke_run, moved):
    run = graphmech.load_run(moved)
    assert run.answer(PROMPT) == smoke_run.answer(PROMPT)
    trace = run.trace(PROMPT)
    assert trace.answer == run.answer(PROMPT)
    assert trace.answer.text.split()[:2] == ["4", next(iter(trace.prediction))]
    assert trace.evidence.edges == (1, 2)
    assert (
        run.trace(PROMPT, node_threshold=0.95).pruned.node_mask.sum() > trace.pruned.node_mask.sum()
    )
    aimed = run.trace(PROMPT, target="9").graph.nodes
    assert aimed.feature[aimed.where(Kind.LOGIT)].tolist() == [run.task.vocab.label("9")]


def test_a_trace_can_be_questioned(smoke_run):
    trace = smoke_run.trace(PROMPT)
    features = trace.top_features(20)
    assert trace.intervene([]) == pytest.approx(trace.prediction, rel=1e-4)
    assert trace.intervene([one.zero() for one in features.values()]) != pytest.approx(
        trace.prediction, abs=0.01
    )
    node, logit = next(iter(features)), int(trace.graph.nodes.where(Kind.LOGIT)[0])
    card = smoke_run.card(features[node])
    assert (card.label in trace.describe(node)) == card.is_telling
    split, terms = trace.heads(node, logit), trace.attention(1, 0, 17, 5)
    assert abs(split.direct + split.by_head.sum() - trace.graph.incoming(logit)[node]) < 1e-4
    assert abs(terms.matrix().sum() - terms.score) < 1e-3
    boxed = [node for box in trace.summary().boxes for node in box.nodes]
    assert sorted(boxed) == sorted({*trace.pruned.sources.tolist(), *trace.pruned.targets.tolist()})
    assert len(trace.summary().boxes) <= 14


def test_all_the_neurons_leave_no_error(smoke_run):
    trace = smoke_run.trace("4 5 S 4 E 5", neurons=True, max_features=5000)
    assert trace.attribution.capped == 0
    assert trace.scores.replacement == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"node_threshold": 1.2}, "from 0 to 1"),
        ({"target": "x"}, "unknown token"),
        ({"target": "1 2"}, "name one"),
    ],
)
def test_bad_trace_options_are_refused(smoke_run, options, words):
    with pytest.raises(GraphmechError, match=words):
        smoke_run.trace(PROMPT, **options)


@pytest.mark.parametrize("damage", ["delete", "truncate"])
@pytest.mark.parametrize(
    "name",
    [
        "config.yaml",
        "world.json",
        "vocab.json",
        "checkpoints/backbone.safetensors",
        "checkpoints/transcoder.safetensors",
    ],
)
def test_a_damaged_file_is_named(moved, name, damage):
    file = moved / name
    file.unlink() if damage == "delete" else file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(GraphmechError, match=file.name) as caught:
        graphmech.load_run(moved)
    assert "\n" not in str(caught.value)


def test_a_newer_format_is_refused(moved):
    config = moved / "config.yaml"
    config.write_text(config.read_text().replace("format_version: 5", "format_version: 99"))
    with pytest.raises(GraphmechError, match="upgrade graphmech"):
        graphmech.load_run(moved)


def test_a_checkpoint_runs_no_pickled_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "backbone.ckpt").write_bytes(pickle.dumps(Trap(), protocol=2))
    with pytest.raises(GraphmechError, match="damaged"):
        read_checkpoint(tmp_path / "backbone.ckpt")
    assert not (tmp_path / "sprung").exists()


def test_a_run_folder_is_never_overwritten(moved):
    before = (moved / "metrics.json").stat().st_mtime_ns
    with pytest.raises(GraphmechError, match="nothing is overwritten"):
        graphmech.run_job("experiment=smoke", f"out={moved}")
    graphmech.resume(moved)
    assert (moved / "metrics.json").stat().st_mtime_ns == before


def test_a_snapshot_is_not_taken_for_the_final_weights(tmp_path):
    run = graphmech.load_run(ROOT / "tests" / "data" / "rewarded")
    snapshot = graphmech.load_run(run, step=run.snapshots[0])
    with pytest.raises(GraphmechError, match=f"opened with step={snapshot.step}"):
        graphmech.evaluate(snapshot, out=tmp_path / "early")


def test_a_label_is_no_formula_in_csv(tmp_path):
    write_table(tmp_path / "table.csv", [{"node": "=1+1", "value": -1.5}])
    assert (tmp_path / "table.csv").read_text() == "node,value\n'=1+1,-1.5\n"


def test_a_resumed_history_keeps_negative_figures_as_numbers(tmp_path):
    history = History(tmp_path / "history.csv")
    history.add("backbone", 10, {"causal/context_reliance": -0.25, "merging/traces": 3})
    history.write()
    written = history.path.read_text()
    History(history.path).write()
    assert history.path.read_text() == written
    assert "backbone,10,causal/context_reliance,-0.25\n" in written


def assert_export_reproduces(run, out):
    graphmech.export_run(run, out)
    with safe_open(out / "bundle.safetensors", "pt") as file:
        config = json.loads(file.metadata()["config"])
    model, transcoder = from_bundle(load_file(out / "bundle.safetensors"), config)
    vocab = json.loads((out / "vocab.json").read_text())
    tokens = torch.tensor([[vocab[word] for word in f"<START> {PROMPT}".split()]])
    assert torch.equal(model(tokens), run.model(tokens))
    torch.testing.assert_close(transcoder.state_dict(), run.transcoder.state_dict(), rtol=0, atol=0)


def test_export(smoke_run, tmp_path):
    assert_export_reproduces(smoke_run, tmp_path)
    layer = load_file(tmp_path / "transcoders" / "layer_1.safetensors")
    assert torch.equal(layer["W_dec"], smoke_run.transcoder.decoder(1, 1))


def test_from_run_reuses_the_model_and_then_stands_alone(smoke_run, moved, tmp_path):
    with pytest.raises(GraphmechError, match="conflicts with from_run"):
        graphmech.run_job(f"from_run={moved}", "model.d_model=64", f"out={tmp_path / 'new'}")
    overrides = [one for one in QUICK if not one.startswith("train.")]
    graphmech.run_job(
        *overrides,
        f"from_run={moved}",
        "transcoder=cross_layer",
        "seed=5",
        f"out={tmp_path / 'new'}",
    )
    shutil.rmtree(moved)
    run = graphmech.load_run(tmp_path / "new")
    assert run.world == smoke_run.world
    torch.testing.assert_close(run.model.state_dict(), smoke_run.model.state_dict(), rtol=0, atol=0)
    assert run.transcoder.decoder(0, 1).abs().sum() > 0
    assert run.metrics["transcoder/fvu"] < 0.2
    assert_export_reproduces(run, tmp_path / "export")
    upward = load_file(tmp_path / "export" / "transcoders" / "W_dec_0.safetensors")["W_dec_0"]
    assert torch.equal(upward[:, 1], run.transcoder.decoder(0, 1))
