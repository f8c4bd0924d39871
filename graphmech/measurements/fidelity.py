"""How well a transcoder stands in for the MLPs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.measurements import Measurement, Result, Subject
from graphmech.measurements.accuracy.grades import share_right
from graphmech.measurements.blocks import Block, Grid, layer_names
from graphmech.measurements.findings import POSITIVE, Findings, Metric
from graphmech.measurements.tally import Scalars, Tally, defined, under
from graphmech.models import GPT, Hooks, Reasoner, Stream, Transcoder, length_batches, pad
from graphmech.models.transcoder import MLP_POINTS, Features, Replacement, Streams, mlp_activations
from graphmech.tasks import Example

EXAMPLES, _CONTROL_EXAMPLES = 500, 100
_ACTIVATION_BUDGET = 2**21
_CASES = ("transcoder/examples", "example")
_UNEXPLAINED, _ACTIVE = "Unexplained variance", "Active features"
_AT_ANSWERS = "the same at the positions that predict an answer, which are those traced"


def _by_size(name: str, label: str, meaning: str, curve: str) -> Metric:
    controls = {"the mean": 1} if curve == _UNEXPLAINED else {}
    return Metric(f"transcoder/{name}", label, meaning, _CASES, controls, POSITIVE, curve=curve)


class Fidelity(Measurement):
    """How well do the transcoders stand in for the MLPs?"""

    title = "Transcoder fidelity"
    needs = ("transcoders",)
    metrics = (
        _by_size("fvu", _UNEXPLAINED, "what they miss of the MLPs' outputs", _UNEXPLAINED),
        _by_size("answer_fvu", "Unexplained at answers", _AT_ANSWERS, _UNEXPLAINED),
        _by_size("l0", "L0", "the number of features that are active on a token", _ACTIVE),
        _by_size("answer_l0", "L0 at answers", _AT_ANSWERS, _ACTIVE),
        Metric(
            "transcoder/top1_agreement",
            "Top-1 agreement",
            "the share of answer tokens that stay the same, or as right, with every MLP replaced",
            _CASES,
            {"mean MLP outputs": "transcoder/top1_agreement_control"},
            compared=False,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        if not subject.final:
            return Result(fidelity(subject, subject.features, subject.examples))
        examples = subject.examples[:EXAMPLES]
        metrics = fidelity(subject, subject.features, examples, _CONTROL_EXAMPLES)
        replaced = subject.with_answers(examples, subject.features)
        metrics["transcoder/accuracy"] = share_right(subject.task, replaced)
        return Result(metrics | {"transcoder/examples": len(examples)})

    def describe(self, found: Findings) -> Iterator[Block]:
        yield (
            f"With every MLP replaced, task accuracy is {found.text('transcoder/accuracy')}. The "
            "answer tokens' probabilities then differ from the model's by a KL divergence of "
            f"{found.text('transcoder/kl')} (with mean MLP outputs, "
            f"{found.text('transcoder/kl_control')})."
        )
        layers = range(1, len(under("transcoder/l0/layer_", found)) + 1)
        kinds = ("Unexplained variance", "fvu", 3), ("L0", "l0", 1), ("Never firing", "dead", 0)
        rows = [
            [label + where, *(found.text(f"{prefix}{name}/layer_{n}", places) for n in layers)]
            for prefix, where in (("transcoder/", ""), ("transcoder/answer_", ", at answers"))
            for label, name, places in kinds
        ]
        yield Grid("fidelity", ["By layer", *layer_names(len(layers))[1:]], rows)


class Recorded(NamedTuple):
    """A batch of whole examples, run through the real model."""

    examples: list[Example]
    tokens: Int[Tensor, "batch pos"]
    counted: Bool[Tensor, "batch pos"]
    """Every position that predicts a token, but position 0."""
    answering: Bool[Tensor, "batch pos"]
    """The positions that predict an answer token."""
    hidden: Stream
    mlp_inputs: Float[Tensor, "layer counted d_model"]
    mlp_outputs: Float[Tensor, "layer counted d_model"]


@torch.no_grad()
def record(model: GPT, transcoder: Transcoder, examples: Sequence[Example]) -> Iterator[Recorded]:
    rows = [example.tokens[:-1] for example in examples]
    budget = _ACTIVATION_BUDGET // (transcoder.layers * transcoder.features)
    for chosen in length_batches(rows, budget):
        batch = [examples[row] for row in chosen]
        tokens = pad([rows[row] for row in chosen], model.device)
        columns = torch.arange(tokens.shape[1], device=model.device)
        bounds = torch.tensor([(len(one.prompt), len(one.tokens)) for one in batch]).to(tokens) - 1
        real = columns < bounds[:, 1:]
        counted, answering = real & (columns > 0), real & (columns >= bounds[:, :1])
        hooks = Hooks(keep=MLP_POINTS)
        hidden = model.hidden(tokens, hooks=hooks)
        yield Recorded(batch, tokens, counted, answering, hidden, *mlp_activations(hooks, counted))


class Reconstruction(Tally):
    """Unexplained variance, L0 and dead features, by layer."""

    tokens: Tensor
    squared_error: Tensor
    target_sum: Tensor
    target_squares: Tensor
    firings: Tensor

    def __init__(self, layers: int, features: int, d_model: int) -> None:
        sums = {"squared_error": (layers,), "target_squares": (layers,), "tokens": ()}
        super().__init__(target_sum=(layers, d_model), firings=(layers, features), **sums)

    def update(self, target: Streams, predicted: Streams, activations: Features) -> None:
        exact = target.cpu().double()
        self.tokens += target.shape[1]
        self.squared_error += (predicted - target).square().sum(2).cpu().double().sum(1)
        self.target_sum += exact.sum(1)
        self.target_squares += exact.square().sum((1, 2))
        self.firings += (activations != 0).sum(1).cpu()

    def compute(self) -> Scalars:
        variance = self.target_squares - self.target_sum.square().sum(1) / self.tokens
        by_layer = {
            "fvu": self.squared_error / variance,
            "l0": self.firings.sum(1) / self.tokens,
            "dead": (self.firings == 0).sum(1).double(),
        }
        figures = {name: defined(values.mean()) for name, values in by_layer.items()}
        for name, values in by_layer.items():
            figures |= {f"{name}/layer_{n}": defined(v) for n, v in enumerate(values, start=1)}
        return figures


def _agreement(
    reasoner: Reasoner, batch: Recorded, stand_in: Transcoder
) -> Float[Tensor, "token 2"]:
    """Whether each answer token stays with the MLPs replaced, or stays right, and the KL divergence."""
    model, task = reasoner.model, reasoner.task
    real, replaced = (
        model.unembed(hidden[batch.answering]).cpu().double().log_softmax(-1)
        for hidden in (batch.hidden, model.hidden(batch.tokens, hooks=Replacement(stand_in)))
    )
    right = [options for example in batch.examples for options in task.right_tokens(example)]
    picks = zip(real.argmax(-1).tolist(), replaced.argmax(-1).tolist(), right, strict=True)
    agreed = real.new_tensor([a == b or {a, b} <= {*options} for a, b, options in picks])
    return torch.stack([agreed, (real.exp() * (real - replaced)).sum(1)], 1)


@torch.no_grad()
def fidelity(
    reasoner: Reasoner, transcoder: Transcoder, examples: Sequence[Example], controls: int = 0
) -> Scalars:
    """On reference answers. On the first `controls`, each MLP is also replaced by its mean output."""
    model = reasoner.model
    shape = (transcoder.layers, transcoder.features, transcoder.d_model)
    everywhere, answers = Reconstruction(*shape), Reconstruction(*shape)
    agreements: dict[str, list[Tensor]] = {"": []}
    for batch in record(model, transcoder, examples):
        activations = transcoder.encode(batch.mlp_inputs)
        parts = (batch.mlp_outputs, transcoder.decode(activations), activations)
        everywhere.update(*parts)
        answers.update(*(part[:, batch.answering[batch.counted]] for part in parts))
        agreements[""].append(_agreement(reasoner, batch, transcoder))
    figures = everywhere.compute()
    figures |= {f"answer_{name}": value for name, value in answers.compute().items()}
    if controls:
        means = Transcoder(transcoder.layers, 1, transcoder.d_model).to(model.device)
        means.b_dec.copy_(everywhere.target_sum / everywhere.tokens)
        batches = record(model, transcoder, examples[:controls])
        agreements["_control"] = [_agreement(reasoner, batch, means) for batch in batches]
    for ending, found in agreements.items():
        agreed, divergence = map(defined, torch.cat(found).mean(0))
        figures |= {f"top1_agreement{ending}": agreed, f"kl{ending}": divergence}
    return {f"transcoder/{name}": value for name, value in figures.items()}
