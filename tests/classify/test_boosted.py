import numpy as np
import pytest

from reweightkit import ClassifierReweighter
from reweightkit.classify.boosted import Boosting, balanced, boost, classify
from reweightkit.trees.additive import add_table, as_trees
from reweightkit.trees.binning import Binned, Binning
from reweightkit.trees.losses import Loss
from reweightkit.trees.tree import to_forest


class Squared(Loss):
    def __init__(self, events, goal):
        super().__init__(events)
        self.goal = goal

    def value(self, score):
        return (self.events.weight * (score - self.goal) ** 2).sum() / 2

    def derivatives(self, score):
        return self.events.weight * (score - self.goal), self.events.weight


def test_a_loss_of_ones_own_gives_scikit_learns_trees():
    from sklearn.ensemble import GradientBoostingRegressor

    random = np.random.default_rng(0)
    x = random.integers(0, 30, (3, 2000)).astype(float)
    goal = np.sin(x[0] / 5) * x[1] / 30 + random.normal(0, 0.1, 2000)
    shared = {"n_estimators": 10, "learning_rate": 0.5, "max_depth": 3, "min_samples_leaf": 30}
    binning = Binning.from_sample(x)
    loss = Squared(Binned(binning.encode(x), np.full(2000, 1e-7)), goal)

    settings = Boosting(l2_regularization=0, stumps_first=False, **shared)
    ours = boost(binning, [[loss]], settings, offset=goal.mean())
    theirs = GradientBoostingRegressor(**shared).fit(x.T, goal)
    np.testing.assert_allclose(ours.forest.predict(x), theirs.predict(x.T), atol=1e-7)
    np.testing.assert_allclose(
        ours.gains / ours.gains.sum(), theirs.feature_importances_, atol=1e-6
    )


def samples(random, shift):
    x = random.normal(size=(4, 2, 4000))
    x[1::2, 0] += shift
    binning = Binning.from_sample(x[0])
    return binning, x, [Binned(binning.encode(part), random.normal(1, 2, 4000)) for part in x]


def test_held_out_events_stop_training_where_there_is_nothing_more_to_learn():
    counts = []
    for shift in (0, 1):
        binning, _, parts = samples(np.random.default_rng(1), shift)
        boosted = classify(binning, *parts[:2], Boosting(), held_out=tuple(parts[2:]))
        counts.append(sum(boosted.lengths))
    assert counts[0] < 5 < counts[1] < 100


def test_signed_weights_do_not_make_long_training_diverge():
    binning, x, parts = samples(np.random.default_rng(2), 1)
    forest = boost(binning, [balanced(*parts[:2])], Boosting(), lengths=(25, 600)).forest
    assert np.abs(forest.predict(x[2])).max() < 12


def test_a_table_of_cuts_equals_its_trees():
    random = np.random.default_rng(3)
    x = random.normal(size=(3, 5000))
    x[0, :100], x[1, :200], x[2] = np.nan, -np.inf, 1
    binning = Binning.from_sample(x)
    table = np.cumsum(random.normal(size=(3, 256)) * (random.random((3, 256)) < 0.2), axis=1)
    score = np.zeros(5000)
    add_table(score, binning.encode(x), table)
    forest = to_forest(binning, *as_trees(binning, table))
    np.testing.assert_allclose(forest.predict(x), score, atol=1e-12)


def regression(x, goal, **settings):
    """The mean squared error of a fit to the goal under noise."""
    binning = Binning.from_sample(x)
    noisy = goal + np.random.default_rng(0).normal(size=len(goal))
    loss = Squared(Binned(binning.encode(x), np.ones(len(goal))), noisy)
    return np.mean((boost(binning, [[loss]], **settings).forest.predict(x) - goal) ** 2)


def test_cuts_on_copies_of_a_feature_do_not_overshoot():
    x = np.tile(np.random.default_rng(4).normal(size=10_000), (30, 1))
    assert regression(x, x[0], settings=Boosting(learning_rate=1), lengths=(15, 0)) < 0.03


def test_a_product_is_found_though_neither_feature_says_anything_alone():
    x = np.random.default_rng(5).normal(size=(12, 30_000))
    goal = np.sign(x[7] * x[9]) / 4
    assert regression(x, goal, settings=Boosting(), lengths=(5, 35)) < 0.1 * goal.var()


def test_batches_and_thinning_spare_the_smaller_sample(monkeypatch):
    monkeypatch.setattr("reweightkit.classify.stopping._BATCH", 20_000)
    monkeypatch.setattr("reweightkit.classify.stopping._BATCH_ENTRIES", 10_000)
    monkeypatch.setattr("reweightkit.reweight.classifier._MOST_FOR_TREES", 60_000)
    random = np.random.default_rng(6)
    original = random.normal(size=(200_000, 2))
    original = original[np.argsort(original[:, 0])]
    target = random.multivariate_normal([0.3, 0], [[0.8, 0.2], [0.2, 0.8]], 40_000)
    weight = ClassifierReweighter().fit(original, target).predict_weights(original)
    assert np.average(original, 0, weight) == pytest.approx([0.3, 0], abs=0.03)
    assert np.cov(original.T, aweights=weight)[0, 1] == pytest.approx(0.2, abs=0.03)


def test_boosting_ends_where_a_flag_parts_the_classes():
    rng = np.random.default_rng(0)
    x = [np.array([np.full(2000, label), rng.normal(size=2000)]) for label in (0.0, 1.0, 0.0, 1.0)]
    binning = Binning.from_sample(np.hstack(x))
    samples = [Binned(binning.encode(part), np.ones(2000)) for part in x]
    found = classify(binning, *samples[:2], Boosting(), held_out=tuple(samples[2:]))
    assert sum(found.lengths) < 400
    assert found.forest.predict(x[1]).min() > 5
