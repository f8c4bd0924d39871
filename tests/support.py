"""What several test files share."""

import itertools
import json
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import pytest
import torch
from lightning.pytorch.callbacks import Timer
from safetensors import safe_open

import graphmech
from graphmech import GraphmechError, cli
from graphmech.config.settings import ModelSettings
from graphmech.graphs.graph import Graph
from graphmech.graphs.world import World
from graphmech.launch.composing import compose
from graphmech.launch.job import checked_setup
from graphmech.measurements.mechanism.section import patching_verdict
from graphmech.measurements.tally import under
from graphmech.models.families.lens import from_lens
from graphmech.models.families.reading import Options, Weights
from graphmech.models.gpt import GPT, new_gpt
from graphmech.models.transcoder import Neurons, Transcoder
from graphmech.patching.activations import Activations
from graphmech.store.weights import read_checkpoint
from graphmech.tracing.attribution import attribute
from graphmech.tracing.graph import AttributionGraph, Kind, LayerEdges, Nodes
from graphmech.training.losses import NextTokenLoss

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "graphmech"]
QUICK = (
    "experiment=smoke",
    "logger=csv",
    "train.steps=90",
    "transcoder.steps=200",
    "analysis.examples=30",
    "analysis.program_examples=6",
    "analysis.shown_traces=1",
    "analysis.pictures=false",
)
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
BACKBONE_ONLY = (*QUICK, "analysis.only=[accuracy]")
TINY_SEARCH = (
    "graph.look_ahead=3",
    "data.max_nodes=10",
    "model.d_model=16",
    "logger=csv",
    "callbacks=none",
    "analysis.examples=20",
    "analysis.only=[accuracy]",
    "analysis.pictures=false",
)
"""These make any preset that searches deep a job of seconds."""


def from_bundle(tensors, config):
    """The model, by the converter, and its transcoder, by hand."""
    own = {
        k: v for k, v in tensors.items() if k.startswith(("blocks.", "ln_final.")) or "embed." in k
    }
    model = from_lens(Weights(own), Options(config))
    if (decoder := tensors.get("transcoder.W_dec")) is None:
        return model, Neurons(model)
    cross_layer, k = (
        bool(decoder.abs().sum((2, 3)).triu(1).any()),
        int(tensors.get("transcoder.top_k", 0)),
    )
    transcoder = Transcoder(
        *decoder.shape[1:], cross_layer, "topk" if k else "relu", k
    ).requires_grad_(False)
    for name in ("W_enc", "b_enc", "b_dec"):
        getattr(transcoder, name).copy_(tensors[f"transcoder.{name}"])
    for low in range(transcoder.layers):
        for high in transcoder.written_by(low):
            transcoder.decoder(low, high).copy_(decoder[low, high])
    return model, transcoder


@dataclass
class Reference:
    model: GPT
    transcoder: Transcoder
    tensors: dict
    config: dict

    @classmethod
    def load(cls, kind):
        with safe_open(ROOT / "tests" / "data" / f"reference_{kind}.safetensors", "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            config = json.loads(file.metadata()["config"])
        return cls(*from_bundle(tensors, config), tensors, config)

    @property
    def tokens(self):
        return self.tensors["tokens"].tolist()

    def attribute(self, **options):
        return attribute(self.model, self.transcoder, self.tokens, **options)


def activations(model, tokens, replace=None):
    return Activations.of_each(model, [tokens], replace)[0]


def setup_of(*overrides, config_dir=None):
    return checked_setup(compose(overrides, config_dir))


def paragraph_of(metrics):
    verdict = patching_verdict(under("mechanism/", metrics))
    return f"{verdict.evidence} {verdict.details}".strip()


def world_of(edges, nodes=None, directed=True):
    nodes = nodes or 1 + max(map(max, edges))
    return World(tuple(map(str, range(nodes))), Graph(tuple(edges), directed))


def to_networkx(graph):
    return (nx.DiGraph if graph.directed else nx.Graph)(list(graph.edges))


def tiny_model(task, seed=0):
    return new_gpt(ModelSettings(d_model=16, layers=2, heads=2), len(task.vocab), seed)


def random_transcoder(model, cross_layer=False, **options):
    shape = (model.settings.layers, 12, model.settings.d_model)
    transcoder = Transcoder(*shape, cross_layer, **options).requires_grad_(False)
    generator = torch.Generator().manual_seed(1)
    for parameter in transcoder.parameters():
        parameter.normal_(std=0.2, generator=generator)
    return transcoder


def hand_graph(length, layers, others, edges):
    """Embeddings are nodes 0 to length - 1, and `others` are (kind, layer, position) after them."""
    rows = [(Kind.EMBEDDING, -1, position) for position in range(length)] + others
    kind, layer, position = torch.tensor(rows).unbind(1)
    nodes = Nodes(kind, layer, position, torch.zeros_like(kind), torch.ones(len(rows)))
    dense = torch.zeros(len(rows), len(rows))
    for (source, target), weight in edges.items():
        dense[source, target] = weight
    blocks = []
    for level in range(layers + 1):
        targets = ((layer == level) & (kind != Kind.ERROR)).nonzero()[:, 0]
        blocks.append(LayerEdges(targets, dense[: int((layer < level).sum()), targets]))
    return AttributionGraph(nodes, blocks)


def command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def command_here(*arguments):
    """The same in this process, which saves importing torch again. It raises where that one fails."""
    cli.run(list(map(str, arguments)))


def launch(*arguments, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def status_of(folder):
    path = Path(folder) / "status.json"
    return json.loads(path.read_text()) if path.exists() else {}


def assert_same_results(folder, expected):
    weights = [
        f"checkpoints/{file.name}" for file in expected.path.glob("checkpoints/*.safetensors")
    ]
    for name in ("metrics.json", "history.csv", *weights):
        assert (Path(folder) / name).read_bytes() == (expected.path / name).read_bytes(), name


def assert_resumes_exactly(job, cut_at, folder, monkeypatch):
    """Runs a job whole, and again with a stop after about `cut_at` steps. Returns the whole run."""
    whole = graphmech.run_job(*job, f"out={folder / 'whole'}")
    looks_at_the_clock = itertools.count()
    with monkeypatch.context() as timed, pytest.raises(GraphmechError, match="max_time"):
        timed.setattr(Timer, "time_elapsed", lambda *_: next(looks_at_the_clock))
        graphmech.run_job(*job, f"trainer.max_time=00:00:00:{cut_at:02}", f"out={folder / 'cut'}")
    assert abs(saved_step(folder / "cut", "backbone") - cut_at) <= 1
    monkeypatch.setattr(Timer, "time_elapsed", lambda *_: 0)
    graphmech.resume(folder / "cut")
    assert_same_results(folder / "cut", whole)
    return whole


def saved_step(folder, stage):
    path = folder / "checkpoints" / f"{stage}.ckpt"
    return read_checkpoint(path)["global_step"] if path.exists() else 0


def with_ctrl_c():
    """A shell starts background jobs with Ctrl-C ignored, and children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


batch_loss = NextTokenLoss(0.1, True).of  # a batch brings its own targets and weights


def mostly_slow(cases, *quick):
    """Returns the cases as parameters. Those that are not named in `quick` run only with `-m slow`."""
    assert all(case in cases for case in quick)
    return [pytest.param(case, marks=[] if case in quick else pytest.mark.slow) for case in cases]


def with_one_example(folder):
    """A copied run whose report then traces only its first step."""
    for prompts in folder.glob("traces/prompts.json"):
        prompts.write_text(json.dumps(json.loads(prompts.read_text())[:1]))
    return folder
