"""Statements that could mislead, each against the rules, the figures or the model that it speaks of."""

import re
import shlex
import shutil
from dataclasses import replace
from itertools import product

import numpy as np
import pandas
import pytest
import yaml

import graphmech
from graphmech import Metric, Verdict
from graphmech.measurements.cards import Card, feature_cards, token_facts
from graphmech.measurements.fidelity import recorded_batches
from graphmech.measurements.findings import Findings
from graphmech.measurements.mechanism.section import needed_units_sentence
from graphmech.measurements.program.verdict import program_verdict, search_sentence
from graphmech.measurements.stored import StoredFindings
from graphmech.report.check_report import write_check_report
from graphmech.report.comparisons import Comparison
from graphmech.report.sweep_findings import Effect, findings_box
from graphmech.report.verdicts import NamedVerdict, has_not_learned, sweep_questions
from graphmech.rules.language import Answer, Filter, Keep, Match, Rule, Rules
from graphmech.store import RunFolder, read_json, write_json
from graphmech.tasks.roles import SCRATCHPAD
from graphmech.theories import results, sentences
from graphmech.theories.heads import Head
from tests.report.layout import is_in_view, set_in_a_wide_typeface
from tests.report.test_sentences import AT_CHANCE, judged
from tests.rules.by_hand import ANSWER
from tests.support import ROOT, command_here

# What a program does


def rule(name, end, *matches, role=ANSWER, **fields):
    """Returns a rule that keeps the edges which meet all the matches, each written as "target goal"."""
    filters = tuple(Filter((Match(*match.split()),)) for match in matches)
    return Rule((Head(1, 0),), role, filters, (Keep(name, end),) if name else (), **fields)


SUCCESSORS = rule("successors", "target", "source current")
BEFORE_GOAL = rule("before_goal", "source", "target goal")
DIRECT = rule("direct", "target", "source current", "target goal")


@pytest.mark.parametrize(
    ("rules", "said"),
    [
        ([SUCCESSORS, BEFORE_GOAL],
         " that looks from both ends, at the edges of the current node and the goal."),
        ([SUCCESSORS, replace(BEFORE_GOAL, confirmed=False)],
         " that looks at the edges of the current node."),
        ([SUCCESSORS, DIRECT], " that looks at the edges of the current node."),
        ([BEFORE_GOAL], " that looks at the edges of the goal."),
        ([DIRECT], "."),
    ],
)  # fmt: skip
def test_only_confirmed_rules_say_where_a_program_looks(rules, said):
    assert search_sentence(Rules(tuple(rules)), {}) == f"It runs a short program{said}"


FETCH = rule("", "", "target noted", role=SCRATCHPAD)
READS_NOTES = Answer(ANSWER, votes=("scratchpad", "successors"))


@pytest.mark.parametrize(
    ("note_rule", "path", "is_a_search"),
    [
        (rule("next", "source", "target scratchpad"), READS_NOTES, True),
        (rule("next", "source", reads_notes=True), READS_NOTES, True),
        (rule("next", "source", "target noted"), Answer(ANSWER, votes=("fetched",)), True),
        (rule("next", "target", "source scratchpad"), READS_NOTES, False),
        (rule("next", "source", "target goal"), READS_NOTES, False),
        (rule("next", "source", "target scratchpad"), Answer(ANSWER, votes=("successors",)), False),
    ],
)
def test_a_scratchpad_is_a_backward_search_if_notes_lead_into_notes_and_the_path_reads_them(
    note_rule, path, is_a_search
):
    reads_fetched = rule("fetched", "target", "source current", reads_notes=True)
    rules = (FETCH, replace(note_rule, role=SCRATCHPAD), SUCCESSORS, reads_fetched)
    program = Rules(rules, (Answer(SCRATCHPAD, votes=("next",)), path))
    assert ("writes out a backward search" in search_sentence(program, {})) == is_a_search


def test_a_model_that_is_said_to_write_a_backward_search_writes_one():
    run = graphmech.load_run(ROOT / "tests" / "data" / "rewarded")
    answer = program_verdict(StoredFindings(run.folder)).answer
    assert "writes out a backward search in its scratchpad" in answer
    leads_into_a_note = []
    for example in run.with_answers(run.setup.source.examples("test", 40)):
        notes, _ = run.task.split_at_then(example)
        start, goal = example.query.nodes
        known = [goal]
        for note in notes:
            if any((start, node) in example.graph.index for node in known):
                break  # the search has arrived
            if note != goal:
                leads_into_a_note.append(any((note, node) in example.graph.index for node in known))
            known.append(note)
    assert len(leads_into_a_note) > 20 and np.mean(leads_into_a_note) > 0.9


# Figures that are null


def test_a_test_with_no_figure_is_not_said_to_have_failed(tmp_path):
    tests = {
        "said": results.Test(0.5, 0.9, 100, (0.4, 0.6), "failed"),
        "alone": results.Test(None, None, 100, None, "not tested"),
    }
    result = results.CheckResult("mine", tests, [], {"let_in": None})
    said, alone = (fault.sentence for fault in sentences.faults_of(result))
    assert "fails said with 0.50 on 100 steps." in said and "lets in" not in said
    assert alone == "The theory is not tested by alone, whose figure is undefined on its 100 steps."
    write_check_report(tmp_path, [result], ["pass"], [])
    page = (tmp_path / "report.html").read_text()
    assert 'data-title="Alone">not tested<' in page and "0.50 [0.40, 0.60] ✗" in page


@pytest.mark.parametrize(
    ("statuses", "answer", "named"),
    [
        (["not tested", "not tested"], "could not be tested here", "said"),
        (["not tested", "failed"], "does not hold here", "alone"),
    ],
)
def test_a_stored_program_is_refuted_only_by_a_test_that_ran(statuses, answer, named):
    rows = [
        {"look": None, "test": test, "status": status, "sentence": test}
        for test, status in zip(("said", "alone"), statuses, strict=True)
    ]
    metrics = {"program/partly_confirmed": 0, "program/stored": 1}
    verdict = program_verdict(Findings(metrics, {"theory_tests": rows, "theory_faults": rows}))
    assert answer in verdict.answer and verdict.evidence == named


def test_an_old_run_whose_tests_had_no_figures_is_not_said_to_have_failed_them():
    findings = StoredFindings(RunFolder.open(ROOT / "tests" / "data" / "format_4"))
    assert "program/said" not in findings and "fail" not in program_verdict(findings).evidence


# Heads and MLPs


def test_only_the_units_that_matter_in_the_table_are_named():
    losses = {"MLP 1": 0.4, "Head 2.1": 0.06} | {f"MLP {layer}": 0.005 for layer in range(2, 12)}
    assert needed_units_sentence(losses).startswith(
        "MLP 1 and Head 2.1 each cost 0.05 or more, and no other unit costs more than 0.005."
    )
    assert needed_units_sentence({"MLP 1": 0.004}).startswith("No unit costs more than 0.004.")


# Advice


def test_the_advice_on_untested_traces_is_a_command_that_tests_them(
    smoke_run, tmp_path, monkeypatch
):
    few = ("logger=csv", "analysis.examples=20", "analysis.pictures=false")
    exported = graphmech.export_run(smoke_run, tmp_path / "exported")
    out = tmp_path / "my run, imported"
    graphmech.import_model(exported, *few, "analysis.only=[accuracy]", out=out)
    advice = re.search(r"no transcoders\. <code>(.*?)</code>", (out / "report.html").read_text())
    program, *words = shlex.split(advice[1].replace("&#39;", "'"))
    monkeypatch.chdir(tmp_path)
    short = ("transcoder.steps=3", "transcoder.buffer_tokens=2048", "callbacks=none")
    only = ("analysis.only=[circuits]", "analysis.exact_traces=1")
    command_here(*words, *few, *short, *only, "out=traced")
    assert program == "graphmech"
    assert graphmech.load_run(tmp_path / "traced").metrics["circuit/traces"] == 1


# Sweeps


def test_a_model_at_chance_is_counted_among_those_that_have_not_learned(learned_run):
    changes = [{"accuracy/task": 0.55}, AT_CHANCE, AT_CHANCE]
    jobs = {str(job): judged(learned_run, change) for job, change in enumerate(changes)}
    learned, *_, trusted = sweep_questions(jobs)
    assert learned.yes_or_no == "No." and [text for _, text in learned.answers] == [
        "In 3 of 3 jobs, the model has not learned the task. In 2 of those, the model is at chance."
    ]
    assert trusted.yes_or_no == "No in 1 of 3 jobs."


def test_a_box_gives_the_answer_that_the_jobs_own_reports_give(learned_run):
    # The traces rank sites well here, but their features still fail the ablation.
    both = dict.fromkeys("ab", judged(learned_run, {"mechanism/kept_alone/change": 0.5}))
    trusted = sweep_questions(both)[-1]
    assert (trusted.yes_or_no, trusted.tone) == ("No.", "bad")
    assert "do not account for the answer" in trusted.answers[0].text

    jobs = both | {"c": judged(learned_run, {"accuracy/task": 0.55})}
    learned = sweep_questions(jobs, {"a": "wide", "b": "wide", "c": "thin"})[0]
    assert learned.yes_or_no == "Yes in 2 and no in 1 of 3 jobs."
    assert learned.answers[0].text.startswith("In 1 of 3 jobs (`thin`), the model has not")
    split = sweep_questions(jobs, {"a": "wide", "b": "thin", "c": "thin"})[0]
    assert not any("`" in text for _, text in split.answers)


def test_a_users_warning_does_not_say_that_the_model_has_not_learned():
    assert not has_not_learned(
        [NamedVerdict("mine", Verdict("bad", "Slow.", warning="It is slow."))]
    )


REACH = Metric("look_ahead/reach", "Reach", bounds=None)


def change_in_reach(reaches):
    rows = [
        {"way": way, "seed": seed, REACH.name: reach}
        for way, by_seed in reaches.items()
        for seed, reach in enumerate(by_seed)
    ]
    return Comparison(pandas.DataFrame(rows), ["way", "seed"], REACH).change_by("way")


@pytest.mark.parametrize(
    ("reaches", "said"),
    [
        ({"a": [2, 2, 3], "b": [10, 10, 10], "c": [2, 2, 2]}, "`b` looks furthest."),
        ({"a": [2, 2, 3], "b": [10, 10, 10], "c": [10, 14, 8]},
         "looks furthest, but `b` looks further than `a`."),
        ({"a": [2, 9, 3], "b": [10, 4, 10], "c": [5, 6, 4]}, "`way` is not shown to matter."),
        ({"a": [2], "b": [10]}, "`way` is not tested, since that takes two seeds or more."),
        ({"a": [2, 2], "b": [10, 10]}, "the seeds agree exactly"),
    ],
)  # fmt: skip
def test_a_way_looks_furthest_only_if_it_is_shown_to_beat_every_other(reaches, said):
    box = findings_box([Effect("accuracy", REACH, change_in_reach(reaches))])
    text = " ".join(text for _, text in box.answers)
    assert said in text and ("` looks furthest" in text) == ("`b` looks furthest" in said)


def test_of_two_equal_ways_luck_seldom_makes_one_the_leader():
    """The key does matter here, so the F-test is no guard, and the two best ways are the noisy ones."""
    rng = np.random.default_rng(0)

    def leader(advantage):
        means, spreads = {"a": 0, "b": 20, "c": 20 + advantage}, {"a": 0.1, "b": 1, "c": 1}
        return change_in_reach(
            {way: rng.normal(means[way], spreads[way], 3) for way in means}
        ).leader

    assert np.mean([leader(0) is not None for _ in range(80)]) <= 0.05
    assert np.mean([leader(20) == "c" for _ in range(10)]) >= 0.7


def test_a_sweeps_finding_is_on_its_first_screen(
    page, learned_run, tmp_path, unrendered, monkeypatch
):
    """The jobs are copies of one run, each with a setting, a seed and an accuracy of its own."""
    # Jobs with the same weights would count as one seed.
    monkeypatch.setattr(RunFolder, "weights_digest", lambda folder: folder.path.name)
    folders = []
    for (drop, accuracy), seed in product([(0.3, 0.99), (0.6, 0.6)], range(3)):
        folder = RunFolder(shutil.copytree(learned_run.path, tmp_path / f"{drop}_{seed}"))
        config = yaml.safe_load(folder.config_file.read_text())
        config["seed"], config["data"]["edge_drop"] = seed, drop
        folder.config_file.write_text(yaml.safe_dump(config))
        noise = 0.01 * seed * drop
        write_json(
            folder.metrics_file,
            read_json(folder.metrics_file) | {"accuracy/task": accuracy + noise},
        )
        folders.append(folder.path)
    page.goto(graphmech.compare(folders, out=tmp_path / "all").as_uri())
    set_in_a_wide_typeface(page)
    assert "data.edge_drop matters for Accuracy." in page.inner_text(".verdict p")
    assert page.inner_text(".warning").endswith("every job with data.edge_drop=0.6.")
    for width, height in ((390, 800), (1280, 720)):
        page.set_viewport_size({"width": width, "height": height})
        assert is_in_view(page, ".verdict p")


# Features' labels


def test_a_label_is_true_wherever_its_card_shows_the_feature_firing(learned_run):
    task, transcoder = learned_run.task, learned_run.transcoder
    examples = learned_run.setup.source.examples("val", 40)
    cards = feature_cards(learned_run, transcoder, examples)
    # The highest activations are found anew here, on one example at a time.
    facts, activations = [], []
    for example in examples[:20]:
        [batch] = recorded_batches(learned_run.model, transcoder, [example])
        facts += token_facts(task, example)[1:-1]
        activations.append(transcoder.encode(batch.mlp_inputs).detach().numpy())
    by_layer = np.concatenate(activations, axis=1)

    checked = 0
    for layer, of_layer in enumerate(cards):
        for feature, card in enumerate(of_layer):
            for value, text in card.top if card else ():
                tokens = np.flatnonzero(abs(by_layer[layer, :, feature] - value) < 1e-3)
                stated = {card.label, f"token {text.split()[-1]}"}
                assert any(stated <= set(facts[token]) for token in tokens)
                checked += 1
    assert checked > 1000 and sum(bool(card and card.is_telling) for card in cards[0]) > 10


@pytest.mark.parametrize(
    ("f1", "cases", "is_telling"),
    [(0.9, 20, True), (0.9, 19, False), (0.35, 500, False), (0.9, None, False)],
)
def test_a_label_names_a_feature_only_if_it_beats_chance_on_enough_cases(f1, cases, is_telling):
    assert Card("token 4", f1, 0.3, 0.1, [], cases).is_telling == is_telling
