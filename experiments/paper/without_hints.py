"""What `experiments.unhinted` found."""

import pandas

from experiments.catalog import RESULTS
from experiments.presenting import markdown
from experiments.unhinted import LOOK_AHEADS

SWEEPS = ()
REMEDIES = {
    "none": "None: the preset with `train.hints=false`",
    "patient": "The whole gradient, and a curriculum that waits three times as long",
    "later_tokens": "Also predicting three later tokens",
    "coconut": "Coconut's curriculum: a scratchpad, whose steps become thoughts one by one",
}


def draw() -> str:
    rows = []
    for remedy, words in REMEDIES.items():
        run = pandas.read_csv(RESULTS / "unhinted" / f"{remedy}.csv").iloc[0]
        row = {"Remedy": words, "All": f"{run.accuracy:.2f}"}
        row |= {f"Look-ahead {far}": f"{run[f'look_ahead_{far}']:.2f}" for far in LOOK_AHEADS}
        followed, control = run["thoughts/followed"], run["thoughts/followed/unedited"]
        cases = run["thoughts/followed/examples"]
        row["Follows another goal's thought"] = f"{followed:.2f} ({control:.2f}), {cases:.0f}"
        rows.append(row)
    return markdown(rows)
