"""Patching as a user meets it, mostly on a run that an earlier release wrote."""

import json
import shutil

import pandas
import pytest
import torch

import graphmech
from graphmech import GraphmechError, cli
from graphmech.api.answer import Ungraded
from graphmech.explorer.trace_files import trace_as_text
from tests.support import paragraph_of, with_one_example

PROMPT = "4 5 | 1 3 | 4 2 | 5 7 | 3 6 | 2 1 S 4 E 7 PATH 4"
AGAINST = PROMPT.replace("5 7", "2 7")


def test_the_map_is_what_replacing_activations_gives(released_run):
    why = released_run.explain(PROMPT, AGAINST)
    assert why.against == f"<START> {AGAINST}" and why.edited == [10]
    assert str(why) == "editing 5→7 to 2→7 changes the prediction from 5 to 2" and why.followed
    assert why.effects.shape == (6, len(why.tokens)) and why.tokens[0] == "<START>"
    theirs, (five, two) = (
        released_run.activations(AGAINST),
        map(released_run.task.vocab.label, "52"),
    )

    def margin(activations):
        return float(activations["logits"][-1, five] - activations["logits"][-1, two])

    ours = margin(released_run.activations(PROMPT))
    for depth, position in [(1, 10), (2, 11), (3, 11), (4, 23)]:
        name, at = f"residual.{depth}", (torch.arange(24) == position)[:, None]
        patched = released_run.activations(
            PROMPT, {name: lambda old, at=at, name=name: theirs[name].where(at, old)}
        )
        expected = (ours - margin(patched)) / (ours - margin(theirs))
        assert why.effects[depth, position] == pytest.approx(expected, abs=1e-4)
    swapped = released_run.predict(PROMPT, {"residual.2": theirs["residual.2"]})
    assert swapped == pytest.approx(released_run.predict(AGAINST), abs=1e-5)


def test_a_pair_is_found_and_a_few_sites_carry_it(released_run):
    why = released_run.explain(PROMPT)
    assert len(why.edited) == 1 and why.followed
    assert released_run.answer(why.against).text.split()[1] == why.predictions[1] != "5"
    circuit = why.circuit(16)
    assert len(circuit.sites) == 16 and min(circuit.kept_alone, circuit.removed) > 0.9
    assert {link.enters for link in circuit.links} >= {"value", "output"}
    curves = pandas.DataFrame(why.curves()).set_index(["ranking", "sites"])["kept_alone"]
    assert curves["scores", 16] == pytest.approx(circuit.kept_alone, abs=1e-4)
    assert curves["random", 16] < 0.1


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda run: run.explain(PROMPT, f"1 2 | {PROMPT}"), "24 tokens and the one against it 27"),
        (lambda run: run.explain(PROMPT, PROMPT), "predicts 5 after both prompts"),
        (lambda run: run.explain(PROMPT, PROMPT.replace("3 6", "3 8")), "after both prompts"),
        (lambda run: run.explain(PROMPT.removesuffix(" 4")), "rests on no edge; add '4'"),
        (lambda run: run.explain("4 5 | 5 7 S 4 E 7 PATH 4"), "no edit of one node"),
        (lambda run: run.explain("4 5 S 4 E 7 PATH"), "the query has no answer"),
        (lambda run: run.explain("1 2 | " * 400 + PROMPT), "the limit is 1,024"),
        (lambda run: run.explain(PROMPT).circuit(0), "from 1 to 360"),
        (lambda run: run.activations(PROMPT)["patern.1"], "did you mean pattern.1"),
        (lambda run: run.predict(PROMPT, {"mlp_out.5": 0}), "no activation 'mlp_out.5'"),
        (lambda run: run.predict(PROMPT, {"residual.1": torch.ones(3, 96)}), r"shape \[24, 96\]"),
        (lambda run: run.predict(PROMPT, {"residual.1": lambda old: None}), "gives NoneType"),
    ],
)
def test_what_cannot_be_explained_gets_one_line(released_run, ask, words):
    with pytest.raises(GraphmechError, match=words) as caught:
        ask(released_run)
    assert "\n" not in str(caught.value)


def test_the_command_writes_the_circuit(released_run, tmp_path, capsys):
    run = str(released_run.path)
    cli.run(["trace", run, PROMPT, "--against", AGAINST, "--out", str(tmp_path / "a")])
    assert "editing 5→7 to 2→7" in capsys.readouterr().out
    stored = json.loads((tmp_path / "a" / "circuit.json").read_text())
    circuit = released_run.explain(PROMPT, AGAINST).circuit(16)
    assert [site["position"] for site in stored["sites"]] == [
        site.position for site in circuit.sites
    ]
    assert stored["kept_alone"] == pytest.approx(circuit.kept_alone)
    assert {link["source"] for link in stored["links"]} <= {"embedding", *range(16)}
    assert all(("features" in site) == (site["head"] is None) for site in stored["sites"])
    assert (tmp_path / "a" / "circuit.png").exists()

    cli.run(["trace", run, "4 5 | 5 7 S 4 E 7 PATH 4", "--out", str(tmp_path / "b")])
    assert "No circuit: this step has no minimal pair" in capsys.readouterr().out
    assert (tmp_path / "b" / "trace.html").exists()
    with pytest.raises(GraphmechError, match="equal lengths"):
        cli.run(["trace", run, PROMPT, "--against", "4 5 S 4 E 5", "--out", str(tmp_path / "c")])
    assert not (tmp_path / "c").exists()


@pytest.mark.slow
def test_a_job_tells_the_algorithm_of_a_model_that_reads(learned_run, tmp_path, caplog):
    small = "examples=60 traces=12 exact_traces=1 control_steps=0 pairs=60 shown_traces=1"
    small += " program_examples=150"
    overrides = [f"analysis.{one}" for one in small.split()]
    with caplog.at_level("INFO", "graphmech"):
        run = graphmech.run_job(
            f"from_run={learned_run.path}", "logger=csv", "callbacks=none", "transcoder.steps=150",
            "transcoder.buffer_tokens=8192",
            "analysis.card_examples=10", *overrides, f"out={tmp_path / 'run'}",
        )  # fmt: skip
    metrics = run.metrics
    assert metrics["mechanism/pairs"] >= 60 and metrics["mechanism/followed"] > 0.8
    assert metrics["mechanism/kept_alone"] > 0.95 > 0.1 > metrics["mechanism/kept_alone/random"]
    assert metrics["merging/se"] > 3 * metrics["merging/chance"]
    paragraph, page = paragraph_of(metrics), (run.path / "report.html").read_text()
    printed = " ".join(caplog.text.split())
    assert "sites alone carry" in paragraph and "circuit, its hand-off map" in page
    for part in paragraph.split(". "):
        assert part.replace("'", "&#39;") in page
    assert f"16 sites alone carry {metrics['mechanism/kept_alone']:.2f}" in printed
    assert all(rule.sentence in printed for rule in run.program().rules)
    assert (run.path / "program.py").exists()
    assert "the edges that leave the current node" in page
    heads = pandas.read_csv(run.path / "tables" / "heads.csv").set_index(["layer", "head"])
    merging_head = heads.loc[metrics["mechanism/merge_layer"], metrics["mechanism/merge_head"]]
    assert merging_head["patch_effect"] > 0.2


def test_a_model_that_does_not_read_gets_no_story(smoke_run):
    assert smoke_run.metrics["mechanism/pairs"] >= 40
    assert (
        smoke_run.metrics["mechanism/merge_layer"]
        is smoke_run.metrics["mechanism/kept_alone"]
        is None
    )
    assert "Patching finds no circuit." in (smoke_run.path / "report.html").read_text()
    followed = smoke_run.history.query("stage == 'backbone' and metric == 'mechanism/followed'")
    assert followed["step"].tolist() == [125, 250]


def test_an_earlier_runs_report_says_what_it_lacks(released_run, tmp_path, unrendered):
    folder = with_one_example(shutil.copytree(released_run.path, tmp_path / "run"))
    page = graphmech.write_report(folder).read_text()
    assert (
        "Not measured here: <code>program</code>, <code>mechanism</code>." in page
        and "Pairs followed" not in page
    )
    assert "500 examples" in page and "10 nodes" in page


def test_a_step_after_a_wrong_turn_is_explained_by_any_edit_that_changes_it(learned_run):
    why = learned_run.explain(f"{PROMPT} 2")
    assert len(why.edited) == 1 and len(set(why.predictions)) == 2 and not why.followed


def test_a_trace_names_its_target_and_what_was_patched(learned_run):
    trace = learned_run.trace(PROMPT, target="2", against=AGAINST)
    assert "predicting 5" in repr(trace) and "but explaining 2" in repr(trace)
    assert "patching only them has an effect of" in trace_as_text(trace)


def test_a_copy_of_an_ungraded_answer_still_prints():
    assert "not graded" in str(Ungraded("4", None, {})._replace(text="5"))
