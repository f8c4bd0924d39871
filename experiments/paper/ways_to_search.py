"""How far each way to search looks ahead, and whether its program is confirmed."""

from experiments.catalog import load
from experiments.presenting import markdown

SWEEPS = ("ways_to_search",)
DEPTHS = (4, 6, 8, 9, 10, 12)


def draw() -> str:
    depths = load(*SWEEPS, "depth").set_index(["way", "seed", "look_ahead"]).accuracy
    rows = []
    for _, run in load(*SWEEPS).iterrows():
        way, seed = run["way"], run["seed"]
        row = {"Way and seed": f"{way} {seed}", "Minutes": f"{run['seconds/backbone'] / 60:.0f}"}
        row |= {str(depth): f"{depths[way, seed, depth]:.2f}" for depth in DEPTHS}
        verdict = "Confirmed" if run["program/confirmed"] else "Not confirmed"
        row["Rules"] = f"[{verdict}](../experiments/results/{SWEEPS[0]}/{way}_{seed}.txt)"
        row["Transplant"] = (
            f"{run['program/transplant']:.2f} ({run['program/transplant/blind']:.2f})"
        )
        rows.append(row)
    return markdown(rows)
