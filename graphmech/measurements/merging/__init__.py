"""Token merging, the measure of Dai et al. (2025): do attribution graphs gather the needed edges?

A *trace* is the attribution graph of one answer token, and that token's *evidence* is the listed edges
that it rests on. An edge is *merged* where one transcoder feature on its tokens gets attribution from
both of its nodes. It is *selected* at the ratio ρ if that feature is among the fewest nodes of the
trace that hold the share ρ of all influence.

S_E, which is `se` in names, is the share of evidence edges that are selected. So it is a recall, and
no standard error. `merges.py` traces the answers and counts the edges. This file runs that on the
model and on an untrained control, and draws the results.
"""

from collections.abc import Iterator

import pandas

from graphmech.measurements import Findings, Metric, Result, Scalars, Subject, TracedMeasurement
from graphmech.measurements.blocks import Block, Grid, Panel, Picture, Series, layer_names
from graphmech.measurements.fidelity import fidelity
from graphmech.measurements.merging.merges import HEADLINE_RATIO, MIN_ATTRIBUTION, trace_merging
from graphmech.models import GPT, Reasoner, Transcoder
from graphmech.tasks.example import STEP_KINDS

PART_LABELS = {
    "start": "Start: the source's id and letter",
    "end": "End: the target's id and letter",
    "edge": "Edge: all four tokens",
}
"""The paper's rows for nodes of two tokens, as in the edge `1 A 2 B`."""
_PARTS_RATIO = 0.9
"""Those rows are shown at the ratio that the paper uses for them, and not at `HEADLINE_RATIO`."""
_CONTROL_FIDELITY_EXAMPLES = 20
_RATIO_LABEL = "Selection ratio ρ"


class Merging(TracedMeasurement):
    """Do the traces gather the edges that the answer rests on?"""

    title = "Token merging"
    needs = ("transcoders",)
    figures = ("merging/precision", "merging/chance")
    metrics = (
        Metric(
            "merging/se",
            f"S_E at ρ = {HEADLINE_RATIO}",
            "the share of needed edges whose two nodes meet in one of a trace's influential features",
            cases=("merging/traces", "trace"),
            # Precision is no baseline. It is shown here since the paper's formula can be read as it.
            controls={"chance": "merging/chance", "precision": "merging/precision"},
            curve="Token merging on the probe set",
        ),
        Metric(
            "merging/untrained/se",
            "S_E, untrained",
            "the same for the model as it was before training",
            cases=("merging/untrained/traces", "trace"),
            controls={"chance": "merging/untrained/chance"},
            compared=False,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        analysis = subject.settings.analysis
        transcoder = subject.required_transcoder
        tally = trace_merging(
            subject,
            transcoder,
            subject.right,
            traces=subject.if_final(analysis.traces),
            expand=analysis.expand,
            max_features=subject.max_features,
        )
        metrics = tally.compute()
        if not subject.final:
            return Result(metrics)

        # Rates before any selection need the inputs of every feature. That is slow, so it gets few traces.
        fully_expanded = trace_merging(
            subject,
            transcoder,
            subject.right,
            traces=analysis.exact_traces,
            expand=1.0,
            max_features=subject.max_features,
        )
        tables = {
            "merging": tally.curve(),
            "merging_layers": tally.layer_table(),
            "merging_unpruned": fully_expanded.unpruned_table(),
        }
        if untrained := subject.untrained_control():
            untrained_model, untrained_transcoder = untrained
            control = _measure_untrained(subject, untrained_model, untrained_transcoder)
            metrics |= control.figures
            tables |= control.tables
        return Result(metrics, tables, subject.lacks("right answers"))

    def describe(self, findings: Findings) -> Iterator[Block]:
        yield (
            "This is the paper's measure. The evidence is the listed edges that a step rests on. An "
            f"edge is merged where one feature on it draws at least {MIN_ATTRIBUTION:.0%} from each "
            "endpoint, and selected if that feature is among the fewest nodes that hold the share ρ of "
            "influence. S_E is the share of evidence edges selected, precision the share of selected "
            "edges that are evidence, and chance the share of all listed edges selected. These "
            "definitions are our reading of Dai et al. (2025)."
        )
        yield _grid_by_layer(findings)
        if findings.get("merging/traces"):
            yield _se_picture(findings)
            yield _included_nodes_picture(findings)

    def pooled_curve(self, findings: Findings) -> Picture:
        series = _se_and_chance("S_E", findings.table("merging"))
        panel = Panel("", series, _RATIO_LABEL, "S_E")
        return Picture("merging_curves", "S_E by the selection ratio.", [panel])


def _measure_untrained(subject: Subject, model: GPT, transcoder: Transcoder) -> Result:
    """Returns token merging in the untrained model, and how well its own transcoders fit it."""
    analysis = subject.settings.analysis
    reasoner = Reasoner(model, subject.task)
    references = subject.examples  # it has no right answers of its own to trace
    tally = trace_merging(
        reasoner,
        transcoder,
        references,
        traces=analysis.exact_traces,
        expand=analysis.expand,
        max_features=subject.max_features,
    )
    tables = {"merging_untrained": tally.curve(), "merging_layers_untrained": tally.layer_table()}
    fit = fidelity(reasoner, transcoder, references[:_CONTROL_FIDELITY_EXAMPLES])
    merging = tally.compute()
    metrics: Scalars = {}
    for name in ("se", "precision", "chance", "traces"):
        metrics[f"merging/untrained/{name}"] = merging[f"merging/{name}"]
    for name in ("fvu", "l0"):
        metrics[f"merging/untrained/{name}"] = fit[f"transcoder/{name}"]
    return Result(metrics, tables)


def _grid_by_layer(findings: Findings) -> Grid:
    """Returns the share of edges that each layer merges, with and without selection."""
    selected = findings.table("merging_layers")
    unpruned = findings.table("merging_unpruned")
    at_headline_ratio = selected[selected.rho == HEADLINE_RATIO]
    rows = [
        [f"Evidence, selected at ρ = {HEADLINE_RATIO}", *at_headline_ratio.share],
        ["Evidence, before pruning", *unpruned.evidence],
        ["Other edges, before pruning", *unpruned.other],
    ]
    if findings.task and findings.task.part_names:  # a node takes several tokens
        at_parts_ratio = selected[selected.rho == _PARTS_RATIO]
        for column, label in PART_LABELS.items():
            rows.append([f"{label}, at ρ = {_PARTS_RATIO}", *at_parts_ratio[column]])
    layers = layer_names(len(unpruned))[1:]  # without the embeddings
    return Grid("merged", ["Share of edges merged", *layers], rows)


def _se_picture(findings: Findings) -> Picture:
    """Returns S_E over the ratio: by layer, against its controls, and by kind of step."""
    by_layer = [
        Series(f"L{layer}", rows.rho, rows.first_share, "area")
        for layer, rows in findings.table("merging_layers").groupby("layer")
    ]

    curves = findings.table("merging")
    all_steps = curves[curves.steps == "all"]
    against_controls = [
        *_se_and_chance("S_E", curves),
        Series("Precision", all_steps.rho, all_steps.precision),
        *_se_and_chance("S_E, untrained", findings.table("merging_untrained")),
    ]

    by_kind = []
    for kind in STEP_KINDS:
        traces = curves.traces[curves.steps == kind].max()
        by_kind += _se_and_chance(f"{kind} ({traces})", curves, kind)

    panels = [
        Panel("S_E, by the lowest layer that merges", by_layer, _RATIO_LABEL, "Share of edges"),
        Panel("Against its controls", against_controls, _RATIO_LABEL),
        Panel("By kind of step (traces)", by_kind, _RATIO_LABEL),
    ]
    return Picture("merging", "S_E over the selection ratio.", panels)


def _se_and_chance(label: str, curves: pandas.DataFrame, step_kind: str = "all") -> list[Series]:
    """Returns the line of S_E and that of its chance level, or neither if no such step was traced."""
    if curves.empty:
        return []
    rows = curves[curves.steps == step_kind]
    if not rows.traces.any():
        return []
    return [Series(label, rows.rho, rows.se), Series("Chance", rows.rho, rows.chance, "control")]


def _included_nodes_picture(findings: Findings) -> Picture:
    """Returns two panels on the nodes of the prompt's graph, and not those of the attribution graph.

    A feature "draws on" such a node if it gets attribution from its tokens, and a layer "includes" the
    nodes that its selected features draw on. The first panel counts those. The second shows how often
    a single selected feature draws on every node of the edges that the step rests on.
    """
    table = findings.table("merging_layers")

    def line_for_each_layer(column: str) -> list[Series]:
        return [
            Series(f"L{layer}", rows.rho, rows[column]) for layer, rows in table.groupby("layer")
        ]

    included = line_for_each_layer("nodes_included")
    one_feature_has_all = line_for_each_layer("all_nodes")
    panels = [
        Panel("Nodes that selected features draw on", included, _RATIO_LABEL, "Nodes", bounds=None),
        Panel(
            "One draws on all the evidence's nodes",
            one_feature_has_all,
            _RATIO_LABEL,
            "Share of traces",
        ),
    ]
    return Picture("included_nodes", "The graph's nodes that each layer includes.", panels)
