"""What a report shows of patching."""

from collections.abc import Iterator, Mapping

import pandas

from graphmech.measurements.blocks import Block, Grid, Heading, Panel, Picture, Series, layer_names
from graphmech.measurements.findings import Findings, counted
from graphmech.measurements.mechanism.handoffs import HELD
from graphmech.measurements.mechanism.paragraph import direction
from graphmech.measurements.merging import PARTS
from graphmech.measurements.merging.merges import HEADLINE_RATIO
from graphmech.measurements.tally import under
from graphmech.patching.handoff import GROUPS

_MAX_MAPS = 4
_RANKINGS = {
    "scores": "By score",
    "trace": "By the trace",
    "change": "By the size of the change",
    "trace_change": "By the trace and the change",
    "random": "Random",
}
_WAYS = {"both": "from both ends", "neither": "neither end first", None: "no direction found"}


def section(found: Findings) -> Iterator[Block]:
    own = under("mechanism/", found)
    yield (
        "A minimal pair is two prompts that differ in one node of one listed edge, and need different "
        "next tokens. The model follows a pair if it gets both right. A patch's effect of 0 changes "
        f"nothing, and 1 gives the second prompt's answer. Of {counted(own['steps'], 'step')}, a "
        f"share of {found.text('mechanism/paired_steps')} had a pair."
    )
    if outside := own["pairs/outside_world"]:
        yield (
            f"In {counted(outside, 'pair')} the new edge is not in the world, and the model followed "
            f"a share of {own['followed/outside_world']:.3f} of those."
        )
    if len(maps := found.table("mechanism_handoff")):
        yield Heading("Where the edit travels")
        yield _handoff_maps(_of_size(maps, own.get("evidence_size")))
        yield from _layers(found, maps.layer.max())
        yield from _circuit_tests(found)
    if len(heads := found.table("heads")):
        yield from _heads(heads)


def _of_size(table: pandas.DataFrame, size: float | None) -> pandas.DataFrame:
    """The rows of that size of evidence or, if there are none, of the size with the most pairs."""
    pairs = table.groupby("evidence_size").pairs.sum()
    return table[table.evidence_size == (size if size in pairs.index else pairs.idxmax())]


def _handoff_maps(maps: pandas.DataFrame) -> Picture:
    kinds = sorted(maps.groupby(["place", "edited_node"]), key=lambda kind: -kind[1].pairs.max())
    panels = []
    for (place, end), rows in sorted(kinds[:_MAX_MAPS], key=lambda kind: kind[0]):
        layers, effects = layer_names(rows.layer.max()), rows.set_index("group").effect
        title = (
            f"Edge {place} of {rows.evidence_size.max()}, {'first' if end == 1 else 'second'} node "
            f"edited\n({counted(rows.pairs.max(), 'pair')})"
        )
        cells = [Series(group.capitalize(), layers, effects[group], "cells") for group in GROUPS]
        panels.append(Panel(title, cells))
    caption = (
        "Each cell is the mean effect of patching the residual stream, which is the running sum that "
        "every layer reads and writes, at one group of positions and one depth."
    )
    return Picture("handoffs", caption, panels)


def _layers(found: Findings, depth: int) -> Iterator[Block]:
    counts, names = found.table("mechanism_layers"), layer_names(depth)[1:]

    def bars(label: str, rows: pandas.DataFrame) -> Series:
        shares = [rows.pairs[rows.layer == n + 1].sum() / rows.pairs.sum() for n in range(depth)]
        return Series(f"{label} ({counted(rows.pairs.sum(), 'pair')})", names, shares, "bars")

    merges, reads = (counts[counts.event == event] for event in ("merge", "read"))
    methods = [bars("Patching", merges)] if len(merges) else []
    if len(traced := found.table("merging_layers")):
        shares = traced.first_share[traced.rho == HEADLINE_RATIO]
        methods.append(Series(f"Traces at ρ = {HEADLINE_RATIO}", names, shares, "bars"))
    by_edge = _of_size(reads, found.get("mechanism/evidence_size")).groupby("edge")
    by_size = [bars(f"Size {size}", rows) for size, rows in reads.groupby("evidence_size")]
    panels = [
        Panel("Merge layer", methods, y_label="Share of edges"),
        Panel(
            "Read layer, by edge",
            [bars(edge[0].upper() + edge[1:], rows) for edge, rows in by_edge],
        ),
        Panel("Read layer, by the evidence's size", by_size),
    ]
    caption = (
        "An edge is merged in the first layer after which the rest of it holds an edit of its first "
        f"node, with an effect of {HELD} or more. It is read in the first layer after which the "
        "query and the answer so far hold the edit."
    )
    yield Picture("layers", caption, panels)
    if len(parts := found.table("mechanism_parts")):
        rows = [
            [PARTS[name], *rows.share[1:], rows.pairs.min()]
            for name, rows in parts.groupby("row", sort=False)
        ]
        yield Grid("parts", ["Share of edits that one position holds", *names, "Pairs"], rows)


def _circuit_tests(found: Findings) -> Iterator[Block]:
    curves, scores = found.table("mechanism_curves"), found.table("mechanism_scores")
    yield Heading("How much a few sites carry")
    yield (
        "Kept alone is the share of the effect that is left when all other sites take their values "
        "from the second prompt. Removed is the effect when only the chosen sites do. Gradients only "
        f"rank the sites: their scores correlate at {found.text('mechanism/score_correlation')} with "
        f"the exact effects of {found.text('mechanism/scored_sites')} top sites, where chance is 0."
    )
    rankings, panels = dict(list(curves.groupby("ranking"))), []
    for column, title in (("kept_alone", "Kept alone"), ("removed", "Removed")):
        series = [
            Series(label, rankings[name].sites.map(str), rankings[name][column])
            for name, label in _RANKINGS.items()
            if name in rankings
        ]
        title += f" ({counted(curves.pairs.max(), 'pair')})"
        panels.append(Panel(title, series, "Sites", "Share of the effect"))
    points = [Series("", scores.estimate, scores.effect, "points")]
    panels.append(Panel("One site at a time", points, "Score", "Exact effect", None, diagonal=True))
    yield Picture("circuit_tests", "The scores of sites against rival rankings.", panels)


def _heads(heads: pandas.DataFrame) -> Iterator[Block]:
    yield Heading("Heads and MLPs")
    yield (
        "Needed is the probability that a right token loses when the unit is replaced by its mean, "
        f"from {heads.intact[0]:.3f}, over {counted(heads.steps[0], 'step')}. A label says where a "
        "head looks, which does not show that it matters."
    )
    units = [
        f"MLP {layer}" if pandas.isna(head) else f"Head {layer}.{head:.0f}"
        for layer, head in zip(heads.layer, heads["head"], strict=True)
    ]
    columns = {"Unit": units, "Needed": heads.ablation_loss}
    if pairs := heads.pairs[0]:
        yield f"Carries is the effect of patching it at every position, over {counted(pairs, 'pair')}."
        columns["Carries"] = heads.patch_effect
    columns |= {"Looks": heads.label, "Attention": heads.attention, "Chance": heads.chance}
    columns["Positions"] = heads.positions.astype("Int64").tolist()
    yield Grid("heads", list(columns), list(zip(*columns.values(), strict=True)))


def layers_side_by_side(models: Mapping[str, Findings]) -> Picture | None:
    places = sorted({n for found in models.values() for n in under("mechanism/read_layer/", found)})
    if not any("mechanism/kept_alone" in found for found in models.values()):
        return None
    marks = {
        "mechanism/merge_layer": "Merge, by patching",
        "merging/merge_layer": "Merge, by the traces",
    }
    marks |= {f"mechanism/read_layer/{place}": f"Edge {place} is read" for place in places}
    rows = [
        f"{name}: {_WAYS.get(direction(found), direction(found))}" for name, found in models.items()
    ]
    series = [
        Series(label, rows, [found.get(name) for found in models.values()], "points")
        for name, label in marks.items()
    ]
    caption = (
        "The layer in which each model joins an edge's two nodes (the merge), and in which each "
        "edge that a step rests on reaches the answer (the read)."
    )
    panel = Panel("Each model's algorithm", series, "", "Median layer", None, sideways=True)
    return Picture("algorithms", caption, [panel])
