"""What the report says that a reward changed, against what the two models really write.

The run is seed 301 of `experiment=search_rewarded`, with the model before the reward as its snapshot.
"""

import shutil
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import pytest

import graphmech
from graphmech.measurements import Subject
from graphmech.measurements.reward import Reward
from graphmech.measurements.stored import StoredFindings
from graphmech.rules.language import Answer, Rules
from graphmech.rules.naming import search_steps
from graphmech.tasks.roles import SCRATCHPAD
from tests.rules.by_hand import ANSWER, SUCCESSORS, rule
from tests.support import ROOT, to_networkx

FOLDER = ROOT / "tests" / "data" / "rewarded"
TURNED = "The reward turned its notes into a search from the goal, which its path follows."


@pytest.fixture(scope="module")
def after():
    return graphmech.load_run(FOLDER)


@pytest.fixture(scope="module")
def before(after):
    return graphmech.load_run(FOLDER, step=after.settings.train.steps)


def verdict_between(first, second):
    """Measures `second` as if a reward had made it out of `first`."""
    settings = second.settings
    no_program = settings.analysis.model_copy(update={"only": ("reward",)})
    setup = replace(second.setup, settings=settings.model_copy(update={"analysis": no_program}))
    subject = Subject(setup, second.model, None, "test", 60)
    subject.before_reward = first.model
    [verdict] = Reward().verdicts(Reward().take(subject).figures)
    return verdict.answer


def test_the_verdict_says_that_the_notes_became_a_search_and_they_did(before, after):
    assert verdict_between(before, after) == TURNED
    far = [
        one for one in after.setup.source.examples("test", 150) if after.task.difficulty(one) > 3
    ]

    def walks_back_to_the_start(answered):
        graph, (start, goal) = to_networkx(answered.graph), answered.query.nodes
        notes, _ = after.task.split_at_then(answered)
        goes_backward = all(graph.has_edge(later, note) for note, later in pairwise(notes))
        return goes_backward and notes[0] == goal and notes[-1] == start

    assert fmean(map(walks_back_to_the_start, after.with_answers(far))) > 0.95
    assert fmean(map(walks_back_to_the_start, before.with_answers(far))) < 0.05


def test_the_verdict_claims_no_gain_where_there_is_none(before, after):
    assert (
        verdict_between(after, after) == "The reward is not shown to change how often it is right."
    )
    assert verdict_between(after, before) == "The reward made its answers worse."


def test_only_the_program_after_the_reward_is_a_backward_search(after):
    found = StoredFindings(after.folder, after.task)
    assert found["program/confirmed"] and found["reward/before/program/confirmed"]
    assert (found["reward/before/program/backward_steps"], found["program/backward_steps"]) == (
        0,
        1,
    )
    assert list(search_steps(after.task, after.program().language))


BACK = rule(1, "target noted", role=SCRATCHPAD, back="source")
ON = rule(2, "source noted", role=SCRATCHPAD, on="target")
BOTH_ENDS = rule(1, "target noted", role=SCRATCHPAD, ends="either")
READS_THE_NOTES = Answer(ANSWER, votes=("scratchpad",), among=("f",))


@pytest.mark.parametrize(
    ("rules", "in_notes", "in_the_path", "is_a_search"),
    [
        ([BACK], {"votes": ("back",)}, READS_THE_NOTES, True),
        ([BOTH_ENDS], {"votes": ("ends",), "but": ("noted",)}, READS_THE_NOTES, True),
        ([BOTH_ENDS], {"votes": ("ends",)}, READS_THE_NOTES, False),
        ([BACK, ON], {"votes": ("back", "on")}, READS_THE_NOTES, False),
        ([BACK], {"votes": ("back",)}, Answer(ANSWER, votes=("f",)), False),
    ],
)
def test_notes_are_a_search_only_if_they_go_backward_and_the_path_reads_them(
    rules, in_notes, in_the_path, is_a_search, after
):
    program = Rules((*rules, SUCCESSORS), (Answer(SCRATCHPAD, **in_notes), in_the_path))
    assert any(step.through_notes for step in search_steps(after.task, program)) == is_a_search


def test_the_report_sets_both_programs_side_by_side(tmp_path, unrendered):
    page = graphmech.write_report(shutil.copytree(FOLDER, tmp_path / "run")).read_text("utf-8")
    for words in (
        TURNED,
        "The program before the reward",
        "The program after the reward",
        "pass@k",
    ):
        assert words in page


def test_a_rewarded_child_is_compared_with_its_parent(after, tmp_path, monkeypatch, unrendered):
    """The child starts from the parent's weights, and takes only steps of reward."""
    monkeypatch.setattr("graphmech.api.crossing.MAX_TEST_EXAMPLES", 40)
    child = graphmech.run_job(
        *(f"init_from={FOLDER}", "train.steps=0", "train.reward.steps=2", "logger=csv"),
        *("callbacks=none", "analysis.only=[accuracy,program]", "analysis.examples=40"),
        *("analysis.program_examples=6", "analysis.pictures=false", f"out={tmp_path / 'child'}"),
    )
    assert child.snapshots == [0, 2] and child.metrics["accuracy/task"] > 0.9
    page = graphmech.compare(FOLDER, child, out=tmp_path / "both").read_text("utf-8")
    assert page.count("After THEN, say the start.") == 2
    assert f"The program of {FOLDER} on the model of {child.path}. Confirmed" in page
    assert f"The program of {child.path} on the model of {FOLDER}." in page


def test_a_program_is_refuted_on_a_model_that_does_not_run_it(before, after):
    theory = after.program().theory.function
    assert not before.check(theory, count=40).partly_confirmed
