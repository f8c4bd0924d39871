"""Sampled answers, and pass@k."""

from collections import Counter
from itertools import combinations
from statistics import fmean

import pytest

from graphmech import GraphmechError
from graphmech.measurements.reward.sampled import SAMPLES, pass_at

TWO_WAYS = "4 5 | 4 2 | 5 7 | 2 7 S 4 E 7 PATH 4"


def texts(answers):
    return [answer.text for answer in answers]


@pytest.mark.parametrize("temperature", [1, 4])
def test_equal_prompts_are_drawn_apart_with_the_models_own_probabilities(temperature, learned_run):
    logits = learned_run.activations(TWO_WAYS)["logits"][-1]
    words = learned_run.task.vocab.words
    chances = dict(zip(words, (logits / temperature).softmax(0).tolist(), strict=True))
    answers = learned_run.answer([TWO_WAYS] * 1000, temperature=temperature, seed=0)
    drawn = Counter(text.split()[1] for text in texts(answers))
    assert len(drawn) > 1
    for word, chance in chances.items():
        assert drawn[word] / len(answers) == pytest.approx(chance, abs=0.05)


def test_a_seed_fixes_the_samples_and_a_temperature_of_0_is_greedy(learned_run):
    def sampled(**how):
        return texts(learned_run.answer([TWO_WAYS] * 40, **how))

    assert sampled(temperature=3, seed=1) == sampled(temperature=3, seed=1)
    assert sampled(temperature=3, seed=1) != sampled(temperature=3, seed=2)
    assert sampled(temperature=0) == sampled(temperature=1e-30) == sampled()


@pytest.mark.parametrize(
    "how",
    [{"temperature": -1}, {"temperature": float("nan")}, {"temperature": "1"}, {"seed": 3}],
    ids=str,
)
def test_a_bad_temperature_or_an_idle_seed_is_refused(how, learned_run):
    with pytest.raises(GraphmechError, match="temperature"):
        learned_run.answer(TWO_WAYS, **how)


@pytest.mark.parametrize(("k", "right"), [(1, 5), (2, 0), (2, 3), (4, 1), (4, SAMPLES)])
def test_pass_at_k_is_the_share_of_all_subsets_that_hold_a_right_answer(k, right):
    samples = [True] * right + [False] * (SAMPLES - right)
    assert pass_at(k, [right]) == pytest.approx(fmean(map(any, combinations(samples, k))))
