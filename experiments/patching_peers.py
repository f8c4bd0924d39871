"""Hand-off maps from TransformerLens and circuit scores from EAP-IG, on our exported weights."""

import json
import tempfile
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import torch
from jaxtyping import Float
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

import graphmech
from graphmech.models.decoding import pad
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import INTEGRATION_STEPS
from graphmech.tasks.vocab import Tokens

Prompts = tuple[Tokens, Tokens, Contrast]


def is_available() -> bool:
    return all(map(find_spec, ("transformer_lens", "eap")))


def load_lens(run: graphmech.Run, **changes: Any) -> Any:
    from transformer_lens import HookedTransformer, HookedTransformerConfig

    with tempfile.TemporaryDirectory() as folder:
        bundle = graphmech.export_run(run, folder) / "bundle.safetensors"
        with safe_open(bundle, "pt") as file:
            config = json.loads(file.metadata()["config"])
        # Its causal mask is as large as its context, so a short one is to its advantage.
        config |= {"n_ctx": 256, "device": "cpu", **changes}
        lens = HookedTransformer(HookedTransformerConfig(**config))
        lens.load_state_dict(load_file(bundle), strict=False)
    return lens.requires_grad_(False)


@torch.no_grad()
def lens_map(lens: Any, prompts: Prompts) -> Float[Tensor, "layer pos"]:
    """Our map without its last row, which TransformerLens does not patch."""
    from transformer_lens.patching import get_act_patch_resid_pre

    first, second, contrast = prompts
    _, cache = lens.run_with_cache(torch.tensor([second]))
    with patch("transformer_lens.patching.tqdm", iter):
        return get_act_patch_resid_pre(
            lens, torch.tensor([first]), cache, lambda logits: contrast.effect(logits[:, -1])[0]
        )


def eap_scores(lens: Any, pairs: Sequence[Prompts], batch_size: int) -> None:
    """EAP-IG asks for a tokenizer, and names CUDA for one tensor. Both are redirected."""
    attribute, graph = import_module("eap.attribute"), import_module("eap.graph").Graph

    def tokenize(model: Any, rows: Sequence[Tokens]) -> tuple[Tensor, Tensor, Tensor, int]:
        tokens, lengths = pad(rows, torch.device("cpu")), torch.tensor(list(map(len, rows)))
        return (
            tokens,
            (torch.arange(tokens.shape[1]) < lengths[:, None]).long(),
            lengths,
            tokens.shape[1],
        )

    def margin(logits: Tensor, clean: Tensor, lengths: Tensor, predicted: Tensor) -> Tensor:
        both = logits[range(len(lengths)), lengths - 1].gather(1, predicted)
        return (both[:, 0] - both[:, 1]).sum()

    ordered = sorted(pairs, key=lambda pair: len(pair[0]))  # so that batches need little padding
    batches = []
    for start in range(0, len(ordered), batch_size):
        firsts, seconds, contrasts = zip(*ordered[start : start + batch_size], strict=True)
        batches.append((firsts, seconds, torch.tensor([one.predicted for one in contrasts])))
    zeros: Any = torch.zeros
    with (
        patch.object(attribute, "tokenize_plus", tokenize),
        patch.object(
            torch, "zeros", lambda *shape, **rest: zeros(*shape, **rest | {"device": "cpu"})
        ),
    ):
        attribute.get_scores_eap_ig(
            lens, graph.from_model(lens), batches, margin, INTEGRATION_STEPS, True
        )
