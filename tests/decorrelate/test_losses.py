import numpy as np
import pytest

from reweightkit.classify.boosted import Boosting, boost
from reweightkit.classify.calibration import recalibrate
from reweightkit.trees.binning import Binned, Binning
from reweightkit.trees.class_losses import Bounded, CrossEntropy
from reweightkit.trees.losses import LogisticLoss, sigmoid


@pytest.fixture
def events():
    random = np.random.default_rng(0)
    weight = random.uniform(0.5, 2, 50)
    signal = weight * random.uniform(-0.5, 1.5, 50)
    return Binned(np.zeros((1, 50), np.uint8), weight), signal, random.normal(size=50)


@pytest.mark.parametrize("kind", [Bounded, CrossEntropy])
def test_the_gradient_is_that_of_the_value(kind, events):
    binned, signal, score = events
    loss, steps = kind(binned, signal), 1e-5 * np.eye(50)
    numerical = [(loss.value(score + step) - loss.value(score - step)) / 2e-5 for step in steps]
    np.testing.assert_allclose(loss.derivatives(score)[0], numerical, atol=1e-7)


def test_the_cross_entropy_takes_each_event_twice(events):
    binned, signal, score = events
    twice = (
        LogisticLoss(Binned(binned.codes, signal), True),
        LogisticLoss(Binned(binned.codes, binned.weight - signal), False),
    )
    assert CrossEntropy(binned, signal).value(score) == pytest.approx(
        sum(t.value(score) for t in twice)
    )


def test_negative_weights_do_not_drive_the_cross_entropy_without_end():
    x = np.arange(3000.0)[None]
    signal = np.where(x[0] < 1000, -0.1, 0.3)
    binning = Binning.from_sample(x)
    loss = CrossEntropy(Binned(binning.encode(x), np.ones(3000)), signal)
    forest = boost(binning, [[loss]], Boosting(), lengths=(10, 50)).forest
    assert forest.predict(x).min() > -12


def test_recalibration_undoes_a_known_distortion_under_signed_weights():
    random = np.random.default_rng(1)
    log_odds = random.normal(-2, 1.5, 200_000)
    share = sigmoid(log_odds) + random.normal(0, 0.5, len(log_odds))
    found = recalibrate(log_odds / 2 + 1, 1e6 * share, 1e6 * (1 - share))
    assert found == pytest.approx((2, -2), abs=0.05)
    assert sigmoid(found[0] * (log_odds / 2 + 1) + found[1]).sum() == pytest.approx(share.sum())


def test_recalibration_stays_finite_where_the_likelihood_has_no_floor():
    score = np.linspace(-5, 5, 1000)
    share = np.where(score > 0, 1.3, -0.2)
    slope, offset = recalibrate(score, share, 1 - share)
    assert slope == 3
    assert sigmoid(slope * score + offset).sum() == pytest.approx(share.sum())
