"""The variance by event against the scatter of toys."""

import numpy as np
import pytest

from reweightkit.stats.variance import influence_on_mean, variance_by_event

EVENTS = 400


def unrelated(rng):
    x = rng.normal(size=(2, EVENTS))
    return x, [rng.normal(1, 1, EVENTS), np.ones(EVENTS)], None


def candidates(rng):
    event = np.repeat(np.arange(EVENTS), 1 + rng.poisson(2, EVENTS))
    x = [rng.normal(size=EVENTS)[event], rng.normal(size=EVENTS)]
    return x, [np.ones(len(event)), np.ones(EVENTS)], [event, EVENTS + np.arange(EVENTS)]


def other_weights(rng):
    x, event = rng.normal(size=EVENTS), np.arange(EVENTS)
    return [x, x], [np.ones(EVENTS), 1 + 0.05 * x], [event, event]


def a_part(rng):
    x, event = rng.normal(size=EVENTS), np.arange(EVENTS)
    kept = rng.random(EVENTS) < 0.8
    return [x, x[kept]], [np.ones(EVENTS), np.ones(kept.sum())], [event, event[kept]]


@pytest.mark.parametrize("draw", [unrelated, candidates, other_weights, a_part])
def test_a_difference_of_means_scatters_as_its_variance_says(draw):
    rng, differences, variances = np.random.default_rng(0), [], []
    for _ in range(400):
        x, weights, events = draw(rng)
        values = [np.array([one, one > 0.5]) for one in x]
        first, second = (np.average(v, 1, w) for v, w in zip(values, weights, strict=True))
        differences.append(second - first)
        first, second = map(influence_on_mean, values, weights)
        variances.append(variance_by_event([-first, second], events))
    expected = np.sqrt(np.mean(variances, axis=0))
    np.testing.assert_allclose(np.std(differences, axis=0), expected, rtol=0.12)
