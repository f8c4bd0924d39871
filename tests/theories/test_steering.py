"""The passes behind the tests, against the plain forward pass and against hand arithmetic."""

import pytest
import torch

from experiments.planted import PLANS, SOURCE, TOKEN, _Builder, planted_model, planted_source
from graphmech.models import Hooks, Intervention, Reasoner
from graphmech.tasks.parsing import parse_prompt
from graphmech.theories.edge_tokens import EdgeLocator
from graphmech.theories.heads import Head
from graphmech.theories.steering import Recording, Steer, pointed
from graphmech.theories.steps import Passage
from graphmech.theories.uniform_attention import Variant, top_tokens_under_uniform_attention
from tests.support import setup_of, tiny_model

PROMPT = "4 5 | 4 2 | 5 7 | 3 6 S 4 E 7 PATH 4 5"


def test_pointing_moves_the_attention_on_edges_and_keeps_its_split():
    # The keys are <START>, two edges of a source and a target each, and one token of the query.
    pattern = torch.tensor([0.2, 0.1, 0.5, 0.0, 0.1, 0.1])
    kinds = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 0], [0, 1], [0, 0.0]])
    second_edge, both_edges = torch.tensor([0, 0, 0, 1, 1, 0]).bool(), kinds.any(1)
    assert pointed(pattern, kinds, second_edge).tolist() == pytest.approx(
        [0.2, 0, 0, 0.1, 0.6, 0.1]
    )
    spread = [0.2, 0.05, 0.3, 0.05, 0.3, 0.1]
    assert pointed(pattern, kinds, both_edges).tolist() == pytest.approx(spread)


@pytest.mark.parametrize("back", [0, 3])
@torch.no_grad()
def test_a_steered_rerun_is_the_whole_pass_with_that_attention(learned_run, back):
    model, task = learned_run.model, learned_run.task
    passage = Passage(task, parse_prompt(task, PROMPT), recalls=False)
    listing = EdgeLocator(learned_run, [passage.example]).in_passage(passage)
    last = passage.steps[1].position
    heads, position = (Head(2, 0), Head(3, 1)), last - back
    steers = [Steer(heads, position, listing, listing.holding([edge])) for edge in (1, 3)]
    tokens = torch.tensor([passage.example.tokens])
    for steer, seen in zip(steers, Recording(model, passage).steered(last, steers), strict=True):
        changes = []
        for layer, head in heads:
            at = torch.zeros(1, 2, tokens.shape[1]).bool()
            at[0, head, position] = True
            moved = lambda old, to=steer.targets: pointed(old, listing.kinds, to)  # noqa: E731
            changes.append(Intervention("pattern", layer, at, moved))
        whole = model(tokens, hooks=Hooks(interventions=changes))[0, last]
        assert torch.allclose(seen.logits, whole, atol=1e-3)
        assert not torch.allclose(whole, model(tokens)[0, last], atol=1e-2)


@torch.no_grad()
def test_even_heads_cannot_choose_an_edge_and_free_ones_change_nothing(learned_run):
    model, task = learned_run.model, learned_run.task
    every_head = [Head(layer, head) for layer in range(5) for head in range(2)]
    own, even = [], []
    for example in learned_run.setup.source.examples("test", 20):
        passage = Passage(task, example, recalls=False)
        free, all_even = top_tokens_under_uniform_attention(
            model, passage, [Variant(every_head), Variant()]
        )
        recording = Recording(model, passage)
        assert free == [recording.top(step.position) for step in passage.steps]
        own.append(free[1] in task.right_tokens(example)[1])
        even.append(all_even[1] in task.right_tokens(example)[1])
    assert sum(own) >= 19 and sum(even) <= 10


def test_an_edge_is_read_at_the_token_into_which_it_is_merged():
    source = planted_source()
    task, examples = source.task, source.examples("test", 4)
    into_next_source = _Builder(task)
    into_next_source.look_back(0, 0, 2, SOURCE)
    into_next_source.look_back(0, 1, 3, slice(TOKEN.stop + 10, TOKEN.stop + 20))
    passage = Passage(task, parse_prompt(task, "1 2 | 3 4 | 5 6 S 1 E 4 PATH"), recalls=False)

    def edges_at(positions, model):
        holds = EdgeLocator(Reasoner(model, task), examples).in_passage(passage).holds
        return [holds[position].nonzero().flatten().tolist() for position in positions]

    sources, targets = (1, 4, 7), (2, 5, 8)
    assert edges_at(targets, planted_model(task, PLANS["forward, early"])) == [[0], [1], [2]]
    assert edges_at(sources, _Builder(task).model) == [[0], [1], [2]]
    assert edges_at(sources, into_next_source.model) == [[], [0], [1]]


def test_a_scratchpads_node_holds_the_edges_that_were_fetched_into_it():
    task = setup_of("experiment=search_scratchpad").task
    passage = Passage(task, parse_prompt(task, "1 2 | 3 2 | 2 4 S 1 E 4 PATH 4 2 3"), recalls=False)
    listing = EdgeLocator(Reasoner(tiny_model(task), task), []).in_passage(passage)
    last = len(passage.tokens) - 1
    noted = listing.with_notes({last - 2: [2], last - 1: [0, 1], last: []})
    assert not listing.holds[-3:].any()
    assert noted.holds[-3:].int().tolist() == [[0, 0, 1], [1, 1, 0], [0, 0, 0]]
