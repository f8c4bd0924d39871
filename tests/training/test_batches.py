import json
import random
from itertools import chain

import pytest
import torch
import torch.nn.functional as F

import graphmech
from graphmech.models.gpt import Hooks
from graphmech.tasks.parsing import parse_prompt
from graphmech.tasks.vocab import START
from graphmech.training.batches import BatchMaker
from graphmech.training.packing import Supervised, collate, pack_row
from tests.support import batch_loss, setup_of, tiny_model


def maker_of(*overrides):
    setup = setup_of(*overrides)
    return BatchMaker(setup.source, setup.settings.train)


@pytest.fixture(params=["path", "attributed", "substructure"])
def packed(request):
    """Two subgraphs with many queries each, and each example's hard targets."""
    setup = setup_of(
        f"task={request.param}", *["task.patterns=[T,C,D]"] * (request.param == "substructure")
    )
    task, rng, rows = setup.task, random.Random(0), []
    for _ in range(2):
        graph, _ = setup.source.draw(rng, "train")
        examples = [
            task.example(graph, q, task.solve(graph, q, rng))
            for q in task.queries(graph, "train")[:20]
        ]
        rows.append([Supervised(one, [[(token,) for token in one.answer]]) for one in examples])
    return tiny_model(task), rows


def test_a_packed_row_gives_the_logits_of_its_examples_one_by_one(packed):
    model, rows = packed
    batch = collate([pack_row(row, 1.0) for row in rows])
    logits = model(batch.tokens, batch.positions, Hooks(batch.mask()))
    views = {
        tuple(tokens[seen].tolist()): found[seen]
        for tokens, mask, found in zip(batch.tokens, batch.mask()[:, 0], logits, strict=True)
        for seen in mask
    }
    for example, *_ in chain(*rows):
        alone = model(torch.tensor([example.tokens[:-1]]))[0]
        torch.testing.assert_close(views[example.tokens[:-1]], alone)


def test_short_rows_share_lines_and_none_is_lost():
    batch = maker_of("task=substructure", "train.rows=40").backbone_batch(0, 0, 1)
    assert len(batch.tokens) < 20
    assert (batch.is_real & (batch.tokens == START)).sum() == 40
    assert (~batch.is_real).float().mean() < 0.15


@pytest.mark.parametrize("prompt_weight", [0.0, 0.3, 1.0])
def test_the_loss_is_weighted_cross_entropy_with_each_listing_counted_once(packed, prompt_weight):
    model, rows = packed
    total = weight = 0
    for row in rows:
        for place, (example, *_) in enumerate(row):
            tokens = torch.tensor(example.tokens)
            weights = torch.ones(len(tokens))
            weights[: len(example.prompt)] = prompt_weight
            weights[: len(example.listing)] *= place == 0
            total += (
                F.cross_entropy(model(tokens[None, :-1])[0], tokens[1:], reduction="none")
                @ weights[1:]
            )
            weight += weights[1:].sum()
    batch = collate([pack_row(row, prompt_weight) for row in rows])
    torch.testing.assert_close(batch_loss(model, batch), total / weight)


def test_soft_targets_share_one_tokens_weight():
    task = setup_of().task
    example = parse_prompt(task, "0 1 | 0 2 | 1 3 | 2 3 | 0 4 S 0 E 3")
    example = task.example(example.graph, example.query, task.vocab.encode("0 2 3 <END>"))
    row = pack_row([Supervised(example, [task.right_tokens(example)])], 0)
    fork = {
        task.vocab.words[token]: share
        for at, token, share in zip(
            row.target_columns, row.target_tokens, row.target_weights, strict=True
        )
        if at == len(example.prompt)
    }
    assert fork == {"1": 0.5, "2": 0.5}


def test_a_batch_depends_on_seed_step_and_rank_alone():
    def tokens(seed, step, rank):
        return (
            maker_of(f"seed={seed}", "graph.seed=0").backbone_batch(step, rank, 0.5).tokens.tolist()
        )

    first = tokens(0, 3, 0)
    assert first == tokens(0, 3, 0)
    assert first not in (tokens(1, 3, 0), tokens(0, 4, 0), tokens(0, 3, 1))


def listed_graphs(maker, progress):
    task, batch = maker.source.task, maker.backbone_batch(0, 0, progress)
    rows = task.vocab.decode(batch.tokens[batch.is_real].tolist()).split("<START>")[1:]
    listings = [row.split(" S ")[0] for row in rows]
    return [parse_prompt(task, f"{listing} S 0 E 1").graph for listing in listings]


def test_the_curriculum_grows_subgraphs():
    maker = maker_of("train.curriculum.start_nodes=4", "train.curriculum.until=0.5")
    assert [maker.level(0, progress).nodes for progress in (0, 0.25, 0.49, 0.5, 1)] == [
        4,
        5,
        9,
        10,
        10,
    ]
    assert max(len(graph.nodes) for graph in listed_graphs(maker, 0)) == 4
    assert maker_of("train.curriculum.until=0").level(0, 0).nodes == 10


def test_the_id_curriculum_widens_its_pool_and_then_ends():
    maker = maker_of("experiment=path_tiny", "train.id_curriculum.until=0.8")
    known = maker.source.task.world.graph.index
    assert [maker.level(0, progress).id_count for progress in (0, 0.7, 0.8)] == [10, 50, None]
    assert max(max(graph.nodes) for graph in listed_graphs(maker, 0)) < 10
    assert any(edge not in known for graph in listed_graphs(maker, 0.7) for edge in graph.edges)
    assert all(edge in known for graph in listed_graphs(maker, 0.9) for edge in graph.edges)


def test_truncation_cuts_a_share_of_the_edge_lists():
    maker = maker_of("data.truncate=0.5", "train.rows=200", "train.queries=1")
    opener, batch = maker.source.task.vocab.keyword("S"), maker.backbone_batch(0, 0, 1)
    lengths = batch.positions[batch.tokens == opener].tolist()
    assert sum(length < 87 for length in lengths) / 200 == pytest.approx(0.5, abs=0.1)


def test_a_training_file_gets_its_loops_from_the_first_step(tmp_path):
    file = tmp_path / "train.jsonl"
    drawn = graphmech.sample(n=60, split="train")
    file.write_text("\n".join(map(json.dumps, drawn.examples)))
    looped = ("model.layers=2", "model.loops=10")
    sampled = BatchMaker.of(
        setup_of(*looped, "data.max_nodes=10", "train.curriculum.start_nodes=3")
    )
    fixed = BatchMaker.of(setup_of(*looped, f"data.train_file={file}"))
    assert sampled.loops_at(sampled.level(0, 0.0)) < 10
    assert fixed.level(0, 0.0) == fixed.level(1199, 1.0)
    assert fixed.loops_at(fixed.level(0, 0.0)) == 10
