"""Per-layer transcoders, cross-layer transcoders and neurons, on one model."""

import pandas

from experiments.catalog import FIGURES, load
from experiments.presenting import markdown
from graphmech.report.style import BLUE, GREEN, ORANGE, UNIT_RANGE, figure

SWEEPS = ("transcoder_kinds", "transcoder_neurons")
KIND, L1 = "transcoder.kind", "transcoder.l1"
KINDS = {
    "per_layer": ("Per-layer", BLUE),
    "cross_layer": ("Cross-layer", ORANGE),
    "neurons": ("Neurons", GREEN),
}
DEFAULT_L1 = 0.005


def _both(table: str) -> pandas.DataFrame:
    return pandas.concat(load(sweep, table) for sweep in SWEEPS).fillna({L1: 0})


def draw() -> str:
    runs, layers = _both("metrics"), _both("merging_layers").query("rho == 0.8")
    with figure(FIGURES / "transcoders.png", 10, 2.9) as drawing:
        variance, replacement, merged = drawing.subplots(1, 3)
        for kind, (name, colour) in KINDS.items():
            style = {"color": colour, "marker": "o", "ms": 4, "label": name}
            own = runs[runs[KIND] == kind]
            variance.plot(own["transcoder/l0"], own["transcoder/fvu"], **style)
            replacement.plot(own["transcoder/l0"], own["circuit/replacement"], **style)
            shares = layers[(layers[KIND] == kind) & layers[L1].isin([0, DEFAULT_L1])]
            merged.plot(shares["layer"], shares["share"], **style)
        for axes, title in ((variance, "Unexplained variance"), (replacement, "Replacement score")):
            axes.set(title=title, xlabel="L0", xscale="log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_xticks([2, 5, 10, 20, 50, 100, 400])
            axes.minorticks_off()
        merged.set(title="Evidence merged at ρ = 0.8", xlabel="Layer", ylim=UNIT_RANGE)
        merged.set_xticks(layers["layer"].unique())
        drawing.legend(*merged.get_legend_handles_labels(), loc="outside right center")
    table = []
    for run in runs.to_dict("records"):
        shares = layers[(layers[KIND] == run[KIND]) & (layers[L1] == run[L1])]["share"]
        table.append(
            {
                "Features": KINDS[run[KIND]][0],
                "L1 weight": run[L1] or "",
                "L0": f"{run['transcoder/l0']:.1f}",
                "Unexplained": f"{run['transcoder/fvu']:.3f}",
                "Replacement": f"{run['circuit/replacement']:.2f}",
                "S_E (chance)": f"{run['merging/se']:.2f} ({run['merging/chance']:.2f})",
                "Merged in L1 to L5": ", ".join(f"{share:.2f}" for share in shares),
            }
        )
    return markdown(table)
