from dataclasses import replace

import numpy as np
import pytest

from check_calibration import side, signed, sweighted, unweighted
from reweightkit.compare.coverage import cancellation, uncovered, uncovered_share
from reweightkit.compare.distances import distances
from reweightkit.compare.samples import Reweighting


def closure(original, target, factors):
    return distances(original, target, original, Reweighting(factors, original.fold, target.fold))


def folded(sample, random):
    return replace(sample, fold=random.integers(0, 3, len(sample), np.uint8))


def test_distances_after_training_are_those_of_fresh_events():
    """A histogram in the first feature learns all of its fluctuations, and none of the second's."""
    random = np.random.default_rng(0)

    def draw():
        return [folded(side(random.random((2, 3000))), random) for _ in range(2)]

    def cell(sample):
        return (20 * sample.x[0]).astype(int)

    figures = []
    for _ in range(150):
        (original, target), fresh = draw(), draw()
        counts = [
            np.array([np.bincount(cell(s)[s.fold != k]) / (s.fold != k).sum() for k in range(3)])
            for s in (original, target)
        ]
        ratio = counts[1] / counts[0]
        pooled = ratio[original.fold, cell(original)][None]
        plain = [side(s.x) for s in (original, target, *fresh)]
        results = (
            closure(original, target, ratio[:, cell(original)]),
            closure(*plain[2:], ratio.mean(axis=0)[None, cell(fresh[0])]),
            closure(*plain[:2], pooled),
        )
        figures.append([[ks.after for ks in result] for result in results])
    ours, truth, pooled = np.mean(figures, axis=0)
    assert ours == pytest.approx(truth, rel=0.1)
    assert pooled[0] < truth[0] / 2


def test_a_model_that_changes_nothing_leaves_the_distances():
    random = np.random.default_rng(1)
    samples = [folded(unweighted(random, 500), random) for _ in range(2)]
    for ks in closure(*samples, np.ones((3, 500))):
        assert ks.after == pytest.approx(ks.before)


def test_tails_gaps_and_missing_values_are_named():
    random = np.random.default_rng(2)
    x, y = random.random((4, 20_000)), random.random((4, 20_000))
    y[0, :2000] += 1
    x[1] = np.where(abs(x[1] - 0.5) < 0.03, x[1] + 0.2, x[1])
    y[2, 1000:1600] = np.nan
    gaps = uncovered(side(x), side(y))
    assert [gap.feature for gap in gaps] == [0, 1, 2]
    found = [(gap.low, gap.high, gap.share) for gap in gaps]
    expected = [(1, 2, 0.1), (0.47, 0.53, 0.06), (np.nan, np.nan, 0.03)]
    assert np.array(found) == pytest.approx(np.array(expected), abs=0.005, nan_ok=True)
    assert uncovered_share(gaps, side(y)) == pytest.approx(0.1 + 0.9 * 0.06, abs=0.005)


def test_a_box_of_no_net_weight_is_found():
    random = np.random.default_rng(5)
    x, y = random.random((2, 4, 40_000))
    inside = (x[1] > 0.7) & (x[3] < 0.4)
    chance = np.where(inside, 0.5, 0.1)
    found = cancellation(side(x, np.where(random.random(40_000) < chance, -1.0, 1.0)), side(y))
    assert {c.feature: [c.low, c.high] for c in found.conditions} == {
        1: pytest.approx([0.7, None], abs=0.03),
        3: pytest.approx([None, 0.4], abs=0.03),
    }
    assert found.target_share == pytest.approx(0.12, abs=0.015)


@pytest.mark.parametrize("events", [50, 1000, 20_000])
def test_negative_weights_that_can_be_mended_are_no_cancellation(events):
    random = np.random.default_rng(6)
    for make in (signed, sweighted) * 4:
        assert cancellation(make(random, events), unweighted(random, 5000, shift=0.3)) is None


def test_a_thin_original_has_no_slivers():
    random = np.random.default_rng(4)
    y = np.r_[random.random(90_000), 0.5 + 0.01 * random.random(10_000)]
    assert uncovered(side([random.random(100_000)]), side([y])) == []


@pytest.mark.parametrize(("events", "of_target"), [(100, 20_000), (20_000, 100), (5000, 5000)])
def test_fluctuations_and_subtracted_background_are_no_gaps(events, of_target):
    random = np.random.default_rng(3)
    for _ in range(10):
        assert uncovered(unweighted(random, events), sweighted(random, of_target)) == []
