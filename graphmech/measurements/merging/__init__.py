from collections.abc import Iterator

import pandas

from graphmech.measurements import Findings, Metric, Result, Subject, TracedMeasurement
from graphmech.measurements.blocks import Block, Grid, Panel, Picture, Series, layer_names
from graphmech.measurements.fidelity import fidelity
from graphmech.measurements.merging.merges import HEADLINE_RATIO, MIN_DRAW, trace_merging
from graphmech.models import Reasoner
from graphmech.tasks.example import STEP_KINDS

PARTS = {
    "start": "Start: the source's id and letter",
    "end": "End: the target's id and letter",
    "edge": "Edge: all four tokens",
}
_CONTROL_FIDELITY_EXAMPLES = 20
_RATIO = "Selection ratio ρ"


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
            ("merging/traces", "trace"),
            {"chance": "merging/chance", "precision": "merging/precision"},
            curve="Token merging on the probe set",
        ),
        Metric(
            "merging/untrained/se",
            "S_E, untrained",
            "the same for the model as it was before training",
            ("merging/untrained/traces", "trace"),
            {"chance": "merging/untrained/chance"},
            compared=False,
        ),
    )

    def measure(self, subject: Subject) -> Result:
        settings, cap = subject.settings.analysis, subject.max_features
        trained = subject, subject.features, subject.right
        tally = trace_merging(*trained, subject.if_final(settings.traces), settings.expand, cap)
        metrics = tally.compute()
        if not subject.final:
            return Result(metrics)
        tables = {"merging": tally.curve(), "merging_layers": tally.layer_table()}
        exact = trace_merging(*trained, settings.exact_traces, 1.0, cap)
        tables["merging_unpruned"] = exact.unpruned_table()
        if made := subject.untrained_control():
            # It has no right answers, so it is traced on the reference ones.
            untrained, references = (Reasoner(made[0], subject.task), made[1]), subject.examples
            traces = settings.exact_traces
            control = trace_merging(*untrained, references, traces, settings.expand, cap)
            tables["merging_untrained"] = control.curve()
            tables["merging_layers_untrained"] = control.layer_table()
            fit = fidelity(*untrained, references[:_CONTROL_FIDELITY_EXAMPLES])
            for name in ("se", "precision", "chance", "traces"):
                metrics[f"merging/untrained/{name}"] = control.compute()[f"merging/{name}"]
            for name in ("fvu", "l0"):
                metrics[f"merging/untrained/{name}"] = fit[f"transcoder/{name}"]
        return Result(metrics, tables, subject.lacks("right answers"))

    def describe(self, found: Findings) -> Iterator[Block]:
        yield (
            "This is the paper's measure. The evidence is the listed edges that a step rests on. An "
            f"edge is merged where one feature on it draws at least {MIN_DRAW:.0%} from each endpoint, "
            "and selected if that feature is among the fewest nodes that hold the share ρ of "
            "influence. S_E is the share of evidence edges selected, precision the share of selected "
            "edges that are evidence, and chance the share of all listed edges selected. These "
            "definitions are our reading of Dai et al. (2025)."
        )
        layers, unpruned = found.table("merging_layers"), found.table("merging_unpruned")
        by_ratio = layers.set_index("rho")
        rows = [
            [f"Evidence, selected at ρ = {HEADLINE_RATIO}", *by_ratio.share[[HEADLINE_RATIO]]],
            ["Evidence, before pruning", *unpruned.evidence],
            ["Other edges, before pruning", *unpruned.other],
        ]
        if found.task and found.task.part_names:
            rows += [[f"{name}, at ρ = 0.9", *by_ratio[key][[0.9]]] for key, name in PARTS.items()]
        yield Grid("merged", ["Share of edges merged", *layer_names(len(unpruned))[1:]], rows)
        if found.get("merging/traces"):
            yield from _pictures(found, layers)

    def pooled_curve(self, found: Findings) -> Picture:
        panel = Panel("", _with_chance("S_E", found.table("merging")), _RATIO, "S_E")
        return Picture("merging_curves", "S_E by the selection ratio.", [panel])


def _with_chance(label: str, curves: pandas.DataFrame, steps: str = "all") -> list[Series]:
    if curves.empty or not (rows := curves[curves.steps == steps]).traces.any():
        return []
    chance = Series("Chance", rows.rho, rows.chance, "control")
    return [Series(label.format(rows.traces.max()), rows.rho, rows.se), chance]


def _pictures(found: Findings, layers: pandas.DataFrame) -> Iterator[Picture]:
    def by_layer(column: str) -> list[tuple[str, pandas.Series, pandas.Series]]:
        return [(f"L{layer}", rows.rho, rows[column]) for layer, rows in layers.groupby("layer")]

    curves = found.table("merging")
    pooled = curves[curves.steps == "all"]
    stacked = [Series(*one, "area") for one in by_layer("first_share")]
    rivals = [*_with_chance("S_E", curves), Series("Precision", pooled.rho, pooled.precision)]
    rivals += _with_chance("S_E, untrained", found.table("merging_untrained"))
    kinds = [one for kind in STEP_KINDS for one in _with_chance(f"{kind} ({{}})", curves, kind)]
    panels = [
        Panel("S_E, by the lowest layer that merges", stacked, _RATIO, "Share of edges"),
        Panel("Against its controls", rivals, _RATIO),
        Panel("By kind of step (traces)", kinds, _RATIO),
    ]
    yield Picture("merging", "S_E over the selection ratio.", panels)
    some, every = ([Series(*one) for one in by_layer(n)] for n in ("nodes_included", "all_nodes"))
    panels = [
        Panel("Nodes that selected features draw on", some, _RATIO, "Nodes", None),
        Panel("One draws on all the evidence's nodes", every, _RATIO, "Share of traces"),
    ]
    yield Picture("included_nodes", "The graph's nodes that each layer includes.", panels)
