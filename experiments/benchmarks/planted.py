"""Programs, patching and the traces, on models whose algorithm is known.

python -m experiments.benchmarks.planted
"""

from typing import Any

import torch
from torchmetrics.functional.classification import binary_auroc

from experiments.benchmarks.measuring import save
from experiments.planted import PLANS, Plan, planted_model, planted_source
from experiments.presenting import direction, program_direction
from graphmech.config.settings import validate
from graphmech.launch.composing import compose
from graphmech.measurements.mechanism.circuit_tests import TraceRanker, trace_ranker
from graphmech.measurements.mechanism.patched import Patched, patch_pairs
from graphmech.measurements.merging.merges import trace_merging
from graphmech.measurements.program import Program
from graphmech.measurements.subject import Subject
from graphmech.models.reasoner import Reasoner
from graphmech.models.transcoder import Neurons
from graphmech.patching.pairs import minimal_pairs
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients
from graphmech.rules.record import PROGRAM_FILE, Record
from graphmech.tasks.setup import Setup

PAIRS, TRACES, MAX_FEATURES = 200, 100, 4000


def site_ranking(
    plan: Plan, patched: Patched, rank_by_trace: TraceRanker | None = None
) -> dict[str, float]:
    """Means over pairs, among the sites from the edit onwards.

    Most sites of a planted model do nothing at all, which makes a high AUROC easy. So `on_top` asks
    that the planted sites be exactly the highest.
    """
    found = []
    for pair in patched.followed:
        first = pair.first.example.tokens
        contrast = Contrast.of(patched.reasoner.model, first, pair.second.example.tokens)
        if rank_by_trace is None:
            scores = Gradients.of(contrast).scores
        else:
            scores = rank_by_trace([(first, contrast.predicted[0])])[first]
        planted = torch.zeros_like(scores, dtype=torch.long)
        planted[tuple(zip(*plan.sites(pair), strict=True))] = 1
        sizes, truth = (one[..., contrast.start :].flatten() for one in (scores.abs(), planted))
        auroc = binary_auroc(sizes / sizes.max().clamp(min=1e-30), truth)
        found.append([auroc, sizes[truth == 1].min() > sizes[truth == 0].max()])
    return dict(zip(("auroc", "on_top"), torch.tensor(found).mean(0).tolist(), strict=True))


def measure(name: str, plan: Plan) -> dict[str, Any]:
    source = planted_source()
    task, references = source.task, source.examples("test", 2000)
    model = planted_model(task, plan)
    neurons = Neurons(model)
    ranker = trace_ranker(model, neurons, MAX_FEATURES, 1.0)
    patched = patch_pairs(
        Reasoner(model, task), minimal_pairs(task, references, PAIRS), ranker, False
    )
    figures = patched.figures()
    setup = Setup(validate(compose([])).model_copy(update={"data": source.settings}), task)
    program = Program().take(Subject(setup, model, None, "test", 500))
    rules = Record.read(**program.files[PROGRAM_FILE]).rules
    assert rules is not None
    unambiguous = (one for one in references if len(task.right_tokens(one)[1]) == 1)
    traced = trace_merging(Reasoner(model, task), neurons, unambiguous, TRACES).compute()
    return {
        "model": name,
        "planted_merge": plan.merge + 1,
        "planted_reads": "/".join(str(layer + 1) for layer in plan.read_layers),
        "planted_search": plan.search,
        "pairs": figures["mechanism/followed_pairs"],
        "followed": figures["mechanism/followed"],
        "merge": figures["mechanism/merge_layer"],
        "reads": "/".join(str(figures[f"mechanism/read_layer/{place}"]) for place in (1, 2)),
        "search": direction(figures),
        **site_ranking(plan, patched),
        "program_confirmed": program.figures["program/confirmed"],
        "program_search": program_direction(program.figures),
        "program_mismatches": len(plan.mismatches(rules)),
        "kept_alone": figures["mechanism/kept_alone"],
        "traces": traced["merging/traces"],
        "trace_merge": traced["merging/merge_layer"],
        "trace_se": traced["merging/se"],
        "trace_chance": traced["merging/chance"],
        **{f"trace_{key}": value for key, value in site_ranking(plan, patched, ranker).items()},
        "trace_kept_alone": figures["mechanism/kept_alone/trace"],
    }


if __name__ == "__main__":
    save("planted", [measure(name, plan) for name, plan in PLANS.items()])
