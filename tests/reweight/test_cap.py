import numpy as np
import pytest

from reweightkit.reweight.cap import choose_cap


def share_lost(correction):
    correction = correction / correction.mean()
    return 1 - np.minimum(correction, choose_cap(correction, np.ones(len(correction)))).mean()


@pytest.mark.parametrize("events", [1000, 100_000])
@pytest.mark.parametrize("width", [0.5, 1, 1.5])
def test_an_honest_tail_loses_little_beside_its_statistical_error(events, width):
    random = np.random.default_rng(0)
    lost = np.mean([share_lost(random.lognormal(0, width, events)) for _ in range(10)])
    assert lost < 1.5 * np.sqrt(np.expm1(width**2) / events)


def test_a_high_plateau_stands_and_a_lone_spike_does_not():
    assert share_lost(np.r_[np.ones(100_000), np.full(40, 500)]) == pytest.approx(0, abs=1e-12)
    spiked = np.r_[np.ones(100_000), 17_000, 900, 300]
    cap = choose_cap(spiked, np.ones(len(spiked)))
    assert cap**2 == pytest.approx(0.01 * len(spiked))  # 1% of the sum of squared weights


def test_corrections_that_enlarge_negative_weights_are_cut():
    correction = np.r_[np.linspace(0.5, 2, 10_000), np.full(200, 80)]
    weight = np.r_[np.ones(10_000), np.resize([-1, -1, 1], 200)]
    assert choose_cap(correction, weight) <= 2


def test_neither_the_weights_scale_nor_events_without_weight_matter():
    random = np.random.default_rng(0)
    correction, weight = random.lognormal(0, 1, 5000), random.normal(1, 2, 5000)
    padded = np.r_[correction, np.full(99, 1e9)], np.r_[1e-200 * weight, np.zeros(99)]
    assert choose_cap(*padded) == pytest.approx(choose_cap(correction, weight))


@pytest.mark.parametrize("correction", [[1.0], [0, np.inf], [1.0] * 50])
def test_the_cap_is_finite_and_leaves_the_mean_alone(correction):
    assert 1 <= choose_cap(np.array(correction), np.ones(len(correction))) < np.inf
