"""`run.patch` on 200 pairs of the shipped model, beside batched hooks in TransformerLens.

python -m experiments.benchmarks.interventions
"""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

import graphmech
from experiments.benchmarks.measuring import save, seconds
from experiments.patching_peers import load_lens
from graphmech.api.pairs import PromptPair
from graphmech.models.decoding import pad

LAYER, HEAD, BATCH_SIZES = 2, 1, (16, 50, 200)


@torch.no_grad()
def with_lens(lens: Any, run: graphmech.Run, pairs: Sequence[PromptPair], size: int) -> Tensor:
    """It patches `hook_z`, which spares it the output of each head."""
    name, effects = f"blocks.{LAYER}.attn.hook_z", []
    for start in range(0, len(pairs), size):
        some, cpu = pairs[start : start + size], torch.device("cpu")
        firsts, others = (
            pad([one.first.example.tokens for one in some], cpu),
            pad([one.second.example.tokens for one in some], cpu),
        )
        at = pad(
            [tuple(role == "target" for role in run.roles(one.prompt)) for one in some],
            cpu,
        ).bool()
        last = range(len(some)), [len(one.first.example.tokens) - 1 for one in some]
        theirs, cache = lens.run_with_cache(others, names_filter=name)

        def swap(value: Tensor, hook: Any, at: Tensor = at, taken: Tensor = cache[name]) -> None:
            value[:, :, HEAD][at] = taken[:, :, HEAD][at]

        logits = [
            one[last]
            for one in (lens(firsts), theirs, lens.run_with_hooks(firsts, fwd_hooks=[(name, swap)]))
        ]
        tokens = torch.stack([logits[0].argmax(1), logits[1].argmax(1)], 1)
        first, second, patched = (one.gather(1, tokens).diff()[:, 0] for one in logits)
        effects.append((patched - first) / (second - first))
    return torch.cat(effects)


if __name__ == "__main__":
    run, name = graphmech.load_demo(), f"head_out.{LAYER}.{HEAD}"
    pairs = sorted(run.pairs(200, edit="source"), key=lambda one: len(one.first.example.tokens))
    ours = run.patch(pairs, name, at="target").effects
    row = {"pairs": len(pairs), "effect": float(ours.mean())}
    row["seconds"] = seconds(lambda: run.patch(pairs, name, at="target"), 5)
    row["with_control_seconds"] = seconds(lambda: run.patch(pairs, name, at="target").control, 5)
    if find_spec("transformer_lens"):
        lens = load_lens(run)
        row["lens_seconds"] = min(
            seconds(partial(with_lens, lens, run, pairs, size), 3) for size in BATCH_SIZES
        )
        row["difference"] = float((with_lens(lens, run, pairs, 50) - ours).abs().max())
    save("interventions", [row])
