"""What a report says and shows of patching: the two verdicts, and then the section.

The verdicts take the `mechanism/*` metrics without their prefix. They do not say in which direction
the model searches, since its program shows that better.
"""

from collections.abc import Iterator, Mapping

import pandas

from graphmech.measurements import Findings, Verdict, under
from graphmech.measurements.blocks import Block, Grid, Heading, Panel, Picture, Series, layer_names
from graphmech.measurements.findings import HOW_QUESTION, MIN_CASES, TRUST_QUESTION, Tone
from graphmech.measurements.mechanism.handoffs import HOLDING_THRESHOLD
from graphmech.measurements.mechanism.patched import MIN_FOLLOWED_SHARE, is_explainable
from graphmech.measurements.merging import PART_LABELS
from graphmech.measurements.merging.merges import HEADLINE_RATIO
from graphmech.patching.circuit import HEADLINE_SIZE, MIN_KEPT_ALONE
from graphmech.patching.handoff import GROUPS
from graphmech.words import counted, listed

_MAX_MAPS = 4
_MIN_CARRIED = 0.5
"""The top sites are called a circuit only if they carry this much of an edit's effect alone."""
_MIN_LOSS_IF_NEEDED = 0.05
"""A head or an MLP is called needed if a right token loses this much probability without it."""
_RANKING_LABELS = {
    "scores": "By score",
    "trace": "By the trace",
    "change": "By the size of the change",
    "trace_change": "By the trace and the change",
    "random": "Random",
}


def finds_circuit(metrics: Mapping[str, float]) -> bool:
    """Returns whether the model follows enough pairs, and its top sites carry most of an edit's effect."""
    if not is_explainable(metrics["followed_pairs"], metrics["pairs"]):
        return False
    return metrics["kept_alone"] >= _MIN_CARRIED


def patching_verdict(metrics: Mapping[str, float]) -> Verdict:
    """Returns whether patching finds a circuit. The evidence says how much the top sites carry."""
    pairs, followed_pairs = metrics["pairs"], metrics["followed_pairs"]
    how_many_followed = (
        "Where an edit of one edge changes the right answer, the model gets both prompts right in "
        f"{followed_pairs:,.0f} of {counted(pairs, 'pair')}."
    )
    if not is_explainable(followed_pairs, pairs):
        if pairs:
            needs = f"Patching needs {MIN_CASES} of them, and a share of {MIN_FOLLOWED_SHARE}."
            why = f"{how_many_followed} {needs}"
        else:
            steps = counted(metrics["steps"], "step")
            why = f"In {steps}, no edit of one edge changes the right answer."
        return Verdict("plain", "Patching finds no circuit.", details=why, question=HOW_QUESTION)

    if "kept_alone/change" in metrics:
        control = f"{metrics['kept_alone/change']:z.2f} for those that change most"
    else:
        control = f"{metrics['kept_alone/random']:z.2f} for random ones"
    evidence = (
        f"{HEADLINE_SIZE} sites alone carry {metrics['kept_alone']:z.2f} of an edit's effect, "
        f"against {control}."
    )
    details = f"{how_many_followed} {_merge_sentence(metrics)}"
    outcome = "a circuit" if finds_circuit(metrics) else "no small circuit"
    answer = f"Patching finds {outcome}."
    return Verdict(
        "plain", answer, evidence, followed_pairs, details=details, question=HOW_QUESTION
    )


def _merge_sentence(metrics: Mapping[str, float]) -> str:
    pairs = f"{counted(metrics['merge_pairs'], 'pair')} with an edited source"
    if "merged" not in metrics:
        return f"With {pairs}, there are too few to locate a merge."
    how_often = (
        f"In {metrics['merged']:.0%} of {pairs}, that source moves onto the rest of its edge"
    )
    if "merge_layer" not in metrics:
        return f"{how_often}."
    layer, share = metrics["merge_layer"], metrics["merge_agreement"]
    return f"{how_often}, and {share:.0%} of those moves are in layer {layer:.0f}."


def ranking_verdict(metrics: Mapping[str, float]) -> Verdict:
    """Returns whether the top sites of the attribution graphs carry as much as those of patching.

    The graphs' figure is a mean over the traced pairs, which are a sample of those behind the others.
    """
    by_patching = metrics["kept_alone"]
    # A trace sees only one prompt, so its influences are weighted by how much the edit changes each
    # site. Ranking by that change alone is the baseline, which needs no trace.
    by_weighted_trace = metrics["kept_alone/trace_change"]
    by_change = metrics["kept_alone/change"]
    cases = metrics["traced_pairs"]
    evidence = (
        f"Weighted by how much an edit changes each, their top {HEADLINE_SIZE} carry "
        f"{by_weighted_trace:z.2f} of its effect over {counted(cases, 'pair')}, against "
        f"{by_patching:z.2f} for patching's and {by_change:z.2f} for the change alone."
    )
    # Elsewhere this is a share of the whole effect. Here it is a share of what patching's sites carry.
    threshold = MIN_KEPT_ALONE * by_patching
    tone: Tone
    if by_weighted_trace < threshold:
        tone, answer = "bad", "They miss sites that matter."
    elif by_change < threshold:
        tone, answer = "good", "They find the sites that matter."
    else:
        tone = "plain"
        answer = "They rank sites well, but so does the size of the change, with no trace."
    return Verdict(tone, answer, evidence, cases, question=TRUST_QUESTION)


def section(findings: Findings) -> Iterator[Block]:
    """Yields the report's section on patching."""
    metrics = under("mechanism/", findings)
    yield (
        "A minimal pair is two prompts that differ in one node of one listed edge, and need different "
        "next tokens. The model follows a pair if it gets both right. A patch's effect of 0 changes "
        f"nothing, and 1 gives the second prompt's answer. Of {counted(metrics['steps'], 'step')}, a "
        f"share of {findings.text('mechanism/paired_steps')} had a pair."
    )
    if outside_world := metrics["pairs/outside_world"]:
        yield (
            f"In {counted(outside_world, 'pair')} the new edge is not in the world, and the model "
            f"followed a share of {metrics['followed/outside_world']:.3f} of those."
        )

    maps = findings.table("mechanism_handoff")
    if not maps.empty:
        layer_count = maps.layer.max()
        yield Heading("Where the edit travels")
        yield _handoff_picture(_with_evidence_size(maps, metrics.get("evidence_size")))
        yield _layers_picture(findings, layer_count)
        parts = findings.table("mechanism_parts")
        if not parts.empty:
            yield _parts_grid(parts, layer_count)
        yield from _circuit_blocks(findings)

    heads = findings.table("heads")
    if not heads.empty:
        yield from _head_blocks(heads)


def _with_evidence_size(table: pandas.DataFrame, size: float | None) -> pandas.DataFrame:
    """Returns the rows of that size of evidence or, if there are none, of the size with most pairs."""
    pairs_by_size = table.groupby("evidence_size").pairs.sum()
    if size not in pairs_by_size.index:
        size = pairs_by_size.idxmax()
    return table[table.evidence_size == size]


def _handoff_picture(maps: pandas.DataFrame) -> Picture:
    """Returns the mean hand-off maps of the commonest kinds of edit, in the order of the evidence."""
    by_edit = dict(list(maps.groupby(["place", "edited_node"])))
    commonest_first = sorted(by_edit, key=lambda edit: -by_edit[edit].pairs.max())
    panels = []
    for place, edited_node in sorted(commonest_first[:_MAX_MAPS]):
        rows = by_edit[place, edited_node]
        which_node = "first" if edited_node == 1 else "second"
        title = (
            f"Edge {place} of {rows.evidence_size.max()}, {which_node} node edited\n"
            f"({counted(rows.pairs.max(), 'pair')})"
        )
        layers = layer_names(rows.layer.max())
        series = [
            Series(group.capitalize(), layers, rows.effect[rows.group == group], "cells")
            for group in GROUPS
        ]
        panels.append(Panel(title, series))
    caption = (
        "Each cell is the mean effect of patching the residual stream, which is the running sum that "
        "every layer reads and writes, at one group of positions and one depth."
    )
    return Picture("handoffs", caption, panels)


def _layers_picture(findings: Findings, layer_count: int) -> Picture:
    """Returns histograms of the layers in which edges are merged and read."""
    counts = findings.table("mechanism_layers")
    merges = counts[counts.event == "merge"]
    reads = counts[counts.event == "read"]
    layers = layer_names(layer_count)[1:]  # without the embeddings

    def histogram(label: str, rows: pandas.DataFrame) -> Series:
        total = rows.pairs.sum()
        shares = [
            rows.pairs[rows.layer == layer].sum() / total for layer in range(1, layer_count + 1)
        ]
        return Series(f"{label} ({counted(total, 'pair')})", layers, shares, "bars")

    merges_by_method = []
    if not merges.empty:
        merges_by_method.append(histogram("Patching", merges))
    traced = findings.table("merging_layers")  # this comes from the measurement of token merging
    if not traced.empty:
        shares = traced.first_share[traced.rho == HEADLINE_RATIO]
        merges_by_method.append(Series(f"Traces at ρ = {HEADLINE_RATIO}", layers, shares, "bars"))

    usual_reads = _with_evidence_size(reads, findings.get("mechanism/evidence_size"))
    reads_by_edge = [
        histogram(edge[0].upper() + edge[1:], rows) for edge, rows in usual_reads.groupby("edge")
    ]
    reads_by_size = [
        histogram(f"Size {size}", rows) for size, rows in reads.groupby("evidence_size")
    ]
    panels = [
        Panel("Merge layer", merges_by_method, y_label="Share of edges"),
        Panel("Read layer, by edge", reads_by_edge),
        Panel("Read layer, by the evidence's size", reads_by_size),
    ]
    caption = (
        "An edge is merged in the first layer after which the rest of it holds an edit of its first "
        f"node, with an effect of {HOLDING_THRESHOLD} or more. It is read in the first layer after "
        "which the query and the answer so far hold the edit."
    )
    return Picture("layers", caption, panels)


def _parts_grid(parts: pandas.DataFrame, layer_count: int) -> Grid:
    """Returns how far the tokens of a source, a target and an edge have come together in each layer."""
    layers = layer_names(layer_count)[1:]  # without the embeddings
    rows = [
        [PART_LABELS[name], *by_layer.share[by_layer.layer > 0], by_layer.pairs.min()]
        for name, by_layer in parts.groupby("row", sort=False)
    ]
    return Grid("parts", ["Share of edits that one position holds", *layers, "Pairs"], rows)


def _circuit_blocks(findings: Findings) -> Iterator[Block]:
    yield Heading("How much a few sites carry")
    yield (
        "Kept alone is the share of the effect that is left when all other sites take their values "
        "from the second prompt. Removed is the effect when only the chosen sites do. Gradients only "
        f"rank the sites: their scores correlate at {findings.text('mechanism/score_correlation')} with "
        f"the exact effects of {findings.text('mechanism/scored_sites')} top sites, where chance is 0."
    )
    curves = findings.table("mechanism_curves")
    scores = findings.table("mechanism_scores")
    points = Series("", scores.estimate, scores.effect, "points")
    panels = [
        _curves_panel(curves, "kept_alone", "Kept alone"),
        _curves_panel(curves, "removed", "Removed"),
        Panel("One site at a time", [points], "Score", "Exact effect", bounds=None, diagonal=True),
    ]
    yield Picture("circuit_tests", "The scores of sites against rival rankings.", panels)


def _curves_panel(curves: pandas.DataFrame, test: str, title: str) -> Panel:
    """Returns one test's result by the size of the circuit, with a line for each ranking."""
    series = []
    for ranking, label in _RANKING_LABELS.items():
        rows = curves[curves.ranking == ranking]
        if not rows.empty:
            series.append(Series(label, rows.sites.map(str), rows[test]))
    pairs = counted(curves.pairs.max(), "pair")
    return Panel(f"{title} ({pairs})", series, "Sites", "Share of the effect")


def _head_blocks(heads: pandas.DataFrame) -> Iterator[Block]:
    # These three columns have the same value in every row.
    intact, steps, pairs = heads.intact[0], heads.steps[0], heads.pairs[0]
    yield Heading("Heads and MLPs")
    yield (
        "Needed is the probability that a right token loses when the unit is replaced by its mean, "
        f"from {intact:.3f}, over {counted(steps, 'step')}."
    )
    units = [
        f"MLP {layer}" if pandas.isna(head) else f"Head {layer}.{head:.0f}"
        for layer, head in zip(heads.layer, heads["head"], strict=True)
    ]
    yield needed_units_sentence(dict(zip(units, heads.ablation_loss, strict=True)))
    columns = {"Unit": units, "Needed": heads.ablation_loss}
    if pairs:
        yield f"Carries is the effect of patching it at every position, over {counted(pairs, 'pair')}."
        columns["Carries"] = heads.patch_effect
    rows = list(zip(*columns.values(), strict=True))
    yield Grid("heads", list(columns), rows)


def needed_units_sentence(loss_by_unit: Mapping[str, float]) -> str:
    """Returns which heads and MLPs are needed, judging each by its own row of the table."""
    needed = [unit for unit, loss in loss_by_unit.items() if loss >= _MIN_LOSS_IF_NEEDED]
    other_losses = [loss for unit, loss in loss_by_unit.items() if unit not in needed]
    if not other_losses:
        return f"Every unit costs {_MIN_LOSS_IF_NEEDED} or more."
    caveat = "Units that back each other up can still be needed together."
    if not needed:
        return f"No unit costs more than {max(other_losses):z.3f}. {caveat}"
    verb = "costs" if len(needed) == 1 else "each cost"
    return (
        f"{listed(needed)} {verb} {_MIN_LOSS_IF_NEEDED} or more, and no other unit costs more than "
        f"{max(other_losses):z.3f}. {caveat}"
    )
