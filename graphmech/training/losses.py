"""What each stage minimises. Each loss is a mean over tokens, so batch size does not scale it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from graphmech.config.settings import TrainSettings
from graphmech.graphs.search import frontiers
from graphmech.models import GPT
from graphmech.models.transcoder import Features, Streams, Transcoder
from graphmech.tasks import Example, Task, Tokens
from graphmech.training.compiled import CompiledBlock
from graphmech.training.packing import Batch, Row, Supervised, Targets, pack_row
from graphmech.training.staged import hidden_in_stages
from graphmech.training.unpadded import scored_pass

Scalar = Float[Tensor, ""]
Dead = Bool[Tensor, "layer feature"]


class NextTokenLoss(NamedTuple):
    """The backbone's: weighted cross-entropy. Its fields are the `train.*` keys that choose it.

    Its outputs are the next token, then each later token, and then the hint after each loop. They
    stand side by side as one long vocabulary, so a target is a token plus its output's offset.
    """

    prompt_weight: float
    soft_targets: bool
    future_tokens: int = 0
    hints: bool = False
    thought_gradient: float = 1.0

    @classmethod
    def chosen_by(cls, settings: TrainSettings) -> "NextTokenLoss":
        return cls._make(getattr(settings, key) for key in cls._fields)

    def packed(
        self, task: Task, examples: Sequence[Example], loops: int = 1, repeats: int = 0
    ) -> Row:
        supervised = [
            Supervised(
                example,
                [*self._targets(task, example, loops)],
                self._thoughts(task, example, repeats),
            )
            for example in examples
        ]
        return pack_row(supervised, self.prompt_weight)

    def _thoughts(self, task: Task, example: Example, repeats: int = 0) -> Targets:
        """With hints, thought k names the nodes that lie k edges before the goal.

        Once there are none, it has no target. A model that is taught an end learns to count its
        thoughts, and then cannot search further. The repeats of the first thought have none either.
        """
        count = task.layout.thoughts_in(example)
        if not (count and self.hints):
            return [()] * count
        before_the_goal = frontiers(example.graph, example.query.nodes[1])[1:]
        hints = [task.write_nodes(nodes) for nodes in before_the_goal]
        no_target: list[Tokens] = [()]
        targets = hints[:1] + no_target * repeats + hints[1:]
        targets += no_target * (count - len(targets))
        return targets[:count]

    def _targets(self, task: Task, example: Example, loops: int) -> Iterator[Targets]:
        """Where a path may go on by 2 or by 5, soft targets are both."""
        answer, size = example.answer, len(task.vocab)
        yield task.soft_targets(example) if self.soft_targets else list(zip(answer))
        for later in range(1, self.future_tokens + 1):
            shifted = tuple(token + later * size for token in answer)
            yield [shifted[place + later :][:1] for place in range(len(answer))]
        if self.hints and task.vocab.thought is None:  # or the thoughts take the hints
            left = [choice.edges_left for choice in task.choices(example)]
            distances = example.graph.distances_to(example.query.nodes[1])
            if not task.answers_are_paths:  # a yes or a no may need the whole search
                left[0] = 1 + max(distances.values())
            # The first loop fetches the goal, which no first layer can find by its role. The last is
            # left for the answer, and so are those after the walk has met it.
            for away in range(min(loops - 1, max(left))):
                nodes = task.write_nodes(node for node in distances if distances[node] == away)
                hint = tuple(token + (self.future_tokens + away + 1) * size for token in nodes)
                yield [hint if away < edges else () for edges in left]

    def of(
        self,
        model: GPT,
        batch: Batch,
        later_heads: Iterable[nn.Module] = (),
        compiled: CompiledBlock | None = None,
    ) -> Scalar:
        """Only places that have a target are unembedded."""
        depth = None if batch.loops is None else 1 + (model.settings.layers - 1) * batch.loops
        if model.settings.feeds_back and model.takes_a_thought(batch.tokens).any():
            hidden = hidden_in_stages(model, batch, depth, self.thought_gradient)
            after_loops: list[Tensor] = []
        else:
            hidden, after_loops = self._in_one_pass(model, batch, depth, compiled)
        logits = [head(hidden) for head in (model.unembed, *later_heads)]
        logits += [model.unembed(state) for state in after_loops]
        logs = torch.stack(logits, 1).float().log_softmax(-1)
        if hints := len(logits) - 1 - self.future_tokens:  # together they count as one output
            logs = torch.cat([logs[:, :-hints], logs[:, -hints:] / hints], 1)
        cells = batch.target_rows * logs[0].numel() + batch.target_tokens
        return -(logs.flatten().index_select(0, cells) * batch.target_weights).sum()

    def _in_one_pass(
        self, model: GPT, batch: Batch, depth: int | None, compiled: CompiledBlock | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Returns the last state at each target and, for the loops' hints, that after each earlier loop."""
        tokens, positions, hooks, scored = scored_pass(model, batch, compiled)
        hooks.depth = depth
        hints_loops = self.hints and model.settings.thoughts is None
        hooks.seen = {"residual": []} if hints_loops else {}

        def at_targets(stream: Tensor) -> Tensor:
            # index_select, because the gradient of plain indexing sums in an order that threads decide.
            return stream.flatten(0, 1).index_select(0, scored)

        hidden = at_targets(model.hidden(tokens, positions, hooks))
        if not hints_loops:
            return hidden, []
        shared = model.settings.layers - 1
        after_loops = hooks.seen["residual"][1 + shared : -1 : shared]
        return hidden, [model.ln_final(at_targets(stream)) for stream in after_loops]


class Losses(NamedTuple):
    """A transcoder's."""

    error: Scalar
    sparsity: Scalar


def scaled_losses(
    transcoder: Transcoder, activations: Features, predicted: Streams, target: Streams
) -> Losses:
    """For targets of unit variance. Decoder norms weight the L1, so shrinking a feature gains nothing."""
    sparsity = (activations.mean(1) * transcoder.decoder_norms()).sum(1).mean()
    return Losses(torch.nn.functional.mse_loss(predicted, target), sparsity)


def paper_losses(activations: Features, predicted: Streams, target: Streams) -> Losses:
    """Dai et al.'s scale: squared error over the target's norm, and L1 summed over features."""
    return Losses(_relative_error(predicted, target).mean(), activations.sum(2).mean())


def _relative_error(predicted: Streams, target: Streams) -> Streams:
    return (predicted - target).square() / target.norm(dim=2, keepdim=True).clamp(min=1e-12)


def revival_loss(
    transcoder: Transcoder, pre: Features, dead: Dead, residual: Streams, error: Scalar
) -> Scalar:
    """Ghost gradients: dead features, made to fire through exp, try to predict what is left over.

    The residual already has the decoder bias taken out, so the ghosts write without it.
    """
    residual = residual.detach()
    ghosts = transcoder.write(pre.clamp(max=10).exp() * dead[:, None])
    length = ghosts.detach().norm(dim=2, keepdim=True)
    ghosts = ghosts * residual.norm(dim=2, keepdim=True) / (2 * length + 1e-6)
    missed = _relative_error(ghosts, residual).mean((1, 2))
    return (missed * error.detach() / (missed.detach() + 1e-6) * dead.any(1)).mean()
