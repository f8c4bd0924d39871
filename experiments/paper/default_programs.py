"""The programs of twelve default models, grouped by kind."""

from experiments.catalog import load
from experiments.listings import listing, tests_of
from experiments.presenting import markdown

SWEEPS = ("default_programs",)


def draw() -> str:
    runs = load(*SWEEPS).astype(object).iterrows()
    rows = [{"Seed": run["seed"]} | tests_of(SWEEPS[0], run) for _, run in runs]
    shown = next(int(row["Seed"]) for row in rows if row["Search"] == "Neither")
    table = markdown(sorted(rows, key=lambda row: row["Search"]))
    return f"{table}\n\nSeed {shown} works from both ends at once:\n\n{listing(SWEEPS[0], shown)}"
