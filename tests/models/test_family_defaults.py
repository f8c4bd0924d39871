"""A key that a config leaves out means what it means in the model's own library."""

import json

import pytest
import torch
import transformers

from graphmech import Kind
from graphmech.models.bundle import lens_config, to_bundle
from graphmech.models.transcoder import neurons_of
from graphmech.store.importing import read_model
from graphmech.tracing.attribution import attribute
from tests.support import from_bundle
from tests.test_import import TOKENS, WORDS, assert_same_logits, theirs

LENS_SHAPE = {"n_layers": 2, "d_model": 16, "d_head": 8, "n_ctx": 128}


def save_as_lens(gpt2, folder, **config):
    """Save a GPT-2 of transformers under the names and shapes of TransformerLens."""
    body, heads = gpt2.transformer, gpt2.config.n_head
    state = {"embed.W_E": body.wte.weight, "pos_embed.W_pos": body.wpe.weight}
    state |= {"unembed.W_U": gpt2.lm_head.weight.T, "unembed.b_U": torch.zeros(len(WORDS))}
    norms = {"ln_final": body.ln_f}
    for layer, block in enumerate(body.h):
        at, joint = f"blocks.{layer}", block.attn.c_attn
        norms |= {f"{at}.ln1": block.ln_1, f"{at}.ln2": block.ln_2}
        for part, letter in enumerate("QKV"):
            weight = joint.weight.chunk(3, dim=1)[part].unflatten(1, (heads, -1))
            state[f"{at}.attn.W_{letter}"] = weight.transpose(0, 1)
            state[f"{at}.attn.b_{letter}"] = joint.bias.chunk(3)[part].unflatten(0, (heads, -1))
        state[f"{at}.attn.W_O"] = block.attn.c_proj.weight.unflatten(0, (heads, -1))
        state[f"{at}.attn.b_O"] = block.attn.c_proj.bias
        for side, linear in (("in", block.mlp.c_fc), ("out", block.mlp.c_proj)):
            state[f"{at}.mlp.W_{side}"] = linear.weight
            state[f"{at}.mlp.b_{side}"] = linear.bias
    for name, norm in norms.items():
        if isinstance(norm, torch.nn.LayerNorm):
            state |= {f"{name}.w": norm.weight, f"{name}.b": norm.bias}
    torch.save({name: one.detach().clone() for name, one in state.items()}, folder / "lens.pt")
    (folder / "lens.json").write_text(json.dumps(LENS_SHAPE | config))
    return folder / "lens.pt", folder / "lens.json"


@pytest.mark.parametrize(
    ("activation", "config"),
    [("relu", {}), ("gelu", {"act_fn": "gelu"}), ("gelu_fast", {"act_fn": "gelu_fast"})],
)
def test_transformer_lens_takes_relu_unless_its_config_names_another(activation, config, tmp_path):
    expected = theirs(tmp_path, "gpt2", activation_function=activation)
    assert_same_logits(read_model(*save_as_lens(expected, tmp_path, **config)), expected)


def assert_trace_sums_to_its_logit(model, expected):
    logits = expected(TOKENS[:1, :6]).logits[0, -1]
    traced = attribute(model, neurons_of(model), TOKENS[0, :6].tolist())
    logit = int(traced.graph.nodes.where(Kind.LOGIT)[0])
    total = float(traced.graph.incoming(logit).sum()) + traced.bias(logit)
    assert total == pytest.approx(float(logits.max() - logits.mean()), abs=1e-3)


def test_a_null_normalization_type_means_no_norm(tmp_path):
    expected = theirs(tmp_path, "gpt2", activation_function="relu")
    expected.transformer.ln_f = torch.nn.Identity()
    for block in expected.transformer.h:
        block.ln_1 = block.ln_2 = torch.nn.Identity()
    model = read_model(*save_as_lens(expected, tmp_path, normalization_type=None))
    assert_same_logits(model, expected)
    assert_trace_sums_to_its_logit(model, expected)
    assert_same_logits(from_bundle(to_bundle(model, None), lens_config(model))[0], expected)


def test_a_head_may_have_an_odd_width_where_nothing_rotates_it(tmp_path):
    expected = theirs(tmp_path, "gpt2", n_embd=15, n_head=3, activation_function="relu")
    assert_same_logits(read_model(tmp_path), expected)
    model = read_model(*save_as_lens(expected, tmp_path, d_model=15, d_head=5))
    assert_same_logits(model, expected)
    assert_trace_sums_to_its_logit(model, expected)


def rewrite_config(folder, keep, **changes):
    """Leave only the named keys, and return the model that transformers then loads."""
    saved = json.loads((folder / "config.json").read_text())
    kept = {key: saved[key] for key in ("model_type", "vocab_size", *keep)}
    (folder / "config.json").write_text(json.dumps(kept | changes))
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


def test_gpt2_has_the_defaults_and_the_aliases_of_transformers(tmp_path):
    theirs(tmp_path, "gpt2", n_embd=24, n_positions=1024)
    expected = rewrite_config(tmp_path, ["n_embd", "n_layer"])
    assert_same_logits(read_model(tmp_path), expected)
    aliases = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3}
    expected = rewrite_config(tmp_path, [], **aliases)
    assert expected.config.n_head == 3
    assert_same_logits(read_model(tmp_path), expected)


@pytest.mark.parametrize(
    "rope",
    [
        {},
        {"rope_theta": 50.0},
        {"rope_theta": 50.0, "rope_parameters": {"rope_type": "default", "rope_theta": 7.0}},
        {"rope_scaling": {"rope_type": "default"}, "rope_parameters": {"rope_theta": 7.0}},
    ],
)
def test_llama_has_the_defaults_of_transformers(rope, tmp_path):
    theirs(tmp_path, "llama", hidden_size=128, num_attention_heads=32)
    keep = ["hidden_size", "num_hidden_layers", "intermediate_size"]
    expected = rewrite_config(tmp_path, keep, **rope)
    assert_same_logits(read_model(tmp_path), expected)
