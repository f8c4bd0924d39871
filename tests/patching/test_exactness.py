"""Every map and circuit figure, against one whole forward pass for each patch."""

import itertools
import random

import pytest
import torch

from graphmech.config.settings import ModelSettings
from graphmech.models.gpt import Hooks, new_gpt
from graphmech.models.reasoner import Reasoner
from graphmech.models.transcoder import Neurons
from graphmech.patching import passes
from graphmech.patching.ablation import mean_ablations
from graphmech.patching.circuit import Circuit, fewest_sites
from graphmech.patching.handoff import handoff_map, patch_groups
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import INTEGRATION_STEPS, Gradients, kept_alone, removed, top_sets
from graphmech.tracing.attribution import Logit, attribute
from graphmech.tracing.graph import Kind
from tests.support import activations, random_transcoder, setup_of

LAYERS, HEADS, LENGTH, VOCAB = 3, 2, 14, 17


class Plain:
    """The model written out from its weights, with nothing cached or skipped.

    `sites` maps (layer, unit, position) to an output, `streams` maps (depth, position) to a stream,
    and `inputs` maps (layer, unit, position, entry) to a change in the stream that only it reads.
    """

    def __init__(self, model, tokens, sites=None, streams=None, inputs=None, embeddings=None):
        sites, streams, inputs = sites or {}, streams or {}, inputs or {}
        length, width = len(tokens), model.d_head
        stream = model.embed.weight[list(tokens)] if embeddings is None else embeddings
        self.streams, self.sites = [], {}
        pairs = torch.arange(0, width, 2, dtype=torch.float64)
        angles = torch.arange(length)[:, None] * model.settings.rope_base ** (-pairs / width)

        def rope(vectors):
            even, odd, cos, sin = vectors[:, ::2], vectors[:, 1::2], angles.cos(), angles.sin()
            return torch.cat([even * cos - odd * sin, even * sin + odd * cos], 1)

        def head(block, number, read):
            rows = slice(number * width, (number + 1) * width)
            q, k, v = (
                getattr(block, name)(block.ln1(read(name)))[:, rows]
                for name in ("query", "key", "value")
            )
            scores = rope(q) @ rope(k).T / width**0.5 + torch.full(
                (length, length), -torch.inf
            ).triu(1)
            return scores.softmax(-1) @ v @ block.out.weight[:, rows].T

        def unit(layer, number, stream):
            block = model.blocks[layer]

            def compute(changes):
                def read(entry):
                    return stream + changes.get(entry, 0)

                return (
                    block.mlp(block.ln2(read("mlp")))
                    if number == HEADS
                    else head(block, number, read)
                )

            rows = list(compute({}))
            for (*site, position, entry), change in inputs.items():
                if site == [layer, number]:
                    rows[position] = compute({entry: change})[position]
            for position in range(length):
                rows[position] = self.sites[layer, number, position] = sites.get(
                    (layer, number, position), rows[position]
                )
            return torch.stack(rows)

        for depth in range(LAYERS + 1):
            stream = torch.stack([streams.get((depth, at), row) for at, row in enumerate(stream)])
            self.streams.append(stream)
            if depth < LAYERS:
                heads = sum(unit(depth, number, stream) for number in range(HEADS))
                stream = stream + heads + model.blocks[depth].out.bias
                stream = stream + unit(depth, HEADS, stream)
        self.all_logits = model.unembed(
            model.ln_final(stream + inputs.get((None, None, None, "output"), 0))
        )
        self.logits = self.all_logits[-1]


def sharp_model(vocab=VOCAB):
    """Random weights, scaled up so that attention depends on the tokens."""
    settings = ModelSettings(d_model=16, layers=LAYERS, heads=HEADS)
    model = new_gpt(settings, vocab, 0).double().requires_grad_(False)
    for parameter in model.blocks.parameters():
        parameter.mul_(3 if parameter.ndim == 2 else 1)
    return model


class Case:
    def __init__(self, edited):
        self.model, rng = sharp_model(), random.Random(0)
        while True:
            self.tokens = (0, *rng.choices(range(1, VOCAB), k=LENGTH - 1))
            self.other = tuple(
                t % (VOCAB - 1) + 1 if n in edited else t for n, t in enumerate(self.tokens)
            )
            self.contrast = Contrast.of(self.model, self.tokens, self.other)
            if len(set(self.contrast.predicted)) == 2:
                break
        self.first, self.second = Plain(self.model, self.tokens), Plain(self.model, self.other)
        self.gradients = Gradients.of(self.contrast)

    def margin(self, plain):
        return plain.logits[self.first.logits.argmax()] - plain.logits[self.second.logits.argmax()]

    def effect(self, **patches):
        patched = self.margin(Plain(self.model, self.tokens, **patches))
        return float(
            (self.margin(self.first) - patched)
            / (self.margin(self.first) - self.margin(self.second))
        )

    def swapping(self, chosen):
        return self.effect(
            sites={site: self.second.sites[site] for site in map(tuple, chosen.nonzero().tolist())}
        )

    def on_the_way(self, **patches):
        for point in range(INTEGRATION_STEPS):
            between = torch.lerp(
                self.second.streams[0], self.first.streams[0], (point + 0.5) / INTEGRATION_STEPS
            )
            yield Plain(self.model, self.tokens, embeddings=between.requires_grad_(), **patches)


@pytest.fixture(scope="module", params=[(1,), (6,), (3, 4, 9), (LENGTH - 1,)], ids=str)
def case(request):
    return Case(request.param)


@pytest.fixture(params=[2048, 24], ids=["whole", "in chunks"])
def chunks(request, monkeypatch):
    monkeypatch.setattr(passes, "_TOKENS_PER_RERUN", request.param)


def test_each_cell_of_the_map(case, chunks):
    expected = [
        [case.effect(streams={(depth, at): stream[at]}) for at in range(LENGTH)]
        for depth, stream in enumerate(case.second.streams)
    ]
    torch.testing.assert_close(
        handoff_map(case.contrast), torch.tensor(expected, dtype=torch.float64)
    )


def test_groups_of_positions(case, chunks):
    groups = torch.rand(7, LENGTH, generator=torch.Generator().manual_seed(0)) < 0.35
    groups[0] = False
    expected = [
        [
            case.effect(streams={(depth, at): stream[at] for at in group.nonzero()[:, 0].tolist()})
            for group in groups
        ]
        for depth, stream in enumerate(case.second.streams)
    ]
    torch.testing.assert_close(
        patch_groups(case.contrast, groups), torch.tensor(expected, dtype=torch.float64)
    )


def test_scores_are_integrated_gradients(case):
    expected = torch.zeros(LAYERS, HEADS + 1, LENGTH, dtype=torch.float64)
    for plain in case.on_the_way():
        gradients = torch.autograd.grad(case.margin(plain), list(plain.sites.values()))
        for site, gradient in zip(plain.sites, gradients, strict=True):
            expected[site] += (
                (case.first.sites[site] - case.second.sites[site]) @ gradient / INTEGRATION_STEPS
            )
    torch.testing.assert_close(case.gradients.scores, expected)


def test_kept_alone_and_removed(case, chunks):
    scores = case.gradients.scores
    shuffled = torch.rand(scores.shape, generator=torch.Generator().manual_seed(0))
    sizes = [0, 1, 2, 5, 16, 60, scores.numel()]
    sets = torch.cat([top_sets(scores, sizes), top_sets(shuffled, sizes)])
    assert sets.sum((1, 2, 3)).tolist() == sizes * 2
    assert removed(case.contrast, sets).tolist() == pytest.approx(
        [case.swapping(one) for one in sets], abs=1e-9
    )
    assert kept_alone(case.contrast, sets).tolist() == pytest.approx(
        [1 - case.swapping(~one) for one in sets], abs=1e-9
    )


def test_the_fewest_sites_that_are_enough(case):
    scores = case.gradients.scores
    kept = (1 - case.swapping(~one) for one in top_sets(scores, range(1, 65)))
    expected = next((size for size, share in enumerate(kept, 1) if share >= 0.9), None)
    assert fewest_sites(case.contrast, scores) == expected


def test_links_are_the_paths_that_they_name(case):
    def key_of(site):
        return site.layer, HEADS if site.head is None else site.head, site.position

    links = Circuit.of(case.gradients, None, 10).links
    assert {link.enters for link in links} >= {"output", "mlp"}
    assert {link.enters for link in links} & {"query", "key", "value"}
    for link in {(link.enters, link.source is None): link for link in links}.values():
        first, second = (
            plain.streams[0][link.position]
            if link.source is None
            else plain.sites[key_of(link.source)]
            for plain in (case.first, case.second)
        )
        change = torch.zeros(LENGTH, 16, dtype=torch.float64)
        change[link.position] = second - first
        entry = (*((None,) * 3 if link.target is None else key_of(link.target)), link.enters)
        assert link.effect == pytest.approx(case.effect(inputs={entry: change}), abs=1e-9)
        nudge = torch.zeros_like(change).requires_grad_()
        total = sum(case.margin(plain) for plain in case.on_the_way(inputs={entry: nudge}))
        [gradient] = torch.autograd.grad(total / INTEGRATION_STEPS, nudge)
        assert link.score == pytest.approx(-float((gradient * change).sum()))


@pytest.mark.parametrize("cross_layer", [False, True])
def test_features_and_the_error_sum_to_an_mlp_sites_score(case, cross_layer):
    transcoder = random_transcoder(case.model, cross_layer).double()
    sparse = Circuit.of(case.gradients, transcoder, 30)
    exact = Circuit.of(case.gradients, Neurons(case.model), 30)
    sites = [site for site in sparse.sites if site.head is None and site.score]
    assert sites
    for site in sites:
        split = sparse.features(site)
        assert sum(one.score for one in split.features) + split.error == pytest.approx(site.score)
        assert {one.layer for one in split.features} <= set(transcoder.writers_of(site.layer))
        assert exact.features(site).error == pytest.approx(0, abs=1e-6)


def test_named_activations_are_the_plain_models(case):
    seen = activations(case.model, case.tokens)
    for (layer, unit, position), output in case.first.sites.items():
        ours = seen[f"mlp_out.{layer}"] if unit == HEADS else seen[f"head_out.{layer}"][unit]
        torch.testing.assert_close(ours[position], output)
    torch.testing.assert_close(
        [seen[f"residual.{n}"] for n in range(LAYERS + 1)], case.first.streams
    )
    torch.testing.assert_close(seen["logits"], case.first.all_logits)


@pytest.mark.parametrize("entry", ["query", "key", "value"])
def test_replacing_a_heads_input_is_feeding_it_another_stream(case, entry):
    theirs = activations(case.model, case.other)[f"{entry}.1"]
    ours = activations(case.model, case.tokens, {f"{entry}.1": theirs})
    change = case.second.streams[1] - case.first.streams[1]
    inputs = {(1, head, at, entry): change for head in range(HEADS) for at in range(LENGTH)}
    torch.testing.assert_close(
        ours["logits"], Plain(case.model, case.tokens, inputs=inputs).all_logits
    )


def test_every_activation_can_be_replaced(case):
    plain = activations(case.model, case.tokens)
    for name in plain:
        same = activations(case.model, case.tokens, {name: lambda value: value})
        zeroed = activations(case.model, case.tokens, {name: 0})
        assert torch.equal(same["logits"], plain["logits"])
        assert not zeroed[name].any() and not torch.allclose(zeroed["logits"], plain["logits"])


def test_mean_ablation():
    setup = setup_of("data.max_nodes=5")
    task, examples = setup.task, setup.source.examples("val", 4)
    model, roles = sharp_model(len(task.vocab)), list(map(task.layout.roles, examples))
    assert len(set(itertools.chain(*roles))) == 11  # <START>, 3 in an edge, 5 in the query, 2 after
    plains = [Plain(model, example.tokens) for example in examples]

    def right_probability(layer=None, unit=None):
        def mean(role):
            found = zip(plains, roles, strict=True)
            return torch.stack(
                [
                    one.sites[layer, unit, at]
                    for one, row in found
                    for at, r in enumerate(row)
                    if r == role
                ]
            ).mean(0)

        steps = []
        for example, row in zip(examples, roles, strict=True):
            sites = (
                {} if layer is None else {(layer, unit, at): mean(r) for at, r in enumerate(row)}
            )
            after = Plain(model, example.tokens, sites).all_logits.softmax(-1)[
                len(example.prompt) - 1 :
            ]
            by_step = zip(after, task.right_tokens(example), task.evidence(example), strict=False)
            steps += [float(p[list(right)].sum()) for p, right, evidence in by_step if evidence]
        return sum(steps) / len(steps)

    found = mean_ablations(Reasoner(model, task), examples)
    assert found.intact == pytest.approx(right_probability())
    for layer, unit in [(0, 1), (1, HEADS), (2, 0)]:
        assert found.losses[layer, unit] == pytest.approx(
            found.intact - right_probability(layer, unit)
        )


def test_a_heads_influence_in_the_trace_is_what_the_logit_loses_without_it():
    model = sharp_model().float()
    transcoder, tokens = random_transcoder(model), tuple(range(9))
    traced = attribute(model, transcoder, tokens, [Logit(8, 3)], by_head=True)
    frozen, graph = traced.frozen, traced.graph

    def centred_logit(with_nodes, silenced):
        """In the frozen model, whose MLP outputs do not respond."""
        biases = transcoder.b_dec[:, None].repeat(1, 9, 1)
        biases[:, 0] = frozen.mlp_outputs[:, 0]
        outputs = frozen.mlp_outputs if with_nodes else biases
        hooks = frozen.replay(lambda layer, _: outputs[layer], frozen.embeddings * with_nodes)

        def combine(layer, block, mixed):
            if silenced and layer == silenced[0]:
                mixed[0, silenced[1], silenced[2]] = 0
            return Hooks.combine(hooks, layer, block, mixed)

        hooks.combine = combine
        stream = frozen.embeddings[None] * with_nodes
        logits = model.unembed(model.hidden_from(0, stream, torch.arange(9)[None], hooks))[0, -1]
        return float(logits[3] - logits.mean())

    for layer, head, position in [(0, 1, 4), (1, 0, 8), (2, 1, 8)]:
        whole, biases = (
            centred_logit(nodes, None) - centred_logit(nodes, (layer, head, position))
            for nodes in (True, False)
        )
        assert graph.inputs[-1].through_heads[layer, position, head, 0] == pytest.approx(
            whole - biases, abs=1e-4
        )
    [logit] = graph.nodes.where(Kind.LOGIT).tolist()
    at_site = (graph.nodes.layer == 1) & (graph.nodes.position == 5)
    expected = graph.influence[at_site].sum() / graph.nodes.activation[logit]
    assert graph.site_influence(logit)[1, HEADS, 5] == pytest.approx(float(expected), rel=1e-4)
