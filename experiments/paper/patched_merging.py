"""Claims 2 and 4 by patching: are the evidence edges merged, and in which layer?"""

from experiments.catalog import load
from experiments.presenting import markdown, mean, share

SETTINGS = {
    "Paths, the default": "algorithms",
    "`attributed_dropped`": "attributed_dropped_seeds",
    "`substructure_dropped`": "substructure_dropped_seeds",
    "`attributed`": "presets_patched",
    "`substructure`": "substructure_seeds",
}
SWEEPS = tuple(dict.fromkeys(SETTINGS.values()))


def draw() -> str:
    rows = []
    for setting, sweep in SETTINGS.items():
        runs = load(sweep)
        runs = runs[runs["task"] == setting.strip("`")] if "task" in runs else runs
        is_patched = runs["mechanism/merged"].notna().any()
        merged = f"{share(runs['mechanism/merged'])} ({mean(runs['mechanism/merged/other_edges'])})"
        rows.append(
            {
                "Setting": setting,
                "Seeds": len(runs),
                "Accuracy (world solver)": f"{mean(runs['accuracy/task'])} "
                f"({mean(runs['accuracy/world_solver'])})",
                "Pairs followed": f"{runs['mechanism/followed_pairs'].sum():,} of "
                f"{runs['mechanism/pairs'].sum():,}",
                "Merged, by patching (control)": merged if is_patched else "Too few pairs",
                "S_E, by the traces (chance)": f"{share(runs['merging/se'])} "
                f"({mean(runs['merging/chance'])})",
            }
        )
    return markdown(rows)
