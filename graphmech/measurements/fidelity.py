"""How well the transcoders stand in for the MLPs.

Reconstruction compares each MLP's output with its transcoder's: the fraction of variance unexplained
(FVU), the number of active features (L0) and the number of dead ones. Agreement replaces every MLP by
its transcoder, and compares the model's predictions before and after.
"""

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

MAX_EXAMPLES = 500
_CONTROL_EXAMPLES = 100
_ACTIVATION_BUDGET = 2**21
"""The most feature activations that one batch may hold, over all its tokens and layers."""

_CASES = ("transcoder/examples", "example")
_AT_ANSWERS = "the same at the positions that predict an answer, which are those traced"


def _fvu_metric(name: str, label: str, meaning: str) -> Metric:
    controls = {"the mean": 1}  # always predicting the mean output leaves all variance unexplained
    return Metric(name, label, meaning, _CASES, controls, POSITIVE, curve="Unexplained variance")


def _l0_metric(name: str, label: str, meaning: str) -> Metric:
    return Metric(name, label, meaning, _CASES, bounds=POSITIVE, curve="Active features")


class Fidelity(Measurement):
    """How well do the transcoders stand in for the MLPs?"""

    title = "Transcoder fidelity"
    needs = ("transcoders",)
    metrics = (
        _fvu_metric(
            "transcoder/fvu", "Unexplained variance", "what they miss of the MLPs' outputs"
        ),
        _fvu_metric("transcoder/answer_fvu", "Unexplained at answers", _AT_ANSWERS),
        _l0_metric("transcoder/l0", "L0", "the number of features that are active on a token"),
        _l0_metric("transcoder/answer_l0", "L0 at answers", _AT_ANSWERS),
        Metric(
            "transcoder/top1_agreement",
            "Top-1 agreement",
            "the share of answer tokens that stay the same, or as right, with every MLP replaced",
            cases=_CASES,
            controls={"mean MLP outputs": "transcoder/top1_agreement_control"},
            compared=False,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        transcoder = subject.required_transcoder
        if not subject.final:
            return Result(fidelity(subject, transcoder, subject.examples))
        examples = subject.examples[:MAX_EXAMPLES]
        figures = fidelity(subject, transcoder, examples, _CONTROL_EXAMPLES)
        answered_with_transcoder = subject.with_answers(examples, transcoder)
        figures["transcoder/accuracy"] = share_right(subject.task, answered_with_transcoder)
        figures["transcoder/examples"] = len(examples)
        return Result(figures)

    def describe(self, found: Findings) -> Iterator[Block]:
        yield (
            f"With every MLP replaced, task accuracy is {found.text('transcoder/accuracy')}. The "
            "answer tokens' probabilities then differ from the model's by a KL divergence of "
            f"{found.text('transcoder/kl')} (with mean MLP outputs, "
            f"{found.text('transcoder/kl_control')})."
        )
        layer_count = len(under("transcoder/l0/layer_", found))

        def row(label: str, name: str, places: int) -> list[str]:
            names = [f"transcoder/{name}/layer_{layer}" for layer in range(1, layer_count + 1)]
            return [label, *(found.text(name, places) for name in names)]

        rows = [
            row("Unexplained variance", "fvu", places=3),
            row("L0", "l0", places=1),
            row("Never firing", "dead", places=0),
            row("Unexplained variance, at answers", "answer_fvu", places=3),
            row("L0, at answers", "answer_l0", places=1),
            row("Never firing, at answers", "answer_dead", places=0),
        ]
        yield Grid("fidelity", ["By layer", *layer_names(layer_count)[1:]], rows)


class RecordedBatch(NamedTuple):
    """A batch of examples with their answers, and the real model's activations on it."""

    examples: list[Example]
    tokens: Int[Tensor, "batch pos"]
    is_recorded: Bool[Tensor, "batch pos"]
    """Marks where the MLPs are recorded: at each position but an example's first and its last."""
    predicts_answer: Bool[Tensor, "batch pos"]
    """Marks the positions whose next token is in the answer."""
    hidden: Stream
    """The final hidden states, which the model unembeds."""
    mlp_inputs: Float[Tensor, "layer recorded d_model"]
    mlp_outputs: Float[Tensor, "layer recorded d_model"]


@torch.no_grad()
def recorded_batches(
    model: GPT, transcoder: Transcoder, examples: Sequence[Example]
) -> Iterator[RecordedBatch]:
    """Runs the model on the examples, in batches whose transcoder activations will fit in memory."""
    inputs = [example.tokens[:-1] for example in examples]  # the last token predicts nothing
    max_tokens = _ACTIVATION_BUDGET // (transcoder.layers * transcoder.features)
    for indices in length_batches(inputs, max_tokens):
        batch = [examples[index] for index in indices]
        tokens = pad([inputs[index] for index in indices], model.device)
        positions = torch.arange(tokens.shape[1], device=model.device)
        input_lengths = tokens.new_tensor([len(inputs[index]) for index in indices])
        last_of_prompt = tokens.new_tensor([len(example.prompt) - 1 for example in batch])
        is_not_padding = positions < input_lengths[:, None]
        is_recorded = is_not_padding & (positions > 0)
        predicts_answer = is_not_padding & (positions >= last_of_prompt[:, None])

        hooks = Hooks(keep=MLP_POINTS)
        hidden = model.hidden(tokens, hooks=hooks)
        mlp_inputs, mlp_outputs = mlp_activations(hooks, is_recorded)
        yield RecordedBatch(
            batch, tokens, is_recorded, predicts_answer, hidden, mlp_inputs, mlp_outputs
        )


class Reconstruction(Tally):
    """Accumulates unexplained variance, L0 and dead features over batches, by layer."""

    tokens: Tensor
    squared_error: Tensor
    target_sum: Tensor
    target_squares: Tensor
    firings: Tensor

    def __init__(self, layers: int, features: int, d_model: int) -> None:
        super().__init__(
            tokens=(),
            squared_error=(layers,),
            target_sum=(layers, d_model),
            target_squares=(layers,),
            firings=(layers, features),
        )

    def update(self, target: Streams, predicted: Streams, activations: Features) -> None:
        """Adds the MLPs' outputs, the transcoders' predictions of them, and the features behind those.

        Each has the axes layer, token, and then `d_model` or feature.
        """
        precise_target = target.cpu().double()
        self.tokens += target.shape[1]
        self.squared_error += (predicted - target).square().sum(2).cpu().double().sum(1)
        self.target_sum += precise_target.sum(1)
        self.target_squares += precise_target.square().sum((1, 2))
        self.firings += (activations != 0).sum(1).cpu()

    def compute(self) -> Scalars:
        """Returns `fvu`, `l0` and `dead` as means over the layers, and as in `fvu/layer_1` for each."""
        squares_about_the_mean = self.target_squares - self.target_sum.square().sum(1) / self.tokens
        by_layer = {
            "fvu": self.squared_error / squares_about_the_mean,
            "l0": self.firings.sum(1) / self.tokens,
            "dead": (self.firings == 0).sum(1).double(),
        }
        figures = {name: defined(values.mean()) for name, values in by_layer.items()}
        for name, values in by_layer.items():
            for layer, value in enumerate(values, start=1):
                figures[f"{name}/layer_{layer}"] = defined(value)
        return figures


@torch.no_grad()
def fidelity(
    reasoner: Reasoner,
    transcoder: Transcoder,
    examples: Sequence[Example],
    control_examples: int = 0,
) -> Scalars:
    """Returns the `transcoder/*` figures of reconstruction and agreement, on the examples' answers.

    As a control, the first `control_examples` are also run with each MLP replaced by its mean output.
    """
    model = reasoner.model
    everywhere = Reconstruction(transcoder.layers, transcoder.features, transcoder.d_model)
    at_answers = Reconstruction(transcoder.layers, transcoder.features, transcoder.d_model)
    agreements = []
    for batch in recorded_batches(model, transcoder, examples):
        activations = transcoder.encode(batch.mlp_inputs)
        predicted = transcoder.decode(activations)
        everywhere.update(batch.mlp_outputs, predicted, activations)
        is_answer = batch.predicts_answer[batch.is_recorded]
        at_answers.update(
            batch.mlp_outputs[:, is_answer], predicted[:, is_answer], activations[:, is_answer]
        )
        agreements.append(_agreement_and_kl(reasoner, batch, transcoder))

    figures = everywhere.compute()
    figures |= {f"answer_{name}": value for name, value in at_answers.compute().items()}
    agreement, kl = torch.cat(agreements).mean(0)
    figures |= {"top1_agreement": defined(agreement), "kl": defined(kl)}

    if control_examples:
        # A new transcoder's weights are zero, so its output is its decoder's bias.
        mean_outputs = Transcoder(transcoder.layers, 1, transcoder.d_model).to(model.device)
        mean_outputs.b_dec.copy_(everywhere.target_sum / everywhere.tokens)
        batches = recorded_batches(model, transcoder, examples[:control_examples])
        agreements = [_agreement_and_kl(reasoner, batch, mean_outputs) for batch in batches]
        agreement, kl = torch.cat(agreements).mean(0)
        figures |= {"top1_agreement_control": defined(agreement), "kl_control": defined(kl)}
    return {f"transcoder/{name}": value for name, value in figures.items()}


def _agreement_and_kl(
    reasoner: Reasoner, batch: RecordedBatch, stand_in: Transcoder
) -> Float[Tensor, "token 2"]:
    """Compares the model with and without `stand_in` in place of its MLPs, at each answer token.

    The first column is 1 where both predict the same token, or both a right one. The second is the KL
    divergence of the replaced model's distribution from the real one's.
    """
    model, task = reasoner.model, reasoner.task

    def log_probabilities(hidden: Stream) -> Float[Tensor, "token vocab"]:
        return model.unembed(hidden[batch.predicts_answer]).cpu().double().log_softmax(-1)

    real = log_probabilities(batch.hidden)
    replaced = log_probabilities(model.hidden(batch.tokens, hooks=Replacement(stand_in)))
    right_tokens = [right for example in batch.examples for right in task.right_tokens(example)]
    real_tokens, replaced_tokens = real.argmax(-1).tolist(), replaced.argmax(-1).tolist()
    agrees = [
        before == after or (before in right and after in right)
        for before, after, right in zip(real_tokens, replaced_tokens, right_tokens, strict=True)
    ]
    kl = (real.exp() * (real - replaced)).sum(1)
    return torch.stack([real.new_tensor(agrees), kl], dim=1)
