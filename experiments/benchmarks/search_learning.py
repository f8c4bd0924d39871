"""A way to search, beside the same model with AdamW and no curriculum, given five times the steps.

python -m experiments.benchmarks.search_learning [WAY]
"""

import sys

from experiments.benchmarks.learning import BASELINE_TIME, train
from experiments.benchmarks.measuring import save

PLAIN = ("train.optimizer.kind=adamw", "train.curriculum.mastery=null", "train.curriculum.until=0")

if __name__ == "__main__":
    way = sys.argv[1] if sys.argv[1:] else "scratchpad"
    job = ("experiment=search", f"way={way}", "threads=1")
    ours = train("ours", 0, *job)
    # Five times the steps, and not a clock, so that its rate falls to 0 as ours does.
    baseline = train("adamw", 0, *job, *PLAIN, f"train.steps={BASELINE_TIME * ours['steps']}")
    save(f"learning_{way}", [ours, baseline])
