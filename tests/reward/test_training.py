"""The stage of reinforcement learning: what it is shown, what it is rewarded for, and its gradient."""

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import networkx as nx
import pandas
import pytest
import torch

import graphmech
from graphmech import GraphmechError
from graphmech.graphs.graph import Graph
from graphmech.models import Reasoner
from graphmech.models.decoding import Sampling
from graphmech.models.gpt import new_gpt
from graphmech.tasks import Query
from graphmech.training.batches import BatchMaker
from graphmech.training.losses import NextTokenLoss
from graphmech.training.reward import RewardPrompts, reward_of, roll_out
from tests.support import (
    ROOT,
    TINY_SEARCH,
    assert_resumes_exactly,
    mostly_slow,
    setup_of,
    tiny_model,
    to_networkx,
)

SETUP = setup_of("experiment=search_rewarded")
TASK = SETUP.task
BRIEF = (*TINY_SEARCH, "train.steps=6", "train.rows=1", "train.reward.steps=6")
FEW_SAMPLES = ("train.reward.prompts=2", "train.reward.group=4")


@pytest.fixture(scope="module")
def demonstrations():
    """What the first stage trains on, once its graphs have their full size."""
    batches = BatchMaker.of(SETUP)
    rows = (row for index in range(40) for row in batches.backbone_examples(index, 0, 1.0))
    return [example for row in rows for example in row]


@pytest.fixture
def easy_reward(monkeypatch):
    """An untrained model earns none of the real reward, and half of this one."""

    def reward(task, answered):
        return float(answered.answer[0] % 2)

    monkeypatch.setattr("graphmech.training.reward.reward_of", reward)
    return reward


def test_the_wanderers_notes_go_either_way_and_do_not_seek_the_start(demonstrations):
    ways = Counter()
    for example in demonstrations:
        graph, start = to_networkx(example.graph), example.query.nodes[0]
        notes, _ = TASK.split_at_then(example)
        assert notes[0] == example.query.nodes[1]
        for note, following in pairwise(notes):
            assert graph.has_edge(note, following) or graph.has_edge(following, note)
            if graph.in_degree(note) == graph.out_degree(note) == 1 and note != start:
                ways["backward" if graph.has_edge(following, note) else "forward"] += 1
    assert ways.total() > 3000
    assert ways["backward"] / ways.total() == pytest.approx(0.5, abs=0.03)


def test_the_wanderers_notes_do_not_depend_on_the_start():
    graph = Graph(((0, 1), (1, 2), (2, 3), (0, 4), (4, 5)))

    def notes_from(start, seed):
        query = Query(TASK.query_forms[0], (start, 3))
        answer = TASK.demonstration(graph, query, random.Random(seed))
        return TASK.split_at_then(TASK.example(graph, query, answer))[0]

    assert all(notes_from(0, seed) == notes_from(2, seed) for seed in range(50))


def test_where_no_step_is_noted_the_wanderers_path_is_a_guess(demonstrations):
    is_right, chances = [], []
    for example in demonstrations:
        graph, (start, goal) = to_networkx(example.graph), example.query.nodes
        notes, path = TASK.split_at_then(example)
        if graph.out_degree(start) > 1 and set(graph.succ[start]).isdisjoint(notes):
            [first_step] = TASK.read_nodes(path.answer[1:2])
            is_right.append(nx.has_path(graph, first_step, goal))
            chances.append(fmean(nx.has_path(graph, step, goal) for step in graph.succ[start]))
    assert len(is_right) > 400
    assert fmean(is_right) == pytest.approx(fmean(chances), abs=0.06)


def test_the_control_notes_nothing_and_guesses_its_path():
    setup = setup_of("experiment=search_rewarded", "task.scratchpad=empty")
    graph = Graph(((0, 1), (1, 2), (0, 3), (3, 4)))
    query, rng = Query(TASK.query_forms[0], (0, 2)), random.Random(0)
    answers = (setup.task.demonstration(graph, query, rng) for _ in range(400))
    drawn = Counter(map(setup.task.vocab.decode, answers))
    assert drawn.keys() == {"THEN 0 1 2 <END>", "THEN 0 3 4 <END>"} and min(drawn.values()) > 160


def test_the_soft_targets_are_the_wanderers_own_chances():
    graph = Graph(((0, 1), (1, 2), (2, 3), (0, 4), (4, 5)))
    query, rng = Query(TASK.query_forms[0], (0, 2)), random.Random(0)
    answers = [TASK.demonstration(graph, query, rng) for _ in range(4000)]
    drawn = Counter(answer[1] for answer in answers)
    targets = Counter(TASK.soft_targets(TASK.example(graph, query, answers[0]))[1])
    assert drawn.keys() == targets.keys()
    for token, count in drawn.items():
        assert count / drawn.total() == pytest.approx(targets[token] / targets.total(), abs=0.03)


def test_the_reward_never_reads_the_notes():
    rng, mark = random.Random(0), TASK.vocab.keyword("THEN")
    any_token = [token for token in range(len(TASK.vocab)) if token != mark]
    for example in SETUP.source.examples("test", 30):
        right_path = TASK.split_at_then(example)[1].answer
        wrong_path = (right_path[0], right_path[-1])
        nonsense = tuple(rng.choices(any_token, k=rng.randrange(10)))
        search = example.answer[: example.answer.index(mark)]
        for notes in ((), nonsense, search):
            assert reward_of(TASK, replace(example, answer=(*notes, mark, *right_path))) == 1
            assert reward_of(TASK, replace(example, answer=(*notes, mark, *wrong_path))) == 0


def test_the_loss_has_the_policy_gradient_of_each_answer_alone(easy_reward):
    model, group = tiny_model(TASK).double(), 4
    prompts = RewardPrompts(SETUP.source.examples("train", 3), seed=5)
    rollout = roll_out(model, TASK, prompts, group)
    loss = NextTokenLoss(0, True).of(model, rollout.batch)

    repeated = [reference for reference in prompts.references for _ in range(group)]
    answers = Reasoner(model, TASK).with_answers(repeated, sampling=Sampling.seeded(1.0, 5))
    rewards = torch.tensor([easy_reward(TASK, answer) for answer in answers]).view(-1, group)
    advantages = (rewards - rewards.mean(1, keepdim=True)).flatten()
    expected, tokens = 0, 0
    for answer, advantage in zip(answers, advantages, strict=True):
        logs = model(torch.tensor([answer.tokens[:-1]]))[0, -len(answer.answer) :].log_softmax(1)
        expected -= advantage * logs[range(len(logs)), answer.answer].sum()
        tokens += abs(advantage) * len(logs)

    assert rollout.mean_reward == pytest.approx(float(rewards.mean())) and rollout.mixed_groups > 0
    weights = list(model.parameters())
    gradients = (torch.autograd.grad(value, weights) for value in (loss, expected / tokens))
    assert all(torch.allclose(*both, atol=1e-6) for both in zip(*gradients, strict=True))


def test_groups_whose_answers_are_all_wrong_give_no_gradient():
    model = tiny_model(TASK)
    rollout = roll_out(model, TASK, RewardPrompts(SETUP.source.examples("train", 2), 0), 4)
    assert (rollout.mean_reward, rollout.mixed_groups) == (0, 0)
    NextTokenLoss(0, True).of(model, rollout.batch).backward()
    assert not any(weight.grad.any() for weight in model.parameters())


@pytest.mark.parametrize("setting", ["experiment=search_rewarded", "graph.nodes=6"])
def test_no_prompt_of_the_reward_has_a_graph_that_is_measured(setting):
    setup = setup_of(setting, "train.reward.steps=100")
    measured = [*setup.source.examples("test", 500), *setup.source.examples("val", 500)]
    measured_graphs = {frozenset(example.graph.edges) for example in measured}
    for index in range(100):
        for example in BatchMaker.of(setup).reward_prompts(index, 0).references:
            assert frozenset(example.graph.edges) not in measured_graphs


def test_a_reward_at_one_look_ahead_sees_no_other():
    setup = setup_of("experiment=search_rewarded", "train.reward.difficulty=[5,5]")
    for example in BatchMaker.of(setup).reward_prompts(0, 0).references:
        assert nx.shortest_path_length(to_networkx(example.graph), *example.query.nodes) == 5


def test_a_job_that_is_cut_off_during_the_reward_resumes_exactly(
    easy_reward, tmp_path, monkeypatch
):
    job = ("experiment=search_rewarded", *BRIEF, *FEW_SAMPLES, "trainer.log_every_n_steps=1")
    whole = assert_resumes_exactly(job, 9, tmp_path, monkeypatch)
    assert whole.history.query("metric == 'train/reward'").step.tolist() == [7, 8, 9, 10, 11, 12]
    before = graphmech.load_run(whole.path, step=6).model
    assert not torch.equal(before.block(0).query.weight, whole.model.block(0).query.weight)


def test_a_model_with_thoughts_never_samples_one_and_can_be_rewarded(easy_reward):
    setup = setup_of("experiment=search_latent", *TINY_SEARCH, "model.thoughts=3")
    task = setup.task
    model = new_gpt(setup.settings.model, len(task.vocab), 0)
    model.unembed.bias.data[task.vocab.thought] = 5
    batch = roll_out(model, task, RewardPrompts(setup.source.examples("train", 3), 0), 6).batch
    assert (batch.tokens == task.vocab.thought).sum() == 3 * 3
    NextTokenLoss(0, True).of(model, batch).backward()
    assert model.block(0).value.weight.grad.any()


def test_a_wanderer_is_not_trained_on_a_file_of_right_answers(tmp_path):
    prompts = [TASK.vocab.decode(example.prompt) for example in SETUP.source.examples("train", 40)]
    (file := tmp_path / "train.txt").write_text("\n".join(prompts))
    with pytest.raises(GraphmechError, match="aimless answers"):
        setup_of("task.scratchpad=wander", "graph.nodes=16", f"data.train_file={file}")


TASKS = ["path", "reachability", "attributed", "substructure", "reversed_path", "next_step"]
USERS_OWN = "common_neighbour"


@pytest.mark.parametrize("task", mostly_slow([*TASKS, USERS_OWN], "reachability", USERS_OWN))
def test_every_task_can_be_rewarded(task, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(examples := ROOT / "docs" / "examples")
    job = ("experiment=smoke", f"task={task}", "logger=csv", "callbacks=none", "train.steps=30")
    measured = ("analysis.only=[reward]", "analysis.examples=20", "analysis.pictures=false")
    reward = ("train.reward.steps=3", "objective=reward/after/accuracy")
    run = graphmech.run_job(*job, *measured, *reward, f"out={tmp_path}", config_dir=examples)
    assert run.metrics["reward/examples"] == 20 and run.snapshots == [30, 33]
    if task == "reachability":  # a guesser does not know which prompts have a path
        assert pandas.read_csv(run.folder.table("reward_difficulty")).guesser.max() < 0.9


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("train.reward.group=1", "no gradient"),
        ("train.reward.prompts=0", "train.reward.prompts"),
        ("train.reward.steps=-1", "train.reward.steps"),
        ("train.reward.lr_share=0", "train.reward.lr_share"),
        ("train.reward.difficulty=[5,2]", "holds nothing"),
        ("train.reward.difficulty=[40,50]", "widen it"),
        ("train.reward.steps=0 train.reward.group=4", "no steps of reward"),
        ("train.reward.steps=0 train.steps=0", "nothing to train"),
        ("train.curriculum.mastery=0.8", "wanderer"),
    ],
)
def test_bad_settings_are_refused_before_training(overrides, words, tmp_path):
    with pytest.raises(GraphmechError, match=words):
        graphmech.run_job("experiment=search_rewarded", *overrides.split(), f"out={tmp_path / 'r'}")
    assert not list(tmp_path.rglob("*.*"))
