"""The graphs of `graph=search`, and each way to search on them."""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import takewhile

import networkx as nx
import pandas
import pytest
import torch

import graphmech
from graphmech import GraphmechError, Subject
from graphmech.config.settings import ModelSettings
from graphmech.graphs.search import frontier_width
from graphmech.measurements.accuracy import scratchpad
from graphmech.models import Hooks, Intervention
from graphmech.models.gpt import new_gpt
from graphmech.tasks.audit import cue_accuracies
from graphmech.training.losses import NextTokenLoss
from graphmech.training.mastery import Mastery
from tests.support import (
    ROOT,
    TINY_SEARCH,
    activations,
    assert_resumes_exactly,
    command_here,
    setup_of,
    tiny_model,
    to_networkx,
)

SETUP = setup_of("experiment=search")


def test_the_look_ahead_is_that_of_networkx_and_is_balanced():
    counts, branches = Counter(), Counter()
    for example in SETUP.source.examples("test", 350):
        graph, (start, goal) = to_networkx(example.graph), example.query.nodes
        depth = SETUP.task.difficulty(example)
        assert nx.is_directed_acyclic_graph(graph)
        assert nx.shortest_path_length(graph, start, goal) == depth
        # A wrong first step goes on for as long, so a shallower search cannot rule it out.
        wrong = [one for one in graph.succ[start] if not nx.has_path(graph, one, goal)]
        assert max(max(nx.shortest_path_length(graph, one).values()) for one in wrong) >= depth - 1
        counts[depth] += 1
        branches["in"] += any(degree > 1 for _, degree in graph.in_degree)
        branches["out"] += any(degree > 1 for node, degree in graph.out_degree if node != start)
    assert sorted(counts) == [*range(1, 9)] and min(counts.values()) > 25
    assert min(branches.values()) > 150


def test_the_frontiers_width_is_that_of_networkx_and_wide_ones_are_common():
    widths, with_longer_routes = Counter(), 0
    for example in SETUP.source.examples("test", 350):
        graph, (start, goal) = to_networkx(example.graph), example.query.nodes
        layers = nx.bfs_layers(graph.reverse(), goal)
        expected = max(map(len, takewhile(lambda layer, s=start: s not in layer, layers)))
        assert frontier_width(example.graph, start, goal) == expected
        widths[expected] += 1
        lengths = set(map(len, nx.all_simple_paths(graph, start, goal)))
        with_longer_routes += len(lengths) > 1
    assert min(widths[width] for width in range(1, 6)) >= 15 and with_longer_routes > 30


@pytest.mark.slow
def test_no_surface_cue_gives_the_first_step_away():
    examples = SETUP.source.examples("test", 3000)
    assert max(cue_accuracies(SETUP.source, examples, [], 2000).values()) < 0.5


def test_a_looped_model_is_its_unrolled_one():
    small = {"d_model": 16, "heads": 2}
    looped = new_gpt(ModelSettings(layers=2, loops=3, **small), 12, 0)
    plain = new_gpt(ModelSettings(layers=4, **small), 12, 1)
    for name, weight in plain.named_parameters():
        shared = name.replace("blocks.2", "blocks.1").replace("blocks.3", "blocks.1")
        weight.data = looped.get_parameter(shared).data
    tokens = torch.tensor([[0, 5, 7, 3, 9]])
    assert torch.allclose(looped(tokens), plain(tokens), atol=1e-6)


def test_the_stream_norm_is_the_function_that_it_claims():
    model = new_gpt(ModelSettings(d_model=16, heads=2, layers=2, loops=3, stream_norm=True), 12, 0)
    tokens = torch.tensor([[0, 5, 7, 3, 9]])
    logits, to_size_1 = model(tokens), partial(torch.nn.functional.rms_norm, normalized_shape=[16])
    for block in model.blocks:
        block.has_gain = False
    scaled = Hooks(interventions=[Intervention("residual", n, None, to_size_1) for n in (1, 2, 3)])
    assert torch.allclose(logits, model(tokens, hooks=scaled), atol=1e-3)
    assert not torch.allclose(logits, model(tokens), atol=1e-2)


def test_a_model_that_masters_nothing_still_meets_the_largest_graphs(tmp_path):
    job = ("experiment=search", *TINY_SEARCH, "model.layers=1", "train.steps=80", "train.rows=1")
    run = graphmech.run_job(*job, "train.curriculum.until=0.9", f"out={tmp_path}")
    assert run.history.query("metric == 'train/nodes'").value.iloc[[0, -1]].tolist() == [5, 10]


def test_a_job_that_stalls_on_its_smallest_graphs_stops_early_and_says_so(tmp_path):
    cannot_learn = ("model.layers=1", "train.optimizer.lr=1e-9", "train.optimizer.muon_lr=1e-9")
    job = ("experiment=search", *TINY_SEARCH, *cannot_learn, "train.steps=170", "train.rows=1")
    run = graphmech.run_job(*job, "train.curriculum.patience=50", f"out={tmp_path}")
    assert run.history.query("stage == 'backbone'").step.max() == 50
    assert "stalled on the smallest graphs" in (tmp_path / "report.html").read_text("utf-8")


def test_the_first_head_starts_on_nearby_tokens_and_the_second_does_not():
    model = new_gpt(SETUP.settings.model, len(SETUP.task.vocab), 0)
    [example] = SETUP.source.examples("test", 1)
    on_the_last_three = activations(model, example.tokens)["pattern.0"][:, 20, 18:21].sum(1)
    assert on_the_last_three[0] > 0.6 and on_the_last_three[1] < 0.25


def test_fixed_embeddings_are_orthogonal_and_stay_as_they_are(tmp_path):
    job = ("experiment=search", *TINY_SEARCH, "model.d_model=48", "train.steps=3")
    run = graphmech.run_job(*job, f"out={tmp_path}")
    directions = torch.nn.functional.normalize(run.model.embed.weight)
    assert torch.allclose(directions @ directions.T, torch.eye(len(directions)), atol=1e-5)


def test_hints_and_later_tokens_are_the_targets_that_they_claim():
    task, size = SETUP.task, len(SETUP.task.vocab)
    for example in SETUP.source.examples("test", 10):
        loss = NextTokenLoss(0, True, future_tokens=1, loop_hints=True)
        _, later, *hints = loss._answer_targets(task, example, 10)
        assert [one[0] - size for one in later[:-1]] == list(example.answer[1:])
        away = nx.shortest_path_length(to_networkx(example.graph), target=example.query.nodes[1])
        assert len(hints) == task.difficulty(example)
        for edges, hint in enumerate(hints):
            nodes = task.read_nodes(tuple(token % size for token in hint[1]))
            assert set(nodes) == {node for node in away if away[node] == edges}


def test_a_scratchpad_holds_the_goals_ancestors_and_only_the_path_is_graded():
    setup = setup_of("experiment=search_scratchpad")
    task = setup.task
    assert task.layout.question_text(
        replace(setup.source.examples("test", 1)[0], answer=())
    ).endswith("PATH")
    for example in setup.source.examples("test", 20):
        graph, (written, path) = to_networkx(example.graph), task.split_at_then(example)
        assert set(written[1:]) == nx.ancestors(graph, written[0])
        assert all(set(graph.succ[one]) & set(written[:n]) for n, one in enumerate(written) if n)
        assert task.is_right(replace(example, answer=example.answer[len(written) :]))
        assert not task.is_right(replace(example, answer=example.answer[: -len(path.answer)]))


def test_hints_for_a_yes_or_a_no_name_the_nodes_at_each_distance_from_the_goal():
    setup = setup_of("experiment=reachability_looped")
    task, size = setup.task, len(setup.task.vocab)
    for example in setup.source.examples("test", 10):
        _, *hints = NextTokenLoss(0, True, loop_hints=True)._answer_targets(task, example, 20)
        layers = nx.bfs_layers(to_networkx(example.graph).reverse(), example.query.nodes[1])
        named = [{token % size for token in at_the_answer} for at_the_answer, _ in hints]
        assert named == [set(task.write_nodes(nodes)) for nodes in layers]


@pytest.mark.parametrize("reads", [True, False])
def test_an_edited_scratchpad_shows_whether_it_is_read(reads):
    setup = setup_of("experiment=search_scratchpad")
    task, subject = setup.task, Subject(setup, tiny_model(setup.task), None, "test", 20)

    def first_step(tokens):
        """Towards the scratchpad's first node, or towards the prompt's goal."""
        example = next(one for one in subject.examples if one.prompt == tokens[: len(one.prompt)])
        start, goal = example.query.nodes
        [goal] = task.read_nodes(tokens[len(example.prompt) :][:1]) if reads else [goal]
        return task.write_nodes(nx.shortest_path(to_networkx(example.graph), start, goal))[1]

    subject.top_tokens = lambda prompts: {one: first_step(one) for one in prompts}
    found = scratchpad.measure(subject)
    assert found["scratchpad/examples"] > 10
    assert (found["scratchpad/followed"], found["scratchpad/followed/unedited"]) == (reads, 0)


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["experiment=search_looped", "model.loops=0"], "model.loops"),
        (["experiment=search", "train.hints=true"], "set model.loops"),
        (["experiment=search_hinted", "task.scratchpad=backward"], "no scratchpad"),
        (["experiment=search_scratchpad", "model.context=100"], "limit is 100"),
        (["experiment=search", "task.scratchpad=forward"], "use backward"),
        (["experiment=search", "graph.look_ahead=20"], "look_ahead"),
    ],
)
def test_what_cannot_work_is_refused_before_training(overrides, words, tmp_path):
    with pytest.raises(GraphmechError, match=words):
        graphmech.run_job(*overrides, "train.steps=1", f"out={tmp_path / 'run'}")
    assert not list(tmp_path.rglob("*.*"))


def test_a_job_that_grows_by_mastery_resumes_exactly(tmp_path, monkeypatch):
    # It masters one level at each test, with no need to learn.
    monkeypatch.setattr(
        Mastery, "_accuracy", lambda self, _, __, done: done not in self.batches.mastered
    )
    job = (
        "experiment=search_hinted",
        *TINY_SEARCH,
        "model.loops=3",
        "train.steps=60",
        "train.rows=1",
    )
    monkeypatch.setattr(Mastery, "_min_level_index", lambda *_: 0)
    whole = assert_resumes_exactly(job, 35, tmp_path, monkeypatch)
    assert whole.history.query("metric == 'train/nodes'").value.unique().tolist() == [5, 6, 7]
    depths = graphmech.load_run(whole.path).folder.table("depth").read_text()
    assert "\n4,0," in depths and "\n3,1," in depths


@pytest.mark.slow
@pytest.mark.parametrize("way", ["hinted", "scratchpad", "future", "latent", "pause", "rewarded"])
def test_every_instrument_runs_on_each_way_under_ddp(way, tmp_path):
    everything = (
        "analysis.only=[accuracy,program,mechanism,examples]",
        "analysis.program_examples=8",
    )
    job = f"experiment=search_{way}", *TINY_SEARCH, *everything, "train.steps=30", "trainer=ddp"
    if way == "rewarded":
        job += ("train.reward.steps=4",)
    run = graphmech.run_job(*job, "analysis.shown_traces=1", f"out={tmp_path / 'run'}")
    assert run.metrics["program/confirmed"] == 0 and (run.path / "traces/1/trace.html").exists()


@pytest.mark.slow
def test_all_the_ways_run_as_one_sweep(tmp_path):
    command_here(
        "experiment=ways_to_search", *TINY_SEARCH, "train.steps=2", "seed=0", f"out={tmp_path}"
    )
    ways = pandas.read_csv(tmp_path / "results.csv").way.tolist()
    assert ways == ["plain", "future", "looped", "hinted", "scratchpad", "latent", "pause"]
    assert "Accuracy by look-ahead" in (tmp_path / "report.html").read_text("utf-8")


def test_the_docs_own_kind_of_graph_asks_one_cycle_against_two(monkeypatch):
    monkeypatch.syspath_prepend(examples := ROOT / "docs" / "examples")
    assert (examples / "cycles.py").read_text() in (ROOT / "docs" / "search.md").read_text("utf-8")
    setup, answers = setup_of("task=reachability", "graph=cycles", config_dir=examples), Counter()
    for example in setup.source.examples("test", 40):
        cycles = len(list(nx.simple_cycles(to_networkx(example.graph))))
        answers[cycles, setup.task.vocab.decode(example.answer[:1])] += 1
    assert answers.keys() == {(1, "YES"), (2, "NO")}
