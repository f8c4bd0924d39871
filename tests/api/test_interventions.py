"""Interventions over many prompts, against one prompt at a time and against a planted model."""

import sys
from functools import partial

import numpy
import pytest
import torch

import graphmech
from experiments.planted import PLANS, planted_model, planted_source
from graphmech import GraphmechError
from graphmech.api.ablation import measure_ablation
from graphmech.api.estimate import Estimate
from graphmech.api.pairs import find_pairs
from graphmech.api.patch import measure_patch
from graphmech.models.reasoner import Reasoner

PROMPTS = ["4 5 | 1 3 | 4 2 | 5 7 | 3 6 | 2 1 S 4 E 7 PATH 4", "4 5 | 5 7 S 4 E 7"]


@pytest.fixture(scope="module")
def pairs(learned_run):
    return learned_run.pairs(30, edit="source", edges_left=2)


def test_pairs_edit_what_was_asked_for(learned_run, pairs):
    of_each = {
        "source": pairs,
        "target": learned_run.pairs(5, "target"),
        "query": learned_run.pairs(5, "query"),
    }
    for edit, found in of_each.items():
        assert len({one.first.example.graph for one in found}) == len(found)
        for one in found:
            words = zip(
                one.prompt.split(), one.against.split(), learned_run.roles(one.prompt), strict=True
            )
            [role] = [role for a, b, role in words if a != b]
            assert role == edit or (edit == "query" and role in ("start", "goal"))
    assert learned_run.pairs(9, prompts=PROMPTS[:1])[0].prompt.startswith("<START> 4 5 | 1 3")


@pytest.mark.parametrize(
    "name",
    [
        *("head_out.2.1", "pattern.4", "residual.3", "key.3.1", "mlp_out.2"),
        ["head_out.2.0", "head_out.2.1", "mlp_out.1", "value.3.0"],
    ],
    ids=str,
)
def test_a_batched_patch_equals_one_pair_at_a_time(learned_run, pairs, name):
    run, expected = learned_run, []
    names = [name] if isinstance(name, str) else name
    for one in pairs[:4]:
        ours, theirs = run.activations([one.prompt, one.against])
        at = [role in ("target", "answer") for role in run.roles(one.prompt)]
        mixed = {n: partial(torch.where, torch.tensor(at)[:, None], theirs[n]) for n in names}
        a, b = (int(seen["logits"][-1].argmax()) for seen in (ours, theirs))
        patched = run.activations(one.prompt, mixed)
        first, second, got = (
            seen["logits"][-1, a] - seen["logits"][-1, b] for seen in (ours, theirs, patched)
        )
        expected.append(float((first - got) / (first - second)))
    found = run.patch(pairs[:4], name, at=["target", "answer"])
    assert found.effects.tolist() == pytest.approx(expected, abs=1e-3)


def test_own_pairs_are_patched_as_found_ones_are(learned_run, pairs):
    texts = [(one.prompt, one.against) for one in pairs[:6]]
    unchanging = (texts[0][0], texts[0][0])
    own = learned_run.patch([unchanging, *texts], "head_out.2.1", at="target")
    found = learned_run.patch(pairs[:6], "head_out.2.1", at="target")
    assert [(one.prompt, one.against) for one in own.pairs] == texts
    assert own.effects.tolist() == pytest.approx(found.effects.tolist(), abs=1e-4)


def test_a_list_of_heads_acts_as_their_whole_layer_does(learned_run, pairs):
    both = ["head_out.2.0", "head_out.2.1"]
    listed, whole = (learned_run.patch(pairs, names, "target") for names in (both, "head_out.2"))
    assert listed.effects.tolist() == whole.effects.tolist()
    assert listed.control.mean == whole.control.mean
    listed, whole = (learned_run.ablate(names, count=30) for names in (both, "head_out.2"))
    assert listed.ablated.effects.tolist() == whole.ablated.effects.tolist()
    assert listed.ablated.mean < listed.intact.mean
    control = learned_run.patch(pairs, ["head_out.2.1", "head_out.3.0"], "target").control
    assert control.label == "head_out.2.0 and head_out.3.1 in the same places"


def test_a_control_says_when_too_few_places_are_left_for_it(learned_run, pairs):
    def control_label(at):
        return learned_run.patch(pairs[:2], "mlp_out.2", at).control.label

    assert control_label("target") == "mlp_out.2 in as many other places"
    assert control_label(["source", "target", "separator"]).endswith("as are left")
    assert "none is left" in control_label(None)
    assert "none is left" in learned_run.ablate("mlp_out.2", count=2).control.label


def test_the_planted_merge_head_carries_source_edits_alone():
    source, plan = planted_source(), PLANS["forward, early"]
    planted, references = (
        Reasoner(planted_model(source.task, plan), source.task),
        source.examples("test", 60),
    )
    name = f"head_out.{plan.merge}.0"
    of_sources, of_targets = (
        measure_patch(planted, find_pairs(planted, references, 20, edit, None), name, "target")
        for edit in ("source", "target")
    )
    assert of_sources.interval[0] > 0.9 and abs(of_sources.control.mean) < 0.05 > abs(
        of_targets.mean
    )
    intact, without, control = measure_ablation(planted, references, name, "target", "mean")
    assert without.interval[1] < intact.interval[0] and control.mean == intact.mean
    assert measure_ablation(planted, references, name, "goal", "zero").ablated.mean == intact.mean


def test_intervals_by_hand():
    assert Estimate("", torch.tensor([1.0, 2, 3])).interval == pytest.approx(
        (-0.484, 4.484), abs=1e-3
    )
    assert Estimate("", torch.ones(10, dtype=torch.bool)).interval == pytest.approx(
        (0.722, 1), abs=1e-3
    )


def test_lists_of_unequal_length_give_what_each_prompt_gives_alone(learned_run):
    run, changed = learned_run, {"head_out.2.1": 0, "residual.1": lambda stream: stream * 1.1}
    assert run.answer(PROMPTS, changed) == [run.answer(one, changed) for one in PROMPTS]
    assert run.answer(PROMPTS, {"mlp_out.0": lambda same: same}) == run.answer(PROMPTS)
    assert not any(one.correct for one in run.answer(PROMPTS, {"residual.5": 0}))
    for prompt, said, seen in zip(
        PROMPTS, run.predict(PROMPTS, changed), run.activations(PROMPTS), strict=True
    ):
        assert said == pytest.approx(run.predict(prompt, changed), abs=1e-4)
        torch.testing.assert_close(dict(seen), dict(run.activations(prompt)), atol=1e-3, rtol=1e-3)
    assert run.mechanism(prompts=run.prompts(3)).figures["mechanism/steps"] < 12


def test_a_replacement_that_lacks_the_head_axis_is_refused(learned_run):
    with pytest.raises(GraphmechError, match="every head"):
        learned_run.predict(PROMPTS[0], {"head_out.2": lambda outputs: outputs[1].zero_()})
    by_number, by_vector = (
        learned_run.predict(PROMPTS[0], {"head_out.2": one}) for one in (0, torch.zeros(96))
    )
    assert by_number == by_vector != learned_run.predict(PROMPTS[0], {"head_out.2.1": 0})


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda run: graphmech.compare(out="nowhere"), "nothing to compare"),
        (lambda run: graphmech.load_run(7), "is no path"),
        (lambda run: run.prompts(3, "valid"), "no split 'valid'"),
        (lambda run: run.mechanism(split="valid"), "no split 'valid'"),
        (lambda run: run.mechanism(10**7), "takes a count from 1"),
        (lambda run: run.pairs(10**7), "cannot be measured"),
        (lambda run: run.pairs(5, edit="edge"), "no edit 'edge'"),
        (lambda run: run.patch(PROMPTS, "head_out.2.1"), "list of pairs"),
        (lambda run: run.patch([], "head_out.2.1"), "list of pairs"),
        (lambda run: run.patch([PROMPTS], "head_out.2.1"), "index 0: .* equal lengths"),
        (lambda run: run.patch([(PROMPTS[0], 7)], "head_out.2.1"), "index 0: a prompt is text"),
        (lambda run: run.patch([[PROMPTS[0]] * 2], "head_out.2.1"), "the same token after both"),
        (lambda run: run.ablate([]), "list of activations is empty"),
        (lambda run: run.ablate("head_out.2.2"), "no activation"),
        (lambda run: run.ablate("head_out.2.1", at="targets"), "no role .* target"),
        (lambda run: run.ablate("pattern.2"), "use 'zero'"),
        (lambda run: run.answer(None), "a prompt is text"),
        (lambda run: run.predict(PROMPTS[0], {"mlp_out.0": float("nan")}), "holds NaN"),
    ],
)
def test_what_people_try_gets_a_clear_error(learned_run, attempt, words):
    with pytest.raises(GraphmechError, match=words):
        attempt(learned_run)


def test_what_people_try_works(learned_run, moved, tmp_path, monkeypatch):
    assert learned_run.activations(PROMPTS[0]).get("nope") is None
    monkeypatch.chdir(moved)
    monkeypatch.syspath_prepend(moved)
    before = sys.path[:]
    run = graphmech.load_run(".")
    assert sys.path == before
    monkeypatch.chdir(tmp_path)
    words = ("analysis.pictures=false", "logger=csv")
    found = graphmech.evaluate(learned_run, *words, prompts=PROMPTS, out="two")
    assert found.metrics["accuracy/examples"] == 2
    assert "Comparison of 2 runs" in graphmech.compare([learned_run, found], out="both").read_text()
    run.model.embed.weight[3, 0] = torch.nan
    with pytest.raises(GraphmechError, match=r"embed\.weight is not finite"):
        run.answer(PROMPTS[0])


def test_a_position_may_be_a_numpy_integer(learned_run):
    pairs = learned_run.pairs(2)
    patched = learned_run.patch(pairs, "residual.3", at=numpy.int64(-1))
    assert patched.mean == learned_run.patch(pairs, "residual.3", at=-1).mean
    with pytest.raises(GraphmechError, match=r"at=\[\] is no role"):
        learned_run.patch(pairs, "residual.3", at=[])
