"""What the pages and the console say must be true."""

import re
from dataclasses import replace

import pandas
import pytest

import graphmech
from graphmech import GraphmechError, cli, console
from graphmech.measurements.accuracy import Accuracy
from graphmech.measurements.significance import interval
from graphmech.measurements.stored import StoredFindings
from graphmech.report.comparisons import Comparison
from graphmech.report.run_report import metric_row, terminal_summary
from graphmech.report.sweep_pictures import metric_picture
from graphmech.report.verdicts import collect_verdicts, run_questions, sweep_questions
from graphmech.tasks.parsing import parse_prompt
from tests.support import setup_of

PROMPT = "4 5 | 1 3 | 4 2 | 5 7 | 3 6 | 2 1 S 4 E 7 PATH 4"
UNCONFIRMED = {"program/confirmed": 0, "program/partly_confirmed": 0}
FOLLOWS_FEW_EDITS = {"mechanism/followed": 0.3}
AT_CHANCE = {"accuracy/task": 0.18, "accuracy/exist": 0.3}


def judged(run, changes):
    found = StoredFindings(run.folder, run.task)
    found.update(changes)
    for name in (name for name, value in changes.items() if value is None):
        del found[name]
    return collect_verdicts(found)


@pytest.mark.parametrize(
    ("changes", "tones", "said"),
    [
        ({}, "good good plain plain bad", "do not account for the answer"),
        ({"accuracy/task": 0.55}, "bad plain plain plain bad", "has not learned the task"),
        ({"accuracy/world_solver": 0.97}, "mixed good plain plain bad", "an easy one"),
        ({"causal/context_reliance": 0.03}, "good bad plain plain bad", "no evidence of reasoning"),
        ({"causal/context_reliance": 0.35}, "good mixed plain plain bad", "only in part"),
        (
            {"causal/context_reliance": None},
            "good good plain plain bad",
            "It reads them. Where an edit",
        ),
        (
            {"causal/unrelated_edge_loss": 0.8},
            "good good plain plain bad",
            "It reads them. Where an edit",
        ),
        (
            {"causal/context_reliance": None} | FOLLOWS_FEW_EDITS,
            "good plain plain plain bad",
            "cannot be told",
        ),
        ({"mechanism/kept_alone": 0.3}, "good good plain plain bad", "finds no small circuit"),
        ({}, "good good plain plain bad", "but so does the size of the change"),
        (
            {},
            "good good plain plain bad",
            "Further away it does so 0.87 of the time",
        ),
        (
            {"mechanism/kept_alone/change": 0.5},
            "good good plain plain bad",
            "find the sites that matter",
        ),
        (
            {"causal/selected_ablation/free": 0.9, "mechanism/kept_alone/trace_change": 0.6},
            "good good plain plain bad",
            "miss sites that matter",
        ),
        (
            {"causal/selected_ablation/free": 0.9},
            "good good plain plain good",
            "select account for the answer",
        ),
        (
            {"causal/unrelated_edge_loss": 0.8} | FOLLOWS_FEW_EDITS,
            "good plain plain plain bad",
            "any deletion upsets it",
        ),
        ({"causal/predictions": 9}, "good plain plain plain bad", "too few cases to tell"),
        ({"causal/ablated_traces": 4}, "good good plain plain plain", "It has 4 cases"),
        (AT_CHANCE, "bad plain plain plain", "nothing to explain"),
        (AT_CHANCE | {"accuracy/task": 0.01}, "bad plain plain plain", "is below chance"),
        ({"accuracy/task": 0.18}, "bad plain plain plain bad", "recalls the world"),
        ({"look_ahead/1": 0.6}, "good good plain plain bad", "even next to the goal"),
        ({"look_ahead/3": 1, "look_ahead/4": 1}, "good good plain plain bad", "too few choices"),
        (UNCONFIRMED, "good good plain plain bad", "No program was found"),
        ({"program/confirmed": 0}, "good good plain plain bad", "only partly confirmed"),
        ({"program/forward_steps": 0}, "good good plain plain bad", "looks from both ends"),
    ],
)
def test_the_verdicts_follow_the_numbers(learned_run, changes, tones, said):
    given = judged(learned_run, changes)
    found = run_questions(given)
    assert [one.tone for one in found] == tones.split()
    texts = [text for one in found for _, text in one.answers]
    assert said in " ".join(texts + [f"{one.evidence} {one.details}" for _, one in given])


def test_the_console_says_everything_once_and_briefly(learned_run):
    whole = terminal_summary(learned_run.folder, learned_run.setup)
    rest = terminal_summary(learned_run.folder, learned_run.setup, printed=("accuracy", "program"))
    assert len(whole.splitlines()) < 30 and whole.count("`successors` holds") == 1
    assert "be trusted? No." in rest and "successors" not in rest and "learn the task" not in rest


def test_the_report_of_a_model_that_has_not_learned_warns_and_shows_no_green(smoke_run):
    page = (smoke_run.path / "report.html").read_text()
    assert (
        '<p class="warning">This model has not learned' in page
        and 'class="verdict good"' not in page
    )


def test_each_row_has_its_own_count_and_both_variances_are_given(learned_run):
    metrics = learned_run.metrics
    found = StoredFindings(learned_run.folder)
    declared = (one for measurement in found.measurements.values() for one in measurement.metrics)
    cases = {one.name: metric_row(found, one)[2] for one in declared}
    assert cases["accuracy/task"] == "2,000 answers" and cases["memorization/recall"] == "10 nodes"
    assert cases["transcoder/fvu"] == cases["transcoder/answer_fvu"] == "500 examples"
    assert cases["merging/se"] == f"{metrics['merging/traces']} traces"
    assert cases["circuit/replacement"] == "20 traces"
    assert (
        cases["mechanism/kept_alone"]
        == f"{round(metrics['mechanism/followed'] * metrics['mechanism/pairs'])} pairs"
    )


def test_the_score_beside_a_picture_is_the_pruned_graphs(demo_folder):
    run, page = graphmech.load_run(demo_folder), (demo_folder / "report.html").read_text()
    trace = run.trace(pandas.read_json(demo_folder / "traces" / "prompts.json")[0][0])
    said = float(re.search(r"replacement\s+score of (\d\.\d\d)", page)[1])
    assert (
        said
        == pytest.approx(trace.pruned_scores.replacement, abs=0.006)
        != trace.scores.replacement
    )
    with pytest.raises(GraphmechError, match="nothing is overwritten"):
        cli.run(["demo", "--out", str(demo_folder)])


def test_the_shipped_run_is_what_its_figures_say(learned_run):
    prompts = learned_run.prompts(30)
    assert sum(learned_run.answer(prompt).correct for prompt in prompts) >= 29
    assert learned_run.settings.model == setup_of().settings.model
    assert learned_run.settings.train == setup_of().settings.train


@pytest.mark.parametrize(
    ("task", "text", "answer", "slip"),
    [
        ("path", "0 1 | 1 2 | 0 3 | 3 4 | 4 2 | 0 5 S 0 E 2", "0 3 4 2 <END>", None),
        (
            "path",
            "0 1 | 1 2 | 0 3 | 3 4 | 4 2 | 0 5 S 0 E 2",
            "0 3 2 <END>",
            2,
        ),  # the detour is no slip
        (
            "path",
            "0 1 | 1 2 | 0 3 | 3 4 | 4 2 | 0 5 S 0 E 2",
            "0 5 2 <END>",
            1,
        ),  # a dead end is one
        ("path", "0 1 | 1 2 S 0 E 2", "1 2 <END>", 0),
        ("path", "0 1 | 1 2 S 0 E 2", "0 1 <END>", 2),
        ("path", "0 1 | 1 2 S 0 E 2", "0 1 2 2 <END>", 3),
        ("path", "0 1 | 3 2 S 0 E 2", "0 1 2 <END>", None),
        ("attributed", "0A 1B | 1B 2A S 0A E 2A", "0 A 1 A 2 A <END>", 3),
        ("substructure", "1 2 | 1 3 | 2 3 | 2 4 | 3 4 T", "3 2 1 , 2 3 5 <END>", 6),
        ("substructure", "1 2 | 1 3 | 2 3 | 2 4 | 3 4 T", "1 2 3 <END>", 3),
        ("substructure", "1 2 | 1 3 | 2 3 | 2 4 | 3 4 T", "1 2 , 2 3 4 <END>", 2),
        ("substructure", "1 2 | 2 3 T", "1 2 3 <END>", 0),
    ],
)
def test_the_first_wrong_step(task, text, answer, slip):
    task = setup_of(f"task={task}").task
    assert (
        task.first_slip(replace(parse_prompt(task, text), answer=task.vocab.encode(answer))) == slip
    )


def test_a_query_with_no_path_is_not_graded_wrong(learned_run, tmp_path, capsys):
    prompt = "4 5 | 1 7 S 4 E 7 PATH 4"
    assert learned_run.answer(prompt).correct is None
    cli.run(["trace", str(learned_run.path), prompt, "--out", str(tmp_path)])
    printed, page = capsys.readouterr().out, (tmp_path / "trace.html").read_text()
    assert "not graded: no path exists" in printed and "wrong" not in printed
    assert "but no path exists for this query" in page and "which is wrong" not in page


def test_a_target_is_what_the_header_and_the_ranking_describe(learned_run):
    trace = learned_run.trace(PROMPT, target="2")
    page, (token, probability) = graphmech.explore(trace).html, trace.explained_token
    assert token == "2" and probability == pytest.approx(learned_run.predict(PROMPT)["2"], rel=1e-3)
    assert "What leads to <code>2</code>" in page and "does not choose: it predicts 5" in page
    assert trace.context_reliance is None
    without_its_rival = learned_run.predict(PROMPT.replace("4 5 | ", ""))
    assert trace.edge_deletions[0] == pytest.approx(without_its_rival["2"], rel=1e-3)


def test_each_slow_part_of_a_trace_shows_progress(learned_run, monkeypatch, capsys):
    monkeypatch.setattr(console, "_SLOW_AFTER_SECONDS", 0)
    graphmech.explore(learned_run.trace(PROMPT))
    shown = capsys.readouterr().err
    for doing in (
        "tracing layer",
        "patching the stream",
        "running prompts",
        "splitting edges by head",
    ):
        assert doing in shown


def comparison_table(values, **others):
    return [
        {"job": f"{drop}/{seed}", "data.edge_drop": drop, "seed": str(seed), "accuracy/task": value}
        | others
        for drop, by_seed in values.items()
        for seed, value in enumerate(by_seed)
    ]


def test_an_interval_stays_within_what_is_possible():
    assert interval([0.1, 0.2, 0.72]) == pytest.approx((-0.487, 1.167), abs=1e-3)
    assert interval([0.1, 0.2, 0.72], (0, 1)) == (0, 1)
    jobs = pandas.DataFrame(comparison_table({"0.3": [0.1, 0.2, 0.72]}))
    [panel] = metric_picture(Comparison(jobs, ["data.edge_drop"], Accuracy.metrics[0])).panels
    drawn = {one.mark: one.y for one in panel.series}
    assert (drawn["dots"], drawn["spans"]) == ([0.1, 0.2, 0.72], [0, 1])


@pytest.mark.parametrize(
    ("values", "said"),
    [
        # The differences are 0.3, 0.31 and 0.29, and t is 4.303.
        ({"0.3": [0.2, 0.4, 0.6], "0.6": [0.5, 0.71, 0.89]},
        "edge_drop matters: over 3 seeds, the 95% interval of the change is +0.275 to +0.325"
        ),
        ({"0.3": [0.2, 0.4, 0.6], "0.6": [0.9, 0.3, 0.9]},
        "not shown to matter: over 3 seeds, the 95% interval of the change is -0.694 to +1.000"
        ),
        ({"0.3": [0.2], "0.6": [0.9]}, "from 0.200 to 0.900."),
        ({"0.3": [0.2, 0.2], "0.6": [0.9, None]}, "from 0.200 to 0.900."),
        ({"0.1": [0.5, 0.5], "0.3": [0.2, 0.3], "0.6": [0.9, 0.8]},
        "0.3 to 0.6, the widest gap among its 3 values"
        ),
    ],
)  # fmt: skip
def test_what_a_key_changed_and_how_sure_that_is(values, said):
    swept = ["data.edge_drop", "seed"]
    assert said in str(
        Comparison(
            pandas.DataFrame(comparison_table(values)), swept, Accuracy.metrics[0]
        ).change_by(swept[0])
    )


def test_a_sweep_with_a_half_trained_model_shows_no_green(learned_run):
    good, mixed = (
        sweep_questions(
            {
                str(one): judged(learned_run, {"accuracy/task": one})
                for one in (0.99, lowest, 0.97, 1)
            }
        )
        for lowest in (0.98, 0.55)
    )
    assert [one.tone for one in good[:2]] == ["good", "good"]
    assert good[0].answers == [("accuracy", "In 4 of 4 jobs, the model has learned the task.")]
    assert "good" not in [one.tone for one in mixed]
    assert ("accuracy", "In 1 of 4 jobs, the model has not learned the task.") in mixed[0].answers
    program, patching = (text for _, text in good[3].answers)
    assert program.startswith("In 4 of 4 jobs, it runs a short program that searches forward")
    assert patching == "In 4 of 4 jobs, patching finds a circuit."


def test_two_runs_are_named_where_their_answers_differ(learned_run):
    other = {"program/forward_steps": 0, "program/backward_steps": 1}
    how = sweep_questions({"a": judged(learned_run, {}), "b": judged(learned_run, other)})[3]
    said = [text for name, text in how.answers if name == "program"]
    assert [text[:4] for text in said] == ["In a", "In b"] and "backward" in said[1]
