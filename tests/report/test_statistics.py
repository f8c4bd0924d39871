"""By simulation: with no effect, few sweeps declare one."""

from itertools import product

import numpy as np
import pandas
import pytest
from scipy.stats import ttest_1samp

from graphmech import Metric
from graphmech.measurements.significance import MOST_SEEDS, seeds_to_decide
from graphmech.report.comparisons import Comparison
from tests.support import slow_after

METRIC, SWEEPS = Metric("x", "X", controls={"a blind solver": "blind"}, bounds=None), 200
MOST = 0.05 + 2 * (0.05 * 0.95 / SWEEPS) ** 0.5


def change(rows, keys=("key", "seed")):
    return Comparison(pandas.DataFrame(rows), keys, METRIC).change_by("key")


def crossed(rng, effect=0):
    """Each seed answers the key in its own way, in every world."""
    of_seed, of_world = rng.normal(size=(2, 3)), 0.3 * rng.normal(size=(2, 4))
    return change(
        [
            {
                "key": k,
                "seed": s,
                "graph.seed": w,
                "x": effect * k + of_seed[k, s] + of_world[k, w] + 0.1 * rng.normal(),
            }
            for k, s, w in product(range(2), range(3), range(4))
        ],
        ("key", "seed", "graph.seed"),
    )


def whole_numbers(rng, effect=0):
    """Such as a reach, on which two seeds often agree exactly."""
    return change(
        [
            {"key": k, "seed": s, "x": effect * k + rng.integers(2)}
            for k, s in product(range(2), range(2 + 2 * bool(effect)))
        ]
    )


def unpaired(rng, effect=0):
    return change(
        [{"key": s // 3, "seed": s, "x": effect * (s // 3) + rng.normal()} for s in range(6)]
    )


def many_values(rng, effect=0):
    return change(
        [
            {"key": k, "seed": s, "x": effect * k + rng.normal()}
            for k, s in product(range(3), range(3))
        ]
    )


@pytest.mark.parametrize("sweep", slow_after(1, [crossed, whole_numbers, unpaired, many_values]))
def test_false_positives_are_rare_and_a_large_effect_is_found(sweep):
    rng = np.random.default_rng(0)
    assert np.mean([sweep(rng).is_shown for _ in range(SWEEPS)]) <= MOST
    assert np.mean([sweep(rng, effect=20).is_shown for _ in range(10)]) >= 0.7


def test_a_page_of_many_changes_declares_one_no_more_often():
    rng = np.random.default_rng(1)
    changes = [unpaired(rng)._replace(family=10) for _ in range(SWEEPS)]
    assert sum(one.is_shown for one in changes) <= 2
    lucky = change(
        [{"key": k, "seed": s, "x": k * (1 + s / 10)} for k, s in product(range(2), range(3))]
    )
    assert lucky.is_shown and "not shown to matter" in str(lucky._replace(family=100))


@pytest.mark.parametrize("effect", [0.5, 1, 2])
def test_the_seeds_that_would_decide_do_so_four_times_in_five(effect):
    rng, seeds = np.random.default_rng(0), seeds_to_decide(effect, 1)
    enough, fewer = (
        (ttest_1samp(rng.normal(effect, 1, (n, 20_000)), 0).pvalue < 0.05).mean()
        for n in (seeds, seeds - 1)
    )
    assert fewer < 0.81 and enough > 0.79


def test_what_is_said_of_agreement_of_strangers_and_of_the_control():
    alike = [
        {"key": k, "seed": s, "x": 0.9 - 0.33 * k, "blind": 0.6 - 0.34 * k}
        for k, s in product(range(2), range(3))
    ]
    assert "agree exactly" in str(change(alike)) and not change(alike).is_shown
    assert "while a blind solver goes from 0.600 to 0.260" in str(change(alike))
    assert "no seed in common" in str(unpaired(np.random.default_rng(0)))


def test_a_tiny_effect_asks_for_no_seeds_and_takes_no_time():
    accuracies = [(0.987, 0.992, 0.9875), (0.9885, 0.9935, 0.9845)]
    rows = [{"key": k, "seed": s, "x": accuracies[k][s]} for k, s in product(range(2), range(3))]
    assert "would decide" not in str(change(rows)) and not change(rows).is_shown
    assert seeds_to_decide(1e-17, 1) == MOST_SEEDS and seeds_to_decide(1e9, 1) == 2
