"""Runs a packed batch with latent thoughts in stages, so that each token runs only once.

A latent thought's input is the last hidden state of the token before it, so it cannot start until
that token is done. The batch is therefore cut into stages, which run one after another over a shared
key-value cache. (They are parts of one forward pass, and unrelated to a job's two stages of training.)

    stage 0        the prompts, without their last tokens
    stage 1        the last token of each prompt, whose state is the first thought's input
    stage k + 1    thought k of each query
    the last       the last thought of each query, and also the answers, whose inputs are known

Take a row with the listing `L` and two queries. Each has the tokens `q p`, two thoughts `T`, and an
answer `a`. `_stage_of_each_token` numbers them, and `_regroup` sorts them by that number:

    the packed row   L  q1 p1 T1 T1 a1 q2 p2 T2 T2 a2
    its stages       0  0  1  2  3  3  0  1  2  3  3
    regrouped        L  q1 q2 | p1 p2 | T1 T2 | T1 a1 T2 a2

From stage 1 up to the last but one, each query has one token, in the same order. So the output of
one such stage lines up with the input of the next. A token's column in the packed row still decides
what it attends to, by the rule in `packing.py`.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from graphmech.models.gpt import GPT, Heads, KeyValueCache, Stream, thought_numbers
from graphmech.training.packing import Batch, round_up
from graphmech.training.unpadded import CastOnce, compute_dtype

_PROMPTS_STAGE = 0
_PROMPT_ENDS_STAGE = 1
_FIRST_THOUGHT_STAGE = 2

_STAGE_WIDTH_MULTIPLE = 16
_MASKED_SCORE_SCALE = 1e9

Grid = Int[Tensor, "row pos"]
QueryStates = Float[Tensor, "row query d_model"]


class _RegroupedBatch(NamedTuple):
    """A batch whose tokens are sorted by stage. A stage takes the same columns in every row."""

    tokens: Grid
    positions: Grid
    packed_columns: Grid
    """The column that each token had in the packed batch."""
    visible_until: Grid
    """As in the packed batch, and in terms of its columns."""
    stage_columns: list[slice]
    predictor_rows: Int[Tensor, " predictor"]
    predictor_columns: Int[Tensor, " predictor"]
    """Where the tokens that have a target lie now."""


class _StageHooks(CastOnce, KeyValueCache):
    """Lets a stage attend to itself and to all the stages before it."""

    additive_mask: Float[Tensor, "row 1 pos key"]
    """What is added to the attention scores of the running stage. Attention is computed in its dtype."""

    def with_earlier_positions(self, layer: int, key: Heads, value: Heads) -> tuple[Heads, Heads]:
        dtype = self.additive_mask.dtype
        return super().with_earlier_positions(layer, key.to(dtype), value.to(dtype))

    def attend(self, layer: int, query: Heads, key: Heads, value: Heads) -> Heads:
        # A layer whose output nothing reads computes only its last query, which needs the mask's last row.
        query_count = query.shape[2]
        mask = self.additive_mask[:, :, -query_count:]
        with torch.autocast(query.device.type, enabled=False):
            mixed = F.scaled_dot_product_attention(query.to(mask.dtype), key, value, mask)
        return mixed.to(query.dtype)


def hidden_in_stages(
    model: GPT, batch: Batch, depth: int | None, thought_gradient: float = 1.0
) -> Float[Tensor, "predictor d_model"]:
    """Returns the hidden state after the final norm at each token that has a target.

    Each thought hands the fraction `thought_gradient` of its gradient back to the state before it.
    """
    regrouped = _regroup(batch, _stage_of_each_token(model, batch))
    # Unless a prompt's own tokens have targets, nothing reads the first stage's output.
    prompts_end = regrouped.stage_columns[_PROMPTS_STAGE].stop
    needs_prompt_states = int(regrouped.predictor_columns.min()) < prompts_end

    hooks = _StageHooks(compute_dtype(model))
    hooks.depth = depth
    last_layer = (depth or model.settings.depth) - 1
    # The stages' attention has thousands of shapes, and a CPU compiles each one anew in bfloat16.
    attention_dtype = model.embed.weight.dtype if batch.tokens.is_cpu else hooks.dtype

    stage_outputs: list[Stream] = []
    for stage, columns in enumerate(regrouped.stage_columns):
        hooks.additive_mask = _additive_mask(regrouped, columns).to(attention_dtype)
        if stage == _PROMPTS_STAGE and not needs_prompt_states:
            # All layers run, for their keys and values. The last computes only one position's output.
            hooks.last_only_layer = last_layer
        else:
            hooks.last_only_layer = None
        inputs = _stage_inputs(model, regrouped, stage_outputs, batch.repeats, thought_gradient)
        positions = regrouped.positions[:, columns]
        stage_outputs.append(model.hidden_from(0, inputs, positions, hooks))

    first_stage = _PROMPTS_STAGE if needs_prompt_states else _PROMPT_ENDS_STAGE
    return _gather_predictors(regrouped, stage_outputs, first_stage)


def _stage_of_each_token(model: GPT, batch: Batch) -> Grid:
    """Returns the stage in which each token of the packed batch runs."""
    thought_number = thought_numbers(
        model.is_thought_placeholder(batch.tokens)
    )  # from 1, and else 0
    is_thought = thought_number > 0
    last_stage = thought_number.max() + 1

    next_tokens_number = thought_number.roll(-1, dims=1)
    is_prompt_end = next_tokens_number == 1

    # An answer's tokens are those that attend to a thought. A token does so if any thought up to its
    # column is still visible there, which the running maximum of their `visible_until` tells.
    thought_visible_until = torch.where(is_thought, batch.visible_until, 0)
    any_thought_visible_until = thought_visible_until.cummax(dim=1).values
    columns = torch.arange(batch.tokens.shape[1], device=batch.tokens.device)
    attends_to_a_thought = columns < any_thought_visible_until

    stages = torch.where(attends_to_a_thought, last_stage, _PROMPTS_STAGE)
    stages = torch.where(is_prompt_end, _PROMPT_ENDS_STAGE, stages)
    return torch.where(is_thought, thought_number + 1, stages)


def _regroup(batch: Batch, stages: Grid) -> _RegroupedBatch:
    """Sorts each row's tokens by stage, and pads each stage to the same width in all rows."""
    new_columns, stage_starts = _columns_when_sorted(stages, batch.is_real)
    row_count, packed_width = batch.tokens.shape
    shape = (row_count, stage_starts[-1])

    # What no token fills is padding. That copies its row's first token, and is visible to none.
    rows, old_columns = batch.is_real.nonzero().unbind(1)
    columns = new_columns[rows, old_columns]
    packed_columns = new_columns.new_zeros(shape)
    packed_columns[rows, columns] = old_columns
    visible_until = new_columns.new_zeros(shape)
    visible_until[rows, columns] = batch.visible_until[rows, old_columns]

    return _RegroupedBatch(
        tokens=batch.tokens.gather(1, packed_columns),
        positions=batch.positions.gather(1, packed_columns),
        packed_columns=packed_columns,
        visible_until=visible_until,
        stage_columns=[slice(start, end) for start, end in pairwise(stage_starts)],
        predictor_rows=batch.predictors // packed_width,
        predictor_columns=new_columns.flatten()[batch.predictors],
    )


def _columns_when_sorted(stages: Grid, is_real: Bool[Tensor, "row pos"]) -> tuple[Grid, list[int]]:
    """Returns each token's new column, and the column at which each stage starts, and then the width."""
    is_in_stage: Int[Tensor, "row pos stage"] = F.one_hot(stages) * is_real[..., None]
    stage_widths = is_in_stage.sum(dim=1).amax(dim=0).tolist()
    # Each new shape costs a compilation in bfloat16, and only these two stages vary much.
    stage_widths[_PROMPTS_STAGE] = round_up(stage_widths[_PROMPTS_STAGE], _STAGE_WIDTH_MULTIPLE)
    stage_widths[-1] = round_up(stage_widths[-1], _STAGE_WIDTH_MULTIPLE)
    stage_starts = list(accumulate(stage_widths, initial=0))

    tokens_so_far_in_stage = is_in_stage.cumsum(dim=1)
    index_in_own_stage = (tokens_so_far_in_stage * is_in_stage).sum(dim=2) - 1
    start_of_own_stage = stages.new_tensor(stage_starts)[stages]
    return start_of_own_stage + index_in_own_stage, stage_starts


def _additive_mask(regrouped: _RegroupedBatch, columns: slice) -> Float[Tensor, "row 1 pos key"]:
    """Returns the attention mask of one stage over all tokens so far: 0 if visible, else -1e9 or less.

    The rule is that of `packing.attention_mask`: key <= query < the key's `visible_until`. It is
    written as arithmetic here, since torch compares and selects several times more slowly.
    """
    keys = slice(0, columns.stop)
    query_columns = regrouped.packed_columns[:, columns].float()[:, None, :, None]
    key_columns = regrouped.packed_columns[:, keys].float()[:, None, None, :]
    last_visible_columns = (regrouped.visible_until[:, keys].float() - 1)[:, None, None, :]

    # A margin is negative where the query lies outside the key's visible range on that side.
    left_margin = query_columns - key_columns
    right_margin = last_visible_columns - query_columns
    return torch.minimum(left_margin, right_margin).clamp_(max=0).mul_(_MASKED_SCORE_SCALE)


def _stage_inputs(
    model: GPT,
    regrouped: _RegroupedBatch,
    earlier_outputs: list[Stream],
    repeats: int,
    thought_gradient: float,
) -> Stream:
    """Returns the inputs of the next stage, given the outputs of all the stages before it."""
    stage = len(earlier_outputs)
    columns = regrouped.stage_columns[stage]
    tokens = regrouped.tokens[:, columns]
    positions = regrouped.positions[:, columns]
    if stage < _FIRST_THOUGHT_STAGE:
        return model.embeddings(tokens, positions)

    is_first_thought_or_repeat = stage <= _FIRST_THOUGHT_STAGE + repeats
    source_stage = _PROMPT_ENDS_STAGE if is_first_thought_or_repeat else stage - 1
    states = earlier_outputs[source_stage]
    # This keeps the states' values, and scales their gradient.
    states = torch.lerp(states.detach(), states, thought_gradient)

    is_last_stage = stage == len(regrouped.stage_columns) - 1
    if is_last_stage:
        return _last_stage_inputs(model, tokens, positions, states)
    return model.thought_input(states, positions)


def _last_stage_inputs(model: GPT, tokens: Grid, positions: Grid, states: QueryStates) -> Stream:
    """Returns its query's state as the input of each last thought, and embeddings for the answers."""
    is_thought = model.is_thought_placeholder(tokens)
    # Each query's tokens begin with its thought, so counting thoughts tells a token's query.
    query_index = (is_thought.cumsum(dim=1) - 1).clamp(min=0)
    d_model = states.shape[2]
    state_of_query = states.gather(1, query_index[..., None].expand(-1, -1, d_model))
    thought_inputs = model.thought_input(state_of_query, positions)
    return torch.where(is_thought[..., None], thought_inputs, model.embeddings(tokens, positions))


def _gather_predictors(
    regrouped: _RegroupedBatch, stage_outputs: list[Stream], first_stage: int
) -> Float[Tensor, "predictor d_model"]:
    """Returns the output at each token that has a target. None lies before `first_stage`."""
    hidden = torch.cat(stage_outputs[first_stage:], dim=1)
    columns = regrouped.predictor_columns - regrouped.stage_columns[first_stage].start
    flat_indices = regrouped.predictor_rows * hidden.shape[1] + columns
    return hidden.flatten(0, 1).index_select(0, flat_indices)
