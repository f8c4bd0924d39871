"""By simulation: with no effect, few sweeps declare one."""

from itertools import product

import numpy as np
import pandas
import pytest
from scipy.stats import f as fisher
from scipy.stats import f_oneway, permutation_test, ttest_1samp, ttest_rel

from graphmech import Metric
from graphmech.measurements.significance import MAX_SEEDS, seeds_to_decide
from graphmech.report.comparisons import Comparison, changes_on_a_page
from tests.support import mostly_slow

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


def many_values_unpaired(rng, effect=0):
    return change(
        [{"key": s // 3, "seed": s, "x": effect * (s // 3) + rng.normal()} for s in range(9)]
    )


def many_values_with_failed_jobs(rng, effect=0):
    rows = [
        {"key": k, "seed": s, "x": effect * k + rng.normal()}
        for k, s in product(range(4), range(3))
    ]
    return change([rows[row] for row in sorted(rng.choice(12, 10, replace=False))])


def many_values_with_skewed_noise(rng, effect=0):
    """Such as an accuracy, which an unlucky seed leaves far below the others'."""
    return change(
        [
            {"key": k, "seed": s, "x": effect * k - rng.lognormal()}
            for k, s in product(range(4), range(3))
        ]
    )


DESIGNS = [
    many_values,
    many_values_unpaired,
    crossed,
    whole_numbers,
    unpaired,
    many_values_with_failed_jobs,
    many_values_with_skewed_noise,
]


@pytest.mark.parametrize("sweep", mostly_slow(DESIGNS, DESIGNS[0]))
def test_false_positives_are_rare_and_a_large_effect_is_found(sweep):
    rng = np.random.default_rng(0)
    assert np.mean([sweep(rng).is_significant for _ in range(SWEEPS)]) <= MOST
    assert np.mean([sweep(rng, effect=20).is_significant for _ in range(10)]) >= 0.7


def test_every_key_and_figure_that_a_page_tests_lowers_the_level():
    keys = ("depth", "width", "seed")
    jobs = pandas.DataFrame(product(range(3), range(2), range(2)), columns=keys).assign(x=0.5)
    with_one_seed = Comparison(jobs[jobs.seed == 0], keys, METRIC)
    page = changes_on_a_page([Comparison(jobs, keys, METRIC)] * 2 + [with_one_seed])
    assert [change.significance_level for change in page[0] + page[1]] == [0.05 / 4] * 4


@pytest.mark.slow
def test_a_page_of_several_keys_has_one_chance_in_twenty_of_a_false_alarm():
    rng, keys = np.random.default_rng(0), ("depth", "width", "rate", "seed")
    grid = pandas.DataFrame(product(range(3), range(2), range(2), range(3)), columns=keys)

    def keys_that_matter(effect_of_depth):
        of_seed = rng.normal(size=3)[grid.seed]
        jobs = grid.assign(x=effect_of_depth * grid.depth + of_seed + rng.normal(size=len(grid)))
        [changes] = changes_on_a_page([Comparison(jobs, keys, METRIC)])
        return [change.key for change in changes if change.is_significant]

    assert np.mean([bool(keys_that_matter(0)) for _ in range(SWEEPS)]) <= MOST
    assert keys_that_matter(5) == ["depth"]


def as_jobs(table, is_paired=True):
    """Makes a job of each cell of a table whose rows are a key's values and whose columns are seeds."""
    return [
        {"key": k, "seed": s if is_paired else f"{k}/{s}", "x": x}
        for (k, s), x in np.ndenumerate(table)
    ]


@pytest.mark.parametrize(("values", "seeds"), [(2, 3), (3, 2), (5, 4)])
def test_the_test_is_the_textbooks_analysis_of_variance(values, seeds):
    table = np.random.default_rng(0).normal(size=(values, seeds))
    of_value, of_seed = table.mean(1, keepdims=True), table.mean(0)
    residuals = table - of_value - of_seed + table.mean()
    freedoms = values - 1, (values - 1) * (seeds - 1)
    statistic = seeds * of_value.var(ddof=1) / ((residuals**2).sum() / freedoms[1])
    paired = change(as_jobs(table)).test
    assert paired.p_value == pytest.approx(fisher.sf(statistic, *freedoms))
    if values == 2:
        assert paired.p_value == pytest.approx(ttest_rel(*table).pvalue)
    # Unpaired, it has scipy's statistic, and fewer degrees of freedom, as the spreads may differ.
    strangers = change(as_jobs(table, is_paired=False)).test
    assert strangers.p_value == pytest.approx(fisher.sf(f_oneway(*table).statistic, *freedoms))


def test_a_key_matters_although_its_widest_gap_is_a_noisy_one():
    """These are real accuracies, of five ways to search on three seeds."""
    table = np.array(
        [
            [0.483, 0.729, 0.6065],
            [0.948, 0.9545, 0.9695],
            [0.962, 0.9585, 0.9385],
            [0.707, 0.673, 0.8345],
            [0.985, 0.9855, 0.9835],
        ]
    )
    within_seeds = permutation_test(
        table,
        lambda *ways, axis: np.var([way.mean(axis) for way in ways], axis=0),
        permutation_type="samples",
        alternative="greater",
        random_state=0,
    )
    assert within_seeds.pvalue < 0.005
    said = str(change(as_jobs(table))._replace(tests_on_page=20))
    assert "the widest gap among its 5 values, it goes from 0.606 to 0.985" in said
    assert "key matters: over 3 seeds, one F-test of the 5 values gives p = 0.000" in said
    assert "each of the 20 tests on this page needs p < 0.0025" in said
    assert "In t-tests of the 10 pairs" in said and "interval" not in said


def test_a_value_with_one_seed_is_left_out_of_the_test_and_the_sentence_says_so():
    table = [[0.2, 0.4, 0.6], [0.5, 0.71, 0.89], [9.0, np.nan, np.nan]]
    said = str(change(as_jobs(table)))
    assert "among the 2 of its 3 values" in said and "from 0.400 to 0.700" in said
    assert "over 3 seeds, the 95% interval of the change is +0.275 to +0.325" in said


def test_the_seeds_that_would_decide_among_many_values_do_so_four_times_in_five():
    rng, means = np.random.default_rng(0), np.array([0, 0, 0.5, 1.0])
    # Over the six pairs of values, the mean square of a difference is twice the means' variance.
    seeds = seeds_to_decide((2 * means.var(ddof=1)) ** 0.5, 2**0.5, degrees_of_freedom=3)

    def power(count):
        tables = rng.normal(means[:, None], 1, (20_000, 4, count))
        centred = tables - tables.mean(1, keepdims=True)
        noise = centred.var(2, ddof=1).sum(1) / 3
        statistic = count * tables.mean(2).var(1, ddof=1) / noise
        return (fisher.sf(statistic, 3, 3 * (count - 1)) < 0.05).mean()

    assert power(seeds - 1) < 0.81 and power(seeds) > 0.79


def test_a_page_of_many_changes_declares_one_no_more_often():
    rng = np.random.default_rng(1)
    changes = [unpaired(rng)._replace(tests_on_page=10) for _ in range(SWEEPS)]
    assert sum(one.is_significant for one in changes) <= 2
    lucky = change(
        [{"key": k, "seed": s, "x": k * (1 + s / 10)} for k, s in product(range(2), range(3))]
    )
    assert lucky.is_significant and "not shown to matter" in str(lucky._replace(tests_on_page=100))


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
    assert "agree exactly" in str(change(alike)) and not change(alike).is_significant
    assert "while a blind solver goes from 0.600 to 0.260" in str(change(alike))
    assert "from 1.0 to 5.5" in str(change(as_jobs([[1, 1], [3, 8]])))
    assert "no seed in common" in str(unpaired(np.random.default_rng(0)))


def test_a_tiny_effect_asks_for_no_seeds_and_takes_no_time():
    accuracies = [(0.987, 0.992, 0.9875), (0.9885, 0.9935, 0.9845)]
    rows = [{"key": k, "seed": s, "x": accuracies[k][s]} for k, s in product(range(2), range(3))]
    assert "would decide" not in str(change(rows)) and not change(rows).is_significant
    assert seeds_to_decide(1e-17, 1) == MAX_SEEDS and seeds_to_decide(1e9, 1) == 2


def test_jobs_that_share_a_model_average_their_control_as_they_do_their_metric():
    jobs = pandas.DataFrame({"model_of": "a", "seed": [0, 1], "x": [0.8, 0.6], "blind": [0.1, 0.3]})
    comparison = Comparison.of(jobs, ["seed"], METRIC, uses_transcoders=False)
    assert comparison.summary() == "X is 0.700, against 0.200 for a blind solver."
