"""Every pass through latent thoughts, against a loop that appends one state at a time."""

import itertools

import pytest
import torch

from graphmech.config.settings import ModelSettings
from graphmech.models import Hooks, Intervention, Reasoner, pad
from graphmech.models.gpt import attention_scores, causal_pattern, new_gpt
from graphmech.patching.activations import Activations
from graphmech.patching.circuit import top_sites
from graphmech.patching.handoff import handoff_map
from graphmech.patching.links import links_among
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import INTEGRATION_STEPS, Gradients, kept_alone, removed
from graphmech.theories.edge_tokens import EdgeLocator
from graphmech.theories.heads import Head
from graphmech.theories.steering import Recording, Steer, pointed
from graphmech.theories.steps import passages_of
from graphmech.training.batches import BatchMaker
from graphmech.training.packing import collate
from graphmech.training.staged import hidden_in_stages
from tests.support import setup_of

THOUGHT, LAYERS, HEADS = 11, 2, 2
FIRST = (0, 3, 4, 5, 6, 7, THOUGHT, THOUGHT, THOUGHT, 8)
SECOND = (0, 3, 9, 5, 6, 7, THOUGHT, THOUGHT, THOUGHT, 8)
SMALL = ("experiment=search_latent", "model.d_model=16", "data.max_nodes=9", "graph.look_ahead=3")


def thinking_model(vocabulary=THOUGHT + 1, seed=0, **changes):
    settings = {"d_model": 16, "layers": LAYERS, "heads": HEADS, "thoughts": 3} | changes
    model = new_gpt(ModelSettings(**settings), vocabulary, seed).double().requires_grad_(False)
    for block in model.blocks:  # so that attention is sharp, and thoughts matter
        block.query.weight *= 4
        block.value.weight *= 4
    return model


class Changed(Hooks):
    """`changes` maps (point, layer, position) to a function of the value there."""

    def __init__(self, changes):
        super().__init__()
        self.changes = changes

    def visit(self, point, layer, value):
        for (*where, position), change in self.changes.items():
            if where == [point, layer] and position < value.shape[-2]:
                old, value = value[0, ..., position, :], value.clone()
                value[0, ..., position, :] = change(old)
        return value

    def attend(self, layer, query, key, value):
        return self.visit("pattern", layer, causal_pattern(attention_scores(query, key))) @ value


def by_appending(model, tokens, changes=None, embeddings=None):
    """Returns the logits at every position. Each thought is the last state of the tokens before it."""

    def states(inputs):
        positions = torch.arange(len(inputs))[None]
        return model.hidden_from(0, torch.stack(inputs)[None], positions, Changed(changes or {}))[0]

    inputs = []
    for position, token in enumerate(tokens):
        if token == model.embed.num_embeddings - 1:
            inputs.append(states(inputs)[-1] * model.embed.weight.std())
        else:
            inputs.append(model.embed.weight[token] if embeddings is None else embeddings[position])
    return model.unembed(states(inputs))


@pytest.fixture(scope="module")
def contrast():
    models = (thinking_model(seed=seed) for seed in itertools.count())
    contrasts = (Contrast.of(model, FIRST, SECOND) for model in models)
    return next(one for one in contrasts if len(set(one.predicted)) == 2)


def effect_of(contrast, changes):
    return float(contrast.effect(by_appending(contrast.model, FIRST, changes)[-1:]))


def from_the_second(contrast, layer, unit, position):
    second = contrast.second
    if unit == HEADS:
        return ("mlp_out", layer, position), lambda old: second.mlp_outputs[layer, position]
    is_the_head = torch.arange(HEADS)[:, None] == unit
    return ("mixed", layer, position), lambda old: second.mixed[layer, :, position].where(
        is_the_head, old
    )


@pytest.mark.parametrize("loops", [1, 2])
def test_a_batch_of_prompts_of_unequal_length_thinks_as_each_does_alone(loops):
    model, rows = thinking_model(loops=loops), [FIRST, FIRST[2:], (0, 4, THOUGHT), (0, 1, 2)]
    for row, logits in zip(rows, model(pad(rows, model.device)), strict=True):
        assert torch.allclose(logits[: len(row)], by_appending(model, row))


def test_pause_tokens_are_plain_tokens_and_thoughts_are_not():
    tokens, plain = torch.tensor([FIRST]), thinking_model(thoughts=None)
    assert torch.equal(thinking_model(pause=True)(tokens), plain(tokens))
    assert not torch.allclose(thinking_model()(tokens)[0, -1], plain(tokens)[0, -1], atol=1e-2)


def test_decoding_with_a_cache_says_what_whole_passes_say():
    setup = setup_of(*SMALL, "model.thoughts=3")
    model = thinking_model(len(setup.task.vocab))
    model.unembed.bias[setup.task.vocab.thought] = -100
    for answered in Reasoner(model, setup.task).with_answers(setup.source.examples("test", 4)):
        tops = by_appending(model, answered.tokens[:-1]).argmax(1)
        assert tuple(tops[len(answered.prompt) - 1 :].tolist()) == answered.answer


@pytest.mark.parametrize(
    "overrides",
    [
        ["model.thoughts=4"],
        ["model.thoughts=1", "train.prompt_weight=0.1", "model.positions=learned"],
        ["model.thoughts=3", "model.loops=2", "format=query_first"],
    ],
)
def test_training_in_stages_gives_the_states_and_gradients_of_the_plain_pass(overrides):
    setup = setup_of(*SMALL, "train.rows=2", *overrides)
    model = new_gpt(setup.settings.model, len(setup.task.vocab), 0).double()
    batch = BatchMaker.of(setup).backbone_batch(0, 0, 1.0)._replace(repeats=0)
    plain = model.hidden(batch.tokens, batch.positions, Hooks(batch.mask())).flatten(0, 1)[
        batch.predictors
    ]
    staged = hidden_in_stages(model, batch, None)
    assert torch.allclose(staged, plain)
    weights = [weight for weight in model.blocks.parameters() if weight.requires_grad]
    gradients = (torch.autograd.grad(states[:, 0].sum(), weights) for states in (staged, plain))
    assert all(torch.allclose(*both) for both in zip(*gradients, strict=True))


def test_a_damped_gradient_keeps_the_states_and_is_a_share_of_what_passes_one_thought():
    setup = setup_of(*SMALL, "train.rows=2", "model.thoughts=1")
    model = new_gpt(setup.settings.model, len(setup.task.vocab), 0).double()
    batch = BatchMaker.of(setup).backbone_batch(0, 0, 1.0)._replace(repeats=0)
    states = [hidden_in_stages(model, batch, None, share) for share in (0, 0.25, 1)]
    weight = model.block(1).value.weight
    none, quarter, whole = (torch.autograd.grad(own[:, 0].sum(), weight)[0] for own in states)
    assert torch.allclose(states[0], states[2]) and not torch.allclose(none, whole)
    assert torch.allclose(quarter, none + (whole - none) / 4)


def test_a_repeated_first_thought_has_the_firsts_input_and_no_target():
    setup = setup_of(*SMALL, "model.thoughts=5")
    task, model = setup.task, thinking_model(len(setup.task.vocab))
    example = max(setup.source.examples("test", 10), key=task.difficulty)
    loss = BatchMaker.of(setup).loss
    first, *later = loss._thought_targets(task, example)
    assert loss._thought_targets(task, example, repeats=2) == [first, (), (), *later[:2]]

    batch = collate([loss.pack(task, [example], repeats=2)], repeats=2)
    first_thought = len(example.prompt) - 5
    first_input = Activations.of_each(model, [example.tokens])[0]["residual.0"][first_thought]
    again = {("residual", 0, first_thought + later): lambda _: first_input for later in (1, 2)}
    expected = by_appending(model, example.tokens[:-1], again)[batch.predictors]
    assert torch.allclose(model.unembed(hidden_in_stages(model, batch, None)), expected)


def test_a_change_at_one_thought_reaches_the_next_whether_it_is_a_tensor_or_a_function():
    model, zero = thinking_model(), torch.zeros(1, 1, 16, dtype=torch.float64)
    expected = by_appending(model, FIRST, {("mlp_out", 1, 6): lambda old: 0 * old})
    assert not torch.allclose(expected[-1], by_appending(model, FIRST)[-1], atol=1e-4)
    at = (torch.arange(len(FIRST)) == 6)[None]
    hooks = Hooks(interventions=[Intervention("mlp_out", 1, at, zero)])
    assert torch.allclose(model(torch.tensor([FIRST]), hooks=hooks)[0], expected)
    replace = {"mlp_out.1": lambda old: old.index_fill(0, torch.tensor(6), 0)}
    assert torch.allclose(Activations.of_each(model, [FIRST], replace)[0]["logits"], expected)


def test_every_cell_of_the_hand_off_map_is_a_whole_pass(contrast):
    cells = handoff_map(contrast)
    for depth, position in itertools.product(range(LAYERS + 1), range(len(FIRST))):
        theirs = contrast.second.residuals[depth, position]
        expected = effect_of(contrast, {("residual", depth, position): lambda _, new=theirs: new})
        assert cells[depth, position] == pytest.approx(expected, abs=1e-8)
    assert cells[LAYERS, 5:8].abs().min() > 1e-6  # the last layer feeds the thoughts


def test_sites_that_are_removed_or_kept_alone_have_the_effect_of_a_whole_pass(contrast):
    every = list(itertools.product(range(LAYERS), range(HEADS + 1), range(len(FIRST))))
    for site in [(1, 0, 5), (1, HEADS, 7), (0, 1, 6), (0, 0, 2)]:
        chosen = torch.zeros(1, LAYERS, HEADS + 1, len(FIRST), dtype=torch.bool)
        chosen[(0, *site)] = True
        expected = effect_of(contrast, dict([from_the_second(contrast, *site)]))
        assert removed(contrast, chosen)[0] == pytest.approx(expected, abs=1e-8)
        others = {}
        for other in (other for other in every if other != site):
            where, change = from_the_second(contrast, *other)
            earlier = others.get(where, lambda old: old)
            others[where] = lambda old, a=earlier, b=change: b(a(old))
        assert kept_alone(contrast, chosen)[0] == pytest.approx(
            1 - effect_of(contrast, others), abs=1e-8
        )


def test_a_sites_score_has_the_gradient_that_passes_through_later_thoughts(contrast):
    model, scores = contrast.model, Gradients.of(contrast).scores
    first, second = (model.embed.weight[list(tokens)] for tokens in (FIRST, SECOND))
    for layer, position in [(1, 5), (0, 7), (0, 2)]:
        nudge, total = torch.zeros(16, dtype=torch.float64, requires_grad=True), 0
        for point in range(INTEGRATION_STEPS):
            changes = {("mlp_out", layer, position): lambda old, nudge=nudge: old + nudge}
            between = torch.lerp(second, first, (point + 0.5) / INTEGRATION_STEPS)
            total = total + contrast.margin(by_appending(model, FIRST, changes, between)[-1])
        moved = (contrast.first.mlp_outputs - contrast.second.mlp_outputs)[layer, position]
        expected = moved @ torch.autograd.grad(total / INTEGRATION_STEPS, nudge)[0]
        assert scores[layer, HEADS, position] == pytest.approx(float(expected), abs=1e-8)


def test_a_link_into_the_next_thought_has_the_effect_of_a_whole_pass(contrast):
    links = links_among(contrast, top_sites(Gradients.of(contrast).scores, 30))
    into_thoughts = [link for link in links if link.enters == "thought" and link.source]
    assert into_thoughts
    for link in into_thoughts:
        layer, position, head, _ = link.source
        change = contrast.changes[layer, HEADS if head is None else head, position]
        changes = {("residual", LAYERS, position): lambda old, change=change: old - change}
        assert link.effect == pytest.approx(effect_of(contrast, changes), abs=1e-8)


def test_steering_as_a_thought_is_formed_reaches_the_answer():
    setup = setup_of(*SMALL, "model.thoughts=3")
    model = thinking_model(len(setup.task.vocab))
    [passage] = passages_of(setup.task, setup.source.examples("test", 1), False)
    listing = EdgeLocator(Reasoner(model, setup.task), []).in_passage(passage)
    step, target = passage.steps[1], listing.holding([1])
    steers = [
        Steer((Head(1, 0),), at, listing, target)
        for at in (*passage.positions_forming_thoughts, step.position)
    ]
    recording = Recording(model, passage)
    for steer, steered in zip(steers, recording.steered(step.position, steers), strict=True):

        def point(old):
            moved = pointed(old[0], listing.kinds[: old.shape[1]], target[: old.shape[1]])
            return torch.stack([moved, old[1]])

        changes = {("pattern", 1, steer.position): point}
        expected = by_appending(model, step.example.tokens, changes)[-1]
        assert torch.allclose(steered.logits, expected, atol=1e-6)
        assert not torch.allclose(expected, recording.logits[1], atol=1e-5)
