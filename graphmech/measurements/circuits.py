"""Tests of whole traces: how much they explain, and whether the features that they select matter.

A trace is the attribution graph of one predicted token. It is scored from its own edge weights, before
and after pruning. Then its most influential features are zero-ablated in the real model, which should
cost the prediction more than ablating random features does.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from statistics import mean

import pandas
import torch
from jaxtyping import Float
from torch import Tensor
from torchmetrics.functional import spearman_corrcoef

from graphmech.measurements import Result, Scalars, Subject, Table, TracedMeasurement, mean_of
from graphmech.measurements.blocks import Block, Panel, Picture, Series
from graphmech.measurements.findings import TRUST_QUESTION, Findings, Metric, Verdict
from graphmech.measurements.merging.merges import HEADLINE_RATIO
from graphmech.tasks import Example
from graphmech.tracing import Attribution, Kind, attribute
from graphmech.tracing.interventions import feature_at, intervene, predicted_effects
from graphmech.tracing.pruning import graph_scores, prune, top_share
from graphmech.words import counted

_MIN_EXTRA_LOSS = 0.5
"""The selected features matter if they cost this share more of the probability than random ones do."""
_SINGLE_ABLATIONS = 12
"""How many of the most influential features are also ablated one at a time."""
_MIN_POINTS_TO_CORRELATE = 3
_RANDOM_DRAWS = 2
"""How many random sets of features the control averages over."""

_ATTENTION_MODES = ("free", "frozen")
"""During an ablation, attention patterns are recomputed, or frozen as they are in the trace."""
_SELECTED_ABLATION = "causal/selected_ablation"
_RANDOM_ABLATION = "causal/random_ablation"


class Circuits(TracedMeasurement):
    """How much do the traces explain?"""

    title = "Tests of the traces"
    needs = ("transcoders",)
    figures = ("circuit/completeness",)
    metrics = (
        Metric(
            f"{_SELECTED_ABLATION}/free",
            "Loss on ablation",
            "the share of a token's probability that is lost with the features that a trace selects",
            cases=("causal/ablated_traces", "trace"),
            controls={"random features": f"{_RANDOM_ABLATION}/free"},
        ),
        Metric(
            "circuit/replacement",
            "Replacement",
            "the share of a trace's influence that starts at tokens and passes only through features",
            cases=("circuit/traces", "trace"),
            controls={"after pruning": "circuit/replacement_pruned"},
        ),
    )

    def measure(self, subject: Subject) -> Result:
        rng = subject.setup.source.rng("circuits")
        references = subject.examples[: subject.settings.analysis.exact_traces]
        values_by_name: dict[str, list[float | None]] = defaultdict(list)
        effects: Table = []
        for reference, answered in zip(references, subject.answered, strict=False):
            example = answered if subject.task.is_right(answered) else reference
            attribution = _trace_a_random_step(subject, example, rng)
            for name, score in _scores(subject, attribution).items():
                values_by_name[f"circuit/{name}"].append(score)
            ablation_figures, single_effects = ablation_tests(attribution, rng)
            for name, value in ablation_figures.items():
                values_by_name[f"causal/{name}"].append(value)
            effects += single_effects

        figures = {name: mean_of(values) for name, values in values_by_name.items()}
        figures["circuit/traces"] = len(references)
        figures["causal/ablated_traces"] = len(values_by_name["causal/ablated_features"])
        return Result(figures, {"effects": effects})

    def verdicts(self, found: Findings) -> Iterator[Verdict]:
        if f"{_SELECTED_ABLATION}/free" not in found:
            return
        selected_loss = found[f"{_SELECTED_ABLATION}/free"]
        random_loss = found[f"{_RANDOM_ABLATION}/free"]
        cases = found.get("causal/ablated_traces")
        over_cases = f", over {counted(cases, 'trace')}" if cases else ""
        evidence = (
            f"Zeroing those takes away {selected_loss:.2f} of the prediction, against "
            f"{random_loss:.2f} for random ones{over_cases}."
        )
        if selected_loss - random_loss >= _MIN_EXTRA_LOSS:
            answer = "The features that they select account for the answer."
            yield Verdict("good", answer, evidence, cases, question=TRUST_QUESTION)
        else:
            answer = "The features that they select do not account for the answer."
            yield Verdict("bad", answer, evidence, cases, question=TRUST_QUESTION)

    def describe(self, found: Findings) -> Iterator[Block]:
        text = found.text
        yield (
            "Completeness, the share of a trace node's input that features explain, is "
            f"{text('circuit/completeness')}, and {text('circuit/completeness_pruned')} after pruning."
        )
        if capped := found.get("circuit/capped_features"):
            yield f"On average, the cap on a trace's size left {capped:,.1f} features unexplained."
        effects = found.table("effects")
        if effects.empty:
            return
        yield (
            f"Zeroing takes out the features that hold {HEADLINE_RATIO} of a trace's influence "
            f"({text('causal/ablated_features')} on average), or as many random ones, in the real "
            "model. The effects that the trace predicts for single features and the real ones have "
            f"a rank correlation of {text('causal/effect_correlation/frozen')} with attention frozen "
            f"and {text('causal/effect_correlation/free')} with it free, where chance is 0."
        )
        panels = [_losses_panel(found), _single_effects_panel(effects)]
        yield Picture("ablations", "What zeroing a trace's features does to the model.", panels)


def _trace_a_random_step(subject: Subject, example: Example, rng: random.Random) -> Attribution:
    """Traces an answer token that rests on listed edges, or the first token if none does."""
    steps = [step for step, evidence in enumerate(subject.task.evidence(example)) if evidence]
    step = rng.choice(steps or [0])
    tokens = example.prompt + example.answer[:step]
    return attribute(subject.model, subject.required_transcoder, tokens, None, subject.max_features)


def _scores(subject: Subject, attribution: Attribution) -> Scalars:
    """Returns a trace's replacement and completeness scores, before and after pruning."""
    graph, settings = attribution.graph, subject.settings.trace
    kept_nodes = prune(graph, settings.node_threshold, settings.edge_threshold).node_mask
    scores: Scalars = graph_scores(graph, None)._asdict()
    for name, score in graph_scores(graph, kept_nodes)._asdict().items():
        scores[f"{name}_pruned"] = score
    scores["capped_features"] = attribution.capped
    return scores


def ablation_tests(attribution: Attribution, rng: random.Random) -> tuple[Scalars, Table]:
    """Zero-ablates features of one trace in the real model, and watches the likeliest token.

    The selected features, which hold `HEADLINE_RATIO` of the influence, are ablated all at once, and
    so are as many random ones. Then the most influential are ablated one at a time.

    Returns the figures, and a table with a row for each single feature. That has the change of the
    logit which the trace `predicted`, and the real changes with attention `free` and `frozen`.
    """
    graph = attribution.graph
    # Here a feature or a logit is named by the index of its node in the graph.
    features = graph.nodes.where(Kind.FEATURE)
    features = features[graph.influence[features] > 0]  # the others cannot reach the logit
    is_selected = top_share(graph.influence, HEADLINE_RATIO)[features]
    selected = features[is_selected].tolist()
    if not selected:
        return {}, []
    random_sets = [rng.sample(features.tolist(), len(selected)) for _ in range(_RANDOM_DRAWS)]
    by_influence = graph.influence[features].argsort(descending=True)
    singles = features[by_influence[:_SINGLE_ABLATIONS]]

    # All the ablations run as one batch of trials: the selected set, the random sets, the singles.
    ablated_sets = [selected, *random_sets, *([node] for node in singles.tolist())]
    random_trials = slice(1, 1 + _RANDOM_DRAWS)
    single_trials = slice(1 + _RANDOM_DRAWS, None)
    edits = {node: feature_at(graph, node).zero() for nodes in ablated_sets for node in nodes}
    trials = [[edits[node] for node in nodes] for nodes in ablated_sets]

    top_logit = int(graph.nodes.where(Kind.LOGIT)[0])
    token = graph.nodes[top_logit].feature  # a logit's node keeps its token id in this field
    clean_logits = attribution.frozen.logits[-1].cpu()
    predicted = predicted_effects(graph, attribution.slopes(), top_logit, singles)

    figures: Scalars = {"ablated_features": len(selected)}
    effects = {"predicted": predicted}
    for mode in _ATTENTION_MODES:
        freeze_attention = mode == "frozen"
        ablated_logits = intervene(
            attribution.frozen, attribution.sources.transcoder, trials, freeze_attention
        )
        share_kept = ablated_logits.softmax(-1)[:, token] / clean_logits.softmax(-1)[token]
        share_lost = (1 - share_kept).clamp(min=0).tolist()
        figures[f"selected_ablation/{mode}"] = share_lost[0]
        figures[f"random_ablation/{mode}"] = mean(share_lost[random_trials])

        changes = _centred_logit(ablated_logits, token) - _centred_logit(clean_logits, token)
        effects[mode] = changes[single_trials]
        if len(singles) >= _MIN_POINTS_TO_CORRELATE:
            correlation = spearman_corrcoef(predicted, effects[mode])
            figures[f"effect_correlation/{mode}"] = float(correlation)
    rows = torch.stack(list(effects.values()), dim=1).tolist()
    return figures, [dict(zip(effects, row, strict=True)) for row in rows]


def _centred_logit(logits: Float[Tensor, "... vocab"], token: int) -> Float[Tensor, "..."]:
    """Returns the token's logit less the mean logit, which is what a trace attributes."""
    return logits[..., token] - logits.mean(-1)


def _losses_panel(found: Findings) -> Panel:
    categories = [f"Attention {mode}" for mode in _ATTENTION_MODES]
    bars = []
    for label, prefix in (("Selected", _SELECTED_ABLATION), ("Random", _RANDOM_ABLATION)):
        losses = [found[f"{prefix}/{mode}"] for mode in _ATTENTION_MODES]
        bars.append(Series(label, categories, losses, "bars"))
    return Panel("Zeroing features", bars, y_label="Share of probability lost")


def _single_effects_panel(effects: pandas.DataFrame) -> Panel:
    points = [
        Series(f"Attention {mode}", effects["predicted"], effects[mode], "points")
        for mode in _ATTENTION_MODES
    ]
    return Panel(
        "One feature at a time",
        points,
        x_label="Predicted change of logit",
        y_label="Real change",
        bounds=None,
        diagonal=True,
    )
