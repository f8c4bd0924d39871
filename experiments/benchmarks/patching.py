"""What patching finds in trained runs and what it costs, beside TransformerLens and EAP-IG.

python -m experiments.benchmarks.patching RUN [RUN ...]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import graphmech
from experiments import patching_peers as peers
from experiments.benchmarks.measuring import save, seconds
from experiments.presenting import direction
from graphmech.measurements.blocks import Picture
from graphmech.measurements.examples import PROMPTS_FILE
from graphmech.measurements.findings import Findings
from graphmech.measurements.mechanism.patched import patch_pairs
from graphmech.measurements.mechanism.section import section
from graphmech.patching.handoff import handoff_map
from graphmech.patching.pairs import minimal_pairs
from graphmech.patching.passes import Contrast
from graphmech.patching.sites import Gradients
from graphmech.report.charts import draw
from graphmech.store.files import read_json

MAP_PAIRS, SCORE_PAIRS = 6, 32
BATCH_SIZES = (1, 4, 8, 16, 32)
FIGURES = (
    "pairs followed_pairs merge_layer merge_depth read_layer/1 read_layer/2 lead "
    "kept_alone kept_alone/change kept_alone/random kept_alone/trace kept_alone/trace_change "
    "removed removed/change removed/random removed/trace removed/trace_change "
    "circuit_size score_correlation score_rank_correlation scored_sites traced_pairs"
)


def timed_pairs(run: graphmech.Run) -> list[peers.Prompts]:
    """One followed pair from each answer, so that lengths and edited positions vary."""
    found = []
    for pairs in minimal_pairs(run.task, run.setup.source.examples("test", 200)).by_answer:
        first, second = pairs[0].first.example.tokens, pairs[0].second.example.tokens
        top = run.top_tokens([first, second])
        if pairs[0].is_right_on_both(top[first], top[second]):
            found.append((first, second, Contrast.of(run.model, first, second)))
    return found[:SCORE_PAIRS]


def speeds(run: graphmech.Run) -> dict[str, float]:
    """Seconds for each pair. Ours include the two plain passes, as the peers' do."""
    pairs = timed_pairs(run)
    few = pairs[:MAP_PAIRS]

    def our_maps() -> list[Any]:
        return [handoff_map(Contrast.of(run.model, first, second)) for first, second, _ in few]

    def our_scores() -> list[Any]:
        return [Gradients.of(Contrast.of(run.model, *pair[:2])).scores for pair in pairs]

    row = {
        "tokens": sum(len(pair[0]) for pair in pairs) / len(pairs),
        "map_seconds": seconds(our_maps, 5) / len(few),
        "score_seconds": seconds(our_scores, 5) / len(pairs),
    }
    if not peers.is_available():
        return row
    lens = peers.load_lens(run)
    theirs: list[Any] = []
    row["lens_seconds"] = seconds(
        lambda: theirs.extend(peers.lens_map(lens, one) for one in few)
    ) / len(few)
    row["map_speedup"] = row["lens_seconds"] / row["map_seconds"]
    row["map_difference"] = max(
        float((ours[:-1] - other).abs().max())
        for ours, other in zip(our_maps(), theirs, strict=True)
    )
    split = peers.load_lens(
        run, use_attn_result=True, use_split_qkv_input=True, use_hook_mlp_in=True
    )
    runs = {size: partial(peers.eap_scores, split, pairs, size) for size in BATCH_SIZES}
    best = min(runs, key=lambda size: seconds(runs[size]))
    # In turns, since the machine's speed drifts.
    turns = [(seconds(our_scores), seconds(runs[best])) for _ in range(3)]
    row["score_seconds"], row["eap_seconds"] = (
        median(one) / len(pairs) for one in zip(*turns, strict=True)
    )
    row |= {"eap_batch": best, "score_speedup": row["eap_seconds"] / row["score_seconds"]}
    return row


def all_that_a_job_adds(run: graphmech.Run) -> graphmech.Mechanism:
    """The measurements during training, as if each were of the trained model, and the final one."""
    during = run.settings.callbacks["backbone"].get("mechanism") or {"times": 3, "examples": 8}
    for _ in range(during["times"]):
        examples = run.setup.source.examples("val", during["examples"])
        patch_pairs(run, minimal_pairs(run.task, examples), in_detail=False)
    found = run.mechanism()
    with tempfile.TemporaryDirectory() as folder:
        for block in section(Findings(found.figures, found.tables)):
            if isinstance(block, Picture):
                draw(block, Path(folder, "figure.png"))
        graphmech.write_circuit(run.explain(read_json(run.path / PROMPTS_FILE)[0]), folder)
    return found


def measure(path: str) -> dict[str, Any]:
    run, found = graphmech.load_run(path, "cpu"), []
    run.setup.source.examples("test", run.settings.analysis.examples)  # a job has drawn them anyway
    added = seconds(lambda: found.append(all_that_a_job_adds(run)))
    figures = found[0].figures
    return (
        {"seed": run.settings.seed, "search": direction(figures)}
        | {name: figures[f"mechanism/{name}"] for name in FIGURES.split()}
        | {"trace_merge_layer": run.metrics.get("merging/merge_layer"), "added_seconds": added}
        | speeds(run)
    )


if __name__ == "__main__":
    if not peers.is_available():
        print("TransformerLens or EAP-IG cannot be imported here, so they are left out")
    save("patching", [measure(path) for path in sys.argv[1:]])
