"""The instruments work in full float32, whatever the program around them has chosen for speed."""

import traceback

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import graphmech
from graphmech.measurements.fidelity import Fidelity
from graphmech.measurements.subject import Subject
from graphmech.models.precision import full_float32
from tests.support import ROOT

PROMPT = "1 5 | 4 5 | 5 7 | 4 2 S 4 E 7 PATH 4"
AGAINST = PROMPT.replace("5 7", "2 7")
PRODUCTS = ("mm", "bmm", "addmm", "addmm_", "baddbmm", "baddbmm_", "addbmm", "addbmm_", "mv")
GPU, CPU = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul


class RoundedProducts(TorchDispatchMode):
    """Notes the line behind each matrix product that a GPU would round, in backward passes too."""

    def __init__(self):
        super().__init__()
        self.lines, self.products = set(), 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        if name in PRODUCTS or "attention" in name:
            self.products += 1
            if GPU.fp32_precision == "tf32" or args[0].dtype == torch.bfloat16:
                frames = traceback.extract_stack()
                ours = [
                    frame for frame in frames if frame.filename.startswith(str(ROOT / "graphmech"))
                ]
                self.lines.add(" > ".join(frame.name for frame in ours))
        return operation(*args, **(kwargs or {}))


@pytest.fixture(autouse=True)
def _torchs_defaults_come_back():
    yield
    torch.set_float32_matmul_precision("highest")
    torch.backends.fp32_precision = GPU.fp32_precision = CPU.fp32_precision = "none"


def answering(run):
    return run.answer(PROMPT)


def tracing(run):
    trace = run.trace(PROMPT, max_features=200)
    [(node, feature)] = trace.top_features(1).items()
    trace.intervene([feature.zero()])
    trace.intervene([feature.zero()], freeze_attention=True)
    trace.heads(node, int(trace.graph.nodes.where(graphmech.Kind.LOGIT)[0]))
    terms = trace.attention(1, 0, 10, 5)
    terms.matrix()
    terms.strongest()
    return trace.summary(), trace.scores, trace.pruned_scores, trace.context_reliance


def measuring(run):
    Fidelity().take(Subject(run.setup, run.model, run.transcoder, "test", 2))


def patching(run):
    why = run.explain(PROMPT, AGAINST)
    circuit = why.circuit()
    circuit.features(next(site for site in circuit.sites if site.head is None))
    run.patch(run.pairs(2), "residual.1")
    run.ablate("mlp_out.1", count=2)
    run.predict(PROMPT)
    run.activations(PROMPT)["pattern.1.0"]
    return why.effects, why.curves


def exploring(run):
    return graphmech.explore(run.trace(PROMPT, max_features=200, against=AGAINST)).html


@pytest.mark.parametrize("instrument", [answering, tracing, measuring, patching, exploring])
def test_no_product_of_an_instrument_is_rounded(instrument, learned_run):
    torch.set_float32_matmul_precision("high")
    with torch.autocast("cpu", torch.bfloat16), RoundedProducts() as rounded:
        instrument(learned_run)
    assert rounded.products and rounded.lines == set()


def test_the_check_sees_a_model_that_is_called_outside_any_instrument(learned_run):
    torch.set_float32_matmul_precision("high")
    with RoundedProducts() as rounded:
        learned_run.model(torch.tensor([[1, 2]]))
    assert rounded.lines


@pytest.mark.parametrize(
    "choose",
    [
        lambda: None,
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(GPU, "allow_tf32", True),
        lambda: setattr(GPU, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_each_of_torchs_switches_is_overruled_and_then_put_back(choose):
    def switches():
        try:
            for_all = torch.get_float32_matmul_precision()
        except RuntimeError:  # as torch does once only the newer switches are used
            for_all = None
        return for_all, GPU.fp32_precision, CPU.fp32_precision

    choose()
    before = switches()
    with pytest.raises(KeyboardInterrupt), full_float32():
        assert switches() == ("highest", "ieee", "ieee") and not GPU.allow_tf32
        raise KeyboardInterrupt
    assert switches() == before
