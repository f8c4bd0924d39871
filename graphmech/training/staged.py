"""Training through latent thoughts: a packed batch runs in stages, and each token runs once.

A thought's input is the state of the token before it, so it cannot start before that is done. The
stages are the prompts, their last tokens, each thought in turn, and then the answers. Each stage is
the model's one forward pass, over the keys and values of the stages before it.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models.gpt import GPT, Heads, KeyValueCache, thought_numbers
from graphmech.training.packing import Batch
from graphmech.training.unpadded import CastOnce

_PROMPTS, _BEFORE_THOUGHTS, _FIRST_THOUGHT = 0, 1, 2
"""The first three stages. Thought k is stage k + 1, and the answers share the last thought's."""
_WIDTH_ROUNDED_TO = 16
_UNSEEN = 1e9


class _Stage(CastOnce, KeyValueCache):
    """Lets a stage attend to itself and to all the stages before it."""

    penalty: Float[Tensor, "row 1 pos key"]
    """What is added to the scores of the stage that runs now. Attention is computed in its type."""

    def with_earlier_positions(self, layer: int, key: Heads, value: Heads) -> tuple[Heads, Heads]:
        return super().with_earlier_positions(layer, key.to(self.penalty), value.to(self.penalty))

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        penalty = self.penalty[:, :, -query.shape[2] :]
        with torch.autocast(query.device.type, enabled=False):
            mixed = F.scaled_dot_product_attention(query.to(penalty), key, value, penalty)
        return mixed.to(query)


def _stages(
    numbers: Int[Tensor, "row pos"], ends: Int[Tensor, "row pos"]
) -> Int[Tensor, "row pos"]:
    """Returns the stage of each token, given the number of each thought."""
    is_thought = numbers > 0
    places = torch.arange(numbers.shape[1], device=numbers.device)
    sees_a_thought = (ends * is_thought).cummax(1).values > places
    stages = torch.where(sees_a_thought, numbers.max() + 1, _PROMPTS)
    stages = torch.where(numbers.roll(-1, 1) == 1, _BEFORE_THOUGHTS, stages)
    return torch.where(is_thought, numbers + 1, stages)


def _columns_by_stage(
    stages: Int[Tensor, "row pos"], is_real: Bool[Tensor, "row pos"]
) -> tuple[Int[Tensor, "row pos"], list[int]]:
    """Returns each token's column in a grid whose stages stand side by side, and where those begin."""
    in_stage = F.one_hot(stages) * is_real[..., None]
    widths = in_stage.sum(1).amax(0)
    # Each new shape costs a compilation in bfloat16, and only these two stages vary much.
    widths[[_PROMPTS, -1]] += -widths[[_PROMPTS, -1]] % _WIDTH_ROUNDED_TO
    starts = F.pad(widths.cumsum(0), (1, 0))
    rank_in_stage = (in_stage.cumsum(1) * in_stage).sum(2) - 1
    return starts[stages] + rank_in_stage, starts.tolist()


def hidden_in_stages(
    model: GPT, batch: Batch, depth: int | None, thought_gradient: float = 1.0
) -> Float[Tensor, "scored d_model"]:
    """Returns the state after the final norm at each place that has a target.

    Each thought hands the share `thought_gradient` of its gradient back to the state that it came from.
    """
    stages = _stages(thought_numbers(model.takes_a_thought(batch.tokens)), batch.ends)
    columns, starts = _columns_by_stage(stages, batch.is_real)
    rows, width = len(columns), starts[-1]

    # `origin` says which token of the batch fills each place of the new grid. Padding takes its
    # row's first token, and is seen by none.
    row, place = batch.is_real.nonzero().unbind(1)
    origin, ends = columns.new_zeros(2, rows, width)
    origin[row, columns[row, place]] = place
    ends[row, columns[row, place]] = batch.ends[row, place]
    tokens, positions = batch.tokens.gather(1, origin), batch.positions.gather(1, origin)

    device = tokens.device.type
    is_mixed = torch.is_autocast_enabled(device)
    hooks = _Stage(torch.get_autocast_dtype(device) if is_mixed else model.embed.weight.dtype)
    hooks.depth = depth
    # The stages' attention has thousands of shapes, and a CPU compiles each one anew in bfloat16.
    attention_dtype = model.embed.weight.dtype if device == "cpu" else hooks.dtype
    scored_columns = columns.flatten()[batch.scored]
    # Unless a prompt's own tokens have targets, the last layer needs only their keys and values.
    skips_prompts = int(scored_columns.min()) >= starts[_BEFORE_THOUGHTS]
    states: list[Tensor] = []
    for stage, (first, end) in enumerate(pairwise(starts)):
        here = slice(first, end)
        hooks.penalty = _penalty(origin[:, here], origin[:, :end], ends[:, :end], attention_dtype)
        is_skipped = stage == _PROMPTS and skips_prompts
        hooks.last_only_layer = (depth or model.settings.depth) - 1 if is_skipped else None
        is_last = end == width
        if stage <= _BEFORE_THOUGHTS:
            stream = model.embeddings(tokens[:, here], positions[:, here])
        else:
            is_a_repeat = stage <= _FIRST_THOUGHT + batch.repeats
            state = states[_BEFORE_THOUGHTS] if is_a_repeat else states[-1]
            # This has the state's value, and only a share of its gradient.
            state = torch.lerp(state.detach(), state, thought_gradient)
            if is_last:
                stream = _last_inputs(model, tokens[:, here], positions[:, here], state)
            else:
                # Every query has as many thoughts, so each stands where its state stood before.
                stream = model.thought_input(state, positions[:, here])
        states.append(model.hidden_from(0, stream, positions[:, here], hooks))

    first_kept = starts[_BEFORE_THOUGHTS] if skips_prompts else 0
    hidden = torch.cat(states[1:] if skips_prompts else states, 1)
    scored_rows = batch.scored // batch.tokens.shape[1]
    places = scored_rows * hidden.shape[1] + scored_columns - first_kept
    return hidden.flatten(0, 1).index_select(0, places)


def _penalty(
    viewers: Int[Tensor, "row pos"],
    keys: Int[Tensor, "row key"],
    ends: Int[Tensor, "row key"],
    dtype: torch.dtype,
) -> Float[Tensor, "row 1 pos key"]:
    """Returns 0 where a viewer's place in the batch lies from a key's own up to its end, else far less.

    This is arithmetic, since torch compares and selects several times more slowly.
    """
    viewer = viewers.float()[:, None, :, None]
    after_the_key = viewer - keys.float()[:, None, None]
    before_its_end = (ends.float() - 1)[:, None, None] - viewer
    return torch.minimum(after_the_key, before_its_end).clamp_(max=0).mul_(_UNSEEN).to(dtype)


def _last_inputs(
    model: GPT,
    tokens: Int[Tensor, "row pos"],
    positions: Int[Tensor, "row pos"],
    states: Float[Tensor, "row query d_model"],
) -> Float[Tensor, "row pos d_model"]:
    """Returns the inputs of the last stage, in which each query's last thought opens its answer."""
    is_thought = model.takes_a_thought(tokens)
    query = (is_thought.cumsum(1) - 1).clamp(min=0)
    state_before = states.gather(1, query[..., None].expand(-1, -1, states.shape[2]))
    fed = model.thought_input(state_before, positions)
    return torch.where(is_thought[..., None], fed, model.embeddings(tokens, positions))
