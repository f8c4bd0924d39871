"""Runs the model under `train.compile`: one compiled block serves every layer and number of loops.

A compiled graph of the whole pass would fix its depth. A looped model's depth changes from batch to
batch, so torch would compile anew for each, and give up after eight.
"""

from collections.abc import Callable

import torch
from jaxtyping import Bool
from torch import Tensor

from graphmech.models.gpt import Block, Hooks, Rotations, Stream

Mask = Bool[Tensor, "batch 1 pos key"]
CompiledBlock = Callable[[Block, bool, Stream, Rotations, Mask | None], Stream]


def _plain_block(
    block: Block, is_first: bool, stream: Stream, rotations: Rotations, mask: Mask | None
) -> Stream:
    # With plain hooks, all that a block needs of its depth is whether it is the first.
    layer = 0 if is_first else 1
    return block(layer, stream, rotations, Hooks(mask))


def compile_block() -> CompiledBlock:
    """Returns a compiled function that runs any one block.

    Each job makes its own, so that a sweep's jobs do not share torch's limit on compilations.
    """
    return torch.compile(_plain_block, dynamic=True, isolate_recompiles=True)  # type: ignore[call-overload]


class CompiledBlocks(Hooks):
    """Hooks that run each block compiled. They can record only the residual stream between blocks."""

    def __init__(self, mask: Mask, compiled_block: CompiledBlock) -> None:
        super().__init__(mask)
        self.compiled_block = compiled_block

    def run_block(self, layer: int, block: Block, stream: Stream, rotations: Rotations) -> Stream:
        stream = self.visit("residual", layer, stream)
        return self.compiled_block(block, layer == 0, stream, rotations, self.mask)
