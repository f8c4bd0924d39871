"""Cues that give an answer away, and models that live on them."""

import json
import random

import networkx as nx
import pytest

import graphmech
from graphmech.tasks.audit import CONTROL, PROBE
from tests.support import BACKBONE_ONLY


def arms(count, seed=0):
    """Two arms of three edges, of which the right one is always listed first."""
    rng = random.Random(seed)
    for _ in range(count):
        centre, *others = rng.sample(range(20), 7)
        right, wrong = [centre, *others[:3]], [centre, *others[3:]]
        edges = "|".join(f"{u},{v}" for arm in (right, wrong) for u, v in nx.utils.pairwise(arm))
        yield f"{edges}/{centre},{right[-1]}={','.join(map(str, right))}\n"


def test_a_model_that_follows_the_order_of_the_list_is_said_to(tmp_path):
    (tmp_path / "arms").write_text("".join(arms(2000)))
    words = ("format=path_star", f"data.train_file={tmp_path / 'arms'}")
    longer = ("train.steps=300", "analysis.examples=100")
    run = graphmech.run_job(*BACKBONE_ONLY, *words, *longer, f"out={tmp_path / 'run'}")
    found, report = run.metrics, (run.path / "report.html").read_text()
    assert found["accuracy/task"] > 0.9 and found["accuracy/shuffled"] < 0.3
    assert found["accuracy/best_cue"] > 0.98 > 0.62 > found["accuracy/best_cue/dealt_anew"]
    assert "The model uses a shortcut: the order in which the edges are listed." in report
    assert "The model has learned" not in report and "edges ahead" not in report
    shuffled = graphmech.evaluate(run, "data.edge_order=shuffled", out=tmp_path / "shuffled")
    assert shuffled.metrics["accuracy/task"] < 0.3


def test_a_model_that_reads_the_edges_survives_the_shuffle(learned_run, tmp_path):
    run = graphmech.evaluate(learned_run, "analysis.examples=100", out=tmp_path / "run")
    assert min(run.metrics["accuracy/task"], run.metrics["accuracy/shuffled"]) > 0.95
    assert "uses a shortcut" not in (run.path / "report.html").read_text()


@pytest.mark.parametrize("in_topological_order", [True, False])
def test_the_audit_finds_a_cue_in_the_labels_whatever_n_is(in_topological_order, tmp_path):
    rng, lines = random.Random(0), []
    while len(lines) < 3000:
        # Two chains on rising labels: only the goal's own holds every label just below it.
        labels = sorted(rng.sample(range(1, 30), 6))
        chains = [[0, *labels[:3]], [0, *labels[3:]]]
        names = range(30) if in_topological_order else rng.sample(range(30), 30)
        chains = [[names[node] for node in chain] for chain in rng.sample(chains, 2)]
        edges = rng.sample([edge for chain in chains for edge in nx.utils.pairwise(chain)], 6)
        lines.append(json.dumps({"edges": edges, "start": chains[0][0], "goal": chains[0][-1]}))
    (tmp_path / "chains").write_text("\n".join(lines))
    cues = graphmech.sample(f"data.train_file={tmp_path / 'chains'}", n=1).audit.cues
    assert cues[CONTROL] < 0.6
    if in_topological_order:
        assert min(cues[PROBE], cues["with the edges shuffled"]) > 0.9
        assert cues["with the nodes relabelled"] < 0.6
    else:
        assert cues[PROBE] < 0.6
