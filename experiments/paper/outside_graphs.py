"""What `experiments.beyond_training` found."""

import pandas

from experiments.beyond_training import FOLDER
from experiments.presenting import each, markdown

SWEEPS = ()
COLUMNS = {
    "deepest": "Ours, look-ahead 12",
    "balanced": "Saparov's, balanced",
    "naive": "Saparov's, naive",
    "trees": "Brinkmann's trees",
    "prosqa": "ProsQA's",
}


def draw() -> str:
    runs = pandas.concat(
        pandas.read_csv(file, dtype={"rounds": str}) for file in sorted(FOLDER.iterdir())
    )
    rows = []
    for (way, rounds), seeds in runs.groupby(["way", "rounds"], sort=False):
        cells = {title: each(seeds[column], 2, "") for column, title in COLUMNS.items()}
        rows.append({"Way": way, "Thoughts or loops": rounds} | cells)
    return markdown(rows)
