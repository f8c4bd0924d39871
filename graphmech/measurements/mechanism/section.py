"""What a report says and shows of patching. How the model searches is for its program to say."""

from collections.abc import Iterator

import pandas

from graphmech.measurements import under
from graphmech.measurements.blocks import Block, Grid, Heading, Panel, Picture, Series, layer_names
from graphmech.measurements.findings import HOW, MIN_CASES, TRUST, Findings, Verdict, counted
from graphmech.measurements.mechanism.handoffs import HELD
from graphmech.measurements.mechanism.patched import MIN_FOLLOWED_SHARE, is_explainable
from graphmech.measurements.merging import PARTS
from graphmech.measurements.merging.merges import HEADLINE_RATIO
from graphmech.patching.circuit import ENOUGH, HEADLINE_SIZE
from graphmech.patching.handoff import GROUPS


def patching_verdict(found: dict[str, float]) -> Verdict:
    follows = (
        "Where an edit of one edge changes the right answer, the model gets both prompts right in "
        f"{found['followed_pairs']:,.0f} of {counted(found['pairs'], 'pair')}."
    )
    if not is_explainable(found["followed_pairs"], found["pairs"]):
        why = f"{follows} Patching needs {MIN_CASES} of them, and a share of {MIN_FOLLOWED_SHARE}."
        if not found["pairs"]:
            why = f"In {counted(found['steps'], 'step')}, no edit of one edge changes the right answer."
        return Verdict("plain", "Patching finds no circuit.", details=why, question=HOW)
    carried = (
        f"{HEADLINE_SIZE} sites alone carry {found['kept_alone']:z.2f} of an edit's effect, against "
        f"{found.get('kept_alone/change', found['kept_alone/random']):z.2f} for "
        f"{'those that change most' if 'kept_alone/change' in found else 'random ones'}."
    )
    details, cases = f"{follows} {_merge(found)}", found["followed_pairs"]
    return Verdict("plain", "Patching finds a circuit.", carried, cases, details, HOW)


def _merge(found: dict[str, float]) -> str:
    edited = f"{counted(found['merge_pairs'], 'pair')} with an edited source"
    if "merged" not in found:
        return f"With {edited}, there are too few to locate a merge."
    moved = f"In {found['merged']:.0%} of {edited}, that source moves onto the rest of its edge"
    if "merge_layer" not in found:
        return f"{moved}."
    layer, share = found["merge_layer"], found["merge_agreement"]
    return f"{moved}, and {share:.0%} of those moves are in layer {layer:.0f}."


def ranking_verdict(found: dict[str, float]) -> Verdict:
    """Whether the sites that the traces rank highest carry what patching's do."""
    traced, by_change = found["kept_alone/trace_change"], found["kept_alone/change"]
    evidence = (
        f"Weighted by how much an edit changes each, their top {HEADLINE_SIZE} carry {traced:z.2f} "
        f"of its effect over {counted(found['traced_pairs'], 'pair')}, against "
        f"{found['kept_alone']:z.2f} for patching's and {by_change:z.2f} for the change alone."
    )
    rest, enough = (evidence, found["traced_pairs"], "", TRUST), ENOUGH * found["kept_alone"]
    if traced < enough:
        return Verdict("bad", "They miss sites that matter.", *rest)
    if by_change < enough:
        return Verdict("good", "They find the sites that matter.", *rest)
    neither = "They rank sites well, but so does the size of the change, with no trace."
    return Verdict("plain", neither, *rest)


_MAX_MAPS = 4
_RANKINGS = {
    "scores": "By score",
    "trace": "By the trace",
    "change": "By the size of the change",
    "trace_change": "By the trace and the change",
    "random": "Random",
}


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
    of_edges = [bars(edge[0].upper() + edge[1:], rows) for edge, rows in by_edge]
    panels = [
        Panel("Merge layer", methods, y_label="Share of edges"),
        Panel("Read layer, by edge", of_edges),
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
        f"from {heads.intact[0]:.3f}, over {counted(heads.steps[0], 'step')}."
    )
    units = [
        f"MLP {layer}" if pandas.isna(head) else f"Head {layer}.{head:.0f}"
        for layer, head in zip(heads.layer, heads["head"], strict=True)
    ]
    columns = {"Unit": units, "Needed": heads.ablation_loss}
    if pairs := heads.pairs[0]:
        yield f"Carries is the effect of patching it at every position, over {counted(pairs, 'pair')}."
        columns["Carries"] = heads.patch_effect
    yield Grid("heads", list(columns), list(zip(*columns.values(), strict=True)))
