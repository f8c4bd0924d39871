"""Whole attribution graphs: how much they explain, and whether the features that they select matter."""

import random
from collections import defaultdict
from collections.abc import Iterator
from statistics import mean

import torch
from jaxtyping import Float
from torch import Tensor
from torchmetrics.functional import spearman_corrcoef

from graphmech.measurements import Result, Scalars, Subject, Table, TracedMeasurement, mean_of
from graphmech.measurements.blocks import Block, Panel, Picture, Series
from graphmech.measurements.findings import TRUST, Findings, Metric, Verdict, counted
from graphmech.measurements.merging.merges import HEADLINE_RATIO
from graphmech.tracing import Attribution, Kind, attribute
from graphmech.tracing.interventions import feature_at, intervene, predicted_effects
from graphmech.tracing.pruning import graph_scores, prune, top_share

SINGLE_ABLATIONS = 12
FEATURES_MATTER_FROM = 0.5
"""Of probability lost with the traces' features, beyond what random ones cost."""
_RANDOM_DRAWS = 2
_MODES = {"free": False, "frozen": True}
_SELECTED, _RANDOM = "causal/selected_ablation/", "causal/random_ablation/"
_TRACES = ("circuit/traces", "trace")


class Circuits(TracedMeasurement):
    """How much do the traces explain?"""

    title = "Tests of the traces"
    needs = ("transcoders",)
    figures = ("circuit/completeness",)
    metrics = (
        Metric(
            f"{_SELECTED}free",
            "Loss on ablation",
            "the share of a token's probability that is lost with the features that a trace selects",
            ("causal/ablated_traces", "trace"),
            {"random features": f"{_RANDOM}free"},
        ),
        Metric(
            "circuit/replacement",
            "Replacement",
            "the share of a trace's influence that starts at tokens and passes only through features",
            _TRACES,
            {"after pruning": "circuit/replacement_pruned"},
        ),
    )

    def measure(self, subject: Subject) -> Result:
        task, settings, rng = subject.task, subject.settings, subject.setup.source.rng("circuits")
        thresholds = settings.trace.node_threshold, settings.trace.edge_threshold
        found: dict[str, list[float | None]] = defaultdict(list)
        effects: Table = []
        references = subject.examples[: settings.analysis.exact_traces]
        for reference, own in zip(references, subject.answered, strict=False):
            example = own if task.is_right(own) else reference
            steps = [place for place, step in enumerate(task.evidence(example)) if step]
            tokens = example.prompt + example.answer[: rng.choice(steps or [0])]
            traced = attribute(subject.model, subject.features, tokens, None, subject.max_features)
            kept = prune(traced.graph, *thresholds).node_mask
            for suffix, mask in (("", None), ("_pruned", kept)):
                for name, score in graph_scores(traced.graph, mask)._asdict().items():
                    found[f"circuit/{name}{suffix}"].append(score)
            found["circuit/capped_features"].append(traced.capped)
            ablations, rows = ablation_tests(traced, rng)
            for name, value in ablations.items():
                found[f"causal/{name}"].append(value)
            effects += rows
        metrics = {name: mean_of(values) for name, values in found.items()}
        metrics["circuit/traces"] = len(references)
        metrics["causal/ablated_traces"] = len(found["causal/ablated_features"])
        return Result(metrics, {"effects": effects})

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        if f"{_SELECTED}free" not in found:
            return
        lost, by_chance = found[f"{_SELECTED}free"], found[f"{_RANDOM}free"]
        cases, matter = found.get("causal/ablated_traces"), lost - by_chance >= FEATURES_MATTER_FROM
        yield Verdict(
            "good" if matter else "bad",
            f"The features that they select {'' if matter else 'do not '}account for the answer.",
            f"Zeroing those takes away {lost:.2f} of the prediction, against {by_chance:.2f} for "
            f"random ones{f', over {counted(cases, _TRACES[1])}' if cases else ''}.",
            cases,
            question=TRUST,
        )

    def describe(self, found: Findings) -> Iterator[Block]:
        text, effects = found.text, found.table("effects")
        yield (
            "Completeness, the share of a trace node's input that features explain, is "
            f"{text('circuit/completeness')}, and {text('circuit/completeness_pruned')} after pruning."
        )
        if capped := found.get("circuit/capped_features"):
            yield f"On average, the cap on a trace's size left {capped:,.1f} features unexplained."
        if effects.empty:
            return
        yield (
            f"Zeroing takes out the features that hold {HEADLINE_RATIO} of a trace's influence "
            f"({text('causal/ablated_features')} on average), or as many random ones, in the real "
            "model. The effects that the trace predicts for single features and the real ones have "
            f"a rank correlation of {text('causal/effect_correlation/frozen')} with attention frozen "
            f"and {text('causal/effect_correlation/free')} with it free, where chance is 0."
        )
        modes = [f"Attention {mode}" for mode in _MODES]
        bars = [
            Series(label, modes, [found[name + mode] for mode in _MODES], "bars")
            for label, name in (("Selected", _SELECTED), ("Random", _RANDOM))
        ]
        points = [Series(f"Attention {m}", effects.predicted, effects[m], "points") for m in _MODES]
        axes = "Predicted change of logit", "Real change"
        panels = [
            Panel("Zeroing features", bars, y_label="Share of probability lost"),
            Panel("One feature at a time", points, *axes, None, diagonal=True),
        ]
        yield Picture("ablations", "What zeroing a trace's features does to the model.", panels)


def ablation_tests(attribution: Attribution, rng: random.Random) -> tuple[Scalars, Table]:
    """Zero features of one trace, with attention free and frozen, and watch its likeliest logit.

    The selected features go all at once, against as many random ones. Then the most influential go
    one at a time, against the effects that the graph predicts, which the table lists.
    """
    graph, frozen = attribution.graph, attribution.frozen
    features, logit = graph.nodes.where(Kind.FEATURE), int(graph.nodes.where(Kind.LOGIT)[0])
    features = features[graph.influence[features] > 0]  # the others cannot reach the logit
    selected = features[top_share(graph.influence, HEADLINE_RATIO)[features]].tolist()
    if not selected:
        return {}, []
    singles = features[graph.influence[features].argsort(descending=True)[:SINGLE_ABLATIONS]]
    draws = [rng.sample(features.tolist(), len(selected)) for _ in range(_RANDOM_DRAWS)]
    groups = [selected, *draws, *([node] for node in singles.tolist())]
    zeroed = {node: feature_at(graph, node).zero() for group in groups for node in group}
    trials = [[zeroed[node] for node in group] for group in groups]
    token, before = graph.nodes[logit].feature, frozen.logits[-1].cpu()
    predicted = predicted_effects(graph, attribution.slopes(), logit, singles)

    figures: Scalars = {"ablated_features": len(selected)}
    effects = {"predicted": predicted}
    for mode, freeze in _MODES.items():
        after = intervene(frozen, attribution.sources.transcoder, trials, freeze)
        lost = (1 - after.softmax(-1)[:, token] / before.softmax(-1)[token]).clamp(min=0).tolist()
        effects[mode] = (_centred(after, token) - _centred(before, token))[-len(singles) :]
        figures[f"selected_ablation/{mode}"] = lost[0]
        figures[f"random_ablation/{mode}"] = mean(lost[1 : 1 + _RANDOM_DRAWS])
        if len(singles) > 2:
            correlation = spearman_corrcoef(predicted, effects[mode])
            figures[f"effect_correlation/{mode}"] = float(correlation)
    rows = torch.stack(list(effects.values()), 1).tolist()
    return figures, [dict(zip(effects, row, strict=True)) for row in rows]


def _centred(logits: Float[Tensor, "... vocab"], token: int) -> Float[Tensor, "..."]:
    return logits[..., token] - logits.mean(-1)
