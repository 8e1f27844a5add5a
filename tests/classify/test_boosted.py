import numpy as np

from reweightkit.classify.boosted import Boosting, boost, classify
from reweightkit.trees.binning import Binned, Binning
from reweightkit.trees.losses import Loss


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

    ours = boost(binning, [loss], Boosting(l2_regularization=0, **shared), offset=goal.mean())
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
        binning, x, parts = samples(np.random.default_rng(1), shift)
        boosted = classify(binning, *parts[:2], Boosting(), held_out=tuple(parts[2:]))
        counts.append(len(boosted.forest.roots))
        assert (boosted.held_out_scores[1] == boosted.forest.predict(x[3])).all()
    assert counts[0] < 5 < counts[1] < 100


def test_signed_weights_do_not_make_long_training_diverge():
    binning, x, parts = samples(np.random.default_rng(2), 1)
    score = classify(binning, *parts[:2], Boosting(n_estimators=600)).forest.predict(x[2])
    assert np.abs(score).max() < 12
