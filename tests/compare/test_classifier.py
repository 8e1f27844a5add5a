from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter
from scipy import stats

import toys
from check_calibration import side, signed, sweighted, train, unchanged, unweighted
from reweightkit import GBReweighter
from reweightkit.compare.classifier import Holdout
from reweightkit.compare.comparison import compare
from reweightkit.compare.learners import AnyLearner, Learner, TreeLearner
from reweightkit.compare.pairs import correlation_difference
from reweightkit.compare.verdict import Tolerance, judge
from reweightkit.stats.keys import hash_columns


def run(original, target, learner=None):
    return Holdout(original, target, learner or TreeLearner(), seed=0).test()


class Ideal(Learner):
    """For samples that differ by a shift of their first feature."""

    def fit(self, *_):
        return lambda codes: codes[0].astype(float)


def outcome(original, target, reweighting=None):
    (result,) = compare(
        original, target, [reweighting or unchanged(original, target)], TreeLearner()
    )
    return judge({"": result}, ["x"] * len(original.x), Tolerance(), 0.01).outcome, result


@pytest.mark.parametrize(
    "name", ["trees", "hist_gradient_boosting", "random_forest", "mlp", "logistic"]
)
def test_each_learner_reaches_the_true_auc_through_signed_weights(name):
    random = np.random.default_rng(0)
    settings = {"random_forest": {"n_estimators": 20}, "hist_gradient_boosting": {"max_iter": 15}}
    learner = TypeAdapter(AnyLearner).validate_python({"name": name} | settings.get(name, {}))
    samples = signed(random, 8000), sweighted(random, 4000, shift=1)
    result = run(*samples, learner)
    if name == "logistic":  # the very model, so it shares these events' luck with the ideal score
        assert result.auc == pytest.approx(run(*samples, Ideal()).auc, abs=0.003)
    else:
        assert result.auc == pytest.approx(stats.norm.cdf(1 / np.sqrt(2)), abs=0.04)
    assert result.importance[0] > 5 * result.importance[1]


def test_equal_projections_pass_every_feature_and_fail_the_verdict():
    random = np.random.default_rng(1)
    y = random.normal(size=(12, 15_000))
    y[7] = 0.25 * y[3] + np.sqrt(1 - 0.25**2) * y[7]
    original, target = side(random.permuted(y, axis=1)), side(y)
    verdict, result = outcome(original, target)
    assert verdict == "differ"
    assert min(p for tests in result.features for p in tests.p_values()) > 0.99
    assert {condition.feature for condition in result.classifier.region.conditions} == {3, 7}
    expected = np.zeros((12, 12))
    expected[3, 7] = expected[7, 3] = -6 / np.pi * np.arcsin(0.25 / 2)
    assert correlation_difference(original, target) == pytest.approx(expected, abs=0.045)


def test_the_region_is_the_box_that_was_changed():
    random = np.random.default_rng(2)
    x, y = random.random((2, 4, 40_000))
    inside = (y[1] > 0.7) & (y[2] > 0.2) & (y[2] < 0.6)
    region = run(side(x), side(y, 1.0 + inside)).region
    bounds = {c.feature: [c.low, c.high] for c in region.conditions}
    assert bounds == {
        1: pytest.approx([0.7, None], abs=0.02),
        2: pytest.approx([0.2, 0.6], abs=0.02),
    }
    shares = region.original_share, region.target_share
    assert shares == pytest.approx((0.12, 0.24 / 1.12), abs=0.015)


def test_copies_of_events_are_not_learnt_by_heart():
    random = np.random.default_rng(3)
    x, y = np.repeat(random.normal(size=(2, 6, 400)), 4, axis=2)
    sides = [replace(side(v), identity=hash_columns(v, v.shape[1])) for v in (x, y)]
    assert run(*sides, TreeLearner(max_depth=8)).auc < 0.56


def test_a_region_is_found_among_discrete_features_with_equal_projections():
    random = np.random.default_rng(7)
    x, y = random.integers(0, 2, (2, 4, 8000))
    y[3, :2000] = y[2, :2000]
    assert {c.feature for c in run(side(x), side(y)).region.conditions} == {2, 3}


def test_discrete_features_are_learnt():
    random = np.random.default_rng(4)
    x, y = random.integers(0, 2, (2, 2, 4000))
    y[1, :2000] = y[0, :2000]
    assert run(side(x), side(y)).auc == pytest.approx(0.625, abs=0.02)


@pytest.mark.parametrize(
    ("events", "shift", "expected"),
    [
        (30_000, 0, "agree"),
        (300_000, 0.03, "agree"),  # significant, but small
        (30_000, 0.1, "differ"),
        (300, 0.1, "inconclusive"),
        (300, 1, "differ"),
        (3, 0, "inconclusive"),
        (1, 5, "inconclusive"),
    ],
)
def test_verdicts(events, shift, expected):
    random = np.random.default_rng(5)
    verdict, result = outcome(unweighted(random, events), unweighted(random, events, shift))
    assert verdict == expected
    assert events < 100_000 or result.features[0].ks.p < 1e-10


def test_correlations_toy_passes_only_with_all_its_mismodelled_features():
    random = np.random.default_rng(6)
    names = ["B_PT", "nSPDHits", "mu_max_TRCHI2", "B_VCHI2"]
    events = toys.simulate(40_000, random), toys.simulate(40_000, random)
    original = side([events[0][name] for name in names])
    target = side([events[1][name] for name in names], np.exp(toys.correlations(events[1])))
    assert outcome(original, target)[0] == "differ"
    for features, expected in ([0, 1], "differ"), ([0, 1, 2, 3], "agree"):
        reweighting, _ = train(GBReweighter(folds=3, max_depth=4), original, target, features)
        assert outcome(original, target, reweighting)[0] == expected
