import numpy as np
import pandas as pd
import pytest

from reweightkit import BinsReweighter
from reweightkit.errors import InputError

rng = np.random.default_rng(0)


def test_weights_are_the_ratio_of_numpys_histograms():
    original, target = rng.random((2, 20_000, 3)) ** [[[1]], [[1.2]]]
    weight = rng.normal(1, 1, 20_000)
    edges = [[0, 0.3, 1], [0, 0.1, 0.5, 1], [0, 0.6, 1]]
    fitted = BinsReweighter(edges=edges).fit(original, target, target_weight=weight)
    top, bottom = (
        np.histogramdd(target, edges, weights=weight)[0],
        np.histogramdd(original, edges)[0],
    )
    ratio = top / top.sum() / (bottom / bottom.sum())
    probes = [[0.1, 0.1, 0.7], [0.3, 0.7, 0.1], [-5, 5, 5]]
    expected = [ratio[0, 1, 1], ratio[1, 2, 0], ratio[0, 2, 1]]
    np.testing.assert_allclose(fitted.predict_weights(probes), expected)


def test_empty_and_negative_bins():
    original = np.repeat([0.5, 1.5, 2.5], 100)
    target, weight = np.repeat([0.5, 1.5, 3.5], 100), np.repeat([1, -0.1, 1], 100)
    fitted = BinsReweighter(edges=[0, 1, 2, 3, 4]).fit(original, target, target_weight=weight)
    np.testing.assert_allclose(fitted.predict_weights([0.5, 1.5, 2.5, 3.5]), [3, 0, 0, 1])


def test_missing_values_and_sentinels_get_bins_of_their_own():
    original = np.r_[np.full(1000, np.nan), np.full(3000, -999), rng.random(6000)]
    target = np.r_[np.full(2000, np.nan), np.full(1500, -999), rng.random(6500)]
    weights = BinsReweighter(n_bins=10).fit(original, target).predict_weights([np.nan, -999])
    np.testing.assert_allclose(weights, [2, 0.5])


def test_smoothing_lowers_the_error_of_fine_bins():
    original, target = rng.random(5000), np.sqrt(rng.uniform(1, 4, 5000)) - 1
    errors = []
    for smoothing in (0, 5):
        fitted = BinsReweighter(n_bins=100, spacing="uniform", smoothing=smoothing)
        weights = fitted.fit(original, target).predict_weights(original)
        errors.append(np.abs(weights - (original + 1) / 1.5).mean())
    assert errors[1] < 0.4 * errors[0]


def test_data_frames_go_by_their_column_names():
    original = pd.DataFrame({"a": rng.random(3000), "b": rng.random(3000)})
    target = pd.DataFrame({"b": rng.random(3000), "a": rng.random(3000) ** 2})
    by_name = BinsReweighter().fit(original, target).predict_weights(original[["b", "a"]])
    by_place = BinsReweighter().fit(original.to_numpy(), target[["a", "b"]].to_numpy())
    np.testing.assert_array_equal(by_name, by_place.predict_weights(original.to_numpy()))
    with pytest.raises(InputError, match="has 1 features, not 2"):
        by_place.predict_weights(original["a"])


def test_uniform_bins_may_span_all_doubles():
    largest = np.finfo(float).max
    original, target = (np.repeat([-largest, largest], [n, 400 - n]) for n in (200, 100))
    fitted = BinsReweighter(n_bins=2, spacing="uniform").fit(original, target)
    np.testing.assert_allclose(fitted.predict_weights([-1e9, 1e9]), [0.5, 1.5])
