import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reweightkit.stats.ranks import quantiles, rank

AWKWARD = [0.0, -0.0, 1.0, np.nextafter(1, 2), np.nextafter(1, 0), -np.nan, np.inf, 5e-324]


@settings(deadline=None, max_examples=200)
@given(st.lists(st.floats() | st.sampled_from(AWKWARD), max_size=60))
def test_rank_is_a_stable_argsort_that_marks_the_ends_of_ties(values):
    values = np.array(values, float)
    order, last = rank(values)
    assert order.tolist() == np.argsort(values, kind="stable").tolist()
    _, counts = np.unique(values, return_counts=True)
    assert np.flatnonzero(last).tolist() == (np.cumsum(counts) - 1).tolist()


def test_quantiles_equal_numpys_for_positive_weights():
    random = np.random.default_rng(0)
    values, weight = random.normal(size=500).round(1), random.exponential(size=500)
    levels = [0.01, 0.3, 0.5, 0.99, 1]
    expected = np.quantile(values, levels, weights=weight, method="inverted_cdf")
    assert quantiles(values, weight, levels).tolist() == expected.tolist()


def test_negative_weights_take_a_background_out_of_the_quantiles():
    random = np.random.default_rng(1)
    values = np.r_[random.normal(size=20_000), random.normal(3, size=20_000)]
    weight = np.r_[np.ones(30_000), -np.ones(10_000)]
    assert quantiles(values, weight, [0.16, 0.5]) == pytest.approx([-1, 0], abs=0.04)
