"""Ranges whose ratio is beyond the tolerance: found, named, and not made up."""

import numpy as np
import pytest
from scipy import stats

from check_calibration import KINDS, range_p, side
from reweightkit.compare.projection import Weighting, ranking
from reweightkit.compare.ranges import _ranges, _significance
from reweightkit.compare.region import as_cut
from reweightkit.compare.univariate import feature_tests


def worst(x, y, tolerance=0.25):
    original, target = side([x]), side([y])
    weighting = Weighting(original, target)
    return feature_tests(weighting, 0, ranking(original, target, 0), tolerance).worst


def test_the_ranges_share_one_chance():
    assert (1 / _ranges()[2]).sum() == pytest.approx(1)


@pytest.mark.parametrize(("more", "fewer", "sizes"), [(60, 20, 1), (9, 10, 10), (300, 2, 0.02)])
def test_counts_are_as_significant_as_the_exact_binomial_test_says(more, fewer, sizes):
    """The sample with `fewer` is `sizes` times as large as the other."""
    step = np.array([[1], [1 / sizes]])
    counts = np.array([[more], [fewer]])
    z = _significance(counts * step, counts * step**2, step, 1.25)
    chance = 1.25 / (1.25 + sizes)
    at_least, beyond = stats.binom.sf([more - 1, more], more + fewer, chance)
    assert stats.norm.isf(at_least) - 0.2 < z < stats.norm.isf(beyond)


@pytest.mark.parametrize(
    ("low", "high", "factor"), [(0.985, 1, 1.6), (0, 0.01, 0.4), (0.4, 0.403, 2.5)]
)
def test_a_range_that_is_off_is_named(low, high, factor):
    x, y, draw = np.random.default_rng(0).random((3, 200_000))
    y = y[draw * max(factor, 1) < np.where((y > low) & (y < high), factor, 1)]
    found = worst(x, y)
    ends = found.condition.low or 0, found.condition.high or 1
    assert found.p < 1e-4 and ends == pytest.approx((low, high), abs=0.3 * (high - low))
    assert found.target_share / found.original_share == pytest.approx(factor, rel=0.2)
    assert found.target_share == pytest.approx(found.condition.holds([y]).mean())
    assert worst(x, y, tolerance=2) is None


def test_missing_values_are_a_range_and_a_trifle_is_none():
    x, y = np.random.default_rng(0).random((2, 200_000))
    assert (
        as_cut([worst(x, np.where(y > 0.999, y, np.where(x < 0.004, np.nan, y))).condition], ["x"])
        == "TMath::IsNaN(x)"
    )
    assert worst(x, np.r_[y, np.full(30, 2.0)]) is None


@pytest.mark.parametrize("kind", KINDS)
def test_false_alarms_are_rare(kind):
    assert np.count_nonzero(np.array(list(range_p(kind, 10, 5000))) < 0.05) <= 1
