"""The backbone's loss: weighted cross-entropy, as a mean over tokens.

`NextTokenLoss` has two halves. While a batch is made, `pack` gives the examples their targets. In
the training step, `of` runs the model and scores it on them.

The model may be trained on several outputs at each token. They are numbered in this order:

    output 0         the next token
    then one each    for the `train.future_tokens` tokens after that, from heads of their own
    then one each    for the hint after each loop but the last, from the model's own unembedding

Their logits stand side by side as one long vocabulary, so that one list can hold all the targets.
With a vocabulary of 100, the target 207 is token 7 of output 2.

A hint is an auxiliary target that teaches the model to search backwards from the goal. It names one
frontier of that search: all nodes that lie a given number of edges before the goal.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from graphmech.config.settings import TrainSettings
from graphmech.graphs.search import frontiers
from graphmech.models import GPT
from graphmech.tasks import Example, Task, Tokens
from graphmech.training.compiled import CompiledBlock
from graphmech.training.forward import states_at_predictors
from graphmech.training.packing import Batch, Row, Supervised, Targets, hard_targets, pack_row

_NO_TARGET: Tokens = ()


class NextTokenLoss(NamedTuple):
    prompt_weight: float
    """The weight of a prompt's token, where an answer's token has 1."""
    soft_targets: bool
    """Whether all right next tokens share the target, as when a path may go on by node 2 or node 5."""
    future_tokens: int = 0
    """How many tokens after the next one are predicted too."""
    loop_hints: bool = False
    thought_hints: bool = False
    thought_gradient: float = 1.0
    """The fraction of its gradient that a latent thought hands back to the state that it came from."""

    @classmethod
    def chosen_by(cls, settings: TrainSettings, has_thoughts: bool = False) -> "NextTokenLoss":
        """Returns the loss that the `train.*` keys ask for.

        A model that has thoughts takes its hints there. Only one without takes them in its loops.
        """
        return cls(
            prompt_weight=settings.prompt_weight,
            soft_targets=settings.soft_targets,
            future_tokens=settings.future_tokens,
            loop_hints=settings.hints and not has_thoughts,
            thought_hints=settings.hints and has_thoughts,
            thought_gradient=settings.thought_gradient,
        )

    # The targets

    def pack(
        self, task: Task, examples: Sequence[Example], loops: int = 1, repeats: int = 0
    ) -> Row:
        """Gives examples about one graph their targets, and packs them into a row."""
        supervised = [
            Supervised(
                example,
                answer_targets=self._answer_targets(task, example, loops),
                thought_targets=self._thought_targets(task, example, repeats),
            )
            for example in examples
        ]
        return pack_row(supervised, self.prompt_weight)

    def _answer_targets(self, task: Task, example: Example, loops: int) -> list[Targets]:
        """Returns, for each output in turn, its targets along the answer."""
        if self.soft_targets:
            outputs: list[Targets] = [task.soft_targets(example)]
        else:
            outputs = [hard_targets(example.answer)]
        outputs += self._future_token_targets(task, example)
        if self.loop_hints:
            outputs += self._loop_hint_targets(task, example, loops)
        return outputs

    def _future_token_targets(self, task: Task, example: Example) -> list[Targets]:
        """Returns the targets of each head that predicts a token after the next.

        Where the next tokens are `a b c`, the first head's targets are `b c` and then none.
        """
        outputs: list[Targets] = []
        for steps_ahead in range(1, self.future_tokens + 1):
            later_tokens = _in_output(steps_ahead, example.answer[steps_ahead:], len(task.vocab))
            targets = hard_targets(later_tokens)
            targets += [_NO_TARGET] * (len(example.answer) - len(targets))
            outputs.append(targets)
        return outputs

    def _loop_hint_targets(self, task: Task, example: Example, loops: int) -> list[Targets]:
        """Returns, for each loop that gets a hint, its targets along the answer.

        The first loop's hint is the goal itself, since the layer before the loops cannot tell which
        token that is. Each further loop's lies one edge further back. The last loop is left for the
        answer, and so is every loop after the search has come back to the token being written.

        So loop k's hint is the frontier at distance k - 1 from the goal. A token gets that hint if the
        node that it is chosen from is further from the goal than that. The path's first token is only
        copied from the prompt, and gets none. On the graph `s → a → b → g`, with at least four loops:

            the token to write            s    a    b    g
            the node it is chosen from         s    a    b
            that node's `edges_left`      0    3    2    1
            hint after loop 1                  g    g    g
            hint after loop 2                  b    b
            hint after loop 3                  a
        """
        goal = example.query.nodes[1]  # the first is the start
        distance_to_goal = example.graph.distances_to(goal)
        edges_left = [choice.edges_left for choice in task.choices(example)]
        if not task.answers_are_paths:
            # The answer's first token is then a yes or a no, which gets every frontier as a hint.
            edges_left[0] = 1 + max(distance_to_goal.values())

        first_hint_output = 1 + self.future_tokens
        hinted_loops = min(loops - 1, max(edges_left))
        outputs: list[Targets] = []
        for distance in range(hinted_loops):
            frontier = [node for node in distance_to_goal if distance_to_goal[node] == distance]
            output = first_hint_output + distance
            hint = _in_output(output, task.write_nodes(frontier), len(task.vocab))
            outputs.append([hint if distance < edges else _NO_TARGET for edges in edges_left])
        return outputs

    def _thought_targets(self, task: Task, example: Example, repeats: int = 0) -> Targets:
        """Returns each thought's target, which is predicted at the position before that thought.

        So the target is on the state that becomes the thought's input. With hints, that of thought k is
        the nodes k edges before the goal. The repeats of the first thought come next after it, and have
        no target: with two repeats, the targets are frontier 1, none, none, frontier 2, and so on.

        The thoughts after the last frontier have none either. A model that is taught an end learns to
        count its thoughts, and then cannot search further.
        """
        count = task.layout.thoughts_in(example)
        if count == 0 or not self.thought_hints:
            return [_NO_TARGET] * count
        goal = example.query.nodes[1]
        frontiers_before_goal = frontiers(example.graph, goal)[1:]
        hints = [task.write_nodes(nodes) for nodes in frontiers_before_goal]
        targets = hints[:1] + [_NO_TARGET] * repeats + hints[1:]
        targets += [_NO_TARGET] * (count - len(targets))
        return targets[:count]

    # The loss

    def of(
        self,
        model: GPT,
        batch: Batch,
        future_token_heads: Iterable[nn.Module] = (),
        compiled_block: CompiledBlock | None = None,
    ) -> Float[Tensor, ""]:
        """Runs the model on a batch, and returns the weighted cross-entropy of all its targets."""
        states = states_at_predictors(
            model,
            batch,
            keep_loops=self.loop_hints,
            thought_gradient=self.thought_gradient,
            compiled_block=compiled_block,
        )
        logits = [model.unembed(states.final)]
        logits += [head(states.final) for head in future_token_heads]
        logits += [model.unembed(state) for state in states.after_loops]
        log_probs: Float[Tensor, "predictor output vocab"]
        log_probs = torch.stack(logits, dim=1).float().log_softmax(-1)

        if hint_count := len(states.after_loops):
            # All the hints together weigh as much as one output.
            of_tokens = log_probs[:, :-hint_count]
            of_hints = log_probs[:, -hint_count:] / hint_count
            log_probs = torch.cat([of_tokens, of_hints], dim=1)

        long_vocab_size = log_probs[0].numel()
        flat_indices = batch.target_predictors * long_vocab_size + batch.target_tokens
        target_log_probs = log_probs.flatten().index_select(0, flat_indices)
        return -(target_log_probs * batch.target_weights).sum()


def _in_output(output: int, tokens: Tokens, vocab_size: int) -> Tokens:
    """Returns the tokens' ids in the long vocabulary, as targets of the output with this number."""
    return tuple(output * vocab_size + token for token in tokens)
