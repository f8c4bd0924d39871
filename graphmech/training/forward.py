"""Runs the model on a packed batch, in the fastest way that the model and the device allow.

Every way is the GPT's one forward pass under other hooks, and gives the same result. Only the hidden
states of the predictors are returned, which are the tokens that have a target. So the loss need not
unembed the others.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from graphmech.models import GPT, Hooks, Stream
from graphmech.training.compiled import CompiledBlock, CompiledBlocks
from graphmech.training.packing import Batch, round_up
from graphmech.training.staged import hidden_in_stages
from graphmech.training.unpadded import TOKENS_MULTIPLE, Unpadded, compute_dtype

States = Float[Tensor, "predictor d_model"]


class PredictorStates(NamedTuple):
    """The residual stream at each predictor, with the final norm applied."""

    final: States
    after_loops: list[States]
    """The same after each loop but the last, if that was asked for."""


class PassInputs(NamedTuple):
    """What `GPT.hidden` is called with, and where the predictors lie in its result."""

    tokens: Int[Tensor, "row pos"]
    positions: Int[Tensor, "row pos"]
    hooks: Hooks
    predictors: Int[Tensor, " predictor"]
    """Indices into the flattened result. On a CPU, a few spare ones follow, which have no target."""


def depth_with_loops(model: GPT, loops: int) -> int:
    """Returns how many layers a pass has: the first, and then all the others once for each loop."""
    return 1 + (model.settings.layers - 1) * loops


def states_at_predictors(
    model: GPT,
    batch: Batch,
    keep_loops: bool,
    thought_gradient: float,
    compiled_block: CompiledBlock | None,
) -> PredictorStates:
    """Runs the model on a batch. `keep_loops` also asks for the states after the earlier loops."""
    depth = None if batch.loops is None else depth_with_loops(model, batch.loops)
    if model.settings.feeds_back and model.is_thought_placeholder(batch.tokens).any():
        final = hidden_in_stages(model, batch, depth, thought_gradient)
        return PredictorStates(final, after_loops=[])

    tokens, positions, hooks, predictors = prepare_pass(model, batch, compiled_block)
    hooks.depth = depth
    if keep_loops:
        hooks.seen = {"residual": []}  # which has the pass record the residual stream

    def at_predictors(stream: Stream) -> States:
        # index_select, because the gradient of plain indexing sums in an order that threads decide.
        return stream.flatten(0, 1).index_select(0, predictors)

    final = at_predictors(model.hidden(tokens, positions, hooks))
    if not keep_loops:
        return PredictorStates(final, after_loops=[])

    residuals = hooks.seen["residual"]  # entry n is the residual stream after n layers
    last_depth = len(residuals) - 1
    layers_per_loop = model.settings.layers - 1
    loop_ends = range(depth_with_loops(model, 1), last_depth, layers_per_loop)
    after_loops = [model.ln_final(at_predictors(residuals[end])) for end in loop_ends]
    return PredictorStates(final, after_loops)


def prepare_pass(
    model: GPT, batch: Batch, compiled_block: CompiledBlock | None = None
) -> PassInputs:
    """Returns the inputs of a pass with no latent thoughts: compiled, plain on a GPU, or unpadded."""
    if compiled_block is not None:
        compiled = CompiledBlocks(batch.mask(), compiled_block)
        return PassInputs(batch.tokens, batch.positions, compiled, batch.predictors)
    if not batch.tokens.is_cpu:
        return PassInputs(batch.tokens, batch.positions, Hooks(batch.mask()), batch.predictors)

    unpadded = Unpadded(batch, model.settings.heads, compute_dtype(model))
    predictors = torch.searchsorted(unpadded.real_tokens, batch.predictors)
    spare_count = round_up(len(predictors), TOKENS_MULTIPLE) - len(predictors)
    return PassInputs(
        tokens=unpadded.as_list(batch.tokens),
        positions=unpadded.as_list(batch.positions),
        hooks=unpadded,
        predictors=F.pad(predictors, (0, spare_count)),
    )
