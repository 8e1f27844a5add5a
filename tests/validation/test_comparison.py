"""The held-out comparison of models that change weights, and of those that change values."""

import numpy as np
import pytest
from scipy import stats

from reweightkit.compare.comparison import compare
from reweightkit.compare.learners import TreeLearner
from reweightkit.models.events import Events
from reweightkit.sample.profile.assume import Assume
from reweightkit.stats.keys import hash_columns
from reweightkit.validation.comparison import HeldOutComparison
from reweightkit.validation.rows import HeldOut, RowCollector


def collected(x, models):
    collector = RowCollector("sample", [], lambda _: 10_000)
    collector.add(Events.of(x, key=hash_columns(x, x.shape[1])), models)
    return collector.finish()[()]


def test_each_stage_is_compared_with_its_own_values_and_weights():
    x, y = np.random.default_rng(0).normal(size=(2, 2, 3000))
    y[1] += 0.5
    fold, ones = np.zeros(3000, np.uint8), np.ones((1, 3000))
    models = [HeldOut(fold, ones, {1: x[1] + 0.5}), HeldOut(fold, np.exp(0.5 * x[1:]))]
    samples = collected(x, models), collected(y, [HeldOut(fold, ones[:0])] * 2)
    comparison = HeldOutComparison.of(["a", "b"], *samples, Assume())
    plain, shifted, weighted = (
        tests.features[1].ks.statistic
        for tests in comparison.tests(
            [[], [0], [1]], lambda a, b, stages: compare(a, b, list(stages.values()), TreeLearner())
        )
    )
    expected = [stats.ks_2samp(x[1] + shift, y[1]).statistic for shift in (0, 0.5)]
    assert [plain, shifted] == pytest.approx(expected) and weighted < 0.04
    assert comparison.distances([0])[1] == pytest.approx(expected)
