"""A looped model at other numbers of loops, and what its tables say it was trained on."""

import random
import shutil
from dataclasses import replace

import pandas
import pytest
import torch

import graphmech
from graphmech import GraphmechError, Subject
from graphmech.measurements.accuracy import Accuracy, depth
from graphmech.models.gpt import GPT, Block
from graphmech.models.loops import top_tokens_by_loops

FEW = ("analysis.examples=12", "analysis.pictures=false")
FAR = "1 2 | 2 3 | 3 4 | 4 5 | 5 6 | 1 7 | 7 8 | 8 9 | 9 10 | 10 11 S 1 E 6 PATH 1"


@pytest.fixture(scope="module")
def run():
    return graphmech.load_demo("looped")


def built_with(run, loops):
    """A model that has had so many loops from the start, with the run's weights."""
    model = GPT(run.settings.model.model_copy(update={"loops": loops}), len(run.task.vocab))
    model.load_state_dict(run.model.state_dict())
    return model


def test_an_evaluation_marks_only_what_the_model_was_trained_on(run, tmp_path):
    shifted = ("graph.look_ahead=12", "model.loops=1", *FEW)
    first = graphmech.evaluate(run, *shifted, out=tmp_path / "first")
    # The second knows the training only through the first, which has one loop and looks further.
    second = graphmech.evaluate(first, "model.loops=3", *FEW, out=tmp_path / "second")
    shutil.rmtree(first.path)
    reopened = graphmech.load_run(second.path)
    subject = Subject(reopened.setup, reopened.model, None, "test", 12)
    taken_again = depth.tables(subject, depth.by_look_ahead(subject))
    stored = pandas.read_csv(second.path / "tables" / "depth.csv")
    for table in (stored, pandas.DataFrame(taken_again["depth"])):
        assert table.look_ahead.max() == 12
        assert table.trained.tolist() == [int(edges <= 8) for edges in table.look_ahead]
    assert pandas.read_csv(second.path / "tables" / "loops.csv").loops.max() == 2 * 10


def test_a_model_of_other_graphs_is_trained_on_no_known_look_ahead(learned_run, tmp_path):
    search = ("graph=search", "graph.look_ahead=2", "data.max_nodes=8", "analysis.examples=12")
    later = graphmech.evaluate(learned_run, *search, out=tmp_path)
    table = pandas.read_csv(later.path / "tables" / "depth.csv")
    assert len(table) and table.trained.isna().all()


def test_the_work_of_the_accuracy_grows_in_step_with_the_loops(run, monkeypatch):
    tokens_through_blocks, forward = [], Block.forward

    def counted(block, layer, stream, *rest):
        tokens_through_blocks[-1] += stream.shape[0] * stream.shape[1]
        return forward(block, layer, stream, *rest)

    monkeypatch.setattr(Block, "forward", counted)
    for loops in (10, 30):
        tokens_through_blocks.append(0)
        model = built_with(run, loops)
        model.unembed.weight.data.zero_()  # so that its answers are as long at any loops
        # As if it had been trained so, which makes the table of loops the largest.
        setup = replace(
            run.setup, settings=run.settings.model_copy(update={"model": model.settings})
        )
        with torch.no_grad():
            rows = Accuracy().take(Subject(setup, model, None, "test", 6)).tables["loops"]
        assert max(row["loops"] for row in rows) == 2 * loops
    assert tokens_through_blocks[1] <= 3 * tokens_through_blocks[0]


def test_one_pass_gives_what_each_count_of_loops_gives_alone(run):
    examples = run.setup.source.examples("test", 6)
    said = top_tokens_by_loops(run.model, examples, [2, 5, 14])
    for loops, tokens in said.items():
        model, expected = built_with(run, loops), []
        for example in examples:
            logits = model(torch.tensor([example.tokens[:-1]]))[0]
            expected += logits[-len(example.answer) :].argmax(1).tolist()
        assert tokens == expected
    assert said[2] != said[14]


def test_loops_changes_the_loops_of_a_run_or_of_one_call(run):
    fewer = graphmech.load_run(run, loops=3)
    tokens = torch.tensor([run.task.vocab.encode(f"<START> {FAR}")])
    expected = built_with(run, 3)(tokens)[0].detach()
    for activations in (fewer.activations(FAR), run.activations(FAR, loops=3)):
        torch.testing.assert_close(activations["logits"], expected, atol=1e-3, rtol=1e-3)
    assert fewer.predict(FAR) == run.predict(FAR, loops=3) != run.predict(FAR)
    assert fewer.answer(FAR) == run.answer(FAR, loops=3)
    assert fewer.answer(FAR, loops=10).correct and not fewer.answer(FAR).correct
    assert (fewer.settings.model.loops, run.settings.model.loops) == (3, 10)
    assert not fewer.metrics and fewer.known_program() is None and fewer.transcoder.layers == 4
    assert graphmech.load_run(run, loops=10).metrics == run.metrics


def test_loops_that_cannot_act_are_refused(run, learned_run, tmp_path):
    for loops in (0, 64, 2.5, "4", True):
        with pytest.raises(GraphmechError, match="from 1 to 63"):
            run.answer(FAR, loops=loops)
    with pytest.raises(GraphmechError, match="needs a looped model"):
        graphmech.load_run(learned_run, loops=2)
    with pytest.raises(GraphmechError, match=r"model\.loops=3"):
        graphmech.evaluate(graphmech.load_run(run, loops=3), out=tmp_path)


def test_own_pairs_show_which_loop_reads_each_distance(run, monkeypatch):
    # Finding the trained examples takes long, and has tests of its own.
    monkeypatch.setattr(
        run, "_was_trained_on", lambda examples: torch.zeros(len(examples)).bool().numpy()
    )
    rng = random.Random(0)

    def crossed_at(distance):
        start, *nodes = rng.sample(range(28), 9)
        a, b = [start, *nodes[:4]], [start, *nodes[4:]]
        edges = [(arm[n], arm[n + 1]) for arm in (a, b) for n in range(4)]
        swap = {a[4 - distance]: b[4 - distance], b[4 - distance]: a[4 - distance]}
        crossed = [(swap.get(source, source), target) for source, target in edges]
        listings = (" | ".join(f"{u} {v}" for u, v in some) for some in (edges, crossed))
        return [f"{listing} S {start} E {a[4]} PATH {start}" for listing in listings]

    for distance in (1, 2, 3):
        pairs = [crossed_at(distance) for _ in range(5)]
        before, after = (run.patch(pairs, f"residual.{distance + n}", at=-1) for n in (1, 2))
        assert abs(before.mean) < 0.1 and after.mean > 0.9
