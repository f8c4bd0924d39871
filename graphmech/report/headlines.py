"""The short table of results, for the terminal and the report alike."""

import textwrap
from typing import NamedTuple

from graphmech.api.run import Run
from graphmech.measurements import fidelity, memorization
from graphmech.metrics.memorization import probe_nodes
from graphmech.metrics.tally import Scalars
from graphmech.programs.listing import listing
from graphmech.programs.record import SCRIPT_FILE
from graphmech.report.style import number
from graphmech.report.verdicts import verdicts


class _Row(NamedTuple):
    name: str
    key: str
    meaning: str
    count_key: str
    """The figure that counts its cases."""
    cases: str
    controls: dict[str, str | int]
    """Each is a figure or a constant."""


_ANSWERS = ("accuracy/examples", "answers")
_TRANSCODER_EXAMPLES = ("transcoder/examples", "examples")
_ROWS = [
    _Row(
        "Task accuracy", "accuracy/task", "The share of answers that are right.", *_ANSWERS,
        {"without the edge list": "accuracy/world_solver", "from its nodes": "accuracy/node_solver"},
    ),
    _Row(
        "Shortest", "accuracy/shortest", "The share that are a shortest path.", *_ANSWERS,
        {"without the edge list at most": "accuracy/world_solver"},
    ),
    _Row(
        "Exist", "accuracy/exist", "The share whose edges are all in the world, listed or not.", *_ANSWERS,
        {"a pure memorizer": 1},
    ),
    _Row(
        "Global", "accuracy/global", "Exist, when the prompt lists no edges.", *_ANSWERS,
        {"a random walker": "accuracy/global_chance"},
    ),
    _Row(
        "Choices beyond reach", "look_ahead/beyond",
        "The share of right choices, where more edges are left than the model reliably looks ahead.",
        "look_ahead/beyond/steps", "choices", {"chance": "look_ahead/beyond/chance"},
    ),
    _Row(
        "Program's overlap", "program/overlap",
        "The probability that the program and the model have in common, on steps with a choice.",
        "program/steps", "steps",
        {"a perfect solver": "program/overlap/solver", "a short one": "program/overlap/short_solver"},
    ),
    _Row(
        "The same, on hard steps", "program/hard_overlap", "On the choices beyond the model's reach.",
        "program/hard_steps", "steps",
        {"a perfect solver": "program/hard_overlap/solver",
         "a short one": "program/hard_overlap/short_solver"},
    ),
    _Row(
        "Error AUROC", "program/error_auroc",
        "How well the program's doubt ranks the model's errors there.",
        "program/errors", "errors", {"a short solver": "program/error_auroc/short_solver"},
    ),
    _Row(
        "Swap correlation", "program/swap_correlation",
        "Between the effects of swapping a line of the program, and its heads in the model.",
        "program/pairs", "pairs", {"the wrong heads": "program/swap_correlation/shuffled"},
    ),
    _Row(
        "Context reliance", "causal/context_reliance",
        "The share of a token's probability that is lost with its "
        "edge, less that lost with an unrelated one.",
        "causal/predictions", "predictions", {"a pure memorizer": 0, "a pure reader": 1},
    ),
    _Row(
        "Pairs followed", "mechanism/followed",
        "The share of one-edge edits for which both answers are right.",
        "mechanism/pairs", "pairs", {"a pure memorizer": 0},
    ),
    _Row(
        "16 sites kept alone", "mechanism/kept_alone",
        "The share of an edit's effect that the 16 highest-scoring sites carry by themselves.",
        "mechanism/followed_pairs", "pairs",
        {"the most changed": "mechanism/kept_alone/change", "random sites": "mechanism/kept_alone/random"},
    ),
    _Row(
        "The same, by the trace", "mechanism/kept_alone/trace",
        "For the 16 sites that the trace ranks highest.",
        "mechanism/traced_pairs", "pairs",
        {"times their change": "mechanism/kept_alone/trace_change",
         "random sites": "mechanism/kept_alone/random"},
    ),
    _Row(
        "Unexplained variance", "transcoder/fvu",
        "What the transcoders miss of the MLPs' outputs, over all positions. "
        "L0 is the features active on a token.",
        *_TRANSCODER_EXAMPLES, {"the mean": 1, "L0": "transcoder/l0"},
    ),
    _Row(
        "The same, at answers", "transcoder/answer_fvu",
        "At the positions that predict an answer, which are those traced.",
        *_TRANSCODER_EXAMPLES, {"the mean": 1, "L0": "transcoder/answer_l0"},
    ),
    _Row(
        "Top-1 agreement", "transcoder/top1_agreement",
        "The share of answer tokens that stay the same, or as right, when transcoders replace every MLP.",
        *_TRANSCODER_EXAMPLES, {"mean MLP outputs": "transcoder/top1_agreement_control"},
    ),
    _Row(
        "Replacement, pruned", "circuit/replacement_pruned",
        "The share of a trace's influence that starts at tokens and passes "
        "only through the features that are drawn.",
        "circuit/traces", "traces", {"with every feature": "circuit/replacement"},
    ),
    _Row(
        "S_E at ρ = 0.8", "merging/se",
        "The share of needed edges whose two nodes meet in one feature, "
        "among those that hold 0.8 of the influence.",
        "merging/traces", "traces", {"chance": "merging/chance", "precision": "merging/precision"},
    ),
    _Row(
        "The same, untrained", "merging/untrained/se", "For the model as it was before training.",
        "merging/untrained/traces", "traces", {"chance": "merging/untrained/chance"},
    ),
    _Row(
        "Loss on ablation", "causal/selected_ablation/free",
        "The share of a token's probability that is lost when those features are zeroed.",
        "causal/ablated_traces", "traces", {"random features": "causal/random_ablation/free"},
    ),
    _Row(
        "Neighbour precision", "memorization/precision",
        "Of the nodes that the model expects after one node alone, the share that are its neighbours.",
        "memorization/nodes", "nodes", {"chance": "memorization/chance"},
    ),
    _Row(
        "Neighbour recall", "memorization/recall", "The share of its neighbours that are among those.",
        "memorization/nodes", "nodes", {"chance": "memorization/recall_chance"},
    ),
]  # fmt: skip


class Headline(NamedTuple):
    name: str
    key: str
    meaning: str
    value: str
    cases: str
    beside: str


def counted_metrics(run: Run) -> Scalars:
    """With the counts that format 1 did not store, which follow from its settings."""
    metrics, counts = run.metrics, Scalars()
    if "transcoder/fvu" in metrics:
        counts["transcoder/examples"] = min(fidelity.EXAMPLES, run.settings.analysis.examples)
    if metrics.get("memorization/precision") is not None:
        counts["memorization/nodes"] = len(probe_nodes(run.task, memorization.PROBES))
    return counts | metrics


def headlines(metrics: Scalars) -> list[Headline]:
    """Figures that are undefined get no row."""
    rows = []
    for name, key, meaning, count, cases, controls in (
        row for row in _ROWS if metrics.get(row.key) is not None
    ):
        if key == "accuracy/task" and metrics.get("accuracy/local") is not None:
            name, meaning = (
                "Local accuracy",
                "The share of answers that reach the goal along listed edges.",
            )
        values = {
            text: metrics.get(one) if isinstance(one, str) else one
            for text, one in controls.items()
        }
        beside = ", ".join(
            f"{text} {number(value)}" for text, value in values.items() if value is not None
        )
        total = (
            number(metrics[count])
            if count in metrics
            else f"up to {number(metrics.get('circuit/traces'))}"
        )
        rows.append(Headline(name, key, meaning, number(metrics[key]), f"{total} {cases}", beside))
    return rows


def as_text(run: Run) -> str:
    metrics = counted_metrics(run)
    table = [
        f"  {row.name:<24}{row.value:>6}  {row.cases:>16}   {row.beside}"
        for row in headlines(metrics)
    ]
    table += [f"  {name:<24}{number(metrics[name]):>6}" for name in run.folder.own_figures()]
    prose = [
        "\n".join([one.question, *(textwrap.fill(part, 100) for part in one.answer.splitlines())])
        for one in verdicts(metrics, run.task)
    ]
    if (record := run.folder.program()) and record.confirmed:
        where = (run.path / SCRIPT_FILE).resolve()
        prose.append(f"The model's program\n{listing(record.code)}\n\nTo run it: {where}")
    return "\n\n".join(
        [
            "\n".join(["Results on test data", *table]),
            *prose,
            f"Report: {run.folder.report_file.resolve()}",
        ]
    )
