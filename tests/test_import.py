"""Models from elsewhere. transformers is the oracle for their logits."""

import json
import runpy
import shutil

import numpy
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

import graphmech
from graphmech import GraphmechError, Kind
from graphmech.models.transcoder import neurons_of
from graphmech.store import importing
from graphmech.store.importing import read_model
from graphmech.store.tokenizers import read_tokenizer
from graphmech.tracing.attribution import attribute
from tests.support import ROOT, command_here

WORDS = ["[PAD]", *"9876543210", "PATH", "E", "S", "|", "<END>", "<START>"]
TOKENS = torch.randint(len(WORDS), (2, 24), generator=torch.Generator().manual_seed(0))
GPT2 = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 128}
LLAMA = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 50,
}
FEW = ("logger=csv", "analysis.examples=40", "analysis.program_examples=6", "analysis.pairs=10")
FEW += ("analysis.pictures=false", "data.max_nodes=6")


def theirs(folder, family, **options):
    torch.manual_seed(0)
    shape = (GPT2 if family == "gpt2" else LLAMA) | {"vocab_size": len(WORDS)} | options
    config = transformers.AutoConfig.for_model(family, bos_token_id=None, eos_token_id=1, **shape)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weights in model.parameters():
        weights += 0.3 * torch.randn_like(weights)
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps({word: n for n, word in enumerate(WORDS)}))
    return model


def assert_same_logits(ours, expected):
    torch.testing.assert_close(ours(TOKENS), expected(TOKENS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("gpt2", {}),
        ("gpt2", {"activation_function": "relu", "n_inner": 21, "tie_word_embeddings": False}),
        ("gpt2", {"layer_norm_epsilon": 0.1, "n_positions": 4096}),
        ("llama", {}),
        ("llama", {"num_key_value_heads": 2, "rope_theta": 500.5, "tie_word_embeddings": True}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 1}),
    ],
)
def test_logits_equal_those_of_transformers(family, options, tmp_path):
    expected = theirs(tmp_path, family, **options)
    assert_same_logits(read_model(tmp_path), expected)


@pytest.mark.parametrize(("biased", "has_mlps"), [(True, True), (False, True), (False, False)])
def test_a_nanogpt_checkpoint_is_a_gpt2_with_plain_matrices(biased, has_mlps, tmp_path):
    expected, state = theirs(tmp_path, "gpt2", activation_function="gelu"), {}
    for name, weights in expected.state_dict().items():
        if (name.endswith("bias") and not biased) or (".mlp." in name and not has_mlps):
            weights.zero_()
        else:
            state[f"_orig_mod.{name}"] = (
                weights.T if ".c_" in name and weights.ndim == 2 else weights
            )
    state["_orig_mod.transformer.h.0.attn.bias"] = torch.ones(1, 1, 128, 128).tril()
    arguments = {"n_layer": 2, "n_head": 2, "n_embd": 16, "block_size": 128, "bias": biased}
    arguments |= {"vocab_size": len(WORDS), "dropout": 0.2}
    torch.save({"model": state, "model_args": arguments, "iter_num": 7}, tmp_path / "ckpt.pt")
    assert_same_logits(read_model(tmp_path / "ckpt.pt"), expected)


@pytest.mark.parametrize(
    ("family", "change", "words"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx=True"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights=False"),
        ("gpt2", {"activation_function": "quick_gelu"}, "activation_function=quick_gelu"),
        ("gpt2", {"model_type": "mistral"}, "model_type=mistral"),
        ("gpt2", {"n_layer": 1}, "would not use: h.1"),
        ("gpt2", {"n_layer": 3}, "lacks the weight h.2"),
        ("gpt2", {"n_embd": 4096, "n_inner": 64}, "check that the config belongs"),
        ("gpt2", {"n_head": "two"}, "n_head='two'"),
        ("llama", {"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "rope_type=llama3"),
        ("llama", {"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor"),
        ("llama", {"sliding_window": 4}, "sliding_window=4"),
        ("llama", {"head_dim": 16}, "head_dim=16"),
    ],
)
def test_what_we_do_not_compute_is_refused_by_name(family, change, words, tmp_path):
    theirs(tmp_path, family)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(GraphmechError, match=words):
        read_model(tmp_path)


@pytest.mark.parametrize(
    "change", [{"parallel_attn_mlp": True}, {"use_attn_scale": False}, {"rotary_dim": 4}]
)
def test_so_is_an_option_of_transformer_lens(change, smoke_run, tmp_path):
    with safetensors.safe_open(
        graphmech.export_run(smoke_run, tmp_path) / "bundle.safetensors", "pt"
    ) as file:
        (tmp_path / "lens.json").write_text(
            json.dumps(json.loads(file.metadata()["config"]) | change)
        )
    with pytest.raises(GraphmechError, match=next(iter(change))):
        read_model(tmp_path, tmp_path / "lens.json")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_no_code_runs_and_limits_come_first(tmp_path, monkeypatch):
    torch.save({"model": Trap(tmp_path / "sprung")}, tmp_path / "ckpt.pt")
    with pytest.raises(GraphmechError, match=r"never runs.*state_dict"):
        read_model(tmp_path)
    assert not (tmp_path / "sprung").exists()
    monkeypatch.setattr(importing, "MAX_CHECKPOINT_BYTES", 100)
    with pytest.raises(GraphmechError, match="the limit is"):
        read_model(tmp_path)


def test_a_vocabulary_is_found_and_must_fit(tmp_path):
    tokenizer = {
        "model": {"vocab": {"b": 1, "a": 0}},
        "added_tokens": [{"id": 2, "content": "<s>"}],
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert read_tokenizer(tmp_path, None, 3).words == ["a", "b", "<s>"]
    with pytest.raises(GraphmechError, match="names 3 tokens, and the model has 4"):
        read_tokenizer(tmp_path, None, 4)


def test_a_gated_models_trace_sums_to_its_logit(tmp_path):
    expected = theirs(tmp_path, "llama", num_key_value_heads=2)(TOKENS[:1, :6]).logits[0, -1]
    model = read_model(tmp_path)
    traced = attribute(model, neurons_of(model), TOKENS[0, :6].tolist())
    logit = int(traced.graph.nodes.where(Kind.LOGIT)[0])
    incoming = traced.graph.incoming(logit)
    assert float(incoming.sum()) + traced.bias(logit) == pytest.approx(
        float(expected.max() - expected.mean()), abs=1e-3
    )
    assert incoming[traced.graph.nodes.where(Kind.ERROR)].abs().max() < 1e-4


def test_an_imported_model_is_an_ordinary_run(page, tmp_path):
    expected, prompt = theirs(tmp_path / "hf", "llama"), "4 5 | 5 7 S 4 E 7 PATH 4"
    command_here("import", tmp_path / "hf", *FEW, f"out={tmp_path / 'run'}")
    run = graphmech.load_run(tmp_path / "run")
    ids = torch.tensor([[WORDS.index(word) for word in f"<START> {prompt}".split()]])
    likelihoods = expected(ids).logits[0, -1].softmax(0)
    for word, probability in run.predict(prompt).items():
        assert probability == pytest.approx(likelihoods[WORDS.index(word)].item(), abs=1e-4)
    page.goto((run.path / "report.html").as_uri())
    first = page.locator(".warning, .verdict").first.inner_text()
    assert "The vocabulary or the format may be wrong" in first and run.prompts(1)[0] in first
    assert "vocab.json" in first and f"PATH = {WORDS.index('PATH')}" in first
    assert "was not tested" in page.locator(".verdict").last.inner_text()
    assert (run.path / "traces" / "1" / "trace.html").exists()
    assert run.metrics["program/confirmed"] == 0 and run.metrics["look_ahead/1/steps"]
    assert (graphmech.write_trace(run.trace(prompt), tmp_path / "trace") / "trace.html").exists()
    exported = graphmech.export_run(run, tmp_path / "exported")
    back = graphmech.import_model(exported, *FEW, "analysis.only=[accuracy]", out=tmp_path / "back")
    assert back.predict(prompt) == pytest.approx(run.predict(prompt), abs=1e-5)
    short = (
        "train.steps=3",
        "transcoder.steps=3",
        "transcoder.buffer_tokens=2048",
        "callbacks=none",
    )
    only = "analysis.only=[fidelity]"
    further = graphmech.run_job(
        f"init_from={run.path}", *FEW, *short, only, f"out={tmp_path / 'on'}"
    )
    assert further.metrics["transcoder/fvu"] > 0 and further.task.vocab.ids == run.task.vocab.ids
    assert further.settings.origin.checkpoint == str(tmp_path / "hf")


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (("format=path_star",), "vocabulary lacks '/', ','"),
        (("graph.nodes=12",), "lacks '10', '11'"),
        (("model.layers=3",), "already trained"),
        (("graph.density=0.9", "data.max_nodes=10"), "the limit is 128"),
    ],
)
def test_a_bad_import_leaves_no_folder(overrides, words, tmp_path):
    theirs(tmp_path, "gpt2")
    with pytest.raises(GraphmechError, match=words):
        graphmech.import_model(tmp_path, *overrides, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("steps", "edges"),
    [
        (5, 2),
        pytest.param(300, 2, marks=pytest.mark.slow),
        pytest.param(2500, 6, marks=pytest.mark.slow),
    ],
)
def test_the_documented_model_is_trained_elsewhere_and_gets_its_program(steps, edges, tmp_path):
    examples, folder = ROOT / "docs" / "examples", tmp_path / "theirs"
    runpy.run_path(str(examples / "train_elsewhere.py"))["main"](folder, steps, edges)
    words = (
        "format=arrows",
        f"data.test_file={folder / 'test.txt'}",
        "task.hops=[1,2]",
        "logger=csv",
    )
    few = (
        "analysis.only=[accuracy,program]",
        "analysis.examples=300",
        "analysis.program_examples=150",
    )
    few += ("analysis.only=[accuracy]", "analysis.examples=20") * (steps == 5)
    run = graphmech.import_model(
        folder, *words, *few, "analysis.pairs=60", out=tmp_path / "run", config_dir=examples
    )
    found = run.metrics
    if steps == 5:  # too few to learn from, but enough for the page's commands to run
        assert found["accuracy/examples"] == 20 and found["accuracy/task"] < 0.5
        return
    assert found["accuracy/task"] > 0.9 and found["program/said"] > 0.9
    if edges == 2:  # where two edges give a choice, the goal is right, so no head needs to look
        assert found["program/rules"] == 0 and found["program/alone/even"] > 0.9
    else:
        assert found["program/alone"] > found["program/alone/even"]
        assert run.program().say("0>3;0>4;4>5;3>1;1>2;3>6?0:5=") == {"0"}


@pytest.mark.parametrize("shard", ["1GB", "8KB"])
def test_only_the_weights_that_transformers_would_read_are_read(shard, tmp_path):
    stale = theirs(tmp_path / "old", "gpt2")
    for weights in stale.parameters():
        weights *= 2
    stale.save_pretrained(tmp_path / "old")
    theirs(tmp_path / "first", "gpt2").save_pretrained(tmp_path / "new", max_shard_size=shard)
    for name in ("model_old.safetensors", "model-00099-of-00099.safetensors"):
        shutil.copy(tmp_path / "old" / "model.safetensors", tmp_path / "new" / name)
    torch.save(stale.state_dict(), tmp_path / "new" / "pytorch_model.bin")
    expected = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "new")
    assert_same_logits(read_model(tmp_path / "new"), expected)


def test_the_model_is_fed_what_its_tokenizer_would_feed_it(tmp_path):
    expected, text = theirs(tmp_path, "gpt2"), "4 5 | 5 7 S 4 E 7 PATH 4"
    ids = {word.replace("<START>", "<s>"): n for n, word in enumerate(WORDS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, "[PAD]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", ids["<s>"])]
    )
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    words = ("format.prompt='{edges} {query}'", "analysis.only=[accuracy]", *FEW)
    run = graphmech.import_model(tmp_path, *words, out=tmp_path / "run")
    logits = expected(torch.tensor([tokenizer.encode(text).ids])).logits[0]
    torch.testing.assert_close(run.activations(text)["logits"], logits, atol=1e-4, rtol=0)


def test_a_fork_of_nanogpt_needs_a_config_only_for_what_its_weights_do_not_show(tmp_path):
    expected, file = theirs(tmp_path / "hf", "gpt2"), tmp_path / "ckpt.pt"
    state = {
        name: weights.T if ".c_" in name and weights.ndim == 2 else weights
        for name, weights in expected.state_dict().items()
    }
    arguments = {"n_layer": 2, "n_head": 2, "n_embd": 16, "block_size": 128, "bias": True}
    arguments |= {"use_mlp": True, "use_flash_attention": True, "odd": 1, "odder": 2}
    torch.save({"model": state, "model_args": arguments, "best": numpy.float32(0.3)}, file)
    with pytest.raises(GraphmechError, match=r'odd=1, odder=2.*config=FILE.json.*"odder": null'):
        read_model(file)
    changes = {"odd": None, "odder": None, "activation": "gelu_tanh"}
    (tmp_path / "more.json").write_text(json.dumps(changes))
    assert_same_logits(read_model(file, tmp_path / "more.json"), expected)


def test_the_harmless_keys_of_transformer_lens_3_are_accepted(learned_run, tmp_path):
    bundle = graphmech.export_run(learned_run, tmp_path) / "bundle.safetensors"
    keys = {"uses_rms_norm": False, "layer_norm_folding": False, "rotary_scaling_factor": 1.0}
    (tmp_path / "lens.json").write_text(json.dumps(keys))
    tokens = TOKENS % len(learned_run.task.vocab)
    ours = read_model(bundle, tmp_path / "lens.json")
    torch.testing.assert_close(ours(tokens), learned_run.model(tokens))


def with_nan(file):
    weights = safetensors.torch.load_file(file)
    weights["transformer.ln_f.bias"][3] = torch.nan
    safetensors.torch.save_file({name: one.clone() for name, one in weights.items()}, file)


def with_ids(new):
    ids = {word: new(n) for n, word in enumerate(WORDS)}
    return lambda file: file.with_name("vocab.json").write_text(json.dumps(ids))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: file.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda file: (file.unlink(), file.symlink_to("../blobs/1")), "a link to .* is missing"),
        (with_nan, "ln_f.bias holds NaN"),
        (with_ids(lambda n: n + 1), "start at 1"),
        (with_ids(str), "without quotes"),
    ],
)
def test_a_spoiled_checkpoint_is_refused_with_its_cause(spoil, words, tmp_path):
    theirs(tmp_path, "gpt2")
    spoil(tmp_path / "model.safetensors")
    with pytest.raises(GraphmechError, match=words):
        graphmech.import_model(tmp_path, out=tmp_path / "run")


def test_a_config_need_not_name_its_weights_and_must_not_misname_them(tmp_path):
    expected = theirs(tmp_path, "gpt2")
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"transformers_weights": None}))
    assert_same_logits(read_model(tmp_path), expected)
    (tmp_path / "config.json").write_text(json.dumps(config | {"transformers_weights": 7}))
    with pytest.raises(GraphmechError, match="holds none of 7"):
        read_model(tmp_path)
